// SPDX-License-Identifier: GPL-2.0
/*
 * The table of host drivers and their quirks. No other file tests which driver a port has.
 *
 * Only Soft-RoCE and vmw_pvrdma have been tested, and no real RoCE hardware. The other rows
 * come from reading the drivers' source, and Documentation/nics.rst names the functions.
 */
#include <linux/moduleparam.h>
#include <linux/pci.h>

#include "backend/private.h"

static bool allow_unlisted;
module_param(allow_unlisted, bool, 0644);
MODULE_PARM_DESC(allow_unlisted, "Serve guests on drivers that nobody has checked (default: N)");

static char treat_as[16];
#ifdef CONFIG_PVRDMA_MDEV_TEST_HOOKS
module_param_string(treat_as, treat_as, sizeof(treat_as), 0644);
MODULE_PARM_DESC(treat_as, "For tests: give new Soft-RoCE devices the quirks of this driver");
#endif

static const struct pvrdma_quirks pvrdma_drivers[] = {
	{
		.name = "rxe", .driver_id = RDMA_DRIVER_RXE,
		.any_entries = true, .page_sizes = PAGE_SIZE, .send_bytes = 224, .mr_bytes = 1024,
		.places_first = true, .ignores_mac = true, .fails_on_drop = true,
		.resets_cleanly = true, .resets_twice = true, .flat_page_list = true,
		.copies_late = true, .cq_tasklet = true, .needs_route = true,
		.invalidates_any = true,
	}, {
		.name = "mlx5", .driver_id = RDMA_DRIVER_MLX5,
		.send_bytes = 256, .mr_bytes = 2048,
		.no_atomics = true, .limits_sq_bytes = true, .relaxes_order = true,
	}, {
		.name = "bnxt_re", .driver_id = RDMA_DRIVER_BNXT_RE,
		.send_bytes = 192, .extra_sends = 129, .mr_bytes = PAGE_SIZE,
	}, {
		/* Above 512 entries, irdma may build a two-level list but post it as one level. */
		.name = "irdma", .driver_id = RDMA_DRIVER_IRDMA,
		.max_entries = 512, .page_sizes = SZ_4K | SZ_2M | SZ_1G,
		.send_bytes = 192, .extra_sends = 258,
		.no_atomics = true, .no_reuse = true, .no_last_wqe = true,
	}, {
		.name = "hns", .driver_id = RDMA_DRIVER_HNS,
		.send_bytes = 72, .mr_bytes = PAGE_SIZE,
		.no_local_inv = true, .no_sqd = true,
	}, {
		/* Above 8192 entries, qedr writes data pages over its list's top level. */
		.name = "qedr", .driver_id = RDMA_DRIVER_QEDR,
		.max_entries = 8192, .send_bytes = 432, .mr_bytes = 2 * PAGE_SIZE,
		.no_ud = true, .no_last_wqe = true,
	}, {
		.name = "ionic", .driver_id = PVRDMA_DRIVER_IONIC,
		.send_bytes = 96, .extra_sends = 1, .no_srq = true,
	}, {
		.name = "vmw_pvrdma", .driver_id = RDMA_DRIVER_VMW_PVRDMA,
		.max_entries = PVRDMA_FAST_REG_MAX_PAGES, .page_sizes = SZ_4K,
		.send_bytes = 80, .mr_bytes = 2 * PAGE_SIZE, .no_srq = true,
	}, {
		.name = "ocrdma", .driver_id = RDMA_DRIVER_OCRDMA,
		.refused = "a guest could choose an MR's offset in host memory",
	}, {
		.name = "erdma", .driver_id = PVRDMA_DRIVER_ERDMA,
		.refused = "its receives have only one SGE",
	}, {
		/* The last row is for all other drivers. It is cautious about each hazard. */
		.name = "unlisted",
		.max_entries = 512, .page_sizes = PAGE_SIZE,
		.send_bytes = 432, .mr_bytes = 2 * PAGE_SIZE, .no_last_wqe = true,
	},
};

