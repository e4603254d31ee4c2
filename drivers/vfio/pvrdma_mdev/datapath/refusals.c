// SPDX-License-Identifier: GPL-2.0
/*
 * The debugfs file "refusals": the set-up and the addresses that the device has
 * refused, and that the guest has not since got. A guest does not try those again
 * by itself, and the log line scrolls away, so pvrdmactl doctor reads them here.
 */
#include <linux/debugfs.h>
#include <linux/seq_file.h>

#include "datapath/internal.h"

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

/* Forgets the refusals of one kind: that of @gid, or with NULL all. */
void pvrdma_refusals_forget(struct pvrdma_dev *dev, enum pvrdma_refused what,
			    const union ib_gid *gid)
{
	spin_lock(&dev->refusals.lock);
	pvrdma_refusals_remove(&dev->refusals, what, gid);
	spin_unlock(&dev->refusals.lock);
}

/* @cause is a constant of one word. A full list loses its oldest entry. */
void pvrdma_refusals_note(struct pvrdma_dev *dev, enum pvrdma_refused what,
			  const union ib_gid *gid, const char *cause)
{
	struct pvrdma_refusals *list = &dev->refusals;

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
	};
	struct pvrdma_refusals *list = m->private;
	const struct pvrdma_refusal *entry;
	char buf[PVRDMA_GID_STRLEN];

	seq_puts(m, "kind address cause\n");
	spin_lock(&list->lock);
	for (entry = list->entries; entry < list->entries + list->count; entry++)
		seq_printf(m, "%s %s %s\n", kinds[entry->what],
			   entry->what == PVRDMA_REFUSED_SETUP ? "-" :
			   pvrdma_gid_format(buf, &entry->gid), entry->cause);
	spin_unlock(&list->lock);
	return 0;
}
DEFINE_SHOW_ATTRIBUTE(pvrdma_refusals);

void pvrdma_refusals_create(struct pvrdma_dev *dev)
{
	debugfs_create_file("refusals", 0400, dev->obs.dir, &dev->refusals, &pvrdma_refusals_fops);
}
