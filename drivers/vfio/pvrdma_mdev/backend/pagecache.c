// SPDX-License-Identifier: GPL-2.0
/*
 * Single guest pages, pinned and mapped on demand.
 *
 * Guest kernels name memory by DMA address in each request, and mostly the same
 * pages again. A pin costs a page-table walk under a mutex of the VFIO
 * container, so the last PVRDMA_CACHE_PAGES stay pinned after their use.
 */
#include "backend/backend.h"

#define PVRDMA_PAGE_LIFETIME	(2 * HZ)

static void pvrdma_page_evict(struct pvrdma_host *host, struct pvrdma_page *page)
{
	list_del(&page->idle);
	host->nr_idle_pages--;
	xa_erase(&host->pages, page->iova >> PAGE_SHIFT);
	ib_dma_unmap_page(host->port->ibdev, page->dma, PAGE_SIZE, DMA_BIDIRECTIONAL);
	trace_pvrdma_dma_unmap_page(host->obs->id, page->iova, PAGE_SIZE);
	pvrdma_mem_unpin(host->mem, page->iova, 1);
	pvrdma_mem_unreserve(host->mem, 1);
	pvrdma_dec(host->obs, cached_pages);
	kfree(page);
}

/* Unpins all but the @keep most recently used of the idle pages. */
void pvrdma_pages_trim(struct pvrdma_host *host, u32 keep)
{
	while (host->nr_idle_pages > keep)
		pvrdma_page_evict(host, list_first_entry(&host->idle_pages,
							 struct pvrdma_page, idle));
}

/* Unpins the pages that have been idle for a while. */
void pvrdma_pages_expire(struct pvrdma_host *host)
{
	struct pvrdma_page *page;

	while ((page = list_first_entry_or_null(&host->idle_pages, struct pvrdma_page, idle)) &&
	       time_after(jiffies, page->idle_since + PVRDMA_PAGE_LIFETIME))
		pvrdma_page_evict(host, page);
}

static struct pvrdma_page *pvrdma_page_add(struct pvrdma_host *host, u64 iova)
{
	struct ib_device *ibdev = host->port->ibdev;
	struct pvrdma_page *page;
	int err;

	/* Idle pages never make a request exceed the limit. */
	if (host->nr_idle_pages && READ_ONCE(host->mem->pins) >= READ_ONCE(host->mem->max_pins))
		pvrdma_pages_trim(host, host->nr_idle_pages - 1);
	err = pvrdma_mem_reserve(host->mem, 1);
	if (err)
		return ERR_PTR(err);

	page = kzalloc(sizeof(*page), GFP_KERNEL_ACCOUNT);
	err = page ? pvrdma_mem_pin(host->mem, iova, 1, &page->page) : -ENOMEM;
	if (err)
		goto free;
	page->iova = iova;
	page->users = 1;
	page->dma = ib_dma_map_page(ibdev, page->page, 0, PAGE_SIZE, DMA_BIDIRECTIONAL);
	if (ib_dma_mapping_error(ibdev, page->dma)) {
		err = -EIO;
		trace_pvrdma_dma_map_err(host->obs->id, iova, PAGE_SIZE, err);
		goto unpin;
	}
	err = xa_insert(&host->pages, iova >> PAGE_SHIFT, page, GFP_KERNEL_ACCOUNT);
	if (err)
		goto unmap;

	trace_pvrdma_dma_map_page(host->obs->id, iova, PAGE_SIZE);
	pvrdma_inc(host->obs, cached_pages);
	return page;

unmap:
	ib_dma_unmap_page(ibdev, page->dma, PAGE_SIZE, DMA_BIDIRECTIONAL);
unpin:
	pvrdma_mem_unpin(host->mem, iova, 1);
free:
	kfree(page);
	pvrdma_mem_unreserve(host->mem, 1);
	return ERR_PTR(err);
}

/* @iova may be any value from the guest. An unaligned one fails in the pin. */
struct pvrdma_page *pvrdma_page_get(struct pvrdma_host *host, u64 iova)
{
	struct pvrdma_page *page = xa_load(&host->pages, iova >> PAGE_SHIFT);

	if (!page || page->iova != iova)
		return pvrdma_page_add(host, iova);
	if (!page->users++) {
		list_del(&page->idle);
		host->nr_idle_pages--;
	}
	return page;
}

void pvrdma_page_put(struct pvrdma_host *host, struct pvrdma_page *page)
{
	if (--page->users)
		return;
	page->idle_since = jiffies;
	list_add_tail(&page->idle, &host->idle_pages);
	host->nr_idle_pages++;
	pvrdma_pages_trim(host, PVRDMA_CACHE_PAGES);
}

/* Unpins the idle pages of a range. Returns false if some are in use. */
bool pvrdma_pages_revoke(struct pvrdma_host *host, u64 first, u64 last)
{
	struct pvrdma_page *page;
	unsigned long pfn;

	xa_for_each_range(&host->pages, pfn, page, first >> PAGE_SHIFT, last >> PAGE_SHIFT) {
		if (page->users)
			return false;
		pvrdma_page_evict(host, page);
	}
	return true;
}
