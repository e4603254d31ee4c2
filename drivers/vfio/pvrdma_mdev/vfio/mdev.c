// SPDX-License-Identifier: GPL-2.0
/*
 * The mdev driver: making a VFIO device of each mdev, and removing it.
 */
#include "vfio/vfio.h"

#define PVRDMA_MAX_MDEVS	256

static const struct pvrdma_datapath_ops pvrdma_pci_ops = {
	.interrupt	= pvrdma_irq_signal,
	.track		= pvrdma_uar_track,
};

static struct pvrdma_parent *to_pvrdma_parent(struct mdev_type *type)
{
	return container_of(type->parent, struct pvrdma_parent, mdev);
}

static int pvrdma_parent_adopt(struct pvrdma_parent *parent, struct pvrdma_pci *pci)
{
	int err = 0;

	mutex_lock(&parent->lock);
	if (parent->leaving)
		err = -ENODEV;
	else if (parent->nr_children == PVRDMA_MAX_MDEVS)
		err = -EUSERS;
	if (!err) {
		list_add_tail(&pci->link, &parent->children);
		parent->nr_children++;
	}
	mutex_unlock(&parent->lock);
	return err;
}

static void pvrdma_parent_disown(struct pvrdma_parent *parent, struct pvrdma_pci *pci)
{
	mutex_lock(&parent->lock);
	list_del(&pci->link);
	parent->nr_children--;
	mutex_unlock(&parent->lock);
}

/**
 * pvrdma_parent_close() - refuse new mdevs, and take the host device from existing mdevs
 * @parent: the parent
 * @even_in_use: if false, a parent that has mdevs is left alone
 *
 * Context: waits for no VMM.
 * Return: false if the parent was left alone.
 */
bool pvrdma_parent_close(struct pvrdma_parent *parent, bool even_in_use)
{
	struct pvrdma_pci *pci;
	bool closing;

	mutex_lock(&parent->lock);
	closing = even_in_use || !parent->nr_children;
	if (closing) {
		parent->leaving = true;
		list_for_each_entry(pci, &parent->children, link)
			pvrdma_dev_remove(&pci->dev);
	}
	mutex_unlock(&parent->lock);
	return closing;
}

/* Sends the uevent on which a udev rule adds the guest's addresses to this host or removes them. */
static void pvrdma_mdev_uevent(struct work_struct *work)
{
	struct pvrdma_pci *pci = container_of(work, struct pvrdma_pci, announcement.work);

	WRITE_ONCE(pci->announced, jiffies);
	kobject_uevent_env(&pci->vdev.dev->kobj, KOBJ_CHANGE,
			   (char *[]){ "PVRDMA_EVENT=running", NULL });
}

/*
 * Schedules the uevent for a change of @dev->running. A guest can reset its device at will, so
 * at most one uevent is sent each second.
 */
static void pvrdma_mdev_announce(struct pvrdma_dev *dev)
{
	struct pvrdma_pci *pci = container_of(dev, struct pvrdma_pci, dev);
	unsigned long age = jiffies - READ_ONCE(pci->announced);

	queue_delayed_work(system_long_wq, &pci->announcement, HZ - min_t(unsigned long, age, HZ));
}

static int pvrdma_mdev_probe(struct mdev_device *mdev)
{
	struct pvrdma_parent *parent = to_pvrdma_parent(mdev->type);
	struct pvrdma_pci *pci;
	int err;

	pci = vfio_alloc_device(pvrdma_pci, vdev, &mdev->dev, &pvrdma_vfio_ops);
	if (IS_ERR(pci))
		return PTR_ERR(pci);
	pci->parent = parent;
	mutex_init(&pci->config_lock);
	mutex_init(&pci->uar.lock);
	spin_lock_init(&pci->irq_lock);
	mutex_init(&pci->migration.lock);
	pci->migration.state = VFIO_DEVICE_STATE_RUNNING;
	INIT_DELAYED_WORK(&pci->announcement, pvrdma_mdev_uevent);
	pci->announced = jiffies - HZ;
	/*
	 * Migration is an mdev type of its own, because such a guest's addresses are on the host
	 * only while it runs there. Without a dirty log of the device's own, the type1 container
	 * reports every pinned page as dirty.
	 */
	if (mdev->type == &parent->migratable) {
		pci->vdev.mig_ops = &pvrdma_migration_ops;
		pci->vdev.migration_flags = VFIO_MIGRATION_STOP_COPY | VFIO_MIGRATION_P2P;
		/* A dirty log is reported through the bitmaps that this option provides. */
		if (IS_ENABLED(CONFIG_IOMMUFD_DRIVER))
			pci->vdev.log_ops = &pvrdma_log_ops;
		pci->dev.announce = pvrdma_mdev_announce;
	}

	err = pvrdma_dev_create(&pci->dev, dev_name(&mdev->dev), &pci->vdev, &parent->port,
				&pvrdma_pci_ops);
	if (err)
		goto put;
	err = pvrdma_parent_adopt(parent, pci);
	if (err)
		goto destroy;
	err = vfio_register_emulated_iommu_dev(&pci->vdev);
	if (err)
		goto disown;
	dev_set_drvdata(&mdev->dev, pci);
	return 0;

disown:
	pvrdma_parent_disown(parent, pci);
destroy:
	pvrdma_dev_destroy(&pci->dev);
put:
	vfio_put_device(&pci->vdev);
	return err;
}

static void pvrdma_mdev_remove(struct mdev_device *mdev)
{
	struct pvrdma_pci *pci = dev_get_drvdata(&mdev->dev);

	/* End all DMA first, because unregistering waits until the VMM closes the device. */
	pvrdma_dev_remove(&pci->dev);
	vfio_unregister_group_dev(&pci->vdev);
	flush_delayed_work(&pci->announcement);
	pvrdma_parent_disown(pci->parent, pci);
	pvrdma_dev_destroy(&pci->dev);
	vfio_put_device(&pci->vdev);
}

static unsigned int pvrdma_mdev_available(struct mdev_type *type)
{
	return PVRDMA_MAX_MDEVS - READ_ONCE(to_pvrdma_parent(type)->nr_children);
}

static ssize_t pvrdma_mdev_describe(struct mdev_type *type, char *buf)
{
	return sysfs_emit(buf, "PVRDMA device, version %d, RoCE v2%s\n", PVRDMA_VERSION,
			  type == &to_pvrdma_parent(type)->migratable ? "; migrates" : "");
}

struct mdev_driver pvrdma_mdev_driver = {
	.device_api	= VFIO_DEVICE_API_PCI_STRING,
	.driver = {
		.name		= KBUILD_MODNAME,
		.owner		= THIS_MODULE,
		.mod_name	= KBUILD_MODNAME,
		.dev_groups	= pvrdma_mdev_groups,
	},
	.probe		= pvrdma_mdev_probe,
	.remove		= pvrdma_mdev_remove,
	.get_available	= pvrdma_mdev_available,
	.show_description = pvrdma_mdev_describe,
};
