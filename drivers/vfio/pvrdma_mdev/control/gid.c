// SPDX-License-Identifier: GPL-2.0
/*
 * The guest's addresses.
 *
 * The guest binds each address of its NIC to a GID index of its choosing. If the administrator
 * has granted the address, the device claims it, which keeps every other guest from using it.
 * datapath/source.c checks each use of an address.
 */
#include <linux/nospec.h>

#include "control/private.h"

/* For how long a migratable guest's requests wait for udev to put its addresses on the host. */
#define PVRDMA_ARRIVAL_NS	(30ULL * NSEC_PER_SEC)

static void pvrdma_gid_unbind(struct pvrdma_gid *gid)
{
	pvrdma_unclaim(&gid->claim);
	gid->bound = false;
}

void pvrdma_gids_clear(struct pvrdma_dev *dev)
{
	int i;

	for (i = 0; i < PVRDMA_MAX_GIDS; i++)
		pvrdma_gid_unbind(&dev->dp.gids[i]);
	pvrdma_refusals_forget(&dev->dp, PVRDMA_REFUSED_BIND, NULL);
	pvrdma_refusals_forget(&dev->dp, PVRDMA_REFUSED_SOURCE, NULL);
}

/*
 * Decides whether the guest may bind an address, and claims the address if the device is
 * running. The addresses of a migratable device are added to the host only once the device runs.
 * So such a device does not require an address to be on the host, and a load claims no address.
 */
static int pvrdma_gid_admit(struct pvrdma_dev *dev, struct pvrdma_gid *gid)
{
	const union ib_gid *addr = &gid->claim.gid;
	struct pvrdma_datapath *dp = &dev->dp;
	bool granted = pvrdma_gid_is_granted(dp, addr);

	/* Every guest binds a link-local address, so it is refused only when used as a source. */
	if (rdma_link_local_addr((struct in6_addr *)addr)) {
		if (granted && dev->running)
			pvrdma_claim(&dp->host, &gid->claim);
		return 0;
	}
	if (granted && !dev->announce && pvrdma_source_check(dp->host.port, addr) == -ENOENT)
		return pvrdma_gid_not_on_host(dp, PVRDMA_REFUSED_BIND, addr);
	if (!granted || (dev->running && pvrdma_claim(&dp->host, &gid->claim)))
		return pvrdma_gid_refuse(dp, PVRDMA_REFUSED_BIND, addr);
	return 0;
}

int pvrdma_gid_bind(struct pvrdma_dev *dev, u32 index, const u8 *address)
{
	struct pvrdma_datapath *dp = &dev->dp;
	struct pvrdma_gid *gid;
	int err;

	if (index >= PVRDMA_MAX_GIDS)
		return pvrdma_refuse(&dp->obs, bad_value, -EINVAL);
	gid = &dp->gids[array_index_nospec(index, PVRDMA_MAX_GIDS)];
	if (gid->bound)
		return pvrdma_refuse(&dp->obs, bad_busy, -EBUSY);

	pvrdma_lanes_lock(dp);
	memcpy(&gid->claim.gid, address, sizeof(gid->claim.gid));
	err = pvrdma_gid_admit(dev, gid);
	gid->bound = !err;
	pvrdma_lanes_unlock(dp);
	if (!err)
		pvrdma_refusals_forget(dp, PVRDMA_REFUSED_BIND, &gid->claim.gid);
	return err;
}

int pvrdma_cmd_bind(struct pvrdma_dev *dev, const struct pvrdma_request *req,
		    struct pvrdma_response *resp)
{
	if (req->bind.gid_type != PVRDMA_GID_TYPE_ROCE_V2)
		return pvrdma_refuse(&dev->dp.obs, bad_value, -EINVAL);
	return pvrdma_gid_bind(dev, req->bind.index, req->bind.gid);
}

int pvrdma_cmd_unbind(struct pvrdma_dev *dev, const struct pvrdma_request *req,
		      struct pvrdma_response *resp)
{
	struct pvrdma_gid *gid;

	if (req->unbind.index >= PVRDMA_MAX_GIDS)
		return pvrdma_refuse(&dev->dp.obs, bad_value, -EINVAL);
	gid = &dev->dp.gids[array_index_nospec(req->unbind.index, PVRDMA_MAX_GIDS)];
	if (!gid->bound)
		return pvrdma_refuse(&dev->dp.obs, bad_handle, -ENOENT);

