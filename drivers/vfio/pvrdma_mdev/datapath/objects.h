/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The guest's objects.
 *
 * The control path creates and destroys them. An object is complete before it enters
 * its table, and leaves it before it is taken apart. Both steps hold every lane's lock,
 * so a pass counts no references. Fields belong to the object's lane unless marked.
 */
#ifndef PVRDMA_OBJECTS_H
#define PVRDMA_OBJECTS_H

#include "backend/backend.h"
#include "datapath/policy.h"

enum pvrdma_type {
	PVRDMA_PD,
	PVRDMA_CQ,
	PVRDMA_QP,
	PVRDMA_SRQ,
	PVRDMA_MR,
	PVRDMA_UC,
	PVRDMA_NUM_TYPES,
};

/* A guest ring. @index is our end of it, and is never read back from the guest. */
struct pvrdma_ring {
	struct pvrdma_ring_state *state;
	void *entries;
	u32 size;
	u32 stride;
	u32 index;
};

/* The asynchronous events of one subject that wait for room in the ring; see event.c. */
struct pvrdma_pending {
	struct list_head link;
	u32 events;			/* a bit for each; @link is valid while there is one */
	u32 info;
};

/* The start of every object. */
struct pvrdma_obj {
	u32 handle;
	u32 users;			/* objects built on it; under the command lock */
	struct pvrdma_ctx *ctx;
	struct pvrdma_ctx_lane *ctx_lane;	/* of a QP, CQ or SRQ */
	struct rdma_cgroup *cgroup;
	struct pvrdma_pending pending;	/* under the events' lock */
};

/* The queues of one direction in a share, by how recently they were used. */
struct pvrdma_scan {
	struct list_head hot;
	struct list_head cold;
	u32 nr_cold;
};

/* The part of a context that one lane serves. */
struct pvrdma_ctx_lane {
	struct pvrdma_lane *lane;
	struct pvrdma_ctx *ctx;
	struct pvrdma_scan sqs, rqs;
	struct list_head cqs;
	struct list_head polled;	/* in its lane's list, or empty */
	u64 last_active;
	u64 last_cold;			/* when cold queues last had a turn */
	u32 cold_quota;			/* how many have one in this pass */
	struct pvrdma_rate rate;
	bool quiesced;			/* idle, and owes no notification */
} ____cacheline_aligned;

/* A user context, or the guest's kernel. Its handle is its UAR page. Every lane may use it. */
struct pvrdma_ctx {
	struct pvrdma_obj obj;
	bool untracked;			/* stores to its page cause no exit; under track_lock */
	bool inlines;			/* it uses the inline flag; see inline.c */
	bool must_leave;		/* polling ends in the next pass */
	u32 warm_up;			/* requests to see before it may be polled */
	atomic_t exposed_qps;		/* QPs that would fail over a receive seen late */
	atomic_t unknown_cqs;		/* CQs that are not yet @known */
	struct pvrdma_ctx_lane lanes[];	/* one for each lane */
};

struct pvrdma_pd {
	struct pvrdma_obj obj;
	struct pvrdma_hpd *hpd;		/* NULL in a failed device */
};

/*
 * Whether an MR's key gives access. A user or DMA MR is VALID from its creation on. A
 * fast-registration MR moves as follows; fastreg.c gives the reasons.
 *
 *          registration          a peer's invalidation
 *          is built              that proves nothing        no registration is running
 *  INVALID -----------> VALID ---------------------> DOUBTED --------------> REVOKING
 *     ^                   |                           |   ^                   |    |
 *     |                   |                           |   |  a registration   |    | it failed
 *     |                   |                           |   |  is refused       |    v
 *     |                   |                           |   +-------------------|- UNREVOKED
 *     |                   v                           v                       v    |
 *     +-------------------+---------------------------+-----------------------+----+
 *                           a completion proves an invalidation
 *
 * The guest can destroy the MR in any state.
 */
