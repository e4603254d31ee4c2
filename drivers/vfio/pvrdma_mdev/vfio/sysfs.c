// SPDX-License-Identifier: GPL-2.0
/*
 * An mdev's settings; Documentation/ABI/testing/sysfs-driver-pvrdma_mdev
 * describes them. A bad value changes nothing, and the log says what was wrong.
 */
#include <linux/ctype.h>
#include <linux/etherdevice.h>

#include "vfio/vfio.h"

static ssize_t pvrdma_stored(struct device *device, struct device_attribute *attr,
			     int err, size_t count)
{
	if (err == -EBUSY)
		dev_warn(device, "%s: cannot change while a VM has the device open; see next/%s\n",
			 attr->attr.name, attr->attr.name);
	return err ?: count;
}

static ssize_t addresses_store(struct device *device, struct device_attribute *attr,
			       const char *buf, size_t count)
{
	union ib_gid gid, *gids = kcalloc(PVRDMA_MAX_GRANTS, sizeof(*gids), GFP_KERNEL);
	const char *why = NULL;
	u32 i, nr = 0;
	size_t len = 0;

	if (!gids)
		return -ENOMEM;
	while (!why) {
		buf += len;
		buf += strspn(buf, PVRDMA_SEPARATORS);
		len = strcspn(buf, PVRDMA_SEPARATORS);
		if (!len)
			break;
		if (!pvrdma_address_parse(buf, len, &gid))
			why = "is not an IPv4 or IPv6 address";
		else if (!pvrdma_gid_is_unicast(&gid))
			why = "is not a unicast address";
		for (i = 0; !why && i < nr && memcmp(&gids[i], &gid, sizeof(gid)); i++)
			;
		if (!why && i == PVRDMA_MAX_GRANTS)
			why = "is one too many; an mdev has " __stringify(PVRDMA_MAX_GRANTS);
		if (!why && i == nr)
			gids[nr++] = gid;
	}
	if (!why)
		pvrdma_dev_set_grants(pvrdma_dev_of(device), gids, nr);
	kfree(gids);
	return why ? pvrdma_bad_value(device, attr, buf, len, why) : count;
}

static ssize_t addresses_show(struct device *device, struct device_attribute *attr, char *buf)
{
	union ib_gid *gids = kcalloc(PVRDMA_MAX_GRANTS, sizeof(*gids), GFP_KERNEL);
	char text[PVRDMA_GID_STRLEN];
	int len = 0;
	u32 i, nr;

	if (!gids)
		return -ENOMEM;
	nr = pvrdma_dev_get_grants(pvrdma_dev_of(device), gids);
	for (i = 0; i < nr; i++)
		len += sysfs_emit_at(buf, len, "%s\n", pvrdma_gid_format(text, &gids[i]));
	kfree(gids);
	return len;
}
static DEVICE_ATTR_RW(addresses);

/*
 * Parses twelve hex digits, which colons, hyphens or dots may separate. Empty text is accepted
 * and leaves @mac unchanged, so the caller's zeros mean "no address".
 */
static bool pvrdma_mac_parse(const char *text, u8 *mac)
{
	char digits[2 * ETH_ALEN];
	size_t count = 0;

	for (text = skip_spaces(text); *text && !isspace(*text); text++) {
		if (count && strchr(":-.", *text))
			continue;
		if (count == sizeof(digits))
			return false;
		digits[count++] = *text;
	}
	if (!count)
		return true;
	return count == sizeof(digits) && !*skip_spaces(text) && !hex2bin(mac, digits, ETH_ALEN) &&
	       is_valid_ether_addr(mac);
}

static ssize_t mac_store(struct device *device, struct device_attribute *attr,
			 const char *buf, size_t count)
{
	u8 mac[ETH_ALEN] __aligned(2) = {};

	if (!pvrdma_mac_parse(buf, mac))
		return pvrdma_bad_value(device, attr, buf, strcspn(buf, "\n"),
					"is not a unicast MAC address");
	pvrdma_dev_set_mac(pvrdma_dev_of(device), mac);
	return count;
}

static ssize_t mac_show(struct device *device, struct device_attribute *attr, char *buf)
{
	u8 mac[ETH_ALEN] __aligned(2);

	pvrdma_dev_get_mac(pvrdma_dev_of(device), mac);
	return is_zero_ether_addr(mac) ? 0 : sysfs_emit(buf, "%pM\n", mac);
}
static DEVICE_ATTR_RW(mac);

