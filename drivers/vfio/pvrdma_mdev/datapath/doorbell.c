// SPDX-License-Identifier: GPL-2.0
/*
 * Doorbells, by whichever route they arrive. A doorbell reaches only objects of
 * the context whose UAR page it is in. One that is trapped or tracked does its
 * work at once, in the vCPU's thread.
 */
#include "datapath/internal.h"

static const struct pvrdma_doorbell {
	u32 offset;
	u32 bit;
	u8 class;
	u8 op;
} pvrdma_doorbells[] = {
	{ PVRDMA_UAR_QP_OFFSET, PVRDMA_UAR_QP_SEND, PVRDMA_CLASS_QP, PVRDMA_OP_SEND },
	{ PVRDMA_UAR_CQ_OFFSET, PVRDMA_UAR_CQ_POLL, PVRDMA_CLASS_CQ, PVRDMA_OP_POLL },
	{ PVRDMA_UAR_QP_OFFSET, PVRDMA_UAR_QP_RECV, PVRDMA_CLASS_QP, PVRDMA_OP_RECV },
	{ PVRDMA_UAR_CQ_OFFSET, PVRDMA_UAR_CQ_ARM, PVRDMA_CLASS_CQ, PVRDMA_OP_ARM },
	{ PVRDMA_UAR_CQ_OFFSET, PVRDMA_UAR_CQ_ARM_SOL, PVRDMA_CLASS_CQ, PVRDMA_OP_ARM_SOL },
	{ PVRDMA_UAR_SRQ_OFFSET, PVRDMA_UAR_SRQ_RECV, PVRDMA_CLASS_SRQ, PVRDMA_OP_RECV },
	{ .class = PVRDMA_CLASS_INVALID, .op = PVRDMA_OP_INVALID },
};

static const struct pvrdma_doorbell *pvrdma_doorbell_decode(u32 offset, u32 val)
{
	const struct pvrdma_doorbell *bell = pvrdma_doorbells;

	offset &= PVRDMA_REG_INVALID | ~PAGE_MASK;
	val &= ~PVRDMA_UAR_HANDLE_MASK;
	while (bell->bit && (bell->offset != offset || bell->bit != val))
		bell++;
	return bell;
}

static void pvrdma_doorbell_count(struct pvrdma_dev *dev, u32 offset, u32 val,
				  enum pvrdma_route route)
{
	const struct pvrdma_doorbell *bell;

	pvrdma_inc(&dev->obs, uar_writes);
	if (route == PVRDMA_ROUTE_POLL)
		pvrdma_inc(&dev->obs, uar_writes_poll);
	else if (route == PVRDMA_ROUTE_KVM)
		pvrdma_inc(&dev->obs, uar_writes_kvm);
	else
		pvrdma_inc(&dev->obs, uar_writes_trap);
	if (!trace_pvrdma_uar_write_enabled())
		return;
	bell = pvrdma_doorbell_decode(offset, val);
	trace_pvrdma_uar_write(dev->obs.id, offset & ~PVRDMA_REG_INVALID, val, bell->class,
			       bell->op, val & PVRDMA_UAR_HANDLE_MASK, route);
}

/* Looks at a polled queue. An advance counts as the doorbell that it stands for. */
bool pvrdma_doorbell_infer(struct pvrdma_wq *wq)
{
	u32 offset = wq->pd->obj.ctx->obj.handle << PAGE_SHIFT;
	u32 bit = PVRDMA_UAR_QP_SEND;

	if (!pvrdma_wq_observe(wq))
		return false;
	if (wq->kind == PVRDMA_OBJECT_RQ) {
		bit = PVRDMA_UAR_QP_RECV;
	} else if (wq->kind == PVRDMA_OBJECT_SRQ) {
		bit = PVRDMA_UAR_SRQ_RECV;
		offset += PVRDMA_UAR_SRQ_OFFSET;
	}
	pvrdma_doorbell_count(wq->dev, offset, bit | wq->handle, PVRDMA_ROUTE_POLL);
	return true;
}

static void pvrdma_doorbell_queue(struct pvrdma_wq *wq, bool hint)
{
	if (hint) {
		pvrdma_poll_queue(wq);
	} else {
		wq->rung = true;
		pvrdma_wq_observe(wq);
	}
}

