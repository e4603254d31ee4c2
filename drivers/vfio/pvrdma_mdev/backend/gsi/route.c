// SPDX-License-Identifier: GPL-2.0
/*
 * Checking for an IP route before a send on the host's QP1.
 *
 * Soft-RoCE looks up an IP route for each datagram, even for a datagram to its own port. If
 * there is no route, it fails the whole QP. Nothing restores the host's QP1, so rdma_cm then
 * stops working on that device, for the host and for every guest. The module therefore makes
 * the same lookup first. An address handle does not prove that a route exists, because routes
 * change and the handle of a local peer is made without a route.
 */
#include <net/ip6_route.h>
#include <net/route.h>
#include <rdma/ib_cache.h>

#include "backend/private.h"

static bool pvrdma_route4_exists(struct net_device *netdev, const struct in6_addr *from,
				 const struct in6_addr *to)
{
	struct flowi4 flow = {
		.flowi4_oif = netdev->ifindex,
		.flowi4_proto = IPPROTO_UDP,
		.saddr = from->s6_addr32[3],
		.daddr = to->s6_addr32[3],
	};
	struct rtable *route = ip_route_output_key(dev_net(netdev), &flow);

	if (IS_ERR(route))
		return false;
	ip_rt_put(route);
	return true;
}

static bool pvrdma_route6_exists(struct net_device *netdev, const struct in6_addr *from,
				 const struct in6_addr *to)
{
	struct flowi6 flow = {
		.flowi6_oif = netdev->ifindex,
		.flowi6_proto = IPPROTO_UDP,
		.saddr = *from,
		.daddr = *to,
	};
	struct dst_entry *route;
	bool exists;

	/* A port has a link-local GID even in a kernel that has no IPv6 tables. */
	if (!ipv6_mod_enabled())
		return false;
	route = ip6_route_output(dev_net(netdev), NULL, &flow);
	exists = !route->error;
	dst_release(route);
	return exists;
}

/* Tells whether the host's QP1 can send from @source to @dgid, which is of the same family. */
bool pvrdma_qp1_can_reach(struct pvrdma_port *port, const struct ib_gid_attr *source,
			  const union ib_gid *dgid)
{
	const struct in6_addr *from = (const struct in6_addr *)&source->gid;
	const struct in6_addr *to = (const struct in6_addr *)dgid;
	struct net_device *netdev;
	bool exists = false;

	if (!port->quirks.needs_route)
		return true;
	rcu_read_lock();
	netdev = rdma_read_gid_attr_ndev_rcu(source);
	/* Older versions of Soft-RoCE use the host's routing tables for a container's GID entry. */
	if (!IS_ERR(netdev) && pvrdma_net_is_home(port, dev_net(netdev)))
		exists = ipv6_addr_v4mapped(from) ? pvrdma_route4_exists(netdev, from, to) :
						    pvrdma_route6_exists(netdev, from, to);
	rcu_read_unlock();
	return exists;
}
