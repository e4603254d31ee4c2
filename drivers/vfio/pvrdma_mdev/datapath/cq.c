// SPDX-License-Identifier: GPL-2.0
/*
 * Guest CQs, and writing CQEs to them.
 *
 * A guest CQ is only a ring; completions come from the host CQ of each queue.
 * If the ring is full the guest gets a CQ error event, and the requests wait
 * in a backlog. They keep their places in their queues meanwhile, which bounds
 * it, and none is lost.
 */
#include "datapath/internal.h"

int pvrdma_cmd_create_cq(struct pvrdma_dev *dev, const struct pvrdma_request *req,
			 struct pvrdma_response *resp)
{
	const struct pvrdma_cmd_create_cq *cmd = &req->create_cq;
	struct pvrdma_ctx *ctx = pvrdma_ctx_find(dev, cmd->ctx);
	u32 stride = sizeof(struct pvrdma_cqe);
	struct pvrdma_pins *pins;
	struct pvrdma_cq *cq;

	if (!ctx)
		return -ENOENT;
	if (!is_power_of_2(cmd->cqe) || cmd->cqe > dev->caps.max_cqe)
		return pvrdma_refuse(&dev->obs, bad_value, -EINVAL);

	cq = pvrdma_obj_create(dev, PVRDMA_CQ, sizeof(*cq), ctx, 0, dev->caps.max_cq);
	if (IS_ERR(cq))
		return PTR_ERR(cq);
	pins = pvrdma_ring_pages_get(dev, cmd->pdir, cmd->npages,
				     1 + pvrdma_ring_pages(cmd->cqe, stride), PVRDMA_OBJECT_CQ);
	if (IS_ERR(pins)) {
		pvrdma_obj_free(dev, PVRDMA_CQ, &cq->obj);
		return PTR_ERR(pins);
	}
	cq->pins = pins;
	pvrdma_ring_init(&cq->ring, pins, PVRDMA_STATE_RX, 1, cmd->cqe, stride);
	INIT_LIST_HEAD(&cq->backlog);
	INIT_LIST_HEAD(&cq->watched);

	pvrdma_lock(dev);
	cq->created = dev->now;
	list_add_tail(&cq->link, &ctx->cqs);
	pvrdma_obj_publish(dev, PVRDMA_CQ, &cq->obj);
	if (pvrdma_ctx_is_kernel(ctx)) {
		/* Its first arm must not go unseen; see notify.c. */
		ctx->unknown_cqs++;
		pvrdma_poll_leave(dev, ctx);
	} else {
		cq->known = true;
	}
	pvrdma_unlock(dev);

	resp->cq.handle = cq->obj.handle;
	resp->cq.cqe = cmd->cqe;
	return 0;
}

void pvrdma_cq_destroy(struct pvrdma_dev *dev, struct pvrdma_obj *obj)
{
	struct pvrdma_cq *cq = container_of(obj, struct pvrdma_cq, obj);

	pvrdma_lock(dev);
	pvrdma_obj_unpublish(dev, PVRDMA_CQ, obj);
	list_del(&cq->link);
	list_del(&cq->watched);
	obj->ctx->unknown_cqs -= !cq->known;
	pvrdma_unlock(dev);
	pvrdma_pins_release(cq->pins);
	pvrdma_obj_free(dev, PVRDMA_CQ, obj);
}

/* The caller knows that there is room. Frees @req. */
static void pvrdma_cq_write(struct pvrdma_dev *dev, struct pvrdma_cq *cq,
			    struct pvrdma_req *req)
{
	struct pvrdma_cqe cqe;
	bool notify;

	memset(&cqe, 0, sizeof(cqe));
	cqe.wr_id = req->wr_id;
	cqe.qp = req->qp->obj.handle;
	cqe.opcode = req->wc_opcode;
	cqe.status = req->status;
	cqe.port_num = PVRDMA_PORT;
	if (req->status) {
		cqe.vendor_err = req->vendor_err;
	} else {
		cqe.byte_len = req->length;
		cqe.imm_data = req->imm_data;
		cqe.src_qp = req->src_qp;
		cqe.wc_flags = req->wc_flags;
		cqe.network_hdr_type = req->network;
	}
	memcpy(pvrdma_ring_entry(&cq->ring), &cqe, sizeof(cqe));
	pvrdma_ring_produce(&cq->ring);
	cq->room--;
	req->qp->cqes += req->qp->cqes < U32_MAX;

