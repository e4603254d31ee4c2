/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The guest's objects.
 *
 * The control path creates and destroys them. An object is complete before it enters its table,
 * and leaves the table before it is taken apart. Both steps hold every lane's lock, so a pass
 * needs no reference counts. The lock of an object's lane guards its fields, unless a comment
 * says otherwise.
 */
#ifndef PVRDMA_OBJECTS_H
#define PVRDMA_OBJECTS_H

#include "abi/saved.h"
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

/*
 * A ring in guest memory. @index is the module's own position in the ring, and is never read back
 * from the guest.
 */
struct pvrdma_ring {
	struct pvrdma_ring_state *state;
	void *entries;
	u32 size;
	u32 stride;
	u32 index;
};

/* The asynchronous events of one object, or of the port, that wait to enter the ring. */
struct pvrdma_pending {
	struct list_head link;
	u32 events;			/* a bit for each event; @link is valid while any is set */
	u32 info;
};

/* The header that every object begins with. */
struct pvrdma_obj {
	u32 handle;
	u32 users;			/* objects that depend on it; under the command lock */
	struct pvrdma_ctx *ctx;
	struct pvrdma_ctx_lane *ctx_lane;	/* where a QP, CQ or SRQ is served */
	struct rdma_cgroup *cgroup;
	struct pvrdma_pending pending;	/* under pvrdma_events.lock */
};

/* The send queues or the receive queues of a ctx_lane, divided by how recently they were used. */
struct pvrdma_scan {
	struct list_head hot;
	struct list_head cold;
	u32 nr_hot, nr_cold;
	u64 last_read;			/* when cold queues were last read */
	u64 last_found;			/* when such a read last found new entries */
	u32 next_qp;			/* the handle after that of the queue that had them */
};

/* A ctx_lane: the queues that one context has on one lane. */
struct pvrdma_ctx_lane {
	struct pvrdma_lane *lane;
	struct pvrdma_ctx *ctx;
	struct pvrdma_scan sqs, rqs;
	struct list_head cqs;
	struct list_head polled;	/* in its lane's list while it is polled, or else empty */
	u64 last_active;
	u64 begun, ended, shared;	/* its part of the context's pvrdma_progress */
	struct pvrdma_rate rate;
	bool quiesced;			/* it is idle, and missed arms have been notified */
} ____cacheline_aligned;

/*
 * A context: a user program's open device, or the guest's kernel. Its handle is the number of its
 * UAR page. All lanes use this structure.
 */
struct pvrdma_ctx {
	struct pvrdma_obj obj;
	bool untracked;			/* stores to its page cause no exit; under track_lock */
	bool inlines;			/* it uses the inline flag; see inline.c */
	bool must_leave;		/* polling ends in the next pass */
	u32 warm_up;			/* requests to see before it may be polled */
	atomic_t exposed_qps;		/* QPs that could fail if a receive were seen late */
	atomic_t unknown_cqs;		/* CQs whose pvrdma_notify.known is still false */
	struct pvrdma_trial trial;	/* under track_lock */
	struct pvrdma_ctx_lane lanes[];	/* one for each lane */
};

struct pvrdma_pd {
	struct pvrdma_obj obj;
	struct pvrdma_hpd *hpd;		/* NULL in a failed device */
	bool exposed;			/* a peer may have used its MRs; see control/dirty.c */
};

/*
 * Whether an MR's key gives access. A user or DMA MR is VALID from its creation on. A
 * fast-registration MR moves as follows; fastreg.c gives the reasons.
 *
 *            a registration           a peer's invalidation
 *            is built                 comes without proof
 *  INVALID -----------------> VALID ------------------------> DOUBTED <---------------+
 *     ^                                                          |                    |
 *     |                                          no registration |     a registration |
 *     |                                               is running |         is refused |
 *     |                                                          v                    |
 *     +------------------------------------------------------ REVOKING ---------> UNREVOKED
 *                the module's own invalidation succeeds                  it fails
 *
 * These moves are not drawn:
 *
 * - A completion that proves an invalidation leads from VALID, DOUBTED, REVOKING or UNREVOKED
 *   to INVALID.
 * - A peer's invalidation without proof also leads from UNREVOKED to DOUBTED.
 * - The failure of the device makes an MR of any kind INVALID.
 * - The guest can destroy the MR in any state, which leads to DESTROYED.
 */
