// SPDX-License-Identifier: GPL-2.0
/*
 * Shared receive queues. The receives of every QP on one complete in its own
 * host CQ, and go from there to the guest CQ of the QP that took them.
 */
#include "datapath/internal.h"

static void pvrdma_srq_settle(struct pvrdma_hcq *hcq)
{
	struct pvrdma_srq *srq = container_of(hcq, struct pvrdma_srq, hsrq.hcq);
	unsigned long events = READ_ONCE(hcq->events) ? xchg(&hcq->events, 0) : 0;

	if (events & BIT(IB_EVENT_SRQ_LIMIT_REACHED))
		pvrdma_event_raise(srq->wq.dev, PVRDMA_EVENT_SRQ_LIMIT_REACHED, srq->obj.handle);
	if (events & (BIT(IB_EVENT_SRQ_ERR) | BIT(IB_EVENT_CQ_ERR)))
		pvrdma_event_raise(srq->wq.dev, PVRDMA_EVENT_SRQ_ERR, srq->obj.handle);
}

static void pvrdma_srq_free(struct pvrdma_dev *dev, struct pvrdma_srq *srq)
{
	kvfree(srq->wq.reqs);
	pvrdma_pins_release(srq->pins);
	pvrdma_obj_free(dev, PVRDMA_SRQ, &srq->obj);
}

static int pvrdma_srq_queue_create(struct pvrdma_dev *dev, struct pvrdma_srq *srq,
				   struct pvrdma_pd *pd,
				   const struct pvrdma_cmd_create_srq *cmd)
{
	u32 stride = pvrdma_wqe_stride(PVRDMA_OBJECT_SRQ, cmd->attr.max_sge);
	struct pvrdma_wq *wq = &srq->wq;

	wq->dev = dev;
	wq->pd = pd;
	wq->kind = PVRDMA_OBJECT_SRQ;
	wq->handle = srq->obj.handle;
	wq->depth = cmd->attr.max_wr;
	wq->max_sge = cmd->attr.max_sge;
	wq->host_max_sge = max(wq->max_sge, 1U);
	srq->pins = pvrdma_ring_pages_get(dev, cmd->pdir, cmd->npages,
					  1 + pvrdma_ring_pages(wq->depth, stride),
					  PVRDMA_OBJECT_SRQ);
	if (IS_ERR(srq->pins))
		return PTR_ERR(srq->pins);

	srq->hsrq.hcq.complete = pvrdma_req_complete;
	srq->hsrq.hcq.settle = pvrdma_srq_settle;
	return pvrdma_wq_create(wq, srq->pins, 1, wq->depth) ?:
	       pvrdma_hsrq_create(&srq->hsrq, &pd->hpd, wq->depth, wq->host_max_sge);
}

/* The verbs contract has the limit of a new SRQ ignored. */
int pvrdma_cmd_create_srq(struct pvrdma_dev *dev, const struct pvrdma_request *req,
			  struct pvrdma_response *resp)
{
	const struct pvrdma_cmd_create_srq *cmd = &req->create_srq;
	struct pvrdma_pd *pd = pvrdma_obj_find(dev, PVRDMA_PD, cmd->pd, NULL);
	struct pvrdma_srq *srq;
	int err;

	if (!pd)
		return -ENOENT;
	if (cmd->type != IB_SRQT_BASIC || !is_power_of_2(cmd->attr.max_wr) ||
	    cmd->attr.max_wr > dev->caps.max_srq_wr || cmd->attr.max_sge > dev->caps.max_srq_sge)
		return pvrdma_refuse(&dev->obs, bad_value, -EINVAL);

	srq = pvrdma_obj_create(dev, PVRDMA_SRQ, sizeof(*srq), pd->obj.ctx, 0, dev->caps.max_srq);
	if (IS_ERR(srq))
		return PTR_ERR(srq);
	err = pvrdma_srq_queue_create(dev, srq, pd, cmd);
	if (err) {
		pvrdma_srq_free(dev, srq);
		return err;
	}
	pd->obj.users++;

	pvrdma_lock(dev);
	pvrdma_obj_publish(dev, PVRDMA_SRQ, &srq->obj);
	pvrdma_poll_add(&srq->wq);
	srq->wq.running = true;
	pvrdma_unlock(dev);
	resp->handle = srq->obj.handle;
	return 0;
}

int pvrdma_cmd_modify_srq(struct pvrdma_dev *dev, const struct pvrdma_request *req,
			  struct pvrdma_response *resp)
{
	struct pvrdma_srq *srq = pvrdma_obj_find(dev, PVRDMA_SRQ, req->modify_srq.handle, NULL);

	if (!srq)
		return -ENOENT;
	if (req->modify_srq.mask != IB_SRQ_LIMIT || req->modify_srq.attr.srq_limit > srq->wq.depth)
		return pvrdma_refuse(&dev->obs, bad_value, -EINVAL);

	/* The host compares the limit with the receives that it has. */
	pvrdma_lock(dev);
	pvrdma_wq_observe(&srq->wq);
	pvrdma_pass(dev);
	pvrdma_unlock(dev);
	return pvrdma_hsrq_set_limit(&srq->hsrq, req->modify_srq.attr.srq_limit);
}

int pvrdma_cmd_query_srq(struct pvrdma_dev *dev, const struct pvrdma_request *req,
			 struct pvrdma_response *resp)
{
	struct pvrdma_srq *srq = pvrdma_obj_find(dev, PVRDMA_SRQ, req->handle, NULL);

	if (!srq)
		return -ENOENT;
	resp->srq_attr.max_wr = srq->wq.depth;
	resp->srq_attr.max_sge = srq->wq.max_sge;
	return pvrdma_hsrq_get_limit(&srq->hsrq, &resp->srq_attr.srq_limit);
}

void pvrdma_srq_destroy(struct pvrdma_dev *dev, struct pvrdma_obj *obj)
{
	struct pvrdma_srq *srq = container_of(obj, struct pvrdma_srq, obj);

	/* With no QP left on it, the host touches none of its buffers. */
	pvrdma_lock(dev);
	pvrdma_obj_unpublish(dev, PVRDMA_SRQ, obj);
	pvrdma_hcq_detach(&srq->hsrq.hcq);
	pvrdma_wq_retire_all(&srq->wq);
	pvrdma_wq_reset(&srq->wq);
	pvrdma_poll_remove(&srq->wq);
	pvrdma_unlock(dev);

	pvrdma_hsrq_destroy(&srq->hsrq);
	srq->wq.pd->obj.users--;
	pvrdma_srq_free(dev, srq);
}
