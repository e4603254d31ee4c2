// SPDX-License-Identifier: GPL-2.0
/*
 * From our copy of a send WQE to a host work request. Opcodes and flags are
 * translated from lists; nothing of the guest's is passed on unchecked.
 */
#include <linux/nospec.h>

#include "datapath/internal.h"

#define PVRDMA_QKEY_FROM_QP	BIT(31)
#define PVRDMA_QPN_MASK		0xffffff

/* A guest's library passes opcodes on as libibverbs numbers them. */
#define PVRDMA_WR_USER_SEND_WITH_INV	9

#define OP_RC		BIT(0)
#define OP_UD		BIT(1)
#define OP_KERNEL	BIT(2)	/* a guest's library means something else by it */
#define OP_WRITES	BIT(3)	/* its SGEs receive data */
#define OP_NO_DATA	BIT(4)
#define OP_MESSAGE	BIT(5)	/* it consumes a receive of the peer */

static const struct pvrdma_opcode {
	u8 host;
	u8 completion;
	u8 flags;
} pvrdma_opcodes[] = {
	[PVRDMA_WR_RDMA_WRITE] = { IB_WR_RDMA_WRITE, PVRDMA_WC_RDMA_WRITE, OP_RC },
	[PVRDMA_WR_RDMA_WRITE_WITH_IMM] = {
		IB_WR_RDMA_WRITE_WITH_IMM, PVRDMA_WC_RDMA_WRITE, OP_RC | OP_MESSAGE },
	[PVRDMA_WR_SEND] = { IB_WR_SEND, PVRDMA_WC_SEND, OP_RC | OP_UD | OP_MESSAGE },
	[PVRDMA_WR_SEND_WITH_IMM] = {
		IB_WR_SEND_WITH_IMM, PVRDMA_WC_SEND, OP_RC | OP_UD | OP_MESSAGE },
	[PVRDMA_WR_RDMA_READ] = { IB_WR_RDMA_READ, PVRDMA_WC_RDMA_READ, OP_RC | OP_WRITES },
	[PVRDMA_WR_ATOMIC_CMP_AND_SWP] = {
		IB_WR_ATOMIC_CMP_AND_SWP, PVRDMA_WC_COMP_SWAP, OP_RC | OP_WRITES },
	[PVRDMA_WR_ATOMIC_FETCH_AND_ADD] = {
		IB_WR_ATOMIC_FETCH_AND_ADD, PVRDMA_WC_FETCH_ADD, OP_RC | OP_WRITES },
	[PVRDMA_WR_SEND_WITH_INV] = {
		IB_WR_SEND_WITH_INV, PVRDMA_WC_SEND, OP_RC | OP_KERNEL | OP_MESSAGE },
	[PVRDMA_WR_LOCAL_INV] = {
		IB_WR_LOCAL_INV, PVRDMA_WC_LOCAL_INV, OP_RC | OP_KERNEL | OP_NO_DATA },
	[PVRDMA_WR_FAST_REG_MR] = {
		IB_WR_REG_MR, PVRDMA_WC_FAST_REG_MR, OP_RC | OP_KERNEL | OP_NO_DATA },
};

/* The library drops the key of a send with invalidate, which leaves a plain send. */
static u32 pvrdma_opcode_of(const struct pvrdma_qp *qp, const struct pvrdma_sq_wqe_hdr *wqe)
{
	if (wqe->opcode == PVRDMA_WR_USER_SEND_WITH_INV && qp->type == IB_QPT_RC &&
	    !pvrdma_ctx_is_kernel(qp->obj.ctx))
		return PVRDMA_WR_SEND;
	return wqe->opcode;
}

static const struct pvrdma_opcode *pvrdma_opcode_find(const struct pvrdma_qp *qp, u32 opcode)
{
	const struct pvrdma_opcode *op;

	if (opcode >= ARRAY_SIZE(pvrdma_opcodes))
		return NULL;
	op = &pvrdma_opcodes[array_index_nospec(opcode, ARRAY_SIZE(pvrdma_opcodes))];
	if (!(op->flags & (qp->type == IB_QPT_RC ? OP_RC : OP_UD)))
		return NULL;
	if ((op->flags & OP_KERNEL) && !pvrdma_ctx_is_kernel(qp->obj.ctx))
		return NULL;
	return op;
}

