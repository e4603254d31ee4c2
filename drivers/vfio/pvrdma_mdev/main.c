// SPDX-License-Identifier: GPL-2.0
/*
 * pvrdma_mdev: a VMware PVRDMA device for KVM guests, over the host's RDMA device. This file
 * gives each RoCE v2 device an mdev parent.
 *
 * The parent is a separate device that has the RDMA device's name. The RDMA device cannot be the
 * parent itself, because it can be renamed, which would break the mdev core's link to it.
 *
 * Unregistering a parent waits until each VMM has closed its mdev, but a NIC's reset removes the
 * RDMA device and must not wait that long. So the mdevs first release the RDMA device, and a
 * work item then withdraws the parent. If the RDMA device comes back meanwhile, its new parent
 * is published once the old parent has given up the name.
 */
#include <linux/debugfs.h>
#include <linux/module.h>

#include "vfio/vfio.h"

/*
 * How long the removal of an RDMA device waits for its parent to be withdrawn. The time is ample
 * unless a VMM has an mdev open.
 */
#define PVRDMA_WITHDRAWAL_WAIT	(2 * HZ)

static struct ib_client pvrdma_client;
static struct workqueue_struct *pvrdma_withdrawals;
static LIST_HEAD(pvrdma_parents);
static DEFINE_MUTEX(pvrdma_parents_lock);

static void pvrdma_parent_release(struct device *device)
{
	struct pvrdma_parent *parent = container_of(device, struct pvrdma_parent, device);

	put_device(&parent->port.ibdev->dev);
	kfree(parent);
}

static struct class pvrdma_class = {
	.name		= KBUILD_MODNAME,
	.dev_groups	= pvrdma_parent_groups,
	.dev_release	= pvrdma_parent_release,
};

static struct pvrdma_parent *pvrdma_parent_find(const char *name, bool published)
{
	struct pvrdma_parent *parent;

	lockdep_assert_held(&pvrdma_parents_lock);
	list_for_each_entry(parent, &pvrdma_parents, link)
		if (parent->published == published && !strcmp(dev_name(&parent->device), name))
			return parent;
	return NULL;
}

static int pvrdma_parent_publish(struct pvrdma_parent *parent)
{
	int err = device_add(&parent->device);

	if (err)
		return err;
	err = mdev_register_parent(&parent->mdev, &parent->device, &pvrdma_mdev_driver,
				   parent->types, PVRDMA_CAN_MIGRATE ? 2 : 1);
	if (err)
		device_del(&parent->device);
	parent->published = !err;
	return err;
}

static void pvrdma_parent_withdraw(struct work_struct *work)
{
	struct pvrdma_parent *next, *parent = container_of(work, struct pvrdma_parent, withdrawal);

	mdev_unregister_parent(&parent->mdev);
	mutex_lock(&pvrdma_parents_lock);
	device_del(&parent->device);
	list_del(&parent->link);
	next = pvrdma_parent_find(dev_name(&parent->device), false);
	if (next && pvrdma_parent_publish(next))
		dev_warn(&next->port.ibdev->dev, "pvrdma_mdev: cannot make its mdev parent\n");
	mutex_unlock(&pvrdma_parents_lock);
	complete(&parent->withdrawn);
	put_device(&parent->device);
}

/*
 * Lists a new parent and publishes it. If a parent that is being withdrawn still has the same
 * name, pvrdma_parent_withdraw() publishes the new parent later.
 */
static int pvrdma_parent_list(struct pvrdma_parent *parent)
{
	struct device *ibdev = &parent->port.ibdev->dev;
	struct pvrdma_parent *namesake;
	int err = 0;

	mutex_lock(&pvrdma_parents_lock);
	namesake = pvrdma_parent_find(dev_name(&parent->device), true);
	if (!namesake) {
		err = pvrdma_parent_publish(parent);
	} else if (READ_ONCE(namesake->leaving)) {
		dev_warn(ibdev,
			 "pvrdma_mdev: its mdev parent appears once every VM has closed the old mdevs\n");
	} else {
		dev_warn(ibdev, "pvrdma_mdev: a renamed device's parent has this name\n");
		err = -EEXIST;
	}
	if (!err)
		list_add_tail(&parent->link, &pvrdma_parents);
	mutex_unlock(&pvrdma_parents_lock);
	return err;
}

