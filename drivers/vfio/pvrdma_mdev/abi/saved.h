/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The saved state of a device: a header, and then records. It is a stored format,
 * so every later release loads each version. Like the device's own interface it is
 * little-endian. No structure has a hole, and reserved fields are zero.
 *
 * Records come in the order of their types, so that an object follows its owners.
 * Those that have pages end in the runs that list them.
 */
#ifndef PVRDMA_ABI_SAVED_H
#define PVRDMA_ABI_SAVED_H

#include "abi/abi.h"
#include "abi/cmd.h"

#define PVRDMA_SAVED_MAGIC	0x0a414d4452565089ULL	/* "\x89PVRDMA\n" */
#define PVRDMA_SAVED_VERSION	1
#define PVRDMA_CONFIG_SIZE	256

struct pvrdma_saved_header {
	__u64 magic;
	__u32 version;
	__u32 crc;		/* CRC-32 of all that follows the header */
	__u64 length;		/* with the header */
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

/* Its runs are the pages of the async ring, and then those of the notification ring. */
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
		__u32 causes;		/* a bit for each vector that is owed */
		__u32 next_handles[5];	/* PD, CQ, QP, SRQ and MR */
	} setup;
};

/* Its handle is its index. */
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
#define PVRDMA_SAVED_CQ_PENDING		0x4	/* a notification */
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

/* How far a work queue has got in its ring. */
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
	__u32 pending;		/* a bit for each event */
	__u32 flags;
};

/* A receive that an SRQ holds. Its handle is the SRQ's, and it ends in its SGEs. */
struct pvrdma_saved_receive {
	struct pvrdma_record record;
	__u64 wr_id;
};

/* A completion for which its CQ had no room. Its handle is its QP's. */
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

static_assert(sizeof(struct pvrdma_saved_header) == 24, "saved header");
static_assert(sizeof(struct pvrdma_saved_device) == 576, "saved device");
static_assert(sizeof(struct pvrdma_saved_qp) == 96, "saved QP");
static_assert(sizeof(struct pvrdma_saved_completion) == 48, "saved completion");

#endif /* PVRDMA_ABI_SAVED_H */
