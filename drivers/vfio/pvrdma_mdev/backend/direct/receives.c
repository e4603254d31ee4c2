// SPDX-License-Identifier: GPL-2.0
/*
 * Keeping receives for the direct path, and the backend of an SRQ for RC QPs.
 *
 * No verb takes a receive back from the host device, so the module keeps the receives instead of
 * posting them. It lends (posts) one receive for each message that a linked peer sends through
 * the host device. It lends all receives, and keeps no more, once a message could come from a
 * peer without a link. For an SRQ that is so as soon as it is so for any of its QPs.
 *
 * The data path retires a QP's own receives in ring order, but an SRQ's receives as they end.
 * Two rules keep one QP's messages in order there. A copy waits until the messages that fell back
 * before it have been reaped. A reap hands back the copies before the host device's completions.
 *
 * If a connection ends while a receive is lent for one of its messages, that receive is stranded
 * in the host's SRQ. A message that finds no kept receive then falls back, and takes that one.
 */
#include "backend/direct/direct.h"

/* Drops all receives, and keeps new ones. The caller holds the lock, or is the only user. */
void pvrdma_receives_reset(struct pvrdma_receives *rq)
{
	WRITE_ONCE(rq->keeps, true);
	rq->to_lend = 0;
	INIT_LIST_HEAD(&rq->kept);
	INIT_LIST_HEAD(&rq->filled);
}

void pvrdma_receives_init(struct pvrdma_receives *rq, struct pvrdma_hq *hq)
{
	rq->hq = hq;
	spin_lock_init(&rq->lock);
	INIT_LIST_HEAD(&rq->waiters);
	pvrdma_receives_reset(rq);
}

static bool pvrdma_receives_are_due(const struct pvrdma_receives *rq)
{
	return !list_empty(&rq->kept) && (rq->to_lend || !rq->keeps);
}

/* Posts up to PVRDMA_CHAIN of the receives that the host device must have, oldest first. */
void pvrdma_receives_lend(struct pvrdma_receives *rq)
{
	struct pvrdma_work *work;
	int i;

	lockdep_assert_held(&rq->lock);
	for (i = 0; i < PVRDMA_CHAIN && pvrdma_receives_are_due(rq); i++) {
		work = list_first_entry(&rq->kept, struct pvrdma_work, link);
		/* Unlist it first, since its completion can be reaped before the post returns. */
		list_del_init(&work->link);
		rq->to_lend -= !!rq->to_lend;
		if (!pvrdma_verbs_lend(rq->hq, work))
			continue;
		work->ending = PVRDMA_END_REFUSED;
		work->status = IB_WC_LOC_QP_OP_ERR;
		list_add_tail(&work->link, &rq->filled);
		/* An SRQ's receive has no QP whose CQ could report the refusal. */
		if (rq->hq->is_srq)
			set_bit(IB_EVENT_SRQ_ERR, &rq->hq->events);
		pvrdma_hq_ready(rq->hq);
	}
}

/* Lends every receive that is due, and releases the lock, which the caller holds. */
void pvrdma_receives_lend_and_unlock(struct pvrdma_receives *rq) __releases(&rq->lock)
{
	for (pvrdma_receives_lend(rq); pvrdma_receives_are_due(rq); pvrdma_receives_lend(rq)) {
		spin_unlock(&rq->lock);
		cond_resched();
		spin_lock(&rq->lock);
	}
	spin_unlock(&rq->lock);
}

/* Lets the peer of a waiting endpoint try its message again. @batch may be NULL. */
static void pvrdma_ep_wake_peer(struct pvrdma_endpoint *ep, struct pvrdma_batch *batch)
{
	struct pvrdma_endpoint *peer = rcu_dereference_protected(ep->peer,
								 lockdep_is_held(&ep->rq->lock));

	list_del_init(&ep->waiter);
	if (batch)
		pvrdma_hq_resume(peer->hq, batch);
	else
		pvrdma_hq_ready(peer->hq);
}

/* Wakes every waiter. One that finds the new receives taken asks for a ring read again. */
void pvrdma_receives_wake(struct pvrdma_receives *rq, struct pvrdma_batch *batch)
{
	struct pvrdma_endpoint *ep;

	while ((ep = list_first_entry_or_null(&rq->waiters, struct pvrdma_endpoint, waiter))) {
		ep->ring = PVRDMA_RING_UNREAD;
		pvrdma_ep_wake_peer(ep, batch);
	}
}

/* Notes that the peer sends @messages through the host device. The caller then lends. */
void pvrdma_ep_expect(struct pvrdma_endpoint *ep, u32 messages)
{
	lockdep_assert_held(&ep->rq->lock);
	if (!ep->rq->keeps)
		return;
	ep->rq->to_lend += messages;
	if (ep->rq->hq->is_srq)
		ep->unreaped += messages;
}

/* Gives back the receive of a message that will not be copied after all. The caller then lends. */
void pvrdma_ep_put_back(struct pvrdma_endpoint *ep)
{
	lockdep_assert_held(&ep->rq->lock);
	if (!ep->filling)
		return;
	list_add(&ep->filling->link, &ep->rq->kept);
	ep->filling = NULL;
	pvrdma_receives_wake(ep->rq, NULL);
}

/* Completes the receive that the peer's @send has filled. */
void pvrdma_ep_fill(struct pvrdma_endpoint *ep, const struct pvrdma_work *send,
		    struct pvrdma_batch *batch)
{
	struct pvrdma_work *recv = ep->filling;
	struct pvrdma_receives *rq = ep->rq;

