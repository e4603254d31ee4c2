/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The functions that the files of datapath/ share, and that no other folder may call. Callers are
 * listed before the files that they call. Each function needs the lock of its object's lane,
 * unless its comment says otherwise.
 */
#ifndef PVRDMA_DATAPATH_PRIVATE_H
#define PVRDMA_DATAPATH_PRIVATE_H

#include "datapath/datapath.h"

/* How often a lane retries requests that wait, and checks CQs with a pending notification. */
#define PVRDMA_WATCH_NS		(10 * NSEC_PER_MSEC)
/* How often a worker drops old entries from the caches of pages and address handles. */
#define PVRDMA_TRIM_NS		NSEC_PER_SEC
#define PVRDMA_FOREVER		U64_MAX
/*
 * How many bytes a vCPU may copy in one pass. The limit is low because the vCPU may be holding
 * the VMM's global lock.
 */
#define PVRDMA_VCPU_BYTES	SZ_64K

/* Bits of pvrdma_lane.flags, after those of enum pvrdma_host_event. */
enum {
	PVRDMA_LANE_TRACKING_LOST = PVRDMA_HOST_FATAL + 1,
	PVRDMA_LANE_CHANGED,
};

/**
 * struct pvrdma_pass - one round of a lane's work
 * @lane: the lane, which is locked
 * @budget: how many more requests it may take from the list that it is running
 * @reaped: how many requests have ended in this pass
 * @batch: the state that its calls to backends share
 */
struct pvrdma_pass {
	struct pvrdma_lane *lane;
	int budget;
	u32 reaped;
	struct pvrdma_batch batch;
};

/*
 * The module's private copy of a WQE. Both kinds of header begin with the ID and the number of
 * SGEs.
 */
struct pvrdma_wqe {
	union {
		struct pvrdma_sq_wqe_hdr send;
		struct pvrdma_rq_wqe_hdr recv;
	};
	struct pvrdma_sge sges[PVRDMA_MAX_SGE];
};

/* What the checks of a WQE decide. Only the first is 0, so checks can be chained with ?:. */
enum pvrdma_verdict {
	PVRDMA_POST,	/* the request goes to the backend */
	PVRDMA_WAIT,	/* the entry stays in its ring, and the queue's @wait says what for */
	PVRDMA_DROP,	/* a datagram is lost as on a wire, so its request succeeds unsent */
	PVRDMA_FAIL,	/* the request fails with the status in its work */
};

/* Requests that go to a backend in one call. */
struct pvrdma_chain {
	struct list_head works;
	u32 count;
	u32 first_cid;
	u64 bytes;
};

/**
 * struct pvrdma_wq_type - how one type of work queue differs from the others
 * @build: checks a WQE and fills in its request, which may hold references on any verdict
 * @count_posted: accounts for a chain that the backend has just been given
 * @count_refused: accounts for a request that the module or the host device would not take
 * @fails_qp: a refused request fails its QP, and the requests behind it are flushed
 * @failure: the cause with which @fails_qp fails the QP
 * @on_device: its requests count in the counters and events of the host device's work
 * @copies_inline: the inline flag has a meaning
 * @always_hot: polling reads the ring in every pass, since a late receive costs too much
 * @connects: any message may begin a connection, whose first packet can come on any QP
 */
struct pvrdma_wq_type {
	enum pvrdma_verdict (*build)(struct pvrdma_pass *pass, struct pvrdma_req *req,
				     const struct pvrdma_wqe *wqe);
	void (*count_posted)(struct pvrdma_pass *pass, struct pvrdma_wq *wq,
			     struct pvrdma_chain *chain);
	void (*count_refused)(struct pvrdma_req *req, enum pvrdma_stage stage, u8 status);
	bool fails_qp;
	enum pvrdma_cause failure;
	bool on_device;
	bool copies_inline;
	bool always_hot;
	bool connects;
};

/* What a guest's opcode means. */
struct pvrdma_opcode {
	u8 guest;
	u8 host;
	u8 completion;
	u8 flags;
};

