/* SPDX-License-Identifier: GPL-2.0 */
#ifndef PVRDMA_COMPAT_TASKLET_H
#define PVRDMA_COMPAT_TASKLET_H

#include <linux/interrupt.h>
#include <linux/mutex.h>

/*
 * Before Linux 6.4, Soft-RoCE calls a CQ's handler from a tasklet, and frees the CQ without
 * waiting for the tasklet. No header reveals that, so Kbuild tests the kernel's version.
 */
#ifdef HAVE_RXE_CQ_TASKLET
static inline void pvrdma_marker_run(struct tasklet_struct *marker)
{
}

static inline void pvrdma_marker_queue(void *markers)
{
	struct tasklet_struct __percpu *all = (void __percpu __force *)markers;
	struct tasklet_struct *marker = this_cpu_ptr(all);

	tasklet_setup(marker, pvrdma_marker_run);
	tasklet_schedule(marker);
}

/* Waits for the tasklets that are queued now. Each CPU runs its tasklets in order. */
static inline void pvrdma_tasklets_flush(void)
{
	static DEFINE_PER_CPU(struct tasklet_struct, markers);
	static DEFINE_MUTEX(markers_lock);
	int cpu, round;

	mutex_lock(&markers_lock);
	/* A tasklet that finds itself running elsewhere goes to the back of the queue. */
	for (round = 0; round < 2; round++) {
		on_each_cpu(pvrdma_marker_queue, (void __force *)&markers, true);
		for_each_possible_cpu(cpu)
			tasklet_kill(per_cpu_ptr(&markers, cpu));
	}
	mutex_unlock(&markers_lock);
}
#else
static inline void pvrdma_tasklets_flush(void)
{
}
#endif

#endif /* PVRDMA_COMPAT_TASKLET_H */
