// SPDX-License-Identifier: GPL-2.0
/*
 * Sends and writes with the inline flag.
 *
 * The flag lets a program reuse its buffer as soon as the post returns. The guest's library
 * passes the flag on, but puts only pointers into the WQE. So the module copies the payload
 * before the doorbell returns, even if the WQE must stay in the ring. The payload is read through
 * its keys like any other, so it must be in registered memory.
 *
 * That copy needs doorbells that cause a VM exit. A context that has used the flag is therefore
 * no longer polled, and the warm-up in poll.c gives a new connection time to use it. If the flag
 * first appears in a polled context, the post has already returned and the buffer may have
 * changed. The request then fails, which the verbs allow on a QP whose inline size is 0. No
 * program of the guest is polled afterwards, so that a rerun succeeds.
 *
 * A datagram that must wait in the ring is copied too, with or without the flag. A NIC reads a
 * datagram at once, and UCX relies on that: it can reuse the buffer before the send has completed.
 */
#include <linux/highmem.h>

#include "datapath/private.h"

/* The longest inline payload. It equals the largest datagram, and exceeds any NIC's limit. */
#define PVRDMA_MAX_INLINE	4096
/*
 * The budget of one doorbell for copying the payloads of entries that stay in the ring. Two SGEs
 * cost 1, so the budget covers the longest ring with four SGEs in each entry. Each page that is
 * read through the DMA key costs PVRDMA_PIN_COST more.
 */
#define PVRDMA_CAPTURE_BUDGET	65536
#define PVRDMA_PIN_COST		64

static void pvrdma_ctx_expect_inline(struct pvrdma_ctx *ctx)
{
	if (READ_ONCE(ctx->inlines))
		return;
	WRITE_ONCE(ctx->inlines, true);
	WRITE_ONCE(ctx->must_leave, true);
}

/* Whether the entry at @index was found by polling, so that its post may have returned. */
static bool pvrdma_entry_is_late(const struct pvrdma_wq *wq, u32 index)
{
	return pvrdma_ring_wrap(&wq->ring, index - wq->ring.index) < wq->nr_late;
}

static enum pvrdma_verdict pvrdma_inline_refuse_late(struct pvrdma_req *req)
{
	struct pvrdma_datapath *dp = req->wq->dp;
	struct pvrdma_ctx *ctx;
	unsigned long page;

	if (!READ_ONCE(dp->missed_inline)) {
		WRITE_ONCE(dp->missed_inline, true);
		pvrdma_log(&dp->obs,
			   "a polled program used the inline flag, and its request failed; the guest's programs are not polled again until it restarts\n");
		xa_for_each(&dp->tables[PVRDMA_UC].objects, page, ctx)
			pvrdma_ctx_expect_inline(ctx);
	}
	return pvrdma_reject(req, inline_late, PVRDMA_WC_LOC_LEN_ERR);
}

/* Copies from one page of a valid MR, at an address within the MR. */
static int pvrdma_mr_read(struct pvrdma_mr *mr, u64 addr, char *to, u32 length, int *budget)
{
	struct pvrdma_page *cached;
	int err;

	if (mr->kind != PVRDMA_MR_DMA)
		return pvrdma_page_read(to, pvrdma_hmr_page(mr->hmr, addr), addr, length);
	*budget -= PVRDMA_PIN_COST;
	cached = pvrdma_page_get(&mr->dp->host, addr & PAGE_MASK);
	if (IS_ERR(cached))
		return PTR_ERR(cached);
	err = pvrdma_page_read(to, cached->page, addr, length);
	pvrdma_page_put(&mr->dp->host, cached);
	return err;
}

static int pvrdma_sge_read(struct pvrdma_wq *wq, const struct pvrdma_sge *sge, char *to,
			   int *budget)
{
	struct pvrdma_mr *mr;
	u32 done, n;
	int err = 0;

	if (!sge->length)
		return 0;
	mr = pvrdma_sge_get(wq, sge, false);
	if (!mr)
		return -EACCES;
	for (done = 0; !err && done < sge->length; done += n) {
		n = min_t(u32, sge->length - done, PAGE_SIZE - offset_in_page(sge->addr + done));
		err = pvrdma_mr_read(mr, sge->addr + done, to + done, n, budget);
	}
	pvrdma_sge_put(mr);
	return err;
}

