// SPDX-License-Identifier: GPL-2.0
/*
 * Checking a saved state and walking its records. A saved state is trusted no more than the
 * guest is.
 *
 * A load pins guest memory but neither reads nor writes it, since the VMM may still be filling
 * that memory. The load either builds every object within this mdev's own limits and grants, or
 * fails and leaves no object behind.
 */
#include <linux/crc32.h>
#include <linux/nospec.h>
#include <linux/sched/signal.h>

#include "control/load.h"

#define LOADER(name, has_tail) \
	{ #name, pvrdma_load_##name, sizeof(struct pvrdma_saved_##name), has_tail }

static const struct pvrdma_loader {
	const char *name;
	int (*load)(struct pvrdma_reader *r);
	u32 size;
	bool has_tail;
} pvrdma_loaders[PVRDMA_RECORD_HINT] = {
	[PVRDMA_RECORD_DEVICE]		= LOADER(device, true),
	[PVRDMA_RECORD_GID]		= LOADER(gid, false),
	[PVRDMA_RECORD_CONTEXT]		= LOADER(context, false),
	[PVRDMA_RECORD_PD]		= LOADER(pd, false),
	[PVRDMA_RECORD_CQ]		= LOADER(cq, true),
	[PVRDMA_RECORD_SRQ]		= LOADER(srq, true),
	[PVRDMA_RECORD_MR]		= LOADER(mr, true),
	[PVRDMA_RECORD_QP]		= LOADER(qp, true),
	[PVRDMA_RECORD_RECEIVE]		= LOADER(receive, true),
	[PVRDMA_RECORD_COMPLETION]	= LOADER(completion, false),
	[PVRDMA_RECORD_REGISTRATION]	= LOADER(registration, true),
	[PVRDMA_RECORD_PAIRING]		= LOADER(pairing, false),
	[PVRDMA_RECORD_CONNECTION]	= LOADER(connection, false),
	[PVRDMA_RECORD_INLINE]		= LOADER(inline, true),
};

/* The cause and the log text for each errno of a loader. The last entry is the default. */
static const struct pvrdma_load_failure {
	int err;
	const char *cause, *words;
} pvrdma_load_failures[] = {
	{ -EDQUOT, "limit", "exceeds max_pinned_bytes, max_queue_bytes or the rdma cgroup" },
	{ -EACCES, "not-granted", "is not granted" },
	{ -ENOKEY, "group", "is outside the group" },
	{ -ENOMEM, "memlock", "needs more than the VMM's memlock limit, or the host has" },
	{ -EFAULT, "unpinnable", "has pages that cannot be pinned" },
	{ -EINVAL, "malformed", "is malformed" },
	{ -ENOENT, "malformed", "belongs to no object" },
	{ -EBUSY, "malformed", "is there twice" },
	{ 0, "host", "cannot be made on this host's device" },
};

static void pvrdma_record_refuse(struct pvrdma_reader *r, const char *name, u64 offset, int err)
{
	const struct pvrdma_load_failure *known = pvrdma_load_failures;

	while (known->err && known->err != err)
		known++;
	if (!r->detail[0])
		snprintf(r->detail, sizeof(r->detail), "%s %u %s", name, r->handle, known->words);
	pvrdma_dev_load_refuse(r->dev, offset, known->cause, r->detail);
}

/*
 * Returns the loader for a record. Returns NULL if the record is malformed, may not follow a
 * record of type @last, or is longer than the @left bytes that remain.
 */
static const struct pvrdma_loader *pvrdma_record_check(struct pvrdma_dev *dev,
						       const struct pvrdma_record *record, int last,
						       u64 left)
{
	const struct pvrdma_loader *loader;

	if (left < sizeof(*record) || record->type >= PVRDMA_RECORD_HINT || record->reserved)
		return NULL;
	if (last < 0 ? record->type != PVRDMA_RECORD_DEVICE :
	    record->type < max(last, 1) || dev->dp.state != PVRDMA_STATE_ACTIVE)
		return NULL;
	loader = &pvrdma_loaders[array_index_nospec(record->type, PVRDMA_RECORD_HINT)];
	if (record->length < loader->size || record->length > left ||
	    (record->length - loader->size) % sizeof(struct pvrdma_run))
		return NULL;
	return loader->has_tail || record->length == loader->size ? loader : NULL;
}

static int pvrdma_load_records(struct pvrdma_reader *r, const void *stream, u64 length)
{
	u64 offset = sizeof(struct pvrdma_saved_header);
	const struct pvrdma_loader *loader;
	const struct pvrdma_record *record;
	int err, last = -1;

	for (; offset < length; offset += record->length, last = record->type) {
		record = stream + offset;
		loader = pvrdma_record_check(r->dev, record, last, length - offset);
		if (!loader) {
			pvrdma_dev_load_refuse(r->dev, offset, "malformed",
					       "a record is unknown, misplaced or of the wrong length");
			return -EINVAL;
		}
		r->record = record;
		r->handle = record->handle;
		r->tail = r->record + loader->size;
		r->count = (record->length - loader->size) / sizeof(struct pvrdma_run);
		err = fatal_signal_pending(current) ? -EINTR : loader->load(r);
		if (err) {
			pvrdma_record_refuse(r, loader->name, offset, err);
			return err;
		}
		pvrdma_inc(&r->dev->dp.obs, mig_loaded);
		trace_pvrdma_mig_load(r->dev->dp.obs.id, record->type, r->handle, record->length);
		cond_resched();
	}
	return 0;
}

/*
 * Returns an upper bound on the length of a state that fits this mdev's limits. The limit on
 * queue memory covers the saved requests, because a request takes more memory than its record.
 */
static u64 pvrdma_longest_state(const struct pvrdma_dev *dev)
{
	const u64 *limits = dev->settings.limits;
	u64 objects = PVRDMA_MAX_GIDS + PVRDMA_MAX_UAR + PVRDMA_MAX_PAIRINGS;
	int i;

	for (i = 0; i <= PVRDMA_LIMIT_MR; i++)
		objects += limits[i];
	return min_t(u64, INT_MAX, SZ_4K + 2 * objects * sizeof(struct pvrdma_saved_qp) +
		     (limits[PVRDMA_LIMIT_PINNED_BYTES] >> PAGE_SHIFT) * sizeof(struct pvrdma_run) +
		     min_t(u64, limits[PVRDMA_LIMIT_QUEUE_BYTES], INT_MAX));
}

/**
 * pvrdma_dev_load_length() - check the header of a saved state, or of a list of hints
 * @dev: the device
 * @header: the module's own copy of the header
 *
 * Context: does not sleep.
 * Return: the length of the whole state, or -EINVAL.
 */
s64 pvrdma_dev_load_length(struct pvrdma_dev *dev, const struct pvrdma_saved_header *header)
{
	bool hints = header->magic == PVRDMA_HINTS_MAGIC;

	if (header->magic != PVRDMA_SAVED_MAGIC && !hints)
		pvrdma_dev_load_refuse(dev, 0, "malformed", "it is no state of this device");
	else if (!header->version || header->version > PVRDMA_SAVED_VERSION)
		pvrdma_dev_load_refuse(dev, 0, "version",
				       "its version is unknown; a newer module may load it");
	else if (header->length < sizeof(*header) + !hints * sizeof(struct pvrdma_saved_device))
		pvrdma_dev_load_refuse(dev, 0, "malformed", "it is too short to hold a device");
	else if (header->length > pvrdma_longest_state(dev))
		pvrdma_dev_load_refuse(dev, 0, "limit",
				       "it is longer than this mdev's limits allow");
	else
		return header->length;
	return -EINVAL;
}

static int pvrdma_load_all(struct pvrdma_dev *dev, const void *stream, u8 *config)
{
	const struct pvrdma_saved_header *header = stream;
	struct pvrdma_reader r = { .dev = dev, .config = config };
	int err = -ENODEV;

	lockdep_assert_held(&dev->cmd_lock);
	dev->evicted = false;
	pvrdma_refusals_forget(&dev->dp, PVRDMA_REFUSED_LOAD, NULL);
	if (dev->removed || pvrdma_host_has_leaked(&dev->dp.host))
		pvrdma_dev_load_refuse(dev, 0, "host", "the host's device has failed or is gone");
	else
		err = pvrdma_load_names(dev, stream, header->length) ?:
		      pvrdma_load_records(&r, stream, header->length) ?: pvrdma_load_finish(dev);
	if (err)
		pvrdma_dev_teardown(dev);
	pvrdma_hints_drop(&dev->dp.mem);
	return err;
}

/**
 * pvrdma_dev_load_hints() - pin the pages that the state will probably list
 * @dev: a device that has been cleared
 * @stream: the module's own copy of a list of hints, whose header has been checked
 *
 * The hints only save time, so the first bad one just ends the list.
 *
 * Context: a thread of the VMM. It takes the command lock.
 */
void pvrdma_dev_load_hints(struct pvrdma_dev *dev, const void *stream)
{
	const struct pvrdma_saved_header *header = stream;
	const struct pvrdma_record *record = NULL;
	const struct pvrdma_saved_hint *hint;
	struct pvrdma_page_list list = {};

	mutex_lock(&dev->cmd_lock);
	while ((record = pvrdma_record_next(stream, header->length, record))) {
		hint = (const void *)record;
		if (record->type != PVRDMA_RECORD_HINT || record->length < sizeof(*hint))
			break;
		list.runs = (const void *)(hint + 1);
		list.nr_runs = (record->length - sizeof(*hint)) / sizeof(*list.runs);
		if (!pvrdma_hint_pin(&dev->dp.mem, &list, hint->npages))
			break;
		pvrdma_inc(&dev->dp.obs, mig_loaded);
		trace_pvrdma_mig_load(dev->dp.obs.id, record->type, record->handle, record->length);
	}
	mutex_unlock(&dev->cmd_lock);
}

/**
 * pvrdma_dev_load() - build a device from a saved state
 * @dev: a device that has been paused and cleared
 * @stream: the module's own copy of the state, whose header has been checked
 * @config: receives the saved PCI configuration space, unchecked
 *
 * Context: a thread of the VMM. It takes the command lock.
 * Return: 0 or a negative errno. After a failure, the log says why and the device has no objects.
 */
int pvrdma_dev_load(struct pvrdma_dev *dev, const void *stream, u8 *config)
{
	const struct pvrdma_saved_header *header = stream;
	int err;

	if (header->crc != ~crc32_le(~0, stream + sizeof(*header),
				     header->length - sizeof(*header))) {
		pvrdma_dev_load_refuse(dev, 0, "checksum", "its checksum is wrong");
		return -EBADMSG;
	}
	mutex_lock(&dev->cmd_lock);
	err = pvrdma_load_all(dev, stream, config);
	mutex_unlock(&dev->cmd_lock);
	return err;
}

/**
 * pvrdma_dev_load_end() - finish a load, and repeat it if the VMM has unmapped its memory
 * @dev: the device
 * @stream: the state that pvrdma_dev_load() has accepted
 *
 * QEMU loads its chipset's state after this device's. If the guest's firmware has changed the
 * layout of memory, as UEFI does, QEMU then unmaps the guest's RAM and maps it again. The unmap
 * removes our pins and destroys the loaded objects, so this function loads the state again.
 *
 * Context: a thread of the VMM. It takes the command lock.
 * Return: as pvrdma_dev_load().
 */
int pvrdma_dev_load_end(struct pvrdma_dev *dev, const void *stream)
{
	u8 config[PVRDMA_CONFIG_SIZE];
	int err = 0;

	mutex_lock(&dev->cmd_lock);
	if (dev->evicted)
		err = pvrdma_load_all(dev, stream, config);
	dev->loading = false;
	mutex_unlock(&dev->cmd_lock);
	return err;
}
