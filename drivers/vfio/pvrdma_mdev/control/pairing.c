// SPDX-License-Identifier: GPL-2.0
/*
 * The states of a pairing, which is the record of one of the guest's addresses and an address
 * that may be another member's. Documentation/groups.rst describes the protocol.
 *
 *                 both      the peer has        either        our sends       the peer
 *                 agree     joined too          stops         are quiet       is quiet
 *  NATIVE <-> NEW ----> JOINED -------> LIVE -------> DRAINING ------> QUIET -------> SHELVED
 *                         ^                                                              |
 *                         +------------------- both run, and agree ----------------------+
 *
 * Any state leads back to NEW if the peer turns out to have another ticket, and JOINED and
 * SHELVED also do after a long wait. The QPs that have run under the old ticket then fail.
 */
#include <linux/hash.h>
#include <linux/module.h>

#include "control/pairing.h"

static unsigned int move_timeout_ms = 30000;
module_param(move_timeout_ms, uint, 0644);
MODULE_PARM_DESC(move_timeout_ms,
		 "How long a running guest waits for a peer that has stopped (default: 30000)");

/* An address that leaves a poll unanswered for this long is taken to be no member's. */
#define PVRDMA_SILENCE_MS	3000
/* The wait for an answer that is unlikely to come, or that no connection depends on. */
#define PVRDMA_COURTESY_MS	200

static void pvrdma_pairing_wait(struct pvrdma_pairing *p, unsigned int ms)
{
	p->deadline = ktime_add_ms(ktime_get(), ms);
}

/* Has a new poll sent soon. One that is under way is repeated first, since it may be lost. */
void pvrdma_pairing_ask(struct pvrdma_pairing *p)
{
	p->asked = true;
	p->tries = 0;
	p->due = 0;
	if (p->deadline == KTIME_MAX)
		pvrdma_pairing_wait(p, p->peer.state == PVRDMA_PEER_NATIVE ? PVRDMA_COURTESY_MS :
									     PVRDMA_SILENCE_MS);
}

/* Starts the wait for the peer of a shelved pairing, once the device runs. */
void pvrdma_pairing_resume(struct pvrdma_pairing *p)
{
	p->nonce = 0;
	p->deadline = KTIME_MAX;
	if (p->peer.state != PVRDMA_PEER_SHELVED)
		return;
	pvrdma_pairing_wait(p, READ_ONCE(move_timeout_ms));
	pvrdma_pairing_ask(p);
}

/* A device that stops still finishes a join that it has offered, and then drains. */
static bool pvrdma_pairing_is_willing(struct pvrdma_dev *dev, const struct pvrdma_pairing *p)
{
	return pvrdma_state_may_join(p->peer.state) &&
	       (dev->pause != PVRDMA_PAUSE_HARD || p->offered);
}

bool pvrdma_pairing_polls(struct pvrdma_dev *dev, const struct pvrdma_pairing *p)
{
	return !dev->dp.stopped && p->deadline != KTIME_MAX &&
	       (!pvrdma_state_may_join(p->peer.state) || pvrdma_pairing_is_willing(dev, p));
}

struct pvrdma_status pvrdma_pairing_status(struct pvrdma_dev *dev, const struct pvrdma_pairing *p)
{
	const struct pvrdma_aliases *aliases = dev->dp.host.aliases;

	return (struct pvrdma_status){
		.generation = dev->generation, .ticket = p->ticket, .previous = p->previous,
		.nr_aliases = aliases ? aliases->count : 0, .outstanding = p->outstanding,
		.state = p->peer.state, .willing = pvrdma_pairing_is_willing(dev, p),
	};
}

/* Enters a state. An answer to an earlier poll no longer counts, and the peer is told at once. */
static void pvrdma_pairing_enter(struct pvrdma_dev *dev, struct pvrdma_pairing *p,
				 enum pvrdma_peer_state state)
{
	pvrdma_pairing_set_state(dev, p, state);
	p->nonce = 0;
	p->offered = false;
	if (state == PVRDMA_PEER_DRAINING) {
		p->drain_began = ktime_get();
		pvrdma_pairing_wait(p, list_empty(&p->qps) ? PVRDMA_COURTESY_MS :
							     pvrdma_drain_timeout());
	} else if (state == PVRDMA_PEER_LIVE || state == PVRDMA_PEER_NATIVE) {
		p->deadline = KTIME_MAX;
	} else if (state != PVRDMA_PEER_QUIET) {
		pvrdma_pairing_wait(p, dev->pause == PVRDMA_PAUSE_HARD ?
				       pvrdma_drain_timeout() : READ_ONCE(move_timeout_ms));
	}
	pvrdma_pairing_ask(p);
}

