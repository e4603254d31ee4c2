// SPDX-License-Identifier: GPL-2.0
/*
 * Choosing between a copy and the host device for each request of an RC QP.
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

/* The most bytes that are copied with the peer's lock held, and in one turn of a queue. */
#define PVRDMA_COPY_MAX		SZ_64K
/* A request this short is copied even when the queue's turn is over. */
#define PVRDMA_SMALL_COPY	256
/*
 * A request this short follows a key operation to the host device, because that is faster than
 * waiting for the key operation and then copying.
 */
#define PVRDMA_FOLLOW_MAX	SZ_8K
/* How long a message waits for the peer's worker, which may be frozen, to read its ring. */
#define PVRDMA_RING_TIMEOUT	HZ

/* What became of the oldest request of an endpoint. */
enum pvrdma_outcome {
	PVRDMA_COPIED,
	PVRDMA_AGAIN,		/* the request gets another step at once */
	PVRDMA_WAITS,
	PVRDMA_MUST_PUBLISH,	/* it can fall back once the peer's PD is published */
	PVRDMA_FALLS_BACK,	/* the host device gets it, although the QP is linked */
	PVRDMA_UNLINKED,	/* the host device gets it */
	PVRDMA_POISONED,	/* its memory has an uncorrected error */
};

/**
 * struct pvrdma_turn - one run of an endpoint's queue
 * @ep: the endpoint
 * @peer: its peer, while the peer's lock is held
 * @work: the oldest request
 * @for_host: earlier requests, which the host device gets at the end of the turn
 * @batch: the caller's batch
 * @last_bytes: the turn is over once the batch has no more than this many bytes left
 */
struct pvrdma_turn {
	struct pvrdma_endpoint *ep, *peer;
	struct pvrdma_work *work;
	struct list_head for_host;
	struct pvrdma_batch *batch;
	int last_bytes;
};

static bool pvrdma_turn_is_behind_host(const struct pvrdma_turn *turn)
{
	struct pvrdma_verbs_queue *vq = to_verbs(turn->ep->hq);

	return !list_empty(&turn->for_host) || !list_empty(&vq->posted) || !list_empty(&vq->parked);
}

static int pvrdma_direct_admit_read(const struct pvrdma_turn *turn, int right)
{
	return (turn->peer->access & right) && turn->peer->serves_reads && turn->ep->reads ?
	       0 : PVRDMA_REASON_ACCESS;
}

/* Returns 0 if the request may be copied to the peer, or else the reason to use the host device. */
static int pvrdma_direct_admit(const struct pvrdma_turn *turn)
{
	const struct pvrdma_endpoint *peer = turn->peer;

	if (!peer->open)
		return PVRDMA_REASON_STATE;
	switch (turn->work->opcode) {
	case IB_WR_RDMA_READ:
		return pvrdma_direct_admit_read(turn, IB_ACCESS_REMOTE_READ);
	case IB_WR_ATOMIC_CMP_AND_SWP:
	case IB_WR_ATOMIC_FETCH_AND_ADD:
		return READ_ONCE(peer->hq->host->nr_atomic_pds) ? PVRDMA_REASON_OPCODE :
		       pvrdma_direct_admit_read(turn, IB_ACCESS_REMOTE_ATOMIC);
	case IB_WR_RDMA_WRITE:
		return peer->access & IB_ACCESS_REMOTE_WRITE ? 0 : PVRDMA_REASON_ACCESS;
	case IB_WR_RDMA_WRITE_WITH_IMM:
		if (!(peer->access & IB_ACCESS_REMOTE_WRITE))
			return PVRDMA_REASON_ACCESS;
		break;
	case IB_WR_SEND_WITH_INV:
		if (!pvrdma_hpd_is_unpublished(pvrdma_ep_hpd(peer)))
			return PVRDMA_REASON_OPCODE;
		break;
	case IB_WR_SEND:
	case IB_WR_SEND_WITH_IMM:
		break;
	default:
		/* A key operation comes this far only in a published PD. */
		return PVRDMA_REASON_OPCODE;
	}
	return peer->rq->keeps ? 0 : PVRDMA_REASON_SRQ;
}

static enum pvrdma_outcome pvrdma_direct_await_peer(struct pvrdma_turn *turn)
{
	if (list_empty(&turn->peer->waiter))
		list_add_tail(&turn->peer->waiter, &turn->peer->rq->waiters);
	return PVRDMA_WAITS;
}

/*
 * Tells whether a message must wait for a receive. The peer's ring may hold one that the module
 * has not read yet, and on the host device the message would use up its retries meanwhile. After
 * that read, only a message that can be copied and has unlimited retries goes on waiting. The
 * host device times the retries of the others.
 */
