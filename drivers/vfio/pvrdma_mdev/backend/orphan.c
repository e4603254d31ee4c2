// SPDX-License-Identifier: GPL-2.0
/*
 * Destroying the host's objects, and keeping the objects that its driver cannot destroy.
 *
 * A NIC whose firmware has failed a destroy may still use the object, and through it any page
 * that the mdev has mapped. The mdev has then leaked: it keeps those pages and mappings for
 * good, and stops serving its guest. The object becomes an orphan of the port, and the module
 * tries to destroy it again when the device is removed.
 */
#include <linux/module.h>

#include "backend/private.h"
#include "compat/tasklet.h"

struct pvrdma_orphan {
	struct list_head link;
	enum pvrdma_resource kind;
	void *object;
};

static int __pvrdma_res_destroy(struct pvrdma_port *port, enum pvrdma_resource kind, void *object)
{
	switch (kind) {
	case PVRDMA_RES_QP:
		return ib_destroy_qp(object);
	case PVRDMA_RES_SRQ:
		return ib_destroy_srq_user(object, NULL);
	case PVRDMA_RES_CQ:
		if (port->quirks.cq_tasklet)
			pvrdma_tasklets_flush();
		return ib_destroy_cq_user(object, NULL);
	case PVRDMA_RES_MR:
		return ib_dereg_mr(object);
	case PVRDMA_RES_AH:
		return rdma_destroy_ah_user(object, RDMA_DESTROY_AH_SLEEPABLE, NULL);
	case PVRDMA_RES_PD:
		if (atomic_read(&((struct ib_pd *)object)->usecnt))
			return -EBUSY;
		return ib_dealloc_pd_user(object, NULL);
	default:
		kfree(object);
		return 0;
	}
}

/*
 * Destroys an object. On failure the object becomes an orphan, and the mdev is marked as having
 * leaked. From then on memory (PVRDMA_RES_MEMORY) is kept as an orphan too, instead of being
 * freed.
 */
void pvrdma_res_destroy(struct pvrdma_host *host, enum pvrdma_resource kind, void *object)
{
	bool leaked = pvrdma_host_has_leaked(host);
	struct pvrdma_port *port = host->port;
	struct pvrdma_orphan *orphan;
	int err = -EBUSY;

	if (kind != PVRDMA_RES_MEMORY || !leaked)
		err = __pvrdma_res_destroy(port, kind, object);
	if (!err && kind < PVRDMA_NUM_POOLS)
		pvrdma_pool_put(host, kind);
	if (!err)
		return;

	orphan = kmalloc(sizeof(*orphan), GFP_KERNEL | __GFP_NOFAIL);
	orphan->kind = kind;
	orphan->object = object;
	mutex_lock(&port->orphan_lock);
	/* The driver can still call the handlers of an orphan. */
	if (list_empty(&port->orphans))
		__module_get(THIS_MODULE);
	list_add_tail(&orphan->link, &port->orphans);
	mutex_unlock(&port->orphan_lock);
	if (leaked)
		return;

	WRITE_ONCE(host->mem->abandoned, true);
	pr_err("pvrdma_mdev %s: %s failed to destroy an object (error %d); the device stops, and the guest's pages that it had are never freed\n",
	       host->obs->name, dev_name(&port->ibdev->dev), err);
	host->mem->wake(host->mem);
}

/*
 * Destroys the port's orphans, oldest first, so that each object goes before the objects that
 * it was built on. After a failure the remaining objects are left alone.
 */
void pvrdma_orphans_destroy(struct pvrdma_port *port)
{
	struct pvrdma_orphan *orphan, *next;
	int err = 0;

	if (list_empty(&port->orphans))
		return;
	list_for_each_entry_safe(orphan, next, &port->orphans, link) {
		err = err ?: __pvrdma_res_destroy(port, orphan->kind, orphan->object);
		kfree(orphan);
	}
	if (!err)
		module_put(THIS_MODULE);
}
