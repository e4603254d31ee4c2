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
#define PVRDMA_PROBATION	16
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

/* Whether every lane that polls has posted the receives that it found in a sweep. */
static bool pvrdma_sweep_is_done(struct pvrdma_datapath *dp, int sweep)
{
	struct pvrdma_lane *lane;

	for (lane = dp->lanes; lane < dp->lanes + dp->nr_lanes; lane++)
		/* Pairs with the release in pvrdma_pass_run(). */
		if (!list_empty(&lane->polled) && smp_load_acquire(&lane->swept) - sweep < 0)
			return false;
	return true;
}

/*
 * Whether a message must wait until every receive ring has been read: for a sweep. The
 * first after a pause may begin a conversation, whose answer can come on any QP. So may
 * each of QP1's, for which its own lane has swept already.
 */
enum pvrdma_verdict pvrdma_poll_admit_message(struct pvrdma_wq *wq)
{
	struct pvrdma_lane *other, *lane = pvrdma_wq_lane(wq);
	bool first = pvrdma_is_cold(wq->last_message, lane->now);
	struct pvrdma_datapath *dp = wq->dp;

	wq->last_message = lane->now;
	if (wq->wait != PVRDMA_WAIT_RECEIVES) {
		if (!(wq->type->connects ? dp->nr_lanes > 1 :
		      first && pvrdma_share_is_polled(wq->share)))
			return PVRDMA_POST;
		wq->sweep = atomic_inc_return(&dp->sweeps);
		for (other = dp->lanes; other < dp->lanes + dp->nr_lanes; other++)
			if (other != lane && !list_empty(&other->polled))
				pvrdma_thread_kick(&other->worker);
	}
	if (pvrdma_sweep_is_done(dp, wq->sweep))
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
 * Takes the doorbell words out of a context's page, but for those of other lanes. One
 * can be stale, and its object gone, so nothing about it is an error.
 */
static void pvrdma_hints_take(struct pvrdma_share *share)
{
	struct pvrdma_datapath *dp = share->lane->dp;
	u32 i, val, *words = pvrdma_ctx_words(dp, share->ctx);
	u32 offset = share->ctx->obj.handle << PAGE_SHIFT;
	const struct pvrdma_bell *bell;
	struct pvrdma_obj *obj;

	for (i = 0; i < PVRDMA_DOORBELL_WORDS; i++, offset += sizeof(u32)) {
		val = READ_ONCE(words[i]);
		if (!val)
			continue;
		bell = pvrdma_bell_decode(offset, val);
		obj = bell->bit ? xa_load(pvrdma_bell_table(dp, bell),
					  val & PVRDMA_UAR_HANDLE_MASK) : NULL;
		if (obj && obj->ctx == share->ctx && obj->share != share)
			continue;
		/* If the guest has stored again, that hint stays for the next look. */
		cmpxchg(&words[i], val, 0);
		share->last_active = share->lane->now;
		if (bell->op == PVRDMA_OP_ARM || bell->op == PVRDMA_OP_ARM_SOL)
			pvrdma_bell_count(dp, offset, val, PVRDMA_ROUTE_POLL);
		if (obj && obj->share == share)
			pvrdma_bell_ring(obj, bell, true);
	}
}

static bool pvrdma_share_is_empty(const struct pvrdma_share *share)
{
	return list_empty(&share->cqs) && list_empty(&share->rqs.hot) && !share->rqs.nr_cold;
}

/* Begins to poll a share. It leaves again by itself if its context is seen. */
void pvrdma_poll_enter(struct pvrdma_share *share)
{
	struct pvrdma_lane *lane = share->lane;

	if (!list_empty(&share->polled) || pvrdma_share_is_empty(share))
		return;
	list_add_tail(&share->polled, &lane->polled);
	share->last_active = lane->now;
	share->last_cold = lane->now;
	WRITE_ONCE(share->settled, false);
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
	return dp->route == PVRDMA_ROUTE_POLL && !pvrdma_ctx_is_kernel(ctx) &&
	       !pvrdma_ctx_needs_exits(ctx);
}

/* Goes back to seeing each doorbell, if the route and the VFIO layer allow. */
static void pvrdma_ctx_see(struct pvrdma_datapath *dp, struct pvrdma_ctx *ctx)
{
	mutex_lock(&dp->track_lock);
	WRITE_ONCE(ctx->must_leave, false);
	if (ctx->unseen && !pvrdma_ctx_is_always_polled(dp, ctx) &&
	    dp->ops->track(dp, ctx->obj.handle, true)) {
		/* Pairs with pvrdma_share_settle(). */
		smp_store_release(&ctx->unseen, false);
		pvrdma_inc(&dp->obs, poll_cq_ppoll_to);
	}
	mutex_unlock(&dp->track_lock);
}

/* Looks at every ring of a share, cold ones too. */
void pvrdma_poll_read_all(struct pvrdma_share *share)
{
	pvrdma_scan_run(share->lane, &share->sqs, U32_MAX);
	pvrdma_scan_run(share->lane, &share->rqs, U32_MAX);
}

/* Stops polling a share whose context is seen, and pays what missed arms are owed. */
static void pvrdma_share_settle(struct pvrdma_share *share)
{
	struct pvrdma_cq *cq;

	if (list_empty(&share->polled))
		return;
	/* Once this is false, stores are seen. Find those that were not. */
	if (!smp_load_acquire(&share->ctx->unseen) || pvrdma_share_is_empty(share)) {
		pvrdma_hints_take(share);
		pvrdma_poll_read_all(share);
		list_del_init(&share->polled);
		share->rate.doorbells = 0;
		WRITE_ONCE(share->settled, false);
	}
	if (!share->settled)
		list_for_each_entry(cq, &share->cqs, link)
			pvrdma_cq_settle(cq);
	WRITE_ONCE(share->settled, true);
	share->last_active = share->lane->now;
}

/**
 * pvrdma_poll_leave() - see each doorbell of a share's context from now on, if the route allows
 * @share: the share
 *
 * Context: under its lane's lock.
 */
void pvrdma_poll_leave(struct pvrdma_share *share)
{
	lockdep_assert_held(&share->lane->lock);
	pvrdma_ctx_see(share->lane->dp, share->ctx);
	pvrdma_share_settle(share);
}

/**
 * pvrdma_poll_attach() - choose how a new context's doorbells arrive
 * @dp: the device
 * @ctx: with no object yet
 *
 * Context: under every lane's lock.
 */
void pvrdma_poll_attach(struct pvrdma_datapath *dp, struct pvrdma_ctx *ctx)
{
	lockdep_assert_held(&dp->lanes[0].lock);
	pvrdma_hints_clear(dp, ctx);
	ctx->unseen = pvrdma_ctx_is_always_polled(dp, ctx) ||
		      !dp->ops->track(dp, ctx->obj.handle, true);
}

/**
 * pvrdma_poll_detach() - undo pvrdma_poll_attach()
 * @dp: the device
 * @ctx: with no object left
 *
 * Context: under every lane's lock.
 */
void pvrdma_poll_detach(struct pvrdma_datapath *dp, struct pvrdma_ctx *ctx)
{
	u32 i;

	lockdep_assert_held(&dp->lanes[0].lock);
	for (i = 0; i < dp->nr_lanes; i++) {
		list_del_init(&ctx->shares[i].polled);
		clear_bit(ctx->obj.handle, dp->lanes[i].changed);
	}
	dp->ops->track(dp, ctx->obj.handle, false);
}

/**
 * pvrdma_poll_set_ringer() - note which thread a lane's worker should leave a CPU to
 * @lane: the lane
 * @task: a vCPU, or NULL
 *
 * Context: under the lane's lock.
 */
void pvrdma_poll_set_ringer(struct pvrdma_lane *lane, struct task_struct *task)
{
	lockdep_assert_held(&lane->lock);
	if (lane->ringer)
		put_task_struct(lane->ringer);
	lane->ringer = task ? get_task_struct(task) : NULL;
}

/**
 * pvrdma_poll_probation() - keep a context from being polled for its next few requests
 * @share: that of a QP which can now send
 *
 * A program that uses the inline flag mostly does so in its first messages.
 *
 * Context: under its lane's lock.
 */
void pvrdma_poll_probation(struct pvrdma_share *share)
{
	lockdep_assert_held(&share->lane->lock);
	if (share->lane->dp->route != PVRDMA_ROUTE_AUTO || pvrdma_ctx_is_kernel(share->ctx))
		return;
	WRITE_ONCE(share->ctx->probation, PVRDMA_PROBATION);
	pvrdma_poll_leave(share);
}

static bool pvrdma_ctx_may_be_polled(const struct pvrdma_ctx *ctx)
{
	return !atomic_read(&ctx->unknown_cqs) && !READ_ONCE(ctx->probation) &&
	       !pvrdma_ctx_needs_exits(ctx);
}

/* Lets the doorbells of a share's context land in memory. The other lanes learn of it first. */
static void pvrdma_ctx_unsee(struct pvrdma_share *share)
{
	struct pvrdma_lane *lane, *own = share->lane;
	struct pvrdma_datapath *dp = own->dp;
	struct pvrdma_ctx *ctx = share->ctx;

	lockdep_assert_held(&dp->track_lock);
	WRITE_ONCE(ctx->unseen, true);
	for (lane = dp->lanes; lane < dp->lanes + dp->nr_lanes; lane++) {
		if (lane == own)
			continue;
		/* Fully ordered, so that the lane finds the context unseen. */
		test_and_set_bit(ctx->obj.handle, lane->changed);
		pvrdma_lane_tell(lane, PVRDMA_LANE_CHANGED);
	}
	/* Tracked stores reach the memory too, and those have been handled. */
	pvrdma_hints_clear(dp, ctx);
	if (!dp->ops->track(dp, ctx->obj.handle, false))
		WRITE_ONCE(ctx->unseen, false);
}

/* Starts polling a context whose doorbells have become frequent. */
void pvrdma_poll_note_doorbell(struct pvrdma_share *share)
{
	struct pvrdma_lane *lane = share->lane;
	struct pvrdma_datapath *dp = lane->dp;
	bool unseen;

	if (dp->route < PVRDMA_ROUTE_POLL || !list_empty(&share->polled))
		return;
	share->rate = pvrdma_rate_next(share->rate, lane->now);
	if (share->rate.doorbells < READ_ONCE(poll_threshold))
		return;

	mutex_lock(&dp->track_lock);
	if (!share->ctx->unseen && pvrdma_ctx_may_be_polled(share->ctx))
		pvrdma_ctx_unsee(share);
	unseen = share->ctx->unseen;
	mutex_unlock(&dp->track_lock);
	if (!unseen)
		return;
	pvrdma_poll_enter(share);
	pvrdma_poll_set_ringer(lane, current);
}

/* Called as a doorbell ends, to count a slow one as several. */
void pvrdma_poll_note_delay(struct pvrdma_share *share)
{
	if (share->lane->dp->route == PVRDMA_ROUTE_AUTO)
		share->rate.doorbells += pvrdma_slow_weight(pvrdma_clock() - share->lane->now);
}

/**
 * pvrdma_tracking_lost() - say that stores to any UAR page may go unseen from now on
 * @dp: an open device
 *
 * Context: any.
 */
void pvrdma_tracking_lost(struct pvrdma_datapath *dp)
{
	u32 i;

	for (i = 0; i < dp->nr_lanes; i++)
		pvrdma_lane_tell(&dp->lanes[i], PVRDMA_LANE_TRACKING_LOST);
}

/* Polls the shares whose contexts have become unseen, or with @all, those of every context. */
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
		/* This also waits for a lane that is still making the context unseen. */
		mutex_lock(&dp->track_lock);
		if (all) {
			WRITE_ONCE(ctx->unseen, true);
			WRITE_ONCE(ctx->must_leave, true);
		}
		clear_bit(page, lane->changed);
		mutex_unlock(&dp->track_lock);
		pvrdma_poll_enter(&ctx->shares[lane->index]);
	}
}

