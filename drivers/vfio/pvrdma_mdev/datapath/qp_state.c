// SPDX-License-Identifier: GPL-2.0
/*
 * The verbs states of a QP. One table lists every transition, and pvrdma_qp_apply() makes them.
 *
 * Our state follows the host QP's, and sometimes lags: Soft-RoCE can fail a QP and raise no
 * event. Such a failure shows as a flush that no error preceded, and the guest then gets the
 * fatal event that hardware would have raised.
 */
#include "datapath/private.h"

static_assert((int)PVRDMA_QPS_ERR == IB_QPS_ERR && (int)PVRDMA_QPS_SQE == IB_QPS_SQE, "states");

/* A cell of the table: the next state, what the host QP does, and whether the guest is told. */
struct pvrdma_transition {
	bool applies;
	u8 next;
	enum {
		PVRDMA_HOST_STAYS,
		PVRDMA_HOST_FAILS,
		PVRDMA_HOST_FAILS_ITSELF,
	} host;
	bool fatal;
};

#define GO(state, ...)	{ true, IB_QPS_##state, __VA_ARGS__ }

/*
 * The control path has moved the host QP before it applies a cause from TO_RESET to TO_SQD, and
 * only a QP whose requests have all ended goes to RESET.
 *
 * When the host's responder refuses a packet, Soft-RoCE tells us before it sends its NAK. If we
 * moved the host QP to ERR, the NAK would never be sent. So after RESPONDER_FAILED the host QP is
 * left to fail by itself.
 */
#define FAILURES								\
	[PVRDMA_CAUSE_TO_ERR]		= GO(ERR, PVRDMA_HOST_FAILS),		\
	[PVRDMA_CAUSE_REQUEST_FAILED]	= GO(ERR, PVRDMA_HOST_FAILS),		\
	[PVRDMA_CAUSE_RESPONDER_FAILED]	= GO(ERR, PVRDMA_HOST_FAILS_ITSELF),	\
	[PVRDMA_CAUSE_FATAL]		= GO(ERR, PVRDMA_HOST_FAILS, true)

static const struct pvrdma_transition pvrdma_transitions[IB_QPS_ERR + 1][PVRDMA_NUM_CAUSES] = {
	[IB_QPS_RESET] = {
		[PVRDMA_CAUSE_TO_INIT]		= GO(INIT),
	},
	[IB_QPS_INIT] = {
		[PVRDMA_CAUSE_TO_INIT]		= GO(INIT),
		[PVRDMA_CAUSE_TO_RTR]		= GO(RTR),
		FAILURES,
	},
	[IB_QPS_RTR] = {
		[PVRDMA_CAUSE_TO_RTS]		= GO(RTS),
		FAILURES,
	},
	[IB_QPS_RTS] = {
		[PVRDMA_CAUSE_TO_RTS]		= GO(RTS),
		[PVRDMA_CAUSE_TO_SQD]		= GO(SQD),
		[PVRDMA_CAUSE_DATAGRAM_FAILED]	= GO(SQE),
		FAILURES,
	},
	[IB_QPS_SQD] = {
		[PVRDMA_CAUSE_TO_RTS]		= GO(RTS),
		[PVRDMA_CAUSE_TO_SQD]		= GO(SQD),
		[PVRDMA_CAUSE_DATAGRAM_FAILED]	= GO(SQE),
		FAILURES,
	},
	[IB_QPS_SQE] = {
		[PVRDMA_CAUSE_TO_RTS]		= GO(RTS),
		FAILURES,
	},
	[IB_QPS_ERR] = {
		[PVRDMA_CAUSE_TO_RESET]		= GO(RESET),
	},
};

/**
 * pvrdma_qp_raise_once() - raise an event that a QP has at most once between resets
 * @qp: the QP
 * @event: the event
 *
 * Context: under its lane's lock.
 * Return: true if this call has raised the event.
 */
