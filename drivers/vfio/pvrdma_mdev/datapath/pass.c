// SPDX-License-Identifier: GPL-2.0
/*
 * The pass: one round of a lane's work. It runs in the thread that learns of the work: a vCPU
 * that has rung a doorbell, a thread that runs a command, or the lane's worker.
 *
 * A pass has a budget of requests, and the lane's lock is dropped between passes. So a guest that
 * refills its rings for ever cannot block a reset, or any other user of the lane.
 */
#include "datapath/private.h"

#define PVRDMA_RECV_BUDGET	2048
#define PVRDMA_SEND_BUDGET	256

/*
 * Takes the lane's flags and raises the port's events among them. It also decides whether this
 * pass tries the waiting queues again.
 */
static unsigned long pvrdma_lane_take_events(struct pvrdma_lane *lane)
{
	unsigned long flags = READ_ONCE(lane->flags) ? xchg(&lane->flags, 0) : 0;

	if (flags & BIT(PVRDMA_HOST_PORT_DOWN))
		pvrdma_event_raise(lane->dp, PVRDMA_EVENT_PORT_ERR, NULL);
	if (flags & BIT(PVRDMA_HOST_PORT_UP))
		pvrdma_event_raise(lane->dp, PVRDMA_EVENT_PORT_ACTIVE, NULL);
	if (flags & BIT(PVRDMA_HOST_FATAL))
		pvrdma_event_raise(lane->dp, PVRDMA_EVENT_DEVICE_FATAL, NULL);
	lane->retry |= flags || lane->now - lane->last_retry >= PVRDMA_WATCH_NS;
	return flags;
}

/* The list rotates, so that queues which wait for the same thing take turns at being first. */
static void pvrdma_lane_retry(struct pvrdma_lane *lane)
{
	struct pvrdma_wq *wq, *next;

	list_rotate_left(&lane->waiting);
	list_for_each_entry_safe(wq, next, &lane->waiting, pending) {
		list_del_init(&wq->pending);
		pvrdma_wq_schedule(wq);
	}
	lane->last_retry = lane->now;
	lane->retry = false;
}

/* Runs the queues on @list. Returns whether the list could be emptied within @budget. */
static bool pvrdma_queues_run(struct pvrdma_pass *pass, struct list_head *list, int budget)
{
	struct pvrdma_wq *wq;

	pass->budget = budget;
	while ((wq = list_first_entry_or_null(list, struct pvrdma_wq, pending))) {
		if (pass->budget <= 0) {
			pvrdma_inc(&pass->lane->dp->obs, budget_yields);
			return false;
		}
		list_del_init(&wq->pending);
		pvrdma_wq_run(pass, wq);
	}
	return true;
}

/*
 * Posts the receives in the guest's ring to a starved host queue, in which a message has found no
 * receive. The backend is told that the ring has been read only if no receive is left there.
 * Otherwise the message goes on waiting for those receives.
 */
static void pvrdma_queue_feed(struct pvrdma_pass *pass, struct pvrdma_hq *hq)
{
	struct pvrdma_wq *wq = hq->is_srq ? &((struct pvrdma_srq *)hq->owner)->wq :
					    &((struct pvrdma_qp *)hq->owner)->rq;

	/* Fully ordered, so the ring is read after the message was seen. */
	xchg(&hq->starved, false);
	if (pvrdma_is_polled(wq->ctx_lane))
		pvrdma_bell_infer(wq);
	if (!list_empty(&wq->pending)) {
		list_del_init(&wq->pending);
		pvrdma_wq_run(pass, wq);
	}
	if (wq->ring.index == wq->tail && !wq->parked && list_empty(&wq->restored))
		hq->ops->ring_read(hq, &pass->batch);
}

/* Reaps every active host queue. The list rotates, so that no queue is always the first. */
static void pvrdma_queues_reap(struct pvrdma_pass *pass)
{
	struct list_head *active = &pass->lane->group.active;
	struct pvrdma_hq *hq;
	LIST_HEAD(round);
	u32 before, nr_empty = 0;

	if (list_empty(active))
		return;
	pass->budget = PVRDMA_RECV_BUDGET;
	list_rotate_left(active);
	list_splice_init(active, &round);
	while ((hq = list_first_entry_or_null(&round, struct pvrdma_hq, active))) {
		list_move_tail(&hq->active, active);
		before = pass->reaped;
		pvrdma_hq_reap(pass, hq);
		if (READ_ONCE(hq->starved) && pass->budget > 0)
			pvrdma_queue_feed(pass, hq);
		pvrdma_group_polled(hq, pass->reaped != before, nr_empty);
		nr_empty += pass->reaped == before;
	}
}

