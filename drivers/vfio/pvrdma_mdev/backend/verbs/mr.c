// SPDX-License-Identifier: GPL-2.0
/*
 * Host MRs.
 *
 * All host MRs are fast-registration MRs, because a kernel user can choose the address of no
 * other kind, and the MR must have the guest's address. A region is registered once; see
 * region.c. A guest's own fast-registration MR is remapped for each of its registration
 * requests, over pages from the module's page cache.
 *
 * The host driver trusts that an MR's length fits its page list. Callers size the list
 * from the same start and length that they pass here.
 */
#include <linux/sched/signal.h>

#include "backend/private.h"

/* Soft-RoCE keeps this many bytes for each entry of a page list, and no NIC keeps more. */
#define PVRDMA_MR_ENTRY_BYTES	16

static u64 pvrdma_hmr_bytes(const struct pvrdma_port *port, u32 entries)
{
	return port->quirks.mr_bytes + roundup_pow_of_two(entries) * PVRDMA_MR_ENTRY_BYTES;
}

/*
 * Tells whether the driver can allocate a flat page list, which is up to 4 MiB long. If memory
 * is short, the driver gives up early and logs a stack trace. So the module tries the
 * allocation first, quietly and with more retries. Success also leaves the block free for the
 * driver.
 */
static bool pvrdma_hmr_fits(struct pvrdma_port *port, u32 entries)
{
	unsigned int order = get_order(entries * PVRDMA_MR_ENTRY_BYTES);
	struct page *block;

	if (!port->quirks.flat_page_list || order <= PAGE_ALLOC_COSTLY_ORDER)
		return true;
	block = alloc_pages(GFP_KERNEL | __GFP_RETRY_MAYFAIL | __GFP_NOWARN, order);
	if (!block)
		return false;
	__free_pages(block, order);
	return true;
}

static bool pvrdma_key_is_taken(struct pvrdma_host *host, struct ib_mr *mr)
{
	return pvrdma_alias_is_taken(host->aliases, mr->rkey >> 8);
}

/*
 * Allocates small MRs until the driver offers a key index that is in no alias. An index that is
 * offered twice keeps its MR as a placeholder, for the reason given in control/number.c.
 */
static int pvrdma_keys_skip(struct pvrdma_host *host, u64 *tries)
{
	bool taken, keeps;
	struct ib_mr *mr;
	int err = 0;

	do {
		if (!--*tries || fatal_signal_pending(current) || pvrdma_host_has_leaked(host))
			return -ENOSPC;
		mr = pvrdma_pool_create(host, PVRDMA_RES_MR,
					ib_alloc_mr(host->relay.sender.pd, IB_MR_TYPE_MEM_REG, 1));
		if (IS_ERR(mr))
			return PTR_ERR(mr);
		taken = pvrdma_key_is_taken(host, mr);
		keeps = xa_load(&host->placeholders, mr->rkey >> 8);
		if (taken)
			err = xa_err(xa_store(&host->placeholders, mr->rkey >> 8,
					      keeps ? mr : xa_mk_value(0), GFP_KERNEL_ACCOUNT));
		if (err || !keeps)
			pvrdma_res_destroy(host, PVRDMA_RES_MR, mr);
		cond_resched();
	} while (taken && !err);
	return err;
}

/**
 * pvrdma_key_placeholders_destroy() - free the MRs that occupy the key indexes of aliases
 * @host: a host that is creating no MR
 *
 * Context: may sleep.
 */
void pvrdma_key_placeholders_destroy(struct pvrdma_host *host)
{
	unsigned long index;
	struct ib_mr *mr;

	xa_for_each(&host->placeholders, index, mr) {
		if (!xa_is_value(mr))
			pvrdma_res_destroy(host, PVRDMA_RES_MR, mr);
		cond_resched();
	}
	xa_destroy(&host->placeholders);
}

/*
 * Allocates an MR whose key index is in no alias. Saved keys could be placed so that the search
 * never ends, so the number of tries is limited.
 */
static struct ib_mr *pvrdma_mr_alloc(struct pvrdma_hpd *hpd, u32 entries)
{
	u64 tries = 4ULL * hpd->host->port->attrs.max_mr;
	struct ib_mr *mr;
	int err;