static const char * const pvrdma_direct_names[] = {
	[PVRDMA_DIRECT_OFF] = "off", [PVRDMA_DIRECT_SELF] = "self", [PVRDMA_DIRECT_ALL] = "all",
};

static ssize_t direct_store(struct device *device, struct device_attribute *attr,
			    const char *buf, size_t count)
{
	int direct = pvrdma_word_parse(buf, pvrdma_direct_names, ARRAY_SIZE(pvrdma_direct_names));

	if (direct < 0)
		return pvrdma_bad_value(device, attr, buf, strcspn(buf, "\n"),
					"is not one of off, self and all");
	pvrdma_dev_set_direct(pvrdma_dev_of(device), direct);
	return count;
}

static ssize_t direct_show(struct device *device, struct device_attribute *attr, char *buf)
{
	return sysfs_emit(buf, "%s\n",
			  pvrdma_direct_names[READ_ONCE(pvrdma_dev_of(device)->dp.host.direct)]);
}
static DEVICE_ATTR_RW(direct);

/* The sysfs file of the doorbell mode or of a limit. If @later is set, the file is in next/. */
struct pvrdma_setting_attr {
	struct device_attribute attr;
	bool later;
	enum pvrdma_limit limit;
};

static struct pvrdma_setting_attr *to_setting_attr(struct device_attribute *attr)
{
	return container_of(attr, struct pvrdma_setting_attr, attr);
}

static const struct pvrdma_settings *pvrdma_settings_of(struct device *device,
							struct device_attribute *attr)
{
	struct pvrdma_dev *dev = pvrdma_dev_of(device);

	return to_setting_attr(attr)->later ? &dev->next_settings : &dev->settings;
}

static ssize_t pvrdma_mode_store(struct device *device, struct device_attribute *attr,
				 const char *buf, size_t count)
{
	int mode = pvrdma_word_parse(buf, pvrdma_mode_names, ARRAY_SIZE(pvrdma_mode_names));
	int err;

	if (mode < 0)
		return pvrdma_bad_value(device, attr, buf, strcspn(buf, "\n"),
					"is not one of auto, trap, kvm and poll");
	/*
	 * The guest's library posts a receive with no barrier, so polling needs x86's store
	 * order.
	 */
	if (mode == PVRDMA_MODE_POLL && !IS_ENABLED(CONFIG_X86) && !IS_ENABLED(CONFIG_UML_X86))
		return pvrdma_bad_value(device, attr, buf, strcspn(buf, "\n"),
					"is safe only on x86");
	err = pvrdma_dev_set_mode(pvrdma_dev_of(device), mode, to_setting_attr(attr)->later);
	return pvrdma_stored(device, attr, err, count);
}

static ssize_t pvrdma_mode_show(struct device *device, struct device_attribute *attr, char *buf)
{
	return sysfs_emit(buf, "%s\n",
			  pvrdma_mode_names[READ_ONCE(pvrdma_settings_of(device, attr)->mode)]);
}

static ssize_t doorbell_active_show(struct device *device, struct device_attribute *attr,
				    char *buf)
{
	struct pvrdma_dev *dev = pvrdma_dev_of(device);

	return sysfs_emit(buf, "%s\n", READ_ONCE(dev->open) ?
			  pvrdma_mode_names[READ_ONCE(dev->dp.mode)] : "none");
}
static DEVICE_ATTR_RO(doorbell_active);

static ssize_t pvrdma_limit_store(struct device *device, struct device_attribute *attr,
				  const char *buf, size_t count)
{
	enum pvrdma_limit limit = to_setting_attr(attr)->limit;
	struct pvrdma_dev *dev = pvrdma_dev_of(device);
	struct pvrdma_limit_range range = pvrdma_limit_range(dev->dp.host.port, limit);
	char why[80];
	u64 value;
	int err;

	if (pvrdma_number_parse(buf, limit >= PVRDMA_LIMIT_PINNED_BYTES, &value) ||
	    value < range.min || value > range.max) {
		snprintf(why, sizeof(why), "is not a number from %llu to %llu",
			 range.min, range.max);
		return pvrdma_bad_value(device, attr, buf, strcspn(buf, "\n"), why);
	}
	err = pvrdma_dev_set_limit(dev, limit, value, to_setting_attr(attr)->later);
	return pvrdma_stored(device, attr, err, count);
}

