// SPDX-License-Identifier: GPL-2.0
/*
 * Shared receive queues. The receives of all QPs on an SRQ complete in the SRQ's own host CQ.
 * Each completion then goes to the guest CQ of the QP that consumed the receive.
 *
 * For RC QPs the host's SRQ holds the guest's receives, but for UD QPs it holds the module's own
 * buffers. An SRQ therefore serves only the type of its first QP, and its ring is not read until
 * that QP exists. This also keeps the module from reading the freed ring of an SRQ whose
 * creation the guest has abandoned.
 */
#include "control/private.h"

static void pvrdma_srq_free(struct pvrdma_dev *dev, struct pvrdma_srq *srq)
{
	pvrdma_wq_destroy(&srq->wq);
	pvrdma_pins_release(srq->pins);
	pvrdma_obj_free(&dev->dp, PVRDMA_SRQ, &srq->obj);
}

static int pvrdma_srq_queue_create(struct pvrdma_dev *dev, struct pvrdma_srq *srq,
				   const struct pvrdma_cmd_create_srq *cmd,
				   const struct pvrdma_origin *from)
{
	u32 stride = pvrdma_wqe_stride(PVRDMA_OBJECT_SRQ, cmd->attr.max_sge);
	struct pvrdma_wq *wq = &srq->wq;
	int err;

	wq->dp = &dev->dp;
	wq->kind = PVRDMA_OBJECT_SRQ;
	wq->type = pvrdma_wq_type(wq->kind, srq->type);
	wq->handle = srq->obj.handle;
	wq->depth = cmd->attr.max_wr;
	wq->max_sge = cmd->attr.max_sge;
	wq->host_max_sge = max(wq->max_sge, 1U);
	srq->pins = pvrdma_ring_pin(dev, srq->obj.ctx, cmd->pdir, cmd->npages,
				    1 + pvrdma_ring_pages(wq->depth, stride), PVRDMA_OBJECT_SRQ,
				    from);
	if (IS_ERR(srq->pins))
		return PTR_ERR(srq->pins);

	srq->hq = pvrdma_hq_create_srq(wq->pd->hpd, wq->depth, wq->host_max_sge, srq->type);
	if (IS_ERR(srq->hq))
		return PTR_ERR(srq->hq);
	srq->hq->owner = srq;
	err = pvrdma_wq_create(wq, srq->pins, 1, wq->depth);
	if (err)
		srq->hq->ops->destroy(srq->hq);
	return err;
}

/* Creates an SRQ. The limit in the command is ignored, as the verbs specify for a new SRQ. */
struct pvrdma_srq *pvrdma_srq_create(struct pvrdma_dev *dev,
				     const struct pvrdma_cmd_create_srq *cmd,
				     const struct pvrdma_origin *from)
{
	struct pvrdma_datapath *dp = &dev->dp;
	struct pvrdma_pd *pd = pvrdma_obj_find(dp, PVRDMA_PD, cmd->pd, NULL);
	struct pvrdma_srq *srq;
	int err;

	if (!pd)
		return ERR_PTR(-ENOENT);
	if (cmd->type != IB_SRQT_BASIC || !is_power_of_2(cmd->attr.max_wr) ||
	    cmd->attr.max_wr > dp->caps.max_srq_wr || cmd->attr.max_sge > dp->caps.max_srq_sge)
		return pvrdma_refuse(&dp->obs, bad_value, ERR_PTR(-EINVAL));

	srq = pvrdma_obj_create(dev, PVRDMA_SRQ, sizeof(*srq), pd->obj.ctx, 0, dp->caps.max_srq,
				from);
	if (IS_ERR(srq))
		return srq;
	srq->wq.pd = pd;
	srq->type = IB_QPT_RC;
	err = pvrdma_srq_queue_create(dev, srq, cmd, from);
	if (err) {
		pvrdma_srq_free(dev, srq);
		return ERR_PTR(err);
	}
	pd->obj.users++;

	pvrdma_lanes_lock(dp);
	pvrdma_srq_join(dp, srq);
	pvrdma_obj_publish(dev, PVRDMA_SRQ, &srq->obj);
	pvrdma_lanes_unlock(dp);
	return srq;
}

int pvrdma_cmd_create_srq(struct pvrdma_dev *dev, const struct pvrdma_request *req,
			  struct pvrdma_response *resp)
{
	struct pvrdma_srq *srq = pvrdma_srq_create(dev, &req->create_srq, NULL);

