// SPDX-License-Identifier: GPL-2.0
/*
 * Regions are host MRs that are registered once, over pins of their own.
 *
 * A region that is too long for the page list needs larger pages; see layout.c. Huge pages in
 * both guest and host allow larger pages. A translating IOMMU also allows them, because it maps
 * the whole list to one aligned range. Padding at the front of the list then moves the region
 * to the offset that the guest's address requires.
 */
#include "backend/private.h"

/**
 * pvrdma_region_sure_bytes() - give the span of pages that can always be registered
 * @port: the port
 *
 * Context: any.
 * Return: the span in bytes.
 */
u64 pvrdma_region_sure_bytes(const struct pvrdma_port *port)
{
	return min(port->attrs.max_mr_size, (u64)port->max_entries << PAGE_SHIFT);
}

/**
 * pvrdma_region_most_bytes() - give the length that can be registered at best
 * @port: the port
 *
 * Context: any.
 * Return: the length in bytes.
 */
u64 pvrdma_region_most_bytes(const struct pvrdma_port *port)
{
	return min3(port->attrs.max_mr_size, (u64)port->max_entries << __fls(port->page_sizes),
		    (u64)PVRDMA_PDIR_MAX_PAGES << PAGE_SHIFT);
}

/* Builds a scatterlist of @pad bytes of padding (whole pages) and then @pins, and maps it. */
int pvrdma_region_dma_map(struct pvrdma_hmr *hmr, struct pvrdma_pins *pins, u64 pad)
{
	struct ib_device *ibdev = hmr->hpd->host->port->ibdev;
	u32 i, extra = pad >> PAGE_SHIFT;
	struct page **pages = pins->pages;
	int err;

	if (extra) {
		pages = kvmalloc_array(extra + pins->npages, sizeof(*pages), GFP_KERNEL_ACCOUNT);
		if (!pages)
			return -ENOMEM;
		for (i = 0; i < extra; i++)
			pages[i] = hmr->hpd->host->port->padding;
		memcpy(pages + extra, pins->pages, pins->npages * sizeof(*pages));
	}
	err = sg_alloc_table_from_pages_segment(&hmr->sgt, pages, extra + pins->npages,
						offset_in_page(hmr->start), pad + hmr->length,
						ib_dma_max_seg_size(ibdev), GFP_KERNEL_ACCOUNT);
	if (extra)
		kvfree(pages);
	err = err ?: ib_dma_map_sgtable_attrs(ibdev, &hmr->sgt, DMA_BIDIRECTIONAL, 0);
	if (err) {
		sg_free_table(&hmr->sgt);
		memset(&hmr->sgt, 0, sizeof(hmr->sgt));
	}
	return err;
}

/*
 * Gives the driver the mapped pages that follow the padding. Returns -E2BIG if their DMA
 * addresses do not allow @page_size.
 */
int pvrdma_region_describe(struct pvrdma_hmr *hmr, u64 pad, u64 page_size)
{
	struct scatterlist *sg;
	int i, nents, err = -E2BIG;

	for_each_sgtable_dma_sg(&hmr->sgt, sg, i)
		if (!pvrdma_dma_is_shared(hmr->hpd->host, sg_dma_address(sg)))
			return -EIO;

	/* Some drivers ignore an offset into the list, so the padding is cut off temporarily. */
	for (sg = hmr->sgt.sgl, nents = hmr->sgt.nents; pad >= sg_dma_len(sg); nents--) {
		pad -= sg_dma_len(sg);
		sg = sg_next(sg);
	}
	sg_dma_address(sg) += pad;
	sg_dma_len(sg) -= pad;
	if (pvrdma_layout_choose(sg, nents, hmr->start, hmr->length, page_size, hmr->entries))
		err = pvrdma_hmr_map(hmr, sg, nents, page_size);
	sg_dma_address(sg) -= pad;
	sg_dma_len(sg) += pad;
	return err;
}

