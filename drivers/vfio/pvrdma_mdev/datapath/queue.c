// SPDX-License-Identifier: GPL-2.0
/*
 * Work queues: taking WQEs out of a guest ring, into requests.
 *
 * A queue has as many requests as its host queue has slots, and they are allocated with the
 * queue. A WQE that finds no free request stays in the ring until a completion frees one. As on a
 * NIC, the guest gets a ring slot back only when its request ends. Programs rely on that rule
 * when they size their CQs.
 */
#include <linux/nospec.h>
#include <linux/prefetch.h>

#include "datapath/private.h"

/**
 * pvrdma_wq_create() - give a queue its ring and its requests
 * @wq: the queue, with @wq->depth set, and the fields from @wq->dp to @wq->host_max_sge
 *	except @wq->ctx_lane
 * @pins: the pages of the ring
 * @first_page: the page at which the ring's entries begin
 * @entries: the number of entries
 *
 * Context: may sleep.
 * Return: 0, -EDQUOT or -ENOMEM.
 */
int pvrdma_wq_create(struct pvrdma_wq *wq, struct pvrdma_pins *pins, u32 first_page, u32 entries)
{
	size_t size = sizeof(struct pvrdma_req) +
		      wq->host_max_sge * (sizeof(struct ib_sge) + sizeof(union pvrdma_sge_ref)) +
		      (wq->qp ? 0 : wq->max_sge * sizeof(struct pvrdma_sge));
	int err;
	u32 i;

	wq->bytes = sizeof(*wq) + kmalloc_size_roundup(wq->depth * size);
	err = pvrdma_host_reserve(&wq->dp->host, wq->bytes);
	if (err)
		return err;
	wq->reqs = kvcalloc(wq->depth, size, PVRDMA_GFP_LARGE);
	if (!wq->reqs) {
		pvrdma_host_unreserve(&wq->dp->host, wq->bytes);
		return -ENOMEM;
	}

	pvrdma_ring_init(&wq->ring, pins,
			 wq->kind == PVRDMA_OBJECT_SQ ? PVRDMA_STATE_TX : PVRDMA_STATE_RX,
			 first_page, entries, pvrdma_wqe_stride(wq->kind, wq->max_sge));
	INIT_LIST_HEAD(&wq->pending);
	INIT_LIST_HEAD(&wq->inlines);
	INIT_LIST_HEAD(&wq->active);
	INIT_LIST_HEAD(&wq->restored);
	INIT_LIST_HEAD(&wq->free);
	for (i = 0; i < wq->depth; i++) {
		struct pvrdma_req *req = wq->reqs + i * size;

		req->wq = wq;
		req->work.sges = (struct ib_sge *)(req + 1);
		req->work.refs = (union pvrdma_sge_ref *)(req->work.sges + wq->host_max_sge);
		list_add_tail(&req->link, &wq->free);
	}
	wq->nr_free = wq->depth;
	return 0;
}

/**
 * pvrdma_wq_destroy() - undo pvrdma_wq_create(), if that has succeeded
 * @wq: a queue that is on no lane
 *
 * Context: may sleep.
 */
void pvrdma_wq_destroy(struct pvrdma_wq *wq)
{
	if (!wq->reqs)
		return;
	kvfree(wq->reqs);
	pvrdma_host_unreserve(&wq->dp->host, wq->bytes);
}

static struct pvrdma_scan *pvrdma_wq_scan(struct pvrdma_wq *wq)
{
	return wq->kind == PVRDMA_OBJECT_SQ ? &wq->ctx_lane->sqs : &wq->ctx_lane->rqs;
}

/* Adds a queue to the cold list of its ctx_lane. */
void pvrdma_scan_add(struct pvrdma_wq *wq)
{
	struct pvrdma_scan *scan = pvrdma_wq_scan(wq);

	wq->hot = false;
	list_add_tail(&wq->scan, &scan->cold);
	scan->nr_cold++;
}

void pvrdma_scan_remove(struct pvrdma_wq *wq)
{
	list_del(&wq->scan);
	pvrdma_wq_scan(wq)->nr_hot -= wq->hot;
	pvrdma_wq_scan(wq)->nr_cold -= !wq->hot;
}

/*
 * Makes a queue hot, since a queue that was just used is likely to be used again. Each pass reads
 * every hot queue, so the oldest hot send queue may have to make room. Receive queues never do,
 * because a receive that is seen late can cost a peer an RNR delay.
 */
void pvrdma_wq_touch(struct pvrdma_wq *wq)
{
	struct pvrdma_scan *scan = pvrdma_wq_scan(wq);
	struct pvrdma_wq *oldest;

	wq->last_used = pvrdma_wq_lane(wq)->now;
	wq->ctx_lane->last_active = wq->last_used;
	if (wq->hot)
		return;
	if (wq->kind == PVRDMA_OBJECT_SQ && scan->nr_hot == PVRDMA_MAX_HOT) {
		oldest = list_first_entry(&scan->hot, struct pvrdma_wq, scan);
		pvrdma_scan_remove(oldest);
		pvrdma_scan_add(oldest);
	}
	pvrdma_scan_remove(wq);
	wq->hot = true;
	list_add_tail(&wq->scan, &scan->hot);
	scan->nr_hot++;
}

