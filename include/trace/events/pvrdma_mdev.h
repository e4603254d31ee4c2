/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The trace events of pvrdma_mdev. Documentation/observability.rst says when each event fires.
 * No event records a host pointer, payload, immediate data or CM private data.
 */
#undef TRACE_SYSTEM
#define TRACE_SYSTEM pvrdma_mdev

#if !defined(_TRACE_PVRDMA_MDEV_H) || defined(TRACE_HEADER_MULTI_READ)
#define _TRACE_PVRDMA_MDEV_H

#include <linux/tracepoint.h>

#include "abi/abi.h"
#include "abi/cmd.h"
#include "abi/saved.h"
#include "observe/symbols.h"

#define PVRDMA_REG_SYMBOLS					\
	PVRDMA_SYM(REG, VERSION)				\
	PVRDMA_SYM(REG, DSRLOW)					\
	PVRDMA_SYM(REG, DSRHIGH)				\
	PVRDMA_SYM(REG, CTL)					\
	PVRDMA_SYM(REG, REQUEST)				\
	PVRDMA_SYM(REG, ERR)					\
	PVRDMA_SYM(REG, ICR)					\
	PVRDMA_SYM(REG, IMR)					\
	PVRDMA_SYM(REG, MACL)					\
	PVRDMA_END(REG, MACH)

#define PVRDMA_CTL_SYMBOLS					\
	PVRDMA_SYM(CTL, ACTIVATE)				\
	PVRDMA_SYM(CTL, UNQUIESCE)				\
	PVRDMA_SYM(CTL, RESET)					\
	PVRDMA_END(CTL, NONE)

#define PVRDMA_VECTOR_SYMBOLS					\
	PVRDMA_SYM(VECTOR, RESPONSE)				\
	PVRDMA_SYM(VECTOR, ASYNC)				\
	PVRDMA_END(VECTOR, CQ)

#define PVRDMA_CMD_SYMBOLS					\
	PVRDMA_SYM(CMD, QUERY_PORT)				\
	PVRDMA_SYM(CMD, QUERY_PKEY)				\
	PVRDMA_SYM(CMD, CREATE_PD)				\
	PVRDMA_SYM(CMD, DESTROY_PD)				\
	PVRDMA_SYM(CMD, CREATE_MR)				\
	PVRDMA_SYM(CMD, DESTROY_MR)				\
	PVRDMA_SYM(CMD, CREATE_CQ)				\
	PVRDMA_SYM(CMD, RESIZE_CQ)				\
	PVRDMA_SYM(CMD, DESTROY_CQ)				\
	PVRDMA_SYM(CMD, CREATE_QP)				\
	PVRDMA_SYM(CMD, MODIFY_QP)				\
	PVRDMA_SYM(CMD, QUERY_QP)				\
	PVRDMA_SYM(CMD, DESTROY_QP)				\
	PVRDMA_SYM(CMD, CREATE_UC)				\
	PVRDMA_SYM(CMD, DESTROY_UC)				\
	PVRDMA_SYM(CMD, CREATE_BIND)				\
	PVRDMA_SYM(CMD, DESTROY_BIND)				\
	PVRDMA_SYM(CMD, CREATE_SRQ)				\
	PVRDMA_SYM(CMD, MODIFY_SRQ)				\
	PVRDMA_SYM(CMD, QUERY_SRQ)				\
	PVRDMA_END(CMD, DESTROY_SRQ)

#define PVRDMA_CLASS_SYMBOLS					\
	PVRDMA_SYM(CLASS, QP)					\
	PVRDMA_SYM(CLASS, CQ)					\
	PVRDMA_SYM(CLASS, SRQ)					\
	PVRDMA_END(CLASS, INVALID)

#define PVRDMA_OP_SYMBOLS					\
	PVRDMA_SYM(OP, SEND)					\
	PVRDMA_SYM(OP, RECV)					\
	PVRDMA_SYM(OP, ARM)					\
	PVRDMA_SYM(OP, ARM_SOL)					\
	PVRDMA_SYM(OP, POLL)					\
	PVRDMA_END(OP, INVALID)

#define PVRDMA_MODE_SYMBOLS					\
	PVRDMA_SYM(MODE, TRAP)					\
	PVRDMA_SYM(MODE, KVM)					\
	PVRDMA_END(MODE, POLL)

#define PVRDMA_USE_SYMBOLS					\
	PVRDMA_SYM(USE, RING)					\
	PVRDMA_END(USE, MR)

#define PVRDMA_OBJECT_SYMBOLS					\
	PVRDMA_SYM(OBJECT, SQ)					\
	PVRDMA_SYM(OBJECT, RQ)					\
	PVRDMA_SYM(OBJECT, SRQ)					\
	PVRDMA_SYM(OBJECT, CQ)					\
	PVRDMA_SYM(OBJECT, ASYNC)				\
	PVRDMA_SYM(OBJECT, NOTIFY)				\
	PVRDMA_SYM(OBJECT, QP)					\
	PVRDMA_END(OBJECT, MR)

#define PVRDMA_STAGE_SYMBOLS					\
	PVRDMA_SYM(STAGE, CHECK)				\
	PVRDMA_END(STAGE, POST)

#define PVRDMA_WR_SYMBOLS					\
	PVRDMA_SYM(WR, RDMA_WRITE)				\
	PVRDMA_SYM(WR, RDMA_WRITE_WITH_IMM)			\
	PVRDMA_SYM(WR, SEND)					\
	PVRDMA_SYM(WR, SEND_WITH_IMM)				\
	PVRDMA_SYM(WR, RDMA_READ)				\
	PVRDMA_SYM(WR, ATOMIC_CMP_AND_SWP)			\
	PVRDMA_SYM(WR, ATOMIC_FETCH_AND_ADD)			\
	PVRDMA_SYM(WR, SEND_WITH_INV)				\
	PVRDMA_SYM(WR, LOCAL_INV)				\
	PVRDMA_SYM(WR, FAST_REG_MR)				\
	PVRDMA_END(WR, RECV)

#define PVRDMA_WC_SYMBOLS					\
	PVRDMA_SYM(WC, SEND)					\
	PVRDMA_SYM(WC, RDMA_WRITE)				\
	PVRDMA_SYM(WC, RDMA_READ)				\
	PVRDMA_SYM(WC, COMP_SWAP)				\
	PVRDMA_SYM(WC, FETCH_ADD)				\
	PVRDMA_SYM(WC, LOCAL_INV)				\
	PVRDMA_SYM(WC, FAST_REG_MR)				\
	PVRDMA_SYM(WC, RECV)					\
	PVRDMA_END(WC, RECV_RDMA_WITH_IMM)

