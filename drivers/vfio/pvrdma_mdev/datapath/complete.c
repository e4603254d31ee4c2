// SPDX-License-Identifier: GPL-2.0
/*
 * Turning the requests that a backend hands back into results, in queue order.
 *
 * A request that has ended is marked done, and leaves its queue once it is the oldest. If the
 * request was refused, its QP fails at that moment, as it would have on the host device.
 */
#include "datapath/private.h"

/* A guest's library reads the flags of a CQE as libibverbs numbers them. */
#define PVRDMA_WC_USER_WITH_INVALIDATE	BIT(3)

/* A refused request has become the oldest. It fails its QP, or is flushed if that has failed. */
static void pvrdma_req_fail_qp(struct pvrdma_req *req)
{
	const struct pvrdma_wq_type *type = req->wq->type;

	if (type->fails_qp && !pvrdma_qp_apply(req->wq->qp, type->failure))
		req->work.status = PVRDMA_WC_WR_FLUSH_ERR;
}

/*
 * Ends a request that has left its ring and that no backend owns. A QP's requests retire in queue
 * order, and an SRQ's retire at once.
 */
void pvrdma_req_finish(struct pvrdma_req *req, u8 status)
{
	struct pvrdma_wq *wq = req->wq;

	req->work.status = status;
	req->done = true;
	pvrdma_req_release(req);
	if (!wq->qp) {
		pvrdma_req_retire(req);
		return;
	}
	while ((req = list_first_entry_or_null(&wq->active, struct pvrdma_req, link)) &&
	       req->done) {
		/* Fail the QP first, so that a guest that sees the CQE finds the new state. */
		if (req->refused)
			pvrdma_req_fail_qp(req);
		pvrdma_req_retire(req);
	}
}

/*
 * Ends a request that the module or the host device would not take. If that fails the QP, the
 * requests behind it are flushed.
 */
void pvrdma_req_refuse(struct pvrdma_req *req, enum pvrdma_stage stage, u8 status)
{
	struct pvrdma_wq *wq = req->wq;

	wq->type->count_refused(req, stage, status);
	/* An SRQ has no QP to report to. */
	if (!wq->qp)
		pvrdma_event_raise(wq->dp, PVRDMA_EVENT_SRQ_ERR, pvrdma_wq_obj(wq));
	if (wq->type->fails_qp)
		pvrdma_wq_advance(wq, PVRDMA_WQ_FLUSHING);
	req->refused = status != PVRDMA_WC_WR_FLUSH_ERR;
	pvrdma_req_finish(req, status);
}

static void pvrdma_req_trace(const struct pvrdma_req *req)
{
	struct pvrdma_trace_id id = pvrdma_req_id(req);
	struct pvrdma_obs *obs = &req->wq->dp->obs;
	const struct pvrdma_work *work = &req->work;

	switch (req->opcode) {
	case PVRDMA_WR_RECV:
		trace_pvrdma_wc_recv(obs->id, &id, work->status, work->vendor_err,
				     work->status ? 0 : work->length);
		break;
	case PVRDMA_WR_RDMA_WRITE:
	case PVRDMA_WR_RDMA_WRITE_WITH_IMM:
		trace_pvrdma_wc_write(obs->id, &id, work->status, work->vendor_err);
		break;
	case PVRDMA_WR_RDMA_READ:
	case PVRDMA_WR_ATOMIC_CMP_AND_SWP:
	case PVRDMA_WR_ATOMIC_FETCH_AND_ADD:
		trace_pvrdma_wc_read(obs->id, &id, work->status, work->vendor_err);
		break;
	default:
		trace_pvrdma_wc_send(obs->id, &id, work->status, work->vendor_err);
	}
	if (work->status && work->status != PVRDMA_WC_WR_FLUSH_ERR) {
		pvrdma_inc(obs, wc_err);
		trace_pvrdma_wc_err(obs->id, &id, req->opcode, work->status, work->vendor_err,
				    pvrdma_qp_peer(req->qp));
	}
}

static void pvrdma_recv_succeeded(struct pvrdma_req *req)
{
	bool kernel = pvrdma_ctx_is_kernel(req->qp->obj.ctx);
	struct pvrdma_work *work = &req->work;

	pvrdma_ctx_note_request(req->qp->obj.ctx);
	req->qp->messages_received++;
	if (work->recv.written)
		req->wc_opcode = PVRDMA_WC_RECV_RDMA_WITH_IMM;
	if (work->wc_flags & IB_WC_WITH_IMM) {
		req->wc_flags |= PVRDMA_WC_WITH_IMM;
	} else if (work->wc_flags & IB_WC_WITH_INVALIDATE) {
		req->wc_flags |= kernel ? PVRDMA_WC_WITH_INVALIDATE :
					  PVRDMA_WC_USER_WITH_INVALIDATE;
		pvrdma_remote_inv(req);
	} else {
		work->imm = 0;
	}
	if (!(work->wc_flags & IB_WC_GRH))
		return;

	req->wc_flags |= PVRDMA_WC_GRH;
	req->src_qp = pvrdma_datagram_source(req);
	/*
	 * Linux 5.10 misreads the CQE's network type. So we never set the flag that declares the
	 * type valid, and a guest's kernel reads the type from the packet's header.
	 */
	if (work->recv.network == RDMA_NETWORK_IPV4)
		req->network = PVRDMA_NETWORK_IPV4;
	else if (work->recv.network == RDMA_NETWORK_IPV6)
		req->network = PVRDMA_NETWORK_IPV6;
}

