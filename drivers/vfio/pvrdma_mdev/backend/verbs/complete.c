// SPDX-License-Identifier: GPL-2.0
/*
 * Host CQs: learning which have completions, and reaping them.
 *
 * A CQ is armed, or on the ready list because it was notified, or on the
 * active list, where it is polled without costing an interrupt. Only those on
 * a list are ever looked at, so an idle CQ costs nothing. The handlers run in
 * atomic context, under the driver's CQ lock, and only queue the CQ.
 */
#include "compat/kernel.h"
#include "backend/backend.h"

/* An active CQ is armed again after this many empty polls. */
#define PVRDMA_EMPTY_POLLS	64

static void pvrdma_hcq_ready(struct pvrdma_hcq *hcq)
{
	struct pvrdma_host *host = hcq->host;
	unsigned long flags;

	spin_lock_irqsave(&host->ready_lock, flags);
	if (hcq->settle && list_empty(&hcq->ready))
		list_add_tail(&hcq->ready, &host->ready);
	spin_unlock_irqrestore(&host->ready_lock, flags);
	host->wake(host);
}

static void pvrdma_hcq_notified(struct ib_cq *cq, void *context)
{
	struct pvrdma_hcq *hcq = context;

	pvrdma_inc(hcq->host->obs, poll_cq_from_bk);
	pvrdma_hcq_ready(hcq);
}

/* The event handler of a host CQ and of the QP or SRQ that it serves. */
void pvrdma_hcq_event(struct ib_event *event, void *context)
{
	struct pvrdma_hcq *hcq = context;

	if (event->event >= BITS_PER_LONG)
		return;
	set_bit(event->event, &hcq->events);
	pvrdma_hcq_ready(hcq);
}

/* The caller has set the callbacks. */
int pvrdma_hcq_create(struct pvrdma_hcq *hcq, struct pvrdma_host *host, u32 depth)
{
	struct ib_device *ibdev = host->port->ibdev;
	struct ib_cq_init_attr attr = {
		.cqe = depth,
		.comp_vector = host->obs->id % ibdev->num_comp_vectors,
	};
	int err;

	hcq->host = host;
	INIT_LIST_HEAD(&hcq->ready);
	INIT_LIST_HEAD(&hcq->active);
	hcq->cq = ib_create_cq(ibdev, pvrdma_hcq_notified, pvrdma_hcq_event, hcq, &attr);
	if (IS_ERR(hcq->cq))
		return PTR_ERR(hcq->cq);

	err = ib_req_notify_cq(hcq->cq, IB_CQ_NEXT_COMP);
	if (err)
		ib_destroy_cq(hcq->cq);
	return err;
}

/* After this the callbacks are never called, and the CQ can be destroyed. */
void pvrdma_hcq_detach(struct pvrdma_hcq *hcq)
{
	spin_lock_irq(&hcq->host->ready_lock);
	hcq->settle = NULL;
	list_del_init(&hcq->ready);
	spin_unlock_irq(&hcq->host->ready_lock);
	list_del_init(&hcq->active);
}

/* On return the CQ's handlers neither run nor are about to. */
void pvrdma_host_cq_destroy(struct ib_cq *cq)
{
	pvrdma_cq_quiesce(cq);
	ib_destroy_cq(cq);
}

/*
 * Empties a CQ and returns how many completions it held. This ends, because
 * the callbacks post nothing. They must not reap either.
 */
u32 pvrdma_hcq_reap(struct pvrdma_hcq *hcq)
{
	struct ib_wc *wcs = hcq->host->wcs;
	u32 total = 0;
	int i, n;

	for (;;) {
		n = ib_poll_cq(hcq->cq, PVRDMA_REAP_BATCH, wcs);
		for (i = 0; i < n; i++, total++)
			hcq->complete(&wcs[i]);
		if (n < PVRDMA_REAP_BATCH)
			break;
		cond_resched();
	}
	if (total || READ_ONCE(hcq->events))
		hcq->settle(hcq);
	return total;
}

/* Returns false if the CQ has completions that no notification will announce. */
static bool pvrdma_hcq_arm(struct pvrdma_hcq *hcq)
{
	if (ib_req_notify_cq(hcq->cq, IB_CQ_NEXT_COMP | IB_CQ_REPORT_MISSED_EVENTS) > 0)
		return false;
	list_del_init(&hcq->active);
	return true;
}

/* Reaps every CQ that is not known to be empty. */
u32 pvrdma_host_reap(struct pvrdma_host *host)
{
	struct pvrdma_hcq *hcq, *next;
	u32 n, total = 0;

	if (!list_empty(&host->ready)) {
		spin_lock_irq(&host->ready_lock);
		list_for_each_entry_safe(hcq, next, &host->ready, ready) {
			list_del_init(&hcq->ready);
			list_move_tail(&hcq->active, &host->active);
			hcq->empty_polls = 0;
		}
		spin_unlock_irq(&host->ready_lock);
	}
	list_for_each_entry_safe(hcq, next, &host->active, active) {
		n = pvrdma_hcq_reap(hcq);
		total += n;
		if (n)
			hcq->empty_polls = 0;
		else if (++hcq->empty_polls >= PVRDMA_EMPTY_POLLS)
			pvrdma_hcq_arm(hcq);
	}
	return total;
}

/* Ends polling. Returns false if the caller must reap again instead. */
bool pvrdma_host_arm(struct pvrdma_host *host)
{
	struct pvrdma_hcq *hcq, *next;

	list_for_each_entry_safe(hcq, next, &host->active, active)
		pvrdma_hcq_arm(hcq);
	return list_empty(&host->active);
}
