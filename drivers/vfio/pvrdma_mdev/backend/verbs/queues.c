// SPDX-License-Identifier: GPL-2.0
/*
 * The host's QPs and SRQs.
 *
 * Each QP and each SRQ has a host CQ of its own that is as deep as its queues.
 * So a host CQ cannot overflow whatever CQ sizes the guest picks, and the
 * completions of a destroyed queue go with it.
 */
#include "backend/private.h"

/* No verb reports a queue's memory. These sizes cover the entries of every listed driver. */
#define PVRDMA_RECV_WQE_BYTES	48
#define PVRDMA_CQE_BYTES	128
/* The size of the driver's structures for a QP and its CQ. Soft-RoCE's include a socket. */
#define PVRDMA_QP_BYTES		SZ_8K
/* How long a failed QP may still take receives from its SRQ, with the quirk no_last_wqe. */
#define PVRDMA_SRQ_GRACE	(HZ / 20)

static u64 pvrdma_queue_bytes(u32 depth, u32 header, u32 max_sge)
{
	u64 entry = roundup_pow_of_two(header + max_sge * sizeof(struct ib_sge));

	return PAGE_SIZE + roundup_pow_of_two(depth + 1) * entry;
}

/* Estimates the memory that the host driver allocates for a QP and its CQ. */
u64 pvrdma_verbs_qp_bytes(const struct pvrdma_port *port, const struct ib_qp_cap *cap)
{
	return PVRDMA_QP_BYTES +
	       pvrdma_queue_bytes(cap->max_send_wr + port->quirks.extra_sends,
				  port->quirks.send_bytes, cap->max_send_sge) +
	       pvrdma_queue_bytes(cap->max_recv_wr, PVRDMA_RECV_WQE_BYTES, cap->max_recv_sge) +
	       pvrdma_queue_bytes(cap->max_send_wr + cap->max_recv_wr, PVRDMA_CQE_BYTES, 0);
}

/* The handlers run in atomic context, and only make the queue ready. */
static void pvrdma_hq_notified(struct ib_cq *cq, void *context)
{
	struct pvrdma_hq *hq = context;

	rcu_read_lock();
	if (!READ_ONCE(to_verbs(hq)->orphaned)) {
		pvrdma_inc(hq->host->obs, host_cq_events);
		if (!READ_ONCE(hq->polled))
			pvrdma_hq_ready(hq);
	}
	rcu_read_unlock();
}

static void pvrdma_hq_event(struct ib_event *event, void *context)
{
	struct pvrdma_hq *hq = context;
	struct pvrdma_verbs_queue *vq = to_verbs(hq);

	rcu_read_lock();
	if ((int)event->event < PVRDMA_HQ_UNLINKED && !READ_ONCE(vq->orphaned)) {
		set_bit(event->event, &hq->events);
		if (event->event == IB_EVENT_QP_LAST_WQE_REACHED)
			/* Pairs with pvrdma_verbs_is_drained(), which then finds the bit. */
			smp_store_release(&vq->took_last_wqe, true);
		pvrdma_hq_ready(hq);
	}
	rcu_read_unlock();
}

/* Reserves the queue's memory and creates its CQ. pvrdma_verbs_destroy() cleans up on failure. */
static int pvrdma_verbs_begin(struct pvrdma_hq *hq, u64 bytes, u32 depth)
{
	struct pvrdma_verbs_queue *vq = to_verbs(hq);
	struct ib_device *ibdev = hq->host->port->ibdev;
	struct ib_cq_init_attr attr = {
		.cqe = depth,
		.comp_vector = hq->host->obs->id % ibdev->num_comp_vectors,
	};
	int err = pvrdma_driver_reserve(hq->host, bytes);
	struct ib_cq *cq;

	if (err)
		return err;
	vq->bytes = bytes;
	cq = pvrdma_pool_create(hq->host, PVRDMA_RES_CQ,
				ib_create_cq(ibdev, pvrdma_hq_notified, pvrdma_hq_event, hq,
					     &attr));
	if (IS_ERR(cq))
		return PTR_ERR(cq);
	vq->cq = cq;
	hq->cq_id = cq->res.id;
	return ib_req_notify_cq(cq, IB_CQ_NEXT_COMP);
}

