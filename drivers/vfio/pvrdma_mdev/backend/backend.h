/* SPDX-License-Identifier: GPL-2.0 */
/*
 * A backend carries out a guest's requests once the data path has checked them.
 *
 * A backend never reads a guest ring, and trusts the values that it is given. It gets each
 * request as a work (struct pvrdma_work), and owns the work from the post until it puts the
 * work on a batch's done list. A backend never calls back into the data path, so no completion
 * is handled in the middle of a caller's operation.
 *
 *   verbs     a QP or SRQ of the host device
 *   direct    stacked on verbs; copies what it can between two local RC QPs
 *   srq       stacked on verbs; keeps an SRQ's receives for the direct backend
 *   ud        stacked on verbs; receives datagrams into the module's own buffers, and copies
 *             the datagrams that are for local QPs
 *   gsi       the guest's QP1, relayed through the host's QP1
 *   detached  a queue that has lost its host QP or SRQ in a failure
 */
#ifndef PVRDMA_BACKEND_H
#define PVRDMA_BACKEND_H

#include <rdma/ib_addr.h>

#include "backend/port.h"

#define PVRDMA_MAX_SGE		32
/* The most works in one post to the host device, and the most completions in one poll. */
#define PVRDMA_CHAIN		32
/* The value of rnr_retry that means unlimited retries. */
#define PVRDMA_RNR_FOREVER	7
/* The opcode of a receive. All other works have an opcode of enum ib_wr_opcode. */
#define PVRDMA_WORK_RECV	0xff

/*
 * How far the host device may use a PD's keys; see direct/publish.c.
 *
 *  UNPUBLISHED ---> PUBLISHING ---> PUBLISHED
 */
enum pvrdma_publicity {
	PVRDMA_UNPUBLISHED,	/* no fast-registration MR is valid on the host device */
	PVRDMA_PUBLISHING,	/* a thread is registering those MRs, under the lock of @reg_qp */
	PVRDMA_PUBLISHED,
};

struct pvrdma_hpd {
	struct pvrdma_host *host;
	struct ib_pd *pd;
	struct ib_mr *never_valid;	/* a receive with this MR's key fails once a byte arrives */
	struct pvrdma_private_qp reg_qp;
	u64 bytes;			/* memory reserved for @reg_qp; 0 until its first use */

	/* Under the host's publish_lock. */
	enum pvrdma_publicity publicity;
	bool has_atomics;		/* one of its MRs has allowed atomics at some time */
	struct list_head unpublished;	/* MRs that are valid for the direct path alone */
};

/* A guest page in the module's page cache. It is pinned, and mapped for the host device. */
struct pvrdma_page {
	u64 iova;
	u64 dma;
	struct page *page;
	u32 users;
	struct list_head idle;
	unsigned long idle_since;
};

/*
 * A host MR. A region has @pins, which never change. A guest's fast-registration MR has @pages
 * instead. The direct path may use the MR only while it is @open, and holds @access_lock for
 * reading during each copy.
 */
struct pvrdma_hmr {
	struct pvrdma_hpd *hpd;
	struct ib_mr *mr;
	u32 entries;
	bool permanent;			/* the host device refuses to invalidate it */
	bool fast_reg;
	u32 dirty;			/* the dirty log's next report must have all its pages */
	u32 host_key;			/* the last key that the host device was given */
	struct list_head unpublished;	/* in its PD's list, or empty */

	rwlock_t access_lock;		/* guards @open */
	bool open;
	u32 key;
	int access;
	u64 start, length;

	struct pvrdma_pins *pins;
	struct sg_table sgt;
	struct pvrdma_deferred deferred;
	struct rcu_head rcu;
	u32 nr_pages;
	struct pvrdma_page *pages[];
};

/* A buffer of the module's, which the host device reads through the PD's DMA key. */
struct pvrdma_copy {
	void *data;
	u64 dma;
	u32 length;
};

/* A packet's addresses. The structure is hashed and compared whole, so it must have no padding. */
struct pvrdma_dest {
	union ib_gid sgid;
	union ib_gid dgid;
	u32 flow_label;
	u16 traffic_class;
	u16 sl;
};

/* The reference that keeps the memory of one host SGE mapped. */
union pvrdma_sge_ref {
	struct pvrdma_page *page;
	struct pvrdma_hmr *region;
};

/* How a work ended. */
enum pvrdma_ending {
	PVRDMA_END_COMPLETED,
	PVRDMA_END_SILENT,	/* it ended with no completion of its own */
	PVRDMA_END_REFUSED,	/* the host device did not accept it */
};

