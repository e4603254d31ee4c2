// SPDX-License-Identifier: GPL-2.0
/*
 * Turning a pair of GIDs into a path or an address handle.
 *
 * The guest's MAC addresses and GID indexes mean nothing to the host, so the module looks both
 * up again. Finding a MAC address can take a second. A queue is therefore told to retry, and
 * later finds the result in a bounded cache of address handles.
 *
 * On a NIC, the command that connects a QP waits for the MAC address. The command must not wait
 * on Soft-RoCE, where guests answer ARP themselves: two guests that connect at once would each
 * have a vCPU blocked. On Soft-RoCE, the QP's first send waits instead.
 */
#include <linux/jhash.h>
#include <rdma/ib_cache.h>

#include "backend/private.h"

#define PVRDMA_LOOKUP_MS	1000
/* Lookups in progress are limited, because each occupies an entry of the host's neighbour table. */
#define PVRDMA_MAX_LOOKUPS	64
/* A handle is looked up again after this long, in case the peer has moved. */
#define PVRDMA_AH_LIFETIME	(30 * HZ)
#define PVRDMA_AH_FAILED_LIFETIME HZ

static void pvrdma_lookup_done(int status, struct sockaddr *src,
			       struct rdma_dev_addr *addr, void *context)
{
	struct pvrdma_lookup *lookup = context;

	lookup->status = status;
	atomic_dec(&lookup->host->lookups);
	complete_all(&lookup->done);
	lookup->host->signal(lookup->host, PVRDMA_HOST_RETRY);
}

/*
 * Starts a lookup. Fails only if the source has no GID entry, or has entries on two VLANs.
 * Other errors end up in @lookup->status. Without @on_link the network is not asked, so the MAC
 * address of a destination that is not local stays zero.
 */
static int pvrdma_lookup_start(struct pvrdma_lookup *lookup, struct pvrdma_host *host,
			       const struct pvrdma_dest *dest, bool on_link)
{
	struct sockaddr_in6 src, dst;
	int err = 0;

	lookup->host = host;
	init_completion(&lookup->done);
	lookup->sgid_attr = pvrdma_source_get(host->port, &dest->sgid);
	if (IS_ERR(lookup->sgid_attr))
		return -EADDRNOTAVAIL;

	/* For another guest's address, the neighbour table has that guest's NIC, not this port. */
	if (pvrdma_local_mac(host->port, lookup->sgid_attr, &dest->dgid,
			     lookup->addr.dst_dev_addr) || !on_link) {
		lookup->addr.hoplimit = PVRDMA_HOP_LIMIT;
	} else {
		rdma_gid2ip((struct sockaddr *)&src, &dest->sgid);
		rdma_gid2ip((struct sockaddr *)&dst, &dest->dgid);
		lookup->addr.net = &init_net;
		lookup->addr.sgid_attr = lookup->sgid_attr;
		atomic_inc(&host->lookups);
		err = rdma_resolve_ip((struct sockaddr *)&src, (struct sockaddr *)&dst,
				      &lookup->addr, PVRDMA_LOOKUP_MS,
				      pvrdma_lookup_done, true, lookup);
		if (!err)
			return 0;
		atomic_dec(&host->lookups);
	}
	lookup->status = err;
	complete_all(&lookup->done);
	return 0;
}

static void pvrdma_lookup_end(struct pvrdma_lookup *lookup)
{
	/* This also waits for a callback that has not yet returned. */
	rdma_addr_cancel(&lookup->addr);
	if (!completion_done(&lookup->done))
		atomic_dec(&lookup->host->lookups);
	rdma_put_gid_attr(lookup->sgid_attr);
}

/* Fills @attr from a finished lookup. @attr borrows the lookup's GID reference. */
static void pvrdma_lookup_result(const struct pvrdma_lookup *lookup,
				 const struct pvrdma_dest *dest,
				 struct rdma_ah_attr *attr)
{
	union ib_gid dgid = dest->dgid;

	attr->type = RDMA_AH_ATTR_TYPE_ROCE;
	rdma_ah_set_port_num(attr, lookup->sgid_attr->port_num);
	rdma_ah_set_sl(attr, dest->sl);
	rdma_move_grh_sgid_attr(attr, &dgid, dest->flow_label, lookup->addr.hoplimit,
				dest->traffic_class, lookup->sgid_attr);
	ether_addr_copy(attr->roce.dmac, lookup->addr.dst_dev_addr);
}

/**
 * pvrdma_path_get() - find the path for a connected QP
 * @host: an open host
 * @dest: the addresses, with a source that the guest may use
 * @attr: receives the path, which the caller releases with rdma_destroy_ah_attr()
 *
 * Context: on a NIC, waits for up to a second.
 * Return: 0, -EADDRNOTAVAIL if the host lacks the source, or -EHOSTUNREACH.
 */
int pvrdma_path_get(struct pvrdma_host *host, const struct pvrdma_dest *dest,
		    struct rdma_ah_attr *attr)
{
	struct pvrdma_lookup lookup = {};
	int err;

