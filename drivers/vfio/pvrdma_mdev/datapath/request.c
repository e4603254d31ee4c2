// SPDX-License-Identifier: GPL-2.0
/*
 * The end of a request: it drops its references, and leaves its queue.
 */
#include "datapath/private.h"

/* Tells whether a request has had host SGEs that name guest memory to write to. */
static bool pvrdma_req_writes(const struct pvrdma_req *req)
{
	u8 opcode = req->work.opcode;

	return req->wq->type->on_device && req->wq->pd->hpd &&
	       (opcode == PVRDMA_WORK_RECV || opcode == IB_WR_RDMA_READ ||
		opcode == IB_WR_ATOMIC_CMP_AND_SWP || opcode == IB_WR_ATOMIC_FETCH_AND_ADD);
}

/* Drops a request's references to memory, to an address handle and to an MR. */
void pvrdma_req_release(struct pvrdma_req *req)
{
	struct pvrdma_work *work = &req->work;

	if (pvrdma_mem_is_logged(&req->wq->dp->mem) && pvrdma_req_writes(req))
		pvrdma_work_mark_dirty(req->wq->pd->hpd, work);
	if (work->page_refs | req->region_refs | req->missing_refs)
		pvrdma_sges_unmap(req);
	if (req->payload)
		pvrdma_inline_free(req->wq->dp, req->payload);
	req->payload = NULL;
	if (work->ah) {
		pvrdma_ah_put(work->ah);
		work->ah = NULL;
		pvrdma_wq_lane(req->wq)->retry = true;
	}
	if (req->mr)
		pvrdma_key_op_end(req, req->done && !work->status);
}

/* Releases a request that its backend has forgotten. */
void pvrdma_req_abandon(struct pvrdma_req *req)
{
	if (req->posted) {
		pvrdma_inc(&req->wq->dp->obs, no_cqe);
		pvrdma_dec(&req->wq->dp->obs, missing_cqe);
	}
	req->work.on_host = false;
	pvrdma_req_release(req);
}

/*
 * Takes a released request off its queue. It gets a CQE if it was signaled or has failed, unless
 * its QP is muted or unknown.
 */
void pvrdma_req_retire(struct pvrdma_req *req)
{
	struct pvrdma_wq *wq = req->wq;

	list_del(&req->link);
	WRITE_ONCE(wq->ctx_lane->ended, wq->ctx_lane->ended + 1);
	pvrdma_wq_return_slot(wq);
	if (wq->kind != PVRDMA_OBJECT_SQ) {
		WRITE_ONCE(wq->ctx_lane->begun, wq->ctx_lane->begun + 1);
		pvrdma_wq_touch(wq);
	}
	if (req->qp && !pvrdma_qp_is_muted(req->qp) && (req->signaled || req->work.status))
		pvrdma_cq_post(req);
	else
		pvrdma_req_free(req);
}

/*
 * Flushes every request of a queue whose backend has forgotten them. The caller has waited for
 * the queue's deferred work.
 */
void pvrdma_wq_retire_all(struct pvrdma_wq *wq)
{
	struct pvrdma_req *req, *next;

	list_splice_tail_init(&wq->restored, &wq->active);
	wq->parked = NULL;
	list_for_each_entry_safe(req, next, &wq->active, link) {
		if (!req->done)
			req->work.status = PVRDMA_WC_WR_FLUSH_ERR;
		pvrdma_req_abandon(req);
		pvrdma_req_retire(req);
		cond_resched();
	}
}
