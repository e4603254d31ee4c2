// SPDX-License-Identifier: GPL-2.0
/*
 * Pinning through VFIO, within the mdev's limit.
 *
 * A caller reserves pins before it allocates anything that grows with their
 * number. The pin is also the bounds check: VFIO knows only the addresses that
 * the VMM mapped as guest RAM.
 *
 * Two limits apply: the mdev's own, and the VMM's RLIMIT_MEMLOCK. The last part of each limit
 * is a reserve for the guest's kernel. User programs may not take the reserve, so that the
 * guest's storage keeps working.
 */
#include <linux/cred.h>
#include <linux/iommu.h>
#include <linux/sched/mm.h>
#include <linux/sched/signal.h>

#include "compat/vfio.h"
#include "mem/mem.h"

/* The reserve is a sixteenth of a limit, and at most this many pages. */
#define PVRDMA_MAX_RESERVE	4096UL
#define PVRDMA_MEMLOCK_BACKOFF	(5 * HZ)
#define PVRDMA_MEMLOCK_BURST	5
#define PVRDMA_LEAVING_WINDOW	(5 * HZ)
#define PVRDMA_LEAVING_REPEATS	6U

static_assert(PAGE_SIZE == PVRDMA_PAGE_SIZE, "the host must use 4 KiB pages");

/**
 * pvrdma_mem_open() - begin to pin for a VMM
 * @mem: the guest's memory, with its vdev, obs and wake fields set
 *
 * Context: a thread of that VMM.
 */
void pvrdma_mem_open(struct pvrdma_mem *mem)
{
	memset_after(mem, 0, abandoned);
	if (!ns_capable_noaudit(&init_user_ns, CAP_IPC_LOCK)) {
		mem->task = get_task_struct(current->group_leader);
		mem->user = get_uid(current_user());
		mem->mm = current->mm;
		mmgrab(mem->mm);
	}
	spin_lock_init(&mem->lock);
	spin_lock_init(&mem->log_lock);
	mutex_init(&mem->reap_lock);
	INIT_LIST_HEAD(&mem->sets);
	INIT_LIST_HEAD(&mem->released);
}

/**
 * pvrdma_mem_close() - let go of the VMM
 * @mem: the guest's memory, with nothing pinned
 *
 * Context: may sleep.
 */
void pvrdma_mem_close(struct pvrdma_mem *mem)
{
	if (!mem->task)
		return;
	mmdrop(mem->mm);
	free_uid(mem->user);
	put_task_struct(mem->task);
}

static unsigned long pvrdma_share_of(unsigned long limit, unsigned int flags)
{
	return flags & PVRDMA_PIN_USER ? limit - min(limit / 16, PVRDMA_MAX_RESERVE) : limit;
}

static unsigned long pvrdma_mem_locked(struct pvrdma_mem *mem)
{
	return mem->task ? pvrdma_vfio_locked(mem->vdev, mem->mm, mem->user) : 0;
}

static bool pvrdma_memlock_allows(struct pvrdma_mem *mem, u32 npages, unsigned int flags)
{
	return !mem->task || pvrdma_mem_locked(mem) + npages <=
	       pvrdma_share_of(task_rlimit(mem->task, RLIMIT_MEMLOCK) >> PAGE_SHIFT, flags);
}

/**
 * pvrdma_mem_is_tight() - tell whether more pins might exceed either limit
 * @mem: the guest's memory
 * @npages: the number of pages to pin
 * @flags: PVRDMA_PIN_*
 *
 * Context: any. The answer can be stale.
 * Return: true if the caller should first drop the pins that it can spare.
 */
bool pvrdma_mem_is_tight(struct pvrdma_mem *mem, u32 npages, unsigned int flags)
{
	return READ_ONCE(mem->pins) + npages > pvrdma_share_of(READ_ONCE(mem->max_pins), flags) ||
	       !pvrdma_memlock_allows(mem, npages, flags);
}

/**
 * pvrdma_mem_reserve() - count pages against the mdev's limit
 * @mem: the guest's memory
 * @npages: the number of pages
 * @flags: PVRDMA_PIN_*
 *
 * Context: does not sleep.
 * Return: 0 or -EDQUOT.
 */