/* Whether the inline flag is set and has a meaning. */
bool pvrdma_send_is_inline(const struct pvrdma_qp *qp, const struct pvrdma_sq_wqe_hdr *wqe)
{
	const struct pvrdma_opcode *op;

	if (!(wqe->send_flags & PVRDMA_SEND_INLINE))
		return false;
	op = pvrdma_opcode_find(qp, pvrdma_opcode_of(qp, wqe));
	return op && !(op->flags & (OP_WRITES | OP_NO_DATA));
}

/* Checks the address vector of a UD or QP1 WQE. Returns a completion status. */
u8 pvrdma_datagram_dest(struct pvrdma_wq *wq, struct pvrdma_dest *dest)
{
	const struct pvrdma_av *av = &wq->dev->batch->wqe.send.wr.ud.av;

	if (av->port_pd >> 24 != PVRDMA_PORT)
		return pvrdma_refuse(&wq->dev->obs, bad_value, PVRDMA_WC_LOC_QP_OP_ERR);
	if (pvrdma_dest_init(wq->dev, dest, av->gid_index, av->dgid))
		return PVRDMA_WC_LOC_QP_OP_ERR;
	dest->flow_label = av->sl_tclass_flowlabel & IB_GRH_FLOWLABEL_MASK;
	dest->traffic_class = (av->sl_tclass_flowlabel >> 20) & 0xff;
	return PVRDMA_WC_SUCCESS;
}

/* The status of a datagram for which pvrdma_ah_get() returned @err. */
u8 pvrdma_datagram_status(struct pvrdma_dev *dev, const struct pvrdma_dest *dest, int err)
{
	switch (err) {
	case -EAGAIN:
		return PVRDMA_WC_AGAIN;
	case -EHOSTUNREACH:
		/* As on a wire, a datagram to nobody is lost without an error. */
		return pvrdma_refuse(&dev->obs, unresolved, PVRDMA_WC_SENT);
	case -EADDRNOTAVAIL:
		pvrdma_source_not_on_host(dev, &dest->sgid);
		fallthrough;
	default:
		return PVRDMA_WC_LOC_QP_OP_ERR;
	}
}

static u8 pvrdma_ud_build(struct pvrdma_req *req, struct ib_ud_wr *wr)
{
	struct pvrdma_wq *wq = req->wq;
	struct pvrdma_dev *dev = wq->dev;
	const struct pvrdma_sq_wqe_hdr *wqe = &dev->batch->wqe.send;
	struct pvrdma_dest dest;
	struct pvrdma_ah *ah;
	u8 status;

	/* QPs 0 and 1 take management traffic, and the last number is multicast. */
	wr->remote_qpn = wqe->wr.ud.remote_qpn;
	if (wr->remote_qpn <= 1 || wr->remote_qpn >= PVRDMA_QPN_MASK)
		return pvrdma_refuse(&dev->obs, bad_value, PVRDMA_WC_LOC_QP_OP_ERR);
	wr->remote_qkey = wqe->wr.ud.remote_qkey;
	if (wr->remote_qkey & PVRDMA_QKEY_FROM_QP)
		wr->remote_qkey = wq->qp->qkey;

	status = pvrdma_datagram_dest(wq, &dest);
	if (status)
		return status;
	ah = pvrdma_ah_get(&dev->host, wq->pd->hpd.pd, &dest);
	if (IS_ERR(ah))
		return pvrdma_datagram_status(dev, &dest, PTR_ERR(ah));
	req->ah = ah;
	wr->ah = ah->ah;
	return PVRDMA_WC_SUCCESS;
}

