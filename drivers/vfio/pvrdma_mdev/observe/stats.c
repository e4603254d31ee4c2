// SPDX-License-Identifier: GPL-2.0
/*
 * An mdev's debugfs directory with its id and stats files, and its log.
 */
#include <linux/debugfs.h>
#include <linux/seq_file.h>
#include <linux/xarray.h>

#include "observe/observe.h"

static struct dentry *pvrdma_debugfs;
static DEFINE_XARRAY_ALLOC1(pvrdma_ids);
static u32 pvrdma_next_id;

static void pvrdma_counter_show(struct seq_file *m, const char *name, u64 __percpu *counter)
{
	s64 sum = 0;
	int cpu;

	for_each_possible_cpu(cpu)
		sum += READ_ONCE(*per_cpu_ptr(counter, cpu));
	/* While a gauge changes, the sum can include a decrement but miss the earlier increment. */
	seq_printf(m, "%s %lld\n", name, max(sum, 0LL));
}

static int pvrdma_stats_show(struct seq_file *m, void *unused)
{
	const struct pvrdma_obs *obs = m->private;

#define COUNTER(name) pvrdma_counter_show(m, #name, &obs->counters->n_##name)
#include "observe/counters.h"
#undef COUNTER
	return 0;
}
DEFINE_SHOW_ATTRIBUTE(pvrdma_stats);

/**
 * pvrdma_log() - log a warning under the mdev's name and rate limit
 * @obs: the mdev
 * @fmt: as for printk()
 *
 * Context: any.
 */
void pvrdma_log(struct pvrdma_obs *obs, const char *fmt, ...)
{
	struct va_format vaf = { .fmt = fmt };
	va_list args;

	if (!__ratelimit(&obs->log_limit))
		return;
	va_start(args, fmt);
	vaf.va = &args;
	pr_warn("pvrdma_mdev %s: %pV", obs->name, &vaf);
	va_end(args);
}

/**
 * pvrdma_obs_create() - give an mdev its id, counters and debugfs directory
 * @obs: the structure to fill in, which must be zeroed
 * @name: the mdev's UUID, which must outlive @obs
 *
 * Context: may sleep.
 * Return: 0 or a negative errno.
 */
int pvrdma_obs_create(struct pvrdma_obs *obs, const char *name)
{
	int err;

	obs->counters = alloc_percpu(struct pvrdma_counters);
	if (!obs->counters)
		return -ENOMEM;

	/* IDs are allocated cyclically, so that a trace does not show two mdevs under one ID. */
	err = xa_alloc_cyclic(&pvrdma_ids, &obs->id, obs, xa_limit_31b,
			      &pvrdma_next_id, GFP_KERNEL);
	if (err < 0) {
		free_percpu(obs->counters);
		return err;
	}

	obs->name = name;
	ratelimit_default_init(&obs->log_limit);
	ratelimit_set_flags(&obs->log_limit, RATELIMIT_MSG_ON_RELEASE);
	obs->dir = debugfs_create_dir(name, pvrdma_debugfs);
	debugfs_create_u32("id", 0444, obs->dir, &obs->id);
	debugfs_create_file("stats", 0444, obs->dir, obs, &pvrdma_stats_fops);
	return 0;
}

/**
 * pvrdma_obs_destroy() - undo pvrdma_obs_create()
 * @obs: the mdev
 *
 * Context: waits for the readers of every file in the directory.
 */
void pvrdma_obs_destroy(struct pvrdma_obs *obs)
{
	debugfs_remove_recursive(obs->dir);
	xa_erase(&pvrdma_ids, obs->id);
	free_percpu(obs->counters);
}

/**
 * pvrdma_observe_init() - make the module's debugfs directory
 *
 * Context: module load.
 */
void pvrdma_observe_init(void)
{
	pvrdma_debugfs = debugfs_create_dir(KBUILD_MODNAME, NULL);
}

/**
 * pvrdma_observe_exit() - remove the module's debugfs directory
 *
 * Context: module unload.
 */
void pvrdma_observe_exit(void)
{
	debugfs_remove_recursive(pvrdma_debugfs);
}