#define PVRDMA_STATUS_SYMBOLS					\
	PVRDMA_SYM(WC, SUCCESS)					\
	PVRDMA_SYM(WC, LOC_LEN_ERR)				\
	PVRDMA_SYM(WC, LOC_QP_OP_ERR)				\
	PVRDMA_SYM(WC, LOC_EEC_OP_ERR)				\
	PVRDMA_SYM(WC, LOC_PROT_ERR)				\
	PVRDMA_SYM(WC, WR_FLUSH_ERR)				\
	PVRDMA_SYM(WC, MW_BIND_ERR)				\
	PVRDMA_SYM(WC, BAD_RESP_ERR)				\
	PVRDMA_SYM(WC, LOC_ACCESS_ERR)				\
	PVRDMA_SYM(WC, REM_INV_REQ_ERR)				\
	PVRDMA_SYM(WC, REM_ACCESS_ERR)				\
	PVRDMA_SYM(WC, REM_OP_ERR)				\
	PVRDMA_SYM(WC, RETRY_EXC_ERR)				\
	PVRDMA_SYM(WC, RNR_RETRY_EXC_ERR)			\
	PVRDMA_SYM(WC, LOC_RDD_VIOL_ERR)			\
	PVRDMA_SYM(WC, REM_INV_RD_REQ_ERR)			\
	PVRDMA_SYM(WC, REM_ABORT_ERR)				\
	PVRDMA_SYM(WC, INV_EECN_ERR)				\
	PVRDMA_SYM(WC, INV_EEC_STATE_ERR)			\
	PVRDMA_SYM(WC, FATAL_ERR)				\
	PVRDMA_SYM(WC, RESP_TIMEOUT_ERR)			\
	PVRDMA_END(WC, GENERAL_ERR)

#define PVRDMA_EVENT_SYMBOLS					\
	PVRDMA_SYM(EVENT, QP_FATAL)				\
	PVRDMA_SYM(EVENT, QP_REQ_ERR)				\
	PVRDMA_END(EVENT, QP_ACCESS_ERR)

#define PVRDMA_DIRECTION_SYMBOLS				\
	PVRDMA_SYM(DIRECTION, TX)				\
	PVRDMA_END(DIRECTION, RX)

#define PVRDMA_CM_SYMBOLS					\
	PVRDMA_SYM(CM, REQ)					\
	PVRDMA_SYM(CM, MRA)					\
	PVRDMA_SYM(CM, REJ)					\
	PVRDMA_SYM(CM, REP)					\
	PVRDMA_SYM(CM, RTU)					\
	PVRDMA_SYM(CM, DREQ)					\
	PVRDMA_SYM(CM, DREP)					\
	PVRDMA_SYM(CM, SIDR_REQ)				\
	PVRDMA_SYM(CM, SIDR_REP)				\
	PVRDMA_SYM(CM, LAP)					\
	PVRDMA_END(CM, APR)

#define PVRDMA_LIFE_SYMBOLS					\
	PVRDMA_SYM(LIFE, OPEN)					\
	PVRDMA_SYM(LIFE, ACTIVATE)				\
	PVRDMA_SYM(LIFE, RESET)					\
	PVRDMA_SYM(LIFE, CLOSE)					\
	PVRDMA_SYM(LIFE, REVOKED)				\
	PVRDMA_END(LIFE, REMOVED)

#define PVRDMA_QPS_SYMBOLS					\
	PVRDMA_SYM(QPS, RESET)					\
	PVRDMA_SYM(QPS, INIT)					\
	PVRDMA_SYM(QPS, RTR)					\
	PVRDMA_SYM(QPS, RTS)					\
	PVRDMA_SYM(QPS, SQD)					\
	PVRDMA_SYM(QPS, SQE)					\
	PVRDMA_END(QPS, ERR)

#define PVRDMA_CAUSE_SYMBOLS					\
	PVRDMA_SYM(CAUSE, TO_RESET)				\
	PVRDMA_SYM(CAUSE, TO_INIT)				\
	PVRDMA_SYM(CAUSE, TO_RTR)				\
	PVRDMA_SYM(CAUSE, TO_RTS)				\
	PVRDMA_SYM(CAUSE, TO_SQD)				\
	PVRDMA_SYM(CAUSE, TO_ERR)				\
	PVRDMA_SYM(CAUSE, REQUEST_FAILED)			\
	PVRDMA_SYM(CAUSE, DATAGRAM_FAILED)			\
	PVRDMA_SYM(CAUSE, RESPONDER_FAILED)			\
	PVRDMA_END(CAUSE, FATAL)

#define PVRDMA_REASON_SYMBOLS					\
	PVRDMA_SYM(REASON, CONNECTED)				\
	PVRDMA_SYM(REASON, STATE)				\
	PVRDMA_SYM(REASON, SETTING)				\
	PVRDMA_SYM(REASON, PORT)				\
	PVRDMA_SYM(REASON, MISMATCH)				\
	PVRDMA_SYM(REASON, OPCODE)				\
	PVRDMA_SYM(REASON, ORDER)				\
	PVRDMA_SYM(REASON, SRQ)					\
	PVRDMA_SYM(REASON, ACCESS)				\
	PVRDMA_SYM(REASON, KEY)					\
	PVRDMA_END(REASON, RECEIVE)

#define PVRDMA_MIG_SYMBOLS					\
	PVRDMA_SYM(MIG, ERROR)					\
	PVRDMA_SYM(MIG, STOP)					\
	PVRDMA_SYM(MIG, RUNNING)				\
	PVRDMA_SYM(MIG, STOP_COPY)				\
	PVRDMA_SYM(MIG, RESUMING)				\
	PVRDMA_SYM(MIG, RUNNING_P2P)				\
	PVRDMA_SYM(MIG, PRE_COPY)				\
	PVRDMA_END(MIG, PRE_COPY_P2P)

#define PVRDMA_HOLD_SYMBOLS					\
	PVRDMA_SYM(HOLD, NONE)					\
	PVRDMA_SYM(HOLD, FROZEN)				\
	PVRDMA_SYM(HOLD, QUIET)					\
	PVRDMA_END(HOLD, SHELVED)

