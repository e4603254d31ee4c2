// SPDX-License-Identifier: GPL-2.0
/*
 * Host PDs, each with the private QP that makes its regions valid: its registrar.
 *
 * IB_WR_REG_MR needs an RC QP in RTS in the MR's own PD, and a guest registers
 * memory before it has one. So a PD gets one on first use, connected to itself.
 * It sends nothing and allows no remote access. It can fail at any time, as
 * when the netdev goes down, and is then built again.
 */
#include "backend/private.h"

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

static void pvrdma_registrar_stop(struct pvrdma_hpd *hpd)
{
	struct pvrdma_registrar *reg = &hpd->registrar;

	if (!IS_ERR_OR_NULL(reg->qp))
		pvrdma_discard(hpd->host, PVRDMA_REMAINS_QP, reg->qp);
	if (!IS_ERR_OR_NULL(reg->cq))
		pvrdma_discard(hpd->host, PVRDMA_REMAINS_CQ, reg->cq);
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
	u64 bytes = pvrdma_verbs_qp_bytes(port, &init.cap);

	if (!reg->bytes && pvrdma_host_reserve(hpd->host, bytes))
		return -EDQUOT;
	reg->bytes = bytes;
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
			pvrdma_registrar_stop(hpd);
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

/**
 * pvrdma_registrar_invalidate() - invalidate an MR, whatever the guest's queues do
 * @hpd: its PD
 * @key: the host's
 *
 * Context: waits for the host device, for up to four seconds.
 * Return: 0 once it is surely invalid, or a negative errno.
 */
int pvrdma_registrar_invalidate(struct pvrdma_hpd *hpd, u32 key)
{
	struct ib_send_wr wr = {
		.opcode = IB_WR_LOCAL_INV,
		.send_flags = IB_SEND_SIGNALED,
		.ex.invalidate_rkey = key,
	};

	return pvrdma_registrar_run(hpd, &wr);
}

/**
 * pvrdma_hpd_create() - make a host PD
 * @host: an open host
 *
 * Context: may sleep.
 * Return: the PD, or an error pointer.
 */
struct pvrdma_hpd *pvrdma_hpd_create(struct pvrdma_host *host)
{
	struct pvrdma_hpd *hpd = kzalloc(sizeof(*hpd), GFP_KERNEL_ACCOUNT);
	int err;

	if (!hpd)
		return ERR_PTR(-ENOMEM);
	hpd->host = host;
	mutex_init(&hpd->registrar.lock);
	init_completion(&hpd->registrar.done);
	hpd->pd = ib_alloc_pd(host->port->ibdev, 0);
	err = PTR_ERR_OR_ZERO(hpd->pd);
	if (err)
		goto free;
	hpd->never_valid = ib_alloc_mr(hpd->pd, IB_MR_TYPE_MEM_REG, 1);
	err = PTR_ERR_OR_ZERO(hpd->never_valid);
	if (!err)
		return hpd;

	pvrdma_discard(host, PVRDMA_REMAINS_PD, hpd->pd);
free:
	kfree(hpd);
	return ERR_PTR(err);
}

/**
 * pvrdma_hpd_destroy() - free a host PD
 * @hpd: with no queue left, and no MR but those that chores are destroying
 *
 * Context: may sleep for seconds.
 */
void pvrdma_hpd_destroy(struct pvrdma_hpd *hpd)
{
	struct pvrdma_host *host = hpd->host;

	pvrdma_chores_flush(host);
	pvrdma_ahs_destroy(host, hpd->pd);
	host->tell(host, PVRDMA_NEWS_RETRY);
	pvrdma_registrar_stop(hpd);
	pvrdma_host_unreserve(host, hpd->registrar.bytes);
	pvrdma_discard(host, PVRDMA_REMAINS_MR, hpd->never_valid);
	pvrdma_discard(host, PVRDMA_REMAINS_PD, hpd->pd);
	pvrdma_discard(host, PVRDMA_REMAINS_MEMORY, hpd);
}