int pvrdma_verbs_create_srq(struct pvrdma_hq *hq, u32 depth, u32 max_sge)
{
	struct pvrdma_verbs_queue *vq = to_verbs(hq);
	struct ib_srq_init_attr init = {
		.event_handler = pvrdma_hq_event,
		.srq_context = hq,
		.attr = { .max_wr = depth, .max_sge = max_sge },
		.srq_type = IB_SRQT_BASIC,
	};
	struct ib_srq *srq;
	int err;

	err = pvrdma_verbs_begin(hq, pvrdma_queue_bytes(depth, PVRDMA_RECV_WQE_BYTES, max_sge) +
				 pvrdma_queue_bytes(depth, PVRDMA_CQE_BYTES, 0), depth);
	if (err)
		return err;
	srq = pvrdma_pool_create(hq->host, PVRDMA_RES_SRQ, ib_create_srq(vq->hpd->pd, &init));
	if (!IS_ERR(srq))
		vq->srq = srq;
	return PTR_ERR_OR_ZERO(srq);
}

static struct ib_qp *pvrdma_verbs_qp(struct pvrdma_hq *hq, const struct pvrdma_hq_init *init)
{
	struct pvrdma_verbs_queue *vq = to_verbs(hq);
	struct ib_qp_init_attr attr = {
		.event_handler = pvrdma_hq_event,
		.qp_context = hq,
		.send_cq = vq->cq,
		.recv_cq = init->srq ? to_verbs(init->srq)->cq : vq->cq,
		.srq = init->srq ? to_verbs(init->srq)->srq : NULL,
		.cap = init->cap,
		.sq_sig_type = IB_SIGNAL_REQ_WR,
		.qp_type = init->type,
		.port_num = hq->host->port->num,
	};

	attr.cap.max_send_wr = hq->send_depth;
	return pvrdma_pool_create(hq->host, PVRDMA_RES_QP, ib_create_qp(vq->hpd->pd, &attr));
}

static int pvrdma_verbs_lacks(struct pvrdma_hq *hq, const char *what)
{
	pvrdma_log(hq->host->obs, "the host's driver, %s, cannot %s\n",
		   hq->host->port->quirks.name, what);
	return -EOPNOTSUPP;
}

int pvrdma_verbs_create_qp(struct pvrdma_hq *hq, const struct pvrdma_hq_init *init)
{
	struct pvrdma_verbs_queue *vq = to_verbs(hq);
	struct pvrdma_port *port = hq->host->port;
	struct ib_qp *qp;
	int err;

	if (init->type == IB_QPT_UD && port->quirks.no_ud)
		return pvrdma_verbs_lacks(hq, "make a UD QP");
	err = pvrdma_verbs_begin(hq, pvrdma_verbs_qp_bytes(port, &init->cap),
				 init->cap.max_send_wr + init->cap.max_recv_wr);
	if (err)
		return err;

	/* Sends that do not fit a shallower queue wait in the guest's ring. */
	while ((qp = pvrdma_verbs_qp(hq, init)) == ERR_PTR(-ENOMEM) &&
	       port->quirks.limits_sq_bytes && hq->send_depth > PVRDMA_CHAIN)
		hq->send_depth /= 2;
	if (IS_ERR(qp))
		return PTR_ERR(qp);
	vq->qp = qp;
	hq->qpn = qp->qp_num;
	hq->drains = !port->quirks.resets_cleanly;
	return xa_insert(&port->qp_owner, hq->qpn, vq->hpd, GFP_KERNEL);
}

