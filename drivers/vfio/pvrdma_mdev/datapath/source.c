// SPDX-License-Identifier: GPL-2.0
/*
 * Checking the addresses that a guest sends from and to.
 *
 * A guest can send from an address if the administrator has granted it, no other guest is using
 * it, and it is on the host's interface. The host's addresses can change at any time, so the
 * backend checks that last condition on each use.
 */
#include <linux/etherdevice.h>
#include <linux/nospec.h>
#include <net/addrconf.h>
#include <net/ipv6.h>

#include "datapath/private.h"

/**
 * pvrdma_gid_is_unicast() - tell whether an address can be a source or a destination
 * @gid: the address
 *
 * Context: any.
 * Return: true if so.
 */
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
static bool pvrdma_gid_is_default(const struct pvrdma_datapath *dp, const union ib_gid *gid)
{
	union ib_gid link_local = { .global.subnet_prefix = cpu_to_be64(0xfe80ULL << 48) };

	addrconf_addr_eui48(&link_local.raw[8], (const char *)dp->mac);
	return !is_zero_ether_addr(dp->mac) && !memcmp(&link_local, gid, sizeof(*gid));
}

/**
 * pvrdma_gid_is_granted() - tell whether the administrator has granted an address
 * @dp: the device
 * @gid: the address
 *
 * Context: under the command lock or a lane's.
 * Return: true if so.
 */
bool pvrdma_gid_is_granted(const struct pvrdma_datapath *dp, const union ib_gid *gid)
{
	u32 i;

	pvrdma_assert_locked(dp);
	for (i = 0; i < dp->nr_grants; i++)
		if (!memcmp(&dp->grants[i], gid, sizeof(*gid)))
			return true;
	return pvrdma_gid_is_default(dp, gid);
}

/**
 * pvrdma_gid_refuse() - log and record why the guest cannot claim an address
 * @dp: the device
 * @what: what the guest tried
 * @gid: the address
 *
 * Context: under the command lock or a lane's.
 * Return: -EACCES.
 */
int pvrdma_gid_refuse(struct pvrdma_datapath *dp, enum pvrdma_refused what,
		      const union ib_gid *gid)
{
	bool granted = pvrdma_gid_is_granted(dp, gid);
	char buf[PVRDMA_GID_STRLEN];

	pvrdma_assert_locked(dp);
	pvrdma_gid_format(buf, gid);
	if (granted)
		pvrdma_log(&dp->obs,
			   "address %s is in use by another guest; grant it to one mdev only\n",
			   buf);
	else
		pvrdma_log(&dp->obs,
			   "address %s is not granted; add it to /sys/bus/mdev/devices/%s/addresses, or see pvrdmactl doctor\n",
			   buf, dp->obs.name);
	pvrdma_refusals_note(dp, what, gid, granted ? "in-use" : "not-granted");
	return pvrdma_refuse(&dp->obs, bad_gid, -EACCES);
}

/**
 * pvrdma_gid_not_on_host() - report an address that is on no host interface, or on two
 * @dp: the device
 * @what: what the guest tried
 * @gid: the address
 *
 * Context: does not sleep.
 * Return: -EADDRNOTAVAIL.
 */
int pvrdma_gid_not_on_host(struct pvrdma_datapath *dp, enum pvrdma_refused what,
			   const union ib_gid *gid)
{
	bool ambiguous = pvrdma_source_check(dp->host.port, gid) == -ENOTUNIQ;
	const char *device = dev_name(&dp->host.port->ibdev->dev);
	char buf[PVRDMA_GID_STRLEN];

	pvrdma_gid_format(buf, gid);
	if (ambiguous)
		pvrdma_log(&dp->obs, "address %s is on two VLANs of %s; keep it on one\n",
			   buf, device);
	else
		pvrdma_log(&dp->obs,
			   "address %s is not on the host's interface; add it to the netdev of %s\n",
			   buf, device);
	pvrdma_refusals_note(dp, what, gid, ambiguous ? "ambiguous" : "not-on-host");
	return pvrdma_refuse(&dp->obs, bad_gid, -EADDRNOTAVAIL);
}

/**
 * pvrdma_dest_init() - check the source and the destination that the guest names
 * @dp: the device
 * @dest: receives both addresses, the traffic class and the service level
 * @sgid_index: the guest's index of the source GID, not yet checked
 * @dgid: the destination GID, not yet checked
 * @traffic_class: the guest's traffic class, which the administrator's setting overrides
 * @sl: the guest's service level, which the administrator's setting overrides
 *
 * Context: under the command lock or a lane's.
 * Return: 0 or a negative errno.
 */
int pvrdma_dest_init(struct pvrdma_datapath *dp, struct pvrdma_dest *dest, u32 sgid_index,
		     const u8 *dgid, u8 traffic_class, u8 sl)
{
	const struct in6_addr *to = (const struct in6_addr *)&dest->dgid;
	struct pvrdma_gid *gid;

	pvrdma_assert_locked(dp);
	if (sgid_index >= PVRDMA_MAX_GIDS)
		return pvrdma_refuse(&dp->obs, bad_value, -EINVAL);
	gid = &dp->gids[array_index_nospec(sgid_index, PVRDMA_MAX_GIDS)];
	if (!gid->bound)
		return pvrdma_refuse(&dp->obs, bad_gid, -EINVAL);
	if (!gid->claim.host)
		return pvrdma_gid_refuse(dp, PVRDMA_REFUSED_SOURCE, &gid->claim.gid);

	memset(dest, 0, sizeof(*dest));
	dest->sgid = gid->claim.gid;
	dest->traffic_class = dp->traffic_class < 0 ? traffic_class : dp->traffic_class;
	dest->sl = dp->service_level < 0 ? sl : dp->service_level;
	memcpy(&dest->dgid, dgid, sizeof(dest->dgid));
	if (ipv6_addr_v4mapped(to) != ipv6_addr_v4mapped((struct in6_addr *)&dest->sgid) ||
	    !pvrdma_gid_is_unicast(&dest->dgid))
		return pvrdma_refuse(&dp->obs, bad_value, -EINVAL);
	return 0;
}