/* Lets the QPs send whose peer the poll number @poll has confirmed. */
static void pvrdma_pairing_release(struct pvrdma_pairing *p, u64 poll)
{
	struct pvrdma_qp *qp;

	pvrdma_for_each_paired(qp, p) {
		if (!READ_ONCE(qp->hold) || qp->untried > poll)
			continue;
		pvrdma_qp_reconnect(qp);
		pvrdma_qp_set_hold(qp, PVRDMA_HOLD_NONE);
		qp->untried = 0;
		cond_resched();
	}
}

/* Fails the QPs that are @untried, or else those that are not. */
static void pvrdma_pairing_lose(struct pvrdma_pairing *p, bool untried, const char *cause)
{
	struct pvrdma_qp *qp;

	pvrdma_for_each_paired(qp, p)
		if (!!qp->untried == untried)
			pvrdma_qp_lose(qp, cause);
}

static void pvrdma_pairing_restart(struct pvrdma_dev *dev, struct pvrdma_pairing *p,
				   const char *cause)
{
	struct pvrdma_qp *qp;

	pvrdma_pairing_lose(p, false, cause);
	/* A responder whose PSNs are ahead would acknowledge new requests as duplicates. */
	pvrdma_for_each_paired(qp, p)
		if (qp->psn_offset || READ_ONCE(qp->hold) == PVRDMA_HOLD_QUIET)
			pvrdma_qp_shelve(qp);
	p->ticket = (struct pvrdma_ticket){};
	p->previous = p->ticket;
	p->psn_offset = 0;
	pvrdma_pairing_set_aliases(dev, p, NULL);
	pvrdma_pairing_enter(dev, p, PVRDMA_PEER_NEW);
}

/* Ends a poll. Datagrams that have waited for it can go. */
static void pvrdma_pairing_settle(struct pvrdma_dev *dev, struct pvrdma_pairing *p, bool silent)
{
	p->nonce = 0;
	WRITE_ONCE(p->peer.silent, silent);
	WRITE_ONCE(p->peer.heard, jiffies);
	WRITE_ONCE(p->peer.wanted, false);
	if (p->peer.state == PVRDMA_PEER_LIVE || p->peer.state == PVRDMA_PEER_NATIVE) {
		p->deadline = KTIME_MAX;
		if (p->asked && !silent)
			pvrdma_pairing_ask(p);
	}
	list_move_tail(&p->link, &dev->pairings);
	dev->dp.host.signal(&dev->dp.host, PVRDMA_HOST_RETRY);
}

/* Acts on a sign that the address of a pairing in NEW or NATIVE is no member's. */
void pvrdma_pairing_is_native(struct pvrdma_dev *dev, struct pvrdma_pairing *p)
{
	struct pvrdma_qp *qp;

	pvrdma_pairing_set_state(dev, p, PVRDMA_PEER_NATIVE);
	p->offered = false;
	p->theirs = (struct pvrdma_status){};
	pvrdma_for_each_paired(qp, p)
		if (qp->qpn != qp->number)
			pvrdma_qp_lose(qp, "renumbered");
	pvrdma_pairing_release(p, U64_MAX);
	pvrdma_pairing_settle(dev, p, true);
}

/* Takes over the QPs that were connected to the peer before the group covered its address. */
static void pvrdma_pairing_adopt(struct pvrdma_dev *dev, struct pvrdma_pairing *p)
{
	struct pvrdma_qp *qp, *next;

	list_for_each_entry_safe(qp, next, &dev->self.qps, of_peer)
		if (qp->has_path && pvrdma_pairing_find(dev, &qp->dest.sgid, &qp->dest.dgid) == p)
			pvrdma_qp_pair(dev, qp, p);
}

