// SPDX-License-Identifier: GPL-2.0
/*
 * The private QP that makes a PD's regions valid.
 *
 * IB_WR_REG_MR needs an RC QP in RTS in the MR's own PD, and a guest registers
 * memory before it has one. So a PD gets one on first use, connected to itself.
 * It sends nothing and allows no remote access. It can fail at any time, as
 * when the netdev goes down, and is then built again.
 */
#include "backend/backend.h"

#define PVRDMA_REGISTER_TIMEOUT	(2 * HZ)

static void pvrdma_registrar_notified(struct ib_cq *cq, void *context)
{
	struct pvrdma_registrar *reg = context;

	complete(&reg->done);
}

static void pvrdma_registrar_event(struct ib_event *event, void *context)
{
	/* The next request fails, and that is handled. */
}

static int pvrdma_registrar_connect(struct pvrdma_port *port, struct ib_qp *qp)
{
	struct ib_qp_attr attr = {
		.qp_state = IB_QPS_INIT,
		.port_num = port->num,
		.path_mtu = IB_MTU_256,
		.dest_qp_num = qp->qp_num,
	};
	int err;

	err = ib_modify_qp(qp, &attr, IB_QP_STATE | IB_QP_PKEY_INDEX | IB_QP_PORT |
			   IB_QP_ACCESS_FLAGS);
	if (!err)
		err = pvrdma_self_path_get(port, &attr.ah_attr);
	if (err)
		return err;

	attr.qp_state = IB_QPS_RTR;
	err = ib_modify_qp(qp, &attr, IB_QP_STATE | IB_QP_AV | IB_QP_PATH_MTU |
			   IB_QP_DEST_QPN | IB_QP_RQ_PSN |
			   IB_QP_MAX_DEST_RD_ATOMIC | IB_QP_MIN_RNR_TIMER);
	rdma_destroy_ah_attr(&attr.ah_attr);
	if (err)
		return err;

	attr.qp_state = IB_QPS_RTS;
	return ib_modify_qp(qp, &attr, IB_QP_STATE | IB_QP_TIMEOUT | IB_QP_RETRY_CNT |
			    IB_QP_RNR_RETRY | IB_QP_SQ_PSN | IB_QP_MAX_QP_RD_ATOMIC);
}

void pvrdma_registrar_stop(struct pvrdma_registrar *reg)
{
	if (!IS_ERR_OR_NULL(reg->qp))
		ib_destroy_qp(reg->qp);
	if (!IS_ERR_OR_NULL(reg->cq))
		pvrdma_host_cq_destroy(reg->cq);
	reg->qp = NULL;
	reg->cq = NULL;
}

static int pvrdma_registrar_start(struct pvrdma_hpd *hpd)
{
	struct pvrdma_registrar *reg = &hpd->registrar;
	struct ib_cq_init_attr cq_attr = { .cqe = 2 };
	struct pvrdma_port *port = hpd->host->port;
	struct ib_qp_init_attr init = {
		.event_handler = pvrdma_registrar_event,
		.cap = { .max_send_wr = 1, .max_recv_wr = 1,
			 .max_send_sge = 1, .max_recv_sge = 1 },
		.sq_sig_type = IB_SIGNAL_ALL_WR,
		.qp_type = IB_QPT_RC,
		.port_num = port->num,
	};

	reg->cq = ib_create_cq(port->ibdev, pvrdma_registrar_notified, NULL, reg,
			       &cq_attr);
	if (IS_ERR(reg->cq))
		return PTR_ERR(reg->cq);
	init.send_cq = reg->cq;
	init.recv_cq = reg->cq;
	reg->qp = ib_create_qp(hpd->pd, &init);
	if (IS_ERR(reg->qp))
		return PTR_ERR(reg->qp);
	return pvrdma_registrar_connect(port, reg->qp);
}

static int pvrdma_registrar_post(struct pvrdma_registrar *reg, const struct ib_send_wr *wr)
{
	struct ib_wc wc;
	int err;

	reinit_completion(&reg->done);
	err = ib_req_notify_cq(reg->cq, IB_CQ_NEXT_COMP);
	if (!err)
		err = ib_post_send(reg->qp, wr, NULL);
	if (err)
		return err;
	if (!wait_for_completion_timeout(&reg->done, PVRDMA_REGISTER_TIMEOUT))
		return -ETIMEDOUT;
	return ib_poll_cq(reg->cq, 1, &wc) == 1 && wc.status == IB_WC_SUCCESS ? 0 : -EIO;
}

/* On return the host no longer has the request, even on failure. */
static int pvrdma_registrar_run(struct pvrdma_hpd *hpd, const struct ib_send_wr *wr)
{
	struct pvrdma_registrar *reg = &hpd->registrar;
	bool fresh;
	int err;

	mutex_lock(&reg->lock);
	do {
		fresh = !reg->qp;
		err = fresh ? pvrdma_registrar_start(hpd) : 0;
		if (!err)
			err = pvrdma_registrar_post(reg, wr);
		if (err)
			pvrdma_registrar_stop(reg);
	} while (err && !fresh);
	mutex_unlock(&reg->lock);
	return err;
}

/* Makes a mapped MR valid. */
int pvrdma_registrar_register(struct pvrdma_hpd *hpd, struct ib_mr *mr, int access)
{
	struct ib_reg_wr wr = {
		.wr = { .opcode = IB_WR_REG_MR, .send_flags = IB_SEND_SIGNALED },
		.mr = mr,
		.key = mr->rkey,
		.access = access,
	};

	return pvrdma_registrar_run(hpd, &wr.wr);
}

int pvrdma_registrar_invalidate(struct pvrdma_hpd *hpd, u32 key)
{
	struct ib_send_wr wr = {
		.opcode = IB_WR_LOCAL_INV,
		.send_flags = IB_SEND_SIGNALED,
		.ex.invalidate_rkey = key,
	};

	return pvrdma_registrar_run(hpd, &wr);
}
