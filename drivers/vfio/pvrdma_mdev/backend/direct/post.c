// SPDX-License-Identifier: GPL-2.0
/*
 * Choosing between a copy and the host device for each request of a linked QP.
 *
 * A QP's requests use only one of the two paths at a time. After a copy, the next request may
 * go to the host device at once. After a request on the host device, a request that could be
 * copied waits until the host device has no request left. If it followed instead, a busy queue
 * would never return to copying. Because of this ordering, fences need no code here.
 *
 * The wait proves that the data is in memory only on Soft-RoCE. A NIC may acknowledge data that
 * is still crossing PCIe, and a copy would overtake that data. So on a NIC the link is broken
 * when the host device gets a request that carries data.
 */
#include "backend/direct/direct.h"

/* The most bytes that are copied at a time with the peer's lock held. */
#define PVRDMA_COPY_MAX		SZ_64K
/* A request this short is copied even when the batch has no bytes left. */
#define PVRDMA_SMALL_COPY		256
/*
 * A request this short follows a key operation to the host device, because that is faster than
 * waiting for the key operation and then copying.
 */
#define PVRDMA_FOLLOW_MAX		SZ_8K
/* How long a message waits for the peer's worker, which may be frozen, to read its ring. */
#define PVRDMA_RING_TIMEOUT	HZ

/* What became of the oldest request of an endpoint. */
enum pvrdma_outcome {
	PVRDMA_COPIED,
	PVRDMA_PARTLY_COPIED,	/* the request gets another step at once */
	PVRDMA_WAITS,
	PVRDMA_FALLS_BACK,	/* the host device gets it, although the QP is linked */
	PVRDMA_UNLINKED,	/* the host device gets it */
	PVRDMA_POISONED,	/* its memory has an uncorrected error */
};

static void pvrdma_direct_fill(struct pvrdma_endpoint *peer, struct pvrdma_work *recv,
			       const struct pvrdma_work *work, struct pvrdma_batch *batch)
{
	recv->length = work->length;
	recv->imm = work->imm;
	recv->wc_flags = work->opcode == IB_WR_SEND ? 0 : IB_WC_WITH_IMM;
	recv->recv.written = work->opcode == IB_WR_RDMA_WRITE_WITH_IMM;
	pvrdma_inc(peer->hq->host->obs, direct_rx);
	if (READ_ONCE(peer->hq->group) == batch->group) {
		pvrdma_work_end(recv, batch, PVRDMA_END_COMPLETED, IB_WC_SUCCESS);
		return;
	}
	list_move_tail(&recv->link, &peer->filled);
	if (peer->armed)
		pvrdma_hq_ready(peer->hq);
	peer->armed = false;
}

/* Returns 0 if the request may be copied to @peer, or else the reason to use the host device. */
static int pvrdma_direct_admit(const struct pvrdma_endpoint *ep, const struct pvrdma_endpoint *peer,
			       const struct pvrdma_work *work)
{
	if (!peer->open)
		return PVRDMA_REASON_STATE;
	switch (work->opcode) {
	case IB_WR_RDMA_READ:
		return (peer->access & IB_ACCESS_REMOTE_READ) && peer->serves_reads && ep->reads ?
		       0 : PVRDMA_REASON_ACCESS;
	case IB_WR_RDMA_WRITE:
		return peer->access & IB_ACCESS_REMOTE_WRITE ? 0 : PVRDMA_REASON_ACCESS;
	case IB_WR_RDMA_WRITE_WITH_IMM:
		if (!(peer->access & IB_ACCESS_REMOTE_WRITE))
			return PVRDMA_REASON_ACCESS;
		fallthrough;
	case IB_WR_SEND:
	case IB_WR_SEND_WITH_IMM:
		return peer->keeps ? 0 : PVRDMA_REASON_SRQ;
	default:
		/*
		 * One device must order all atomics on a word, and the host device's MRs must
		 * see every change of a key.
		 */
		return PVRDMA_REASON_OPCODE;
	}
}

/*
 * Tells whether a message must wait because the peer's ring may hold a receive that the module
 * has not read yet. On the host device, the message would use up its retries meanwhile.
 */