#define PVRDMA_PEER_SYMBOLS					\
	PVRDMA_SYM(PEER, NEW)					\
	PVRDMA_SYM(PEER, NATIVE)				\
	PVRDMA_SYM(PEER, JOINED)				\
	PVRDMA_SYM(PEER, LIVE)					\
	PVRDMA_SYM(PEER, DRAINING)				\
	PVRDMA_SYM(PEER, QUIET)					\
	PVRDMA_END(PEER, SHELVED)

#define PVRDMA_TOPIC_SYMBOLS					\
	PVRDMA_SYM(TOPIC, STATUS)				\
	PVRDMA_SYM(TOPIC, ALIASES)				\
	PVRDMA_END(TOPIC, BLOCKED)

#define PVRDMA_RECORD_SYMBOLS					\
	PVRDMA_SYM(RECORD, DEVICE)				\
	PVRDMA_SYM(RECORD, GID)					\
	PVRDMA_SYM(RECORD, CONTEXT)				\
	PVRDMA_SYM(RECORD, PD)					\
	PVRDMA_SYM(RECORD, CQ)					\
	PVRDMA_SYM(RECORD, SRQ)					\
	PVRDMA_SYM(RECORD, MR)					\
	PVRDMA_SYM(RECORD, QP)					\
	PVRDMA_SYM(RECORD, RECEIVE)				\
	PVRDMA_SYM(RECORD, COMPLETION)				\
	PVRDMA_SYM(RECORD, REGISTRATION)			\
	PVRDMA_SYM(RECORD, PAIRING)				\
	PVRDMA_SYM(RECORD, CONNECTION)				\
	PVRDMA_SYM(RECORD, INLINE)				\
	PVRDMA_END(RECORD, HINT)

/* Give perf and trace-cmd the value of each name. */
#undef PVRDMA_SYM
#undef PVRDMA_END
#define PVRDMA_SYM(set, name) TRACE_DEFINE_ENUM(PVRDMA_##set##_##name);
#define PVRDMA_END(set, name) PVRDMA_SYM(set, name)

PVRDMA_REG_SYMBOLS
PVRDMA_CTL_SYMBOLS
PVRDMA_VECTOR_SYMBOLS
PVRDMA_CMD_SYMBOLS
PVRDMA_CLASS_SYMBOLS
PVRDMA_OP_SYMBOLS
PVRDMA_MODE_SYMBOLS
PVRDMA_USE_SYMBOLS
PVRDMA_OBJECT_SYMBOLS
PVRDMA_STAGE_SYMBOLS
PVRDMA_WR_SYMBOLS
PVRDMA_WC_SYMBOLS
PVRDMA_STATUS_SYMBOLS
PVRDMA_EVENT_SYMBOLS
PVRDMA_DIRECTION_SYMBOLS
PVRDMA_CM_SYMBOLS
PVRDMA_LIFE_SYMBOLS
PVRDMA_QPS_SYMBOLS
PVRDMA_CAUSE_SYMBOLS
PVRDMA_REASON_SYMBOLS
PVRDMA_MIG_SYMBOLS
PVRDMA_HOLD_SYMBOLS
PVRDMA_PEER_SYMBOLS
PVRDMA_TOPIC_SYMBOLS
PVRDMA_RECORD_SYMBOLS

#undef PVRDMA_SYM
#undef PVRDMA_END
#define PVRDMA_SYM(set, name) { PVRDMA_##set##_##name, #name },
#define PVRDMA_END(set, name) { PVRDMA_##set##_##name, #name }

#define pvrdma_show(set, value) __print_symbolic(value, PVRDMA_##set##_SYMBOLS)

/* Registers, doorbells and commands */

TRACE_EVENT(pvrdma_regs_read,
	TP_PROTO(u32 dev, u32 offset, u32 val),
	TP_ARGS(dev, offset, val),
	TP_STRUCT__entry(
		__field(u32, dev)
		__field(u32, offset)
		__field(u32, reg)
		__field(u32, val)
	),
	TP_fast_assign(
		__entry->dev = dev;
		__entry->offset = offset;
		__entry->reg = offset;
		__entry->val = val;
	),
	TP_printk("dev=%u offset=0x%x reg=%s val=0x%x",
		  __entry->dev, __entry->offset, pvrdma_show(REG, __entry->reg),
		  __entry->val)
);

TRACE_EVENT(pvrdma_regs_write,
	TP_PROTO(u32 dev, u32 offset, u32 val, u32 ctl),
	TP_ARGS(dev, offset, val, ctl),
	TP_STRUCT__entry(
		__field(u32, dev)
		__field(u32, offset)
		__field(u32, reg)
		__field(u32, val)
		__field(u32, ctl)
	),
	TP_fast_assign(
		__entry->dev = dev;
		__entry->offset = offset;
		__entry->reg = offset;
		__entry->val = val;
		__entry->ctl = ctl;
	),
	TP_printk("dev=%u offset=0x%x reg=%s val=0x%x ctl=%s",
		  __entry->dev, __entry->offset, pvrdma_show(REG, __entry->reg),
		  __entry->val, pvrdma_show(CTL, __entry->ctl))
);

TRACE_EVENT(pvrdma_uar_write,
	TP_PROTO(u32 dev, u32 offset, u32 val, u32 class, u32 op, u32 handle,
		 u32 route),
	TP_ARGS(dev, offset, val, class, op, handle, route),
	TP_STRUCT__entry(
		__field(u32, dev)
		__field(u32, offset)
		__field(u32, val)
		__field(u32, class)
		__field(u32, op)
		__field(u32, handle)
		__field(u32, route)
	),
	TP_fast_assign(
		__entry->dev = dev;
		__entry->offset = offset;
		__entry->val = val;
		__entry->class = class;
		__entry->op = op;
		__entry->handle = handle;
		__entry->route = route;
	),
	TP_printk("dev=%u offset=0x%x val=0x%x class=%s op=%s handle=%u route=%s",
		  __entry->dev, __entry->offset, __entry->val,
		  pvrdma_show(CLASS, __entry->class),
		  pvrdma_show(OP, __entry->op), __entry->handle,
		  pvrdma_show(MODE, __entry->route))
);

TRACE_EVENT(pvrdma_exec_cmd,
	TP_PROTO(u32 dev, u32 cmd, int err),
	TP_ARGS(dev, cmd, err),
	TP_STRUCT__entry(
		__field(u32, dev)
		__field(u32, cmd)
		__field(int, err)
	),
	TP_fast_assign(
		__entry->dev = dev;
		__entry->cmd = cmd;
		__entry->err = err;
	),
	TP_printk("dev=%u cmd=%s err=%d",
		  __entry->dev, pvrdma_show(CMD, __entry->cmd), __entry->err)
);