/*
 * A work is the part of a checked request that a backend gets. The SGEs of QP1 hold guest
 * addresses. All other SGEs hold addresses that the host device can use.
 */
struct pvrdma_work {
	struct list_head link;
	struct ib_sge *sges;
	union pvrdma_sge_ref *refs;	/* one for each SGE */

	struct_group(state,		/* zeroed for each WQE */
		struct pvrdma_copy *copy;	/* if set, the buffer that the only SGE points to */
		struct pvrdma_ah *ah;
		u32 cid;
		u32 length;		/* in bytes; for a completed receive, the bytes received */
		u32 page_refs;		/* a bit for each SGE whose reference is to a page */
		u32 imm;		/* immediate data, or a key to invalidate */
		u32 vendor_err;
		u8 opcode;
		u8 send_flags;
		u8 nr_sges;
		bool on_host;

		/* The result. */
		u8 ending;
		u8 status;
		u8 wc_flags;
		bool direct;		/* the direct path has carried it out */
		bool no_source;		/* it failed because the host lacks its source address */
	);
	union {
		struct {
			u64 addr, compare_add, swap;
			u32 rkey;
		} rdma;
		struct {
			struct pvrdma_dest dest;
			u32 qpn, qkey;
		} ud;
		struct pvrdma_hmr *hmr;	/* the MR of IB_WR_REG_MR or IB_WR_LOCAL_INV */
		struct {
			/* The QP that took the receive from an SRQ. */
			struct pvrdma_hq *taker;
			union ib_gid sgid, dgid;	/* of a datagram */
			u32 src_qp;
			u8 network;
			bool written;	/* an RDMA write with immediate data consumed the receive */
		} recv;
	};
};

union pvrdma_send_wr {
	struct ib_send_wr wr;
	struct ib_rdma_wr rdma;
	struct ib_atomic_wr atomic;
	struct ib_ud_wr ud;
	struct ib_reg_wr reg;
};

/*
 * A poll group is a set of host queues that one thread at a time serves, under the caller's
 * lock.
 */
struct pvrdma_poll_group {
	struct mutex *lock;		/* the caller's lock; the backends only assert it */
	/* Tells the group's thread that a queue has become ready. Called in any context. */
	void (*wake)(struct pvrdma_poll_group *group);
	bool spins;			/* the group's thread keeps making passes */
	struct list_head ready;		/* notified queues; under the host's ready_lock */
	struct list_head active;	/* queues that are polled instead of armed */
	struct list_head blocked;	/* queues whose works wait for a retry */
	struct list_head busy;		/* queues that wait for their turn to copy */
	union {
		struct ib_wc wcs[PVRDMA_CHAIN];
		union pvrdma_send_wr sends[PVRDMA_CHAIN];
		struct ib_recv_wr recvs[PVRDMA_CHAIN];
		struct scatterlist sg[PVRDMA_FAST_REG_MAX_PAGES];
		u8 datagram[SZ_4K + SZ_1K];	/* room for a struct pvrdma_datagram */
	} *scratch;
};

/**
 * struct pvrdma_batch - the state that all calls to backends in one pass share
 * @group: the poll group whose lock the caller holds
 * @done: works that have ended, oldest first
 * @bytes: how many more bytes may be copied, by the direct path or from datagrams
 */
struct pvrdma_batch {
	struct pvrdma_poll_group *group;
	struct list_head done;
	int bytes;
};

/**
 * struct pvrdma_backend - the operations of a host queue
 * @post_send: takes over a list of sends
 * @post_recv: takes over a list of receives
 * @reap: hands back the works that have ended, and resumes the works that waited
 * @resume: gives a busy queue its turn to copy; only for a backend that makes queues busy
 * @ring_read: tells a starved queue that it now has every receive of the guest's ring
 * @arm: asks that the next completion make the queue ready; returns false if the queue must be
 *	reaped again instead
 * @fail: tells the backend that the QP has entered ERR; @by_itself means that the host QP is
 *	already on its way to ERR
 * @forget: drops every work without completing it, once @halt has returned
 * @is_drained: tells whether the host device has finished with a QP that failed at the given
 *	time, apart from the guest's own receives; only for a queue that has @drains set
 * @keeps_receives: optional, and called in any context; see pvrdma_hq_keeps_receives()
 * @modify: acts as ib_modify_qp(), but never moves to ERR or RESET; @dest goes with IB_QP_AV
 * @query: acts as ib_query_qp()
 * @halt: moves the QP to RESET; if the move fails, only @destroy can end the QP's DMA
 * @destroy: frees the queue, which must be in no poll group
 *
 * The operations from @post_send to @is_drained run under the poll group's lock. The operations
 * from @modify to @destroy run outside that lock, except that @query also runs under it once a
 * request of a UD QP has failed, and before an RC QP is shelved.
 */
