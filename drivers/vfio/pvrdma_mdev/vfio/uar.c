// SPDX-License-Identifier: GPL-2.0
/*
 * The doorbell BAR (the UAR), and how a store to it reaches the module.
 *
 * In the doorbell mode "trap", the VMM cannot map the BAR, and passes each store to write(). In
 * the other modes the BAR is the module's memory, in which KVM can track single pages. If KVM
 * cannot track, the first page, which is the guest kernel's, still traps to the VMM.
 *
 * KVM counts how often each page is tracked, warns if a count goes negative, and forgets the
 * counts when their memory slot is removed. The bitmap uar->tracked records the pages whose
 * count this module has raised.
 */
#include <linux/vmalloc.h>

#include "vfio/vfio.h"

static void pvrdma_uar_tracked_write(struct kvm_page_track_notifier_node *node, u64 gpa,
				     const u8 *data, int bytes)
{
	struct pvrdma_pci *pci = container_of(node, struct pvrdma_pci, uar.notifier);
	u64 uar_gfn = READ_ONCE(pci->uar.gfn), regs_gfn = READ_ONCE(pci->regs.gfn);
	bool is_word = bytes == sizeof(u32) && IS_ALIGNED(gpa, sizeof(u32));
	u32 invalid = is_word ? 0 : PVRDMA_REG_INVALID;
	u32 val = is_word ? get_unaligned_le32(data) : 0;
	u64 offset = gpa - (uar_gfn << PAGE_SHIFT);

	pvrdma_guest_is_heard(pci);
	/* KVM reports every write that it emulates, including writes outside our BARs. */
	if (uar_gfn && offset < PVRDMA_UAR_SIZE) {
		pvrdma_doorbell(&pci->dev.dp, offset | invalid, val, PVRDMA_MODE_KVM);
	} else if (regs_gfn && gpa >> PAGE_SHIFT == regs_gfn) {
		pvrdma_regs_write(pci, offset_in_page(gpa) | invalid, val);
		pvrdma_response_await(pci);
	}
}

static void pvrdma_uar_slot_removed(struct kvm_page_track_notifier_node *node, u64 gfn,
				    unsigned long npages)
{
	struct pvrdma_pci *pci = container_of(node, struct pvrdma_pci, uar.notifier);
	struct pvrdma_uar *uar = &pci->uar;
	unsigned int page;

	mutex_lock(&uar->lock);
	for_each_set_bit(page, uar->tracked, PVRDMA_MAX_UAR) {
		if (uar->gfn + page - gfn < npages) {
			/*
			 * If only the slot for SMM was removed, the normal slot still has our
			 * count, so drop the count.
			 */
			pvrdma_kvm_track(uar->kvm, uar->gfn + page, false);
			__clear_bit(page, uar->tracked);
			pvrdma_tracking_lost(&pci->dev.dp);
		}
	}
	mutex_unlock(&uar->lock);
	pvrdma_regs_slot_removed(pci, gfn, npages);
}

PVRDMA_DEFINE_TRACKER(pvrdma_uar_tracker, pvrdma_uar_tracked_write, pvrdma_uar_slot_removed);

static void pvrdma_uar_untrack_all(struct pvrdma_uar *uar)
{
	unsigned int page;

	for_each_set_bit(page, uar->tracked, PVRDMA_MAX_UAR)
		pvrdma_kvm_track(uar->kvm, uar->gfn + page, false);
	bitmap_zero(uar->tracked, PVRDMA_MAX_UAR);
}

/* Notes that the UAR's BAR now holds @address. The VMM moves the memory slot only later. */
void pvrdma_uar_moved(struct pvrdma_pci *pci, u64 address)
{
	struct pvrdma_uar *uar = &pci->uar;

	mutex_lock(&uar->lock);
	if (uar->gfn != address >> PAGE_SHIFT) {
		if (!bitmap_empty(uar->tracked, PVRDMA_MAX_UAR))
			pvrdma_tracking_lost(&pci->dev.dp);
		pvrdma_uar_untrack_all(uar);
		WRITE_ONCE(uar->gfn, address >> PAGE_SHIFT);
	}
	mutex_unlock(&uar->lock);
}

