// SPDX-License-Identifier: GPL-2.0
/*
 * Draining the send queues of a pairing, so that each request takes effect exactly once.
 *
 * Posting the outstanding requests again after a move would repeat those that have run. Waiting
 * for all of them would hang on a message that finds no receive. So a QP is quiet when it has no
 * outstanding send, or when the responder confirms that its oldest one is blocked. RC runs
 * requests in order, so none of the later ones has run either.
 *
 * A send is blocked if the responder's QP is not connected. A message is also blocked if the
 * responder has received only the messages before it, and has no receive. The responder then
 * holds new receives back. A blocked write with immediate data may have placed bytes, which its
 * second run places again.
 */
#include <linux/bitfield.h>
#include <linux/module.h>

#include "control/pairing.h"

static unsigned int drain_timeout_ms = 2000;
module_param(drain_timeout_ms, uint, 0644);
MODULE_PARM_DESC(drain_timeout_ms,
		 "How long a stop waits for connections that make no progress (default: 2000)");

/* A drain that keeps making progress still ends after this many times drain_timeout_ms. */
#define PVRDMA_DRAIN_EXTENSIONS	10

unsigned int pvrdma_drain_timeout(void)
{
	return READ_ONCE(drain_timeout_ms);
}

/* Gives a drain more time, because a send has ended or the peer has begun to take part. */
void pvrdma_drain_extend(struct pvrdma_pairing *p)
{
	u64 ms = pvrdma_drain_timeout();

	p->deadline = min(ktime_add_ms(ktime_get(), ms),
			  ktime_add_ms(p->drain_began, ms * PVRDMA_DRAIN_EXTENSIONS));
}

/* QP1 is rewound, and a QP in RESET or ERR has nothing to carry over. */
static bool pvrdma_qp_drains(const struct pvrdma_qp *qp)
{
	return qp->type != IB_QPT_GSI && qp->state != IB_QPS_RESET && qp->state != IB_QPS_ERR;
}

void pvrdma_drain_begin(struct pvrdma_dev *dev, struct pvrdma_pairing *p)
{
	struct pvrdma_qp *qp;

	p->outstanding = U32_MAX;
	pvrdma_for_each_paired(qp, p) {
		if (qp->state == IB_QPS_SQD || qp->state == IB_QPS_SQE)
			pvrdma_qp_lose(qp, "state");
		if (pvrdma_qp_drains(qp) && !READ_ONCE(qp->hold))
			pvrdma_qp_set_hold(qp, PVRDMA_HOLD_FROZEN);
	}
}

/* Marks the QPs whose sends have all ended as quiet. Returns whether every QP is quiet. */
bool pvrdma_drain_step(struct pvrdma_dev *dev, struct pvrdma_pairing *p)
{
	struct pvrdma_lane *lane;
	struct pvrdma_qp *qp;
	u32 outstanding = 0;

	pvrdma_for_each_paired(qp, p) {
		if (READ_ONCE(qp->hold) != PVRDMA_HOLD_FROZEN)
			continue;
		lane = pvrdma_obj_lane(&qp->obj);
		pvrdma_lane_lock(lane);
		if (qp->hold == PVRDMA_HOLD_FROZEN && !list_empty(&qp->sq.active))
			outstanding += pvrdma_ring_wrap(&qp->sq.ring,
							qp->sq.ring.index - qp->sq.head) ?: 1;
		else if (qp->hold == PVRDMA_HOLD_FROZEN)
			pvrdma_qp_hold(qp, PVRDMA_HOLD_QUIET);
		pvrdma_lane_unlock(lane);
	}
	if (outstanding < p->outstanding && p->outstanding != U32_MAX)
		pvrdma_drain_extend(p);
	p->outstanding = outstanding;
	return !outstanding;
}