void pvrdma_inline_free(struct pvrdma_datapath *dp, struct pvrdma_inline *payload)
{
	pvrdma_copy_free(&dp->host, &payload->copy);
	kfree(payload);
}

/* Copies the payload of the entry at @index. @length is from 1 to PVRDMA_MAX_INLINE. */
static struct pvrdma_inline *pvrdma_inline_create(struct pvrdma_wq *wq, u32 index,
						  const struct pvrdma_wqe *wqe, u32 length,
						  int *budget)
{
	struct pvrdma_inline *payload = kmalloc(sizeof(*payload), GFP_KERNEL_ACCOUNT);
	const struct pvrdma_sge *sge;
	u32 done = 0;
	int err = 0;

	if (!payload || pvrdma_copy_alloc(&wq->dp->host, &payload->copy, length)) {
		kfree(payload);
		return NULL;
	}
	for (sge = wqe->sges; !err && done < length; done += sge++->length)
		err = pvrdma_sge_read(wq, sge, payload->copy.data + done, budget);
	*budget -= (sge - wqe->sges) / 2;
	if (err || pvrdma_copy_map(&wq->dp->host, &payload->copy)) {
		pvrdma_inline_free(wq->dp, payload);
		return NULL;
	}
	payload->index = index;
	return payload;
}

/* The payload of the oldest entry in the ring, if it has been copied. */
struct pvrdma_inline *pvrdma_inline_next(struct pvrdma_wq *wq)
{
	struct pvrdma_inline *payload;

	payload = list_first_entry_or_null(&wq->inlines, struct pvrdma_inline, link);
	return payload && payload->index == wq->ring.index ? payload : NULL;
}

/* Fails a request whose payload could not be copied. The status says if a key was bad. */
static enum pvrdma_verdict pvrdma_inline_failure(struct pvrdma_req *req,
						 const struct pvrdma_wqe *wqe)
{
	const struct pvrdma_sge *sge;
	struct pvrdma_mr *mr;

	for (sge = wqe->sges; sge < wqe->sges + req->nr_sges; sge++) {
		if (!sge->length)
			continue;
		mr = __pvrdma_sge_get(req->wq, sge, false);
		if (!mr)
			return pvrdma_fail(req, PVRDMA_WC_LOC_PROT_ERR);
		pvrdma_sge_put(mr);
	}
	return pvrdma_fail(req, PVRDMA_WC_GENERAL_ERR);
}

/* As pvrdma_sges_map(), for a WQE with the inline flag or whose payload has been copied. */
enum pvrdma_verdict pvrdma_inline_map(struct pvrdma_pass *pass, struct pvrdma_req *req,
				      const struct pvrdma_wqe *wqe)
{
	struct pvrdma_work *work = &req->work;
	struct pvrdma_wq *wq = req->wq;
	struct pvrdma_inline *payload = pvrdma_inline_next(wq);
	enum pvrdma_verdict verdict = pvrdma_sges_measure(req, wqe);

	if (verdict || !work->length)
		return verdict;
	if (pvrdma_send_is_inline(req->qp, &wqe->send))
		pvrdma_ctx_expect_inline(wq->ctx_lane->ctx);
	if (work->length > PVRDMA_MAX_INLINE)
		return pvrdma_reject(req, bad_sge, PVRDMA_WC_LOC_LEN_ERR);
	if (!payload && pvrdma_entry_is_late(wq, wq->ring.index))
		return pvrdma_inline_refuse_late(req);

	/* If the doorbell could not copy the bytes, they may have changed since. */
	if (!payload && !wq->nr_captured) {
		payload = pvrdma_inline_create(wq, wq->ring.index, wqe, work->length,
					       &pass->budget);
		if (payload)
			list_add(&payload->link, &wq->inlines);
	}
	if (!payload)
		return pvrdma_inline_failure(req, wqe);

	work->copy = &payload->copy;
	work->length = payload->copy.length;
	work->sges[work->nr_sges++] = (struct ib_sge){
		payload->copy.dma, work->length, wq->pd->hpd->pd->local_dma_lkey,
	};
	return PVRDMA_POST;
}

