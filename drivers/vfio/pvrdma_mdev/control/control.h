/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The control path handles registers, commands, the life of objects, and saved states. This
 * header is its interface to the VFIO layer. Documentation/locking.rst gives the lock order.
 */
#ifndef PVRDMA_CONTROL_H
#define PVRDMA_CONTROL_H

#include "datapath/datapath.h"

/*
 * The limits of an mdev. The first five count the objects of one type, and are numbered like
 * enum pvrdma_type. Only the two limits in bytes can change while the device is open.
 */
enum pvrdma_limit {
	PVRDMA_LIMIT_PD = PVRDMA_PD,
	PVRDMA_LIMIT_CQ = PVRDMA_CQ,
	PVRDMA_LIMIT_QP = PVRDMA_QP,
	PVRDMA_LIMIT_SRQ = PVRDMA_SRQ,
	PVRDMA_LIMIT_MR = PVRDMA_MR,
	PVRDMA_LIMIT_AH,
	PVRDMA_LIMIT_FAST_REG_PAGES,
	PVRDMA_LIMIT_WORKERS,
	PVRDMA_LIMIT_PINNED_BYTES,
	PVRDMA_LIMIT_QUEUE_BYTES,
	PVRDMA_NUM_LIMITS,
};

struct pvrdma_limit_range {
	u64 min, preset, max;
};

struct pvrdma_settings {
	enum pvrdma_mode mode;
	u64 limits[PVRDMA_NUM_LIMITS];
	u32 entitled;			/* a bit for each pool whose limit the administrator set */
};

/* A guest structure that is pinned and mapped at @at. Its address @iova need not be aligned. */
struct pvrdma_slot {
	struct pvrdma_pins *pins;
	u64 iova;
	void *at;
};

/* How far a migratable device has stopped; see pause.c. */
enum pvrdma_pause {
	PVRDMA_PAUSE_NONE,
	PVRDMA_PAUSE_SOFT,
	PVRDMA_PAUSE_HARD,
};

/* What one of the guest's addresses and a peer's have agreed; see pairing.c. */
struct pvrdma_pairing {
	struct pvrdma_peer peer;
	struct list_head link;		/* in the device's list, least recently answered first */
	struct list_head qps;
	struct pvrdma_ticket ticket, previous;
	u32 psn_offset;
	bool offered;			/* the peer may have joined, because we were willing */
	ktime_t deadline;		/* of the present state; KTIME_MAX if nothing is awaited */
	ktime_t unreachable_until;	/* a lookup of the peer's MAC address has just failed */

	/* Polling; see exchange.c. */
	u64 nonce;			/* of the poll that is under way, or 0 */
	u64 polls;			/* the number of the latest poll */
	u64 confirmed;			/* the number of the latest poll that was answered */
	ktime_t due;			/* when to send it again */
	u32 tries;
	bool asked;			/* something has happened since that poll began */
	bool doubts;			/* the peer's MAC address may have changed */
	u64 rumour;			/* the generation in the peer's latest poll */
	struct pvrdma_status theirs;	/* the latest answer, mirrored; zeros if there was none */

	/* The peer's aliases, while they are fetched. */
	struct pvrdma_aliases *incoming;
	u64 incoming_generation;
	u32 fetched;

	/* A drain's progress. */
	ktime_t drain_began;
	u32 outstanding, peer_outstanding;
	bool peer_drains;
};

struct pvrdma_dev {
	struct pvrdma_datapath dp;
	/* Called when @running changes. Only a device that can migrate has this callback. */
	void (*announce)(struct pvrdma_dev *dev);

	/* Guards the grants, so that sysfs can read them while a command is running. */
	spinlock_t grants_lock;

	struct mutex cmd_lock;		/* guards all below; held for a whole command */
	bool open;
	bool removed;
	bool running;			/* the guest's addresses belong on this host */
	bool withdrawn;			/* user space is taking those addresses off the host */
	bool handed_over;		/* the device's state has been saved, or is being loaded */
	bool loading;			/* true from pvrdma_dev_clear() to pvrdma_dev_load_end() */
	bool evicted;			/* the VMM has unmapped pinned memory during @loading */
	struct pvrdma_settings settings;
	/* These replace @settings when the device is closed. */
	struct pvrdma_settings next_settings;

	u32 dsr_low;
	u32 err;
	u64 uar_pfn;
	u64 longest_mr;
	/*
	 * The guest address of max_mr_size in the shared region, or 0 once pvrdma_caps_widen()
	 * has raised that field.
	 */
	u64 mr_size_iova;
	struct pvrdma_slot cmd_slot, resp_slot;
	struct pvrdma_pins *async_pins, *notify_pins;
	struct pvrdma_qp *gsi;
	struct xarray qps_by_number;
	struct xarray placeholders;	/* see number.c */
	struct pvrdma_hpd *placeholder_pd;

