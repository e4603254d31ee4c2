// SPDX-License-Identifier: GPL-2.0
/*
 * Choosing the backend of a new queue.
 */
#include "backend/private.h"

static struct pvrdma_hq *pvrdma_hq_alloc(struct pvrdma_hpd *hpd)
{
	struct pvrdma_verbs_queue *vq = kzalloc(sizeof(*vq), GFP_KERNEL_ACCOUNT);

	if (!vq)
		return NULL;
	pvrdma_hq_init(&vq->hq, hpd->host);
	vq->hq.ops = &pvrdma_verbs_backend;
	vq->hpd = hpd;
	INIT_LIST_HEAD(&vq->posted);
	INIT_LIST_HEAD(&vq->parked);
	return &vq->hq;
}

/**
 * pvrdma_hq_create_qp() - make the host's side of a QP
 * @hpd: its PD
 * @init: the QP's type and sizes; the queue's send_depth may come out smaller than requested
 *
 * Context: may sleep.
 * Return: a queue that is in no poll group, or an error pointer.
 */
struct pvrdma_hq *pvrdma_hq_create_qp(struct pvrdma_hpd *hpd, const struct pvrdma_hq_init *init)
{
	struct pvrdma_hq *hq;
	int err;

	if (init->type == IB_QPT_GSI)
		return pvrdma_qp1_create(hpd->host, init->cap.max_send_wr);
	hq = pvrdma_hq_alloc(hpd);
	if (!hq)
		return ERR_PTR(-ENOMEM);
	hq->send_depth = init->cap.max_send_wr;
	err = pvrdma_verbs_create_qp(hq, init);
	if (!err && init->type == IB_QPT_RC)
		err = pvrdma_direct_stack(hq, init->srq);
	if (!err && init->type == IB_QPT_UD)
		err = pvrdma_ud_stack(hq, init->cap.max_recv_wr, init->srq);
	if (!err)
		return hq;
	hq->ops->destroy(hq);
	return ERR_PTR(err);
}

/**
 * pvrdma_hq_create_srq() - make the host's side of an SRQ
 * @hpd: its PD
 * @depth: its size
 * @max_sge: the most SGEs in a receive, not 0
 * @type: the type of the QPs that will use the SRQ
 *
 * Context: may sleep.
 * Return: a queue that is in no poll group, or an error pointer.
 */
struct pvrdma_hq *pvrdma_hq_create_srq(struct pvrdma_hpd *hpd, u32 depth, u32 max_sge,
				       enum ib_qp_type type)
{
	struct pvrdma_hq *hq = pvrdma_hq_alloc(hpd);
	int err;

	if (!hq)
		return ERR_PTR(-ENOMEM);
	hq->is_srq = true;
	err = pvrdma_verbs_create_srq(hq, depth, max_sge);
	if (!err)
		err = type == IB_QPT_UD ? pvrdma_ud_stack(hq, depth, NULL) : pvrdma_srq_stack(hq);
	if (!err)
		return hq;
	hq->ops->destroy(hq);
	return ERR_PTR(err);
}