/* Gives the busy host queues turns to copy, until they have used @bytes. */
static void pvrdma_queues_resume(struct pvrdma_pass *pass, int bytes)
{
	struct list_head *busy = &pass->lane->group.busy;
	struct pvrdma_hq *hq;

	pass->batch.bytes = bytes;
	while (pass->batch.bytes > 0 && (hq = list_first_entry_or_null(busy, typeof(*hq), busy))) {
		list_del_init(&hq->busy);
		hq->ops->resume(hq, &pass->batch);
		pvrdma_pass_finish(pass);
	}
}

/* Runs one pass, in which backends may copy about @bytes. Returns how many requests ended. */
u32 pvrdma_pass_run(struct pvrdma_lane *lane, int bytes)
{
	u32 first_cid = lane->next_cid;
	struct pvrdma_pass pass;
	bool receives_posted, worked;
	unsigned long flags;
	int full_scan;

	pvrdma_pass_init(&pass, lane, bytes);
	flags = pvrdma_lane_take_events(lane);
	pvrdma_group_collect(&lane->dp->host, &lane->group, lane->retry);
	if (lane->retry)
		pvrdma_lane_retry(lane);
	full_scan = pvrdma_poll_scan(lane, flags);

	/* Receives go first, or the answer to a send could arrive before its receive is posted. */
	receives_posted = pvrdma_queues_run(&pass, &lane->recvs, PVRDMA_RECV_BUDGET);
	if (receives_posted && full_scan != lane->scanned)
		/* Pairs with pvrdma_full_scan_is_done(). */
		smp_store_release(&lane->scanned, full_scan);
	pvrdma_queues_reap(&pass);
	if (receives_posted)
		pvrdma_queues_run(&pass, &lane->sends, PVRDMA_SEND_BUDGET);
	worked = pass.batch.bytes != bytes || !list_empty(&lane->group.busy);
	/* A quarter is always left for the busy queues, or new work could starve them. */
	pvrdma_queues_resume(&pass, max(pass.batch.bytes, bytes / 4));

	pvrdma_cqs_check(lane);
	pvrdma_events_retry(lane->dp);
	if (worked || pass.reaped || flags || lane->next_cid != first_cid)
		lane->last_work = lane->now;
	return pass.reaped;
}

/**
 * pvrdma_lane_run() - run a pass for a command, unless the device is stopped or down
 * @lane: the lane
 *
 * Context: under its lock.
 */
void pvrdma_lane_run(struct pvrdma_lane *lane)
{
	lockdep_assert_held(&lane->lock);
	if (pvrdma_is_running(lane->dp))
		pvrdma_pass_run(lane, PVRDMA_VCPU_BYTES);
}

/*
 * Runs passes until the queues that a command has observed are empty or must wait. The number of
 * passes is enough for the longest ring, and is limited because the guest may keep posting.
 */
static void pvrdma_lane_catch_up(struct pvrdma_lane *lane)
{
	u32 passes = PVRDMA_MAX_QP_WR / PVRDMA_SEND_BUDGET;

	pvrdma_lane_run(lane);
	/* A message that has waited for a full scan is posted in this second pass. */
	if (pvrdma_lane_has_work(lane))
		pvrdma_lane_run(lane);
	while (--passes && !(list_empty(&lane->sends) && list_empty(&lane->recvs))) {
		pvrdma_lane_unlock(lane);
		cond_resched();
		pvrdma_lane_lock(lane);
		pvrdma_lane_run(lane);
	}
}

/**
 * pvrdma_wq_catch_up() - take what the guest posted before the command that is running
 * @wq: an SRQ, or a QP's send queue; for a QP, its receives are taken too
 *
 * Context: under the command lock alone.
 */
void pvrdma_wq_catch_up(struct pvrdma_wq *wq)
{
	struct pvrdma_lane *lane = pvrdma_wq_lane(wq);

	lockdep_assert_held(wq->dp->cmd_lock);
	pvrdma_lane_lock(lane);
	pvrdma_wq_observe(wq);
	pvrdma_wq_schedule(wq);
	if (wq->qp)
		pvrdma_wq_observe(pvrdma_qp_receives(wq->qp));
	pvrdma_lane_catch_up(lane);
	pvrdma_lane_unlock(lane);
}

/**
 * pvrdma_ctx_catch_up() - as pvrdma_wq_catch_up(), for every queue of a context
 * @dp: the device
 * @ctx: the context
 *
 * Context: under the command lock alone.
 */
void pvrdma_ctx_catch_up(struct pvrdma_datapath *dp, struct pvrdma_ctx *ctx)
{
	struct pvrdma_ctx_lane *cl;

	lockdep_assert_held(dp->cmd_lock);
	for (cl = ctx->lanes; cl < ctx->lanes + dp->nr_lanes; cl++) {
		pvrdma_lane_lock(cl->lane);
		if (pvrdma_is_polled(cl))
			pvrdma_poll_read_all(cl);
		pvrdma_lane_catch_up(cl->lane);
		pvrdma_lane_unlock(cl->lane);
	}
}
