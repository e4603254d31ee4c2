// SPDX-License-Identifier: GPL-2.0
/*
 * Polling a context's rings, so that its doorbells need no VM exit. policy.h has the decisions,
 * and this file carries them out.
 *
 * Starting and stopping
 * ---------------------
 * KVM normally tracks a context's doorbell page, and each store to the page exits. Once a
 * context rings often enough, the module stops that tracking, and the context is untracked. The
 * module tracks the page again when the context goes idle, or when polling could give a wrong
 * result; see inline.c and pvrdma_qp_check_exposure(). A context is also untracked while KVM
 * cannot track its page, as after the VMM has moved the BAR.
 *
 * Finding work
 * ------------
 * Each store overwrites the last doorbell word in the page. So the rings' tails are the truth,
 * and the words are only hints. A queue that was used recently is hot, and every pass reads its
 * tail. Cold queues are read in rotation at a fixed rate, which bounds what many idle queues
 * cost a busy one.
 *
 * Receives before messages
 * ------------------------
 * A message must not overtake a receive that the guest posted earlier, but that receive may be
 * in a cold queue of another lane. So the first message after a pause waits until every lane has
 * made a full scan of its receive rings. Full scans are numbered, and each lane publishes the
 * last number that it has finished.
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
#define PVRDMA_DOORBELL_WORDS	3

static unsigned int poll_threshold = 16;
module_param(poll_threshold, uint, 0644);
MODULE_PARM_DESC(poll_threshold,
		 "Doorbells within 10 ms after which a context is polled; a slow one counts up to 4 times (default: 16)");

static unsigned int poll_idle_us = 20000;
module_param(poll_idle_us, uint, 0644);
MODULE_PARM_DESC(poll_idle_us,
		 "Idle microseconds after which polling of a context ends (default: 20000)");

static bool pvrdma_wq_stays_hot(const struct pvrdma_wq *wq)
{
	return wq->type->always_hot && pvrdma_wq_is_started(wq);
}

static void pvrdma_scan_run(struct pvrdma_lane *lane, struct pvrdma_scan *scan, u32 nr_cold)
{
	struct pvrdma_wq *wq, *next;

	list_for_each_entry_safe(wq, next, &scan->hot, scan) {
		pvrdma_bell_infer(wq);
		if (pvrdma_is_cold(wq->last_used, lane->now) && !pvrdma_wq_stays_hot(wq)) {
			pvrdma_scan_remove(wq);
			pvrdma_scan_add(wq);
		}
	}
	for (nr_cold = min(nr_cold, scan->nr_cold); nr_cold; nr_cold--) {
		wq = list_first_entry(&scan->cold, struct pvrdma_wq, scan);
		list_move_tail(&wq->scan, &scan->cold);
		pvrdma_bell_infer(wq);
	}
}

/* Whether every lane that polls has posted the receives that it found in a given full scan. */
static bool pvrdma_full_scan_is_done(struct pvrdma_datapath *dp, int full_scan)
{
	struct pvrdma_lane *lane;

	for (lane = dp->lanes; lane < dp->lanes + dp->nr_lanes; lane++)
		/* Pairs with the release in pvrdma_pass_run(). */
		if (!list_empty(&lane->polled) && smp_load_acquire(&lane->scanned) - full_scan < 0)
			return false;
	return true;
}

/*
 * Decides whether a message must wait for a full scan of the receive rings. A queue's first
 * message after a pause may begin an exchange whose answer can come on any QP. So may every
 * message of QP1, but QP1's own lane has made its scan already, so only other lanes matter.
 */
enum pvrdma_verdict pvrdma_poll_admit_message(struct pvrdma_wq *wq)
{
	struct pvrdma_lane *other, *lane = pvrdma_wq_lane(wq);
	bool first = pvrdma_is_cold(wq->last_message, lane->now);
	struct pvrdma_datapath *dp = wq->dp;

