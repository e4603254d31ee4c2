// SPDX-License-Identifier: GPL-2.0
/*
 * Taking a connection off the host device and putting it back, unnoticed by the guest.
 *
 *         a drain        every send has ended,      the host QP       the host QP is
 *         begins         or cannot have run         is reset          connected again
 *   NONE --------> FROZEN ------------------> QUIET -------> SHELVED ----------------> FROZEN
 *
 * A FROZEN QP posts no more sends. It goes back to NONE once its peer is connected too. The
 * failure of a QP also leads to NONE.
 *
 * A request keeps its slot in the guest's ring until it ends. So a QP is shelved by moving its
 * indexes back to its oldest requests, which are then posted anew. That is exact only if none of
 * them has run, which control/drain.c establishes with the peer before the QP is QUIET.
 */
#include "datapath/private.h"

/**
 * pvrdma_qp_runs_dry() - tell whether a QP has no receive, and if so keep it that way
 * @qp: a connected QP that is being drained
 *
 * A receive that the guest has posted by now is not held back, since the peer may count on it.
 *
 * Context: under its lane's lock.
 * Return: true if no message can arrive until the QP has been shelved.
 */
bool pvrdma_qp_runs_dry(struct pvrdma_qp *qp)
{
	struct pvrdma_wq *wq = pvrdma_qp_receives(qp);

	lockdep_assert_held(&pvrdma_obj_lane(&qp->obj)->lock);
	pvrdma_wq_observe(wq);
	if (!list_empty(&wq->active) ||
	    (!wq->holds && (wq->ring.index != wq->tail || !list_empty(&wq->restored))))
		return false;
	wq->holds += !qp->dry;
	qp->dry = true;
	return true;
}

/**
 * pvrdma_qp_shelve_begin() - stop a host QP, so that a NIC can empty many at once
 * @qp: a QP that is QUIET, or has no send outstanding
 *
 * Context: under the command lock alone.
 */
void pvrdma_qp_shelve_begin(struct pvrdma_qp *qp)
{
	struct pvrdma_lane *lane = pvrdma_obj_lane(&qp->obj);

	lockdep_assert_held(lane->dp->cmd_lock);
	pvrdma_lane_lock(lane);
	pvrdma_qp_check_responder(qp);
	if (qp->state != IB_QPS_ERR) {
		pvrdma_qp_hold(qp, PVRDMA_HOLD_QUIET);
		if (!qp->srq) {
			qp->rq.holds += !qp->dry;
			qp->dry = true;
		}
		qp->hq->ops->fail(qp->hq, false);
		qp->failed_at = jiffies;
	}
	pvrdma_lane_unlock(lane);
}

/* Gives the WQEs of a queue's requests back to its ring. No backend has the requests any more. */
static void pvrdma_wq_rewind(struct pvrdma_wq *wq)
{
	u32 count = pvrdma_ring_wrap(&wq->ring, wq->ring.index - wq->head);
	struct pvrdma_req *req, *next;

	if (!wq->nr_captured && !list_empty(&wq->inlines))
		wq->nr_captured = 1;
	wq->parked = NULL;
	list_for_each_entry_safe_reverse(req, next, &wq->active, link) {
		if (req->payload)
			list_add(&req->payload->link, &wq->inlines);
		req->payload = NULL;
		pvrdma_req_abandon(req);
		list_del(&req->link);
		pvrdma_req_free(req);
		cond_resched();
	}
	wq->ring.index = wq->head;
	if (wq->kind == PVRDMA_OBJECT_SQ) {
		wq->nr_captured += count;
		wq->nr_late += wq->nr_late ? count : 0;
	}
	wq->short_since = 0;
	pvrdma_wq_wait(wq, PVRDMA_WAIT_NONE);
}

/* A request that the module has refused must still fail its QP, and cannot be posted anew. */
static bool pvrdma_qp_can_rewind(struct pvrdma_qp *qp)
{
	return qp->hold == PVRDMA_HOLD_QUIET && qp->sq.state <= PVRDMA_WQ_RUNNING &&
	       qp->rq.state <= PVRDMA_WQ_RUNNING;
}