#define PVRDMA_UNLISTED	(&pvrdma_drivers[ARRAY_SIZE(pvrdma_drivers) - 1])

/**
 * pvrdma_quirks_apply() - work out what a port can safely do
 * @port: a port whose quirks have been chosen
 * @attrs: what its driver reports
 *
 * Context: any.
 */
void pvrdma_quirks_apply(struct pvrdma_port *port, const struct ib_device_attr *attrs)
{
	const struct pvrdma_quirks *quirks = &port->quirks;

	port->attrs = *attrs;
	port->max_entries = min_not_zero(attrs->max_fast_reg_page_list_len, quirks->max_entries);
	port->attrs.max_fast_reg_page_list_len = quirks->no_local_inv ? 0 : port->max_entries;
	if (quirks->any_entries || port->max_entries > PVRDMA_PDIR_MAX_PAGES)
		port->max_entries = PVRDMA_PDIR_MAX_PAGES;
	/* ib_map_mr_sg() takes the size in 32 bits. */
	port->page_sizes = PAGE_SIZE | (attrs->page_size_cap & (quirks->page_sizes ?: U64_MAX) &
					GENMASK_ULL(30, PAGE_SHIFT));
	if (quirks->no_atomics)
		port->attrs.atomic_cap = IB_ATOMIC_NONE;
	if (quirks->no_srq)
		port->attrs.max_srq = 0;
}

static const struct pvrdma_quirks *pvrdma_quirks_named(void)
{
	const struct pvrdma_quirks *row = pvrdma_drivers;

	kernel_param_lock(THIS_MODULE);
	if (sysfs_streq(treat_as, ""))
		row = NULL;
	while (row && row != PVRDMA_UNLISTED && !sysfs_streq(treat_as, row->name))
		row++;
	kernel_param_unlock(THIS_MODULE);
	return row;
}

/*
 * Refuses a device that uses PCIe relaxed ordering, with which a program that polls a message's
 * last byte may read old data. The setting can change at any time, so each open checks it.
 */
int pvrdma_quirks_check_order(struct pvrdma_host *host)
{
#ifdef CONFIG_PCI
	struct device *dma = host->port->ibdev->dma_device;

	if (host->port->quirks.relaxes_order && dma && dev_is_pci(dma) &&
	    pcie_relaxed_ordering_enabled(to_pci_dev(dma))) {
		pvrdma_log(host->obs,
			   "PCIe relaxed ordering would let the guest read old data; turn it off with: setpci -s %s CAP_EXP+8.w=0:10\n",
			   dev_name(dma));
		return -EOPNOTSUPP;
	}
#endif
	return 0;
}

/*
 * Chooses the port's quirks. Returns -EOPNOTSUPP, and logs why, if the port must not serve
 * guests.
 */
int pvrdma_quirks_choose(struct pvrdma_port *port)
{
	const struct pvrdma_quirks *own = pvrdma_drivers, *row;
	struct ib_device *ibdev = port->ibdev;

	while (own != PVRDMA_UNLISTED && own->driver_id != ibdev->ops.driver_id)
		own++;
	row = (own->driver_id == RDMA_DRIVER_RXE ? pvrdma_quirks_named() : NULL) ?: own;
	if (row->refused) {
		dev_warn(&ibdev->dev, "pvrdma_mdev: no mdev parent, since the driver is %s: %s\n",
			 row->name, row->refused);
		return -EOPNOTSUPP;
	}
	if (row == PVRDMA_UNLISTED && !READ_ONCE(allow_unlisted)) {
		dev_warn(&ibdev->dev,
			 "pvrdma_mdev: no mdev parent, since nobody has checked this driver; load the module with allow_unlisted=1 to use it\n");
		return -EOPNOTSUPP;
	}
	port->quirks = *row;
	port->quirks.software = own->software;
	pvrdma_quirks_apply(port, &ibdev->attrs);
	return 0;
}
