// SPDX-License-Identifier: GPL-2.0
/*
 * What a doorbell means, in any doorbell mode. A doorbell reaches only the objects of the context
 * whose UAR page it was stored to.
 */
#include "datapath/private.h"

static const struct pvrdma_bell pvrdma_bells[] = {
	{ PVRDMA_UAR_QP_OFFSET, PVRDMA_UAR_QP_SEND, PVRDMA_CLASS_QP, PVRDMA_OP_SEND },
	{ PVRDMA_UAR_CQ_OFFSET, PVRDMA_UAR_CQ_POLL, PVRDMA_CLASS_CQ, PVRDMA_OP_POLL },
	{ PVRDMA_UAR_QP_OFFSET, PVRDMA_UAR_QP_RECV, PVRDMA_CLASS_QP, PVRDMA_OP_RECV },
	{ PVRDMA_UAR_CQ_OFFSET, PVRDMA_UAR_CQ_ARM, PVRDMA_CLASS_CQ, PVRDMA_OP_ARM },
	{ PVRDMA_UAR_CQ_OFFSET, PVRDMA_UAR_CQ_ARM_SOL, PVRDMA_CLASS_CQ, PVRDMA_OP_ARM_SOL },
	{ PVRDMA_UAR_SRQ_OFFSET, PVRDMA_UAR_SRQ_RECV, PVRDMA_CLASS_SRQ, PVRDMA_OP_RECV },
	{ .class = PVRDMA_CLASS_INVALID, .op = PVRDMA_OP_INVALID },
};

/* Decodes a store to a UAR page. An invalid store gets the entry whose @bit is 0. Needs no lock. */
const struct pvrdma_bell *pvrdma_bell_decode(u32 offset, u32 val)
{
	const struct pvrdma_bell *bell = pvrdma_bells;

	offset &= PVRDMA_REG_INVALID | ~PAGE_MASK;
	val &= ~PVRDMA_UAR_HANDLE_MASK;
	while (bell->bit && (bell->offset != offset || bell->bit != val))
		bell++;
	return bell;
}

/* The table of the objects that a valid doorbell can name. Needs no lock. */
struct xarray *pvrdma_bell_table(struct pvrdma_datapath *dp, const struct pvrdma_bell *bell)
{
	static const enum pvrdma_type types[] = {
		[PVRDMA_CLASS_QP] = PVRDMA_QP,
		[PVRDMA_CLASS_CQ] = PVRDMA_CQ,
		[PVRDMA_CLASS_SRQ] = PVRDMA_SRQ,
	};

	return &dp->tables[types[bell->class]].objects;
}

/* Counts and traces a doorbell. Needs no lock. */
void pvrdma_bell_count(struct pvrdma_datapath *dp, u32 offset, u32 val, enum pvrdma_mode mode)
{
	const struct pvrdma_bell *bell;

	pvrdma_inc(&dp->obs, uar_writes);
	if (mode == PVRDMA_MODE_POLL)
		pvrdma_inc(&dp->obs, uar_writes_poll);
	else if (mode == PVRDMA_MODE_KVM)
		pvrdma_inc(&dp->obs, uar_writes_kvm);
	else
		pvrdma_inc(&dp->obs, uar_writes_trap);
	if (!trace_pvrdma_uar_write_enabled())
		return;
	bell = pvrdma_bell_decode(offset, val);
	trace_pvrdma_uar_write(dp->obs.id, offset & ~PVRDMA_REG_INVALID, val, bell->class,
			       bell->op, val & PVRDMA_UAR_HANDLE_MASK, mode);
}

/*
 * Reads a queue's tail, and returns whether there are new entries. A new send on QP1 may begin a
 * connection whose first message needs a receive on any QP. So such a send makes the lane read its
 * cold receive rings too.
 */
static bool pvrdma_bell_observe(struct pvrdma_wq *wq)
{
	if (!pvrdma_wq_observe(wq))
		return false;
	pvrdma_wq_lane(wq)->full_scan |= wq->type->connects;
	return true;
}

/*
 * Reads the tail of a polled queue, and returns whether it has advanced, which counts as one
 * doorbell. After new sends it reads the QP's receive queue too, so that they do not overtake
 * earlier receives.
 */
bool pvrdma_bell_infer(struct pvrdma_wq *wq)
{
	bool advanced = false;
	u32 offset, bit;

	for (; wq && pvrdma_bell_observe(wq); advanced = true) {
		offset = wq->ctx_lane->ctx->obj.handle << PAGE_SHIFT;
		bit = wq->kind == PVRDMA_OBJECT_SQ ? PVRDMA_UAR_QP_SEND : PVRDMA_UAR_QP_RECV;
		if (!wq->qp) {
			bit = PVRDMA_UAR_SRQ_RECV;
			offset += PVRDMA_UAR_SRQ_OFFSET;
		}
		pvrdma_bell_count(wq->dp, offset, bit | wq->handle, PVRDMA_MODE_POLL);
		wq = wq->kind == PVRDMA_OBJECT_SQ && !wq->qp->srq ? &wq->qp->rq : NULL;
	}
	return advanced;
}

static void pvrdma_bell_queue(struct pvrdma_wq *wq, bool hint)
{
	if (hint) {
		pvrdma_bell_infer(wq);
	} else {
		wq->rung = true;
		pvrdma_bell_observe(wq);
	}
}

/*
 * Acts on a doorbell for @obj. @hint says that polling has found the doorbell word in the page.
 * Returns false if the object has no such doorbell.
 */
bool pvrdma_bell_ring(struct pvrdma_obj *obj, const struct pvrdma_bell *bell, bool hint)
{
	struct pvrdma_qp *qp;
	struct pvrdma_cq *cq;

	switch (bell->class) {
	case PVRDMA_CLASS_QP:
		qp = container_of(obj, struct pvrdma_qp, obj);
		if (bell->op == PVRDMA_OP_RECV && qp->srq)
			return false;
		pvrdma_bell_queue(bell->op == PVRDMA_OP_SEND ? &qp->sq : &qp->rq, hint);
		break;
	case PVRDMA_CLASS_SRQ:
		pvrdma_bell_queue(&container_of(obj, struct pvrdma_srq, obj)->wq, hint);
		break;
	default:
		cq = container_of(obj, struct pvrdma_cq, obj);
		if (bell->op == PVRDMA_OP_POLL) {
			pvrdma_cq_polled(cq);
			pvrdma_cq_resume(cq);
		} else {
			pvrdma_cq_arm(cq, bell->op == PVRDMA_OP_ARM ? PVRDMA_ARM_ANY :
				      PVRDMA_ARM_SOLICITED, hint);
		}
	}
	return true;
}
