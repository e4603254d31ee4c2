// SPDX-License-Identifier: GPL-2.0
/*
 * The tables that turn a guest's handles into objects: one for each type, per
 * device, and no larger than the type's limit.
 */
#include "datapath/internal.h"

static void (* const pvrdma_destructors[PVRDMA_NUM_TYPES])(struct pvrdma_dev *dev,
							   struct pvrdma_obj *obj) = {
	[PVRDMA_PD]	= pvrdma_pd_destroy,
	[PVRDMA_CQ]	= pvrdma_cq_destroy,
	[PVRDMA_QP]	= pvrdma_qp_destroy,
	[PVRDMA_SRQ]	= pvrdma_srq_destroy,
	[PVRDMA_MR]	= pvrdma_mr_destroy,
	[PVRDMA_UC]	= pvrdma_ctx_destroy,
};

static void pvrdma_obj_count(struct pvrdma_dev *dev, enum pvrdma_type type, s64 n)
{
	switch (type) {
	case PVRDMA_PD:
		pvrdma_add(&dev->obs, pd_used, n);
		break;
	case PVRDMA_CQ:
		pvrdma_add(&dev->obs, cq_used, n);
		break;
	case PVRDMA_QP:
		pvrdma_add(&dev->obs, qp_used, n);
		break;
	case PVRDMA_SRQ:
		pvrdma_add(&dev->obs, srq_used, n);
		break;
	case PVRDMA_MR:
		pvrdma_add(&dev->obs, mr_used, n);
		break;
	default:
		pvrdma_add(&dev->obs, uc_used, n);
	}
}

/**
 * pvrdma_obj_create() - allocate a zeroed object and reserve its handle
 * @dev: the device
 * @type: its type
 * @size: its size; it begins with a struct pvrdma_obj
 * @ctx: the context that it belongs to
 * @first: the lowest handle that it may have
 * @end: one more than the highest
 *
 * Handles are reused as late as possible: events that name an old one may
 * still be on their way to the guest.
 *
 * Return: the object, or an error pointer.
 */
void *pvrdma_obj_create(struct pvrdma_dev *dev, enum pvrdma_type type, size_t size,
			struct pvrdma_ctx *ctx, u32 first, u32 end)
{
	struct pvrdma_table *table = &dev->tables[type];
	struct pvrdma_obj *obj;
	int err = -EBUSY;
	u32 handle;

	lockdep_assert_held(&dev->cmd_lock);
	if (first < end)
		err = xa_alloc_cyclic(&table->objects, &handle, NULL,
				      XA_LIMIT(first, end - 1), &table->next,
				      GFP_KERNEL_ACCOUNT);
	if (err == -EBUSY)
		return pvrdma_refuse(&dev->obs, over_limit, ERR_PTR(-EDQUOT));
	if (err < 0)
		return ERR_PTR(err);

	obj = kzalloc(size, GFP_KERNEL_ACCOUNT);
	err = obj ? pvrdma_host_charge(&dev->host, &obj->cgroup, type == PVRDMA_UC) : -ENOMEM;
	if (err) {
		kfree(obj);
		xa_erase(&table->objects, handle);
		return ERR_PTR(err);
	}
	obj->handle = handle;
	obj->ctx = ctx;
	pvrdma_obj_count(dev, type, 1);
	return obj;
}

void pvrdma_obj_publish(struct pvrdma_dev *dev, enum pvrdma_type type, struct pvrdma_obj *obj)
{
	lockdep_assert_held(&dev->cmd_lock);
	lockdep_assert_held(&dev->lock);
	/* The slot is reserved, so this allocates nothing. */
	xa_store(&dev->tables[type].objects, obj->handle, obj, GFP_NOWAIT);
	if (obj->ctx)
		obj->ctx->obj.users++;
}

/* The handle stays reserved, and counts against the limit, until the free. */
void pvrdma_obj_unpublish(struct pvrdma_dev *dev, enum pvrdma_type type,
			  struct pvrdma_obj *obj)
{
	lockdep_assert_held(&dev->cmd_lock);
	lockdep_assert_held(&dev->lock);
	xa_store(&dev->tables[type].objects, obj->handle, NULL, GFP_NOWAIT);
	if (obj->ctx)
		obj->ctx->obj.users--;
}

void pvrdma_obj_free(struct pvrdma_dev *dev, enum pvrdma_type type, struct pvrdma_obj *obj)
{
	xa_erase(&dev->tables[type].objects, obj->handle);
	pvrdma_host_uncharge(&dev->host, obj->cgroup, type == PVRDMA_UC);
	pvrdma_obj_count(dev, type, -1);
	kfree(obj);
}

/* With a @ctx, the objects of other contexts are as unknown as any. */
void *pvrdma_obj_find(struct pvrdma_dev *dev, enum pvrdma_type type, u32 handle,
		      const struct pvrdma_ctx *ctx)
{
	struct pvrdma_obj *obj = xa_load(&dev->tables[type].objects, handle);

	if (obj && (!ctx || obj->ctx == ctx))
		return obj;
	return pvrdma_refuse(&dev->obs, bad_handle, NULL);
}

int pvrdma_obj_destroy(struct pvrdma_dev *dev, enum pvrdma_type type, u32 handle)
{
	struct pvrdma_obj *obj = pvrdma_obj_find(dev, type, handle, NULL);

	if (!obj)
		return -ENOENT;
	if (obj->users)
		return pvrdma_refuse(&dev->obs, bad_busy, -EBUSY);
	pvrdma_destructors[type](dev, obj);
	return 0;
}

/* Destroys all that @ctx holds, or with NULL every object, users first. */
void pvrdma_objs_destroy(struct pvrdma_dev *dev, struct pvrdma_ctx *ctx)
{
	static const enum pvrdma_type order[] = {
		PVRDMA_QP, PVRDMA_SRQ, PVRDMA_MR, PVRDMA_CQ, PVRDMA_PD, PVRDMA_UC,
	};
	struct pvrdma_obj *obj;
	unsigned long handle;
	int i;

	for (i = 0; i < ARRAY_SIZE(order) && (!ctx || ctx->obj.users); i++) {
		xa_for_each(&dev->tables[order[i]].objects, handle, obj) {
			if (!ctx || obj->ctx == ctx)
				pvrdma_destructors[order[i]](dev, obj);
			cond_resched();
		}
		if (!ctx)
			dev->tables[order[i]].next = 0;
	}
}
