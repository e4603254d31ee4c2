// SPDX-License-Identifier: GPL-2.0
/*
 * Choosing the backend of a new queue, and the questions whose answer depends on it.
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
 * @max_sge: not 0
 * @type: of its QPs
 *
 * Context: may sleep.
 * Return: a queue that is on no channel, or an error pointer.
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
	if (!err && type == IB_QPT_UD)
		err = pvrdma_ud_stack(hq, depth, NULL);
	if (!err)
		return hq;
	hq->ops->destroy(hq);
	return ERR_PTR(err);
}

/**
 * pvrdma_hq_has_posted() - tell whether the host device has sends or buffers of a QP
 * @hq: the QP
 *
 * Context: under its channel's lock.
 * Return: true if so. The guest's own receives do not count.
 */
bool pvrdma_hq_has_posted(const struct pvrdma_hq *hq)
{
	lockdep_assert_held(hq->channel->lock);
	return !list_empty(&hq->posted) || pvrdma_ud_is_posted(hq);
}

/**
 * pvrdma_hq_keeps_receives() - tell whether a message that finds no receive starves an RC QP
 * @hq: the QP
 *
 * Context: any. When the answer becomes false, the queue gets PVRDMA_HQ_UNLINKED.
 * Return: false if the host device refuses such a message, whatever the guest's ring holds.
 */
bool pvrdma_hq_keeps_receives(const struct pvrdma_hq *hq)
{
	return hq->end && pvrdma_direct_keeps(hq);
}

/**
 * pvrdma_hq_set_limit() - arm an SRQ's limit event
 * @hq: the SRQ
 * @limit: at most its depth
 *
 * Context: may sleep.
 * Return: 0 or a negative errno.
 */
int pvrdma_hq_set_limit(struct pvrdma_hq *hq, u32 limit)
{
	if (!hq->ud)
		return hq->srq ? pvrdma_verbs_set_limit(hq, limit) : -ENODEV;
	WRITE_ONCE(*pvrdma_ud_limit(hq), limit);
	return 0;
}

/**
 * pvrdma_hq_get_limit() - read an SRQ's limit
 * @hq: the SRQ
 * @limit: receives it; 0 once its event has been raised
 *
 * Context: may sleep.
 * Return: 0 or a negative errno.
 */
int pvrdma_hq_get_limit(struct pvrdma_hq *hq, u32 *limit)
{
	*limit = hq->ud ? READ_ONCE(*pvrdma_ud_limit(hq)) : 0;
	return hq->srq && !hq->ud ? pvrdma_verbs_get_limit(hq, limit) : 0;
}