struct pvrdma_backend {
	void (*post_send)(struct pvrdma_hq *hq, struct list_head *works,
			  struct pvrdma_batch *batch);
	void (*post_recv)(struct pvrdma_hq *hq, struct list_head *works,
			  struct pvrdma_batch *batch);
	void (*reap)(struct pvrdma_hq *hq, struct pvrdma_batch *batch);
	void (*resume)(struct pvrdma_hq *hq, struct pvrdma_batch *batch);
	void (*ring_read)(struct pvrdma_hq *hq, struct pvrdma_batch *batch);
	bool (*arm)(struct pvrdma_hq *hq);
	void (*fail)(struct pvrdma_hq *hq, bool by_itself);
	void (*forget)(struct pvrdma_hq *hq);
	bool (*is_drained)(struct pvrdma_hq *hq, unsigned long failed_at);
	bool (*keeps_receives)(struct pvrdma_hq *hq);
	int (*modify)(struct pvrdma_hq *hq, struct ib_qp_attr *attr, int mask,
		      const struct pvrdma_dest *dest);
	int (*query)(struct pvrdma_hq *hq, struct ib_qp_attr *attr);
	int (*halt)(struct pvrdma_hq *hq);
	void (*destroy)(struct pvrdma_hq *hq);
};

/* Bits of pvrdma_hq.events, above those of enum ib_event_type. */
enum {
	PVRDMA_HQ_UNLINKED = 30,	/* the queue has stopped keeping its receives */
	PVRDMA_HQ_STUCK,	/* some sends will never complete; only a halt ends them */
};

/*
 * A host queue is a backend's side of a guest's QP or SRQ. Each backend embeds this structure
 * in its own type.
 */
struct pvrdma_hq {
	const struct pvrdma_backend *ops;
	struct pvrdma_host *host;
	void *owner;			/* the data path's QP or SRQ */
	u32 handle;			/* the guest's handle of the queue, for events */
	u32 qpn;
	u32 cq_id;
	u32 send_depth;
	bool is_srq;
	bool drains;			/* the QP must be emptied in ERR before it is halted */
	unsigned long events;		/* a bit for each ib_event_type that was raised */
	u32 starved;			/* a message waits for the guest's ring to be read again */

	struct pvrdma_poll_group *group;	/* changes under the host's ready_lock too */
	struct list_head ready, active, blocked, busy;
	u32 empty_polls;
	bool polled;			/* it will be reaped again before it is armed */
};

/* The parameters of a new QP. */
struct pvrdma_hq_init {
	enum ib_qp_type type;
	struct ib_qp_cap cap;
	struct pvrdma_hq *srq;
};

/* queue.c, detached.c */
struct pvrdma_hq *pvrdma_hq_create_qp(struct pvrdma_hpd *hpd, const struct pvrdma_hq_init *init);
struct pvrdma_hq *pvrdma_hq_create_srq(struct pvrdma_hpd *hpd, u32 depth, u32 max_sge,
				       enum ib_qp_type type);
void pvrdma_hq_init_detached(struct pvrdma_hq *hq, struct pvrdma_host *host);
extern const struct pvrdma_backend pvrdma_detached_backend;

static inline bool pvrdma_hq_is_detached(const struct pvrdma_hq *hq)
{
	return hq->ops == &pvrdma_detached_backend;
}

/*
 * Tells whether a message that finds no receive on an RC QP makes the data path read the
 * guest's ring again. If not, the host device refuses the message, whatever the ring holds.
 * When the answer becomes false, the queue gets the event PVRDMA_HQ_UNLINKED.
 */
static inline bool pvrdma_hq_keeps_receives(struct pvrdma_hq *hq)
{
	return hq->ops->keeps_receives && hq->ops->keeps_receives(hq);
}

/* poll_group.c */
int pvrdma_group_create(struct pvrdma_poll_group *group, struct mutex *lock,
			void (*wake)(struct pvrdma_poll_group *group));
void pvrdma_group_destroy(struct pvrdma_poll_group *group);
void pvrdma_group_collect(struct pvrdma_host *host, struct pvrdma_poll_group *group, bool retry);
void pvrdma_group_polled(struct pvrdma_hq *hq, bool found, u32 nr_empty);
bool pvrdma_group_arm(struct pvrdma_poll_group *group);
void pvrdma_hq_move(struct pvrdma_hq *hq, struct pvrdma_poll_group *group);

