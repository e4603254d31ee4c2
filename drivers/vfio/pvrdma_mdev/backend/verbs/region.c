// SPDX-License-Identifier: GPL-2.0
/*
 * Host MRs over guest pages.
 *
 * All are fast-registration MRs, the only kind that a kernel user can give an
 * address of its choosing: the guest's. A region is registered once, here, and
 * owns its pins. A guest's own fast-registration MR is remapped for each of its
 * requests, over pages of the cache.
 *
 * The host driver trusts that an MR's length fits its page list. Callers size
 * the list from the same start and length that they pass here.
 */
#include "backend/backend.h"

/* Soft-RoCE keeps this much for each page, in one allocation. */
#define PVRDMA_MR_ENTRY_BYTES	16

u32 pvrdma_region_max_pages(const struct pvrdma_port *port)
{
	/* Soft-RoCE reports 512 but takes any size. */
	if (port->ibdev->ops.driver_id == RDMA_DRIVER_RXE)
		return PVRDMA_PDIR_MAX_PAGES;
	return min_t(u32, port->ibdev->attrs.max_fast_reg_page_list_len,
		     PVRDMA_PDIR_MAX_PAGES);
}

static u64 pvrdma_hmr_bytes(u32 npages)
{
	return roundup_pow_of_two(npages) * PVRDMA_MR_ENTRY_BYTES;
}

/*
 * Soft-RoCE's page array is physically contiguous and up to 4 MiB long. If it
 * cannot be had, the driver gives up early and logs a stack trace. Ask first,
 * quietly and with more patience; success also leaves the block free for it.
 */
static bool pvrdma_hmr_fits(struct pvrdma_port *port, u32 npages)
{
	unsigned int order = get_order(pvrdma_hmr_bytes(npages));
	struct page *block;

	if (port->ibdev->ops.driver_id != RDMA_DRIVER_RXE ||
	    order <= PAGE_ALLOC_COSTLY_ORDER)
		return true;
	block = alloc_pages(GFP_KERNEL | __GFP_RETRY_MAYFAIL | __GFP_NOWARN, order);
	if (!block)
		return false;
	__free_pages(block, order);
	return true;
}

/* An MR for up to @npages, whose key gives access to nothing yet. */
struct pvrdma_hmr *pvrdma_hmr_create(struct pvrdma_hpd *hpd, u32 npages)
{
	struct pvrdma_host *host = hpd->host;
	struct pvrdma_hmr *hmr;
	int err;

	err = pvrdma_host_reserve(host, pvrdma_hmr_bytes(npages));
	if (err)
		return ERR_PTR(err);

	err = -ENOMEM;
	hmr = kzalloc(sizeof(*hmr), GFP_KERNEL_ACCOUNT);
	if (!hmr || !pvrdma_hmr_fits(host->port, npages))
		goto free;
	hmr->hpd = hpd;
	hmr->npages = npages;
	hmr->mr = ib_alloc_mr(hpd->pd, IB_MR_TYPE_MEM_REG, npages);
	err = PTR_ERR_OR_ZERO(hmr->mr);
	if (err)
		goto free;
	err = xa_insert(&host->port->key_owner, hmr->mr->rkey >> 8, hpd, GFP_KERNEL);
	if (err)
		goto deregister;
	return hmr;

deregister:
	ib_dereg_mr(hmr->mr);
free:
	kfree(hmr);
	pvrdma_host_unreserve(host, pvrdma_hmr_bytes(npages));
	return ERR_PTR(err);
}

static int pvrdma_hmr_map(struct pvrdma_hmr *hmr, struct scatterlist *sg,
			  int nents, u64 start, u64 length)
{
	int mapped = ib_map_mr_sg(hmr->mr, sg, nents, NULL, PAGE_SIZE);

	if (mapped != nents || hmr->mr->length != length)
		return mapped < 0 ? mapped : -EINVAL;
	hmr->mr->iova = start;
	return 0;
}

