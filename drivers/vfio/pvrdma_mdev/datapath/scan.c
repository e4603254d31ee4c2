// SPDX-License-Identifier: GPL-2.0
/*
 * Finding the work of a polled context.
 *
 * Each store overwrites the last doorbell word in the page. So the rings' tails are the truth,
 * and the words are only hints. A queue that was used recently is hot, and every pass reads its
 * tail. Cold queues are read in rotation at a low rate, which bounds what many idle queues cost a
 * busy one. The rate is high for as long as that rotation finds work. A program that posts to
 * many QPs mostly does so in the order of their creation, so the QPs after such a find come first.
 *
 * A message must not overtake a receive that the guest posted earlier, but that receive may be
 * in a cold queue of another lane. So the first message after a pause waits until every lane has
 * made a full scan of its receive rings. Full scans are numbered, and each lane publishes the
 * last number that it has finished. A message to a linked QP needs no scan, since a linked peer
 * that finds no receive has the ring read at once.
 */
#include "datapath/private.h"

#define PVRDMA_DOORBELL_WORDS	3

static bool pvrdma_wq_stays_hot(const struct pvrdma_wq *wq)
{
	return wq->type->always_hot && pvrdma_wq_is_started(wq);
}

/* Reads the send queues that follow the last find, until one is idle. Returns whether any moved. */
static bool pvrdma_scan_follow(struct pvrdma_lane *lane, struct pvrdma_scan *scan)
{
	struct xarray *qps = &lane->dp->tables[PVRDMA_QP].objects;
	struct pvrdma_qp *qp;
	bool found = false;
	u32 i;

	for (i = 0; i < PVRDMA_COLD_RUSH; i++, scan->next_qp++) {
		qp = xa_load(qps, scan->next_qp);
		if (!qp || &qp->obj.ctx_lane->sqs != scan)
			break;
		if (pvrdma_bell_infer(&qp->sq))
			found = true;
		else if (!qp->sq.hot)
			break;
	}
	return found;
}

/* Reads the tails of the hot queues, and of @all cold queues or those whose turn has come. */
void pvrdma_scan_run(struct pvrdma_lane *lane, struct pvrdma_scan *scan, bool all)
{
	u32 count = all ? U32_MAX : pvrdma_cold_quota(scan->last_read, scan->last_found, lane->now);
	struct pvrdma_wq *wq, *next;

	list_for_each_entry_safe(wq, next, &scan->hot, scan) {
		pvrdma_bell_infer(wq);
		if (pvrdma_is_cold(wq->last_used, lane->now) && !pvrdma_wq_stays_hot(wq)) {
			pvrdma_scan_remove(wq);
			pvrdma_scan_add(wq);
		}
	}
	if (!pvrdma_is_cold(scan->last_found, lane->now) && pvrdma_scan_follow(lane, scan)) {
		scan->last_found = lane->now;
		count = all ? count : pvrdma_cold_quota(scan->last_read, 0, lane->now);
	}
	if (count)
		scan->last_read = lane->now;
	for (count = min(count, scan->nr_cold); count; count--) {
		wq = list_first_entry(&scan->cold, struct pvrdma_wq, scan);
		list_move_tail(&wq->scan, &scan->cold);
		if (!pvrdma_bell_infer(wq))
			continue;
		scan->last_found = lane->now;
		scan->next_qp = wq->handle + 1;
	}
}

/* Reads the tail of every ring of a ctx_lane, including the cold ones. */
void pvrdma_poll_read_all(struct pvrdma_ctx_lane *cl)
{
	pvrdma_scan_run(cl->lane, &cl->sqs, true);
	pvrdma_scan_run(cl->lane, &cl->rqs, true);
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
		      first && pvrdma_is_polled(wq->ctx_lane) &&
		      !pvrdma_hq_keeps_receives(wq->qp->hq)))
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

void pvrdma_hints_clear(struct pvrdma_datapath *dp, const struct pvrdma_ctx *ctx)
{
	int i;

	for (i = 0; i < PVRDMA_DOORBELL_WORDS; i++)
		xchg(&pvrdma_ctx_words(dp, ctx)[i], 0);
}

/*
 * Takes the doorbell words out of a context's page, but leaves those that name an object on
 * another lane. A word can be stale and its object destroyed, so a bad word is not an error.
 */
void pvrdma_hints_take(struct pvrdma_ctx_lane *cl)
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