/*
 * Records what the oldest entry waits for. It always returns PVRDMA_WAIT, which a caller that
 * passes PVRDMA_WAIT_NONE ignores.
 */
enum pvrdma_verdict pvrdma_wq_wait(struct pvrdma_wq *wq, enum pvrdma_wait wait)
{
	struct pvrdma_obs *obs = &wq->dp->obs;

	if (wq->wait == wait)
		return PVRDMA_WAIT;
	if (wq->wait == PVRDMA_WAIT_REQUEST)
		trace_pvrdma_sq_retry(obs->id, wq->handle, wq->nr_free, wq->depth);
	/* Sends wait while their QP's receives lack memory, so retry them; see pvrdma_wq_run(). */
	if (wq->wait == PVRDMA_WAIT_MEMORY)
		pvrdma_wq_lane(wq)->retry = true;
	if (wait == PVRDMA_WAIT_REQUEST) {
		pvrdma_inc(obs, sq_full);
		trace_pvrdma_sq_full(obs->id, wq->handle, 0, wq->depth);
	}
	wq->wait = wait;
	return PVRDMA_WAIT;
}

/* Forgets the ring's indexes, which the guest is about to zero. */
void pvrdma_wq_reset(struct pvrdma_wq *wq)
{
	list_del_init(&wq->pending);
	wq->ring.index = 0;
	wq->tail = 0;
	wq->head = 0;
	wq->nr_late = 0;
	wq->short_since = 0;
	wq->state = PVRDMA_WQ_STOPPED;
	pvrdma_wq_wait(wq, PVRDMA_WAIT_NONE);
}

/* Has the next pass run a queue, if the queue has any work. */
void pvrdma_wq_schedule(struct pvrdma_wq *wq)
{
	struct pvrdma_lane *lane = pvrdma_wq_lane(wq);

	if (pvrdma_wq_is_started(wq) && list_empty(&wq->pending) &&
	    (((wq->ring.index != wq->tail || !list_empty(&wq->restored)) && !wq->holds) ||
	     wq->parked || wq->state == PVRDMA_WQ_CORRUPT))
		list_add_tail(&wq->pending,
			      wq->kind == PVRDMA_OBJECT_SQ ? &lane->sends : &lane->recvs);
}

/* Reads and checks the guest's index. Returns whether there are new entries. */
bool pvrdma_wq_observe(struct pvrdma_wq *wq)
{
	struct pvrdma_ring *ring = &wq->ring;
	u32 tail, known, queued;

	if (!pvrdma_wq_is_started(wq) || wq->state >= PVRDMA_WQ_CORRUPT || wq->dp->stopped)
		return false;
	/* Pairs with the guest's write barrier between a WQE and the tail. */
	tail = smp_load_acquire(&ring->state->tail);
	if (tail == wq->tail)
		return false;

	known = pvrdma_ring_wrap(ring, wq->tail - ring->index);
	queued = pvrdma_ring_wrap(ring, tail - ring->index);
	if (tail != pvrdma_ring_wrap(ring, tail) || queued > ring->size || queued < known) {
		wq->state = PVRDMA_WQ_CORRUPT;
		pvrdma_inc(&wq->dp->obs, bad_ring);
		trace_pvrdma_err_chunk(wq->dp->obs.id, wq->kind, wq->handle, tail);
		pvrdma_wq_schedule(wq);
		return false;
	}
	/* The entry is about to be copied, and its cache line is still with the guest's CPU. */
	prefetch(pvrdma_ring_entry_at(ring, wq->tail));
	wq->tail = tail;
	if (pvrdma_is_polled(wq->ctx_lane))
		wq->nr_late = queued;
	pvrdma_wq_touch(wq);
	pvrdma_wq_schedule(wq);
	return true;
}

/* Copies a WQE, with at most @wq->max_sge SGEs whatever its header says. */
void pvrdma_wq_copy(struct pvrdma_wq *wq, u32 index, struct pvrdma_wqe *wqe)
{
	const void *entry = pvrdma_ring_entry_at(&wq->ring, index);
	const struct pvrdma_sge *sges;
	u32 i, num_sge;

	if (wq->kind == PVRDMA_OBJECT_SQ) {
		memcpy(&wqe->send, entry, sizeof(wqe->send));
		sges = entry + sizeof(wqe->send);
	} else {
		memcpy(&wqe->recv, entry, sizeof(wqe->recv));
		sges = entry + sizeof(wqe->recv);
	}
	barrier();	/* the guest can change the ring, so use only the copy */
	num_sge = array_index_nospec(min(wqe->recv.num_sge, wq->max_sge), PVRDMA_MAX_SGE + 1);
	for (i = 0; i < num_sge; i++)
		wqe->sges[i] = sges[i];
	barrier();
}

