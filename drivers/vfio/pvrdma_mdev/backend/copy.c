// SPDX-License-Identifier: GPL-2.0
/*
 * Buffers of ours, of at most a page, from which the host device sends. Each counts
 * as a page against the mdev's limit for queue memory: however short it is, its
 * mapping can take a page of an IOMMU's address space.
 */
#include "backend/backend.h"

/* Allocates @length bytes, not 0, for the caller to fill. */
int pvrdma_copy_alloc(struct pvrdma_host *host, struct pvrdma_copy *copy, u32 length)
{
	int err = pvrdma_host_reserve(host, PAGE_SIZE);

	if (err)
		return err;
	copy->length = length;
	copy->dma = DMA_MAPPING_ERROR;
	copy->data = kmalloc(length, GFP_KERNEL_ACCOUNT);
	if (copy->data)
		return 0;
	pvrdma_host_unreserve(host, PAGE_SIZE);
	return -ENOMEM;
}

/* Hands a filled buffer to the host device. */
int pvrdma_copy_map(struct pvrdma_host *host, struct pvrdma_copy *copy)
{
	u64 dma = ib_dma_map_single(host->port->ibdev, copy->data, copy->length, DMA_TO_DEVICE);

	if (ib_dma_mapping_error(host->port->ibdev, dma))
		return -EIO;
	copy->dma = dma;
	return 0;
}

void pvrdma_copy_free(struct pvrdma_host *host, struct pvrdma_copy *copy)
{
	if (copy->dma != DMA_MAPPING_ERROR)
		ib_dma_unmap_single(host->port->ibdev, copy->dma, copy->length, DMA_TO_DEVICE);
	kfree(copy->data);
	pvrdma_host_unreserve(host, PAGE_SIZE);
}
