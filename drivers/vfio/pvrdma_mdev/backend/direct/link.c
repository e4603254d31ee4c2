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

static void pvrdma_ep_set_peer(struct pvrdma_endpoint *ep, struct pvrdma_endpoint *peer,
			       enum pvrdma_reason reason)
{
	struct pvrdma_hq *hq = ep->hq, *other = (peer ?: pvrdma_ep_peer(ep))->hq;

	if (peer && peer->early_keys)
		pvrdma_hpd_publish(pvrdma_ep_hpd(ep));
	if (reason == PVRDMA_REASON_SETTING)
		WRITE_ONCE(ep->place, PVRDMA_PLACE_DENIED);

	spin_lock(&ep->rq->lock);
	rcu_assign_pointer(ep->peer, peer);
	list_del_init(&ep->waiter);
	if (peer) {
		pvrdma_ep_expect(ep, peer->early);
	} else if (ep->unreaped) {
		ep->rq->stranded += ep->unreaped;
		ep->unreaped = 0;
		pvrdma_receives_wake(ep->rq, NULL);
	}
	pvrdma_receives_lend_and_unlock(ep->rq);
	pvrdma_add(hq->host->obs, direct_links, peer ? 1 : -1);
	trace_pvrdma_direct_link(hq->host->obs->id, hq->handle, other->host->obs->id,
				 other->handle, !!peer, reason);
	/* Sends that waited for the peer now go to the host. */
	if (!peer)
		pvrdma_hq_ready(hq);
}

static void pvrdma_ep_stop_keeping(struct pvrdma_endpoint *ep)
{
	set_bit(PVRDMA_HQ_UNLINKED, &ep->hq->events);
	pvrdma_hq_ready(ep->hq);
}

/*
 * Rules out a link. On return no copy reaches the endpoint, and the host device has the QP's own
 * receives. If the connection @goes_on through the host device, that device also has the keys of
 * the QP's PD and the receives of its SRQ. The end of one connection must not cost the others
 * their direct path.
 */
static void pvrdma_ep_give_up(struct pvrdma_endpoint *ep, bool goes_on)
{
	struct pvrdma_receives *rq = ep->rq;
	bool releases = rq->keeps && (goes_on || rq == &ep->own_rq);
	struct pvrdma_endpoint *other;

	if (goes_on)
		pvrdma_hpd_publish(pvrdma_ep_hpd(ep));
	spin_lock(&rq->lock);
	WRITE_ONCE(ep->unlinkable, true);
	ep->open = false;
	pvrdma_ep_put_back(ep);
	if (releases) {
		WRITE_ONCE(rq->keeps, false);
		pvrdma_receives_wake(rq, NULL);
	}
	pvrdma_receives_lend_and_unlock(rq);

	if (rq == &ep->own_rq)
		pvrdma_ep_stop_keeping(ep);
	else if (releases)
		list_for_each_entry(other, &ep->hq->host->endpoints, link)
			if (other->rq == rq)
				pvrdma_ep_stop_keeping(other);
}

/*
 * Breaks a link. The peer pointers are cleared last, because each endpoint must be able to make
 * the other lend a receive for a message until all receives have been lent.
 */
static void __pvrdma_ep_unlink(struct pvrdma_endpoint *ep, enum pvrdma_reason reason, bool goes_on)
{
	struct pvrdma_endpoint *peer = pvrdma_ep_peer(ep);

	pvrdma_ep_give_up(ep, goes_on);
	if (!peer)
		return;
	if (peer != ep) {
		pvrdma_ep_give_up(peer, goes_on);
		pvrdma_ep_set_peer(peer, NULL, reason);
	}
	pvrdma_ep_set_peer(ep, NULL, reason);
}

/* Moves a connection to the host device. */
void pvrdma_ep_unlink(struct pvrdma_endpoint *ep, enum pvrdma_reason reason)
{
	mutex_lock(&pvrdma_ep_port(ep)->link_lock);
	__pvrdma_ep_unlink(ep, reason, true);
	mutex_unlock(&pvrdma_ep_port(ep)->link_lock);
}

/* Breaks the link of a QP that has failed. */
void pvrdma_ep_fail(struct pvrdma_endpoint *ep)
{
	mutex_lock(&pvrdma_ep_port(ep)->link_lock);
	__pvrdma_ep_unlink(ep, PVRDMA_REASON_STATE, false);
	mutex_unlock(&pvrdma_ep_port(ep)->link_lock);
}