TRACE_EVENT(pvrdma_interrupt,
	TP_PROTO(u32 dev, u32 vector),
	TP_ARGS(dev, vector),
	TP_STRUCT__entry(
		__field(u32, dev)
		__field(u32, vector)
	),
	TP_fast_assign(
		__entry->dev = dev;
		__entry->vector = vector;
	),
	TP_printk("dev=%u vector=%s",
		  __entry->dev, pvrdma_show(VECTOR, __entry->vector))
);

TRACE_EVENT(pvrdma_dev_state,
	TP_PROTO(u32 dev, u32 state, const char *uuid, const char *device),
	TP_ARGS(dev, state, uuid, device),
	TP_STRUCT__entry(
		__field(u32, dev)
		__field(u32, state)
		__array(char, uuid, PVRDMA_TRACE_NAME_LEN)
		__array(char, device, PVRDMA_TRACE_NAME_LEN)
	),
	TP_fast_assign(
		__entry->dev = dev;
		__entry->state = state;
		strscpy_pad(__entry->uuid, uuid, PVRDMA_TRACE_NAME_LEN);
		strscpy_pad(__entry->device, device, PVRDMA_TRACE_NAME_LEN);
	),
	TP_printk("dev=%u state=%s uuid=%s device=%s",
		  __entry->dev, pvrdma_show(LIFE, __entry->state),
		  __entry->uuid, __entry->device)
);

TRACE_EVENT(pvrdma_err_vers,
	TP_PROTO(u32 dev, u32 version),
	TP_ARGS(dev, version),
	TP_STRUCT__entry(
		__field(u32, dev)
		__field(u32, version)
	),
	TP_fast_assign(
		__entry->dev = dev;
		__entry->version = version;
	),
	TP_printk("dev=%u version=%u",
		  __entry->dev, __entry->version)
);

/* Guest memory */

TRACE_EVENT(pvrdma_map_to_pdir,
	TP_PROTO(u32 dev, u64 pdir, u32 npages, u32 use),
	TP_ARGS(dev, pdir, npages, use),
	TP_STRUCT__entry(
		__field(u32, dev)
		__field(u64, pdir)
		__field(u32, npages)
		__field(u32, use)
	),
	TP_fast_assign(
		__entry->dev = dev;
		__entry->pdir = pdir;
		__entry->npages = npages;
		__entry->use = use;
	),
	TP_printk("dev=%u pdir=0x%llx npages=%u use=%s",
		  __entry->dev, __entry->pdir, __entry->npages,
		  pvrdma_show(USE, __entry->use))
);

TRACE_EVENT(pvrdma_map_to_pdir_next_page,
	TP_PROTO(u32 dev, u64 pdir, u32 index, u64 iova),
	TP_ARGS(dev, pdir, index, iova),
	TP_STRUCT__entry(
		__field(u32, dev)
		__field(u64, pdir)
		__field(u32, index)
		__field(u64, iova)
	),
	TP_fast_assign(
		__entry->dev = dev;
		__entry->pdir = pdir;
		__entry->index = index;
		__entry->iova = iova;
	),
	TP_printk("dev=%u pdir=0x%llx index=%u iova=0x%llx",
		  __entry->dev, __entry->pdir, __entry->index, __entry->iova)
);

TRACE_EVENT(pvrdma_ring_next_elem_read_no_data,
	TP_PROTO(u32 dev, u32 ring, u32 handle),
	TP_ARGS(dev, ring, handle),
	TP_STRUCT__entry(
		__field(u32, dev)
		__field(u32, ring)
		__field(u32, handle)
	),
	TP_fast_assign(
		__entry->dev = dev;
		__entry->ring = ring;
		__entry->handle = handle;
	),
	TP_printk("dev=%u ring=%s handle=%u",
		  __entry->dev, pvrdma_show(OBJECT, __entry->ring),
		  __entry->handle)
);

TRACE_EVENT(pvrdma_err_chunk,
	TP_PROTO(u32 dev, u32 object, u32 handle, u64 value),
	TP_ARGS(dev, object, handle, value),
	TP_STRUCT__entry(
		__field(u32, dev)
		__field(u32, object)
		__field(u32, handle)
		__field(u64, value)
	),
	TP_fast_assign(
		__entry->dev = dev;
		__entry->object = object;
		__entry->handle = handle;
		__entry->value = value;
	),
	TP_printk("dev=%u object=%s handle=%u value=0x%llx",
		  __entry->dev, pvrdma_show(OBJECT, __entry->object),
		  __entry->handle, __entry->value)
);

DECLARE_EVENT_CLASS(pvrdma_dma_class,
	TP_PROTO(u32 dev, u64 iova, u64 length),
	TP_ARGS(dev, iova, length),
	TP_STRUCT__entry(
		__field(u32, dev)
		__field(u64, iova)
		__field(u64, length)
	),
	TP_fast_assign(
		__entry->dev = dev;
		__entry->iova = iova;
		__entry->length = length;
	),
	TP_printk("dev=%u iova=0x%llx length=%llu",
		  __entry->dev, __entry->iova, __entry->length)
);

DEFINE_EVENT(pvrdma_dma_class, pvrdma_dma_map_page,
	TP_PROTO(u32 dev, u64 iova, u64 length),
	TP_ARGS(dev, iova, length)
);

DEFINE_EVENT(pvrdma_dma_class, pvrdma_dma_unmap_page,
	TP_PROTO(u32 dev, u64 iova, u64 length),
	TP_ARGS(dev, iova, length)
);

TRACE_EVENT(pvrdma_dma_map_err,
	TP_PROTO(u32 dev, u64 iova, u64 length, int status),
	TP_ARGS(dev, iova, length, status),
	TP_STRUCT__entry(
		__field(u32, dev)
		__field(u64, iova)
		__field(u64, length)
		__field(int, status)
	),
	TP_fast_assign(
		__entry->dev = dev;
		__entry->iova = iova;
		__entry->length = length;
		__entry->status = status;
	),
	TP_printk("dev=%u iova=0x%llx length=%llu status=%d",
		  __entry->dev, __entry->iova, __entry->length, __entry->status)
);

/* Posting */