static bool pvrdma_direct_awaits_ring(struct pvrdma_endpoint *ep, struct pvrdma_endpoint *peer,
				      struct pvrdma_batch *batch)
{
	if (ep->waits || !peer->open || !peer->keeps || !list_empty(&peer->kept))
		return false;
	if (peer->ring == PVRDMA_RING_UNREAD) {
		peer->ring = PVRDMA_RING_ASKED;
		ep->asked = jiffies;
		pvrdma_hq_starve(peer->hq, batch);
	}
	if (peer->ring == PVRDMA_RING_READ || time_after(jiffies, ep->asked + PVRDMA_RING_TIMEOUT))
		return false;
	peer->peer_waits = true;
	pvrdma_hq_block(ep->hq);
	return true;
}

/* Prepares the peer for a request that will reach it through the host. */
static enum pvrdma_outcome pvrdma_direct_fall_back(struct pvrdma_endpoint *ep,
						   struct pvrdma_endpoint *peer,
						   const struct pvrdma_work *work,
						   enum pvrdma_reason reason)
{
	struct pvrdma_hq *hq = ep->hq;

	pvrdma_inc(hq->host->obs, direct_fallbacks);
	trace_pvrdma_direct_fallback(hq->host->obs->id, hq->handle, work->cid, reason);
	ep->behind_keys |= pvrdma_work_changes_key(work);
	/* Our next copy can come before the peer's thread has learned of the invalidation. */
	if (work->opcode == IB_WR_SEND_WITH_INV)
		pvrdma_key_close(to_verbs(peer->hq)->hpd, work->imm, false);
	if (pvrdma_work_is_message(work) && !peer->has_srq) {
		peer->to_lend++;
		pvrdma_ep_lend(peer);
	}
	return PVRDMA_FALLS_BACK;
}

/*
 * Copies a piece of the oldest request, if possible. @behind says that earlier requests are
 * about to be posted to the host device.
 */
static enum pvrdma_outcome pvrdma_direct_try(struct pvrdma_endpoint *ep,
					     struct pvrdma_endpoint *peer,
					     struct pvrdma_work *work, bool behind,
					     struct pvrdma_batch *batch)
{
	bool is_send = work->opcode == IB_WR_SEND || work->opcode == IB_WR_SEND_WITH_IMM;
	u32 count = min_t(u32, work->length - ep->copied, PVRDMA_COPY_MAX);
	int err, reason = pvrdma_direct_admit(ep, peer, work);
	struct pvrdma_work *recv = NULL;
	struct pvrdma_hq *hq = ep->hq;
	struct pvrdma_verbs_queue *vq = to_verbs(hq);

	lockdep_assert_held(&peer->lock);
	if (pvrdma_work_is_message(work) && pvrdma_direct_awaits_ring(ep, peer, batch))
		return PVRDMA_WAITS;
	if (reason)
		return pvrdma_direct_fall_back(ep, peer, work, reason);
	if (behind || !list_empty(&vq->posted) || !list_empty(&vq->parked))
		return ep->behind_keys && work->length <= PVRDMA_FOLLOW_MAX ?
		       pvrdma_direct_fall_back(ep, peer, work, PVRDMA_REASON_ORDER) : PVRDMA_WAITS;
	if (pvrdma_work_is_message(work)) {
		recv = list_first_entry_or_null(&peer->kept, struct pvrdma_work, link);
		/* If the number of RNR retries is limited, the host device must time them. */
		peer->peer_waits = !recv && ep->waits;
		if (peer->peer_waits)
			return PVRDMA_WAITS;
		if (!recv || (is_send && recv->length < work->length))
			return pvrdma_direct_fall_back(ep, peer, work, PVRDMA_REASON_RECEIVE);
	}
	ep->yielded = batch->bytes <= 0 && work->length > PVRDMA_SMALL_COPY;
	if (ep->yielded)
		return PVRDMA_WAITS;
	count = min_t(u32, count, max(batch->bytes, PVRDMA_SMALL_COPY));
	err = pvrdma_direct_copy(vq->hpd, work, to_verbs(peer->hq)->hpd, is_send ? recv : NULL,
				 ep->copied,
				 count);
	if (err == -EHWPOISON)
		return PVRDMA_POISONED;
	if (err)
		return pvrdma_direct_fall_back(ep, peer, work, PVRDMA_REASON_KEY);
	batch->bytes -= count;
	ep->copied += count;
	if (ep->copied < work->length)
		return PVRDMA_PARTLY_COPIED;

