// SPDX-License-Identifier: GPL-2.0
/*
 * Choosing the entry of the port's GID table that stands for an address.
 *
 * The table has an entry for each interface above the port that has the address, in any network
 * namespace. The code calls entries with the same address twins. The entry decides a packet's
 * VLAN, and the guest names no VLAN. So the module cannot just take the first twin, which may
 * belong to a container.
 */
#include <linux/if_vlan.h>
#include <rdma/ib_cache.h>

#include "backend/private.h"

#define PVRDMA_HOLDER_VLAN	4094

/* The interface, namespace and VLAN of a GID entry. The pointers are only compared. */
struct pvrdma_site {
	const struct net_device *netdev;
	const struct net *net;
	u16 vlan;	/* VLAN_N_VID or more if untagged */
};

/* An entry that has lost its interface is in no namespace. */
static struct pvrdma_site pvrdma_site_of(const struct ib_gid_attr *attr)
{
	struct pvrdma_site site = {};

	rcu_read_lock();
	if (!rdma_read_gid_l2_fields(attr, &site.vlan, NULL))
		site.netdev = rcu_dereference(attr->ndev);
	if (site.netdev)
		site.net = dev_net(site.netdev);
	rcu_read_unlock();
	return site;
}

/* ib_core's search gives the twin with the lowest index. */
static const struct ib_gid_attr *pvrdma_twin_first(struct pvrdma_port *port,
						   const union ib_gid *gid)
{
	const struct ib_gid_attr *attr;

	attr = rdma_find_gid_by_port(port->ibdev, gid, IB_GID_TYPE_ROCE_UDP_ENCAP, port->num, NULL);
	return IS_ERR(attr) ? NULL : attr;
}

/* Returns the twin after @prev, or NULL. Drops the reference to @prev. */
static const struct ib_gid_attr *pvrdma_twin_next(struct pvrdma_port *port, const union ib_gid *gid,
						  const struct ib_gid_attr *prev)
{
	u32 index = prev->index, end = READ_ONCE(port->gids_end);
	const struct ib_gid_attr *attr;

	rdma_put_gid_attr(prev);
	while (++index < end) {
		attr = rdma_get_gid_attr(port->ibdev, port->num, index);
		if (IS_ERR(attr))
			continue;
		if (attr->gid_type == IB_GID_TYPE_ROCE_UDP_ENCAP &&
		    !memcmp(&attr->gid, gid, sizeof(*gid)))
			return attr;
		rdma_put_gid_attr(attr);
	}
	return NULL;
}

/* Finds how far the table is in use, since reading all of it would slow each lookup. */
void pvrdma_gids_measure(struct pvrdma_port *port)
{
	u32 end = ib_port_immutable_read(port->ibdev, port->num)->gid_tbl_len;
	union ib_gid gid;

	while (end > READ_ONCE(port->gids_end) &&
	       rdma_query_gid(port->ibdev, port->num, end - 1, &gid))
		end--;
	spin_lock(&port->claim_lock);
	WRITE_ONCE(port->gids_end, max(end, port->gids_end));
	spin_unlock(&port->claim_lock);
}

/*
 * Tells whether @net is the host's namespace, or the namespace of the port's own interface. GID
 * entry 0 belongs to that interface.
 */
bool pvrdma_net_is_home(struct pvrdma_port *port, const struct net *net)
{
	const struct ib_gid_attr *attr;
	bool same;

	if (!net || net == &init_net)
		return net;
	attr = rdma_get_gid_attr(port->ibdev, port->num, 0);
	if (IS_ERR(attr))
		return false;
	same = pvrdma_site_of(attr).net == net;
	rdma_put_gid_attr(attr);
	return same;
}

/* Replaces the reference in @best with a reference to @attr. Either may be an error pointer. */
static void pvrdma_twin_keep(const struct ib_gid_attr **best, const struct ib_gid_attr *attr)
{
	if (!IS_ERR(*best))
		rdma_put_gid_attr(*best);
	if (!IS_ERR(attr))
		rdma_hold_gid_attr(attr);
	*best = attr;
}

/**
 * pvrdma_source_get() - find the entry that a guest's address sends from
 * @port: the port
 * @gid: the address
 *
 * A container's entry is never chosen. Neither is one whose index does not fit the byte that an
 * address handle has for it. A link-local address may legitimately be on every VLAN, so its
 * untagged entry is preferred.
 *
 * Context: any.
 * Return: an entry for rdma_put_gid_attr(); -ENOENT if there is none; or -ENOTUNIQ if the best
 * entries are on two VLANs.
 */
