// SPDX-License-Identifier: GPL-2.0
/*
 * Host PDs, QPs and SRQs, and posting to them.
 *
 * Each QP and each SRQ has a host CQ of its own that is as deep as its queues.
 * So a host CQ cannot overflow whatever CQ sizes the guest picks, and the
 * completions of a destroyed queue go with it.
 */
#include "backend/backend.h"

/* No verb reports a queue's memory. These cover Soft-RoCE's entries. */
#define PVRDMA_SEND_WQE_BYTES	224
#define PVRDMA_RECV_WQE_BYTES	48
#define PVRDMA_CQE_BYTES	128

static u64 pvrdma_queue_bytes(u32 depth, u32 header, u32 max_sge)
{
	u64 entry = roundup_pow_of_two(header + max_sge * sizeof(struct ib_sge));

	return PAGE_SIZE + roundup_pow_of_two(depth + 1) * entry;
}

int pvrdma_hpd_create(struct pvrdma_hpd *hpd, struct pvrdma_host *host)
{
	hpd->host = host;
	mutex_init(&hpd->registrar.lock);
	init_completion(&hpd->registrar.done);
	hpd->pd = ib_alloc_pd(host->port->ibdev, 0);
	return PTR_ERR_OR_ZERO(hpd->pd);
}

void pvrdma_hpd_destroy(struct pvrdma_hpd *hpd)
{
	pvrdma_registrar_stop(&hpd->registrar);
	ib_dealloc_pd(hpd->pd);
}

int pvrdma_hsrq_create(struct pvrdma_hsrq *hsrq, struct pvrdma_hpd *hpd,
		       u32 depth, u32 max_sge)
{
	struct ib_srq_init_attr init = {
		.event_handler = pvrdma_hcq_event,
		.srq_context = &hsrq->hcq,
		.attr = { .max_wr = depth, .max_sge = max_sge },
		.srq_type = IB_SRQT_BASIC,
	};
	int err;

	hsrq->bytes = pvrdma_queue_bytes(depth, PVRDMA_RECV_WQE_BYTES, max_sge) +
		      pvrdma_queue_bytes(depth, PVRDMA_CQE_BYTES, 0);
	err = pvrdma_host_reserve(hpd->host, hsrq->bytes);
	if (err)
		return err;
	err = pvrdma_hcq_create(&hsrq->hcq, hpd->host, depth);
	if (err)
		goto unreserve;
	hsrq->srq = ib_create_srq(hpd->pd, &init);
	err = PTR_ERR_OR_ZERO(hsrq->srq);
	if (err)
		goto destroy_cq;
	return 0;

destroy_cq:
	pvrdma_host_cq_destroy(hsrq->hcq.cq);
unreserve:
	pvrdma_host_unreserve(hpd->host, hsrq->bytes);
	return err;
}

int pvrdma_hsrq_set_limit(struct pvrdma_hsrq *hsrq, u32 limit)
{
	struct ib_srq_attr attr = { .srq_limit = limit };

	return ib_modify_srq(hsrq->srq, &attr, IB_SRQ_LIMIT);
}

int pvrdma_hsrq_get_limit(struct pvrdma_hsrq *hsrq, u32 *limit)
{
	struct ib_srq_attr attr = {};
	int err = ib_query_srq(hsrq->srq, &attr);

	*limit = attr.srq_limit;
	return err;
}

void pvrdma_hsrq_destroy(struct pvrdma_hsrq *hsrq)
{
	ib_destroy_srq(hsrq->srq);
	pvrdma_host_cq_destroy(hsrq->hcq.cq);
	pvrdma_host_unreserve(hsrq->hcq.host, hsrq->bytes);
}