TRACE_EVENT(pvrdma_post_send,
	TP_PROTO(u32 dev, const struct pvrdma_trace_id *id, u32 opcode,
		 u32 num_sge, u32 length, u32 signaled, u32 inv_rkey),
	TP_ARGS(dev, id, opcode, num_sge, length, signaled, inv_rkey),
	TP_STRUCT__entry(
		__field(u32, dev)
		__field(u32, qp)
		__field(u32, cq_id)
		__field(u32, cid)
		__field(u32, opcode)
		__field(u32, num_sge)
		__field(u32, length)
		__field(u32, signaled)
		__field(u32, inv_rkey)
	),
	TP_fast_assign(
		__entry->dev = dev;
		__entry->qp = id->qp;
		__entry->cq_id = id->cq_id;
		__entry->cid = id->cid;
		__entry->opcode = opcode;
		__entry->num_sge = num_sge;
		__entry->length = length;
		__entry->signaled = signaled;
		__entry->inv_rkey = inv_rkey;
	),
	TP_printk("dev=%u qp=%u cq_id=%u cid=%u opcode=%s num_sge=%u length=%u signaled=%u inv_rkey=0x%x",
		  __entry->dev, __entry->qp, __entry->cq_id, __entry->cid,
		  pvrdma_show(WR, __entry->opcode), __entry->num_sge,
		  __entry->length, __entry->signaled, __entry->inv_rkey)
);

TRACE_EVENT(pvrdma_post_rw,
	TP_PROTO(u32 dev, const struct pvrdma_trace_id *id, u32 opcode,
		 u32 num_sge, u32 length, u32 signaled, u32 sqecount),
	TP_ARGS(dev, id, opcode, num_sge, length, signaled, sqecount),
	TP_STRUCT__entry(
		__field(u32, dev)
		__field(u32, qp)
		__field(u32, cq_id)
		__field(u32, cid)
		__field(u32, opcode)
		__field(u32, num_sge)
		__field(u32, length)
		__field(u32, signaled)
		__field(u32, sqecount)
	),
	TP_fast_assign(
		__entry->dev = dev;
		__entry->qp = id->qp;
		__entry->cq_id = id->cq_id;
		__entry->cid = id->cid;
		__entry->opcode = opcode;
		__entry->num_sge = num_sge;
		__entry->length = length;
		__entry->signaled = signaled;
		__entry->sqecount = sqecount;
	),
	TP_printk("dev=%u qp=%u cq_id=%u cid=%u opcode=%s num_sge=%u length=%u signaled=%u sqecount=%u",
		  __entry->dev, __entry->qp, __entry->cq_id, __entry->cid,
		  pvrdma_show(WR, __entry->opcode), __entry->num_sge,
		  __entry->length, __entry->signaled, __entry->sqecount)
);

TRACE_EVENT(pvrdma_send_err,
	TP_PROTO(u32 dev, const struct pvrdma_trace_id *id, u32 stage,
		 u32 status,
		 const u8 *peer),
	TP_ARGS(dev, id, stage, status, peer),
	TP_STRUCT__entry(
		__field(u32, dev)
		__field(u32, qp)
		__field(u32, cq_id)
		__field(u32, cid)
		__field(u32, stage)
		__field(u32, status)
		__array(u8, peer, 16)
	),
	TP_fast_assign(
		__entry->dev = dev;
		__entry->qp = id->qp;
		__entry->cq_id = id->cq_id;
		__entry->cid = id->cid;
		__entry->stage = stage;
		__entry->status = status;
		memcpy(__entry->peer, peer, 16);
	),
	TP_printk("dev=%u qp=%u cq_id=%u cid=%u stage=%s status=%s peer=%pI6c",
		  __entry->dev, __entry->qp, __entry->cq_id, __entry->cid,
		  pvrdma_show(STAGE, __entry->stage),
		  pvrdma_show(STATUS, __entry->status),
		  __entry->peer)
);

TRACE_EVENT(pvrdma_post_recv,
	TP_PROTO(u32 dev, const struct pvrdma_trace_id *id, u32 num_sge,
		 u32 length),
	TP_ARGS(dev, id, num_sge, length),
	TP_STRUCT__entry(
		__field(u32, dev)
		__field(u32, qp)
		__field(u32, cq_id)
		__field(u32, cid)
		__field(u32, num_sge)
		__field(u32, length)
	),
	TP_fast_assign(
		__entry->dev = dev;
		__entry->qp = id->qp;
		__entry->cq_id = id->cq_id;
		__entry->cid = id->cid;
		__entry->num_sge = num_sge;
		__entry->length = length;
	),
	TP_printk("dev=%u qp=%u cq_id=%u cid=%u num_sge=%u length=%u",
		  __entry->dev, __entry->qp, __entry->cq_id, __entry->cid,
		  __entry->num_sge, __entry->length)
);

TRACE_EVENT(pvrdma_post_recvs,
	TP_PROTO(u32 dev, u32 qp, u32 cq_id, u32 count, u32 posted),
	TP_ARGS(dev, qp, cq_id, count, posted),
	TP_STRUCT__entry(
		__field(u32, dev)
		__field(u32, qp)
		__field(u32, cq_id)
		__field(u32, count)
		__field(u32, posted)
	),
	TP_fast_assign(
		__entry->dev = dev;
		__entry->qp = qp;
		__entry->cq_id = cq_id;
		__entry->count = count;
		__entry->posted = posted;
	),
	TP_printk("dev=%u qp=%u cq_id=%u count=%u posted=%u",
		  __entry->dev, __entry->qp, __entry->cq_id, __entry->count,
		  __entry->posted)
);

TRACE_EVENT(pvrdma_post_recvs_err,
	TP_PROTO(u32 dev, u32 qp, u32 cq_id, u32 count, u32 stage, u32 status,
		 const u8 *peer),
	TP_ARGS(dev, qp, cq_id, count, stage, status, peer),
	TP_STRUCT__entry(
		__field(u32, dev)
		__field(u32, qp)
		__field(u32, cq_id)
		__field(u32, count)
		__field(u32, stage)
		__field(u32, status)
		__array(u8, peer, 16)
	),
	TP_fast_assign(
		__entry->dev = dev;
		__entry->qp = qp;
		__entry->cq_id = cq_id;
		__entry->count = count;
		__entry->stage = stage;
		__entry->status = status;
		memcpy(__entry->peer, peer, 16);
	),
	TP_printk("dev=%u qp=%u cq_id=%u count=%u stage=%s status=%s peer=%pI6c",
		  __entry->dev, __entry->qp, __entry->cq_id, __entry->count,
		  pvrdma_show(STAGE, __entry->stage),
		  pvrdma_show(STATUS, __entry->status),
		  __entry->peer)
);

