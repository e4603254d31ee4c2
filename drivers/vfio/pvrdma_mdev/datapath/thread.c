// SPDX-License-Identifier: GPL-2.0
/*
 * Starting, waking and stopping a device's threads. A round is one call of a thread's function.
 *
 * Where the kernel allows, a thread joins the VMM's process, as vhost's threads do. It then stops
 * and freezes with the VMM, between two rounds. It also dies with the VMM, before the device is
 * closed, so teardown must never depend on another round.
 *
 * On other kernels the thread is a kthread in the VMM's cgroups. The cgroup freezer counts a
 * kthread but cannot freeze it, so freezing the VMM never completes.
 */
#include <linux/cgroup.h>
#include <linux/kthread.h>
#include <linux/memcontrol.h>
#include <linux/sched/mm.h>

#include "compat/kernel.h"
#include "datapath/thread.h"

enum {
	PVRDMA_THREAD_KICKED,
	PVRDMA_THREAD_STOPPING,
};

/**
 * pvrdma_thread_kick() - have a thread begin another round, soon
 * @thread: the thread
 *
 * Context: any.
 */
void pvrdma_thread_kick(struct pvrdma_thread *thread)
{
	if (!test_and_set_bit(PVRDMA_THREAD_KICKED, &thread->flags))
		wake_up(&thread->wait);
}

/**
 * pvrdma_thread_sleep() - sleep until a kick or a signal
 * @thread: the current thread
 * @until: if set, the time at which the sleep ends at the latest
 *
 * Context: the end of a round, with no lock held.
 * Return: true if the sleep lasted until @until.
 */
bool pvrdma_thread_sleep(struct pvrdma_thread *thread, ktime_t *until)
{
	bool ran_out = false;
	DEFINE_WAIT(entry);

	prepare_to_wait(&thread->wait, &entry, TASK_INTERRUPTIBLE);
	if (!READ_ONCE(thread->flags))
		ran_out = !schedule_hrtimeout(until, HRTIMER_MODE_ABS);
	finish_wait(&thread->wait, &entry);
	return ran_out;
}

static void pvrdma_thread_run(struct pvrdma_thread *thread)
{
	struct mem_cgroup *old = set_active_memcg(thread->memcg);

	WRITE_ONCE(thread->task, current);
	/* Fully ordered, so the round sees the work of every kick that this clears. */
	test_and_clear_bit(PVRDMA_THREAD_KICKED, &thread->flags);
	kcov_remote_start_common(thread->kcov);
	thread->round(thread);
	kcov_remote_stop();
	set_active_memcg(old);
	cond_resched();
}

#ifdef PVRDMA_USER_THREADS

/* vhost_task handles signals and the stop. It would sleep if this returned false. */
static bool pvrdma_thread_main(void *thread)
{
	__set_current_state(TASK_RUNNING);
	pvrdma_thread_run(thread);
	return true;
}

static void pvrdma_thread_killed(void *thread)
{
	/* The VMM is exiting, and its close will tear the device down. */
}

static void *pvrdma_thread_create(struct pvrdma_thread *thread, const char *name)
{
	struct vhost_task *task;

	/* Some kernels report a failure with NULL. */
	task = vhost_task_create(pvrdma_thread_main, pvrdma_thread_killed, thread, name) ?:
	       ERR_PTR(-ENOMEM);
	if (!IS_ERR(task))
		vhost_task_start(task);
	return task;
}

static void pvrdma_thread_join(void *handle)
{
	vhost_task_stop(handle);
}

#else

struct pvrdma_launch {
	struct pvrdma_thread *thread;
	struct task_struct *owner;
	struct completion attached;
	int err;
};

/*
 * The thread joins the VMM's cgroups itself, since an unprivileged VMM may not move it into a
 * cpuset.
 */
static int pvrdma_thread_main(void *arg)
{
	struct pvrdma_launch *launch = arg;
	struct pvrdma_thread *thread = launch->thread;

	launch->err = cgroup_attach_task_all(launch->owner, current);
	if (launch->err)
		kthread_complete_and_exit(&launch->attached, 0);
	complete(&launch->attached);
	while (!kthread_should_stop())
		pvrdma_thread_run(thread);
	return 0;
}

static void *pvrdma_thread_create(struct pvrdma_thread *thread, const char *name)
{
	struct pvrdma_launch launch = { .thread = thread, .owner = current };
	struct task_struct *task;

	init_completion(&launch.attached);
	task = kthread_run(pvrdma_thread_main, &launch, "%s", name);
	if (IS_ERR(task))
		return task;
	wait_for_completion(&launch.attached);
	return launch.err ? ERR_PTR(launch.err) : task;
}

static void pvrdma_thread_join(void *handle)
{
	kthread_stop(handle);
}

#endif

/**
 * pvrdma_thread_start() - start a thread named pvrdma-ROLE/ID
 * @thread: the thread
 * @round: the function that the thread calls over and over
 * @role: ROLE in the thread's name
 * @id: ID in the thread's name
 *
 * Context: a thread of the VMM.
 * Return: 0 or a negative errno.
 */
int pvrdma_thread_start(struct pvrdma_thread *thread, void (*round)(struct pvrdma_thread *thread),
			const char *role, u32 id)
{
	char name[32];

	*thread = (struct pvrdma_thread){
		.round = round,
		.memcg = get_mem_cgroup_from_mm(current->mm),
		.kcov = kcov_common_handle(),
	};
	init_waitqueue_head(&thread->wait);
	snprintf(name, sizeof(name), "pvrdma-%s/%u", role, id);
	thread->handle = pvrdma_thread_create(thread, name);
	if (IS_ERR(thread->handle))
		mem_cgroup_put(thread->memcg);
	return PTR_ERR_OR_ZERO(thread->handle);
}

/**
 * pvrdma_thread_stop() - end a thread; a later kick does nothing
 * @thread: the thread
 *
 * Context: waits for its current round.
 */
void pvrdma_thread_stop(struct pvrdma_thread *thread)
{
	set_bit(PVRDMA_THREAD_STOPPING, &thread->flags);
	wake_up(&thread->wait);
	pvrdma_thread_join(thread->handle);
	mem_cgroup_put(thread->memcg);
}
