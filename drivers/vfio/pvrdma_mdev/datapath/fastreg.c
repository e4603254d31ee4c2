// SPDX-License-Identifier: GPL-2.0
/*
 * Fast registration and invalidation.
 *
 * One rule keeps the host safe: while its MR may be valid, ours is, and then
 * its pages stay pinned and its page list is not touched. So an MR is valid
 * from the moment that we build a registration, whatever becomes of that, until
 * a completion proves an invalidation.
 *
 * The host orders requests within one queue only. A request that could overtake
 * another for the same MR, or that would remap it too early, waits in its ring.
 */
#include <linux/highmem.h>

#include "datapath/internal.h"

static void pvrdma_pages_put(struct pvrdma_dev *dev, struct pvrdma_mr *mr)
{
	while (mr->npages)
		pvrdma_page_put(&dev->host, mr->pages[--mr->npages]);
	mr->valid = false;
	mr->disowned = false;
}

/* A request that the host has may point to the MR, which must then outlive it. */
void pvrdma_fast_reg_destroy(struct pvrdma_dev *dev, struct pvrdma_mr *mr)
{
	mr->destroyed = true;
	dev->retry = true;
	if (mr->registering || mr->invalidating)
		return;
	pvrdma_hmr_destroy(mr->hmr);
	pvrdma_pages_put(dev, mr);
	pvrdma_obj_free(dev, PVRDMA_MR, &mr->obj);
}

/* Makes sure of a peer's invalidation, once no request could undo ours. */
static void pvrdma_fast_reg_settle(struct pvrdma_dev *dev, struct pvrdma_mr *mr)
{
	if (mr->disowned && !mr->registering &&
	    !pvrdma_registrar_invalidate(&mr->pd->hpd, mr->key))
		pvrdma_pages_put(dev, mr);
}

static struct pvrdma_mr *pvrdma_fast_reg_find(struct pvrdma_wq *wq, u32 key)
{
	struct pvrdma_mr *mr = pvrdma_mr_find(wq, key);

	return mr && mr->kind == PVRDMA_MR_FAST_REG ? mr : NULL;
}

static int pvrdma_list_read(struct pvrdma_dev *dev, u64 iova, u64 *entries, u32 count)
{
	struct pvrdma_page *page = pvrdma_page_get(&dev->host, iova);

	if (IS_ERR(page))
		return PTR_ERR(page);
	memcpy_from_page((char *)entries, page->page, 0, count * sizeof(*entries));
	barrier();	/* from here on, only the copy */
	pvrdma_page_put(&dev->host, page);
	return 0;
}

/* Pins the pages of a directory. So few fit its first table. */
static int pvrdma_pages_get(struct pvrdma_dev *dev, struct pvrdma_mr *mr, u64 pdir,
			    u32 npages)
{
	u64 table, *list = dev->batch->page_list;
	struct pvrdma_page *page;
	int err;

	trace_pvrdma_map_to_pdir(dev->obs.id, pdir, npages, PVRDMA_USE_MR);
	err = pvrdma_list_read(dev, pdir, &table, 1) ?:
	      pvrdma_list_read(dev, table, list, npages);
	while (!err && mr->npages < npages) {
		trace_pvrdma_map_to_pdir_next_page(dev->obs.id, pdir, mr->npages,
						   list[mr->npages]);
		page = pvrdma_page_get(&dev->host, list[mr->npages]);
		err = PTR_ERR_OR_ZERO(page);
		if (!err)
			mr->pages[mr->npages++] = page;
	}
	dev->budget -= npages / 4;
	if (err == -EFAULT)
		trace_pvrdma_err_chunk(dev->obs.id, PVRDMA_OBJECT_MR, mr->obj.handle, pdir);
	return err;
}

