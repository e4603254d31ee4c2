// SPDX-License-Identifier: GPL-2.0
/*
 * Running a work queue: its new WQEs are checked, and go to its backend in chains.
 *
 * Nothing here waits. A WQE that cannot go yet stays in its ring, and one that needs a
 * chore is parked. Either way its queue goes on the waiting list, and the lane goes on.
 */
#include "datapath/private.h"

/* After this long without pins, a request is taken to be one that will never fit. */
#define PVRDMA_PIN_PATIENCE_NS	(10ULL * NSEC_PER_SEC)

struct pvrdma_chain {
	struct list_head works;
	u32 count;
	u64 bytes;
};

static void pvrdma_post_trace(const struct pvrdma_req *req)
{
	const struct pvrdma_work *work = &req->work;
	bool invalidates = work->opcode == IB_WR_SEND_WITH_INV || work->opcode == IB_WR_LOCAL_INV;
	struct pvrdma_trace_id id = pvrdma_req_id(req);
	u32 dev = req->wq->dp->obs.id;

	if (req->opcode == PVRDMA_WR_RECV)
		trace_pvrdma_post_recv(dev, &id, req->nr_sges, work->length);
	else if (req->wc_opcode >= PVRDMA_WC_RDMA_WRITE && req->wc_opcode <= PVRDMA_WC_FETCH_ADD)
		trace_pvrdma_post_rw(dev, &id, req->opcode, req->nr_sges, work->length,
				     req->signaled, 1);
	else
		trace_pvrdma_post_send(dev, &id, req->opcode, req->nr_sges, work->length,
				       req->signaled, invalidates ? work->imm : 0);
}

/* Counts what the backend has taken of a chain. What it has refused is among those done. */
static void pvrdma_chain_count(struct pvrdma_pass *pass, struct pvrdma_wq *wq,
			       struct pvrdma_chain *chain, u32 first_cid)
{
	struct pvrdma_obs *obs = &wq->dp->obs;
	struct pvrdma_req *req;
	u32 refused = 0;

	list_for_each_entry(req, &pass->turn.done, work.link) {
		if (req->work.ending != PVRDMA_END_REFUSED || req->wq != wq ||
		    (s32)(req->work.cid - first_cid) < 0)
			continue;
		req->posted = false;
		refused++;
		chain->bytes -= req->work.length;
	}
	chain->count -= refused;
	pvrdma_add(obs, missing_cqe, chain->count);
	if (wq->kind == PVRDMA_OBJECT_SQ) {
		pvrdma_add(obs, tx, chain->count);
		pvrdma_add(obs, tx_len, chain->bytes);
		return;
	}
	pvrdma_add(obs, rx_bufs, chain->count);
	pvrdma_add(obs, rx_bufs_len, chain->bytes);
	trace_pvrdma_post_recvs(obs->id, wq->handle, wq->cq_id, chain->count,
				wq->depth - wq->nr_free - refused);
}

static void pvrdma_chain_post(struct pvrdma_pass *pass, struct pvrdma_wq *wq,
			      struct pvrdma_chain *chain)
{
	struct pvrdma_hq *hq = pvrdma_wq_hq(wq);
	u32 first_cid;

	if (!chain->count)
		return;
	first_cid = list_first_entry(&chain->works, struct pvrdma_work, link)->cid;
	if (wq->kind == PVRDMA_OBJECT_SQ)
		hq->ops->post_send(hq, &chain->works, &pass->turn);
	else
		hq->ops->post_recv(hq, &chain->works, &pass->turn);
	if (!pvrdma_wq_is_gsi(wq))
		pvrdma_chain_count(pass, wq, chain, first_cid);
	else if (wq->kind != PVRDMA_OBJECT_SQ)
		pvrdma_add(&wq->dp->obs, mad_rx_bufs, chain->count);
	chain->count = 0;
	chain->bytes = 0;
	pvrdma_pass_finish(pass);
}

/* Sends a request that has left its ring on its way, by the result of its checks. */
static void pvrdma_chain_add(struct pvrdma_pass *pass, struct pvrdma_req *req, int status,
			     struct pvrdma_chain *chain)
{
	struct pvrdma_wq *wq = req->wq;

	wq->short_since = 0;
	if (!status) {
		/* QP1 has counters and an event of its own. */
		req->posted = !pvrdma_wq_is_gsi(wq);
		if (req->posted)
			pvrdma_post_trace(req);
		list_add_tail(&req->work.link, &chain->works);
		chain->bytes += req->work.length;
		if (++chain->count == PVRDMA_CHAIN)
			pvrdma_chain_post(pass, wq, chain);
		return;
	}
	pvrdma_chain_post(pass, wq, chain);
	if (status == -EHOSTUNREACH)
		pvrdma_req_finish(req, PVRDMA_WC_SUCCESS);
	else if (status == PVRDMA_WC_WR_FLUSH_ERR)
		pvrdma_req_finish(req, status);
	else
		pvrdma_req_refuse(req, PVRDMA_STAGE_CHECK, status);
}