int pvrdma_mem_reserve(struct pvrdma_mem *mem, u32 npages, unsigned int flags)
{
	bool fits;

	spin_lock(&mem->lock);
	fits = mem->pins + npages <= pvrdma_share_of(READ_ONCE(mem->max_pins), flags);
	if (fits)
		WRITE_ONCE(mem->pins, mem->pins + npages);
	spin_unlock(&mem->lock);

	if (fits)
		return 0;
	/*
	 * A pass cannot wait for released pages to be unpinned, so request that before its
	 * retry.
	 */
	mem->wake(mem);
	return pvrdma_refuse(mem->obs, over_limit, -EDQUOT);
}

/**
 * pvrdma_mem_unreserve() - undo pvrdma_mem_reserve()
 * @mem: the guest's memory
 * @npages: the number of pages
 *
 * Context: does not sleep.
 */
void pvrdma_mem_unreserve(struct pvrdma_mem *mem, u32 npages)
{
	spin_lock(&mem->lock);
	WRITE_ONCE(mem->pins, mem->pins - npages);
	spin_unlock(&mem->lock);
}

/**
 * pvrdma_mem_leaving() - note that the VMM is unmapping a range
 * @mem: the guest's memory
 * @first: the range's first address
 * @last: the range's last address
 *
 * VFIO repeats its unmap notice while the range holds pins, and hits a BUG_ON after ten
 * repeats. VFIO never says when the unmap has finished, so a guest that pins again at once
 * could drive it to the BUG_ON. Each repeat therefore doubles the time for which new pins in
 * the range wait, up to a second.
 *
 * Context: does not sleep.
 * Return: false if the notice has been repeated too often, and the device must stop.
 */
bool pvrdma_mem_leaving(struct pvrdma_mem *mem, u64 first, u64 last)
{
	bool patient;

	spin_lock(&mem->lock);
	if (first == mem->leaving_first && last == mem->leaving_last &&
	    time_before(jiffies, mem->leaving_time + PVRDMA_LEAVING_WINDOW))
		mem->leaving_repeats = min(mem->leaving_repeats + 1, PVRDMA_LEAVING_REPEATS);
	else
		mem->leaving_repeats = 0;
	mem->leaving_first = first;
	mem->leaving_last = last;
	mem->leaving_time = jiffies;
	patient = mem->leaving_repeats < PVRDMA_LEAVING_REPEATS;
	spin_unlock(&mem->lock);
	return patient;
}

static int pvrdma_mem_await_unmap(struct pvrdma_mem *mem, u64 first, u64 last, unsigned int flags)
{
	unsigned long now = jiffies, until;
	bool wait;

	spin_lock(&mem->lock);
	until = mem->leaving_time + msecs_to_jiffies(16 << mem->leaving_repeats);
	wait = first <= mem->leaving_last && last >= mem->leaving_first &&
	       time_in_range(now, mem->leaving_time, until);
	spin_unlock(&mem->lock);

	if (wait && (flags & PVRDMA_PIN_NOWAIT))
		return -EAGAIN;
	if (wait)
		schedule_timeout_uninterruptible(until - now);
	return 0;
}

/*
 * Tells whether to stop asking VFIO for pins for a while. VFIO logs each refusal for
 * RLIMIT_MEMLOCK with no rate limit. The module's own check usually refuses first, but if VFIO
 * refuses several times in a row, the module backs off. @refused records a new refusal.
 */
static bool pvrdma_mem_backs_off(struct pvrdma_mem *mem, bool refused)
{
	bool burst;

	spin_lock(&mem->lock);
	if (!time_in_range(jiffies, mem->memlock_time, mem->memlock_time + PVRDMA_MEMLOCK_BACKOFF))
		mem->memlock_refusals = 0;
	if (refused) {
		mem->memlock_refusals++;
		mem->memlock_time = jiffies;
	}
	burst = mem->memlock_refusals >= PVRDMA_MEMLOCK_BURST;
	spin_unlock(&mem->lock);
	return burst;
}