u8 pvrdma_fast_reg_build(struct pvrdma_req *req, struct ib_reg_wr *wr)
{
	struct pvrdma_wq *wq = req->wq;
	struct pvrdma_dev *dev = wq->dev;
	const typeof(dev->batch->wqe.send.wr.fast_reg) *reg = &dev->batch->wqe.send.wr.fast_reg;
	struct pvrdma_mr *mr = pvrdma_fast_reg_find(wq, reg->rkey);
	u64 npages = pvrdma_span_pages(reg->iova_start, reg->length);
	int access;

	if (mr && (mr->invalidating ||
		   (mr->registering && (mr->disowned || mr->registering_on != wq))))
		return PVRDMA_WC_AGAIN;
	if (mr)
		pvrdma_fast_reg_settle(dev, mr);
	if (!mr || mr->valid)
		return pvrdma_refuse(&dev->obs, bad_key, PVRDMA_WC_LOC_PROT_ERR);
	access = pvrdma_mr_access_check(dev, reg->access_flags);
	if (access < 0)
		return PVRDMA_WC_LOC_QP_OP_ERR;
	if (reg->page_shift != PVRDMA_PAGE_SHIFT ||
	    reg->iova_start + reg->length <= reg->iova_start ||
	    npages > reg->page_list_len || reg->page_list_len > mr->hmr->npages) {
		trace_pvrdma_err_chunk(dev->obs.id, PVRDMA_OBJECT_MR, mr->obj.handle,
				       reg->page_list_len);
		return pvrdma_refuse(&dev->obs, bad_pages, PVRDMA_WC_LOC_LEN_ERR);
	}
	if (pvrdma_pages_get(dev, mr, reg->pl_pdir_dma, npages) ||
	    pvrdma_hmr_remap(mr->hmr, mr->pages, reg->iova_start, reg->length, reg->rkey)) {
		pvrdma_pages_put(dev, mr);
		return PVRDMA_WC_LOC_PROT_ERR;
	}

	mr->key_reused = mr->key == reg->rkey;
	mr->key = reg->rkey;
	mr->start = reg->iova_start;
	mr->length = reg->length;
	mr->access = access;
	mr->valid = true;
	mr->registering++;
	mr->registering_on = wq;
	req->mr = mr;
	/* Its completion is what makes a remote invalidation cheap; see below. */
	wr->wr.send_flags |= IB_SEND_SIGNALED;
	wr->mr = mr->hmr->mr;
	wr->key = mr->key;
	wr->access = access;
	return PVRDMA_WC_SUCCESS;
}

/* Soft-RoCE would invalidate an MR of any PD, so the lookup is the check. */
u8 pvrdma_local_inv_build(struct pvrdma_req *req, u32 key)
{
	struct pvrdma_mr *mr = pvrdma_fast_reg_find(req->wq, key);

	if (!mr || mr->key != key)
		return pvrdma_refuse(&req->wq->dev->obs, bad_key, PVRDMA_WC_LOC_PROT_ERR);
	if (mr->registering && mr->registering_on != req->wq)
		return PVRDMA_WC_AGAIN;
	mr->invalidating++;
	req->mr = mr;
	return PVRDMA_WC_SUCCESS;
}

void pvrdma_key_op_end(struct pvrdma_req *req, bool succeeded)
{
	struct pvrdma_dev *dev = req->wq->dev;
	struct pvrdma_mr *mr = req->mr;

	req->mr = NULL;
	dev->retry = true;
	if (req->opcode == PVRDMA_WR_FAST_REG_MR) {
		mr->registering--;
	} else {
		mr->invalidating--;
		if (succeeded)
			pvrdma_pages_put(dev, mr);
	}
	if (mr->destroyed)
		pvrdma_fast_reg_destroy(dev, mr);
	else
		pvrdma_fast_reg_settle(dev, mr);
}

/*
 * A receive of @qp says that its peer has invalidated @key. That proves the MR
 * invalid only if it came after the registration's last effect: Soft-RoCE lets
 * a peer invalidate an MR that is not yet valid, and repeats a registration
 * when it retries a send. One host CQ shows that order. Without the proof the
 * pages stay, until we have invalidated the MR ourselves.
 */
void pvrdma_remote_inv(struct pvrdma_qp *qp, u32 key)
{
	struct pvrdma_mr *mr = pvrdma_fast_reg_find(&qp->sq, key);

	if (!mr || !mr->valid || mr->key != key)
		return;
	if (mr->registering || mr->registering_on != &qp->sq || qp->srq || mr->key_reused)
		mr->disowned = true;
	else
		pvrdma_pages_put(qp->sq.dev, mr);
	pvrdma_fast_reg_settle(qp->sq.dev, mr);
}
