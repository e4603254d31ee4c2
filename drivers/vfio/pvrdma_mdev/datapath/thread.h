/* SPDX-License-Identifier: GPL-2.0 */
/*
 * A thread of an open device. It calls one function over and over.
 */
#ifndef PVRDMA_THREAD_H
#define PVRDMA_THREAD_H

#include <linux/kcov.h>
#include <linux/ktime.h>
#include <linux/wait.h>

/**
 * struct pvrdma_thread - a thread whose CPU time and memory are charged to the VMM
 * @round: does the pending work, and may end in pvrdma_thread_sleep()
 * @wait: where the thread sleeps
 * @flags: whether it has been kicked, and told to stop
 * @task: the thread, once it runs; never dereferenced, since a signal can end the thread
 * @handle: the vhost_task or kthread, which is needed to stop the thread
 * @memcg: the VMM's memory cgroup
 * @kcov: where a fuzzer that opened the device collects the thread's coverage
 */
struct pvrdma_thread {
	void (*round)(struct pvrdma_thread *thread);
	wait_queue_head_t wait;
	unsigned long flags;
	struct task_struct *task;
	void *handle;
	struct mem_cgroup *memcg;

	typeof(kcov_common_handle()) kcov;
};

int pvrdma_thread_start(struct pvrdma_thread *thread, void (*round)(struct pvrdma_thread *thread),
			const char *role, u32 id);
void pvrdma_thread_stop(struct pvrdma_thread *thread);
void pvrdma_thread_kick(struct pvrdma_thread *thread);
bool pvrdma_thread_sleep(struct pvrdma_thread *thread, ktime_t *until);

#endif /* PVRDMA_THREAD_H */
