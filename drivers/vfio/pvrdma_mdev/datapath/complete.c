// SPDX-License-Identifier: GPL-2.0
/*
 * Ending requests, in queue order.
 *
 * A request that the host has ends with its completion, or with a later one if
 * it is unsignaled. One that never got there is marked done, and ends when it
 * is the oldest of its queue. If it was refused, its QP then fails as the host
 * would have made it.
 */
#include "datapath/internal.h"

/* A guest's library reads the flags of a CQE as libibverbs numbers them. */
#define PVRDMA_WC_USER_WITH_INVALIDATE	BIT(3)

/* Lets go of the memory, address and key that a request was using. */
void pvrdma_req_release(struct pvrdma_req *req)
{
	if (req->nr_holds)
		pvrdma_sges_unmap(req);
	if (req->payload)
		pvrdma_inline_free(req->wq->dev, req->payload);
	req->payload = NULL;
	if (req->ah) {
		pvrdma_ah_put(req->ah);
		req->ah = NULL;
		req->wq->dev->retry = true;
	}
	if (req->mr)
		pvrdma_key_op_end(req, req->posted && !req->status);
}

static void pvrdma_req_retire(struct pvrdma_req *req)
{
	struct pvrdma_wq *wq = req->wq;
	struct pvrdma_dev *dev = wq->dev;

	pvrdma_req_release(req);
	if (req->posted)
		pvrdma_dec(&dev->obs, missing_cqe);
	req->posted = false;
	list_del(&req->link);

	if (wq->kind != PVRDMA_OBJECT_SQ) {
		/* Before the CQE, upon which the guest posts into this slot. */
		wq->head = pvrdma_ring_wrap(&wq->ring, wq->head + 1);
		WRITE_ONCE(wq->ring.state->head, wq->head);
		pvrdma_poll_touch(wq);
	}
	if (req->qp && !req->qp->mute && (req->signaled || req->status))
		pvrdma_cq_post(dev, req);
	else
		pvrdma_req_free(req);
}

/* A refused request has had its turn. QP1 and an SRQ just go on. */
static void pvrdma_wq_refused(struct pvrdma_wq *wq)
{
	struct pvrdma_qp *qp = wq->qp;

	if (!qp || qp->type == IB_QPT_GSI || qp->state == IB_QPS_ERR)
		return;
	if (qp->type == IB_QPT_UD && wq->kind == PVRDMA_OBJECT_SQ)
		pvrdma_qp_enter(qp, IB_QPS_SQE);
	else
		pvrdma_qp_fail(qp);
}

static void pvrdma_wq_retire_done(struct pvrdma_wq *wq)
{
	struct pvrdma_req *req;

	while ((req = list_first_entry_or_null(&wq->active, struct pvrdma_req, link)) &&
	       req->done) {
		/* First, so that a guest that sees the CQE finds the new state. */
		if (req->status && req->status != PVRDMA_WC_WR_FLUSH_ERR)
			pvrdma_wq_refused(wq);
		pvrdma_req_retire(req);
	}
}

/* Ends a consumed request that the host does not have, when its turn comes. */
void pvrdma_req_finish(struct pvrdma_req *req, u8 status)
{
	struct pvrdma_wq *wq = req->wq;

	req->status = status;
	req->done = true;
	pvrdma_req_release(req);
	if (!wq->qp) {
		/* An SRQ has no order, and no QP to report to. */
		pvrdma_event_raise(wq->dev, PVRDMA_EVENT_SRQ_ERR, wq->handle);
		pvrdma_req_retire(req);
		return;
	}
	if (status && wq->qp->type != IB_QPT_GSI)
		wq->flushing = true;
	pvrdma_wq_retire_done(wq);
}

/* Flushes every request of a queue whose host side is stopped and reaped. */
void pvrdma_wq_retire_all(struct pvrdma_wq *wq)
{
	struct pvrdma_req *req, *next;

	list_for_each_entry_safe(req, next, &wq->active, link) {
		if (req->posted)
			pvrdma_inc(&wq->dev->obs, no_cqe);
		if (!req->done)
			req->status = PVRDMA_WC_WR_FLUSH_ERR;
		pvrdma_req_retire(req);
	}
}

static void pvrdma_req_trace(const struct pvrdma_req *req)
{
	struct pvrdma_trace_id id = pvrdma_req_id(req);
	struct pvrdma_obs *obs = &req->wq->dev->obs;

	switch (req->opcode) {
	case PVRDMA_WR_RECV:
		trace_pvrdma_wc_recv(obs->id, &id, req->status, req->vendor_err,
				     req->status ? 0 : req->length);
		break;
	case PVRDMA_WR_RDMA_WRITE:
	case PVRDMA_WR_RDMA_WRITE_WITH_IMM:
		trace_pvrdma_wc_write(obs->id, &id, req->status, req->vendor_err);
		break;
	case PVRDMA_WR_RDMA_READ:
	case PVRDMA_WR_ATOMIC_CMP_AND_SWP:
	case PVRDMA_WR_ATOMIC_FETCH_AND_ADD:
		trace_pvrdma_wc_read(obs->id, &id, req->status, req->vendor_err);
		break;
	default:
		trace_pvrdma_wc_send(obs->id, &id, req->status, req->vendor_err);
	}
	if (req->status && req->status != PVRDMA_WC_WR_FLUSH_ERR) {
		pvrdma_inc(obs, wc_err);
		trace_pvrdma_wc_err(obs->id, &id, req->opcode, req->status, req->vendor_err,
				    pvrdma_qp_peer(req->qp));
	}
}

