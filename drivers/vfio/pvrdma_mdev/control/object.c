// SPDX-License-Identifier: GPL-2.0
/*
 * The steps that creating any object takes: reserving a handle, charging the rdma cgroup, and
 * often pinning pages.
 */
#include "control/private.h"

/*
 * Reserves a handle. Handles are reused as late as possible, because events that name a
 * destroyed object may still be on their way to the guest.
 */
static int pvrdma_handle_reserve(struct pvrdma_table *table, u32 *handle, u32 first, u32 end,
				 const struct pvrdma_origin *from)
{
	if (first >= end)
		return -EBUSY;
	if (!from)
		return xa_alloc_cyclic(&table->objects, handle, NULL, XA_LIMIT(first, end - 1),
				       &table->next, GFP_KERNEL_ACCOUNT);
	*handle = from->handle;
	if (*handle < first || *handle >= end || xa_load(&table->objects, *handle))
		return -EINVAL;
	return xa_insert(&table->objects, *handle, NULL, GFP_KERNEL_ACCOUNT);
}

/*
 * Allocates a zeroed object of @ctx, which begins with a struct pvrdma_obj, and reserves a
 * handle for it in the range [@first, @end). Returns the object or an error pointer.
 */
void *pvrdma_obj_create(struct pvrdma_dev *dev, enum pvrdma_type type, size_t size,
			struct pvrdma_ctx *ctx, u32 first, u32 end,
			const struct pvrdma_origin *from)
{
	struct pvrdma_datapath *dp = &dev->dp;
	struct pvrdma_obj *obj;
	u32 handle;
	int err;

	lockdep_assert_held(&dev->cmd_lock);
	err = pvrdma_handle_reserve(&dp->tables[type], &handle, first, end, from);
	if (err == -EBUSY)
		return pvrdma_refuse(&dp->obs, over_limit, ERR_PTR(-EDQUOT));
	if (err < 0)
		return ERR_PTR(err);

	obj = kzalloc(size, GFP_KERNEL_ACCOUNT);
	err = obj ? pvrdma_host_charge(&dp->host, &obj->cgroup, type == PVRDMA_UC) : -ENOMEM;
	if (err) {
		kfree(obj);
		xa_erase(pvrdma_objects(dev, type), handle);
		return ERR_PTR(err);
	}
	obj->handle = handle;
	obj->ctx = ctx;
	pvrdma_obj_count(dp, type, 1);
	return obj;
}

/*
 * Pins an object's pages. User programs may not take the last part of the pin limit, which is
 * reserved for the guest's kernel. A loaded object may, because it fitted before it was saved.
 */
struct pvrdma_pins *pvrdma_obj_pin(struct pvrdma_dev *dev, struct pvrdma_ctx *ctx, u64 pdir,
				   u32 npages, enum pvrdma_object object,
				   const struct pvrdma_origin *from)
{
	struct pvrdma_page_list list = { .pdir = pdir };

	if (from) {
		list.runs = from->runs;
		list.nr_runs = from->nr_runs;
	} else if (ctx && !pvrdma_ctx_is_kernel(ctx)) {
		list.flags = PVRDMA_PIN_USER;
	}
	pvrdma_pages_make_room(&dev->dp.host, npages, list.flags);
	return pvrdma_pins_from_list(&dev->dp.mem, &list, npages, object);
}

/* Pins and maps the first @needed pages of the @offered ones. */
struct pvrdma_pins *pvrdma_ring_pin(struct pvrdma_dev *dev, struct pvrdma_ctx *ctx, u64 pdir,
				    u32 offered, u64 needed, enum pvrdma_object object,
				    const struct pvrdma_origin *from)
{
	if (from)
		offered = PVRDMA_PDIR_MAX_PAGES;
	if (offered < needed || offered > PVRDMA_PDIR_MAX_PAGES) {
		trace_pvrdma_err_chunk(dev->dp.obs.id, object, 0, offered);
		return pvrdma_refuse(&dev->dp.obs, bad_pages, ERR_PTR(-EINVAL));
	}
	return pvrdma_pins_vmap(pvrdma_obj_pin(dev, ctx, pdir, needed, object, from));
}

void pvrdma_obj_publish(struct pvrdma_dev *dev, enum pvrdma_type type, struct pvrdma_obj *obj)
{
	lockdep_assert_held(&dev->dp.lanes[0].lock);
	/* The slot is reserved, so this allocates nothing. */
	xa_store(pvrdma_objects(dev, type), obj->handle, obj, GFP_NOWAIT);
	if (obj->ctx)
		obj->ctx->obj.users++;
}

/*
 * Hides an object from lookups. Its handle stays reserved, and counts against the limit, until
 * pvrdma_obj_free().
 */
void pvrdma_obj_unpublish(struct pvrdma_dev *dev, enum pvrdma_type type, struct pvrdma_obj *obj)
{
	lockdep_assert_held(&dev->dp.lanes[0].lock);
	xa_store(pvrdma_objects(dev, type), obj->handle, NULL, GFP_NOWAIT);
	pvrdma_events_forget(&dev->dp, obj);
	if (obj->ctx)
		obj->ctx->obj.users--;
}
