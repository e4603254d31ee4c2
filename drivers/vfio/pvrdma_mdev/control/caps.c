// SPDX-License-Identifier: GPL-2.0
/*
 * The capabilities and port attributes that the guest reads. A capability is the
 * least of what the host device, the guest driver and the mdev's limit allow.
 */
#include <linux/sizes.h>
#include <rdma/ib_cache.h>

#include "control/private.h"

/* A guest's CQ is only a ring, so the host device does not limit its size. */
#define PVRDMA_MAX_CQE		262144
/* max_mr_size leaves an eighth of the pin limit for rings, but no more than this. */
#define PVRDMA_RING_ALLOWANCE	SZ_32M

#define PVRDMA_CAP_FLAGS	(IB_DEVICE_PORT_ACTIVE_EVENT | IB_DEVICE_SYS_IMAGE_GUID | \
				 IB_DEVICE_RC_RNR_NAK_GEN)

/*
 * Returns a limit that is a power of two, because the guest rounds a size up to a power of two
 * before it compares the size with the limit.
 */
static u32 pvrdma_size_cap(u32 host, u32 most)
{
	return host ? rounddown_pow_of_two(min(host, most)) : 0;
}

/* Derives a locally administered GUID from the mdev's UUID, so that a reboot keeps the GUID. */
static __be64 pvrdma_node_guid(const struct pvrdma_dev *dev)
{
	uuid_t uuid = {};
	__be64 half[2];

	uuid_parse(dev->dp.obs.name, &uuid);
	memcpy(half, &uuid, sizeof(half));
	return ((half[0] ^ half[1]) & ~cpu_to_be64(BIT_ULL(56))) | cpu_to_be64(BIT_ULL(57));
}

/*
 * How long an MR can be depends on the layout of its pages, and on what else is pinned. But the
 * guest uses one field, max_mr_size, both to report the limit to programs and to refuse longer
 * MRs. So the field starts as the length that always works, and the guest's ib_core keeps that
 * value for ibv_query_device(). pvrdma_caps_widen() later raises the field to the longest length
 * that can work.
 */
static void pvrdma_mr_sizes_init(struct pvrdma_dev *dev)
{
	const struct pvrdma_port *port = dev->dp.host.port;
	u64 pins = dev->settings.limits[PVRDMA_LIMIT_PINNED_BYTES];
	u64 sure = min(pvrdma_region_sure_bytes(port),
		       pins - min_t(u64, pins / 8, PVRDMA_RING_ALLOWANCE));

	dev->longest_mr = min(pvrdma_region_most_bytes(port), pins);
	sure = max_t(u64, round_down(sure, PAGE_SIZE), 2 * PAGE_SIZE);
	dev->dp.caps.max_mr_size = sure - PAGE_SIZE;
}

/*
 * Raises max_mr_size in the shared region; see pvrdma_mr_sizes_init(). This is called when the
 * guest creates a user context, which proves that its ib_core has read the first value.
 */
void pvrdma_caps_widen(struct pvrdma_dev *dev)
{
	struct pvrdma_pins *pins;

	if (!dev->mr_size_iova)
		return;
	pins = pvrdma_pins_from_range(&dev->dp.mem, dev->mr_size_iova, sizeof(u64));
	pins = pvrdma_pins_vmap(pins);
	if (IS_ERR(pins))
		return;
	put_unaligned(dev->longest_mr, (u64 *)(pins->vaddr + offset_in_page(dev->mr_size_iova)));
	pvrdma_pins_release(pins);
	dev->mr_size_iova = 0;
}

