/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The data path: from a guest's rings to a backend, and back to the guest's CQs.
 *
 * A lane is a lock, a worker thread and the queues that they serve. A pass is one bounded round
 * of a lane's work, and runs in the thread that learns of the work. Documentation/design.rst has
 * the glossary, and Documentation/locking.rst has the lock order.
 */
#ifndef PVRDMA_DATAPATH_H
#define PVRDMA_DATAPATH_H

#include <linux/if_ether.h>

#include "datapath/objects.h"
#include "datapath/thread.h"

#define PVRDMA_MAX_UAR		512
#define PVRDMA_MAX_GIDS		128
#define PVRDMA_MAX_GRANTS	64
#define PVRDMA_MAX_REFUSALS	16
#define PVRDMA_MAX_LANES	16
/* CREATE_QP counts ring pages in 16 bits. */
#define PVRDMA_MAX_QP_WR	32768
#define PVRDMA_MAX_MSG_SIZE	0x80000000u
#define PVRDMA_GID_STRLEN	48
/* The lowest limit on bandwidth, in bytes per second. */
#define PVRDMA_MIN_BANDWIDTH	1000
/* This bit is set in the offset of an access that is not an aligned 32-bit word. */
#define PVRDMA_REG_INVALID	BIT(31)
/* As a traffic class or service level, this value leaves the choice to the guest. */
#define PVRDMA_GUESTS_CHOICE	(-1)

enum pvrdma_refused {
	PVRDMA_REFUSED_SETUP,	/* the shared region */
	PVRDMA_REFUSED_BIND,	/* an address, as the guest added it */
	PVRDMA_REFUSED_SOURCE,	/* an address, as the guest sent from it */
	PVRDMA_REFUSED_LOAD,	/* a saved state */
	PVRDMA_REFUSED_SAVE,	/* a request to save the state */
	PVRDMA_REFUSED_MOVE,	/* a connection to an address, which did not survive */
};

/* What the device last refused, oldest first; see refusals.c. */
struct pvrdma_refusals {
	spinlock_t lock;		/* guards the rest */
	u32 count;
	struct pvrdma_refusal {
		enum pvrdma_refused what;
		union ib_gid gid;
		const char *cause;
	} entries[PVRDMA_MAX_REFUSALS];
};

/* The state of a device. The first three values are part of the format of a saved state. */
enum pvrdma_state {
	PVRDMA_STATE_IDLE,	/* holds nothing of the guest's */
	PVRDMA_STATE_SHARED,	/* has its shared region */
	PVRDMA_STATE_ACTIVE,	/* takes commands and doorbells */
	PVRDMA_STATE_FAILED,	/* has only the guest's rings, and flushes what is posted */
};

/**
 * struct pvrdma_datapath_ops - what the data path needs from the VFIO layer
 * @interrupt: signals a vector; returns false if nobody listens
 * @track: with @on, has each store to a UAR page reported to pvrdma_doorbell(); without it,
 *	lets stores land in memory unreported. Returns whether the page is now as asked.
 */
struct pvrdma_datapath_ops {
	bool (*interrupt)(struct pvrdma_datapath *dp, enum pvrdma_vector vector);
	bool (*track)(struct pvrdma_datapath *dp, u32 page, bool on);
};

struct pvrdma_table {
	struct xarray objects;
	u32 next;
};

/* An entry of the guest's GID table. The guest can send from it while it has the claim. */
struct pvrdma_gid {
	struct pvrdma_claim claim;
	bool bound;
};

/* The two event rings, and the interrupts that announce them. */
struct pvrdma_events {
	spinlock_t lock;		/* guards the rest */
	u32 imr;
	u32 causes;			/* vectors to signal */
	struct pvrdma_ring async_ring;
	struct pvrdma_ring notify_ring;
	struct list_head pending;	/* events that wait to enter the ring, oldest first */
	/*
	 * The device's failure and the port's two events have an entry each, because the guest
	 * must get them in order.
	 */
	struct pvrdma_pending of_port[PVRDMA_EVENT_PORT_ERR - PVRDMA_EVENT_DEVICE_FATAL + 1];
};

struct pvrdma_lane {
	struct mutex lock;		/* guards all but @flags, @changed and @scanned */
	struct pvrdma_datapath *dp;
	u32 index;
	struct pvrdma_thread worker;
	struct pvrdma_pace *pace;
	struct pvrdma_poll_group group;

