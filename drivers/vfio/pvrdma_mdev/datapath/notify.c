// SPDX-License-Identifier: GPL-2.0
/*
 * When to notify a CQ.
 *
 * While its context's doorbells are seen, that is exact: once for each arm.
 * While the context is polled, the next empty poll can overwrite an arm before
 * we read it. A spurious notification is legal and a lost one hangs the guest,
 * so a CQE that the guest leaves unconsumed is notified, once. In a user program the
 * thread that consumes a CQE need not be the one that sleeps, so even a consumed one
 * is notified in the end. That is rare, since unread events pile up in the guest.
 *
 * A guest kernel warns if a CQ that it polls directly is notified, so one of
 * its CQs must have been seen armed first. Its context is therefore not polled
 * until each CQ is known: it has been armed, or long after its creation it is
 * polled without.
 *
 * An empty CQ of the guest's kernel is never notified, only left armed. ib_free_cq()
 * cancels the CQ's work before it tells us, and a notification would queue it again.
 */
#include "datapath/private.h"

/* How long a CQE may lie in a CQ that is known to be armed at times, or not. */
#define PVRDMA_GRACE_ARMED_NS	(20 * NSEC_PER_USEC)
#define PVRDMA_GRACE_NS		(2 * NSEC_PER_MSEC)
/* How long a program may go without a notification for CQEs that it has consumed. */
#define PVRDMA_DEBT_ARMED_NS	(10 * NSEC_PER_MSEC)
#define PVRDMA_DEBT_NS		(100 * NSEC_PER_MSEC)

static u64 pvrdma_cq_now(const struct pvrdma_cq *cq)
{
	return pvrdma_obj_lane(&cq->obj)->now;
}

/* Has each pass look at a CQ until it owes nothing. */
void pvrdma_cq_watch(struct pvrdma_cq *cq)
{
	if (list_empty(&cq->watched))
		list_add_tail(&cq->watched, &pvrdma_obj_lane(&cq->obj)->watched);
}

/**
 * pvrdma_cq_owe() - have a loaded CQ notified once the device runs
 * @cq: the CQ
 *
 * Context: under its lane's lock.
 */
void pvrdma_cq_owe(struct pvrdma_cq *cq)
{
	lockdep_assert_held(&pvrdma_obj_lane(&cq->obj)->lock);
	cq->notify_stuck = true;
	pvrdma_cq_watch(cq);
}

static void pvrdma_cq_notify(struct pvrdma_cq *cq)
{
	cq->armed = PVRDMA_ARM_NONE;
	cq->unannounced = false;
	cq->suspect = false;
	cq->debt_due = 0;
	cq->notify_stuck = !pvrdma_event_notify(pvrdma_obj_lane(&cq->obj)->dp, cq->obj.handle);
	if (cq->notify_stuck)
		pvrdma_cq_watch(cq);
}

/* How many CQEs the guest has yet to take, after all that we wrote so far. */
static u32 pvrdma_cq_unconsumed(const struct pvrdma_cq *cq)
{
	/* Against a guest that stores its head, then looks at our tail. */
	smp_mb();
	return pvrdma_ring_wrap(&cq->ring, cq->ring.index - READ_ONCE(cq->ring.state->head));
}

static bool pvrdma_cq_may_guess(const struct pvrdma_cq *cq)
{
	return cq->was_armed || !pvrdma_ctx_is_kernel(cq->obj.ctx);
}

/* A CQE was written. Returns whether that notified the guest. */
bool pvrdma_cq_announce(struct pvrdma_cq *cq, bool solicited)
{
	struct pvrdma_share *share = cq->obj.share;
	struct pvrdma_ctx *ctx = cq->obj.ctx;
	bool notify = cq->armed == PVRDMA_ARM_ANY || (cq->armed && solicited);

	if (!notify && pvrdma_share_is_polled(share) && pvrdma_cq_may_guess(cq)) {
		/* A guest kernel empties a CQ before it arms it. */
		notify = pvrdma_ctx_is_kernel(ctx) && pvrdma_cq_unconsumed(cq) == 1;
		cq->unannounced = true;
		if (!cq->debt_due && !pvrdma_ctx_is_kernel(ctx))
			cq->debt_due = pvrdma_cq_now(cq) +
				       (cq->was_armed ? PVRDMA_DEBT_ARMED_NS : PVRDMA_DEBT_NS);
		if (!notify && !cq->suspect) {
			cq->suspect = true;
			cq->watch_head = READ_ONCE(cq->ring.state->head);
			cq->watch_since = pvrdma_cq_now(cq);
			pvrdma_cq_watch(cq);
		}
	}
	share->last_active = pvrdma_cq_now(cq);
	WRITE_ONCE(share->settled, false);
	if (notify)
		pvrdma_cq_notify(cq);
	return notify;
}

