/* SPDX-License-Identifier: GPL-2.0 */
/*
 * What the VMM sees: an mdev that is a VFIO PCI function.
 */
#ifndef PVRDMA_VFIO_H
#define PVRDMA_VFIO_H

#include <linux/mdev.h>
#include <linux/pci.h>
#include <linux/vfio.h>

#include "compat/kvm.h"
#include "compat/vfio.h"
#include "control/control.h"

/* What may stand between the items of a list in sysfs. */
#define PVRDMA_SEPARATORS	" ,\t\r\n"
#define PVRDMA_GROUP_NAME_SIZE	64
#define PVRDMA_UAR_SIZE		(PVRDMA_MAX_UAR * PAGE_SIZE)

/* The mdev parent of one host device. It is freed with @device. */
struct pvrdma_parent {
	struct device device;
	struct mdev_parent mdev;
	struct mdev_type standard, migratable;
	struct mdev_type *types[2];
	struct pvrdma_port port;

	/* These four fields are guarded by pvrdma_parents_lock in main.c. */
	struct list_head link;
	bool published;
	struct work_struct withdrawal;
	struct completion withdrawn;

	struct mutex lock;		/* guards all below */
	struct list_head children;
	unsigned int nr_children;
	bool leaving;
};

/* The memory behind the UAR BAR, and KVM's tracking of stores to it. */
struct pvrdma_uar {
	void *memory;
	struct kvm_page_track_notifier_node notifier;

	struct mutex lock;		/* guards all below */
	pvrdma_kvm_t *kvm;		/* NULL if KVM cannot track stores */
	u64 gfn;			/* where the guest has put the BAR */
	bool first_mapped;		/* the VMM has mapped page 0, which was meant to trap */
	DECLARE_BITMAP(tracked, PVRDMA_MAX_UAR);
};

/* The memory behind the register BAR; see registers.c. The UAR's lock guards it. */
struct pvrdma_regs {
	struct page *page;
	u64 gfn;			/* the BAR's guest page frame, or 0 if it is disabled */
	bool mapped;			/* the VMM has mapped the page */
	bool tracked;
};

/* Whether the VMM may be copying guest memory, and whether the device has run meanwhile. */
enum pvrdma_copying {
	PVRDMA_COPYING_NONE,
	PVRDMA_COPYING_STOPPED,
	PVRDMA_COPYING_LIVE,
};

/* VFIO's view of a migration; see migration.c. */
struct pvrdma_migration {
	struct mutex lock;		/* guards the rest */
	enum vfio_device_mig_state state;
	enum pvrdma_copying copying;
	bool unwatched;			/* the device runs, though its VM may be paused */
	bool pauses_hard;		/* the setting pause */
	unsigned long warned;		/* jiffies at the VMM's last warning, or 0 */
	struct file *file;		/* the file of the state that is being read or written */
};

struct pvrdma_pci {
	struct vfio_device vdev;
	struct pvrdma_parent *parent;
	struct list_head link;
	struct pvrdma_uar uar;
	struct pvrdma_regs regs;
	struct pvrdma_migration migration;
	struct delayed_work announcement;	/* sends the uevent when dev.running changes */
	unsigned long announced;

	struct mutex config_lock;	/* guards @config */
	u8 config[PCI_CFG_SPACE_SIZE];

	spinlock_t irq_lock;		/* guards the eventfds */
	struct eventfd_ctx *vectors[PVRDMA_NUM_VECTORS];
	struct eventfd_ctx *request;
	/*
	 * The eventfd that signalled the last response, until pvrdma_response_await() takes it.
	 * Accesses are atomic, and need no lock.
	 */
	struct eventfd_ctx *responded;

	char group[PVRDMA_GROUP_NAME_SIZE];	/* for pvrdmactl; under @config_lock */
	struct pvrdma_dev dev;
};

static inline struct pvrdma_pci *to_pvrdma_pci(struct vfio_device *vdev)
{
	return container_of(vdev, struct pvrdma_pci, vdev);
}

static inline struct pvrdma_dev *pvrdma_dev_of(struct device *device)
{
	return &((struct pvrdma_pci *)dev_get_drvdata(device))->dev;
}