void pvrdma_caps_init(struct pvrdma_dev *dev)
{
	const struct pvrdma_port *port = dev->dp.host.port;
	const struct ib_device_attr *host = &port->attrs;
	u32 max_wr = min_t(u32, host->max_cqe - 1, PVRDMA_MAX_QP_WR);
	const u64 *limits = dev->settings.limits;
	struct pvrdma_caps *caps = &dev->dp.caps;

	memset(caps, 0, sizeof(*caps));
	caps->fw_ver = 1ULL << 32;
	caps->node_guid = pvrdma_node_guid(dev);
	caps->sys_image_guid = caps->node_guid;
	caps->vendor_id = PVRDMA_PCI_VENDOR;
	caps->vendor_part_id = PVRDMA_PCI_DEVICE;
	caps->hw_ver = 1;
	caps->device_cap_flags = host->device_cap_flags & PVRDMA_CAP_FLAGS;
	caps->page_size_cap = PVRDMA_PAGE_SIZE;
	pvrdma_mr_sizes_init(dev);

	caps->max_pd = limits[PVRDMA_LIMIT_PD];
	caps->max_cq = limits[PVRDMA_LIMIT_CQ];
	caps->max_qp = limits[PVRDMA_LIMIT_QP];
	caps->max_srq = limits[PVRDMA_LIMIT_SRQ];
	caps->max_mr = limits[PVRDMA_LIMIT_MR];
	caps->max_ah = limits[PVRDMA_LIMIT_AH];
	caps->max_uar = PVRDMA_MAX_UAR;

	caps->max_qp_wr = pvrdma_size_cap(host->max_qp_wr, max_wr);
	caps->max_sge = pvrdma_size_cap(min(host->max_send_sge, host->max_recv_sge),
					PVRDMA_MAX_SGE);
	caps->max_sge_rd = min_t(u32, host->max_sge_rd, caps->max_sge);
	caps->max_cqe = PVRDMA_MAX_CQE;
	caps->max_srq_wr = pvrdma_size_cap(host->max_srq_wr, max_wr);
	caps->max_srq_sge = pvrdma_size_cap(host->max_srq_sge, PVRDMA_MAX_SGE);
	caps->max_qp_rd_atom = min_t(u32, host->max_qp_rd_atom, U8_MAX);
	caps->max_qp_init_rd_atom = min_t(u32, host->max_qp_init_rd_atom, U8_MAX);
	caps->max_res_rd_atom = caps->max_qp_rd_atom * caps->max_qp;

	if (host->atomic_cap != IB_ATOMIC_NONE)
		caps->atomic_ops = PVRDMA_ATOMIC_OPS;
	caps->max_fast_reg_page_list_len = limits[PVRDMA_LIMIT_FAST_REG_PAGES];
	if (caps->max_fast_reg_page_list_len)
		caps->bmme_flags = PVRDMA_BMME_FLAGS;

	caps->phys_port_cnt = 1;
	caps->gid_types = PVRDMA_GID_TYPE_ROCE_V2;
	caps->gid_tbl_len = PVRDMA_MAX_GIDS;
	caps->max_pkeys = 1;
	caps->local_ca_ack_delay = host->local_ca_ack_delay;
}

int pvrdma_cmd_query_port(struct pvrdma_dev *dev, const struct pvrdma_request *req,
			  struct pvrdma_response *resp)
{
	struct pvrdma_port_attr *port = &resp->port;
	bool failed = dev->dp.state == PVRDMA_STATE_FAILED;
	struct ib_port_attr host;

	if (req->query.port != PVRDMA_PORT)
		return pvrdma_refuse(&dev->dp.obs, bad_value, -EINVAL);
	pvrdma_host_query_port(&dev->dp.host, !failed, &host);
	port->state = failed ? IB_PORT_DOWN : host.state;
	port->phys_state = failed ? IB_PORT_PHYS_STATE_DISABLED : host.phys_state;
	port->max_mtu = host.max_mtu;
	port->active_mtu = host.active_mtu;
	port->active_width = host.active_width;
	port->active_speed = min_t(u16, host.active_speed, IB_SPEED_NDR);
	port->port_cap_flags = IB_PORT_CM_SUP;
	port->max_msg_sz = min(host.max_msg_sz, PVRDMA_MAX_MSG_SIZE);
	port->gid_tbl_len = PVRDMA_MAX_GIDS;
	port->pkey_tbl_len = 1;
	port->max_vl_num = 1;
	return 0;
}

int pvrdma_cmd_query_pkey(struct pvrdma_dev *dev, const struct pvrdma_request *req,
			  struct pvrdma_response *resp)
{
	if (req->query.port != PVRDMA_PORT || req->query.index)
		return pvrdma_refuse(&dev->dp.obs, bad_value, -EINVAL);
	resp->pkey = PVRDMA_DEFAULT_PKEY;
	return 0;
}
