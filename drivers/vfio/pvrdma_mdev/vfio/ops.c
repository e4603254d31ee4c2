// SPDX-License-Identifier: GPL-2.0
/*
 * The VFIO device operations. In a file offset, the top bits are the index of a VFIO region, and
 * the other bits are the offset within that region.
 */
#include "vfio/vfio.h"

#define PVRDMA_REGION_SHIFT	40
#define PVRDMA_REGION_MASK	(BIT_ULL(PVRDMA_REGION_SHIFT) - 1)

static int pvrdma_vfio_open(struct vfio_device *vdev)
{
	struct pvrdma_pci *pci = to_pvrdma_pci(vdev);
	int err;

	pvrdma_config_init(pci);
	err = pvrdma_uar_open(pci);
	if (err)
		return err;
	err = pvrdma_dev_open(&pci->dev, pci->uar.kvm, pci->uar.memory);
	if (err) {
		pvrdma_uar_stop(pci);
		pvrdma_uar_close(pci);
		return err;
	}
	/* On this uevent a udev rule restores the guest's network rules, before the guest boots. */
	kobject_uevent_env(&vdev->dev->kobj, KOBJ_CHANGE, (char *[]){ "PVRDMA_EVENT=open", NULL });
	return 0;
}

static void pvrdma_vfio_close(struct vfio_device *vdev)
{
	struct pvrdma_pci *pci = to_pvrdma_pci(vdev);

	pvrdma_migration_close(pci);
	pvrdma_uar_stop(pci);
	pvrdma_dev_close(&pci->dev);
	pvrdma_uar_close(pci);
	pvrdma_irq_close(pci);
}

/* Splits a file position. Returns false if @count bytes are not in one region. */
static bool pvrdma_access_locate(loff_t pos, size_t count, u32 *index, u32 *offset)
{
	u64 size = pvrdma_region_size(pos >> PVRDMA_REGION_SHIFT);
	u64 start = pos & PVRDMA_REGION_MASK;

	*index = pos >> PVRDMA_REGION_SHIFT;
	*offset = start;
	if (start >= size || count > size - start)
		return false;
	/* The BARs accept only aligned 32-bit accesses. */
	if (*index != VFIO_PCI_CONFIG_REGION_INDEX &&
	    (count != sizeof(u32) || !IS_ALIGNED(start, sizeof(u32))))
		*offset |= PVRDMA_REG_INVALID;
	return true;
}

static ssize_t pvrdma_vfio_read(struct vfio_device *vdev, char __user *buf, size_t count,
				loff_t *pos)
{
	struct pvrdma_pci *pci = to_pvrdma_pci(vdev);
	u8 data[PCI_CFG_SPACE_SIZE];
	u32 index, offset, val = 0;

	if (!pvrdma_access_locate(*pos, count, &index, &offset))
		return -EINVAL;
	if (index == VFIO_PCI_CONFIG_REGION_INDEX) {
		count = min(count, sizeof(data));
		pvrdma_config_read(pci, offset, data, count);
		return copy_to_user(buf, data, count) ? -EFAULT : count;
	}

	if (index == PVRDMA_BAR_REGS)
		val = pvrdma_dev_reg_read(&pci->dev, offset);
	else if (index == PVRDMA_BAR_UAR)
		pvrdma_inc(&pci->dev.dp.obs, bad_access);
	if (offset & PVRDMA_REG_INVALID)
		return clear_user(buf, count) ? -EFAULT : count;
	return put_user(cpu_to_le32(val), (__le32 __user *)buf) ?: count;
}

static ssize_t pvrdma_vfio_write(struct vfio_device *vdev, const char __user *buf,
				 size_t count, loff_t *pos)
{
	struct pvrdma_pci *pci = to_pvrdma_pci(vdev);
	u8 data[PCI_CFG_SPACE_SIZE];
	u32 index, offset;
	__le32 val = 0;

	if (!pvrdma_access_locate(*pos, count, &index, &offset))
		return -EINVAL;
	if (index == VFIO_PCI_CONFIG_REGION_INDEX) {
		if (count > sizeof(data) || copy_from_user(data, buf, count))
			return -EFAULT;
		pvrdma_config_write(pci, offset, data, count);
		return count;
	}

	if (!(offset & PVRDMA_REG_INVALID) && get_user(val, (const __le32 __user *)buf))
		return -EFAULT;
	pvrdma_guest_is_heard(pci);
	if (index == PVRDMA_BAR_REGS)
		pvrdma_regs_write(pci, offset, le32_to_cpu(val));
	else if (index == PVRDMA_BAR_UAR)
		pvrdma_doorbell(&pci->dev.dp, offset, le32_to_cpu(val), PVRDMA_MODE_TRAP);
	return count;
}

static int pvrdma_vfio_mmap(struct vfio_device *vdev, struct vm_area_struct *vma)
{
	u64 pos = (u64)vma->vm_pgoff << PAGE_SHIFT;

	if (pos >> PVRDMA_REGION_SHIFT == PVRDMA_BAR_REGS)
		return pvrdma_regs_mmap(to_pvrdma_pci(vdev), vma, pos & PVRDMA_REGION_MASK);
	if (pos >> PVRDMA_REGION_SHIFT != PVRDMA_BAR_UAR)
		return -EINVAL;
	return pvrdma_uar_mmap(to_pvrdma_pci(vdev), vma, pos & PVRDMA_REGION_MASK);
}

