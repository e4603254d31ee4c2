// SPDX-License-Identifier: GPL-2.0
/*
 * Sending and authenticating the messages between the members of a group; see abi/group.h.
 *
 * The messages use the guests' addresses, so they follow a guest to whichever host runs it. A
 * guest can forge any packet through its own NIC, so each message has a tag. The tag is checked
 * before a message takes room in the inbox. This file is the only one that reads the key.
 */
#include <crypto/algapi.h>
#include <linux/fault-inject.h>
#include <net/ipv6.h>

#include "backend/private.h"

#define PVRDMA_MAX_LETTERS	256
/* Anyone can send the answer of a native peer, so those must leave room for the members. */
#define PVRDMA_MAX_FOREIGN	32

#ifdef CONFIG_FAULT_INJECTION_DEBUG_FS
static DECLARE_FAULT_ATTR(pvrdma_fail_group);
#endif

/**
 * pvrdma_members_faults_create() - let tests drop the messages of groups, if the kernel can
 *
 * Context: may sleep.
 * Return: the debugfs directory, for debugfs_remove().
 */
struct dentry *pvrdma_members_faults_create(void)
{
#ifdef CONFIG_FAULT_INJECTION_DEBUG_FS
	return fault_create_debugfs_attr("fail_pvrdma_group", NULL, &pvrdma_fail_group);
#else
	return NULL;
#endif
}

static bool pvrdma_letter_has_room(const struct pvrdma_membership *group, bool foreign)
{
#ifdef CONFIG_FAULT_INJECTION_DEBUG_FS
	if (pvrdma_fail_group.probability && should_fail(&pvrdma_fail_group, 1))
		return false;
#endif
	return group->inbox_len < (foreign ? PVRDMA_MAX_FOREIGN : PVRDMA_MAX_LETTERS);
}

/**
 * pvrdma_members_set_key() - replace the group's key
 * @host: the host
 * @key: PVRDMA_GROUP_KEY_SIZE bytes, or NULL for no key
 *
 * Context: does not sleep.
 */
void pvrdma_members_set_key(struct pvrdma_host *host, const u8 *key)
{
	struct pvrdma_membership *group = &host->membership;

	spin_lock(&host->port->claim_lock);
	group->has_key = key;
	memzero_explicit(group->key, sizeof(group->key));
	if (key)
		memcpy(group->key, key, sizeof(group->key));
	spin_unlock(&host->port->claim_lock);
}

/**
 * pvrdma_members_set() - replace the prefixes of the addresses that may be members
 * @host: the host
 * @prefixes: the prefixes
 * @count: at most PVRDMA_MAX_PREFIXES
 *
 * Context: does not sleep.
 */
void pvrdma_members_set(struct pvrdma_host *host, const struct pvrdma_prefix *prefixes, u32 count)
{
	spin_lock(&host->port->claim_lock);
	memcpy(host->membership.prefixes, prefixes, count * sizeof(*prefixes));
	WRITE_ONCE(host->membership.nr_prefixes, count);
	spin_unlock(&host->port->claim_lock);
}

/**
 * pvrdma_members_get() - read what pvrdma_members_set() has set
 * @host: the host
 * @prefixes: receives the prefixes, and must have room for PVRDMA_MAX_PREFIXES
 *
 * Context: does not sleep.
 * Return: their number.
 */
u32 pvrdma_members_get(struct pvrdma_host *host, struct pvrdma_prefix *prefixes)
{
	u32 count;

	spin_lock(&host->port->claim_lock);
	count = host->membership.nr_prefixes;
	memcpy(prefixes, host->membership.prefixes, count * sizeof(*prefixes));
	spin_unlock(&host->port->claim_lock);
	return count;
}

static bool __pvrdma_members_cover(const struct pvrdma_membership *group, const union ib_gid *gid)
{
	const struct pvrdma_prefix *prefix;

	for (prefix = group->prefixes; prefix < group->prefixes + group->nr_prefixes; prefix++)
		if (ipv6_prefix_equal((const struct in6_addr *)&prefix->gid,
				      (const struct in6_addr *)gid, prefix->length))
			return true;
	return false;
}

/**
 * pvrdma_members_cover() - tell whether an address may be a member's
 * @host: the host
 * @gid: the address
 *
 * Context: does not sleep.
 * Return: true if one of the group's prefixes has the address.
 */
bool pvrdma_members_cover(struct pvrdma_host *host, const union ib_gid *gid)
{
	bool covered;

	if (!READ_ONCE(host->membership.nr_prefixes))
		return false;
	spin_lock(&host->port->claim_lock);
	covered = __pvrdma_members_cover(&host->membership, gid);
	spin_unlock(&host->port->claim_lock);
	return covered;
}

/* Computes the tag of a MAD. Returns false if the group has no key, or does not cover @peer. */
static bool pvrdma_members_tag(struct pvrdma_host *host, const union ib_gid *peer,
			       const struct pvrdma_dest *route, const struct ib_mad *mad, u8 *tag)
{
	const struct pvrdma_membership *group = &host->membership;
	struct blake2s_ctx hash;

	lockdep_assert_held(&host->port->claim_lock);
	if (!group->has_key || !__pvrdma_members_cover(group, peer))
		return false;
	blake2s_init_key(&hash, PVRDMA_GROUP_TAG_SIZE, group->key, sizeof(group->key));
	blake2s_update(&hash, route->sgid.raw, sizeof(route->sgid));
	blake2s_update(&hash, route->dgid.raw, sizeof(route->dgid));
	blake2s_update(&hash, (const u8 *)mad, sizeof(*mad) - PVRDMA_GROUP_TAG_SIZE);
	blake2s_final(&hash, tag);
	return true;
}