static void pvrdma_pairing_join(struct pvrdma_dev *dev, struct pvrdma_pairing *p)
{
	struct pvrdma_qp *qp;

	p->previous = p->ticket;
	p->ticket = (struct pvrdma_ticket){ dev->generation, p->theirs.generation };
	/* The offset keeps a late packet of the previous ticket from being taken for a new one. */
	p->psn_offset = p->previous.ours ? hash_64(p->ticket.ours ^ p->ticket.theirs, 24) : 0;
	if (p->incoming)
		pvrdma_aliases_sort(p->incoming);
	pvrdma_pairing_set_aliases(dev, p, xchg(&p->incoming, NULL));
	p->incoming_generation = 0;
	if (!p->previous.ours)
		pvrdma_pairing_adopt(dev, p);
	pvrdma_for_each_paired(qp, p) {
		pvrdma_qp_reconnect(qp);
		cond_resched();
	}
	pvrdma_pairing_enter(dev, p, PVRDMA_PEER_JOINED);
}

/* Tells whether we have all of the peer's aliases. If not, the next poll asks for more. */
static bool pvrdma_pairing_has_aliases(struct pvrdma_dev *dev, struct pvrdma_pairing *p)
{
	u32 count = p->theirs.nr_aliases;

	if (p->incoming_generation != p->theirs.generation) {
		pvrdma_table_free(dev, p->incoming);
		p->incoming = count ? pvrdma_table_alloc(dev, count) : NULL;
		p->fetched = 0;
		if (count && !p->incoming)
			return false;
		p->incoming_generation = p->theirs.generation;
		pvrdma_pairing_ask(p);
	}
	return !p->incoming || p->fetched == p->incoming->count;
}

static void pvrdma_pairing_shelve(struct pvrdma_dev *dev, struct pvrdma_pairing *p)
{
	pvrdma_drain_end(dev, p, p->peer_drains ? "busy" : "silent");
	pvrdma_pairing_enter(dev, p, PVRDMA_PEER_SHELVED);
}

static void pvrdma_pairing_drain(struct pvrdma_dev *dev, struct pvrdma_pairing *p)
{
	pvrdma_pairing_enter(dev, p, PVRDMA_PEER_DRAINING);
	p->peer_drains = false;
	pvrdma_drain_begin(dev, p);
}

/* Acts on any authentic message, whose status has been mirrored. */
void pvrdma_pairing_follow(struct pvrdma_dev *dev, struct pvrdma_pairing *p,
			   const struct pvrdma_status *theirs)
{
	struct pvrdma_status ours = pvrdma_pairing_status(dev, p);

	if (pvrdma_follow(&ours, theirs) == PVRDMA_PEER_LIVE && ours.state != PVRDMA_PEER_LIVE) {
		pvrdma_pairing_enter(dev, p, PVRDMA_PEER_LIVE);
		ours.state = PVRDMA_PEER_LIVE;
		if (dev->pause != PVRDMA_PAUSE_HARD && theirs->state < PVRDMA_PEER_DRAINING)
			pvrdma_pairing_release(p, p->confirmed);
		dev->dp.host.signal(&dev->dp.host, PVRDMA_HOST_RETRY);
	}
	if (ours.state == PVRDMA_PEER_LIVE && pvrdma_follow(&ours, theirs) == PVRDMA_PEER_DRAINING)
		pvrdma_pairing_drain(dev, p);

	if (p->peer.state != PVRDMA_PEER_DRAINING && p->peer.state != PVRDMA_PEER_QUIET)
		return;
	if (pvrdma_ticket_equal(p->ticket, theirs->ticket) &&
	    theirs->state >= PVRDMA_PEER_DRAINING &&
	    (!p->peer_drains || theirs->outstanding < p->peer_outstanding)) {
		p->peer_drains = true;
		p->peer_outstanding = theirs->outstanding;
		pvrdma_drain_extend(p);
	}
	if (p->peer.state == PVRDMA_PEER_DRAINING && pvrdma_drain_step(dev, p))
		pvrdma_pairing_enter(dev, p, PVRDMA_PEER_QUIET);
	ours.state = p->peer.state;
	if (pvrdma_follow(&ours, theirs) == PVRDMA_PEER_SHELVED)
		pvrdma_pairing_shelve(dev, p);
}

