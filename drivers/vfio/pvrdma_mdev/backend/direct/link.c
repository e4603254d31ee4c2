// SPDX-License-Identifier: GPL-2.0
/*
 * Making and breaking links.
 *
 * A link allows no more than the wire would. It is made when the second of two QPs enters RTR,
 * if each QP names the other. A broken link stays broken until a reset.
 */
#include <rdma/ib_cache.h>

#include "backend/direct/direct.h"

static struct pvrdma_port *pvrdma_ep_port(const struct pvrdma_endpoint *ep)
{
	return ep->hq->host->port;
}

static struct pvrdma_endpoint *pvrdma_ep_peer(const struct pvrdma_endpoint *ep)
{
	return rcu_dereference_protected(ep->peer,
					 lockdep_is_held(&pvrdma_ep_port(ep)->link_lock));
}

static bool pvrdma_ep_must_lend(const struct pvrdma_endpoint *ep)
{
	return !list_empty(&ep->kept) && (ep->to_lend || !ep->keeps);
}

/* Posts up to PVRDMA_CHAIN of the receives that the host QP must have, oldest first. */
void pvrdma_ep_lend(struct pvrdma_endpoint *ep)
{
	struct pvrdma_work *work;
	int i;

	lockdep_assert_held(&ep->lock);
	for (i = 0; i < PVRDMA_CHAIN && pvrdma_ep_must_lend(ep); i++) {
		work = list_first_entry(&ep->kept, struct pvrdma_work, link);
		/* Unlist it first, since its completion can be reaped before the post returns. */
		list_del_init(&work->link);
		ep->to_lend -= !!ep->to_lend;
		if (!pvrdma_verbs_lend(ep->hq, work))
			continue;
		work->ending = PVRDMA_END_REFUSED;
		work->status = IB_WC_LOC_QP_OP_ERR;
		list_add_tail(&work->link, &ep->filled);
		pvrdma_hq_ready(ep->hq);
	}
}

/* Lends every receive that is due, and releases the endpoint's lock, which the caller holds. */
static void pvrdma_ep_lend_and_unlock(struct pvrdma_endpoint *ep) __releases(&ep->lock)
{
	for (pvrdma_ep_lend(ep); pvrdma_ep_must_lend(ep); pvrdma_ep_lend(ep)) {
		spin_unlock(&ep->lock);
		cond_resched();
		spin_lock(&ep->lock);
	}
	spin_unlock(&ep->lock);
}

static void pvrdma_ep_set_peer(struct pvrdma_endpoint *ep, struct pvrdma_endpoint *peer,
			       enum pvrdma_reason reason)
{
	struct pvrdma_hq *hq = ep->hq, *other = (peer ?: pvrdma_ep_peer(ep))->hq;

	spin_lock(&ep->lock);
	rcu_assign_pointer(ep->peer, peer);
	ep->to_lend = peer && ep->keeps ? peer->early : 0;
	pvrdma_ep_lend_and_unlock(ep);
	pvrdma_add(hq->host->obs, direct_links, peer ? 1 : -1);
	trace_pvrdma_direct_link(hq->host->obs->id, hq->handle, other->host->obs->id,
				 other->handle, !!peer, reason);
	/* Sends that waited for the peer now go to the host. */
	if (!peer)
		pvrdma_hq_ready(hq);
}

/* Rules out a link. On return the host QP has every receive, and no copy reaches the endpoint. */
static void pvrdma_ep_give_up(struct pvrdma_endpoint *ep)
{
	WRITE_ONCE(ep->unlinkable, true);
	spin_lock(&ep->lock);
	ep->open = false;
	WRITE_ONCE(ep->keeps, false);
	pvrdma_ep_lend_and_unlock(ep);
	set_bit(PVRDMA_HQ_UNLINKED, &ep->hq->events);
	pvrdma_hq_ready(ep->hq);
}

/*
 * Breaks a link. The peer pointers are cleared last, because each endpoint must be able to make
 * the other lend a receive for a message until all receives have been lent.
 */
static void __pvrdma_ep_unlink(struct pvrdma_endpoint *ep, enum pvrdma_reason reason)
{
	struct pvrdma_endpoint *peer = pvrdma_ep_peer(ep);

	pvrdma_ep_give_up(ep);
	if (!peer)
		return;
	if (peer != ep) {
		pvrdma_ep_give_up(peer);
		pvrdma_ep_set_peer(peer, NULL, reason);
	}
	pvrdma_ep_set_peer(ep, NULL, reason);
}

