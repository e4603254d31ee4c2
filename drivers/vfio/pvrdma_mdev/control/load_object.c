// SPDX-License-Identifier: GPL-2.0
/*
 * Loading a guest's objects, and the requests that they hold. An object is made by the function
 * that serves the guest's create command, so it passes the same checks and limits.
 */
#include "control/load.h"

static struct pvrdma_origin pvrdma_origin(const struct pvrdma_reader *r, u32 number)
{
	return (struct pvrdma_origin){ r->handle, number, r->tail, r->count };
}

int pvrdma_load_context(struct pvrdma_reader *r)
{
	const struct pvrdma_saved_context *saved = r->record;
	struct pvrdma_ctx *ctx;

	if ((saved->flags & ~PVRDMA_SAVED_CTX_INLINES) || saved->reserved)
		return -EINVAL;
	ctx = pvrdma_ctx_create(r->dev, r->handle);
	if (IS_ERR(ctx))
		return PTR_ERR(ctx);
	ctx->inlines = saved->flags;
	ctx->must_leave = saved->flags;
	return 0;
}

int pvrdma_load_pd(struct pvrdma_reader *r)
{
	const struct pvrdma_saved_pd *saved = r->record;
	struct pvrdma_origin from = pvrdma_origin(r, 0);

	return saved->reserved ? -EINVAL :
	       PTR_ERR_OR_ZERO(pvrdma_pd_create(r->dev, saved->ctx, &from));
}

int pvrdma_load_cq(struct pvrdma_reader *r)
{
	const struct pvrdma_saved_cq *saved = r->record;
	struct pvrdma_cmd_create_cq cmd = { .ctx = saved->ctx, .cqe = saved->size };
	struct pvrdma_origin from = pvrdma_origin(r, 0);
	struct pvrdma_cq *cq;

	if ((saved->flags & ~PVRDMA_SAVED_CQ_FLAGS) || saved->reserved ||
	    saved->armed > PVRDMA_ARM_ANY || saved->withheld > saved->size ||
	    !pvrdma_index_fits(saved->index, saved->size) ||
	    !pvrdma_index_fits(saved->withheld_until, saved->size))
		return -EINVAL;
	cq = pvrdma_cq_create(r->dev, &cmd, &from);
	if (IS_ERR(cq))
		return PTR_ERR(cq);

	pvrdma_lane_lock(pvrdma_obj_lane(&cq->obj));
	cq->ring.index = saved->index;
	cq->withheld = saved->withheld;
	cq->withheld_until = saved->withheld_until;
	cq->notify.armed = saved->armed;
	cq->notify.was_armed = saved->flags & PVRDMA_SAVED_CQ_WAS_ARMED;
	if (saved->flags & PVRDMA_SAVED_CQ_KNOWN)
		pvrdma_cq_set_known(cq);
	if (saved->flags & PVRDMA_SAVED_CQ_PENDING)
		pvrdma_cq_set_pending(cq);
	pvrdma_lane_unlock(pvrdma_obj_lane(&cq->obj));
	return 0;
}

static bool pvrdma_ring_fits(const struct pvrdma_saved_ring *ring)
{
	return pvrdma_index_fits(ring->index, ring->size) && ring->broken <= 1;
}

/* Restores our index of a ring. The guest's index is read and checked when the device runs. */
static void pvrdma_load_ring(struct pvrdma_wq *wq, const struct pvrdma_saved_ring *ring)
{
	wq->ring.index = ring->index;
	wq->tail = ring->index;
	wq->head = ring->index;
	if (ring->broken)
		wq->state = PVRDMA_WQ_BROKEN;
}

int pvrdma_load_srq(struct pvrdma_reader *r)
{
	const struct pvrdma_saved_srq *saved = r->record;
	struct pvrdma_cmd_create_srq cmd = {
		.pd = saved->pd, .attr = { saved->ring.size, saved->ring.max_sge },
	};
	struct pvrdma_origin from = pvrdma_origin(r, 0);
	struct pvrdma_srq *srq;

	if (!pvrdma_ring_fits(&saved->ring) || saved->limit > saved->ring.size)
		return -EINVAL;
	srq = pvrdma_srq_create(r->dev, &cmd, &from);
	if (IS_ERR(srq))
		return PTR_ERR(srq);
	pvrdma_load_ring(&srq->wq, &saved->ring);
	/* The queue stays stopped until the SRQ has a live QP. */
	srq->wq.state = PVRDMA_WQ_STOPPED;
	srq->starts_broken = saved->ring.broken;
	srq->limit = saved->limit;
	return 0;
}