	err = pvrdma_lookup_start(&lookup, host, dest, !host->port->quirks.ignores_mac);
	if (err)
		return err;
	wait_for_completion(&lookup.done);
	if (lookup.status) {
		err = pvrdma_refuse(host->obs, unresolved, -EHOSTUNREACH);
	} else {
		rdma_hold_gid_attr(lookup.sgid_attr);
		pvrdma_lookup_result(&lookup, dest, attr);
	}
	pvrdma_lookup_end(&lookup);
	return err;
}

/*
 * Gives the next path from the port to itself. @cursor starts at 0. The paths of claimed
 * addresses come first, because a host device that is itself a guest's device may allow no
 * other address. The caller releases the path with rdma_destroy_ah_attr().
 */
int pvrdma_self_path_get(struct pvrdma_port *port, u32 *cursor, struct rdma_ah_attr *attr)
{
	u32 count = ib_port_immutable_read(port->ibdev, port->num)->gid_tbl_len;
	const struct ib_gid_attr *gid;
	union ib_gid dgid;
	bool claimed;

	while (*cursor < 2 * count) {
		claimed = *cursor < count;
		gid = rdma_get_gid_attr(port->ibdev, port->num, (*cursor)++ % count);
		if (IS_ERR(gid))
			continue;
		if (gid->gid_type == IB_GID_TYPE_ROCE_UDP_ENCAP &&
		    claimed == !!pvrdma_claim_owner(port, &gid->gid) &&
		    !rdma_read_gid_l2_fields(gid, NULL, attr->roce.dmac)) {
			dgid = gid->gid;
			attr->type = RDMA_AH_ATTR_TYPE_ROCE;
			rdma_ah_set_port_num(attr, port->num);
			rdma_move_grh_sgid_attr(attr, &dgid, 0, 1, 0, gid);
			return 0;
		}
		rdma_put_gid_attr(gid);
	}
	return -EADDRNOTAVAIL;
}

/**
 * pvrdma_ah_put() - undo pvrdma_ah_get()
 * @ah: the handle
 *
 * Context: any.
 */
void pvrdma_ah_put(struct pvrdma_ah *ah)
{
	/* Ends our use before pvrdma_ah_is_idle() lets the entry be freed. */
	smp_mb__before_atomic();
	atomic_dec(&ah->users);
}

static bool pvrdma_ah_is_idle(struct pvrdma_ah *ah)
{
	/* Pairs with the barrier in pvrdma_ah_put(). */
	return !atomic_read_acquire(&ah->users);
}

static void pvrdma_ah_destroy(struct pvrdma_host *host, struct pvrdma_ah *ah)
{
	lockdep_assert_held(&host->ah_lock);
	hash_del(&ah->hash);
	list_del(&ah->link);
	if (ah->ah)
		pvrdma_res_destroy(host, PVRDMA_RES_AH, ah->ah);
	else
		pvrdma_pool_put(host, PVRDMA_RES_AH);
	pvrdma_lookup_end(&ah->lookup);
	pvrdma_host_uncharge(host, &ah->cgroup, false);
	WRITE_ONCE(host->nr_ahs, host->nr_ahs - 1);
	pvrdma_dec(host->obs, cached_ahs);
	kfree(ah);
}

/*
 * Frees one idle entry. An entry whose lookup is still running stays, since a queue waits for
 * it.
 */
static bool pvrdma_ahs_make_room(struct pvrdma_host *host)
{
	struct pvrdma_ah *ah;

	list_for_each_entry(ah, &host->ahs, link) {
		if (pvrdma_ah_is_idle(ah) && completion_done(&ah->lookup.done)) {
			pvrdma_ah_destroy(host, ah);
			return true;
		}
	}
	return false;
}

static struct pvrdma_ah *pvrdma_ah_add(struct pvrdma_host *host, struct ib_pd *pd,
				       const struct pvrdma_dest *dest, u32 hash)
{
	struct pvrdma_ah *ah;
	int err;

	if (atomic_read(&host->lookups) >= PVRDMA_MAX_LOOKUPS ||
	    (host->nr_ahs >= host->max_ahs && !pvrdma_ahs_make_room(host)))
		return ERR_PTR(-EAGAIN);
	while (!pvrdma_pool_try(host, PVRDMA_RES_AH))
		if (!pvrdma_ahs_make_room(host))
			return host->nr_ahs ? ERR_PTR(-EAGAIN) :
					      pvrdma_refuse(host->obs, over_limit,
							    ERR_PTR(-EDQUOT));

	ah = kzalloc(sizeof(*ah), GFP_KERNEL_ACCOUNT);
	err = ah ? pvrdma_host_charge(host, &ah->cgroup, false) : -ENOMEM;
	if (err)
		goto free;
	err = pvrdma_lookup_start(&ah->lookup, host, dest, true);
	if (err)
		goto uncharge;

	ah->pd = pd;
	ah->dest = *dest;
	ah->has_wire = pvrdma_dest_has_wire(host->port, dest);
	ah->expires = jiffies + PVRDMA_AH_LIFETIME;
	hash_add(host->ah_table, &ah->hash, hash);
	list_add_tail(&ah->link, &host->ahs);
	WRITE_ONCE(host->nr_ahs, host->nr_ahs + 1);
	pvrdma_inc(host->obs, cached_ahs);
	return ah;

uncharge:
	pvrdma_host_uncharge(host, &ah->cgroup, false);
free:
	kfree(ah);
	pvrdma_pool_put(host, PVRDMA_RES_AH);
	return ERR_PTR(err);
}

