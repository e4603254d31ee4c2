// SPDX-License-Identifier: GPL-2.0
/*
 * Creating and destroying QPs. A guest QP is a host QP, whose number the guest
 * sees; QP1 alone has none.
 */
#include "datapath/internal.h"

/* Spare host SGEs, for those of a guest kernel that cross a page boundary. */
#define PVRDMA_KERNEL_MIN_SGE	8

static bool pvrdma_qp_size_fits(struct pvrdma_dev *dev, u32 entries, u32 max_sge)
{
	return is_power_of_2(entries) && entries <= dev->caps.max_qp_wr &&
	       max_sge <= dev->caps.max_sge;
}

static int pvrdma_qp_check(struct pvrdma_dev *dev, const struct pvrdma_cmd_create_qp *cmd,
			   const struct pvrdma_ctx *ctx)
{
	const struct pvrdma_qp_cap *cap = &cmd->cap;

	if (cmd->type == PVRDMA_QPT_GSI) {
		if (!pvrdma_ctx_is_kernel(ctx) || cmd->is_srq)
			return pvrdma_refuse(&dev->obs, bad_value, -EINVAL);
		if (dev->gsi)
			return pvrdma_refuse(&dev->obs, bad_busy, -EBUSY);
	} else if (cmd->type != PVRDMA_QPT_RC && cmd->type != PVRDMA_QPT_UD) {
		return pvrdma_refuse(&dev->obs, bad_value, -EOPNOTSUPP);
	}
	if (!pvrdma_qp_size_fits(dev, cap->max_send_wr, cap->max_send_sge) ||
	    (!cmd->is_srq && !pvrdma_qp_size_fits(dev, cap->max_recv_wr, cap->max_recv_sge)))
		return pvrdma_refuse(&dev->obs, bad_value, -EINVAL);

	if (cmd->send_pages < pvrdma_ring_pages(cap->max_send_wr,
						pvrdma_wqe_stride(PVRDMA_OBJECT_SQ,
								  cap->max_send_sge))) {
		trace_pvrdma_err_chunk(dev->obs.id, PVRDMA_OBJECT_SQ, 0, cmd->send_pages);
		return pvrdma_refuse(&dev->obs, bad_pages, -EINVAL);
	}
	return 0;
}

static void pvrdma_qp_wq_init(struct pvrdma_dev *dev, struct pvrdma_qp *qp,
			      struct pvrdma_pd *pd, enum pvrdma_object kind,
			      u32 depth, u32 max_sge)
{
	struct pvrdma_wq *wq = kind == PVRDMA_OBJECT_SQ ? &qp->sq : &qp->rq;

	wq->dev = dev;
	wq->pd = pd;
	wq->qp = qp;
	wq->kind = kind;
	wq->handle = qp->obj.handle;
	wq->depth = depth;
	wq->max_sge = max_sge;
	wq->host_max_sge = max(max_sge, 1U);
	if (pvrdma_ctx_is_kernel(qp->obj.ctx))
		wq->host_max_sge = min(max_t(u32, 2 * max_sge, PVRDMA_KERNEL_MIN_SGE),
				       dev->caps.max_sge);
}

static int pvrdma_qp_queues_create(struct pvrdma_dev *dev, struct pvrdma_qp *qp,
				   struct pvrdma_pd *pd,
				   const struct pvrdma_cmd_create_qp *cmd)
{
	u32 recv_wr = qp->srq ? 0 : cmd->cap.max_recv_wr;
	u32 room = dev->host.port->ibdev->attrs.max_cqe - recv_wr;
	u64 pages = 1 + cmd->send_pages;
	int err;

	/* Both queues share a host CQ. Sends that do not fit it wait in the ring. */
	pvrdma_qp_wq_init(dev, qp, pd, PVRDMA_OBJECT_SQ, min(cmd->cap.max_send_wr, room),
			  cmd->cap.max_send_sge);
	if (!qp->srq) {
		pvrdma_qp_wq_init(dev, qp, pd, PVRDMA_OBJECT_RQ, recv_wr, cmd->cap.max_recv_sge);
		pages += pvrdma_ring_pages(recv_wr, pvrdma_wqe_stride(PVRDMA_OBJECT_RQ,
								      qp->rq.max_sge));
	}
	qp->pins = pvrdma_ring_pages_get(dev, cmd->pdir, cmd->npages, pages, PVRDMA_OBJECT_QP);
	if (IS_ERR(qp->pins))
		return PTR_ERR(qp->pins);

	err = pvrdma_wq_create(&qp->sq, qp->pins, 1, cmd->cap.max_send_wr);
	if (!err && !qp->srq)
		err = pvrdma_wq_create(&qp->rq, qp->pins, 1 + cmd->send_pages, recv_wr);
	return err;
}

