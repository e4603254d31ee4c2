// SPDX-License-Identifier: GPL-2.0
/*
 * The set of a device's pairings: finding, making and freeing them.
 */
#include "control/pairing.h"

/* Makes a table for a peer's aliases, which counts against max_queue_bytes. Returns it or NULL. */
struct pvrdma_aliases *pvrdma_table_alloc(struct pvrdma_dev *dev, u32 count)
{
	struct pvrdma_aliases *table;

	if (pvrdma_host_reserve(&dev->dp.host, pvrdma_aliases_bytes(count)))
		return NULL;
	table = pvrdma_aliases_alloc(count);
	if (!table)
		pvrdma_host_unreserve(&dev->dp.host, pvrdma_aliases_bytes(count));
	return table;
}

void pvrdma_table_free(struct pvrdma_dev *dev, struct pvrdma_aliases *table)
{
	if (table)
		pvrdma_host_unreserve(&dev->dp.host, pvrdma_aliases_bytes(table->count));
	kvfree(table);
}

/* Replaces a pairing's aliases, and frees the old ones. */
void pvrdma_pairing_set_aliases(struct pvrdma_dev *dev, struct pvrdma_pairing *p,
				struct pvrdma_aliases *table)
{
	pvrdma_lanes_lock(&dev->dp);
	swap(p->peer.aliases, table);
	if (p == &dev->self)
		dev->dp.host.aliases = p->peer.aliases;
	pvrdma_lanes_unlock(&dev->dp);
	pvrdma_table_free(dev, table);
}

void pvrdma_pairing_set_state(struct pvrdma_dev *dev, struct pvrdma_pairing *p,
			      enum pvrdma_peer_state state)
{
	if (state == p->peer.state)
		return;
	trace_pvrdma_group_state(dev->dp.obs.id, p->peer.state, state, p->peer.theirs.raw);
	pvrdma_lanes_lock(&dev->dp);
	p->peer.state = state;
	pvrdma_lanes_unlock(&dev->dp);
}

static void pvrdma_pairing_free(struct pvrdma_dev *dev, struct pvrdma_pairing *p)
{
	pvrdma_lanes_lock(&dev->dp);
	hash_del(&p->peer.hash);
	pvrdma_lanes_unlock(&dev->dp);
	list_del(&p->link);
	dev->nr_pairings--;
	pvrdma_dec(&dev->dp.obs, pairings);
	pvrdma_table_free(dev, p->peer.aliases);
	pvrdma_table_free(dev, p->incoming);
	kfree(p);
}

/* Frees the pairing without QPs that was answered longest ago. Returns false if there is none. */
static bool pvrdma_pairings_evict(struct pvrdma_dev *dev)
{
	struct pvrdma_pairing *p;

	list_for_each_entry(p, &dev->pairings, link) {
		if (list_empty(&p->qps)) {
			pvrdma_pairing_free(dev, p);
			return true;
		}
	}
	return false;
}

struct pvrdma_pairing *pvrdma_pairing_find(struct pvrdma_dev *dev, const union ib_gid *ours,
					   const union ib_gid *theirs)
{
	struct pvrdma_peer *peer = pvrdma_peer_find(&dev->dp, ours, theirs);

	return peer ? container_of(peer, struct pvrdma_pairing, peer) : NULL;
}

/*
 * Finds or makes the pairing of two addresses. Returns NULL if @theirs cannot be a member's
 * address, or an error pointer.
 */
struct pvrdma_pairing *pvrdma_pairing_get(struct pvrdma_dev *dev, const union ib_gid *ours,
					  const union ib_gid *theirs)
{
	struct pvrdma_pairing *p = pvrdma_pairing_find(dev, ours, theirs);
	struct pvrdma_datapath *dp = &dev->dp;

	if (p || !pvrdma_members_cover(&dp->host, theirs) || pvrdma_gid_is_granted(dp, theirs))
		return p;
	if (dev->nr_pairings == PVRDMA_MAX_PAIRINGS && !pvrdma_pairings_evict(dev)) {
		pvrdma_log(&dp->obs, "the guest already has connections to %u members\n",
			   PVRDMA_MAX_PAIRINGS);
		return pvrdma_refuse(&dp->obs, over_limit, ERR_PTR(-EDQUOT));
	}
	p = kzalloc(sizeof(*p), GFP_KERNEL_ACCOUNT);
	if (!p)
		return ERR_PTR(-ENOMEM);
	p->peer.ours = *ours;
	p->peer.theirs = *theirs;
	p->peer.heard = jiffies - MAX_JIFFY_OFFSET;
	p->deadline = KTIME_MAX;
	INIT_LIST_HEAD(&p->qps);
	list_add_tail(&p->link, &dev->pairings);
	dev->nr_pairings++;
	pvrdma_inc(&dp->obs, pairings);
	pvrdma_lanes_lock(dp);
	pvrdma_peer_add(dp, &p->peer);
	pvrdma_lanes_unlock(dp);
	return p;
}

/* Frees all pairings of a device that has no QP. */
void pvrdma_pairings_clear(struct pvrdma_dev *dev)
{
	struct pvrdma_letter *letter;

	while (pvrdma_pairings_evict(dev))
		cond_resched();
	while ((letter = pvrdma_letter_take(&dev->dp.host)))
		kfree(letter);
	pvrdma_pairing_set_aliases(dev, &dev->self, NULL);
	pvrdma_pairing_set_state(dev, &dev->self, PVRDMA_PEER_LIVE);
	dev->self.psn_offset = 0;
}

void pvrdma_pairings_init(struct pvrdma_dev *dev)
{
	INIT_LIST_HEAD(&dev->pairings);
	INIT_LIST_HEAD(&dev->self.qps);
	dev->self.peer.state = PVRDMA_PEER_LIVE;
	if (dev->announce)
		dev->dp.self = &dev->self.peer;
}