bool pvrdma_qp_raise_once(struct pvrdma_qp *qp, enum pvrdma_event event)
{
	lockdep_assert_held(&pvrdma_obj_lane(&qp->obj)->lock);
	if (pvrdma_qp_is_muted(qp) || (qp->raised & BIT(event)))
		return false;
	qp->raised |= BIT(event);
	pvrdma_event_raise(qp->sq.dp, event, &qp->obj);
	return true;
}

/*
 * Keeps a program from being polled while this QP is exposed, which means that a message could
 * overtake one of its receives and fail as a result.
 *
 * The outcome depends on the peer's rnr_retry, which we cannot see, so the QP's own value stands
 * in for it. A QP in RTR has no value yet, and only the doorbell mode auto then assumes the
 * worst. A guest kernel's QPs are never exposed, because its protocols give each credit on the QP
 * that has the receive.
 */
void pvrdma_qp_check_exposure(struct pvrdma_qp *qp)
{
	struct pvrdma_ctx *ctx = qp->obj.ctx;
	bool exposed = qp->state == IB_QPS_RTR ? qp->sq.dp->mode == PVRDMA_MODE_AUTO :
		       (qp->state == IB_QPS_RTS || qp->state == IB_QPS_SQD) &&
		       qp->attrs.rnr_retry != PVRDMA_RNR_FOREVER;

	exposed = exposed && qp->type == IB_QPT_RC && !pvrdma_ctx_is_kernel(ctx) &&
		  !pvrdma_hq_keeps_receives(qp->hq);
	if (exposed == qp->exposed)
		return;
	qp->exposed = exposed;
	atomic_add(exposed ? 1 : -1, &ctx->exposed_qps);
	if (exposed)
		WRITE_ONCE(ctx->must_leave, true);
}

static void pvrdma_wq_hold(struct pvrdma_wq *wq, int change)
{
	wq->holds += change;
	pvrdma_wq_schedule(wq);
}

/**
 * pvrdma_qp_hold() - move a QP along the diagram of shelve.c
 * @qp: the QP
 * @hold: the next step
 *
 * Context: under its lane's lock.
 */
void pvrdma_qp_hold(struct pvrdma_qp *qp, enum pvrdma_hold hold)
{
	bool dry = hold == PVRDMA_HOLD_SHELVED ? !qp->srq : qp->dry && hold > qp->hold;

	lockdep_assert_held(&pvrdma_obj_lane(&qp->obj)->lock);
	if (hold == qp->hold)
		return;
	trace_pvrdma_qp_hold(qp->sq.dp->obs.id, qp->obj.handle, qp->hold, hold);
	pvrdma_wq_hold(&qp->sq, !!hold - !!qp->hold);
	pvrdma_wq_hold(pvrdma_qp_receives(qp), dry - qp->dry);
	qp->dry = dry;
	WRITE_ONCE(qp->hold, hold);
	pvrdma_qp_check_exposure(qp);
}

/* Has the command thread stop a QP, since some of its requests would never end. */
void pvrdma_qp_set_stuck(struct pvrdma_qp *qp)
{
	WRITE_ONCE(qp->phase, PVRDMA_QP_STUCK);
	WRITE_ONCE(qp->sq.dp->has_stuck_qp, true);
	qp->sq.dp->call_control(qp->sq.dp);
}

/*
 * Records that a failed QP's host queue is in RESET and has no request. The host's event that the
 * QP has left its SRQ can be lost: a quiet QP ignores that event, and the halt can overtake it.
 */
void pvrdma_qp_set_halted(struct pvrdma_qp *qp)
{
	qp->phase = pvrdma_qp_is_muted(qp) ? PVRDMA_QP_RESET_READY : PVRDMA_QP_HALTED;
	pvrdma_inlines_drop(&qp->sq);
	if (qp->srq)
		pvrdma_qp_raise_once(qp, PVRDMA_EVENT_QP_LAST_WQE_REACHED);
}