	u64 now;			/* pvrdma_clock() when the lock was taken */
	u64 last_work;			/* when a pass last found work */
	u64 last_retry;			/* when waiting queues were last tried again */
	u64 last_hints;			/* when the doorbell words were last read */
	u64 sleep_ns;			/* for how long the worker may be asleep */
	u32 next_cid;
	u32 sends_run;			/* how many times a send queue has been run */
	u32 nr_cqs;
	struct task_struct *last_vcpu;	/* the vCPU that last started polling */
	struct pvrdma_cq *unpublished;	/* a CQ whose tail lags; set only while @gathers */
	/* A receive queue and a send queue whose heads lag; set only while @gathers. */
	struct pvrdma_wq *unreturned[2];
	bool gathers;			/* index stores are put off until pvrdma_cq_publish() */
	bool full_scan;			/* the next scan reads cold receive rings too */
	bool retry;			/* the next pass tries the waiting queues again */
	struct list_head polled;	/* the ctx_lanes that it polls */
	struct list_head recvs;		/* receive queues with new entries */
	struct list_head sends;		/* send queues with new entries */
	struct list_head waiting;	/* queues that cannot go on yet */
	struct list_head watched;	/* CQs with a pending notification or a backlog */

	unsigned long flags;		/* atomic: enum pvrdma_host_event, and PVRDMA_LANE_* */
	DECLARE_BITMAP(changed, PVRDMA_MAX_UAR);	/* newly untracked contexts */
	int scanned;			/* the last full scan that it has finished */
} ____cacheline_aligned;

struct pvrdma_datapath {
	struct pvrdma_obs obs;
	const struct pvrdma_datapath_ops *ops;
	struct mutex *cmd_lock;		/* the control path's lock; lane locks nest inside it */
	/*
	 * Wakes the command thread, because @has_stuck_qp or @has_news is set, or pvrdma_mem.wake
	 * was called. It can be called in any context.
	 */
	void (*call_control)(struct pvrdma_datapath *dp);

	/* These are constant while the device is open. A closed device has no lanes. */
	enum pvrdma_mode mode;
	bool can_track;
	u32 *uar;
	struct pvrdma_lane *lanes;
	u32 nr_lanes;

	/* Constant from the guest's set-up to the next teardown. */
	struct pvrdma_caps caps;

	/* These change under the command lock and all lane locks, so any one lock allows a read. */
	enum pvrdma_state state;
	bool holds_interrupts;		/* interrupts are held back for a pause */
	bool stopped;			/* the VM is stopped, so guest memory must not change */
	struct pvrdma_table tables[PVRDMA_NUM_TYPES];
	struct xarray keys;		/* MRs by the guest's key >> 8 */
	struct pvrdma_ctx *kernel_ctx;
	struct pvrdma_gid gids[PVRDMA_MAX_GIDS];
	union ib_gid grants[PVRDMA_MAX_GRANTS];
	u32 nr_grants;
	u8 mac[ETH_ALEN];		/* unless zero, its link-local address is granted too */
	int traffic_class, service_level;
	u64 bandwidth;			/* the limit on sends in bytes per second, or 0 */
	/* Until this pvrdma_clock(), a source address that the host lacks is waited for. */
	u64 arrival_ends;
	struct pvrdma_peer *self;	/* stands for the guest's own addresses, if it can move */
	DECLARE_HASHTABLE(peers, 6);

	/* All lanes use the remaining fields. */
	struct mutex track_lock;	/* guards pvrdma_ctx.untracked of every context */
	struct mutex keys_lock;		/* guards fast-registration MRs, and @page_list */
	u64 page_list[PVRDMA_FAST_REG_MAX_PAGES];
	bool missed_inline;		/* an inline request was seen too late; see inline.c */
	atomic_t full_scans;		/* the last full scan that a lane has asked for */
	atomic_t nr_sge_regions;
	atomic64_t paid_until;		/* see bandwidth.c */
	u32 has_stuck_qp;
	u32 has_news;			/* the pairings have something to act on */
	spinlock_t stranger_lock;	/* guards the next two */
	bool has_stranger;
	struct pvrdma_dest stranger;	/* a datagram's addresses, which have no pairing yet */
	struct pvrdma_events events;
	struct pvrdma_refusals refusals;
	struct pvrdma_mem mem;
	struct pvrdma_host host;
	struct pvrdma_hq detached;	/* stands in for every host queue that is gone */
};