	do {
		mr = pvrdma_pool_create(hpd->host, PVRDMA_RES_MR,
					ib_alloc_mr(hpd->pd, IB_MR_TYPE_MEM_REG, entries));
		if (IS_ERR(mr) || !pvrdma_key_is_taken(hpd->host, mr))
			return mr;
		pvrdma_res_destroy(hpd->host, PVRDMA_RES_MR, mr);
		err = pvrdma_keys_skip(hpd->host, &tries);
	} while (!err);
	return ERR_PTR(err);
}

/* Allocates an MR whose key gives access to nothing yet, with room for @pages cached pages. */
struct pvrdma_hmr *pvrdma_hmr_alloc(struct pvrdma_hpd *hpd, u32 entries, u32 pages)
{
	struct pvrdma_host *host = hpd->host;
	struct pvrdma_hmr *hmr;
	int err;

	err = pvrdma_driver_reserve(host, pvrdma_hmr_bytes(host->port, entries));
	if (err)
		return ERR_PTR(err);

	err = -ENOMEM;
	hmr = kzalloc(struct_size(hmr, pages, pages), GFP_KERNEL_ACCOUNT);
	if (!hmr || !pvrdma_hmr_fits(host->port, entries))
		goto free;
	hmr->hpd = hpd;
	hmr->entries = entries;
	hmr->fast_reg = pages;
	INIT_LIST_HEAD(&hmr->unpublished);
	rwlock_init(&hmr->access_lock);
	hmr->mr = pvrdma_mr_alloc(hpd, entries);
	err = PTR_ERR_OR_ZERO(hmr->mr);
	if (err)
		goto free;
	hmr->key = hmr->mr->rkey;
	hmr->host_key = hmr->key;
	if (pages && host->port->quirks.copies_late)
		err = pvrdma_rxe_mr_check(host, hmr->mr);
	err = err ?: xa_insert(&host->port->mrs, hmr->key >> 8, hmr, GFP_KERNEL);
	if (!err)
		return hmr;

	pvrdma_res_destroy(host, PVRDMA_RES_MR, hmr->mr);
free:
	kfree(hmr);
	pvrdma_driver_unreserve(host, pvrdma_hmr_bytes(host->port, entries));
	return ERR_PTR(err);
}

/**
 * pvrdma_hmr_create() - make an MR whose key gives access to nothing yet
 * @hpd: its PD
 * @npages: how many pages it can hold; with 0 the MR is never valid, and only provides a key
 *
 * Context: may sleep.
 * Return: the MR, or an error pointer.
 */
struct pvrdma_hmr *pvrdma_hmr_create(struct pvrdma_hpd *hpd, u32 npages)
{
	return pvrdma_hmr_alloc(hpd, npages ?: 1, npages);
}

/* Gives the driver the page list for @hmr->start and @hmr->length. */
int pvrdma_hmr_map(struct pvrdma_hmr *hmr, struct scatterlist *sg, int nents, u64 page_size)
{
	int mapped = ib_map_mr_sg(hmr->mr, sg, nents, NULL, page_size);

	if (mapped != nents || hmr->mr->length != hmr->length)
		return mapped < 0 ? mapped : -EINVAL;
	hmr->mr->iova = hmr->start;
	pvrdma_hpd_allow_atomics(hmr->hpd, hmr->access);
	return 0;
}

/**
 * pvrdma_hmr_add_page() - pin a guest page as the next one of a fast-registration MR
 * @hmr: a closed and idle MR with room for another page
 * @iova: the page's guest address, unchecked
 *
 * Context: as pvrdma_page_get().
 * Return: 0 or a negative errno.
 */
int pvrdma_hmr_add_page(struct pvrdma_hmr *hmr, u64 iova)
{
	struct pvrdma_page *page = pvrdma_page_get(hmr->hpd->host, iova);

	if (IS_ERR(page))
		return PTR_ERR(page);
	hmr->pages[hmr->nr_pages++] = page;
	return 0;
}

/**
 * pvrdma_hmr_remap() - prepare an MR for IB_WR_REG_MR; this acts at once, not in queue order
 * @hmr: a closed and idle MR that holds exactly the pages that the range touches
 * @group: the caller's poll group
 * @start: the address that requests will use
 * @length: the range's length in bytes, not 0
 * @key: the low byte of its new key
 * @access: IB_ACCESS_* flags
 *
 * Context: under the poll group's lock.
 * Return: 0 or a negative errno.
 */
