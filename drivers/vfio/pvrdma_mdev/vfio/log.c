// SPDX-License-Identifier: GPL-2.0
/*
 * VFIO's interface to the device's own dirty log; control/dirty.c says what the log holds.
 */
#include <linux/iova_bitmap.h>

#include "vfio/vfio.h"

static int pvrdma_log_start(struct vfio_device *vdev, struct rb_root_cached *ranges, u32 count,
			    u64 *page_size)
{
	struct pvrdma_dev *dev = &to_pvrdma_pci(vdev)->dev;
	int err;

	*page_size = PAGE_SIZE;
	mutex_lock(&dev->cmd_lock);
	err = pvrdma_dirty_start(&dev->dp.mem, ranges, count);
	/* A request that ends from now on sees the log. */
	pvrdma_lanes_lock(&dev->dp);
	pvrdma_lanes_unlock(&dev->dp);
	mutex_unlock(&dev->cmd_lock);
	return err;
}

static int pvrdma_log_stop(struct vfio_device *vdev)
{
	struct pvrdma_dev *dev = &to_pvrdma_pci(vdev)->dev;

	mutex_lock(&dev->cmd_lock);
	pvrdma_dirty_stop(&dev->dp.mem);
	mutex_unlock(&dev->cmd_lock);
	return 0;
}

static int pvrdma_log_report(struct vfio_device *vdev, unsigned long first, unsigned long length,
			     struct iova_bitmap *dirty)
{
	struct pvrdma_dev *dev = &to_pvrdma_pci(vdev)->dev;
	u64 npages, iova = first, last = first + length - 1;
	struct pvrdma_mem *mem = &dev->dp.mem;
	int err = -EINVAL;

	mutex_lock(&dev->cmd_lock);
	if (mem->log && length) {
		pvrdma_dev_mark_dirty(dev);
		while ((npages = pvrdma_dirty_take(mem, &iova, last))) {
			u64 from = max_t(u64, iova, first);
			u64 to = min(iova + npages * PAGE_SIZE - 1, last);

			iova_bitmap_set(dirty, from, to - from + 1);
			pvrdma_add(&dev->dp.obs, dirty_pages, npages);
			if (to == last)
				break;
			iova = to + 1;
			cond_resched();
		}
		err = 0;
	}
	mutex_unlock(&dev->cmd_lock);
	return err;
}

const struct vfio_log_ops pvrdma_log_ops = {
	.log_start		= pvrdma_log_start,
	.log_stop		= pvrdma_log_stop,
	.log_read_and_clear	= pvrdma_log_report,
};

/* MODULE_IMPORT_NS() takes a word in some kernels and a string in others. */
MODULE_INFO(import_ns, "IOMMUFD");
