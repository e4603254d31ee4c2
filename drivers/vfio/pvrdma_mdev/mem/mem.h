/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Guest memory: page directories, pins and unmap notices. Its functions
 * may be called from any thread while the VFIO device is open.
 */
#ifndef PVRDMA_MEM_H
#define PVRDMA_MEM_H

#include <linux/list.h>
#include <linux/mm.h>
#include <linux/mutex.h>
#include <linux/spinlock.h>

#include "observe/observe.h"

struct vfio_device;

/* A set of more pages than this is unpinned later, in steps of this many. */
#define PVRDMA_FEW_PAGES	512

/* For what grows with a guest's queue: a shortage refuses the queue, and kills no process. */
#define PVRDMA_GFP_LARGE	(GFP_KERNEL_ACCOUNT | __GFP_RETRY_MAYFAIL | __GFP_NOWARN)

/* The pins are for a user program, and must leave the reserve to the guest's kernel. */
#define PVRDMA_PIN_USER		BIT(0)
/* Fail with -EAGAIN rather than wait for an unmap, or for released pages. */
#define PVRDMA_PIN_NOWAIT	BIT(1)

struct pvrdma_mem {
	struct vfio_device *vdev;
	struct pvrdma_obs *obs;
	/* There are released pages to unpin. Called with any mutex held. */
	void (*wake)(struct pvrdma_mem *mem);
	unsigned long max_pins;
	bool abandoned;			/* a device may still use any page */

	/* The VMM, whose RLIMIT_MEMLOCK applies. @task is NULL if it is exempt. */
	struct task_struct *task;
	struct mm_struct *mm;
	struct user_struct *user;

	struct mutex reap_lock;		/* held while released pages are unpinned */

	spinlock_t lock;		/* guards all below */
	struct list_head sets;		/* every struct pvrdma_pins in use */
	struct list_head released;	/* large ones that are still to be unpinned */
	unsigned long pins;

	/* How often VFIO has refused for RLIMIT_MEMLOCK of late, and when it last did. */
	unsigned long memlock_time;
	unsigned int memlock_refusals;

	/* The range of the last unmap notice, and how often it was repeated. */
	u64 leaving_first, leaving_last;
	unsigned long leaving_time;
	unsigned int leaving_repeats;
};

/**
 * struct pvrdma_page_list - where the addresses of an object's pages are
 * @pdir: a page directory in guest memory, unchecked
 * @runs: or, if set, the runs of a saved state
 * @nr_runs: and their number
 * @flags: PVRDMA_PIN_*
 */
struct pvrdma_page_list {
	u64 pdir;
	const struct pvrdma_run *runs;
	u32 nr_runs;
	unsigned int flags;
};

/* Pinned pages in the guest's order. @vaddr is set for rings and slots. */
struct pvrdma_pins {
	struct pvrdma_mem *mem;
	struct list_head link;
	u32 npages;
	u64 *iovas;
	struct page **pages;
	void *vaddr;
	ktime_t due;			/* once it is released: when its unpinning begins */
};

/* How many pages a range touches. The caller has ruled out an overflow. */
static inline u64 pvrdma_span_pages(u64 start, u64 length)
{
	return DIV_ROUND_UP(offset_in_page(start) + length, PAGE_SIZE);
}

/* Whether a failure to pin can pass once other pins have gone. */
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
void pvrdma_pins_release(struct pvrdma_pins *pins);
ktime_t pvrdma_pins_expire(struct pvrdma_mem *mem);
void pvrdma_pins_reap(struct pvrdma_mem *mem);
bool pvrdma_pins_within(struct pvrdma_mem *mem, u64 first, u64 last);

/* As pvrdma_mem_read(), from the page that holds the guest's address @addr. */
static inline int pvrdma_page_read(void *to, struct page *page, u64 addr, size_t length)
{
	return pvrdma_mem_read(to, page_address(page) + offset_in_page(addr), length);
}

#endif /* PVRDMA_MEM_H */