/* The guest is being told why the QP has failed, so it needs no fatal event as well. */
static void pvrdma_qp_explained(struct pvrdma_qp *qp)
{
	if (qp->phase == PVRDMA_QP_UNEXPLAINED)
		qp->phase = PVRDMA_QP_NORMAL;
}

/* Follows the host QP into the state that a failed completion implies. */
static void pvrdma_req_failed(struct pvrdma_req *req)
{
	bool flushed = req->work.status == PVRDMA_WC_WR_FLUSH_ERR;
	struct pvrdma_qp *qp = req->qp;
	struct ib_qp_attr attr;

	if (!flushed)
		pvrdma_qp_explained(qp);
	if (pvrdma_qp_is_muted(qp) || qp->state == IB_QPS_ERR)
		return;

	if (qp->type == IB_QPT_UD && !qp->hq->ops->query(qp->hq, &attr) &&
	    attr.qp_state != IB_QPS_ERR) {
		if (attr.qp_state == IB_QPS_SQE)
			pvrdma_qp_apply(qp, PVRDMA_CAUSE_DATAGRAM_FAILED);
		return;
	}
	if (flushed)
		qp->phase = PVRDMA_QP_UNEXPLAINED;
	pvrdma_qp_apply(qp, req->wq->kind == PVRDMA_OBJECT_SQ ? PVRDMA_CAUSE_REQUEST_FAILED :
								PVRDMA_CAUSE_RESPONDER_FAILED);
}

/* Tells whether an SRQ is below its limit without the receive that is about to retire. */
static bool pvrdma_srq_is_low(const struct pvrdma_srq *srq)
{
	return pvrdma_ring_wrap(&srq->wq.ring, srq->wq.tail - srq->wq.head) <= srq->limit;
}

/*
 * Raises an SRQ's limit event, as a message consumes a receive. The host's SRQ cannot do so,
 * because it may have only some of the receives, or none.
 */
static void pvrdma_srq_check_limit(struct pvrdma_srq *srq)
{
	if (!srq->limit || !pvrdma_srq_is_low(srq))
		return;
	if (pvrdma_is_polled(srq->wq.ctx_lane))
		pvrdma_bell_infer(&srq->wq);
	if (!pvrdma_srq_is_low(srq))
		return;
	WRITE_ONCE(srq->limit, 0);
	pvrdma_event_raise(srq->wq.dp, PVRDMA_EVENT_SRQ_LIMIT_REACHED, &srq->obj);
}

static bool pvrdma_req_ran_out_of_retries(const struct pvrdma_req *req)
{
	return req->work.status == PVRDMA_WC_RETRY_EXC_ERR ||
	       req->work.status == PVRDMA_WC_RNR_RETRY_EXC_ERR;
}

/*
 * Tells whether a request has failed only because its QP or the peer's is being shelved. It then
 * stays active, until its queue is rewound or flushed.
 */
static bool pvrdma_req_is_interrupted(const struct pvrdma_req *req)
{
	return req->wq->qp && req->wq->qp->hold == PVRDMA_HOLD_QUIET &&
	       (req->work.status == PVRDMA_WC_WR_FLUSH_ERR || pvrdma_req_ran_out_of_retries(req));
}

/*
 * Accounts for a request that a backend has handed back, and ends it. The host's and the guest's
 * statuses have the same values. After a failure, the other results are not valid.
 */
