// SPDX-License-Identifier: GPL-2.0
/*
 * Creating and destroying QPs. Each guest QP has a host QP, whose number the guest sees. There
 * are two exceptions: QP1 has no host QP of its own, and a QP from a saved state keeps its name.
 */
#include "control/private.h"

/*
 * A guest kernel's queue gets at least this many host SGEs, if the device has them, because its
 * SGEs are split at page boundaries.
 */
#define PVRDMA_KERNEL_MIN_SGE	8

static bool pvrdma_qp_size_fits(struct pvrdma_dev *dev, u32 entries, u32 max_sge)
{
	return is_power_of_2(entries) && entries <= dev->dp.caps.max_qp_wr &&
	       max_sge <= dev->dp.caps.max_sge;
}

static int pvrdma_qp_check(struct pvrdma_dev *dev, const struct pvrdma_cmd_create_qp *cmd,
			   const struct pvrdma_ctx *ctx)
{
	const struct pvrdma_qp_cap *cap = &cmd->cap;

	if (cmd->type == PVRDMA_QPT_GSI) {
		if (!pvrdma_ctx_is_kernel(ctx) || cmd->is_srq)
			return pvrdma_refuse(&dev->dp.obs, bad_value, -EINVAL);
		if (dev->gsi)
			return pvrdma_refuse(&dev->dp.obs, bad_busy, -EBUSY);
	} else if (cmd->type != PVRDMA_QPT_RC && cmd->type != PVRDMA_QPT_UD) {
		return pvrdma_refuse(&dev->dp.obs, bad_value, -EOPNOTSUPP);
	}
	if (!pvrdma_qp_size_fits(dev, cap->max_send_wr, cap->max_send_sge) ||
	    (!cmd->is_srq && !pvrdma_qp_size_fits(dev, cap->max_recv_wr, cap->max_recv_sge)))
		return pvrdma_refuse(&dev->dp.obs, bad_value, -EINVAL);

	if (cmd->send_pages < pvrdma_ring_pages(cap->max_send_wr,
						pvrdma_wqe_stride(PVRDMA_OBJECT_SQ,
								  cap->max_send_sge))) {
		trace_pvrdma_err_chunk(dev->dp.obs.id, PVRDMA_OBJECT_SQ, 0, cmd->send_pages);
		return pvrdma_refuse(&dev->dp.obs, bad_pages, -EINVAL);
	}
	return 0;
}

static void pvrdma_qp_wq_init(struct pvrdma_dev *dev, struct pvrdma_qp *qp,
			      struct pvrdma_pd *pd, enum pvrdma_object kind,
			      u32 depth, u32 max_sge)
{
	struct pvrdma_wq *wq = kind == PVRDMA_OBJECT_SQ ? &qp->sq : &qp->rq;

	wq->dp = &dev->dp;
	wq->type = pvrdma_wq_type(kind, qp->type);
	wq->pd = pd;
	wq->qp = qp;
	wq->kind = kind;
	wq->handle = qp->obj.handle;
	wq->depth = depth;
	wq->max_sge = max_sge;
	wq->host_max_sge = max(max_sge, 1U);
	if (pvrdma_ctx_is_kernel(qp->obj.ctx))
		wq->host_max_sge = min(max_t(u32, 2 * max_sge, PVRDMA_KERNEL_MIN_SGE),
				       dev->dp.caps.max_sge);
}

