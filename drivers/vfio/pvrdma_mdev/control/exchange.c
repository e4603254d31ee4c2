// SPDX-License-Identifier: GPL-2.0
/*
 * Sending polls, and answering those of the peers.
 *
 * A pairing has at most one poll under way, and repeats it until the answer comes. Each message
 * carries its sender's whole status, so any message can be lost, repeated or overtaken. Every
 * message here has been authenticated, but its sender may still lie.
 */
#include <linux/nospec.h>
#include <linux/random.h>

#include "control/pairing.h"

/* The time until a poll is repeated. It doubles with each try. */
#define PVRDMA_FIRST_RETRY_MS	4
#define PVRDMA_LAST_RETRY_MS	200
/* From this try on, the peer may have moved, so its MAC address is looked up again. */
#define PVRDMA_DOUBT_TRIES	3
/* How many messages are handled while a guest's command may be waiting for the lock. */
#define PVRDMA_LETTER_BUDGET	64

static void pvrdma_poll_compose(struct pvrdma_pairing *p, struct pvrdma_group_msg *msg)
{
	struct pvrdma_qp *qp, *last = NULL;

	if (p->incoming && pvrdma_state_may_join(p->peer.state)) {
		msg->topic = PVRDMA_TOPIC_ALIASES;
		msg->offset = p->fetched;
	}
	if (p->peer.state != PVRDMA_PEER_DRAINING)
		return;
	msg->topic = PVRDMA_TOPIC_BLOCKED;
	pvrdma_for_each_paired(qp, p) {
		if (msg->count == PVRDMA_GROUP_ENTRIES)
			break;
		msg->entries[msg->count] = pvrdma_drain_question(qp);
		msg->count += !!msg->entries[msg->count];
		last = qp;
	}
	/* The next poll asks about other QPs. */
	if (last)
		list_move(&p->qps, &last->of_peer);
}

void pvrdma_pairing_poll(struct pvrdma_dev *dev, struct pvrdma_pairing *p)
{
	struct pvrdma_letter letter = { .ours = p->peer.ours, .theirs = p->peer.theirs };
	bool probe = p->peer.state <= PVRDMA_PEER_NATIVE;
	u32 ms = PVRDMA_FIRST_RETRY_MS;
	int err;

	if (!p->nonce) {
		p->nonce = get_random_u64() ?: 1;
		p->polls++;
		p->asked = false;
	}
	if (p->doubts)
		pvrdma_ahs_forget(&dev->dp.host, &letter.theirs);
	letter.nonce = p->nonce;
	letter.msg.status = pvrdma_pairing_status(dev, p);
	pvrdma_poll_compose(p, &letter.msg);
	err = pvrdma_letter_send(&dev->dp.host, &letter, probe);
	p->doubts = !err && p->tries >= PVRDMA_DOUBT_TRIES;
	if (err != -EAGAIN && err != -EBUSY && err != -EADDRNOTAVAIL)
		ms = min(ms << min(p->tries++, 8U), (u32)PVRDMA_LAST_RETRY_MS);
	p->due = ktime_add_ms(ktime_get(), ms);
	if (probe && !p->theirs.generation && (err == -ENXIO || err == -ENOKEY))
		pvrdma_pairing_is_native(dev, p);
}

static void pvrdma_answer_compose(struct pvrdma_dev *dev, struct pvrdma_pairing *p,
				  const struct pvrdma_group_msg *poll, struct pvrdma_group_msg *msg)
{
	const struct pvrdma_aliases *aliases = dev->dp.host.aliases;
	u32 i;

	msg->is_answer = true;
	msg->topic = poll->topic;
	if (poll->topic == PVRDMA_TOPIC_ALIASES && aliases && poll->offset < aliases->count) {
		msg->offset = array_index_nospec(poll->offset, aliases->count);
		msg->count = min(aliases->count - msg->offset, (u32)PVRDMA_GROUP_ENTRIES);
		memcpy(msg->entries, aliases->entries + msg->offset, msg->count * sizeof(u64));
	}
	if (poll->topic == PVRDMA_TOPIC_BLOCKED &&
	    pvrdma_ticket_equal(p->ticket, poll->status.ticket))
		for (i = 0; i < poll->count; i++)
			if (pvrdma_drain_confirm(dev, p, poll->entries[i]))
				msg->entries[msg->count++] = poll->entries[i];

	msg->status = pvrdma_pairing_status(dev, p);
	msg->status.willing &= pvrdma_join_is_due(&msg->status, poll->status.generation);
	p->offered |= msg->status.willing && poll->status.willing;
}

