// SPDX-License-Identifier: GPL-2.0
/*
 * Work requests as a NIC takes them.
 *
 * A NIC's driver frees a slot only when the completion of its request, or of a
 * later one, is polled. Soft-RoCE frees it sooner, so the slots are counted here.
 */
#include "strict.h"

static u64 *strict_slot(struct strict_queue *queue, u32 n)
{
	return &queue->ids[(queue->first + n) % queue->depth];
}

static int strict_take_slot(struct strict_qp *sqp, struct strict_queue *queue, u64 id, u32 sges)
{
	unsigned long flags;
	bool full;

	if (sges > queue->sges)
		return strict_violate(STRICT_QUEUE_SIZE, -EINVAL);
	spin_lock_irqsave(&sqp->lock, flags);
	full = queue->count == queue->depth;
	if (!full)
		*strict_slot(queue, queue->count++) = id;
	spin_unlock_irqrestore(&sqp->lock, flags);
	return full ? strict_violate(STRICT_QUEUE_OVERFLOW, -ENOMEM) : 0;
}

/* Gives back the newest slot, whose request Soft-RoCE has refused. */
static void strict_return_slot(struct strict_qp *sqp, struct strict_queue *queue)
{
	unsigned long flags;

	spin_lock_irqsave(&sqp->lock, flags);
	if (queue->count)
		queue->count--;
	spin_unlock_irqrestore(&sqp->lock, flags);
}

/* Frees the slots up to that of @id, if it is among the oldest @most. */
static bool strict_free_slots(struct strict_queue *queue, u64 id, u32 most)
{
	u32 n;

	for (n = 0; n < min(most, queue->count); n++) {
		if (*strict_slot(queue, n) == id) {
			queue->first = (queue->first + n + 1) % queue->depth;
			queue->count -= n + 1;
			return true;
		}
	}
	return false;
}

/* A failed completion has no opcode, so its wr_id must tell the queue. */
void strict_post_completed(const struct ib_wc *wc)
{
	struct strict_qp *sqp = to_strict_qp(wc->qp);

	spin_lock(&sqp->lock);
	if (!strict_free_slots(&sqp->rq, wc->wr_id, 1))
		strict_free_slots(&sqp->sq, wc->wr_id, U32_MAX);
	if (wc->status != IB_WC_SUCCESS)
		sqp->state = IB_QPS_ERR;
	spin_unlock(&sqp->lock);
}

static int strict_check_first_sge(const struct ib_sge *list, int count)
{
	if (strict_has(READS_FIRST_SGE) && !count && list && memchr_inv(list, 0, sizeof(*list)))
		return strict_violate(STRICT_STALE_SGE, -EINVAL);
	return 0;
}

static bool strict_is_message(enum ib_wr_opcode opcode)
{
	return opcode == IB_WR_SEND || opcode == IB_WR_SEND_WITH_IMM ||
	       opcode == IB_WR_SEND_WITH_INV || opcode == IB_WR_RDMA_WRITE_WITH_IMM;
}

static int strict_check_send(const struct ib_send_wr *wr)
{
	if (strict_has(SOLICITS_MESSAGES_ONLY) && (wr->send_flags & IB_SEND_SOLICITED) &&
	    !strict_is_message(wr->opcode))
		return strict_violate(STRICT_SOLICITED, -EINVAL);

	switch (wr->opcode) {
	case IB_WR_RDMA_READ:
	case IB_WR_RDMA_WRITE:
		return strict_check_first_sge(wr->sg_list, wr->num_sge);
	case IB_WR_ATOMIC_CMP_AND_SWP:
	case IB_WR_ATOMIC_FETCH_AND_ADD:
		if (strict_has(NO_ATOMIC_POST))
			return strict_violate(STRICT_ATOMIC, -EOPNOTSUPP);
		return wr->num_sge == 1 ? 0 : strict_violate(STRICT_ATOMIC_SGES, -EINVAL);
	case IB_WR_LOCAL_INV:
		return strict_has(NO_LOCAL_INV) ? strict_violate(STRICT_LOCAL_INV, -EINVAL) : 0;
	case IB_WR_REG_MR:
		return strict_mr_check(reg_wr(wr));
	default:
		return 0;
	}
}

/* Hands Soft-RoCE one request of a chain. Its type varies, so it is cut off and not copied. */
static int strict_send_one(struct ib_qp *qp, struct ib_send_wr *wr)
{
	struct strict_qp *sqp = to_strict_qp(qp);
	struct ib_send_wr *next = wr->next;
	const struct ib_send_wr *bad;
	int err;

	err = strict_check_send(wr) ?: strict_take_slot(sqp, &sqp->sq, wr->wr_id, wr->num_sge);
	if (err)
		return err;
	wr->next = NULL;
	err = strict_rxe->post_send(qp, wr, &bad);
	wr->next = next;
	if (err)
		strict_return_slot(sqp, &sqp->sq);
	return err;
}

static int strict_post_send(struct ib_qp *qp, const struct ib_send_wr *wr,
			    const struct ib_send_wr **bad)
{
	int err = 0;

	if (!strict_applies(&qp->res))
		return strict_rxe->post_send(qp, wr, bad);
	for (; wr && !err; wr = wr->next) {
		err = strict_send_one(qp, (struct ib_send_wr *)wr);
		if (err)
			*bad = wr;
	}
	return err;
}

static int strict_recv_one(struct ib_qp *qp, struct ib_recv_wr wr)
{
	struct strict_qp *sqp = to_strict_qp(qp);
	const struct ib_recv_wr *bad;
	int err;

	err = strict_check_first_sge(wr.sg_list, wr.num_sge) ?:
	      strict_take_slot(sqp, &sqp->rq, wr.wr_id, wr.num_sge);
	if (err)
		return err;
	wr.next = NULL;
	err = strict_rxe->post_recv(qp, &wr, &bad);
	if (err)
		strict_return_slot(sqp, &sqp->rq);
	return err;
}

static int strict_post_recv(struct ib_qp *qp, const struct ib_recv_wr *wr,
			    const struct ib_recv_wr **bad)
{
	int err = 0;

	if (!strict_applies(&qp->res))
		return strict_rxe->post_recv(qp, wr, bad);
	for (; wr && !err; wr = wr->next) {
		err = strict_recv_one(qp, *wr);
		if (err)
			*bad = wr;
	}
	return err;
}

static int strict_srq_recv_one(struct ib_srq *srq, struct ib_recv_wr wr)
{
	const struct ib_recv_wr *bad;

	wr.next = NULL;
	return strict_check_first_sge(wr.sg_list, wr.num_sge) ?:
	       strict_rxe->post_srq_recv(srq, &wr, &bad);
}

static int strict_post_srq_recv(struct ib_srq *srq, const struct ib_recv_wr *wr,
				const struct ib_recv_wr **bad)
{
	int err = 0;

	if (!strict_applies(&srq->pd->res))
		return strict_rxe->post_srq_recv(srq, wr, bad);
	for (; wr && !err; wr = wr->next) {
		err = strict_srq_recv_one(srq, *wr);
		if (err)
			*bad = wr;
	}
	return err;
}

void strict_post_wrap(struct ib_device *ibdev)
{
	ibdev->ops.post_send = strict_post_send;
	ibdev->ops.post_recv = strict_post_recv;
	ibdev->ops.post_srq_recv = strict_post_srq_recv;
}