void pvrdma_verbs_destroy(struct pvrdma_hq *hq)
{
	struct pvrdma_verbs_queue *vq = to_verbs(hq);
	struct pvrdma_host *host = hq->host;

	if (vq->qp) {
		xa_erase(&host->port->qp_owner, hq->qpn);
		pvrdma_res_destroy(host, PVRDMA_RES_QP, vq->qp);
	}
	if (vq->srq)
		pvrdma_res_destroy(host, PVRDMA_RES_SRQ, vq->srq);
	if (vq->cq)
		pvrdma_res_destroy(host, PVRDMA_RES_CQ, vq->cq);
	pvrdma_driver_unreserve(host, vq->bytes);
	if (pvrdma_host_has_leaked(host)) {
		WRITE_ONCE(vq->orphaned, true);
		synchronize_rcu_expedited();
	}
	pvrdma_res_destroy(host, PVRDMA_RES_MEMORY, to_verbs(hq));
}

int pvrdma_verbs_modify(struct pvrdma_hq *hq, struct ib_qp_attr *attr, int mask,
			const struct pvrdma_dest *dest)
{
	struct pvrdma_verbs_queue *vq = to_verbs(hq);
	const struct pvrdma_quirks *quirks = &hq->host->port->quirks;
	int err;

	if (attr->qp_state == IB_QPS_SQD && quirks->no_sqd)
		return pvrdma_verbs_lacks(hq, "drain a send queue");
	if (attr->qp_state == IB_QPS_INIT && vq->used && quirks->no_reuse)
		return pvrdma_verbs_lacks(hq, "use a QP again after a reset");
	if (attr->qp_state == IB_QPS_INIT)
		WRITE_ONCE(vq->took_last_wqe, false);
	attr->port_num = hq->host->port->num;
	err = ib_modify_qp(vq->qp, attr, mask);
	if (!err && attr->qp_state == IB_QPS_RTR && (mask & IB_QP_AV)) {
		vq->sought = (struct pvrdma_dest){ dest->sgid, dest->dgid };
		vq->seeks = is_zero_ether_addr(attr->ah_attr.roce.dmac);
	}
	vq->used |= !err && attr->qp_state != IB_QPS_INIT;
	return err;
}

int pvrdma_verbs_query(struct pvrdma_hq *hq, struct ib_qp_attr *attr)
{
	struct ib_qp_init_attr init = {};

	return ib_query_qp(to_verbs(hq)->qp, attr, IB_QP_ATTR_STANDARD_BITS, &init);
}

static int pvrdma_verbs_set_state(struct pvrdma_hq *hq, enum ib_qp_state state)
{
	struct ib_qp_attr attr = { .qp_state = state };

	return ib_modify_qp(to_verbs(hq)->qp, &attr, IB_QP_STATE);
}

void pvrdma_verbs_fail(struct pvrdma_hq *hq, bool by_itself)
{
	struct pvrdma_verbs_queue *vq = to_verbs(hq);

	vq->has_failed = true;
	vq->stopped = true;
	if (!by_itself)
		pvrdma_verbs_set_state(hq, IB_QPS_ERR);
	if (!list_empty(&vq->parked))
		pvrdma_hq_ready(hq);
}

bool pvrdma_verbs_is_drained(struct pvrdma_hq *hq, unsigned long failed_at)
{
	struct pvrdma_verbs_queue *vq = to_verbs(hq);

	if (!list_empty(&vq->posted))
		return false;
	if (!vq->qp->srq)
		return true;
	/* The data path reaps the SRQ when it consumes this event, so wait until it has done so. */
	if (smp_load_acquire(&vq->took_last_wqe))
		return !test_bit(IB_EVENT_QP_LAST_WQE_REACHED, &hq->events);
	return hq->host->port->quirks.no_last_wqe &&
	       time_after(jiffies, failed_at + PVRDMA_SRQ_GRACE);
}

int pvrdma_verbs_halt(struct pvrdma_hq *hq)
{
	int err = pvrdma_verbs_set_state(hq, IB_QPS_RESET);

	/* A QP that is draining its sends refuses RESET, but not ERR. */
	if (err) {
		pvrdma_verbs_set_state(hq, IB_QPS_ERR);
		err = pvrdma_verbs_set_state(hq, IB_QPS_RESET);
	}
	/* Reset twice: after one reset, Soft-RoCE would run the dropped sends again. */
	if (!err && hq->host->port->quirks.resets_twice)
		err = pvrdma_verbs_set_state(hq, IB_QPS_RESET);
	return err;
}
