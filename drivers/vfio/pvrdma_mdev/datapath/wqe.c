// SPDX-License-Identifier: GPL-2.0
/*
 * From our copy of a WQE to a backend's work. Opcodes and flags are translated from
 * lists; nothing of the guest's is passed on unchecked.
 */
#include "datapath/private.h"

#define PVRDMA_QKEY_FROM_QP	BIT(31)
#define PVRDMA_QPN_MASK		0xffffff

/* Checks the address vector of a UD or QP1 WQE. */
static int pvrdma_datagram_dest(struct pvrdma_req *req, const struct pvrdma_av *av)
{
	struct pvrdma_dest *dest = &req->work.ud.dest;
	struct pvrdma_datapath *dp = req->wq->dp;

	if (av->port_pd >> 24 != PVRDMA_PORT)
		return pvrdma_refuse(&dp->obs, bad_value, PVRDMA_WC_LOC_QP_OP_ERR);
	if (pvrdma_dest_init(dp, dest, av->gid_index, av->dgid, av->sl_tclass_flowlabel >> 20, 0))
		return PVRDMA_WC_LOC_QP_OP_ERR;
	/* Each connection of QP1 has a label of its own, and would need an address handle. */
	if (!pvrdma_wq_is_gsi(req->wq))
		dest->flow_label = av->sl_tclass_flowlabel & IB_GRH_FLOWLABEL_MASK;
	return 0;
}

static int pvrdma_gsi_build(struct pvrdma_req *req, const struct pvrdma_wqe *wqe)
{
	struct pvrdma_obs *obs = &req->wq->dp->obs;
	int status;

	status = pvrdma_sges_keep(req, wqe, false) ?:
		 pvrdma_datagram_dest(req, &wqe->send.wr.ud.av);
	if (status)
		return status;
	if (req->work.length != sizeof(struct ib_mad))
		return pvrdma_refuse(obs, bad_mad, PVRDMA_WC_LOC_LEN_ERR);
	return wqe->send.wr.ud.remote_qpn == 1 ? 0 :
	       pvrdma_refuse(obs, bad_mad, PVRDMA_WC_LOC_QP_OP_ERR);
}

/* Also returns -EHOSTUNREACH, for a datagram that is lost without an error, as on a wire. */
static int pvrdma_ud_build(struct pvrdma_req *req, const struct pvrdma_sq_wqe_hdr *wqe)
{
	struct pvrdma_datapath *dp = req->wq->dp;
	struct pvrdma_work *work = &req->work;
	struct pvrdma_ah *ah;
	int status;

	/* QPs 0 and 1 take management traffic, and the last number is multicast. */
	work->ud.qpn = wqe->wr.ud.remote_qpn;
	if (work->ud.qpn <= 1 || work->ud.qpn >= PVRDMA_QPN_MASK)
		return pvrdma_refuse(&dp->obs, bad_value, PVRDMA_WC_LOC_QP_OP_ERR);
	work->ud.qkey = wqe->wr.ud.remote_qkey;
	if (work->ud.qkey & PVRDMA_QKEY_FROM_QP)
		work->ud.qkey = req->qp->qkey;
	status = pvrdma_datagram_dest(req, &wqe->wr.ud.av);
	if (status)
		return status;

	ah = pvrdma_ah_get(&dp->host, req->wq->pd->hpd->pd, &work->ud.dest);
	switch (PTR_ERR_OR_ZERO(ah)) {
	case 0:
		work->ah = ah;
		return 0;
	case -EAGAIN:
		/* The backend waits for the address, so that the queue need not. */
		return 0;
	case -EHOSTUNREACH:
		return pvrdma_refuse(&dp->obs, unresolved, -EHOSTUNREACH);
	case -EADDRNOTAVAIL:
		pvrdma_gid_not_on_host(dp, PVRDMA_REFUSED_SOURCE, &work->ud.dest.sgid);
		fallthrough;
	default:
		return PVRDMA_WC_LOC_QP_OP_ERR;
	}
}