/* Hands the payload of the oldest entry to @req, as that entry is about to leave the ring. */
void pvrdma_inline_consume(struct pvrdma_wq *wq, struct pvrdma_req *req)
{
	wq->nr_captured -= !!wq->nr_captured;
	wq->nr_late -= !!wq->nr_late;
	req->payload = pvrdma_inline_next(wq);
	if (req->payload)
		list_del(&req->payload->link);
}

static void pvrdma_inline_capture(struct pvrdma_wq *wq, u32 index, int *budget)
{
	struct pvrdma_inline *payload = NULL;
	struct pvrdma_wqe wqe;
	bool flagged;
	u64 length;

	pvrdma_wq_copy(wq, index, &wqe);
	flagged = pvrdma_send_is_inline(wq->qp, &wqe.send);
	if ((!flagged && wq->qp->type != IB_QPT_UD) || wqe.send.num_sge > wq->max_sge)
		return;
	length = pvrdma_sges_length(&wqe);
	if (!length)
		return;
	if (flagged)
		pvrdma_ctx_expect_inline(wq->ctx_lane->ctx);
	if (length <= PVRDMA_MAX_INLINE && !(flagged && pvrdma_entry_is_late(wq, index)))
		payload = pvrdma_inline_create(wq, index, &wqe, length, budget);
	if (payload)
		list_add_tail(&payload->link, &wq->inlines);
}

/*
 * Copies the payloads of the entries that a doorbell leaves in the ring. Each entry is read here,
 * and again when it leaves the ring. A guest that rewrites an entry between the two reads gets
 * either its own bytes or an error. Inline entries beyond the budget get an error.
 */
void pvrdma_inlines_capture(struct pvrdma_wq *wq)
{
	struct pvrdma_ring *ring = &wq->ring;
	u32 queued = pvrdma_ring_wrap(ring, wq->tail - ring->index);
	int budget = PVRDMA_CAPTURE_BUDGET;

	if (pvrdma_wq_flushes(wq) || !wq->type->copies_inline)
		return;
	if (!wq->nr_captured && pvrdma_inline_next(wq))
		wq->nr_captured = 1;
	for (; budget > 0 && wq->nr_captured < queued; wq->nr_captured++) {
		pvrdma_inline_capture(wq, pvrdma_ring_wrap(ring, ring->index + wq->nr_captured),
				      &budget);
		cond_resched();
	}
	wq->nr_captured = queued;
}

void pvrdma_inlines_drop(struct pvrdma_wq *wq)
{
	struct pvrdma_inline *payload, *next;

	list_for_each_entry_safe(payload, next, &wq->inlines, link)
		pvrdma_inline_free(wq->dp, payload);
	INIT_LIST_HEAD(&wq->inlines);
	wq->nr_captured = 0;
}

/**
 * pvrdma_inline_load() - give a loaded send queue the payload of a WQE in its ring
 * @wq: the queue, whose device is stopped
 * @index: the WQE's index, unchecked; it must come after those of earlier calls
 * @data: the payload
 * @length: its length, unchecked; 0 if the WQE has none
 *
 * Context: may sleep.
 * Return: 0 or a negative errno.
 */
int pvrdma_inline_load(struct pvrdma_wq *wq, u32 index, const void *data, u32 length)
{
	u32 ahead = pvrdma_ring_wrap(&wq->ring, index - wq->ring.index);
	struct pvrdma_inline *payload;
	int err;

	if (index != pvrdma_ring_wrap(&wq->ring, index) || ahead < wq->nr_captured ||
	    ahead >= wq->ring.size || length > PVRDMA_MAX_INLINE)
		return -EINVAL;
	wq->nr_captured = ahead + 1;
	if (!length)
		return 0;
	payload = kmalloc(sizeof(*payload), GFP_KERNEL_ACCOUNT);
	err = payload ? pvrdma_copy_alloc(&wq->dp->host, &payload->copy, length) : -ENOMEM;
	if (err) {
		kfree(payload);
		return err;
	}
	memcpy(payload->copy.data, data, length);
	payload->index = index;
	list_add_tail(&payload->link, &wq->inlines);
	return pvrdma_copy_map(&wq->dp->host, &payload->copy);
}
