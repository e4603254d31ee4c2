/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The counters, tracepoints and rate-limited log that every layer uses. All three are safe in
 * any context.
 */
#ifndef PVRDMA_OBSERVE_H
#define PVRDMA_OBSERVE_H

#include <linux/percpu.h>
#include <linux/printk.h>
#include <linux/ratelimit.h>

#include <trace/events/pvrdma_mdev.h>

/* One CPU's counters. One CPU's part of a gauge can fall below zero, but the sum cannot. */
struct pvrdma_counters {
#define COUNTER(name) u64 n_##name
#include "observe/counters.h"
#undef COUNTER
};

/**
 * struct pvrdma_obs - the counters, log and debugfs files of one mdev, for its whole life
 * @id: the value of the dev field in the mdev's trace events
 * @name: its UUID
 * @counters: the values in its stats file
 * @dir: its debugfs directory
 * @log_limit: the mdev's own rate limit, so that one guest cannot silence another's messages
 */
struct pvrdma_obs {
	u32 id;
	const char *name;
	struct pvrdma_counters __percpu *counters;
	struct dentry *dir;
	struct ratelimit_state log_limit;
};

#define pvrdma_add(obs, name, n)	this_cpu_add((obs)->counters->n_##name, n)
#define pvrdma_sub(obs, name, n)	this_cpu_sub((obs)->counters->n_##name, (u64)(n))
#define pvrdma_inc(obs, name)		pvrdma_add(obs, name, 1)
#define pvrdma_dec(obs, name)		pvrdma_sub(obs, name, 1)

/* Counts a refusal of guest input in the counter @class, and evaluates to @result. */
#define pvrdma_refuse(obs, class, result) ({ pvrdma_inc(obs, class); (result); })

__printf(2, 3) void pvrdma_log(struct pvrdma_obs *obs, const char *fmt, ...);

int pvrdma_obs_create(struct pvrdma_obs *obs, const char *name);
void pvrdma_obs_destroy(struct pvrdma_obs *obs);
void pvrdma_observe_init(void);
void pvrdma_observe_exit(void);

#endif /* PVRDMA_OBSERVE_H */
