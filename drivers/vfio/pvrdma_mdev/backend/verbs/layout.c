// SPDX-License-Identifier: GPL-2.0
/*
 * Choosing an MR's page size from its DMA addresses. These are pure functions.
 *
 * A NIC's page list is short, so a large MR needs large pages. The NIC finds a byte by
 * splitting the guest's address into a page index and an offset. A page size therefore works
 * only if each byte's DMA address equals its guest address modulo that size, and the DMA
 * addresses jump only where the guest address is a multiple of that size.
 */
#include "backend/private.h"

/* Returns how many pages of @page_size the range touches. */
u64 pvrdma_layout_entries(u64 start, u64 length, u64 page_size)
{
	return ((start + length - 1) >> __ffs64(page_size)) - (start >> __ffs64(page_size)) + 1;
}

/* Returns the smallest of @sizes at which the range fits the page list, or 0. */
u64 pvrdma_layout_least(u64 start, u64 length, u64 sizes, u32 max_entries)
{
	for (; sizes; sizes &= sizes - 1)
		if (pvrdma_layout_entries(start, length, sizes & -sizes) <= max_entries)
			return sizes & -sizes;
	return 0;
}

/*
 * Returns the padding, in bytes but a whole number of pages, that puts @start at its correct
 * offset in a mapping that begins at a multiple of @page_size.
 */
u64 pvrdma_layout_padding(u64 start, u64 page_size)
{
	return start & (page_size - 1) & PAGE_MASK;
}

/*
 * Returns the smallest of @sizes that both fits the page list and suits the DMA addresses of
 * @sg, or 0 if no size does. The mapped list @sg holds @length bytes from the guest address
 * @start.
 */
u64 pvrdma_layout_choose(struct scatterlist *sg, int nents, u64 start, u64 length, u64 sizes,
			 u32 max_entries)
{
	u64 address = start, next = sg_dma_address(sg), odd = 0;
	u64 size = pvrdma_layout_least(start, length, sizes, max_entries);

	for (; nents; nents--, sg = sg_next(sg)) {
		odd |= sg_dma_address(sg) ^ address;
		if (sg_dma_address(sg) != next)
			odd |= address;
		address += sg_dma_len(sg);
		next = sg_dma_address(sg) + sg_dma_len(sg);
	}
	/* A misalignment that rules out one size also rules out every larger size. */
	return size && !(odd & (size - 1)) ? size : 0;
}