enum pvrdma_mr_state {
	PVRDMA_MR_INVALID,
	PVRDMA_MR_DESTROYED,	/* the last request or deferred work that uses the MR frees it */
	PVRDMA_MR_VALID,	/* in this state and those below, the host may use the pages */
	PVRDMA_MR_DOUBTED,	/* the guest takes the MR for invalid, but it may not be */
	PVRDMA_MR_REVOKING,	/* deferred work is invalidating the MR */
	PVRDMA_MR_UNREVOKED,	/* that work has failed, so the next registration must */
};

/* Constant, but for a fast-registration MR, whose fields are under keys_lock. */
struct pvrdma_mr {
	struct pvrdma_obj obj;
	struct pvrdma_datapath *dp;
	struct pvrdma_pd *pd;
	struct pvrdma_hmr *hmr;		/* NULL in a failed device */
	u32 key;			/* the guest's */
	u32 access;
	u64 start;
	u64 length;
	u32 npages;
	u8 kind;
	enum pvrdma_mr_state state;
	bool loaded;			/* from a saved state, so no peer has its host key */

	/* Fast registration alone; see fastreg.c. */
	u32 old_key;			/* the key before the last registration */
	u32 registering;		/* registrations that have not ended */
	u32 invalidating;		/* invalidations likewise, the module's own among them */
	bool awaited;			/* a request waits in its ring for one of those */
	struct pvrdma_wq *registering_on;
	struct pvrdma_deferred deferred;
};

struct pvrdma_cq {
	struct pvrdma_obj obj;
	struct pvrdma_pins *pins;
	struct pvrdma_ring ring;
	u32 room;			/* free entries when we last looked */
	u32 withheld;			/* free ones that the guest may be moving */
	u32 withheld_until;		/* the index that its head must reach */
	struct pvrdma_notify notify;
	u64 created;
	struct list_head backlog;	/* completed requests that did not fit */
	struct list_head watched;
	struct list_head link;		/* in its share */
};

/* A WQE from the time it leaves its ring until its CQE is written. */
struct pvrdma_req {
	struct list_head link;
	struct list_head backlogged;	/* in its QP's list, while in a CQ's */
	struct pvrdma_wq *wq;
	struct pvrdma_qp *qp;		/* for an SRQ, known once it completes */
	u64 wr_id;

	struct_group(state,		/* zeroed for each WQE */
		struct pvrdma_mr *mr;	/* that it registers or invalidates */
		struct pvrdma_inline *payload;
		u32 region_refs;	/* a bit for each SGE that holds a region */
		u32 missing_refs;	/* and for each that still needs one */
		u32 src_qp;
		u8 opcode;
		u8 nr_sges;
		u8 wc_opcode;
		u8 wc_flags;
		u8 network;
		bool signaled;
		bool posted;		/* it counts in missing_cqe */
		bool done;
		bool refused;		/* its QP fails when its turn comes */
	);
	struct pvrdma_work work;
	/* The SGEs and holds of @work follow, and in an SRQ the guest's own SGEs. */
};

/*
 * What a work queue does with the entries of its ring. The state only moves to the right,
 * except where an arrow says otherwise.
 *
 *           QP is ready, or          QP fails, or a          tail is           guest
 *           SRQ has a QP             request is refused      impossible        is told
 *  STOPPED ---------------> RUNNING -------------> FLUSHING ---------> CORRUPT -------> BROKEN
 *                            |  ^                     |                  ^
 *                            |  +---- SQE to RTS -----+                  |
 *                            +------------- tail is impossible ----------+
 *
 * The reset of a QP, or the loss of an SRQ's host side, leads back to STOPPED.
 */
enum pvrdma_wq_state {
	PVRDMA_WQ_STOPPED,	/* the ring is not read */
	PVRDMA_WQ_RUNNING,	/* entries go to the backend */
	PVRDMA_WQ_FLUSHING,	/* entries complete as flushed */
	PVRDMA_WQ_CORRUPT,	/* the ring is read no more, and the next pass tells the guest */
	PVRDMA_WQ_BROKEN,	/* only entries from before the corruption are still taken */
};

