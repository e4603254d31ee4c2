// SPDX-License-Identifier: GPL-2.0
/*
 * The administrator's limits and choice of doorbell route.
 *
 * The guest reads most of them once and sizes its tables by them, so those cannot
 * change while a VMM has the device open. A change can then be left in
 * next_settings, which take over when the VMM closes the device.
 */
#include <linux/sizes.h>

#include "datapath/internal.h"

/* The guest keeps a QP handle in 16 bits, and allocates a table for each type. */
#define PVRDMA_MAX_QP		32768
#define PVRDMA_MAX_OBJECTS	65536
#define PVRDMA_MAX_MR		262144

static struct pvrdma_limit_range pvrdma_range(u64 min, u64 preset, u64 most, u64 host)
{
	u64 max = max(min(most, host), min);

	return (struct pvrdma_limit_range){ min, min(preset, max), max };
}

/* By default as many as ESXi gives, if that leaves half of the host's to others. */
static struct pvrdma_limit_range pvrdma_shared_range(u64 least_preset, u64 most, u32 host)
{
	return pvrdma_range(1, max_t(u64, least_preset, DIV_ROUND_UP(host, 2)), most, host);
}

struct pvrdma_limit_range pvrdma_limit_range(const struct pvrdma_port *port,
					     enum pvrdma_limit limit)
{
	const struct ib_device_attr *host = &port->ibdev->attrs;

	switch (limit) {
	case PVRDMA_LIMIT_PD:
		return pvrdma_range(1, 1024, PVRDMA_MAX_OBJECTS, host->max_pd);
	case PVRDMA_LIMIT_CQ:
		return pvrdma_range(1, 4096, PVRDMA_MAX_OBJECTS, host->max_cq);
	case PVRDMA_LIMIT_QP:
		return pvrdma_shared_range(4096, PVRDMA_MAX_QP, host->max_qp);
	case PVRDMA_LIMIT_SRQ:
		return pvrdma_range(0, 1024, PVRDMA_MAX_OBJECTS, host->max_srq);
	case PVRDMA_LIMIT_MR:
		return pvrdma_shared_range(32768, PVRDMA_MAX_MR, host->max_mr);
	case PVRDMA_LIMIT_AH:
		return pvrdma_range(1, 2048, PVRDMA_MAX_OBJECTS, host->max_ah);
	case PVRDMA_LIMIT_FAST_REG_PAGES:
		return pvrdma_range(0, PVRDMA_FAST_REG_MAX_PAGES, PVRDMA_FAST_REG_MAX_PAGES,
				    host->max_fast_reg_page_list_len);
	case PVRDMA_LIMIT_PINNED_BYTES:
		return pvrdma_range(PAGE_SIZE, 16ULL * SZ_1G, S64_MAX, S64_MAX);
	default:
		return pvrdma_range(PAGE_SIZE, 2ULL * SZ_1G, S64_MAX, S64_MAX);
	}
}

void pvrdma_settings_init(struct pvrdma_dev *dev)
{
	int i;

	dev->settings.route = PVRDMA_ROUTE_AUTO;
	for (i = 0; i < PVRDMA_NUM_LIMITS; i++)
		dev->settings.limits[i] = pvrdma_limit_range(dev->cm_port->port, i).preset;
	dev->next_settings = dev->settings;
}

/* Hands the lower layers the limits that they enforce. What exceeds a new one stays. */
void pvrdma_limits_apply(struct pvrdma_dev *dev)
{
	const u64 *limits = dev->settings.limits;

	WRITE_ONCE(dev->mem.max_pins, limits[PVRDMA_LIMIT_PINNED_BYTES] >> PAGE_SHIFT);
	WRITE_ONCE(dev->host.max_queue_bytes, limits[PVRDMA_LIMIT_QUEUE_BYTES]);
	WRITE_ONCE(dev->host.max_ahs, limits[PVRDMA_LIMIT_AH]);
}

/* With @later, an open device keeps its present limit until it is closed. */
int pvrdma_dev_set_limit(struct pvrdma_dev *dev, enum pvrdma_limit limit, u64 value, bool later)
{
	bool now;

	mutex_lock(&dev->cmd_lock);
	now = !dev->open || (!later && limit >= PVRDMA_LIMIT_PINNED_BYTES);
	if (now || later)
		WRITE_ONCE(dev->next_settings.limits[limit], value);
	if (now) {
		WRITE_ONCE(dev->settings.limits[limit], value);
		pvrdma_limits_apply(dev);
	}
	mutex_unlock(&dev->cmd_lock);
	return now || later ? 0 : -EBUSY;
}

int pvrdma_dev_set_route(struct pvrdma_dev *dev, enum pvrdma_route route, bool later)
{
	bool now;

	mutex_lock(&dev->cmd_lock);
	now = !dev->open;
	if (now || later)
		WRITE_ONCE(dev->next_settings.route, route);
	if (now)
		WRITE_ONCE(dev->settings.route, route);
	mutex_unlock(&dev->cmd_lock);
	return now || later ? 0 : -EBUSY;
}