static int pvrdma_qp_host_create(struct pvrdma_dev *dev, struct pvrdma_qp *qp,
				 const struct pvrdma_origin *from)
{
	struct pvrdma_hq_init init = {
		.type = qp->type,
		.cap = { .max_send_wr = qp->sq.depth, .max_send_sge = qp->sq.host_max_sge,
			 .max_recv_wr = qp->rq.depth, .max_recv_sge = qp->rq.host_max_sge },
	};
	struct pvrdma_host *host = &dev->dp.host;
	struct pvrdma_hq *hq;
	int err;

	qp->qpn = from ? from->number : 0;
	if (qp->srq) {
		/* An SRQ of a version 1 state can have failed QPs of both types. */
		err = pvrdma_srq_admit(qp->srq, qp->type);
		if (err)
			return from && err == -EOPNOTSUPP ? 0 : err;
		init.srq = qp->srq->hq;
	}
	/*
	 * Both queues share one host CQ, whose size limits the host's send queue. Further sends
	 * wait in the guest's ring.
	 */
	init.cap.max_send_wr = min_t(u32, qp->sq.depth, host->port->attrs.max_cqe - qp->rq.depth);
	hq = pvrdma_hq_create_fresh(dev, qp->sq.pd->hpd, &init);
	if (IS_ERR(hq))
		return PTR_ERR(hq);
	hq->owner = qp;
	hq->handle = qp->obj.handle;
	qp->hq = hq;
	qp->number = hq->qpn;
	qp->qpn = from ? from->number : hq->qpn;
	qp->sq.depth = hq->send_depth;
	qp->sq.cq_id = hq->cq_id;
	qp->rq.cq_id = hq->cq_id;
	return xa_err(xa_store(&dev->qps_by_number, qp->number, qp, GFP_KERNEL_ACCOUNT));
}

static int pvrdma_qp_queues_create(struct pvrdma_dev *dev, struct pvrdma_qp *qp,
				   struct pvrdma_pd *pd, const struct pvrdma_cmd_create_qp *cmd,
				   const struct pvrdma_origin *from)
{
	const struct pvrdma_qp_cap *cap = &cmd->cap;
	u64 pages = 1 + cmd->send_pages;
	int err;

	qp->send_pages = cmd->send_pages;
	pvrdma_qp_wq_init(dev, qp, pd, PVRDMA_OBJECT_SQ, cap->max_send_wr, cap->max_send_sge);
	if (!qp->srq) {
		pvrdma_qp_wq_init(dev, qp, pd, PVRDMA_OBJECT_RQ, cap->max_recv_wr,
				  cap->max_recv_sge);
		pages += pvrdma_ring_pages(cap->max_recv_wr,
					   pvrdma_wqe_stride(PVRDMA_OBJECT_RQ, qp->rq.max_sge));
	}
	qp->pins = pvrdma_ring_pin(dev, qp->obj.ctx, cmd->pdir, cmd->npages, pages,
				   PVRDMA_OBJECT_QP, from);
	err = PTR_ERR_OR_ZERO(qp->pins) ?: pvrdma_qp_host_create(dev, qp, from) ?:
	      pvrdma_wq_create(&qp->sq, qp->pins, 1, cap->max_send_wr);
	if (!err && !qp->srq)
		err = pvrdma_wq_create(&qp->rq, qp->pins, 1 + cmd->send_pages, cap->max_recv_wr);
	return err;
}

static void pvrdma_qp_free(struct pvrdma_dev *dev, struct pvrdma_qp *qp)
{
	xa_cmpxchg(&dev->qps_by_number, qp->number, qp, NULL, 0);
	list_del(&qp->of_peer);
	qp->hq->ops->destroy(qp->hq);
	pvrdma_wq_destroy(&qp->rq);
	pvrdma_wq_destroy(&qp->sq);
	pvrdma_pins_release(qp->pins);
	pvrdma_obj_free(&dev->dp, PVRDMA_QP, &qp->obj);
}

static void pvrdma_qp_count_uses(struct pvrdma_qp *qp, int n)
{
	qp->sq.pd->obj.users += n;
	qp->send_cq->obj.users += n;
	qp->recv_cq->obj.users += n;
	if (qp->srq)
		qp->srq->obj.users += n;
}