static ssize_t pvrdma_limit_show(struct device *device, struct device_attribute *attr, char *buf)
{
	const u64 *limits = pvrdma_settings_of(device, attr)->limits;

	return sysfs_emit(buf, "%llu\n", READ_ONCE(limits[to_setting_attr(attr)->limit]));
}

static ssize_t pvrdma_class_store(struct device *device, struct device_attribute *attr,
				  const char *buf, size_t count, int *setting, u64 most)
{
	static const char * const guest[] = { "guest" };
	bool forced = pvrdma_word_parse(buf, guest, 1) < 0;
	char why[64];
	u64 value;

	if (forced && (pvrdma_number_parse(buf, false, &value) || value > most)) {
		snprintf(why, sizeof(why), "is neither guest nor a number from 0 to %llu", most);
		return pvrdma_bad_value(device, attr, buf, strcspn(buf, "\n"), why);
	}
	pvrdma_dev_set_class(pvrdma_dev_of(device), setting, forced ? value : PVRDMA_GUESTS_CHOICE);
	return count;
}

static ssize_t pvrdma_class_show(char *buf, int value)
{
	return value < 0 ? sysfs_emit(buf, "guest\n") : sysfs_emit(buf, "%d\n", value);
}

static ssize_t traffic_class_store(struct device *device, struct device_attribute *attr,
				   const char *buf, size_t count)
{
	return pvrdma_class_store(device, attr, buf, count,
				  &pvrdma_dev_of(device)->dp.traffic_class, U8_MAX);
}

static ssize_t traffic_class_show(struct device *device, struct device_attribute *attr, char *buf)
{
	return pvrdma_class_show(buf, READ_ONCE(pvrdma_dev_of(device)->dp.traffic_class));
}
static DEVICE_ATTR_RW(traffic_class);

static ssize_t service_level_store(struct device *device, struct device_attribute *attr,
				   const char *buf, size_t count)
{
	return pvrdma_class_store(device, attr, buf, count,
				  &pvrdma_dev_of(device)->dp.service_level, 7);
}

static ssize_t service_level_show(struct device *device, struct device_attribute *attr, char *buf)
{
	return pvrdma_class_show(buf, READ_ONCE(pvrdma_dev_of(device)->dp.service_level));
}
static DEVICE_ATTR_RW(service_level);

static ssize_t bandwidth_store(struct device *device, struct device_attribute *attr,
			       const char *buf, size_t count)
{
	struct pvrdma_dev *dev = pvrdma_dev_of(device);
	u64 value;

	if (pvrdma_number_parse(buf, true, &value) || value > S64_MAX ||
	    (value && value < PVRDMA_MIN_BANDWIDTH))
		return pvrdma_bad_value(device, attr, buf, strcspn(buf, "\n"),
					"is neither 0 nor a number of bytes per second from "
					__stringify(PVRDMA_MIN_BANDWIDTH));
	mutex_lock(&dev->cmd_lock);
	pvrdma_bandwidth_set(&dev->dp, value);
	mutex_unlock(&dev->cmd_lock);
	return count;
}

static ssize_t bandwidth_show(struct device *device, struct device_attribute *attr, char *buf)
{
	return sysfs_emit(buf, "%llu\n", READ_ONCE(pvrdma_dev_of(device)->dp.bandwidth));
}
static DEVICE_ATTR_RW(bandwidth);

