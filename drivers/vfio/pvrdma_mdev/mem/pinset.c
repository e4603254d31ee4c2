// SPDX-License-Identifier: GPL-2.0
/*
 * Sets of pinned pages: those of a ring or a memory region.
 *
 * A page directory is copied once, and only the copy is used. A set is pinned
 * whole or not at all, and stays listed so that an unmap notice can find it.
 */
#include <linux/highmem.h>
#include <linux/slab.h>
#include <linux/vfio.h>
#include <linux/vmalloc.h>

#include "mem/mem.h"

/* Unpinning more takes too long for a thread that holds the VMM's global lock. */
#define PVRDMA_UNPIN_AT_ONCE	512

/* How many pages from @first on, and before @end, are consecutive in the guest. */
u32 pvrdma_pins_run(const struct pvrdma_pins *pins, u32 first, u32 end)
{
	u32 n = 1;

	while (first + n < end && n < VFIO_PIN_PAGES_MAX_ENTRIES &&
	       pins->iovas[first + n] == pins->iovas[first] + n * PAGE_SIZE)
		n++;
	return n;
}

/* Frees a set whose first @pinned pages are pinned. */
static void pvrdma_pins_free(struct pvrdma_pins *pins, u32 pinned)
{
	u32 i, n;

	for (i = 0; i < pinned; i += n) {
		n = pvrdma_pins_run(pins, i, pinned);
		pvrdma_mem_unpin(pins->mem, pins->iovas[i], n);
		cond_resched();
	}
	pvrdma_mem_unreserve(pins->mem, pins->npages);
	kvfree(pins->pages);
	kvfree(pins->iovas);
	kfree(pins);
}

static struct pvrdma_pins *pvrdma_pins_alloc(struct pvrdma_mem *mem, u32 npages)
{
	struct pvrdma_pins *pins;
	int err;

	err = pvrdma_mem_reserve(mem, npages);
	if (err)
		return ERR_PTR(err);

	pins = kzalloc(sizeof(*pins), GFP_KERNEL_ACCOUNT);
	if (!pins) {
		pvrdma_mem_unreserve(mem, npages);
		return ERR_PTR(-ENOMEM);
	}
	pins->mem = mem;
	pins->npages = npages;
	pins->iovas = kvmalloc_array(npages, sizeof(*pins->iovas), GFP_KERNEL_ACCOUNT);
	pins->pages = kvmalloc_array(npages, sizeof(*pins->pages), GFP_KERNEL_ACCOUNT);
	if (!pins->iovas || !pins->pages) {
		pvrdma_pins_free(pins, 0);
		return ERR_PTR(-ENOMEM);
	}
	return pins;
}

/* Pins and lists a set whose addresses are filled in, or frees it. */
static struct pvrdma_pins *pvrdma_pins_commit(struct pvrdma_pins *pins)
{
	struct pvrdma_mem *mem = pins->mem;
	u32 i, n;
	int err;

	for (i = 0; i < pins->npages; i += n) {
		n = pvrdma_pins_run(pins, i, pins->npages);
		err = pvrdma_mem_pin(mem, pins->iovas[i], n, &pins->pages[i]);
		if (err) {
			pvrdma_pins_free(pins, i);
			return ERR_PTR(err);
		}
		cond_resched();
	}
	spin_lock(&mem->lock);
	list_add(&pins->link, &mem->sets);
	spin_unlock(&mem->lock);
	return pins;
}

static int pvrdma_table_read(struct pvrdma_mem *mem, u64 table, u64 *entries,
			     u32 count)
{
	struct page *page;
	int err;

	err = pvrdma_mem_pin(mem, table, 1, &page);
	if (err)
		return err;
	memcpy_from_page((char *)entries, page, 0, count * sizeof(*entries));
	pvrdma_mem_unpin(mem, table, 1);
	return 0;
}

static int pvrdma_pdir_read(struct pvrdma_pins *pins, u64 pdir)
{
	u32 ntables = DIV_ROUND_UP(pins->npages, PVRDMA_TABLE_ENTRIES);
	u64 *tables;
	int err;
	u32 i;

	tables = kmalloc_array(ntables, sizeof(*tables), GFP_KERNEL_ACCOUNT);
	if (!tables)
		return -ENOMEM;

	err = pvrdma_table_read(pins->mem, pdir, tables, ntables);
	for (i = 0; !err && i < ntables; i++) {
		u32 first = i * PVRDMA_TABLE_ENTRIES;

		err = pvrdma_table_read(pins->mem, tables[i], &pins->iovas[first],
					min_t(u32, pins->npages - first,
					      PVRDMA_TABLE_ENTRIES));
	}
	kfree(tables);
	return err;
}

/**
 * pvrdma_pins_from_pdir() - pin the first pages of a page directory
 * @mem: the guest's memory
 * @pdir: the directory's address, unchecked
 * @npages: unchecked too
 * @object: what the pages are for
 *
 * Return: the set, or an error pointer.
 */