enum pvrdma_mr_state {
	PVRDMA_MR_INVALID,
	PVRDMA_MR_DESTROYED,	/* the last request or deferred work that uses the MR frees it */
	PVRDMA_MR_VALID,	/* in this state and those below, the host may use the pages */
	PVRDMA_MR_DOUBTED,	/* the guest believes the MR invalid, but it may not be */
	PVRDMA_MR_REVOKING,	/* deferred work is invalidating the MR */
	PVRDMA_MR_UNREVOKED,	/* the deferred work has failed; the next registration fails too */
};

/* A guest MR. Only a fast-registration MR changes while in use, and it does so under keys_lock. */
struct pvrdma_mr {
	struct pvrdma_obj obj;
	struct pvrdma_datapath *dp;
	struct pvrdma_pd *pd;
	struct pvrdma_hmr *hmr;		/* NULL in a failed device */
	u32 key;			/* the key as the guest knows it */
	u32 access;
	u64 start;
	u64 length;
	u32 npages;
	u8 kind;
	enum pvrdma_mr_state state;

	/* Only a fast-registration MR uses the remaining fields; see fastreg.c. */
	u32 old_key;			/* the host device's key before the last registration */
	u32 registering;		/* registrations that have not ended */
	u32 invalidating;		/* invalidations that have not ended, the module's too */
	bool awaited;			/* a WQE waits for a registration or invalidation to end */
	struct pvrdma_wq *registering_on;	/* the queue of the latest registration */
	struct pvrdma_deferred deferred;
};

struct pvrdma_cq {
	struct pvrdma_obj obj;
	struct pvrdma_pins *pins;
	struct pvrdma_ring ring;
	u32 room;			/* entries that we may write without reading the head */
	u32 withheld;			/* free slots from which the guest may be moving CQEs */
	u32 withheld_until;		/* the head at which those slots become safe again */
	struct pvrdma_notify notify;
	u64 created;
	struct list_head backlog;	/* completed requests that did not fit */
	struct list_head watched;	/* in its lane's list, or empty */
	struct list_head link;		/* in its ctx_lane's list of CQs */
};

/* The payload of a request with the inline flag, as it was at the doorbell. */
struct pvrdma_inline {
	struct list_head link;
	u32 index;			/* the ring index of its WQE */
	struct pvrdma_copy copy;
};

/* A request: a WQE from the time it leaves its ring until its CQE is written. */
struct pvrdma_req {
	struct list_head link;
	struct list_head backlogged;	/* in its QP's list, while @link is in a CQ's backlog */
	struct pvrdma_wq *wq;
	struct pvrdma_qp *qp;		/* in an SRQ, NULL until the receive completes */
	u64 wr_id;

	struct_group(state,		/* zeroed for each WQE */
		struct pvrdma_mr *mr;	/* the MR that it registers or invalidates */
		struct pvrdma_inline *payload;
		u32 region_refs;	/* a bit for each SGE that holds a region */
		u32 missing_refs;	/* a bit for each SGE that still needs a region */
		u32 src_qp;
		u8 opcode;
		u8 nr_sges;
		u8 wc_opcode;
		u8 wc_flags;
		u8 network;
		bool is_message;	/* it consumes a receive of the peer */
		bool signaled;
		bool posted;		/* it is included in the counter missing_cqe */
		bool done;
		bool refused;		/* its QP fails once it is the oldest request */
	);
	struct pvrdma_work work;
	/* The SGEs and references of @work follow, and in an SRQ also the guest's own SGEs. */
};