DECLARE_EVENT_CLASS(pvrdma_sq_class,
	TP_PROTO(u32 dev, u32 qp, u32 avail, u32 depth),
	TP_ARGS(dev, qp, avail, depth),
	TP_STRUCT__entry(
		__field(u32, dev)
		__field(u32, qp)
		__field(u32, avail)
		__field(u32, depth)
	),
	TP_fast_assign(
		__entry->dev = dev;
		__entry->qp = qp;
		__entry->avail = avail;
		__entry->depth = depth;
	),
	TP_printk("dev=%u qp=%u avail=%u depth=%u",
		  __entry->dev, __entry->qp, __entry->avail, __entry->depth)
);

DEFINE_EVENT(pvrdma_sq_class, pvrdma_sq_full,
	TP_PROTO(u32 dev, u32 qp, u32 avail, u32 depth),
	TP_ARGS(dev, qp, avail, depth)
);

DEFINE_EVENT(pvrdma_sq_class, pvrdma_sq_retry,
	TP_PROTO(u32 dev, u32 qp, u32 avail, u32 depth),
	TP_ARGS(dev, qp, avail, depth)
);

/* Completions and events */

DECLARE_EVENT_CLASS(pvrdma_wc_class,
	TP_PROTO(u32 dev, const struct pvrdma_trace_id *id, u32 status,
		 u32 vendor_err),
	TP_ARGS(dev, id, status, vendor_err),
	TP_STRUCT__entry(
		__field(u32, dev)
		__field(u32, qp)
		__field(u32, cq_id)
		__field(u32, cid)
		__field(u32, status)
		__field(u32, vendor_err)
	),
	TP_fast_assign(
		__entry->dev = dev;
		__entry->qp = id->qp;
		__entry->cq_id = id->cq_id;
		__entry->cid = id->cid;
		__entry->status = status;
		__entry->vendor_err = vendor_err;
	),
	TP_printk("dev=%u qp=%u cq_id=%u cid=%u status=%s vendor_err=0x%x",
		  __entry->dev, __entry->qp, __entry->cq_id, __entry->cid,
		  pvrdma_show(STATUS, __entry->status), __entry->vendor_err)
);

DEFINE_EVENT(pvrdma_wc_class, pvrdma_wc_send,
	TP_PROTO(u32 dev, const struct pvrdma_trace_id *id, u32 status,
		 u32 vendor_err),
	TP_ARGS(dev, id, status, vendor_err)
);

DEFINE_EVENT(pvrdma_wc_class, pvrdma_wc_read,
	TP_PROTO(u32 dev, const struct pvrdma_trace_id *id, u32 status,
		 u32 vendor_err),
	TP_ARGS(dev, id, status, vendor_err)
);

DEFINE_EVENT(pvrdma_wc_class, pvrdma_wc_write,
	TP_PROTO(u32 dev, const struct pvrdma_trace_id *id, u32 status,
		 u32 vendor_err),
	TP_ARGS(dev, id, status, vendor_err)
);

TRACE_EVENT(pvrdma_wc_recv,
	TP_PROTO(u32 dev, const struct pvrdma_trace_id *id, u32 status,
		 u32 vendor_err, u32 byte_len),
	TP_ARGS(dev, id, status, vendor_err, byte_len),
	TP_STRUCT__entry(
		__field(u32, dev)
		__field(u32, qp)
		__field(u32, cq_id)
		__field(u32, cid)
		__field(u32, status)
		__field(u32, vendor_err)
		__field(u32, byte_len)
	),
	TP_fast_assign(
		__entry->dev = dev;
		__entry->qp = id->qp;
		__entry->cq_id = id->cq_id;
		__entry->cid = id->cid;
		__entry->status = status;
		__entry->vendor_err = vendor_err;
		__entry->byte_len = byte_len;
	),
	TP_printk("dev=%u qp=%u cq_id=%u cid=%u status=%s vendor_err=0x%x byte_len=%u",
		  __entry->dev, __entry->qp, __entry->cq_id, __entry->cid,
		  pvrdma_show(STATUS, __entry->status), __entry->vendor_err,
		  __entry->byte_len)
);

TRACE_EVENT(pvrdma_wc_err,
	TP_PROTO(u32 dev, const struct pvrdma_trace_id *id, u32 opcode,
		 u32 status, u32 vendor_err,
		 const u8 *peer),
	TP_ARGS(dev, id, opcode, status, vendor_err, peer),
	TP_STRUCT__entry(
		__field(u32, dev)
		__field(u32, qp)
		__field(u32, cq_id)
		__field(u32, cid)
		__field(u32, opcode)
		__field(u32, status)
		__field(u32, vendor_err)
		__array(u8, peer, 16)
	),
	TP_fast_assign(
		__entry->dev = dev;
		__entry->qp = id->qp;
		__entry->cq_id = id->cq_id;
		__entry->cid = id->cid;
		__entry->opcode = opcode;
		__entry->status = status;
		__entry->vendor_err = vendor_err;
		memcpy(__entry->peer, peer, 16);
	),
	TP_printk("dev=%u qp=%u cq_id=%u cid=%u opcode=%s status=%s vendor_err=0x%x peer=%pI6c",
		  __entry->dev, __entry->qp, __entry->cq_id, __entry->cid,
		  pvrdma_show(WR, __entry->opcode),
		  pvrdma_show(STATUS, __entry->status), __entry->vendor_err,
		  __entry->peer)
);

TRACE_EVENT(pvrdma_post_cqe,
	TP_PROTO(u32 dev, u32 cid, u32 cq_handle, u32 notify, u32 qpn,
		 const struct pvrdma_cqe *cqe),
	TP_ARGS(dev, cid, cq_handle, notify, qpn, cqe),
	TP_STRUCT__entry(
		__field(u32, dev)
		__field(u32, cid)
		__field(u32, cq_handle)
		__field(u32, notify)
		__field(u32, qpn)
		__field(u64, wr_id)
		__field(u32, opcode)
		__field(u32, status)
		__field(u32, byte_len)
		__field(u32, src_qp)
		__field(u32, wc_flags)
		__field(u32, vendor_err)
	),
	TP_fast_assign(
		__entry->dev = dev;
		__entry->cid = cid;
		__entry->cq_handle = cq_handle;
		__entry->notify = notify;
		__entry->qpn = qpn;
		__entry->wr_id = cqe->wr_id;
		__entry->opcode = cqe->opcode;
		__entry->status = cqe->status;
		__entry->byte_len = cqe->byte_len;
		__entry->src_qp = cqe->src_qp;
		__entry->wc_flags = cqe->wc_flags;
		__entry->vendor_err = cqe->vendor_err;
	),
	TP_printk("dev=%u cid=%u cq_handle=%u notify=%u qpn=%u wr_id=0x%llx opcode=%s status=%s byte_len=%u src_qp=%u wc_flags=0x%x vendor_err=0x%x",
		  __entry->dev, __entry->cid, __entry->cq_handle,
		  __entry->notify, __entry->qpn, __entry->wr_id,
		  pvrdma_show(WC, __entry->opcode),
		  pvrdma_show(STATUS, __entry->status), __entry->byte_len,
		  __entry->src_qp, __entry->wc_flags, __entry->vendor_err)
);