static bool pvrdma_other_shares_are_idle(const struct pvrdma_share *share)
{
	const struct pvrdma_share *other = share->ctx->shares;
	u32 i;

	for (i = 0; i < share->lane->dp->nr_lanes; i++, other++)
		if (other != share && !list_empty(&other->polled) && !READ_ONCE(other->settled))
			return false;
	return true;
}

static void pvrdma_share_check_idle(struct pvrdma_share *share)
{
	u64 idle_ns = (u64)READ_ONCE(poll_idle_us) * NSEC_PER_USEC;
	struct pvrdma_poll_facts facts = {
		.must_leave = READ_ONCE(share->ctx->must_leave),
		.untracked = READ_ONCE(share->ctx->unseen),
		.idle = share->lane->now > share->last_active + idle_ns,
	};

	facts.all_idle = facts.idle && pvrdma_other_shares_are_idle(share);
	switch (pvrdma_poll_decide(facts)) {
	case PVRDMA_POLL_TRACK:
		pvrdma_poll_leave(share);
		break;
	case PVRDMA_POLL_QUIESCE:
		pvrdma_share_settle(share);
		break;
	case PVRDMA_POLL_GO_ON:
		break;
	}
}

/*
 * Finds new entries in every polled share, and returns the last sweep that this covers.
 * Sends come first: a receive that was posted before a send that we see is then seen too.
 */
int pvrdma_poll_scan(struct pvrdma_lane *lane, unsigned long flags)
{
	int sweep = atomic_read_acquire(&lane->dp->sweeps);
	bool hints = pvrdma_hints_are_due(lane->last_hints, lane->now);
	struct pvrdma_share *share, *next;

	if (flags & (BIT(PVRDMA_LANE_TRACKING_LOST) | BIT(PVRDMA_LANE_CHANGED)))
		pvrdma_poll_changed(lane, flags & BIT(PVRDMA_LANE_TRACKING_LOST));
	if (hints)
		lane->last_hints = lane->now;

	list_for_each_entry_safe(share, next, &lane->polled, polled) {
		share->cold_turns = pvrdma_cold_quota(share->last_cold, lane->now);
		if (share->cold_turns)
			share->last_cold = lane->now;
		if (hints)
			pvrdma_hints_take(share);
		pvrdma_scan_run(lane, &share->sqs, share->cold_turns);
		pvrdma_share_check_idle(share);
	}
	list_for_each_entry(share, &lane->polled, polled)
		pvrdma_scan_run(lane, &share->rqs, lane->sweep || sweep != lane->swept ?
				U32_MAX : share->cold_turns);
	lane->sweep = false;
	return sweep;
}
