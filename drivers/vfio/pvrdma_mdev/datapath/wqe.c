// SPDX-License-Identifier: GPL-2.0
/*
 * Building a backend's work from our copy of a WQE. Opcodes and flags are translated from lists
 * of known values, so nothing that the guest wrote is passed on unchecked.
 */
#include "datapath/private.h"

#define PVRDMA_QKEY_FROM_QP	BIT(31)
#define PVRDMA_QPN_MASK		0xffffff

/* Checks the address vector of a UD or QP1 WQE. The flow label is left 0. */
static enum pvrdma_verdict pvrdma_datagram_dest(struct pvrdma_req *req, const struct pvrdma_av *av)
{
	struct pvrdma_dest *dest = &req->work.ud.dest;
	struct pvrdma_datapath *dp = req->wq->dp;

	if (av->port_pd >> 24 != PVRDMA_PORT)
		return pvrdma_reject(req, bad_value, PVRDMA_WC_LOC_QP_OP_ERR);
	if (pvrdma_dest_init(dp, dest, av->gid_index, av->dgid, av->sl_tclass_flowlabel >> 20, 0))
		return pvrdma_fail(req, PVRDMA_WC_LOC_QP_OP_ERR);
	return pvrdma_source_await(req);
}

/* QPs 0 and 1 take management traffic, and the last number is multicast. */
static bool pvrdma_qpn_is_unicast(u32 qpn)
{
	return qpn > 1 && qpn < PVRDMA_QPN_MASK;
}

static enum pvrdma_verdict pvrdma_ud_build(struct pvrdma_req *req,
					   const struct pvrdma_sq_wqe_hdr *wqe)
{
	struct pvrdma_datapath *dp = req->wq->dp;
	struct pvrdma_work *work = &req->work;
	struct pvrdma_ah *ah;
	enum pvrdma_verdict verdict;

	work->ud.qpn = wqe->wr.ud.remote_qpn;
	if (!pvrdma_qpn_is_unicast(work->ud.qpn))
		return pvrdma_reject(req, bad_value, PVRDMA_WC_LOC_QP_OP_ERR);
	work->ud.qkey = wqe->wr.ud.remote_qkey;
	if (work->ud.qkey & PVRDMA_QKEY_FROM_QP)
		work->ud.qkey = req->qp->qkey;
	verdict = pvrdma_datagram_dest(req, &wqe->wr.ud.av) ?: pvrdma_datagram_translate(req);
	if (verdict)
		return verdict;
	/* The aliases are another host's word. */
	if (!pvrdma_qpn_is_unicast(work->ud.qpn))
		return pvrdma_reject(req, bad_value, PVRDMA_WC_LOC_QP_OP_ERR);
	work->ud.dest.flow_label = wqe->wr.ud.av.sl_tclass_flowlabel & IB_GRH_FLOWLABEL_MASK;

	ah = pvrdma_ah_get(&dp->host, req->wq->pd->hpd->pd, &work->ud.dest);
	switch (PTR_ERR_OR_ZERO(ah)) {
	case 0:
		work->ah = ah;
		return PVRDMA_POST;
	case -EAGAIN:
		/* The backend waits for the MAC address, so the queue does not have to. */
		return PVRDMA_POST;
	case -EHOSTUNREACH:
		return pvrdma_refuse(&dp->obs, unresolved, PVRDMA_DROP);
	case -EADDRNOTAVAIL:
		pvrdma_gid_not_on_host(dp, PVRDMA_REFUSED_SOURCE, &work->ud.dest.sgid);
		fallthrough;
	default:
		return pvrdma_fail(req, PVRDMA_WC_LOC_QP_OP_ERR);
	}
}

