// SPDX-License-Identifier: GPL-2.0
/*
 * State that the mdevs of a port share: which guest has claimed each address, and the rdma
 * cgroup's charge for a guest's objects.
 */
#include <linux/dma-mapping.h>
#include <rdma/ib_cache.h>

#include "backend/private.h"

bool pvrdma_port_is_active(struct pvrdma_port *port)
{
	enum ib_port_state state;

	return !ib_get_cached_port_state(port->ibdev, port->num, &state) &&
	       state == IB_PORT_ACTIVE;
}

/**
 * pvrdma_port_may_invalidate() - check a send with invalidate to a QP of this port
 * @port: the port
 * @qpn: the destination QP
 * @at_guest: whether the destination is a guest's address, where that QP could still be created
 * @key: the key to invalidate
 *
 * Soft-RoCE does not check the PD of a key that a peer invalidates, so the module does.
 *
 * Context: any.
 * Return: true if the key is in the QP's PD, or neither belongs to a guest.
 */
bool pvrdma_port_may_invalidate(struct pvrdma_port *port, u32 qpn, bool at_guest, u32 key)
{
	void *owner = xa_load(&port->qp_owner, qpn);
	struct pvrdma_hmr *hmr;
	bool same;

	rcu_read_lock();
	hmr = xa_load(&port->mrs, key >> 8);
	same = owner == (hmr ? hmr->hpd : NULL);
	rcu_read_unlock();
	return same && (owner || !at_guest);
}

struct pvrdma_host *__pvrdma_claim_owner(struct pvrdma_port *port, const union ib_gid *gid)
{
	struct pvrdma_claim *claim;

	lockdep_assert_held(&port->claim_lock);
	list_for_each_entry(claim, &port->claims, link)
		if (!memcmp(&claim->gid, gid, sizeof(*gid)))
			return claim->host;
	return NULL;
}

/**
 * pvrdma_claim_owner() - find which guest uses an address
 * @port: the port
 * @gid: the address
 *
 * Context: does not sleep.
 * Return: the guest's host, which may only be compared, or NULL.
 */
struct pvrdma_host *pvrdma_claim_owner(struct pvrdma_port *port, const union ib_gid *gid)
{
	struct pvrdma_host *owner;

	spin_lock(&port->claim_lock);
	owner = __pvrdma_claim_owner(port, gid);
	spin_unlock(&port->claim_lock);
	return owner;
}

/**
 * pvrdma_claim() - take an address, and the connection messages for it
 * @host: an open host
 * @claim: a claim with its address filled in; it may be held already
 *
 * Context: does not sleep.
 * Return: 0, or -EADDRINUSE if another guest has the address.
 */
int pvrdma_claim(struct pvrdma_host *host, struct pvrdma_claim *claim)
{
	struct pvrdma_port *port = host->port;
	struct pvrdma_host *owner;

	spin_lock(&port->claim_lock);
	owner = __pvrdma_claim_owner(port, &claim->gid);
	if (!claim->host && (!owner || owner == host)) {
		claim->host = host;
		list_add_tail(&claim->link, &port->claims);
	}
	spin_unlock(&port->claim_lock);
	return claim->host ? 0 : -EADDRINUSE;
}

/**
 * pvrdma_unclaim() - give an address up
 * @claim: a claim, which need not be held
 *
 * Context: does not sleep.
 */
void pvrdma_unclaim(struct pvrdma_claim *claim)
{
	struct pvrdma_host *host = claim->host;

	if (!host)
		return;
	spin_lock(&host->port->claim_lock);
	list_del(&claim->link);
	claim->host = NULL;
	spin_unlock(&host->port->claim_lock);
}

/**
 * pvrdma_host_charge() - charge the current thread's rdma cgroup
 * @host: an open host
 * @cgroup: receives the cgroup
 * @context: true to charge for a user context, false for an object
 *
 * Context: may sleep.
 * Return: 0 or -EDQUOT.
 */
int pvrdma_host_charge(struct pvrdma_host *host, struct rdma_cgroup **cgroup, bool context)
{
	if (pvrdma_rdmacg_charge(cgroup, host->port->ibdev, context))
		return pvrdma_refuse(host->obs, over_limit, -EDQUOT);
	return 0;
}

/**
 * pvrdma_host_uncharge() - undo pvrdma_host_charge(), unless that has been done
 * @host: the host
 * @cgroup: the pointer that pvrdma_host_charge() filled in; it is cleared
 * @context: the value that was passed to pvrdma_host_charge()
 *
 * Context: may sleep.
 */
void pvrdma_host_uncharge(struct pvrdma_host *host, struct rdma_cgroup **cgroup, bool context)
{
	if (*cgroup)
		pvrdma_rdmacg_uncharge(*cgroup, host->port->ibdev, context);
	*cgroup = NULL;
}

/*
 * Tells whether the device and the CPU see the same bytes through a mapping without a sync.
 * Guest pages stay mapped while the guest uses them, and nothing tells the module when to sync
 * a page.
 */
bool pvrdma_dma_is_shared(struct pvrdma_host *host, u64 dma)
{
	struct ib_device *ibdev = host->port->ibdev;

	if (ib_uses_virt_dma(ibdev) || !dma_need_sync(ibdev->dma_device, dma))
		return true;
	pvrdma_log(host->obs,
		   "cannot map guest memory: DMA of %s is not coherent, or goes through bounce buffers (swiotlb)\n",
		   dev_name(&ibdev->dev));
	return false;
}