	enum pvrdma_pause pause;
	u64 generation;			/* random, and new after each activation and hard stop */
	struct pvrdma_pairing self;	/* see self.c */
	struct list_head pairings;
	u32 nr_pairings;
	ktime_t pairings_due;		/* only the command thread uses this */

	/*
	 * The command thread, which unpins released memory, stops stuck QPs, runs the pairings,
	 * and fails a device that has leaked.
	 */
	struct pvrdma_thread cmd_thread;
};

static inline struct pvrdma_dev *to_pvrdma_dev(struct pvrdma_datapath *dp)
{
	return container_of(dp, struct pvrdma_dev, dp);
}

/* device.c */
int pvrdma_dev_create(struct pvrdma_dev *dev, const char *name, struct vfio_device *vdev,
		      struct pvrdma_port *port, const struct pvrdma_datapath_ops *ops);
void pvrdma_dev_destroy(struct pvrdma_dev *dev);
int pvrdma_dev_open(struct pvrdma_dev *dev, bool can_track, u32 *uar);
void pvrdma_dev_close(struct pvrdma_dev *dev);
void pvrdma_dev_reset(struct pvrdma_dev *dev);
void pvrdma_dev_forbid_dma(struct pvrdma_dev *dev);
void pvrdma_dev_lose_registers(struct pvrdma_dev *dev);
void pvrdma_dev_remove(struct pvrdma_dev *dev);
void pvrdma_dev_unmap(struct pvrdma_dev *dev, u64 iova, u64 length);

/* regs.c */
u32 pvrdma_dev_reg_value(struct pvrdma_dev *dev, u32 offset);
u32 pvrdma_dev_reg_read(struct pvrdma_dev *dev, u32 offset);
void pvrdma_dev_reg_write(struct pvrdma_dev *dev, u32 offset, u32 val);

/* pause.c, save.c, load.c */
void pvrdma_dev_pause(struct pvrdma_dev *dev, enum pvrdma_pause pause);
void pvrdma_dev_resume(struct pvrdma_dev *dev);
void pvrdma_dev_clear(struct pvrdma_dev *dev);
u64 pvrdma_dev_saved_size(struct pvrdma_dev *dev);
void *pvrdma_dev_save(struct pvrdma_dev *dev, const u8 *config, size_t *length);
void *pvrdma_dev_save_hints(struct pvrdma_dev *dev, size_t *length);
void pvrdma_dev_load_hints(struct pvrdma_dev *dev, const void *stream);
s64 pvrdma_dev_load_length(struct pvrdma_dev *dev, const struct pvrdma_saved_header *header);
int pvrdma_dev_load(struct pvrdma_dev *dev, const void *stream, u8 *config);
int pvrdma_dev_load_end(struct pvrdma_dev *dev, const void *stream);
int pvrdma_dev_save_refuse(struct pvrdma_dev *dev, const char *cause, const char *detail);
void pvrdma_dev_load_refuse(struct pvrdma_dev *dev, u64 offset, const char *cause,
			    const char *detail);

/* dirty.c */
void pvrdma_dev_mark_dirty(struct pvrdma_dev *dev);

/* settings.c */
struct pvrdma_limit_range pvrdma_limit_range(const struct pvrdma_port *port,
					     enum pvrdma_limit limit);
int pvrdma_dev_set_limit(struct pvrdma_dev *dev, enum pvrdma_limit limit, u64 value, bool later);
int pvrdma_dev_set_mode(struct pvrdma_dev *dev, enum pvrdma_mode mode, bool later);
void pvrdma_dev_set_direct(struct pvrdma_dev *dev, enum pvrdma_direct direct);
void pvrdma_dev_set_class(struct pvrdma_dev *dev, int *setting, int value);

/* gid.c */
void pvrdma_dev_set_grants(struct pvrdma_dev *dev, const union ib_gid *gids, u32 count);
u32 pvrdma_dev_get_grants(struct pvrdma_dev *dev, union ib_gid *gids);
void pvrdma_dev_set_mac(struct pvrdma_dev *dev, const u8 *mac);
void pvrdma_dev_get_mac(struct pvrdma_dev *dev, u8 *mac);

/* listings.c */
extern const char * const pvrdma_mode_names[PVRDMA_MODE_AUTO + 1];

#endif /* PVRDMA_CONTROL_H */
