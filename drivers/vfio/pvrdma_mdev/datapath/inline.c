// SPDX-License-Identifier: GPL-2.0
/*
 * Sends and writes with the inline flag.
 *
 * The flag lets a program reuse its buffer as soon as the post returns. The
 * guest's library passes it on, but posts only pointers. So the payload is copied
 * before the doorbell returns, even if its request must stay in the ring. It is
 * read through its keys like any other, so it must be registered.
 *
 * That needs doorbells that exit. A context that has used the flag is therefore
 * no longer polled, and poll.c gives a new connection time to show whether it
 * will. A flag that first appears in a polled context is seen too late to be sure
 * of the bytes; those requests are counted.
 */
#include <linux/highmem.h>

#include "datapath/internal.h"

/* The largest datagram, and more than any NIC takes inline. */
#define PVRDMA_MAX_INLINE	4096
/*
 * What one doorbell may spend on entries that stay in the ring. Two SGEs cost 1, so
 * it covers the longest ring with four in each entry. A page to pin costs more.
 */
#define PVRDMA_CAPTURE_BUDGET	65536
#define PVRDMA_PIN_COST		64

void pvrdma_ctx_expect_inline(struct pvrdma_ctx *ctx)
{
	ctx->must_leave |= !ctx->inlines;
	ctx->inlines = true;
}

/* Copies from one page of a valid MR, at an address within the MR. */
static int pvrdma_mr_read(struct pvrdma_dev *dev, struct pvrdma_mr *mr, u64 addr, char *to,
			  u32 length)
{
	u64 index = (addr >> PAGE_SHIFT) - (mr->start >> PAGE_SHIFT);
	struct pvrdma_page *cached = NULL;
	struct page *page;

	if (mr->kind == PVRDMA_MR_DMA) {
		dev->budget -= PVRDMA_PIN_COST;
		cached = pvrdma_page_get(&dev->host, addr & PAGE_MASK);
		if (IS_ERR(cached))
			return PTR_ERR(cached);
		page = cached->page;
	} else if (mr->kind == PVRDMA_MR_FAST_REG) {
		page = mr->pages[index]->page;
	} else {
		page = mr->hmr->pins->pages[index];
	}
	memcpy_from_page(to, page, offset_in_page(addr), length);
	if (cached)
		pvrdma_page_put(&dev->host, cached);
	return 0;
}

static int pvrdma_sge_read(struct pvrdma_wq *wq, const struct pvrdma_sge *sge, char *to)
{
	struct pvrdma_mr *mr = sge->length ? pvrdma_sge_mr(wq, sge, false) : NULL;
	int err = sge->length && !mr ? -EACCES : 0;
	u32 done, n;

	for (done = 0; !err && done < sge->length; done += n) {
		n = min_t(u32, sge->length - done, PAGE_SIZE - offset_in_page(sge->addr + done));
		err = pvrdma_mr_read(wq->dev, mr, sge->addr + done, to + done, n);
	}
	return err;
}

void pvrdma_inline_free(struct pvrdma_dev *dev, struct pvrdma_inline *payload)
{
	pvrdma_copy_free(&dev->host, &payload->copy);
	kfree(payload);
}

/* Copies what the WQE in dev->batch points to: @length bytes, from 1 to the maximum. */
static struct pvrdma_inline *pvrdma_inline_create(struct pvrdma_wq *wq, u32 index, u32 length)
{
	struct pvrdma_inline *payload = kmalloc(sizeof(*payload), GFP_KERNEL_ACCOUNT);
	struct pvrdma_dev *dev = wq->dev;
	const struct pvrdma_sge *sge;
	u32 done = 0;
	int err = 0;

	if (!payload || pvrdma_copy_alloc(&dev->host, &payload->copy, length)) {
		kfree(payload);
		return NULL;
	}
	for (sge = dev->batch->sges; !err && done < length; done += sge++->length)
		err = pvrdma_sge_read(wq, sge, payload->copy.data + done);
	dev->budget -= (sge - dev->batch->sges) / 2;
	if (err || pvrdma_copy_map(&dev->host, &payload->copy)) {
		pvrdma_inline_free(dev, payload);
		return NULL;
	}
	payload->index = index;
	return payload;
}

/* The payload of the oldest entry in the ring, if it has been copied. */
static struct pvrdma_inline *pvrdma_inline_next(struct pvrdma_wq *wq)
{
	struct pvrdma_inline *payload;

	payload = list_first_entry_or_null(&wq->inlines, struct pvrdma_inline, link);
	return payload && payload->index == wq->ring.index ? payload : NULL;
}