	pvrdma_lanes_lock(&dev->dp);
	pvrdma_gid_unbind(gid);
	pvrdma_lanes_unlock(&dev->dp);
	return 0;
}

/*
 * Updates the claims and @dev->running after a change of the grants or of the device's state. A
 * bound address is claimed while it is granted and the guest runs on this host.
 */
void pvrdma_gids_follow(struct pvrdma_dev *dev)
{
	struct pvrdma_datapath *dp = &dev->dp;
	bool running = dp->state == PVRDMA_STATE_ACTIVE && !dev->handed_over;
	struct pvrdma_gid *gid;

	for (gid = dp->gids; gid < dp->gids + PVRDMA_MAX_GIDS; gid++) {
		if (running && gid->bound && pvrdma_gid_is_granted(dp, &gid->claim.gid))
			pvrdma_claim(&dp->host, &gid->claim);
		else
			pvrdma_unclaim(&gid->claim);
	}
	if (running == dev->running)
		return;
	/* Pairs with withdrawn_store(), whose caller reads @running afterwards. */
	smp_store_mb(dev->running, running);
	if (!dev->announce)
		return;
	dp->arrival_ends = running ? pvrdma_clock() + PVRDMA_ARRIVAL_NS : 0;
	dev->announce(dev);
}

/*
 * Replaces the MAC address or, if @mac is NULL, the list of grants. Then fails each QP whose
 * source address is no longer granted.
 */
static void pvrdma_grants_change(struct pvrdma_dev *dev, const union ib_gid *gids, u32 count,
				 const u8 *mac)
{
	struct pvrdma_datapath *dp = &dev->dp;
	struct pvrdma_qp *qp;
	unsigned long handle;

	mutex_lock(&dev->cmd_lock);
	pvrdma_lanes_lock(dp);
	spin_lock(&dev->grants_lock);
	if (mac) {
		memcpy(dp->mac, mac, ETH_ALEN);
	} else {
		memcpy(dp->grants, gids, count * sizeof(*gids));
		dp->nr_grants = count;
	}
	spin_unlock(&dev->grants_lock);
	pvrdma_gids_follow(dev);
	xa_for_each(pvrdma_objects(dev, PVRDMA_QP), handle, qp) {
		if (qp->has_path && !pvrdma_gid_is_granted(dp, &qp->dest.sgid))
			pvrdma_qp_apply(qp, PVRDMA_CAUSE_FATAL);
		cond_resched();
	}
	pvrdma_lanes_unlock(dp);
	mutex_unlock(&dev->cmd_lock);
}

/**
 * pvrdma_dev_set_grants() - replace the addresses that the guest may use
 * @dev: the device
 * @gids: unicast addresses
 * @count: at most PVRDMA_MAX_GRANTS
 *
 * Context: takes the command lock.
 */
void pvrdma_dev_set_grants(struct pvrdma_dev *dev, const union ib_gid *gids, u32 count)
{
	pvrdma_grants_change(dev, gids, count, NULL);
}

/**
 * pvrdma_dev_set_mac() - grant the link-local address that follows from a MAC address
 * @dev: the device
 * @mac: the guest's MAC address, or zeros for none
 *
 * Context: takes the command lock.
 */
void pvrdma_dev_set_mac(struct pvrdma_dev *dev, const u8 *mac)
{
	pvrdma_grants_change(dev, NULL, 0, mac);
}

/**
 * pvrdma_dev_get_mac() - read what pvrdma_dev_set_mac() has set
 * @dev: the device
 * @mac: receives the MAC address
 *
 * Context: does not sleep.
 */
void pvrdma_dev_get_mac(struct pvrdma_dev *dev, u8 *mac)
{
	spin_lock(&dev->grants_lock);
	memcpy(mac, dev->dp.mac, ETH_ALEN);
	spin_unlock(&dev->grants_lock);
}

/**
 * pvrdma_dev_get_grants() - read the granted addresses
 * @dev: the device
 * @gids: receives the addresses, and must have room for PVRDMA_MAX_GRANTS
 *
 * Context: does not sleep.
 * Return: the number of addresses.
 */
u32 pvrdma_dev_get_grants(struct pvrdma_dev *dev, union ib_gid *gids)
{
	u32 count;

	spin_lock(&dev->grants_lock);
	count = dev->dp.nr_grants;
	memcpy(gids, dev->dp.grants, count * sizeof(*gids));
	spin_unlock(&dev->grants_lock);
	return count;
}
