// SPDX-License-Identifier: GPL-2.0
/*
 * The host memory that a guest's queues and MRs take.
 *
 * All of it counts against the mdev's max_queue_bytes. What the module allocates is charged
 * to the VMM's memory cgroup by its allocation. What the host driver allocates for a kernel
 * user is charged to nobody, and the kernel exports no way to charge it. So we add it to the
 * cgroup's page counters ourselves. That is an unsupported use of the kernel, and all of it is
 * in this file. It shows in memory.current and counts against memory.max, but memory.stat has
 * no line for it.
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

/* No queue may take the host's last free pages: a sixteenth of all, or at most these. */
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

/* Moves the charge of the VMM's cgroup and its ancestors. Returns whether all are within limits. */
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

/* A real allocation has the cgroup reclaim, and fails if that does not make room. */
static bool pvrdma_memcg_make_room(struct pvrdma_host *host, u64 bytes)
{
	struct mem_cgroup *old = set_active_memcg(host->memcg);
	void *probe = kvmalloc(PAGE_ALIGN(bytes), PVRDMA_GFP_LARGE);
	bool made = probe;

	set_active_memcg(old);
	kvfree(probe);
	return made;
}

/* As pvrdma_host_reserve(), for memory that the host driver is about to allocate. May sleep. */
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