/* Whether the guest has rings that we serve, though the VM may be stopped. */
static inline bool pvrdma_is_up(const struct pvrdma_datapath *dp)
{
	return dp->state >= PVRDMA_STATE_ACTIVE;
}

static inline void pvrdma_pairings_call(struct pvrdma_datapath *dp)
{
	WRITE_ONCE(dp->has_news, true);
	dp->call_control(dp);
}

/* Asserts that the caller holds the command lock or the lock of any one lane. */
static inline void pvrdma_assert_locked(const struct pvrdma_datapath *dp)
{
#ifdef CONFIG_LOCKDEP
	u32 i;

	for (i = 0; i < dp->nr_lanes; i++)
		if (lockdep_is_held(&dp->lanes[i].lock))
			return;
	lockdep_assert_held(dp->cmd_lock);
#endif
}

static inline struct pvrdma_lane *pvrdma_obj_lane(const struct pvrdma_obj *obj)
{
	return obj->ctx_lane->lane;
}

/* worker.c */
void pvrdma_datapath_init(struct pvrdma_datapath *dp);
int pvrdma_lanes_start(struct pvrdma_datapath *dp, u32 count);
void pvrdma_lanes_stop(struct pvrdma_datapath *dp);

/* stop.c */
void pvrdma_qp_stop(struct pvrdma_qp *qp);
void pvrdma_qp_reset(struct pvrdma_qp *qp);
void pvrdma_qp_detach(struct pvrdma_qp *qp);
void pvrdma_qp1_rewind(struct pvrdma_qp *qp);
void pvrdma_srq_detach(struct pvrdma_srq *srq);

/* shelve.c */
void pvrdma_qp_shelve_begin(struct pvrdma_qp *qp);
bool pvrdma_qp_shelve_end(struct pvrdma_qp *qp);
bool pvrdma_qp_runs_dry(struct pvrdma_qp *qp);
bool pvrdma_qp_post_receives(struct pvrdma_qp *qp);
void pvrdma_qp_stop_anew(struct pvrdma_qp *qp);

/* peer.c */
struct pvrdma_peer *pvrdma_peer_find(struct pvrdma_datapath *dp, const union ib_gid *ours,
				     const union ib_gid *theirs);
void pvrdma_peer_add(struct pvrdma_datapath *dp, struct pvrdma_peer *peer);

/* doorbell.c, pass.c */
void pvrdma_doorbell(struct pvrdma_datapath *dp, u32 offset, u32 val, enum pvrdma_mode mode);
void pvrdma_wq_catch_up(struct pvrdma_wq *wq);
void pvrdma_ctx_catch_up(struct pvrdma_datapath *dp, struct pvrdma_ctx *ctx);
void pvrdma_lane_run(struct pvrdma_lane *lane);

/* placement.c */
void pvrdma_ctx_init(struct pvrdma_datapath *dp, struct pvrdma_ctx *ctx);
void pvrdma_cq_join(struct pvrdma_datapath *dp, struct pvrdma_cq *cq);
void pvrdma_srq_join(struct pvrdma_datapath *dp, struct pvrdma_srq *srq);
void pvrdma_qp_join(struct pvrdma_qp *qp);
void pvrdma_cq_leave(struct pvrdma_cq *cq);
void pvrdma_srq_leave(struct pvrdma_srq *srq);
void pvrdma_qp_leave(struct pvrdma_qp *qp);

/* poll.c */
void pvrdma_poll_attach(struct pvrdma_datapath *dp, struct pvrdma_ctx *ctx);
void pvrdma_poll_detach(struct pvrdma_datapath *dp, struct pvrdma_ctx *ctx);
void pvrdma_poll_leave(struct pvrdma_ctx_lane *cl);
void pvrdma_poll_warm_up(struct pvrdma_ctx_lane *cl);
void pvrdma_poll_set_last_vcpu(struct pvrdma_lane *lane, struct task_struct *task);
void pvrdma_tracking_lost(struct pvrdma_datapath *dp);

/* complete.c, qp_state.c, fastreg.c */
void pvrdma_qp_check_host(struct pvrdma_qp *qp);
bool pvrdma_qp_apply(struct pvrdma_qp *qp, enum pvrdma_cause cause);
bool pvrdma_qp_raise_once(struct pvrdma_qp *qp, enum pvrdma_event event);
void pvrdma_qp_hold(struct pvrdma_qp *qp, enum pvrdma_hold hold);
int pvrdma_fast_reg_load(struct pvrdma_mr *mr, const struct pvrdma_saved_registration *saved,
			 const struct pvrdma_run *runs, u32 nr_runs);
