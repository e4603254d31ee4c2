// SPDX-License-Identifier: GPL-2.0
/*
 * Choosing the backend of a new queue.
 */
#include "backend/private.h"

static struct pvrdma_hq *pvrdma_hq_alloc(struct pvrdma_hpd *hpd)
{
	struct pvrdma_hq *hq = kzalloc(sizeof(*hq), GFP_KERNEL_ACCOUNT);

	if (hq) {
		pvrdma_hq_init(hq, hpd->host);
		hq->hpd = hpd;
		hq->ops = &pvrdma_verbs_backend;
	}
	return hq;
}

/**
 * pvrdma_hq_create_qp() - make the host's side of a QP
 * @hpd: its PD
 * @init: its type and sizes; it may get a smaller send_depth
 *
 * Context: may sleep.
 * Return: a queue that is on no channel, or an error pointer.
 */
struct pvrdma_hq *pvrdma_hq_create_qp(struct pvrdma_hpd *hpd, const struct pvrdma_hq_init *init)
{
	struct pvrdma_hq *hq = pvrdma_hq_alloc(hpd);
	int err;

	if (!hq)
		return ERR_PTR(-ENOMEM);
	hq->send_depth = init->cap.max_send_wr;
	err = init->type == IB_QPT_GSI ? pvrdma_qp1_create(hq) : pvrdma_verbs_create_qp(hq, init);
	if (!err && init->type == IB_QPT_RC)
		err = pvrdma_direct_stack(hq, init->srq);
	if (!err)
		return hq;
	hq->ops->destroy(hq);
	return ERR_PTR(err);
}

/**
 * pvrdma_hq_create_srq() - make the host's side of an SRQ
 * @hpd: its PD
 * @depth: its size
 * @max_sge: not 0
 *
 * Context: may sleep.
 * Return: a queue that is on no channel, or an error pointer.
 */
struct pvrdma_hq *pvrdma_hq_create_srq(struct pvrdma_hpd *hpd, u32 depth, u32 max_sge)
{
	struct pvrdma_hq *hq = pvrdma_hq_alloc(hpd);
	int err;

	if (!hq)
		return ERR_PTR(-ENOMEM);
	hq->is_srq = true;
	err = pvrdma_verbs_create_srq(hq, depth, max_sge);
	if (!err)
		return hq;
	hq->ops->destroy(hq);
	return ERR_PTR(err);
}

/**
 * pvrdma_hq_reserve_dead() - count QP1 or a loaded QP as if it had a host QP
 * @host: its host
 * @cap: its sizes
 *
 * The limit on queue memory is also what bounds the memory of its requests.
 *
 * Context: any.
 * Return: the bytes for pvrdma_host_unreserve(), or -EDQUOT.
 */
s64 pvrdma_hq_reserve_dead(struct pvrdma_host *host, const struct ib_qp_cap *cap)
{
	s64 bytes = pvrdma_verbs_qp_bytes(host->port, cap);

	return pvrdma_host_reserve(host, bytes) ?: bytes;
}
