// SPDX-License-Identifier: GPL-2.0
/*
 * Setting up and tearing down a port and each mdev's use of it, and handling the port's events.
 */
#include <linux/memcontrol.h>
#include <rdma/ib_cache.h>

#include "backend/private.h"

/* How long a command waits for fresh attributes of the port. */
#define PVRDMA_QUERY_WAIT_MS	50

/**
 * pvrdma_port_init() - take the first port of a device that can carry guests
 * @port: a zeroed port
 * @ibdev: the device
 *
 * Context: may sleep.
 * Return: 0, -EOPNOTSUPP or -ENOMEM.
 */
int pvrdma_port_init(struct pvrdma_port *port, struct ib_device *ibdev)
{
	u32 num;

	rdma_for_each_port(ibdev, num)
		if (!port->num && rdma_protocol_roce_udp_encap(ibdev, num))
			port->num = num;
	port->ibdev = ibdev;
	if (!port->num || !(ibdev->attrs.device_cap_flags & IB_DEVICE_MEM_MGT_EXTENSIONS) ||
	    pvrdma_quirks_choose(port))
		return -EOPNOTSUPP;
	port->padding = alloc_page(GFP_KERNEL | __GFP_ZERO);
	if (!port->padding)
		return -ENOMEM;

	xa_init(&port->mrs);
	xa_init(&port->qp_owner);
	xa_init(&port->endpoints);
	xa_init(&port->ud_qps);
	mutex_init(&port->link_lock);
	spin_lock_init(&port->claim_lock);
	INIT_LIST_HEAD(&port->claims);
	spin_lock_init(&port->pool_lock);
	mutex_init(&port->orphan_lock);
	INIT_LIST_HEAD(&port->orphans);
	pvrdma_hook_init(port);
	return 0;
}

/**
 * pvrdma_port_exit() - end every use of a port's device
 * @port: a port with no open host; its attributes and quirks stay readable
 *
 * Context: may sleep.
 */
void pvrdma_port_exit(struct pvrdma_port *port)
{
	pvrdma_hook_exit(port);
	pvrdma_orphans_destroy(port);
	__free_page(port->padding);
}

/* ib_core calls this from a workqueue. */
static void pvrdma_host_handle_event(struct ib_event_handler *handler, struct ib_event *event)
{
	struct pvrdma_host *host = container_of(handler, struct pvrdma_host, handler);

	if (event->event == IB_EVENT_DEVICE_FATAL) {
		pvrdma_direct_review(host, true);
		host->signal(host, PVRDMA_HOST_FATAL);
		return;
	}
	if (event->element.port_num != host->port->num)
		return;

	WRITE_ONCE(host->port_attr_time, 0);
	if (event->event == IB_EVENT_PORT_ERR) {
		pvrdma_direct_review(host, true);
		pvrdma_ahs_expire(host, true);
		host->signal(host, PVRDMA_HOST_PORT_DOWN);
	} else if (event->event == IB_EVENT_PORT_ACTIVE) {
		pvrdma_ahs_expire(host, true);
		host->signal(host, PVRDMA_HOST_PORT_UP);
	} else if (event->event == IB_EVENT_GID_CHANGE) {
		pvrdma_gids_measure(host->port);
		pvrdma_direct_review(host, false);
		pvrdma_ahs_expire(host, true);
		host->signal(host, PVRDMA_HOST_RETRY);
	}
}

static int pvrdma_port_attr_fetch(struct pvrdma_host *host)
{
	struct ib_port_attr attr;
	int err;

	/* The time is set first, so that an event during the query marks the result as stale. */
	WRITE_ONCE(host->port_attr_time, jiffies);
	err = ib_query_port(host->port->ibdev, host->port->num, &attr);
	if (err)
		return err;
	spin_lock(&host->port_lock);
	host->port_attr = attr;
	spin_unlock(&host->port_lock);
	return 0;
}

static void pvrdma_port_query_run(struct work_struct *work)
{
	struct pvrdma_host *host = container_of(work, struct pvrdma_host, port_query);

	pvrdma_port_attr_fetch(host);
	complete(&host->port_queried);
}

