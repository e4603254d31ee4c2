/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Values that trace events print by name and that the device ABI lacks.
 * Filters compare them as numbers, so they never change.
 */
#ifndef PVRDMA_SYMBOLS_H
#define PVRDMA_SYMBOLS_H

#include <linux/types.h>

#define PVRDMA_TRACE_NAME_LEN	64

enum {
	PVRDMA_CTL_NONE = 0xff,		/* a write to another register */
	PVRDMA_WR_RECV = 0x80,		/* a request of a receive queue */
};

enum pvrdma_class {
	PVRDMA_CLASS_QP,
	PVRDMA_CLASS_CQ,
	PVRDMA_CLASS_SRQ,
	PVRDMA_CLASS_INVALID,
};

enum pvrdma_op {
	PVRDMA_OP_SEND,
	PVRDMA_OP_RECV,
	PVRDMA_OP_ARM,
	PVRDMA_OP_ARM_SOL,
	PVRDMA_OP_POLL,
	PVRDMA_OP_INVALID,
};

enum pvrdma_route {
	PVRDMA_ROUTE_TRAP,
	PVRDMA_ROUTE_KVM,
	PVRDMA_ROUTE_POLL,
	PVRDMA_ROUTE_AUTO,	/* a setting; no doorbell arrives by it */
};

enum pvrdma_use {
	PVRDMA_USE_RING,
	PVRDMA_USE_MR,
};

enum pvrdma_object {
	PVRDMA_OBJECT_SQ,
	PVRDMA_OBJECT_RQ,
	PVRDMA_OBJECT_SRQ,
	PVRDMA_OBJECT_CQ,
	PVRDMA_OBJECT_ASYNC,
	PVRDMA_OBJECT_NOTIFY,
	PVRDMA_OBJECT_QP,
	PVRDMA_OBJECT_MR,
};

enum pvrdma_stage {
	PVRDMA_STAGE_CHECK,
	PVRDMA_STAGE_POST,
};

enum pvrdma_direction {
	PVRDMA_DIRECTION_TX,
	PVRDMA_DIRECTION_RX,
};

/* The attribute IDs of connection messages. */
enum pvrdma_cm_attr {
	PVRDMA_CM_REQ = 0x10,
	PVRDMA_CM_MRA,
	PVRDMA_CM_REJ,
	PVRDMA_CM_REP,
	PVRDMA_CM_RTU,
	PVRDMA_CM_DREQ,
	PVRDMA_CM_DREP,
	PVRDMA_CM_SIDR_REQ,
	PVRDMA_CM_SIDR_REP,
	PVRDMA_CM_LAP,
	PVRDMA_CM_APR,
};

enum pvrdma_life {
	PVRDMA_LIFE_OPEN,
	PVRDMA_LIFE_ACTIVATE,
	PVRDMA_LIFE_RESET,
	PVRDMA_LIFE_CLOSE,
	PVRDMA_LIFE_REVOKED,
	PVRDMA_LIFE_REMOVED,
};

/* What joins a request's post, completion and CQE. */
struct pvrdma_trace_id {
	u32 qp;
	u32 cq_id;
	u32 cid;
};

#endif /* PVRDMA_SYMBOLS_H */
