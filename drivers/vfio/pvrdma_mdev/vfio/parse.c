// SPDX-License-Identifier: GPL-2.0
/*
 * Reading the values that are written to sysfs files, and refusing bad ones.
 */
#include <linux/ctype.h>
#include <linux/inet.h>
#include <net/ipv6.h>

#include "vfio/vfio.h"

/* How much of a bad value the log repeats. */
#define PVRDMA_QUOTE_LEN	64

int pvrdma_bad_value(struct device *device, struct device_attribute *attr, const char *text,
		     size_t len, const char *why)
{
	dev_warn(device, "%s: \"%*pE\" %s\n", attr->attr.name,
		 (int)min_t(size_t, len, PVRDMA_QUOTE_LEN), text, why);
	return -EINVAL;
}

/* Parses an IPv4 or IPv6 address. */
bool pvrdma_address_parse(const char *text, size_t len, union ib_gid *gid)
{
	struct in6_addr addr;
	const char *end;
	__be32 ipv4;

	if (in4_pton(text, len, (u8 *)&ipv4, -1, &end) && end == text + len)
		ipv6_addr_set_v4mapped(ipv4, &addr);
	else if (!in6_pton(text, len, addr.s6_addr, -1, &end) || end != text + len)
		return false;
	memcpy(gid, &addr, sizeof(*gid));
	return true;
}

/* Returns the index of a word among @names, or -1. Case and surrounding space are ignored. */
int pvrdma_word_parse(const char *buf, const char * const *names, int count)
{
	const char *word = skip_spaces(buf);
	size_t len = strcspn(word, " \t\r\n");

	while (count-- && !*skip_spaces(word + len))
		if (len == strlen(names[count]) && !strncasecmp(word, names[count], len))
			return count;
	return -1;
}

/*
 * Parses a decimal number, or a hexadecimal number after 0x. With @bytes, the number may end in
 * K, M, G or T.
 */
int pvrdma_number_parse(const char *buf, bool bytes, u64 *value)
{
	static const char units[] = "KMGT";
	char text[32], *number;
	const char *unit;
	size_t len;

	if (strscpy(text, buf, sizeof(text)) < 0)
		return -EINVAL;
	number = strim(text);
	len = strlen(number);
	unit = bytes && len ? strchr(units, toupper(number[len - 1])) : NULL;
	if (unit)
		number[len - 1] = '\0';
	if (kstrtou64(number, strncasecmp(number, "0x", 2) ? 10 : 16, value) ||
	    (unit && check_shl_overflow(*value, 10 * (unit - units + 1), value)))
		return -EINVAL;
	return 0;
}