	pvrdma_inc(hq->host->obs, direct_tx);
	pvrdma_add(hq->host->obs, direct_tx_len, work->length);
	trace_pvrdma_direct_copy(hq->host->obs->id, hq->handle, work->cid, peer->hq->host->obs->id,
				 recv ? recv->cid : 0, work->length);
	if (recv)
		pvrdma_direct_fill(peer, recv, work, batch);
	return PVRDMA_COPIED;
}

/* Tells whether the data of a request on the host device could land after a later copy. */
static bool pvrdma_work_may_land_late(const struct pvrdma_hq *hq, const struct pvrdma_work *work)
{
	return !hq->host->port->quirks.places_first && work->length &&
	       work->opcode != IB_WR_RDMA_READ;
}

static enum pvrdma_outcome pvrdma_direct_step(struct pvrdma_endpoint *ep, struct pvrdma_work *work,
					      bool behind, struct pvrdma_batch *batch)
{
	enum pvrdma_outcome result = PVRDMA_UNLINKED;
	struct pvrdma_endpoint *peer;

	rcu_read_lock();
	peer = rcu_dereference(ep->peer);
	if (peer) {
		spin_lock(&peer->lock);
		if (rcu_access_pointer(peer->peer) == ep)
			result = pvrdma_direct_try(ep, peer, work, behind, batch);
		if (result == PVRDMA_FALLS_BACK || result == PVRDMA_COPIED)
			peer->ring = PVRDMA_RING_UNREAD;
		spin_unlock(&peer->lock);
	}
	rcu_read_unlock();

	if ((result == PVRDMA_FALLS_BACK || result == PVRDMA_UNLINKED) &&
	    !READ_ONCE(ep->unlinkable) && pvrdma_work_may_land_late(ep->hq, work))
		pvrdma_ep_unlink(ep, PVRDMA_REASON_ORDER);
	/* A link may be half made. Under the port's link_lock it is either complete or absent. */
	if (result == PVRDMA_UNLINKED && pvrdma_work_is_message(work) &&
	    !READ_ONCE(ep->unlinkable) && !pvrdma_ep_send_early(ep))
		return PVRDMA_PARTLY_COPIED;
	return result;
}

/*
 * Fails a request whose memory is poisoned. This is the only error that the direct path reports
 * itself, because Soft-RoCE would read the same page and panic.
 */
static void pvrdma_direct_poisoned(struct pvrdma_hq *hq, struct pvrdma_work *work,
				   struct pvrdma_batch *batch)
{
	pvrdma_log(hq->host->obs, "a memory error in a direct copy has failed QP %u\n", hq->handle);
	to_verbs(hq)->has_failed = true;
	pvrdma_work_end(work, batch, PVRDMA_END_REFUSED, IB_WC_GENERAL_ERR);
}

static void pvrdma_direct_run(struct pvrdma_endpoint *ep, struct pvrdma_batch *batch)
{
	struct pvrdma_hq *hq = ep->hq;
	struct pvrdma_verbs_queue *vq = to_verbs(hq);
	struct pvrdma_work *work;
	enum pvrdma_outcome result;
	LIST_HEAD(for_host);

	ep->yielded = false;
	ep->behind_keys = vq->key_ops;
	if (vq->has_failed)
		pvrdma_works_flush(&ep->queue, batch);
	while ((work = list_first_entry_or_null(&ep->queue, struct pvrdma_work, link))) {
		result = pvrdma_direct_step(ep, work, !list_empty(&for_host), batch);
		if (result == PVRDMA_WAITS)
			break;
		if (result == PVRDMA_PARTLY_COPIED)
			continue;
		/* If a key or the link went away midway, the host device gets the whole request. */
		ep->copied = 0;
		if (result == PVRDMA_POISONED) {
			pvrdma_direct_poisoned(hq, work, batch);
			break;
		}
		if (result == PVRDMA_COPIED)
			pvrdma_work_end(work, batch, PVRDMA_END_COMPLETED, IB_WC_SUCCESS);
		else
			list_move_tail(&work->link, &for_host);
		cond_resched();
	}
	if (!list_empty(&for_host))
		pvrdma_verbs_post_send(hq, &for_host, batch);
	if (vq->has_failed)
		pvrdma_works_flush(&ep->queue, batch);
	if (ep->yielded)
		pvrdma_hq_schedule(hq, batch);
}

static void pvrdma_direct_post_send(struct pvrdma_hq *hq, struct list_head *works,
				    struct pvrdma_batch *batch)
{
	struct pvrdma_endpoint *ep = to_verbs(hq)->ep;

