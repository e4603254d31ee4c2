/* SPDX-License-Identifier: GPL-2.0 */
/*
 * A port of a host device (struct pvrdma_port), and one mdev's use of that port (struct
 * pvrdma_host).
 */
#ifndef PVRDMA_PORT_H
#define PVRDMA_PORT_H

#include <linux/hashtable.h>
#include <linux/llist.h>
#include <linux/xarray.h>
#include <rdma/ib_mad.h>
#include <rdma/ib_verbs.h>

#include "abi/group.h"
#include "backend/alias.h"
#include "compat/kernel.h"
#include "mem/mem.h"

/**
 * struct pvrdma_quirks - how a host driver differs from what the verbs promise
 * @name: the driver's name, as the module parameter treat_as takes it
 * @driver_id: the driver's enum rdma_driver_id
 * @refused: why the driver must not serve guests, or NULL
 * @max_entries: how many entries of a page list are safe, or 0 to trust the driver's report
 * @page_sizes: the page sizes that it registers correctly, or 0 to trust the driver's report
 * @send_bytes: the memory that it allocates for each send slot, without the SGEs
 * @extra_sends: the send slots that it adds to each QP
 * @mr_bytes: the memory that it allocates for each MR, without the page list
 * @no_atomics: a kernel QP cannot post atomics, or a kernel MR cannot be their target
 * @no_local_inv: it cannot invalidate a key
 * @no_srq: it gives a kernel user no SRQ
 * @no_ud: it gives a kernel user no UD QP
 * @no_sqd: it lacks the SQD state
 * @no_reuse: a QP that has been used cannot leave RESET
 * @no_last_wqe: it never reports that a QP has taken its last receive from an SRQ
 * @limits_sq_bytes: it can refuse a send queue although depth and SGEs are each within limits
 * @relaxes_order: its kernel MRs use PCIe relaxed ordering
 * @resets_cleanly: a move to RESET ends all DMA and deletes no completion
 * @any_entries: it takes a page list of any length, whatever it reports
 * @places_first: it acknowledges a request only after the data is in memory
 * @ignores_mac: it sends through the IP stack, and needs a MAC address only to loop back
 * @fails_on_drop: it fails a UD QP if the host drops a single packet, and accepts connection
 *	messages from any QP
 * @resets_twice: after a single reset, it would run the slots of dropped sends again
 * @flat_page_list: an MR's page list is one physically contiguous block
 * @copies_late: a copy can still be running after an invalidation has completed
 * @cq_tasklet: older versions free a CQ without waiting for its handler
 * @invalidates_any: a peer can invalidate a fast-registration MR of any PD
 * @needs_route: it fails a QP, even the host's QP1, if a datagram has no IP route
 *
 * The last six quirks form the group "software". Soft-RoCE keeps them even when treat_as gives
 * it the quirks of a NIC.
 */
struct pvrdma_quirks {
	const char *name;
	u32 driver_id;
	const char *refused;
	u32 max_entries;
	u64 page_sizes;
	u32 send_bytes;
	u32 extra_sends;
	u32 mr_bytes;
	bool no_atomics, no_local_inv, no_srq, no_ud, no_sqd, no_reuse, no_last_wqe;
	bool limits_sq_bytes, relaxes_order, resets_cleanly, any_entries;
	bool places_first, ignores_mac, fails_on_drop;

	struct_group(software,		/* treat_as does not replace these */
		bool resets_twice, flat_page_list, copies_late, cq_tasklet, needs_route;
		bool invalidates_any;
	);
};

/* The kinds of object that pvrdma_res_destroy() destroys. All but memory count against a pool. */
enum pvrdma_resource {
	PVRDMA_RES_QP,
	PVRDMA_RES_SRQ,
	PVRDMA_RES_CQ,
	PVRDMA_RES_MR,
	PVRDMA_RES_AH,
	PVRDMA_RES_PD,
	PVRDMA_RES_MEMORY,
	PVRDMA_NUM_POOLS = PVRDMA_RES_MEMORY,
};

/* How a port gets connection messages from the host's QP1; see gsi/hook.c. */
struct pvrdma_hook {
	struct list_head link;
	struct mutex lock;		/* guards all below */
	unsigned int users;
	struct ib_mad_agent *agent;
	int (*driver_op)(struct ib_device *ibdev, int flags, u32 port_num,
			 const struct ib_wc *wc, const struct ib_grh *grh,
			 const struct ib_mad *in, struct ib_mad *out,
			 size_t *out_size, u16 *out_pkey_index);
	struct completion unhooked;
};

