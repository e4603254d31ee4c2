// SPDX-License-Identifier: GPL-2.0
/*
 * Polling a context's rings, so that its doorbells need no VM exit. policy.h has the decisions,
 * this file carries them out, and scan.c finds the work.
 *
 * Starting and stopping
 * ---------------------
 * KVM normally tracks a context's doorbell page, and each store to the page exits. Once a
 * context rings often enough, the module stops that tracking, and the context is untracked. The
 * module tracks the page again when the context goes idle, or when polling could give a wrong
 * result; see inline.c and pvrdma_qp_check_exposure(). A context is also untracked while KVM
 * cannot track its page, as after the VMM has moved the BAR.
 *
 * A worker that has no CPU to itself can be much slower than exits, or still much faster. So the
 * doorbell mode auto measures both ways for such a context, and keeps the faster one.
 *
 * Lanes
 * -----
 * Whether a context is untracked is one fact for all lanes, under track_lock. Each lane polls
 * its own queues of the context. After the tracking has resumed, each lane reads those queues
 * once more, so no store falls between the two regimes.
 */
#include <linux/moduleparam.h>

#include "datapath/private.h"

/* How many requests a new connection makes before its context may be polled. */
#define PVRDMA_WARM_UP	16

static unsigned int poll_threshold = 16;
module_param(poll_threshold, uint, 0644);
MODULE_PARM_DESC(poll_threshold,
		 "Doorbells within 10 ms after which a context is polled; a slow one counts up to 4 times (default: 16)");

static unsigned int poll_idle_us = 20000;
module_param(poll_idle_us, uint, 0644);
MODULE_PARM_DESC(poll_idle_us,
		 "Idle microseconds after which polling of a context ends (default: 20000)");

static bool pvrdma_ctx_lane_is_empty(const struct pvrdma_ctx_lane *cl)
{
	return list_empty(&cl->cqs) && list_empty(&cl->rqs.hot) && !cl->rqs.nr_cold;
}

/* Begins to poll a ctx_lane. A later pass stops polling it if its context is tracked. */
void pvrdma_poll_enter(struct pvrdma_ctx_lane *cl)
{
	struct pvrdma_lane *lane = cl->lane;

	if (!list_empty(&cl->polled) || pvrdma_ctx_lane_is_empty(cl))
		return;
	list_add_tail(&cl->polled, &lane->polled);
	cl->last_active = lane->now;
	cl->sqs.last_read = lane->now;
	cl->rqs.last_read = lane->now;
	WRITE_ONCE(cl->quiesced, false);
	lane->last_work = lane->now;
	pvrdma_thread_kick(&lane->worker);
}

/* Whether a program would get a wrong result from being polled. */
static bool pvrdma_ctx_needs_exits(const struct pvrdma_ctx *ctx)
{
	return READ_ONCE(ctx->inlines) || atomic_read(&ctx->exposed_qps);
}

static bool pvrdma_ctx_is_always_polled(struct pvrdma_datapath *dp, struct pvrdma_ctx *ctx)
{
	return dp->mode == PVRDMA_MODE_POLL && !pvrdma_ctx_is_kernel(ctx) &&
	       !pvrdma_ctx_needs_exits(ctx);
}

/* Has a context's doorbells exit again, if the doorbell mode and the VFIO layer allow it. */
static void pvrdma_ctx_track(struct pvrdma_datapath *dp, struct pvrdma_ctx *ctx)
{
	mutex_lock(&dp->track_lock);
	WRITE_ONCE(ctx->must_leave, false);
	if (ctx->untracked && !pvrdma_ctx_is_always_polled(dp, ctx) &&
	    dp->ops->track(dp, ctx->obj.handle, true)) {
		/* Pairs with pvrdma_poll_quiesce(). */
		smp_store_release(&ctx->untracked, false);
		pvrdma_inc(&dp->obs, poll_cq_ppoll_to);
	}
	mutex_unlock(&dp->track_lock);
}

/*
 * Notifies the CQs of a ctx_lane whose arms may have been missed. If the context is tracked
 * again, or the ctx_lane is empty, this also stops polling it.
 */