static u8 pvrdma_rc_build(struct pvrdma_req *req, union pvrdma_send_wr *wr)
{
	struct pvrdma_dev *dev = req->wq->dev;
	const struct pvrdma_sq_wqe_hdr *wqe = &dev->batch->wqe.send;
	struct pvrdma_qp *qp = req->qp;

	switch (req->opcode) {
	case PVRDMA_WR_RDMA_WRITE:
	case PVRDMA_WR_RDMA_WRITE_WITH_IMM:
	case PVRDMA_WR_RDMA_READ:
		wr->rdma.remote_addr = wqe->wr.rdma.remote_addr;
		wr->rdma.rkey = wqe->wr.rdma.rkey;
		break;
	case PVRDMA_WR_ATOMIC_CMP_AND_SWP:
	case PVRDMA_WR_ATOMIC_FETCH_AND_ADD:
		if (!dev->caps.atomic_ops)
			return pvrdma_refuse(&dev->obs, bad_value, PVRDMA_WC_LOC_QP_OP_ERR);
		if (req->length != sizeof(u64))
			return pvrdma_refuse(&dev->obs, bad_sge, PVRDMA_WC_LOC_LEN_ERR);
		wr->atomic.remote_addr = wqe->wr.atomic.remote_addr;
		wr->atomic.rkey = wqe->wr.atomic.rkey;
		wr->atomic.compare_add = wqe->wr.atomic.compare_add;
		if (req->opcode == PVRDMA_WR_ATOMIC_CMP_AND_SWP)
			wr->atomic.swap = wqe->wr.atomic.swap;
		break;
	case PVRDMA_WR_SEND_WITH_INV:
		wr->wr.ex.invalidate_rkey = wqe->ex.invalidate_rkey;
		if (qp->peer_is_local &&
		    !pvrdma_port_may_invalidate(dev->host.port, qp->dest_qpn, qp->peer_is_guest,
						wqe->ex.invalidate_rkey))
			return pvrdma_refuse(&dev->obs, bad_key, PVRDMA_WC_REM_ACCESS_ERR);
		break;
	case PVRDMA_WR_LOCAL_INV:
		wr->wr.ex.invalidate_rkey = wqe->ex.invalidate_rkey;
		return pvrdma_local_inv_build(req, wqe->ex.invalidate_rkey);
	case PVRDMA_WR_FAST_REG_MR:
		return pvrdma_fast_reg_build(req, &wr->reg);
	}
	return PVRDMA_WC_SUCCESS;
}

/**
 * pvrdma_send_build() - check the WQE in dev->batch and translate it
 * @req: its request; on any result it may hold things to release
 * @wr: the host's work request
 * @sges: room for the host's SGEs
 *
 * Return: a completion status, PVRDMA_WC_AGAIN or PVRDMA_WC_SENT.
 */
u8 pvrdma_send_build(struct pvrdma_req *req, union pvrdma_send_wr *wr, struct ib_sge *sges)
{
	struct pvrdma_wq *wq = req->wq;
	struct pvrdma_dev *dev = wq->dev;
	const struct pvrdma_sq_wqe_hdr *wqe = &dev->batch->wqe.send;
	u32 opcode = pvrdma_opcode_of(wq->qp, wqe);
	const struct pvrdma_opcode *op = pvrdma_opcode_find(wq->qp, opcode);
	u32 max_host = wq->host_max_sge;
	u8 status = PVRDMA_WC_SUCCESS;

	if (!op || (wqe->send_flags & ~PVRDMA_SEND_FLAGS))
		return pvrdma_refuse(&dev->obs, bad_value, PVRDMA_WC_LOC_QP_OP_ERR);
	if ((op->flags & OP_MESSAGE) && pvrdma_poll_holds_message(wq))
		return PVRDMA_WC_AGAIN;
	req->opcode = opcode;
	req->wc_opcode = op->completion;

	/* The host never gets the inline flag: it would take SGEs for kernel pointers. */
	memset(wr, 0, sizeof(*wr));
	wr->wr.wr_id = (uintptr_t)req;
	wr->wr.opcode = op->host;
	wr->wr.sg_list = sges;
	if (req->signaled)
		wr->wr.send_flags |= IB_SEND_SIGNALED;
	if (wqe->send_flags & PVRDMA_SEND_SOLICITED)
		wr->wr.send_flags |= IB_SEND_SOLICITED;
	if ((wqe->send_flags & PVRDMA_SEND_FENCE) && wq->qp->type == IB_QPT_RC)
		wr->wr.send_flags |= IB_SEND_FENCE;
	if (op->host == IB_WR_SEND_WITH_IMM || op->host == IB_WR_RDMA_WRITE_WITH_IMM)
		wr->wr.ex.imm_data = wqe->ex.imm_data;

	if (op->host == IB_WR_RDMA_READ)
		max_host = min(max_host, dev->caps.max_sge_rd);
	if (pvrdma_send_is_inline(wq->qp, wqe))
		status = pvrdma_inline_map(req, sges, &wr->wr.num_sge);
	else if (!(op->flags & OP_NO_DATA))
		status = pvrdma_sges_map(req, wqe->num_sge, op->flags & OP_WRITES, max_host,
					 sges, &wr->wr.num_sge);
	if (status)
		return status;
	return wq->qp->type == IB_QPT_UD ? pvrdma_ud_build(req, &wr->ud) :
					   pvrdma_rc_build(req, wr);
}
