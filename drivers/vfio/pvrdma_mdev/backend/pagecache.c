// SPDX-License-Identifier: GPL-2.0
/*
 * A cache of single guest pages, which are pinned and mapped on demand.
 *
 * A guest kernel names memory by DMA address in each request, and mostly names the same pages
 * again. A pin costs a page-table walk under a mutex of the VFIO container, so the last
 * PVRDMA_CACHE_PAGES pages stay pinned after their use.
 */
#include "backend/private.h"

/* The most pages that the cache keeps pinned although no request uses them. */
#define PVRDMA_CACHE_PAGES	4096

static void pvrdma_page_evict(struct pvrdma_host *host, struct pvrdma_page *page)
{
	lockdep_assert_held(&host->page_lock);
	list_del(&page->idle);
	WRITE_ONCE(host->nr_idle_pages, host->nr_idle_pages - 1);
	xa_erase(&host->pages, page->iova >> PAGE_SHIFT);
	if (!pvrdma_host_has_leaked(host))
		ib_dma_unmap_page(host->port->ibdev, page->dma, PAGE_SIZE, DMA_BIDIRECTIONAL);
	trace_pvrdma_dma_unmap_page(host->obs->id, page->iova, PAGE_SIZE);
	pvrdma_mem_unpin(host->mem, page->iova, 1, &page->page);
	pvrdma_mem_unreserve(host->mem, 1);
	pvrdma_dec(host->obs, cached_pages);
	kfree(page);
}

static struct pvrdma_page *pvrdma_page_oldest(struct pvrdma_host *host)
{
	return list_first_entry_or_null(&host->idle_pages, struct pvrdma_page, idle);
}

/**
 * pvrdma_pages_trim() - unpin the pages that have been idle for a while
 * @host: the host
 * @age: the least idle time in jiffies; 0 unpins every idle page
 *
 * Context: may sleep.
 */
void pvrdma_pages_trim(struct pvrdma_host *host, unsigned long age)
{
	struct pvrdma_page *page;

	mutex_lock(&host->page_lock);
	while ((page = pvrdma_page_oldest(host)) && time_after_eq(jiffies, page->idle_since + age))
		pvrdma_page_evict(host, page);
	mutex_unlock(&host->page_lock);
}

static void __pvrdma_pages_make_room(struct pvrdma_host *host, u32 npages, unsigned int flags)
{
	while (host->nr_idle_pages && pvrdma_mem_is_tight(host->mem, npages, flags))
		pvrdma_page_evict(host, pvrdma_page_oldest(host));
}

/**
 * pvrdma_pages_make_room() - unpin idle pages that could make a pin exceed a limit
 * @host: the host
 * @npages: how many pages are about to be pinned
 * @flags: PVRDMA_PIN_*
 *
 * Context: may sleep.
 */
void pvrdma_pages_make_room(struct pvrdma_host *host, u32 npages, unsigned int flags)
{
	mutex_lock(&host->page_lock);
	__pvrdma_pages_make_room(host, npages, flags);
	mutex_unlock(&host->page_lock);
}

static struct pvrdma_page *pvrdma_page_add(struct pvrdma_host *host, u64 iova)
{
	struct ib_device *ibdev = host->port->ibdev;
	struct pvrdma_page *page;
	int err;

	__pvrdma_pages_make_room(host, 1, 0);
	err = pvrdma_mem_reserve(host->mem, 1, 0);
	if (err)
		return ERR_PTR(err);

	page = kzalloc(sizeof(*page), GFP_KERNEL_ACCOUNT);
	err = page ? pvrdma_mem_pin(host->mem, iova, 1, &page->page, PVRDMA_PIN_NOWAIT) :
		     -ENOMEM;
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
	err = !pvrdma_dma_is_shared(host, page->dma) ? -EIO :
	      xa_insert(&host->pages, iova >> PAGE_SHIFT, page, GFP_KERNEL_ACCOUNT);
	if (err)
		goto unmap;

	trace_pvrdma_dma_map_page(host->obs->id, iova, PAGE_SIZE);
	pvrdma_inc(host->obs, cached_pages);
	return page;

unmap:
	ib_dma_unmap_page(ibdev, page->dma, PAGE_SIZE, DMA_BIDIRECTIONAL);
unpin:
	pvrdma_mem_unpin(host->mem, iova, 1, NULL);
free:
	kfree(page);
	pvrdma_mem_unreserve(host->mem, 1);
	return ERR_PTR(err);
}

/**
 * pvrdma_page_get() - take a reference to a guest page, and pin the page if necessary
 * @host: an open host
 * @iova: the page's guest address, unchecked; the pin rejects an unaligned address
 *
 * Context: takes VFIO's container mutex on a miss, but waits for nothing else.
 * Return: the page, or an error pointer; see pvrdma_pin_may_pass().
 */
struct pvrdma_page *pvrdma_page_get(struct pvrdma_host *host, u64 iova)
{
	struct pvrdma_page *page;

	mutex_lock(&host->page_lock);
	page = xa_load(&host->pages, iova >> PAGE_SHIFT);
	if (!page || page->iova != iova) {
		page = pvrdma_page_add(host, iova);
	} else if (!page->users++) {
		list_del(&page->idle);
		WRITE_ONCE(host->nr_idle_pages, host->nr_idle_pages - 1);
	}
	mutex_unlock(&host->page_lock);
	return page;
}

/**
 * pvrdma_page_put() - undo pvrdma_page_get()
 * @host: the host
 * @page: the page
 *
 * Context: as pvrdma_page_get().
 */
void pvrdma_page_put(struct pvrdma_host *host, struct pvrdma_page *page)
{
	mutex_lock(&host->page_lock);
	if (!--page->users) {
		page->idle_since = jiffies;
		list_add_tail(&page->idle, &host->idle_pages);
		WRITE_ONCE(host->nr_idle_pages, host->nr_idle_pages + 1);
	}
	if (host->nr_idle_pages > PVRDMA_CACHE_PAGES)
		pvrdma_page_evict(host, pvrdma_page_oldest(host));
	mutex_unlock(&host->page_lock);
}

/**
 * pvrdma_pages_revoke() - unpin the idle pages of a range
 * @host: the host
 * @first: the range's first address
 * @last: the range's last address
 *
 * Context: may sleep.
 * Return: false if a page of the range is still in use.
 */
bool pvrdma_pages_revoke(struct pvrdma_host *host, u64 first, u64 last)
{
	struct pvrdma_page *page;
	unsigned long pfn;

	mutex_lock(&host->page_lock);
	xa_for_each_range(&host->pages, pfn, page, first >> PAGE_SHIFT, last >> PAGE_SHIFT) {
		if (page->users)
			break;
		pvrdma_page_evict(host, page);
	}
	mutex_unlock(&host->page_lock);
	return !page;
}

/**
 * pvrdma_pages_mark_dirty() - mark every cached page in the dirty log
 * @host: the host
 *
 * Context: may sleep.
 */
void pvrdma_pages_mark_dirty(struct pvrdma_host *host)
{
	struct pvrdma_page *page;
	unsigned long pfn;

	mutex_lock(&host->page_lock);
	xa_for_each(&host->pages, pfn, page) {
		pvrdma_dirty_mark(host->mem, page->iova, 1);
		cond_resched();
	}
	mutex_unlock(&host->page_lock);
}
