// SPDX-License-Identifier: GPL-2.0
/*
 * Translating a guest's handles, keys and access flags. A device has one table for each type of
 * object, and a table is no larger than the limit for its type.
 */
#include "datapath/private.h"

#define PVRDMA_ACCESS_FLAGS	(IB_ACCESS_LOCAL_WRITE | IB_ACCESS_REMOTE_WRITE | \
				 IB_ACCESS_REMOTE_READ | IB_ACCESS_REMOTE_ATOMIC)
/* These flags are hints, or allow the binding of memory windows, which the device lacks. */
#define PVRDMA_ACCESS_IGNORED	(IB_ACCESS_MW_BIND | IB_ACCESS_HUGETLB | IB_ACCESS_OPTIONAL)

/**
 * pvrdma_obj_find() - look a handle up, and count a bad one
 * @dp: the device
 * @type: the object's type
 * @handle: the guest's handle, not yet checked
 * @ctx: if set, an object of another context is treated as a bad handle
 *
 * Context: under the command lock.
 * Return: the object, or NULL.
 */
void *pvrdma_obj_find(struct pvrdma_datapath *dp, enum pvrdma_type type, u32 handle,
		      const struct pvrdma_ctx *ctx)
{
	struct pvrdma_obj *obj = xa_load(&dp->tables[type].objects, handle);

	lockdep_assert_held(dp->cmd_lock);
	if (obj && (!ctx || obj->ctx == ctx))
		return obj;
	return pvrdma_refuse(&dp->obs, bad_handle, NULL);
}

/**
 * pvrdma_ctx_find() - as pvrdma_obj_find(), for a context; 0 is the guest's kernel
 * @dp: the device
 * @handle: the guest's handle, not yet checked
 *
 * Context: under the command lock.
 * Return: the context, or NULL.
 */
struct pvrdma_ctx *pvrdma_ctx_find(struct pvrdma_datapath *dp, u32 handle)
{
	lockdep_assert_held(dp->cmd_lock);
	return handle ? pvrdma_obj_find(dp, PVRDMA_UC, handle, NULL) : dp->kernel_ctx;
}

/* Finds the MR that has this key in the queue's PD. The key's low byte is ignored. */
struct pvrdma_mr *pvrdma_mr_find(struct pvrdma_wq *wq, u32 key)
{
	struct pvrdma_mr *mr = xa_load(&wq->dp->keys, key >> 8);

	return mr && mr->pd == wq->pd ? mr : NULL;
}

/**
 * pvrdma_obj_count() - adjust the counter of the objects of one type that are in use
 * @dp: the device
 * @type: the type
 * @n: the change, which may be negative
 *
 * Context: any.
 */
void pvrdma_obj_count(struct pvrdma_datapath *dp, enum pvrdma_type type, s64 n)
{
	switch (type) {
	case PVRDMA_PD:
		pvrdma_add(&dp->obs, pd_used, n);
		break;
	case PVRDMA_CQ:
		pvrdma_add(&dp->obs, cq_used, n);
		break;
	case PVRDMA_QP:
		pvrdma_add(&dp->obs, qp_used, n);
		break;
	case PVRDMA_SRQ:
		pvrdma_add(&dp->obs, srq_used, n);
		break;
	case PVRDMA_MR:
		pvrdma_add(&dp->obs, mr_used, n);
		break;
	default:
		pvrdma_add(&dp->obs, uc_used, n);
	}
}

/**
 * pvrdma_obj_free() - free an object that is in no table, and its handle
 * @dp: the device
 * @type: its type
 * @obj: the object
 *
 * Context: may sleep.
 */
void pvrdma_obj_free(struct pvrdma_datapath *dp, enum pvrdma_type type, struct pvrdma_obj *obj)
{
	xa_erase(&dp->tables[type].objects, obj->handle);
	pvrdma_host_uncharge(&dp->host, &obj->cgroup, type == PVRDMA_UC);
	pvrdma_obj_count(dp, type, -1);
	kfree(obj);
}

/**
 * pvrdma_access_check() - translate a guest's access flags
 * @dp: the device
 * @flags: the guest's flags, not yet checked
 * @of_mr: the flags are an MR's, so remote write and atomic access need local write access
 *
 * Context: under the command lock or a lane's.
 * Return: the host's flags, or -EINVAL.
 */
int pvrdma_access_check(struct pvrdma_datapath *dp, u32 flags, bool of_mr)
{
	pvrdma_assert_locked(dp);
	if ((flags & ~(PVRDMA_ACCESS_FLAGS | PVRDMA_ACCESS_IGNORED)) ||
	    (of_mr && (flags & (IB_ACCESS_REMOTE_WRITE | IB_ACCESS_REMOTE_ATOMIC)) &&
	     !(flags & IB_ACCESS_LOCAL_WRITE)))
		return pvrdma_refuse(&dp->obs, bad_value, -EINVAL);
	/* A NIC may fail a registration that asks for atomics where we offer none. */
	if (!dp->caps.atomic_ops)
		flags &= ~IB_ACCESS_REMOTE_ATOMIC;
	return flags & PVRDMA_ACCESS_FLAGS;
}