/* Returns false if the context has no such object. */
static bool pvrdma_doorbell_ring(struct pvrdma_dev *dev, struct pvrdma_ctx *ctx,
				 const struct pvrdma_doorbell *bell, u32 val, bool hint)
{
	static const enum pvrdma_type types[] = {
		[PVRDMA_CLASS_QP] = PVRDMA_QP,
		[PVRDMA_CLASS_CQ] = PVRDMA_CQ,
		[PVRDMA_CLASS_SRQ] = PVRDMA_SRQ,
	};
	struct pvrdma_obj *obj = xa_load(&dev->tables[types[bell->class]].objects,
					 val & PVRDMA_UAR_HANDLE_MASK);
	struct pvrdma_qp *qp;
	struct pvrdma_cq *cq;

	if (!obj || obj->ctx != ctx)
		return false;

	switch (bell->class) {
	case PVRDMA_CLASS_QP:
		qp = container_of(obj, struct pvrdma_qp, obj);
		if (bell->op == PVRDMA_OP_RECV && qp->srq)
			return false;
		pvrdma_doorbell_queue(bell->op == PVRDMA_OP_SEND ? &qp->sq : &qp->rq, hint);
		break;
	case PVRDMA_CLASS_SRQ:
		pvrdma_doorbell_queue(&container_of(obj, struct pvrdma_srq, obj)->wq, hint);
		break;
	default:
		cq = container_of(obj, struct pvrdma_cq, obj);
		if (bell->op == PVRDMA_OP_POLL)
			pvrdma_cq_polled(dev, cq);
		else
			pvrdma_cq_arm(dev, cq, bell->op == PVRDMA_OP_ARM ? PVRDMA_ARM_ANY :
				      PVRDMA_ARM_SOLICITED, hint);
	}
	return true;
}

/*
 * Acts on a word found in a polled UAR page. It can be stale, and its object
 * gone, so nothing about it is an error.
 */
void pvrdma_doorbell_hint(struct pvrdma_dev *dev, struct pvrdma_ctx *ctx, u32 offset, u32 val)
{
	const struct pvrdma_doorbell *bell = pvrdma_doorbell_decode(offset, val);

	if (bell->op == PVRDMA_OP_ARM || bell->op == PVRDMA_OP_ARM_SOL)
		pvrdma_doorbell_count(dev, offset, val, PVRDMA_ROUTE_POLL);
	if (bell->bit)
		pvrdma_doorbell_ring(dev, ctx, bell, val, true);
}

static bool pvrdma_doorbell_accept(struct pvrdma_dev *dev, u32 offset,
				   const struct pvrdma_doorbell *bell, u32 val)
{
	struct pvrdma_ctx *ctx;

	if (!bell->bit)
		return pvrdma_refuse(&dev->obs, bad_access, false);
	if (dev->state != PVRDMA_STATE_ACTIVE)
		return pvrdma_refuse(&dev->obs, bad_state, false);
	ctx = pvrdma_ctx_find(dev, offset >> PAGE_SHIFT);
	if (!ctx)
		return false;
	if (!pvrdma_doorbell_ring(dev, ctx, bell, val, false))
		return pvrdma_refuse(&dev->obs, bad_handle, false);
	pvrdma_poll_note_doorbell(dev, ctx);
	return true;
}

/**
 * pvrdma_dev_doorbell() - handle a store to the UAR BAR
 * @dev: an open device
 * @offset: in the BAR, plus PVRDMA_REG_INVALID for an odd size or alignment
 * @val: what was stored
 * @route: how we learned of it
 */
void pvrdma_dev_doorbell(struct pvrdma_dev *dev, u32 offset, u32 val,
			 enum pvrdma_route route)
{
	const struct pvrdma_doorbell *bell = pvrdma_doorbell_decode(offset, val);
	struct pvrdma_qp *qp;
	u32 reaped;

	pvrdma_lock(dev);
	pvrdma_doorbell_count(dev, offset, val, route);
	if (pvrdma_doorbell_accept(dev, offset, bell, val)) {
		reaped = pvrdma_pass(dev);
		if (bell->op == PVRDMA_OP_SEND) {
			qp = xa_load(&dev->tables[PVRDMA_QP].objects, val & PVRDMA_UAR_HANDLE_MASK);
			pvrdma_inlines_capture(&qp->sq);
		}
		if (bell->op == PVRDMA_OP_POLL) {
			pvrdma_inc(&dev->obs, poll_cq_from_guest);
			if (!reaped)
				pvrdma_inc(&dev->obs, poll_cq_from_guest_empty);
		}
	}
	pvrdma_unlock(dev);
}