/* Acts on the answer to the present poll, whose status has been mirrored. */
void pvrdma_pairing_answered(struct pvrdma_dev *dev, struct pvrdma_pairing *p,
			     const struct pvrdma_status *theirs)
{
	struct pvrdma_status ours;

	/* A member's address gets the long wait, in case the guest is about to move. */
	if (p->peer.state == PVRDMA_PEER_NATIVE ||
	    (p->peer.state == PVRDMA_PEER_NEW && !p->theirs.generation)) {
		bool offered = p->offered;

		pvrdma_pairing_enter(dev, p, PVRDMA_PEER_NEW);
		p->offered = offered;
	}
	p->theirs = *theirs;
	p->confirmed = p->polls;
	ours = pvrdma_pairing_status(dev, p);
	switch (pvrdma_react(&ours, theirs)) {
	case PVRDMA_JOIN:
		if (pvrdma_pairing_has_aliases(dev, p))
			pvrdma_pairing_join(dev, p);
		break;
	case PVRDMA_RESTART:
		pvrdma_pairing_restart(dev, p, "stale");
		break;
	case PVRDMA_STAY:
		/* The peer has stopped without taking up our offer. */
		if (pvrdma_state_may_join(theirs->state) && !theirs->willing && !p->asked)
			p->offered = false;
		break;
	}
	pvrdma_pairing_follow(dev, p, theirs);
	if (p->peer.state == PVRDMA_PEER_LIVE && dev->pause != PVRDMA_PAUSE_HARD)
		pvrdma_pairing_release(p, p->confirmed);
	pvrdma_pairing_settle(dev, p, false);
}

/*
 * A live peer does not answer. Its QPs may still be there, and then time out as on a wire. If we
 * have none that it could continue, the address may since have become a native host's.
 */
static void pvrdma_pairing_live_is_silent(struct pvrdma_dev *dev, struct pvrdma_pairing *p)
{
	struct pvrdma_qp *qp;

	if (p->psn_offset)
		pvrdma_pairing_lose(p, true, "silent");
	pvrdma_for_each_paired(qp, p) {
		if (!qp->untried && qp->state != IB_QPS_ERR) {
			pvrdma_pairing_release(p, U64_MAX);
			pvrdma_pairing_settle(dev, p, true);
			return;
		}
	}
	pvrdma_pairing_restart(dev, p, "silent");
	pvrdma_pairing_is_native(dev, p);
}

static void pvrdma_pairing_expire(struct pvrdma_dev *dev, struct pvrdma_pairing *p)
{
	enum pvrdma_peer_state state = p->peer.state;

	if (state == PVRDMA_PEER_DRAINING || state == PVRDMA_PEER_QUIET) {
		pvrdma_pairing_shelve(dev, p);
	} else if (dev->pause == PVRDMA_PAUSE_HARD && state != PVRDMA_PEER_JOINED) {
		p->offered = false;
	} else if (state == PVRDMA_PEER_LIVE) {
		pvrdma_pairing_live_is_silent(dev, p);
	} else {
		if (state > PVRDMA_PEER_NATIVE)
			pvrdma_pairing_restart(dev, p, "silent");
		pvrdma_pairing_is_native(dev, p);
	}
}

/* Does what the passing of time, a stop or the end of a send calls for. */
void pvrdma_pairing_run(struct pvrdma_dev *dev, struct pvrdma_pairing *p)
{
	if (READ_ONCE(p->peer.wanted) && p->deadline == KTIME_MAX)
		pvrdma_pairing_ask(p);
	if (p->peer.state == PVRDMA_PEER_LIVE && dev->pause == PVRDMA_PAUSE_HARD)
		pvrdma_pairing_drain(dev, p);
	if (p->peer.state == PVRDMA_PEER_DRAINING && pvrdma_drain_step(dev, p))
		pvrdma_pairing_enter(dev, p, PVRDMA_PEER_QUIET);
	if (pvrdma_pairing_polls(dev, p) && p->peer.state <= PVRDMA_PEER_NATIVE &&
	    dev->pause != PVRDMA_PAUSE_HARD && pvrdma_source_is_due(dev, &p->peer.ours))
		pvrdma_pairing_wait(p, PVRDMA_SILENCE_MS);
	if (pvrdma_pairing_polls(dev, p) && ktime_get() >= p->deadline)
		pvrdma_pairing_expire(dev, p);
}

/* Shortens every wait, because the device begins a hard stop. */
void pvrdma_pairings_hasten(struct pvrdma_dev *dev)
{
	struct pvrdma_pairing *p;

	list_for_each_entry(p, &dev->pairings, link) {
		/* The peer must join first, or the QPs would be lost. */
		p->offered |= p->peer.state == PVRDMA_PEER_NEW && !list_empty(&p->qps);
		if (p->offered || p->peer.state == PVRDMA_PEER_JOINED) {
			pvrdma_pairing_wait(p, pvrdma_drain_timeout());
			pvrdma_pairing_ask(p);
		}
	}
}
