/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The device that the guest driver sees, and its interface to the PCI layer.
 * Documentation/locking.rst gives the lock order. Every function may sleep
 * unless it says otherwise.
 */
#ifndef PVRDMA_DEVICE_H
#define PVRDMA_DEVICE_H

#include <linux/if_ether.h>
#include <linux/mutex.h>

#include "backend/gsi/cm.h"
#include "datapath/thread.h"

#define PVRDMA_MAX_UAR		512
#define PVRDMA_MAX_GIDS		128
#define PVRDMA_MAX_GRANTS	64
#define PVRDMA_MAX_REFUSALS	16

struct pvrdma_batch;
struct pvrdma_ctx;
struct pvrdma_dev;
struct pvrdma_pace;
struct pvrdma_qp;

enum pvrdma_type {
	PVRDMA_PD,
	PVRDMA_CQ,
	PVRDMA_QP,
	PVRDMA_SRQ,
	PVRDMA_MR,
	PVRDMA_UC,
	PVRDMA_NUM_TYPES,
};

/* The first limits count the objects of a type. */
enum pvrdma_limit {
	PVRDMA_LIMIT_PD = PVRDMA_PD,
	PVRDMA_LIMIT_CQ = PVRDMA_CQ,
	PVRDMA_LIMIT_QP = PVRDMA_QP,
	PVRDMA_LIMIT_SRQ = PVRDMA_SRQ,
	PVRDMA_LIMIT_MR = PVRDMA_MR,
	PVRDMA_LIMIT_AH,
	PVRDMA_LIMIT_FAST_REG_PAGES,
	PVRDMA_LIMIT_PINNED_BYTES,
	PVRDMA_LIMIT_QUEUE_BYTES,
	PVRDMA_NUM_LIMITS,
};

struct pvrdma_limit_range {
	u64 min, preset, max;
};

struct pvrdma_settings {
	enum pvrdma_route route;
	u64 limits[PVRDMA_NUM_LIMITS];
};

enum pvrdma_refused {
	PVRDMA_REFUSED_SETUP,	/* the shared region */
	PVRDMA_REFUSED_BIND,	/* an address, as the guest added it */
	PVRDMA_REFUSED_SOURCE,	/* an address, as the guest sent from it */
};

/* What the device last refused, oldest first; see refusals.c. */
struct pvrdma_refusals {
	spinlock_t lock;		/* guards the rest */
	u32 count;
	struct pvrdma_refusal {
		enum pvrdma_refused what;
		union ib_gid gid;
		const char *cause;
	} entries[PVRDMA_MAX_REFUSALS];
};

enum pvrdma_state {
	PVRDMA_STATE_IDLE,	/* holds nothing of the guest's */
	PVRDMA_STATE_SHARED,	/* has its shared region */
	PVRDMA_STATE_ACTIVE,	/* takes commands and doorbells */
};

/**
 * struct pvrdma_dev_ops - what the device needs from the PCI layer
 * @interrupt: signals a vector; returns false if nobody listens
 * @track: has stores to a UAR page reported to pvrdma_dev_doorbell(), or lets
 *	them land in memory unseen; returns whether the page is now as asked
 */
struct pvrdma_dev_ops {
	bool (*interrupt)(struct pvrdma_dev *dev, enum pvrdma_vector vector);
	bool (*track)(struct pvrdma_dev *dev, u32 page, bool on);
};

/* A guest ring. @index is our end of it, and is never read back from the guest. */
struct pvrdma_ring {
	struct pvrdma_ring_state *state;
	void *entries;
	u32 size;
	u32 stride;
	u32 index;
};

struct pvrdma_table {
	struct xarray objects;
	u32 next;
};

/* A guest GID. It can be used while its claim holds. */
struct pvrdma_gid {
	struct pvrdma_cm_claim claim;
	bool bound;
};

struct pvrdma_dev {
	struct pvrdma_obs obs;
	const struct pvrdma_dev_ops *ops;
	struct vfio_device *vdev;
	struct pvrdma_cm_port *cm_port;

	/* The control path. It may be held for as long as a command takes. */
	struct mutex cmd_lock;
	bool open;
	bool removed;
	struct pvrdma_settings settings;
	struct pvrdma_settings next_settings;	/* take over at close */
	u64 mr_size_iova;		/* for pvrdma_caps_widen(), or 0 */
	u32 dsr_low;
	u32 err;
	u64 uar_pfn;
	struct pvrdma_pins *cmd_pins, *resp_pins, *async_pins, *notify_pins;
	void *cmd_slot, *resp_slot;
	bool deferred;			/* @slow_request waits for the helper */
	struct pvrdma_request slow_request;
	unsigned int slow_seq;
	struct completion slow_done;
	atomic_t cmd_seq;		/* counts REQUEST writes, before the lock */

