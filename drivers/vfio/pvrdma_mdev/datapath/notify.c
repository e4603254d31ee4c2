// SPDX-License-Identifier: GPL-2.0
/*
 * Notifying CQs. policy.h has the decisions, and this file carries them out.
 *
 * While a context's doorbells cause exits, the module notifies exactly once for each arm.
 *
 * Missed arms
 * -----------
 * While a context is polled, an arm is only a word in memory, and the guest's next empty poll
 * can overwrite it before we read it. A spurious notification is legal, but a lost one hangs
 * the guest. So the module watches the CQ's head, and notifies once if a CQE stays unconsumed.
 *
 * In a user program, the thread that consumes a CQE need not be the thread that sleeps. So even
 * a consumed CQE is notified by a deadline. The deadline is long, because events that a program
 * never reads pile up in the guest's kernel.
 *
 * The guest's kernel
 * ------------------
 * A guest kernel warns if a CQ that it polls directly is notified. The module therefore guesses
 * only for a kernel CQ that it has seen armed, and polls the kernel's context only once each of
 * its CQs is known: the CQ has been armed, or is still being polled long after its creation.
 *
 * The module never notifies an empty CQ of the guest's kernel, and leaves it armed instead.
 * ib_free_cq() cancels the CQ's work before it tells us, and a notification would queue that
 * work again.
 */
#include "datapath/private.h"

static u64 pvrdma_cq_now(const struct pvrdma_cq *cq)
{
	return pvrdma_obj_lane(&cq->obj)->now;
}

/* Has each pass look at a CQ, until the CQ has no pending notification and no backlog. */
void pvrdma_cq_watch(struct pvrdma_cq *cq)
{
	if (list_empty(&cq->watched))
		list_add_tail(&cq->watched, &pvrdma_obj_lane(&cq->obj)->watched);
}

/**
 * pvrdma_cq_set_pending() - have a loaded CQ notified once the device runs
 * @cq: the CQ
 *
 * Context: under its lane's lock.
 */
void pvrdma_cq_set_pending(struct pvrdma_cq *cq)
{
	lockdep_assert_held(&pvrdma_obj_lane(&cq->obj)->lock);
	cq->notify.undelivered = true;
	pvrdma_cq_watch(cq);
}

static void pvrdma_cq_deliver(struct pvrdma_cq *cq)
{
	struct pvrdma_datapath *dp = pvrdma_obj_lane(&cq->obj)->dp;

	cq->notify.undelivered = !pvrdma_event_notify(dp, cq->obj.handle);
	if (cq->notify.undelivered)
		pvrdma_cq_watch(cq);
}

static void pvrdma_cq_notify(struct pvrdma_cq *cq)
{
	struct pvrdma_notify *n = &cq->notify;

	n->armed = PVRDMA_ARM_NONE;
	n->unannounced = false;
	n->watch_since = 0;
	n->deadline = 0;
	pvrdma_cq_deliver(cq);
}

/* How many of the CQEs that we have written the guest has yet to take. */
static u32 pvrdma_cq_unconsumed(const struct pvrdma_cq *cq)
{
	/* The guest stores its head and then reads our tail, so we do the opposite. */
	smp_mb();
	return pvrdma_ring_wrap(&cq->ring, cq->ring.index - READ_ONCE(cq->ring.state->head));
}

static void pvrdma_cq_watch_head(struct pvrdma_cq *cq, u32 head)
{
	cq->notify.watch_head = head;
	cq->notify.watch_since = pvrdma_cq_now(cq);
	pvrdma_cq_watch(cq);
}

/* Called after each CQE is written. Returns whether it has notified the guest. */
bool pvrdma_cq_announce(struct pvrdma_cq *cq, bool solicited)
{
	struct pvrdma_ctx_lane *cl = cq->obj.ctx_lane;
	struct pvrdma_notify *n = &cq->notify;
	bool notify = pvrdma_notify_is_armed(n, solicited);

	if (!notify && pvrdma_is_polled(cl) && pvrdma_notify_may_guess(n)) {
		/* A guest kernel empties a CQ before it arms it. */
		notify = n->kernel && pvrdma_cq_unconsumed(cq) == 1;
		n->unannounced = true;
		n->deadline = pvrdma_notify_deadline(n, pvrdma_cq_now(cq));
		if (!notify && !n->watch_since)
			pvrdma_cq_watch_head(cq, READ_ONCE(cq->ring.state->head));
	}
	cl->last_active = pvrdma_cq_now(cq);
	WRITE_ONCE(cl->quiesced, false);
	if (notify)
		pvrdma_cq_notify(cq);
	return notify;
}