TRACE_EVENT(pvrdma_cq_overrun,
	TP_PROTO(u32 dev, u32 cq_handle, u32 depth),
	TP_ARGS(dev, cq_handle, depth),
	TP_STRUCT__entry(
		__field(u32, dev)
		__field(u32, cq_handle)
		__field(u32, depth)
	),
	TP_fast_assign(
		__entry->dev = dev;
		__entry->cq_handle = cq_handle;
		__entry->depth = depth;
	),
	TP_printk("dev=%u cq_handle=%u depth=%u",
		  __entry->dev, __entry->cq_handle, __entry->depth)
);

TRACE_EVENT(pvrdma_qp_error,
	TP_PROTO(u32 dev, u32 qp, const char *device, u32 event,
		 const u8 *peer),
	TP_ARGS(dev, qp, device, event, peer),
	TP_STRUCT__entry(
		__field(u32, dev)
		__field(u32, qp)
		__array(char, device, PVRDMA_TRACE_NAME_LEN)
		__field(u32, event)
		__array(u8, peer, 16)
	),
	TP_fast_assign(
		__entry->dev = dev;
		__entry->qp = qp;
		strscpy_pad(__entry->device, device, PVRDMA_TRACE_NAME_LEN);
		__entry->event = event;
		memcpy(__entry->peer, peer, 16);
	),
	TP_printk("dev=%u qp=%u device=%s event=%s peer=%pI6c",
		  __entry->dev, __entry->qp, __entry->device,
		  pvrdma_show(EVENT, __entry->event), __entry->peer)
);

TRACE_EVENT(pvrdma_qp_state,
	TP_PROTO(u32 dev, u32 qp, u32 cause, u32 from, u32 to),
	TP_ARGS(dev, qp, cause, from, to),
	TP_STRUCT__entry(
		__field(u32, dev)
		__field(u32, qp)
		__field(u32, cause)
		__field(u32, from)
		__field(u32, to)
	),
	TP_fast_assign(
		__entry->dev = dev;
		__entry->qp = qp;
		__entry->cause = cause;
		__entry->from = from;
		__entry->to = to;
	),
	TP_printk("dev=%u qp=%u cause=%s from=%s to=%s",
		  __entry->dev, __entry->qp, pvrdma_show(CAUSE, __entry->cause),
		  pvrdma_show(QPS, __entry->from),
		  pvrdma_show(QPS, __entry->to))
);

TRACE_EVENT(pvrdma_cm_event,
	TP_PROTO(u32 dev, u32 direction, u32 event, int status, const u8 *peer),
	TP_ARGS(dev, direction, event, status, peer),
	TP_STRUCT__entry(
		__field(u32, dev)
		__field(u32, direction)
		__field(u32, event)
		__field(int, status)
		__array(u8, peer, 16)
	),
	TP_fast_assign(
		__entry->dev = dev;
		__entry->direction = direction;
		__entry->event = event;
		__entry->status = status;
		memcpy(__entry->peer, peer, 16);
	),
	TP_printk("dev=%u direction=%s event=%s status=%d peer=%pI6c",
		  __entry->dev, pvrdma_show(DIRECTION, __entry->direction),
		  pvrdma_show(CM, __entry->event), __entry->status,
		  __entry->peer)
);

/* The direct path */

TRACE_EVENT(pvrdma_direct_link,
	TP_PROTO(u32 dev, u32 qp, u32 peer_dev, u32 peer_qp, u32 up,
		 u32 reason),
	TP_ARGS(dev, qp, peer_dev, peer_qp, up, reason),
	TP_STRUCT__entry(
		__field(u32, dev)
		__field(u32, qp)
		__field(u32, peer_dev)
		__field(u32, peer_qp)
		__field(u32, up)
		__field(u32, reason)
	),
	TP_fast_assign(
		__entry->dev = dev;
		__entry->qp = qp;
		__entry->peer_dev = peer_dev;
		__entry->peer_qp = peer_qp;
		__entry->up = up;
		__entry->reason = reason;
	),
	TP_printk("dev=%u qp=%u peer_dev=%u peer_qp=%u up=%u reason=%s",
		  __entry->dev, __entry->qp, __entry->peer_dev,
		  __entry->peer_qp, __entry->up,
		  pvrdma_show(REASON, __entry->reason))
);

TRACE_EVENT(pvrdma_direct_copy,
	TP_PROTO(u32 dev, u32 qp, u32 cid, u32 peer_dev, u32 peer_cid,
		 u32 length),
	TP_ARGS(dev, qp, cid, peer_dev, peer_cid, length),
	TP_STRUCT__entry(
		__field(u32, dev)
		__field(u32, qp)
		__field(u32, cid)
		__field(u32, peer_dev)
		__field(u32, peer_cid)
		__field(u32, length)
	),
	TP_fast_assign(
		__entry->dev = dev;
		__entry->qp = qp;
		__entry->cid = cid;
		__entry->peer_dev = peer_dev;
		__entry->peer_cid = peer_cid;
		__entry->length = length;
	),
	TP_printk("dev=%u qp=%u cid=%u peer_dev=%u peer_cid=%u length=%u",
		  __entry->dev, __entry->qp, __entry->cid, __entry->peer_dev,
		  __entry->peer_cid, __entry->length)
);