/**
 * pvrdma_host_init() - prepare a new mdev's host
 * @host: zeroed, except for its port, obs, mem and signal fields
 *
 * Context: any.
 */
void pvrdma_host_init(struct pvrdma_host *host)
{
	host->direct = PVRDMA_DIRECT_SELF;
	INIT_WORK(&host->deferred_work, pvrdma_deferred_run);
	spin_lock_init(&host->port_lock);
	INIT_WORK(&host->port_query, pvrdma_port_query_run);
	init_completion(&host->port_queried);
	spin_lock_init(&host->ready_lock);
	INIT_LIST_HEAD(&host->endpoints);
	spin_lock_init(&host->publish_lock);
	mutex_init(&host->page_lock);
	xa_init_flags(&host->pages, XA_FLAGS_ACCOUNT);
	INIT_LIST_HEAD(&host->idle_pages);
	mutex_init(&host->ah_lock);
	INIT_LIST_HEAD(&host->ahs);
	INIT_LIST_HEAD(&host->relay.inbox);
	INIT_LIST_HEAD(&host->membership.inbox);
	xa_init_flags(&host->placeholders, XA_FLAGS_ACCOUNT);
}

/**
 * pvrdma_host_open() - begin to use the host device
 * @host: a host whose limits are set
 *
 * Context: a thread of the VMM. Deferred work is charged to that thread's memory cgroup.
 * Return: 0 or a negative errno.
 */
int pvrdma_host_open(struct pvrdma_host *host)
{
	int err = pvrdma_quirks_check_order(host) ?: pvrdma_port_attr_fetch(host) ?:
		  pvrdma_relay_open(host);

	if (err)
		return err;
	err = pvrdma_hook_get(host->port);
	if (err) {
		pvrdma_relay_close(host);
		return err;
	}
	host->memcg = get_mem_cgroup_from_mm(current->mm);
	host->port_attr_time = 0;
	INIT_IB_EVENT_HANDLER(&host->handler, host->port->ibdev, pvrdma_host_handle_event);
	ib_register_event_handler(&host->handler);
	pvrdma_gids_measure(host->port);
	return 0;
}

/**
 * pvrdma_host_close() - end every use of the host device
 * @host: a host with no PD and no claim left
 *
 * Context: may sleep.
 */
void pvrdma_host_close(struct pvrdma_host *host)
{
	ib_unregister_event_handler(&host->handler);
	cancel_work_sync(&host->port_query);
	pvrdma_deferred_flush(host);
	pvrdma_relay_close(host);
	pvrdma_hook_put(host->port);
	mem_cgroup_put(host->memcg);
}

/**
 * pvrdma_host_query_port() - give the port's attributes
 * @host: a host that has been open
 * @refresh: whether the host is still open, so that the device may be queried
 * @attr: receives the attributes
 *
 * A query takes the RTNL, which a guest must neither hog nor wait long for. So the query runs
 * on a workqueue, at most once a second or after an event. If the query is slow, the caller
 * gets the previous result.
 *
 * Context: waits for up to 50 ms. One caller at a time.
 */
void pvrdma_host_query_port(struct pvrdma_host *host, bool refresh, struct ib_port_attr *attr)
{
	unsigned long time = READ_ONCE(host->port_attr_time);

	if (refresh && !(time && time_in_range(jiffies, time, time + HZ))) {
		reinit_completion(&host->port_queried);
		queue_work(system_long_wq, &host->port_query);
		wait_for_completion_timeout(&host->port_queried,
					    msecs_to_jiffies(PVRDMA_QUERY_WAIT_MS));
	}
	spin_lock(&host->port_lock);
	*attr = host->port_attr;
	spin_unlock(&host->port_lock);
	/* ib_core keeps the state up to date without the RTNL. */
	if (refresh && work_busy(&host->port_query))
		ib_get_cached_port_state(host->port->ibdev, host->port->num, &attr->state);
}
