// SPDX-License-Identifier: GPL-2.0
/*
 * Polled contexts: those whose doorbells land in memory and cost no exit.
 *
 * Their rings are the truth, and the doorbell words are hints that a later
 * store can overwrite. Queues in recent use are hot and are read on every
 * pass. The cold ones take turns at a fixed rate, which bounds what they cost
 * a busy queue. A context is also polled while its page cannot be tracked.
 */
#include <linux/moduleparam.h>

#include "datapath/internal.h"

#define PVRDMA_WINDOW_NS	(10 * NSEC_PER_MSEC)
#define PVRDMA_HOT_NS		(10 * NSEC_PER_MSEC)
/* Cold queues are read in batches, at one for each step of time. */
#define PVRDMA_COLD_STEP_SHIFT	13
#define PVRDMA_COLD_BATCH	8
#define PVRDMA_PROBATION	16

static unsigned int poll_threshold = 16;
module_param(poll_threshold, uint, 0644);
MODULE_PARM_DESC(poll_threshold,
		 "Doorbells within 10 ms after which a context is polled (default: 16)");

static unsigned int poll_idle_us = 20000;
module_param(poll_idle_us, uint, 0644);
MODULE_PARM_DESC(poll_idle_us,
		 "Idle microseconds after which polling of a context ends (default: 20000)");

static struct pvrdma_scan *pvrdma_wq_scan(struct pvrdma_wq *wq)
{
	struct pvrdma_ctx *ctx = wq->pd->obj.ctx;

	return wq->kind == PVRDMA_OBJECT_SQ ? &ctx->sqs : &ctx->rqs;
}

void pvrdma_poll_add(struct pvrdma_wq *wq)
{
	struct pvrdma_scan *scan = pvrdma_wq_scan(wq);

	list_add_tail(&wq->scan, &scan->cold);
	scan->nr_cold++;
}

void pvrdma_poll_remove(struct pvrdma_wq *wq)
{
	list_del(&wq->scan);
	pvrdma_wq_scan(wq)->nr_cold -= !wq->hot;
}

/* A queue was used, and so is likely to be again. */
void pvrdma_poll_touch(struct pvrdma_wq *wq)
{
	struct pvrdma_ctx *ctx = wq->pd->obj.ctx;

	wq->last_used = wq->dev->now;
	ctx->last_active = wq->dev->now;
	if (wq->hot)
		return;
	pvrdma_poll_remove(wq);
	wq->hot = true;
	list_add_tail(&wq->scan, &pvrdma_wq_scan(wq)->hot);
}

/* A receive that is seen late loses a datagram, or holds up many QPs. */
static bool pvrdma_wq_stays_hot(const struct pvrdma_wq *wq)
{
	return wq->kind != PVRDMA_OBJECT_SQ && wq->running &&
	       (!wq->qp || wq->qp->type != IB_QPT_RC);
}

/* Finds new entries in a polled queue. A send brings its QP's earlier receives with it. */
void pvrdma_poll_queue(struct pvrdma_wq *wq)
{
	if (pvrdma_doorbell_infer(wq) && wq->kind == PVRDMA_OBJECT_SQ && !wq->qp->srq)
		pvrdma_doorbell_infer(&wq->qp->rq);
}

static void pvrdma_scan_run(struct pvrdma_dev *dev, struct pvrdma_scan *scan, u32 nr_cold)
{
	struct pvrdma_wq *wq, *next;

	list_for_each_entry_safe(wq, next, &scan->hot, scan) {
		pvrdma_poll_queue(wq);
		if (dev->now > wq->last_used + PVRDMA_HOT_NS && !pvrdma_wq_stays_hot(wq)) {
			pvrdma_poll_remove(wq);
			wq->hot = false;
			pvrdma_poll_add(wq);
		}
	}
	for (nr_cold = min(nr_cold, scan->nr_cold); nr_cold; nr_cold--) {
		wq = list_first_entry(&scan->cold, struct pvrdma_wq, scan);
		list_move_tail(&wq->scan, &scan->cold);
		pvrdma_poll_queue(wq);
	}
}

