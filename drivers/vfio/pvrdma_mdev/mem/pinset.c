// SPDX-License-Identifier: GPL-2.0
/*
 * Sets of pinned pages. A set holds the pages of a ring or of a memory region.
 *
 * A page directory is copied once, and only the copy is used. A set is pinned whole or not at
 * all, and stays on a list so that an unmap notice can find it.
 *
 * A large set stays pinned for a second after its release, since programs often register the
 * same buffer again. The set still counts against the limits, and is unpinned as soon as a
 * limit is nearly reached.
 */
#include <linux/highmem.h>
#include <linux/sched/signal.h>
#include <linux/slab.h>
#include <linux/vfio.h>
#include <linux/vmalloc.h>

#include "mem/mem.h"

#define PVRDMA_LINGER_MS	1000
/* How many released sets are compared with a new one. */
#define PVRDMA_LINGER_TRIES	16

static_assert(PVRDMA_FEW_PAGES <= VFIO_PIN_PAGES_MAX_ENTRIES, "one call pins a run");

/**
 * pvrdma_pins_run() - count the pages of a set that are consecutive in the guest
 * @pins: the set
 * @first: the index at which the run begins
 * @end: the index at which the run ends at the latest
 *
 * A run never crosses a multiple of PVRDMA_FEW_PAGES in the set. Pinning from the front and
 * unpinning from the back thus use identical ranges, which iommufd requires.
 *
 * Context: any.
 * Return: the run's length, from 1 to the number of pages that VFIO pins at once.
 */
u32 pvrdma_pins_run(const struct pvrdma_pins *pins, u32 first, u32 end)
{
	u32 n = 1;

	while (first + n < end && (first + n) % PVRDMA_FEW_PAGES &&
	       pins->iovas[first + n] == pins->iovas[first] + n * PAGE_SIZE)
		n++;
	return n;
}

/**
 * pvrdma_pins_mark_dirty() - mark a part of a set in the dirty log
 * @pins: the set
 * @first: the index of the first page
 * @end: the index after the last page
 *
 * Context: does not sleep.
 */
void pvrdma_pins_mark_dirty(const struct pvrdma_pins *pins, u32 first, u32 end)
{
	u32 n;

	for (; pvrdma_mem_is_logged(pins->mem) && first < end; first += n) {
		n = pvrdma_pins_run(pins, first, end);
		pvrdma_dirty_mark(pins->mem, pins->iovas[first], n);
	}
}

/* Unpins up to PVRDMA_FEW_PAGES pages at the end of a set. Returns whether no page is left. */
static bool pvrdma_pins_shrink(struct pvrdma_pins *pins)
{
	u32 i, n, keep = pins->npages ? round_down(pins->npages - 1, PVRDMA_FEW_PAGES) : 0;

	for (i = keep; i < pins->npages; i += n) {
		n = pvrdma_pins_run(pins, i, pins->npages);
		pvrdma_mem_unpin(pins->mem, pins->iovas[i], n, &pins->pages[i]);
	}
	pvrdma_mem_unreserve(pins->mem, pins->npages - keep);
	pins->npages = keep;
	return !keep;
}

static void pvrdma_pins_free(struct pvrdma_pins *pins)
{
	kvfree(pins->pages);
	kvfree(pins->iovas);
	kfree(pins);
}

/*
 * Disposes of a set that is on no list, and whose first @pinned pages are pinned. A small set
 * is freed now, and a large set joins the released list.
 */
static void pvrdma_pins_drop(struct pvrdma_pins *pins, u32 pinned)
{
	struct pvrdma_mem *mem = pins->mem;

	pvrdma_mem_unreserve(mem, pins->npages - pinned);
	pins->npages = pinned;
	if (pinned <= PVRDMA_FEW_PAGES) {
		pvrdma_pins_shrink(pins);
		pvrdma_pins_free(pins);
		return;
	}
	pins->due = ktime_add_ms(ktime_get(), PVRDMA_LINGER_MS);
	spin_lock(&mem->lock);
	list_add_tail(&pins->link, &mem->released);
	spin_unlock(&mem->lock);
	mem->wake(mem);
}

