// SPDX-License-Identifier: GPL-2.0
/*
 * Creating and destroying CQs. A guest's CQ is only a ring, and has no host object.
 */
#include "control/private.h"

struct pvrdma_cq *pvrdma_cq_create(struct pvrdma_dev *dev, const struct pvrdma_cmd_create_cq *cmd,
				   const struct pvrdma_origin *from)
{
	struct pvrdma_datapath *dp = &dev->dp;
	struct pvrdma_ctx *ctx = pvrdma_ctx_find(dp, cmd->ctx);
	u32 stride = sizeof(struct pvrdma_cqe);
	struct pvrdma_pins *pins;
	struct pvrdma_cq *cq;

	if (!ctx)
		return ERR_PTR(-ENOENT);
	if (!is_power_of_2(cmd->cqe) || cmd->cqe > dp->caps.max_cqe)
		return pvrdma_refuse(&dp->obs, bad_value, ERR_PTR(-EINVAL));

	cq = pvrdma_obj_create(dev, PVRDMA_CQ, sizeof(*cq), ctx, 0, dp->caps.max_cq, from);
	if (IS_ERR(cq))
		return cq;
	pins = pvrdma_ring_pin(dev, ctx, cmd->pdir, cmd->npages,
			       1 + pvrdma_ring_pages(cmd->cqe, stride), PVRDMA_OBJECT_CQ, from);
	if (IS_ERR(pins)) {
		pvrdma_obj_free(dp, PVRDMA_CQ, &cq->obj);
		return ERR_CAST(pins);
	}
	cq->pins = pins;
	cq->notify.kernel = pvrdma_ctx_is_kernel(ctx);
	cq->notify.known = !cq->notify.kernel;
	pvrdma_ring_init(&cq->ring, pins, PVRDMA_STATE_RX, 1, cmd->cqe, stride);
	INIT_LIST_HEAD(&cq->backlog);
	INIT_LIST_HEAD(&cq->watched);

	pvrdma_lanes_lock(dp);
	pvrdma_cq_join(dp, cq);
	pvrdma_obj_publish(dev, PVRDMA_CQ, &cq->obj);
	pvrdma_lanes_unlock(dp);
	return cq;
}

int pvrdma_cmd_create_cq(struct pvrdma_dev *dev, const struct pvrdma_request *req,
			 struct pvrdma_response *resp)
{
	struct pvrdma_cq *cq = pvrdma_cq_create(dev, &req->create_cq, NULL);

	if (IS_ERR(cq))
		return PTR_ERR(cq);
	resp->cq.handle = cq->obj.handle;
	resp->cq.cqe = cq->ring.size;
	return 0;
}

void pvrdma_cq_destroy(struct pvrdma_dev *dev, struct pvrdma_obj *obj)
{
	struct pvrdma_cq *cq = container_of(obj, struct pvrdma_cq, obj);

	pvrdma_lanes_lock(&dev->dp);
	pvrdma_obj_unpublish(dev, PVRDMA_CQ, obj);
	pvrdma_cq_leave(cq);
	pvrdma_lanes_unlock(&dev->dp);
	pvrdma_pins_release(cq->pins);
	pvrdma_obj_free(&dev->dp, PVRDMA_CQ, obj);
}