void pvrdma_ep_unlink(struct pvrdma_endpoint *ep, enum pvrdma_reason reason)
{
	mutex_lock(&pvrdma_ep_port(ep)->link_lock);
	__pvrdma_ep_unlink(ep, reason);
	mutex_unlock(&pvrdma_ep_port(ep)->link_lock);
}

/*
 * Counts a message that an endpoint without a peer sends through the host device, so that a
 * later peer lends a receive for it. Returns false if the endpoint has a peer after all.
 */
bool pvrdma_ep_send_early(struct pvrdma_endpoint *ep)
{
	bool alone;

	mutex_lock(&pvrdma_ep_port(ep)->link_lock);
	alone = !pvrdma_ep_peer(ep);
	ep->early += alone;
	mutex_unlock(&pvrdma_ep_port(ep)->link_lock);
	return alone;
}

static bool pvrdma_hosts_consent(const struct pvrdma_host *a, const struct pvrdma_host *b)
{
	return min(READ_ONCE(a->direct), READ_ONCE(b->direct)) >=
	       (a == b ? PVRDMA_DIRECT_SELF : PVRDMA_DIRECT_ALL);
}

/*
 * Tells whether the port is active and both addresses are on one interface, and therefore in
 * one namespace and VLAN.
 */
static bool pvrdma_ep_has_wire(const struct pvrdma_endpoint *ep)
{
	struct pvrdma_port *port = pvrdma_ep_port(ep);
	const void *netdev = pvrdma_source_netdev(port, &ep->dest.sgid);

	return netdev && netdev == pvrdma_source_netdev(port, &ep->dest.dgid) &&
	       pvrdma_port_is_active(port);
}

static bool pvrdma_ep_names(const struct pvrdma_endpoint *ep, const struct pvrdma_endpoint *peer)
{
	return ep->has_path && ep->dest_qpn == peer->hq->qpn &&
	       !memcmp(&ep->dest.dgid, &peer->dest.sgid, sizeof(ep->dest.dgid));
}

/* Tells whether the host QP of @peer would accept the packets of @ep. */
static bool pvrdma_ep_reaches(const struct pvrdma_endpoint *ep, const struct pvrdma_endpoint *peer)
{
	return pvrdma_ep_names(ep, peer) && ep->mtu == peer->mtu &&
	       (!ep->has_sq_psn || ep->sq_psn == peer->rq_psn) &&
	       pvrdma_claim_owner(pvrdma_ep_port(ep), &ep->dest.sgid) == ep->hq->host;
}

/*
 * Called when an endpoint has learned its path. The endpoint links to its peer, gives up on a
 * link, or waits until the peer has learned its own path.
 */
static void pvrdma_ep_pair(struct pvrdma_endpoint *ep)
{
	struct pvrdma_port *port = pvrdma_ep_port(ep);
	struct pvrdma_endpoint *peer = xa_load(&port->endpoints, ep->dest_qpn);
	bool hopeful = peer && !ep->unlinkable && !peer->unlinkable &&
		       pvrdma_hosts_consent(ep->hq->host, peer->hq->host) &&
		       pvrdma_claim_owner(port, &ep->dest.dgid) == peer->hq->host &&
		       pvrdma_ep_has_wire(ep);

	if (hopeful && !peer->has_path)
		return;
	if (hopeful && pvrdma_ep_reaches(ep, peer) && pvrdma_ep_reaches(peer, ep)) {
		pvrdma_ep_set_peer(ep, peer, PVRDMA_REASON_CONNECTED);
		if (peer != ep)
			pvrdma_ep_set_peer(peer, ep, PVRDMA_REASON_CONNECTED);
		return;
	}
	pvrdma_ep_give_up(ep);
	/* A peer that would accept this QP's packets must post its receives to the host. */
	if (peer && peer->has_path && !pvrdma_ep_peer(peer) &&
	    !memcmp(&peer->dest.dgid, &ep->dest.sgid, sizeof(ep->dest.sgid)))
		pvrdma_ep_give_up(peer);
}

/*
 * Records the new attributes, and makes or breaks the link. This must happen before the host QP
 * changes state, because packets can arrive from then on.
 */
