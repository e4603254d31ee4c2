// SPDX-License-Identifier: GPL-2.0
/*
 * Running a send queue: its new WQEs go to the host in chains.
 *
 * The last request of a chain is always signaled on the host. So every request
 * ends without further help from the guest, which frees what it holds and lets
 * a refused one behind it have its turn.
 */
#include "datapath/internal.h"

static bool pvrdma_req_is_rw(const struct pvrdma_req *req)
{
	return req->wc_opcode >= PVRDMA_WC_RDMA_WRITE && req->wc_opcode <= PVRDMA_WC_FETCH_ADD;
}

static void pvrdma_send_trace(const struct pvrdma_req *req, const struct ib_send_wr *wr)
{
	struct pvrdma_trace_id id = pvrdma_req_id(req);
	bool invalidates = wr->opcode == IB_WR_SEND_WITH_INV || wr->opcode == IB_WR_LOCAL_INV;
	u32 dev = req->wq->dev->obs.id;

	if (pvrdma_req_is_rw(req))
		trace_pvrdma_post_rw(dev, &id, req->opcode, req->nr_sges, req->length,
				     req->signaled, 1);
	else
		trace_pvrdma_post_send(dev, &id, req->opcode, req->nr_sges, req->length,
				       req->signaled, invalidates ? wr->ex.invalidate_rkey : 0);
}

static void pvrdma_send_refuse(struct pvrdma_req *req, enum pvrdma_stage stage, u8 status)
{
	struct pvrdma_trace_id id = pvrdma_req_id(req);
	struct pvrdma_obs *obs = &req->wq->dev->obs;

	if (!pvrdma_wq_is_gsi(req->wq)) {
		pvrdma_inc(obs, tx_err);
		trace_pvrdma_send_err(obs->id, &id, stage, status, pvrdma_qp_peer(req->qp));
	}
	pvrdma_req_finish(req, status);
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
		batch->send[i].wr.next = i + 1 < count ? &batch->send[i + 1].wr : NULL;
		pvrdma_send_trace(batch->reqs[i], &batch->send[i].wr);
	}
	batch->send[count - 1].wr.send_flags |= IB_SEND_SIGNALED;
	accepted = count - pvrdma_hqp_post_send(&wq->qp->hqp, &batch->send[0].wr);

	for (i = 0; i < accepted; i++) {
		batch->reqs[i]->posted = true;
		bytes += batch->reqs[i]->length;
	}
	pvrdma_add(obs, tx, accepted);
	pvrdma_add(obs, tx_len, bytes);
	pvrdma_add(obs, missing_cqe, accepted);
	if (accepted == count)
		return;

	for (; i < count; i++)
		pvrdma_send_refuse(batch->reqs[i], PVRDMA_STAGE_POST, i == accepted ?
				   PVRDMA_WC_LOC_QP_OP_ERR : PVRDMA_WC_WR_FLUSH_ERR);
	/* No completion would ever tell us that the accepted ones have ended. */
	if (accepted && !(batch->send[accepted - 1].wr.send_flags & IB_SEND_SIGNALED))
		pvrdma_qp_abort(wq->qp);
}

/* Returns the request's status so far. With success, its chain entry is ready. */
static u8 pvrdma_send_prepare(struct pvrdma_wq *wq, struct pvrdma_req *req)
{
	struct pvrdma_batch *batch = wq->dev->batch;

	req->signaled = wq->qp->signal_all ||
			(batch->wqe.send.send_flags & PVRDMA_SEND_SIGNALED);
	if (wq->flushing)
		return PVRDMA_WC_WR_FLUSH_ERR;
	if (pvrdma_wq_is_gsi(wq))
		return pvrdma_gsi_send(req);
	return pvrdma_send_build(req, &batch->send[batch->count],
				 batch->host_sges[batch->count]);
}

/* @wq is on no list. It gets back on one if it cannot be emptied now. */
void pvrdma_sq_run(struct pvrdma_wq *wq)
{
	struct pvrdma_dev *dev = wq->dev;
	struct pvrdma_batch *batch = dev->batch;
	struct pvrdma_req *req;
	u8 status = 0;

	dev->sends_run++;
	while (dev->budget > 0 && (req = pvrdma_wq_fetch(wq))) {
		dev->budget--;
		status = pvrdma_send_prepare(wq, req);
		if (status == PVRDMA_WC_AGAIN) {
			pvrdma_req_release(req);
			break;
		}
		if (!status) {
			pvrdma_wq_consume(wq, req);
			batch->reqs[batch->count++] = req;
			if (batch->count == PVRDMA_CHAIN)
				pvrdma_chain_post(wq);
			continue;
		}

		/* Mark it first: posting the chain can flush the whole queue. */
		pvrdma_wq_consume(wq, req);
		if (status == PVRDMA_WC_SENT)
			pvrdma_req_finish(req, PVRDMA_WC_SUCCESS);
		else if (status == PVRDMA_WC_WR_FLUSH_ERR)
			pvrdma_req_finish(req, status);
		else
			pvrdma_send_refuse(req, PVRDMA_STAGE_CHECK, status);
		pvrdma_chain_post(wq);
	}
	pvrdma_chain_post(wq);

	if (status == PVRDMA_WC_AGAIN && !wq->flushing)
		list_move_tail(&wq->pending, &dev->waiting);
	else if (wq->nr_free || !wq->full)
		pvrdma_wq_schedule(wq);
}
