// SPDX-License-Identifier: GPL-2.0
/*
 * The module's private QPs, which run one request at a time and receive nothing.
 *
 * A private RC QP is connected to itself, and allows no remote access. Both RC and UD QPs can
 * fail at any time, for example when the netdev goes down, and are then built again.
 */
#include "backend/private.h"

#define PVRDMA_PRIVATE_TIMEOUT	(2 * HZ)

static void pvrdma_private_qp_notified(struct ib_cq *cq, void *context)
{
	struct pvrdma_private_qp *own = context;

	complete(&own->done);
}

static void pvrdma_private_qp_event(struct ib_event *event, void *context)
{
	/* The next request will fail, and pvrdma_private_qp_run() then rebuilds the QP. */
}

static int pvrdma_private_rc_connect(struct pvrdma_port *port, struct ib_qp *qp)
{
	struct ib_qp_attr attr = {
		.qp_state = IB_QPS_INIT,
		.port_num = port->num,
		.path_mtu = IB_MTU_256,
		.dest_qp_num = qp->qp_num,
	};
	u32 cursor = 0;
	int err;

	err = ib_modify_qp(qp, &attr, IB_QP_STATE | IB_QP_PKEY_INDEX | IB_QP_PORT |
			   IB_QP_ACCESS_FLAGS);
	if (err)
		return err;

	attr.qp_state = IB_QPS_RTR;
	do {
		err = pvrdma_self_path_get(port, &cursor, &attr.ah_attr);
		if (err)
			return err;
		err = ib_modify_qp(qp, &attr, IB_QP_STATE | IB_QP_AV | IB_QP_PATH_MTU |
				   IB_QP_DEST_QPN | IB_QP_RQ_PSN |
				   IB_QP_MAX_DEST_RD_ATOMIC | IB_QP_MIN_RNR_TIMER);
		rdma_destroy_ah_attr(&attr.ah_attr);
	} while (err);

	attr.qp_state = IB_QPS_RTS;
	return ib_modify_qp(qp, &attr, IB_QP_STATE | IB_QP_TIMEOUT | IB_QP_RETRY_CNT |
			    IB_QP_RNR_RETRY | IB_QP_SQ_PSN | IB_QP_MAX_QP_RD_ATOMIC);
}

static int pvrdma_private_ud_connect(struct pvrdma_port *port, struct ib_qp *qp)
{
	struct ib_qp_attr attr = { .qp_state = IB_QPS_INIT, .port_num = port->num };
	int err;

	err = ib_modify_qp(qp, &attr, IB_QP_STATE | IB_QP_PKEY_INDEX | IB_QP_PORT | IB_QP_QKEY);
	attr.qp_state = IB_QPS_RTR;
	err = err ?: ib_modify_qp(qp, &attr, IB_QP_STATE);
	attr.qp_state = IB_QPS_RTS;
	return err ?: ib_modify_qp(qp, &attr, IB_QP_STATE | IB_QP_SQ_PSN);
}

/* The QP is built when it is first needed. */
void pvrdma_private_qp_init(struct pvrdma_private_qp *own, struct pvrdma_host *host,
			    struct ib_pd *pd, enum ib_qp_type type)
{
	*own = (struct pvrdma_private_qp){ .host = host, .pd = pd, .type = type };
	mutex_init(&own->lock);
	init_completion(&own->done);
}

/* Destroys the QP and its CQ. The caller holds @own->lock, or is the last user. */
void pvrdma_private_qp_stop(struct pvrdma_private_qp *own)
{
	if (!IS_ERR_OR_NULL(own->qp))
		pvrdma_res_destroy(own->host, PVRDMA_RES_QP, own->qp);
	if (!IS_ERR_OR_NULL(own->cq))
		pvrdma_res_destroy(own->host, PVRDMA_RES_CQ, own->cq);
	own->qp = NULL;
	own->cq = NULL;
}

/* Only the first QP must fit the guest's quota. A rebuilt QP takes the place of the old QP. */
static void *pvrdma_private_qp_take(struct pvrdma_private_qp *own, enum pvrdma_resource kind)
{
	if (!own->admitted)
		return pvrdma_pool_take(own->host, kind);
	pvrdma_pool_add(own->host, kind, 1);
	return NULL;
}

/* After a failure the caller must stop the QP. */
static int pvrdma_private_qp_start(struct pvrdma_private_qp *own)
{
	struct ib_cq_init_attr cq_attr = { .cqe = 2 };
	struct pvrdma_port *port = own->host->port;
	struct ib_qp_init_attr init = {
		.event_handler = pvrdma_private_qp_event,
		.cap = PVRDMA_PRIVATE_QP_CAP,
		.sq_sig_type = IB_SIGNAL_ALL_WR,
		.qp_type = own->type,
		.port_num = port->num,
	};

	own->cq = pvrdma_private_qp_take(own, PVRDMA_RES_CQ) ?:
		  pvrdma_pool_fill(own->host, PVRDMA_RES_CQ,
				   ib_create_cq(port->ibdev, pvrdma_private_qp_notified, NULL, own,
						&cq_attr));
	if (IS_ERR(own->cq))
		return PTR_ERR(own->cq);
	init.send_cq = own->cq;
	init.recv_cq = own->cq;
	own->qp = pvrdma_private_qp_take(own, PVRDMA_RES_QP) ?:
		  pvrdma_pool_fill(own->host, PVRDMA_RES_QP, ib_create_qp(own->pd, &init));
	if (IS_ERR(own->qp))
		return PTR_ERR(own->qp);
	own->admitted = true;
	return own->type == IB_QPT_RC ? pvrdma_private_rc_connect(port, own->qp) :
					pvrdma_private_ud_connect(port, own->qp);
}

static int pvrdma_private_qp_post(struct pvrdma_private_qp *own, const struct ib_send_wr *wr)
{
	struct ib_wc wc;
	int err;

	reinit_completion(&own->done);
	err = ib_req_notify_cq(own->cq, IB_CQ_NEXT_COMP);
	if (!err)
		err = ib_post_send(own->qp, wr, NULL);
	if (err)
		return err;
	if (!wait_for_completion_timeout(&own->done, PVRDMA_PRIVATE_TIMEOUT))
		return -ETIMEDOUT;
	return ib_poll_cq(own->cq, 1, &wc) == 1 && wc.status == IB_WC_SUCCESS ? 0 : -EIO;
}

/*
 * Runs one request, and waits for up to four seconds. On return the host device no longer has
 * the request, even after a failure.
 */
int pvrdma_private_qp_run(struct pvrdma_private_qp *own, const struct ib_send_wr *wr)
{
	bool fresh;
	int err;

	lockdep_assert_held(&own->lock);
	do {
		fresh = !own->qp;
		err = fresh ? pvrdma_private_qp_start(own) : 0;
		if (!err)
			err = pvrdma_private_qp_post(own, wr);
		if (err)
			pvrdma_private_qp_stop(own);
	} while (err && !fresh);
	return err;
}
