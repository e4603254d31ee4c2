// SPDX-License-Identifier: GPL-2.0
/*
 * The table of work queue types, and how each type accounts for its requests.
 *
 * QP1 differs most. Its requests go to the relay and not to the host device, so they have
 * counters of their own. All of a guest's connections share it, so one bad request must not
 * fail it.
 */
#include "datapath/private.h"

/* Takes the requests that the backend has refused out of a chain's totals. Returns their number. */
static u32 pvrdma_chain_discount(struct pvrdma_pass *pass, struct pvrdma_wq *wq,
				 struct pvrdma_chain *chain)
{
	struct pvrdma_req *req;
	u32 refused = 0;

	list_for_each_entry(req, &pass->batch.done, work.link) {
		if (req->work.ending != PVRDMA_END_REFUSED || req->wq != wq ||
		    (s32)(req->work.cid - chain->first_cid) < 0)
			continue;
		req->posted = false;
		refused++;
		chain->bytes -= req->work.length;
	}
	chain->count -= refused;
	pvrdma_add(&wq->dp->obs, missing_cqe, chain->count);
	return refused;
}

static void pvrdma_sends_posted(struct pvrdma_pass *pass, struct pvrdma_wq *wq,
				struct pvrdma_chain *chain)
{
	pvrdma_chain_discount(pass, wq, chain);
	pvrdma_add(&wq->dp->obs, tx, chain->count);
	pvrdma_add(&wq->dp->obs, tx_len, chain->bytes);
}

static void pvrdma_recvs_posted(struct pvrdma_pass *pass, struct pvrdma_wq *wq,
				struct pvrdma_chain *chain)
{
	u32 refused = pvrdma_chain_discount(pass, wq, chain);
	struct pvrdma_obs *obs = &wq->dp->obs;

	pvrdma_add(obs, rx_bufs, chain->count);
	pvrdma_add(obs, rx_bufs_len, chain->bytes);
	trace_pvrdma_post_recvs(obs->id, wq->handle, wq->cq_id, chain->count,
				wq->depth - wq->nr_free - refused);
}

/* The backend counts each message when it leaves, which can be much later. */
static void pvrdma_qp1_sends_posted(struct pvrdma_pass *pass, struct pvrdma_wq *wq,
				    struct pvrdma_chain *chain)
{
}

static void pvrdma_qp1_recvs_posted(struct pvrdma_pass *pass, struct pvrdma_wq *wq,
				    struct pvrdma_chain *chain)
{
	pvrdma_add(&wq->dp->obs, mad_rx_bufs, chain->count);
}

static void pvrdma_send_refused(struct pvrdma_req *req, enum pvrdma_stage stage, u8 status)
{
	struct pvrdma_trace_id id = pvrdma_req_id(req);
	struct pvrdma_obs *obs = &req->wq->dp->obs;

	pvrdma_inc(obs, tx_err);
	trace_pvrdma_send_err(obs->id, &id, stage, status, pvrdma_qp_peer(req->wq->qp));
}

static void pvrdma_recv_refused(struct pvrdma_req *req, enum pvrdma_stage stage, u8 status)
{
	struct pvrdma_wq *wq = req->wq;

	pvrdma_inc(&wq->dp->obs, rx_bufs_err);
	trace_pvrdma_post_recvs_err(wq->dp->obs.id, wq->handle, wq->cq_id, 1, stage, status,
				    pvrdma_qp_peer(wq->qp));
}

static void pvrdma_qp1_send_refused(struct pvrdma_req *req, enum pvrdma_stage stage, u8 status)
{
	pvrdma_inc(&req->wq->dp->obs, mad_tx_err);
}

static void pvrdma_qp1_recv_refused(struct pvrdma_req *req, enum pvrdma_stage stage, u8 status)
{
	pvrdma_inc(&req->wq->dp->obs, mad_rx_bufs_err);
}

static const struct pvrdma_wq_type pvrdma_rc_sq = {
	pvrdma_rc_send_build, pvrdma_sends_posted, pvrdma_send_refused,
	.fails_qp = true, .failure = PVRDMA_CAUSE_REQUEST_FAILED,
	.on_device = true, .copies_inline = true,
};

static const struct pvrdma_wq_type pvrdma_ud_sq = {
	pvrdma_ud_send_build, pvrdma_sends_posted, pvrdma_send_refused,
	.fails_qp = true, .failure = PVRDMA_CAUSE_DATAGRAM_FAILED,
	.on_device = true, .copies_inline = true,
};

static const struct pvrdma_wq_type pvrdma_rq = {
	pvrdma_recv_build, pvrdma_recvs_posted, pvrdma_recv_refused,
	.fails_qp = true, .failure = PVRDMA_CAUSE_REQUEST_FAILED,
	.on_device = true,
};

/* A receive that is seen late would hold up all of an SRQ's QPs. */
static const struct pvrdma_wq_type pvrdma_shared_rq = {
	pvrdma_srq_recv_build, pvrdma_recvs_posted, pvrdma_recv_refused,
	.on_device = true, .always_hot = true,
};

static const struct pvrdma_wq_type pvrdma_qp1_sq = {
	pvrdma_qp1_send_build, pvrdma_qp1_sends_posted, pvrdma_qp1_send_refused,
	.connects = true,
};

/* A receive that is seen late would lose a connection message. */
static const struct pvrdma_wq_type pvrdma_qp1_rq = {
	pvrdma_qp1_recv_build, pvrdma_qp1_recvs_posted, pvrdma_qp1_recv_refused,
	.always_hot = true,
};

/**
 * pvrdma_wq_type() - find the type of a new work queue
 * @kind: whether it is a send queue, a receive queue or an SRQ
 * @type: the type of its QP
 *
 * Context: any.
 * Return: the type.
 */
const struct pvrdma_wq_type *pvrdma_wq_type(enum pvrdma_object kind, enum ib_qp_type type)
{
	if (kind == PVRDMA_OBJECT_SRQ)
		return &pvrdma_shared_rq;
	if (type == IB_QPT_GSI)
		return kind == PVRDMA_OBJECT_SQ ? &pvrdma_qp1_sq : &pvrdma_qp1_rq;
	if (kind == PVRDMA_OBJECT_RQ)
		return &pvrdma_rq;
	return type == IB_QPT_UD ? &pvrdma_ud_sq : &pvrdma_rc_sq;
}
