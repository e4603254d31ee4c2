// SPDX-License-Identifier: GPL-2.0
/*
 * Work queues: taking WQEs out of a guest ring, into requests.
 *
 * A queue has as many requests as its host queue has slots, allocated with it.
 * A WQE that finds no request stays in the ring until a completion frees one.
 * The guest gets a send slot back when we have copied it, and a receive slot
 * when it completes.
 */
#include <linux/nospec.h>

#include "datapath/internal.h"

static size_t pvrdma_req_size(const struct pvrdma_wq *wq)
{
	return offsetof(struct pvrdma_req, holds) +
	       (pvrdma_wq_is_gsi(wq) ? wq->max_sge * sizeof(struct pvrdma_sge) :
				       wq->host_max_sge * sizeof(union pvrdma_hold));
}

/* The caller has set @depth and the fields from @dev to @host_max_sge. */
int pvrdma_wq_create(struct pvrdma_wq *wq, struct pvrdma_pins *pins, u32 first_page,
		     u32 entries)
{
	size_t size = max(pvrdma_req_size(wq), sizeof(struct pvrdma_req));
	u32 i;

	wq->reqs = kvcalloc(wq->depth, size, GFP_KERNEL_ACCOUNT);
	if (!wq->reqs)
		return -ENOMEM;

	pvrdma_ring_init(&wq->ring, pins,
			 wq->kind == PVRDMA_OBJECT_SQ ? PVRDMA_STATE_TX : PVRDMA_STATE_RX,
			 first_page, entries, pvrdma_wqe_stride(wq->kind, wq->max_sge));
	INIT_LIST_HEAD(&wq->pending);
	INIT_LIST_HEAD(&wq->inlines);
	INIT_LIST_HEAD(&wq->active);
	INIT_LIST_HEAD(&wq->free);
	for (i = 0; i < wq->depth; i++) {
		struct pvrdma_req *req = wq->reqs + i * size;

		req->wq = wq;
		list_add_tail(&req->link, &wq->free);
	}
	wq->nr_free = wq->depth;
	return 0;
}

/* Forgets the ring's indexes, which the guest is about to zero. */
void pvrdma_wq_reset(struct pvrdma_wq *wq)
{
	list_del_init(&wq->pending);
	pvrdma_inlines_drop(wq);
	wq->ring.index = 0;
	wq->tail = 0;
	wq->head = 0;
	wq->running = false;
	wq->flushing = false;
	wq->broken = false;
	if (wq->full)
		trace_pvrdma_sq_retry(wq->dev->obs.id, wq->handle, wq->depth, wq->depth);
	wq->full = false;
}

/* Has the next pass look at a queue, if it has entries. */
void pvrdma_wq_schedule(struct pvrdma_wq *wq)
{
	struct pvrdma_dev *dev = wq->dev;

	if (wq->running && wq->ring.index != wq->tail && list_empty(&wq->pending))
		list_add_tail(&wq->pending,
			      wq->kind == PVRDMA_OBJECT_SQ ? &dev->sends : &dev->recvs);
}

static void pvrdma_wq_break(struct pvrdma_wq *wq, u32 tail)
{
	struct pvrdma_dev *dev = wq->dev;

	wq->broken = true;
	pvrdma_inc(&dev->obs, bad_ring);
	trace_pvrdma_err_chunk(dev->obs.id, wq->kind, wq->handle, tail);
	if (wq->qp)
		pvrdma_qp_fatal(wq->qp);
	else
		pvrdma_event_raise(dev, PVRDMA_EVENT_SRQ_ERR, wq->handle);
}

/* Reads and checks the guest's index. Returns whether there are new entries. */
bool pvrdma_wq_observe(struct pvrdma_wq *wq)
{
	struct pvrdma_ring *ring = &wq->ring;
	u32 tail, known, queued;

	if (!wq->running || wq->broken)
		return false;
	/* Pairs with the guest's write barrier between a WQE and the tail. */
	tail = smp_load_acquire(&ring->state->tail);
	if (tail == wq->tail)
		return false;

	known = pvrdma_ring_wrap(ring, wq->tail - ring->index);
	queued = pvrdma_ring_wrap(ring, tail - ring->index);
	if (tail != pvrdma_ring_wrap(ring, tail) || queued > ring->size || queued < known) {
		pvrdma_wq_break(wq, tail);
		return false;
	}
	/* These sends may begin a conversation, whose answer needs a buffer. */
	if (wq->kind == PVRDMA_OBJECT_SQ && (!wq->hot || pvrdma_wq_is_gsi(wq)))
		wq->dev->sweep = true;
	wq->tail = tail;
	pvrdma_poll_touch(wq);
	pvrdma_wq_schedule(wq);
	return true;
}