/* Fails the host QP. A shelved QP has none running, and a quiet QP has ignored completions. */
static void pvrdma_qp_fail_host(struct pvrdma_qp *qp, bool by_itself)
{
	if (qp->hold == PVRDMA_HOLD_SHELVED) {
		pvrdma_qp_set_halted(qp);
	} else {
		qp->hq->ops->fail(qp->hq, by_itself);
		qp->failed_at = jiffies;
	}
	if (qp->hold == PVRDMA_HOLD_QUIET && !pvrdma_qp_is_muted(qp))
		pvrdma_qp_set_stuck(qp);
	pvrdma_qp_hold(qp, PVRDMA_HOLD_NONE);
}

/*
 * Brings a queue to the @state that its QP's new state implies. Unless the QP is in RESET, a
 * queue that has refused a request or is corrupt keeps its later state.
 */
static void pvrdma_wq_follow(struct pvrdma_wq *wq, enum pvrdma_wq_state state)
{
	if (wq->qp->state == IB_QPS_RESET)
		wq->state = PVRDMA_WQ_STOPPED;
	pvrdma_wq_advance(wq, state);
	pvrdma_wq_observe(wq);
	pvrdma_wq_schedule(wq);
}

static void pvrdma_qp_move_queues(struct pvrdma_qp *qp, enum ib_qp_state from)
{
	static const struct {
		enum pvrdma_wq_state send, recv;
	} states[] = {
		[IB_QPS_RESET]	= { PVRDMA_WQ_STOPPED, PVRDMA_WQ_STOPPED },
		[IB_QPS_INIT]	= { PVRDMA_WQ_STOPPED, PVRDMA_WQ_RUNNING },
		[IB_QPS_RTR]	= { PVRDMA_WQ_STOPPED, PVRDMA_WQ_RUNNING },
		[IB_QPS_RTS]	= { PVRDMA_WQ_RUNNING, PVRDMA_WQ_RUNNING },
		[IB_QPS_SQD]	= { PVRDMA_WQ_RUNNING, PVRDMA_WQ_RUNNING },
		[IB_QPS_SQE]	= { PVRDMA_WQ_FLUSHING, PVRDMA_WQ_RUNNING },
		[IB_QPS_ERR]	= { PVRDMA_WQ_FLUSHING, PVRDMA_WQ_FLUSHING },
	};

	if (from == IB_QPS_SQE && qp->sq.state == PVRDMA_WQ_FLUSHING)
		qp->sq.state = PVRDMA_WQ_RUNNING;
	if (!qp->srq)
		pvrdma_wq_follow(&qp->rq, states[qp->state].recv);
	pvrdma_wq_follow(&qp->sq, states[qp->state].send);
}

/**
 * pvrdma_qp_apply() - change a QP's state as the table says
 * @qp: the QP
 * @cause: what has happened
 *
 * Context: under its lane's lock. A failure moves the host QP to ERR.
 * Return: false if @cause means nothing in the present state.
 */
bool pvrdma_qp_apply(struct pvrdma_qp *qp, enum pvrdma_cause cause)
{
	const struct pvrdma_transition *cell = &pvrdma_transitions[qp->state][cause];
	struct pvrdma_lane *lane = pvrdma_obj_lane(&qp->obj);
	enum ib_qp_state from = qp->state, to = cell->next;

	lockdep_assert_held(&lane->lock);
	if (!cell->applies)
		return false;
	if (cell->host != PVRDMA_HOST_STAYS)
		pvrdma_qp_fail_host(qp, cell->host == PVRDMA_HOST_FAILS_ITSELF);
	qp->state = to;
	trace_pvrdma_qp_state(lane->dp->obs.id, qp->obj.handle, cause, from, to);

	pvrdma_qp_check_exposure(qp);
	lane->retry = true;
	pvrdma_qp_move_queues(qp, from);
	if (cell->fatal)
		pvrdma_qp_raise_once(qp, PVRDMA_EVENT_QP_FATAL);
	return true;
}
