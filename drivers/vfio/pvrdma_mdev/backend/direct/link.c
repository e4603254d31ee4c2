// SPDX-License-Identifier: GPL-2.0
/*
 * Making and breaking links.
 *
 * A link grants no more than the wire would. It is made when the second of two QPs
 * enters RTR, if each names the other. Once broken, it stays so until a reset.
 */
#include <rdma/ib_cache.h>

#include "backend/direct/direct.h"

static struct pvrdma_port *pvrdma_end_port(const struct pvrdma_end *end)
{
	return end->hq->host->port;
}

static struct pvrdma_end *pvrdma_end_peer(const struct pvrdma_end *end)
{
	return rcu_dereference_protected(end->peer,
					 lockdep_is_held(&pvrdma_end_port(end)->link_lock));
}

static bool pvrdma_end_must_lend(const struct pvrdma_end *end)
{
	return !list_empty(&end->kept) && (end->owed || !end->keeps);
}

/* Gives the host QP a chain of the receives that it must have, oldest first. */
void pvrdma_end_lend(struct pvrdma_end *end)
{
	struct pvrdma_work *work;
	int i;

	lockdep_assert_held(&end->lock);
	for (i = 0; i < PVRDMA_CHAIN && pvrdma_end_must_lend(end); i++) {
		work = list_first_entry(&end->kept, struct pvrdma_work, link);
		/* First, since the completion can be reaped before the post returns. */
		list_del_init(&work->link);
		end->owed -= !!end->owed;
		if (!pvrdma_verbs_lend(end->hq, work))
			continue;
		work->ending = PVRDMA_END_REFUSED;
		work->status = IB_WC_LOC_QP_OP_ERR;
		list_add_tail(&work->link, &end->filled);
		pvrdma_hq_ready(end->hq);
	}
}

/* The caller holds the end's lock, and has changed what it must lend. */
static void pvrdma_end_lend_and_unlock(struct pvrdma_end *end) __releases(&end->lock)
{
	for (pvrdma_end_lend(end); pvrdma_end_must_lend(end); pvrdma_end_lend(end)) {
		spin_unlock(&end->lock);
		cond_resched();
		spin_lock(&end->lock);
	}
	spin_unlock(&end->lock);
}

static void pvrdma_end_set_peer(struct pvrdma_end *end, struct pvrdma_end *peer,
				enum pvrdma_reason reason)
{
	struct pvrdma_hq *hq = end->hq, *other = (peer ?: pvrdma_end_peer(end))->hq;

	spin_lock(&end->lock);
	rcu_assign_pointer(end->peer, peer);
	end->owed = peer && end->keeps ? peer->early : 0;
	pvrdma_end_lend_and_unlock(end);
	pvrdma_add(hq->host->obs, direct_links, peer ? 1 : -1);
	trace_pvrdma_direct_link(hq->host->obs->id, hq->handle, other->host->obs->id,
				 other->handle, !!peer, reason);
	/* Sends that waited for the peer now go to the host. */
	if (!peer)
		pvrdma_hq_ready(hq);
}

/* On return the host QP has every receive, and no copy reaches this end. */
static void pvrdma_end_give_up(struct pvrdma_end *end)
{
	WRITE_ONCE(end->unlinkable, true);
	spin_lock(&end->lock);
	end->open = false;
	WRITE_ONCE(end->keeps, false);
	pvrdma_end_lend_and_unlock(end);
	set_bit(PVRDMA_HQ_UNLINKED, &end->hq->events);
	pvrdma_hq_ready(end->hq);
}

/* The ends part last, since each must make the other lend until all is lent. */
static void __pvrdma_end_unlink(struct pvrdma_end *end, enum pvrdma_reason reason)
{
	struct pvrdma_end *peer = pvrdma_end_peer(end);

	pvrdma_end_give_up(end);
	if (!peer)
		return;
	if (peer != end) {
		pvrdma_end_give_up(peer);
		pvrdma_end_set_peer(peer, NULL, reason);
	}
	pvrdma_end_set_peer(end, NULL, reason);
}

