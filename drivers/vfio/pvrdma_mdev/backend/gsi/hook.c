// SPDX-License-Identifier: GPL-2.0
/*
 * Receives connection messages from the host's QP1.
 *
 * A port has only one receiver for the CM class, and that receiver is the host's ib_cm. To
 * share the port with ib_cm, the module puts its own function in the host driver's process_mad
 * operation, to which ib_core offers every message first. This is an unsupported use of the
 * kernel. It is confined to this file, and the hook is in place only while an mdev of the port
 * is open.
 *
 * With cm_hook=0 the module registers for the class like any MAD agent instead. The
 * registration works only if it comes before ib_cm's, and ib_cm then ignores the device.
 */
#include <linux/module.h>
#include <linux/rculist.h>
#include <linux/srcu.h>

#include "backend/private.h"

static bool cm_hook = true;
module_param(cm_hook, bool, 0444);
MODULE_PARM_DESC(cm_hook,
		 "Share QP1 with the host's rdma_cm by hooking process_mad (default: Y)");

/* The hook gets no context pointer, so it finds its port in this list. */
static LIST_HEAD(pvrdma_hooks);
static DEFINE_MUTEX(pvrdma_hooks_lock);
DEFINE_STATIC_SRCU(pvrdma_cm_srcu);

static int pvrdma_process_mad(struct ib_device *ibdev, int flags, u32 port_num,
			      const struct ib_wc *wc, const struct ib_grh *grh,
			      const struct ib_mad *in, struct ib_mad *out,
			      size_t *out_size, u16 *out_pkey_index)
{
	int idx = srcu_read_lock(&pvrdma_cm_srcu);
	int ret = IB_MAD_RESULT_SUCCESS;
	struct pvrdma_port *port;

	list_for_each_entry_srcu(port, &pvrdma_hooks, hook.link,
				 srcu_read_lock_held(&pvrdma_cm_srcu)) {
		if (port->ibdev != ibdev)
			continue;
		/* A read of a sysfs counter comes with no packet. */
		if (wc && grh && port_num == port->num &&
		    pvrdma_relay_deliver(port, wc, grh, in))
			ret |= IB_MAD_RESULT_CONSUMED;
		else if (port->hook.driver_op)
			ret = port->hook.driver_op(ibdev, flags, port_num, wc, grh, in,
						   out, out_size, out_pkey_index);
		break;
	}
	srcu_read_unlock(&pvrdma_cm_srcu, idx);
	return ret;
}

static void pvrdma_restore_op(struct pvrdma_port *port)
{
	WRITE_ONCE(port->ibdev->ops.process_mad, port->hook.driver_op);
}

static void pvrdma_unhook_sent(struct ib_mad_agent *agent, struct ib_mad_send_wc *wc)
{
	struct pvrdma_port *port = agent->context;

	pvrdma_restore_op(port);
	ib_free_send_mad(wc->send_buf);
	complete(&port->hook.unhooked);
}

/* Creates an address handle by which the host's QP1 reaches itself. Returns NULL on failure. */
static struct ib_ah *pvrdma_self_ah_create(struct pvrdma_port *port)
{
	struct ib_ah *ah = ERR_PTR(-EHOSTUNREACH);
	struct rdma_ah_attr attr = {};
	u32 cursor = 0;

	while (IS_ERR(ah) && !pvrdma_self_path_get(port, &cursor, &attr)) {
		if (pvrdma_qp1_can_reach(port, attr.grh.sgid_attr, &attr.grh.dgid))
			ah = rdma_create_ah(port->hook.agent->qp->pd, &attr,
					    RDMA_CREATE_AH_SLEEPABLE);
		rdma_destroy_ah_attr(&attr);
	}
	return IS_ERR(ah) ? NULL : ah;
}

/*
 * ib_core tests the process_mad pointer and then calls it, with no lock, so putting NULL back
 * could race with a receive. Send completions run in the same work item as receives. This
 * function therefore sends the port a message that no agent takes, and the message's completion
 * handler restores the pointer.
 */
static struct ib_ah *pvrdma_unhook_in_order(struct pvrdma_port *port)
{
	struct ib_mad mad = {
		.mad_hdr.base_version = IB_MGMT_BASE_VERSION,
		.mad_hdr.mgmt_class = IB_MGMT_CLASS_CM,
		.mad_hdr.method = IB_MGMT_METHOD_SEND,
	};
	struct ib_ah *ah = pvrdma_self_ah_create(port);

