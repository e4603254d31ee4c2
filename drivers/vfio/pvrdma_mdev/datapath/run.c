// SPDX-License-Identifier: GPL-2.0
/*
 * Running a work queue: its new WQEs are checked, and go to its backend in chains.
 *
 * Nothing here waits. A WQE that cannot be posted yet stays in its ring. A request that needs
 * deferred work is parked: it has left the ring, and the queue keeps it until that work is done.
 * In both cases the queue goes on the lane's waiting list, and the pass serves other queues.
 */
#include "datapath/private.h"

/* A request that has waited this long for pins is assumed never to fit, and fails. */
#define PVRDMA_PIN_TIMEOUT_NS	(10ULL * NSEC_PER_SEC)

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

static void pvrdma_chain_post(struct pvrdma_pass *pass, struct pvrdma_wq *wq,
			      struct pvrdma_chain *chain)
{
	struct pvrdma_hq *hq = pvrdma_wq_hq(wq);

	if (!chain->count)
		return;
	chain->first_cid = list_first_entry(&chain->works, struct pvrdma_work, link)->cid;
	if (wq->kind == PVRDMA_OBJECT_SQ)
		hq->ops->post_send(hq, &chain->works, &pass->batch);
	else
		hq->ops->post_recv(hq, &chain->works, &pass->batch);
	wq->type->count_posted(pass, wq, chain);
	chain->count = 0;
	chain->bytes = 0;
	pvrdma_pass_finish(pass);
}

/* Acts on the verdict for a request that has left its ring. The verdict is not PVRDMA_WAIT. */
static void pvrdma_chain_add(struct pvrdma_pass *pass, struct pvrdma_req *req,
			     enum pvrdma_verdict verdict, struct pvrdma_chain *chain)
{
	struct pvrdma_wq *wq = req->wq;

	wq->short_since = 0;
	if (wq->wait)
		pvrdma_wq_wait(wq, PVRDMA_WAIT_NONE);
	if (verdict == PVRDMA_POST) {
		req->posted = wq->type->on_device;
		if (req->posted)
			pvrdma_post_trace(req);
		list_add_tail(&req->work.link, &chain->works);
		chain->bytes += req->work.length;
		if (++chain->count == PVRDMA_CHAIN)
			pvrdma_chain_post(pass, wq, chain);
		return;
	}
	pvrdma_chain_post(pass, wq, chain);
	if (verdict == PVRDMA_DROP)
		pvrdma_req_finish(req, PVRDMA_WC_SUCCESS);
	else if (req->work.status == PVRDMA_WC_WR_FLUSH_ERR)
		pvrdma_req_finish(req, PVRDMA_WC_WR_FLUSH_ERR);
	else
		pvrdma_req_refuse(req, PVRDMA_STAGE_CHECK, req->work.status);
}

/* A request has found no pins. It waits, or fails if the shortage has lasted too long. */
static enum pvrdma_verdict pvrdma_req_lacks_pins(struct pvrdma_req *req)
{
	struct pvrdma_wq *wq = req->wq;
	u64 now = pvrdma_wq_lane(wq)->now;

	if (!wq->short_since) {
		wq->short_since = now;
		pvrdma_inc(&wq->dp->obs, pin_waits);
	}
	if (now > wq->short_since + PVRDMA_PIN_TIMEOUT_NS)
		return pvrdma_fail(req, PVRDMA_WC_LOC_PROT_ERR);
	return PVRDMA_WAIT;
}

static void pvrdma_wq_register_work(struct pvrdma_deferred *deferred)
{
	struct pvrdma_wq *wq = container_of(deferred, struct pvrdma_wq, deferred);

	/* Gives the request back to pvrdma_wq_unpark(). */
	smp_store_release(&wq->parked_err, pvrdma_sges_register(wq->parked));
}

static void pvrdma_wq_park(struct pvrdma_wq *wq, struct pvrdma_req *req)
{
	wq->parked = req;
	wq->parked_err = -EINPROGRESS;
	wq->next_try = pvrdma_wq_lane(wq)->now + PVRDMA_WATCH_NS;
	pvrdma_wq_wait(wq, PVRDMA_WAIT_MEMORY);
	pvrdma_defer(&wq->dp->host, &wq->deferred, pvrdma_wq_register_work);
}

/* Resumes the parked request. Returns false if the queue must still wait for it. */
static bool pvrdma_wq_unpark(struct pvrdma_pass *pass, struct pvrdma_wq *wq,
			     struct pvrdma_chain *chain)
{
	/* Pairs with the release in pvrdma_wq_register_work(). */
	int err = smp_load_acquire(&wq->parked_err);
	enum pvrdma_verdict verdict = PVRDMA_POST;
	struct pvrdma_req *req = wq->parked;

