// SPDX-License-Identifier: GPL-2.0
/*
 * Creating, modifying and destroying QPs as a NIC does, with the SRQs and the
 * paths that they use.
 */
#include <net/ipv6.h>

#include "strict.h"

/* As calc_send_wqe() of mlx5 has them. */
#define MLX5_RC_OVERHEAD	132
#define MLX5_UD_OVERHEAD	64
#define MLX5_WQE_BLOCK		64

static bool strict_size_fits(u32 depth, u32 sges)
{
	return depth <= strict_profile->depth && sges <= strict_profile->sges;
}

static int strict_check_create(const struct ib_qp_init_attr *init)
{
	u32 overhead = init->qp_type == IB_QPT_UD ? MLX5_UD_OVERHEAD : MLX5_RC_OVERHEAD;
	const struct ib_qp_cap *cap = &init->cap;
	u64 wqe = ALIGN(overhead + cap->max_send_sge * sizeof(struct ib_sge), MLX5_WQE_BLOCK);

	if (init->qp_type == IB_QPT_UD && strict_has(NO_UD))
		return strict_refuse(STRICT_UD, -EOPNOTSUPP);
	if (!strict_size_fits(cap->max_send_wr, cap->max_send_sge) ||
	    (!init->srq && !strict_size_fits(cap->max_recv_wr, cap->max_recv_sge)))
		return strict_violate(STRICT_QUEUE_SIZE, -EINVAL);
	if (strict_profile->sq_bytes && cap->max_send_wr * wqe > strict_profile->sq_bytes)
		return strict_refuse(STRICT_SQ_BYTES, -ENOMEM);
	return 0;
}

static int strict_queue_init(struct strict_queue *queue, u32 depth, u32 sges)
{
	queue->depth = depth;
	queue->sges = sges;
	queue->ids = kvcalloc(depth, sizeof(*queue->ids), GFP_KERNEL);
	return queue->ids ? 0 : -ENOMEM;
}

static void strict_qp_event(struct ib_event *event, void *context)
{
	if (event->event != IB_EVENT_QP_LAST_WQE_REACHED || !strict_has(NO_LAST_WQE))
		to_strict_qp(event->element.qp)->event_handler(event, context);
}

static int strict_create_qp(struct ib_qp *qp, struct ib_qp_init_attr *init, struct ib_udata *udata)
{
	struct strict_qp *sqp = to_strict_qp(qp);
	struct ib_qp_cap cap = init->cap;
	int err;

	if (!strict_applies(&qp->res))
		return strict_rxe->create_qp(qp, init, udata);

	spin_lock_init(&sqp->lock);
	sqp->event_handler = qp->event_handler;
	if (qp->event_handler)
		qp->event_handler = strict_qp_event;
	err = strict_check_create(init) ?:
	      strict_queue_init(&sqp->sq, cap.max_send_wr, cap.max_send_sge) ?:
	      strict_queue_init(&sqp->rq, init->srq ? 0 : cap.max_recv_wr, cap.max_recv_sge) ?:
	      strict_rxe->create_qp(qp, init, udata);
	if (err) {
		kvfree(sqp->sq.ids);
		kvfree(sqp->rq.ids);
		return err;
	}
	/* Soft-RoCE rounds sizes up, which a NIC need not do. */
	init->cap = cap;
	atomic_inc(&strict_controls.live_qps);
	return 0;
}

static u32 strict_qp_clean(struct ib_qp *qp)
{
	return strict_cq_clean(qp->send_cq, qp) + strict_cq_clean(qp->recv_cq, qp);
}

static int strict_destroy_qp(struct ib_qp *qp, struct ib_udata *udata)
{
	struct strict_qp *sqp = to_strict_qp(qp);
	int err;

	if (!strict_applies(&qp->res))
		return strict_rxe->destroy_qp(qp, udata);
	if (strict_fails(&strict_controls.fail_destroy))
		return -EIO;
	err = strict_rxe->destroy_qp(qp, udata);
	if (err)
		return err;
	strict_qp_clean(qp);
	kvfree(sqp->sq.ids);
	kvfree(sqp->rq.ids);
	atomic_dec(&strict_controls.live_qps);
	return 0;
}

static void strict_note_path(const struct rdma_ah_attr *path)
{
	WRITE_ONCE(strict_controls.last_traffic_class, path->grh.traffic_class);
	WRITE_ONCE(strict_controls.last_service_level, path->sl);
}

static int strict_check_path(const struct rdma_ah_attr *path)
{
	const struct in6_addr *source = (const struct in6_addr *)&path->grh.sgid_attr->gid;

	if (strict_has(NO_HIGH_SL) && path->sl > 7)
		return strict_refuse(STRICT_HIGH_SL, -EINVAL);
	if (READ_ONCE(strict_controls.refuse_link_local) &&
	    (ipv6_addr_type(source) & IPV6_ADDR_LINKLOCAL))
		return strict_refuse(STRICT_LINK_LOCAL, -EINVAL);
	return 0;
}

