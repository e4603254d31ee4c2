/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The guest's objects, and what the files of this folder share.
 *
 * Command handlers (pvrdma_cmd_*) run under cmd_lock, and create and destroy
 * every object. An object is complete before it enters its table, and leaves
 * it before it is taken apart; both steps take the data-path lock as well.
 * All other functions need the data-path lock unless they say otherwise.
 */
#ifndef PVRDMA_INTERNAL_H
#define PVRDMA_INTERNAL_H

#include "compat/kernel.h"
#include "datapath/device.h"

/* Requests in one chain to the host. */
#define PVRDMA_CHAIN		32
#define PVRDMA_MAX_MSG_SIZE	0x80000000u

/* Bits of pvrdma_dev.flags. */
enum {
	PVRDMA_DEV_TRACKING_LOST,
};

/* The start of every object. @users counts objects built on it (cmd_lock). */
struct pvrdma_obj {
	u32 handle;
	u32 users;
	struct pvrdma_ctx *ctx;
	struct rdma_cgroup *cgroup;
};

/* The queues of one direction in a context, by how recently they were used. */
struct pvrdma_scan {
	struct list_head hot;
	struct list_head cold;
	u32 nr_cold;
};

/* A user context, or the guest's kernel. Its handle is its UAR page. */
struct pvrdma_ctx {
	struct pvrdma_obj obj;
	struct pvrdma_scan sqs, rqs;
	struct list_head cqs;
	struct list_head polled;	/* in dev->polled, or empty */
	u64 last_active;
	u64 last_cold;			/* when cold queues last had a turn */
	u32 cold_share;			/* how many have one in this pass */
	u64 window_start;
	u32 window_doorbells;
	u32 unknown_cqs;		/* CQs that are not yet @known */
	u32 probation;			/* requests to see before it may be polled */
	bool settled;			/* idle, and owes no notification */
	bool inlines;			/* it uses the inline flag; see inline.c */
	bool must_leave;		/* polling ends in the next pass */
};

struct pvrdma_pd {
	struct pvrdma_obj obj;
	struct pvrdma_hpd hpd;
};

struct pvrdma_mr {
	struct pvrdma_obj obj;
	struct pvrdma_pd *pd;
	struct pvrdma_hmr *hmr;
	u32 key;
	u32 access;
	u64 start;
	u64 length;
	u8 kind;
	bool valid;

	/* Fast registration alone; see fastreg.c. */
	bool destroyed;
	bool key_reused;
	bool disowned;			/* a peer invalidated it, we think */
	u32 registering;
	u32 invalidating;
	struct pvrdma_wq *registering_on;
	u32 npages;
	struct pvrdma_page *pages[];
};

enum pvrdma_arm {
	PVRDMA_ARM_NONE,
	PVRDMA_ARM_SOLICITED,
	PVRDMA_ARM_ANY,
};

struct pvrdma_cq {
	struct pvrdma_obj obj;
	struct pvrdma_pins *pins;
	struct pvrdma_ring ring;
	u32 room;			/* free entries when we last looked */
	u32 withheld;			/* free ones that the guest may be moving */
	u32 withheld_until;		/* the index that its head must reach */
	enum pvrdma_arm armed;
	bool was_armed;
	bool known;			/* whether the guest ever arms it */
	bool unannounced;		/* got a CQE since its last notification */
	bool suspect;			/* an arm may have been missed for it */
	bool notify_stuck;		/* the notification ring had no room */
	u32 watch_head;
	u64 watch_since;
	u64 debt_due;			/* when it is notified regardless, or 0 */
	u64 created;
	struct list_head backlog;	/* completed requests that did not fit */
	struct list_head watched;
	struct list_head link;		/* in ctx->cqs */
};

/* The payload of a request with the inline flag, as it was at the doorbell. */
struct pvrdma_inline {
	struct list_head link;
	u32 index;			/* of its entry in the ring */
	struct pvrdma_copy copy;
};

/* What keeps the memory of one host SGE mapped. */
union pvrdma_hold {
	struct pvrdma_page *page;
	struct pvrdma_hmr *region;
};

