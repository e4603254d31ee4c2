// SPDX-License-Identifier: GPL-2.0
/*
 * The register BAR as a page of memory.
 *
 * The VMM holds its global lock while it forwards a register write, and a command can take a
 * second. Holding the lock that long would stop the guest's NIC and every vCPU that touches the
 * NIC, perhaps including the vCPU that must handle the command's interrupt. So where KVM can
 * track stores, the VMM maps a page that holds the readable registers, and KVM reports each
 * write to the module in the vCPU's thread.
 *
 * The module never sees a store to an untracked page, and KVM can track only a page that has a
 * memory slot. The VMM makes that slot after it has passed on the BAR's address. So the module
 * tries to track the page at each access to config space, and the guest's driver makes several
 * such accesses before it uses a register. Until the page is tracked, ERR reads as an error. The
 * guest frees an object's pages whatever ERR says, so a device that loses its tracking must
 * fail.
 */
#include "vfio/vfio.h"

static bool pvrdma_regs_are_mappable(const struct pvrdma_pci *pci)
{
	return pci->dev.dp.can_track && pci->dev.dp.mode != PVRDMA_MODE_TRAP;
}

static void __pvrdma_regs_show(struct pvrdma_pci *pci)
{
	struct pvrdma_regs *regs = &pci->regs;
	u32 *words = page_address(regs->page);
	u32 offset, val;

	lockdep_assert_held(&pci->uar.lock);
	for (offset = 0; offset <= PVRDMA_REG_MACH; offset += sizeof(u32)) {
		val = pvrdma_dev_reg_value(&pci->dev, offset);
		if (offset == PVRDMA_REG_ERR && !regs->tracked)
			val = ENODEV;
		WRITE_ONCE(words[offset / sizeof(u32)], val);
	}
}

/* Copies the registers to their page. Call this after anything that can change a register. */
void pvrdma_regs_show(struct pvrdma_pci *pci)
{
	mutex_lock(&pci->uar.lock);
	__pvrdma_regs_show(pci);
	mutex_unlock(&pci->uar.lock);
}

void pvrdma_regs_write(struct pvrdma_pci *pci, u32 offset, u32 val)
{
	pvrdma_dev_reg_write(&pci->dev, offset, val);
	pvrdma_regs_show(pci);
}

/*
 * Tracks the page at @gfn instead of the present page, or no page if @gfn is 0. Returns true if
 * the registers were tracked before and no longer are.
 */
static bool pvrdma_regs_retrack(struct pvrdma_pci *pci, u64 gfn)
{
	struct pvrdma_regs *regs = &pci->regs;
	bool was_tracked = regs->tracked;

	if (was_tracked)
		pvrdma_kvm_track(pci->uar.kvm, regs->gfn, false);
	WRITE_ONCE(regs->gfn, gfn);
	regs->tracked = gfn && regs->mapped && pci->uar.kvm &&
			!pvrdma_kvm_track(pci->uar.kvm, gfn, true);
	__pvrdma_regs_show(pci);
	return was_tracked && !regs->tracked;
}

/*
 * Notes that the BAR is at @address, which is 0 if the BAR is disabled. Returns true if the
 * caller must call pvrdma_dev_lose_registers() once it holds no lock.
 */
bool pvrdma_regs_place(struct pvrdma_pci *pci, u64 address)
{
	struct pvrdma_regs *regs = &pci->regs;
	u64 gfn = address >> PAGE_SHIFT;
	bool lost = false;

	mutex_lock(&pci->uar.lock);
	if (!regs->tracked || regs->gfn != gfn)
		lost = pvrdma_regs_retrack(pci, gfn);
	mutex_unlock(&pci->uar.lock);
	return lost;
}

/*
 * Checks whether the register page is still tracked after KVM has removed a memory slot. If the
 * slot was the copy for SMM, the page is still tracked, and the check must not interrupt that.
 * KVM counts how often a page is tracked and refuses a page that has no slot, so the check adds
 * one to the count and then takes it away.
 */
void pvrdma_regs_slot_removed(struct pvrdma_pci *pci, u64 gfn, unsigned long npages)
{
	struct pvrdma_regs *regs = &pci->regs;
	bool lost = false;

	mutex_lock(&pci->uar.lock);
	if (regs->tracked && regs->gfn - gfn < npages) {
		lost = pvrdma_kvm_track(pci->uar.kvm, regs->gfn, true);
		pvrdma_kvm_track(pci->uar.kvm, regs->gfn, false);
		regs->tracked = !lost;
		__pvrdma_regs_show(pci);
	}
	mutex_unlock(&pci->uar.lock);
	if (lost)
		pvrdma_dev_lose_registers(&pci->dev);
}

bool pvrdma_regs_are_lost(struct pvrdma_pci *pci)
{
	bool lost;

	mutex_lock(&pci->uar.lock);
	lost = pci->regs.mapped && !pci->regs.tracked;
	mutex_unlock(&pci->uar.lock);
	return lost;
}

void pvrdma_regs_describe(struct pvrdma_pci *pci, struct vfio_region_info *info)
{
	if (pvrdma_regs_are_mappable(pci))
		info->flags |= VFIO_REGION_INFO_FLAG_MMAP;
}

int pvrdma_regs_mmap(struct pvrdma_pci *pci, struct vm_area_struct *vma, u64 offset)
{
	if (!pvrdma_regs_are_mappable(pci) || !(vma->vm_flags & VM_SHARED) || offset ||
	    vma_pages(vma) != 1)
		return -EINVAL;
	mutex_lock(&pci->uar.lock);
	pci->regs.mapped = true;
	__pvrdma_regs_show(pci);
	mutex_unlock(&pci->uar.lock);
	pvrdma_vm_flags_set(vma, VM_DONTEXPAND | VM_DONTDUMP);
	return vm_insert_page(vma, vma->vm_start, pci->regs.page);
}

int pvrdma_regs_open(struct pvrdma_pci *pci)
{
	pci->regs = (struct pvrdma_regs){ alloc_page(GFP_KERNEL_ACCOUNT | __GFP_ZERO) };
	return pci->regs.page ? 0 : -ENOMEM;
}

void pvrdma_regs_close(struct pvrdma_pci *pci)
{
	put_page(pci->regs.page);
}