	/* Constant while the device is open. */
	enum pvrdma_route route;
	bool can_track;
	u32 *uar;
	struct pvrdma_thread worker;	/* runs the data path */
	struct pvrdma_thread helper;	/* runs slow commands */
	struct pvrdma_pace *pace;
	struct pvrdma_batch *batch;

	/* Constant from the guest's set-up to the next teardown. */
	struct pvrdma_caps caps;
	u64 longest_mr;

	/* Changed under both locks, read under either. */
	enum pvrdma_state state;
	struct pvrdma_table tables[PVRDMA_NUM_TYPES];
	struct xarray keys;		/* MRs by key >> 8 */
	struct pvrdma_ctx *kernel_ctx;
	struct pvrdma_qp *gsi;
	struct pvrdma_gid gids[PVRDMA_MAX_GIDS];
	union ib_gid grants[PVRDMA_MAX_GRANTS];
	u32 nr_grants;
	u8 mac[ETH_ALEN];		/* grants its link-local address, unless zero */

	/* The data path: these, and the rings and requests of every object. */
	struct mutex lock;
	u64 now;			/* pvrdma_clock() as this pass began */
	u64 last_work;
	u64 last_tidy;
	int budget;
	u32 next_cid;
	u32 sends_run;			/* counts the turns of send queues */
	struct task_struct *ringer;	/* the vCPU that last started polling */
	u32 nr_sge_regions;
	u32 imr;
	u32 causes;			/* vectors to signal */
	bool sweep;			/* look at idle receive rings too */
	bool retry;			/* give the @waiting queues another try */
	bool no_timer;			/* the worker sleeps until it is woken */
	struct list_head polled;	/* contexts whose doorbells go unseen */
	struct list_head recvs;		/* receive queues with new entries */
	struct list_head sends;		/* send queues with new entries */
	struct list_head waiting;	/* send queues that cannot go on yet */
	struct list_head watched;	/* CQs that owe the guest something */
	struct pvrdma_ring async_ring;
	struct pvrdma_ring notify_ring;

	unsigned long flags;		/* atomic: PVRDMA_DEV_* */
	struct pvrdma_refusals refusals;
	struct pvrdma_mem mem;
	struct pvrdma_host host;
	struct pvrdma_cm cm;
};

/* device.c */
int pvrdma_dev_create(struct pvrdma_dev *dev, const char *name,
		      struct vfio_device *vdev, struct pvrdma_cm_port *cm_port,
		      const struct pvrdma_dev_ops *ops);
void pvrdma_dev_destroy(struct pvrdma_dev *dev);
int pvrdma_dev_open(struct pvrdma_dev *dev, bool can_track, u32 *uar);
void pvrdma_dev_close(struct pvrdma_dev *dev);
void pvrdma_dev_reset(struct pvrdma_dev *dev);
void pvrdma_dev_stop(struct pvrdma_dev *dev);
void pvrdma_dev_remove(struct pvrdma_dev *dev);
void pvrdma_dev_unmap(struct pvrdma_dev *dev, u64 iova, u64 length);

/* regs.c */
#define PVRDMA_REG_INVALID	BIT(31)
u32 pvrdma_dev_reg_read(struct pvrdma_dev *dev, u32 offset);
void pvrdma_dev_reg_write(struct pvrdma_dev *dev, u32 offset, u32 val);

/* doorbell.c */
void pvrdma_dev_doorbell(struct pvrdma_dev *dev, u32 offset, u32 val,
			 enum pvrdma_route route);

/* poll.c; any context */
void pvrdma_dev_tracking_lost(struct pvrdma_dev *dev);

/* settings.c */
struct pvrdma_limit_range pvrdma_limit_range(const struct pvrdma_port *port,
					     enum pvrdma_limit limit);
int pvrdma_dev_set_limit(struct pvrdma_dev *dev, enum pvrdma_limit limit, u64 value, bool later);
int pvrdma_dev_set_route(struct pvrdma_dev *dev, enum pvrdma_route route, bool later);

/* gid.c */
#define PVRDMA_GID_STRLEN	48
const char *pvrdma_gid_format(char *buf, const union ib_gid *gid);
bool pvrdma_gid_is_unicast(const union ib_gid *gid);
void pvrdma_dev_set_grants(struct pvrdma_dev *dev, const union ib_gid *gids, u32 count);
u32 pvrdma_dev_get_grants(struct pvrdma_dev *dev, union ib_gid *gids);
void pvrdma_dev_set_mac(struct pvrdma_dev *dev, const u8 *mac);
void pvrdma_dev_get_mac(struct pvrdma_dev *dev, u8 *mac);

/* listings.c */
extern const char * const pvrdma_route_names[PVRDMA_ROUTE_AUTO + 1];

#endif /* PVRDMA_DEVICE_H */
