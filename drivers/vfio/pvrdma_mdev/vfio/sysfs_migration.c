// SPDX-License-Identifier: GPL-2.0
/*
 * The sysfs files that only a migratable mdev has.
 */
#include "vfio/vfio.h"

static ssize_t running_show(struct device *device, struct device_attribute *attr, char *buf)
{
	return sysfs_emit(buf, "%d\n", READ_ONCE(pvrdma_dev_of(device)->running));
}
static DEVICE_ATTR_RO(running);

static ssize_t withdrawn_store(struct device *device, struct device_attribute *attr,
			       const char *buf, size_t count)
{
	bool on;

	if (kstrtobool(skip_spaces(buf), &on))
		return pvrdma_bad_value(device, attr, buf, strcspn(buf, "\n"), "is not 0 or 1");
	/* Either the writer then finds the guest running, or the device finds the flag. */
	smp_store_mb(pvrdma_dev_of(device)->withdrawn, on);
	return count;
}

static ssize_t withdrawn_show(struct device *device, struct device_attribute *attr, char *buf)
{
	return sysfs_emit(buf, "%d\n", READ_ONCE(pvrdma_dev_of(device)->withdrawn));
}
static DEVICE_ATTR_RW(withdrawn);

static ssize_t migration_state_show(struct device *device, struct device_attribute *attr, char *buf)
{
	static const char * const names[] = {
		[PVRDMA_MIG_ERROR] = "error", [PVRDMA_MIG_STOP] = "stop",
		[PVRDMA_MIG_RUNNING] = "running", [PVRDMA_MIG_STOP_COPY] = "stop_copy",
		[PVRDMA_MIG_RESUMING] = "resuming", [PVRDMA_MIG_RUNNING_P2P] = "running_p2p",
		[PVRDMA_MIG_PRE_COPY] = "pre_copy", [PVRDMA_MIG_PRE_COPY_P2P] = "pre_copy_p2p",
	};
	struct pvrdma_pci *pci = dev_get_drvdata(device);

	return sysfs_emit(buf, "%s\n", names[READ_ONCE(pci->migration.state)]);
}
static DEVICE_ATTR_RO(migration_state);

static ssize_t dirty_log_show(struct device *device, struct device_attribute *attr, char *buf)
{
	return sysfs_emit(buf, "%d\n", IS_ENABLED(CONFIG_IOMMUFD_DRIVER));
}
static DEVICE_ATTR_RO(dirty_log);

static const char * const pvrdma_pause_names[] = { "auto", "hard" };

static ssize_t pause_store(struct device *device, struct device_attribute *attr, const char *buf,
			   size_t count)
{
	int hard = pvrdma_word_parse(buf, pvrdma_pause_names, ARRAY_SIZE(pvrdma_pause_names));
	struct pvrdma_pci *pci = dev_get_drvdata(device);

	if (hard < 0)
		return pvrdma_bad_value(device, attr, buf, strcspn(buf, "\n"),
					"is neither auto nor hard");
	WRITE_ONCE(pci->migration.pauses_hard, hard);
	return count;
}

static ssize_t pause_show(struct device *device, struct device_attribute *attr, char *buf)
{
	struct pvrdma_pci *pci = dev_get_drvdata(device);

	return sysfs_emit(buf, "%s\n", pvrdma_pause_names[READ_ONCE(pci->migration.pauses_hard)]);
}
static DEVICE_ATTR_RW(pause);

static ssize_t pin_early_store(struct device *device, struct device_attribute *attr,
			       const char *buf, size_t count)
{
	struct pvrdma_pci *pci = dev_get_drvdata(device);
	int err = 0;
	bool on;

	if (kstrtobool(skip_spaces(buf), &on))
		return pvrdma_bad_value(device, attr, buf, strcspn(buf, "\n"), "is not 0 or 1");
	mutex_lock(&pci->dev.cmd_lock);
	if (on != !!(pci->vdev.migration_flags & VFIO_MIGRATION_PRE_COPY)) {
		if (pci->dev.open)
			err = -EBUSY;
		else
			pci->vdev.migration_flags ^= VFIO_MIGRATION_PRE_COPY;
	}
	mutex_unlock(&pci->dev.cmd_lock);
	if (err)
		dev_warn(device, "pin_early: cannot change while a VM has the device open\n");
	return err ?: count;
}

static ssize_t pin_early_show(struct device *device, struct device_attribute *attr, char *buf)
{
	struct pvrdma_pci *pci = dev_get_drvdata(device);

	return sysfs_emit(buf, "%d\n",
			  !!(READ_ONCE(pci->vdev.migration_flags) & VFIO_MIGRATION_PRE_COPY));
}
static DEVICE_ATTR_RW(pin_early);

static struct attribute *pvrdma_migration_attrs[] = {
	&dev_attr_dirty_log.attr,
	&dev_attr_pause.attr,
	&dev_attr_pin_early.attr,
	&dev_attr_running.attr,
	&dev_attr_withdrawn.attr,
	&dev_attr_migration_state.attr,
	NULL,
};

static umode_t pvrdma_migration_visible(struct kobject *kobj, struct attribute *attr, int index)
{
	return pvrdma_dev_of(kobj_to_dev(kobj))->announce ? attr->mode : 0;
}

const struct attribute_group pvrdma_migration_group = {
	.attrs		= pvrdma_migration_attrs,
	.is_visible	= pvrdma_migration_visible,
};