int pvrdma_load_mr(struct pvrdma_reader *r)
{
	const struct pvrdma_saved_mr *saved = r->record;
	struct pvrdma_cmd_create_mr cmd = {
		.start = saved->start, .length = saved->length, .pd = saved->pd,
		.access = saved->access, .kind = saved->kind, .npages = saved->npages,
	};
	struct pvrdma_origin from = pvrdma_origin(r, saved->key);
	struct pvrdma_mr *mr;

	if (saved->reserved || (saved->kind == PVRDMA_MR_DMA && saved->npages) ||
	    (saved->kind != PVRDMA_MR_USER && (r->count || saved->start || saved->length)))
		return -EINVAL;
	/* An MR can be longer than max_mr_size, so the check of the capabilities is not enough. */
	if (saved->length > r->dev->longest_mr) {
		snprintf(r->detail, sizeof(r->detail),
			 "mr %u has %llu bytes, and this mdev allows %llu", r->handle,
			 saved->length, r->dev->longest_mr);
		return -EDQUOT;
	}
	mr = pvrdma_mr_create(r->dev, &cmd, &from);
	if (IS_ERR(mr))
		return PTR_ERR(mr);
	pvrdma_load_number(r->dev, mr->key >> 8, mr->hmr->key >> 8, false);
	return 0;
}

static bool pvrdma_qp_number_fits(u32 type, u32 qpn)
{
	if (type == PVRDMA_QPT_GSI)
		return qpn == 1;
	return (type == PVRDMA_QPT_RC || type == PVRDMA_QPT_UD) && qpn > 1 && qpn < BIT(24);
}

/* Checks a saved QP. A pause leaves none in SQE, and only QP1 in SQD. */
static bool pvrdma_saved_qp_fits(const struct pvrdma_saved_qp *saved)
{
	if ((saved->flags & ~PVRDMA_SAVED_QP_FLAGS) || (saved->pending & ~PVRDMA_SAVED_EVENTS) ||
	    !pvrdma_qp_number_fits(saved->type, saved->qpn) || saved->send_pages > U16_MAX ||
	    !pvrdma_ring_fits(&saved->sq))
		return false;
	if (saved->flags & PVRDMA_SAVED_QP_SRQ ? !!memchr_inv(&saved->rq, 0, sizeof(saved->rq)) :
						 saved->srq || !pvrdma_ring_fits(&saved->rq))
		return false;
	if (saved->state == IB_QPS_RESET)
		return !saved->sq.index && !saved->rq.index && !saved->pending;
	return saved->state == IB_QPS_ERR ||
	       saved->state <= (saved->type == PVRDMA_QPT_GSI ? IB_QPS_SQD : IB_QPS_RTS);
}