bool pvrdma_uar_track(struct pvrdma_datapath *dp, u32 page, bool on)
{
	struct pvrdma_uar *uar = &container_of(dp, struct pvrdma_pci, dev.dp)->uar;
	bool seen;

	if (dp->mode == PVRDMA_MODE_TRAP)
		return on;

	mutex_lock(&uar->lock);
	if (uar->kvm && uar->gfn && on != test_bit(page, uar->tracked) &&
	    (!pvrdma_kvm_track(uar->kvm, uar->gfn + page, on) || !on))
		__assign_bit(page, uar->tracked, on);
	seen = uar->kvm ? test_bit(page, uar->tracked) : !page && !uar->first_mapped;
	mutex_unlock(&uar->lock);
	return seen == on;
}

int pvrdma_uar_describe(struct pvrdma_pci *pci, struct vfio_region_info *info,
			struct vfio_info_cap *caps)
{
	struct vfio_region_info_cap_sparse_mmap *sparse;
	size_t size = struct_size(sparse, areas, 1);
	int err;

	if (pci->dev.dp.mode == PVRDMA_MODE_TRAP)
		return 0;
	info->flags |= VFIO_REGION_INFO_FLAG_MMAP;
	if (pci->dev.dp.can_track)
		return 0;

	sparse = kzalloc(size, GFP_KERNEL);
	if (!sparse)
		return -ENOMEM;
	sparse->header.id = VFIO_REGION_INFO_CAP_SPARSE_MMAP;
	sparse->header.version = 1;
	sparse->nr_areas = 1;
	sparse->areas[0].offset = PAGE_SIZE;
	sparse->areas[0].size = PVRDMA_UAR_SIZE - PAGE_SIZE;
	err = vfio_info_add_capability(caps, &sparse->header, size);
	kfree(sparse);
	return err;
}

int pvrdma_uar_mmap(struct pvrdma_pci *pci, struct vm_area_struct *vma, u64 offset)
{
	unsigned long done, size = vma->vm_end - vma->vm_start;
	struct pvrdma_uar *uar = &pci->uar;
	int err = 0;

	if (pci->dev.dp.mode == PVRDMA_MODE_TRAP || !(vma->vm_flags & VM_SHARED) ||
	    offset > PVRDMA_UAR_SIZE || size > PVRDMA_UAR_SIZE - offset)
		return -EINVAL;

	pvrdma_vm_flags_set(vma, VM_DONTEXPAND | VM_DONTDUMP);
	for (done = 0; !err && done < size; done += PAGE_SIZE)
		err = vm_insert_page(vma, vma->vm_start + done,
				     vmalloc_to_page(uar->memory + offset + done));
	if (!err && !offset && !pci->dev.dp.can_track) {
		mutex_lock(&uar->lock);
		uar->first_mapped = true;
		mutex_unlock(&uar->lock);
		pvrdma_tracking_lost(&pci->dev.dp);
	}
	return err;
}

/*
 * Allocates the memory of both BARs and registers with KVM. This runs in a thread of the VMM.
 * KVM reports no store until a BAR has an address.
 */
int pvrdma_uar_open(struct pvrdma_pci *pci)
{
	struct pvrdma_uar *uar = &pci->uar;

	uar->memory = __vmalloc(PVRDMA_UAR_SIZE, GFP_KERNEL_ACCOUNT | __GFP_ZERO);
	if (!uar->memory || pvrdma_regs_open(pci)) {
		vfree(uar->memory);
		return -ENOMEM;
	}
	uar->gfn = 0;
	uar->first_mapped = false;
	uar->notifier = pvrdma_uar_tracker;
	uar->kvm = pvrdma_kvm_attach(&pci->vdev, &uar->notifier);
	return 0;
}

/* Ends all tracking. After this function returns, KVM makes no more calls to the device. */
void pvrdma_uar_stop(struct pvrdma_pci *pci)
{
	struct pvrdma_uar *uar = &pci->uar;
	pvrdma_kvm_t *kvm = uar->kvm;

	pvrdma_regs_place(pci, 0);
	mutex_lock(&uar->lock);
	pvrdma_uar_untrack_all(uar);
	uar->kvm = NULL;
	mutex_unlock(&uar->lock);
	if (kvm)
		pvrdma_kvm_detach(kvm, &uar->notifier);
}

void pvrdma_uar_close(struct pvrdma_pci *pci)
{
	pvrdma_regs_close(pci);
	vfree(pci->uar.memory);
}
