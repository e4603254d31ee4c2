// SPDX-License-Identifier: GPL-2.0
/*
 * Sending a guest's connection messages.
 *
 * On a NIC the messages leave through the host's QP1. Soft-RoCE fails a QP if a qdisc or a
 * firewall drops a single packet, and nothing restores the host's QP1. So on Soft-RoCE each
 * mdev sends from a private UD QP, one message at a time, and a drop costs only that message. A
 * Linux peer accepts such a message because it checks only the Q_Key, and always answers to QP
 * 1.
 */
#include <linux/slab.h>

#include "backend/private.h"

#define PVRDMA_CM_MAX_SENDING	32

struct pvrdma_outgoing {
	struct llist_node node;
	struct pvrdma_ah *ah;
	struct ib_mad mad;
};

/* Sends a MAD once, with no timeout or retry. The agent's send handler frees the buffer. */
int pvrdma_cm_post(struct ib_mad_agent *agent, struct ib_ah *ah,
		   const struct ib_mad *mad, void *context)
{
	struct ib_mad_send_buf *buf;
	int err;

	buf = ib_create_send_mad(agent, 1, 0, 0, IB_MGMT_MAD_HDR, IB_MGMT_MAD_DATA,
				 GFP_KERNEL, IB_MGMT_BASE_VERSION);
	if (IS_ERR(buf))
		return PTR_ERR(buf);
	memcpy(buf->mad, mad, sizeof(*mad));
	buf->ah = ah;
	buf->context[0] = context;
	err = ib_post_send_mad(buf, NULL);
	if (err)
		ib_free_send_mad(buf);
	return err;
}

static void pvrdma_relay_end(struct pvrdma_host *host, struct pvrdma_ah *ah)
{
	pvrdma_ah_put(ah);
	atomic_dec(&host->relay.sending);
	host->signal(host, PVRDMA_HOST_RETRY);
}

static void pvrdma_relay_sent(struct ib_mad_agent *agent, struct ib_mad_send_wc *wc)
{
	struct pvrdma_ah *ah = wc->send_buf->context[0];

	ib_free_send_mad(wc->send_buf);
	pvrdma_relay_end(agent->context, ah);
}

static int pvrdma_outgoing_send(struct pvrdma_private_qp *sender, struct pvrdma_outgoing *out)
{
	struct ib_device *ibdev = sender->pd->device;
	struct ib_sge sge = {
		ib_dma_map_single(ibdev, &out->mad, sizeof(out->mad), DMA_TO_DEVICE),
		sizeof(out->mad), sender->pd->local_dma_lkey,
	};
	struct ib_ud_wr wr = {
		.wr = { .sg_list = &sge, .num_sge = 1, .opcode = IB_WR_SEND },
		.ah = out->ah->ah, .remote_qpn = 1, .remote_qkey = IB_QP1_QKEY,
	};
	int err;

	if (ib_dma_mapping_error(ibdev, sge.addr))
		return -EIO;
	mutex_lock(&sender->lock);
	err = pvrdma_private_qp_run(sender, &wr.wr);
	mutex_unlock(&sender->lock);
	ib_dma_unmap_single(ibdev, sge.addr, sge.length, DMA_TO_DEVICE);
	return err;
}

static void pvrdma_outgoing_run(struct work_struct *work)
{
	struct pvrdma_host *host = container_of(work, struct pvrdma_host, relay.send_work);
	struct llist_node *list = llist_reverse_order(llist_del_all(&host->relay.outgoing));
	struct pvrdma_outgoing *out, *next;

	llist_for_each_entry_safe(out, next, list, node) {
		if (READ_ONCE(host->relay.closing) ||
		    pvrdma_outgoing_send(&host->relay.sender, out))
			pvrdma_inc(host->obs, mad_tx_err);
		pvrdma_relay_end(host, out->ah);
		kfree(out);
	}
}

static int pvrdma_outgoing_add(struct pvrdma_relay *relay, struct pvrdma_ah *ah,
			       const struct ib_mad *mad)
{
	struct pvrdma_outgoing *out = kmalloc(sizeof(*out), GFP_KERNEL_ACCOUNT);

	if (!out)
		return -ENOMEM;
	out->ah = ah;
	out->mad = *mad;
	llist_add(&out->node, &relay->outgoing);
	queue_work(system_long_wq, &relay->send_work);
	return 0;
}

/*
 * Sends a guest's message. Returns -EBUSY if too many of the guest's messages are in flight,
 * and -EACCES if the guest has lost the source address. Other results are as for
 * pvrdma_ah_get().
 */
int pvrdma_relay_send(struct pvrdma_host *host, const struct pvrdma_dest *dest,
		      const struct ib_mad *mad)
{
	struct pvrdma_relay *relay = &host->relay;
	struct pvrdma_ah *ah;
	int err;

	if (atomic_read(&relay->sending) >= PVRDMA_CM_MAX_SENDING)
		return -EBUSY;
	/* The guest may have lost the address while the message waited. */
	if (pvrdma_claim_owner(host->port, &dest->sgid) != host)
		return -EACCES;
	/* A cached address handle can outlive its source. */
	if (pvrdma_source_check(host->port, &dest->sgid))
		return -EADDRNOTAVAIL;

	ah = pvrdma_ah_get(host, relay->agent->qp->pd, dest);
	if (IS_ERR(ah))
		return PTR_ERR(ah);
	if (!pvrdma_qp1_can_reach(host->port, ah->lookup.sgid_attr, &dest->dgid)) {
		pvrdma_ah_put(ah);
		return -EHOSTUNREACH;
	}
	atomic_inc(&relay->sending);
	err = host->port->quirks.fails_on_drop ? pvrdma_outgoing_add(relay, ah, mad) :
						 pvrdma_cm_post(relay->agent, ah->ah, mad, ah);
	if (err) {
		atomic_dec(&relay->sending);
		pvrdma_ah_put(ah);
	}
	return err;
}

/* Waits for the last sends. The guest has no QP1 any more. */
void pvrdma_relay_close(struct pvrdma_host *host)
{
	struct pvrdma_relay *relay = &host->relay;

	WRITE_ONCE(relay->closing, true);
	flush_work(&relay->send_work);
	pvrdma_private_qp_stop(&relay->sender);
	ib_unregister_mad_agent(relay->agent);
	pvrdma_ahs_destroy(host, relay->sender.pd);
}

int pvrdma_relay_open(struct pvrdma_host *host)
{
	struct pvrdma_relay *relay = &host->relay;

	relay->agent = ib_register_mad_agent(host->port->ibdev, host->port->num, IB_QPT_GSI, NULL,
					     0, pvrdma_relay_sent, NULL, host, 0);
	if (IS_ERR(relay->agent))
		return PTR_ERR(relay->agent);
	relay->closing = false;
	INIT_WORK(&relay->send_work, pvrdma_outgoing_run);
	pvrdma_private_qp_init(&relay->sender, host, relay->agent->qp->pd, IB_QPT_UD);
	/* A guest that has used up its quota of QPs must still be able to connect them. */
	relay->sender.admitted = true;
	return 0;
}