/* Publishes the PD of an endpoint's peer, if it still has one. The lock keeps that PD alive. */
void pvrdma_ep_publish_peer(struct pvrdma_endpoint *ep)
{
	mutex_lock(&pvrdma_ep_port(ep)->link_lock);
	if (pvrdma_ep_peer(ep))
		pvrdma_hpd_publish(pvrdma_ep_hpd(pvrdma_ep_peer(ep)));
	mutex_unlock(&pvrdma_ep_port(ep)->link_lock);
}

/*
 * Notes a request that an endpoint without a peer sends through the host device, so that a later
 * peer prepares for it. Returns false if the endpoint has a peer after all.
 */
bool pvrdma_ep_send_early(struct pvrdma_endpoint *ep, const struct pvrdma_work *work)
{
	struct pvrdma_port *port = pvrdma_ep_port(ep);
	bool alone;

	mutex_lock(&port->link_lock);
	alone = !pvrdma_ep_peer(ep);
	if (alone) {
		ep->early += pvrdma_work_is_message(work);
		ep->early_keys |= pvrdma_work_needs_publishing(work, port, NULL);
	}
	mutex_unlock(&port->link_lock);
	return alone;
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
	bool hopeful;

	if (peer && pvrdma_claim_owner(port, &ep->dest.dgid) == peer->hq->host)
		ep->place = pvrdma_hosts_consent(ep->hq->host, peer->hq->host) ?
			    PVRDMA_PLACE_LOCAL : PVRDMA_PLACE_DENIED;
	else
		ep->place = PVRDMA_PLACE_REMOTE;
	hopeful = ep->place == PVRDMA_PLACE_LOCAL && !ep->unlinkable && !peer->unlinkable &&
		  pvrdma_dest_has_wire(port, &ep->dest);
	if (hopeful && !peer->has_path)
		return;
	if (hopeful && pvrdma_ep_reaches(ep, peer) && pvrdma_ep_reaches(peer, ep)) {
		pvrdma_ep_set_peer(ep, peer, PVRDMA_REASON_CONNECTED);
		if (peer != ep)
			pvrdma_ep_set_peer(peer, ep, PVRDMA_REASON_CONNECTED);
		return;
	}
	pvrdma_ep_give_up(ep, true);
	/* A peer that would accept this QP's packets must be ready for them too. */
	if (peer && peer->has_path && !pvrdma_ep_peer(peer) &&
	    !memcmp(&peer->dest.dgid, &ep->dest.sgid, sizeof(ep->dest.sgid)))
		pvrdma_ep_give_up(peer, true);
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
		__pvrdma_ep_unlink(ep, PVRDMA_REASON_STATE, true);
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
			__pvrdma_ep_unlink(ep, PVRDMA_REASON_MISMATCH, true);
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

	spin_lock(&ep->rq->lock);
	if (mask & IB_QP_ACCESS_FLAGS)
		ep->access = attr->qp_access_flags;
	if (attr->qp_state == IB_QPS_RTR) {
		ep->serves_reads = attr->max_dest_rd_atomic;
		ep->open = !READ_ONCE(ep->unlinkable);
	}
	spin_unlock(&ep->rq->lock);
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
	ep->early_keys = false;
	spin_lock(&ep->rq->lock);
	ep->ring = PVRDMA_RING_UNREAD;
	if (ep->rq == &ep->own_rq)
		pvrdma_receives_reset(ep->rq);
	spin_unlock(&ep->rq->lock);
	mutex_unlock(&pvrdma_ep_port(ep)->link_lock);
	INIT_LIST_HEAD(&ep->queue);
	ep->copied = 0;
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
			__pvrdma_ep_unlink(ep, PVRDMA_REASON_SETTING, true);
		else if (port_failed ? ep->has_path || !list_empty(&ep->own_rq.kept) :
			 !ep->unlinkable && !pvrdma_dest_has_wire(host->port, &ep->dest))
			__pvrdma_ep_unlink(ep, PVRDMA_REASON_PORT, true);
		cond_resched();
	}
	mutex_unlock(&host->port->link_lock);
}
