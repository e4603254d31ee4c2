// SPDX-License-Identifier: GPL-2.0
/*
 * The thread that runs a pass when no doorbell does, and when it does so.
 *
 * With no context polled it sleeps until the host device wakes it. Otherwise it
 * spins if nothing else wants its CPU. If something does, it naps, for several
 * times as long as a wake-up costs on this machine. A guest mostly answers a
 * CQE with a post, so after one the worker first waits for about the cost of a
 * wake-up. It keeps off the CPU of the vCPU that it is waiting for.
 */
#include <linux/moduleparam.h>
#include <linux/sched/stat.h>
#include <uapi/linux/sched/types.h>

#include "datapath/internal.h"

#define PVRDMA_SLICE_NS		(100 * NSEC_PER_USEC)
#define PVRDMA_WAKES_PER_NAP	12
#define PVRDMA_NAP_MAX_NS	NSEC_PER_MSEC
#define PVRDMA_WATCH_NS		(10 * NSEC_PER_MSEC)
#define PVRDMA_TIDY_NS		NSEC_PER_SEC
#define PVRDMA_FOREVER		U64_MAX

static unsigned int poll_spin_us = 200;
module_param(poll_spin_us, uint, 0644);
MODULE_PARM_DESC(poll_spin_us,
		 "Microseconds for which the worker spins after work, on a free CPU (default: 200)");

static unsigned int poll_nap_us = 20;
module_param(poll_nap_us, uint, 0644);
MODULE_PARM_DESC(poll_nap_us, "The worker's shortest sleep while it polls (default: 20)");

/**
 * struct pvrdma_pace - the worker's own state
 * @wake_cost: by how many nanoseconds its shortest recent naps overran
 * @last_reap: when it last wrote CQEs that no post has followed, or 0
 * @begun: whether it has asked for its time slice
 * @avoid: the CPU to keep off, or -1
 * @avoiding: the one that it does keep off
 * @allowed: its affinity before that
 * @narrowed: and after
 */
struct pvrdma_pace {
	u64 wake_cost;
	u64 last_reap;
	bool begun;
	int avoid, avoiding;
	cpumask_t allowed, narrowed;
};

/* Any context. */
void pvrdma_worker_kick(struct pvrdma_dev *dev)
{
	pvrdma_thread_kick(&dev->worker);
}

/* Gives back what the caches hold for work that has ended. */
static void pvrdma_tidy(struct pvrdma_dev *dev)
{
	if (dev->now < dev->last_tidy + PVRDMA_TIDY_NS)
		return;
	dev->last_tidy = dev->now;
	pvrdma_pages_expire(&dev->host);
	pvrdma_ahs_expire(&dev->host, false);
	dev->retry = true;
}

/*
 * A connection message that was in flight at a teardown has kept its address handle.
 * That holds a host GID, and would keep its network interface from being deleted.
 */
static u64 pvrdma_worker_idle(struct pvrdma_dev *dev)
{
	if (!READ_ONCE(dev->open))
		return PVRDMA_FOREVER;
	pvrdma_ahs_expire(&dev->host, true);
	return pvrdma_has_cache(dev) ? PVRDMA_TIDY_NS : PVRDMA_FOREVER;
}

static bool pvrdma_worker_spins(struct pvrdma_dev *dev, struct pvrdma_pace *pace, u64 idle)
{
	u64 spin = (u64)READ_ONCE(poll_spin_us) * NSEC_PER_USEC;

	if (idle < spin && single_task_running())
		return true;
	return dev->now < pace->last_reap + min(pace->wake_cost, spin) &&
	       (!dev->ringer || task_cpu(dev->ringer) != raw_smp_processor_id());
}

