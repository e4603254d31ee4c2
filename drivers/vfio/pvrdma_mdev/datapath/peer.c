// SPDX-License-Identifier: GPL-2.0
/*
 * What a datagram needs of the pairings. An RC QP has one peer, which the control path finds
 * once, but each datagram names its own.
 */
#include <linux/jhash.h>

#include "datapath/private.h"

/*
 * A peer that has restarted has other aliases, and may not have told us. So a datagram waits for
 * a poll if the last answer is this old. Steady traffic asks for a poll at half that age.
 */
#define PVRDMA_ANSWER_LIFETIME	HZ

static u32 pvrdma_peer_hash(const union ib_gid *theirs)
{
	return jhash(theirs, sizeof(*theirs), 0);
}

/**
 * pvrdma_peer_add() - let pvrdma_peer_find() find a new pairing
 * @dp: the device
 * @peer: the pairing, with its addresses
 *
 * Context: under the command lock and every lane's lock.
 */
void pvrdma_peer_add(struct pvrdma_datapath *dp, struct pvrdma_peer *peer)
{
	lockdep_assert_held(dp->cmd_lock);
	hash_add(dp->peers, &peer->hash, pvrdma_peer_hash(&peer->theirs));
}

/**
 * pvrdma_peer_find() - find the pairing of two addresses
 * @dp: the device
 * @ours: the guest's address
 * @theirs: the other address
 *
 * Context: under the command lock or a lane's.
 * Return: the pairing, which is @dp->self if both addresses are the guest's; or NULL.
 */
struct pvrdma_peer *pvrdma_peer_find(struct pvrdma_datapath *dp, const union ib_gid *ours,
				     const union ib_gid *theirs)
{
	struct pvrdma_peer *peer;

	pvrdma_assert_locked(dp);
	if (pvrdma_gid_is_granted(dp, theirs))
		return dp->self;
	hash_for_each_possible(dp->peers, peer, hash, pvrdma_peer_hash(theirs))
		if (!memcmp(&peer->theirs, theirs, sizeof(*theirs)) &&
		    !memcmp(&peer->ours, ours, sizeof(*ours)))
			return peer;
	return NULL;
}

static bool pvrdma_translates(const struct pvrdma_datapath *dp)
{
	return unlikely(dp->host.aliases || READ_ONCE(dp->host.membership.nr_prefixes));
}

/* A migratable guest's address is put on the host only after the guest has begun to run. */
enum pvrdma_verdict pvrdma_source_await(struct pvrdma_req *req)
{
	struct pvrdma_datapath *dp = req->wq->dp;

	if (likely(pvrdma_wq_lane(req->wq)->now >= dp->arrival_ends) ||
	    pvrdma_source_check(dp->host.port, &req->work.ud.dest.sgid) != -ENOENT)
		return PVRDMA_POST;
	return pvrdma_wq_wait(req->wq, PVRDMA_WAIT_PEER);
}

static enum pvrdma_verdict pvrdma_stranger_await(struct pvrdma_req *req)
{
	struct pvrdma_datapath *dp = req->wq->dp;

	spin_lock(&dp->stranger_lock);
	dp->stranger = req->work.ud.dest;
	dp->has_stranger = true;
	spin_unlock(&dp->stranger_lock);
	pvrdma_pairings_call(dp);
	return pvrdma_wq_wait(req->wq, PVRDMA_WAIT_PEER);
}

/* Tells whether the aliases of another device can be trusted, and keeps them fresh. */
static bool pvrdma_peer_is_fresh(struct pvrdma_datapath *dp, struct pvrdma_peer *peer)
{
	unsigned long age = jiffies - READ_ONCE(peer->heard);

	if (age > PVRDMA_ANSWER_LIFETIME / 2 && !READ_ONCE(peer->wanted)) {
		WRITE_ONCE(peer->wanted, true);
		pvrdma_pairings_call(dp);
	}
	return (peer->state == PVRDMA_PEER_LIVE || peer->state == PVRDMA_PEER_NATIVE) &&
	       (age <= PVRDMA_ANSWER_LIFETIME || READ_ONCE(peer->silent));
}

/* Turns a datagram's destination QP from a name into a number. */
enum pvrdma_verdict pvrdma_datagram_translate(struct pvrdma_req *req)
{
	const struct pvrdma_dest *dest = &req->work.ud.dest;
	struct pvrdma_datapath *dp = req->wq->dp;
	struct pvrdma_peer *peer;

	if (!pvrdma_translates(dp))
		return PVRDMA_POST;
	peer = pvrdma_peer_find(dp, &dest->sgid, &dest->dgid);
	if (!peer)
		return pvrdma_members_cover(&dp->host, &dest->dgid) &&
		       !pvrdma_gid_is_granted(dp, &dest->dgid) ? pvrdma_stranger_await(req) :
								 PVRDMA_POST;
	if (peer != dp->self && !pvrdma_peer_is_fresh(dp, peer))
		return pvrdma_wq_wait(req->wq, PVRDMA_WAIT_PEER);
	req->work.ud.qpn = pvrdma_alias_qpn(peer->aliases, PVRDMA_TO_NUMBER, req->work.ud.qpn);
	return PVRDMA_POST;
}

/* Returns the name of the QP that has sent a datagram. */
u32 pvrdma_datagram_source(struct pvrdma_req *recv)
{
	const struct pvrdma_work *work = &recv->work;
	struct pvrdma_datapath *dp = recv->wq->dp;
	struct pvrdma_peer *peer;

	if (!pvrdma_translates(dp) || recv->qp->type != IB_QPT_UD)
		return work->recv.src_qp;
	peer = pvrdma_peer_find(dp, &work->recv.dgid, &work->recv.sgid);
	return pvrdma_alias_qpn(peer ? peer->aliases : NULL, PVRDMA_TO_NAME, work->recv.src_qp);
}
