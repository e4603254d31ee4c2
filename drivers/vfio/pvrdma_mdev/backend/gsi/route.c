// SPDX-License-Identifier: GPL-2.0
/*
 * Keeping a send that would fail off the host's QP1.
 *
 * Soft-RoCE looks up an IP route for each datagram, even one to its own port. If there
 * is none it fails the whole QP, and nothing restores the host's QP1: rdma_cm is then
 * dead on that device, for the host and every guest. So the same lookup is made here
 * first. An address handle is no proof, since routes change and local peers need none.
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

/* Whether the host's QP1 can send from @source to @dgid, which is of the same family. */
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
	/* Older versions look up a container's entry in the host's tables. */
	if (!IS_ERR(netdev) && pvrdma_net_is_home(port, dev_net(netdev)))
		exists = ipv6_addr_v4mapped(from) ? pvrdma_route4_exists(netdev, from, to) :
						    pvrdma_route6_exists(netdev, from, to);
	rcu_read_unlock();
	return exists;
}