/*
 * Unpins a few pages of the oldest released set, if that set is due by @now. Returns the time
 * at which the set is due, or KTIME_MAX if there is no released set.
 */
static ktime_t pvrdma_pins_reap_due(struct pvrdma_mem *mem, ktime_t now)
{
	struct pvrdma_pins *pins;
	ktime_t due;

	mutex_lock(&mem->reap_lock);
	spin_lock(&mem->lock);
	pins = list_first_entry_or_null(&mem->released, struct pvrdma_pins, link);
	spin_unlock(&mem->lock);
	due = pins ? pins->due : KTIME_MAX;
	if (pins && due <= now && pvrdma_pins_shrink(pins)) {
		spin_lock(&mem->lock);
		list_del(&pins->link);
		spin_unlock(&mem->lock);
		pvrdma_pins_free(pins);
	}
	mutex_unlock(&mem->reap_lock);
	return due;
}

/* Unpins a few pages of the oldest released set, due or not. Returns false if there is none. */
static bool pvrdma_pins_reap_some(struct pvrdma_mem *mem)
{
	return pvrdma_pins_reap_due(mem, KTIME_MAX) != KTIME_MAX;
}

/**
 * pvrdma_pins_expire() - unpin a few pages of the sets that were released a while ago
 * @mem: the guest's memory
 *
 * Context: may sleep.
 * Return: when to call again, which may have passed, or KTIME_MAX.
 */
ktime_t pvrdma_pins_expire(struct pvrdma_mem *mem)
{
	if (pvrdma_mem_is_tight(mem, PVRDMA_FEW_PAGES, PVRDMA_PIN_USER))
		return pvrdma_pins_reap_some(mem) ? 0 : KTIME_MAX;
	return pvrdma_pins_reap_due(mem, ktime_get());
}

/**
 * pvrdma_pins_reap() - unpin every set that has been released
 * @mem: the guest's memory
 *
 * Context: may sleep for seconds.
 */
void pvrdma_pins_reap(struct pvrdma_mem *mem)
{
	while (pvrdma_pins_reap_some(mem))
		cond_resched();
}

static struct pvrdma_pins *pvrdma_pins_alloc(struct pvrdma_mem *mem, u32 npages,
					     unsigned int flags)
{
	struct pvrdma_pins *pins;
	int err;

	/* Sets that the guest has released must not count against its limits. */
	while (pvrdma_mem_is_tight(mem, npages, flags) && pvrdma_pins_reap_some(mem))
		cond_resched();
	err = pvrdma_mem_reserve(mem, npages, flags);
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
		pvrdma_pins_drop(pins, 0);
		return ERR_PTR(-ENOMEM);
	}
	return pins;
}

/* Takes over the pins of a recently released set that has the same addresses, if there is one. */
static bool pvrdma_pins_adopt(struct pvrdma_pins *pins)
{
	struct pvrdma_pins *old, *found = NULL;
	struct pvrdma_mem *mem = pins->mem;
	int tries = PVRDMA_LINGER_TRIES;

	if (pins->npages <= PVRDMA_FEW_PAGES)
		return false;
	/* Under this mutex, sets can join the list but neither leave it nor shrink. */
	mutex_lock(&mem->reap_lock);
	spin_lock(&mem->lock);
	list_for_each_entry_reverse(old, &mem->released, link) {
		spin_unlock(&mem->lock);
		if (old->npages == pins->npages &&
		    !memcmp(old->iovas, pins->iovas, pins->npages * sizeof(*pins->iovas)))
			found = old;
		spin_lock(&mem->lock);
		if (found || !--tries)
			break;
	}
	if (found)
		list_del(&found->link);
	spin_unlock(&mem->lock);
	mutex_unlock(&mem->reap_lock);
	if (!found)
		return false;

	swap(pins->pages, found->pages);
	pvrdma_mem_unreserve(mem, found->npages);
	pvrdma_pins_free(found);
	return true;
}