bool pvrdma_fast_reg_destroy(struct pvrdma_mr *mr);

/* inline.c */
int pvrdma_inline_load(struct pvrdma_wq *wq, u32 index, const void *data, u32 length);

/* cq.c, notify.c */
void pvrdma_cq_restore(struct pvrdma_qp *qp, struct pvrdma_req *req);
void pvrdma_cq_set_pending(struct pvrdma_cq *cq);
void pvrdma_cq_set_known(struct pvrdma_cq *cq);

/* bandwidth.c, wq_type.c */
void pvrdma_bandwidth_set(struct pvrdma_datapath *dp, u64 bandwidth);
const struct pvrdma_wq_type *pvrdma_wq_type(enum pvrdma_object kind, enum ib_qp_type type);

/* queue.c */
int pvrdma_wq_create(struct pvrdma_wq *wq, struct pvrdma_pins *pins, u32 first_page, u32 entries);
void pvrdma_wq_destroy(struct pvrdma_wq *wq);
struct pvrdma_req *pvrdma_wq_take(struct pvrdma_wq *wq);
void pvrdma_wq_restore(struct pvrdma_req *req);

/* table.c */
void *pvrdma_obj_find(struct pvrdma_datapath *dp, enum pvrdma_type type, u32 handle,
		      const struct pvrdma_ctx *ctx);
struct pvrdma_ctx *pvrdma_ctx_find(struct pvrdma_datapath *dp, u32 handle);
void pvrdma_obj_count(struct pvrdma_datapath *dp, enum pvrdma_type type, s64 n);
void pvrdma_obj_free(struct pvrdma_datapath *dp, enum pvrdma_type type, struct pvrdma_obj *obj);
int pvrdma_access_check(struct pvrdma_datapath *dp, u32 flags, bool of_mr);

/* source.c */
bool pvrdma_gid_is_unicast(const union ib_gid *gid);
bool pvrdma_gid_is_granted(const struct pvrdma_datapath *dp, const union ib_gid *gid);
int pvrdma_gid_refuse(struct pvrdma_datapath *dp, enum pvrdma_refused what,
		      const union ib_gid *gid);
int pvrdma_gid_not_on_host(struct pvrdma_datapath *dp, enum pvrdma_refused what,
			   const union ib_gid *gid);
int pvrdma_dest_init(struct pvrdma_datapath *dp, struct pvrdma_dest *dest, u32 sgid_index,
		     const u8 *dgid, u8 traffic_class, u8 sl);

/* lane.c */
void pvrdma_lane_lock(struct pvrdma_lane *lane);
void pvrdma_lane_unlock(struct pvrdma_lane *lane);
void pvrdma_lanes_lock(struct pvrdma_datapath *dp);
void pvrdma_lanes_unlock(struct pvrdma_datapath *dp);

/* event.c */
void pvrdma_event_raise(struct pvrdma_datapath *dp, enum pvrdma_event type, struct pvrdma_obj *obj);
void pvrdma_events_forget(struct pvrdma_datapath *dp, struct pvrdma_obj *obj);
void pvrdma_interrupts_cause(struct pvrdma_datapath *dp, u32 vectors);
void pvrdma_interrupts_mask(struct pvrdma_datapath *dp, u32 imr);
void pvrdma_interrupts_flush(struct pvrdma_datapath *dp);

/* refusals.c */
const char *pvrdma_gid_format(char *buf, const union ib_gid *gid);
void pvrdma_refusals_create(struct pvrdma_datapath *dp);
void pvrdma_refusals_note(struct pvrdma_datapath *dp, enum pvrdma_refused what,
			  const union ib_gid *gid, const char *cause);
void pvrdma_refusals_forget(struct pvrdma_datapath *dp, enum pvrdma_refused what,
			    const union ib_gid *gid);

/* ring.c */
u32 pvrdma_wqe_stride(enum pvrdma_object kind, u32 max_sge);
u64 pvrdma_ring_pages(u32 size, u32 stride);
void pvrdma_ring_init(struct pvrdma_ring *ring, struct pvrdma_pins *pins, u32 state,
		      u32 first_page, u32 size, u32 stride);
int pvrdma_ring_room(const struct pvrdma_ring *ring);

#endif /* PVRDMA_DATAPATH_H */