/* The guest has written to a BAR, so its VM is not paused; see migration.c. */
static inline void pvrdma_guest_is_heard(struct pvrdma_pci *pci)
{
	if (READ_ONCE(pci->migration.unwatched))
		WRITE_ONCE(pci->migration.unwatched, false);
}

/* mdev.c */
extern struct mdev_driver pvrdma_mdev_driver;
bool pvrdma_parent_close(struct pvrdma_parent *parent, bool even_in_use);

/* log.c, migration.c, stream.c */
extern const struct vfio_log_ops pvrdma_log_ops;
extern const struct vfio_migration_ops pvrdma_migration_ops;
void pvrdma_migration_reset(struct pvrdma_pci *pci);
void pvrdma_migration_close(struct pvrdma_pci *pci);
struct file *pvrdma_stream_save(struct pvrdma_pci *pci, bool hints);
int pvrdma_stream_add_state(struct file *file);
struct file *pvrdma_stream_load(struct pvrdma_pci *pci);
int pvrdma_stream_end(struct file *file, bool judge);

/* ops.c, sysfs.c, sysfs_group.c, sysfs_migration.c */
extern const struct vfio_device_ops pvrdma_vfio_ops;
extern const struct attribute_group *pvrdma_mdev_groups[];
extern const struct attribute_group *pvrdma_parent_groups[];
extern const struct attribute_group pvrdma_membership_group, pvrdma_migration_group;

/* parse.c */
int pvrdma_bad_value(struct device *device, struct device_attribute *attr, const char *text,
		     size_t len, const char *why);
bool pvrdma_address_parse(const char *text, size_t len, union ib_gid *gid);
int pvrdma_word_parse(const char *buf, const char * const *names, int count);
int pvrdma_number_parse(const char *buf, bool bytes, u64 *value);

/* config.c */
u64 pvrdma_region_size(u32 index);
void pvrdma_config_init(struct pvrdma_pci *pci);
void pvrdma_config_read(struct pvrdma_pci *pci, u32 offset, u8 *data, u32 count);
void pvrdma_config_write(struct pvrdma_pci *pci, u32 offset, const u8 *data, u32 count);
void pvrdma_config_follow(struct pvrdma_pci *pci);
void pvrdma_config_load(struct pvrdma_pci *pci, const u8 *saved);

/* irq.c */
bool pvrdma_irq_signal(struct pvrdma_datapath *dp, enum pvrdma_vector vector);
bool pvrdma_irq_request_unplug(struct pvrdma_pci *pci);
int pvrdma_irq_get_info(void __user *arg);
int pvrdma_irq_set(struct pvrdma_pci *pci, void __user *arg);
void pvrdma_irq_close(struct pvrdma_pci *pci);

/* uar.c */
int pvrdma_uar_open(struct pvrdma_pci *pci);
void pvrdma_uar_stop(struct pvrdma_pci *pci);
void pvrdma_uar_close(struct pvrdma_pci *pci);
void pvrdma_uar_moved(struct pvrdma_pci *pci, u64 address);
bool pvrdma_uar_track(struct pvrdma_datapath *dp, u32 page, bool on);
int pvrdma_uar_describe(struct pvrdma_pci *pci, struct vfio_region_info *info,
			struct vfio_info_cap *caps);
int pvrdma_uar_mmap(struct pvrdma_pci *pci, struct vm_area_struct *vma, u64 offset);

/* registers.c */
int pvrdma_regs_open(struct pvrdma_pci *pci);
void pvrdma_regs_close(struct pvrdma_pci *pci);
void pvrdma_regs_show(struct pvrdma_pci *pci);
void pvrdma_regs_write(struct pvrdma_pci *pci, u32 offset, u32 val);
bool pvrdma_regs_place(struct pvrdma_pci *pci, u64 address);
void pvrdma_regs_slot_removed(struct pvrdma_pci *pci, u64 gfn, unsigned long npages);
bool pvrdma_regs_are_lost(struct pvrdma_pci *pci);
void pvrdma_regs_describe(struct pvrdma_pci *pci, struct vfio_region_info *info);
int pvrdma_regs_mmap(struct pvrdma_pci *pci, struct vm_area_struct *vma, u64 offset);

/* response.c */
void pvrdma_response_await(struct pvrdma_pci *pci);

#endif /* PVRDMA_VFIO_H */