	if (!ah)
		return NULL;

	reinit_completion(&port->hook.unhooked);
	if (!pvrdma_cm_post(port->hook.agent, ah, &mad, NULL))
		wait_for_completion_timeout(&port->hook.unhooked, HZ);
	return ah;
}

static void pvrdma_unhook(struct pvrdma_port *port)
{
	struct work_struct *receiver = &port->hook.agent->qp->recv_cq->work;
	struct ib_ah *ah = NULL;

	/* A port that cannot even send to itself is not receiving either. */
	if (!port->hook.driver_op && pvrdma_port_is_active(port))
		ah = pvrdma_unhook_in_order(port);
	pvrdma_restore_op(port);
	flush_work(receiver);
	ib_unregister_mad_agent(port->hook.agent);
	port->hook.agent = NULL;
	if (ah)
		rdma_destroy_ah(ah, RDMA_DESTROY_AH_SLEEPABLE);
}

static int pvrdma_hook(struct pvrdma_port *port)
{
	struct ib_device *ibdev = port->ibdev;
	struct ib_mad_agent *agent;

	agent = ib_register_mad_agent(ibdev, port->num, IB_QPT_GSI, NULL, 0,
				      pvrdma_unhook_sent, NULL, port, 0);
	if (IS_ERR(agent))
		return PTR_ERR(agent);
	port->hook.agent = agent;
	WRITE_ONCE(ibdev->ops.process_mad, pvrdma_process_mad);
	return 0;
}

int pvrdma_hook_get(struct pvrdma_port *port)
{
	int err = 0;

	mutex_lock(&port->hook.lock);
	if (cm_hook && !port->hook.users)
		err = pvrdma_hook(port);
	if (!err)
		port->hook.users++;
	mutex_unlock(&port->hook.lock);
	return err;
}

void pvrdma_hook_put(struct pvrdma_port *port)
{
	mutex_lock(&port->hook.lock);
	if (!--port->hook.users && cm_hook)
		pvrdma_unhook(port);
	mutex_unlock(&port->hook.lock);
}

static void pvrdma_class_received(struct ib_mad_agent *agent,
				  struct ib_mad_send_buf *request,
				  struct ib_mad_recv_wc *recv)
{
	pvrdma_relay_deliver(agent->context, recv->wc, recv->recv_buf.grh, recv->recv_buf.mad);
	ib_free_recv_mad(recv);
}

static void pvrdma_take_class(struct pvrdma_port *port)
{
	struct ib_mad_reg_req req = {
		.mgmt_class = IB_MGMT_CLASS_CM,
		.mgmt_class_version = PVRDMA_CM_CLASS_VERSION,
	};
	struct ib_mad_agent *agent;

	__set_bit(IB_MGMT_METHOD_SEND, req.method_mask);
	agent = ib_register_mad_agent(port->ibdev, port->num, IB_QPT_GSI, &req, 0,
				      NULL, pvrdma_class_received, port, 0);
	if (IS_ERR(agent))
		dev_warn(&port->ibdev->dev,
			 "pvrdma_mdev: guests get no rdma_cm; with cm_hook=0, load this module before ib_cm\n");
	else
		port->hook.agent = agent;
}

void pvrdma_hook_init(struct pvrdma_port *port)
{
	port->hook.driver_op = port->ibdev->ops.process_mad;
	mutex_init(&port->hook.lock);
	init_completion(&port->hook.unhooked);

	mutex_lock(&pvrdma_hooks_lock);
	list_add_rcu(&port->hook.link, &pvrdma_hooks);
	mutex_unlock(&pvrdma_hooks_lock);
	if (!cm_hook)
		pvrdma_take_class(port);
}

void pvrdma_hook_exit(struct pvrdma_port *port)
{
	if (port->hook.agent)
		ib_unregister_mad_agent(port->hook.agent);
	mutex_lock(&pvrdma_hooks_lock);
	list_del_rcu(&port->hook.link);
	mutex_unlock(&pvrdma_hooks_lock);

	/*
	 * Before the module can go, wait for callers that are about to enter the
	 * hook, then for those inside it, then for those about to leave it.
	 */
	if (port->hook.driver_op)
		synchronize_rcu_tasks();
	synchronize_srcu(&pvrdma_cm_srcu);
	if (port->hook.driver_op)
		synchronize_rcu_tasks();
}