struct pvrdma_qp *pvrdma_qp_create(struct pvrdma_dev *dev, const struct pvrdma_cmd_create_qp *cmd,
				   const struct pvrdma_origin *from)
{
	struct pvrdma_datapath *dp = &dev->dp;
	struct pvrdma_pd *pd = pvrdma_obj_find(dp, PVRDMA_PD, cmd->pd, NULL);
	struct pvrdma_cq *send_cq, *recv_cq;
	struct pvrdma_srq *srq = NULL;
	struct pvrdma_ctx *ctx;
	struct pvrdma_qp *qp;
	int err;

	if (!pd)
		return ERR_PTR(-ENOENT);
	ctx = pd->obj.ctx;
	send_cq = pvrdma_obj_find(dp, PVRDMA_CQ, cmd->send_cq, ctx);
	recv_cq = send_cq ? pvrdma_obj_find(dp, PVRDMA_CQ, cmd->recv_cq, ctx) : NULL;
	if (recv_cq && cmd->is_srq)
		srq = pvrdma_obj_find(dp, PVRDMA_SRQ, cmd->srq, ctx);
	err = !recv_cq || (cmd->is_srq && !srq) ? -ENOENT : pvrdma_qp_check(dev, cmd, ctx);
	if (err)
		return ERR_PTR(err);

	/* The guest's library takes handle 0 to mean "use the QP number". */
	qp = pvrdma_obj_create(dev, PVRDMA_QP, sizeof(*qp), ctx, !pvrdma_ctx_is_kernel(ctx),
			       dp->caps.max_qp, from);
	if (IS_ERR(qp))
		return qp;
	qp->type = cmd->type == PVRDMA_QPT_RC ? IB_QPT_RC :
		   cmd->type == PVRDMA_QPT_UD ? IB_QPT_UD : IB_QPT_GSI;
	qp->send_cq = send_cq;
	qp->recv_cq = recv_cq;
	qp->srq = srq;
	qp->hq = &dp->detached;
	INIT_LIST_HEAD(&qp->backlogged);
	list_add_tail(&qp->of_peer, &dev->self.qps);
	qp->signal_all = cmd->sq_sig_all;
	err = pvrdma_qp_queues_create(dev, qp, pd, cmd, from);
	if (err) {
		pvrdma_qp_free(dev, qp);
		return ERR_PTR(err);
	}
	if (qp->type == IB_QPT_GSI)
		dev->gsi = qp;

	pvrdma_lanes_lock(dp);
	pvrdma_qp_join(qp);
	pvrdma_obj_publish(dev, PVRDMA_QP, &qp->obj);
	/* A Linux guest always sends 0 here, whatever its program asked for. */
	if (cmd->cap.max_inline_data) {
		ctx->inlines = true;
		pvrdma_poll_leave(qp->obj.ctx_lane);
	}
	pvrdma_lanes_unlock(dp);
	pvrdma_qp_count_uses(qp, 1);
	if (srq)
		pvrdma_srq_start(srq);
	return qp;
}

int pvrdma_cmd_create_qp(struct pvrdma_dev *dev, const struct pvrdma_request *req,
			 struct pvrdma_response *resp)
{
	struct pvrdma_qp *qp = pvrdma_qp_create(dev, &req->create_qp, NULL);

	if (IS_ERR(qp))
		return PTR_ERR(qp);
	resp->qp.qpn = qp->qpn;
	resp->qp.handle = qp->obj.handle;
	resp->qp.cap = pvrdma_qp_cap(qp);
	return 0;
}

void pvrdma_qp_destroy(struct pvrdma_dev *dev, struct pvrdma_obj *obj)
{
	struct pvrdma_qp *qp = container_of(obj, struct pvrdma_qp, obj);

	pvrdma_qp_reset(qp);
	pvrdma_lanes_lock(&dev->dp);
	pvrdma_obj_unpublish(dev, PVRDMA_QP, obj);
	pvrdma_qp_leave(qp);
	pvrdma_lanes_unlock(&dev->dp);
	if (qp == dev->gsi)
		dev->gsi = NULL;
	/* The guest is about to free this connection's buffers, so drop their cached pins. */
	if (pvrdma_ctx_is_kernel(obj->ctx))
		pvrdma_pages_trim(&dev->dp.host, 0);
	pvrdma_qp_count_uses(qp, -1);
	pvrdma_qp_free(dev, qp);
}