/* A poll may be a replay. So if it has news, we only poll the peer in turn. */
static void pvrdma_poll_handle(struct pvrdma_dev *dev, const struct pvrdma_letter *poll)
{
	struct pvrdma_pairing *p = pvrdma_pairing_get(dev, &poll->ours, &poll->theirs);
	struct pvrdma_letter answer = {
		.ours = poll->ours, .theirs = poll->theirs, .nonce = poll->nonce,
	};
	const struct pvrdma_status *theirs = &poll->msg.status;

	if (IS_ERR_OR_NULL(p) || p == &dev->self)
		return;
	if (theirs->generation != p->rumour)
		pvrdma_ahs_forget(&dev->dp.host, &poll->theirs);
	p->rumour = theirs->generation;
	if (!dev->dp.stopped)
		pvrdma_pairing_follow(dev, p, theirs);
	pvrdma_answer_compose(dev, p, &poll->msg, &answer.msg);
	pvrdma_letter_send(&dev->dp.host, &answer, false);
	if (theirs->generation != p->theirs.generation ||
	    !pvrdma_ticket_equal(theirs->ticket, p->theirs.ticket) ||
	    !pvrdma_ticket_equal(theirs->ticket, p->ticket))
		pvrdma_pairing_ask(p);
}

/* Takes the entries of an answer. Returns whether they have brought the pairing further. */
static bool pvrdma_entries_take(struct pvrdma_dev *dev, struct pvrdma_pairing *p,
				const struct pvrdma_group_msg *msg)
{
	bool useful = false;
	u32 i;

	if (msg->topic == PVRDMA_TOPIC_ALIASES && p->incoming && msg->offset == p->fetched &&
	    msg->status.generation == p->incoming_generation &&
	    msg->count <= p->incoming->count - p->fetched) {
		memcpy(p->incoming->entries + p->fetched, msg->entries, msg->count * sizeof(u64));
		p->fetched += msg->count;
		useful = msg->count;
	}
	if (msg->topic == PVRDMA_TOPIC_BLOCKED && p->peer.state == PVRDMA_PEER_DRAINING &&
	    pvrdma_ticket_equal(p->ticket, msg->status.ticket))
		for (i = 0; i < msg->count; i++)
			useful |= pvrdma_drain_accept(dev, p, msg->entries[i]);
	return useful;
}

static void pvrdma_answer_handle(struct pvrdma_dev *dev, const struct pvrdma_letter *answer)
{
	struct pvrdma_pairing *p = pvrdma_pairing_find(dev, &answer->ours, &answer->theirs);

	if (!p || !p->nonce || p->nonce != answer->nonce || !pvrdma_pairing_polls(dev, p))
		return;
	if (answer->is_foreign) {
		if (p->peer.state <= PVRDMA_PEER_NATIVE && !p->theirs.generation)
			pvrdma_pairing_is_native(dev, p);
		return;
	}
	p->doubts = false;
	if (pvrdma_entries_take(dev, p, &answer->msg))
		pvrdma_pairing_ask(p);
	pvrdma_pairing_answered(dev, p, &answer->msg.status);
}

void pvrdma_letters_handle(struct pvrdma_dev *dev)
{
	int budget = PVRDMA_LETTER_BUDGET;
	struct pvrdma_letter *letter;

	while (budget-- && (letter = pvrdma_letter_take(&dev->dp.host))) {
		pvrdma_status_mirror(&letter->msg.status);
		if (!letter->is_foreign && letter->msg.status.nr_aliases > PVRDMA_MAX_ALIASES)
			pvrdma_inc(&dev->dp.obs, group_rx_err);
		else if (dev->running && (letter->is_foreign || letter->msg.is_answer))
			pvrdma_answer_handle(dev, letter);
		else if (dev->running)
			pvrdma_poll_handle(dev, letter);
		kfree(letter);
	}
	if (budget < 0)
		pvrdma_pairings_call(&dev->dp);
}
