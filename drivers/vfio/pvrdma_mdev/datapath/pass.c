// SPDX-License-Identifier: GPL-2.0
/*
 * The data-path lock, and the pass, which is all the work done under it. It
 * runs in whichever thread has news: a vCPU that rang, or the worker.
 *
 * A pass has a budget, and the lock is dropped between passes, so a guest that
 * refills its rings for ever delays neither a reset nor anybody else.
 */
#include "datapath/internal.h"

#define PVRDMA_RECV_BUDGET	2048
#define PVRDMA_SEND_BUDGET	256

void pvrdma_lock(struct pvrdma_dev *dev)
{
	mutex_lock(&dev->lock);
	dev->now = pvrdma_clock();
}

bool pvrdma_has_work(const struct pvrdma_dev *dev)
{
	return !list_empty(&dev->sends) || !list_empty(&dev->recvs) ||
	       (dev->retry && !list_empty(&dev->waiting));
}

bool pvrdma_has_cache(const struct pvrdma_dev *dev)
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
	if (dev->retry) {
		pvrdma_cm_resume(&dev->cm);
		list_splice_tail_init(&dev->waiting, &dev->sends);
	}
	dev->retry = false;
	if (receives_posted)
		pvrdma_queues_run(dev, &dev->sends, PVRDMA_SEND_BUDGET, pvrdma_sq_run);

	pvrdma_cqs_check(dev);
	if (pvrdma_pins_to_reap(&dev->mem))
		pvrdma_thread_kick(&dev->helper);
	if (reaped || events || dev->next_cid != first_cid)
		dev->last_work = dev->now;
	return reaped;
}
