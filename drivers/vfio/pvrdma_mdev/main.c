// SPDX-License-Identifier: GPL-2.0
/*
 * pvrdma_mdev: a VMware PVRDMA device for KVM guests, over the host's RDMA
 * device. This file gives each RoCE v2 device an mdev parent.
 *
 * The parent is a device of our own with the RDMA device's name. An RDMA device
 * can be renamed, which the mdev core's link to a parent does not survive.
 */
#include <linux/module.h>

#include "vfio/vfio.h"

static struct ib_client pvrdma_client;

static void pvrdma_parent_release(struct device *device)
{
	kfree(container_of(device, struct pvrdma_parent, device));
}

static struct class pvrdma_class = {
	.name		= KBUILD_MODNAME,
	.dev_groups	= pvrdma_parent_groups,
	.dev_release	= pvrdma_parent_release,
};

static int pvrdma_add_one(struct ib_device *ibdev)
{
	u32 port = pvrdma_port_find(ibdev);
	struct pvrdma_parent *parent;
	struct device *namesake;
	int err;

	if (!port)
		return -EOPNOTSUPP;
	namesake = class_find_device_by_name(&pvrdma_class, dev_name(&ibdev->dev));
	if (namesake) {
		put_device(namesake);
		dev_warn(&ibdev->dev, "pvrdma_mdev: a renamed device's parent has this name\n");
		return -EEXIST;
	}
	parent = kzalloc(sizeof(*parent), GFP_KERNEL);
	if (!parent)
		return -ENOMEM;
	mutex_init(&parent->lock);
	INIT_LIST_HEAD(&parent->children);
	parent->type.sysfs_name = "standard";
	parent->type.pretty_name = "PVRDMA";
	parent->types[0] = &parent->type;
	pvrdma_port_init(&parent->port, ibdev, port);

	device_initialize(&parent->device);
	parent->device.class = &pvrdma_class;
	err = dev_set_name(&parent->device, "%s", dev_name(&ibdev->dev)) ?:
	      device_add(&parent->device);
	if (err)
		goto put;
	pvrdma_cm_port_init(&parent->cm_port, &parent->port);
	err = mdev_register_parent(&parent->mdev, &parent->device, &pvrdma_mdev_driver,
				   parent->types, ARRAY_SIZE(parent->types));
	if (err)
		goto delete;
	ib_set_client_data(ibdev, &pvrdma_client, parent);
	return 0;

delete:
	pvrdma_cm_port_exit(&parent->cm_port);
	device_del(&parent->device);
put:
	put_device(&parent->device);
	return err;
}

static void pvrdma_remove_one(struct ib_device *ibdev, void *data)
{
	struct pvrdma_parent *parent = data;

	if (!parent)
		return;
	pvrdma_parent_close(parent, true);
	mdev_unregister_parent(&parent->mdev);
	pvrdma_cm_port_exit(&parent->cm_port);
	device_unregister(&parent->device);
}

/* udev renames a device just after it appears. A parent with mdevs keeps its name. */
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

static int __init pvrdma_init(void)
{
	int err;

	pvrdma_observe_init();
	err = class_register(&pvrdma_class);
	if (err)
		goto observe;
	err = mdev_register_driver(&pvrdma_mdev_driver);
	if (err)
		goto class;
	err = ib_register_client(&pvrdma_client);
	if (err)
		goto driver;
	return 0;

driver:
	mdev_unregister_driver(&pvrdma_mdev_driver);
class:
	class_unregister(&pvrdma_class);
observe:
	pvrdma_observe_exit();
	return err;
}
module_init(pvrdma_init);

static void __exit pvrdma_exit(void)
{
	ib_unregister_client(&pvrdma_client);
	mdev_unregister_driver(&pvrdma_mdev_driver);
	class_unregister(&pvrdma_class);
	pvrdma_observe_exit();
}
module_exit(pvrdma_exit);

MODULE_DESCRIPTION("VMware PVRDMA device for KVM guests, through VFIO-mdev");
MODULE_LICENSE("GPL");
MODULE_VERSION(PVRDMA_MDEV_VERSION);
MODULE_SOFTDEP("pre: vfio_iommu_type1");