static bool pvrdma_direct_awaits_receive(struct pvrdma_turn *turn, bool admitted)
{
	struct pvrdma_endpoint *ep = turn->ep, *peer = turn->peer;
	struct pvrdma_receives *rq = peer->rq;

	if (!peer->open || !rq->keeps || peer->filling || !list_empty(&rq->kept))
		return false;
	if (peer->ring == PVRDMA_RING_UNREAD) {
		peer->ring = PVRDMA_RING_ASKED;
		ep->asked = jiffies;
		pvrdma_hq_starve(rq->hq, turn->batch);
	}
	if (admitted && ep->waits && !rq->stranded)
		return true;
	if (peer->ring == PVRDMA_RING_READ || time_after(jiffies, ep->asked + PVRDMA_RING_TIMEOUT))
		return false;
	pvrdma_hq_block(ep->hq);
	return true;
}

static void pvrdma_direct_count_fallback(struct pvrdma_obs *obs, enum pvrdma_reason reason)
{
	pvrdma_inc(obs, direct_fallbacks);
	switch (reason) {
	case PVRDMA_REASON_OPCODE:
		pvrdma_inc(obs, fallback_opcode);
		break;
	case PVRDMA_REASON_ORDER:
		pvrdma_inc(obs, fallback_order);
		break;
	case PVRDMA_REASON_SRQ:
		pvrdma_inc(obs, fallback_srq);
		break;
	case PVRDMA_REASON_ACCESS:
		pvrdma_inc(obs, fallback_access);
		break;
	case PVRDMA_REASON_KEY:
		pvrdma_inc(obs, fallback_key);
		break;
	case PVRDMA_REASON_RECEIVE:
		pvrdma_inc(obs, fallback_receive);
		break;
	default:
		/* The link is forming or breaking. */
		pvrdma_inc(obs, direct_unlinked);
	}
}

/* Prepares the peer for a request that will reach it through the host device. */
static enum pvrdma_outcome pvrdma_direct_fall_back(struct pvrdma_turn *turn,
						   enum pvrdma_reason reason)
{
	struct pvrdma_endpoint *peer = turn->peer;
	struct pvrdma_work *work = turn->work;
	struct pvrdma_hq *hq = turn->ep->hq;

	if (pvrdma_work_needs_publishing(work, hq->host->port, pvrdma_ep_hpd(peer)))
		return PVRDMA_MUST_PUBLISH;
	pvrdma_direct_count_fallback(hq->host->obs, reason);
	trace_pvrdma_direct_fallback(hq->host->obs->id, hq->handle, work->cid, reason);
	turn->ep->behind_keys |= pvrdma_work_changes_key(work);
	/* Our next copy can come before the peer's thread has learned of the invalidation. */
	if (work->opcode == IB_WR_SEND_WITH_INV)
		pvrdma_key_close(pvrdma_ep_hpd(peer), work->imm, false);
	if (pvrdma_work_is_message(work)) {
		pvrdma_ep_put_back(peer);
		pvrdma_ep_expect(peer, 1);
		pvrdma_receives_lend(peer->rq);
	}
	return PVRDMA_FALLS_BACK;
}

/* Accounts for a request that has skipped the host device. @recv_cid is 0 if it has no receive. */
void pvrdma_direct_count(struct pvrdma_hq *hq, struct pvrdma_work *work, u32 peer_dev, u32 recv_cid)
{
	struct pvrdma_obs *obs = hq->host->obs;

	work->direct = true;
	pvrdma_inc(obs, direct_tx);
	pvrdma_add(obs, direct_tx_len, work->length);
	trace_pvrdma_direct_copy(obs->id, hq->handle, work->cid, peer_dev, recv_cid, work->length);
}

static bool pvrdma_work_fills_receive(const struct pvrdma_work *work)
{
	return pvrdma_work_is_message(work) && work->opcode != IB_WR_RDMA_WRITE_WITH_IMM;
}

/*
 * Takes the receive for a message, unless it has one from an earlier piece. The receive leaves
 * the list at once, since other senders may share it. Returns false if no receive fits.
 */
static bool pvrdma_direct_take_receive(struct pvrdma_turn *turn)
{
	struct pvrdma_endpoint *peer = turn->peer;
	struct pvrdma_work *recv;

	if (peer->filling)
		return true;
	recv = list_first_entry_or_null(&peer->rq->kept, struct pvrdma_work, link);
	if (!recv || (pvrdma_work_fills_receive(turn->work) && recv->length < turn->work->length))
		return false;
	list_del_init(&recv->link);
	peer->filling = recv;
	return true;
}

