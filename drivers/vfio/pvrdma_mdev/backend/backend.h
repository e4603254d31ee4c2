/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The host's side of a guest's objects: ib_core verbs and DMA mappings. This
 * layer never reads a guest ring, and trusts that its caller checked the
 * values that it passes.
 *
 * Functions marked "serialized" share state that the caller's data-path lock
 * guards. The others need only that their object stays alive. All may sleep.
 */
#ifndef PVRDMA_HOST_H
#define PVRDMA_HOST_H

#include <linux/hashtable.h>
#include <linux/xarray.h>
#include <rdma/ib_addr.h>
#include <rdma/ib_verbs.h>

#include "mem/mem.h"

#define PVRDMA_MAX_SGE		32
#define PVRDMA_REAP_BATCH	32
/* Pins that the page cache keeps although no request uses them. */
#define PVRDMA_CACHE_PAGES	4096

struct rdma_cgroup;

/**
 * struct pvrdma_port - a RoCE v2 port, shared by all mdevs of one parent
 * @ibdev: its device
 * @num: its number
 * @key_owner: the guest PD of each key index; compared, never dereferenced
 * @qp_owner: likewise for each QP number
 */
struct pvrdma_port {
	struct ib_device *ibdev;
	u32 num;
	struct xarray key_owner;
	struct xarray qp_owner;
};

/* Bits of pvrdma_host.events. */
enum {
	PVRDMA_HOST_PORT_DOWN,
	PVRDMA_HOST_PORT_UP,
	PVRDMA_HOST_GIDS,	/* the GID table changed */
	PVRDMA_HOST_FATAL,
	PVRDMA_HOST_RETRY,	/* what a send queue waits for may have come */
	PVRDMA_HOST_MAD,	/* a connection message arrived */
};

/* One open mdev's use of a port. */
struct pvrdma_host {
	struct pvrdma_port *port;
	struct pvrdma_obs *obs;
	struct pvrdma_mem *mem;
	/* There is work for the caller's thread. Called in any context. */
	void (*wake)(struct pvrdma_host *host);
	unsigned long events;
	struct ib_event_handler handler;

	atomic_t lookups;
	atomic64_t queue_bytes;
	u64 max_queue_bytes;

	struct ib_port_attr port_attr;
	unsigned long port_attr_time;	/* 0 if it is out of date */

	spinlock_t ready_lock;		/* guards @ready and pvrdma_hcq.ready */
	struct list_head ready;		/* CQs that the host notified */

	/* Serialized. */
	struct list_head active;	/* CQs that are polled, not armed */
	struct xarray pages;		/* the page cache, by guest pfn */
	struct list_head idle_pages;	/* least recently used first */
	u32 nr_idle_pages;
	struct list_head ahs;		/* least recently used first */
	u32 nr_ahs, max_ahs;
	DECLARE_HASHTABLE(ah_table, 8);
	struct ib_wc wcs[PVRDMA_REAP_BATCH];
	struct scatterlist fast_reg_sg[PVRDMA_FAST_REG_MAX_PAGES];
};

/* The private QP that registers a PD's regions; see registrar.c. */
struct pvrdma_registrar {
	struct mutex lock;		/* guards the QP and its one request */
	struct ib_cq *cq;
	struct ib_qp *qp;
	struct completion done;
};

struct pvrdma_hpd {
	struct pvrdma_host *host;
	struct ib_pd *pd;
	struct pvrdma_registrar registrar;
};

/* A host MR. @pins and @sgt are set in a region, whose pages never change. */
struct pvrdma_hmr {
	struct pvrdma_hpd *hpd;
	struct ib_mr *mr;
	u32 npages;
	struct pvrdma_pins *pins;
	struct sg_table sgt;
};

/* A guest page in the cache: pinned, and mapped for the host device. */
struct pvrdma_page {
	u64 iova;
	u64 dma;
	struct page *page;
	u32 users;
	struct list_head idle;
	unsigned long idle_since;
};

/* Bytes of our own that the host device can read, by the DMA key. */
struct pvrdma_copy {
	void *data;
	u64 dma;
	u32 length;
};

