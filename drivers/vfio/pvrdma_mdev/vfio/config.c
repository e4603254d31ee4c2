// SPDX-License-Identifier: GPL-2.0
/*
 * PCI configuration space: a type 0 header and the MSI-X capability. The VMM
 * emulates the MSI-X table. With no interrupt pin there is no INTx.
 */
#include "vfio/vfio.h"

#define PVRDMA_MSIX_CAP		0x40
#define PVRDMA_MSIX_PBA		0x800
#define PVRDMA_REGS_BAR		(PCI_BASE_ADDRESS_0 + 4 * PVRDMA_BAR_REGS)
#define PVRDMA_UAR_BAR		(PCI_BASE_ADDRESS_0 + 4 * PVRDMA_BAR_UAR)

u64 pvrdma_region_size(u32 index)
{
	switch (index) {
	case PVRDMA_BAR_MSIX:
	case PVRDMA_BAR_REGS:
		return PAGE_SIZE;
	case PVRDMA_BAR_UAR:
		return PVRDMA_UAR_SIZE;
	case VFIO_PCI_CONFIG_REGION_INDEX:
		return PCI_CFG_SPACE_SIZE;
	default:
		return 0;
	}
}

/* Returns the bits of the aligned word at @offset that a write can change. */
static u32 pvrdma_config_writable(u32 offset)
{
	switch (offset) {
	case PCI_COMMAND:
		return PCI_COMMAND_MEMORY | PCI_COMMAND_MASTER | PCI_COMMAND_INTX_DISABLE;
	case PCI_CACHE_LINE_SIZE:
	case PCI_INTERRUPT_LINE:
		return U8_MAX;
	case PCI_BASE_ADDRESS_0 ... PVRDMA_UAR_BAR:
		return -pvrdma_region_size((offset - PCI_BASE_ADDRESS_0) / 4);
	case PVRDMA_UAR_BAR + 4:
		return U32_MAX;
	case PVRDMA_MSIX_CAP:
		return (u32)(PCI_MSIX_FLAGS_ENABLE | PCI_MSIX_FLAGS_MASKALL) << 16;
	default:
		return 0;
	}
}

void pvrdma_config_init(struct pvrdma_pci *pci)
{
	u8 *config = pci->config, *msix = config + PVRDMA_MSIX_CAP;

	memset(config, 0, sizeof(pci->config));
	put_unaligned_le16(PVRDMA_PCI_VENDOR, config + PCI_VENDOR_ID);
	put_unaligned_le16(PVRDMA_PCI_DEVICE, config + PCI_DEVICE_ID);
	put_unaligned_le16(PCI_STATUS_CAP_LIST, config + PCI_STATUS);
	put_unaligned_le16(PCI_CLASS_NETWORK_OTHER, config + PCI_CLASS_DEVICE);
	put_unaligned_le16(PVRDMA_PCI_VENDOR, config + PCI_SUBSYSTEM_VENDOR_ID);
	put_unaligned_le16(PVRDMA_PCI_DEVICE, config + PCI_SUBSYSTEM_ID);
	config[PCI_REVISION_ID] = 1;
	config[PVRDMA_UAR_BAR] = PCI_BASE_ADDRESS_MEM_TYPE_64;
	config[PCI_CAPABILITY_LIST] = PVRDMA_MSIX_CAP;

	msix[PCI_CAP_LIST_ID] = PCI_CAP_ID_MSIX;
	put_unaligned_le16(PVRDMA_NUM_VECTORS - 1, msix + PCI_MSIX_FLAGS);
	put_unaligned_le32(PVRDMA_BAR_MSIX, msix + PCI_MSIX_TABLE);
	put_unaligned_le32(PVRDMA_BAR_MSIX | PVRDMA_MSIX_PBA, msix + PCI_MSIX_PBA);
}

/*
 * Has KVM track the register BAR at its present address, which succeeds only once the VMM has
 * made the memory slot. Fails a running device that has lost the tracking; see registers.c.
 */
void pvrdma_config_follow(struct pvrdma_pci *pci)
{
	bool lost;

	mutex_lock(&pci->config_lock);
	lost = pvrdma_regs_place(pci, pci->config[PCI_COMMAND] & PCI_COMMAND_MEMORY ?
				 get_unaligned_le32(pci->config + PVRDMA_REGS_BAR) : 0);
	mutex_unlock(&pci->config_lock);
	if (lost)
		pvrdma_dev_lose_registers(&pci->dev);
}

/* Reads config space. Here and in pvrdma_config_write(), the caller has checked the range. */
void pvrdma_config_read(struct pvrdma_pci *pci, u32 offset, u8 *data, u32 count)
{
	mutex_lock(&pci->config_lock);
	memcpy(data, pci->config + offset, count);
	mutex_unlock(&pci->config_lock);
	pvrdma_config_follow(pci);
}

/* Changes the writable bits. Returns the bits of the command register that were cleared. */
static u8 pvrdma_config_merge(struct pvrdma_pci *pci, u32 offset, const u8 *data, u32 count)
{
	u8 fallen;

	mutex_lock(&pci->config_lock);
	fallen = pci->config[PCI_COMMAND];
	for (; count; count--, offset++, data++) {
		u8 mask = pvrdma_config_writable(offset & ~3) >> (8 * (offset & 3));

		pci->config[offset] = (pci->config[offset] & ~mask) | (*data & mask);
	}
	pvrdma_uar_moved(pci, get_unaligned_le64(pci->config + PVRDMA_UAR_BAR));
	fallen &= ~pci->config[PCI_COMMAND];
	mutex_unlock(&pci->config_lock);
	return fallen;
}

/*
 * Writes config space, and stops all DMA if the guest clears Bus Master Enable. The guest's
 * driver has no shutdown method, so before a kexec nothing else tells the device that guest
 * memory is about to be reused.
 */
void pvrdma_config_write(struct pvrdma_pci *pci, u32 offset, const u8 *data, u32 count)
{
	if (pvrdma_config_merge(pci, offset, data, count) & PCI_COMMAND_MASTER)
		pvrdma_dev_forbid_dma(&pci->dev);
	pvrdma_config_follow(pci);
}

/*
 * Restores config space from a saved state. QEMU restores only the command register, but the UAR
 * cannot be tracked unless its BAR is restored too.
 */
void pvrdma_config_load(struct pvrdma_pci *pci, const u8 *saved)
{
	pvrdma_config_merge(pci, 0, saved, PVRDMA_CONFIG_SIZE);
}
