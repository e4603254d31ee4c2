/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The direct path: copying between two QPs of this module, from page to page.
 *
 * The direct backend is stacked on the verbs backend. The host QPs stay connected, and get
 * every request that is not sure to succeed. So errors, retries and timeouts need no second
 * implementation. A copy advances the PSN of neither host QP, so the two QPs stay in step.
 */
#ifndef PVRDMA_DIRECT_H
#define PVRDMA_DIRECT_H

#include "backend/private.h"

/*
 * An endpoint is an RC QP that has a link, or may get one.
 *
 * No verb takes a receive back from a host QP, so an endpoint keeps its receives from INIT on
 * instead of posting them. It lends (posts) one receive to the host QP for each message that
 * its peer sends through the host device. It lends all receives once it is clear that there
 * will be no link.
 */
struct pvrdma_endpoint {
	struct pvrdma_hq *hq;
	struct rcu_head rcu;
	bool has_srq;

	/* Under the port's link_lock. */
	struct list_head link;
	bool unlinkable;		/* no link can be made until the next reset */
	bool has_path, has_sq_psn;
	struct pvrdma_dest dest;
	u32 dest_qpn, rq_psn, sq_psn;
	enum ib_mtu mtu;
	u32 early;			/* the number of messages sent before there was a peer */

	/*
	 * The responder's state. The peer's thread holds @lock while it copies, and this
	 * endpoint stays alive for as long as @peer points to that thread's endpoint. @peer
	 * changes under both @lock and the port's link_lock.
	 */
	spinlock_t lock;
	struct pvrdma_endpoint __rcu *peer;
	bool open;			/* the host QP has reached RTR, and copies may arrive */
	bool keeps;
	bool serves_reads;
	bool armed;			/* a filled receive must make the queue ready */
	bool peer_waits;		/* the peer is waiting for a receive */
	enum {
		PVRDMA_RING_UNREAD,
		PVRDMA_RING_ASKED,	/* the peer's next message has asked for a ring read */
		PVRDMA_RING_READ,	/* the ring was read, and had no receive for it */
	} ring;
	int access;
	u32 to_lend;			/* receives to lend as soon as there are some */
	struct list_head kept;
	struct list_head filled;

	/* The requester's state, under its poll group's lock. */
	struct list_head queue;
	u32 copied;			/* the bytes copied so far of the oldest work in @queue */
	unsigned long asked;		/* jiffies when it asked for the peer's ring to be read */
	bool yielded;			/* the copying continues in the next batch */
	/* The host device has a send of this QP that changes a key. */
	bool behind_keys;
	bool reads;			/* the QP is allowed to issue RDMA reads */
	/* A message waits for a receive without limit (RNR retry). */
	bool waits;
};

/* link.c */
void pvrdma_ep_lend(struct pvrdma_endpoint *ep);
void pvrdma_ep_unlink(struct pvrdma_endpoint *ep, enum pvrdma_reason reason);
bool pvrdma_ep_send_early(struct pvrdma_endpoint *ep);
int pvrdma_ep_modify(struct pvrdma_hq *hq, struct ib_qp_attr *attr, int mask,
		     const struct pvrdma_dest *dest);
void pvrdma_ep_reset(struct pvrdma_endpoint *ep);

#endif /* PVRDMA_DIRECT_H */
