// SPDX-License-Identifier: GPL-2.0
/*
 * Deciding which pages the device may have written, for the VMM's dirty log.
 *
 * The module cannot see a peer's write, so the log is conservative. Each report has the rings,
 * the slots, the page cache, and every exposed MR. An MR is exposed if it allows remote writes or
 * atomics, and its PD has had a connected QP since the previous report. The buffers of receives,
 * reads and atomics are marked when those requests end, and any page is marked when it is
 * released. So only a program's other MRs stay out of the log.
 */
#include "control/private.h"

static void pvrdma_mark_all(const struct pvrdma_pins *pins)
{
	if (pins)
		pvrdma_pins_mark_dirty(pins, 0, pins->npages);
	cond_resched();
}

static void pvrdma_mark_mrs(struct pvrdma_dev *dev)
{
	unsigned long handle;
	struct pvrdma_mr *mr;
	struct pvrdma_pd *pd;
	struct pvrdma_qp *qp;

	xa_for_each(pvrdma_objects(dev, PVRDMA_MR), handle, mr) {
		if (mr->kind != PVRDMA_MR_USER || !mr->hmr)
			continue;
		if (xchg(&mr->hmr->dirty, false) ||
		    (mr->pd->exposed &&
		     (mr->access & (IB_ACCESS_REMOTE_WRITE | IB_ACCESS_REMOTE_ATOMIC))))
			pvrdma_mark_all(mr->hmr->pins);
	}
	xa_for_each(pvrdma_objects(dev, PVRDMA_PD), handle, pd)
		pd->exposed = false;
	/* Even a failed QP can still be placing a write, unless the device has stopped. */
	xa_for_each(pvrdma_objects(dev, PVRDMA_QP), handle, qp)
		qp->sq.pd->exposed |= qp->has_path && !dev->dp.stopped;
}

/**
 * pvrdma_dev_mark_dirty() - mark the pages that can change unseen, before a report
 * @dev: an open device
 *
 * Context: under the command lock.
 */
void pvrdma_dev_mark_dirty(struct pvrdma_dev *dev)
{
	struct pvrdma_srq *srq;
	struct pvrdma_cq *cq;
	struct pvrdma_qp *qp;
	unsigned long handle;

	lockdep_assert_held(&dev->cmd_lock);
	pvrdma_mark_all(dev->cmd_slot.pins);
	pvrdma_mark_all(dev->resp_slot.pins);
	pvrdma_mark_all(dev->async_pins);
	pvrdma_mark_all(dev->notify_pins);
	xa_for_each(pvrdma_objects(dev, PVRDMA_CQ), handle, cq)
		pvrdma_mark_all(cq->pins);
	/* The device writes only the indexes of a work queue, which are in its first page. */
	xa_for_each(pvrdma_objects(dev, PVRDMA_QP), handle, qp)
		pvrdma_pins_mark_dirty(qp->pins, 0, 1);
	xa_for_each(pvrdma_objects(dev, PVRDMA_SRQ), handle, srq)
		pvrdma_pins_mark_dirty(srq->pins, 0, 1);
	pvrdma_mark_mrs(dev);
	pvrdma_pages_mark_dirty(&dev->dp.host);
}