#define PVRDMA_SETTING_ATTR(name, kind, ...)						\
	(&(&(struct pvrdma_setting_attr){						\
		__ATTR(name, 0644, pvrdma_##kind##_show, pvrdma_##kind##_store), __VA_ARGS__	\
	})->attr.attr)

static struct attribute *pvrdma_mdev_attrs[] = {
	&dev_attr_addresses.attr,
	&dev_attr_mac.attr,
	&dev_attr_doorbell_active.attr,
	&dev_attr_direct.attr,
	&dev_attr_traffic_class.attr,
	&dev_attr_service_level.attr,
	&dev_attr_bandwidth.attr,
	NULL,
};

#define PVRDMA_LIMIT_ATTR(name, ...)	PVRDMA_SETTING_ATTR(name, limit, __VA_ARGS__)

#define PVRDMA_SETTING_ATTRS(...) {							\
	PVRDMA_SETTING_ATTR(doorbell, mode, __VA_ARGS__),				\
	PVRDMA_LIMIT_ATTR(workers, __VA_ARGS__, PVRDMA_LIMIT_WORKERS),			\
	PVRDMA_LIMIT_ATTR(max_pd, __VA_ARGS__, PVRDMA_LIMIT_PD),			\
	PVRDMA_LIMIT_ATTR(max_cq, __VA_ARGS__, PVRDMA_LIMIT_CQ),			\
	PVRDMA_LIMIT_ATTR(max_qp, __VA_ARGS__, PVRDMA_LIMIT_QP),			\
	PVRDMA_LIMIT_ATTR(max_srq, __VA_ARGS__, PVRDMA_LIMIT_SRQ),			\
	PVRDMA_LIMIT_ATTR(max_mr, __VA_ARGS__, PVRDMA_LIMIT_MR),			\
	PVRDMA_LIMIT_ATTR(max_ah, __VA_ARGS__, PVRDMA_LIMIT_AH),			\
	PVRDMA_LIMIT_ATTR(max_fast_reg_pages, __VA_ARGS__, PVRDMA_LIMIT_FAST_REG_PAGES),	\
	PVRDMA_LIMIT_ATTR(max_pinned_bytes, __VA_ARGS__, PVRDMA_LIMIT_PINNED_BYTES),	\
	PVRDMA_LIMIT_ATTR(max_queue_bytes, __VA_ARGS__, PVRDMA_LIMIT_QUEUE_BYTES),	\
	NULL }

static struct attribute *pvrdma_present_attrs[] = PVRDMA_SETTING_ATTRS(false);
static struct attribute *pvrdma_next_attrs[] = PVRDMA_SETTING_ATTRS(true);

const struct attribute_group *pvrdma_mdev_groups[] = {
	&(const struct attribute_group){ .attrs = pvrdma_mdev_attrs },
	&(const struct attribute_group){ .attrs = pvrdma_present_attrs },
	&(const struct attribute_group){ .attrs = pvrdma_next_attrs, .name = "next" },
	&pvrdma_migration_group,
	&pvrdma_membership_group,
	NULL,
};

/* A parent's file for each limit gives the least, the default and the greatest value. */
static ssize_t pvrdma_range_show(struct device *device, struct device_attribute *attr, char *buf)
{
	struct pvrdma_parent *parent = container_of(device, struct pvrdma_parent, device);
	struct pvrdma_limit_range range;

	range = pvrdma_limit_range(&parent->port, to_setting_attr(attr)->limit);
	return sysfs_emit(buf, "%llu %llu %llu\n", range.min, range.preset, range.max);
}

#define PVRDMA_RANGE_ATTR(name, which)							\
	(&(&(struct pvrdma_setting_attr){						\
		__ATTR(name, 0444, pvrdma_range_show, NULL), .limit = (which)		\
	})->attr.attr)

static struct attribute *pvrdma_range_attrs[] = {
	PVRDMA_RANGE_ATTR(max_pd, PVRDMA_LIMIT_PD),
	PVRDMA_RANGE_ATTR(max_cq, PVRDMA_LIMIT_CQ),
	PVRDMA_RANGE_ATTR(max_qp, PVRDMA_LIMIT_QP),
	PVRDMA_RANGE_ATTR(max_srq, PVRDMA_LIMIT_SRQ),
	PVRDMA_RANGE_ATTR(max_mr, PVRDMA_LIMIT_MR),
	PVRDMA_RANGE_ATTR(max_ah, PVRDMA_LIMIT_AH),
	PVRDMA_RANGE_ATTR(max_fast_reg_pages, PVRDMA_LIMIT_FAST_REG_PAGES),
	PVRDMA_RANGE_ATTR(max_pinned_bytes, PVRDMA_LIMIT_PINNED_BYTES),
	PVRDMA_RANGE_ATTR(max_queue_bytes, PVRDMA_LIMIT_QUEUE_BYTES),
	NULL,
};

const struct attribute_group *pvrdma_parent_groups[] = {
	&(const struct attribute_group){ .attrs = pvrdma_range_attrs, .name = "ranges" },
	NULL,
};