/* Turns a shortage of pins into a failure once it has lasted too long. */
static int pvrdma_wq_endure(struct pvrdma_wq *wq, int status)
{
	u64 now = pvrdma_wq_lane(wq)->now;

	if (status != -ENOMEM)
		return status;
	if (!wq->short_since) {
		wq->short_since = now;
		pvrdma_inc(&wq->dp->obs, pin_waits);
	}
	return now > wq->short_since + PVRDMA_PIN_PATIENCE_NS ? PVRDMA_WC_LOC_PROT_ERR : -ENOMEM;
}

static void pvrdma_wq_chore(struct pvrdma_chore *chore)
{
	struct pvrdma_wq *wq = container_of(chore, struct pvrdma_wq, chore);

	wq->parked_err = pvrdma_sges_register(wq->parked);
	/* Gives the request back to pvrdma_wq_unpark(). */
	smp_store_release(&wq->busy, false);
}

static int pvrdma_wq_park(struct pvrdma_wq *wq, struct pvrdma_req *req)
{
	wq->parked = req;
	wq->busy = true;
	wq->next_try = pvrdma_wq_lane(wq)->now + PVRDMA_WATCH_NS;
	pvrdma_chore_add(&wq->dp->host, &wq->chore, pvrdma_wq_chore);
	return -ENOMEM;
}

/* Returns 0 once the queue has no parked request. */
static int pvrdma_wq_unpark(struct pvrdma_pass *pass, struct pvrdma_wq *wq,
			    struct pvrdma_chain *chain)
{
	struct pvrdma_req *req = wq->parked;
	int status;

	/* Pairs with the release in pvrdma_wq_chore(). */
	if (smp_load_acquire(&wq->busy))
		return -ENOMEM;
	status = wq->flushing ? PVRDMA_WC_WR_FLUSH_ERR : pvrdma_wq_endure(wq, wq->parked_err);
	if (status < 0)
		return pass->lane->now < wq->next_try ? status : pvrdma_wq_park(wq, req);
	wq->parked = NULL;
	pvrdma_chain_add(pass, req, status, chain);
	return 0;
}

/* Takes one WQE. Returns 0, or the reason for which the queue must wait. */
static int pvrdma_wq_step(struct pvrdma_pass *pass, struct pvrdma_req *req,
			  const struct pvrdma_wqe *wqe, struct pvrdma_chain *chain)
{
	struct pvrdma_wq *wq = req->wq;
	bool send = wq->kind == PVRDMA_OBJECT_SQ;
	int status = PVRDMA_WC_WR_FLUSH_ERR;

	if (!wq->flushing)
		status = pvrdma_wq_endure(wq, send ? pvrdma_send_build(pass, req, wqe) :
						     pvrdma_recv_build(pass, req, wqe));
	if (status == -EAGAIN || status == -ENOMEM) {
		pvrdma_req_release(req);
		return status;
	}
	if (send) {
		pvrdma_inline_consume(wq, req);
		pvrdma_ctx_note_request(wq->share->ctx);
	}
	pvrdma_wq_consume(wq, req);
	if (!status && req->pending_holds)
		return pvrdma_wq_park(wq, req);
	pvrdma_chain_add(pass, req, status, chain);
	return 0;
}

static void pvrdma_wq_report_broken(struct pvrdma_wq *wq)
{
	wq->just_broken = false;
	if (wq->qp)
		pvrdma_qp_apply(wq->qp, PVRDMA_CAUSE_FATAL);
	else
		pvrdma_event_raise(wq->dp, PVRDMA_EVENT_SRQ_ERR, pvrdma_wq_obj(wq));
}

/* @wq is on no list. It gets back on one if it cannot be emptied now. */
void pvrdma_wq_run(struct pvrdma_pass *pass, struct pvrdma_wq *wq)
{
	struct pvrdma_chain chain = { LIST_HEAD_INIT(chain.works) };
	struct pvrdma_lane *lane = pass->lane;
	struct pvrdma_req *req;
	struct pvrdma_wqe wqe;
	int wait = 0;

	if (wq->just_broken)
		pvrdma_wq_report_broken(wq);
	if (wq->parked)
		wait = pvrdma_wq_unpark(pass, wq, &chain);
	if (wq->kind == PVRDMA_OBJECT_SQ) {
		lane->sends_run++;
		/* The answer to a send could need a receive that is still waiting for pins. */
		if (!wait && wq->qp->rq.stalled && !wq->flushing)
			wait = -EAGAIN;
	}
	while (!wait && pass->budget > 0 && (req = pvrdma_wq_fetch(wq, &wqe))) {
		pass->budget--;
		wait = pvrdma_wq_step(pass, req, &wqe, &chain);
	}
	pvrdma_chain_post(pass, wq, &chain);

	lane->retry |= wq->stalled && wait != -ENOMEM;
	wq->stalled = wait == -ENOMEM;
	/* Completions in this run may have scheduled the queue again. */
	list_del_init(&wq->pending);
	if (wait)
		list_add_tail(&wq->pending, &lane->waiting);
	else if (wq->nr_free || !list_empty(&wq->restored) || wq->just_broken ||
		 (wq->kind == PVRDMA_OBJECT_SQ && !wq->full))
		pvrdma_wq_schedule(wq);
}