/* A WQE from the time it leaves its ring until its CQE is written. */
struct pvrdma_req {
	struct list_head link;
	struct list_head backlogged;	/* in its QP's list, while in a CQ's */
	struct pvrdma_wq *wq;
	struct pvrdma_qp *qp;		/* for an SRQ, known once it completes */
	u64 wr_id;

	struct_group(state,		/* zeroed for each WQE */
		struct pvrdma_ah *ah;
		struct pvrdma_mr *mr;	/* that it registers or invalidates */
		struct pvrdma_inline *payload;
		u32 cid;
		u32 length;
		u32 region_holds;	/* a bit for each hold that is a region */
		u32 vendor_err;
		__be32 imm_data;
		u32 src_qp;
		u8 opcode;
		u8 status;
		u8 nr_sges;
		u8 nr_holds;
		u8 wc_opcode;
		u8 wc_flags;
		u8 network;
		bool signaled;
		bool posted;		/* the host has it */
		bool done;		/* it needs no host completion */
	);
	union {
		DECLARE_FLEX_ARRAY(union pvrdma_hold, holds);
		DECLARE_FLEX_ARRAY(struct pvrdma_sge, sges);	/* QP1 receives */
	};
};

/* A send, receive or shared receive queue. */
struct pvrdma_wq {
	struct pvrdma_ring ring;
	u32 tail;			/* the guest's index, as last checked */
	bool running;			/* its state lets us read the ring */
	bool flushing;			/* new entries complete as flushed */
	bool broken;			/* the guest corrupted the ring */
	bool full;			/* entries wait for a request */
	bool hot;
	bool rung;			/* by a doorbell, since it last ran */
	struct list_head scan;		/* in a pvrdma_scan of its context */
	u64 last_used;
	u64 last_message;		/* when a send last needed a receive */
	bool held;			/* the oldest waits for receives to be read */
	struct list_head pending;	/* in dev->recvs, sends or waiting */

	struct list_head inlines;	/* payloads of entries in the ring, in order */
	u32 nr_captured;		/* oldest entries that have theirs, if any */

	struct list_head free;
	struct list_head active;	/* in queue order */
	u32 nr_free;
	u32 depth;
	u32 head;			/* of a receive ring: entries completed */

	struct pvrdma_dev *dev;
	struct pvrdma_pd *pd;
	struct pvrdma_qp *qp;		/* NULL in an SRQ */
	enum pvrdma_object kind;
	u32 handle;
	u32 cq_id;
	u32 max_sge;
	u32 host_max_sge;
	void *reqs;
};

struct pvrdma_srq {
	struct pvrdma_obj obj;
	struct pvrdma_pins *pins;
	struct pvrdma_wq wq;
	struct pvrdma_hsrq hsrq;
};

struct pvrdma_qp {
	struct pvrdma_obj obj;
	struct pvrdma_wq sq, rq;	/* no @rq with an SRQ */
	struct pvrdma_cq *send_cq, *recv_cq;
	struct list_head backlogged;
	struct pvrdma_srq *srq;
	struct pvrdma_hqp hqp;		/* none for QP1 */
	struct pvrdma_pins *pins;
	enum ib_qp_type type;
	enum ib_qp_state state;
	u32 qpn;
	bool signal_all;
	bool mute;			/* completions make no CQE */
	bool failed_unseen;		/* the host failed it and gave no reason */
	bool has_path;
	bool peer_is_local;
	bool peer_is_guest;
	u8 sgid_index;
	u8 max_dest_rd_atomic;
	u32 cqes;			/* written since the last reset; it saturates */
	u32 raised;			/* a bit for each event since the last reset */
	u32 qkey;
	u32 dest_qpn;
	struct pvrdma_dest dest;
};

union pvrdma_send_wr {
	struct ib_send_wr wr;
	struct ib_rdma_wr rdma;
	struct ib_atomic_wr atomic;
	struct ib_ud_wr ud;
	struct ib_reg_wr reg;
};

