// SPDX-License-Identifier: GPL-2.0
/*
 * The guest's QP1. It has no host QP: messages are copied between its buffers
 * and the relay. A buffer is pinned only during that copy.
 */
#include <linux/highmem.h>

#include "datapath/internal.h"

/* Copies @length bytes to or from SGEs that name guest memory and hold that many. */
static int pvrdma_gsi_copy(struct pvrdma_dev *dev, const struct pvrdma_sge *sge,
			   char *data, u32 length, bool to_guest)
{
	u32 offset = 0, n;
	struct page *page;
	u64 addr;
	int err;

	for (; length; data += n, length -= n, offset += n) {
		for (; offset == sge->length; sge++)
			offset = 0;
		addr = sge->addr + offset;
		n = min3(length, sge->length - offset, (u32)(PAGE_SIZE - offset_in_page(addr)));

		err = pvrdma_mem_pin(&dev->mem, addr & PAGE_MASK, 1, &page);
		if (err)
			return err;
		if (to_guest)
			memcpy_to_page(page, offset_in_page(addr), data, n);
		else
			memcpy_from_page(data, page, offset_in_page(addr), n);
		pvrdma_mem_unpin(&dev->mem, addr & PAGE_MASK, 1);
	}
	return 0;
}

static u8 pvrdma_gsi_sges_check(struct pvrdma_req *req, u32 num_sge, bool write)
{
	u8 status = pvrdma_sges_measure(req, num_sge);
	u32 i;

	for (i = 0; !status && i < num_sge; i++)
		if (!pvrdma_sge_is_dma(req->wq, &req->wq->dev->batch->sges[i], write))
			status = PVRDMA_WC_LOC_PROT_ERR;
	return status;
}

/* Returns 0 once the relay has the message, else as pvrdma_send_build(). */
static u8 pvrdma_gsi_relay(struct pvrdma_req *req)
{
	struct pvrdma_dev *dev = req->wq->dev;
	struct pvrdma_batch *batch = dev->batch;
	const struct pvrdma_sq_wqe_hdr *wqe = &batch->wqe.send;
	struct pvrdma_dest dest;
	u8 status;
	int err;

	if (wqe->opcode != PVRDMA_WR_SEND || (wqe->send_flags & ~PVRDMA_SEND_FLAGS))
		return pvrdma_refuse(&dev->obs, bad_value, PVRDMA_WC_LOC_QP_OP_ERR);
	status = pvrdma_gsi_sges_check(req, wqe->num_sge, false) ?:
		 pvrdma_datagram_dest(req->wq, &dest);
	if (status)
		return status;
	if (req->length != sizeof(batch->mad))
		return pvrdma_refuse(&dev->obs, bad_mad, PVRDMA_WC_LOC_LEN_ERR);
	if (wqe->wr.ud.remote_qpn != 1)
		return pvrdma_refuse(&dev->obs, bad_mad, PVRDMA_WC_LOC_QP_OP_ERR);
	if (pvrdma_gsi_copy(dev, batch->sges, (char *)&batch->mad, req->length, false))
		return PVRDMA_WC_LOC_PROT_ERR;

	/* Each connection has a label of its own, and would need an address handle. */
	dest.flow_label = 0;
	err = pvrdma_cm_send(&dev->cm, &dest, &batch->mad);
	return err ? pvrdma_datagram_status(dev, &dest, err) : 0;
}

/* Sends the WQE in dev->batch. Returns PVRDMA_WC_SENT, not 0, for success. */
u8 pvrdma_gsi_send(struct pvrdma_req *req)
{
	struct pvrdma_obs *obs = &req->wq->dev->obs;
	u8 status;

	req->opcode = PVRDMA_WR_SEND;
	req->wc_opcode = PVRDMA_WC_SEND;
	status = pvrdma_gsi_relay(req);
	if (status && status != PVRDMA_WC_AGAIN)
		pvrdma_inc(obs, mad_tx_err);
	return status ?: PVRDMA_WC_SENT;
}

/* Keeps the receive in dev->batch until a message comes for it. */
void pvrdma_gsi_keep(struct pvrdma_req *req)
{
	struct pvrdma_dev *dev = req->wq->dev;
	u8 status = pvrdma_gsi_sges_check(req, dev->batch->wqe.recv.num_sge, true);

	if (status) {
		pvrdma_inc(&dev->obs, mad_rx_bufs_err);
		pvrdma_req_finish(req, status);
		return;
	}
	memcpy(req->sges, dev->batch->sges, req->nr_sges * sizeof(*req->sges));
	pvrdma_inc(&dev->obs, mad_rx_bufs);
}

static bool pvrdma_gsi_receive(struct pvrdma_dev *dev, struct pvrdma_cm_msg *msg)
{
	struct pvrdma_qp *qp = dev->gsi;
	u8 status = PVRDMA_WC_SUCCESS;
	struct pvrdma_req *req;

	if (!qp || qp->state < IB_QPS_RTR || list_empty(&qp->rq.active))
		return false;

	req = list_first_entry(&qp->rq.active, struct pvrdma_req, link);
	if (req->length < sizeof(msg->wire))
		status = PVRDMA_WC_LOC_LEN_ERR;
	else if (pvrdma_gsi_copy(dev, req->sges, (char *)&msg->wire, sizeof(msg->wire), true))
		status = PVRDMA_WC_LOC_PROT_ERR;
	else
		pvrdma_cm_trace(&dev->cm, PVRDMA_DIRECTION_RX, &msg->wire.mad, &msg->sgid);

	req->length = sizeof(msg->wire);
	req->src_qp = msg->src_qp;
	req->wc_flags = PVRDMA_WC_GRH;
	pvrdma_req_set_network(req, msg->network);
	pvrdma_req_finish(req, status);
	return !status;
}

/* Empties the inbox. A message that finds no buffer is dropped. */
void pvrdma_gsi_deliver(struct pvrdma_dev *dev)
{
	struct pvrdma_cm_msg *msg, *next;
	LIST_HEAD(inbox);

	pvrdma_cm_receive(&dev->cm, &inbox);
	list_for_each_entry_safe(msg, next, &inbox, link) {
		if (pvrdma_gsi_receive(dev, msg))
			pvrdma_inc(&dev->obs, mad_rx);
		else
			pvrdma_inc(&dev->obs, mad_rx_err);
		kfree(msg);
	}
}