/* A RoCE v2 port, shared by all mdevs of one parent. */
struct pvrdma_port {
	struct ib_device *ibdev;
	u32 num;
	struct pvrdma_quirks quirks;
	struct ib_device_attr attrs;	/* the device's attributes, less what the quirks rule out */
	u32 max_entries;		/* the most entries in an MR's page list */
	u64 page_sizes;
	/* A page that is mapped before some regions, but lies outside every MR. */
	struct page *padding;

	struct xarray mrs;		/* each struct pvrdma_hmr, by key index; RCU */
	struct xarray qp_owner;		/* the PD of each QP number, only for comparison */

	struct mutex link_lock;		/* guards @endpoints, and the making of direct links */
	struct xarray endpoints;	/* by QP number */

	/* Guards the next three fields, and the inboxes of connection messages and datagrams. */
	spinlock_t claim_lock;
	struct list_head claims;
	struct xarray ud_qps;		/* by QP number; see ud/send.c */
	/* No GID has been seen at or above this index; it only grows. */
	u32 gids_end;

	spinlock_t pool_lock;		/* guards @taken, here and in every host */
	u32 taken[PVRDMA_NUM_POOLS];

	struct mutex orphan_lock;	/* guards @orphans */
	struct list_head orphans;

	struct pvrdma_hook hook;
};

/* A guest's claim to an address. @host is set while the guest has the address to itself. */
struct pvrdma_claim {
	union ib_gid gid;
	struct pvrdma_host *host;
	struct list_head link;
};

/* Deferred work: a function that may wait for the host device, and so must not run in a pass. */
struct pvrdma_deferred {
	struct llist_node node;
	void (*run)(struct pvrdma_deferred *deferred);
};

/* A QP of the module's own; see verbs/private_qp.c. */
struct pvrdma_private_qp {
	struct pvrdma_host *host;
	struct ib_pd *pd;
	enum ib_qp_type type;
	struct mutex lock;		/* guards the QP and its one request */
	struct ib_cq *cq;
	struct ib_qp *qp;
	struct completion done;
	/* The QP may be built even beyond the guest's quota; see pool.c. */
	bool admitted;
};

/* An open mdev's connection messages; see gsi/relay.c. */
struct pvrdma_relay {
	struct ib_mad_agent *agent;
	atomic_t sending;
	/* Sends the messages if the port has the quirk fails_on_drop. */
	struct pvrdma_private_qp sender;
	struct llist_head outgoing;		/* messages for @sender, newest first */
	struct work_struct send_work;
	bool closing;
	struct pvrdma_hq *qp1;		/* under the port's claim_lock, like the inbox */
	struct list_head inbox;
	unsigned int inbox_len;
};

#define PVRDMA_MAX_PREFIXES	16

struct pvrdma_prefix {
	union ib_gid gid;
	u32 length;			/* in bits of @gid */
};

/* An mdev's membership of a group; see gsi/members.c. The port's claim_lock guards it. */
struct pvrdma_membership {
	bool has_key;
	u8 key[PVRDMA_GROUP_KEY_SIZE];
	u32 nr_prefixes;
	struct pvrdma_prefix prefixes[PVRDMA_MAX_PREFIXES];
	struct list_head inbox;
	u32 inbox_len;
};

/* A message between two members. Unless it @is_foreign, the group's key has authenticated it. */
struct pvrdma_letter {
	struct list_head link;
	union ib_gid ours, theirs;
	u64 nonce;
	bool is_foreign;		/* an ordinary CM's answer to a probe, with no @msg */
	struct pvrdma_group_msg msg;
};

enum pvrdma_direct {
	PVRDMA_DIRECT_OFF,
	PVRDMA_DIRECT_SELF,
	PVRDMA_DIRECT_ALL,
};

/* The events that pvrdma_host.signal reports to the data path. */
enum pvrdma_host_event {
	PVRDMA_HOST_RETRY,	/* a waiting request may now be able to continue */
	PVRDMA_HOST_LETTER,	/* the inbox of the group has a message */
	PVRDMA_HOST_PORT_DOWN,
	PVRDMA_HOST_PORT_UP,
	PVRDMA_HOST_FATAL,
};

/* One mdev's use of a port. */
struct pvrdma_host {
	struct pvrdma_port *port;
	struct pvrdma_obs *obs;
	struct pvrdma_mem *mem;
	/* Reports an event to the data path. Called in any context. */
	void (*signal)(struct pvrdma_host *host, enum pvrdma_host_event event);
	enum pvrdma_direct direct;
	u64 max_queue_bytes;
	u32 max_ahs;
	u32 entitled;			/* a bit for each pool whose limit the administrator set */
	u32 taken[PVRDMA_NUM_POOLS];

