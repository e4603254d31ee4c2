// SPDX-License-Identifier: GPL-2.0
/*
 * The pass, which is all the data path's work, and the thread that runs it when
 * no doorbell does.
 *
 * A pass has a budget, and the lock is dropped between passes, so a guest that
 * refills its rings for ever delays neither a reset nor anybody else. The
 * thread spins only on a CPU that nothing else wants, naps while a context is
 * polled, and otherwise sleeps until it is woken.
 */
#include <linux/moduleparam.h>
#include <linux/sched/clock.h>
#include <linux/sched/mm.h>
#include <linux/sched/stat.h>

#include "device/internal.h"

#define PVRDMA_RECV_BUDGET	2048
#define PVRDMA_SEND_BUDGET	256

#define PVRDMA_NAP_MAX_NS	NSEC_PER_MSEC
#define PVRDMA_WATCH_NS		(10 * NSEC_PER_MSEC)
#define PVRDMA_TIDY_NS		(2ULL * NSEC_PER_SEC)
#define PVRDMA_FOREVER		U64_MAX

static unsigned int poll_spin_us = 200;
module_param(poll_spin_us, uint, 0644);
MODULE_PARM_DESC(poll_spin_us,
		 "Microseconds for which the worker spins after work, on a free CPU (default: 200)");

static unsigned int poll_nap_us = 20;
module_param(poll_nap_us, uint, 0644);
MODULE_PARM_DESC(poll_nap_us, "The worker's shortest sleep while it polls (default: 20)");

/* Any context. */
void pvrdma_worker_kick(struct pvrdma_dev *dev)
{
	if (!test_and_set_bit(PVRDMA_DEV_KICKED, &dev->flags))
		wake_up_process(dev->worker);
}

void pvrdma_lock(struct pvrdma_dev *dev)
{
	mutex_lock(&dev->lock);
	dev->now = local_clock();
}

static bool pvrdma_has_work(const struct pvrdma_dev *dev)
{
	return !list_empty(&dev->sends) || !list_empty(&dev->recvs) ||
	       (dev->retry && !list_empty(&dev->waiting));
}

static bool pvrdma_has_cache(const struct pvrdma_dev *dev)
{
	return dev->host.nr_idle_pages || dev->host.nr_ahs;
}

/* Signals what the holder has caused, and hands what it leaves to the worker. */
void pvrdma_unlock(struct pvrdma_dev *dev)
{
	if (dev->state == PVRDMA_STATE_ACTIVE) {
		pvrdma_interrupts_flush(dev);
		if (!pvrdma_host_arm(&dev->host) || pvrdma_has_work(dev) ||
		    (dev->no_timer && pvrdma_has_cache(dev)))
			pvrdma_worker_kick(dev);
	}
	mutex_unlock(&dev->lock);
}

static void pvrdma_host_events(struct pvrdma_dev *dev, unsigned long events)
{
	if (events & BIT(PVRDMA_HOST_PORT_DOWN))
		pvrdma_event_raise(dev, PVRDMA_EVENT_PORT_ERR, PVRDMA_PORT);
	if (events & BIT(PVRDMA_HOST_PORT_UP))
		pvrdma_event_raise(dev, PVRDMA_EVENT_PORT_ACTIVE, PVRDMA_PORT);
	if (events & BIT(PVRDMA_HOST_FATAL))
		pvrdma_event_raise(dev, PVRDMA_EVENT_DEVICE_FATAL, PVRDMA_PORT);
	if (events & BIT(PVRDMA_HOST_GIDS))
		pvrdma_ahs_expire(&dev->host, true);
	if (events & BIT(PVRDMA_HOST_MAD))
		dev->sweep = true;
	dev->retry = true;
}

/* Returns whether the list could be emptied within @budget. */
static bool pvrdma_queues_run(struct pvrdma_dev *dev, struct list_head *list, int budget,
			      void (*run)(struct pvrdma_wq *wq))
{
	struct pvrdma_wq *wq;

	dev->budget = budget;
	while ((wq = list_first_entry_or_null(list, struct pvrdma_wq, pending))) {
		if (dev->budget <= 0) {
			pvrdma_inc(&dev->obs, budget_yields);
			return false;
		}
		list_del_init(&wq->pending);
		run(wq);
	}
	return true;
}