static int pvrdma_mem_pin_failed(struct pvrdma_mem *mem, u64 iova, u32 npages, int err)
{
	trace_pvrdma_dma_map_err(mem->obs->id, iova, (u64)npages << PAGE_SHIFT, err);
	/* The VMM has mapped the page, but the kernel refuses a long-term pin of it. */
	if (err == -EFAULT)
		pvrdma_log(mem->obs,
			   "cannot pin guest memory; if it is a shared mapping of a file on disk, use memfd or huge pages instead\n");
	if (err != -ENOMEM)
		return pvrdma_refuse(mem->obs, bad_address, -EFAULT);

	pvrdma_log(mem->obs, "cannot pin guest memory; raise the VMM's memlock limit\n");
	return pvrdma_refuse(mem->obs, over_limit, err);
}

/**
 * pvrdma_mem_pin() - pin consecutive guest pages, all or none
 * @mem: the guest's memory
 * @iova: the first page's guest address, unchecked
 * @npages: the number of pages, at most VFIO_PIN_PAGES_MAX_ENTRIES
 * @pages: receives the pages
 * @flags: PVRDMA_PIN_*
 *
 * Context: takes VFIO's container mutex and the VMM's mmap_lock. Without
 * PVRDMA_PIN_NOWAIT it sleeps for up to a second while the VMM unmaps the range.
 * Return: 0, -EFAULT if the range is not writable guest RAM, -ENOMEM or -EAGAIN.
 */
int pvrdma_mem_pin(struct pvrdma_mem *mem, u64 iova, u32 npages, struct page **pages,
		   unsigned int flags)
{
	u64 last = iova + ((u64)npages << PAGE_SHIFT) - 1;
	unsigned long locked;
	int err;
	u32 i;

	if (!PAGE_ALIGNED(iova) || last < iova || last == U64_MAX)
		return pvrdma_mem_pin_failed(mem, iova, npages, -EINVAL);
	if (!pvrdma_memlock_allows(mem, npages, 0) || pvrdma_mem_backs_off(mem, false))
		return pvrdma_mem_pin_failed(mem, iova, npages, -ENOMEM);
	err = pvrdma_mem_await_unmap(mem, iova, last, flags);
	if (err)
		return err;

	locked = pvrdma_mem_locked(mem);
	err = vfio_pin_pages(mem->vdev, iova, npages, IOMMU_READ | IOMMU_WRITE, pages);
	if (err == -ENOMEM)
		pvrdma_mem_backs_off(mem, true);
	if (err < 0)
		return pvrdma_mem_pin_failed(mem, iova, npages, err);

	/* Pages that were already pinned are not charged again, so the charge is known only now. */
	err = pvrdma_mem_locked(mem) > locked && !pvrdma_memlock_allows(mem, 0, flags) ?
	      -ENOMEM : 0;
	/* The VMM also maps the BARs of other devices, which are not RAM. */
	for (i = 0; i < npages; i++)
		if (PageReserved(pages[i]))
			err = -EPERM;
	if (err) {
		vfio_unpin_pages(mem->vdev, iova, npages);
		return pvrdma_mem_pin_failed(mem, iova, npages, err);
	}
	pvrdma_add(mem->obs, pinned_pages, npages);
	return 0;
}

/**
 * pvrdma_mem_unpin() - undo pvrdma_mem_pin()
 * @mem: the guest's memory
 * @iova: the first page's address
 * @npages: the number of pages
 * @pages: the pages if the host device was given them, or else NULL
 *
 * VFIO must always get its pins back. If the host device could not be stopped, the module first
 * takes its own reference to each page, so that the page is never reused.
 *
 * Context: takes VFIO's container mutex.
 */
void pvrdma_mem_unpin(struct pvrdma_mem *mem, u64 iova, u32 npages, struct page **pages)
{
	u32 i;

	for (i = 0; pages && READ_ONCE(mem->abandoned) && i < npages; i++)
		get_page(pages[i]);
	pvrdma_dirty_mark(mem, iova, npages);
	vfio_unpin_pages(mem->vdev, iova, npages);
	pvrdma_sub(mem->obs, pinned_pages, npages);
}
