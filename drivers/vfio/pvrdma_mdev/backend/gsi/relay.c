// SPDX-License-Identifier: GPL-2.0
/*
 * Checks connection messages and carries them between a guest and the host's
 * QP1. Both directions are bounded: a guest that sends too fast waits, and one
 * that does not receive loses messages, which the CM protocol repeats.
 */
#include "backend/gsi/cm.h"

#define PVRDMA_CM_MAX_SENDING	32
#define PVRDMA_CM_MAX_OUTBOX	128
#define PVRDMA_CM_MAX_INBOX	512

/* Offsets in a message's data, from the InfiniBand specification, chapter 12. */
#define PVRDMA_REQ_LOCAL_GID	56
#define PVRDMA_REQ_REMOTE_GID	72
#define PVRDMA_REJ_REASON	10
#define PVRDMA_SIDR_REP_STATUS	4

/* A message in the outbox. */
struct pvrdma_cm_waiting {
	struct list_head link;
	struct pvrdma_dest dest;
	struct ib_mad mad;
};

/* Whether a message is for a CM, and a request names the packet's addresses. */
static bool pvrdma_cm_is_valid(const struct ib_mad *mad, const union ib_gid *sgid,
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

void pvrdma_cm_trace(struct pvrdma_cm *cm, enum pvrdma_direction direction,
		     const struct ib_mad *mad, const union ib_gid *peer)
{
	u16 attr = be16_to_cpu(mad->mad_hdr.attr_id);
	int status = 0;

	if (attr == PVRDMA_CM_REJ)
		status = mad->data[PVRDMA_REJ_REASON] << 8 | mad->data[PVRDMA_REJ_REASON + 1];
	else if (attr == PVRDMA_CM_SIDR_REP)
		status = mad->data[PVRDMA_SIDR_REP_STATUS];
	trace_pvrdma_cm_event(cm->host->obs->id, direction, attr, status, peer->raw);
}

static struct pvrdma_cm *pvrdma_cm_owner(struct pvrdma_cm_port *cm_port,
					 const union ib_gid *gid)
{
	struct pvrdma_cm_claim *claim;

	lockdep_assert_held(&cm_port->claim_lock);
	list_for_each_entry(claim, &cm_port->claims, link)
		if (!memcmp(&claim->gid, gid, sizeof(*gid)))
			return claim->cm;
	return NULL;
}

bool pvrdma_cm_is_claimed(struct pvrdma_cm_port *cm_port, const union ib_gid *gid)
{
	bool claimed;

	spin_lock(&cm_port->claim_lock);
	claimed = pvrdma_cm_owner(cm_port, gid);
	spin_unlock(&cm_port->claim_lock);
	return claimed;
}

/* Takes the messages for @claim->gid, unless another guest has them. */
int pvrdma_cm_claim(struct pvrdma_cm *cm, struct pvrdma_cm_claim *claim)
{
	struct pvrdma_cm_port *cm_port = cm->cm_port;
	struct pvrdma_cm *owner;

	spin_lock(&cm_port->claim_lock);
	owner = pvrdma_cm_owner(cm_port, &claim->gid);
	if (!claim->cm && (!owner || owner == cm)) {
		claim->cm = cm;
		list_add_tail(&claim->link, &cm_port->claims);
	}
	spin_unlock(&cm_port->claim_lock);
	return claim->cm ? 0 : -EADDRINUSE;
}

void pvrdma_cm_unclaim(struct pvrdma_cm_claim *claim)
{
	struct pvrdma_cm *cm = claim->cm;

	if (!cm)
		return;
	spin_lock(&cm->cm_port->claim_lock);
	list_del(&claim->link);
	claim->cm = NULL;
	spin_unlock(&cm->cm_port->claim_lock);
}

static void pvrdma_cm_enqueue(struct pvrdma_cm *cm, const struct pvrdma_cm_msg *msg,
			      u32 length)
{
	struct pvrdma_obs *obs = cm->host->obs;
	struct pvrdma_cm_msg *copy = NULL;

	if (length != sizeof(msg->wire) ||
	    !pvrdma_cm_is_valid(&msg->wire.mad, &msg->sgid, &msg->dgid))
		pvrdma_inc(obs, bad_mad);
	else if (cm->inbox_len < PVRDMA_CM_MAX_INBOX)
		copy = kmemdup(msg, sizeof(*msg), GFP_NOWAIT | __GFP_NOWARN);
	if (!copy) {
		pvrdma_inc(obs, mad_rx_err);
		return;
	}
	list_add_tail(&copy->link, &cm->inbox);
	cm->inbox_len++;
	pvrdma_host_raise(cm->host, PVRDMA_HOST_MAD);
}

/* Offers a message from the host's QP1. Returns whether it was a guest's. */
bool pvrdma_cm_deliver(struct pvrdma_cm_port *cm_port, const struct ib_wc *wc,
		       const struct ib_grh *grh, const struct ib_mad *mad)
{
	const union rdma_network_hdr *hdr = (const union rdma_network_hdr *)grh;
	struct pvrdma_cm_msg msg = { .src_qp = wc->src_qp };
	struct pvrdma_cm *cm;

	if (wc->wc_flags & IB_WC_WITH_NETWORK_HDR_TYPE)
		msg.network = wc->network_hdr_type;
	else if (ib_get_rdma_header_version(hdr) == 4)
		msg.network = RDMA_NETWORK_IPV4;
	else if (grh->next_hdr == IPPROTO_UDP)
		msg.network = RDMA_NETWORK_IPV6;

	/* The bytes before an IPv4 header are whatever the host's buffer held. */
	if (msg.network == RDMA_NETWORK_IPV4)
		((union rdma_network_hdr *)&msg.wire.grh)->roce4grh = hdr->roce4grh;
	else if (msg.network == RDMA_NETWORK_IPV6)
		msg.wire.grh = *grh;
	else
		return false;
	msg.wire.mad = *mad;
	if (ib_get_gids_from_rdma_hdr(hdr, msg.network, &msg.sgid, &msg.dgid))
		return false;

	spin_lock(&cm_port->claim_lock);
	cm = pvrdma_cm_owner(cm_port, &msg.dgid);
	if (cm)
		pvrdma_cm_enqueue(cm, &msg, wc->byte_len);
	spin_unlock(&cm_port->claim_lock);
	return cm;
}

/* Moves the inbox to @list. The caller frees each message with kfree(). */
void pvrdma_cm_receive(struct pvrdma_cm *cm, struct list_head *list)
{
	spin_lock(&cm->cm_port->claim_lock);
	list_splice_init(&cm->inbox, list);
	cm->inbox_len = 0;
	spin_unlock(&cm->cm_port->claim_lock);
}

/* Sends once, with no timer. The agent's send handler frees the buffer. */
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

static void pvrdma_cm_sent(struct ib_mad_agent *agent, struct ib_mad_send_wc *wc)
{
	struct pvrdma_cm *cm = agent->context;

	pvrdma_ah_put(wc->send_buf->context[0]);
	ib_free_send_mad(wc->send_buf);
	atomic_dec(&cm->sending);
	pvrdma_host_raise(cm->host, PVRDMA_HOST_RETRY);
}

/* Returns -EBUSY if the host has too many of the guest's, or as pvrdma_ah_get(). */
static int pvrdma_cm_transmit(struct pvrdma_cm *cm, const struct pvrdma_dest *dest,
			      const struct ib_mad *mad)
{
	struct pvrdma_ah *ah;
	int err;

	if (atomic_read(&cm->sending) >= PVRDMA_CM_MAX_SENDING)
		return -EBUSY;
	/* Soft-RoCE fails the host's whole QP1 over one send that has no source. */
	if (!pvrdma_port_has_gid(cm->host->port, &dest->sgid))
		return -EADDRNOTAVAIL;

	ah = pvrdma_ah_get(cm->host, cm->agent->qp->pd, dest);
	if (IS_ERR(ah))
		return PTR_ERR(ah);
	atomic_inc(&cm->sending);
	pvrdma_cm_trace(cm, PVRDMA_DIRECTION_TX, mad, &dest->dgid);
	err = pvrdma_cm_post(cm->agent, ah->ah, mad, ah);
	if (err) {
		atomic_dec(&cm->sending);
		pvrdma_ah_put(ah);
		return err;
	}
	pvrdma_inc(cm->host->obs, mad_tx);
	return 0;
}

/* Whether the outbox has a message to @dest ahead of @entry, or with NULL anywhere. */
static bool pvrdma_cm_has_earlier(struct pvrdma_cm *cm, const struct pvrdma_dest *dest,
				  const struct pvrdma_cm_waiting *entry)
{
	const struct pvrdma_cm_waiting *other;

	list_for_each_entry(other, &cm->outbox, link) {
		if (other == entry)
			break;
		if (!memcmp(&other->dest, dest, sizeof(*dest)))
			return true;
	}
	return false;
}

/**
 * pvrdma_cm_send() - send a guest's message from the host's QP1
 * @cm: the guest's relay
 * @dest: with a source that the guest may use
 * @mad: our copy of the message
 *
 * All of the guest's connections share QP1, and the search for an absent peer takes
 * a second. So a message that needs one waits in the outbox, and lets others pass.
 *
 * Context: serialized like pvrdma_ah_get().
 * Return: 0, -EBADMSG for what no CM would send, or as pvrdma_ah_get().
 */
int pvrdma_cm_send(struct pvrdma_cm *cm, const struct pvrdma_dest *dest,
		   const struct ib_mad *mad)
{
	struct pvrdma_cm_waiting *entry;
	int err;

	if (!pvrdma_cm_is_valid(mad, &dest->sgid, &dest->dgid))
		return pvrdma_refuse(cm->host->obs, bad_mad, -EBADMSG);
	err = pvrdma_cm_has_earlier(cm, dest, NULL) ? -EAGAIN : pvrdma_cm_transmit(cm, dest, mad);
	if (err != -EAGAIN)
		return err == -EBUSY ? -EAGAIN : err;

	entry = cm->outbox_len < PVRDMA_CM_MAX_OUTBOX ?
		kmalloc(sizeof(*entry), GFP_KERNEL_ACCOUNT) : NULL;
	if (!entry)
		return -EAGAIN;
	entry->dest = *dest;
	entry->mad = *mad;
	list_add_tail(&entry->link, &cm->outbox);
	cm->outbox_len++;
	return 0;
}

static bool pvrdma_cm_owns(struct pvrdma_cm *cm, const union ib_gid *gid)
{
	bool owns;

	spin_lock(&cm->cm_port->claim_lock);
	owns = pvrdma_cm_owner(cm->cm_port, gid) == cm;
	spin_unlock(&cm->cm_port->claim_lock);
	return owns;
}

/*
 * Sends what it can of the outbox, after PVRDMA_HOST_RETRY. It drops a message to
 * nobody, or from an address that the guest has lost. Serialized like pvrdma_cm_send().
 */
void pvrdma_cm_resume(struct pvrdma_cm *cm)
{
	struct pvrdma_cm_waiting *entry, *next;
	int err;

	list_for_each_entry_safe(entry, next, &cm->outbox, link) {
		if (!pvrdma_cm_owns(cm, &entry->dest.sgid))
			err = -EACCES;
		else if (pvrdma_cm_has_earlier(cm, &entry->dest, entry))
			continue;
		else
			err = pvrdma_cm_transmit(cm, &entry->dest, &entry->mad);
		if (err == -EAGAIN || err == -EBUSY)
			continue;
		if (err == -EHOSTUNREACH)
			pvrdma_inc(cm->host->obs, unresolved);
		if (err)
			pvrdma_inc(cm->host->obs, mad_tx_err);
		list_del(&entry->link);
		cm->outbox_len--;
		kfree(entry);
	}
}

int pvrdma_cm_open(struct pvrdma_cm *cm, struct pvrdma_cm_port *cm_port,
		   struct pvrdma_host *host)
{
	int err;

	cm->cm_port = cm_port;
	cm->host = host;
	INIT_LIST_HEAD(&cm->outbox);
	INIT_LIST_HEAD(&cm->inbox);
	cm->agent = ib_register_mad_agent(host->port->ibdev, host->port->num, IB_QPT_GSI,
					  NULL, 0, pvrdma_cm_sent, NULL, cm, 0);
	if (IS_ERR(cm->agent))
		return PTR_ERR(cm->agent);
	err = pvrdma_cm_port_get(cm_port);
	if (err)
		ib_unregister_mad_agent(cm->agent);
	return err;
}

/* Waits for the last sends. The caller holds no claim and has emptied both boxes. */
void pvrdma_cm_close(struct pvrdma_cm *cm)
{
	struct ib_pd *pd = cm->agent->qp->pd;

	ib_unregister_mad_agent(cm->agent);
	pvrdma_ahs_destroy(cm->host, pd);
	pvrdma_cm_port_put(cm->cm_port);
}