/* Moves the next piece of an admitted request. */
static enum pvrdma_outcome pvrdma_direct_move(struct pvrdma_turn *turn)
{
	struct pvrdma_endpoint *ep = turn->ep, *peer = turn->peer;
	struct pvrdma_hpd *ours = pvrdma_ep_hpd(ep), *theirs = pvrdma_ep_hpd(peer);
	u32 limit = clamp(turn->batch->bytes, PVRDMA_SMALL_COPY, PVRDMA_COPY_MAX);
	struct pvrdma_work *work = turn->work, *recv = peer->filling;
	u32 count = min(work->length - ep->copied, limit);
	bool last = ep->copied + count == work->length;
	int err;

	if (last && work->opcode == IB_WR_SEND_WITH_INV &&
	    !pvrdma_direct_invalidate(theirs, work->imm))
		return pvrdma_direct_fall_back(turn, PVRDMA_REASON_KEY);
	if (pvrdma_work_is_atomic(work))
		err = pvrdma_direct_atomic(ours, work, theirs);
	else
		err = pvrdma_direct_copy(ours, work, theirs,
					 pvrdma_work_fills_receive(work) ? recv : NULL, ep->copied,
					 count);
	if (err == -EHWPOISON)
		return PVRDMA_POISONED;
	if (err)
		return pvrdma_direct_fall_back(turn, err == -EBUSY ? PVRDMA_REASON_OPCODE :
								     PVRDMA_REASON_KEY);
	turn->batch->bytes -= count;
	ep->copied += count;
	if (!last)
		return PVRDMA_AGAIN;
	pvrdma_direct_count(ep->hq, work, peer->hq->host->obs->id, recv ? recv->cid : 0);
	if (recv)
		pvrdma_ep_fill(peer, work, turn->batch);
	return PVRDMA_COPIED;
}

/* Copies a piece of the oldest request, if possible. */
static enum pvrdma_outcome pvrdma_direct_try(struct pvrdma_turn *turn)
{
	bool is_message = pvrdma_work_is_message(turn->work);
	int reason = pvrdma_direct_admit(turn);
	u32 length = turn->work->length;

	lockdep_assert_held(&turn->peer->rq->lock);
	if (is_message && pvrdma_direct_awaits_receive(turn, !reason))
		return pvrdma_direct_await_peer(turn);
	if (reason)
		return pvrdma_direct_fall_back(turn, reason);
	if (pvrdma_turn_is_behind_host(turn))
		return turn->ep->behind_keys && length <= PVRDMA_FOLLOW_MAX ?
		       pvrdma_direct_fall_back(turn, PVRDMA_REASON_ORDER) : PVRDMA_WAITS;
	if (is_message && turn->peer->unreaped)
		return pvrdma_direct_await_peer(turn);
	if (turn->batch->bytes <= turn->last_bytes && length > PVRDMA_SMALL_COPY) {
		pvrdma_hq_resume(turn->ep->hq, turn->batch);
		return PVRDMA_WAITS;
	}
	if (is_message && !pvrdma_direct_take_receive(turn))
		return pvrdma_direct_fall_back(turn, PVRDMA_REASON_RECEIVE);
	return pvrdma_direct_move(turn);
}

static enum pvrdma_outcome pvrdma_direct_visit_peer(struct pvrdma_turn *turn)
{
	enum pvrdma_outcome result = PVRDMA_UNLINKED;
	struct pvrdma_endpoint *peer;

	rcu_read_lock();
	peer = rcu_dereference(turn->ep->peer);
	if (peer) {
		spin_lock(&peer->rq->lock);
		turn->peer = peer;
		if (rcu_access_pointer(peer->peer) == turn->ep)
			result = pvrdma_direct_try(turn);
		if (result == PVRDMA_FALLS_BACK || result == PVRDMA_COPIED)
			peer->ring = PVRDMA_RING_UNREAD;
		spin_unlock(&peer->rq->lock);
	}
	rcu_read_unlock();
	return result;
}

/* Tells whether the data of a request on the host device could land after a later copy. */
static bool pvrdma_work_may_land_late(const struct pvrdma_hq *hq, const struct pvrdma_work *work)
{
	return !hq->host->port->quirks.places_first && work->length &&
	       work->opcode != IB_WR_RDMA_READ;
}

/* Counts a request that goes to the host device because its QP has no link. */
static void pvrdma_direct_count_unlinked(struct pvrdma_endpoint *ep)
{
	if (READ_ONCE(ep->place) == PVRDMA_PLACE_DENIED)
		pvrdma_inc(ep->hq->host->obs, direct_denied);
	else if (READ_ONCE(ep->place) == PVRDMA_PLACE_LOCAL)
		pvrdma_inc(ep->hq->host->obs, direct_unlinked);
}