static int pvrdma_add_one(struct ib_device *ibdev)
{
	struct pvrdma_parent *parent = kzalloc(sizeof(*parent), GFP_KERNEL);
	int err;

	if (!parent)
		return -ENOMEM;
	err = pvrdma_port_init(&parent->port, ibdev);
	if (err) {
		kfree(parent);
		return err;
	}
	mutex_init(&parent->lock);
	INIT_LIST_HEAD(&parent->children);
	INIT_WORK(&parent->withdrawal, pvrdma_parent_withdraw);
	init_completion(&parent->withdrawn);
	parent->standard = (struct mdev_type){ .sysfs_name = "standard", .pretty_name = "PVRDMA" };
	parent->migratable = (struct mdev_type){
		.sysfs_name = "migratable", .pretty_name = "PVRDMA, migratable",
	};
	parent->types[0] = &parent->standard;
	parent->types[1] = &parent->migratable;

	/* The mdevs still show the RDMA device's name while their parent is being withdrawn. */
	get_device(&ibdev->dev);
	device_initialize(&parent->device);
	parent->device.class = &pvrdma_class;
	err = dev_set_name(&parent->device, "%s", dev_name(&ibdev->dev)) ?:
	      pvrdma_parent_list(parent);
	if (err) {
		pvrdma_port_exit(&parent->port);
		put_device(&parent->device);
		return err;
	}
	ib_set_client_data(ibdev, &pvrdma_client, parent);
	return 0;
}

static void pvrdma_remove_one(struct ib_device *ibdev, void *data)
{
	struct pvrdma_parent *parent = data;
	bool published;

	if (!parent)
		return;
	pvrdma_parent_close(parent, true);
	pvrdma_port_exit(&parent->port);

	mutex_lock(&pvrdma_parents_lock);
	published = parent->published;
	if (!published)
		list_del(&parent->link);
	mutex_unlock(&pvrdma_parents_lock);
	if (published) {
		get_device(&parent->device);
		queue_work(pvrdma_withdrawals, &parent->withdrawal);
		wait_for_completion_timeout(&parent->withdrawn, PVRDMA_WITHDRAWAL_WAIT);
	}
	put_device(&parent->device);
}

/*
 * Replaces the parent with one that has the RDMA device's new name, since udev renames a device
 * just after it appears. A parent that already has mdevs keeps its old name.
 */
static void pvrdma_rename_one(struct ib_device *ibdev, void *data)
{
	if (data && !pvrdma_parent_close(data, false))
		return;
	ib_set_client_data(ibdev, &pvrdma_client, NULL);
	pvrdma_remove_one(ibdev, data);
	if (pvrdma_add_one(ibdev))
		dev_warn(&ibdev->dev, "pvrdma_mdev: no mdev parent under the new name\n");
}

static struct ib_client pvrdma_client = {
	.name	= KBUILD_MODNAME,
	.add	= pvrdma_add_one,
	.remove	= pvrdma_remove_one,
	.rename	= pvrdma_rename_one,
};

static struct dentry *pvrdma_read_faults, *pvrdma_group_faults;

static int __init pvrdma_init(void)
{
	int err;

	pvrdma_withdrawals = alloc_workqueue("pvrdma_mdev", WQ_UNBOUND, 0);
	if (!pvrdma_withdrawals)
		return -ENOMEM;
	pvrdma_observe_init();
	err = pvrdma_datagrams_init() ?: class_register(&pvrdma_class);
	if (err)
		goto observe;
	err = mdev_register_driver(&pvrdma_mdev_driver);
	if (err)
		goto class;
	err = ib_register_client(&pvrdma_client);
	if (err)
		goto driver;
	pvrdma_read_faults = pvrdma_mem_faults_create();
	pvrdma_group_faults = pvrdma_members_faults_create();
	return 0;

driver:
	mdev_unregister_driver(&pvrdma_mdev_driver);
class:
	class_unregister(&pvrdma_class);
observe:
	pvrdma_datagrams_exit();
	pvrdma_observe_exit();
	destroy_workqueue(pvrdma_withdrawals);
	return err;
}
module_init(pvrdma_init);

static void __exit pvrdma_exit(void)
{
	debugfs_remove(pvrdma_group_faults);
	debugfs_remove(pvrdma_read_faults);
	ib_unregister_client(&pvrdma_client);
	destroy_workqueue(pvrdma_withdrawals);
	mdev_unregister_driver(&pvrdma_mdev_driver);
	class_unregister(&pvrdma_class);
	pvrdma_datagrams_exit();
	pvrdma_observe_exit();
}
module_exit(pvrdma_exit);

MODULE_DESCRIPTION("VMware PVRDMA device for KVM guests, through VFIO-mdev");
MODULE_LICENSE("GPL");
MODULE_VERSION(PVRDMA_MDEV_VERSION);
MODULE_SOFTDEP("pre: vfio_iommu_type1");