/* The one copy of a WQE, and the chain that is being built for the host. */
struct pvrdma_batch {
	union {
		struct pvrdma_sq_wqe_hdr send;
		struct pvrdma_rq_wqe_hdr recv;
	} wqe;
	struct pvrdma_sge sges[PVRDMA_MAX_SGE];
	u32 count;
	struct pvrdma_req *reqs[PVRDMA_CHAIN];
	union {
		union pvrdma_send_wr send[PVRDMA_CHAIN];
		struct ib_recv_wr recv[PVRDMA_CHAIN];
	};
	struct ib_sge host_sges[PVRDMA_CHAIN][PVRDMA_MAX_SGE];
	u64 page_list[PVRDMA_FAST_REG_MAX_PAGES];
	struct ib_mad mad;
};

/* From the request builders: not a completion status, but "try again later". */
#define PVRDMA_WC_AGAIN		0xfe
/* Likewise: it has succeeded, and there is nothing to post. */
#define PVRDMA_WC_SENT		0xff

static inline bool pvrdma_ctx_is_kernel(const struct pvrdma_ctx *ctx)
{
	return !ctx->obj.handle;
}

static inline bool pvrdma_ctx_is_polled(const struct pvrdma_ctx *ctx)
{
	return !list_empty(&ctx->polled);
}

/* A send or a message has shown a little more of how a context behaves. */
static inline void pvrdma_ctx_note_request(struct pvrdma_ctx *ctx)
{
	ctx->probation -= !!ctx->probation;
}

static inline bool pvrdma_wq_is_gsi(const struct pvrdma_wq *wq)
{
	return wq->qp && wq->qp->type == IB_QPT_GSI;
}

static inline struct pvrdma_trace_id pvrdma_req_id(const struct pvrdma_req *req)
{
	return (struct pvrdma_trace_id){ req->wq->handle, req->wq->cq_id, req->cid };
}

/* The other end of a connected QP. All zeros for any other queue. */
static inline const u8 *pvrdma_qp_peer(const struct pvrdma_qp *qp)
{
	return qp ? qp->dest.dgid.raw : zgid.raw;
}

static inline void *pvrdma_ring_entry_at(const struct pvrdma_ring *ring, u32 index)
{
	return ring->entries + (size_t)(index & (ring->size - 1)) * ring->stride;
}

static inline void *pvrdma_ring_entry(const struct pvrdma_ring *ring)
{
	return pvrdma_ring_entry_at(ring, ring->index);
}

/* Reduces an index, or the distance between two, to the ring's range. */
static inline u32 pvrdma_ring_wrap(const struct pvrdma_ring *ring, u32 index)
{
	return index & (2 * ring->size - 1);
}

static inline struct pvrdma_qp_cap pvrdma_qp_cap(const struct pvrdma_qp *qp)
{
	return (struct pvrdma_qp_cap){ qp->sq.ring.size, qp->rq.ring.size,
				       qp->sq.max_sge, qp->rq.max_sge };
}

typedef int pvrdma_cmd_fn(struct pvrdma_dev *dev, const struct pvrdma_request *req,
			  struct pvrdma_response *resp);

pvrdma_cmd_fn pvrdma_cmd_query_port, pvrdma_cmd_query_pkey,
	pvrdma_cmd_create_uc, pvrdma_cmd_destroy_uc, pvrdma_cmd_create_pd,
	pvrdma_cmd_create_mr, pvrdma_cmd_create_cq,
	pvrdma_cmd_create_qp, pvrdma_cmd_modify_qp, pvrdma_cmd_query_qp,
	pvrdma_cmd_create_srq, pvrdma_cmd_modify_srq, pvrdma_cmd_query_srq,
	pvrdma_cmd_bind, pvrdma_cmd_unbind;