static enum pvrdma_verdict pvrdma_rc_build(struct pvrdma_pass *pass, struct pvrdma_req *req,
					   const struct pvrdma_sq_wqe_hdr *wqe)
{
	struct pvrdma_datapath *dp = req->wq->dp;
	struct pvrdma_work *work = &req->work;
	struct pvrdma_qp *qp = req->qp;
	const struct pvrdma_aliases *aliases = NULL;

	if (unlikely(qp->peer)) {
		aliases = qp->peer->aliases;
		/* A drain must learn of each send's end, even if a later send is blocked. */
		work->send_flags |= IB_SEND_SIGNALED;
	}
	switch (req->opcode) {
	case PVRDMA_WR_RDMA_WRITE:
	case PVRDMA_WR_RDMA_WRITE_WITH_IMM:
	case PVRDMA_WR_RDMA_READ:
		work->rdma.addr = wqe->wr.rdma.remote_addr;
		work->rdma.rkey = pvrdma_alias_key(aliases, PVRDMA_TO_NUMBER, wqe->wr.rdma.rkey);
		break;
	case PVRDMA_WR_ATOMIC_CMP_AND_SWP:
	case PVRDMA_WR_ATOMIC_FETCH_AND_ADD:
		if (!dp->caps.atomic_ops)
			return pvrdma_reject(req, bad_value, PVRDMA_WC_LOC_QP_OP_ERR);
		if (work->length != sizeof(u64))
			return pvrdma_reject(req, bad_sge, PVRDMA_WC_LOC_LEN_ERR);
		work->rdma.addr = wqe->wr.atomic.remote_addr;
		work->rdma.rkey = pvrdma_alias_key(aliases, PVRDMA_TO_NUMBER, wqe->wr.atomic.rkey);
		work->rdma.compare_add = wqe->wr.atomic.compare_add;
		work->rdma.swap = req->opcode == PVRDMA_WR_ATOMIC_CMP_AND_SWP ?
				  wqe->wr.atomic.swap : 0;
		break;
	case PVRDMA_WR_SEND_WITH_INV:
		work->imm = pvrdma_alias_key(aliases, PVRDMA_TO_NUMBER, wqe->ex.invalidate_rkey);
		if (qp->peer_is_local &&
		    !pvrdma_port_may_invalidate(dp->host.port, qp->dest_number, qp->peer_is_guest,
						work->imm))
			return pvrdma_reject(req, bad_key, PVRDMA_WC_REM_ACCESS_ERR);
		break;
	case PVRDMA_WR_LOCAL_INV:
		return pvrdma_local_inv_build(req, wqe->ex.invalidate_rkey);
	case PVRDMA_WR_FAST_REG_MR:
		return pvrdma_fast_reg_build(pass, req, wqe);
	}
	return PVRDMA_POST;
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

/* Checks the opcode and the flags of any send. @op is NULL if the opcode is not allowed. */
static enum pvrdma_verdict pvrdma_send_start(struct pvrdma_req *req,
					     const struct pvrdma_opcode *op,
					     const struct pvrdma_sq_wqe_hdr *wqe)
{
	req->signaled = req->qp->signal_all || (wqe->send_flags & PVRDMA_SEND_SIGNALED);
	if (!op || (wqe->send_flags & ~PVRDMA_SEND_FLAGS))
		return pvrdma_reject(req, bad_value, PVRDMA_WC_LOC_QP_OP_ERR);
	req->opcode = op->guest;
	req->wc_opcode = op->completion;
	req->is_message = op->flags & PVRDMA_OPCODE_MESSAGE;
	req->work.opcode = op->host;
	req->work.send_flags = pvrdma_send_flags(req, op, wqe->send_flags);
	if (op->host == IB_WR_SEND_WITH_IMM || op->host == IB_WR_RDMA_WRITE_WITH_IMM)
		req->work.imm = (__force u32)wqe->ex.imm_data;
	return req->is_message ? pvrdma_poll_admit_message(req->wq) : PVRDMA_POST;
}

/* Checks what the sends of RC and UD QPs have in common, and translates their data. */
static enum pvrdma_verdict pvrdma_send_build(struct pvrdma_pass *pass, struct pvrdma_req *req,
					     const struct pvrdma_wqe *wqe)
{
	const struct pvrdma_opcode *op = pvrdma_opcode_find(req->qp, wqe->send.opcode);
	enum pvrdma_verdict verdict = pvrdma_send_start(req, op, &wqe->send);
	bool limited = unlikely(req->wq->dp->bandwidth);

	if (verdict || (op->flags & PVRDMA_OPCODE_NO_DATA))
		return verdict;
	if (limited && pvrdma_bandwidth_admit(req->wq))
		return PVRDMA_WAIT;
	if (pvrdma_send_is_inline(req->qp, &wqe->send) ||
	    (unlikely(!list_empty(&req->wq->inlines)) && !(op->flags & PVRDMA_OPCODE_WRITES) &&
	     pvrdma_inline_next(req->wq)))
		verdict = pvrdma_inline_map(pass, req, wqe);
	else
		verdict = pvrdma_sges_map(pass, req, wqe, op->flags & PVRDMA_OPCODE_WRITES,
					  pvrdma_send_max_sge(req->wq, op));
	if (limited && !verdict)
		pvrdma_bandwidth_charge(req->wq, req->work.length);
	return verdict;
}

enum pvrdma_verdict pvrdma_rc_send_build(struct pvrdma_pass *pass, struct pvrdma_req *req,
					 const struct pvrdma_wqe *wqe)
{
	return pvrdma_send_build(pass, req, wqe) ?: pvrdma_rc_build(pass, req, &wqe->send);
}

enum pvrdma_verdict pvrdma_ud_send_build(struct pvrdma_pass *pass, struct pvrdma_req *req,
					 const struct pvrdma_wqe *wqe)
{
	return pvrdma_send_build(pass, req, wqe) ?: pvrdma_ud_build(req, &wqe->send);
}

/*
 * Builds a connection message. Its flow label is dropped, because each connection has a label of
 * its own and each label would need its own address handle.
 */
enum pvrdma_verdict pvrdma_qp1_send_build(struct pvrdma_pass *pass, struct pvrdma_req *req,
					  const struct pvrdma_wqe *wqe)
{
	const struct pvrdma_opcode *op = pvrdma_opcode_find(req->qp, wqe->send.opcode);
	enum pvrdma_verdict verdict;

	verdict = pvrdma_send_start(req, op, &wqe->send) ?: pvrdma_sges_keep(req, wqe, false) ?:
		  pvrdma_datagram_dest(req, &wqe->send.wr.ud.av);
	if (verdict)
		return verdict;
	if (req->work.length != sizeof(struct ib_mad))
		return pvrdma_reject(req, bad_mad, PVRDMA_WC_LOC_LEN_ERR);
	if (wqe->send.wr.ud.remote_qpn != 1)
		return pvrdma_reject(req, bad_mad, PVRDMA_WC_LOC_QP_OP_ERR);
	return PVRDMA_POST;
}

enum pvrdma_verdict pvrdma_recv_build(struct pvrdma_pass *pass, struct pvrdma_req *req,
				      const struct pvrdma_wqe *wqe)
{
	return pvrdma_sges_map(pass, req, wqe, true, req->wq->host_max_sge);
}

/* An SRQ's receives outlive a migration, so the request keeps the guest's own SGEs too. */
enum pvrdma_verdict pvrdma_srq_recv_build(struct pvrdma_pass *pass, struct pvrdma_req *req,
					  const struct pvrdma_wqe *wqe)
{
	enum pvrdma_verdict verdict = pvrdma_recv_build(pass, req, wqe);

	if (!verdict)
		memcpy(pvrdma_req_guest_sges(req), wqe->sges, req->nr_sges * sizeof(*wqe->sges));
	return verdict;
}

enum pvrdma_verdict pvrdma_qp1_recv_build(struct pvrdma_pass *pass, struct pvrdma_req *req,
					  const struct pvrdma_wqe *wqe)
{
	return pvrdma_sges_keep(req, wqe, true);
}