static void pvrdma_sq_note_room(struct pvrdma_wq *wq)
{
	struct pvrdma_obs *obs = &wq->dev->obs;

	if (wq->full == !wq->nr_free)
		return;
	wq->full = !wq->nr_free;
	if (wq->full) {
		pvrdma_inc(obs, sq_full);
		trace_pvrdma_sq_full(obs->id, wq->handle, 0, wq->depth);
	} else {
		trace_pvrdma_sq_retry(obs->id, wq->handle, wq->nr_free, wq->depth);
	}
}

/* Copies a WQE to dev->batch, with at most @wq->max_sge SGEs whatever its header says. */
void pvrdma_wq_copy(struct pvrdma_wq *wq, u32 index)
{
	struct pvrdma_batch *batch = wq->dev->batch;
	size_t header = wq->kind == PVRDMA_OBJECT_SQ ? sizeof(batch->wqe.send) :
						       sizeof(batch->wqe.recv);
	const void *wqe = pvrdma_ring_entry_at(&wq->ring, index);
	u32 num_sge;

	/* Both kinds of header begin with the ID and the number of SGEs. */
	memcpy(&batch->wqe, wqe, header);
	barrier();	/* from here on, only the copy */
	num_sge = array_index_nospec(min(batch->wqe.recv.num_sge, wq->max_sge),
				     PVRDMA_MAX_SGE + 1);
	memcpy(batch->sges, wqe + header, num_sge * sizeof(*batch->sges));
	barrier();
}

/**
 * pvrdma_wq_fetch() - copy the next WQE to dev->batch, and find it a request
 * @wq: the queue
 *
 * Nothing changes for the queue until pvrdma_wq_consume().
 *
 * Return: the request, or NULL if there is no WQE or no room.
 */
struct pvrdma_req *pvrdma_wq_fetch(struct pvrdma_wq *wq)
{
	struct pvrdma_batch *batch = wq->dev->batch;
	bool send = wq->kind == PVRDMA_OBJECT_SQ;
	struct pvrdma_req *req;

	if (wq->ring.index == wq->tail) {
		if (wq->rung)
			trace_pvrdma_ring_next_elem_read_no_data(wq->dev->obs.id, wq->kind,
								 wq->handle);
		wq->rung = false;
		return NULL;
	}
	if (send)
		pvrdma_sq_note_room(wq);
	if (!wq->nr_free)
		return NULL;

	pvrdma_wq_copy(wq, wq->ring.index);
	req = list_first_entry(&wq->free, struct pvrdma_req, link);
	memset(&req->state, 0, sizeof(req->state));
	req->qp = wq->qp;
	req->wr_id = batch->wqe.recv.wr_id;
	if (!send) {
		req->opcode = PVRDMA_WR_RECV;
		req->wc_opcode = PVRDMA_WC_RECV;
		req->signaled = true;
	}
	return req;
}

void pvrdma_wq_consume(struct pvrdma_wq *wq, struct pvrdma_req *req)
{
	struct pvrdma_ring *ring = &wq->ring;

	req->cid = wq->dev->next_cid++;
	list_move_tail(&req->link, &wq->active);
	wq->nr_free--;
	pvrdma_inc(&wq->dev->obs, cqe_ctx_used);
	if (wq->kind == PVRDMA_OBJECT_SQ) {
		pvrdma_inline_consume(wq, req);
		pvrdma_ctx_note_request(wq->pd->obj.ctx);
	}

	ring->index = pvrdma_ring_wrap(ring, ring->index + 1);
	if (wq->kind == PVRDMA_OBJECT_SQ)
		/* The guest may reuse the slot, so our copy comes first. */
		smp_store_release(&ring->state->head, ring->index);
}

/* @req is on no list, and holds nothing. */
void pvrdma_req_free(struct pvrdma_req *req)
{
	struct pvrdma_wq *wq = req->wq;

	list_add(&req->link, &wq->free);
	wq->nr_free++;
	pvrdma_dec(&wq->dev->obs, cqe_ctx_used);
	pvrdma_wq_schedule(wq);
}
