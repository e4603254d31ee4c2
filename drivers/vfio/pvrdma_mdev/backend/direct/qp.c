// SPDX-License-Identifier: GPL-2.0
/*
 * The operations of the direct backend, which every RC QP has.
 */
#include "backend/direct/direct.h"

static void pvrdma_direct_post_recv(struct pvrdma_hq *hq, struct list_head *works,
				    struct pvrdma_batch *batch)
{
	pvrdma_receives_post(to_verbs(hq)->ep->rq, works, batch);
}

static void pvrdma_direct_ring_read(struct pvrdma_hq *hq, struct pvrdma_batch *batch)
{
	pvrdma_receives_ring_read(to_verbs(hq)->ep->rq, batch);
}

static void pvrdma_direct_reap(struct pvrdma_hq *hq, struct pvrdma_batch *batch)
{
	struct pvrdma_verbs_queue *vq = to_verbs(hq);
	struct pvrdma_receives *rq = &vq->ep->own_rq;
	u32 key_ops = vq->key_ops;

	if (!list_empty(&rq->filled)) {
		spin_lock(&rq->lock);
		list_splice_tail_init(&rq->filled, &batch->done);
		spin_unlock(&rq->lock);
	}
	pvrdma_verbs_reap(hq, batch);
	if (list_empty(&vq->ep->queue))
		return;
	/* An MR opens only after the data path has seen its registration end, so yield first. */
	if (vq->key_ops < key_ops)
		pvrdma_hq_resume(hq, batch);
	else if (list_empty(&hq->busy) || vq->has_failed)
		pvrdma_direct_run(hq, batch);
}

static bool pvrdma_direct_arm(struct pvrdma_hq *hq)
{
	return pvrdma_receives_arm(&to_verbs(hq)->ep->own_rq);
}

static void pvrdma_direct_fail(struct pvrdma_hq *hq, bool by_itself)
{
	struct pvrdma_verbs_queue *vq = to_verbs(hq);

	pvrdma_ep_fail(vq->ep);
	pvrdma_verbs_fail(hq, by_itself);
	if (!list_empty(&vq->ep->queue))
		pvrdma_hq_ready(hq);
}

static void pvrdma_direct_forget(struct pvrdma_hq *hq)
{
	pvrdma_ep_reset(to_verbs(hq)->ep);
	pvrdma_verbs_forget(hq);
}

static bool pvrdma_direct_keeps(struct pvrdma_hq *hq)
{
	return READ_ONCE(to_verbs(hq)->ep->rq->keeps);
}

static void pvrdma_direct_destroy(struct pvrdma_hq *hq)
{
	struct pvrdma_port *port = hq->host->port;
	struct pvrdma_endpoint *ep = to_verbs(hq)->ep;

	mutex_lock(&port->link_lock);
	xa_erase(&port->endpoints, hq->qpn);
	list_del(&ep->link);
	mutex_unlock(&port->link_lock);
	kfree_rcu(ep, rcu);
	pvrdma_verbs_destroy(hq);
}

/* A QP passes through ERR, and so loses its link, before it is halted or destroyed. */
static const struct pvrdma_backend pvrdma_direct_backend = {
	.post_send	= pvrdma_direct_post_send,
	.post_recv	= pvrdma_direct_post_recv,
	.reap		= pvrdma_direct_reap,
	.resume		= pvrdma_direct_run,
	.ring_read	= pvrdma_direct_ring_read,
	.arm		= pvrdma_direct_arm,
	.fail		= pvrdma_direct_fail,
	.forget		= pvrdma_direct_forget,
	.is_drained	= pvrdma_verbs_is_drained,
	.keeps_receives	= pvrdma_direct_keeps,
	.modify		= pvrdma_ep_modify,
	.query		= pvrdma_verbs_query,
	.halt		= pvrdma_verbs_halt,
	.destroy	= pvrdma_direct_destroy,
};

/* Stacks the direct backend on the verbs backend of a new RC QP, which may have an SRQ. */
int pvrdma_direct_stack(struct pvrdma_hq *hq, struct pvrdma_hq *srq)
{
	struct pvrdma_endpoint *ep = kzalloc(sizeof(*ep), GFP_KERNEL_ACCOUNT);
	struct pvrdma_port *port = hq->host->port;
	int err;

	if (!ep)
		return -ENOMEM;
	ep->hq = hq;
	ep->rq = srq ? to_verbs(srq)->receives : &ep->own_rq;
	pvrdma_receives_init(&ep->own_rq, hq);
	INIT_LIST_HEAD(&ep->waiter);
	INIT_LIST_HEAD(&ep->queue);

	mutex_lock(&port->link_lock);
	err = xa_insert(&port->endpoints, hq->qpn, ep, GFP_KERNEL);
	if (!err) {
		list_add_tail(&ep->link, &hq->host->endpoints);
		to_verbs(hq)->ep = ep;
		hq->ops = &pvrdma_direct_backend;
	}
	mutex_unlock(&port->link_lock);
	if (err)
		kfree(ep);
	return err;
}