static void pvrdma_poll_quiesce(struct pvrdma_ctx_lane *cl)
{
	struct pvrdma_cq *cq;

	if (list_empty(&cl->polled))
		return;
	/* Once @untracked is false, every store is reported. Find the earlier ones. */
	if (!smp_load_acquire(&cl->ctx->untracked) || pvrdma_ctx_lane_is_empty(cl)) {
		pvrdma_hints_take(cl);
		pvrdma_poll_read_all(cl);
		list_del_init(&cl->polled);
		cl->rate.doorbells = 0;
		WRITE_ONCE(cl->quiesced, false);
	}
	if (!cl->quiesced)
		list_for_each_entry(cq, &cl->cqs, link)
			pvrdma_cq_quiesce(cq);
	WRITE_ONCE(cl->quiesced, true);
	cl->last_active = cl->lane->now;
}

/**
 * pvrdma_poll_leave() - stop polling a context, if the doorbell mode allows it
 * @cl: the context's ctx_lane on the locked lane
 *
 * Context: under its lane's lock.
 */
void pvrdma_poll_leave(struct pvrdma_ctx_lane *cl)
{
	lockdep_assert_held(&cl->lane->lock);
	pvrdma_ctx_track(cl->lane->dp, cl->ctx);
	pvrdma_poll_quiesce(cl);
}

/**
 * pvrdma_poll_attach() - choose how a new context's doorbells arrive
 * @dp: the device
 * @ctx: a context that has no object yet
 *
 * Context: under every lane's lock.
 */
void pvrdma_poll_attach(struct pvrdma_datapath *dp, struct pvrdma_ctx *ctx)
{
	lockdep_assert_held(&dp->lanes[0].lock);
	pvrdma_hints_clear(dp, ctx);
	ctx->untracked = pvrdma_ctx_is_always_polled(dp, ctx) ||
			 !dp->ops->track(dp, ctx->obj.handle, true);
}

/**
 * pvrdma_poll_detach() - undo pvrdma_poll_attach()
 * @dp: the device
 * @ctx: a context that has no object left
 *
 * Context: under every lane's lock.
 */
void pvrdma_poll_detach(struct pvrdma_datapath *dp, struct pvrdma_ctx *ctx)
{
	u32 i;

	lockdep_assert_held(&dp->lanes[0].lock);
	for (i = 0; i < dp->nr_lanes; i++) {
		list_del_init(&ctx->lanes[i].polled);
		clear_bit(ctx->obj.handle, dp->lanes[i].changed);
	}
	dp->ops->track(dp, ctx->obj.handle, false);
}

/**
 * pvrdma_poll_set_last_vcpu() - record the vCPU whose CPU a lane's worker keeps off
 * @lane: the lane
 * @task: a vCPU, or NULL
 *
 * Context: under the lane's lock.
 */
void pvrdma_poll_set_last_vcpu(struct pvrdma_lane *lane, struct task_struct *task)
{
	lockdep_assert_held(&lane->lock);
	if (lane->last_vcpu)
		put_task_struct(lane->last_vcpu);
	lane->last_vcpu = task ? get_task_struct(task) : NULL;
}

/**
 * pvrdma_poll_warm_up() - keep a context from being polled for its next few requests
 * @cl: the ctx_lane of a QP that can now send
 *
 * A program that uses the inline flag mostly does so in its first messages.
 *
 * Context: under its lane's lock.
 */
void pvrdma_poll_warm_up(struct pvrdma_ctx_lane *cl)
{
	lockdep_assert_held(&cl->lane->lock);
	if (cl->lane->dp->mode != PVRDMA_MODE_AUTO || pvrdma_ctx_is_kernel(cl->ctx))
		return;
	WRITE_ONCE(cl->ctx->warm_up, PVRDMA_WARM_UP);
	pvrdma_poll_leave(cl);
}

static bool pvrdma_ctx_may_be_polled(const struct pvrdma_ctx *ctx)
{
	return !atomic_read(&ctx->unknown_cqs) && !READ_ONCE(ctx->warm_up) &&
	       !pvrdma_ctx_needs_exits(ctx) && !ctx->trial.exits;
}

static struct pvrdma_progress pvrdma_ctx_progress(const struct pvrdma_ctx_lane *cl)
{
	/* The clocks of two CPUs can differ a little. */
	struct pvrdma_progress sum = { max(cl->lane->now, cl->ctx->trial.start.time) };
	u32 i;

