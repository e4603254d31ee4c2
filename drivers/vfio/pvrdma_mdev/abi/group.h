/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The messages between two devices of a group; Documentation/groups.rst has the protocol.
 *
 * A message travels as the private data of a connection manager's DREP, which no CM answers or
 * acts on, since it names no connection. A probe is a DREQ instead. Any CM answers that with an
 * empty DREP, which tells the sender at once that the address is no member's.
 *
 * Numbers are little-endian. No structure has padding.
 */
#ifndef PVRDMA_ABI_GROUP_H
#define PVRDMA_ABI_GROUP_H

#include <linux/build_bug.h>
#include <linux/types.h>

#define PVRDMA_GROUP_MAGIC	0x31475650	/* "PVG1" */
#define PVRDMA_GROUP_KEY_SIZE	32
#define PVRDMA_GROUP_TAG_SIZE	16
#define PVRDMA_GROUP_ENTRIES	17

/* The state of a pairing. control/pairing.c has the diagram. */
enum pvrdma_peer_state {
	PVRDMA_PEER_NEW,
	PVRDMA_PEER_NATIVE,
	PVRDMA_PEER_JOINED,
	PVRDMA_PEER_LIVE,
	PVRDMA_PEER_DRAINING,
	PVRDMA_PEER_QUIET,
	PVRDMA_PEER_SHELVED,
};

/* The generations of two devices, which name one period in which their connections run. */
struct pvrdma_ticket {
	__u64 ours;
	__u64 theirs;
};

/* What a device says of itself and of one pairing. */
struct pvrdma_status {
	__u64 generation;
	struct pvrdma_ticket ticket;	/* zeros in NEW and NATIVE */
	struct pvrdma_ticket previous;	/* the ticket that @ticket has replaced */
	__u32 nr_aliases;
	__u32 outstanding;		/* sends that a drain still waits for */
	__u8 state;
	__u8 willing;			/* it will join, even if it must stop first */
	__u8 reserved[6];
};

enum pvrdma_topic {
	PVRDMA_TOPIC_STATUS,
	PVRDMA_TOPIC_ALIASES,	/* the answer's entries are aliases, from @offset on */
	PVRDMA_TOPIC_BLOCKED,	/* the answer repeats those of the poll's entries that are true */
};

/*
 * An entry of PVRDMA_TOPIC_BLOCKED asks whether the answerer's QP has run none of the asker's
 * outstanding sends, and will run none before it is shelved.
 */
#define PVRDMA_BLOCKED_NAME	GENMASK_ULL(63, 40)	/* of the answerer's QP */
#define PVRDMA_BLOCKED_HANDLE	GENMASK_ULL(39, 25)	/* of the asker's QP */
#define PVRDMA_BLOCKED_MESSAGE	BIT_ULL(24)		/* the oldest send consumes a receive */
#define PVRDMA_BLOCKED_COUNT	GENMASK_ULL(23, 0)	/* the asker's completed messages */

/* The data of the MAD. Its transaction ID is a nonce, which an answer repeats. */
struct pvrdma_group_msg {
	__u8 no_connection[12];		/* zeros, where a CM looks for its IDs and a QP */
	__u32 magic;
	__u8 is_answer;
	__u8 topic;
	__u16 count;			/* of @entries */
	__u32 offset;
	struct pvrdma_status status;
	__u64 entries[PVRDMA_GROUP_ENTRIES];
	/* Keyed BLAKE2s of the source GID, the destination GID and the MAD up to here. */
	__u8 tag[PVRDMA_GROUP_TAG_SIZE];
};

static_assert(sizeof(struct pvrdma_group_msg) == 232, "the data of a MAD");

#endif /* PVRDMA_ABI_GROUP_H */