static void pvrdma_req_complete(struct pvrdma_req *req)
{
	struct pvrdma_work *work = &req->work;
	struct pvrdma_datapath *dp = req->wq->dp;
	bool posted = req->posted, completed = work->ending == PVRDMA_END_COMPLETED;

	if (unlikely(work->status) && pvrdma_req_is_interrupted(req))
		return;
	req->posted = false;
	if (posted)
		pvrdma_dec(&dp->obs, missing_cqe);
	if (!posted && work->ending == PVRDMA_END_REFUSED) {
		pvrdma_req_refuse(req, PVRDMA_STAGE_POST, work->status);
		return;
	}
	/* A backend that held the request for a while has now found no room for it. */
	if (work->ending == PVRDMA_END_REFUSED) {
		pvrdma_wq_advance(req->wq, PVRDMA_WQ_FLUSHING);
		req->refused = work->status != PVRDMA_WC_WR_FLUSH_ERR;
	}
	if (completed && !req->qp) {
		req->qp = work->recv.taker->owner;
		completed = req->qp;
		pvrdma_srq_check_limit(container_of(req->wq, struct pvrdma_srq, wq));
	}
	if (work->no_source)
		pvrdma_gid_not_on_host(dp, PVRDMA_REFUSED_SOURCE, &work->ud.dest.sgid);

	if (req->opcode != PVRDMA_WR_RECV) {
		work->imm = 0;
		req->qp->messages_sent += req->is_message;
	} else if (completed && !work->status) {
		pvrdma_recv_succeeded(req);
	}
	if (posted && completed && work->status)
		pvrdma_req_failed(req);
	if (posted && work->ending == PVRDMA_END_SILENT) {
		pvrdma_inc(&dp->obs, no_cqe);
	} else if (posted) {
		pvrdma_inc(&dp->obs, completions);
		pvrdma_req_trace(req);
	}
	pvrdma_req_finish(req, work->status);
}

/* Completes the requests that backends have handed back in this pass. */
void pvrdma_pass_finish(struct pvrdma_pass *pass)
{
	struct pvrdma_lane *lane = pass->lane;
	struct pvrdma_work *work;

	lane->gathers = true;
	while ((work = list_first_entry_or_null(&pass->batch.done, struct pvrdma_work, link))) {
		list_del(&work->link);
		pvrdma_req_complete(container_of(work, struct pvrdma_req, work));
		if (!(++pass->reaped % 256)) {
			pvrdma_cq_publish(lane);
			cond_resched();
		}
	}
	lane->gathers = false;
	pvrdma_cq_publish(lane);
}

static void pvrdma_hq_take(struct pvrdma_pass *pass, struct pvrdma_hq *hq)
{
	hq->ops->reap(hq, &pass->batch);
	pvrdma_pass_finish(pass);
}

static unsigned long pvrdma_hq_events(struct pvrdma_hq *hq)
{
	return READ_ONCE(hq->events) ? xchg(&hq->events, 0) : 0;
}

static void pvrdma_srq_reap(struct pvrdma_pass *pass, struct pvrdma_srq *srq)
{
	unsigned long events = pvrdma_hq_events(srq->hq);

	pvrdma_hq_take(pass, srq->hq);
	if (events & (BIT(IB_EVENT_SRQ_ERR) | BIT(IB_EVENT_CQ_ERR)))
		pvrdma_event_raise(srq->wq.dp, PVRDMA_EVENT_SRQ_ERR, &srq->obj);
}

/* Ends every request of a QP in ERR, once its host queue has been halted and reaped. */
void pvrdma_qp_flush(struct pvrdma_qp *qp)
{
	qp->hq->ops->forget(qp->hq);
	if (!qp->srq)
		pvrdma_wq_retire_all(&qp->rq);
	pvrdma_wq_retire_all(&qp->sq);
	pvrdma_qp_set_halted(qp);
}

static void pvrdma_qp_host_failed(struct pvrdma_qp *qp, enum pvrdma_event event)
{
	struct pvrdma_datapath *dp = qp->sq.dp;

	pvrdma_qp_explained(qp);
	pvrdma_qp_apply(qp, event == PVRDMA_EVENT_QP_FATAL ? PVRDMA_CAUSE_REQUEST_FAILED :
							     PVRDMA_CAUSE_RESPONDER_FAILED);
	if (pvrdma_qp_raise_once(qp, event))
		trace_pvrdma_qp_error(dp->obs.id, qp->obj.handle,
				      dev_name(&dp->host.port->ibdev->dev), event,
				      pvrdma_qp_peer(qp));
}

