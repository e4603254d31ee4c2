// SPDX-License-Identifier: GPL-2.0
/*
 * The sysfs files that put an mdev in a group. The key cannot be read back, and the log never
 * repeats what was written to its file.
 */
#include <linux/ctype.h>
#include <net/ipv6.h>

#include "vfio/vfio.h"

/* The bits of a GID that come before an IPv4 address. */
#define PVRDMA_IPV4_BITS	96

static ssize_t group_store(struct device *device, struct device_attribute *attr, const char *buf,
			   size_t count)
{
	struct pvrdma_pci *pci = dev_get_drvdata(device);
	const char *name = skip_spaces(buf);
	size_t len = 0;

	while (isascii(name[len]) && name[len] && (isalnum(name[len]) || strchr("._-", name[len])))
		len++;
	if (len >= sizeof(pci->group) || *skip_spaces(name + len))
		return pvrdma_bad_value(device, attr, buf, strcspn(buf, "\n"),
					"is not a name of up to 63 letters, digits, dots, hyphens and underscores");
	mutex_lock(&pci->config_lock);
	snprintf(pci->group, sizeof(pci->group), "%.*s", (int)len, name);
	mutex_unlock(&pci->config_lock);
	return count;
}

static ssize_t group_show(struct device *device, struct device_attribute *attr, char *buf)
{
	struct pvrdma_pci *pci = dev_get_drvdata(device);
	int len;

	mutex_lock(&pci->config_lock);
	len = pci->group[0] ? sysfs_emit(buf, "%s\n", pci->group) : 0;
	mutex_unlock(&pci->config_lock);
	return len;
}
static DEVICE_ATTR_RW(group);

static ssize_t group_key_store(struct device *device, struct device_attribute *attr,
			       const char *buf, size_t count)
{
	const char *text = skip_spaces(buf);
	size_t len = strcspn(text, " \t\r\n");
	u8 key[PVRDMA_GROUP_KEY_SIZE];
	bool good;

	good = !*skip_spaces(text + len) &&
	       (!len || (len == 2 * sizeof(key) && !hex2bin(key, text, sizeof(key))));
	if (good)
		pvrdma_members_set_key(&pvrdma_dev_of(device)->dp.host, len ? key : NULL);
	else
		dev_warn(device, "group_key: the value is not %zu hexadecimal digits\n",
			 2 * sizeof(key));
	memzero_explicit(key, sizeof(key));
	return good ? count : -EINVAL;
}
static DEVICE_ATTR_WO(group_key);

static ssize_t group_has_key_show(struct device *device, struct device_attribute *attr, char *buf)
{
	struct pvrdma_host *host = &pvrdma_dev_of(device)->dp.host;

	return sysfs_emit(buf, "%d\n", READ_ONCE(host->membership.has_key));
}
static DEVICE_ATTR_RO(group_has_key);

/* Parses ADDRESS/LENGTH, or an address alone. */
static bool pvrdma_prefix_parse(const char *text, size_t len, struct pvrdma_prefix *prefix)
{
	const char *slash = memchr(text, '/', len);
	size_t address = slash ? slash - text : len;
	u32 skipped = memchr(text, ':', address) ? 0 : PVRDMA_IPV4_BITS;
	u8 bits = BITS_PER_TYPE(prefix->gid) - skipped, most = bits;
	char number[4] = "";

	if (slash && len - address <= sizeof(number))
		memcpy(number, slash + 1, len - address - 1);
	if ((slash && kstrtou8(number, 10, &bits)) || bits > most)
		return false;
	prefix->length = skipped + bits;
	return pvrdma_address_parse(text, address, &prefix->gid);
}

static ssize_t group_peers_store(struct device *device, struct device_attribute *attr,
				 const char *buf, size_t count)
{
	struct pvrdma_prefix prefixes[PVRDMA_MAX_PREFIXES];
	size_t len;
	u32 nr;

	for (nr = 0; *(buf += strspn(buf, PVRDMA_SEPARATORS)); nr++, buf += len) {
		len = strcspn(buf, PVRDMA_SEPARATORS);
		if (nr == PVRDMA_MAX_PREFIXES)
			return pvrdma_bad_value(device, attr, buf, len,
						"is one too many; a group has "
						__stringify(PVRDMA_MAX_PREFIXES));
		if (!pvrdma_prefix_parse(buf, len, &prefixes[nr]))
			return pvrdma_bad_value(device, attr, buf, len,
						"is not a prefix such as 192.0.2.0/24");
	}
	pvrdma_members_set(&pvrdma_dev_of(device)->dp.host, prefixes, nr);
	return count;
}

static ssize_t group_peers_show(struct device *device, struct device_attribute *attr, char *buf)
{
	struct pvrdma_prefix prefixes[PVRDMA_MAX_PREFIXES], *prefix = prefixes;
	u32 nr = pvrdma_members_get(&pvrdma_dev_of(device)->dp.host, prefixes);
	char text[PVRDMA_GID_STRLEN];
	int len = 0;

	for (; prefix < prefixes + nr; prefix++) {
		if (ipv6_addr_v4mapped((struct in6_addr *)&prefix->gid) &&
		    prefix->length >= PVRDMA_IPV4_BITS)
			len += sysfs_emit_at(buf, len, "%s/%u\n",
					     pvrdma_gid_format(text, &prefix->gid),
					     prefix->length - PVRDMA_IPV4_BITS);
		else
			len += sysfs_emit_at(buf, len, "%pI6c/%u\n", &prefix->gid, prefix->length);
	}
	return len;
}
static DEVICE_ATTR_RW(group_peers);

static struct attribute *pvrdma_membership_attrs[] = {
	&dev_attr_group.attr,
	&dev_attr_group_key.attr,
	&dev_attr_group_has_key.attr,
	&dev_attr_group_peers.attr,
	NULL,
};

const struct attribute_group pvrdma_membership_group = { .attrs = pvrdma_membership_attrs };