/*
 * A completion has been deferred because the ring's free slots are withheld. An armed CQ is
 * notified, or the guest would sleep and never empty the ring.
 */
void pvrdma_cq_wake_consumer(struct pvrdma_cq *cq)
{
	if (cq->notify.armed)
		pvrdma_cq_notify(cq);
	pvrdma_cq_watch(cq);
}

/**
 * pvrdma_cq_set_known() - note that a CQ's owner has shown whether it arms or polls
 * @cq: the CQ
 *
 * Context: under its lane's lock.
 */
void pvrdma_cq_set_known(struct pvrdma_cq *cq)
{
	lockdep_assert_held(&pvrdma_obj_lane(&cq->obj)->lock);
	if (!cq->notify.known)
		atomic_dec(&cq->obj.ctx->unknown_cqs);
	cq->notify.known = true;
}

/* @late says that polling found the arm, so CQEs may have been written since the guest asked. */
void pvrdma_cq_arm(struct pvrdma_cq *cq, enum pvrdma_arm arm, bool late)
{
	struct pvrdma_notify *n = &cq->notify;

	pvrdma_cq_set_known(cq);
	n->was_armed = true;
	n->armed = max(n->armed, arm);
	if (late && n->unannounced && pvrdma_cq_unconsumed(cq))
		pvrdma_cq_notify(cq);
}

/* The guest has found the ring empty. */
void pvrdma_cq_polled(struct pvrdma_cq *cq)
{
	if (!cq->notify.known && pvrdma_notify_is_direct(cq->created, pvrdma_cq_now(cq)))
		pvrdma_cq_set_known(cq);
}

/* The context has gone idle or is no longer polled. Notifies if an arm may have been missed. */
void pvrdma_cq_quiesce(struct pvrdma_cq *cq)
{
	struct pvrdma_notify *n = &cq->notify;

	if (!pvrdma_notify_may_guess(n))
		return;
	if (n->unannounced && pvrdma_notify_when_idle(n, pvrdma_cq_unconsumed(cq)))
		pvrdma_cq_notify(cq);
	n->unannounced = false;
	if (!pvrdma_is_polled(cq->obj.ctx_lane))
		n->armed = PVRDMA_ARM_ANY;
}

static void pvrdma_cq_check_head(struct pvrdma_cq *cq)
{
	u32 head = READ_ONCE(cq->ring.state->head);

	switch (pvrdma_watch_judge(&cq->notify, head, cq->ring.index)) {
	case PVRDMA_WATCH_EMPTIED:
		cq->notify.watch_since = 0;
		break;
	case PVRDMA_WATCH_MOVING:
		pvrdma_cq_watch_head(cq, head);
		break;
	case PVRDMA_WATCH_STALLED:
		pvrdma_cq_notify(cq);
	}
}

/* Sends the notifications that have come due. Returns true if none is pending afterwards. */
bool pvrdma_cq_flush_pending(struct pvrdma_cq *cq)
{
	struct pvrdma_notify *n = &cq->notify;

	if (pvrdma_watch_is_due(n, pvrdma_cq_now(cq)))
		pvrdma_cq_check_head(cq);
	if (pvrdma_notify_is_overdue(n, pvrdma_cq_now(cq)))
		pvrdma_cq_notify(cq);
	if (n->undelivered && pvrdma_notify_is_safe(n, pvrdma_cq_unconsumed(cq))) {
		pvrdma_cq_deliver(cq);
	} else if (n->undelivered) {
		n->undelivered = false;
		n->armed = PVRDMA_ARM_ANY;
	}
	return !pvrdma_notify_is_pending(n);
}
