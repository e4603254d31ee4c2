// SPDX-License-Identifier: GPL-2.0
/*
 * A host port and each mdev's share of it: attributes, port events, and the
 * accounting of what ib_core allocates on a guest's behalf.
 */
#include <rdma/ib_cache.h>

#include "compat/kernel.h"
#include "backend/backend.h"

/* The first port that can carry a guest, or 0. */
u32 pvrdma_port_find(struct ib_device *ibdev)
{
	u32 num;

	if (!(ibdev->attrs.device_cap_flags & IB_DEVICE_MEM_MGT_EXTENSIONS))
		return 0;
	rdma_for_each_port(ibdev, num)
		if (rdma_protocol_roce_udp_encap(ibdev, num))
			return num;
	return 0;
}

void pvrdma_port_init(struct pvrdma_port *port, struct ib_device *ibdev, u32 num)
{
	port->ibdev = ibdev;
	port->num = num;
	xa_init(&port->key_owner);
	xa_init(&port->qp_owner);
}

bool pvrdma_port_is_active(struct pvrdma_port *port)
{
	enum ib_port_state state;

	return !ib_get_cached_port_state(port->ibdev, port->num, &state) &&
	       state == IB_PORT_ACTIVE;
}

bool pvrdma_port_has_gid(struct pvrdma_port *port, const union ib_gid *gid)
{
	const struct ib_gid_attr *attr;

	attr = rdma_find_gid_by_port(port->ibdev, gid, IB_GID_TYPE_ROCE_UDP_ENCAP,
				     port->num, NULL);
	if (IS_ERR(attr))
		return false;
	rdma_put_gid_attr(attr);
	return true;
}

/*
 * Whether a send to QP @qpn of this port may invalidate @key. Soft-RoCE
 * checks no PD there, so we do: the key is in the QP's PD, or neither belongs
 * to a guest. A QP that has no owner at a guest's address could yet get one.
 */
bool pvrdma_port_may_invalidate(struct pvrdma_port *port, u32 qpn, bool at_guest, u32 key)
{
	void *owner = xa_load(&port->qp_owner, qpn);

	return (owner || !at_guest) && xa_load(&port->key_owner, key >> 8) == owner;
}

void pvrdma_host_raise(struct pvrdma_host *host, int event)
{
	set_bit(event, &host->events);
	host->wake(host);
}

static void pvrdma_host_event(struct ib_event_handler *handler,
			      struct ib_event *event)
{
	struct pvrdma_host *host = container_of(handler, struct pvrdma_host, handler);

	if (event->event == IB_EVENT_DEVICE_FATAL) {
		pvrdma_host_raise(host, PVRDMA_HOST_FATAL);
		return;
	}
	if (event->element.port_num != host->port->num)
		return;

	WRITE_ONCE(host->port_attr_time, 0);
	if (event->event == IB_EVENT_PORT_ERR) {
		/* With both pending, the guest is told "down, then up". */
		clear_bit(PVRDMA_HOST_PORT_UP, &host->events);
		pvrdma_host_raise(host, PVRDMA_HOST_PORT_DOWN);
	} else if (event->event == IB_EVENT_PORT_ACTIVE) {
		pvrdma_host_raise(host, PVRDMA_HOST_PORT_UP);
	} else if (event->event == IB_EVENT_GID_CHANGE) {
		pvrdma_host_raise(host, PVRDMA_HOST_GIDS);
	}
}

/* The caller has set the port, the observer, the memory, @wake and the limits. */
void pvrdma_host_open(struct pvrdma_host *host)
{
	host->events = 0;
	host->port_attr_time = 0;
	spin_lock_init(&host->ready_lock);
	INIT_LIST_HEAD(&host->ready);
	INIT_LIST_HEAD(&host->active);
	xa_init_flags(&host->pages, XA_FLAGS_ACCOUNT);
	INIT_LIST_HEAD(&host->idle_pages);
	INIT_LIST_HEAD(&host->ahs);
	hash_init(host->ah_table);
	INIT_IB_EVENT_HANDLER(&host->handler, host->port->ibdev, pvrdma_host_event);
	ib_register_event_handler(&host->handler);
}

void pvrdma_host_close(struct pvrdma_host *host)
{
	ib_unregister_event_handler(&host->handler);
}

/*
 * The port's attributes, at most a second old: a query takes the RTNL, which
 * a guest must not be able to hog. One caller at a time.
 */
const struct ib_port_attr *pvrdma_host_query_port(struct pvrdma_host *host)
{
	unsigned long time = READ_ONCE(host->port_attr_time);
	int err;

	if (time && time_in_range(jiffies, time, time + HZ))
		return &host->port_attr;

	/* Set first, so that an event during the query outdates its result. */
	WRITE_ONCE(host->port_attr_time, jiffies);
	err = ib_query_port(host->port->ibdev, host->port->num, &host->port_attr);
	if (!err)
		return &host->port_attr;
	WRITE_ONCE(host->port_attr_time, 0);
	return ERR_PTR(err);
}

/* Charges the current thread's rdma cgroup for a user context or an object. */
int pvrdma_host_charge(struct pvrdma_host *host, struct rdma_cgroup **cgroup,
		       bool context)
{
	if (pvrdma_rdmacg_charge(cgroup, host->port->ibdev, context))
		return pvrdma_refuse(host->obs, over_limit, -EDQUOT);
	return 0;
}

void pvrdma_host_uncharge(struct pvrdma_host *host, struct rdma_cgroup *cgroup,
			  bool context)
{
	pvrdma_rdmacg_uncharge(cgroup, host->port->ibdev, context);
}

/* Accounts for memory that the host driver allocates and no cgroup sees. */
int pvrdma_host_reserve(struct pvrdma_host *host, u64 bytes)
{
	if (atomic64_add_return(bytes, &host->queue_bytes) > READ_ONCE(host->max_queue_bytes)) {
		atomic64_sub(bytes, &host->queue_bytes);
		return pvrdma_refuse(host->obs, over_limit, -EDQUOT);
	}
	pvrdma_add(host->obs, queue_bytes, bytes);
	return 0;
}

void pvrdma_host_unreserve(struct pvrdma_host *host, u64 bytes)
{
	atomic64_sub(bytes, &host->queue_bytes);
	pvrdma_sub(host->obs, queue_bytes, bytes);
}
