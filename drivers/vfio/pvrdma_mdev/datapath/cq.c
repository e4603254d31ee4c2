// SPDX-License-Identifier: GPL-2.0
/*
 * Writing CQEs.
 *
 * A guest CQ is only a ring; completions come from the host CQ of each QP and SRQ. If the ring is
 * full, the guest gets a CQ error event and the requests wait in a backlog, so no completion is
 * lost. A request in the backlog cannot be reused by its queue, which bounds the backlog.
 */
#include "datapath/private.h"

/*
 * On RoCE, Mellanox NICs put a datagram's address family into the service level, and UCX up to
 * 1.18 relies on that. Only user CQs get this value, because a guest kernel's CM would take it
 * for a real service level.
 */
#define PVRDMA_SL_IPV4	2

static void pvrdma_slots_publish(struct pvrdma_lane *lane, struct pvrdma_wq **unreturned)
{
	struct pvrdma_wq *wq = *unreturned;

	if (wq && pvrdma_is_running(lane->dp))
		/* The guest may reuse the slots, so our reads of their WQEs must come first. */
		smp_store_release(&wq->ring.state->head, wq->head);
	*unreturned = NULL;
}

/*
 * Frees the ring slot of a request that has ended. The head shares a cache line with the
 * guest's tail, so it is stored once for a batch.
 */
void pvrdma_wq_return_slot(struct pvrdma_wq *wq)
{
	struct pvrdma_lane *lane = pvrdma_wq_lane(wq);
	struct pvrdma_wq **unreturned = &lane->unreturned[wq->kind == PVRDMA_OBJECT_SQ];

	if (*unreturned != wq)
		pvrdma_slots_publish(lane, unreturned);
	wq->head = pvrdma_ring_wrap(&wq->ring, wq->head + 1);
	*unreturned = wq;
	if (!lane->gathers)
		pvrdma_slots_publish(lane, unreturned);
}

/*
 * Shows the guest the CQEs that the lane has gathered. The freed ring slots are published first,
 * because a guest that sees a CQE may post again at once.
 */
void pvrdma_cq_publish(struct pvrdma_lane *lane)
{
	pvrdma_slots_publish(lane, &lane->unreturned[0]);
	pvrdma_slots_publish(lane, &lane->unreturned[1]);
	if (lane->unpublished)
		pvrdma_ring_publish(&lane->unpublished->ring);
	lane->unpublished = NULL;
}

/*
 * Appends a CQE. A program that spins on its CQ takes the tail's cache line back after each
 * store. So one store of the tail publishes all successful CQEs of a batch, unless a notification
 * could follow.
 */
static void pvrdma_cq_produce(struct pvrdma_cq *cq, const struct pvrdma_cqe *cqe)
{
	struct pvrdma_lane *lane = pvrdma_obj_lane(&cq->obj);

	if (lane->unpublished && lane->unpublished != cq)
		pvrdma_cq_publish(lane);
	pvrdma_ring_append(&cq->ring, cqe, sizeof(*cqe));
	cq->room--;
	lane->unpublished = cq;
	if (!lane->gathers || cqe->status || cq->notify.armed || pvrdma_ctx_is_kernel(cq->obj.ctx))
		pvrdma_cq_publish(lane);
}

/* Writes the CQE of @req and frees the request. The caller has made sure that there is room. */
static void pvrdma_cq_write(struct pvrdma_cq *cq, struct pvrdma_req *req)
{
	struct pvrdma_datapath *dp = req->wq->dp;
	struct pvrdma_cqe cqe;
	bool notify;

	memset(&cqe, 0, sizeof(cqe));
	cqe.wr_id = req->wr_id;
	cqe.qp = req->qp->obj.handle;
	cqe.opcode = req->wc_opcode;
	cqe.status = req->work.status;
	cqe.port_num = PVRDMA_PORT;
	if (req->work.status) {
		cqe.vendor_err = req->work.vendor_err;
	} else {
		cqe.byte_len = req->work.length;
		cqe.imm_data = (__force __be32)req->work.imm;
		cqe.src_qp = req->src_qp;
		cqe.wc_flags = req->wc_flags;
		cqe.network_hdr_type = req->network;
		if (req->network == PVRDMA_NETWORK_IPV4 && !pvrdma_ctx_is_kernel(cq->obj.ctx))
			cqe.sl = PVRDMA_SL_IPV4;
	}
	pvrdma_cq_produce(cq, &cqe);
	req->qp->cqes += req->qp->cqes < U32_MAX;

	/* ib_core hides the solicited bit, so every receive counts as solicited. */
	notify = pvrdma_cq_announce(cq, req->work.status || req->opcode == PVRDMA_WR_RECV);
	trace_pvrdma_post_cqe(dp->obs.id, req->work.cid, cq->obj.handle, notify,
			      req->qp->qpn, &cqe);
	pvrdma_req_free(req);
}