static void pvrdma_region_trace(const struct pvrdma_pins *pins, bool mapped)
{
	u32 i, n, id = pins->mem->obs->id;

	if (!trace_pvrdma_dma_map_page_enabled() && !trace_pvrdma_dma_unmap_page_enabled())
		return;
	for (i = 0; i < pins->npages; i += n) {
		n = pvrdma_pins_run(pins, i, pins->npages);
		if (mapped)
			trace_pvrdma_dma_map_page(id, pins->iovas[i], n * PAGE_SIZE);
		else
			trace_pvrdma_dma_unmap_page(id, pins->iovas[i], n * PAGE_SIZE);
	}
}

/**
 * pvrdma_region_create() - register pinned pages under the guest's address
 * @hpd: the PD
 * @pins: exactly the pages that the range touches; ours even on failure
 * @start: the address that requests will use
 * @length: not 0, and not wrapping
 * @access: IB_ACCESS_* flags
 *
 * Context: waits for the host device, for a bounded time.
 * Return: a valid MR, or an error pointer.
 */
struct pvrdma_hmr *pvrdma_region_create(struct pvrdma_hpd *hpd,
					struct pvrdma_pins *pins, u64 start,
					u64 length, int access)
{
	struct ib_device *ibdev = hpd->host->port->ibdev;
	struct pvrdma_hmr *hmr;
	int err;

	hmr = pvrdma_hmr_create(hpd, pins->npages);
	err = PTR_ERR_OR_ZERO(hmr);
	if (err)
		goto release;
	err = sg_alloc_table_from_pages_segment(&hmr->sgt, pins->pages, pins->npages,
						offset_in_page(start), length,
						ib_dma_max_seg_size(ibdev),
						GFP_KERNEL_ACCOUNT);
	if (!err)
		err = ib_dma_map_sgtable_attrs(ibdev, &hmr->sgt, DMA_BIDIRECTIONAL, 0);
	if (err) {
		sg_free_table(&hmr->sgt);
		memset(&hmr->sgt, 0, sizeof(hmr->sgt));
		goto destroy;
	}
	err = pvrdma_hmr_map(hmr, hmr->sgt.sgl, hmr->sgt.nents, start, length);
	if (!err)
		err = pvrdma_registrar_register(hpd, hmr->mr, access);
	if (err)
		goto destroy;

	hmr->pins = pins;
	pvrdma_region_trace(pins, true);
	return hmr;

destroy:
	pvrdma_hmr_destroy(hmr);
release:
	trace_pvrdma_dma_map_err(hpd->host->obs->id, pins->iovas[0], length, err);
	pvrdma_pins_release(pins);
	return ERR_PTR(err);
}

/* Prepares an invalid MR for IB_WR_REG_MR. This acts at once, not in queue order. */
int pvrdma_hmr_remap(struct pvrdma_hmr *hmr, struct pvrdma_page **pages,
		     u64 start, u32 length, u32 key)
{
	struct scatterlist *sg = hmr->hpd->host->fast_reg_sg;
	u32 i, npages = pvrdma_span_pages(start, length);
	u32 offset = offset_in_page(start), left = length;

	sg_init_table(sg, npages);
	for (i = 0; i < npages; i++, offset = 0) {
		sg_dma_address(&sg[i]) = pages[i]->dma + offset;
		sg_dma_len(&sg[i]) = min_t(u32, left, PAGE_SIZE - offset);
		left -= sg_dma_len(&sg[i]);
	}
	ib_update_fast_reg_key(hmr->mr, key);
	return pvrdma_hmr_map(hmr, sg, npages, start, length);
}

/* Deregistration waits for copies in progress, so the pages can go after it. */
void pvrdma_hmr_destroy(struct pvrdma_hmr *hmr)
{
	struct pvrdma_host *host = hmr->hpd->host;

	xa_erase(&host->port->key_owner, hmr->mr->rkey >> 8);
	ib_dereg_mr(hmr->mr);
	if (hmr->sgt.sgl) {
		ib_dma_unmap_sgtable_attrs(host->port->ibdev, &hmr->sgt,
					   DMA_BIDIRECTIONAL, 0);
		sg_free_table(&hmr->sgt);
	}
	if (hmr->pins) {
		pvrdma_region_trace(hmr->pins, false);
		pvrdma_pins_release(hmr->pins);
	}
	pvrdma_host_unreserve(host, pvrdma_hmr_bytes(hmr->npages));
	kfree(hmr);
}