TRACE_EVENT(pvrdma_direct_fallback,
	TP_PROTO(u32 dev, u32 qp, u32 cid, u32 reason),
	TP_ARGS(dev, qp, cid, reason),
	TP_STRUCT__entry(
		__field(u32, dev)
		__field(u32, qp)
		__field(u32, cid)
		__field(u32, reason)
	),
	TP_fast_assign(
		__entry->dev = dev;
		__entry->qp = qp;
		__entry->cid = cid;
		__entry->reason = reason;
	),
	TP_printk("dev=%u qp=%u cid=%u reason=%s",
		  __entry->dev, __entry->qp, __entry->cid,
		  pvrdma_show(REASON, __entry->reason))
);

/* Migration */

TRACE_EVENT(pvrdma_mig_state,
	TP_PROTO(u32 dev, u32 from, u32 to, int err),
	TP_ARGS(dev, from, to, err),
	TP_STRUCT__entry(
		__field(u32, dev)
		__field(u32, from)
		__field(u32, to)
		__field(int, err)
	),
	TP_fast_assign(
		__entry->dev = dev;
		__entry->from = from;
		__entry->to = to;
		__entry->err = err;
	),
	TP_printk("dev=%u from=%s to=%s err=%d",
		  __entry->dev, pvrdma_show(MIG, __entry->from),
		  pvrdma_show(MIG, __entry->to), __entry->err)
);

TRACE_EVENT(pvrdma_mig_save,
	TP_PROTO(u32 dev, u32 record, u32 handle, u32 bytes),
	TP_ARGS(dev, record, handle, bytes),
	TP_STRUCT__entry(
		__field(u32, dev)
		__field(u32, record)
		__field(u32, handle)
		__field(u32, bytes)
	),
	TP_fast_assign(
		__entry->dev = dev;
		__entry->record = record;
		__entry->handle = handle;
		__entry->bytes = bytes;
	),
	TP_printk("dev=%u record=%s handle=%u bytes=%u",
		  __entry->dev, pvrdma_show(RECORD, __entry->record),
		  __entry->handle, __entry->bytes)
);

TRACE_EVENT(pvrdma_mig_load,
	TP_PROTO(u32 dev, u32 record, u32 handle, u32 bytes),
	TP_ARGS(dev, record, handle, bytes),
	TP_STRUCT__entry(
		__field(u32, dev)
		__field(u32, record)
		__field(u32, handle)
		__field(u32, bytes)
	),
	TP_fast_assign(
		__entry->dev = dev;
		__entry->record = record;
		__entry->handle = handle;
		__entry->bytes = bytes;
	),
	TP_printk("dev=%u record=%s handle=%u bytes=%u",
		  __entry->dev, pvrdma_show(RECORD, __entry->record),
		  __entry->handle, __entry->bytes)
);

TRACE_EVENT(pvrdma_mig_refuse,
	TP_PROTO(u32 dev, u32 offset, const char *cause),
	TP_ARGS(dev, offset, cause),
	TP_STRUCT__entry(
		__field(u32, dev)
		__field(u32, offset)
		__array(char, cause, PVRDMA_TRACE_NAME_LEN)
	),
	TP_fast_assign(
		__entry->dev = dev;
		__entry->offset = offset;
		strscpy_pad(__entry->cause, cause, PVRDMA_TRACE_NAME_LEN);
	),
	TP_printk("dev=%u offset=%u cause=%s",
		  __entry->dev, __entry->offset, __entry->cause)
);

TRACE_EVENT(pvrdma_qp_hold,
	TP_PROTO(u32 dev, u32 qp, u32 from, u32 to),
	TP_ARGS(dev, qp, from, to),
	TP_STRUCT__entry(
		__field(u32, dev)
		__field(u32, qp)
		__field(u32, from)
		__field(u32, to)
	),
	TP_fast_assign(
		__entry->dev = dev;
		__entry->qp = qp;
		__entry->from = from;
		__entry->to = to;
	),
	TP_printk("dev=%u qp=%u from=%s to=%s",
		  __entry->dev, __entry->qp, pvrdma_show(HOLD, __entry->from),
		  pvrdma_show(HOLD, __entry->to))
);

TRACE_EVENT(pvrdma_qp_lost,
	TP_PROTO(u32 dev, u32 qp, const char *cause, const u8 *peer),
	TP_ARGS(dev, qp, cause, peer),
	TP_STRUCT__entry(
		__field(u32, dev)
		__field(u32, qp)
		__array(char, cause, PVRDMA_TRACE_NAME_LEN)
		__array(u8, peer, 16)
	),
	TP_fast_assign(
		__entry->dev = dev;
		__entry->qp = qp;
		strscpy_pad(__entry->cause, cause, PVRDMA_TRACE_NAME_LEN);
		memcpy(__entry->peer, peer, 16);
	),
	TP_printk("dev=%u qp=%u cause=%s peer=%pI6c",
		  __entry->dev, __entry->qp, __entry->cause, __entry->peer)
);

TRACE_EVENT(pvrdma_group_state,
	TP_PROTO(u32 dev, u32 from, u32 to, const u8 *peer),
	TP_ARGS(dev, from, to, peer),
	TP_STRUCT__entry(
		__field(u32, dev)
		__field(u32, from)
		__field(u32, to)
		__array(u8, peer, 16)
	),
	TP_fast_assign(
		__entry->dev = dev;
		__entry->from = from;
		__entry->to = to;
		memcpy(__entry->peer, peer, 16);
	),
	TP_printk("dev=%u from=%s to=%s peer=%pI6c",
		  __entry->dev, pvrdma_show(PEER, __entry->from),
		  pvrdma_show(PEER, __entry->to), __entry->peer)
);

TRACE_EVENT(pvrdma_group_msg,
	TP_PROTO(u32 dev, u32 direction, u32 answer, u32 topic, u32 state, const u8 *peer),
	TP_ARGS(dev, direction, answer, topic, state, peer),
	TP_STRUCT__entry(
		__field(u32, dev)
		__field(u32, direction)
		__field(u32, answer)
		__field(u32, topic)
		__field(u32, state)
		__array(u8, peer, 16)
	),
	TP_fast_assign(
		__entry->dev = dev;
		__entry->direction = direction;
		__entry->answer = answer;
		__entry->topic = topic;
		__entry->state = state;
		memcpy(__entry->peer, peer, 16);
	),
	TP_printk("dev=%u direction=%s answer=%u topic=%s state=%s peer=%pI6c",
		  __entry->dev, pvrdma_show(DIRECTION, __entry->direction),
		  __entry->answer, pvrdma_show(TOPIC, __entry->topic),
		  pvrdma_show(PEER, __entry->state), __entry->peer)
);

#endif /* _TRACE_PVRDMA_MDEV_H */

#include <trace/define_trace.h>