/* Creates the host's handle, once the lookup has ended. */
static int pvrdma_ah_finish(struct pvrdma_ah *ah)
{
	unsigned long soon = jiffies + PVRDMA_AH_FAILED_LIFETIME;
	struct rdma_ah_attr attr = {};
	struct ib_ah *handle;

	if (!completion_done(&ah->lookup.done))
		return -EAGAIN;
	if (ah->lookup.status) {
		if (time_before(soon, ah->expires))
			ah->expires = soon;
		return -EHOSTUNREACH;
	}
	pvrdma_lookup_result(&ah->lookup, &ah->dest, &attr);
	handle = rdma_create_ah(ah->pd, &attr, RDMA_CREATE_AH_SLEEPABLE);
	if (IS_ERR(handle))
		return -ENOMEM;
	ah->ah = handle;
	return 0;
}

/**
 * pvrdma_ah_get() - find or make the address handle for a datagram
 * @host: an open host
 * @pd: the PD of the QP that will send
 * @dest: the addresses, with a source that the guest may use
 *
 * Context: may sleep in the driver, but never waits for a peer.
 * Return: a handle to put when the send has completed; -EAGAIN to try again
 * after PVRDMA_HOST_RETRY or a put; -EHOSTUNREACH if nobody has that address;
 * -EADDRNOTAVAIL if the host lacks the source; or another error.
 */
struct pvrdma_ah *pvrdma_ah_get(struct pvrdma_host *host, struct ib_pd *pd,
				const struct pvrdma_dest *dest)
{
	u32 hash = jhash2((const u32 *)dest, sizeof(*dest) / 4, pd->res.id);
	struct pvrdma_ah *ah;
	int err;

	mutex_lock(&host->ah_lock);
	hash_for_each_possible(host->ah_table, ah, hash, hash)
		if (ah->pd == pd && !memcmp(&ah->dest, dest, sizeof(*dest)))
			break;
	if (ah && time_after(jiffies, ah->expires)) {
		hash_del(&ah->hash);
		ah = NULL;
	}
	ah = ah ?: pvrdma_ah_add(host, pd, dest, hash);
	err = IS_ERR(ah) ? PTR_ERR(ah) : ah->ah ? 0 : pvrdma_ah_finish(ah);
	if (!err) {
		list_move_tail(&ah->link, &host->ahs);
		atomic_inc(&ah->users);
	}
	mutex_unlock(&host->ah_lock);
	return err ? ERR_PTR(err) : ah;
}

/**
 * pvrdma_ahs_expire() - stop using old address handles, and free the ones that no send uses
 * @host: the host
 * @all: whether every handle counts as old
 *
 * Context: may sleep.
 */
void pvrdma_ahs_expire(struct pvrdma_host *host, bool all)
{
	struct pvrdma_ah *ah, *next;

	mutex_lock(&host->ah_lock);
	list_for_each_entry_safe(ah, next, &host->ahs, link) {
		if (all || time_after(jiffies, ah->expires))
			hash_del(&ah->hash);
		if (!hash_hashed(&ah->hash) && pvrdma_ah_is_idle(ah))
			pvrdma_ah_destroy(host, ah);
	}
	mutex_unlock(&host->ah_lock);
}

/**
 * pvrdma_ahs_forget() - look a destination up again, as it may have moved
 * @host: the host
 * @dgid: the destination
 *
 * Context: may sleep.
 */
void pvrdma_ahs_forget(struct pvrdma_host *host, const union ib_gid *dgid)
{
	struct pvrdma_ah *ah;

	mutex_lock(&host->ah_lock);
	list_for_each_entry(ah, &host->ahs, link)
		if (!memcmp(&ah->dest.dgid, dgid, sizeof(*dgid)) &&
		    completion_done(&ah->lookup.done))
			hash_del(&ah->hash);
	mutex_unlock(&host->ah_lock);
}

/* Frees the cached address handles of a PD, which must have no send outstanding. */
void pvrdma_ahs_destroy(struct pvrdma_host *host, struct ib_pd *pd)
{
	struct pvrdma_ah *ah, *next;

	mutex_lock(&host->ah_lock);
	list_for_each_entry_safe(ah, next, &host->ahs, link)
		if (ah->pd == pd)
			pvrdma_ah_destroy(host, ah);
	mutex_unlock(&host->ah_lock);
}
