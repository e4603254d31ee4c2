// SPDX-License-Identifier: GPL-2.0
/*
 * The debugfs file "refusals". It lists each set-up, address and saved state that the device has
 * refused and has not accepted since. A guest does not repeat a refused attempt by itself, and
 * the log line scrolls away, so pvrdmactl doctor reads the refusals here.
 */
#include <linux/debugfs.h>
#include <linux/seq_file.h>
#include <net/ipv6.h>

#include "datapath/private.h"

/**
 * pvrdma_gid_format() - spell an address as an administrator would
 * @buf: a buffer of PVRDMA_GID_STRLEN bytes
 * @gid: the address
 *
 * Context: any.
 * Return: @buf.
 */
const char *pvrdma_gid_format(char *buf, const union ib_gid *gid)
{
	if (ipv6_addr_v4mapped((const struct in6_addr *)gid))
		snprintf(buf, PVRDMA_GID_STRLEN, "%pI4", &gid->raw[12]);
	else
		snprintf(buf, PVRDMA_GID_STRLEN, "%pI6c", gid->raw);
	return buf;
}

static void pvrdma_refusals_remove(struct pvrdma_refusals *list, enum pvrdma_refused what,
				   const union ib_gid *gid)
{
	u32 i, kept = 0;

	for (i = 0; i < list->count; i++)
		if (list->entries[i].what != what ||
		    (gid && memcmp(&list->entries[i].gid, gid, sizeof(*gid))))
			list->entries[kept++] = list->entries[i];
	list->count = kept;
}

/**
 * pvrdma_refusals_forget() - forget refusals of one kind
 * @dp: the device
 * @what: the kind
 * @gid: the address, or NULL for all
 *
 * Context: does not sleep.
 */
void pvrdma_refusals_forget(struct pvrdma_datapath *dp, enum pvrdma_refused what,
			    const union ib_gid *gid)
{
	spin_lock(&dp->refusals.lock);
	pvrdma_refusals_remove(&dp->refusals, what, gid);
	spin_unlock(&dp->refusals.lock);
}

/**
 * pvrdma_refusals_note() - record a refusal; a full list drops its oldest entry
 * @dp: the device
 * @what: its kind
 * @gid: its address, or zeros
 * @cause: one word, in a string that is never freed
 *
 * Context: does not sleep.
 */
void pvrdma_refusals_note(struct pvrdma_datapath *dp, enum pvrdma_refused what,
			  const union ib_gid *gid, const char *cause)
{
	struct pvrdma_refusals *list = &dp->refusals;

	spin_lock(&list->lock);
	pvrdma_refusals_remove(list, what, gid);
	if (list->count == PVRDMA_MAX_REFUSALS)
		memmove(list->entries, list->entries + 1, --list->count * sizeof(*list->entries));
	list->entries[list->count++] = (struct pvrdma_refusal){ what, *gid, cause };
	spin_unlock(&list->lock);
}

static int pvrdma_refusals_show(struct seq_file *m, void *unused)
{
	static const char * const kinds[] = {
		[PVRDMA_REFUSED_SETUP]	= "setup",
		[PVRDMA_REFUSED_BIND]	= "bind",
		[PVRDMA_REFUSED_SOURCE]	= "source",
		[PVRDMA_REFUSED_LOAD]	= "load",
		[PVRDMA_REFUSED_SAVE]	= "save",
		[PVRDMA_REFUSED_MOVE]	= "move",
	};
	struct pvrdma_refusals *list = m->private;
	const struct pvrdma_refusal *entry;
	char buf[PVRDMA_GID_STRLEN];

	seq_puts(m, "kind address cause\n");
	spin_lock(&list->lock);
	for (entry = list->entries; entry < list->entries + list->count; entry++)
		seq_printf(m, "%s %s %s\n", kinds[entry->what],
			   entry->what == PVRDMA_REFUSED_BIND ||
			   entry->what == PVRDMA_REFUSED_SOURCE ||
			   entry->what == PVRDMA_REFUSED_MOVE ?
			   pvrdma_gid_format(buf, &entry->gid) : "-", entry->cause);
	spin_unlock(&list->lock);
	return 0;
}
DEFINE_SHOW_ATTRIBUTE(pvrdma_refusals);

/**
 * pvrdma_refusals_create() - make the debugfs file
 * @dp: a new device
 *
 * Context: may sleep.
 */
void pvrdma_refusals_create(struct pvrdma_datapath *dp)
{
	debugfs_create_file("refusals", 0400, dp->obs.dir, &dp->refusals, &pvrdma_refusals_fops);
}