static u64 __pvrdma_drain_question(struct pvrdma_qp *qp)
{
	struct pvrdma_req *req;

	if (qp->hold != PVRDMA_HOLD_FROZEN || !qp->peer || list_empty(&qp->sq.active))
		return 0;
	/* A change of a key takes effect here and not at the responder, so it may have run. */
	list_for_each_entry(req, &qp->sq.active, link)
		if (req->refused || req->work.opcode == IB_WR_REG_MR ||
		    req->work.opcode == IB_WR_LOCAL_INV)
			return 0;
	req = list_first_entry(&qp->sq.active, struct pvrdma_req, link);
	return FIELD_PREP(PVRDMA_BLOCKED_NAME, qp->attrs.dest_qpn) |
	       FIELD_PREP(PVRDMA_BLOCKED_HANDLE, qp->obj.handle) |
	       FIELD_PREP(PVRDMA_BLOCKED_MESSAGE, req->is_message) |
	       (qp->messages_sent & PVRDMA_BLOCKED_COUNT);
}

/* Returns the entry that asks whether a QP's oldest send is blocked, or 0 if there is none. */
u64 pvrdma_drain_question(struct pvrdma_qp *qp)
{
	struct pvrdma_lane *lane = pvrdma_obj_lane(&qp->obj);
	u64 entry;

	if (READ_ONCE(qp->hold) != PVRDMA_HOLD_FROZEN)
		return 0;
	pvrdma_lane_lock(lane);
	entry = __pvrdma_drain_question(qp);
	pvrdma_lane_unlock(lane);
	return entry;
}

/*
 * Answers a peer's @entry, which is unchecked. While @p drains, no QP becomes connected to that
 * peer, so the answer stays true.
 */
bool pvrdma_drain_confirm(struct pvrdma_dev *dev, struct pvrdma_pairing *p, u64 entry)
{
	u32 number = pvrdma_alias_qpn(dev->dp.host.aliases, PVRDMA_TO_NUMBER,
				      FIELD_GET(PVRDMA_BLOCKED_NAME, entry));
	struct pvrdma_qp *qp = xa_load(&dev->qps_by_number, number);
	bool blocked;

	if (!qp || (p->peer.state != PVRDMA_PEER_DRAINING && p->peer.state != PVRDMA_PEER_QUIET))
		return false;
	pvrdma_lane_lock(pvrdma_obj_lane(&qp->obj));
	if (qp->peer != &p->peer || qp->state == IB_QPS_ERR)
		blocked = qp->state <= IB_QPS_INIT;
	else if (qp->hold == PVRDMA_HOLD_SHELVED)
		blocked = true;
	else
		blocked = (entry & PVRDMA_BLOCKED_MESSAGE) &&
			  !((entry ^ qp->messages_received) & PVRDMA_BLOCKED_COUNT) &&
			  pvrdma_qp_runs_dry(qp);
	pvrdma_lane_unlock(pvrdma_obj_lane(&qp->obj));
	return blocked;
}

/* Acts on an @entry, unchecked, that the peer has confirmed. Returns whether a QP became quiet. */
bool pvrdma_drain_accept(struct pvrdma_dev *dev, struct pvrdma_pairing *p, u64 entry)
{
	struct pvrdma_qp *qp = xa_load(pvrdma_objects(dev, PVRDMA_QP),
				       FIELD_GET(PVRDMA_BLOCKED_HANDLE, entry));
	bool current_entry;

	if (!qp || !entry || qp->peer != &p->peer)
		return false;
	pvrdma_lane_lock(pvrdma_obj_lane(&qp->obj));
	current_entry = __pvrdma_drain_question(qp) == entry;
	if (current_entry)
		pvrdma_qp_hold(qp, PVRDMA_HOLD_QUIET);
	pvrdma_lane_unlock(pvrdma_obj_lane(&qp->obj));
	return current_entry;
}

/* Shelves the quiet QPs. The others fail, for the reason @cause. */
void pvrdma_drain_end(struct pvrdma_dev *dev, struct pvrdma_pairing *p, const char *cause)
{
	struct pvrdma_qp *qp;

	pvrdma_for_each_paired(qp, p) {
		if (READ_ONCE(qp->hold) == PVRDMA_HOLD_FROZEN)
			pvrdma_qp_lose(qp, cause);
		else if (READ_ONCE(qp->hold) == PVRDMA_HOLD_QUIET)
			pvrdma_qp_shelve_begin(qp);
		cond_resched();
	}
	pvrdma_for_each_paired(qp, p) {
		if (READ_ONCE(qp->hold) == PVRDMA_HOLD_QUIET && !pvrdma_qp_shelve_end(qp))
			pvrdma_qp_lose(qp, "host");
		cond_resched();
	}
	p->outstanding = 0;
}
