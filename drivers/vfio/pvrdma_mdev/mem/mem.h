/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Access to guest memory: page directories, pins and unmap notices. These functions may be
 * called from any thread while the VFIO device is open.
 */
#ifndef PVRDMA_MEM_H
#define PVRDMA_MEM_H

#include <linux/list.h>
#include <linux/mm.h>
#include <linux/mutex.h>
#include <linux/spinlock.h>

#include "observe/observe.h"

struct pvrdma_log;
struct vfio_device;

/* A released set of more pages than this is unpinned later, in steps of this many pages. */
#define PVRDMA_FEW_PAGES	512

/*
 * The flags for allocations that grow with a guest's queue. A shortage of memory then refuses
 * the queue, and does not invoke the OOM killer.
 */
#define PVRDMA_GFP_LARGE	(GFP_KERNEL_ACCOUNT | __GFP_RETRY_MAYFAIL | __GFP_NOWARN)

/* The pins are for a user program, and must leave the reserve to the guest's kernel. */
#define PVRDMA_PIN_USER		BIT(0)
/* Fail with -EAGAIN rather than wait for an unmap, or for released pages. */
#define PVRDMA_PIN_NOWAIT	BIT(1)

struct pvrdma_mem {
	struct vfio_device *vdev;
	struct pvrdma_obs *obs;
	/* Reports that there may be released pages to unpin. The caller may hold any mutex. */
	void (*wake)(struct pvrdma_mem *mem);
	unsigned long max_pins;
	/* The mdev has leaked: the host device may still use any page. */
	bool abandoned;

	/* The VMM, whose RLIMIT_MEMLOCK applies. @task is NULL if it is exempt. */
	struct task_struct *task;
	struct mm_struct *mm;
	struct user_struct *user;

	struct mutex reap_lock;		/* held while released pages are unpinned */

	spinlock_t lock;		/* guards all below */
	struct list_head sets;		/* every struct pvrdma_pins in use */
	struct list_head released;	/* large released sets that are still to be unpinned */
	unsigned long pins;

	/* When VFIO last refused a pin because of RLIMIT_MEMLOCK, and how often it recently has. */
	unsigned long memlock_time;
	unsigned int memlock_refusals;

	/* The range and time of the last unmap notice, and how often the notice was repeated. */
	u64 leaving_first, leaving_last;
	unsigned long leaving_time;
	unsigned int leaving_repeats;

	spinlock_t log_lock;		/* guards @log and its bits */
	struct pvrdma_log *log;		/* NULL unless the VMM has asked for a log */
};

/**
 * struct pvrdma_page_list - where the addresses of an object's pages are
 * @pdir: a page directory in guest memory, unchecked
 * @runs: the page runs of a saved state; if set, they are used instead of @pdir
 * @nr_runs: the number of @runs
 * @flags: PVRDMA_PIN_*
 */
struct pvrdma_page_list {
	u64 pdir;
	const struct pvrdma_run *runs;
	u32 nr_runs;
	unsigned int flags;
};

/*
 * A set of pinned pages, in the guest's order. @vaddr is set only if the set is mapped for the
 * CPU, as rings and slots are.
 */
struct pvrdma_pins {
	struct pvrdma_mem *mem;
	struct list_head link;
	u32 npages;
	u64 *iovas;
	struct page **pages;
	void *vaddr;
	ktime_t due;			/* for a released set, the time when its unpinning begins */
};

/* Returns how many pages a range touches. The caller has ruled out an overflow. */
static inline u64 pvrdma_span_pages(u64 start, u64 length)
{
	return DIV_ROUND_UP(offset_in_page(start) + length, PAGE_SIZE);
}

/* Tells whether a failure to pin is temporary, so that a retry can succeed once other pins go. */
static inline bool pvrdma_pin_may_pass(int err)
{
	return err == -EAGAIN || err == -EDQUOT || err == -ENOMEM;
}

/* pin.c */
void pvrdma_mem_open(struct pvrdma_mem *mem);
void pvrdma_mem_close(struct pvrdma_mem *mem);
bool pvrdma_mem_is_tight(struct pvrdma_mem *mem, u32 npages, unsigned int flags);
int pvrdma_mem_reserve(struct pvrdma_mem *mem, u32 npages, unsigned int flags);
void pvrdma_mem_unreserve(struct pvrdma_mem *mem, u32 npages);
int pvrdma_mem_pin(struct pvrdma_mem *mem, u64 iova, u32 npages, struct page **pages,
		   unsigned int flags);
void pvrdma_mem_unpin(struct pvrdma_mem *mem, u64 iova, u32 npages, struct page **pages);
bool pvrdma_mem_leaving(struct pvrdma_mem *mem, u64 first, u64 last);

/* dirty.c */
int pvrdma_dirty_start(struct pvrdma_mem *mem, struct rb_root_cached *ranges, u32 count);
void pvrdma_dirty_stop(struct pvrdma_mem *mem);
void pvrdma_dirty_mark(struct pvrdma_mem *mem, u64 iova, u64 npages);
u64 pvrdma_dirty_take(struct pvrdma_mem *mem, u64 *iova, u64 last);

static inline bool pvrdma_mem_is_logged(const struct pvrdma_mem *mem)
{
	return unlikely(READ_ONCE(mem->log));
}

/* read.c */
struct dentry *pvrdma_mem_faults_create(void);
int pvrdma_mem_read(void *to, const void *from, size_t length);

/* pinset.c */
struct pvrdma_pins *pvrdma_pins_from_list(struct pvrdma_mem *mem,
					  const struct pvrdma_page_list *list, u32 npages,
					  enum pvrdma_object object);
struct pvrdma_pins *pvrdma_pins_from_range(struct pvrdma_mem *mem, u64 iova, u32 length);
struct pvrdma_pins *pvrdma_pins_vmap(struct pvrdma_pins *pins);
u32 pvrdma_pins_run(const struct pvrdma_pins *pins, u32 first, u32 end);
void pvrdma_pins_mark_dirty(const struct pvrdma_pins *pins, u32 first, u32 end);
void pvrdma_pins_release(struct pvrdma_pins *pins);
bool pvrdma_hint_pin(struct pvrdma_mem *mem, const struct pvrdma_page_list *list, u32 npages);
void pvrdma_hints_drop(struct pvrdma_mem *mem);
ktime_t pvrdma_pins_expire(struct pvrdma_mem *mem);
void pvrdma_pins_reap(struct pvrdma_mem *mem);
bool pvrdma_pins_within(struct pvrdma_mem *mem, u64 first, u64 last);

/* Acts as pvrdma_mem_read(), reading from @page at the offset of the guest address @addr. */
static inline int pvrdma_page_read(void *to, struct page *page, u64 addr, size_t length)
{
	return pvrdma_mem_read(to, page_address(page) + offset_in_page(addr), length);
}

#endif /* PVRDMA_MEM_H */
