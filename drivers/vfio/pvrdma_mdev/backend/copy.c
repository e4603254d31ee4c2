// SPDX-License-Identifier: GPL-2.0
/*
 * The module's own send buffers, each at most a page long. Each buffer counts as a whole page
 * against the mdev's limit for queue memory, because even the mapping of a short buffer can
 * take a page of an IOMMU's address space.
 */
#include "backend/private.h"

/**
 * pvrdma_copy_alloc() - allocate a buffer for the caller to fill
 * @host: an open host
 * @copy: receives the buffer
 * @length: its size in bytes, not 0
 *
 * Context: may sleep.
 * Return: 0 or a negative errno.
 */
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

/**
 * pvrdma_copy_map() - hand a filled buffer to the host device
 * @host: an open host
 * @copy: the buffer
 *
 * Context: any.
 * Return: 0 or -EIO.
 */
int pvrdma_copy_map(struct pvrdma_host *host, struct pvrdma_copy *copy)
{
	u64 dma = ib_dma_map_single(host->port->ibdev, copy->data, copy->length, DMA_TO_DEVICE);

	if (ib_dma_mapping_error(host->port->ibdev, dma))
		return -EIO;
	copy->dma = dma;
	return 0;
}

/**
 * pvrdma_copy_free() - free a buffer, mapped or not
 * @host: an open host
 * @copy: the buffer
 *
 * Context: may sleep.
 */
void pvrdma_copy_free(struct pvrdma_host *host, struct pvrdma_copy *copy)
{
	if (copy->dma != DMA_MAPPING_ERROR && !pvrdma_host_has_leaked(host))
		ib_dma_unmap_single(host->port->ibdev, copy->dma, copy->length, DMA_TO_DEVICE);
	pvrdma_res_destroy(host, PVRDMA_RES_MEMORY, copy->data);
	pvrdma_host_unreserve(host, PAGE_SIZE);
}