	for (i = 0; i < cl->lane->dp->nr_lanes; i++) {
		sum.begun += READ_ONCE(cl->ctx->lanes[i].begun);
		sum.ended += READ_ONCE(cl->ctx->lanes[i].ended);
		sum.shared += READ_ONCE(cl->ctx->lanes[i].shared);
	}
	return sum;
}

/* Ends a context's sample of its speed if that is due, and decides whether it may be polled. */
static void pvrdma_ctx_measure(struct pvrdma_ctx_lane *cl)
{
	struct pvrdma_trial *trial = &cl->ctx->trial, next;
	struct pvrdma_datapath *dp = cl->lane->dp;

	/* A stale time only leads to the check under the lock, or to one in the next pass. */
	if (cl->lane->now < data_race(trial->due) || dp->mode != PVRDMA_MODE_AUTO)
		return;
	mutex_lock(&dp->track_lock);
	if (cl->lane->now >= trial->due) {
		next = pvrdma_trial_next(*trial, pvrdma_ctx_progress(cl), cl->rate.least_gap);
		if (trial->trying && !next.trying && next.exits)
			pvrdma_inc(&dp->obs, poll_slower);
		if (next.exits && cl->ctx->untracked)
			WRITE_ONCE(cl->ctx->must_leave, true);
		*trial = next;
	}
	mutex_unlock(&dp->track_lock);
}

/*
 * Stops tracking a context's doorbell page, so that its doorbells only land in memory. The other
 * lanes are told first, so that none of them misses a doorbell.
 */
static void pvrdma_ctx_untrack(struct pvrdma_ctx_lane *cl)
{
	struct pvrdma_lane *lane, *own = cl->lane;
	struct pvrdma_datapath *dp = own->dp;
	struct pvrdma_ctx *ctx = cl->ctx;

	lockdep_assert_held(&dp->track_lock);
	/* The sample must not include the time before the polling. */
	if (!ctx->trial.trying) {
		ctx->trial.start = pvrdma_ctx_progress(cl);
		ctx->trial.due = own->now + PVRDMA_SAMPLE_NS;
	}
	WRITE_ONCE(ctx->untracked, true);
	for (lane = dp->lanes; lane < dp->lanes + dp->nr_lanes; lane++) {
		if (lane == own)
			continue;
		/* Fully ordered, so a lane that sees the bit finds the context untracked. */
		test_and_set_bit(ctx->obj.handle, lane->changed);
		pvrdma_lane_signal(lane, PVRDMA_LANE_CHANGED);
	}
	/* Tracked stores reach the page too. They have been handled, so clear their words. */
	pvrdma_hints_clear(dp, ctx);
	if (!dp->ops->track(dp, ctx->obj.handle, false))
		WRITE_ONCE(ctx->untracked, false);
}

/* Starts polling a context whose doorbells have become frequent. */
void pvrdma_poll_note_doorbell(struct pvrdma_ctx_lane *cl)
{
	struct pvrdma_lane *lane = cl->lane;
	struct pvrdma_datapath *dp = lane->dp;
	bool untracked;

	if (dp->mode < PVRDMA_MODE_POLL || !list_empty(&cl->polled))
		return;
	cl->rate = pvrdma_rate_next(cl->rate, lane->now);
	pvrdma_ctx_measure(cl);
	if (cl->rate.doorbells < READ_ONCE(poll_threshold))
		return;

	mutex_lock(&dp->track_lock);
	if (!cl->ctx->untracked && pvrdma_ctx_may_be_polled(cl->ctx))
		pvrdma_ctx_untrack(cl);
	untracked = cl->ctx->untracked;
	mutex_unlock(&dp->track_lock);
	if (!untracked)
		return;
	pvrdma_poll_enter(cl);
	pvrdma_poll_set_last_vcpu(lane, current);
}

/* Called as a doorbell ends, to count a slow one as several. */
void pvrdma_poll_note_delay(struct pvrdma_ctx_lane *cl)
{
	if (cl->lane->dp->mode == PVRDMA_MODE_AUTO)
		cl->rate.doorbells += pvrdma_slow_weight(pvrdma_clock() - cl->lane->now);
}

