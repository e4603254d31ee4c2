/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The direct path: copying between two RC QPs of this module, from page to page.
 *
 * The direct backend is stacked on the verbs backend. The host QPs stay connected, and get
 * every request that is not sure to succeed. So errors, retries and timeouts need no second
 * implementation. A copy advances the PSN of neither host QP, so the two QPs stay in step.
 */
#ifndef PVRDMA_DIRECT_H
#define PVRDMA_DIRECT_H

#include "backend/private.h"

/*
 * The receives of a QP, or of an SRQ and all its QPs; see receives.c. @lock also guards the
 * responder's state of those QPs, and a peer's thread holds it while it copies.
 */
struct pvrdma_receives {
	struct pvrdma_hq *hq;		/* the QP or SRQ that they were posted to */
	struct rcu_head rcu;
	spinlock_t lock;		/* guards the rest */
	bool keeps;			/* new receives join @kept */
	bool armed;			/* a filled receive must make the queue ready */
	u32 to_lend;			/* receives to lend as soon as there are some */
	u32 stranded;			/* receives lent for messages that may never come */
	struct list_head kept;
	struct list_head filled;
	struct list_head waiters;	/* endpoints whose peers wait for a receive */
};

/* An endpoint is an RC QP that has a link, or may get one. */
struct pvrdma_endpoint {
	struct pvrdma_hq *hq;
	struct rcu_head rcu;
	struct pvrdma_receives *rq;	/* @own_rq, or the receives of the QP's SRQ */

	/* Under the port's link_lock. */
	struct list_head link;
	bool unlinkable;		/* no link can be made until the next reset */
	bool has_path, has_sq_psn;
	struct pvrdma_dest dest;
	u32 dest_qpn, rq_psn, sq_psn;
	enum ib_mtu mtu;
	u32 early;			/* the number of messages sent before there was a peer */
	bool early_keys;		/* a request of that time needs the peer's PD published */
	enum {
		PVRDMA_PLACE_REMOTE,	/* the peer is not a guest's QP on this port */
		PVRDMA_PLACE_LOCAL,
		PVRDMA_PLACE_DENIED,	/* it is local, but a setting forbids the link */
	} place;

	/*
	 * The responder's state, under the lock of @rq. This endpoint stays alive for as long as
	 * @peer points to the lock holder's endpoint. @peer changes under the link_lock too.
	 */
	struct pvrdma_endpoint __rcu *peer;
	bool open;			/* the host QP has reached RTR, and copies may arrive */
	bool serves_reads;
	enum {
		PVRDMA_RING_UNREAD,
		PVRDMA_RING_ASKED,	/* the peer's next message has asked for a ring read */
		PVRDMA_RING_READ,	/* the ring was read, and had no receive for it */
	} ring;
	int access;
	u32 unreaped;			/* messages that fell back and are still due in the SRQ */
	struct pvrdma_work *filling;	/* the receive of a message that is partly copied */
	struct list_head waiter;
	struct pvrdma_receives own_rq;

	/* The requester's state, under its poll group's lock. */
	struct list_head queue;
	u32 copied;			/* the bytes copied so far of the oldest work in @queue */
	unsigned long asked;		/* jiffies when it asked for the peer's ring to be read */
	/* The host device has a send of this QP that changes a key. */
	bool behind_keys;
	bool reads;			/* the QP is allowed to issue RDMA reads and atomics */
	/* A message waits for a receive without limit (RNR retry). */
	bool waits;
};

static inline struct pvrdma_hpd *pvrdma_ep_hpd(const struct pvrdma_endpoint *ep)
{
	return to_verbs(ep->hq)->hpd;
}

static inline bool pvrdma_work_is_atomic(const struct pvrdma_work *work)
{
	return work->opcode == IB_WR_ATOMIC_CMP_AND_SWP ||
	       work->opcode == IB_WR_ATOMIC_FETCH_AND_ADD;
}

/* Tells whether a request sends nothing to the peer. */
static inline bool pvrdma_work_is_local(const struct pvrdma_work *work)
{
	return work->opcode == IB_WR_REG_MR || work->opcode == IB_WR_LOCAL_INV;
}

/* post.c */
void pvrdma_direct_post_send(struct pvrdma_hq *hq, struct list_head *works,
			     struct pvrdma_batch *batch);
void pvrdma_direct_run(struct pvrdma_hq *hq, struct pvrdma_batch *batch);

/* link.c */
void pvrdma_ep_unlink(struct pvrdma_endpoint *ep, enum pvrdma_reason reason);
void pvrdma_ep_fail(struct pvrdma_endpoint *ep);
void pvrdma_ep_publish_peer(struct pvrdma_endpoint *ep);
bool pvrdma_ep_send_early(struct pvrdma_endpoint *ep, const struct pvrdma_work *work);
int pvrdma_ep_modify(struct pvrdma_hq *hq, struct ib_qp_attr *attr, int mask,
		     const struct pvrdma_dest *dest);
void pvrdma_ep_reset(struct pvrdma_endpoint *ep);

/* receives.c */
void pvrdma_receives_init(struct pvrdma_receives *rq, struct pvrdma_hq *hq);
void pvrdma_receives_reset(struct pvrdma_receives *rq);
void pvrdma_receives_lend(struct pvrdma_receives *rq);
void pvrdma_receives_lend_and_unlock(struct pvrdma_receives *rq) __releases(&rq->lock);
void pvrdma_receives_wake(struct pvrdma_receives *rq, struct pvrdma_batch *batch);
void pvrdma_receives_post(struct pvrdma_receives *rq, struct list_head *works,
			  struct pvrdma_batch *batch);
void pvrdma_receives_ring_read(struct pvrdma_receives *rq, struct pvrdma_batch *batch);
bool pvrdma_receives_arm(struct pvrdma_receives *rq);
void pvrdma_ep_expect(struct pvrdma_endpoint *ep, u32 messages);
void pvrdma_ep_put_back(struct pvrdma_endpoint *ep);
void pvrdma_ep_fill(struct pvrdma_endpoint *ep, const struct pvrdma_work *send,
		    struct pvrdma_batch *batch);

/* publish.c */
bool pvrdma_direct_key_op(const struct pvrdma_work *work);
bool pvrdma_direct_invalidate(struct pvrdma_hpd *hpd, u32 key);
bool pvrdma_work_needs_publishing(const struct pvrdma_work *work, struct pvrdma_port *port,
				  const struct pvrdma_hpd *hpd);

/* copy.c */
int pvrdma_direct_copy(struct pvrdma_hpd *ours, struct pvrdma_work *work,
		       struct pvrdma_hpd *theirs, struct pvrdma_work *recv, u32 offset, u32 count);
int pvrdma_direct_atomic(struct pvrdma_hpd *ours, struct pvrdma_work *work,
			 struct pvrdma_hpd *theirs);

#endif /* PVRDMA_DIRECT_H */
