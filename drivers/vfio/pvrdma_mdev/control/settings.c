// SPDX-License-Identifier: GPL-2.0
/*
 * The administrator's settings, except for the addresses, which are in gid.c.
 *
 * The guest reads most limits once and sizes its tables by them, so those limits cannot change
 * while a VMM has the device open. The administrator can instead store a change in
 * next_settings, which takes effect when the VMM closes the device.
 */
#include <linux/sizes.h>

#include "control/private.h"

#define PVRDMA_MAX_OBJECTS	65536
/* By default, a guest's queues may take the host's memory divided by this number. */
#define PVRDMA_QUEUE_SHARE	4

static struct pvrdma_limit_range pvrdma_range(u64 min, u64 preset, u64 most, u64 host)
{
	u64 max = max(min(most, host), min);

	return (struct pvrdma_limit_range){ min, min(preset, max), max };
}

/*
 * Returns the range of a limit whose default is @most, the number that ESXi offers, or half of
 * the host device's objects if that is fewer.
 */
static struct pvrdma_limit_range pvrdma_shared_range(u64 most, u32 host)
{
	return pvrdma_range(1, DIV_ROUND_UP(host, 2), most, host);
}

/**
 * pvrdma_limit_range() - give the least, the default and the greatest value of a limit
 * @port: the port of the mdev's parent
 * @limit: the limit to describe
 *
 * Context: any.
 * Return: the three values.
 */
struct pvrdma_limit_range pvrdma_limit_range(const struct pvrdma_port *port,
					     enum pvrdma_limit limit)
{
	const struct ib_device_attr *host = &port->attrs;

	switch (limit) {
	case PVRDMA_LIMIT_PD:
		return pvrdma_range(1, 1024, PVRDMA_MAX_OBJECTS, host->max_pd);
	case PVRDMA_LIMIT_CQ:
		return pvrdma_range(1, 4096, PVRDMA_MAX_OBJECTS, host->max_cq);
	case PVRDMA_LIMIT_QP:
		return pvrdma_shared_range(PVRDMA_MAX_QP, host->max_qp);
	case PVRDMA_LIMIT_SRQ:
		return pvrdma_range(0, 1024, PVRDMA_MAX_OBJECTS, host->max_srq);
	case PVRDMA_LIMIT_MR:
		return pvrdma_shared_range(PVRDMA_MAX_MR, host->max_mr);
	case PVRDMA_LIMIT_AH:
		return pvrdma_range(1, 2048, PVRDMA_MAX_OBJECTS, host->max_ah);
	case PVRDMA_LIMIT_FAST_REG_PAGES:
		return pvrdma_range(0, PVRDMA_FAST_REG_MAX_PAGES, PVRDMA_FAST_REG_MAX_PAGES,
				    host->max_fast_reg_page_list_len);
	case PVRDMA_LIMIT_WORKERS:
		return pvrdma_range(1, 1, PVRDMA_MAX_LANES, PVRDMA_MAX_LANES);
	case PVRDMA_LIMIT_PINNED_BYTES:
		return pvrdma_range(PAGE_SIZE, 16ULL * SZ_1G, S64_MAX, S64_MAX);
	default:
		return pvrdma_range(PAGE_SIZE, (u64)(totalram_pages() / PVRDMA_QUEUE_SHARE) <<
				    PAGE_SHIFT, S64_MAX, S64_MAX);
	}
}

void pvrdma_settings_init(struct pvrdma_dev *dev)
{
	int i;

	dev->settings.mode = PVRDMA_MODE_AUTO;
	for (i = 0; i < PVRDMA_NUM_LIMITS; i++)
		dev->settings.limits[i] = pvrdma_limit_range(dev->dp.host.port, i).preset;
	dev->next_settings = dev->settings;
}

/*
 * Passes the lower layers the limits that they enforce. Lowering a limit takes away nothing that
 * the guest already has.
 */
void pvrdma_limits_apply(struct pvrdma_dev *dev)
{
	const u64 *limits = dev->settings.limits;

	WRITE_ONCE(dev->dp.mem.max_pins, limits[PVRDMA_LIMIT_PINNED_BYTES] >> PAGE_SHIFT);
	WRITE_ONCE(dev->dp.host.max_queue_bytes, limits[PVRDMA_LIMIT_QUEUE_BYTES]);
	WRITE_ONCE(dev->dp.host.max_ahs, limits[PVRDMA_LIMIT_AH]);
	WRITE_ONCE(dev->dp.host.entitled, dev->settings.entitled);
}