/**
 * pvrdma_qp_shelve_end() - reset the host QP, and take its requests back
 * @qp: a QP that pvrdma_qp_shelve_begin() has had
 *
 * Context: under the command lock alone. It may wait a second for the host device.
 * Return: false if the QP must fail instead.
 */
bool pvrdma_qp_shelve_end(struct pvrdma_qp *qp)
{
	struct pvrdma_lane *lane = pvrdma_obj_lane(&qp->obj);
	bool shelved = READ_ONCE(qp->hold) == PVRDMA_HOLD_QUIET && pvrdma_qp_halt(qp);

	lockdep_assert_held(lane->dp->cmd_lock);
	pvrdma_lane_lock(lane);
	pvrdma_qp_reap(qp);
	shelved = shelved && pvrdma_qp_can_rewind(qp);
	if (shelved) {
		qp->hq->ops->forget(qp->hq);
		WRITE_ONCE(qp->hq->events, 0);
		pvrdma_qp_hold(qp, PVRDMA_HOLD_SHELVED);
		pvrdma_wq_rewind(&qp->sq);
		if (!qp->srq)
			pvrdma_wq_rewind(&qp->rq);
		qp->messages_sent = 0;
		qp->messages_received = 0;
		/* A vCPU may have stopped between a post and its doorbell. */
		pvrdma_wq_observe(&qp->sq);
		pvrdma_inlines_capture(&qp->sq);
		pvrdma_inc(&lane->dp->obs, qps_shelved);
	}
	pvrdma_lane_unlock(lane);
	return shelved;
}

/**
 * pvrdma_qp_post_receives() - give a shelved QP's receives to its host QP, which is in INIT
 * @qp: the QP, which becomes FROZEN
 *
 * Context: under the command lock alone.
 * Return: false if the QP has failed meanwhile.
 */
bool pvrdma_qp_post_receives(struct pvrdma_qp *qp)
{
	struct pvrdma_lane *lane = pvrdma_obj_lane(&qp->obj);
	struct pvrdma_wq *wq = pvrdma_qp_receives(qp);
	bool shelved;
	u32 left;

	lockdep_assert_held(lane->dp->cmd_lock);
	pvrdma_lane_lock(lane);
	shelved = qp->hold == PVRDMA_HOLD_SHELVED;
	if (shelved)
		pvrdma_qp_hold(qp, PVRDMA_HOLD_FROZEN);
	pvrdma_lane_unlock(lane);
	pvrdma_wq_catch_up(&qp->sq);

	/* A peer that does not retry needs even the receives whose buffers are being registered. */
	for (left = wq->depth; left && READ_ONCE(wq->parked); left--) {
		pvrdma_deferred_flush(&lane->dp->host);
		pvrdma_wq_catch_up(wq);
		if (READ_ONCE(wq->short_since))
			break;
	}
	return shelved;
}

/**
 * pvrdma_qp_stop_anew() - stop a QP whose host QP the caller may have modified after it failed
 * @qp: the QP
 *
 * The failure of a shelved QP takes its host QP to be in RESET, and leaves that QP alone.
 *
 * Context: under the command lock alone. It may wait a second for the host device.
 */
void pvrdma_qp_stop_anew(struct pvrdma_qp *qp)
{
	struct pvrdma_lane *lane = pvrdma_obj_lane(&qp->obj);

	lockdep_assert_held(lane->dp->cmd_lock);
	pvrdma_lane_lock(lane);
	if (qp->phase == PVRDMA_QP_HALTED) {
		qp->phase = PVRDMA_QP_NORMAL;
		qp->hq->ops->fail(qp->hq, false);
		qp->failed_at = jiffies;
	}
	pvrdma_lane_unlock(lane);
	pvrdma_qp_stop(qp);
}