static void pvrdma_recv_succeeded(struct pvrdma_req *req, const struct ib_wc *wc)
{
	bool kernel = pvrdma_ctx_is_kernel(req->qp->obj.ctx);

	pvrdma_ctx_note_request(req->qp->obj.ctx);
	req->length = wc->byte_len;
	if (wc->opcode == IB_WC_RECV_RDMA_WITH_IMM)
		req->wc_opcode = PVRDMA_WC_RECV_RDMA_WITH_IMM;
	if (wc->wc_flags & IB_WC_WITH_IMM) {
		req->wc_flags |= PVRDMA_WC_WITH_IMM;
		req->imm_data = wc->ex.imm_data;
	} else if (wc->wc_flags & IB_WC_WITH_INVALIDATE) {
		req->wc_flags |= kernel ? PVRDMA_WC_WITH_INVALIDATE :
					  PVRDMA_WC_USER_WITH_INVALIDATE;
		req->imm_data = (__force __be32)wc->ex.invalidate_rkey;
		pvrdma_remote_inv(req->qp, wc->ex.invalidate_rkey);
	}
	if (req->qp->type != IB_QPT_UD)
		return;

	req->src_qp = wc->src_qp;
	if (wc->wc_flags & IB_WC_GRH)
		req->wc_flags |= PVRDMA_WC_GRH;
	if (kernel && (wc->wc_flags & IB_WC_WITH_NETWORK_HDR_TYPE))
		pvrdma_req_set_network(req, wc->network_hdr_type);
}

void pvrdma_req_set_network(struct pvrdma_req *req, enum rdma_network_type type)
{
	req->wc_flags |= PVRDMA_WC_WITH_NETWORK_HDR_TYPE;
	if (type == RDMA_NETWORK_IPV4)
		req->network = PVRDMA_NETWORK_IPV4;
	else if (type == RDMA_NETWORK_IPV6)
		req->network = PVRDMA_NETWORK_IPV6;
}

/* Follows the host QP into the state that a failed completion implies. */
static void pvrdma_req_failed(struct pvrdma_req *req)
{
	struct pvrdma_qp *qp = req->qp;
	struct ib_qp_attr attr;

	if (req->status != PVRDMA_WC_WR_FLUSH_ERR)
		qp->failed_unseen = false;
	if (qp->mute || qp->state == IB_QPS_ERR)
		return;

	if (qp->type == IB_QPT_UD && !pvrdma_hqp_query(&qp->hqp, &attr) &&
	    attr.qp_state != IB_QPS_ERR) {
		if (attr.qp_state == IB_QPS_SQE)
			pvrdma_qp_enter(qp, IB_QPS_SQE);
		return;
	}
	qp->failed_unseen = req->status == PVRDMA_WC_WR_FLUSH_ERR;
	if (req->wq->kind == PVRDMA_OBJECT_SQ)
		pvrdma_qp_fail(qp);
	else
		pvrdma_qp_responder_failed(qp);
}

/* The callback of every host CQ. */
void pvrdma_req_complete(const struct ib_wc *wc)
{
	struct pvrdma_req *req = (struct pvrdma_req *)(uintptr_t)wc->wr_id, *older;
	struct pvrdma_wq *wq = req->wq;
	struct pvrdma_obs *obs = &wq->dev->obs;

	if (!req->posted)
		return;

	while (wq->kind == PVRDMA_OBJECT_SQ &&
	       (older = list_first_entry(&wq->active, struct pvrdma_req, link)) != req) {
		if (older->posted)
			pvrdma_inc(obs, no_cqe);
		pvrdma_req_retire(older);
	}
	/* A QP is reaped from its SRQ's CQ before it is destroyed. */
	if (!wq->qp)
		req->qp = container_of(wc->qp->qp_context, struct pvrdma_qp, hqp.hcq);

	/* Statuses have the same values on both sides. Nothing else is valid in a failure. */
	req->status = min_t(u32, wc->status, PVRDMA_WC_GENERAL_ERR);
	if (req->status) {
		req->vendor_err = wc->vendor_err;
		pvrdma_req_failed(req);
	} else if (req->opcode == PVRDMA_WR_RECV) {
		pvrdma_recv_succeeded(req, wc);
	}
	pvrdma_inc(obs, completions);
	pvrdma_req_trace(req);
	pvrdma_req_retire(req);
	pvrdma_wq_retire_done(wq);
}