	/* A QP on its way to the shelf must start no more deferred work, and post nothing. */
	if (err == -EINPROGRESS || (wq->holds && wq->qp && wq->qp->hold == PVRDMA_HOLD_QUIET))
		return false;
	if (pvrdma_wq_flushes(wq))
		verdict = pvrdma_fail(req, PVRDMA_WC_WR_FLUSH_ERR);
	else if (err == -ENOMEM)
		verdict = pvrdma_req_lacks_pins(req);
	else if (err)
		verdict = pvrdma_fail(req, PVRDMA_WC_LOC_PROT_ERR);

	if (verdict == PVRDMA_WAIT) {
		if (pass->lane->now >= wq->next_try)
			pvrdma_wq_park(wq, req);
		return false;
	}
	wq->parked = NULL;
	pvrdma_chain_add(pass, req, verdict, chain);
	return true;
}

/* Takes one WQE. Returns false if the queue must wait. */
static bool pvrdma_wq_step(struct pvrdma_pass *pass, struct pvrdma_req *req,
			   const struct pvrdma_wqe *wqe, struct pvrdma_chain *chain)
{
	struct pvrdma_wq *wq = req->wq;
	enum pvrdma_verdict verdict;

	verdict = pvrdma_wq_flushes(wq) ? pvrdma_fail(req, PVRDMA_WC_WR_FLUSH_ERR) :
					  wq->type->build(pass, req, wqe);
	if (verdict == PVRDMA_WAIT && wq->wait == PVRDMA_WAIT_MEMORY)
		verdict = pvrdma_req_lacks_pins(req);
	if (verdict == PVRDMA_WAIT) {
		pvrdma_req_release(req);
		return false;
	}
	if (wq->kind == PVRDMA_OBJECT_SQ) {
		pvrdma_inline_consume(wq, req);
		pvrdma_ctx_note_request(wq->ctx_lane->ctx);
	}
	pvrdma_wq_consume(wq, req);
	if (verdict == PVRDMA_POST && req->missing_refs) {
		pvrdma_wq_park(wq, req);
		return false;
	}
	pvrdma_chain_add(pass, req, verdict, chain);
	return true;
}

static void pvrdma_wq_report_corrupt(struct pvrdma_wq *wq)
{
	wq->state = PVRDMA_WQ_BROKEN;
	if (wq->qp)
		pvrdma_qp_apply(wq->qp, PVRDMA_CAUSE_FATAL);
	else
		pvrdma_event_raise(wq->dp, PVRDMA_EVENT_SRQ_ERR, pvrdma_wq_obj(wq));
}

/*
 * Runs a queue that is on none of its lane's lists. If the queue cannot be emptied now, it is
 * scheduled again or put on the waiting list, or else the next free request schedules it.
 */
void pvrdma_wq_run(struct pvrdma_pass *pass, struct pvrdma_wq *wq)
{
	struct pvrdma_chain chain = { LIST_HEAD_INIT(chain.works) };
	bool is_send = wq->kind == PVRDMA_OBJECT_SQ, goes_on;
	struct pvrdma_lane *lane = pass->lane;
	struct pvrdma_req *req;
	struct pvrdma_wqe wqe;

	if (wq->state == PVRDMA_WQ_CORRUPT)
		pvrdma_wq_report_corrupt(wq);
	goes_on = !wq->parked || pvrdma_wq_unpark(pass, wq, &chain);
	lane->sends_run += is_send;
	/* The answer to a send could need a receive that is still waiting for pins. */
	if (is_send && wq->qp->rq.wait == PVRDMA_WAIT_MEMORY && !pvrdma_wq_flushes(wq))
		goes_on = false;
	while (goes_on && pass->budget > 0 && (req = pvrdma_wq_fetch(wq, &wqe))) {
		pass->budget--;
		goes_on = pvrdma_wq_step(pass, req, &wqe, &chain);
	}
	pvrdma_chain_post(pass, wq, &chain);

	/* Completions in this run may have scheduled the queue again. */
	list_del_init(&wq->pending);
	if (is_send && wq->wait == PVRDMA_WAIT_PEER)
		pvrdma_inlines_capture(wq);
	if (!goes_on)
		list_add_tail(&wq->pending, &lane->waiting);
	else if (wq->nr_free || !list_empty(&wq->restored) || wq->state == PVRDMA_WQ_CORRUPT ||
		 (is_send && wq->wait != PVRDMA_WAIT_REQUEST))
		pvrdma_wq_schedule(wq);
}
