/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The saved state of a device: a header, and then records. States are stored, so every later
 * release must load each version of this format. Like the device's own interface, the format is
 * little-endian. No structure has padding, and reserved fields are zero.
 *
 * Records come in the order of their types, so that an object follows the objects that it uses.
 * The record of an object that has pages ends with the runs that list those pages.
 *
 * Version 1 has no record after PVRDMA_RECORD_COMPLETION, and no QP but QP1 that is neither in
 * RESET nor in ERR. In version 2 the state may follow a list of hints, which has a header of its
 * own and only PVRDMA_RECORD_HINT records.
 */
#ifndef PVRDMA_ABI_SAVED_H
#define PVRDMA_ABI_SAVED_H

#include "abi/abi.h"
#include "abi/cmd.h"
#include "abi/group.h"

#define PVRDMA_SAVED_MAGIC	0x0a414d4452565089ULL	/* "\x89PVRDMA\n" */
#define PVRDMA_HINTS_MAGIC	0x0a544e4948565089ULL	/* "\x89PVHINT\n" */
#define PVRDMA_SAVED_VERSION	2
#define PVRDMA_CONFIG_SIZE	256

struct pvrdma_saved_header {
	__u64 magic;
	__u32 version;
	__u32 crc;		/* CRC-32 of all that follows the header */
	__u64 length;		/* of the whole state, including the header */
};

enum pvrdma_record_type {
	PVRDMA_RECORD_DEVICE,
	PVRDMA_RECORD_GID,
	PVRDMA_RECORD_CONTEXT,
	PVRDMA_RECORD_PD,
	PVRDMA_RECORD_CQ,
	PVRDMA_RECORD_SRQ,
	PVRDMA_RECORD_MR,
	PVRDMA_RECORD_QP,
	PVRDMA_RECORD_RECEIVE,
	PVRDMA_RECORD_COMPLETION,
	PVRDMA_RECORD_REGISTRATION,
	PVRDMA_RECORD_PAIRING,
	PVRDMA_RECORD_CONNECTION,
	PVRDMA_RECORD_INLINE,
	PVRDMA_RECORD_HINT,
	PVRDMA_NUM_RECORDS,
};

/* The start of every record. */
struct pvrdma_record {
	__u32 type;
	__u32 length;		/* of the whole record */
	__u32 handle;		/* of its object, or 0 */
	__u32 reserved;
};

/* Consecutive guest pages. */
struct pvrdma_run {
	__u64 iova;
	__u32 npages;
	__u32 reserved;
};

/* The device. Its runs list the pages of the async ring, and then of the notification ring. */
struct pvrdma_saved_device {
	struct pvrdma_record record;
	__u8 config[PVRDMA_CONFIG_SIZE];
	__u32 state;		/* 0 idle, 1 has its shared region, 2 active */
	__u32 dsr_low;
	__u32 err;
	__u32 imr;
	struct pvrdma_saved_setup {	/* zero in an idle device */
		struct pvrdma_caps caps;
		__u64 longest_mr;
		__u64 mr_size_iova;
		__u64 uar_pfn;
		__u64 cmd_slot;
		__u64 resp_slot;
		__u32 async_size;
		__u32 async_index;
		__u32 notify_size;
		__u32 notify_index;
		__u32 causes;		/* a bit for each vector with a pending interrupt */
		__u32 next_handles[5];	/* PD, CQ, QP, SRQ and MR */
	} setup;
};

/* A bound address. The record's handle is the GID index. */
struct pvrdma_saved_gid {
	struct pvrdma_record record;
	__u8 gid[16];
};

#define PVRDMA_SAVED_CTX_INLINES	0x1

struct pvrdma_saved_context {
	struct pvrdma_record record;
	__u32 flags;
	__u32 reserved;
};

struct pvrdma_saved_pd {
	struct pvrdma_record record;
	__u32 ctx;
	__u32 reserved;
};

#define PVRDMA_SAVED_CQ_WAS_ARMED	0x1
#define PVRDMA_SAVED_CQ_KNOWN		0x2
#define PVRDMA_SAVED_CQ_PENDING		0x4	/* a notification is pending */
#define PVRDMA_SAVED_CQ_FLAGS		0x7

struct pvrdma_saved_cq {
	struct pvrdma_record record;
	__u32 ctx;
	__u32 size;
	__u32 index;
	__u32 armed;		/* 0 no, 1 solicited, 2 any */
	__u32 withheld;
	__u32 withheld_until;
	__u32 flags;
	__u32 reserved;
};