/* Under cmd_lock alone. */
void pvrdma_dev_teardown(struct pvrdma_dev *dev);
void pvrdma_dev_trace(struct pvrdma_dev *dev, enum pvrdma_life life);
void pvrdma_settings_init(struct pvrdma_dev *dev);
void pvrdma_limits_apply(struct pvrdma_dev *dev);
void pvrdma_caps_init(struct pvrdma_dev *dev);
void pvrdma_caps_widen(struct pvrdma_dev *dev);
void pvrdma_command_cancel(struct pvrdma_dev *dev);
void *pvrdma_obj_create(struct pvrdma_dev *dev, enum pvrdma_type type, size_t size,
			struct pvrdma_ctx *ctx, u32 first, u32 end);
int pvrdma_obj_destroy(struct pvrdma_dev *dev, enum pvrdma_type type, u32 handle);
void pvrdma_objs_destroy(struct pvrdma_dev *dev, struct pvrdma_ctx *ctx);
struct pvrdma_ctx *pvrdma_kernel_ctx_create(void);
void pvrdma_ctx_destroy(struct pvrdma_dev *dev, struct pvrdma_obj *obj);
void pvrdma_pd_destroy(struct pvrdma_dev *dev, struct pvrdma_obj *obj);
void pvrdma_mr_destroy(struct pvrdma_dev *dev, struct pvrdma_obj *obj);
void pvrdma_cq_destroy(struct pvrdma_dev *dev, struct pvrdma_obj *obj);
void pvrdma_srq_destroy(struct pvrdma_dev *dev, struct pvrdma_obj *obj);
void pvrdma_qp_destroy(struct pvrdma_dev *dev, struct pvrdma_obj *obj);
struct pvrdma_pins *pvrdma_ring_pages_get(struct pvrdma_dev *dev, u64 pdir, u32 offered,
					  u64 needed, enum pvrdma_object object);
int pvrdma_wq_create(struct pvrdma_wq *wq, struct pvrdma_pins *pins, u32 first_page,
		     u32 entries);

/* Under either lock. */
void *pvrdma_obj_find(struct pvrdma_dev *dev, enum pvrdma_type type, u32 handle,
		      const struct pvrdma_ctx *ctx);
void pvrdma_obj_free(struct pvrdma_dev *dev, enum pvrdma_type type, struct pvrdma_obj *obj);
struct pvrdma_ctx *pvrdma_ctx_find(struct pvrdma_dev *dev, u32 handle);
int pvrdma_dest_init(struct pvrdma_dev *dev, struct pvrdma_dest *dest, u32 sgid_index,
		     const u8 *dgid);
int pvrdma_source_not_on_host(struct pvrdma_dev *dev, const union ib_gid *gid);
bool pvrdma_gid_is_granted(const struct pvrdma_dev *dev, const union ib_gid *gid);
int pvrdma_access_check(struct pvrdma_dev *dev, u32 flags);
int pvrdma_mr_access_check(struct pvrdma_dev *dev, u32 flags);

/* Under neither. */
void pvrdma_command_request(struct pvrdma_dev *dev);
void pvrdma_command_slow(struct pvrdma_thread *thread);
int pvrdma_worker_start(struct pvrdma_dev *dev);
void pvrdma_worker_stop(struct pvrdma_dev *dev);
void pvrdma_worker_kick(struct pvrdma_dev *dev);
void pvrdma_listings_create(struct pvrdma_dev *dev);
void pvrdma_lock(struct pvrdma_dev *dev);

/* refusals.c; under any lock or none */
void pvrdma_refusals_create(struct pvrdma_dev *dev);
void pvrdma_refusals_note(struct pvrdma_dev *dev, enum pvrdma_refused what,
			  const union ib_gid *gid, const char *cause);
void pvrdma_refusals_forget(struct pvrdma_dev *dev, enum pvrdma_refused what,
			    const union ib_gid *gid);

/* ring.c; the last three need no lock */
int pvrdma_ring_room(const struct pvrdma_ring *ring);
void pvrdma_ring_produce(struct pvrdma_ring *ring);
void pvrdma_ring_init(struct pvrdma_ring *ring, struct pvrdma_pins *pins, u32 state,
		      u32 first_page, u32 size, u32 stride);
u32 pvrdma_wqe_stride(enum pvrdma_object kind, u32 max_sge);
u64 pvrdma_ring_pages(u32 size, u32 stride);