	/* ib_core hides the solicited bit, so any receive may have had it. */
	notify = pvrdma_cq_announce(dev, cq, req->status || req->opcode == PVRDMA_WR_RECV);
	trace_pvrdma_post_cqe(dev->obs.id, req->cid, cq->obj.handle, notify,
			      req->qp->qpn, &cqe);
	pvrdma_req_free(req);
}

static void pvrdma_cq_overrun(struct pvrdma_dev *dev, struct pvrdma_cq *cq, int room)
{
	if (room < 0) {
		pvrdma_inc(&dev->obs, bad_ring);
		trace_pvrdma_err_chunk(dev->obs.id, PVRDMA_OBJECT_CQ, cq->obj.handle,
				       READ_ONCE(cq->ring.state->head));
	} else {
		pvrdma_inc(&dev->obs, cq_overrun);
		trace_pvrdma_cq_overrun(dev->obs.id, cq->obj.handle, cq->ring.size);
	}
	pvrdma_event_raise(dev, PVRDMA_EVENT_CQ_ERR, cq->obj.handle);
	pvrdma_cq_watch(dev, cq);
}

/*
 * After a QP's reset or destruction, the guest drops its CQEs. It advances the head
 * first, and then moves the older entries out of the slots behind it. So as many
 * slots as the QP may have CQEs are withheld, until the head has passed them all.
 */
static void pvrdma_cq_withhold(struct pvrdma_cq *cq, u32 count)
{
	if (!count)
		return;
	cq->withheld = min_t(u64, (u64)cq->withheld + count, cq->ring.size);
	cq->withheld_until = cq->ring.index;
}

/* How many of the ring's @room free slots are safe to write. */
static u32 pvrdma_cq_safe_room(struct pvrdma_cq *cq, u32 room)
{
	struct pvrdma_ring *ring = &cq->ring;

	if (ring->size - room <= pvrdma_ring_wrap(ring, ring->index - cq->withheld_until))
		cq->withheld = 0;
	return room - min(room, cq->withheld);
}

/* Takes over a completed request that is on no list. */
void pvrdma_cq_post(struct pvrdma_dev *dev, struct pvrdma_req *req)
{
	struct pvrdma_cq *cq = req->opcode == PVRDMA_WR_RECV ? req->qp->recv_cq :
							       req->qp->send_cq;
	int room;

	if (!cq->room && list_empty(&cq->backlog)) {
		room = pvrdma_ring_room(&cq->ring);
		if (room > 0)
			cq->room = pvrdma_cq_safe_room(cq, room);
		else
			pvrdma_cq_overrun(dev, cq, room);
	}
	if (cq->room) {
		pvrdma_cq_write(dev, cq, req);
	} else {
		list_add_tail(&req->link, &cq->backlog);
		list_add_tail(&req->backlogged, &req->qp->backlogged);
		/* The guest sees room in the ring, and so expects a notification. */
		if (cq->withheld)
			pvrdma_cq_nudge(dev, cq);
	}
}

/*
 * Writes what it can of the backlog, once the ring is empty. Mere room is not
 * enough: a guest that removes a QP's CQEs moves the head before the entries.
 */
void pvrdma_cq_resume(struct pvrdma_dev *dev, struct pvrdma_cq *cq)
{
	struct pvrdma_req *req, *next;

	if (list_empty(&cq->backlog) || pvrdma_ring_room(&cq->ring) != cq->ring.size)
		return;

	cq->room = cq->ring.size;
	cq->withheld = 0;
	list_for_each_entry_safe(req, next, &cq->backlog, link) {
		if (!cq->room)
			break;
		list_del(&req->link);
		list_del(&req->backlogged);
		pvrdma_cq_write(dev, cq, req);
	}
}

/* Drops a QP's requests from the backlogs of its CQs, as the guest will its CQEs. */
void pvrdma_cq_forget(struct pvrdma_qp *qp)
{
	struct pvrdma_req *req, *next;

	pvrdma_cq_withhold(qp->send_cq, qp->cqes);
	if (qp->recv_cq != qp->send_cq)
		pvrdma_cq_withhold(qp->recv_cq, qp->cqes);
	qp->cqes = 0;
	list_for_each_entry_safe(req, next, &qp->backlogged, backlogged) {
		list_del(&req->link);
		list_del(&req->backlogged);
		pvrdma_req_free(req);
	}
}
