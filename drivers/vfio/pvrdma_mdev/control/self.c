// SPDX-License-Identifier: GPL-2.0
/*
 * The device's pairing with itself. It has the connections within the guest, and every QP that
 * belongs to no other pairing: UD QPs, QPs that are not connected, and those with a native peer.
 * Both ends are here, so it needs no messages, and is only LIVE, DRAINING or SHELVED.
 */
#include "control/pairing.h"

void pvrdma_self_drain(struct pvrdma_dev *dev)
{
	struct pvrdma_pairing *self = &dev->self;
	struct pvrdma_qp *qp;

	pvrdma_for_each_paired(qp, self)
		if (pvrdma_qp_peril(qp))
			pvrdma_qp_lose(qp, pvrdma_qp_peril(qp));
	pvrdma_pairing_set_state(dev, self, PVRDMA_PEER_DRAINING);
	self->drain_began = ktime_get();
	pvrdma_drain_extend(self);
	pvrdma_drain_begin(dev, self);
}

/* Tells whether the drain is over, because every QP is quiet or the time is up. */
bool pvrdma_self_is_quiet(struct pvrdma_dev *dev)
{
	struct pvrdma_pairing *self = &dev->self;
	struct pvrdma_qp *qp;
	u64 entry;

	pvrdma_for_each_paired(qp, self) {
		entry = pvrdma_drain_question(qp);
		if (entry && pvrdma_drain_confirm(dev, self, entry))
			pvrdma_drain_accept(dev, self, entry);
	}
	return pvrdma_drain_step(dev, self) || ktime_get() >= self->deadline;
}

void pvrdma_self_shelve(struct pvrdma_dev *dev)
{
	pvrdma_drain_end(dev, &dev->self, "busy");
	pvrdma_pairing_set_state(dev, &dev->self, PVRDMA_PEER_SHELVED);
}

/*
 * Connects the shelved QPs, and lets them send once all are connected. Returns false if some
 * still wait for their source address.
 */
bool pvrdma_self_resume(struct pvrdma_dev *dev)
{
	struct pvrdma_pairing *self = &dev->self;
	bool complete = true;
	struct pvrdma_qp *qp;

	if (self->peer.state == PVRDMA_PEER_LIVE)
		return true;
	pvrdma_for_each_paired(qp, self) {
		if (READ_ONCE(qp->hold) != PVRDMA_HOLD_SHELVED)
			continue;
		if (qp->has_path && pvrdma_source_is_due(dev, &qp->dest.sgid))
			complete = false;
		else
			pvrdma_qp_connect(qp);
		cond_resched();
	}
	pvrdma_for_each_paired(qp, self) {
		if (READ_ONCE(qp->hold) == PVRDMA_HOLD_FROZEN && (complete || !qp->peer)) {
			pvrdma_qp_set_hold(qp, PVRDMA_HOLD_NONE);
			qp->untried = 0;
		}
	}
	if (complete)
		pvrdma_pairing_set_state(dev, self, PVRDMA_PEER_LIVE);
	return complete;
}