/* ud/receive.c */
int pvrdma_datagrams_init(void);
void pvrdma_datagrams_exit(void);

/* verbs/region.c */
u64 pvrdma_region_sure_bytes(const struct pvrdma_port *port);
u64 pvrdma_region_most_bytes(const struct pvrdma_port *port);
struct pvrdma_hmr *pvrdma_region_create(struct pvrdma_hpd *hpd, struct pvrdma_pins *pins,
					u64 start, u64 length, int access, const u32 *name);

/* verbs/mr.c */
struct pvrdma_hmr *pvrdma_hmr_create(struct pvrdma_hpd *hpd, u32 npages);
void pvrdma_key_placeholders_destroy(struct pvrdma_host *host);
int pvrdma_hmr_add_page(struct pvrdma_hmr *hmr, u64 iova);
int pvrdma_hmr_remap(struct pvrdma_hmr *hmr, struct pvrdma_poll_group *group, u64 start,
		     u32 length, u8 key, int access);
bool pvrdma_hmr_release_pages(struct pvrdma_hmr *hmr);
void pvrdma_hmr_destroy(struct pvrdma_hmr *hmr);
void pvrdma_hmr_destroy_later(struct pvrdma_hmr *hmr);

/* Returns the page that holds @addr, which must lie within the valid MR. */
static inline struct page *pvrdma_hmr_page(const struct pvrdma_hmr *hmr, u64 addr)
{
	u64 index = (addr >> PAGE_SHIFT) - (hmr->start >> PAGE_SHIFT);

	return hmr->pins ? hmr->pins->pages[index] : hmr->pages[index]->page;
}

/* verbs/reg_qp.c */
struct pvrdma_hpd *pvrdma_hpd_create(struct pvrdma_host *host);
void pvrdma_hpd_destroy(struct pvrdma_hpd *hpd);
int pvrdma_reg_qp_invalidate(struct pvrdma_hmr *hmr);

/* access.c, direct/publish.c */
void pvrdma_work_mark_dirty(struct pvrdma_hpd *hpd, const struct pvrdma_work *work);
void pvrdma_hmr_set_open(struct pvrdma_hmr *hmr, bool open);
void pvrdma_key_close(struct pvrdma_hpd *hpd, u32 key, bool done);
int pvrdma_hmr_validate(struct pvrdma_hmr *hmr);
void pvrdma_hpd_publish(struct pvrdma_hpd *hpd);

/* Tells whether the host device has every valid MR of a PD. Once true, this stays true. */
static inline bool pvrdma_hpd_is_published(const struct pvrdma_hpd *hpd)
{
	/* Pairs with the release in pvrdma_hpd_advance(). */
	return smp_load_acquire(&hpd->publicity) == PVRDMA_PUBLISHED;
}

/* Tells whether no fast-registration MR of a PD has been given to the host device so far. */
static inline bool pvrdma_hpd_is_unpublished(const struct pvrdma_hpd *hpd)
{
	return READ_ONCE(hpd->publicity) == PVRDMA_UNPUBLISHED;
}

/* copy.c */
int pvrdma_copy_alloc(struct pvrdma_host *host, struct pvrdma_copy *copy, u32 length);
int pvrdma_copy_map(struct pvrdma_host *host, struct pvrdma_copy *copy);
void pvrdma_copy_free(struct pvrdma_host *host, struct pvrdma_copy *copy);

/* pagecache.c */
struct pvrdma_page *pvrdma_page_get(struct pvrdma_host *host, u64 iova);
void pvrdma_page_put(struct pvrdma_host *host, struct pvrdma_page *page);
void pvrdma_pages_trim(struct pvrdma_host *host, unsigned long age);
void pvrdma_pages_mark_dirty(struct pvrdma_host *host);
void pvrdma_pages_make_room(struct pvrdma_host *host, u32 npages, unsigned int flags);
bool pvrdma_pages_revoke(struct pvrdma_host *host, u64 first, u64 last);

/* address.c */
int pvrdma_path_get(struct pvrdma_host *host, const struct pvrdma_dest *dest,
		    struct rdma_ah_attr *attr);
struct pvrdma_ah *pvrdma_ah_get(struct pvrdma_host *host, struct ib_pd *pd,
				const struct pvrdma_dest *dest);
void pvrdma_ah_put(struct pvrdma_ah *ah);
void pvrdma_ahs_forget(struct pvrdma_host *host, const union ib_gid *dgid);
void pvrdma_ahs_expire(struct pvrdma_host *host, bool all);

#endif /* PVRDMA_BACKEND_H */