/* Returns how many host completions it reaped. */
u32 pvrdma_pass(struct pvrdma_dev *dev)
{
	u32 reaped, first_cid = dev->next_cid;
	unsigned long events = 0;
	bool receives_posted;

	lockdep_assert_held(&dev->lock);
	reaped = pvrdma_host_reap(&dev->host);
	if (READ_ONCE(dev->host.events)) {
		events = xchg(&dev->host.events, 0);
		pvrdma_host_events(dev, events);
	}
	pvrdma_poll_scan(dev);

	/* A receive still in its ring could lose the answer to a send. */
	receives_posted = pvrdma_queues_run(dev, &dev->recvs, PVRDMA_RECV_BUDGET, pvrdma_rq_run);
	if (events & BIT(PVRDMA_HOST_MAD))
		pvrdma_gsi_deliver(dev);
	if (dev->retry)
		list_splice_tail_init(&dev->waiting, &dev->sends);
	dev->retry = false;
	if (receives_posted)
		pvrdma_queues_run(dev, &dev->sends, PVRDMA_SEND_BUDGET, pvrdma_sq_run);

	pvrdma_cqs_check(dev);
	if (reaped || events || dev->next_cid != first_cid)
		dev->last_work = dev->now;
	return reaped;
}

/* Gives back what the caches hold for work that has ended. */
static void pvrdma_tidy(struct pvrdma_dev *dev)
{
	if (dev->now < dev->last_tidy + PVRDMA_TIDY_NS / 2)
		return;
	dev->last_tidy = dev->now;
	if (dev->now > dev->last_work + PVRDMA_TIDY_NS)
		pvrdma_pages_trim(&dev->host, 0);
	pvrdma_ahs_expire(&dev->host, false);
	dev->retry = true;
}

/* Runs a pass, and returns for how many nanoseconds there need be no other. */
static u64 pvrdma_worker_round(struct pvrdma_dev *dev)
{
	u64 idle = 0;

	if (dev->state != PVRDMA_STATE_ACTIVE)
		return PVRDMA_FOREVER;
	pvrdma_tidy(dev);
	if (pvrdma_pass(dev))
		pvrdma_inc(&dev->obs, poll_cq_from_bk);
	pvrdma_interrupts_flush(dev);

	if (dev->now > dev->last_work)
		idle = dev->now - dev->last_work;
	if (pvrdma_has_work(dev))
		return 0;
	if (!list_empty(&dev->polled) && idle < (u64)READ_ONCE(poll_spin_us) * NSEC_PER_USEC &&
	    single_task_running())
		return 0;
	if (!pvrdma_host_arm(&dev->host))
		return 0;

	if (!list_empty(&dev->polled))
		return min_t(u64, max((u64)READ_ONCE(poll_nap_us) * NSEC_PER_USEC, idle / 8),
			     PVRDMA_NAP_MAX_NS);
	if (!list_empty(&dev->watched))
		return PVRDMA_WATCH_NS;
	return pvrdma_has_cache(dev) ? PVRDMA_TIDY_NS / 2 : PVRDMA_FOREVER;
}

static void pvrdma_worker_sleep(struct pvrdma_dev *dev, u64 ns)
{
	ktime_t timeout = ns;

	set_current_state(TASK_IDLE);
	if (!test_bit(PVRDMA_DEV_KICKED, &dev->flags) && !kthread_should_stop())
		schedule_hrtimeout_range(ns == PVRDMA_FOREVER ? NULL : &timeout, ns / 8,
					 HRTIMER_MODE_REL);
	__set_current_state(TASK_RUNNING);
}

int pvrdma_worker(void *data)
{
	struct pvrdma_dev *dev = data;
	struct mem_cgroup *old = set_active_memcg(dev->memcg);
	u64 ns;

	while (!kthread_should_stop()) {
		/* Fully ordered: a kick that this swallows is for work that we will see. */
		test_and_clear_bit(PVRDMA_DEV_KICKED, &dev->flags);
		pvrdma_lock(dev);
		ns = pvrdma_worker_round(dev);
		dev->no_timer = ns == PVRDMA_FOREVER;
		mutex_unlock(&dev->lock);
		if (ns)
			pvrdma_worker_sleep(dev, ns);
		else
			cond_resched();
	}
	set_active_memcg(old);
	return 0;
}