/* object.c, gid.c */
void pvrdma_obj_publish(struct pvrdma_dev *dev, enum pvrdma_type type, struct pvrdma_obj *obj);
void pvrdma_obj_unpublish(struct pvrdma_dev *dev, enum pvrdma_type type,
			  struct pvrdma_obj *obj);
void pvrdma_gids_clear(struct pvrdma_dev *dev);

/* event.c */
void pvrdma_event_raise(struct pvrdma_dev *dev, enum pvrdma_event type, u32 info);
bool pvrdma_event_notify(struct pvrdma_dev *dev, u32 cq_handle);
void pvrdma_interrupts_flush(struct pvrdma_dev *dev);

/* cq.c, notify.c */
void pvrdma_cq_post(struct pvrdma_dev *dev, struct pvrdma_req *req);
void pvrdma_cq_resume(struct pvrdma_dev *dev, struct pvrdma_cq *cq);
void pvrdma_cq_forget(struct pvrdma_qp *qp);
void pvrdma_cq_nudge(struct pvrdma_dev *dev, struct pvrdma_cq *cq);
void pvrdma_cq_watch(struct pvrdma_dev *dev, struct pvrdma_cq *cq);
bool pvrdma_cq_announce(struct pvrdma_dev *dev, struct pvrdma_cq *cq, bool solicited);
void pvrdma_cq_arm(struct pvrdma_dev *dev, struct pvrdma_cq *cq, enum pvrdma_arm arm,
		   bool late);
void pvrdma_cq_polled(struct pvrdma_dev *dev, struct pvrdma_cq *cq);
void pvrdma_cq_settle(struct pvrdma_dev *dev, struct pvrdma_cq *cq);
void pvrdma_cqs_check(struct pvrdma_dev *dev);

/* queue.c */
void pvrdma_wq_reset(struct pvrdma_wq *wq);
bool pvrdma_wq_observe(struct pvrdma_wq *wq);
void pvrdma_wq_schedule(struct pvrdma_wq *wq);
void pvrdma_wq_copy(struct pvrdma_wq *wq, u32 index);
struct pvrdma_req *pvrdma_wq_fetch(struct pvrdma_wq *wq);
void pvrdma_wq_consume(struct pvrdma_wq *wq, struct pvrdma_req *req);
void pvrdma_req_free(struct pvrdma_req *req);

/* complete.c */
void pvrdma_req_release(struct pvrdma_req *req);
void pvrdma_req_finish(struct pvrdma_req *req, u8 status);
void pvrdma_req_set_network(struct pvrdma_req *req, enum rdma_network_type type);
void pvrdma_req_complete(const struct ib_wc *wc);
void pvrdma_wq_retire_all(struct pvrdma_wq *wq);

/* sge.c, fastreg.c, mr.c */
struct pvrdma_mr *pvrdma_mr_find(struct pvrdma_wq *wq, u32 key);
struct pvrdma_mr *pvrdma_sge_find(struct pvrdma_wq *wq, const struct pvrdma_sge *sge, bool write);
struct pvrdma_mr *pvrdma_sge_mr(struct pvrdma_wq *wq, const struct pvrdma_sge *sge, bool write);
u64 pvrdma_sges_length(const struct pvrdma_batch *batch, u32 num_sge);
u8 pvrdma_sges_measure(struct pvrdma_req *req, u32 num_sge);
bool pvrdma_sge_is_dma(struct pvrdma_wq *wq, const struct pvrdma_sge *sge, bool write);
u8 pvrdma_sges_map(struct pvrdma_req *req, u32 num_sge, bool write, u32 max_host,
		   struct ib_sge *out, int *nr_out);
void pvrdma_sges_unmap(struct pvrdma_req *req);
u8 pvrdma_fast_reg_build(struct pvrdma_req *req, struct ib_reg_wr *wr);
u8 pvrdma_local_inv_build(struct pvrdma_req *req, u32 key);
void pvrdma_key_op_end(struct pvrdma_req *req, bool succeeded);
void pvrdma_remote_inv(struct pvrdma_qp *qp, u32 key);
void pvrdma_fast_reg_destroy(struct pvrdma_dev *dev, struct pvrdma_mr *mr);