	struct ib_event_handler handler;
	struct pvrdma_relay relay;
	struct pvrdma_membership membership;
	/* Those of the last load, or NULL. They are constant while the device runs. */
	struct pvrdma_aliases *aliases;
	struct xarray placeholders;	/* by key index; see verbs/mr.c */
	atomic64_t queue_bytes;
	/* The part of @queue_bytes that charge.c has added to @memcg. */
	atomic64_t driver_bytes;

	spinlock_t port_lock;		/* guards @port_attr */
	struct ib_port_attr port_attr;
	/* Jiffies at the last query, or 0 if @port_attr is out of date. */
	unsigned long port_attr_time;
	struct work_struct port_query;
	struct completion port_queried;

	struct llist_head deferred;
	struct work_struct deferred_work;
	struct mem_cgroup *memcg;

	spinlock_t ready_lock;		/* guards the ready list of each poll group */
	struct list_head endpoints;	/* under the port's link_lock */

	spinlock_t publish_lock;	/* guards the two counts, and whether PDs are published */
	u32 nr_unpublished;		/* valid MRs that the host device lacks */
	u32 nr_atomic_pds;		/* PDs in which the host device could run an atomic */

	struct mutex page_lock;		/* guards the page cache */
	struct xarray pages;		/* by guest pfn */
	struct list_head idle_pages;	/* least recently used first */
	u32 nr_idle_pages;

	struct mutex ah_lock;		/* guards the cache of address handles */
	struct list_head ahs;		/* least recently used first */
	u32 nr_ahs;
	DECLARE_HASHTABLE(ah_table, 8);
	atomic_t lookups;
};

/* Tells whether the driver has failed to destroy an object, which may go on using any memory. */
static inline bool pvrdma_host_has_leaked(const struct pvrdma_host *host)
{
	return READ_ONCE(host->mem->abandoned);
}

static inline bool pvrdma_host_has_cache(const struct pvrdma_host *host)
{
	return READ_ONCE(host->nr_idle_pages) || READ_ONCE(host->nr_ahs);
}

/* host.c */
int pvrdma_port_init(struct pvrdma_port *port, struct ib_device *ibdev);
void pvrdma_port_exit(struct pvrdma_port *port);
void pvrdma_host_init(struct pvrdma_host *host);
int pvrdma_host_open(struct pvrdma_host *host);
void pvrdma_host_close(struct pvrdma_host *host);
void pvrdma_host_query_port(struct pvrdma_host *host, bool refresh, struct ib_port_attr *attr);

/* gids.c */
int pvrdma_source_check(struct pvrdma_port *port, const union ib_gid *gid);
bool pvrdma_path_is_local(struct pvrdma_port *port, const struct rdma_ah_attr *path);

/* port.c */
bool pvrdma_port_may_invalidate(struct pvrdma_port *port, u32 qpn, bool at_guest, u32 key);
struct pvrdma_host *pvrdma_claim_owner(struct pvrdma_port *port, const union ib_gid *gid);
int pvrdma_claim(struct pvrdma_host *host, struct pvrdma_claim *claim);
void pvrdma_unclaim(struct pvrdma_claim *claim);
int pvrdma_host_charge(struct pvrdma_host *host, struct rdma_cgroup **cgroup, bool context);
void pvrdma_host_uncharge(struct pvrdma_host *host, struct rdma_cgroup **cgroup, bool context);

/* gsi/members.c */
struct dentry *pvrdma_members_faults_create(void);
void pvrdma_members_set_key(struct pvrdma_host *host, const u8 *key);
void pvrdma_members_set(struct pvrdma_host *host, const struct pvrdma_prefix *prefixes, u32 count);
u32 pvrdma_members_get(struct pvrdma_host *host, struct pvrdma_prefix *prefixes);
bool pvrdma_members_cover(struct pvrdma_host *host, const union ib_gid *gid);
int pvrdma_letter_send(struct pvrdma_host *host, const struct pvrdma_letter *letter, bool probe);
struct pvrdma_letter *pvrdma_letter_take(struct pvrdma_host *host);

/* charge.c */
int pvrdma_host_reserve(struct pvrdma_host *host, u64 bytes);
void pvrdma_host_unreserve(struct pvrdma_host *host, u64 bytes);

/* deferred.c */
void pvrdma_defer(struct pvrdma_host *host, struct pvrdma_deferred *deferred,
		  void (*run)(struct pvrdma_deferred *deferred));
void pvrdma_deferred_flush(struct pvrdma_host *host);

/* quirks.c */
void pvrdma_quirks_apply(struct pvrdma_port *port, const struct ib_device_attr *attrs);

/* direct/link.c */
void pvrdma_direct_review(struct pvrdma_host *host, bool port_failed);

#endif /* PVRDMA_PORT_H */
