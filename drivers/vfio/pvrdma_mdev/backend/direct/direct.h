/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The direct path: copying between two QPs of this module, from page to page.
 *
 * It is stacked on the verbs backend. The host QPs stay connected, and get every
 * request that is not sure to succeed. So errors, retries and timeouts have no second
 * implementation. A copy moves neither host PSN, and the two stay in step.
 */
#ifndef PVRDMA_DIRECT_H
#define PVRDMA_DIRECT_H

#include "backend/private.h"

/*
 * One end of a possible link: an RC QP.
 *
 * No verb takes a receive back from a host QP, so an end keeps its receives from INIT
 * on. It lends the host one for each message that its peer sends that way, and all of
 * them once it is clear that there will be no link.
 */
struct pvrdma_endpoint {
	struct pvrdma_hq *hq;
	struct rcu_head rcu;
	bool has_srq;

	/* Under the port's link_lock. */
	struct list_head link;
	bool unlinkable;		/* until the next reset */
	bool has_path, has_sq_psn;
	struct pvrdma_dest dest;
	u32 dest_qpn, rq_psn, sq_psn;
	enum ib_mtu mtu;
	u32 early;			/* messages that it sent before it had a peer */

	/*
	 * The responder. The peer's thread holds @lock while it copies, and this end is
	 * alive for as long as @peer names that thread's. @peer changes under both locks.
	 */
	spinlock_t lock;
	struct pvrdma_endpoint __rcu *peer;
	bool open;			/* its host QP has reached RTR */
	bool keeps;
	bool serves_reads;
	bool armed;			/* a filled receive must make the queue ready */
	bool peer_waits;		/* for a receive */
	enum {
		PVRDMA_RING_UNREAD,
		PVRDMA_RING_ASKED,	/* the peer's next message has starved the queue */
		PVRDMA_RING_READ,	/* and the guest's ring had no receive for it */
	} ring;
	int access;
	u32 to_lend;			/* receives to lend as soon as there are some */
	struct list_head kept;
	struct list_head filled;

	/* The requester, under its channel's lock. */
	struct list_head queue;
	u32 copied;			/* of the oldest in @queue */
	unsigned long asked;		/* when it had the peer's ring read */
	bool yielded;			/* it goes on in the next turn */
	bool behind_keys;		/* the host has a key operation of ours */
	bool reads;			/* it may have a read outstanding */
	bool waits;			/* for a receive, without end */
};

/* link.c */
void pvrdma_ep_lend(struct pvrdma_endpoint *ep);
void pvrdma_ep_unlink(struct pvrdma_endpoint *ep, enum pvrdma_reason reason);
bool pvrdma_ep_send_early(struct pvrdma_endpoint *ep);
int pvrdma_ep_modify(struct pvrdma_hq *hq, struct ib_qp_attr *attr, int mask,
		     const struct pvrdma_dest *dest);
void pvrdma_ep_reset(struct pvrdma_endpoint *ep);

#endif /* PVRDMA_DIRECT_H */