/*
 * What a work queue does with the entries of its ring.
 *
 *            the queue             its QP fails, or a            the tail is         the guest
 *            starts                request is refused            impossible          is told
 *  STOPPED -----------> RUNNING ---------------------> FLUSHING -----------> CORRUPT ---> BROKEN
 *                        |   ^                            |                     ^
 *                        |   +-- QP goes from SQE to RTS -+                     |
 *                        |                                                      |
 *                        +--------------- the tail is impossible ---------------+
 *
 * A receive queue starts in INIT, a send queue in RTS, and an SRQ with its first QP. A refused
 * request leaves an SRQ and the queues of QP1 running. These moves are not drawn:
 *
 * - A send queue goes from STOPPED to FLUSHING if its QP fails before RTS.
 * - The reset of a QP, or the detaching of an SRQ, leads from any state back to STOPPED.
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
	PVRDMA_WAIT_REQUEST,	/* a free request; only a send queue records this */
	PVRDMA_WAIT_RECEIVES,	/* the full scan of receive rings whose number is @full_scan */
	PVRDMA_WAIT_MR,		/* the end of another request that changes its MR */
	PVRDMA_WAIT_MEMORY,	/* pins, or the regions that deferred work is making */
	PVRDMA_WAIT_BANDWIDTH,	/* the time at which the device's limit allows the next send */
	PVRDMA_WAIT_PEER,	/* a datagram's source address, or the pairing with its peer */
};

/* A send, receive or shared receive queue. */
struct pvrdma_wq {
	struct pvrdma_ring ring;
	u32 tail;			/* the guest's index, as last checked */
	enum pvrdma_wq_state state;
	enum pvrdma_wait wait;
	u32 holds;			/* QPs that keep its entries in the ring; see shelve.c */
	bool hot;			/* it is on the hot list of its pvrdma_scan */
	bool rung;			/* a doorbell has named it; for a tracepoint */
	int full_scan;
	struct list_head scan;		/* in a pvrdma_scan of its ctx_lane */
	u64 last_used;
	u64 last_message;		/* when it last had a send that consumes a receive */
	u64 short_since;		/* when its oldest entry first found no pins, or 0 */
	struct list_head pending;	/* in its lane's @sends, @recvs or @waiting, or empty */

	struct list_head inlines;	/* payloads of entries in the ring, in order */
	u32 nr_captured;		/* oldest entries whose payloads, if any, were captured */
	u32 nr_late;			/* oldest entries that polling may have found */

	struct list_head free;
	struct list_head active;	/* requests in progress, in queue order */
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
	u64 bytes;			/* the queue memory that is reserved for it */
};

struct pvrdma_srq {
	struct pvrdma_obj obj;
	struct pvrdma_pins *pins;
	struct pvrdma_wq wq;
	struct pvrdma_hq *hq;
	u32 limit;			/* fewer receives than this raise an event, or 0 */
	/* The command lock guards these. The first QP decides the type and starts the queue. */
	enum ib_qp_type type;
	bool starts_broken;		/* a saved state has said that the ring is corrupt */
};

/*
 * How far a QP has come in stopping. The guest sees only the QP's verbs state, which is ERR in
 * UNEXPLAINED, STUCK and HALTED.
 *
 *          ------ the host QP fails and gives no reason ----->
 *   NORMAL                                                     UNEXPLAINED
 *    |  |  <----- the guest gets an error CQE or an event ----
 *    |  |
 *    |  +--- some sends can never complete ---> STUCK
 *    |  |                                         |
 *    |  |                                         | pvrdma_qp_stop()
 *    |  |                                         v
 *    |  +---------- pvrdma_qp_stop() ---------> HALTED
 *    |                                            |
 *    | pvrdma_qp_mute()                           | pvrdma_qp_mute()
 *    v                                            v
 *  RESETTING ------ pvrdma_qp_stop() -------> RESET_READY --- the reset ends ---> NORMAL
 *
 * A reset or a destruction begins with pvrdma_qp_mute(). These moves are not drawn:
 *
 * - UNEXPLAINED leads to STUCK, HALTED and RESETTING as NORMAL does.
 * - pvrdma_qp_mute() also leads from STUCK to RESETTING.
 * - A QP whose verbs state is already RESET needs no stop, and goes from RESETTING to NORMAL.
 */