	if (READ_ONCE(ep->unlinkable) && !rcu_access_pointer(ep->peer) &&
	    list_empty(&ep->queue)) {
		pvrdma_verbs_post_send(hq, works, batch);
		return;
	}
	list_splice_tail_init(works, &ep->queue);
	pvrdma_direct_run(ep, batch);
}

static void pvrdma_ep_wake_peer(struct pvrdma_endpoint *ep, struct pvrdma_batch *batch)
{
	struct pvrdma_endpoint *peer = rcu_dereference_protected(ep->peer,
								 lockdep_is_held(&ep->lock));

	/*
	 * A pass reads a starved queue's ring between its reaps, and may already have reaped
	 * the peer. So the peer goes on the ready list, which causes another pass.
	 */
	if (peer && ep->peer_waits && ep->ring != PVRDMA_RING_UNREAD)
		pvrdma_hq_ready(peer->hq);
	else if (peer && ep->peer_waits)
		pvrdma_hq_schedule(peer->hq, batch);
	ep->peer_waits = false;
}

static void pvrdma_direct_ring_read(struct pvrdma_hq *hq, struct pvrdma_batch *batch)
{
	struct pvrdma_endpoint *ep = to_verbs(hq)->ep;

	spin_lock(&ep->lock);
	/* If the queue is starved again, a later message has asked since the ring was read. */
	if (ep->ring == PVRDMA_RING_ASKED && !READ_ONCE(hq->starved)) {
		ep->ring = PVRDMA_RING_READ;
		pvrdma_ep_wake_peer(ep, batch);
	}
	spin_unlock(&ep->lock);
}

static void pvrdma_direct_post_recv(struct pvrdma_hq *hq, struct list_head *works,
				    struct pvrdma_batch *batch)
{
	struct pvrdma_endpoint *ep = to_verbs(hq)->ep;

	spin_lock(&ep->lock);
	if (ep->keeps || !list_empty(&ep->kept)) {
		list_splice_tail_init(works, &ep->kept);
		pvrdma_ep_lend(ep);
		pvrdma_ep_wake_peer(ep, batch);
	}
	spin_unlock(&ep->lock);
	if (!list_empty(works))
		pvrdma_verbs_post_recv(hq, works, batch);
}

static void pvrdma_direct_reap(struct pvrdma_hq *hq, struct pvrdma_batch *batch)
{
	struct pvrdma_verbs_queue *vq = to_verbs(hq);
	struct pvrdma_endpoint *ep = vq->ep;
	u32 key_ops = vq->key_ops;

	if (!list_empty(&ep->filled)) {
		spin_lock(&ep->lock);
		list_splice_tail_init(&ep->filled, &batch->done);
		spin_unlock(&ep->lock);
	}
	pvrdma_verbs_reap(hq, batch);
	if (list_empty(&ep->queue))
		return;
	/* An MR opens only after the data path has seen its registration end, so yield first. */
	ep->yielded = vq->key_ops < key_ops;
	if (ep->yielded)
		pvrdma_hq_schedule(hq, batch);
	else
		pvrdma_direct_run(ep, batch);
}

static bool pvrdma_direct_arm(struct pvrdma_hq *hq)
{
	struct pvrdma_endpoint *ep = to_verbs(hq)->ep;
	bool quiet;

	if (ep->yielded && !list_empty(&ep->queue))
		return false;
	spin_lock(&ep->lock);
	quiet = list_empty(&ep->filled);
	ep->armed = quiet;
	spin_unlock(&ep->lock);
	return quiet && pvrdma_verbs_arm(hq);
}

static void pvrdma_direct_fail(struct pvrdma_hq *hq, bool by_itself)
{
	struct pvrdma_verbs_queue *vq = to_verbs(hq);

	pvrdma_ep_unlink(vq->ep, PVRDMA_REASON_STATE);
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
	return READ_ONCE(to_verbs(hq)->ep->keeps);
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

/* Stacks the direct backend on the verbs backend of a new RC QP. */
int pvrdma_direct_stack(struct pvrdma_hq *hq, bool has_srq)
{
	struct pvrdma_endpoint *ep = kzalloc(sizeof(*ep), GFP_KERNEL_ACCOUNT);
	struct pvrdma_port *port = hq->host->port;
	int err;

	if (!ep)
		return -ENOMEM;
	ep->hq = hq;
	ep->has_srq = has_srq;
	spin_lock_init(&ep->lock);
	pvrdma_ep_reset(ep);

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