struct pvrdma_pins *pvrdma_pins_from_pdir(struct pvrdma_mem *mem, u64 pdir,
					  u32 npages, enum pvrdma_object object)
{
	struct pvrdma_pins *pins;
	u32 i, id = mem->obs->id;
	int err;

	if (!npages || npages > PVRDMA_PDIR_MAX_PAGES) {
		trace_pvrdma_err_chunk(id, object, 0, npages);
		return pvrdma_refuse(mem->obs, bad_pages, ERR_PTR(-EINVAL));
	}
	pins = pvrdma_pins_alloc(mem, npages);
	if (IS_ERR(pins))
		return pins;

	trace_pvrdma_map_to_pdir(id, pdir, npages, object == PVRDMA_OBJECT_MR ?
				 PVRDMA_USE_MR : PVRDMA_USE_RING);
	err = pvrdma_pdir_read(pins, pdir);
	if (err) {
		pvrdma_pins_free(pins, 0);
		pins = ERR_PTR(err);
	} else {
		for (i = 0; trace_pvrdma_map_to_pdir_next_page_enabled() && i < npages; i++)
			trace_pvrdma_map_to_pdir_next_page(id, pdir, i, pins->iovas[i]);
		pins = pvrdma_pins_commit(pins);
	}
	if (pins == ERR_PTR(-EFAULT))
		trace_pvrdma_err_chunk(id, object, 0, pdir);
	return pins;
}

/* Pins the pages under a range of guest addresses; @length is not 0. */
struct pvrdma_pins *pvrdma_pins_from_range(struct pvrdma_mem *mem, u64 iova,
					   u32 length)
{
	struct pvrdma_pins *pins;
	u32 i;

	if (iova + length < iova)
		return pvrdma_refuse(mem->obs, bad_address, ERR_PTR(-EFAULT));

	pins = pvrdma_pins_alloc(mem, pvrdma_span_pages(iova, length));
	if (IS_ERR(pins))
		return pins;
	for (i = 0; i < pins->npages; i++)
		pins->iovas[i] = (iova & PAGE_MASK) + i * PAGE_SIZE;
	return pvrdma_pins_commit(pins);
}

/* Maps a new set for the CPU, or releases it. An error pointer passes through. */
struct pvrdma_pins *pvrdma_pins_vmap(struct pvrdma_pins *pins)
{
	if (IS_ERR(pins))
		return pins;

	pins->vaddr = vmap(pins->pages, pins->npages, VM_MAP, PAGE_KERNEL);
	if (pins->vaddr)
		return pins;
	pvrdma_pins_release(pins);
	return ERR_PTR(-ENOMEM);
}

/* Unpins a small set now. A large one waits for pvrdma_pins_reap(). */
void pvrdma_pins_release(struct pvrdma_pins *pins)
{
	bool later;

	if (IS_ERR_OR_NULL(pins))
		return;
	if (pins->vaddr)
		vunmap(pins->vaddr);

	later = pins->npages > PVRDMA_UNPIN_AT_ONCE;
	spin_lock(&pins->mem->lock);
	list_del(&pins->link);
	if (later)
		list_add_tail(&pins->link, &pins->mem->released);
	spin_unlock(&pins->mem->lock);
	if (!later)
		pvrdma_pins_free(pins, pins->npages);
}

/* Whether released sets wait. The answer can be stale. */
bool pvrdma_pins_to_reap(struct pvrdma_mem *mem)
{
	return !list_empty(&mem->released);
}

/* Unpins every set that has been released, and waits for a thread that is doing so. */
void pvrdma_pins_reap(struct pvrdma_mem *mem)
{
	struct pvrdma_pins *pins, *next;
	LIST_HEAD(released);

	mutex_lock(&mem->reap_lock);
	spin_lock(&mem->lock);
	list_splice_init(&mem->released, &released);
	spin_unlock(&mem->lock);
	list_for_each_entry_safe(pins, next, &released, link)
		pvrdma_pins_free(pins, pins->npages);
	mutex_unlock(&mem->reap_lock);
}

/* Unpins one released set, for a thread that has more urgent work between two. */
void pvrdma_pins_reap_oldest(struct pvrdma_mem *mem)
{
	struct pvrdma_pins *pins;

	mutex_lock(&mem->reap_lock);
	spin_lock(&mem->lock);
	pins = list_first_entry_or_null(&mem->released, struct pvrdma_pins, link);
	if (pins)
		list_del(&pins->link);
	spin_unlock(&mem->lock);
	if (pins)
		pvrdma_pins_free(pins, pins->npages);
	mutex_unlock(&mem->reap_lock);
}

/* Whether any set has a page in a range. The caller keeps sets from changing. */
bool pvrdma_pins_within(struct pvrdma_mem *mem, u64 first, u64 last)
{
	struct pvrdma_pins *pins;
	u32 i;

	list_for_each_entry(pins, &mem->sets, link) {
		for (i = 0; i < pins->npages; i++)
			if (pins->iovas[i] >= (first & PAGE_MASK) && pins->iovas[i] <= last)
				return true;
		cond_resched();
	}
	return false;
}
