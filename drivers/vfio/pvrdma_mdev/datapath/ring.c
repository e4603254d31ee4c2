// SPDX-License-Identifier: GPL-2.0
/*
 * Rings in guest memory: their geometry, and producing into them. Our own
 * index is private and is masked on every use, so no value that the guest
 * stores can move an access outside the ring.
 */
#include "datapath/private.h"

/**
 * pvrdma_wqe_stride() - compute the size of a WQE's slot, as the guest does
 * @kind: the kind of its queue
 * @max_sge: how many SGEs the WQE can have
 *
 * Context: any.
 * Return: the size in bytes, which is a power of two.
 */
u32 pvrdma_wqe_stride(enum pvrdma_object kind, u32 max_sge)
{
	u32 header = kind == PVRDMA_OBJECT_SQ ? sizeof(struct pvrdma_sq_wqe_hdr) :
						sizeof(struct pvrdma_rq_wqe_hdr);

	return roundup_pow_of_two(header + max_sge * sizeof(struct pvrdma_sge));
}

/**
 * pvrdma_ring_pages() - compute how many pages a ring's entries take
 * @size: the number of entries
 * @stride: the size of an entry in bytes
 *
 * Context: any.
 * Return: the number of pages.
 */
u64 pvrdma_ring_pages(u32 size, u32 stride)
{
	return ((u64)size * stride + PAGE_SIZE - 1) >> PAGE_SHIFT;
}

/**
 * pvrdma_ring_init() - describe a ring in mapped pages
 * @ring: the ring
 * @pins: the pages that hold the whole ring
 * @state: the offset of the ring's indexes in the first page
 * @first_page: the page at which the entries begin
 * @size: the number of entries, a power of two
 * @stride: the size of an entry in bytes
 *
 * Context: any.
 */
void pvrdma_ring_init(struct pvrdma_ring *ring, struct pvrdma_pins *pins, u32 state,
		      u32 first_page, u32 size, u32 stride)
{
	ring->state = pins->vaddr + state;
	ring->entries = pins->vaddr + (size_t)first_page * PAGE_SIZE;
	ring->size = size;
	ring->stride = stride;
	ring->index = 0;
}

/**
 * pvrdma_ring_room() - count the entries that we may write
 * @ring: a ring that the module produces into
 *
 * Context: any. The caller keeps our own index from changing.
 * Return: the number of free entries, or -EINVAL if the guest's index is impossible.
 */
int pvrdma_ring_room(const struct pvrdma_ring *ring)
{
	/* The guest has read an entry before it moves the head past it. */
	u32 head = smp_load_acquire(&ring->state->head);
	u32 used = pvrdma_ring_wrap(ring, ring->index - head);

	if (head != pvrdma_ring_wrap(ring, head) || used > ring->size)
		return -EINVAL;
	return ring->size - used;
}

/* Shows the guest the entries that have been appended. */
void pvrdma_ring_publish(struct pvrdma_ring *ring)
{
	/* Pairs with the guest's read barrier between the tail and an entry. */
	smp_store_release(&ring->state->tail, ring->index);
}
