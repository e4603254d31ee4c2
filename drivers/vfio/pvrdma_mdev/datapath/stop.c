// SPDX-License-Identifier: GPL-2.0
/*
 * Ending every request of a queue, for the control path. These functions wait for the host
 * device, so they hold the lane's lock only between their waits.
 *
 * A move to RESET is the only verb that returns only once the host device has stopped using a
 * QP's buffers. But a NIC also deletes completions in that move, or refuses it while requests are
 * left. So a NIC's QP first goes to ERR, and is reaped until it is empty.
 */
#include <linux/delay.h>

#include "datapath/private.h"

#define PVRDMA_DRAIN_TIMEOUT	HZ

static bool pvrdma_qp_is_drained(struct pvrdma_qp *qp)
{
	struct pvrdma_req *req;

	if (!qp->srq)
		list_for_each_entry_reverse(req, &qp->rq.active, link)
			if (req->work.on_host)
				return false;
	return qp->hq->ops->is_drained(qp->hq, qp->failed_at);
}

/* Reaps a failed QP until it is empty. Returns false if requests are left at the timeout. */
static bool pvrdma_qp_drain(struct pvrdma_qp *qp)
{
	struct pvrdma_lane *lane = pvrdma_obj_lane(&qp->obj);
	bool late, drained;

	for (;;) {
		late = time_after(jiffies, qp->failed_at + PVRDMA_DRAIN_TIMEOUT);
		pvrdma_lane_lock(lane);
		pvrdma_qp_reap(qp);
		drained = pvrdma_qp_is_drained(qp);
		pvrdma_lane_unlock(lane);
		if (drained || late)
			return drained;
		usleep_range(100, 500);
	}
}

/* Takes a host queue off its lane, and destroys it. The lane's lock is dropped meanwhile. */
static void pvrdma_hq_detach(struct pvrdma_lane *lane, struct pvrdma_hq **slot)
{
	struct pvrdma_hq *hq = *slot;

	pvrdma_hq_move(hq, NULL);
	*slot = &lane->dp->detached;
	/* A QP that did not stop can still complete a receive of its SRQ. */
	hq->owner = NULL;
	pvrdma_lane_unlock(lane);
	hq->ops->destroy(hq);
	pvrdma_lane_lock(lane);
}

/* Waits for a queue's deferred work. The queue starts no more: it flushes, is held or stopped. */
static void pvrdma_wq_await_work(struct pvrdma_wq *wq)
{
	/* Pairs with the release in pvrdma_wq_register_work(). */
	if (smp_load_acquire(&wq->parked_err) == -EINPROGRESS)
		pvrdma_deferred_flush(&wq->dp->host);
}

/* Brings a host QP from ERR to RESET. Returns whether it is there, and uses no buffer any more. */
bool pvrdma_qp_halt(struct pvrdma_qp *qp)
{
	pvrdma_wq_await_work(&qp->sq);
	pvrdma_wq_await_work(&qp->rq);
	return (!qp->hq->drains || pvrdma_qp_drain(qp)) && !qp->hq->ops->halt(qp->hq);
}

/**
 * pvrdma_qp_stop() - move a QP to ERR, and end all its requests now
 * @qp: a QP in any state; a QP in RESET stays there
 *
 * The host QP is left in RESET. If it cannot be brought there, it is destroyed.
 *
 * Context: under the command lock alone. It may wait a second for the host device.
 */
void pvrdma_qp_stop(struct pvrdma_qp *qp)
{
	struct pvrdma_lane *lane = pvrdma_obj_lane(&qp->obj);
	bool clean, was_failed;

	lockdep_assert_held(lane->dp->cmd_lock);
	pvrdma_lane_lock(lane);
	was_failed = !pvrdma_qp_apply(qp, PVRDMA_CAUSE_TO_ERR);
	clean = qp->state == IB_QPS_RESET || qp->phase == PVRDMA_QP_HALTED ||
		qp->phase == PVRDMA_QP_RESET_READY;
	/* A NIC's driver may not know that the QP has failed by itself, and refuse the reset. */
	if (was_failed && !clean && qp->hq->drains)
		qp->hq->ops->fail(qp->hq, false);
	pvrdma_lane_unlock(lane);
	if (clean)
		return;

	clean = pvrdma_qp_halt(qp);
	pvrdma_lane_lock(lane);
	pvrdma_qp_reap(qp);
	if (!clean) {
		pvrdma_log(&lane->dp->obs, "QP %u did not stop, and cannot be used again\n",
			   qp->obj.handle);
		pvrdma_hq_detach(lane, &qp->hq);
	}
	pvrdma_qp_flush(qp);
	pvrdma_lane_unlock(lane);
}