void pvrdma_end_unlink(struct pvrdma_end *end, enum pvrdma_reason reason)
{
	mutex_lock(&pvrdma_end_port(end)->link_lock);
	__pvrdma_end_unlink(end, reason);
	mutex_unlock(&pvrdma_end_port(end)->link_lock);
}

/*
 * Counts a message that an end without a peer gives the host, for a later peer to lend
 * a receive. Returns false if the end has a peer after all.
 */
bool pvrdma_end_send_early(struct pvrdma_end *end)
{
	bool alone;

	mutex_lock(&pvrdma_end_port(end)->link_lock);
	alone = !pvrdma_end_peer(end);
	end->early += alone;
	mutex_unlock(&pvrdma_end_port(end)->link_lock);
	return alone;
}

static bool pvrdma_hosts_consent(const struct pvrdma_host *a, const struct pvrdma_host *b)
{
	return min(READ_ONCE(a->direct), READ_ONCE(b->direct)) >=
	       (a == b ? PVRDMA_DIRECT_SELF : PVRDMA_DIRECT_ALL);
}

/* Whether both addresses are on one interface, and so in one namespace and VLAN. */
static bool pvrdma_end_has_wire(const struct pvrdma_end *end)
{
	struct pvrdma_port *port = pvrdma_end_port(end);
	const void *netdev = pvrdma_source_netdev(port, &end->dest.sgid);

	return netdev && netdev == pvrdma_source_netdev(port, &end->dest.dgid) &&
	       pvrdma_port_is_active(port);
}

static bool pvrdma_end_names(const struct pvrdma_end *end, const struct pvrdma_end *peer)
{
	return end->has_path && end->dest_qpn == peer->hq->qpn &&
	       !memcmp(&end->dest.dgid, &peer->dest.sgid, sizeof(end->dest.dgid));
}

/* Whether the host QP of @peer would accept the packets of @end. */
static bool pvrdma_end_reaches(const struct pvrdma_end *end, const struct pvrdma_end *peer)
{
	return pvrdma_end_names(end, peer) && end->mtu == peer->mtu &&
	       (!end->has_sq_psn || end->sq_psn == peer->rq_psn) &&
	       pvrdma_claim_owner(pvrdma_end_port(end), &end->dest.sgid) == end->hq->host;
}

/* An end has learned its path. It links, gives up, or waits for its peer to get that far. */
static void pvrdma_end_pair(struct pvrdma_end *end)
{
	struct pvrdma_port *port = pvrdma_end_port(end);
	struct pvrdma_end *peer = xa_load(&port->ends, end->dest_qpn);
	bool hopeful = peer && !end->unlinkable && !peer->unlinkable &&
		       pvrdma_hosts_consent(end->hq->host, peer->hq->host) &&
		       pvrdma_claim_owner(port, &end->dest.dgid) == peer->hq->host &&
		       pvrdma_end_has_wire(end);

	if (hopeful && !peer->has_path)
		return;
	if (hopeful && pvrdma_end_reaches(end, peer) && pvrdma_end_reaches(peer, end)) {
		pvrdma_end_set_peer(end, peer, PVRDMA_REASON_CONNECTED);
		if (peer != end)
			pvrdma_end_set_peer(peer, end, PVRDMA_REASON_CONNECTED);
		return;
	}
	pvrdma_end_give_up(end);
	/* A peer that would take our packets must have its receives on the host. */
	if (peer && peer->has_path && !pvrdma_end_peer(peer) &&
	    !memcmp(&peer->dest.dgid, &end->dest.sgid, sizeof(end->dest.sgid)))
		pvrdma_end_give_up(peer);
}