/* The status of a request without a payload: a key is bad, or a limit was reached. */
static u8 pvrdma_inline_failure(struct pvrdma_req *req)
{
	const struct pvrdma_sge *sge = req->wq->dev->batch->sges;
	u32 i;

	for (i = 0; i < req->nr_sges; i++)
		if (sge[i].length && !pvrdma_sge_find(req->wq, &sge[i], false))
			return PVRDMA_WC_LOC_PROT_ERR;
	return PVRDMA_WC_GENERAL_ERR;
}

/* As pvrdma_sges_map(), for the inline WQE in dev->batch. */
u8 pvrdma_inline_map(struct pvrdma_req *req, struct ib_sge *out, int *nr_out)
{
	struct pvrdma_wq *wq = req->wq;
	struct pvrdma_ctx *ctx = wq->pd->obj.ctx;
	struct pvrdma_inline *payload = pvrdma_inline_next(wq);
	u8 status = pvrdma_sges_measure(req, wq->dev->batch->wqe.send.num_sge);

	pvrdma_ctx_expect_inline(ctx);
	*nr_out = 0;
	if (status || !req->length)
		return status;
	if (req->length > PVRDMA_MAX_INLINE)
		return pvrdma_refuse(&wq->dev->obs, bad_sge, PVRDMA_WC_LOC_LEN_ERR);

	/* If the doorbell could not copy the bytes, they may have changed since. */
	if (!payload && !wq->nr_captured) {
		payload = pvrdma_inline_create(wq, wq->ring.index, req->length);
		if (payload)
			list_add(&payload->link, &wq->inlines);
		if (payload && pvrdma_ctx_is_polled(ctx))
			pvrdma_inc(&wq->dev->obs, inline_late);
	}
	if (!payload)
		return pvrdma_inline_failure(req);

	req->length = payload->copy.length;
	*out = (struct ib_sge){ payload->copy.dma, req->length, wq->pd->hpd.pd->local_dma_lkey };
	*nr_out = 1;
	return PVRDMA_WC_SUCCESS;
}

/* The oldest entry leaves the ring as @req, which takes over its payload. */
void pvrdma_inline_consume(struct pvrdma_wq *wq, struct pvrdma_req *req)
{
	wq->nr_captured -= !!wq->nr_captured;
	req->payload = pvrdma_inline_next(wq);
	if (req->payload)
		list_del(&req->payload->link);
}

static void pvrdma_inline_capture(struct pvrdma_wq *wq, u32 index)
{
	const struct pvrdma_sq_wqe_hdr *wqe = &wq->dev->batch->wqe.send;
	struct pvrdma_inline *payload;
	u64 length;

	pvrdma_wq_copy(wq, index);
	if (!pvrdma_send_is_inline(wq->qp, wqe) || wqe->num_sge > wq->max_sge)
		return;
	pvrdma_ctx_expect_inline(wq->pd->obj.ctx);
	length = pvrdma_sges_length(wq->dev->batch, wqe->num_sge);
	payload = length && length <= PVRDMA_MAX_INLINE ? pvrdma_inline_create(wq, index, length) :
							  NULL;
	if (payload)
		list_add_tail(&payload->link, &wq->inlines);
}

/*
 * Copies the payloads of the entries that a doorbell leaves in its ring. Each entry
 * is read here once, and again in its turn. A guest that rewrites it between the two
 * gets either its own bytes or an error. So does one that exceeds the budget.
 */
void pvrdma_inlines_capture(struct pvrdma_wq *wq)
{
	struct pvrdma_ring *ring = &wq->ring;
	u32 queued = pvrdma_ring_wrap(ring, wq->tail - ring->index);

	if (wq->flushing || pvrdma_wq_is_gsi(wq))
		return;
	if (!wq->nr_captured && pvrdma_inline_next(wq))
		wq->nr_captured = 1;
	for (wq->dev->budget = PVRDMA_CAPTURE_BUDGET;
	     wq->dev->budget > 0 && wq->nr_captured < queued; wq->nr_captured++) {
		pvrdma_inline_capture(wq, pvrdma_ring_wrap(ring, ring->index + wq->nr_captured));
		cond_resched();
	}
	wq->nr_captured = queued;
}

void pvrdma_inlines_drop(struct pvrdma_wq *wq)
{
	struct pvrdma_inline *payload, *next;

	list_for_each_entry_safe(payload, next, &wq->inlines, link)
		pvrdma_inline_free(wq->dev, payload);
	INIT_LIST_HEAD(&wq->inlines);
	wq->nr_captured = 0;
}