/* Runs a pass, and returns for how many nanoseconds there need be no other. */
static u64 pvrdma_worker_round(struct pvrdma_dev *dev, struct pvrdma_pace *pace)
{
	u64 idle = 0, nap = (u64)READ_ONCE(poll_nap_us) * NSEC_PER_USEC;
	u32 sends = dev->sends_run;
	bool polling;

	pace->avoid = -1;
	if (dev->state != PVRDMA_STATE_ACTIVE)
		return pvrdma_worker_idle(dev);
	pvrdma_tidy(dev);
	if (pvrdma_pass(dev)) {
		pvrdma_inc(&dev->obs, poll_cq_from_bk);
		pace->last_reap = pvrdma_clock();
	}
	if (dev->sends_run != sends)
		pace->last_reap = 0;
	pvrdma_interrupts_flush(dev);

	polling = !list_empty(&dev->polled);
	if (polling && dev->ringer)
		pace->avoid = task_cpu(dev->ringer);
	if (dev->now > dev->last_work)
		idle = dev->now - dev->last_work;
	if (pvrdma_has_work(dev) || (polling && pvrdma_worker_spins(dev, pace, idle)) ||
	    !pvrdma_host_arm(&dev->host))
		return 0;

	if (!single_task_running())
		nap = max(nap, PVRDMA_WAKES_PER_NAP * pace->wake_cost);
	if (polling)
		return min_t(u64, max(nap, idle / 8), PVRDMA_NAP_MAX_NS);
	if (!list_empty(&dev->watched))
		return PVRDMA_WATCH_NS;
	return pvrdma_has_cache(dev) ? PVRDMA_TIDY_NS : PVRDMA_FOREVER;
}

/* An affinity that somebody else has set meanwhile becomes the one to narrow. */
static void pvrdma_worker_place(struct pvrdma_pace *pace)
{
	if (pace->avoid < 0 ? pace->avoiding < 0 :
	    pace->avoid == pace->avoiding || pace->avoid != raw_smp_processor_id())
		return;
	if (pace->avoiding < 0 || !cpumask_equal(current->cpus_ptr, &pace->narrowed))
		cpumask_copy(&pace->allowed, current->cpus_ptr);

	cpumask_copy(&pace->narrowed, &pace->allowed);
	if (pace->avoid >= 0 && cpumask_weight(&pace->allowed) > 1)
		cpumask_clear_cpu(pace->avoid, &pace->narrowed);
	pace->avoiding = pace->avoid;
	set_cpus_allowed_ptr(current, &pace->narrowed);
}

static void pvrdma_worker_sleep(struct pvrdma_dev *dev, struct pvrdma_pace *pace, u64 ns)
{
	ktime_t until = ktime_get() + ns;

	/*
	 * Track the lowest recent wake-up delay. Cap its rise, so that one wait
	 * for the CPU barely moves it.
	 */
	if (pvrdma_thread_sleep(&dev->worker, ns == PVRDMA_FOREVER ? NULL : &until))
		pace->wake_cost = min_t(u64, ktime_get() - until,
					pace->wake_cost + pace->wake_cost / 8 + NSEC_PER_USEC);
}

/* Where the scheduler knows short slices, one lets a wake-up preempt. */
static void pvrdma_worker_begin(struct pvrdma_pace *pace)
{
	struct sched_attr attr = {
		.sched_nice = task_nice(current),
		.sched_runtime = PVRDMA_SLICE_NS,
	};

	sched_setattr_nocheck(current, &attr);
	pace->begun = true;
}

static void pvrdma_worker_run(struct pvrdma_thread *thread)
{
	struct pvrdma_dev *dev = container_of(thread, struct pvrdma_dev, worker);
	struct pvrdma_pace *pace = dev->pace;
	u64 ns;

	if (!pace->begun)
		pvrdma_worker_begin(pace);
	pvrdma_lock(dev);
	ns = pvrdma_worker_round(dev, pace);
	dev->no_timer = ns == PVRDMA_FOREVER;
	mutex_unlock(&dev->lock);
	pvrdma_worker_place(pace);
	if (ns)
		pvrdma_worker_sleep(dev, pace, ns);
}

int pvrdma_worker_start(struct pvrdma_dev *dev)
{
	int err;

	dev->pace = kzalloc(sizeof(*dev->pace), GFP_KERNEL_ACCOUNT);
	if (!dev->pace)
		return -ENOMEM;
	dev->pace->avoiding = -1;
	err = pvrdma_thread_start(&dev->worker, pvrdma_worker_run, "io", dev->obs.id);
	if (err)
		kfree(dev->pace);
	return err;
}

void pvrdma_worker_stop(struct pvrdma_dev *dev)
{
	pvrdma_thread_stop(&dev->worker);
	kfree(dev->pace);
}
