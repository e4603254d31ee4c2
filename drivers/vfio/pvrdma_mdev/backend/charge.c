// SPDX-License-Identifier: GPL-2.0
/*
 * Accounting for the host memory that a guest's queues and MRs take.
 *
 * All of this memory counts against the mdev's max_queue_bytes. The module's own allocations
 * are charged to the VMM's memory cgroup as they are made. The host driver's allocations for a
 * kernel user are charged to nobody, and the kernel exports no way to charge them. So the
 * module adds them to the cgroup's page counters itself. This is an unsupported use of the
 * kernel, and is confined to this file. The charge shows in memory.current and counts against
 * memory.max, but memory.stat has no line for it.
 */
#include <linux/memcontrol.h>
#include <linux/mm.h>
#include <linux/moduleparam.h>
#include <linux/sched/mm.h>
#include <linux/slab.h>

#include "backend/private.h"

static bool charge_driver = true;
module_param(charge_driver, bool, 0444);
MODULE_PARM_DESC(charge_driver,
		 "Charge the host driver's queues to the VMM's memory cgroup (default: Y)");

/* Queues must leave a sixteenth of the host's pages available, but at most this many pages. */
#define PVRDMA_HOST_RESERVE	(SZ_256M / PAGE_SIZE)

/**
 * pvrdma_host_reserve() - count memory that the module is about to allocate for a queue
 * @host: the host
 * @bytes: how much
 *
 * Context: does not sleep.
 * Return: 0 or -EDQUOT.
 */
int pvrdma_host_reserve(struct pvrdma_host *host, u64 bytes)
{
	long needed = min(totalram_pages() / 16, PVRDMA_HOST_RESERVE) + (bytes >> PAGE_SHIFT);

	if (bytes > PAGE_SIZE && si_mem_available() < needed) {
		pvrdma_log(host->obs, "the host has too little free memory for another queue\n");
		return pvrdma_refuse(host->obs, over_limit, -EDQUOT);
	}
	if (atomic64_add_return(bytes, &host->queue_bytes) > READ_ONCE(host->max_queue_bytes)) {
		atomic64_sub(bytes, &host->queue_bytes);
		return pvrdma_refuse(host->obs, over_limit, -EDQUOT);
	}
	pvrdma_add(host->obs, queue_bytes, bytes);
	return 0;
}

/**
 * pvrdma_host_unreserve() - undo pvrdma_host_reserve()
 * @host: the host
 * @bytes: as reserved
 *
 * Context: any.
 */
void pvrdma_host_unreserve(struct pvrdma_host *host, u64 bytes)
{
	atomic64_sub(bytes, &host->queue_bytes);
	pvrdma_sub(host->obs, queue_bytes, bytes);
}

/*
 * Adds @bytes, which may be negative, to the charge of the VMM's cgroup and its ancestors.
 * Returns whether all of these cgroups are within their limits.
 */
static bool pvrdma_memcg_move(struct pvrdma_host *host, s64 bytes)
{
	bool fits = true;
#ifdef CONFIG_MEMCG
	struct page_counter *counter;
	long pages;
	s64 total;

	if (!charge_driver || !host->memcg || !host->memcg->css.parent)
		return true;
	total = atomic64_add_return(bytes, &host->driver_bytes);
	pages = (total >> PAGE_SHIFT) - ((total - bytes) >> PAGE_SHIFT);
	for (counter = &host->memcg->memory; pages && counter; counter = counter->parent)
		fits &= atomic_long_add_return(pages, &counter->usage) <= READ_ONCE(counter->max);
#endif
	return fits;
}

/* Makes the cgroup reclaim memory by trying a real allocation. Returns whether there was room. */
static bool pvrdma_memcg_make_room(struct pvrdma_host *host, u64 bytes)
{
	struct mem_cgroup *old = set_active_memcg(host->memcg);
	void *probe = kvmalloc(PAGE_ALIGN(bytes), PVRDMA_GFP_LARGE);
	bool made = probe;

	set_active_memcg(old);
	kvfree(probe);
	return made;
}

/* Acts as pvrdma_host_reserve() for memory that the host driver will allocate. May sleep. */
int pvrdma_driver_reserve(struct pvrdma_host *host, u64 bytes)
{
	int err = pvrdma_host_reserve(host, bytes);

	if (err || pvrdma_memcg_move(host, bytes))
		return err;
	pvrdma_memcg_move(host, -bytes);
	if (pvrdma_memcg_make_room(host, bytes)) {
		pvrdma_memcg_move(host, bytes);
		return 0;
	}
	pvrdma_host_unreserve(host, bytes);
	pvrdma_log(host->obs, "the VMM's memory cgroup has no room for another queue\n");
	return pvrdma_refuse(host->obs, over_limit, -EDQUOT);
}

void pvrdma_driver_unreserve(struct pvrdma_host *host, u64 bytes)
{
	pvrdma_memcg_move(host, -bytes);
	pvrdma_host_unreserve(host, bytes);
}
