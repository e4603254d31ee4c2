// SPDX-License-Identifier: GPL-2.0
/*
 * Which lane serves which queue.
 *
 * A new CQ or SRQ goes to the lane with the fewest CQs. A QP must be on the same lane as its CQs
 * and its SRQ, which all belong to its context, so creating a QP can move them. A CQ or SRQ that
 * no QP uses yet moves alone. Otherwise everything in its ctx_lane moves with it.
 */
#include "datapath/private.h"

/**
 * pvrdma_ctx_init() - prepare a new context's ctx_lanes
 * @dp: the device
 * @ctx: a zeroed context, with room for one ctx_lane for each lane
 *
 * Context: any.
 */
void pvrdma_ctx_init(struct pvrdma_datapath *dp, struct pvrdma_ctx *ctx)
{
	struct pvrdma_ctx_lane *cl = ctx->lanes;
	u32 i;

	for (i = 0; i < dp->nr_lanes; i++, cl++) {
		cl->lane = &dp->lanes[i];
		cl->ctx = ctx;
		INIT_LIST_HEAD(&cl->sqs.hot);
		INIT_LIST_HEAD(&cl->sqs.cold);
		INIT_LIST_HEAD(&cl->rqs.hot);
		INIT_LIST_HEAD(&cl->rqs.cold);
		INIT_LIST_HEAD(&cl->cqs);
		INIT_LIST_HEAD(&cl->polled);
	}
}

static struct pvrdma_ctx_lane *pvrdma_ctx_lane_choose(struct pvrdma_datapath *dp,
						      struct pvrdma_ctx *ctx)
{
	u32 i, best = 0;

	for (i = 1; i < dp->nr_lanes; i++)
		if (dp->lanes[i].nr_cqs < dp->lanes[best].nr_cqs)
			best = i;
	return &ctx->lanes[best];
}

/*
 * Starts polling a ctx_lane that has gained an object, if doorbells for the object may have gone
 * unreported. @from is the object's previous ctx_lane, or NULL for a new object.
 */
static void pvrdma_ctx_lane_follow(struct pvrdma_ctx_lane *to, struct pvrdma_ctx_lane *from)
{
	lockdep_assert_held(&to->lane->lock);
	if (to->ctx->untracked || (from && pvrdma_is_polled(from)))
		pvrdma_poll_enter(to);
}

static void pvrdma_cq_add(struct pvrdma_cq *cq, struct pvrdma_ctx_lane *cl)
{
	WRITE_ONCE(cq->obj.ctx_lane, cl);
	list_add_tail(&cq->link, &cl->cqs);
	cl->lane->nr_cqs++;
}

static void pvrdma_cq_remove(struct pvrdma_cq *cq)
{
	list_del(&cq->link);
	list_del_init(&cq->watched);
	pvrdma_obj_lane(&cq->obj)->nr_cqs--;
}

static void pvrdma_wq_add(struct pvrdma_wq *wq, struct pvrdma_ctx_lane *cl)
{
	wq->ctx_lane = cl;
	pvrdma_scan_add(wq);
	if (pvrdma_wq_is_started(wq))
		pvrdma_wq_touch(wq);
	pvrdma_wq_schedule(wq);
}

static void pvrdma_wq_remove(struct pvrdma_wq *wq)
{
	pvrdma_scan_remove(wq);
	list_del_init(&wq->pending);
}

static void pvrdma_srq_add(struct pvrdma_srq *srq, struct pvrdma_ctx_lane *cl)
{
	WRITE_ONCE(srq->obj.ctx_lane, cl);
	pvrdma_wq_add(&srq->wq, cl);
	pvrdma_hq_move(srq->hq, &cl->lane->group);
}

static void pvrdma_qp_add(struct pvrdma_qp *qp, struct pvrdma_ctx_lane *cl)
{
	WRITE_ONCE(qp->obj.ctx_lane, cl);
	pvrdma_wq_add(&qp->sq, cl);
	if (!qp->srq)
		pvrdma_wq_add(&qp->rq, cl);
	pvrdma_hq_move(qp->hq, &cl->lane->group);
}

/**
 * pvrdma_cq_join() - give a new CQ a lane
 * @dp: the device
 * @cq: the CQ
 *
 * Context: under every lane's lock.
 */
void pvrdma_cq_join(struct pvrdma_datapath *dp, struct pvrdma_cq *cq)
{
	lockdep_assert_held(&dp->lanes[0].lock);
	pvrdma_cq_add(cq, pvrdma_ctx_lane_choose(dp, cq->obj.ctx));
	cq->created = pvrdma_obj_lane(&cq->obj)->now;
	pvrdma_ctx_lane_follow(cq->obj.ctx_lane, NULL);
	if (cq->notify.known)
		return;
	/* Polling could miss the CQ's first arm, so stop polling; see notify.c. */
	atomic_inc(&cq->obj.ctx->unknown_cqs);
	pvrdma_poll_leave(cq->obj.ctx_lane);
}