/* inline.c */
void pvrdma_ctx_expect_inline(struct pvrdma_ctx *ctx);
u8 pvrdma_inline_map(struct pvrdma_req *req, struct ib_sge *out, int *nr_out);
void pvrdma_inline_consume(struct pvrdma_wq *wq, struct pvrdma_req *req);
void pvrdma_inline_free(struct pvrdma_dev *dev, struct pvrdma_inline *payload);
void pvrdma_inlines_capture(struct pvrdma_wq *wq);
void pvrdma_inlines_drop(struct pvrdma_wq *wq);

/* send.c, wqe.c, recv.c, gsi.c */
void pvrdma_sq_run(struct pvrdma_wq *wq);
u8 pvrdma_send_build(struct pvrdma_req *req, union pvrdma_send_wr *wr,
		     struct ib_sge *sges);
bool pvrdma_send_is_inline(const struct pvrdma_qp *qp, const struct pvrdma_sq_wqe_hdr *wqe);
u8 pvrdma_datagram_dest(struct pvrdma_wq *wq, struct pvrdma_dest *dest);
u8 pvrdma_datagram_status(struct pvrdma_dev *dev, const struct pvrdma_dest *dest, int err);
void pvrdma_rq_run(struct pvrdma_wq *wq);
u8 pvrdma_gsi_send(struct pvrdma_req *req);
void pvrdma_gsi_keep(struct pvrdma_req *req);
void pvrdma_gsi_deliver(struct pvrdma_dev *dev);

/* qp_state.c */
void pvrdma_qp_enter(struct pvrdma_qp *qp, enum ib_qp_state state);
void pvrdma_qp_fail(struct pvrdma_qp *qp);
void pvrdma_qp_responder_failed(struct pvrdma_qp *qp);
void pvrdma_qp_fatal(struct pvrdma_qp *qp);
void pvrdma_qp_host_failed(struct pvrdma_qp *qp, enum pvrdma_event event);
void pvrdma_qp_abort(struct pvrdma_qp *qp);
void pvrdma_qp_reset(struct pvrdma_qp *qp);
void pvrdma_qp_settle(struct pvrdma_hcq *hcq);

/* doorbell.c, poll.c, pass.c */
bool pvrdma_doorbell_infer(struct pvrdma_wq *wq);
void pvrdma_doorbell_hint(struct pvrdma_dev *dev, struct pvrdma_ctx *ctx, u32 offset, u32 val);
void pvrdma_poll_attach(struct pvrdma_dev *dev, struct pvrdma_ctx *ctx);
void pvrdma_poll_detach(struct pvrdma_dev *dev, struct pvrdma_ctx *ctx);
void pvrdma_poll_leave(struct pvrdma_dev *dev, struct pvrdma_ctx *ctx);
void pvrdma_poll_note_doorbell(struct pvrdma_dev *dev, struct pvrdma_ctx *ctx);
void pvrdma_poll_probation(struct pvrdma_dev *dev, struct pvrdma_ctx *ctx);
void pvrdma_poll_set_ringer(struct pvrdma_dev *dev, struct task_struct *task);
void pvrdma_poll_add(struct pvrdma_wq *wq);
void pvrdma_poll_remove(struct pvrdma_wq *wq);
void pvrdma_poll_touch(struct pvrdma_wq *wq);
void pvrdma_poll_queue(struct pvrdma_wq *wq);
bool pvrdma_poll_holds_message(struct pvrdma_wq *wq);
void pvrdma_poll_scan(struct pvrdma_dev *dev);
bool pvrdma_has_work(const struct pvrdma_dev *dev);
bool pvrdma_has_cache(const struct pvrdma_dev *dev);
u32 pvrdma_pass(struct pvrdma_dev *dev);
void pvrdma_unlock(struct pvrdma_dev *dev);

#endif /* PVRDMA_INTERNAL_H */