	wq->last_message = lane->now;
	if (wq->wait != PVRDMA_WAIT_RECEIVES) {
		if (!(wq->type->connects ? dp->nr_lanes > 1 :
		      first && pvrdma_is_polled(wq->ctx_lane)))
			return PVRDMA_POST;
		wq->full_scan = atomic_inc_return(&dp->full_scans);
		for (other = dp->lanes; other < dp->lanes + dp->nr_lanes; other++)
			if (other != lane && !list_empty(&other->polled))
				pvrdma_thread_kick(&other->worker);
	}
	if (pvrdma_full_scan_is_done(dp, wq->full_scan))
		return PVRDMA_POST;
	lane->retry = true;
	return pvrdma_wq_wait(wq, PVRDMA_WAIT_RECEIVES);
}

static u32 *pvrdma_ctx_words(struct pvrdma_datapath *dp, const struct pvrdma_ctx *ctx)
{
	return &dp->uar[(ctx->obj.handle << PAGE_SHIFT) / sizeof(u32)];
}

static void pvrdma_hints_clear(struct pvrdma_datapath *dp, const struct pvrdma_ctx *ctx)
{
	int i;

	for (i = 0; i < PVRDMA_DOORBELL_WORDS; i++)
		xchg(&pvrdma_ctx_words(dp, ctx)[i], 0);
}

/*
 * Takes the doorbell words out of a context's page, but leaves those that name an object on
 * another lane. A word can be stale and its object destroyed, so a bad word is not an error.
 */
static void pvrdma_hints_take(struct pvrdma_ctx_lane *cl)
{
	struct pvrdma_datapath *dp = cl->lane->dp;
	u32 i, val, *words = pvrdma_ctx_words(dp, cl->ctx);
	u32 offset = cl->ctx->obj.handle << PAGE_SHIFT;
	const struct pvrdma_bell *bell;
	struct pvrdma_obj *obj;

	for (i = 0; i < PVRDMA_DOORBELL_WORDS; i++, offset += sizeof(u32)) {
		val = READ_ONCE(words[i]);
		if (!val)
			continue;
		bell = pvrdma_bell_decode(offset, val);
		obj = bell->bit ? xa_load(pvrdma_bell_table(dp, bell),
					  val & PVRDMA_UAR_HANDLE_MASK) : NULL;
		if (obj && obj->ctx == cl->ctx && obj->ctx_lane != cl)
			continue;
		/* If the guest has stored a new word meanwhile, it stays for the next read. */
		cmpxchg(&words[i], val, 0);
		cl->last_active = cl->lane->now;
		if (bell->op == PVRDMA_OP_ARM || bell->op == PVRDMA_OP_ARM_SOL)
			pvrdma_bell_count(dp, offset, val, PVRDMA_MODE_POLL);
		if (obj && obj->ctx_lane == cl)
			pvrdma_bell_ring(obj, bell, true);
	}
}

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
	cl->last_cold = lane->now;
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

/* Reads the tail of every ring of a ctx_lane, including the cold ones. */
void pvrdma_poll_read_all(struct pvrdma_ctx_lane *cl)
{
	pvrdma_scan_run(cl->lane, &cl->sqs, U32_MAX);
	pvrdma_scan_run(cl->lane, &cl->rqs, U32_MAX);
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
	       !pvrdma_ctx_needs_exits(ctx);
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
		cl->cold_quota = pvrdma_cold_quota(cl->last_cold, lane->now);
		if (cl->cold_quota)
			cl->last_cold = lane->now;
		if (hints)
			pvrdma_hints_take(cl);
		pvrdma_scan_run(lane, &cl->sqs, cl->cold_quota);
		pvrdma_poll_check_idle(cl);
	}
	list_for_each_entry(cl, &lane->polled, polled)
		pvrdma_scan_run(lane, &cl->rqs, lane->full_scan || full_scan != lane->scanned ?
				U32_MAX : cl->cold_quota);
	lane->full_scan = false;
	return full_scan;
}
