// SPDX-License-Identifier: GPL-2.0
/*
 * User contexts and protection domains. A guest PD is a host PD, since only
 * that confines the keys which a peer presents.
 */
#include "datapath/internal.h"

static void pvrdma_ctx_init(struct pvrdma_ctx *ctx)
{
	INIT_LIST_HEAD(&ctx->sqs.hot);
	INIT_LIST_HEAD(&ctx->sqs.cold);
	INIT_LIST_HEAD(&ctx->rqs.hot);
	INIT_LIST_HEAD(&ctx->rqs.cold);
	INIT_LIST_HEAD(&ctx->cqs);
	INIT_LIST_HEAD(&ctx->polled);
}

struct pvrdma_ctx *pvrdma_kernel_ctx_create(void)
{
	struct pvrdma_ctx *ctx = kzalloc(sizeof(*ctx), GFP_KERNEL_ACCOUNT);

	if (ctx)
		pvrdma_ctx_init(ctx);
	return ctx;
}

struct pvrdma_ctx *pvrdma_ctx_find(struct pvrdma_dev *dev, u32 handle)
{
	return handle ? pvrdma_obj_find(dev, PVRDMA_UC, handle, NULL) : dev->kernel_ctx;
}

int pvrdma_cmd_create_uc(struct pvrdma_dev *dev, const struct pvrdma_request *req,
			 struct pvrdma_response *resp)
{
	u64 page = req->uar_pfn - dev->uar_pfn;
	struct pvrdma_ctx *ctx;

	if (!page || page >= PVRDMA_MAX_UAR)
		return pvrdma_refuse(&dev->obs, bad_value, -EINVAL);
	if (xa_load(&dev->tables[PVRDMA_UC].objects, page))
		return pvrdma_refuse(&dev->obs, bad_busy, -EBUSY);
	ctx = pvrdma_obj_create(dev, PVRDMA_UC, sizeof(*ctx), NULL, page, page + 1);
	if (IS_ERR(ctx))
		return PTR_ERR(ctx);
	pvrdma_ctx_init(ctx);
	pvrdma_caps_widen(dev);

	pvrdma_lock(dev);
	pvrdma_obj_publish(dev, PVRDMA_UC, &ctx->obj);
	pvrdma_poll_attach(dev, ctx);
	pvrdma_poll_set_ringer(dev, current);
	pvrdma_unlock(dev);
	resp->handle = ctx->obj.handle;
	return 0;
}

void pvrdma_ctx_destroy(struct pvrdma_dev *dev, struct pvrdma_obj *obj)
{
	pvrdma_lock(dev);
	pvrdma_poll_detach(dev, container_of(obj, struct pvrdma_ctx, obj));
	pvrdma_obj_unpublish(dev, PVRDMA_UC, obj);
	pvrdma_unlock(dev);
	pvrdma_obj_free(dev, PVRDMA_UC, obj);
}

/*
 * A signal can make the guest forget an object whose creation succeeded. Such
 * orphans, and the PDs and CQs that they kept busy, end with their context.
 */
int pvrdma_cmd_destroy_uc(struct pvrdma_dev *dev, const struct pvrdma_request *req,
			  struct pvrdma_response *resp)
{
	struct pvrdma_ctx *ctx = pvrdma_obj_find(dev, PVRDMA_UC, req->handle, NULL);

	if (!ctx)
		return -ENOENT;
	pvrdma_objs_destroy(dev, ctx);
	pvrdma_ctx_destroy(dev, &ctx->obj);
	return 0;
}

int pvrdma_cmd_create_pd(struct pvrdma_dev *dev, const struct pvrdma_request *req,
			 struct pvrdma_response *resp)
{
	struct pvrdma_ctx *ctx = pvrdma_ctx_find(dev, req->handle);
	struct pvrdma_pd *pd;
	int err;

	if (!ctx)
		return -ENOENT;
	pd = pvrdma_obj_create(dev, PVRDMA_PD, sizeof(*pd), ctx, 0, dev->caps.max_pd);
	if (IS_ERR(pd))
		return PTR_ERR(pd);
	err = pvrdma_hpd_create(&pd->hpd, &dev->host);
	if (err) {
		pvrdma_obj_free(dev, PVRDMA_PD, &pd->obj);
		return err;
	}

	pvrdma_lock(dev);
	pvrdma_obj_publish(dev, PVRDMA_PD, &pd->obj);
	pvrdma_unlock(dev);
	resp->handle = pd->obj.handle;
	return 0;
}

void pvrdma_pd_destroy(struct pvrdma_dev *dev, struct pvrdma_obj *obj)
{
	struct pvrdma_pd *pd = container_of(obj, struct pvrdma_pd, obj);

	pvrdma_lock(dev);
	pvrdma_obj_unpublish(dev, PVRDMA_PD, obj);
	pvrdma_ahs_destroy(&dev->host, pd->hpd.pd);
	dev->retry = true;
	pvrdma_unlock(dev);
	pvrdma_hpd_destroy(&pd->hpd);
	pvrdma_obj_free(dev, PVRDMA_PD, obj);
}
