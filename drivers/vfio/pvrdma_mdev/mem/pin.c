// SPDX-License-Identifier: GPL-2.0
/*
 * Pinning through VFIO, within the mdev's limit.
 *
 * A caller reserves pins before it allocates anything that grows with their
 * number. The pin is also the bounds check: VFIO knows only the addresses that
 * the VMM mapped as guest RAM.
 */
#include <linux/delay.h>
#include <linux/iommu.h>
#include <linux/vfio.h>

#include "mem/mem.h"

#define PVRDMA_MEMLOCK_BACKOFF	(5 * HZ)
#define PVRDMA_MEMLOCK_BURST	5
#define PVRDMA_LEAVING_WINDOW	(5 * HZ)
#define PVRDMA_LEAVING_REPEATS	6U

static_assert(PAGE_SIZE == PVRDMA_PAGE_SIZE, "the host must use 4 KiB pages");

void pvrdma_mem_init(struct pvrdma_mem *mem, struct vfio_device *vdev,
		     struct pvrdma_obs *obs)
{
	memset(mem, 0, sizeof(*mem));
	mem->vdev = vdev;
	mem->obs = obs;
	mem->memlock_pins = ULONG_MAX;
	spin_lock_init(&mem->lock);
	mutex_init(&mem->reap_lock);
	INIT_LIST_HEAD(&mem->sets);
	INIT_LIST_HEAD(&mem->released);
}

/*
 * VFIO logs each refusal by RLIMIT_MEMLOCK, with no rate limit. For a while
 * after one we refuse what cannot fit ourselves, and after a burst, every pin.
 */
static bool pvrdma_mem_backs_off(const struct pvrdma_mem *mem)
{
	return time_in_range(jiffies, mem->memlock_time,
			     mem->memlock_time + PVRDMA_MEMLOCK_BACKOFF);
}

/* Whether @npages more would exceed our limit, or the memlock limit as last seen. */
static bool pvrdma_mem_is_tight(struct pvrdma_mem *mem, u32 npages)
{
	bool tight;

	spin_lock(&mem->lock);
	tight = mem->pins + npages > min(READ_ONCE(mem->max_pins), mem->memlock_pins);
	spin_unlock(&mem->lock);
	return tight;
}

int pvrdma_mem_reserve(struct pvrdma_mem *mem, u32 npages)
{
	unsigned long limit = READ_ONCE(mem->max_pins);
	bool fits;

	/* What the guest has released must not count against it. */
	if (pvrdma_mem_is_tight(mem, npages))
		pvrdma_pins_reap(mem);

	spin_lock(&mem->lock);
	if (pvrdma_mem_backs_off(mem))
		limit = min(limit, mem->memlock_pins);
	fits = mem->pins + npages <= limit;
	if (fits)
		mem->pins += npages;
	spin_unlock(&mem->lock);

	return fits ? 0 : pvrdma_refuse(mem->obs, over_limit, -EDQUOT);
}

void pvrdma_mem_unreserve(struct pvrdma_mem *mem, u32 npages)
{
	spin_lock(&mem->lock);
	mem->pins -= npages;
	spin_unlock(&mem->lock);
}

/**
 * pvrdma_mem_leaving() - note that the VMM is unmapping a range
 * @mem: the guest's memory
 * @first: the range's first address
 * @last: and its last
 *
 * VFIO repeats its notice while the range holds pins, and hits a BUG_ON after
 * ten repeats. It never says when it has finished, so a guest that pins again
 * at once could drive it there. Each repeat therefore doubles the time for
 * which new pins in the range wait, up to a second.
 *
 * Return: false if even that has not helped, and the device must stop.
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

static void pvrdma_mem_await_unmap(struct pvrdma_mem *mem, u64 first, u64 last)
{
	unsigned long now = jiffies, until;
	bool wait;

	spin_lock(&mem->lock);
	until = mem->leaving_time + msecs_to_jiffies(16 << mem->leaving_repeats);
	wait = first <= mem->leaving_last && last >= mem->leaving_first &&
	       time_in_range(now, mem->leaving_time, until);
	spin_unlock(&mem->lock);

	if (wait)
		schedule_timeout_uninterruptible(until - now);
}

static int pvrdma_mem_pin_failed(struct pvrdma_mem *mem, u64 iova, u32 npages,
				 int err)
{
	trace_pvrdma_dma_map_err(mem->obs->id, iova, (u64)npages << PAGE_SHIFT, err);
	/* The VMM has mapped the page, but the kernel will not pin it for long. */
	if (err == -EFAULT)
		pvrdma_log(mem->obs,
			   "cannot pin guest memory; if it is a shared mapping of a file on disk, use memfd or huge pages instead\n");
	if (err != -ENOMEM)
		return pvrdma_refuse(mem->obs, bad_address, -EFAULT);

	spin_lock(&mem->lock);
	mem->memlock_refusals = pvrdma_mem_backs_off(mem) ? mem->memlock_refusals + 1 : 1;
	mem->memlock_pins = mem->pins - 1;
	mem->memlock_time = jiffies;
	spin_unlock(&mem->lock);
	pvrdma_log(mem->obs, "cannot pin guest memory; raise the VMM's memlock limit\n");
	return pvrdma_refuse(mem->obs, over_limit, err);
}

/**
 * pvrdma_mem_pin() - pin consecutive guest pages, all or none
 * @mem: the guest's memory
 * @iova: any value from the guest
 * @npages: at most VFIO_PIN_PAGES_MAX_ENTRIES
 * @pages: receives them
 *
 * Return: 0, -EFAULT if that is not writable guest RAM, or -ENOMEM.
 */
int pvrdma_mem_pin(struct pvrdma_mem *mem, u64 iova, u32 npages,
		   struct page **pages)
{
	u64 last = iova + ((u64)npages << PAGE_SHIFT) - 1;
	int ret;
	u32 i;

	if (!PAGE_ALIGNED(iova) || last < iova || last == U64_MAX)
		return pvrdma_mem_pin_failed(mem, iova, npages, -EINVAL);

	/* A stale answer costs one pin or one log line. */
	if (data_race(mem->memlock_refusals >= PVRDMA_MEMLOCK_BURST && pvrdma_mem_backs_off(mem)))
		return pvrdma_refuse(mem->obs, over_limit, -ENOMEM);

	pvrdma_mem_await_unmap(mem, iova, last);
	ret = vfio_pin_pages(mem->vdev, iova, npages, IOMMU_READ | IOMMU_WRITE, pages);
	if (ret < 0)
		return pvrdma_mem_pin_failed(mem, iova, npages, ret);

	/* The VMM also maps the BARs of other devices, which are not RAM. */
	for (i = 0; i < npages; i++) {
		if (PageReserved(pages[i])) {
			vfio_unpin_pages(mem->vdev, iova, npages);
			return pvrdma_mem_pin_failed(mem, iova, npages, -EPERM);
		}
	}
	pvrdma_add(mem->obs, pinned_pages, npages);
	return 0;
}

void pvrdma_mem_unpin(struct pvrdma_mem *mem, u64 iova, u32 npages)
{
	vfio_unpin_pages(mem->vdev, iova, npages);
	pvrdma_sub(mem->obs, pinned_pages, npages);
}