/**
 * struct pvrdma_hcq - a host CQ, with room for all that its queues can hold
 * @host: its owner
 * @cq: the verbs object
 * @complete: called for each completion; serialized
 * @settle: called after each round of those, and after a QP or SRQ event
 * @events: a bit for each ib_event_type raised on its QP or SRQ
 * @ready: link in @host->ready
 * @active: link in @host->active
 * @empty_polls: how many polls in a row found nothing
 */
struct pvrdma_hcq {
	struct pvrdma_host *host;
	struct ib_cq *cq;
	void (*complete)(const struct ib_wc *wc);
	void (*settle)(struct pvrdma_hcq *hcq);
	unsigned long events;
	struct list_head ready;
	struct list_head active;
	u32 empty_polls;
};

struct pvrdma_hsrq {
	struct ib_srq *srq;
	struct pvrdma_hcq hcq;
	u64 bytes;
};

struct pvrdma_hqp {
	struct ib_qp *qp;
	struct pvrdma_hcq hcq;
	u64 bytes;
};

/* Where a packet goes. It is hashed and compared whole, so it has no hole. */
struct pvrdma_dest {
	union ib_gid sgid;
	union ib_gid dgid;
	u32 flow_label;
	u16 traffic_class;
	u16 sl;
};

/* The search for a destination's MAC address. */
struct pvrdma_lookup {
	struct pvrdma_host *host;
	const struct ib_gid_attr *sgid_attr;
	struct rdma_dev_addr addr;
	int status;
	struct completion done;
};

struct pvrdma_ah {
	struct ib_ah *ah;
	atomic_t users;
	struct ib_pd *pd;
	struct pvrdma_dest dest;
	struct pvrdma_lookup lookup;
	struct rdma_cgroup *cgroup;
	unsigned long expires;
	struct hlist_node hash;
	struct list_head link;
};

/* port.c */
u32 pvrdma_port_find(struct ib_device *ibdev);
void pvrdma_port_init(struct pvrdma_port *port, struct ib_device *ibdev, u32 num);
bool pvrdma_port_is_active(struct pvrdma_port *port);
bool pvrdma_port_has_gid(struct pvrdma_port *port, const union ib_gid *gid);
bool pvrdma_port_may_invalidate(struct pvrdma_port *port, u32 qpn, bool at_guest, u32 key);
void pvrdma_host_open(struct pvrdma_host *host);
void pvrdma_host_close(struct pvrdma_host *host);
void pvrdma_host_raise(struct pvrdma_host *host, int event);
const struct ib_port_attr *pvrdma_host_query_port(struct pvrdma_host *host);
int pvrdma_host_charge(struct pvrdma_host *host, struct rdma_cgroup **cgroup,
		       bool context);
void pvrdma_host_uncharge(struct pvrdma_host *host, struct rdma_cgroup *cgroup,
			  bool context);
int pvrdma_host_reserve(struct pvrdma_host *host, u64 bytes);
void pvrdma_host_unreserve(struct pvrdma_host *host, u64 bytes);

/* queues.c */
int pvrdma_hpd_create(struct pvrdma_hpd *hpd, struct pvrdma_host *host);
void pvrdma_hpd_destroy(struct pvrdma_hpd *hpd);
int pvrdma_hsrq_create(struct pvrdma_hsrq *hsrq, struct pvrdma_hpd *hpd,
		       u32 depth, u32 max_sge);
int pvrdma_hsrq_set_limit(struct pvrdma_hsrq *hsrq, u32 limit);
int pvrdma_hsrq_get_limit(struct pvrdma_hsrq *hsrq, u32 *limit);
void pvrdma_hsrq_destroy(struct pvrdma_hsrq *hsrq);
int pvrdma_hqp_create(struct pvrdma_hqp *hqp, struct pvrdma_hpd *hpd,
		      enum ib_qp_type type, const struct ib_qp_cap *cap,
		      struct pvrdma_hsrq *hsrq);