/**
 * pvrdma_letter_send() - send a message to another member, once
 * @host: an open host
 * @letter: the message and its addresses
 * @probe: whether an address that is no member's should say so
 *
 * Context: may sleep, but never waits for a peer.
 * Return: 0; -ENOKEY if the group's settings rule the message out; -ENXIO if the address is on
 * this port and no running guest has it; or an error of pvrdma_relay_send().
 */
int pvrdma_letter_send(struct pvrdma_host *host, const struct pvrdma_letter *letter, bool probe)
{
	struct pvrdma_dest route = { letter->ours, letter->theirs };
	struct ib_mad mad = { .mad_hdr = {
		.base_version = IB_MGMT_BASE_VERSION, .mgmt_class = IB_MGMT_CLASS_CM,
		.class_version = PVRDMA_CM_CLASS_VERSION, .method = IB_MGMT_METHOD_SEND,
		.attr_id = cpu_to_be16(probe ? PVRDMA_CM_DREQ : PVRDMA_CM_DREP),
		.tid = cpu_to_be64(letter->nonce),
	} };
	struct pvrdma_group_msg *msg = (void *)mad.data;
	bool allowed;
	int err;

	*msg = letter->msg;
	msg->magic = PVRDMA_GROUP_MAGIC;
	spin_lock(&host->port->claim_lock);
	allowed = pvrdma_members_tag(host, &route.dgid, &route, &mad, msg->tag);
	spin_unlock(&host->port->claim_lock);
	if (!allowed)
		return -ENOKEY;
	if (!pvrdma_claim_owner(host->port, &route.dgid) &&
	    !pvrdma_source_check(host->port, &route.dgid))
		return -ENXIO;
	err = pvrdma_relay_send(host, &route, &mad);
	if (err)
		return err;
	pvrdma_inc(host->obs, group_tx);
	trace_pvrdma_group_msg(host->obs->id, PVRDMA_DIRECTION_TX, msg->is_answer, msg->topic,
			       msg->status.state, route.dgid.raw);
	return 0;
}

static bool pvrdma_msg_is_valid(const struct pvrdma_group_msg *msg)
{
	return msg->is_answer <= 1 && msg->topic <= PVRDMA_TOPIC_BLOCKED &&
	       msg->count <= PVRDMA_GROUP_ENTRIES && msg->status.generation &&
	       msg->status.state <= PVRDMA_PEER_SHELVED && msg->status.willing <= 1;
}

/*
 * Takes a valid connection message that is the group's business and not the guest's, and returns
 * whether it was one. The guest's CM answers the probes of strangers, as any other CM would.
 */
bool pvrdma_letter_deliver(struct pvrdma_host *host, const struct pvrdma_cm_msg *cm)
{
	const struct pvrdma_group_msg *msg = (const void *)cm->wire.mad.data;
	u16 attr = be16_to_cpu(cm->wire.mad.mad_hdr.attr_id);
	struct pvrdma_membership *group = &host->membership;
	struct pvrdma_dest route = { cm->sgid, cm->dgid };
	bool foreign = msg->magic != PVRDMA_GROUP_MAGIC;
	struct pvrdma_letter *letter = NULL;
	u8 tag[PVRDMA_GROUP_TAG_SIZE];

	lockdep_assert_held(&host->port->claim_lock);
	if ((attr != PVRDMA_CM_DREP && (attr != PVRDMA_CM_DREQ || foreign)) ||
	    memchr_inv(msg->no_connection, 0, sizeof(msg->no_connection)) ||
	    !__pvrdma_members_cover(group, &cm->sgid))
		return false;
	if (pvrdma_letter_has_room(group, foreign) &&
	    (foreign || (pvrdma_members_tag(host, &cm->sgid, &route, &cm->wire.mad, tag) &&
			 !crypto_memneq(tag, msg->tag, sizeof(tag)) && pvrdma_msg_is_valid(msg))))
		letter = kmalloc(sizeof(*letter), GFP_NOWAIT | __GFP_NOWARN);
	if (!letter) {
		pvrdma_inc(host->obs, group_rx_err);
		return true;
	}
	*letter = (struct pvrdma_letter){
		.ours = cm->dgid, .theirs = cm->sgid, .is_foreign = foreign, .msg = *msg,
		.nonce = be64_to_cpu(cm->wire.mad.mad_hdr.tid),
	};
	list_add_tail(&letter->link, &group->inbox);
	group->inbox_len++;
	if (!foreign) {
		pvrdma_inc(host->obs, group_rx);
		trace_pvrdma_group_msg(host->obs->id, PVRDMA_DIRECTION_RX, msg->is_answer,
				       msg->topic, msg->status.state, cm->sgid.raw);
	}
	host->signal(host, PVRDMA_HOST_LETTER);
	return true;
}

/**
 * pvrdma_letter_take() - take the oldest message from the inbox
 * @host: the host
 *
 * Context: does not sleep.
 * Return: the message, to free with kfree(), or NULL.
 */
struct pvrdma_letter *pvrdma_letter_take(struct pvrdma_host *host)
{
	struct pvrdma_membership *group = &host->membership;
	struct pvrdma_letter *letter;

	spin_lock(&host->port->claim_lock);
	letter = list_first_entry_or_null(&group->inbox, struct pvrdma_letter, link);
	if (letter) {
		list_del(&letter->link);
		group->inbox_len--;
	}
	spin_unlock(&host->port->claim_lock);
	return letter;
}