#define PVRDMA_OPCODE_WRITES	BIT(0)	/* its SGEs receive data */
#define PVRDMA_OPCODE_NO_DATA	BIT(1)
#define PVRDMA_OPCODE_MESSAGE	BIT(2)	/* it consumes a receive of the peer */
#define PVRDMA_OPCODE_ATOMIC	BIT(3)

/* What a store to a UAR page means. */
struct pvrdma_bell {
	u32 offset;
	u32 bit;
	u8 class;
	u8 op;
};

static inline void pvrdma_pass_init(struct pvrdma_pass *pass, struct pvrdma_lane *lane, int bytes)
{
	lockdep_assert_held(&lane->lock);
	*pass = (struct pvrdma_pass){
		.lane = lane,
		.batch = { &lane->group, LIST_HEAD_INIT(pass->batch.done), bytes },
	};
}

static inline bool pvrdma_is_running(const struct pvrdma_datapath *dp)
{
	return pvrdma_is_up(dp) && !dp->stopped;
}

static inline struct pvrdma_lane *pvrdma_wq_lane(const struct pvrdma_wq *wq)
{
	return wq->ctx_lane->lane;
}

/*
 * Whether a doorbell for this ctx_lane may have gone unreported. Another lane or the VMM can make
 * the context untracked, so this is true even before the lane has begun to poll.
 */
static inline bool pvrdma_is_polled(const struct pvrdma_ctx_lane *cl)
{
	return !list_empty(&cl->polled) ||
	       test_bit(PVRDMA_LANE_TRACKING_LOST, &cl->lane->flags) ||
	       test_bit(cl->ctx->obj.handle, cl->lane->changed);
}

/*
 * Counts a send or a received message towards the end of a context's warm-up. Two lanes can race
 * and lose a count, which only prolongs the warm-up.
 */
static inline void pvrdma_ctx_note_request(struct pvrdma_ctx *ctx)
{
	u32 left = READ_ONCE(ctx->warm_up);

	if (left)
		WRITE_ONCE(ctx->warm_up, left - 1);
}

static inline struct pvrdma_trace_id pvrdma_req_id(const struct pvrdma_req *req)
{
	return (struct pvrdma_trace_id){ req->wq->handle, req->wq->cq_id, req->work.cid };
}

static inline enum pvrdma_verdict pvrdma_fail(struct pvrdma_req *req, u8 status)
{
	req->work.status = status;
	return PVRDMA_FAIL;
}

/* As pvrdma_fail(), for bad input from the guest, which @counter counts. */
#define pvrdma_reject(req, counter, status) ({					\
	struct pvrdma_req *__req = (req);					\
										\
	pvrdma_refuse(&__req->wq->dp->obs, counter, pvrdma_fail(__req, status));	\
})

/* The GID of a connected QP's peer, or all zeros for any other queue. */
static inline const u8 *pvrdma_qp_peer(const struct pvrdma_qp *qp)
{
	return qp ? qp->dest.dgid.raw : zgid.raw;
}

/* pass.c */
u32 pvrdma_pass_run(struct pvrdma_lane *lane, int bytes);

/* run.c, wqe.c */
void pvrdma_wq_run(struct pvrdma_pass *pass, struct pvrdma_wq *wq);
enum pvrdma_verdict pvrdma_rc_send_build(struct pvrdma_pass *pass, struct pvrdma_req *req,
					 const struct pvrdma_wqe *wqe);
enum pvrdma_verdict pvrdma_ud_send_build(struct pvrdma_pass *pass, struct pvrdma_req *req,
					 const struct pvrdma_wqe *wqe);
enum pvrdma_verdict pvrdma_qp1_send_build(struct pvrdma_pass *pass, struct pvrdma_req *req,
					  const struct pvrdma_wqe *wqe);
enum pvrdma_verdict pvrdma_recv_build(struct pvrdma_pass *pass, struct pvrdma_req *req,
				      const struct pvrdma_wqe *wqe);
enum pvrdma_verdict pvrdma_srq_recv_build(struct pvrdma_pass *pass, struct pvrdma_req *req,
					  const struct pvrdma_wqe *wqe);
enum pvrdma_verdict pvrdma_qp1_recv_build(struct pvrdma_pass *pass, struct pvrdma_req *req,
					  const struct pvrdma_wqe *wqe);

