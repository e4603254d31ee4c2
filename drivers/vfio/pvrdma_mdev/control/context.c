// SPDX-License-Identifier: GPL-2.0
/*
 * User contexts and protection domains. Each guest PD has a host PD of its own, because only a
 * host PD can confine the keys that a peer presents.
 */
#include "control/private.h"

struct pvrdma_ctx *pvrdma_ctx_create(struct pvrdma_dev *dev, u64 page)
{
	struct pvrdma_datapath *dp = &dev->dp;
	struct pvrdma_ctx *ctx;
	u32 i;

	if (!page || page >= PVRDMA_MAX_UAR)
		return pvrdma_refuse(&dp->obs, bad_value, ERR_PTR(-EINVAL));
	if (xa_load(pvrdma_objects(dev, PVRDMA_UC), page))
		return pvrdma_refuse(&dp->obs, bad_busy, ERR_PTR(-EBUSY));
	ctx = pvrdma_obj_create(dev, PVRDMA_UC, struct_size(ctx, lanes, dp->nr_lanes), NULL,
				page, page + 1, NULL);
	if (IS_ERR(ctx))
		return ctx;
	pvrdma_ctx_init(dp, ctx);

	pvrdma_lanes_lock(dp);
	ctx->inlines = dp->missed_inline;
	pvrdma_obj_publish(dev, PVRDMA_UC, &ctx->obj);
	pvrdma_poll_attach(dp, ctx);
	for (i = 0; i < dp->nr_lanes; i++)
		pvrdma_poll_set_last_vcpu(&dp->lanes[i], current);
	pvrdma_lanes_unlock(dp);
	return ctx;
}

int pvrdma_cmd_create_uc(struct pvrdma_dev *dev, const struct pvrdma_request *req,
			 struct pvrdma_response *resp)
{
	struct pvrdma_ctx *ctx = pvrdma_ctx_create(dev, req->uar_pfn - dev->uar_pfn);

	if (IS_ERR(ctx))
		return PTR_ERR(ctx);
	pvrdma_caps_widen(dev);
	resp->handle = ctx->obj.handle;
	return 0;
}

void pvrdma_ctx_destroy(struct pvrdma_dev *dev, struct pvrdma_obj *obj)
{
	pvrdma_lanes_lock(&dev->dp);
	pvrdma_poll_detach(&dev->dp, container_of(obj, struct pvrdma_ctx, obj));
	pvrdma_obj_unpublish(dev, PVRDMA_UC, obj);
	pvrdma_lanes_unlock(&dev->dp);
	pvrdma_obj_free(&dev->dp, PVRDMA_UC, obj);
}

struct pvrdma_pd *pvrdma_pd_create(struct pvrdma_dev *dev, u32 ctx_handle,
				   const struct pvrdma_origin *from)
{
	struct pvrdma_ctx *ctx = pvrdma_ctx_find(&dev->dp, ctx_handle);
	struct pvrdma_hpd *hpd;
	struct pvrdma_pd *pd;

	if (!ctx)
		return ERR_PTR(-ENOENT);
	pd = pvrdma_obj_create(dev, PVRDMA_PD, sizeof(*pd), ctx, 0, dev->dp.caps.max_pd, from);
	if (IS_ERR(pd))
		return pd;
	hpd = pvrdma_hpd_create(&dev->dp.host);
	if (IS_ERR(hpd)) {
		pvrdma_obj_free(&dev->dp, PVRDMA_PD, &pd->obj);
		return ERR_CAST(hpd);
	}
	pd->hpd = hpd;

	pvrdma_lanes_lock(&dev->dp);
	pvrdma_obj_publish(dev, PVRDMA_PD, &pd->obj);
	pvrdma_lanes_unlock(&dev->dp);
	return pd;
}

int pvrdma_cmd_create_pd(struct pvrdma_dev *dev, const struct pvrdma_request *req,
			 struct pvrdma_response *resp)
{
	struct pvrdma_pd *pd = pvrdma_pd_create(dev, req->handle, NULL);

	if (IS_ERR(pd))
		return PTR_ERR(pd);
	resp->handle = pd->obj.handle;
	return 0;
}

void pvrdma_pd_destroy(struct pvrdma_dev *dev, struct pvrdma_obj *obj)
{
	struct pvrdma_pd *pd = container_of(obj, struct pvrdma_pd, obj);

	pvrdma_lanes_lock(&dev->dp);
	pvrdma_obj_unpublish(dev, PVRDMA_PD, obj);
	pvrdma_lanes_unlock(&dev->dp);
	if (pd->hpd)
		pvrdma_hpd_destroy(pd->hpd);
	pvrdma_obj_free(&dev->dp, PVRDMA_PD, obj);
}
