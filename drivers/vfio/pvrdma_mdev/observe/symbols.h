/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The values that trace events print by name, other than those of the device ABI. Trace filters
 * compare these values as numbers, so they must never change.
 */
#ifndef PVRDMA_SYMBOLS_H
#define PVRDMA_SYMBOLS_H

#include <linux/types.h>

#define PVRDMA_TRACE_NAME_LEN	64

enum {
	PVRDMA_CTL_NONE = 0xff,		/* the write was to a register other than CTL */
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

enum pvrdma_mode {
	PVRDMA_MODE_TRAP,
	PVRDMA_MODE_KVM,
	PVRDMA_MODE_POLL,
	PVRDMA_MODE_AUTO,	/* only a setting; a doorbell arrives by one of the other modes */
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

/* The values of enum ib_qp_state. */
enum {
	PVRDMA_QPS_RESET,
	PVRDMA_QPS_INIT,
	PVRDMA_QPS_RTR,
	PVRDMA_QPS_RTS,
	PVRDMA_QPS_SQD,
	PVRDMA_QPS_SQE,
	PVRDMA_QPS_ERR,
};

/* What can change the state of a QP; see qp_state.c. */
enum pvrdma_cause {
	PVRDMA_CAUSE_TO_RESET,
	PVRDMA_CAUSE_TO_INIT,
	PVRDMA_CAUSE_TO_RTR,
	PVRDMA_CAUSE_TO_RTS,
	PVRDMA_CAUSE_TO_SQD,
	PVRDMA_CAUSE_TO_ERR,
	PVRDMA_CAUSE_REQUEST_FAILED,
	PVRDMA_CAUSE_DATAGRAM_FAILED,
	PVRDMA_CAUSE_RESPONDER_FAILED,
	PVRDMA_CAUSE_FATAL,
	PVRDMA_NUM_CAUSES,
};

/* Why a link was made or broken, or why a request of a linked QP went to the host device. */
enum pvrdma_reason {
	PVRDMA_REASON_CONNECTED,
	PVRDMA_REASON_STATE,
	PVRDMA_REASON_SETTING,
	PVRDMA_REASON_PORT,
	PVRDMA_REASON_MISMATCH,
	PVRDMA_REASON_OPCODE,
	PVRDMA_REASON_ORDER,
	PVRDMA_REASON_SRQ,
	PVRDMA_REASON_ACCESS,
	PVRDMA_REASON_KEY,
	PVRDMA_REASON_RECEIVE,
};

/* The values of enum vfio_device_mig_state. */
enum {
	PVRDMA_MIG_ERROR,
	PVRDMA_MIG_STOP,
	PVRDMA_MIG_RUNNING,
	PVRDMA_MIG_STOP_COPY,
	PVRDMA_MIG_RESUMING,
	PVRDMA_MIG_RUNNING_P2P,
	PVRDMA_MIG_PRE_COPY,
	PVRDMA_MIG_PRE_COPY_P2P,
};

/* How far a QP has come on its way through a move; datapath/shelve.c has the diagram. */
enum pvrdma_hold {
	PVRDMA_HOLD_NONE,
	PVRDMA_HOLD_FROZEN,
	PVRDMA_HOLD_QUIET,
	PVRDMA_HOLD_SHELVED,
};

/* The trace fields that identify a request from its post to its completion. */
struct pvrdma_trace_id {
	u32 qp;
	u32 cq_id;
	u32 cid;
};

#endif /* PVRDMA_SYMBOLS_H */