/**
 * pvrdma_tracking_lost() - report that a store to any UAR page may cause no exit from now on
 * @dp: an open device
 *
 * Context: any.
 */
void pvrdma_tracking_lost(struct pvrdma_datapath *dp)
{
	u32 i;

	for (i = 0; i < dp->nr_lanes; i++)
		pvrdma_lane_signal(&dp->lanes[i], PVRDMA_LANE_TRACKING_LOST);
}

/* Starts polling the contexts that have become untracked, or with @all every context. */
static void pvrdma_poll_changed(struct pvrdma_lane *lane, bool all)
{
	struct pvrdma_datapath *dp = lane->dp;
	struct pvrdma_ctx *ctx;
	u32 page;

	for (page = 0; page < PVRDMA_MAX_UAR; page++) {
		if (!all && !test_bit(page, lane->changed))
			continue;
		ctx = page ? xa_load(&dp->tables[PVRDMA_UC].objects, page) : dp->kernel_ctx;
		if (!ctx)
			continue;
		/* Taking the lock also waits for a lane that is still in pvrdma_ctx_untrack(). */
		mutex_lock(&dp->track_lock);
		if (all) {
			WRITE_ONCE(ctx->untracked, true);
			WRITE_ONCE(ctx->must_leave, true);
		}
		clear_bit(page, lane->changed);
		mutex_unlock(&dp->track_lock);
		pvrdma_poll_enter(&ctx->lanes[lane->index]);
	}
}

static bool pvrdma_other_lanes_are_idle(const struct pvrdma_ctx_lane *cl)
{
	const struct pvrdma_ctx_lane *other = cl->ctx->lanes;
	u32 i;

	for (i = 0; i < cl->lane->dp->nr_lanes; i++, other++)
		if (other != cl && !list_empty(&other->polled) && !READ_ONCE(other->quiesced))
			return false;
	return true;
}

static void pvrdma_poll_check_idle(struct pvrdma_ctx_lane *cl)
{
	u64 idle_ns = (u64)READ_ONCE(poll_idle_us) * NSEC_PER_USEC;
	struct pvrdma_poll_facts facts = {
		.must_leave = READ_ONCE(cl->ctx->must_leave),
		.untracked = READ_ONCE(cl->ctx->untracked),
		.idle = cl->lane->now > cl->last_active + idle_ns,
	};

	facts.all_idle = facts.idle && pvrdma_other_lanes_are_idle(cl);
	switch (pvrdma_poll_decide(facts)) {
	case PVRDMA_POLL_TRACK:
		pvrdma_poll_leave(cl);
		break;
	case PVRDMA_POLL_QUIESCE:
		pvrdma_poll_quiesce(cl);
		break;
	case PVRDMA_POLL_GO_ON:
		break;
	}
}

/*
 * Finds new entries in every polled ctx_lane, and returns the number of the last full scan that
 * this covers. Send rings are read first, so that a receive that was posted before a send is
 * always found if the send is.
 */
int pvrdma_poll_scan(struct pvrdma_lane *lane, unsigned long flags)
{
	int full_scan = atomic_read_acquire(&lane->dp->full_scans);
	bool hints = pvrdma_hints_are_due(lane->last_hints, lane->now);
	struct pvrdma_ctx_lane *cl, *next;

	if (flags & (BIT(PVRDMA_LANE_TRACKING_LOST) | BIT(PVRDMA_LANE_CHANGED)))
		pvrdma_poll_changed(lane, flags & BIT(PVRDMA_LANE_TRACKING_LOST));
	if (hints)
		lane->last_hints = lane->now;

	list_for_each_entry_safe(cl, next, &lane->polled, polled) {
		if (hints)
			pvrdma_hints_take(cl);
		pvrdma_scan_run(lane, &cl->sqs, false);
		pvrdma_ctx_measure(cl);
		pvrdma_poll_check_idle(cl);
	}
	list_for_each_entry(cl, &lane->polled, polled)
		pvrdma_scan_run(lane, &cl->rqs, lane->full_scan || full_scan != lane->scanned);
	lane->full_scan = false;
	return full_scan;
}
