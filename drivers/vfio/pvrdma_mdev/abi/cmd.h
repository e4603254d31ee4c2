/* SPDX-License-Identifier: GPL-2.0 */
/*
 * PVRDMA commands and their responses. QP types, states, attribute masks,
 * MTUs and access flags have the InfiniBand values that ib_core also uses.
 */
#ifndef PVRDMA_ABI_CMD_H
#define PVRDMA_ABI_CMD_H

#include <linux/build_bug.h>
#include <linux/types.h>

enum pvrdma_cmd {
	PVRDMA_CMD_QUERY_PORT,
	PVRDMA_CMD_QUERY_PKEY,
	PVRDMA_CMD_CREATE_PD,
	PVRDMA_CMD_DESTROY_PD,
	PVRDMA_CMD_CREATE_MR,
	PVRDMA_CMD_DESTROY_MR,
	PVRDMA_CMD_CREATE_CQ,
	PVRDMA_CMD_RESIZE_CQ,
	PVRDMA_CMD_DESTROY_CQ,
	PVRDMA_CMD_CREATE_QP,
	PVRDMA_CMD_MODIFY_QP,
	PVRDMA_CMD_QUERY_QP,
	PVRDMA_CMD_DESTROY_QP,
	PVRDMA_CMD_CREATE_UC,
	PVRDMA_CMD_DESTROY_UC,
	PVRDMA_CMD_CREATE_BIND,
	PVRDMA_CMD_DESTROY_BIND,
	PVRDMA_CMD_CREATE_SRQ,
	PVRDMA_CMD_MODIFY_SRQ,
	PVRDMA_CMD_QUERY_SRQ,
	PVRDMA_CMD_DESTROY_SRQ,
	PVRDMA_NUM_CMDS,
};

#define PVRDMA_CMD_ACK		0x80000000u

#define PVRDMA_MR_USER		0
#define PVRDMA_MR_DMA		1
#define PVRDMA_MR_FAST_REG	2

#define PVRDMA_QPT_GSI		1
#define PVRDMA_QPT_RC		2
#define PVRDMA_QPT_UD		4

struct pvrdma_port_attr {
	__u32 state;
	__u32 max_mtu;
	__u32 active_mtu;
	__u32 gid_tbl_len;
	__u32 port_cap_flags;
	__u32 max_msg_sz;
	__u32 bad_pkey_cntr;
	__u32 qkey_viol_cntr;
	__u16 pkey_tbl_len;
	__u8 unused1[5];
	__u8 max_vl_num;
	__u8 unused2[3];
	__u8 active_width;
	__u8 active_speed;
	__u8 phys_state;
	__u8 reserved[2];
};

struct pvrdma_path {
	__u8 dgid[16];
	__u32 flow_label;
	__u8 sgid_index;
	__u8 hop_limit;
	__u8 traffic_class;
	__u8 unused1[5];
	__u8 sl;
	__u8 unused2[2];
	__u8 ah_flags;
	__u8 port_num;
	__u8 dmac[6];
	__u8 reserved;
};

struct pvrdma_qp_cap {
	__u32 max_send_wr;
	__u32 max_recv_wr;
	__u32 max_send_sge;
	__u32 max_recv_sge;
	__u32 max_inline_data;
};

struct pvrdma_qp_attr {
	__u32 qp_state;
	__u32 cur_qp_state;
	__u32 path_mtu;
	__u32 path_mig_state;
	__u32 qkey;
	__u32 rq_psn;
	__u32 sq_psn;
	__u32 dest_qp_num;
	__u32 qp_access_flags;
	__u16 pkey_index;
	__u16 alt_pkey_index;
	__u8 en_sqd_async_notify;
	__u8 sq_draining;
	__u8 max_rd_atomic;
	__u8 max_dest_rd_atomic;
	__u8 min_rnr_timer;
	__u8 port_num;
	__u8 timeout;
	__u8 retry_cnt;
	__u8 rnr_retry;
	__u8 unused[7];
	struct pvrdma_qp_cap cap;
	__u32 reserved;
	struct pvrdma_path path;
	struct pvrdma_path alt_path;
};

struct pvrdma_srq_attr {
	__u32 max_wr;
	__u32 max_sge;
	__u32 srq_limit;
	__u32 reserved;
};

struct pvrdma_cmd_create_mr {
	__u64 start;
	__u64 length;
	__u64 pdir;
	__u32 pd;
	__u32 access;
	__u32 kind;
	__u32 npages;
};

struct pvrdma_cmd_create_cq {
	__u64 pdir;
	__u32 ctx;
	__u32 cqe;
	__u32 npages;
};

struct pvrdma_cmd_create_srq {
	__u64 pdir;
	__u32 pd;
	__u32 npages;
	struct pvrdma_srq_attr attr;
	__u8 type;
};

struct pvrdma_cmd_create_qp {
	__u64 pdir;
	__u32 pd;
	__u32 send_cq;
	__u32 recv_cq;
	__u32 srq;
	struct pvrdma_qp_cap cap;
	__u32 unused1[2];
	__u16 npages;
	__u16 send_pages;
	__u16 unused2;
	__u8 sq_sig_all;
	__u8 type;
	__u8 is_srq;
};

struct pvrdma_request {
	__u64 cookie;
	__u32 cmd;
	__u32 reserved;
	union {
		/* The object to destroy or query, or the context of CREATE_PD. */
		__u32 handle;
		__u64 uar_pfn;
		struct {
			__u8 port;
			__u8 index;
		} query;
		struct pvrdma_cmd_create_mr create_mr;
		struct pvrdma_cmd_create_cq create_cq;
		struct pvrdma_cmd_create_srq create_srq;
		struct pvrdma_cmd_create_qp create_qp;
		struct {
			__u32 handle;
			__u32 mask;
			struct pvrdma_qp_attr attr;
		} modify_qp;
		struct {
			__u32 handle;
			__u32 mask;
			struct pvrdma_srq_attr attr;
		} modify_srq;
		struct {
			__u32 unused[2];
			__u32 index;
			__u8 gid[16];
			__u8 gid_type;
		} bind;
		struct {
			__u32 index;
			__u8 gid[16];
		} unbind;
	};
};

struct pvrdma_response {
	__u64 cookie;
	__u32 ack;
	__u8 err;
	__u8 reserved[3];
	union {
		/* The new object of CREATE_UC, CREATE_PD or CREATE_SRQ. */
		__u32 handle;
		__u16 pkey;
		struct pvrdma_port_attr port;
		struct pvrdma_qp_attr qp_attr;
		struct pvrdma_srq_attr srq_attr;
		struct {
			__u32 handle;
			__u32 lkey;
			__u32 rkey;
		} mr;
		struct {
			__u32 handle;
			__u32 cqe;
		} cq;
		struct {
			__u32 qpn;
			__u32 handle;
			struct pvrdma_qp_cap cap;
		} qp;
	};
};

static_assert(sizeof(struct pvrdma_port_attr) == 48, "port attributes");
static_assert(sizeof(struct pvrdma_path) == 40, "path");
static_assert(sizeof(struct pvrdma_cmd_create_qp) == 64, "CREATE_QP");
static_assert(sizeof(struct pvrdma_request) == 184, "request");
static_assert(sizeof(struct pvrdma_response) == 176, "response");

#endif /* PVRDMA_ABI_CMD_H */