/**
 * pvrdma_qp_reset() - move a QP to RESET, and drop its requests and events
 * @qp: a QP in any state
 *
 * The dropped requests get no CQE, and nothing in the data path refers to the QP afterwards.
 *
 * Context: under the command lock alone. It may wait a second for the host device.
 */
void pvrdma_qp_reset(struct pvrdma_qp *qp)
{
	struct pvrdma_lane *lane = pvrdma_obj_lane(&qp->obj);

	lockdep_assert_held(lane->dp->cmd_lock);
	pvrdma_lane_lock(lane);
	pvrdma_qp_mute(qp);
	pvrdma_cq_forget(qp);
	pvrdma_lane_unlock(lane);
	pvrdma_qp_stop(qp);

	pvrdma_lane_lock(lane);
	pvrdma_qp_apply(qp, PVRDMA_CAUSE_TO_RESET);
	pvrdma_wq_reset(&qp->sq);
	if (!qp->srq)
		pvrdma_wq_reset(&qp->rq);
	pvrdma_events_forget(lane->dp, &qp->obj);
	WRITE_ONCE(qp->hq->events, 0);
	qp->phase = PVRDMA_QP_NORMAL;
	qp->raised = 0;
	qp->has_path = false;
	qp->psn_offset = 0;
	qp->untried = 0;
	qp->messages_sent = 0;
	qp->messages_received = 0;
	memset(&qp->attrs, 0, sizeof(qp->attrs));
	memset(&qp->dest, 0, sizeof(qp->dest));
	pvrdma_lane_unlock(lane);
}

/**
 * pvrdma_qp_detach() - destroy a QP's host queue, and leave the guest its handle
 * @qp: a QP that has been stopped, or is in RESET
 *
 * Context: under the command lock alone.
 */
void pvrdma_qp_detach(struct pvrdma_qp *qp)
{
	struct pvrdma_lane *lane = pvrdma_obj_lane(&qp->obj);

	lockdep_assert_held(lane->dp->cmd_lock);
	pvrdma_lane_lock(lane);
	pvrdma_hq_detach(lane, &qp->hq);
	pvrdma_lane_unlock(lane);
}

/**
 * pvrdma_srq_detach() - destroy an SRQ's host queue, and drop its receives
 * @srq: an SRQ that no host QP uses, so that the host device touches none of its buffers
 *
 * Context: under the command lock alone.
 */
void pvrdma_srq_detach(struct pvrdma_srq *srq)
{
	struct pvrdma_lane *lane = pvrdma_obj_lane(&srq->obj);

	lockdep_assert_held(lane->dp->cmd_lock);
	pvrdma_lane_lock(lane);
	srq->wq.state = PVRDMA_WQ_STOPPED;
	list_del_init(&srq->wq.pending);
	pvrdma_lane_unlock(lane);
	pvrdma_wq_await_work(&srq->wq);

	pvrdma_lane_lock(lane);
	pvrdma_hq_detach(lane, &srq->hq);
	pvrdma_wq_retire_all(&srq->wq);
	pvrdma_lane_unlock(lane);
}

/**
 * pvrdma_qp1_rewind() - leave QP1 with no request, so that it can be saved
 * @qp: QP1
 *
 * Its sends are flushed. The guest never replaces a failed receive, so the receives are not
 * flushed. Their WQEs are still in the ring, and the queue's index is moved back to them.
 *
 * Context: under its lane's lock.
 */
void pvrdma_qp1_rewind(struct pvrdma_qp *qp)
{
	struct pvrdma_req *req, *next;

	lockdep_assert_held(&pvrdma_obj_lane(&qp->obj)->lock);
	qp->hq->ops->forget(qp->hq);
	pvrdma_wq_retire_all(&qp->sq);
	list_for_each_entry_safe(req, next, &qp->rq.active, link) {
		list_del(&req->link);
		pvrdma_req_free(req);
	}
	qp->rq.ring.index = qp->rq.head;
	pvrdma_wq_schedule(&qp->rq);
}
