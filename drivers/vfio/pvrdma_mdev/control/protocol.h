/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The decisions of a pairing, as pure functions. selftests/model/pairing.pml models them, and
 * Documentation/groups.rst gives the reasons.
 */
#ifndef PVRDMA_PROTOCOL_H
#define PVRDMA_PROTOCOL_H

#include "abi/group.h"

enum pvrdma_reaction {
	PVRDMA_STAY,
	PVRDMA_JOIN,		/* spend the ticket, and connect the QPs */
	PVRDMA_RESTART,		/* the peer does not continue where we have stopped */
};

static inline bool pvrdma_ticket_equal(struct pvrdma_ticket a, struct pvrdma_ticket b)
{
	return a.ours == b.ours && a.theirs == b.theirs;
}

static inline bool pvrdma_state_may_join(enum pvrdma_peer_state state)
{
	return state <= PVRDMA_PEER_NATIVE || state == PVRDMA_PEER_SHELVED;
}

/* Tells whether a join would give a new ticket, because one of the generations has changed. */
static inline bool pvrdma_join_is_due(const struct pvrdma_status *ours, u64 their_generation)
{
	return pvrdma_state_may_join(ours->state) &&
	       !pvrdma_ticket_equal(ours->ticket,
				    (struct pvrdma_ticket){ ours->generation, their_generation });
}

/* Turns a peer's status round, so that its tickets can be compared with our own. */
static inline void pvrdma_status_mirror(struct pvrdma_status *status)
{
	swap(status->ticket.ours, status->ticket.theirs);
	swap(status->previous.ours, status->previous.theirs);
}

/* Decides what the answer to our own poll means. Only such an answer is known to be recent. */
static inline enum pvrdma_reaction pvrdma_react(const struct pvrdma_status *ours,
						const struct pvrdma_status *theirs)
{
	struct pvrdma_ticket next = { ours->generation, theirs->generation };
	bool same = pvrdma_ticket_equal(ours->ticket, theirs->ticket);
	bool has_joined = theirs->state == PVRDMA_PEER_JOINED &&
			  pvrdma_ticket_equal(theirs->ticket, next) &&
			  pvrdma_ticket_equal(theirs->previous, ours->ticket);
	bool will_join = ours->state == PVRDMA_PEER_JOINED &&
			 theirs->generation == ours->ticket.theirs &&
			 pvrdma_ticket_equal(theirs->ticket, ours->previous);

	if (pvrdma_join_is_due(ours, theirs->generation) && (same ? theirs->willing : has_joined))
		return ours->willing ? PVRDMA_JOIN : PVRDMA_STAY;
	return same || will_join || ours->state <= PVRDMA_PEER_NATIVE ? PVRDMA_STAY :
									PVRDMA_RESTART;
}

/*
 * Returns the next state that any message of the peer leads to. Under one ticket a state only
 * advances, so what a delayed or replayed message says is still true.
 */
static inline enum pvrdma_peer_state pvrdma_follow(const struct pvrdma_status *ours,
						   const struct pvrdma_status *theirs)
{
	if (!pvrdma_ticket_equal(ours->ticket, theirs->ticket))
		return ours->state;
	if (ours->state == PVRDMA_PEER_JOINED && theirs->state >= PVRDMA_PEER_JOINED)
		return PVRDMA_PEER_LIVE;
	if (ours->state == PVRDMA_PEER_LIVE && theirs->state >= PVRDMA_PEER_DRAINING)
		return PVRDMA_PEER_DRAINING;
	if (ours->state == PVRDMA_PEER_QUIET && theirs->state >= PVRDMA_PEER_QUIET)
		return PVRDMA_PEER_SHELVED;
	return ours->state;
}

#endif /* PVRDMA_PROTOCOL_H */
