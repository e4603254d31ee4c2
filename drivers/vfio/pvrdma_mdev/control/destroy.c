// SPDX-License-Identifier: GPL-2.0
/*
 * Destroying one object, the objects of a context, or all objects of a device.
 */
#include "control/private.h"

static void (* const pvrdma_destructors[PVRDMA_NUM_TYPES])(struct pvrdma_dev *dev,
							   struct pvrdma_obj *obj) = {
	[PVRDMA_PD]	= pvrdma_pd_destroy,
	[PVRDMA_CQ]	= pvrdma_cq_destroy,
	[PVRDMA_QP]	= pvrdma_qp_destroy,
	[PVRDMA_SRQ]	= pvrdma_srq_destroy,
	[PVRDMA_MR]	= pvrdma_mr_destroy,
	[PVRDMA_UC]	= pvrdma_ctx_destroy,
};

int pvrdma_obj_destroy(struct pvrdma_dev *dev, enum pvrdma_type type, u32 handle)
{
	struct pvrdma_obj *obj = pvrdma_obj_find(&dev->dp, type, handle, NULL);

	if (!obj)
		return -ENOENT;
	if (obj->users)
		return pvrdma_refuse(&dev->dp.obs, bad_busy, -EBUSY);
	/* Requests that polling has not found yet must run while the object still exists. */
	if (type == PVRDMA_QP)
		pvrdma_wq_catch_up(&container_of(obj, struct pvrdma_qp, obj)->sq);
	else if (type == PVRDMA_MR)
		pvrdma_ctx_catch_up(&dev->dp, obj->ctx);
	pvrdma_destructors[type](dev, obj);
	return 0;
}

/*
 * Moves the QPs of @ctx, or of every context if @ctx is NULL, to ERR. QP1 is left alone. A NIC
 * then drains the QPs together, so stopping them takes one wait rather than one for each. If
 * @mute is set, the guest gets no more CQEs for them.
 */
void pvrdma_qps_fail(struct pvrdma_dev *dev, struct pvrdma_ctx *ctx, bool mute)
{
	struct pvrdma_qp *qp;
	unsigned long handle;

	xa_for_each(pvrdma_objects(dev, PVRDMA_QP), handle, qp) {
		if (qp == dev->gsi || (ctx && qp->obj.ctx != ctx))
			continue;
		pvrdma_lane_lock(pvrdma_obj_lane(&qp->obj));
		if (mute)
			pvrdma_qp_mute(qp);
		pvrdma_qp_apply(qp, PVRDMA_CAUSE_TO_ERR);
		pvrdma_lane_unlock(pvrdma_obj_lane(&qp->obj));
		cond_resched();
	}
}

/*
 * Destroys every object of @ctx, or of the device if @ctx is NULL. An object is destroyed before
 * the objects that it uses.
 */
void pvrdma_objs_destroy(struct pvrdma_dev *dev, struct pvrdma_ctx *ctx)
{
	static const enum pvrdma_type order[] = {
		PVRDMA_QP, PVRDMA_SRQ, PVRDMA_MR, PVRDMA_CQ, PVRDMA_PD, PVRDMA_UC,
	};
	struct pvrdma_obj *obj;
	unsigned long handle;
	int i;

	if (!ctx || ctx->obj.users)
		pvrdma_qps_fail(dev, ctx, true);
	for (i = 0; i < ARRAY_SIZE(order) && (!ctx || ctx->obj.users); i++) {
		xa_for_each(pvrdma_objects(dev, order[i]), handle, obj) {
			if (!ctx || obj->ctx == ctx)
				pvrdma_destructors[order[i]](dev, obj);
			cond_resched();
		}
		if (!ctx)
			dev->dp.tables[order[i]].next = 0;
	}
}

/*
 * A signal can make the guest forget an object that the device has created. Destroying a context
 * therefore also destroys such objects, and the PDs and CQs that they kept busy.
 */
int pvrdma_cmd_destroy_uc(struct pvrdma_dev *dev, const struct pvrdma_request *req,
			  struct pvrdma_response *resp)
{
	struct pvrdma_ctx *ctx = pvrdma_obj_find(&dev->dp, PVRDMA_UC, req->handle, NULL);

	if (!ctx)
		return -ENOENT;
	pvrdma_objs_destroy(dev, ctx);
	pvrdma_ctx_destroy(dev, &ctx->obj);
	return 0;
}