const struct ib_gid_attr *pvrdma_source_get(struct pvrdma_port *port, const union ib_gid *gid)
{
	bool link_local = rdma_link_local_addr((struct in6_addr *)gid);
	const struct ib_gid_attr *attr, *best = ERR_PTR(-ENOENT);
	int rank, best_rank = -1;
	struct pvrdma_site site;
	u16 best_vlan = 0;

	for (attr = pvrdma_twin_first(port, gid); attr; attr = pvrdma_twin_next(port, gid, attr)) {
		site = pvrdma_site_of(attr);
		if (attr->index > U8_MAX || !pvrdma_net_is_home(port, site.net))
			continue;
		rank = link_local && site.vlan >= VLAN_N_VID;
		if (rank > best_rank) {
			pvrdma_twin_keep(&best, attr);
			best_rank = rank;
			best_vlan = site.vlan;
		} else if (rank == best_rank && site.vlan != best_vlan) {
			pvrdma_twin_keep(&best, ERR_PTR(-ENOTUNIQ));
		}
	}
	return best;
}

/**
 * pvrdma_local_mac() - find the MAC address of a destination that is on this port
 * @port: the port
 * @source: the entry that the packets are sent from
 * @gid: the destination
 * @mac: receives the MAC address, unless it is NULL
 *
 * An entry in both another namespace and another VLAN belongs to another network, which
 * may use the same addresses as the source's.
 *
 * Context: any.
 * Return: false if the destination must be looked up on the network.
 */
bool pvrdma_local_mac(struct pvrdma_port *port, const struct ib_gid_attr *source,
		      const union ib_gid *gid, u8 *mac)
{
	struct pvrdma_site site, from = pvrdma_site_of(source);
	const struct ib_gid_attr *attr;
	int rank, best_rank = 0;

	for (attr = pvrdma_twin_first(port, gid); attr; attr = pvrdma_twin_next(port, gid, attr)) {
		site = pvrdma_site_of(attr);
		rank = 2 * (site.net == from.net) + (site.vlan == from.vlan) +
		       (site.netdev == from.netdev);
		if (rank > best_rank && !rdma_read_gid_l2_fields(attr, NULL, mac))
			best_rank = rank;
	}
	return best_rank;
}

/*
 * Returns the VLAN that a tag stands for on the wire, or 0 for none. A priority tag names no
 * VLAN. Neither does PVRDMA_HOLDER_VLAN, on which pvrdmactl keeps untagged guests' addresses.
 */
static u16 pvrdma_vlan_of_wire(u16 vlan)
{
	return vlan >= PVRDMA_HOLDER_VLAN ? 0 : vlan;
}

/* Tells whether @gid is on a packet's @vlan, which is VLAN_N_VID or more if it had no tag. */
bool pvrdma_source_is_on_vlan(struct pvrdma_port *port, const union ib_gid *gid, u16 vlan)
{
	const struct ib_gid_attr *attr = pvrdma_source_get(port, gid);
	bool same;

	if (IS_ERR(attr))
		return false;
	same = pvrdma_vlan_of_wire(pvrdma_site_of(attr).vlan) == pvrdma_vlan_of_wire(vlan);
	rdma_put_gid_attr(attr);
	return same;
}

/* Returns the interface that an address sends from, or NULL. The pointer may only be compared. */
static const void *pvrdma_source_netdev(struct pvrdma_port *port, const union ib_gid *gid)
{
	const struct ib_gid_attr *attr = pvrdma_source_get(port, gid);
	const void *netdev;

	if (IS_ERR(attr))
		return NULL;
	netdev = rcu_access_pointer(attr->ndev);
	rdma_put_gid_attr(attr);
	return netdev;
}

/*
 * Tells whether a copy could stand for a packet: the port is active, and both addresses are on one
 * interface, and therefore in one namespace and VLAN.
 */
bool pvrdma_dest_has_wire(struct pvrdma_port *port, const struct pvrdma_dest *dest)
{
	const void *netdev = pvrdma_source_netdev(port, &dest->sgid);

	return netdev && netdev == pvrdma_source_netdev(port, &dest->dgid) &&
	       pvrdma_port_is_active(port);
}

/**
 * pvrdma_source_check() - tell whether a guest could send from an address
 * @port: the port
 * @gid: the address
 *
 * Context: any, while a host of the port is open.
 * Return: 0, -ENOENT if no host interface has the address, or -ENOTUNIQ if it is on two VLANs.
 */
int pvrdma_source_check(struct pvrdma_port *port, const union ib_gid *gid)
{
	const struct ib_gid_attr *attr = pvrdma_source_get(port, gid);

	if (!IS_ERR(attr))
		rdma_put_gid_attr(attr);
	return PTR_ERR_OR_ZERO(attr);
}

/**
 * pvrdma_path_is_local() - tell whether a path ends on this port
 * @port: the port
 * @path: from pvrdma_path_get()
 *
 * Context: any.
 * Return: true if the path's destination is an address of this port.
 */
bool pvrdma_path_is_local(struct pvrdma_port *port, const struct rdma_ah_attr *path)
{
	return pvrdma_local_mac(port, path->grh.sgid_attr, &path->grh.dgid, NULL);
}
