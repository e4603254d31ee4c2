// SPDX-License-Identifier: GPL-2.0
/*
 * strict_rxe makes a Soft-RoCE device enforce a NIC's limits and habits on the
 * objects of pvrdma_mdev. It is for tests, and is never installed. This file has
 * its interface, which is in debugfs:
 *
 *   attach      takes "NETDEV PROFILE", for a device on which no mdev has been opened
 *   violations  a count for each rule that must never be broken
 *   refusals    a count for each limit that a guest may run into
 *
 * and one file for each field of struct strict_controls.
 *
 * All attached devices share the latest profile, so delete one before attaching the
 * next. The module cannot be unloaded, because a device keeps pointers to its code.
 */
#include <linux/debugfs.h>
#include <linux/module.h>
#include <linux/netdevice.h>
#include <linux/seq_file.h>

#include "strict.h"

const struct strict_profile *strict_profile;
struct strict_controls strict_controls;
const struct ib_device_ops *strict_rxe;

static const char *const violation_names[STRICT_NUM_VIOLATIONS] = {
	[STRICT_QUEUE_SIZE] = "queue_size",
	[STRICT_QUEUE_OVERFLOW] = "queue_overflow",
	[STRICT_STALE_SGE] = "stale_sge",
	[STRICT_ATOMIC_SGES] = "atomic_sges",
	[STRICT_ATOMIC] = "atomic",
	[STRICT_ATOMIC_ACCESS] = "atomic_access",
	[STRICT_LOCAL_INV] = "local_inv",
	[STRICT_SOLICITED] = "solicited",
	[STRICT_MR_ENTRIES] = "mr_entries",
	[STRICT_MR_TWO_LEVELS] = "mr_two_levels",
	[STRICT_MR_PAGE_SIZE] = "mr_page_size",
	[STRICT_MR_OFFSET] = "mr_offset",
	[STRICT_MR_LENGTH] = "mr_length",
	[STRICT_RESET_BUSY] = "reset_busy",
	[STRICT_RESET_NOT_FROM_ERR] = "reset_not_from_err",
	[STRICT_RESET_LOSES_CQES] = "reset_loses_cqes",
	[STRICT_PAGE_FREED] = "page_freed",
};

static const char *const refusal_names[STRICT_NUM_REFUSALS] = {
	[STRICT_SQ_BYTES] = "sq_bytes",
	[STRICT_SRQ] = "srq",
	[STRICT_UD] = "ud",
	[STRICT_SQD] = "sqd",
	[STRICT_REUSE] = "reuse",
	[STRICT_RESET_TO_ERR] = "reset_to_err",
	[STRICT_HIGH_SL] = "high_sl",
	[STRICT_LINK_LOCAL] = "link_local",
};

static atomic_t violations[STRICT_NUM_VIOLATIONS], refusals[STRICT_NUM_REFUSALS];

int strict_violate(enum strict_violation rule, int err)
{
	atomic_inc(&violations[rule]);
	pr_notice_ratelimited("strict_rxe: %s: %s\n", strict_profile->name, violation_names[rule]);
	return err;
}

int strict_refuse(enum strict_refusal rule, int err)
{
	atomic_inc(&refusals[rule]);
	return err;
}

static int violations_show(struct seq_file *file, void *unused)
{
	int i;

	strict_mr_check_stranded();
	for (i = 0; i < STRICT_NUM_VIOLATIONS; i++)
		seq_printf(file, "%s %d\n", violation_names[i], atomic_read(&violations[i]));
	return 0;
}
DEFINE_SHOW_ATTRIBUTE(violations);

static int refusals_show(struct seq_file *file, void *unused)
{
	int i;

	for (i = 0; i < STRICT_NUM_REFUSALS; i++)
		seq_printf(file, "%s %d\n", refusal_names[i], atomic_read(&refusals[i]));
	return 0;
}
DEFINE_SHOW_ATTRIBUTE(refusals);

/* driver_id stays, since Soft-RoCE finds the device of each packet by it. */
static int strict_attach(struct ib_device *ibdev, const struct strict_profile *profile)
{
	const struct ib_device_ops *ops;

	if (within_module((unsigned long)ibdev->ops.create_qp, THIS_MODULE))
		return -EBUSY;
	ops = kmemdup(&ibdev->ops, sizeof(*ops), GFP_KERNEL);
	if (!ops)
		return -ENOMEM;

	kfree(strict_rxe);
	strict_rxe = ops;
	strict_profile = profile;
	/* ib_core's own QP1 is in use, and its calls must find Soft-RoCE's operations. */
	synchronize_rcu();
	strict_controls.flush_delay_ms = profile->flush_delay_ms;
	strict_profile_advertise(&ibdev->attrs);
	strict_cq_wrap(ibdev);
	strict_mr_wrap(ibdev);
	strict_post_wrap(ibdev);
	strict_qp_wrap(ibdev);
	return 0;
}

static ssize_t attach_write(struct file *file, const char __user *buf, size_t size, loff_t *pos)
{
	char text[64] = {}, *name = text, *netdev_name;
	const struct strict_profile *profile;
	struct net_device *netdev;
	struct ib_device *ibdev;
	int err;

	if (size >= sizeof(text))
		return -EINVAL;
	if (copy_from_user(text, buf, size))
		return -EFAULT;
	netdev_name = strsep(&name, " ");
	profile = name ? strict_profile_find(strim(name)) : NULL;
	if (!profile)
		return -EINVAL;

	netdev = dev_get_by_name(&init_net, netdev_name);
	if (!netdev)
		return -ENODEV;
	ibdev = ib_device_get_by_netdev(netdev, RDMA_DRIVER_RXE);
	dev_put(netdev);
	if (!ibdev)
		return -ENODEV;
	err = strict_attach(ibdev, profile);
	ib_device_put(ibdev);
	return err ?: size;
}

static const struct file_operations attach_fops = {
	.owner	= THIS_MODULE,
	.write	= attach_write,
};

static int __init strict_init(void)
{
	struct dentry *dir = debugfs_create_dir(KBUILD_MODNAME, NULL);
	struct strict_controls *controls = &strict_controls;

	debugfs_create_file("attach", 0200, dir, NULL, &attach_fops);
	debugfs_create_file("violations", 0400, dir, NULL, &violations_fops);
	debugfs_create_file("refusals", 0400, dir, NULL, &refusals_fops);
	debugfs_create_atomic_t("fail_dereg", 0600, dir, &controls->fail_dereg);
	debugfs_create_atomic_t("fail_destroy", 0600, dir, &controls->fail_destroy);
	debugfs_create_atomic_t("fail_modify", 0600, dir, &controls->fail_modify);
	debugfs_create_u32("flush_delay_ms", 0600, dir, &controls->flush_delay_ms);
	debugfs_create_u32("pool_size", 0600, dir, &controls->pool_size);
	debugfs_create_bool("refuse_link_local", 0600, dir, &controls->refuse_link_local);
	debugfs_create_atomic_t("live_qps", 0400, dir, &controls->live_qps);
	debugfs_create_atomic_t("live_mrs", 0400, dir, &controls->live_mrs);
	debugfs_create_u32("last_traffic_class", 0400, dir, &controls->last_traffic_class);
	debugfs_create_u32("last_service_level", 0400, dir, &controls->last_service_level);
	debugfs_create_u32("last_page_size", 0400, dir, &controls->last_page_size);
	return 0;
}
module_init(strict_init);

MODULE_DESCRIPTION("Makes Soft-RoCE as strict as a NIC, for the tests of pvrdma_mdev");
MODULE_LICENSE("GPL");
