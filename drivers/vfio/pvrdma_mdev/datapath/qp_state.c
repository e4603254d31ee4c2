// SPDX-License-Identifier: GPL-2.0
/*
 * QP states, and the ways in which a QP fails.
 *
 * Our state follows the host QP's, late at times: Soft-RoCE can fail a QP and
 * raise no event. It then shows as a flush that no error preceded, and the
 * guest gets the fatal event that hardware would have raised.
 */
#include "datapath/internal.h"

static void pvrdma_wq_start(struct pvrdma_wq *wq, bool running, bool flushing)
{
	wq->running = running;
	wq->flushing |= flushing;
	pvrdma_wq_observe(wq);
	pvrdma_wq_schedule(wq);
}

/* Records a state other than RESET, in which the host QP already is. */
void pvrdma_qp_enter(struct pvrdma_qp *qp, enum ib_qp_state state)
{
	if (qp->state == IB_QPS_SQE && state == IB_QPS_RTS)
		qp->sq.flushing = false;
	qp->state = state;
	qp->sq.dev->retry = true;
	if (!qp->srq)
		pvrdma_wq_start(&qp->rq, true, state == IB_QPS_ERR);
	/* A corrupt ring may just have failed the QP. */
	pvrdma_wq_start(&qp->sq, qp->state >= IB_QPS_RTS, qp->state >= IB_QPS_SQE);
}

/* Moves a QP to ERR. The host then flushes what it has, and we flush the rest. */
void pvrdma_qp_fail(struct pvrdma_qp *qp)
{
	if (qp->state == IB_QPS_RESET || qp->state == IB_QPS_ERR)
		return;
	if (qp->hqp.qp)
		pvrdma_hqp_set_state(&qp->hqp, IB_QPS_ERR);
	pvrdma_qp_enter(qp, IB_QPS_ERR);
	if (!qp->hqp.qp)
		pvrdma_wq_retire_all(&qp->rq);
}

/*
 * The host's responder has refused a packet, and fails the QP itself. Soft-RoCE
 * says so before it sends its NAK, which a move to ERR from here would suppress.
 */
void pvrdma_qp_responder_failed(struct pvrdma_qp *qp)
{
	if (qp->state != IB_QPS_RESET && qp->state != IB_QPS_ERR)
		pvrdma_qp_enter(qp, IB_QPS_ERR);
}

/* Raises an event that a QP has at most once between resets. */
static bool pvrdma_qp_raise_once(struct pvrdma_qp *qp, enum pvrdma_event event)
{
	if (qp->mute || (qp->raised & BIT(event)))
		return false;
	qp->raised |= BIT(event);
	pvrdma_event_raise(qp->sq.dev, event, qp->obj.handle);
	return true;
}

/* Fails a QP for a reason that no completion of its own will show. */
void pvrdma_qp_fatal(struct pvrdma_qp *qp)
{
	if (qp->state == IB_QPS_RESET || qp->state == IB_QPS_ERR)
		return;
	pvrdma_qp_fail(qp);
	pvrdma_qp_raise_once(qp, PVRDMA_EVENT_QP_FATAL);
}

void pvrdma_qp_host_failed(struct pvrdma_qp *qp, enum pvrdma_event event)
{
	struct pvrdma_dev *dev = qp->sq.dev;

	qp->failed_unseen = false;
	if (event == PVRDMA_EVENT_QP_FATAL)
		pvrdma_qp_fail(qp);
	else
		pvrdma_qp_responder_failed(qp);
	if (pvrdma_qp_raise_once(qp, event))
		trace_pvrdma_qp_error(dev->obs.id, qp->obj.handle,
				      dev_name(&dev->host.port->ibdev->dev), event,
				      pvrdma_qp_peer(qp));
}

/*
 * Ends every request now. A move to RESET is the one verb that returns only
 * when the host has stopped using a QP's buffers, so the host QP is left there.
 */
void pvrdma_qp_abort(struct pvrdma_qp *qp)
{
	pvrdma_qp_enter(qp, IB_QPS_ERR);
	if (qp->hqp.qp) {
		/* A QP that is draining refuses RESET, but not ERR. */
		if (pvrdma_hqp_set_state(&qp->hqp, IB_QPS_RESET)) {
			pvrdma_hqp_set_state(&qp->hqp, IB_QPS_ERR);
			pvrdma_hqp_set_state(&qp->hqp, IB_QPS_RESET);
		}
		/* Soft-RoCE would run the slots of dropped sends again, but for this. */
		if (!list_empty(&qp->sq.active))
			pvrdma_hqp_set_state(&qp->hqp, IB_QPS_RESET);
		pvrdma_hcq_reap(&qp->hqp.hcq);
	}
	if (qp->srq)
		pvrdma_hcq_reap(&qp->srq->hsrq.hcq);
	else
		pvrdma_wq_retire_all(&qp->rq);
	pvrdma_wq_retire_all(&qp->sq);
}

/* On return nothing refers to the QP, and it gets no further CQE. */
void pvrdma_qp_reset(struct pvrdma_qp *qp)
{
	qp->mute = true;
	if (qp->state != IB_QPS_RESET)
		pvrdma_qp_abort(qp);
	pvrdma_cq_forget(qp);
	pvrdma_wq_reset(&qp->sq);
	if (!qp->srq)
		pvrdma_wq_reset(&qp->rq);

	qp->state = IB_QPS_RESET;
	qp->mute = false;
	qp->failed_unseen = false;
	qp->raised = 0;
	qp->has_path = false;
	qp->dest_qpn = 0;
	memset(&qp->dest, 0, sizeof(qp->dest));
}

/* Passes on the events of a host QP whose CQ has just been reaped. */
void pvrdma_qp_settle(struct pvrdma_hcq *hcq)
{
	struct pvrdma_qp *qp = container_of(hcq, struct pvrdma_qp, hqp.hcq);
	unsigned long events = READ_ONCE(hcq->events) ? xchg(&hcq->events, 0) : 0;
	bool last_wqe = qp->srq && (events & BIT(IB_EVENT_QP_LAST_WQE_REACHED));
	struct pvrdma_dev *dev = qp->sq.dev;

	if (qp->mute || qp->state == IB_QPS_RESET || (!events && !qp->failed_unseen))
		return;
	if (last_wqe) {
		qp->failed_unseen |= qp->state != IB_QPS_ERR;
		pvrdma_hcq_reap(&qp->srq->hsrq.hcq);
	}

	if (events & BIT(IB_EVENT_COMM_EST))
		pvrdma_qp_raise_once(qp, PVRDMA_EVENT_COMM_EST);
	if (events & BIT(IB_EVENT_SQ_DRAINED))
		pvrdma_event_raise(dev, PVRDMA_EVENT_SQ_DRAINED, qp->obj.handle);
	if (events & BIT(IB_EVENT_QP_ACCESS_ERR))
		pvrdma_qp_host_failed(qp, PVRDMA_EVENT_QP_ACCESS_ERR);
	else if (events & BIT(IB_EVENT_QP_REQ_ERR))
		pvrdma_qp_host_failed(qp, PVRDMA_EVENT_QP_REQ_ERR);
	else if (qp->failed_unseen || (events & (BIT(IB_EVENT_QP_FATAL) | BIT(IB_EVENT_CQ_ERR))))
		pvrdma_qp_host_failed(qp, PVRDMA_EVENT_QP_FATAL);
	if (last_wqe)
		pvrdma_qp_raise_once(qp, PVRDMA_EVENT_QP_LAST_WQE_REACHED);
}
