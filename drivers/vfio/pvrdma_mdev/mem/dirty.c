// SPDX-License-Identifier: GPL-2.0
/*
 * The bitmap of a dirty log. Its bits stand for guest addresses, so that they outlive the pins.
 * control/dirty.c decides which pages are marked.
 */
#include <linux/bitmap.h>
#include <linux/interval_tree.h>
#include <linux/sizes.h>
#include <linux/slab.h>

#include "mem/mem.h"

/* QEMU asks for at most three ranges. The bitmaps of the longest log take 512 MiB. */
#define PVRDMA_MAX_RANGES	256
#define PVRDMA_MAX_LOGGED	(16ULL * SZ_1T >> PAGE_SHIFT)

struct pvrdma_log {
	u32 count;
	struct pvrdma_log_range {
		u64 first, end;		/* page frames */
		unsigned long *bits;
	} ranges[];
};

static void pvrdma_log_free(struct pvrdma_log *log)
{
	while (log && log->count)
		kvfree(log->ranges[--log->count].bits);
	kfree(log);
}

/**
 * pvrdma_dirty_start() - begin a log in which no page is marked
 * @mem: the guest's memory
 * @ranges: the addresses to log, which VFIO has checked for overlaps
 * @count: the number of @ranges
 *
 * Context: may sleep. The caller keeps it from running beside pvrdma_dirty_stop().
 * Return: 0, -EINVAL if there is a log already, -E2BIG or -ENOMEM.
 */
int pvrdma_dirty_start(struct pvrdma_mem *mem, struct rb_root_cached *ranges, u32 count)
{
	struct interval_tree_node *node;
	struct pvrdma_log_range *range;
	struct pvrdma_log *log;
	u64 total = 0;

	if (mem->log)
		return -EINVAL;
	if (count > PVRDMA_MAX_RANGES)
		return -E2BIG;
	log = kzalloc(struct_size(log, ranges, count), GFP_KERNEL_ACCOUNT);
	if (!log)
		return -ENOMEM;
	for (node = interval_tree_iter_first(ranges, 0, ULONG_MAX); node && log->count < count;
	     node = interval_tree_iter_next(node, 0, ULONG_MAX)) {
		range = &log->ranges[log->count++];
		range->first = node->start >> PAGE_SHIFT;
		range->end = (node->last >> PAGE_SHIFT) + 1;
		total += range->end - range->first;
		if (total <= PVRDMA_MAX_LOGGED)
			range->bits = kvcalloc(BITS_TO_LONGS(range->end - range->first),
					       sizeof(long), PVRDMA_GFP_LARGE);
		if (!range->bits) {
			pvrdma_log_free(log);
			return total > PVRDMA_MAX_LOGGED ? -E2BIG : -ENOMEM;
		}
	}
	spin_lock(&mem->log_lock);
	WRITE_ONCE(mem->log, log);
	spin_unlock(&mem->log_lock);
	return 0;
}

/**
 * pvrdma_dirty_stop() - end the log, if there is one
 * @mem: the guest's memory
 *
 * Context: may sleep.
 */
void pvrdma_dirty_stop(struct pvrdma_mem *mem)
{
	struct pvrdma_log *log;

	spin_lock(&mem->log_lock);
	log = mem->log;
	WRITE_ONCE(mem->log, NULL);
	spin_unlock(&mem->log_lock);
	pvrdma_log_free(log);
}

/**
 * pvrdma_dirty_mark() - mark consecutive pages, if they are logged
 * @mem: the guest's memory
 * @iova: an address in the first page
 * @npages: at most PVRDMA_FEW_PAGES
 *
 * Context: does not sleep.
 */
void pvrdma_dirty_mark(struct pvrdma_mem *mem, u64 iova, u64 npages)
{
	const struct pvrdma_log_range *range;
	u64 first, end;
	u32 i;

	if (!pvrdma_mem_is_logged(mem))
		return;
	spin_lock(&mem->log_lock);
	for (i = 0; mem->log && i < mem->log->count; i++) {
		range = &mem->log->ranges[i];
		first = max(iova >> PAGE_SHIFT, range->first);
		end = min((iova >> PAGE_SHIFT) + npages, range->end);
		if (first < end)
			bitmap_set(range->bits, first - range->first, end - first);
	}
	spin_unlock(&mem->log_lock);
}

/**
 * pvrdma_dirty_take() - find the next marked pages, and clear their marks
 * @mem: the guest's memory, which has a log
 * @iova: where to begin; receives the address of the first page found
 * @last: the last address to search
 *
 * Context: does not sleep. The caller keeps it from running beside pvrdma_dirty_stop().
 * Return: the number of consecutive pages, or 0 if there are no more.
 */
u64 pvrdma_dirty_take(struct pvrdma_mem *mem, u64 *iova, u64 last)
{
	const struct pvrdma_log_range *range;
	u64 first, end;

	for (range = mem->log->ranges; range < mem->log->ranges + mem->log->count; range++) {
		first = max(*iova >> PAGE_SHIFT, range->first);
		end = min((last >> PAGE_SHIFT) + 1, range->end);
		if (first >= end)
			continue;
		/* A mark that this search misses is found by the next report. */
		end -= range->first;
		first = find_next_bit(range->bits, end, first - range->first);
		if (first == end)
			continue;
		spin_lock(&mem->log_lock);
		end = find_next_zero_bit(range->bits, min(end, first + PVRDMA_FEW_PAGES), first);
		bitmap_clear(range->bits, first, end - first);
		spin_unlock(&mem->log_lock);
		*iova = (range->first + first) << PAGE_SHIFT;
		return end - first;
	}
	return 0;
}