	lockdep_assert_held(&rq->lock);
	ep->filling = NULL;
	recv->direct = true;
	recv->length = send->length;
	recv->imm = send->imm;
	if (send->opcode == IB_WR_SEND_WITH_INV)
		recv->wc_flags = IB_WC_WITH_INVALIDATE;
	else
		recv->wc_flags = send->opcode == IB_WR_SEND ? 0 : IB_WC_WITH_IMM;
	recv->recv.written = send->opcode == IB_WR_RDMA_WRITE_WITH_IMM;
	recv->recv.taker = ep->hq;
	pvrdma_inc(ep->hq->host->obs, direct_rx);
	if (READ_ONCE(rq->hq->group) == batch->group && list_empty(&rq->filled)) {
		pvrdma_work_end(recv, batch, PVRDMA_END_COMPLETED, IB_WC_SUCCESS);
		return;
	}
	list_add_tail(&recv->link, &rq->filled);
	if (rq->armed)
		pvrdma_hq_ready(rq->hq);
	rq->armed = false;
}

void pvrdma_receives_post(struct pvrdma_receives *rq, struct list_head *works,
			  struct pvrdma_batch *batch)
{
	spin_lock(&rq->lock);
	if (rq->keeps || !list_empty(&rq->kept)) {
		list_splice_tail_init(works, &rq->kept);
		pvrdma_receives_lend(rq);
	}
	pvrdma_receives_wake(rq, batch);
	spin_unlock(&rq->lock);
	if (!list_empty(works))
		pvrdma_verbs_post_recv(rq->hq, works, batch);
}

void pvrdma_receives_ring_read(struct pvrdma_receives *rq, struct pvrdma_batch *batch)
{
	struct pvrdma_endpoint *ep, *next;

	spin_lock(&rq->lock);
	list_for_each_entry_safe(ep, next, &rq->waiters, waiter) {
		/* If the queue is starved again, a message has asked since the ring was read. */
		if (ep->ring != PVRDMA_RING_ASKED || READ_ONCE(rq->hq->starved))
			continue;
		ep->ring = PVRDMA_RING_READ;
		pvrdma_ep_wake_peer(ep, batch);
	}
	spin_unlock(&rq->lock);
}

bool pvrdma_receives_arm(struct pvrdma_receives *rq)
{
	bool quiet;

	spin_lock(&rq->lock);
	quiet = list_empty(&rq->filled);
	rq->armed = quiet;
	spin_unlock(&rq->lock);
	return quiet && pvrdma_verbs_arm(rq->hq);
}

static void pvrdma_srq_post_recv(struct pvrdma_hq *hq, struct list_head *works,
				 struct pvrdma_batch *batch)
{
	pvrdma_receives_post(to_verbs(hq)->receives, works, batch);
}

/* Notes that the host device has completed a lent receive for the QP @taker. */
static void pvrdma_srq_reaped(struct pvrdma_receives *rq, struct pvrdma_hq *taker,
			      struct pvrdma_batch *batch)
{
	/* A QP without an owner is being destroyed, and may have lost its endpoint. */
	struct pvrdma_endpoint *ep = taker->owner ? to_verbs(taker)->ep : NULL;

	if (ep && ep->unreaped) {
		if (!--ep->unreaped && !list_empty(&ep->waiter))
			pvrdma_ep_wake_peer(ep, batch);
	} else if (rq->stranded) {
		rq->stranded--;
	} else {
		/* A message that nobody announced has taken the receive of another. */
		rq->to_lend++;
	}
}

static void pvrdma_srq_reap(struct pvrdma_hq *hq, struct pvrdma_batch *batch)
{
	struct pvrdma_batch lower = { batch->group, LIST_HEAD_INIT(lower.done) };
	struct pvrdma_receives *rq = to_verbs(hq)->receives;
	struct pvrdma_work *work;

	pvrdma_verbs_reap(hq, &lower);
	if (list_empty(&lower.done) && list_empty(&rq->filled))
		return;
	spin_lock(&rq->lock);
	list_splice_tail_init(&rq->filled, &batch->done);
	if (rq->keeps)
		list_for_each_entry(work, &lower.done, link)
			pvrdma_srq_reaped(rq, work->recv.taker, batch);
	pvrdma_receives_lend_and_unlock(rq);
	list_splice_tail(&lower.done, &batch->done);
}

static void pvrdma_srq_ring_read(struct pvrdma_hq *hq, struct pvrdma_batch *batch)
{
	pvrdma_receives_ring_read(to_verbs(hq)->receives, batch);
}

static bool pvrdma_srq_arm(struct pvrdma_hq *hq)
{
	return pvrdma_receives_arm(to_verbs(hq)->receives);
}

static void pvrdma_srq_destroy(struct pvrdma_hq *hq)
{
	/* The peer of a destroyed QP may still be about to take the lock. */
	kfree_rcu(to_verbs(hq)->receives, rcu);
	pvrdma_verbs_destroy(hq);
}

static const struct pvrdma_backend pvrdma_srq_backend = {
	.post_recv	= pvrdma_srq_post_recv,
	.reap		= pvrdma_srq_reap,
	.ring_read	= pvrdma_srq_ring_read,
	.arm		= pvrdma_srq_arm,
	.destroy	= pvrdma_srq_destroy,
};

/* Stacks this backend on the verbs backend of a new SRQ. */
int pvrdma_srq_stack(struct pvrdma_hq *hq)
{
	struct pvrdma_receives *rq = kzalloc(sizeof(*rq), GFP_KERNEL_ACCOUNT);

	if (!rq)
		return -ENOMEM;
	pvrdma_receives_init(rq, hq);
	to_verbs(hq)->receives = rq;
	hq->ops = &pvrdma_srq_backend;
	return 0;
}