/* What the oldest entry of a work queue is waiting for. */
enum pvrdma_wait {
	PVRDMA_WAIT_NONE,
	PVRDMA_WAIT_REQUEST,	/* a free request; only a send queue notes this */
	PVRDMA_WAIT_RECEIVES,	/* the full scan of receive rings whose number is @full_scan */
	PVRDMA_WAIT_MR,		/* the end of another request that changes its MR */
	PVRDMA_WAIT_MEMORY,	/* pins, or the regions that deferred work is making */
};

/* A send, receive or shared receive queue. */
struct pvrdma_wq {
	struct pvrdma_ring ring;
	u32 tail;			/* the guest's index, as last checked */
	enum pvrdma_wq_state state;
	enum pvrdma_wait wait;
	bool hot;			/* which list of its pvrdma_scan has it */
	bool rung;			/* a doorbell has named it; for a tracepoint */
	int full_scan;
	struct list_head scan;		/* in a pvrdma_scan of its share */
	u64 last_used;
	u64 last_message;		/* when a send last needed a receive */
	u64 short_since;		/* when its oldest entry first found no pins, or 0 */
	struct list_head pending;	/* in a run list of its lane */

	struct list_head inlines;	/* payloads of entries in the ring, in order */
	u32 nr_captured;		/* oldest entries that have theirs, if any */
	u32 nr_late;			/* oldest entries whose doorbells may have gone unseen */

	struct list_head free;
	struct list_head active;	/* in queue order */
	struct list_head restored;	/* saved receives that are yet to be posted again */
	u32 nr_free;
	u32 depth;
	u32 head;			/* the oldest entry whose request has not ended */

	/* A request that lacks regions. Deferred work owns it while @parked_err is -EINPROGRESS. */
	struct pvrdma_req *parked;
	struct pvrdma_deferred deferred;
	int parked_err;
	u64 next_try;

	struct pvrdma_datapath *dp;
	const struct pvrdma_wq_type *type;
	struct pvrdma_ctx_lane *ctx_lane;
	struct pvrdma_pd *pd;
	struct pvrdma_qp *qp;		/* NULL in an SRQ */
	enum pvrdma_object kind;
	u32 handle;
	u32 cq_id;
	u32 max_sge;
	u32 host_max_sge;
	void *reqs;
	u64 bytes;			/* what @reqs counts as queue memory */
};

struct pvrdma_srq {
	struct pvrdma_obj obj;
	struct pvrdma_pins *pins;
	struct pvrdma_wq wq;
	struct pvrdma_hq *hq;
	/* Under the command lock. The first QP decides the type, and starts the queue. */
	enum ib_qp_type type;
	u32 first_limit;		/* to arm once it has started */
};

/*
 * How far a QP has come in stopping. The guest sees only the QP's verbs state, which is ERR in
 * UNEXPLAINED, STUCK and HALTED.
 *
 *     +------- the guest has got an error or an event -------+
 *     v                                                      |
 *  NORMAL ---- the host flushes a request, unasked ----> UNEXPLAINED
 *     |  \
 *     |   +--- some sends can never complete ---> STUCK
 *     |                                             |
 *     +------- pvrdma_qp_stop() ---> HALTED <-------+
 *     |                                |
 *     v  a reset or destruction begins v
 *  RESETTING --- pvrdma_qp_stop() --> RESET_READY ---> NORMAL, in the verbs state RESET
 */
enum pvrdma_qp_phase {
	PVRDMA_QP_NORMAL,
	PVRDMA_QP_UNEXPLAINED,	/* the guest gets a fatal event, unless an error follows */
	PVRDMA_QP_STUCK,	/* the command thread must stop the QP */
	PVRDMA_QP_HALTED,	/* the host QP is in RESET, and has no request */
	PVRDMA_QP_RESETTING,	/* in this phase and the next, the QP gets no CQE or event */
	PVRDMA_QP_RESET_READY,	/* the host QP is halted too */
};