static int pvrdma_region_map(struct pvrdma_hmr *hmr, struct pvrdma_pins *pins, u64 page_size)
{
	struct ib_device *ibdev = hmr->hpd->host->port->ibdev;
	u64 pad = pvrdma_layout_padding(hmr->start, page_size);
	int err;

	err = pvrdma_region_dma_map(hmr, pins, 0) ?: pvrdma_region_describe(hmr, 0, page_size);
	if (err != -E2BIG || !pad || ib_uses_virt_dma(ibdev) ||
	    !device_iommu_mapped(ibdev->dma_device))
		return err;
	ib_dma_unmap_sgtable_attrs(ibdev, &hmr->sgt, DMA_BIDIRECTIONAL, 0);
	sg_free_table(&hmr->sgt);
	return pvrdma_region_dma_map(hmr, pins, pad) ?: pvrdma_region_describe(hmr, pad, page_size);
}

static void pvrdma_region_trace(const struct pvrdma_pins *pins)
{
	u32 i, n;

	for (i = 0; trace_pvrdma_dma_map_page_enabled() && i < pins->npages; i += n) {
		n = pvrdma_pins_run(pins, i, pins->npages);
		trace_pvrdma_dma_map_page(pins->mem->obs->id, pins->iovas[i], n * PAGE_SIZE);
	}
}

/**
 * pvrdma_region_create() - register pinned pages under the guest's address
 * @hpd: the PD
 * @pins: exactly the pages that the range touches; the function takes them over even on failure
 * @start: the address that requests will use
 * @length: the range's length in bytes; not 0, and the range must not wrap
 * @access: IB_ACCESS_* flags
 * @name: for a loaded MR, the key whose low byte it keeps; otherwise NULL
 *
 * Context: waits for the host device, for up to four seconds.
 * Return: a valid MR, or an error pointer.
 */
struct pvrdma_hmr *pvrdma_region_create(struct pvrdma_hpd *hpd, struct pvrdma_pins *pins,
					u64 start, u64 length, int access, const u32 *name)
{
	struct pvrdma_port *port = hpd->host->port;
	u64 size = pvrdma_layout_least(start, length, port->page_sizes, port->max_entries);
	struct pvrdma_hmr *hmr = ERR_PTR(-E2BIG);
	int err;

	if (size)
		hmr = pvrdma_hmr_alloc(hpd, pvrdma_layout_entries(start, length, size), 0);
	err = PTR_ERR_OR_ZERO(hmr);
	if (err)
		goto release;
	if (name) {
		ib_update_fast_reg_key(hmr->mr, *name);
		WRITE_ONCE(hmr->key, hmr->mr->rkey);
		hmr->host_key = hmr->key;
	}
	hmr->start = start;
	hmr->length = length;
	hmr->access = access;
	err = pvrdma_region_map(hmr, pins, size);
	if (!err && port->quirks.invalidates_any)
		hmr->permanent = pvrdma_rxe_mr_protect(hmr->mr);
	err = err ?: pvrdma_reg_qp_register(hpd, hmr->mr, access);
	if (!err) {
		/* The list is needed only to unmap, and a software device has mapped nothing. */
		if (ib_uses_virt_dma(port->ibdev)) {
			sg_free_table(&hmr->sgt);
			hmr->sgt.sgl = NULL;
		}
		hmr->pins = pins;
		pvrdma_region_trace(pins);
		pvrdma_hmr_set_open(hmr, true);
		return hmr;
	}

	pvrdma_hmr_destroy(hmr);
release:
	if (err == -E2BIG)
		pvrdma_log(hpd->host->obs,
			   "cannot register %llu bytes: above %llu, %s needs huge pages in both guest and host, or a translating IOMMU\n",
			   length, pvrdma_region_sure_bytes(port), dev_name(&port->ibdev->dev));
	trace_pvrdma_dma_map_err(hpd->host->obs->id, pins->iovas[0], length, err);
	pvrdma_pins_release(pins);
	return ERR_PTR(err);
}
