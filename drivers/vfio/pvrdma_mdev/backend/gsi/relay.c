// SPDX-License-Identifier: GPL-2.0
/*
 * Relaying connection messages from the host's QP1 to a guest. send.c has the other direction.
 *
 * Messages are relayed unchanged, so the guest's own CM talks to its peer's CM. A message
 * belongs to the guest that has claimed its destination address. Both directions are bounded. A
 * guest that sends too fast waits. A guest that does not receive loses messages, which the CM
 * protocol repeats.
 */
#include <linux/if_vlan.h>

#include "backend/private.h"

#define PVRDMA_CM_MAX_INBOX	512

/* Offsets in a message's data, from the InfiniBand specification, chapter 12. */
#define PVRDMA_REQ_LOCAL_GID	56
#define PVRDMA_REQ_REMOTE_GID	72
#define PVRDMA_REJ_REASON	10
#define PVRDMA_SIDR_REP_STATUS	4

/* Tells whether a MAD is a CM message and, if it is a REQ, names the packet's own addresses. */
bool pvrdma_cm_is_valid(const struct ib_mad *mad, const union ib_gid *sgid,
			const union ib_gid *dgid)
{
	const struct ib_mad_hdr *hdr = &mad->mad_hdr;
	u16 attr = be16_to_cpu(hdr->attr_id);

	if (hdr->base_version != IB_MGMT_BASE_VERSION ||
	    hdr->mgmt_class != IB_MGMT_CLASS_CM ||
	    hdr->class_version != PVRDMA_CM_CLASS_VERSION ||
	    hdr->method != IB_MGMT_METHOD_SEND ||
	    attr < PVRDMA_CM_REQ || attr > PVRDMA_CM_APR)
		return false;

	return attr != PVRDMA_CM_REQ ||
	       (!memcmp(&mad->data[PVRDMA_REQ_LOCAL_GID], sgid, sizeof(*sgid)) &&
		!memcmp(&mad->data[PVRDMA_REQ_REMOTE_GID], dgid, sizeof(*dgid)));
}

void pvrdma_cm_trace(struct pvrdma_host *host, enum pvrdma_direction direction,
		     const struct ib_mad *mad, const union ib_gid *peer)
{
	u16 attr = be16_to_cpu(mad->mad_hdr.attr_id);
	int status = 0;

	if (attr == PVRDMA_CM_REJ)
		status = mad->data[PVRDMA_REJ_REASON] << 8 | mad->data[PVRDMA_REJ_REASON + 1];
	else if (attr == PVRDMA_CM_SIDR_REP)
		status = mad->data[PVRDMA_SIDR_REP_STATUS];
	trace_pvrdma_cm_event(host->obs->id, direction, attr, status, peer->raw);
}

static void pvrdma_relay_enqueue(struct pvrdma_host *host, const struct pvrdma_cm_msg *msg,
				 u32 length)
{
	struct pvrdma_relay *relay = &host->relay;
	struct pvrdma_cm_msg *copy = NULL;

	if (length != sizeof(msg->wire) ||
	    !pvrdma_cm_is_valid(&msg->wire.mad, &msg->sgid, &msg->dgid))
		pvrdma_inc(host->obs, bad_mad);
	else if (pvrdma_letter_deliver(host, msg))
		return;
	else if (relay->qp1 && relay->inbox_len < PVRDMA_CM_MAX_INBOX)
		copy = kmemdup(msg, sizeof(*msg), GFP_NOWAIT | __GFP_NOWARN);
	if (!copy) {
		pvrdma_inc(host->obs, mad_rx_err);
		return;
	}
	list_add_tail(&copy->link, &relay->inbox);
	relay->inbox_len++;
	pvrdma_hq_ready(relay->qp1);
}

/*
 * Another VLAN is another network, which may use the same addresses. But Soft-RoCE reports a
 * message of the host's own with the VLAN of its sender, and a guest's IPv6 address can be on
 * PVRDMA_HOLDER_VLAN whichever VLAN the guest is in.
 */
static bool pvrdma_vlan_admits(struct pvrdma_port *port, const struct pvrdma_packet *packet,
			       u16 vlan)
{
	if (pvrdma_source_is_on_vlan(port, &packet->dgid, vlan))
		return true;
	return !pvrdma_claim_owner(port, &packet->sgid) &&
	       pvrdma_source_is_on_vlan(port, &packet->sgid, vlan);
}

/* Offers a message from the host's QP1 to the guests. Returns whether it was for a guest. */
bool pvrdma_relay_deliver(struct pvrdma_port *port, const struct ib_wc *wc,
			  const struct ib_grh *grh, const struct ib_mad *mad)
{
	u16 vlan = wc->wc_flags & IB_WC_WITH_VLAN ? wc->vlan_id : VLAN_N_VID;
	struct pvrdma_packet packet;
	struct pvrdma_cm_msg msg = {};
	struct pvrdma_host *host;

	if (!pvrdma_packet_parse(&packet, (const union rdma_network_hdr *)grh,
				 wc->wc_flags & IB_WC_WITH_NETWORK_HDR_TYPE, wc->network_hdr_type))
		return false;
	if (!pvrdma_claim_owner(port, &packet.dgid) || !pvrdma_vlan_admits(port, &packet, vlan))
		return false;
	msg.sgid = packet.sgid;
	msg.dgid = packet.dgid;
	msg.network = packet.network;
	msg.wire.grh = packet.header.ibgrh;
	msg.wire.mad = *mad;

	spin_lock(&port->claim_lock);
	host = __pvrdma_claim_owner(port, &msg.dgid);
	if (host)
		pvrdma_relay_enqueue(host, &msg, wc->byte_len);
	spin_unlock(&port->claim_lock);
	return host;
}

/* Moves the inbox to @list. The caller frees each message with kfree(). */
void pvrdma_relay_receive(struct pvrdma_host *host, struct list_head *list)
{
	spin_lock(&host->port->claim_lock);
	list_splice_init(&host->relay.inbox, list);
	host->relay.inbox_len = 0;
	spin_unlock(&host->port->claim_lock);
}

/* Sets the queue that each new message makes ready. While @qp1 is NULL, messages are dropped. */
void pvrdma_relay_attach(struct pvrdma_host *host, struct pvrdma_hq *qp1)
{
	spin_lock(&host->port->claim_lock);
	host->relay.qp1 = qp1;
	spin_unlock(&host->port->claim_lock);
}