int pvrdma_load_qp(struct pvrdma_reader *r)
{
	const struct pvrdma_saved_qp *saved = r->record;
	struct pvrdma_cmd_create_qp cmd = {
		.pd = saved->pd, .send_cq = saved->send_cq, .recv_cq = saved->recv_cq,
		.srq = saved->srq, .send_pages = saved->send_pages, .type = saved->type,
		.cap = { saved->sq.size, saved->rq.size, saved->sq.max_sge, saved->rq.max_sge },
		.sq_sig_all = !!(saved->flags & PVRDMA_SAVED_QP_SIGNAL_ALL),
		.is_srq = !!(saved->flags & PVRDMA_SAVED_QP_SRQ),
	};
	struct pvrdma_origin from = pvrdma_origin(r, saved->qpn);
	struct ib_qp_attr attr = { .qp_state = saved->state };
	unsigned long event, pending = saved->pending;
	struct pvrdma_qp *qp;

	if (!pvrdma_saved_qp_fits(saved))
		return -EINVAL;
	qp = pvrdma_qp_create(r->dev, &cmd, &from);
	if (IS_ERR(qp))
		return PTR_ERR(qp);
	if (qp->type == IB_QPT_GSI)
		qp->hq->ops->modify(qp->hq, &attr, IB_QP_STATE, NULL);
	else if (!pvrdma_hq_is_detached(qp->hq))
		pvrdma_load_number(r->dev, qp->qpn | PVRDMA_ALIAS_QP, qp->number | PVRDMA_ALIAS_QP,
				   saved->state == IB_QPS_ERR);
	else if (saved->state != IB_QPS_ERR && saved->state != IB_QPS_RESET)
		return -EINVAL;

	pvrdma_lane_lock(pvrdma_obj_lane(&qp->obj));
	pvrdma_load_ring(&qp->sq, &saved->sq);
	pvrdma_load_ring(&qp->rq, &saved->rq);
	qp->qkey = saved->qkey;
	qp->cqes = saved->cqes;
	/* The guest has already received those events of a failed QP that are not pending. */
	if (saved->state == IB_QPS_ERR)
		qp->raised = PVRDMA_SAVED_EVENTS & ~pending;
	if (qp->type != IB_QPT_GSI && saved->state != IB_QPS_RESET)
		pvrdma_qp_hold(qp, PVRDMA_HOLD_SHELVED);
	/* The causes from TO_RESET to TO_SQD are numbered like the states that they lead to. */
	while (qp->state != saved->state)
		pvrdma_qp_apply(qp, qp->state && saved->state == IB_QPS_ERR ? PVRDMA_CAUSE_TO_ERR :
				(enum pvrdma_cause)(qp->state + 1));
	for_each_set_bit(event, &pending, BITS_PER_TYPE(saved->pending))
		pvrdma_qp_raise_once(qp, event);
	pvrdma_lane_unlock(pvrdma_obj_lane(&qp->obj));
	return 0;
}

/* Loads an SRQ's receive. Its SGEs are checked as usual when the device runs and posts it. */
int pvrdma_load_receive(struct pvrdma_reader *r)
{
	struct pvrdma_srq *srq = pvrdma_obj_find(&r->dev->dp, PVRDMA_SRQ, r->handle, NULL);
	const struct pvrdma_saved_receive *saved = r->record;
	struct pvrdma_req *req;

	if (!srq || r->count > srq->wq.max_sge)
		return -EINVAL;
	pvrdma_lane_lock(pvrdma_obj_lane(&srq->obj));
	req = pvrdma_wq_take(&srq->wq);
	if (req) {
		req->wr_id = saved->wr_id;
		req->nr_sges = r->count;
		memcpy(pvrdma_req_guest_sges(req), r->tail, r->count * sizeof(struct pvrdma_sge));
		pvrdma_wq_restore(req);
	}
	pvrdma_lane_unlock(pvrdma_obj_lane(&srq->obj));
	return req ? 0 : -EINVAL;
}

int pvrdma_load_completion(struct pvrdma_reader *r)
{
	struct pvrdma_qp *qp = pvrdma_obj_find(&r->dev->dp, PVRDMA_QP, r->handle, NULL);
	const struct pvrdma_saved_completion *saved = r->record;
	struct pvrdma_req *req;

	if (!qp || qp->state == IB_QPS_RESET || saved->reserved ||
	    saved->status > PVRDMA_WC_GENERAL_ERR)
		return -EINVAL;
	pvrdma_lane_lock(pvrdma_obj_lane(&qp->obj));
	req = pvrdma_wq_take(!(saved->opcode & PVRDMA_WC_RECV) ? &qp->sq :
			     qp->srq ? &qp->srq->wq : &qp->rq);
	if (req) {
		req->wr_id = saved->wr_id;
		req->work.length = saved->length;
		req->work.imm = saved->imm_data;
		req->work.vendor_err = saved->vendor_err;
		req->work.status = saved->status;
		req->src_qp = saved->src_qp;
		req->wc_opcode = saved->opcode;
		req->wc_flags = saved->flags;
		req->network = saved->network;
		pvrdma_cq_restore(qp, req);
	}
	pvrdma_lane_unlock(pvrdma_obj_lane(&qp->obj));
	return req ? 0 : -EINVAL;
}