enum pvrdma_qp_phase {
	PVRDMA_QP_NORMAL,
	PVRDMA_QP_UNEXPLAINED,	/* the guest gets a fatal event, unless an error follows */
	PVRDMA_QP_STUCK,	/* the command thread must stop the QP */
	PVRDMA_QP_HALTED,	/* the host QP is in RESET or destroyed, and has no request */
	PVRDMA_QP_RESETTING,	/* in this phase and the next, the QP gets no CQE or event */
	PVRDMA_QP_RESET_READY,	/* as RESETTING, and the host QP is halted */
};

struct pvrdma_qp {
	struct pvrdma_obj obj;
	struct pvrdma_wq sq, rq;	/* @rq is unused if the QP has an SRQ */
	struct pvrdma_cq *send_cq, *recv_cq;
	struct list_head backlogged;	/* its requests in the backlogs of its CQs */
	struct pvrdma_srq *srq;
	struct pvrdma_hq *hq;
	struct pvrdma_pins *pins;
	enum ib_qp_type type;
	enum ib_qp_state state;		/* only pvrdma_qp_apply() changes it */
	u32 qpn;			/* its name */
	u32 number;			/* the host QP's, when that was created */
	u32 send_pages;
	bool signal_all;
	enum pvrdma_qp_phase phase;
	unsigned long failed_at;
	bool has_path;
	bool peer_is_local;
	bool peer_is_guest;
	bool exposed;			/* it counts in its context's @exposed_qps */
	u32 cqes;			/* CQEs written since the last reset; it saturates */
	u32 raised;			/* once-only events that were raised since the last reset */
	u32 qkey;
	u32 dest_number;		/* what the host device calls @attrs.dest_qpn */
	struct pvrdma_dest dest;

	/* The remaining fields carry the QP through a move. Only the control path changes these: */
	struct pvrdma_connection attrs;
	struct pvrdma_peer *peer;	/* NULL unless it is connected to a possible member */
	struct list_head of_peer;	/* in the list of @peer, or else of the device's own */
	u32 psn_offset;			/* what the host QP's PSNs have in addition to @attrs */
	u64 untried;			/* the poll that must confirm its peer, or 0 */
	/* A failure also changes these: */
	enum pvrdma_hold hold;
	bool dry;			/* it holds its receives back; see shelve.c */
	u32 messages_sent, messages_received;	/* completed since the host QP was connected */
};

/*
 * What the data path knows of a pairing between one of the guest's addresses and another
 * guest's. It changes under the command lock and every lane's lock, except where noted.
 */
struct pvrdma_peer {
	struct hlist_node hash;
	union ib_gid ours, theirs;
	enum pvrdma_peer_state state;
	struct pvrdma_aliases *aliases;	/* the peer's, or NULL */
	/* These three are read and written once at a time, under no common lock. */
	unsigned long heard;		/* jiffies at the last answer */
	bool silent;			/* the last poll got no member's answer */
	bool wanted;			/* a datagram asks for a poll */
};

static inline bool pvrdma_ctx_is_kernel(const struct pvrdma_ctx *ctx)
{
	return !ctx->obj.handle;
}

static inline bool pvrdma_mr_is_valid(const struct pvrdma_mr *mr)
{
	return mr->state >= PVRDMA_MR_VALID;
}

/* Whether a QP is being reset or destroyed, so that it must get no more CQEs or events. */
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

/* Advances a queue to @state, unless the queue is in a later state already. */
static inline void pvrdma_wq_advance(struct pvrdma_wq *wq, enum pvrdma_wq_state state)
{
	wq->state = max(wq->state, state);
}

static inline struct pvrdma_hq *pvrdma_wq_hq(struct pvrdma_wq *wq)
{
	return wq->qp ? wq->qp->hq : container_of(wq, struct pvrdma_srq, wq)->hq;
}

/* The QP or SRQ that a queue belongs to. */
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
