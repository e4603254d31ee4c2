// SPDX-License-Identifier: GPL-2.0
/*
 * Running a receive queue or an SRQ: its new WQEs go to the host in chains.
 */
#include "datapath/internal.h"

static void pvrdma_recv_trace_err(struct pvrdma_wq *wq, u32 count,
				  enum pvrdma_stage stage, u8 status)
{
	pvrdma_add(&wq->dev->obs, rx_bufs_err, count);
	trace_pvrdma_post_recvs_err(wq->dev->obs.id, wq->handle, wq->cq_id, count, stage,
				    status, pvrdma_qp_peer(wq->qp));
}

static u32 pvrdma_recv_post(struct pvrdma_wq *wq, const struct ib_recv_wr *wr)
{
	if (wq->qp)
		return pvrdma_hqp_post_recv(&wq->qp->hqp, wr);
	return pvrdma_hsrq_post_recv(&container_of(wq, struct pvrdma_srq, wq)->hsrq, wr);
}

static void pvrdma_chain_post(struct pvrdma_wq *wq)
{
	struct pvrdma_batch *batch = wq->dev->batch;
	struct pvrdma_obs *obs = &wq->dev->obs;
	u32 i, accepted, count = batch->count;
	u64 bytes = 0;

	if (!count)
		return;
	batch->count = 0;
	for (i = 0; i < count; i++) {
		struct pvrdma_req *req = batch->reqs[i];
		struct pvrdma_trace_id id = pvrdma_req_id(req);

		batch->recv[i].next = i + 1 < count ? &batch->recv[i + 1] : NULL;
		trace_pvrdma_post_recv(obs->id, &id, req->nr_sges, req->length);
	}
	accepted = count - pvrdma_recv_post(wq, &batch->recv[0]);

	for (i = 0; i < accepted; i++) {
		batch->reqs[i]->posted = true;
		bytes += batch->reqs[i]->length;
	}
	pvrdma_add(obs, rx_bufs, accepted);
	pvrdma_add(obs, rx_bufs_len, bytes);
	pvrdma_add(obs, missing_cqe, accepted);
	trace_pvrdma_post_recvs(obs->id, wq->handle, wq->cq_id, accepted,
				wq->depth - wq->nr_free - (count - accepted));
	if (accepted == count)
		return;

	pvrdma_recv_trace_err(wq, count - accepted, PVRDMA_STAGE_POST,
			      PVRDMA_WC_LOC_QP_OP_ERR);
	for (; i < count; i++)
		pvrdma_req_finish(batch->reqs[i], i == accepted ? PVRDMA_WC_LOC_QP_OP_ERR :
								  PVRDMA_WC_WR_FLUSH_ERR);
}

static void pvrdma_recv_add(struct pvrdma_wq *wq, struct pvrdma_req *req)
{
	struct pvrdma_batch *batch = wq->dev->batch;
	struct ib_recv_wr *wr = &batch->recv[batch->count];
	u8 status;

	wr->wr_id = (uintptr_t)req;
	wr->sg_list = batch->host_sges[batch->count];
	status = pvrdma_sges_map(req, batch->wqe.recv.num_sge, true, wq->host_max_sge,
				 wr->sg_list, &wr->num_sge);
	if (!status)
		batch->reqs[batch->count++] = req;
	if (status || batch->count == PVRDMA_CHAIN)
		pvrdma_chain_post(wq);
	if (status) {
		pvrdma_recv_trace_err(wq, 1, PVRDMA_STAGE_CHECK, status);
		pvrdma_req_finish(req, status);
	}
}

/* @wq is on no list. It gets back on one if the budget ends first. */
void pvrdma_rq_run(struct pvrdma_wq *wq)
{
	struct pvrdma_dev *dev = wq->dev;
	struct pvrdma_req *req;

	while (dev->budget > 0 && (req = pvrdma_wq_fetch(wq))) {
		dev->budget--;
		pvrdma_wq_consume(wq, req);
		if (wq->flushing)
			pvrdma_req_finish(req, PVRDMA_WC_WR_FLUSH_ERR);
		else if (pvrdma_wq_is_gsi(wq))
			pvrdma_gsi_keep(req);
		else
			pvrdma_recv_add(wq, req);
	}
	pvrdma_chain_post(wq);
	if (wq->nr_free)
		pvrdma_wq_schedule(wq);
}