/*
 * Whether a message must wait for the next pass to read every receive ring. The first
 * after a pause may begin a conversation, whose answer can come on any QP.
 */
bool pvrdma_poll_holds_message(struct pvrdma_wq *wq)
{
	struct pvrdma_dev *dev = wq->dev;
	bool first = dev->now > wq->last_message + PVRDMA_HOT_NS;

	if (wq->held) {
		wq->held = false;
		first = false;
	}
	wq->last_message = dev->now;
	if (!first || !pvrdma_ctx_is_polled(wq->pd->obj.ctx))
		return false;
	wq->held = true;
	dev->sweep = true;
	dev->retry = true;
	return true;
}

/* Takes the three doorbell words out of a context's page. */
static void pvrdma_hints_take(struct pvrdma_dev *dev, struct pvrdma_ctx *ctx, bool act)
{
	u32 offset = ctx->obj.handle << PAGE_SHIFT, end = offset + PVRDMA_UAR_SRQ_OFFSET;

	for (; offset <= end; offset += sizeof(u32)) {
		u32 *word = &dev->uar[offset / sizeof(u32)];
		u32 val = READ_ONCE(*word) ? xchg(word, 0) : 0;

		if (val && act) {
			ctx->last_active = dev->now;
			pvrdma_doorbell_hint(dev, ctx, offset, val);
		}
	}
}

static bool pvrdma_ctx_is_always_polled(struct pvrdma_dev *dev, struct pvrdma_ctx *ctx)
{
	return dev->route == PVRDMA_ROUTE_POLL && !pvrdma_ctx_is_kernel(ctx) && !ctx->inlines;
}

static void pvrdma_poll_enter(struct pvrdma_dev *dev, struct pvrdma_ctx *ctx)
{
	if (pvrdma_ctx_is_polled(ctx))
		return;
	list_add_tail(&ctx->polled, &dev->polled);
	ctx->last_active = dev->now;
	ctx->last_cold = dev->now;
	ctx->settled = false;
	dev->last_work = dev->now;
	pvrdma_worker_kick(dev);
}

/* Goes back to seeing each doorbell, if the route and the PCI layer allow. */
void pvrdma_poll_leave(struct pvrdma_dev *dev, struct pvrdma_ctx *ctx)
{
	struct pvrdma_cq *cq;

	ctx->must_leave = false;
	if (!pvrdma_ctx_is_polled(ctx))
		return;
	if (!pvrdma_ctx_is_always_polled(dev, ctx) &&
	    dev->ops->track(dev, ctx->obj.handle, true)) {
		/* From here on stores are seen. Find those that were not. */
		pvrdma_hints_take(dev, ctx, true);
		pvrdma_scan_run(dev, &ctx->sqs, U32_MAX);
		pvrdma_scan_run(dev, &ctx->rqs, U32_MAX);
		list_del_init(&ctx->polled);
		ctx->window_doorbells = 0;
		ctx->settled = false;
		pvrdma_inc(&dev->obs, poll_cq_ppoll_to);
	}
	if (!ctx->settled)
		list_for_each_entry(cq, &ctx->cqs, link)
			pvrdma_cq_settle(dev, cq);
	ctx->settled = true;
	ctx->last_active = dev->now;
}

void pvrdma_poll_attach(struct pvrdma_dev *dev, struct pvrdma_ctx *ctx)
{
	pvrdma_hints_take(dev, ctx, false);
	if (pvrdma_ctx_is_always_polled(dev, ctx) || !dev->ops->track(dev, ctx->obj.handle, true))
		pvrdma_poll_enter(dev, ctx);
}

void pvrdma_poll_detach(struct pvrdma_dev *dev, struct pvrdma_ctx *ctx)
{
	list_del_init(&ctx->polled);
	dev->ops->track(dev, ctx->obj.handle, false);
}