/* A completion must wait until the guest has emptied the ring, so the guest must not. */
void pvrdma_cq_nudge(struct pvrdma_cq *cq)
{
	if (cq->armed)
		pvrdma_cq_notify(cq);
	pvrdma_cq_watch(cq);
}

/**
 * pvrdma_cq_is_known() - note that a CQ's owner has shown whether it arms or polls
 * @cq: the CQ
 *
 * Context: under its lane's lock.
 */
void pvrdma_cq_is_known(struct pvrdma_cq *cq)
{
	lockdep_assert_held(&pvrdma_obj_lane(&cq->obj)->lock);
	if (!cq->known)
		atomic_dec(&cq->obj.ctx->unknown_cqs);
	cq->known = true;
}

/* With @late, CQEs may have been written since the guest asked. */
void pvrdma_cq_arm(struct pvrdma_cq *cq, enum pvrdma_arm arm, bool late)
{
	pvrdma_cq_is_known(cq);
	cq->was_armed = true;
	cq->armed = max(cq->armed, arm);
	if (!late || !cq->unannounced)
		return;
	if (pvrdma_cq_unconsumed(cq))
		pvrdma_cq_notify(cq);
}

/* The guest found the ring empty. */
void pvrdma_cq_polled(struct pvrdma_cq *cq)
{
	if (!cq->known && pvrdma_cq_now(cq) > cq->created + NSEC_PER_SEC)
		pvrdma_cq_is_known(cq);
}

/* The context has gone quiet or left polling. Notifies a CQE whose arm we may have missed. */
void pvrdma_cq_settle(struct pvrdma_cq *cq)
{
	bool kernel = pvrdma_ctx_is_kernel(cq->obj.ctx);

	if (!pvrdma_cq_may_guess(cq))
		return;
	if (cq->unannounced && (pvrdma_cq_unconsumed(cq) || (cq->was_armed && !kernel)))
		pvrdma_cq_notify(cq);
	cq->unannounced = false;
	if (!pvrdma_share_is_polled(cq->obj.share))
		cq->armed = PVRDMA_ARM_ANY;
}

/* Tries again a notification that found its ring full. */
static void pvrdma_cq_unstick(struct pvrdma_cq *cq)
{
	if (pvrdma_ctx_is_kernel(cq->obj.ctx) && !pvrdma_cq_unconsumed(cq)) {
		cq->notify_stuck = false;
		cq->armed = PVRDMA_ARM_ANY;
	} else {
		cq->notify_stuck = !pvrdma_event_notify(pvrdma_obj_lane(&cq->obj)->dp,
							cq->obj.handle);
	}
}

static void pvrdma_cq_check_suspect(struct pvrdma_cq *cq)
{
	u64 grace = cq->was_armed ? PVRDMA_GRACE_ARMED_NS : PVRDMA_GRACE_NS;
	u32 head;

	if (pvrdma_cq_now(cq) < cq->watch_since + grace)
		return;

	head = READ_ONCE(cq->ring.state->head);
	if (head == cq->ring.index) {
		cq->suspect = false;
	} else if (head == cq->watch_head) {
		pvrdma_cq_notify(cq);
	} else {
		cq->watch_head = head;
		cq->watch_since = pvrdma_cq_now(cq);
	}
}

/* Sends the notifications that have come due. Returns whether the CQ owes no more. */
bool pvrdma_cq_pay(struct pvrdma_cq *cq)
{
	if (cq->suspect)
		pvrdma_cq_check_suspect(cq);
	if (cq->debt_due && pvrdma_cq_now(cq) >= cq->debt_due)
		pvrdma_cq_notify(cq);
	if (cq->notify_stuck)
		pvrdma_cq_unstick(cq);
	return !cq->suspect && !cq->debt_due && !cq->notify_stuck;
}