static void pvrdma_limit_write(struct pvrdma_settings *settings, enum pvrdma_limit limit, u64 value)
{
	/*
	 * The pools of host objects that each limit draws on. A guest's CQ has no host CQ, but
	 * each QP and SRQ has one.
	 */
	static const u8 pools[PVRDMA_NUM_LIMITS] = {
		[PVRDMA_LIMIT_PD]	= BIT(PVRDMA_RES_PD),
		[PVRDMA_LIMIT_QP]	= BIT(PVRDMA_RES_QP) | BIT(PVRDMA_RES_CQ),
		[PVRDMA_LIMIT_SRQ]	= BIT(PVRDMA_RES_SRQ) | BIT(PVRDMA_RES_CQ),
		[PVRDMA_LIMIT_MR]	= BIT(PVRDMA_RES_MR),
		[PVRDMA_LIMIT_AH]	= BIT(PVRDMA_RES_AH),
	};

	WRITE_ONCE(settings->limits[limit], value);
	settings->entitled |= pools[limit];
}

/**
 * pvrdma_dev_set_limit() - change a limit
 * @dev: the device
 * @limit: the limit to change
 * @value: the new value, which must be within the limit's range
 * @later: whether an open device keeps its present value until it is closed
 *
 * Context: takes the command lock.
 * Return: 0, or -EBUSY if the device is open and the limit cannot change now.
 */
int pvrdma_dev_set_limit(struct pvrdma_dev *dev, enum pvrdma_limit limit, u64 value, bool later)
{
	bool now;

	mutex_lock(&dev->cmd_lock);
	now = !dev->open || (!later && limit >= PVRDMA_LIMIT_PINNED_BYTES);
	if (now || later)
		pvrdma_limit_write(&dev->next_settings, limit, value);
	if (now) {
		pvrdma_limit_write(&dev->settings, limit, value);
		pvrdma_limits_apply(dev);
	}
	mutex_unlock(&dev->cmd_lock);
	return now || later ? 0 : -EBUSY;
}

/**
 * pvrdma_dev_set_mode() - change the doorbell mode
 * @dev: the device
 * @mode: the new doorbell mode
 * @later: whether an open device keeps its present mode until it is closed
 *
 * Context: takes the command lock.
 * Return: 0, or -EBUSY if the device is open and @later is false.
 */
int pvrdma_dev_set_mode(struct pvrdma_dev *dev, enum pvrdma_mode mode, bool later)
{
	bool now;

	mutex_lock(&dev->cmd_lock);
	now = !dev->open;
	if (now || later)
		WRITE_ONCE(dev->next_settings.mode, mode);
	if (now)
		WRITE_ONCE(dev->settings.mode, mode);
	mutex_unlock(&dev->cmd_lock);
	return now || later ? 0 : -EBUSY;
}

/**
 * pvrdma_dev_set_direct() - set which QPs may be linked, and break any other links
 * @dev: the device
 * @direct: the setting
 *
 * Context: takes the command lock.
 */
void pvrdma_dev_set_direct(struct pvrdma_dev *dev, enum pvrdma_direct direct)
{
	mutex_lock(&dev->cmd_lock);
	WRITE_ONCE(dev->dp.host.direct, direct);
	if (dev->open && !dev->removed)
		pvrdma_direct_review(&dev->dp.host, false);
	mutex_unlock(&dev->cmd_lock);
}

/**
 * pvrdma_dev_set_class() - force a traffic class or service level on new paths
 * @dev: the device
 * @setting: points to @dev->dp.traffic_class or @dev->dp.service_level
 * @value: the value to force, or PVRDMA_GUESTS_CHOICE
 *
 * Context: takes the command lock.
 */
void pvrdma_dev_set_class(struct pvrdma_dev *dev, int *setting, int value)
{
	mutex_lock(&dev->cmd_lock);
	pvrdma_lanes_lock(&dev->dp);
	WRITE_ONCE(*setting, value);
	pvrdma_lanes_unlock(&dev->dp);
	mutex_unlock(&dev->cmd_lock);
}