static void pvrdma_ep_prepare(struct pvrdma_endpoint *ep, const struct ib_qp_attr *attr, int mask,
			      const struct pvrdma_dest *dest)
{
	struct pvrdma_endpoint *peer = pvrdma_ep_peer(ep);

	if (attr->qp_state == IB_QPS_SQD || READ_ONCE(ep->hq->host->direct) == PVRDMA_DIRECT_OFF)
		__pvrdma_ep_unlink(ep, PVRDMA_REASON_STATE);
	if (attr->qp_state == IB_QPS_RTR) {
		ep->has_path = true;
		ep->dest = *dest;
		ep->dest_qpn = attr->dest_qp_num;
		ep->rq_psn = attr->rq_psn;
		ep->mtu = attr->path_mtu;
		pvrdma_ep_pair(ep);
	}
	/* Only the first move to RTS sets this PSN, and nothing is sent before it. */
	if (mask & IB_QP_SQ_PSN) {
		ep->has_sq_psn = true;
		ep->sq_psn = attr->sq_psn;
		ep->reads = attr->max_rd_atomic;
		ep->waits = attr->rnr_retry == PVRDMA_RNR_FOREVER;
		if (peer && ep->sq_psn != peer->rq_psn)
			__pvrdma_ep_unlink(ep, PVRDMA_REASON_MISMATCH);
	}
}

int pvrdma_ep_modify(struct pvrdma_hq *hq, struct ib_qp_attr *attr, int mask,
		     const struct pvrdma_dest *dest)
{
	struct pvrdma_port *port = hq->host->port;
	struct pvrdma_endpoint *ep = to_verbs(hq)->ep;
	int err;

	mutex_lock(&port->link_lock);
	pvrdma_ep_prepare(ep, attr, mask, dest);
	mutex_unlock(&port->link_lock);
	err = pvrdma_verbs_modify(hq, attr, mask, dest);
	if (err) {
		pvrdma_ep_unlink(ep, PVRDMA_REASON_STATE);
		return err;
	}

	spin_lock(&ep->lock);
	if (mask & IB_QP_ACCESS_FLAGS)
		ep->access = attr->qp_access_flags;
	if (attr->qp_state == IB_QPS_RTR) {
		ep->serves_reads = attr->max_dest_rd_atomic;
		ep->open = !READ_ONCE(ep->unlinkable);
	}
	spin_unlock(&ep->lock);
	return 0;
}

/* Returns an endpoint that has no peer to its initial state, and drops its works. */
void pvrdma_ep_reset(struct pvrdma_endpoint *ep)
{
	mutex_lock(&pvrdma_ep_port(ep)->link_lock);
	WRITE_ONCE(ep->unlinkable, false);
	ep->has_path = false;
	ep->has_sq_psn = false;
	ep->early = 0;
	spin_lock(&ep->lock);
	ep->keeps = !ep->has_srq;
	ep->ring = PVRDMA_RING_UNREAD;
	ep->to_lend = 0;
	INIT_LIST_HEAD(&ep->kept);
	INIT_LIST_HEAD(&ep->filled);
	spin_unlock(&ep->lock);
	mutex_unlock(&pvrdma_ep_port(ep)->link_lock);
	INIT_LIST_HEAD(&ep->queue);
	ep->copied = 0;
	ep->yielded = false;
}

/**
 * pvrdma_direct_review() - break the links that a change no longer allows
 * @host: the mdev whose setting, port or addresses have changed
 * @port_failed: whether the host device may have failed every QP
 *
 * Soft-RoCE can fail a QP without an event. The module learns of such a failure only from a
 * flushed receive, so after a port failure the host QP must have the receives.
 *
 * Context: may sleep.
 */
void pvrdma_direct_review(struct pvrdma_host *host, bool port_failed)
{
	struct pvrdma_endpoint *ep, *peer;

	mutex_lock(&host->port->link_lock);
	list_for_each_entry(ep, &host->endpoints, link) {
		peer = pvrdma_ep_peer(ep);
		if (!ep->has_path && !port_failed)
			continue;
		if (!pvrdma_hosts_consent(host, peer ? peer->hq->host : host))
			__pvrdma_ep_unlink(ep, PVRDMA_REASON_SETTING);
		else if (port_failed ? ep->has_path || !list_empty(&ep->kept) :
			 !ep->unlinkable && !pvrdma_ep_has_wire(ep))
			__pvrdma_ep_unlink(ep, PVRDMA_REASON_PORT);
		cond_resched();
	}
	mutex_unlock(&host->port->link_lock);
}