/* Notes which thread, if any, the worker should leave a CPU to. */
void pvrdma_poll_set_ringer(struct pvrdma_dev *dev, struct task_struct *task)
{
	if (dev->ringer)
		put_task_struct(dev->ringer);
	dev->ringer = task ? get_task_struct(task) : NULL;
}

/*
 * A QP can now send. A program that uses the inline flag mostly does so in its first
 * messages, so its context is not polled until it has sent or received a few.
 */
void pvrdma_poll_probation(struct pvrdma_dev *dev, struct pvrdma_ctx *ctx)
{
	if (dev->route != PVRDMA_ROUTE_AUTO || pvrdma_ctx_is_kernel(ctx))
		return;
	ctx->probation = PVRDMA_PROBATION;
	pvrdma_poll_leave(dev, ctx);
}

/* Starts polling a context whose doorbells have become frequent. */
void pvrdma_poll_note_doorbell(struct pvrdma_dev *dev, struct pvrdma_ctx *ctx)
{
	if (dev->route < PVRDMA_ROUTE_POLL || pvrdma_ctx_is_polled(ctx))
		return;
	if (dev->now > ctx->window_start + PVRDMA_WINDOW_NS) {
		ctx->window_start = dev->now;
		ctx->window_doorbells = 0;
	}
	if (++ctx->window_doorbells < READ_ONCE(poll_threshold) || ctx->unknown_cqs ||
	    ctx->probation || ctx->inlines)
		return;

	/* Tracked stores reach the memory too, and those have been handled. */
	pvrdma_hints_take(dev, ctx, false);
	if (!dev->ops->track(dev, ctx->obj.handle, false))
		return;
	pvrdma_poll_enter(dev, ctx);
	pvrdma_poll_set_ringer(dev, current);
}

/* Stores to any UAR page may go unseen from now on. */
void pvrdma_dev_tracking_lost(struct pvrdma_dev *dev)
{
	set_bit(PVRDMA_DEV_TRACKING_LOST, &dev->flags);
	pvrdma_worker_kick(dev);
}

static void pvrdma_poll_all(struct pvrdma_dev *dev)
{
	struct pvrdma_ctx *ctx;
	unsigned long handle;

	pvrdma_poll_enter(dev, dev->kernel_ctx);
	xa_for_each(&dev->tables[PVRDMA_UC].objects, handle, ctx)
		pvrdma_poll_enter(dev, ctx);
}

static u32 pvrdma_cold_share(struct pvrdma_dev *dev, struct pvrdma_ctx *ctx)
{
	s64 steps = (s64)(dev->now - ctx->last_cold) >> PVRDMA_COLD_STEP_SHIFT;

	if (steps < PVRDMA_COLD_BATCH)
		return 0;
	ctx->last_cold = dev->now;
	return min_t(s64, steps, U32_MAX);
}

/* Sends first: a receive that was posted before a send that we see is then seen too. */
void pvrdma_poll_scan(struct pvrdma_dev *dev)
{
	u64 idle_ns = (u64)READ_ONCE(poll_idle_us) * NSEC_PER_USEC;
	struct pvrdma_ctx *ctx, *next;

	if (test_bit(PVRDMA_DEV_TRACKING_LOST, &dev->flags) &&
	    test_and_clear_bit(PVRDMA_DEV_TRACKING_LOST, &dev->flags))
		pvrdma_poll_all(dev);

	list_for_each_entry_safe(ctx, next, &dev->polled, polled) {
		ctx->cold_share = pvrdma_cold_share(dev, ctx);
		pvrdma_hints_take(dev, ctx, true);
		pvrdma_scan_run(dev, &ctx->sqs, ctx->cold_share);
		if (ctx->must_leave || dev->now > ctx->last_active + idle_ns)
			pvrdma_poll_leave(dev, ctx);
	}
	list_for_each_entry(ctx, &dev->polled, polled)
		pvrdma_scan_run(dev, &ctx->rqs, dev->sweep ? U32_MAX : ctx->cold_share);
	dev->sweep = false;
}
