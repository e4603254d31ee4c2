// SPDX-License-Identifier: GPL-2.0
/*
 * The VMM's eventfds: one for each MSI-X vector, and one that asks for unplug.
 */
#include <linux/eventfd.h>

#include "vfio/vfio.h"

static bool pvrdma_eventfd_raise(struct pvrdma_pci *pci, struct eventfd_ctx **slot)
{
	bool listening;

	spin_lock(&pci->irq_lock);
	listening = *slot;
	if (listening)
		pvrdma_eventfd_signal(*slot);
	spin_unlock(&pci->irq_lock);
	return listening;
}

/* A negative @fd empties the slot. */
static int pvrdma_eventfd_replace(struct pvrdma_pci *pci, struct eventfd_ctx **slot, int fd)
{
	struct eventfd_ctx *ctx = fd < 0 ? NULL : eventfd_ctx_fdget(fd);

	if (IS_ERR(ctx))
		return PTR_ERR(ctx);
	spin_lock(&pci->irq_lock);
	swap(*slot, ctx);
	spin_unlock(&pci->irq_lock);
	if (ctx)
		eventfd_ctx_put(ctx);
	return 0;
}

bool pvrdma_irq_signal(struct pvrdma_datapath *dp, enum pvrdma_vector vector)
{
	struct pvrdma_pci *pci = container_of(dp, struct pvrdma_pci, dev.dp);

	if (vector == PVRDMA_VECTOR_RESPONSE)
		WRITE_ONCE(pci->responded, READ_ONCE(pci->vectors[vector]));
	return pvrdma_eventfd_raise(pci, &pci->vectors[vector]);
}

bool pvrdma_irq_request_unplug(struct pvrdma_pci *pci)
{
	return pvrdma_eventfd_raise(pci, &pci->request);
}

static u32 pvrdma_irq_count(u32 index)
{
	if (index == VFIO_PCI_MSIX_IRQ_INDEX)
		return PVRDMA_NUM_VECTORS;
	return index == VFIO_PCI_REQ_IRQ_INDEX;
}

int pvrdma_irq_get_info(void __user *arg)
{
	struct vfio_irq_info info;

	if (copy_from_user(&info, arg, sizeof(info)))
		return -EFAULT;
	/* QEMU stops the VM on the error interrupt, so the device does not offer that interrupt. */
	if (info.argsz < sizeof(info) || info.index >= VFIO_PCI_NUM_IRQS ||
	    info.index == VFIO_PCI_ERR_IRQ_INDEX)
		return -EINVAL;
	info.flags = VFIO_IRQ_INFO_EVENTFD;
	info.count = pvrdma_irq_count(info.index);
	return copy_to_user(arg, &info, sizeof(info)) ? -EFAULT : 0;
}

int pvrdma_irq_set(struct pvrdma_pci *pci, void __user *arg)
{
	union {
		s32 fds[PVRDMA_NUM_VECTORS];
		u8 bools[PVRDMA_NUM_VECTORS];
	} data;
	struct eventfd_ctx **slots;
	struct vfio_irq_set set;
	size_t size = 0;
	int err;
	u32 i;

	if (copy_from_user(&set, arg, sizeof(set)))
		return -EFAULT;
	err = vfio_set_irqs_validate_and_prepare(&set, pvrdma_irq_count(set.index),
						 VFIO_PCI_NUM_IRQS, &size);
	if (err)
		return err;
	if ((set.flags & VFIO_IRQ_SET_ACTION_TYPE_MASK) != VFIO_IRQ_SET_ACTION_TRIGGER)
		return -ENOTTY;
	if (size > sizeof(data) || copy_from_user(&data, arg + sizeof(set), size))
		return -EFAULT;

	slots = set.index == VFIO_PCI_REQ_IRQ_INDEX ? &pci->request : pci->vectors;
	if (!set.count && (set.flags & VFIO_IRQ_SET_DATA_NONE))
		for (i = 0; i < pvrdma_irq_count(set.index); i++)
			pvrdma_eventfd_replace(pci, &slots[i], -1);
	for (i = 0; !err && i < set.count; i++) {
		if (set.flags & VFIO_IRQ_SET_DATA_EVENTFD)
			err = pvrdma_eventfd_replace(pci, &slots[set.start + i], data.fds[i]);
		else if ((set.flags & VFIO_IRQ_SET_DATA_NONE) || data.bools[i])
			pvrdma_eventfd_raise(pci, &slots[set.start + i]);
	}
	return err;
}

void pvrdma_irq_close(struct pvrdma_pci *pci)
{
	int i;

	for (i = 0; i < PVRDMA_NUM_VECTORS; i++)
		pvrdma_eventfd_replace(pci, &pci->vectors[i], -1);
	pvrdma_eventfd_replace(pci, &pci->request, -1);
}
