/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Guest memory: page directories, pins and unmap notices. Every function
 * sleeps, and may be called from any thread while the VFIO device is open.
 */
#ifndef PVRDMA_GUESTMEM_H
#define PVRDMA_GUESTMEM_H

#include <linux/list.h>
#include <linux/mm.h>
#include <linux/mutex.h>
#include <linux/spinlock.h>

#include "observe/observe.h"

struct vfio_device;

struct pvrdma_mem {
	struct vfio_device *vdev;
	struct pvrdma_obs *obs;
	unsigned long max_pins;

	struct mutex reap_lock;		/* held while a released set is unpinned */

	spinlock_t lock;		/* guards all below */
	struct list_head sets;		/* every struct pvrdma_pins in use */
	struct list_head released;	/* large ones that are still to be unpinned */
	unsigned long pins;

	/* How many pins fitted when RLIMIT_MEMLOCK last refused, and when. */
	unsigned long memlock_pins;
	unsigned long memlock_time;
	unsigned int memlock_refusals;

	/* The range of the last unmap notice, and how often it was repeated. */
	u64 leaving_first, leaving_last;
	unsigned long leaving_time;
	unsigned int leaving_repeats;
};

/* Pinned pages in the guest's order. @vaddr is set for rings and slots. */
struct pvrdma_pins {
	struct pvrdma_mem *mem;
	struct list_head link;
	u32 npages;
	u64 *iovas;
	struct page **pages;
	void *vaddr;
};

/* How many pages a range touches. The caller has ruled out an overflow. */
static inline u64 pvrdma_span_pages(u64 start, u64 length)
{
	return DIV_ROUND_UP(offset_in_page(start) + length, PAGE_SIZE);
}

/* pin.c */
void pvrdma_mem_init(struct pvrdma_mem *mem, struct vfio_device *vdev,
		     struct pvrdma_obs *obs);
int pvrdma_mem_reserve(struct pvrdma_mem *mem, u32 npages);
void pvrdma_mem_unreserve(struct pvrdma_mem *mem, u32 npages);
int pvrdma_mem_pin(struct pvrdma_mem *mem, u64 iova, u32 npages,
		   struct page **pages);
void pvrdma_mem_unpin(struct pvrdma_mem *mem, u64 iova, u32 npages);
bool pvrdma_mem_leaving(struct pvrdma_mem *mem, u64 first, u64 last);

/* pinset.c */
struct pvrdma_pins *pvrdma_pins_from_pdir(struct pvrdma_mem *mem, u64 pdir,
					  u32 npages, enum pvrdma_object object);
struct pvrdma_pins *pvrdma_pins_from_range(struct pvrdma_mem *mem, u64 iova,
					   u32 length);
struct pvrdma_pins *pvrdma_pins_vmap(struct pvrdma_pins *pins);
u32 pvrdma_pins_run(const struct pvrdma_pins *pins, u32 first, u32 end);
void pvrdma_pins_release(struct pvrdma_pins *pins);
bool pvrdma_pins_to_reap(struct pvrdma_mem *mem);
void pvrdma_pins_reap(struct pvrdma_mem *mem);
void pvrdma_pins_reap_oldest(struct pvrdma_mem *mem);
bool pvrdma_pins_within(struct pvrdma_mem *mem, u64 first, u64 last);

#endif /* PVRDMA_GUESTMEM_H */