/**
 * pvrdma_cq_leave() - undo pvrdma_cq_join()
 * @cq: a CQ that no QP uses
 *
 * Context: under every lane's lock.
 */
void pvrdma_cq_leave(struct pvrdma_cq *cq)
{
	lockdep_assert_held(&pvrdma_obj_lane(&cq->obj)->lock);
	pvrdma_cq_remove(cq);
	if (!cq->notify.known)
		atomic_dec(&cq->obj.ctx->unknown_cqs);
}

/**
 * pvrdma_srq_join() - give a new SRQ a lane
 * @dp: the device
 * @srq: the SRQ
 *
 * Context: under every lane's lock.
 */
void pvrdma_srq_join(struct pvrdma_datapath *dp, struct pvrdma_srq *srq)
{
	lockdep_assert_held(&dp->lanes[0].lock);
	pvrdma_srq_add(srq, pvrdma_ctx_lane_choose(dp, srq->obj.ctx));
	pvrdma_ctx_lane_follow(srq->obj.ctx_lane, NULL);
}

/**
 * pvrdma_srq_leave() - take an SRQ off its lane
 * @srq: the SRQ
 *
 * Context: under every lane's lock.
 */
void pvrdma_srq_leave(struct pvrdma_srq *srq)
{
	lockdep_assert_held(&pvrdma_obj_lane(&srq->obj)->lock);
	pvrdma_wq_remove(&srq->wq);
	pvrdma_hq_move(srq->hq, NULL);
}

/**
 * pvrdma_qp_leave() - take a QP off its lane
 * @qp: the QP
 *
 * Context: under every lane's lock.
 */
void pvrdma_qp_leave(struct pvrdma_qp *qp)
{
	lockdep_assert_held(&pvrdma_obj_lane(&qp->obj)->lock);
	pvrdma_wq_remove(&qp->sq);
	if (!qp->srq)
		pvrdma_wq_remove(&qp->rq);
	pvrdma_hq_move(qp->hq, NULL);
}

static void pvrdma_cq_move(struct pvrdma_cq *cq, struct pvrdma_ctx_lane *to)
{
	pvrdma_cq_remove(cq);
	pvrdma_cq_add(cq, to);
	pvrdma_cq_watch(cq);
}

static void pvrdma_srq_move(struct pvrdma_srq *srq, struct pvrdma_ctx_lane *to)
{
	pvrdma_srq_leave(srq);
	pvrdma_srq_add(srq, to);
}

static struct pvrdma_wq *pvrdma_scan_first(struct pvrdma_scan *scan)
{
	return list_first_entry_or_null(&scan->hot, struct pvrdma_wq, scan) ?:
	       list_first_entry_or_null(&scan->cold, struct pvrdma_wq, scan);
}

static void pvrdma_ctx_lane_merge(struct pvrdma_ctx_lane *from, struct pvrdma_ctx_lane *to)
{
	struct pvrdma_wq *wq;

	while ((wq = pvrdma_scan_first(&from->sqs))) {
		pvrdma_qp_leave(wq->qp);
		pvrdma_qp_add(wq->qp, to);
		cond_resched();
	}
	while ((wq = pvrdma_scan_first(&from->rqs)))
		pvrdma_srq_move(container_of(wq, struct pvrdma_srq, wq), to);
	while (!list_empty(&from->cqs))
		pvrdma_cq_move(list_first_entry(&from->cqs, struct pvrdma_cq, link), to);
}

/**
 * pvrdma_qp_join() - give a new QP a lane, and bring its CQs and SRQ there
 * @qp: the QP, which is not yet counted among the users of its CQs and SRQ
 *
 * Context: under every lane's lock.
 */
void pvrdma_qp_join(struct pvrdma_qp *qp)
{
	struct pvrdma_obj *parts[] = { &qp->send_cq->obj, &qp->recv_cq->obj,
				       qp->srq ? &qp->srq->obj : &qp->send_cq->obj };
	struct pvrdma_ctx_lane *from, *to = parts[0]->ctx_lane;
	int i;

	lockdep_assert_held(&to->lane->lock);
	for (i = ARRAY_SIZE(parts) - 1; i >= 0; i--)
		if (parts[i]->users)
			to = parts[i]->ctx_lane;
	for (i = 0; i < ARRAY_SIZE(parts); i++) {
		from = parts[i]->ctx_lane;
		if (from == to)
			continue;
		if (parts[i]->users)
			pvrdma_ctx_lane_merge(from, to);
		else if (qp->srq && parts[i] == &qp->srq->obj)
			pvrdma_srq_move(qp->srq, to);
		else
			pvrdma_cq_move(container_of(parts[i], struct pvrdma_cq, obj), to);
		pvrdma_ctx_lane_follow(to, from);
	}
	pvrdma_qp_add(qp, to);
}