/* What must be settled before the host QP changes, and packets can arrive. */
static void pvrdma_end_prepare(struct pvrdma_end *end, const struct ib_qp_attr *attr, int mask,
			       const struct pvrdma_dest *dest)
{
	struct pvrdma_end *peer = pvrdma_end_peer(end);

	if (attr->qp_state == IB_QPS_SQD || READ_ONCE(end->hq->host->direct) == PVRDMA_DIRECT_OFF)
		__pvrdma_end_unlink(end, PVRDMA_REASON_STATE);
	if (attr->qp_state == IB_QPS_RTR) {
		end->has_path = true;
		end->dest = *dest;
		end->dest_qpn = attr->dest_qp_num;
		end->rq_psn = attr->rq_psn;
		end->mtu = attr->path_mtu;
		pvrdma_end_pair(end);
	}
	/* Only the first move to RTS sets this PSN, and nothing is sent before it. */
	if (mask & IB_QP_SQ_PSN) {
		end->has_sq_psn = true;
		end->sq_psn = attr->sq_psn;
		end->reads = attr->max_rd_atomic;
		end->waits = attr->rnr_retry == PVRDMA_RNR_FOREVER;
		if (peer && end->sq_psn != peer->rq_psn)
			__pvrdma_end_unlink(end, PVRDMA_REASON_MISMATCH);
	}
}

int pvrdma_end_modify(struct pvrdma_hq *hq, struct ib_qp_attr *attr, int mask,
		      const struct pvrdma_dest *dest)
{
	struct pvrdma_port *port = hq->host->port;
	struct pvrdma_end *end = to_verbs(hq)->end;
	int err;

	mutex_lock(&port->link_lock);
	pvrdma_end_prepare(end, attr, mask, dest);
	mutex_unlock(&port->link_lock);
	err = pvrdma_verbs_modify(hq, attr, mask, dest);
	if (err) {
		pvrdma_end_unlink(end, PVRDMA_REASON_STATE);
		return err;
	}

	spin_lock(&end->lock);
	if (mask & IB_QP_ACCESS_FLAGS)
		end->access = attr->qp_access_flags;
	if (attr->qp_state == IB_QPS_RTR) {
		end->serves_reads = attr->max_dest_rd_atomic;
		end->open = !READ_ONCE(end->unlinkable);
	}
	spin_unlock(&end->lock);
	return 0;
}

/* Makes an end that has no peer as new. It forgets its works. */
void pvrdma_end_reset(struct pvrdma_end *end)
{
	mutex_lock(&pvrdma_end_port(end)->link_lock);
	WRITE_ONCE(end->unlinkable, false);
	end->has_path = false;
	end->has_sq_psn = false;
	end->early = 0;
	spin_lock(&end->lock);
	end->keeps = !end->has_srq;
	end->ring = PVRDMA_RING_UNREAD;
	end->owed = 0;
	INIT_LIST_HEAD(&end->kept);
	INIT_LIST_HEAD(&end->filled);
	spin_unlock(&end->lock);
	mutex_unlock(&pvrdma_end_port(end)->link_lock);
	INIT_LIST_HEAD(&end->queue);
	end->copied = 0;
	end->yielded = false;
}

/**
 * pvrdma_direct_review() - break the links that a change no longer allows
 * @host: the mdev whose setting, port or addresses have changed
 * @port_failed: whether the host device may have failed every QP
 *
 * Soft-RoCE can fail a QP with no event. We learn of that from a flushed receive, so
 * the host QP must have them.
 *
 * Context: may sleep.
 */
void pvrdma_direct_review(struct pvrdma_host *host, bool port_failed)
{
	struct pvrdma_end *end, *peer;

	mutex_lock(&host->port->link_lock);
	list_for_each_entry(end, &host->ends, link) {
		peer = pvrdma_end_peer(end);
		if (!end->has_path && !port_failed)
			continue;
		if (!pvrdma_hosts_consent(host, peer ? peer->hq->host : host))
			__pvrdma_end_unlink(end, PVRDMA_REASON_SETTING);
		else if (port_failed ? end->has_path || !list_empty(&end->kept) :
			 !end->unlinkable && !pvrdma_end_has_wire(end))
			__pvrdma_end_unlink(end, PVRDMA_REASON_PORT);
		cond_resched();
	}
	mutex_unlock(&host->port->link_lock);
}
