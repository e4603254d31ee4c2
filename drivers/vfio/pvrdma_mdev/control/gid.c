// SPDX-License-Identifier: GPL-2.0
/*
 * The guest's addresses.
 *
 * The guest binds each address of its NIC to an index of its choosing. It can
 * send from one that the administrator has granted, that no other guest is
 * using, and that is on the host's interface. The last can change at any time,
 * so the host layer looks it up on each use.
 */
#include <linux/etherdevice.h>
#include <linux/nospec.h>
#include <net/addrconf.h>
#include <net/ipv6.h>

#include "datapath/internal.h"

const char *pvrdma_gid_format(char *buf, const union ib_gid *gid)
{
	if (ipv6_addr_v4mapped((const struct in6_addr *)gid))
		snprintf(buf, PVRDMA_GID_STRLEN, "%pI4", &gid->raw[12]);
	else
		snprintf(buf, PVRDMA_GID_STRLEN, "%pI6c", gid->raw);
	return buf;
}

bool pvrdma_gid_is_unicast(const union ib_gid *gid)
{
	const struct in6_addr *addr = (const struct in6_addr *)gid;
	__be32 ipv4 = addr->s6_addr32[3];

	if (ipv6_addr_v4mapped(addr))
		return !ipv4_is_zeronet(ipv4) && !ipv4_is_loopback(ipv4) &&
		       !ipv4_is_multicast(ipv4) && !ipv4_is_lbcast(ipv4);
	return !ipv6_addr_any(addr) && !ipv6_addr_loopback(addr) && !ipv6_addr_is_multicast(addr);
}

/* Whether @gid follows from the guest's MAC address, as its GID 0 does. */
static bool pvrdma_gid_is_default(const struct pvrdma_dev *dev, const union ib_gid *gid)
{
	union ib_gid link_local = { .global.subnet_prefix = cpu_to_be64(0xfe80ULL << 48) };

	addrconf_addr_eui48(&link_local.raw[8], (const char *)dev->mac);
	return !is_zero_ether_addr(dev->mac) && !memcmp(&link_local, gid, sizeof(*gid));
}

bool pvrdma_gid_is_granted(const struct pvrdma_dev *dev, const union ib_gid *gid)
{
	u32 i;

	for (i = 0; i < dev->nr_grants; i++)
		if (!memcmp(&dev->grants[i], gid, sizeof(*gid)))
			return true;
	return pvrdma_gid_is_default(dev, gid);
}

/* Says why an address of the guest's cannot be claimed. */
static int pvrdma_gid_refuse(struct pvrdma_dev *dev, enum pvrdma_refused what,
			     const union ib_gid *gid)
{
	bool granted = pvrdma_gid_is_granted(dev, gid);
	char buf[PVRDMA_GID_STRLEN];

	pvrdma_gid_format(buf, gid);
	if (granted)
		pvrdma_log(&dev->obs,
			   "address %s is in use by another guest; grant it to one mdev only\n",
			   buf);
	else
		pvrdma_log(&dev->obs,
			   "address %s is not granted; add it to /sys/bus/mdev/devices/%s/addresses, or see pvrdmactl doctor\n",
			   buf, dev->obs.name);
	pvrdma_refusals_note(dev, what, gid, granted ? "in-use" : "not-granted");
	return pvrdma_refuse(&dev->obs, bad_gid, -EACCES);
}

static int pvrdma_gid_not_on_host(struct pvrdma_dev *dev, enum pvrdma_refused what,
				  const union ib_gid *gid)
{
	char buf[PVRDMA_GID_STRLEN];

	pvrdma_log(&dev->obs,
		   "address %s is not on the host's interface; add it to the netdev of %s\n",
		   pvrdma_gid_format(buf, gid), dev_name(&dev->host.port->ibdev->dev));
	pvrdma_refusals_note(dev, what, gid, "not-on-host");
	return pvrdma_refuse(&dev->obs, bad_gid, -EADDRNOTAVAIL);
}

/* The guest has tried to send from an address that the host lacks. */
int pvrdma_source_not_on_host(struct pvrdma_dev *dev, const union ib_gid *gid)
{
	return pvrdma_gid_not_on_host(dev, PVRDMA_REFUSED_SOURCE, gid);
}

/* Checks the two ends of a path that the guest names, and fills them in. */
int pvrdma_dest_init(struct pvrdma_dev *dev, struct pvrdma_dest *dest, u32 sgid_index,
		     const u8 *dgid)
{
	const struct in6_addr *to = (const struct in6_addr *)&dest->dgid;
	struct pvrdma_gid *gid;

	if (sgid_index >= PVRDMA_MAX_GIDS)
		return pvrdma_refuse(&dev->obs, bad_value, -EINVAL);
	gid = &dev->gids[array_index_nospec(sgid_index, PVRDMA_MAX_GIDS)];
	if (!gid->bound)
		return pvrdma_refuse(&dev->obs, bad_gid, -EINVAL);
	if (!gid->claim.cm)
		return pvrdma_gid_refuse(dev, PVRDMA_REFUSED_SOURCE, &gid->claim.gid);

	memset(dest, 0, sizeof(*dest));
	dest->sgid = gid->claim.gid;
	memcpy(&dest->dgid, dgid, sizeof(dest->dgid));
	if (ipv6_addr_v4mapped(to) != ipv6_addr_v4mapped((struct in6_addr *)&dest->sgid) ||
	    !pvrdma_gid_is_unicast(&dest->dgid))
		return pvrdma_refuse(&dev->obs, bad_value, -EINVAL);
	return 0;
}