int pvrdma_hqp_create(struct pvrdma_hqp *hqp, struct pvrdma_hpd *hpd,
		      enum ib_qp_type type, const struct ib_qp_cap *cap,
		      struct pvrdma_hsrq *hsrq)
{
	u32 depth = cap->max_send_wr + cap->max_recv_wr;
	struct pvrdma_host *host = hpd->host;
	struct ib_qp_init_attr init = {
		.event_handler = pvrdma_hcq_event,
		.qp_context = &hqp->hcq,
		.srq = hsrq ? hsrq->srq : NULL,
		.cap = *cap,
		.sq_sig_type = IB_SIGNAL_REQ_WR,
		.qp_type = type,
		.port_num = host->port->num,
	};
	int err;

	hqp->bytes = pvrdma_queue_bytes(cap->max_send_wr, PVRDMA_SEND_WQE_BYTES,
					cap->max_send_sge) +
		     pvrdma_queue_bytes(cap->max_recv_wr, PVRDMA_RECV_WQE_BYTES,
					cap->max_recv_sge) +
		     pvrdma_queue_bytes(depth, PVRDMA_CQE_BYTES, 0);
	err = pvrdma_host_reserve(host, hqp->bytes);
	if (err)
		return err;
	err = pvrdma_hcq_create(&hqp->hcq, host, depth);
	if (err)
		goto unreserve;

	init.send_cq = hqp->hcq.cq;
	init.recv_cq = hsrq ? hsrq->hcq.cq : hqp->hcq.cq;
	hqp->qp = ib_create_qp(hpd->pd, &init);
	err = PTR_ERR_OR_ZERO(hqp->qp);
	if (err)
		goto destroy_cq;
	err = xa_insert(&host->port->qp_owner, hqp->qp->qp_num, hpd, GFP_KERNEL);
	if (err)
		goto destroy_qp;
	return 0;

destroy_qp:
	ib_destroy_qp(hqp->qp);
destroy_cq:
	pvrdma_host_cq_destroy(hqp->hcq.cq);
unreserve:
	pvrdma_host_unreserve(host, hqp->bytes);
	return err;
}

int pvrdma_hqp_modify(struct pvrdma_hqp *hqp, struct ib_qp_attr *attr, int mask)
{
	attr->port_num = hqp->hcq.host->port->num;
	return ib_modify_qp(hqp->qp, attr, mask);
}

int pvrdma_hqp_set_state(struct pvrdma_hqp *hqp, enum ib_qp_state state)
{
	struct ib_qp_attr attr = { .qp_state = state };

	return pvrdma_hqp_modify(hqp, &attr, IB_QP_STATE);
}

int pvrdma_hqp_query(struct pvrdma_hqp *hqp, struct ib_qp_attr *attr)
{
	struct ib_qp_init_attr init = {};

	return ib_query_qp(hqp->qp, attr, IB_QP_ATTR_STANDARD_BITS, &init);
}

void pvrdma_hqp_destroy(struct pvrdma_hqp *hqp)
{
	struct pvrdma_host *host = hqp->hcq.host;

	xa_erase(&host->port->qp_owner, hqp->qp->qp_num);
	ib_destroy_qp(hqp->qp);
	pvrdma_host_cq_destroy(hqp->hcq.cq);
	pvrdma_host_unreserve(host, hqp->bytes);
}

/* Each of these posts a chain and returns how many at its end were refused. */

u32 pvrdma_hqp_post_send(struct pvrdma_hqp *hqp, const struct ib_send_wr *wr)
{
	u32 refused = 0;

	if (ib_post_send(hqp->qp, wr, &wr))
		for (; wr; wr = wr->next)
			refused++;
	return refused;
}

static u32 pvrdma_recv_chain_length(const struct ib_recv_wr *wr)
{
	u32 length = 0;

	for (; wr; wr = wr->next)
		length++;
	return length;
}

u32 pvrdma_hqp_post_recv(struct pvrdma_hqp *hqp, const struct ib_recv_wr *wr)
{
	return ib_post_recv(hqp->qp, wr, &wr) ? pvrdma_recv_chain_length(wr) : 0;
}

u32 pvrdma_hsrq_post_recv(struct pvrdma_hsrq *hsrq, const struct ib_recv_wr *wr)
{
	return ib_post_srq_recv(hsrq->srq, wr, &wr) ? pvrdma_recv_chain_length(wr) : 0;
}