	if (IS_ERR(srq))
		return PTR_ERR(srq);
	resp->handle = srq->obj.handle;
	return 0;
}

/* Replaces the host's SRQ, which is still empty, with one for QPs of @type. */
static int pvrdma_srq_retype(struct pvrdma_srq *srq, enum ib_qp_type type)
{
	struct pvrdma_lane *lane = pvrdma_obj_lane(&srq->obj);
	struct pvrdma_wq *wq = &srq->wq;
	struct pvrdma_hq *hq;

	hq = pvrdma_hq_create_srq(wq->pd->hpd, wq->depth, wq->host_max_sge, type);
	if (IS_ERR(hq))
		return PTR_ERR(hq);
	hq->owner = srq;
	pvrdma_lane_lock(lane);
	swap(srq->hq, hq);
	pvrdma_hq_move(hq, NULL);
	pvrdma_hq_move(srq->hq, &lane->group);
	pvrdma_lane_unlock(lane);
	hq->ops->destroy(hq);
	srq->type = type;
	return 0;
}

/* Makes an SRQ ready for a QP that is about to be created, or refuses that QP. */
int pvrdma_srq_admit(struct pvrdma_srq *srq, enum ib_qp_type type)
{
	struct pvrdma_obs *obs = &srq->wq.dp->obs;

	if (srq->type == type)
		return 0;
	if (!pvrdma_wq_is_started(&srq->wq))
		return pvrdma_srq_retype(srq, type);
	pvrdma_log(obs, "an SRQ cannot serve both RC and UD QPs; give each type its own\n");
	return pvrdma_refuse(obs, bad_value, -EOPNOTSUPP);
}

/* Begins to read an SRQ's ring, once the SRQ has a QP. */
void pvrdma_srq_start(struct pvrdma_srq *srq)
{
	struct pvrdma_lane *lane = pvrdma_obj_lane(&srq->obj);

	if (pvrdma_wq_is_started(&srq->wq))
		return;
	pvrdma_lane_lock(lane);
	srq->wq.state = srq->starts_broken ? PVRDMA_WQ_BROKEN : PVRDMA_WQ_RUNNING;
	pvrdma_lane_unlock(lane);
	pvrdma_wq_catch_up(&srq->wq);
}

int pvrdma_cmd_modify_srq(struct pvrdma_dev *dev, const struct pvrdma_request *req,
			  struct pvrdma_response *resp)
{
	struct pvrdma_srq *srq = pvrdma_obj_find(&dev->dp, PVRDMA_SRQ, req->handle, NULL);

	if (!srq)
		return -ENOENT;
	if (req->modify_srq.mask != IB_SRQ_LIMIT || req->modify_srq.attr.srq_limit > srq->wq.depth)
		return pvrdma_refuse(&dev->dp.obs, bad_value, -EINVAL);

	/* Messages that have arrived already must not raise the new event. */
	pvrdma_wq_catch_up(&srq->wq);
	pvrdma_lane_lock(pvrdma_obj_lane(&srq->obj));
	WRITE_ONCE(srq->limit, req->modify_srq.attr.srq_limit);
	pvrdma_lane_unlock(pvrdma_obj_lane(&srq->obj));
	return 0;
}

int pvrdma_cmd_query_srq(struct pvrdma_dev *dev, const struct pvrdma_request *req,
			 struct pvrdma_response *resp)
{
	struct pvrdma_srq *srq = pvrdma_obj_find(&dev->dp, PVRDMA_SRQ, req->handle, NULL);

	if (!srq)
		return -ENOENT;
	resp->srq_attr.max_wr = srq->wq.depth;
	resp->srq_attr.max_sge = srq->wq.max_sge;
	resp->srq_attr.srq_limit = READ_ONCE(srq->limit);
	return 0;
}

void pvrdma_srq_destroy(struct pvrdma_dev *dev, struct pvrdma_obj *obj)
{
	struct pvrdma_srq *srq = container_of(obj, struct pvrdma_srq, obj);

	pvrdma_srq_detach(srq);
	pvrdma_lanes_lock(&dev->dp);
	pvrdma_obj_unpublish(dev, PVRDMA_SRQ, obj);
	pvrdma_srq_leave(srq);
	pvrdma_lanes_unlock(&dev->dp);
	srq->wq.pd->obj.users--;
	pvrdma_srq_free(dev, srq);
}
