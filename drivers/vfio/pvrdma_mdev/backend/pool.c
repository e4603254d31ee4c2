// SPDX-License-Identifier: GPL-2.0
/*
 * Sharing the host device's QPs, CQs, MRs, PDs, SRQs and address handles among guests.
 *
 * A guest's limits say what it may ask for, and the limits of all guests together can exceed
 * the device. So each guest also has a quota: it gets another object only while it has fewer
 * than remain free, which always leaves some for a later guest. An administrator who sets a
 * limit lifts the quota for that kind of object. No guest gets the last sixteenth of a pool,
 * which is kept for the host. The module's own objects count against the guest that they serve.
 */
#include "backend/private.h"

static u32 pvrdma_pool_size(const struct pvrdma_port *port, enum pvrdma_resource kind)
{
	const struct ib_device_attr *attrs = &port->attrs;
	const u32 sizes[PVRDMA_NUM_POOLS] = {
		[PVRDMA_RES_QP] = attrs->max_qp, [PVRDMA_RES_SRQ] = attrs->max_srq,
		[PVRDMA_RES_CQ] = attrs->max_cq, [PVRDMA_RES_MR] = attrs->max_mr,
		[PVRDMA_RES_AH] = attrs->max_ah, [PVRDMA_RES_PD] = attrs->max_pd,
	};

	return sizes[kind] - sizes[kind] / 16;
}

/* Returns whether the guest may have one more object, which then counts until pvrdma_pool_put(). */
bool pvrdma_pool_try(struct pvrdma_host *host, enum pvrdma_resource kind)
{
	struct pvrdma_port *port = host->port;
	bool granted;
	s64 free;

	spin_lock(&port->pool_lock);
	free = (s64)pvrdma_pool_size(port, kind) - port->taken[kind];
	granted = free > (READ_ONCE(host->entitled) & BIT(kind) ? 0 : host->taken[kind]);
	port->taken[kind] += granted;
	host->taken[kind] += granted;
	spin_unlock(&port->pool_lock);
	return granted;
}

/* Adds @n to the guest's count of objects without checking its quota. */
void pvrdma_pool_add(struct pvrdma_host *host, enum pvrdma_resource kind, int n)
{
	spin_lock(&host->port->pool_lock);
	host->port->taken[kind] += n;
	host->taken[kind] += n;
	spin_unlock(&host->port->pool_lock);
}

void pvrdma_pool_put(struct pvrdma_host *host, enum pvrdma_resource kind)
{
	pvrdma_pool_add(host, kind, -1);
}

/* Acts as pvrdma_pool_try(), but logs a refusal. Returns NULL on success, or an error pointer. */
void *pvrdma_pool_take(struct pvrdma_host *host, enum pvrdma_resource kind)
{
	static const char * const names[PVRDMA_NUM_POOLS] = {
		[PVRDMA_RES_QP] = "QPs", [PVRDMA_RES_SRQ] = "SRQs",
		[PVRDMA_RES_CQ] = "CQs", [PVRDMA_RES_MR] = "MRs",
		[PVRDMA_RES_AH] = "address handles", [PVRDMA_RES_PD] = "PDs",
	};

	if (pvrdma_pool_try(host, kind))
		return NULL;
	pvrdma_log(host->obs,
		   "the guest has its quota of the %s of %s; set its limit to give it more, if any are left\n",
		   names[kind], dev_name(&host->port->ibdev->dev));
	return pvrdma_refuse(host->obs, over_limit, ERR_PTR(-EDQUOT));
}

/*
 * Returns @object, which the driver has created after pvrdma_pool_take(). If @object is an
 * error pointer, the count that was taken is given back.
 */
void *pvrdma_pool_fill(struct pvrdma_host *host, enum pvrdma_resource kind, void *object)
{
	if (IS_ERR(object))
		pvrdma_pool_put(host, kind);
	return object;
}