/* Passes on the events of a host QP that has just been reaped. */
static void pvrdma_qp_take_events(struct pvrdma_pass *pass, struct pvrdma_qp *qp)
{
	unsigned long events = pvrdma_hq_events(qp->hq);
	bool last_wqe, fatal;

	/* The host QP of a quiet QP fails on its way to the shelf. */
	if (unlikely(qp->hold >= PVRDMA_HOLD_QUIET))
		events &= ~(BIT(IB_EVENT_QP_LAST_WQE_REACHED) | BIT(IB_EVENT_QP_FATAL));
	last_wqe = qp->srq && (events & BIT(IB_EVENT_QP_LAST_WQE_REACHED));
	if (qp->state == IB_QPS_RESET || (!events && qp->phase != PVRDMA_QP_UNEXPLAINED))
		return;
	if (events & BIT(PVRDMA_HQ_UNLINKED))
		pvrdma_qp_check_exposure(qp);
	if (last_wqe) {
		/* The failed send that explains the event may have ended since the last reap. */
		pvrdma_hq_take(pass, qp->hq);
		if (qp->state != IB_QPS_ERR && qp->phase == PVRDMA_QP_NORMAL)
			qp->phase = PVRDMA_QP_UNEXPLAINED;
		pvrdma_srq_reap(pass, qp->srq);
	}
	if (pvrdma_qp_is_muted(qp))
		return;

	fatal = qp->phase == PVRDMA_QP_UNEXPLAINED ||
		(events & (BIT(IB_EVENT_QP_FATAL) | BIT(IB_EVENT_CQ_ERR)));
	if ((events & BIT(PVRDMA_HQ_STUCK)) && qp->phase != PVRDMA_QP_HALTED) {
		pvrdma_qp_apply(qp, PVRDMA_CAUSE_REQUEST_FAILED);
		pvrdma_qp_set_stuck(qp);
	}
	if (events & BIT(IB_EVENT_COMM_EST))
		pvrdma_qp_raise_once(qp, PVRDMA_EVENT_COMM_EST);
	if (events & BIT(IB_EVENT_SQ_DRAINED))
		pvrdma_event_raise(qp->sq.dp, PVRDMA_EVENT_SQ_DRAINED, &qp->obj);
	if (events & BIT(IB_EVENT_QP_ACCESS_ERR))
		pvrdma_qp_host_failed(qp, PVRDMA_EVENT_QP_ACCESS_ERR);
	else if (events & BIT(IB_EVENT_QP_REQ_ERR))
		pvrdma_qp_host_failed(qp, PVRDMA_EVENT_QP_REQ_ERR);
	else if (fatal)
		pvrdma_qp_host_failed(qp, PVRDMA_EVENT_QP_FATAL);
	if (last_wqe)
		pvrdma_qp_raise_once(qp, PVRDMA_EVENT_QP_LAST_WQE_REACHED);
}

/* Takes the completions and the events of a host queue. */
void pvrdma_hq_reap(struct pvrdma_pass *pass, struct pvrdma_hq *hq)
{
	if (hq->is_srq) {
		pvrdma_srq_reap(pass, hq->owner);
	} else if (!pvrdma_hq_is_detached(hq)) {
		pvrdma_hq_take(pass, hq);
		pvrdma_qp_take_events(pass, hq->owner);
	}
}

/* Takes the completions and the events of a QP and of its SRQ, outside a pass. */
void pvrdma_qp_reap(struct pvrdma_qp *qp)
{
	struct pvrdma_pass pass;

	pvrdma_pass_init(&pass, pvrdma_obj_lane(&qp->obj), 0);
	pvrdma_hq_reap(&pass, qp->hq);
	if (qp->srq)
		pvrdma_hq_reap(&pass, qp->srq->hq);
}

/*
 * Tells whether a send can explain why a host QP is in ERR. A send that runs out of retries because
 * the peer is shelved fails the host QP, which does no harm. Soft-RoCE completes that send before
 * it fails the QP, but a NIC's completion may still be on its way.
 */
static bool pvrdma_qp_may_have_timed_out(struct pvrdma_qp *qp)
{
	struct pvrdma_req *req;

	list_for_each_entry(req, &qp->sq.active, link)
		if (pvrdma_req_ran_out_of_retries(req) || (req->work.on_host && qp->hq->drains))
			return true;
	return false;
}

/*
 * Reaps a QP that is about to be shelved, and fails it if its host QP has refused a request.
 * Soft-RoCE may raise no event for that, and a quiet QP ignores the flushes.
 */
void pvrdma_qp_check_responder(struct pvrdma_qp *qp)
{
	struct ib_qp_attr attr = {};
	bool failed;

	failed = qp->type == IB_QPT_RC && !qp->hq->ops->query(qp->hq, &attr) &&
		 attr.qp_state == IB_QPS_ERR;
	pvrdma_qp_reap(qp);
	if (failed && qp->state != IB_QPS_ERR && !pvrdma_qp_may_have_timed_out(qp))
		pvrdma_qp_host_failed(qp, PVRDMA_EVENT_QP_FATAL);
}

/**
 * pvrdma_qp_check_host() - catch up with a host QP that a query has found in ERR
 * @qp: the QP
 *
 * Context: under its lane's lock.
 */
void pvrdma_qp_check_host(struct pvrdma_qp *qp)
{
	lockdep_assert_held(&pvrdma_obj_lane(&qp->obj)->lock);
	pvrdma_qp_reap(qp);
	if (qp->state != IB_QPS_ERR && qp->state != IB_QPS_RESET && qp->hold < PVRDMA_HOLD_QUIET)
		pvrdma_qp_host_failed(qp, PVRDMA_EVENT_QP_FATAL);
}