/* The geometry of a work queue's ring, and the index up to which the device has read it. */
struct pvrdma_saved_ring {
	__u32 size;
	__u32 max_sge;
	__u32 index;
	__u32 broken;
};

struct pvrdma_saved_srq {
	struct pvrdma_record record;
	struct pvrdma_saved_ring ring;
	__u32 pd;
	__u32 limit;
};

struct pvrdma_saved_mr {
	struct pvrdma_record record;
	__u64 start;
	__u64 length;
	__u32 pd;
	__u32 kind;
	__u32 access;
	__u32 npages;
	__u32 key;
	__u32 reserved;
};

#define PVRDMA_SAVED_QP_SIGNAL_ALL	0x1
#define PVRDMA_SAVED_QP_SRQ		0x2
#define PVRDMA_SAVED_QP_FLAGS		0x3

struct pvrdma_saved_qp {
	struct pvrdma_record record;
	struct pvrdma_saved_ring sq, rq;
	__u32 pd;
	__u32 send_cq;
	__u32 recv_cq;
	__u32 srq;
	__u32 type;
	__u32 send_pages;
	__u32 qpn;
	__u32 state;
	__u32 qkey;
	__u32 cqes;
	__u32 pending;		/* a bit for each event that is yet to be delivered */
	__u32 flags;
};

/* A receive that an SRQ holds. The record has the SRQ's handle, and ends with the SGEs. */
struct pvrdma_saved_receive {
	struct pvrdma_record record;
	__u64 wr_id;
};

/* A completion for which the CQ had no room. The record has the QP's handle. */
struct pvrdma_saved_completion {
	struct pvrdma_record record;
	__u64 wr_id;
	__u32 length;
	__u32 imm_data;
	__u32 src_qp;
	__u32 vendor_err;
	__u8 opcode;
	__u8 status;
	__u8 flags;
	__u8 network;
	__u32 reserved;
};

/* A valid fast-registration MR. The record has the MR's handle, and a run for each page. */
struct pvrdma_saved_registration {
	struct pvrdma_record record;
	__u64 start;
	__u32 length;
	__u32 access;
};

/* A shelved pairing with another device of the group. */
struct pvrdma_saved_pairing {
	struct pvrdma_record record;
	__u8 ours[16];
	__u8 theirs[16];
	struct pvrdma_ticket ticket;
};

/* The attributes that a QP's program has set. Those that it has yet to set are zero. */
struct pvrdma_connection {
	__u32 access;
	__u32 rq_psn;
	__u32 sq_psn;
	__u32 dest_qpn;
	__u8 path_mtu;
	__u8 timeout;
	__u8 retry_cnt;
	__u8 rnr_retry;
	__u8 min_rnr_timer;
	__u8 max_rd_atomic;
	__u8 max_dest_rd_atomic;
	__u8 sgid_index;
};

/*
 * What connects a QP in INIT, RTR or RTS again. The record has the QP's handle. The QP's
 * unfinished requests are in its rings.
 */
struct pvrdma_saved_connection {
	struct pvrdma_record record;
	struct pvrdma_connection attrs;
	__u8 sgid[16];		/* zeros, like the rest, unless it is an RC QP beyond INIT */
	__u8 dgid[16];
	__u32 flow_label;
	__u16 traffic_class;
	__u16 sl;
};

/*
 * The payload of a WQE with the inline flag. The record has the QP's handle, and ends with the
 * bytes, padded with zeros to a multiple of 16. A QP's records are in ring order. An inline WQE
 * up to the last record's index fails if it has no payload; a length of 0 only sets that index.
 */
struct pvrdma_saved_inline {
	struct pvrdma_record record;
	__u32 index;
	__u32 length;
};

/* Pages that the state will probably list for an MR, so that they can be pinned early. */
struct pvrdma_saved_hint {
	struct pvrdma_record record;
	__u32 npages;
	__u32 reserved;
};

static_assert(sizeof(struct pvrdma_saved_connection) == 80, "saved connection");
static_assert(sizeof(struct pvrdma_saved_header) == 24, "saved header");
static_assert(sizeof(struct pvrdma_saved_device) == 576, "saved device");
static_assert(sizeof(struct pvrdma_saved_qp) == 96, "saved QP");
static_assert(sizeof(struct pvrdma_saved_completion) == 48, "saved completion");

#endif /* PVRDMA_ABI_SAVED_H */