static int strict_check_state(struct strict_qp *sqp, enum ib_qp_state state)
{
	if (state == IB_QPS_SQD && strict_has(NO_SQD))
		return strict_refuse(STRICT_SQD, -EINVAL);
	if (state == IB_QPS_INIT && sqp->spent && strict_has(NO_REUSE))
		return strict_refuse(STRICT_REUSE, -EINVAL);
	if (state == IB_QPS_ERR && sqp->state == IB_QPS_RESET && strict_has(NO_RESET_TO_ERR))
		return strict_refuse(STRICT_RESET_TO_ERR, -EINVAL);
	return 0;
}

/*
 * Judges a move to RESET that Soft-RoCE has made. irdma would still give flushes
 * afterwards. They are deleted here too, so that a module that has forgotten their
 * wr_ids fails the test and does not crash the kernel.
 */
static int strict_qp_was_reset(struct ib_qp *qp, enum ib_qp_state from)
{
	struct strict_qp *sqp = to_strict_qp(qp);
	u32 lost = strict_qp_clean(qp);
	bool busy;

	spin_lock_irq(&sqp->lock);
	busy = sqp->sq.count || sqp->rq.count || lost;
	sqp->sq.count = 0;
	sqp->rq.count = 0;
	spin_unlock_irq(&sqp->lock);

	if (lost && strict_has(RESET_DELETES_CQES))
		strict_violate(STRICT_RESET_LOSES_CQES, 0);
	if (busy && strict_has(RESET_NEEDS_IDLE))
		strict_violate(STRICT_RESET_BUSY, 0);
	if (!strict_has(RESET_NEEDS_ERR) || from == IB_QPS_RESET)
		return 0;
	if (from != IB_QPS_ERR)
		return strict_violate(STRICT_RESET_NOT_FROM_ERR, -EINVAL);
	return busy ? -EINVAL : 0;
}

static int strict_modify_qp(struct ib_qp *qp, struct ib_qp_attr *attr, int mask,
			    struct ib_udata *udata)
{
	struct strict_qp *sqp = to_strict_qp(qp);
	struct ib_qp_attr given = *attr;
	enum ib_qp_state from;
	int err = 0;

	if (!strict_applies(&qp->res))
		return strict_rxe->modify_qp(qp, attr, mask, udata);
	if (strict_fails(&strict_controls.fail_modify))
		return -EIO;

	if (mask & IB_QP_AV) {
		strict_note_path(&attr->ah_attr);
		err = strict_check_path(&attr->ah_attr);
	}
	if (!err && (mask & IB_QP_STATE))
		err = strict_check_state(sqp, attr->qp_state);
	if (err)
		return err;
	if (strict_has(WIDENS_QP_ACCESS))
		given.qp_access_flags |= IB_ACCESS_REMOTE_READ | IB_ACCESS_REMOTE_WRITE;
	err = strict_rxe->modify_qp(qp, &given, mask, udata);
	if (err || !(mask & IB_QP_STATE))
		return err;

	from = sqp->state;
	sqp->state = attr->qp_state;
	sqp->spent |= sqp->state == IB_QPS_ERR ||
		      (sqp->state == IB_QPS_RESET && from != IB_QPS_RESET);
	return attr->qp_state == IB_QPS_RESET ? strict_qp_was_reset(qp, from) : 0;
}

static int strict_create_srq(struct ib_srq *srq, struct ib_srq_init_attr *init,
			     struct ib_udata *udata)
{
	if (strict_applies(&srq->pd->res)) {
		if (strict_has(NO_SRQ))
			return strict_refuse(STRICT_SRQ, -EOPNOTSUPP);
		if (!strict_size_fits(init->attr.max_wr, init->attr.max_sge))
			return strict_violate(STRICT_QUEUE_SIZE, -EINVAL);
	}
	return strict_rxe->create_srq(srq, init, udata);
}

/* The paths of QP1 are noted too, although its PD is ib_core's. */
static int strict_create_ah(struct ib_ah *ah, struct rdma_ah_init_attr *init,
			    struct ib_udata *udata)
{
	int err = strict_applies(&ah->pd->res) ? strict_check_path(init->ah_attr) : 0;

	strict_note_path(init->ah_attr);
	return err ?: strict_rxe->create_ah(ah, init, udata);
}

void strict_qp_wrap(struct ib_device *ibdev)
{
	ibdev->ops.size_ib_qp += sizeof(struct strict_qp);
	ibdev->ops.create_qp = strict_create_qp;
	ibdev->ops.modify_qp = strict_modify_qp;
	ibdev->ops.destroy_qp = strict_destroy_qp;
	ibdev->ops.create_srq = strict_create_srq;
	ibdev->ops.create_ah = strict_create_ah;
}