int pvrdma_hqp_modify(struct pvrdma_hqp *hqp, struct ib_qp_attr *attr, int mask);
int pvrdma_hqp_set_state(struct pvrdma_hqp *hqp, enum ib_qp_state state);
int pvrdma_hqp_query(struct pvrdma_hqp *hqp, struct ib_qp_attr *attr);
void pvrdma_hqp_destroy(struct pvrdma_hqp *hqp);
u32 pvrdma_hqp_post_send(struct pvrdma_hqp *hqp, const struct ib_send_wr *wr);
u32 pvrdma_hqp_post_recv(struct pvrdma_hqp *hqp, const struct ib_recv_wr *wr);
u32 pvrdma_hsrq_post_recv(struct pvrdma_hsrq *hsrq, const struct ib_recv_wr *wr);

/* complete.c; serialized but for the first three */
int pvrdma_hcq_create(struct pvrdma_hcq *hcq, struct pvrdma_host *host, u32 depth);
void pvrdma_host_cq_destroy(struct ib_cq *cq);
void pvrdma_hcq_event(struct ib_event *event, void *hcq);
u32 pvrdma_hcq_reap(struct pvrdma_hcq *hcq);
void pvrdma_hcq_detach(struct pvrdma_hcq *hcq);
u32 pvrdma_host_reap(struct pvrdma_host *host);
bool pvrdma_host_arm(struct pvrdma_host *host);

/* region.c */
u32 pvrdma_region_max_pages(const struct pvrdma_port *port);
struct pvrdma_hmr *pvrdma_hmr_create(struct pvrdma_hpd *hpd, u32 npages);
struct pvrdma_hmr *pvrdma_region_create(struct pvrdma_hpd *hpd,
					struct pvrdma_pins *pins, u64 start,
					u64 length, int access);
int pvrdma_hmr_remap(struct pvrdma_hmr *hmr, struct pvrdma_page **pages,
		     u64 start, u32 length, u32 key);	/* serialized */
void pvrdma_hmr_destroy(struct pvrdma_hmr *hmr);

/* copy.c */
int pvrdma_copy_alloc(struct pvrdma_host *host, struct pvrdma_copy *copy, u32 length);
int pvrdma_copy_map(struct pvrdma_host *host, struct pvrdma_copy *copy);
void pvrdma_copy_free(struct pvrdma_host *host, struct pvrdma_copy *copy);

/* registrar.c */
int pvrdma_registrar_register(struct pvrdma_hpd *hpd, struct ib_mr *mr, int access);
int pvrdma_registrar_invalidate(struct pvrdma_hpd *hpd, u32 key);
void pvrdma_registrar_stop(struct pvrdma_registrar *reg);

/* pagecache.c; serialized */
struct pvrdma_page *pvrdma_page_get(struct pvrdma_host *host, u64 iova);
void pvrdma_page_put(struct pvrdma_host *host, struct pvrdma_page *page);
void pvrdma_pages_trim(struct pvrdma_host *host, u32 keep);
void pvrdma_pages_expire(struct pvrdma_host *host);
bool pvrdma_pages_revoke(struct pvrdma_host *host, u64 first, u64 last);

/* address.c */
int pvrdma_path_get(struct pvrdma_host *host, const struct pvrdma_dest *dest,
		    struct rdma_ah_attr *attr);
int pvrdma_self_path_get(struct pvrdma_port *port, struct rdma_ah_attr *attr);
/* serialized */
struct pvrdma_ah *pvrdma_ah_get(struct pvrdma_host *host, struct ib_pd *pd,
				const struct pvrdma_dest *dest);
void pvrdma_ahs_expire(struct pvrdma_host *host, bool all);
void pvrdma_ahs_destroy(struct pvrdma_host *host, struct ib_pd *pd);

/* Any context. */
static inline void pvrdma_ah_put(struct pvrdma_ah *ah)
{
	/* Ends our use before pvrdma_ah_is_idle() lets the entry be freed. */
	smp_mb__before_atomic();
	atomic_dec(&ah->users);
}

#endif /* PVRDMA_HOST_H */