static struct pvrdma_req *pvrdma_req_clear(struct pvrdma_req *req)
{
	memset(&req->state, 0, sizeof(req->state));
	memset(&req->work.state, 0, sizeof(req->work.state));
	req->qp = req->wq->qp;
	if (req->wq->kind != PVRDMA_OBJECT_SQ) {
		req->opcode = PVRDMA_WR_RECV;
		req->work.opcode = PVRDMA_WORK_RECV;
		req->wc_opcode = PVRDMA_WC_RECV;
		req->signaled = true;
	}
	return req;
}

static struct pvrdma_req *pvrdma_wq_fetch_restored(struct pvrdma_wq *wq, struct pvrdma_wqe *wqe)
{
	struct pvrdma_req *req = list_first_entry(&wq->restored, struct pvrdma_req, link);

	wqe->recv.num_sge = req->nr_sges;
	memcpy(wqe->sges, pvrdma_req_guest_sges(req), req->nr_sges * sizeof(*wqe->sges));
	pvrdma_req_clear(req)->nr_sges = wqe->recv.num_sge;
	return req;
}

/*
 * Copies the next WQE, and finds a request for it. Returns NULL if there is no WQE or no free
 * request, or if the queue is held. The WQE stays in the ring until pvrdma_wq_consume().
 */
struct pvrdma_req *pvrdma_wq_fetch(struct pvrdma_wq *wq, struct pvrdma_wqe *wqe)
{
	struct pvrdma_req *req;

	if (unlikely(wq->holds))
		return NULL;
	if (!list_empty(&wq->restored))
		return pvrdma_wq_fetch_restored(wq, wqe);
	if (wq->ring.index == wq->tail) {
		if (wq->rung)
			trace_pvrdma_ring_next_elem_read_no_data(wq->dp->obs.id, wq->kind,
								 wq->handle);
		wq->rung = false;
		return NULL;
	}
	if (!wq->nr_free) {
		if (wq->kind == PVRDMA_OBJECT_SQ)
			pvrdma_wq_wait(wq, PVRDMA_WAIT_REQUEST);
		return NULL;
	}
	if (wq->wait == PVRDMA_WAIT_REQUEST)
		pvrdma_wq_wait(wq, PVRDMA_WAIT_NONE);

	pvrdma_wq_copy(wq, wq->ring.index, wqe);
	req = pvrdma_req_clear(list_first_entry(&wq->free, struct pvrdma_req, link));
	req->wr_id = wqe->recv.wr_id;
	return req;
}

/* Takes the WQE that pvrdma_wq_fetch() has copied out of the ring, and makes @req active. */
void pvrdma_wq_consume(struct pvrdma_wq *wq, struct pvrdma_req *req)
{
	struct pvrdma_lane *lane = pvrdma_wq_lane(wq);
	bool restored = !list_empty(&wq->restored);
	struct pvrdma_ring *ring = &wq->ring;

	/* Each lane uses its own set of IDs, so that an ID is unique in the device. */
	req->work.cid = lane->next_cid;
	lane->next_cid += wq->dp->nr_lanes;
	list_move_tail(&req->link, &wq->active);
	if (wq->kind == PVRDMA_OBJECT_SQ)
		WRITE_ONCE(wq->ctx_lane->begun, wq->ctx_lane->begun + 1);
	if (restored)
		return;
	wq->nr_free--;
	pvrdma_inc(&wq->dp->obs, cqe_ctx_used);
	ring->index = pvrdma_ring_wrap(ring, ring->index + 1);
}

/**
 * pvrdma_wq_take() - take a request for a saved receive or completion
 * @wq: its queue
 *
 * Context: under its lane's lock.
 * Return: a cleared request that is on no list, or NULL if all are in use.
 */
struct pvrdma_req *pvrdma_wq_take(struct pvrdma_wq *wq)
{
	struct pvrdma_req *req = list_first_entry_or_null(&wq->free, struct pvrdma_req, link);

	lockdep_assert_held(&pvrdma_wq_lane(wq)->lock);
	if (!req)
		return NULL;
	list_del(&req->link);
	wq->nr_free--;
	pvrdma_inc(&wq->dp->obs, cqe_ctx_used);
	return pvrdma_req_clear(req);
}

/**
 * pvrdma_wq_restore() - have a saved receive posted again, before any in the ring
 * @req: a request from pvrdma_wq_take(), with its ID and the guest's SGEs filled in
 *
 * Context: under its lane's lock.
 */
void pvrdma_wq_restore(struct pvrdma_req *req)
{
	struct pvrdma_wq *wq = req->wq;

	lockdep_assert_held(&pvrdma_wq_lane(wq)->lock);
	list_add_tail(&req->link, &wq->restored);
	wq->head = pvrdma_ring_wrap(&wq->ring, wq->head - 1);
	pvrdma_wq_schedule(wq);
}

/* Gives a request back to its queue. @req must be on no list and hold no reference. */
void pvrdma_req_free(struct pvrdma_req *req)
{
	struct pvrdma_wq *wq = req->wq;

	list_add(&req->link, &wq->free);
	wq->nr_free++;
	pvrdma_dec(&wq->dp->obs, cqe_ctx_used);
	pvrdma_wq_schedule(wq);
}