static void pvrdma_cq_overrun(struct pvrdma_cq *cq, int room)
{
	struct pvrdma_datapath *dp = pvrdma_obj_lane(&cq->obj)->dp;

	if (room < 0) {
		pvrdma_inc(&dp->obs, bad_ring);
		trace_pvrdma_err_chunk(dp->obs.id, PVRDMA_OBJECT_CQ, cq->obj.handle,
				       READ_ONCE(cq->ring.state->head));
	} else {
		pvrdma_inc(&dp->obs, cq_overrun);
		trace_pvrdma_cq_overrun(dp->obs.id, cq->obj.handle, cq->ring.size);
	}
	pvrdma_event_raise(dp, PVRDMA_EVENT_CQ_ERR, &cq->obj);
	pvrdma_cq_watch(cq);
}

/*
 * After a QP's reset or destruction, the guest removes that QP's CQEs from the ring. It advances
 * the head first, and only then moves the older CQEs out of the slots behind the head. Those
 * slots look free but are still in use. So one slot is withheld for each CQE that the QP may
 * have, until the head has passed all CQEs that are in the ring now.
 */
static void pvrdma_cq_withhold(struct pvrdma_cq *cq, u32 count)
{
	if (!count)
		return;
	cq->withheld = min_t(u64, (u64)cq->withheld + count, cq->ring.size);
	cq->withheld_until = cq->ring.index;
}

/* How many of the ring's @room free slots are safe to write. */
static u32 pvrdma_cq_safe_room(struct pvrdma_cq *cq, u32 room)
{
	struct pvrdma_ring *ring = &cq->ring;

	if (ring->size - room <= pvrdma_ring_wrap(ring, ring->index - cq->withheld_until))
		cq->withheld = 0;
	return room - min(room, cq->withheld);
}

static struct pvrdma_cq *pvrdma_req_cq(const struct pvrdma_req *req)
{
	return req->opcode == PVRDMA_WR_RECV ? req->qp->recv_cq : req->qp->send_cq;
}

static void pvrdma_cq_defer(struct pvrdma_cq *cq, struct pvrdma_req *req)
{
	list_add_tail(&req->link, &cq->backlog);
	list_add_tail(&req->backlogged, &req->qp->backlogged);
}

/**
 * pvrdma_cq_restore() - put a saved completion back into its CQ's backlog
 * @qp: its QP
 * @req: a request from pvrdma_wq_take(), with its result filled in
 *
 * Context: under its lane's lock.
 */
void pvrdma_cq_restore(struct pvrdma_qp *qp, struct pvrdma_req *req)
{
	lockdep_assert_held(&pvrdma_obj_lane(&qp->obj)->lock);
	req->qp = qp;
	pvrdma_cq_defer(pvrdma_req_cq(req), req);
	pvrdma_cq_watch(pvrdma_req_cq(req));
}

/* Writes the CQE of a completed request that is on no list, or adds it to the backlog. */
void pvrdma_cq_post(struct pvrdma_req *req)
{
	struct pvrdma_cq *cq = pvrdma_req_cq(req);
	int room;

	if (!cq->room && list_empty(&cq->backlog)) {
		pvrdma_cq_publish(pvrdma_obj_lane(&cq->obj));
		room = pvrdma_ring_room(&cq->ring);
		if (room > 0)
			cq->room = pvrdma_cq_safe_room(cq, room);
		else
			pvrdma_cq_overrun(cq, room);
	}
	if (cq->room) {
		pvrdma_cq_write(cq, req);
	} else {
		pvrdma_cq_defer(cq, req);
		/* The guest sees room in the ring, and so expects a notification. */
		if (cq->withheld)
			pvrdma_cq_wake_consumer(cq);
	}
}

/*
 * Writes as much of the backlog as fits, once the ring is empty. Free slots alone are not enough,
 * because a guest that removes a QP's CQEs moves the head before it moves the entries.
 */
void pvrdma_cq_resume(struct pvrdma_cq *cq)
{
	struct pvrdma_req *req, *next;

	if (list_empty(&cq->backlog) || pvrdma_ring_room(&cq->ring) != cq->ring.size)
		return;

	cq->room = cq->ring.size;
	cq->withheld = 0;
	list_for_each_entry_safe(req, next, &cq->backlog, link) {
		if (!cq->room)
			break;
		list_del(&req->link);
		list_del(&req->backlogged);
		pvrdma_cq_write(cq, req);
	}
}

/* Resumes the backlog of each watched CQ, and sends the notifications that have come due. */
void pvrdma_cqs_check(struct pvrdma_lane *lane)
{
	struct pvrdma_cq *cq, *next;

	list_for_each_entry_safe(cq, next, &lane->watched, watched) {
		pvrdma_cq_resume(cq);
		if (pvrdma_cq_flush_pending(cq) && list_empty(&cq->backlog))
			list_del_init(&cq->watched);
	}
}

/* Drops a QP's requests from the backlogs of its CQs. The guest drops the CQEs in the rings. */
void pvrdma_cq_forget(struct pvrdma_qp *qp)
{
	struct pvrdma_req *req, *next;

	pvrdma_cq_withhold(qp->send_cq, qp->cqes);
	if (qp->recv_cq != qp->send_cq)
		pvrdma_cq_withhold(qp->recv_cq, qp->cqes);
	qp->cqes = 0;
	list_for_each_entry_safe(req, next, &qp->backlogged, backlogged) {
		list_del(&req->link);
		list_del(&req->backlogged);
		pvrdma_req_free(req);
	}
}
