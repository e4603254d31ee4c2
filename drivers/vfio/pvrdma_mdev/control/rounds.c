// SPDX-License-Identifier: GPL-2.0
/*
 * Running all pairings of a device. The command thread does so in its rounds, and the VMM's thread
 * during a hard stop.
 */
#include <linux/delay.h>
#include <linux/hash.h>
#include <linux/random.h>
#include <linux/sched/signal.h>

#include "control/pairing.h"

/* How often a drain looks at the send queues, and a shelved QP for its source address. */
#define PVRDMA_LOOK_US	1000
#define PVRDMA_ROUND_MS	100

/* Makes the pairing that a datagram waits for. */
static void pvrdma_stranger_greet(struct pvrdma_dev *dev)
{
	struct pvrdma_datapath *dp = &dev->dp;
	struct pvrdma_pairing *p = NULL;
	struct pvrdma_dest dest;
	bool has_stranger;

	spin_lock(&dp->stranger_lock);
	dest = dp->stranger;
	has_stranger = dp->has_stranger;
	dp->has_stranger = false;
	spin_unlock(&dp->stranger_lock);
	if (has_stranger && dev->running)
		p = pvrdma_pairing_get(dev, &dest.sgid, &dest.dgid);
	if (!IS_ERR_OR_NULL(p) && p != &dev->self)
		pvrdma_pairing_ask(p);
}

/* Does the pending work of all pairings. Returns the time of the next work, or KTIME_MAX. */
ktime_t pvrdma_pairings_run(struct pvrdma_dev *dev)
{
	ktime_t due = KTIME_MAX, soon = ktime_add_us(ktime_get(), PVRDMA_LOOK_US);
	struct pvrdma_pairing *p;
	LIST_HEAD(round);

	lockdep_assert_held(&dev->cmd_lock);
	if (dev->running && dev->pause != PVRDMA_PAUSE_HARD) {
		if (!pvrdma_self_resume(dev))
			due = soon;
		if (pvrdma_sources_may_go(dev))
			return soon;
	}
	pvrdma_letters_handle(dev);
	pvrdma_stranger_greet(dev);
	if (!dev->running || dev->dp.stopped)
		return KTIME_MAX;

	/* A pairing can move to the list's end while it runs. */
	list_splice_init(&dev->pairings, &round);
	while ((p = list_first_entry_or_null(&round, struct pvrdma_pairing, link))) {
		list_move_tail(&p->link, &dev->pairings);
		pvrdma_pairing_run(dev, p);
		if (pvrdma_pairing_polls(dev, p) && ktime_get() >= p->due)
			pvrdma_pairing_poll(dev, p);
		if (pvrdma_pairing_polls(dev, p))
			due = min3(due, p->deadline, p->peer.state == PVRDMA_PEER_DRAINING ?
						     min(soon, p->due) : p->due);
		/* Commands and the VMM may be waiting for the lock. */
		if (ktime_ms_delta(ktime_get(), soon) > PVRDMA_ROUND_MS && !list_empty(&round)) {
			list_splice(&round, &dev->pairings);
			return 0;
		}
		cond_resched();
	}
	return due;
}

/*
 * Shelves every connection that can be shelved. This thread answers the peers meanwhile, so
 * guests that stop together do not wait for each other.
 */
void pvrdma_pairings_stop(struct pvrdma_dev *dev)
{
	struct pvrdma_pairing *p;
	bool done;

	pvrdma_pairings_hasten(dev);
	pvrdma_self_drain(dev);
	for (;;) {
		done = pvrdma_pairings_run(dev) == KTIME_MAX;
		if ((pvrdma_self_is_quiet(dev) && done) || fatal_signal_pending(current))
			break;
		usleep_range(PVRDMA_LOOK_US / 10, PVRDMA_LOOK_US / 2);
	}
	pvrdma_self_shelve(dev);
	list_for_each_entry(p, &dev->pairings, link) {
		struct pvrdma_qp *qp;

		p->offered = false;
		if (p->peer.state == PVRDMA_PEER_SHELVED) {
			/* The peer may not have heard yet that we are quiet. */
			if (p->asked)
				pvrdma_pairing_poll(dev, p);
			continue;
		}
		pvrdma_for_each_paired(qp, p)
			pvrdma_qp_lose(qp, pvrdma_qp_peril(qp) ?: "silent");
	}
}

/* Begins a new generation, at activation and after a hard stop or a load. */
void pvrdma_pairings_start(struct pvrdma_dev *dev)
{
	struct pvrdma_pairing *p;

	dev->generation = get_random_u64() ?: 1;
	if (dev->self.peer.state == PVRDMA_PEER_SHELVED)
		dev->self.psn_offset = hash_64(dev->generation, 24);
	list_for_each_entry(p, &dev->pairings, link)
		pvrdma_pairing_resume(p);
	pvrdma_pairings_call(&dev->dp);
}