/* stop.c */
bool pvrdma_qp_halt(struct pvrdma_qp *qp);

/* peer.c */
enum pvrdma_verdict pvrdma_source_await(struct pvrdma_req *req);
enum pvrdma_verdict pvrdma_datagram_translate(struct pvrdma_req *req);
u32 pvrdma_datagram_source(struct pvrdma_req *recv);

/* bandwidth.c */
enum pvrdma_verdict pvrdma_bandwidth_admit(struct pvrdma_wq *wq);
void pvrdma_bandwidth_charge(struct pvrdma_wq *wq, u32 bytes);

/* poll.c */
void pvrdma_poll_enter(struct pvrdma_ctx_lane *cl);
void pvrdma_poll_note_doorbell(struct pvrdma_ctx_lane *cl);
void pvrdma_poll_note_delay(struct pvrdma_ctx_lane *cl);
int pvrdma_poll_scan(struct pvrdma_lane *lane, unsigned long flags);

/* scan.c */
void pvrdma_scan_run(struct pvrdma_lane *lane, struct pvrdma_scan *scan, bool all);
void pvrdma_poll_read_all(struct pvrdma_ctx_lane *cl);
enum pvrdma_verdict pvrdma_poll_admit_message(struct pvrdma_wq *wq);
void pvrdma_hints_clear(struct pvrdma_datapath *dp, const struct pvrdma_ctx *ctx);
void pvrdma_hints_take(struct pvrdma_ctx_lane *cl);

/* doorbell_decode.c */
const struct pvrdma_bell *pvrdma_bell_decode(u32 offset, u32 val);
struct xarray *pvrdma_bell_table(struct pvrdma_datapath *dp, const struct pvrdma_bell *bell);
void pvrdma_bell_count(struct pvrdma_datapath *dp, u32 offset, u32 val, enum pvrdma_mode mode);
bool pvrdma_bell_ring(struct pvrdma_obj *obj, const struct pvrdma_bell *bell, bool hint);
bool pvrdma_bell_infer(struct pvrdma_wq *wq);

/* complete.c */
void pvrdma_req_finish(struct pvrdma_req *req, u8 status);
void pvrdma_req_refuse(struct pvrdma_req *req, enum pvrdma_stage stage, u8 status);
void pvrdma_pass_finish(struct pvrdma_pass *pass);
void pvrdma_hq_reap(struct pvrdma_pass *pass, struct pvrdma_hq *hq);
void pvrdma_qp_reap(struct pvrdma_qp *qp);
void pvrdma_qp_check_responder(struct pvrdma_qp *qp);
void pvrdma_qp_flush(struct pvrdma_qp *qp);

/* qp_state.c */
void pvrdma_qp_check_exposure(struct pvrdma_qp *qp);
void pvrdma_qp_set_stuck(struct pvrdma_qp *qp);
void pvrdma_qp_set_halted(struct pvrdma_qp *qp);

/* request.c */
void pvrdma_req_release(struct pvrdma_req *req);
void pvrdma_req_abandon(struct pvrdma_req *req);
void pvrdma_req_retire(struct pvrdma_req *req);
void pvrdma_wq_retire_all(struct pvrdma_wq *wq);

/* inline.c, opcode.c */
enum pvrdma_verdict pvrdma_inline_map(struct pvrdma_pass *pass, struct pvrdma_req *req,
				      const struct pvrdma_wqe *wqe);
void pvrdma_inline_consume(struct pvrdma_wq *wq, struct pvrdma_req *req);
struct pvrdma_inline *pvrdma_inline_next(struct pvrdma_wq *wq);
void pvrdma_inline_free(struct pvrdma_datapath *dp, struct pvrdma_inline *payload);
void pvrdma_inlines_capture(struct pvrdma_wq *wq);
void pvrdma_inlines_drop(struct pvrdma_wq *wq);
const struct pvrdma_opcode *pvrdma_opcode_find(const struct pvrdma_qp *qp, u32 opcode);
bool pvrdma_send_is_inline(const struct pvrdma_qp *qp, const struct pvrdma_sq_wqe_hdr *wqe);