static int pvrdma_vfio_get_info(void __user *arg)
{
	size_t size = offsetofend(struct vfio_device_info, num_irqs);
	struct vfio_device_info info;

	if (copy_from_user(&info, arg, size))
		return -EFAULT;
	if (info.argsz < size)
		return -EINVAL;
	info.flags = VFIO_DEVICE_FLAGS_PCI | VFIO_DEVICE_FLAGS_RESET;
	info.num_regions = VFIO_PCI_NUM_REGIONS;
	info.num_irqs = VFIO_PCI_NUM_IRQS;
	return copy_to_user(arg, &info, size) ? -EFAULT : 0;
}

static int pvrdma_vfio_region_info(struct vfio_device *vdev, struct vfio_region_info *info,
				   struct vfio_info_cap *caps)
{
	if (info->index >= VFIO_PCI_NUM_REGIONS)
		return -EINVAL;
	info->offset = (u64)info->index << PVRDMA_REGION_SHIFT;
	info->size = pvrdma_region_size(info->index);
	info->flags = info->size ? VFIO_REGION_INFO_FLAG_READ | VFIO_REGION_INFO_FLAG_WRITE : 0;
	if (info->index == PVRDMA_BAR_REGS)
		pvrdma_regs_describe(to_pvrdma_pci(vdev), info);
	if (info->index == PVRDMA_BAR_UAR)
		return pvrdma_uar_describe(to_pvrdma_pci(vdev), info, caps);
	return 0;
}

static long pvrdma_vfio_ioctl(struct vfio_device *vdev, unsigned int cmd, unsigned long arg)
{
	struct pvrdma_pci *pci = to_pvrdma_pci(vdev);
	void __user *data = (void __user *)arg;

	switch (cmd) {
	case VFIO_DEVICE_GET_INFO:
		return pvrdma_vfio_get_info(data);
	case VFIO_DEVICE_GET_REGION_INFO:
		return pvrdma_region_info_ioctl(vdev, data, pvrdma_vfio_region_info);
	case VFIO_DEVICE_GET_IRQ_INFO:
		return pvrdma_irq_get_info(data);
	case VFIO_DEVICE_SET_IRQS:
		return pvrdma_irq_set(pci, data);
	case VFIO_DEVICE_RESET:
		pvrdma_migration_reset(pci);
		pvrdma_regs_show(pci);
		return 0;
	default:
		return -ENOTTY;
	}
}

static void pvrdma_vfio_request(struct vfio_device *vdev, unsigned int count)
{
	struct pvrdma_pci *pci = to_pvrdma_pci(vdev);

	if (!pvrdma_irq_request_unplug(pci) && !count)
		pvrdma_log(&pci->dev.dp.obs, "removal waits for the VMM to close the device\n");
}

struct pvrdma_unmap {
	struct work_struct work;
	struct completion done;
	struct pvrdma_dev *dev;
	u64 iova, length;
};

static void pvrdma_unmap_run(struct work_struct *work)
{
	struct pvrdma_unmap *unmap = container_of(work, struct pvrdma_unmap, work);

	pvrdma_dev_unmap(unmap->dev, unmap->iova, unmap->length);
	complete(&unmap->done);
}

/*
 * VFIO calls this function under its device list lock to have pages unpinned, and unpinning
 * takes VFIO's container lock. VFIO takes those two locks in the opposite order when it opens a
 * device. A VMM does not unmap and open at the same time, but lockdep would report the inversion
 * and then stop checking anything. So the unpinning runs in a work item.
 */
static void pvrdma_vfio_dma_unmap(struct vfio_device *vdev, u64 iova, u64 length)
{
	struct pvrdma_unmap unmap = {
		.dev = &to_pvrdma_pci(vdev)->dev, .iova = iova, .length = length,
	};

	INIT_WORK_ONSTACK(&unmap.work, pvrdma_unmap_run);
	init_completion(&unmap.done);
	queue_work(system_long_wq, &unmap.work);
	wait_for_completion(&unmap.done);
	destroy_work_on_stack(&unmap.work);
}

const struct vfio_device_ops pvrdma_vfio_ops = {
	.name		= KBUILD_MODNAME,
	.open_device	= pvrdma_vfio_open,
	.close_device	= pvrdma_vfio_close,
	.read		= pvrdma_vfio_read,
	.write		= pvrdma_vfio_write,
	.mmap		= pvrdma_vfio_mmap,
	.ioctl		= pvrdma_vfio_ioctl,
	.request	= pvrdma_vfio_request,
	.dma_unmap	= pvrdma_vfio_dma_unmap,
	PVRDMA_VFIO_RELEASE_OP
	PVRDMA_VFIO_IOMMUFD_OPS
	PVRDMA_VFIO_REGION_OP
};