int pvrdma_hmr_remap(struct pvrdma_hmr *hmr, struct pvrdma_poll_group *group, u64 start,
		     u32 length, u8 key, int access)
{
	struct scatterlist *sg = group->scratch->sg;
	u32 i, offset = offset_in_page(start), left = length;

	lockdep_assert_held(group->lock);
	sg_init_table(sg, hmr->nr_pages);
	for (i = 0; i < hmr->nr_pages; i++, offset = 0) {
		sg_dma_address(&sg[i]) = hmr->pages[i]->dma + offset;
		sg_dma_len(&sg[i]) = min_t(u32, left, PAGE_SIZE - offset);
		left -= sg_dma_len(&sg[i]);
	}
	ib_update_fast_reg_key(hmr->mr, key);
	WRITE_ONCE(hmr->key, hmr->mr->rkey);
	hmr->start = start;
	hmr->length = length;
	hmr->access = access;
	return pvrdma_hmr_map(hmr, sg, hmr->nr_pages, PAGE_SIZE);
}

static void pvrdma_hmr_put_pages(struct pvrdma_hmr *hmr)
{
	while (hmr->nr_pages)
		pvrdma_page_put(hmr->hpd->host, hmr->pages[--hmr->nr_pages]);
}

/**
 * pvrdma_hmr_release_pages() - release the pages of an MR, unless a copy may still use them
 * @hmr: an MR that is closed, and invalid on the host
 *
 * Context: as pvrdma_page_put().
 * Return: true if the MR is now idle, and may be remapped.
 */
bool pvrdma_hmr_release_pages(struct pvrdma_hmr *hmr)
{
	if (hmr->nr_pages && hmr->hpd->host->port->quirks.copies_late &&
	    !pvrdma_rxe_mr_is_idle(hmr->mr))
		return false;
	pvrdma_hmr_put_pages(hmr);
	return true;
}

/* Emits the dma_unmap_page trace events that match a region's dma_map_page events. */
static void pvrdma_hmr_trace_unmap(const struct pvrdma_pins *pins)
{
	u32 i, n;

	for (i = 0; trace_pvrdma_dma_unmap_page_enabled() && i < pins->npages; i += n) {
		n = pvrdma_pins_run(pins, i, pins->npages);
		trace_pvrdma_dma_unmap_page(pins->mem->obs->id, pins->iovas[i], n * PAGE_SIZE);
	}
}

/**
 * pvrdma_hmr_destroy() - deregister an MR, and then release its pages
 * @hmr: an MR that no request is registering or invalidating
 *
 * Context: may sleep. Deregistration waits for the copies in progress.
 */
void pvrdma_hmr_destroy(struct pvrdma_hmr *hmr)
{
	struct pvrdma_host *host = hmr->hpd->host;

	pvrdma_hmr_set_open(hmr, false);
	/* pvrdma_hpd_publish() may be registering the MR, and holds this lock until it is done. */
	if (hmr->fast_reg && !pvrdma_hpd_is_published(hmr->hpd)) {
		mutex_lock(&hmr->hpd->reg_qp.lock);
		mutex_unlock(&hmr->hpd->reg_qp.lock);
	}
	xa_erase(&host->port->mrs, hmr->key >> 8);
	pvrdma_res_destroy(host, PVRDMA_RES_MR, hmr->mr);
	if (hmr->sgt.sgl && !pvrdma_host_has_leaked(host))
		ib_dma_unmap_sgtable_attrs(host->port->ibdev, &hmr->sgt, DMA_BIDIRECTIONAL, 0);
	sg_free_table(&hmr->sgt);
	if (hmr->pins)
		pvrdma_hmr_trace_unmap(hmr->pins);
	pvrdma_pins_release(hmr->pins);
	pvrdma_hmr_put_pages(hmr);
	pvrdma_driver_unreserve(host, pvrdma_hmr_bytes(host->port, hmr->entries));
	kfree_rcu(hmr, rcu);
}

static void pvrdma_hmr_destroy_work(struct pvrdma_deferred *deferred)
{
	pvrdma_hmr_destroy(container_of(deferred, struct pvrdma_hmr, deferred));
}

/**
 * pvrdma_hmr_destroy_later() - call pvrdma_hmr_destroy() from deferred work
 * @hmr: the MR
 *
 * Context: any.
 */
void pvrdma_hmr_destroy_later(struct pvrdma_hmr *hmr)
{
	pvrdma_defer(hmr->hpd->host, &hmr->deferred, pvrdma_hmr_destroy_work);
}
