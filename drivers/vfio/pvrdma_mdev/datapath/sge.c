// SPDX-License-Identifier: GPL-2.0
/*
 * From a guest's SGEs to the host's.
 *
 * Every key is looked up in the queue's own PD. The host PD's DMA key reaches
 * all host memory, so it appears only in SGEs that we make from pinned pages,
 * for a guest's DMA key. Such an SGE is split at page boundaries. If the host
 * queue has too few SGEs for that, it gets a region of its own, which is slow.
 */
#include <linux/sizes.h>

#include "datapath/internal.h"

/* Bounds the time for which one SGE can keep the data path pinning. */
#define PVRDMA_MAX_DMA_SGE	SZ_16M
/* Their regions are host MRs, which no limit of the guest's counts. */
#define PVRDMA_MAX_SGE_REGIONS	1024

/* The MR behind an SGE that is not empty, if it allows the access. */
struct pvrdma_mr *pvrdma_sge_find(struct pvrdma_wq *wq, const struct pvrdma_sge *sge, bool write)
{
	struct pvrdma_mr *mr = pvrdma_mr_find(wq, sge->lkey);

	if (!mr || !mr->valid || mr->key != sge->lkey ||
	    (write && !(mr->access & IB_ACCESS_LOCAL_WRITE)) ||
	    sge->addr < mr->start || sge->length > mr->length ||
	    sge->addr - mr->start > mr->length - sge->length)
		return NULL;
	return mr;
}

/* Likewise, and counts a refusal. */
struct pvrdma_mr *pvrdma_sge_mr(struct pvrdma_wq *wq, const struct pvrdma_sge *sge, bool write)
{
	return pvrdma_sge_find(wq, sge, write) ?: pvrdma_refuse(&wq->dev->obs, bad_key, NULL);
}

u64 pvrdma_sges_length(const struct pvrdma_batch *batch, u32 num_sge)
{
	u64 length = 0;

	while (num_sge)
		length += batch->sges[--num_sge].length;
	return length;
}

/* Checks the number and total length of the SGEs in dev->batch, and notes them. */
u8 pvrdma_sges_measure(struct pvrdma_req *req, u32 num_sge)
{
	struct pvrdma_dev *dev = req->wq->dev;
	u64 length;

	if (num_sge > req->wq->max_sge)
		return pvrdma_refuse(&dev->obs, bad_sge, PVRDMA_WC_LOC_QP_OP_ERR);
	length = pvrdma_sges_length(dev->batch, num_sge);
	if (length > PVRDMA_MAX_MSG_SIZE)
		return pvrdma_refuse(&dev->obs, bad_sge, PVRDMA_WC_LOC_LEN_ERR);
	req->nr_sges = num_sge;
	req->length = length;
	return PVRDMA_WC_SUCCESS;
}

/* Whether an SGE is empty or names guest memory by a DMA key of the queue's PD. */
bool pvrdma_sge_is_dma(struct pvrdma_wq *wq, const struct pvrdma_sge *sge, bool write)
{
	struct pvrdma_mr *mr;

	if (!sge->length)
		return true;
	mr = pvrdma_sge_mr(wq, sge, write);
	if (mr && mr->kind != PVRDMA_MR_DMA)
		return pvrdma_refuse(&wq->dev->obs, bad_key, false);
	return mr;
}

/* Each of these returns how many host SGEs it wrote, or a negative errno. */

static int pvrdma_sge_split(struct pvrdma_req *req, const struct pvrdma_sge *sge,
			    struct ib_sge *out)
{
	struct pvrdma_wq *wq = req->wq;
	u32 left = sge->length;
	u64 addr = sge->addr;
	int n;

	for (n = 0; left; n++) {
		struct pvrdma_page *page = pvrdma_page_get(&wq->dev->host, addr & PAGE_MASK);

		if (IS_ERR(page))
			return PTR_ERR(page);
		req->holds[req->nr_holds++].page = page;
		out[n].addr = page->dma + offset_in_page(addr);
		out[n].length = min_t(u32, left, PAGE_SIZE - offset_in_page(addr));
		out[n].lkey = wq->pd->hpd.pd->local_dma_lkey;
		addr += out[n].length;
		left -= out[n].length;
	}
	return n;
}

