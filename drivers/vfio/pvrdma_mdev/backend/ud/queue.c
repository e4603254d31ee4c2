// SPDX-License-Identifier: GPL-2.0
/*
 * The operations of the UD backend.
 */
#include "backend/ud/ud.h"

static void pvrdma_ud_post_recv(struct pvrdma_hq *hq, struct list_head *works,
				struct pvrdma_batch *batch)
{
	struct pvrdma_ud *ud = to_verbs(hq)->ud;

	for (; !list_empty(works); ud->nr_receives++)
		list_move_tail(works->next, &ud->receives);
	pvrdma_ud_match(ud, batch);
}

static void pvrdma_ud_reap(struct pvrdma_hq *hq, struct pvrdma_batch *batch)
{
	struct pvrdma_verbs_queue *vq = to_verbs(hq);
	struct pvrdma_batch lower = { batch->group, LIST_HEAD_INIT(lower.done) };
	struct pvrdma_work *work, *next;

	pvrdma_verbs_reap(hq, &lower);
	list_for_each_entry_safe(work, next, &lower.done, link) {
		if (work->opcode == PVRDMA_WORK_RECV)
			pvrdma_ud_arrive(vq->ud, work);
		cond_resched();
	}
	list_splice_tail(&lower.done, &batch->done);
	if (vq->ud->hq == hq) {
		pvrdma_ud_collect(vq->ud);
		pvrdma_ud_match(vq->ud, batch);
	}
	if (!list_empty(&vq->outbox))
		pvrdma_ud_run(hq, batch);
}

static void pvrdma_ud_ring_read(struct pvrdma_hq *hq, struct pvrdma_batch *batch)
{
	struct pvrdma_verbs_queue *vq = to_verbs(hq);

	if (!vq->ud->nr_receives)
		pvrdma_ud_drop(vq->ud, NULL);
}

static bool pvrdma_ud_arm(struct pvrdma_hq *hq)
{
	struct pvrdma_verbs_queue *vq = to_verbs(hq);

	return !(vq->ud->hq == hq && pvrdma_ud_can_match(vq->ud)) && pvrdma_verbs_arm(hq);
}

/* Lets local QPs copy datagrams to a QP, or stops them. */
static void pvrdma_ud_set_accepts(struct pvrdma_hq *hq, bool accepts)
{
	spin_lock(&hq->host->port->claim_lock);
	to_verbs(hq)->accepts = accepts && !READ_ONCE(to_verbs(hq)->stopped);
	spin_unlock(&hq->host->port->claim_lock);
}

static void pvrdma_ud_fail(struct pvrdma_hq *hq, bool by_itself)
{
	pvrdma_verbs_fail(hq, by_itself);
	pvrdma_ud_set_accepts(hq, false);
	pvrdma_ud_collect(to_verbs(hq)->ud);
	pvrdma_ud_drop(to_verbs(hq)->ud, hq);
	pvrdma_hq_ready(hq);
}

static void pvrdma_ud_forget(struct pvrdma_hq *hq)
{
	struct pvrdma_datagram *datagram;
	struct pvrdma_ud *ud = to_verbs(hq)->ud;

	pvrdma_verbs_forget(hq);
	INIT_LIST_HEAD(&to_verbs(hq)->outbox);
	if (ud->hq != hq)
		return;
	list_for_each_entry(datagram, &ud->buffers, sibling)
		datagram->work.on_host = false;
	INIT_LIST_HEAD(&ud->receives);
	ud->nr_receives = 0;
	ud->nr_posted = 0;
	ud->flushed = false;
}

/* Posts the buffers at INIT. Nothing arrives before RTR, so no reap can race with the posting. */
static int pvrdma_ud_modify(struct pvrdma_hq *hq, struct ib_qp_attr *attr, int mask,
			    const struct pvrdma_dest *dest)
{
	struct pvrdma_verbs_queue *vq = to_verbs(hq);
	int err = pvrdma_verbs_modify(hq, attr, mask, dest);

	if (err)
		return err;
	if (mask & IB_QP_QKEY)
		WRITE_ONCE(vq->qkey, attr->qkey);
	WRITE_ONCE(vq->sends, attr->qp_state == IB_QPS_RTS);
	pvrdma_ud_set_accepts(hq, attr->qp_state != IB_QPS_INIT);
	if (attr->qp_state == IB_QPS_INIT && vq->ud->hq == hq && !vq->ud->nr_posted)
		return pvrdma_ud_post_all(vq->ud);
	return 0;
}

static bool pvrdma_ud_is_drained(struct pvrdma_hq *hq, unsigned long failed_at)
{
	struct pvrdma_verbs_queue *vq = to_verbs(hq);

	return !(vq->ud->hq == hq && vq->ud->nr_posted) && pvrdma_verbs_is_drained(hq, failed_at);
}

static void pvrdma_ud_destroy(struct pvrdma_hq *hq)
{
	struct pvrdma_verbs_queue *vq = to_verbs(hq);
	struct pvrdma_ud *ud = vq->ud->hq == hq ? vq->ud : NULL;
	struct pvrdma_host *host = hq->host;

	/* A sender holds the lock from its lookup until it has done with the QP. */
	if (!hq->is_srq) {
		xa_erase(&host->port->ud_qps, hq->qpn);
		pvrdma_ud_set_accepts(hq, false);
	}
	pvrdma_verbs_destroy(hq);
	if (ud)
		pvrdma_ud_free(host, ud);
}

static const struct pvrdma_backend pvrdma_ud_backend = {
	.post_send	= pvrdma_ud_post_send,
	.post_recv	= pvrdma_ud_post_recv,
	.reap		= pvrdma_ud_reap,
	.resume		= pvrdma_ud_run,
	.ring_read	= pvrdma_ud_ring_read,
	.arm		= pvrdma_ud_arm,
	.fail		= pvrdma_ud_fail,
	.forget		= pvrdma_ud_forget,
	.is_drained	= pvrdma_ud_is_drained,
	.modify		= pvrdma_ud_modify,
	.query		= pvrdma_verbs_query,
	.halt		= pvrdma_verbs_halt,
	.destroy	= pvrdma_ud_destroy,
};

/*
 * Stacks this backend on a queue that is in no poll group. The queue uses the buffers of @srq
 * if that is set, and otherwise gets @depth buffers of its own. After a failure the caller must
 * destroy the queue.
 */
int pvrdma_ud_stack(struct pvrdma_hq *hq, u32 depth, struct pvrdma_hq *srq)
{
	struct pvrdma_ud *ud = srq ? to_verbs(srq)->ud : pvrdma_ud_create(hq, depth);

	if (IS_ERR(ud))
		return PTR_ERR(ud);
	to_verbs(hq)->ud = ud;
	INIT_LIST_HEAD(&to_verbs(hq)->outbox);
	hq->ops = &pvrdma_ud_backend;
	if (hq->is_srq)
		return pvrdma_ud_post_all(ud);
	return xa_insert(&hq->host->port->ud_qps, hq->qpn, hq, GFP_KERNEL);
}