/* fastreg.c */
enum pvrdma_verdict pvrdma_fast_reg_build(struct pvrdma_pass *pass, struct pvrdma_req *req,
					  const struct pvrdma_sq_wqe_hdr *wqe);
enum pvrdma_verdict pvrdma_local_inv_build(struct pvrdma_req *req, u32 key);
void pvrdma_key_op_end(struct pvrdma_req *req, bool succeeded);
void pvrdma_remote_inv(struct pvrdma_req *recv);

/* sge.c */
struct pvrdma_mr *__pvrdma_sge_get(struct pvrdma_wq *wq, const struct pvrdma_sge *sge, bool write);
struct pvrdma_mr *pvrdma_sge_get(struct pvrdma_wq *wq, const struct pvrdma_sge *sge, bool write);
void pvrdma_sge_put(struct pvrdma_mr *mr);
u64 pvrdma_sges_length(const struct pvrdma_wqe *wqe);
enum pvrdma_verdict pvrdma_sges_measure(struct pvrdma_req *req, const struct pvrdma_wqe *wqe);
enum pvrdma_verdict pvrdma_sges_keep(struct pvrdma_req *req, const struct pvrdma_wqe *wqe,
				     bool write);
enum pvrdma_verdict pvrdma_sges_map(struct pvrdma_pass *pass, struct pvrdma_req *req,
				    const struct pvrdma_wqe *wqe, bool write, u32 max_host);
int pvrdma_sges_register(struct pvrdma_req *req);
void pvrdma_sges_unmap(struct pvrdma_req *req);

/* cq.c, notify.c */
void pvrdma_cq_publish(struct pvrdma_lane *lane);
void pvrdma_wq_return_slot(struct pvrdma_wq *wq);
void pvrdma_cq_post(struct pvrdma_req *req);
void pvrdma_cq_resume(struct pvrdma_cq *cq);
void pvrdma_cq_forget(struct pvrdma_qp *qp);
void pvrdma_cqs_check(struct pvrdma_lane *lane);
void pvrdma_cq_watch(struct pvrdma_cq *cq);
void pvrdma_cq_wake_consumer(struct pvrdma_cq *cq);
bool pvrdma_cq_announce(struct pvrdma_cq *cq, bool solicited);
void pvrdma_cq_arm(struct pvrdma_cq *cq, enum pvrdma_arm arm, bool late);
void pvrdma_cq_polled(struct pvrdma_cq *cq);
void pvrdma_cq_quiesce(struct pvrdma_cq *cq);
bool pvrdma_cq_flush_pending(struct pvrdma_cq *cq);

/* queue.c */
void pvrdma_scan_add(struct pvrdma_wq *wq);
void pvrdma_scan_remove(struct pvrdma_wq *wq);
void pvrdma_wq_touch(struct pvrdma_wq *wq);
enum pvrdma_verdict pvrdma_wq_wait(struct pvrdma_wq *wq, enum pvrdma_wait wait);
void pvrdma_wq_reset(struct pvrdma_wq *wq);
bool pvrdma_wq_observe(struct pvrdma_wq *wq);
void pvrdma_wq_schedule(struct pvrdma_wq *wq);
void pvrdma_wq_copy(struct pvrdma_wq *wq, u32 index, struct pvrdma_wqe *wqe);
struct pvrdma_req *pvrdma_wq_fetch(struct pvrdma_wq *wq, struct pvrdma_wqe *wqe);
void pvrdma_wq_consume(struct pvrdma_wq *wq, struct pvrdma_req *req);
void pvrdma_req_free(struct pvrdma_req *req);

/* table.c, lane.c, event.c, ring.c */
struct pvrdma_mr *pvrdma_mr_find(struct pvrdma_wq *wq, u32 key);
void pvrdma_lane_signal(struct pvrdma_lane *lane, int bit);
bool pvrdma_lane_has_work(const struct pvrdma_lane *lane);
u64 pvrdma_lane_max_sleep(const struct pvrdma_lane *lane);
void pvrdma_events_retry(struct pvrdma_datapath *dp);
bool pvrdma_event_notify(struct pvrdma_datapath *dp, u32 cq_handle);
void pvrdma_ring_publish(struct pvrdma_ring *ring);

#endif /* PVRDMA_DATAPATH_PRIVATE_H */