static int pvrdma_qp_host_create(struct pvrdma_qp *qp)
{
	struct ib_qp_cap cap = {
		.max_send_wr = qp->sq.depth,
		.max_send_sge = qp->sq.host_max_sge,
		.max_recv_wr = qp->rq.depth,
		.max_recv_sge = qp->rq.host_max_sge,
	};
	int err;

	if (qp->type == IB_QPT_GSI) {
		qp->qpn = 1;
		return 0;
	}
	qp->hqp.hcq.complete = pvrdma_req_complete;
	qp->hqp.hcq.settle = pvrdma_qp_settle;
	err = pvrdma_hqp_create(&qp->hqp, &qp->sq.pd->hpd, qp->type, &cap,
				qp->srq ? &qp->srq->hsrq : NULL);
	if (err)
		return err;
	qp->qpn = qp->hqp.qp->qp_num;
	qp->sq.cq_id = qp->hqp.hcq.cq->res.id;
	qp->rq.cq_id = qp->sq.cq_id;
	return 0;
}

static void pvrdma_qp_free(struct pvrdma_dev *dev, struct pvrdma_qp *qp)
{
	kvfree(qp->rq.reqs);
	kvfree(qp->sq.reqs);
	pvrdma_pins_release(qp->pins);
	pvrdma_obj_free(dev, PVRDMA_QP, &qp->obj);
}

static void pvrdma_qp_count_uses(struct pvrdma_qp *qp, int n)
{
	qp->sq.pd->obj.users += n;
	qp->send_cq->obj.users += n;
	qp->recv_cq->obj.users += n;
	if (qp->srq)
		qp->srq->obj.users += n;
}

int pvrdma_cmd_create_qp(struct pvrdma_dev *dev, const struct pvrdma_request *req,
			 struct pvrdma_response *resp)
{
	const struct pvrdma_cmd_create_qp *cmd = &req->create_qp;
	struct pvrdma_pd *pd = pvrdma_obj_find(dev, PVRDMA_PD, cmd->pd, NULL);
	struct pvrdma_cq *send_cq, *recv_cq;
	struct pvrdma_srq *srq = NULL;
	struct pvrdma_ctx *ctx;
	struct pvrdma_qp *qp;
	int err;

	if (!pd)
		return -ENOENT;
	ctx = pd->obj.ctx;
	send_cq = pvrdma_obj_find(dev, PVRDMA_CQ, cmd->send_cq, ctx);
	recv_cq = send_cq ? pvrdma_obj_find(dev, PVRDMA_CQ, cmd->recv_cq, ctx) : NULL;
	if (recv_cq && cmd->is_srq)
		srq = pvrdma_obj_find(dev, PVRDMA_SRQ, cmd->srq, ctx);
	if (!recv_cq || (cmd->is_srq && !srq))
		return -ENOENT;
	err = pvrdma_qp_check(dev, cmd, ctx);
	if (err)
		return err;

	/* The guest's library takes handle 0 to mean "use the QP number". */
	qp = pvrdma_obj_create(dev, PVRDMA_QP, sizeof(*qp), ctx, !pvrdma_ctx_is_kernel(ctx),
			       dev->caps.max_qp);
	if (IS_ERR(qp))
		return PTR_ERR(qp);
	qp->type = cmd->type == PVRDMA_QPT_RC ? IB_QPT_RC :
		   cmd->type == PVRDMA_QPT_UD ? IB_QPT_UD : IB_QPT_GSI;
	qp->send_cq = send_cq;
	qp->recv_cq = recv_cq;
	qp->srq = srq;
	INIT_LIST_HEAD(&qp->backlogged);
	qp->signal_all = cmd->sq_sig_all;
	err = pvrdma_qp_queues_create(dev, qp, pd, cmd) ?: pvrdma_qp_host_create(qp);
	if (err) {
		pvrdma_qp_free(dev, qp);
		return err;
	}
	pvrdma_qp_count_uses(qp, 1);

	pvrdma_lock(dev);
	pvrdma_obj_publish(dev, PVRDMA_QP, &qp->obj);
	pvrdma_poll_add(&qp->sq);
	if (!srq)
		pvrdma_poll_add(&qp->rq);
	if (qp->type == IB_QPT_GSI)
		dev->gsi = qp;
	/* Linux always sends 0 here, whatever the program asked for. */
	if (cmd->cap.max_inline_data) {
		pvrdma_ctx_expect_inline(ctx);
		pvrdma_poll_leave(dev, ctx);
	}
	pvrdma_unlock(dev);

	resp->qp.qpn = qp->qpn;
	resp->qp.handle = qp->obj.handle;
	resp->qp.cap = pvrdma_qp_cap(qp);
	return 0;
}

void pvrdma_qp_destroy(struct pvrdma_dev *dev, struct pvrdma_obj *obj)
{
	struct pvrdma_qp *qp = container_of(obj, struct pvrdma_qp, obj);

	pvrdma_lock(dev);
	pvrdma_qp_reset(qp);
	pvrdma_obj_unpublish(dev, PVRDMA_QP, obj);
	pvrdma_poll_remove(&qp->sq);
	if (!qp->srq)
		pvrdma_poll_remove(&qp->rq);
	if (qp->hqp.qp)
		pvrdma_hcq_detach(&qp->hqp.hcq);
	else
		dev->gsi = NULL;
	/* The guest is about to free the buffers of this connection. */
	if (pvrdma_ctx_is_kernel(obj->ctx))
		pvrdma_pages_trim(&dev->host, 0);
	pvrdma_unlock(dev);

	if (qp->hqp.qp)
		pvrdma_hqp_destroy(&qp->hqp);
	pvrdma_qp_count_uses(qp, -1);
	pvrdma_qp_free(dev, qp);
}