struct pvrdma_qp {
	struct pvrdma_obj obj;
	struct pvrdma_wq sq, rq;	/* no @rq with an SRQ */
	struct pvrdma_cq *send_cq, *recv_cq;
	struct list_head backlogged;
	struct pvrdma_srq *srq;
	struct pvrdma_hq *hq;
	struct pvrdma_pins *pins;
	enum ib_qp_type type;
	enum ib_qp_state state;		/* only pvrdma_qp_apply() changes it */
	u32 qpn;
	u32 send_pages;
	bool signal_all;
	enum pvrdma_qp_phase phase;
	unsigned long failed_at;
	bool has_path;
	bool peer_is_local;
	bool peer_is_guest;
	u8 sgid_index;
	u8 max_dest_rd_atomic;
	u8 rnr_retry;
	bool exposed;			/* it counts in its context's @exposed_qps */
	u32 cqes;			/* written since the last reset; it saturates */
	u32 raised;			/* a bit for each event since the last reset */
	u32 qkey;
	u32 dest_qpn;
	struct pvrdma_dest dest;
};

static inline bool pvrdma_ctx_is_kernel(const struct pvrdma_ctx *ctx)
{
	return !ctx->obj.handle;
}

static inline bool pvrdma_mr_is_valid(const struct pvrdma_mr *mr)
{
	return mr->state >= PVRDMA_MR_VALID;
}

/* Whether the guest has given a QP up, so that it must get no more CQEs or events for it. */
static inline bool pvrdma_qp_is_muted(const struct pvrdma_qp *qp)
{
	return qp->phase >= PVRDMA_QP_RESETTING;
}

static inline void pvrdma_qp_mute(struct pvrdma_qp *qp)
{
	if (!pvrdma_qp_is_muted(qp))
		qp->phase = qp->phase == PVRDMA_QP_HALTED ? PVRDMA_QP_RESET_READY :
							    PVRDMA_QP_RESETTING;
}

static inline bool pvrdma_wq_is_started(const struct pvrdma_wq *wq)
{
	return wq->state != PVRDMA_WQ_STOPPED;
}

/* Whether entries complete as flushed. A broken ring has failed its QP, but an SRQ goes on. */
static inline bool pvrdma_wq_flushes(const struct pvrdma_wq *wq)
{
	return wq->state >= PVRDMA_WQ_FLUSHING && wq->qp;
}

/* Moves a queue on to @state, unless it is beyond that already. */
static inline void pvrdma_wq_advance(struct pvrdma_wq *wq, enum pvrdma_wq_state state)
{
	wq->state = max(wq->state, state);
}

static inline struct pvrdma_hq *pvrdma_wq_hq(struct pvrdma_wq *wq)
{
	return wq->qp ? wq->qp->hq : container_of(wq, struct pvrdma_srq, wq)->hq;
}

/* The QP or SRQ that has a queue. */
static inline struct pvrdma_obj *pvrdma_wq_obj(struct pvrdma_wq *wq)
{
	return wq->qp ? &wq->qp->obj : &container_of(wq, struct pvrdma_srq, wq)->obj;
}

/* The queue from which a QP takes its receives. */
static inline struct pvrdma_wq *pvrdma_qp_receives(struct pvrdma_qp *qp)
{
	return qp->srq ? &qp->srq->wq : &qp->rq;
}

/* The SGEs of an SRQ's request as the guest gave them, for a saved state. */
static inline struct pvrdma_sge *pvrdma_req_guest_sges(const struct pvrdma_req *req)
{
	return (struct pvrdma_sge *)(req->work.refs + req->wq->host_max_sge);
}

static inline void *pvrdma_ring_entry_at(const struct pvrdma_ring *ring, u32 index)
{
	return ring->entries + (size_t)(index & (ring->size - 1)) * ring->stride;
}

/* Reduces an index, or the distance between two, to the ring's range. */
static inline u32 pvrdma_ring_wrap(const struct pvrdma_ring *ring, u32 index)
{
	return index & (2 * ring->size - 1);
}

/* Writes an entry for which there is room. The guest sees it after pvrdma_ring_publish(). */
static inline void pvrdma_ring_append(struct pvrdma_ring *ring, const void *entry, size_t size)
{
	memcpy(pvrdma_ring_entry_at(ring, ring->index), entry, size);
	ring->index = pvrdma_ring_wrap(ring, ring->index + 1);
}

#endif /* PVRDMA_OBJECTS_H */