/* Pins a set whose addresses are filled in, and lists it. On failure the set is dropped. */
static struct pvrdma_pins *pvrdma_pins_commit(struct pvrdma_pins *pins, unsigned int flags)
{
	struct pvrdma_mem *mem = pins->mem;
	u32 i, n;
	int err;

	for (i = pvrdma_pins_adopt(pins) ? pins->npages : 0; i < pins->npages; i += n) {
		n = pvrdma_pins_run(pins, i, pins->npages);
		err = fatal_signal_pending(current) ? -EINTR :
		      pvrdma_mem_pin(mem, pins->iovas[i], n, &pins->pages[i], flags);
		if (err) {
			pvrdma_pins_drop(pins, i);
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

	err = pvrdma_mem_pin(mem, table, 1, &page, 0);
	if (err)
		return err;
	memcpy_from_page((char *)entries, page, 0, count * sizeof(*entries));
	pvrdma_mem_unpin(mem, table, 1, NULL);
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

/* The runs must list exactly the pages of the set. */
static int pvrdma_runs_read(struct pvrdma_pins *pins, const struct pvrdma_run *run, u32 count)
{
	u32 i, done = 0;

	for (; count; count--, run++) {
		if (!run->npages || run->npages > pins->npages - done || run->reserved)
			return -EINVAL;
		for (i = 0; i < run->npages; i++)
			pins->iovas[done++] = run->iova + (u64)i * PAGE_SIZE;
	}
	return done == pins->npages ? 0 : -EINVAL;
}

/**
 * pvrdma_pins_from_list() - pin the first pages of a page directory, or saved runs
 * @mem: the guest's memory
 * @list: where the pages' addresses are
 * @npages: the number of pages, unchecked
 * @object: the kind of object that the pages are for
 *
 * Context: may sleep for seconds.
 * Return: the set, or an error pointer.
 */
struct pvrdma_pins *pvrdma_pins_from_list(struct pvrdma_mem *mem,
					  const struct pvrdma_page_list *list, u32 npages,
					  enum pvrdma_object object)
{
	struct pvrdma_pins *pins;
	u32 i, id = mem->obs->id;
	int err;

	if (!npages || npages > PVRDMA_PDIR_MAX_PAGES) {
		trace_pvrdma_err_chunk(id, object, 0, npages);
		return pvrdma_refuse(mem->obs, bad_pages, ERR_PTR(-EINVAL));
	}
	pins = pvrdma_pins_alloc(mem, npages, list->flags);
	if (IS_ERR(pins))
		return pins;

	trace_pvrdma_map_to_pdir(id, list->pdir, npages, object == PVRDMA_OBJECT_MR ?
				 PVRDMA_USE_MR : PVRDMA_USE_RING);
	err = list->runs ? pvrdma_runs_read(pins, list->runs, list->nr_runs) :
			   pvrdma_pdir_read(pins, list->pdir);
	if (err) {
		pvrdma_pins_drop(pins, 0);
		pins = ERR_PTR(err);
	} else {
		for (i = 0; trace_pvrdma_map_to_pdir_next_page_enabled() && i < npages; i++)
			trace_pvrdma_map_to_pdir_next_page(id, list->pdir, i, pins->iovas[i]);
		pins = pvrdma_pins_commit(pins, list->flags);
	}
	if (pins == ERR_PTR(-EFAULT))
		trace_pvrdma_err_chunk(id, object, 0, list->pdir);
	return pins;
}

/**
 * pvrdma_pins_from_range() - pin the pages under a range of guest addresses
 * @mem: the guest's memory
 * @iova: the range's first address, unchecked
 * @length: the range's length in bytes, not 0
 *
 * Context: may sleep for seconds.
 * Return: the set, or an error pointer.
 */
struct pvrdma_pins *pvrdma_pins_from_range(struct pvrdma_mem *mem, u64 iova, u32 length)
{
	struct pvrdma_pins *pins;
	u32 i;

	if (iova + length < iova)
		return pvrdma_refuse(mem->obs, bad_address, ERR_PTR(-EFAULT));

	pins = pvrdma_pins_alloc(mem, pvrdma_span_pages(iova, length), 0);
	if (IS_ERR(pins))
		return pins;
	for (i = 0; i < pins->npages; i++)
		pins->iovas[i] = (iova & PAGE_MASK) + i * PAGE_SIZE;
	return pvrdma_pins_commit(pins, 0);
}

/**
 * pvrdma_pins_release() - give up a set
 * @pins: the set, NULL or an error pointer
 *
 * A small set is unpinned now. A large one waits for pvrdma_pins_expire().
 *
 * Context: may sleep.
 */
void pvrdma_pins_release(struct pvrdma_pins *pins)
{
	if (IS_ERR_OR_NULL(pins))
		return;
	if (pins->vaddr)
		vunmap(pins->vaddr);
	pvrdma_pins_mark_dirty(pins, 0, pins->npages);

	spin_lock(&pins->mem->lock);
	list_del(&pins->link);
	spin_unlock(&pins->mem->lock);
	pvrdma_pins_drop(pins, pins->npages);
}

/**
 * pvrdma_hint_pin() - pin pages that a load will probably ask for
 * @mem: the guest's memory
 * @list: the pages, unchecked
 * @npages: their number, unchecked
 *
 * The set is kept as a released one, so it gives way to a limit or an unmap notice. Adoption
 * searches from the list's end, where it thus finds the hints in the order of their arrival.
 *
 * Context: may sleep for seconds.
 * Return: false if the pages were not pinned.
 */
bool pvrdma_hint_pin(struct pvrdma_mem *mem, const struct pvrdma_page_list *list, u32 npages)
{
	struct pvrdma_pins *pins;

	/* The load reserves a set's pages once more before it adopts them. */
	if (npages <= PVRDMA_FEW_PAGES || npages > PVRDMA_PDIR_MAX_PAGES ||
	    pvrdma_mem_is_tight(mem, 2 * npages, PVRDMA_PIN_USER))
		return false;
	pins = pvrdma_pins_from_list(mem, list, npages, PVRDMA_OBJECT_MR);
	if (IS_ERR(pins))
		return false;
	pins->due = KTIME_MAX - 1;
	mutex_lock(&mem->reap_lock);
	spin_lock(&mem->lock);
	list_move(&pins->link, &mem->released);
	spin_unlock(&mem->lock);
	mutex_unlock(&mem->reap_lock);
	return true;
}

/**
 * pvrdma_hints_drop() - have the hints that a load has not adopted unpinned soon
 * @mem: the guest's memory
 *
 * Context: may sleep.
 */
void pvrdma_hints_drop(struct pvrdma_mem *mem)
{
	struct pvrdma_pins *pins;

	mutex_lock(&mem->reap_lock);
	spin_lock(&mem->lock);
	list_for_each_entry(pins, &mem->released, link)
		pins->due = 0;
	spin_unlock(&mem->lock);
	mutex_unlock(&mem->reap_lock);
	mem->wake(mem);
}

/**
 * pvrdma_pins_vmap() - map a new set for the CPU, or release it
 * @pins: the set; an error pointer passes through
 *
 * Context: may sleep.
 * Return: @pins, or an error pointer.
 */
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

/**
 * pvrdma_pins_within() - tell whether any set has a page in a range
 * @mem: the guest's memory
 * @first: the range's first address
 * @last: the range's last address
 *
 * Context: may sleep. The caller ensures that no set is added or released meanwhile.
 * Return: true if a set in use has such a page.
 */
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
