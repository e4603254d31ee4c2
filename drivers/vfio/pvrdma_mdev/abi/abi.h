/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The PVRDMA device interface, version 20: registers, the shared region and
 * the rings. The kernel's UAPI header already describes doorbells, WQEs and
 * CQEs. Everything is little-endian, in pages of 4 KiB.
 */
#ifndef PVRDMA_ABI_H
#define PVRDMA_ABI_H

#include <linux/build_bug.h>
#include <linux/types.h>
#include <rdma/vmw_pvrdma-abi.h>

#define PVRDMA_PCI_VENDOR		0x15ad
#define PVRDMA_PCI_DEVICE		0x0820

#define PVRDMA_VERSION			20
#define PVRDMA_PAGE_SHIFT		12
#define PVRDMA_PAGE_SIZE		4096
#define PVRDMA_PORT			1
#define PVRDMA_DEFAULT_PKEY		0xffff

/* A directory page lists table pages, and a table page lists data pages. */
#define PVRDMA_TABLE_ENTRIES		512
#define PVRDMA_PDIR_MAX_PAGES		(512 * 512)
#define PVRDMA_FAST_REG_MAX_PAGES	128

enum pvrdma_bar {
	PVRDMA_BAR_MSIX,
	PVRDMA_BAR_REGS,
	PVRDMA_BAR_UAR,
};

enum pvrdma_reg {
	PVRDMA_REG_VERSION	= 0x00,
	PVRDMA_REG_DSRLOW	= 0x04,
	PVRDMA_REG_DSRHIGH	= 0x08,
	PVRDMA_REG_CTL		= 0x0c,
	PVRDMA_REG_REQUEST	= 0x10,
	PVRDMA_REG_ERR		= 0x14,
	PVRDMA_REG_ICR		= 0x18,
	PVRDMA_REG_IMR		= 0x1c,
	PVRDMA_REG_MACL		= 0x20,
	PVRDMA_REG_MACH		= 0x24,
};

enum pvrdma_ctl {
	PVRDMA_CTL_ACTIVATE,
	PVRDMA_CTL_UNQUIESCE,
	PVRDMA_CTL_RESET,
};

enum pvrdma_vector {
	PVRDMA_VECTOR_RESPONSE,
	PVRDMA_VECTOR_ASYNC,
	PVRDMA_VECTOR_CQ,
	PVRDMA_NUM_VECTORS,
};

enum pvrdma_event {
	PVRDMA_EVENT_CQ_ERR		= 0,
	PVRDMA_EVENT_QP_FATAL		= 1,
	PVRDMA_EVENT_QP_REQ_ERR		= 2,
	PVRDMA_EVENT_QP_ACCESS_ERR	= 3,
	PVRDMA_EVENT_COMM_EST		= 4,
	PVRDMA_EVENT_SQ_DRAINED		= 5,
	PVRDMA_EVENT_DEVICE_FATAL	= 8,
	PVRDMA_EVENT_PORT_ACTIVE	= 9,
	PVRDMA_EVENT_PORT_ERR		= 10,
	PVRDMA_EVENT_SRQ_ERR		= 14,
	PVRDMA_EVENT_SRQ_LIMIT_REACHED	= 15,
	PVRDMA_EVENT_QP_LAST_WQE_REACHED = 16,
};

#define PVRDMA_SEND_FENCE		0x01
#define PVRDMA_SEND_SIGNALED		0x02
#define PVRDMA_SEND_SOLICITED		0x04
#define PVRDMA_SEND_INLINE		0x08
#define PVRDMA_SEND_IP_CSUM		0x10
#define PVRDMA_SEND_FLAGS		0x1f

#define PVRDMA_ATOMIC_OPS		0x3	/* compare-swap, fetch-add */
#define PVRDMA_BMME_FLAGS		0x7	/* both invalidations, fast-reg */
#define PVRDMA_GID_TYPE_ROCE_V2		0x2

struct pvrdma_caps {
	__u64 fw_ver;
	__be64 node_guid;
	__be64 sys_image_guid;
	__u64 max_mr_size;
	__u64 page_size_cap;
	__u32 unused1[6];
	__u32 vendor_id;
	__u32 vendor_part_id;
	__u32 hw_ver;
	__u32 max_qp;
	__u32 max_qp_wr;
	__u32 device_cap_flags;
	__u32 max_sge;
	__u32 max_sge_rd;
	__u32 max_cq;
	__u32 max_cqe;
	__u32 max_mr;
	__u32 max_pd;
	__u32 max_qp_rd_atom;
	__u32 unused2;
	__u32 max_res_rd_atom;
	__u32 max_qp_init_rd_atom;
	__u32 unused3[9];
	__u32 max_ah;
	__u32 unused4[2];
	__u32 max_srq;
	__u32 max_srq_wr;
	__u32 max_srq_sge;
	__u32 max_uar;
	__u32 gid_tbl_len;
	__u16 max_pkeys;
	__u8 local_ca_ack_delay;
	__u8 phys_port_cnt;
	__u8 mode;
	__u8 atomic_ops;
	__u8 bmme_flags;
	__u8 gid_types;
	__u32 max_fast_reg_page_list_len;
};

struct pvrdma_ring_info {
	__u32 num_pages;
	__u32 reserved;
	__u64 pdir;
};

/* The device shared region. The guest fills in everything except the capabilities. */
struct pvrdma_dsr {
	__u32 driver_version;
	__u32 unused[3];
	__u64 cmd_slot;
	__u64 resp_slot;
	struct pvrdma_ring_info async_ring;
	struct pvrdma_ring_info notify_ring;
	__u64 uar_pfn;
	struct pvrdma_caps caps;
};

/* The indexes of a ring. In a ring of N entries, both run modulo 2N. */
struct pvrdma_ring_state {
	__u32 tail;
	__u32 head;
};

/* The offset of a ring's state in its first page. Send queues use TX, and all other rings RX. */
#define PVRDMA_STATE_TX			0
#define PVRDMA_STATE_RX			8

struct pvrdma_eqe {
	__u32 type;
	__u32 info;
};

static_assert(sizeof(struct pvrdma_dsr) == 280, "shared region");
static_assert(sizeof(struct pvrdma_sq_wqe_hdr) == 80, "send WQE");
static_assert(sizeof(struct pvrdma_rq_wqe_hdr) == 16, "receive WQE");
static_assert(sizeof(struct pvrdma_cqe) == 64, "CQE");

#endif /* PVRDMA_ABI_H */
