/* SPDX-License-Identifier: GPL-2.0 */
#ifndef STRICT_RXE_H
#define STRICT_RXE_H

#include <rdma/ib_verbs.h>

/* Requests that do harm on the NIC, or fail there although the module could know better. */
enum strict_violation {
	STRICT_QUEUE_SIZE,		/* a queue is deeper or wider than advertised */
	STRICT_QUEUE_OVERFLOW,		/* more requests are unreaped than the queue holds */
	STRICT_STALE_SGE,		/* an empty request has something in sg_list[0] */
	STRICT_ATOMIC_SGES,		/* an atomic has other than one SGE */
	STRICT_ATOMIC,			/* an atomic is posted, and kernel QPs have none */
	STRICT_ATOMIC_ACCESS,		/* an MR asks for atomics, and cannot get them */
	STRICT_LOCAL_INV,		/* LOCAL_INV is posted, and the driver lacks it */
	STRICT_SOLICITED,		/* a request that is no message is solicited */
	STRICT_MR_ENTRIES,		/* a page list is longer than advertised */
	STRICT_MR_TWO_LEVELS,		/* the driver would build the page list wrongly */
	STRICT_MR_PAGE_SIZE,		/* the NIC lacks the page size */
	STRICT_MR_OFFSET,		/* iova and first address differ within a page */
	STRICT_MR_LENGTH,		/* an MR is longer than its page list */
	STRICT_RESET_BUSY,		/* RESET comes while requests are unreaped */
	STRICT_RESET_NOT_FROM_ERR,	/* RESET comes in a state other than ERR */
	STRICT_RESET_LOSES_CQES,	/* RESET has deleted a completion */
	STRICT_PAGE_FREED,		/* the page of a live MR has lost its last user */
	STRICT_NUM_VIOLATIONS
};

/* Requests that the NIC refuses cleanly, and that a guest may cause. */
enum strict_refusal {
	STRICT_SQ_BYTES,		/* depth times WQE size is too much */
	STRICT_SRQ,
	STRICT_UD,
	STRICT_SQD,
	STRICT_REUSE,			/* INIT after ERR or RESET */
	STRICT_RESET_TO_ERR,
	STRICT_HIGH_SL,
	STRICT_LINK_LOCAL,		/* the source GID, by refuse_link_local */
	STRICT_NUM_REFUSALS
};

enum strict_habit {
	NO_SRQ			= BIT(0),
	NO_UD			= BIT(1),
	NO_SQD			= BIT(2),
	NO_LOCAL_INV		= BIT(3),
	NO_REUSE		= BIT(4),	/* INIT fails after ERR or RESET */
	NO_RESET_TO_ERR		= BIT(5),
	NO_HIGH_SL		= BIT(6),	/* above 7 */
	NO_LAST_WQE		= BIT(7),	/* the event is never raised */
	NO_ATOMIC_CAP		= BIT(8),	/* none are advertised */
	NO_ATOMIC_POST		= BIT(9),
	NO_ATOMIC_ACCESS	= BIT(10),
	NO_GRH_FLAG		= BIT(11),	/* in a UD completion */
	NO_HEADER_TYPE		= BIT(12),	/* likewise */
	READS_FIRST_SGE		= BIT(13),	/* even of an empty list */
	SOLICITS_MESSAGES_ONLY	= BIT(14),
	WIDENS_QP_ACCESS	= BIT(15),
	RESET_DELETES_CQES	= BIT(16),
	RESET_NEEDS_IDLE	= BIT(17),
	RESET_NEEDS_ERR		= BIT(18),
};

struct strict_profile {
	const char *name;
	u32 mr_entries;
	u32 safe_mr_entries;	/* 0 if all are safe */
	u64 page_sizes;
	u32 sges;
	u32 depth;
	u32 sq_bytes;		/* 0 if only the depth counts */
	u32 flush_delay_ms;
	u32 habits;
};

/* What tests set and read in debugfs. A fail_ switch counts down to the call that fails. */
struct strict_controls {
	atomic_t fail_dereg;
	atomic_t fail_destroy;
	atomic_t fail_modify;
	u32 flush_delay_ms;
	u32 pool_size;			/* of QPs and of MRs, if not 0 */
	bool refuse_link_local;

	atomic_t live_qps;
	atomic_t live_mrs;
	u32 last_traffic_class;
	u32 last_service_level;
	u32 last_page_size;
};

/* The wr_ids of the requests whose slots a NIC would still count as taken, oldest first. */
struct strict_queue {
	u64 *ids;
	u32 depth, first, count;
	u32 sges;
};

struct strict_qp {
	spinlock_t lock;	/* the queues */
	struct strict_queue sq, rq;
	enum ib_qp_state state;
	bool spent;
	void (*event_handler)(struct ib_event *event, void *context);
};

struct strict_cq {
	struct ib_cq *cq;
	spinlock_t lock;	/* the lists; taken before a QP's lock */
	struct list_head ready, late;
	struct delayed_work notify;
};

extern const struct strict_profile *strict_profile;
extern struct strict_controls strict_controls;
/* Soft-RoCE's own operations and object sizes. */
extern const struct ib_device_ops *strict_rxe;

static inline bool strict_has(enum strict_habit habit)
{
	return strict_profile->habits & habit;
}

static inline bool strict_applies(const struct rdma_restrack_entry *res)
{
	return res->kern_name && !strcmp(res->kern_name, "pvrdma_mdev");
}

static inline bool strict_fails(atomic_t *countdown)
{
	return !atomic_dec_if_positive(countdown);
}

/* ib_core allocates QPs and CQs, with room for these after Soft-RoCE's part. */
static inline struct strict_qp *to_strict_qp(struct ib_qp *qp)
{
	return (void *)qp + strict_rxe->size_ib_qp;
}

static inline struct strict_cq *to_strict_cq(struct ib_cq *cq)
{
	return (void *)cq + strict_rxe->size_ib_cq;
}

/* main.c: each counts, and returns @err. */
int strict_violate(enum strict_violation rule, int err);
int strict_refuse(enum strict_refusal rule, int err);

/* profiles.c */
const struct strict_profile *strict_profile_find(const char *name);
void strict_profile_advertise(struct ib_device_attr *attrs);

/* qp.c */
void strict_qp_wrap(struct ib_device *ibdev);

/* post.c */
void strict_post_wrap(struct ib_device *ibdev);
void strict_post_completed(const struct ib_wc *wc);

/* cq.c */
void strict_cq_wrap(struct ib_device *ibdev);
u32 strict_cq_clean(struct ib_cq *cq, struct ib_qp *qp);

/* mr.c */
void strict_mr_wrap(struct ib_device *ibdev);
int strict_mr_check(const struct ib_reg_wr *wr);
void strict_mr_check_stranded(void);

#endif