static void pvrdma_gid_unbind(struct pvrdma_gid *gid)
{
	pvrdma_cm_unclaim(&gid->claim);
	gid->bound = false;
}

void pvrdma_gids_clear(struct pvrdma_dev *dev)
{
	int i;

	for (i = 0; i < PVRDMA_MAX_GIDS; i++)
		pvrdma_gid_unbind(&dev->gids[i]);
	pvrdma_refusals_forget(dev, PVRDMA_REFUSED_BIND, NULL);
	pvrdma_refusals_forget(dev, PVRDMA_REFUSED_SOURCE, NULL);
}

static int pvrdma_gid_bind(struct pvrdma_dev *dev, struct pvrdma_gid *gid)
{
	const union ib_gid *addr = &gid->claim.gid;
	/* Every guest has these. They are refused only if it sends from one. */
	bool link_local = rdma_link_local_addr((struct in6_addr *)addr);
	bool granted = pvrdma_gid_is_granted(dev, addr);

	if (granted && !link_local && !pvrdma_port_has_gid(dev->host.port, addr))
		return pvrdma_gid_not_on_host(dev, PVRDMA_REFUSED_BIND, addr);
	if ((!granted || pvrdma_cm_claim(&dev->cm, &gid->claim)) && !link_local)
		return pvrdma_gid_refuse(dev, PVRDMA_REFUSED_BIND, addr);
	pvrdma_refusals_forget(dev, PVRDMA_REFUSED_BIND, addr);
	gid->bound = true;
	return 0;
}

int pvrdma_cmd_bind(struct pvrdma_dev *dev, const struct pvrdma_request *req,
		    struct pvrdma_response *resp)
{
	struct pvrdma_gid *gid;
	int err;

	if (req->bind.index >= PVRDMA_MAX_GIDS ||
	    req->bind.gid_type != PVRDMA_GID_TYPE_ROCE_V2)
		return pvrdma_refuse(&dev->obs, bad_value, -EINVAL);
	gid = &dev->gids[array_index_nospec(req->bind.index, PVRDMA_MAX_GIDS)];
	if (gid->bound)
		return pvrdma_refuse(&dev->obs, bad_busy, -EBUSY);

	pvrdma_lock(dev);
	memcpy(&gid->claim.gid, req->bind.gid, sizeof(gid->claim.gid));
	err = pvrdma_gid_bind(dev, gid);
	pvrdma_unlock(dev);
	return err;
}

int pvrdma_cmd_unbind(struct pvrdma_dev *dev, const struct pvrdma_request *req,
		      struct pvrdma_response *resp)
{
	struct pvrdma_gid *gid;

	if (req->unbind.index >= PVRDMA_MAX_GIDS)
		return pvrdma_refuse(&dev->obs, bad_value, -EINVAL);
	gid = &dev->gids[array_index_nospec(req->unbind.index, PVRDMA_MAX_GIDS)];
	if (!gid->bound)
		return pvrdma_refuse(&dev->obs, bad_handle, -ENOENT);

	pvrdma_lock(dev);
	pvrdma_gid_unbind(gid);
	pvrdma_unlock(dev);
	return 0;
}

/* After a change of the grants, stops what the guest sends from a withdrawn one. */
static void pvrdma_grants_enforce(struct pvrdma_dev *dev)
{
	struct pvrdma_gid *gid;
	struct pvrdma_qp *qp;
	unsigned long handle;

	for (gid = dev->gids; gid < dev->gids + PVRDMA_MAX_GIDS; gid++) {
		if (gid->bound && pvrdma_gid_is_granted(dev, &gid->claim.gid))
			pvrdma_cm_claim(&dev->cm, &gid->claim);
		else
			pvrdma_cm_unclaim(&gid->claim);
	}
	xa_for_each(&dev->tables[PVRDMA_QP].objects, handle, qp) {
		if (qp->has_path && !pvrdma_gid_is_granted(dev, &qp->dest.sgid))
			pvrdma_qp_fatal(qp);
		cond_resched();
	}
}

void pvrdma_dev_set_grants(struct pvrdma_dev *dev, const union ib_gid *gids, u32 count)
{
	mutex_lock(&dev->cmd_lock);
	pvrdma_lock(dev);
	memcpy(dev->grants, gids, count * sizeof(*gids));
	dev->nr_grants = count;
	pvrdma_grants_enforce(dev);
	pvrdma_unlock(dev);
	mutex_unlock(&dev->cmd_lock);
}

void pvrdma_dev_set_mac(struct pvrdma_dev *dev, const u8 *mac)
{
	mutex_lock(&dev->cmd_lock);
	pvrdma_lock(dev);
	memcpy(dev->mac, mac, ETH_ALEN);
	pvrdma_grants_enforce(dev);
	pvrdma_unlock(dev);
	mutex_unlock(&dev->cmd_lock);
}

void pvrdma_dev_get_mac(struct pvrdma_dev *dev, u8 *mac)
{
	mutex_lock(&dev->lock);
	memcpy(mac, dev->mac, ETH_ALEN);
	mutex_unlock(&dev->lock);
}

/* @gids has room for PVRDMA_MAX_GRANTS. */
u32 pvrdma_dev_get_grants(struct pvrdma_dev *dev, union ib_gid *gids)
{
	u32 count;

	mutex_lock(&dev->lock);
	count = dev->nr_grants;
	memcpy(gids, dev->grants, count * sizeof(*gids));
	mutex_unlock(&dev->lock);
	return count;
}