static enum pvrdma_outcome pvrdma_direct_step(struct pvrdma_turn *turn)
{
	struct pvrdma_endpoint *ep = turn->ep;
	struct pvrdma_work *work = turn->work;
	enum pvrdma_outcome result;

	if (pvrdma_work_is_local(work) && !pvrdma_hpd_is_published(pvrdma_ep_hpd(ep))) {
		if (pvrdma_turn_is_behind_host(turn))
			return PVRDMA_WAITS;
		if (pvrdma_direct_key_op(work)) {
			pvrdma_direct_count(ep->hq, work, ep->hq->host->obs->id, 0);
			return PVRDMA_COPIED;
		}
		pvrdma_hpd_publish(pvrdma_ep_hpd(ep));
	}

	result = pvrdma_direct_visit_peer(turn);
	if (result == PVRDMA_MUST_PUBLISH) {
		pvrdma_ep_publish_peer(ep);
		return PVRDMA_AGAIN;
	}
	if (result != PVRDMA_FALLS_BACK && result != PVRDMA_UNLINKED)
		return result;
	if (!READ_ONCE(ep->unlinkable) && pvrdma_work_may_land_late(ep->hq, work))
		pvrdma_ep_unlink(ep, PVRDMA_REASON_ORDER);
	if (result == PVRDMA_FALLS_BACK)
		return result;
	/* A link may be half made. Under the port's link_lock it is either complete or absent. */
	if (!READ_ONCE(ep->unlinkable) && !pvrdma_ep_send_early(ep, work))
		return PVRDMA_AGAIN;
	pvrdma_direct_count_unlinked(ep);
	return result;
}

/*
 * Fails a request whose memory is poisoned. This is the only error that the direct path reports
 * itself, because Soft-RoCE would read the same page and panic.
 */
void pvrdma_direct_poisoned(struct pvrdma_hq *hq, struct pvrdma_work *work,
			    struct pvrdma_batch *batch)
{
	pvrdma_log(hq->host->obs, "a memory error in a direct copy has failed QP %u\n", hq->handle);
	to_verbs(hq)->has_failed = true;
	pvrdma_work_end(work, batch, PVRDMA_END_REFUSED, IB_WC_GENERAL_ERR);
}

/* Gives a QP's queue one turn. */
void pvrdma_direct_run(struct pvrdma_hq *hq, struct pvrdma_batch *batch)
{
	struct pvrdma_verbs_queue *vq = to_verbs(hq);
	struct pvrdma_endpoint *ep = vq->ep;
	struct pvrdma_turn turn = {
		.ep = ep,
		.for_host = LIST_HEAD_INIT(turn.for_host),
		.batch = batch,
		.last_bytes = max(batch->bytes - PVRDMA_COPY_MAX, 0),
	};
	enum pvrdma_outcome result;

	ep->behind_keys = vq->key_ops;
	while (!vq->has_failed && !list_empty(&ep->queue)) {
		turn.work = list_first_entry(&ep->queue, struct pvrdma_work, link);
		result = pvrdma_direct_step(&turn);
		if (result == PVRDMA_WAITS)
			break;
		if (result == PVRDMA_AGAIN)
			continue;
		/* If a key or the link went away midway, the host device gets the whole request. */
		ep->copied = 0;
		if (result == PVRDMA_POISONED)
			pvrdma_direct_poisoned(hq, turn.work, batch);
		else if (result == PVRDMA_COPIED)
			pvrdma_work_end(turn.work, batch, PVRDMA_END_COMPLETED, IB_WC_SUCCESS);
		else
			list_move_tail(&turn.work->link, &turn.for_host);
		cond_resched();
	}
	if (!list_empty(&turn.for_host))
		pvrdma_verbs_post_send(hq, &turn.for_host, batch);
	if (vq->has_failed)
		pvrdma_works_flush(&ep->queue, batch);
}

void pvrdma_direct_post_send(struct pvrdma_hq *hq, struct list_head *works,
			     struct pvrdma_batch *batch)
{
	struct pvrdma_endpoint *ep = to_verbs(hq)->ep;
	struct pvrdma_work *work;

	if (READ_ONCE(ep->unlinkable) && !rcu_access_pointer(ep->peer) && list_empty(&ep->queue) &&
	    pvrdma_hpd_is_published(pvrdma_ep_hpd(ep))) {
		if (READ_ONCE(ep->place) != PVRDMA_PLACE_REMOTE)
			list_for_each_entry(work, works, link)
				pvrdma_direct_count_unlinked(ep);
		pvrdma_verbs_post_send(hq, works, batch);
		return;
	}
	list_splice_tail_init(works, &ep->queue);
	if (list_empty(&hq->busy))
		pvrdma_direct_run(hq, batch);
}