static int pvrdma_rc_build(struct pvrdma_pass *pass, struct pvrdma_req *req,
			   const struct pvrdma_sq_wqe_hdr *wqe)
{
	struct pvrdma_datapath *dp = req->wq->dp;
	struct pvrdma_work *work = &req->work;
	struct pvrdma_qp *qp = req->qp;

	switch (req->opcode) {
	case PVRDMA_WR_RDMA_WRITE:
	case PVRDMA_WR_RDMA_WRITE_WITH_IMM:
	case PVRDMA_WR_RDMA_READ:
		work->rdma.addr = wqe->wr.rdma.remote_addr;
		work->rdma.rkey = wqe->wr.rdma.rkey;
		break;
	case PVRDMA_WR_ATOMIC_CMP_AND_SWP:
	case PVRDMA_WR_ATOMIC_FETCH_AND_ADD:
		if (!dp->caps.atomic_ops)
			return pvrdma_refuse(&dp->obs, bad_value, PVRDMA_WC_LOC_QP_OP_ERR);
		if (work->length != sizeof(u64))
			return pvrdma_refuse(&dp->obs, bad_sge, PVRDMA_WC_LOC_LEN_ERR);
		work->rdma.addr = wqe->wr.atomic.remote_addr;
		work->rdma.rkey = wqe->wr.atomic.rkey;
		work->rdma.compare_add = wqe->wr.atomic.compare_add;
		work->rdma.swap = req->opcode == PVRDMA_WR_ATOMIC_CMP_AND_SWP ?
				  wqe->wr.atomic.swap : 0;
		break;
	case PVRDMA_WR_SEND_WITH_INV:
		work->imm = wqe->ex.invalidate_rkey;
		if (qp->peer_is_local &&
		    !pvrdma_port_may_invalidate(dp->host.port, qp->dest_qpn, qp->peer_is_guest,
						work->imm))
			return pvrdma_refuse(&dp->obs, bad_key, PVRDMA_WC_REM_ACCESS_ERR);
		break;
	case PVRDMA_WR_LOCAL_INV:
		return pvrdma_local_inv_build(req, wqe->ex.invalidate_rkey);
	case PVRDMA_WR_FAST_REG_MR:
		return pvrdma_fast_reg_build(pass, req, wqe);
	}
	return 0;
}

/* The inline flag is never passed on: a host driver would take SGEs for kernel pointers. */
static u8 pvrdma_send_flags(const struct pvrdma_req *req, const struct pvrdma_opcode *op, u32 flags)
{
	u8 host = req->signaled ? IB_SEND_SIGNALED : 0;

	if ((flags & PVRDMA_SEND_SOLICITED) && (op->flags & PVRDMA_OPCODE_MESSAGE))
		host |= IB_SEND_SOLICITED;
	if ((flags & PVRDMA_SEND_FENCE) && req->qp->type == IB_QPT_RC)
		host |= IB_SEND_FENCE;
	return host;
}

static u32 pvrdma_send_max_sge(const struct pvrdma_wq *wq, const struct pvrdma_opcode *op)
{
	/* Several NICs put all eight bytes of an atomic's result at its first address. */
	if (op->flags & PVRDMA_OPCODE_ATOMIC)
		return 1;
	if (op->host == IB_WR_RDMA_READ)
		return min(wq->host_max_sge, wq->dp->caps.max_sge_rd);
	return wq->host_max_sge;
}

/* On any result, @req may hold things to release. */
int pvrdma_send_build(struct pvrdma_pass *pass, struct pvrdma_req *req,
		      const struct pvrdma_wqe *wqe)
{
	const struct pvrdma_opcode *op = pvrdma_opcode_find(req->qp, wqe->send.opcode);
	struct pvrdma_wq *wq = req->wq;
	int status = 0;

	req->signaled = req->qp->signal_all || (wqe->send.send_flags & PVRDMA_SEND_SIGNALED);
	if (!op || (wqe->send.send_flags & ~PVRDMA_SEND_FLAGS))
		return pvrdma_refuse(&wq->dp->obs, bad_value, PVRDMA_WC_LOC_QP_OP_ERR);
	if ((op->flags & PVRDMA_OPCODE_MESSAGE) && pvrdma_poll_holds_message(wq))
		return -EAGAIN;
	req->opcode = op->guest;
	req->wc_opcode = op->completion;
	req->work.opcode = op->host;
	req->work.send_flags = pvrdma_send_flags(req, op, wqe->send.send_flags);
	if (op->host == IB_WR_SEND_WITH_IMM || op->host == IB_WR_RDMA_WRITE_WITH_IMM)
		req->work.imm = (__force u32)wqe->send.ex.imm_data;

	if (pvrdma_wq_is_gsi(wq))
		return pvrdma_gsi_build(req, wqe);
	if (pvrdma_send_is_inline(req->qp, &wqe->send))
		status = pvrdma_inline_map(pass, req, wqe);
	else if (!(op->flags & PVRDMA_OPCODE_NO_DATA))
		status = pvrdma_sges_map(pass, req, wqe, op->flags & PVRDMA_OPCODE_WRITES,
					 pvrdma_send_max_sge(wq, op));
	if (status)
		return status;
	return req->qp->type == IB_QPT_UD ? pvrdma_ud_build(req, &wqe->send) :
					    pvrdma_rc_build(pass, req, &wqe->send);
}

/* Likewise for a receive. */
int pvrdma_recv_build(struct pvrdma_pass *pass, struct pvrdma_req *req,
		      const struct pvrdma_wqe *wqe)
{
	int status;

	if (pvrdma_wq_is_gsi(req->wq))
		return pvrdma_sges_keep(req, wqe, true);
	status = pvrdma_sges_map(pass, req, wqe, true, req->wq->host_max_sge);
	if (!status && !req->wq->qp)
		memcpy(pvrdma_req_guest_sges(req), wqe->sges, req->nr_sges * sizeof(*wqe->sges));
	return status;
}