static int pvrdma_sge_register(struct pvrdma_req *req, const struct pvrdma_sge *sge,
			       struct ib_sge *out)
{
	struct pvrdma_dev *dev = req->wq->dev;
	struct pvrdma_hmr *region;
	struct pvrdma_pins *pins;

	if (sge->length > PVRDMA_MAX_DMA_SGE || dev->nr_sge_regions == PVRDMA_MAX_SGE_REGIONS ||
	    pvrdma_span_pages(sge->addr, sge->length) > pvrdma_region_max_pages(dev->host.port))
		return pvrdma_refuse(&dev->obs, over_limit, -E2BIG);

	/* This waits for the host device, so it is the last request of the pass. */
	dev->budget = 0;
	pins = pvrdma_pins_from_range(&dev->mem, sge->addr, sge->length);
	if (IS_ERR(pins))
		return PTR_ERR(pins);
	region = pvrdma_region_create(&req->wq->pd->hpd, pins, sge->addr, sge->length,
				      IB_ACCESS_LOCAL_WRITE);
	if (IS_ERR(region))
		return PTR_ERR(region);

	dev->nr_sge_regions++;
	req->region_holds |= BIT(req->nr_holds);
	req->holds[req->nr_holds++].region = region;
	*out = (struct ib_sge){ sge->addr, sge->length, region->mr->lkey };
	return 1;
}

/**
 * pvrdma_sges_map() - check and translate the SGEs in dev->batch
 * @req: their request; on any result it may hold things to release
 * @num_sge: how many the WQE claims to have
 * @write: whether the host will write to them
 * @max_host: how many the host takes, at most @req->wq->host_max_sge
 * @out: the host's SGEs
 * @nr_out: and their number
 *
 * Return: a completion status.
 */
u8 pvrdma_sges_map(struct pvrdma_req *req, u32 num_sge, bool write, u32 max_host,
		   struct ib_sge *out, int *nr_out)
{
	struct pvrdma_dev *dev = req->wq->dev;
	u8 status = pvrdma_sges_measure(req, num_sge);
	u32 i, used = 0;

	if (status)
		return status;
	if (num_sge > max_host)
		return pvrdma_refuse(&dev->obs, bad_sge, PVRDMA_WC_LOC_QP_OP_ERR);

	for (i = 0; i < num_sge; i++) {
		const struct pvrdma_sge *sge = &dev->batch->sges[i];
		u32 room = max_host - used - (num_sge - i - 1);
		struct pvrdma_mr *mr;
		int n = 1;

		/* Some NICs take a length of 0 for 2 GiB. */
		if (!sge->length)
			continue;
		mr = pvrdma_sge_mr(req->wq, sge, write);
		if (!mr)
			return PVRDMA_WC_LOC_PROT_ERR;

		if (mr->kind != PVRDMA_MR_DMA)
			out[used] = (struct ib_sge){ sge->addr, sge->length, sge->lkey };
		else if (pvrdma_span_pages(sge->addr, sge->length) <= room)
			n = pvrdma_sge_split(req, sge, &out[used]);
		else
			n = pvrdma_sge_register(req, sge, &out[used]);
		if (n < 0)
			return PVRDMA_WC_LOC_PROT_ERR;
		used += n;
	}
	dev->budget -= req->nr_holds / 4;
	*nr_out = used;
	return PVRDMA_WC_SUCCESS;
}

void pvrdma_sges_unmap(struct pvrdma_req *req)
{
	u32 i;

	for (i = 0; i < req->nr_holds; i++) {
		if (req->region_holds & BIT(i))
			pvrdma_hmr_destroy(req->holds[i].region);
		else
			pvrdma_page_put(&req->wq->dev->host, req->holds[i].page);
	}
	req->wq->dev->nr_sge_regions -= hweight32(req->region_holds);
	req->nr_holds = 0;
	req->region_holds = 0;
}
