/* SPDX-License-Identifier: GPL-2.0 */
/*
 * What every layer needs to account for itself: counters, tracepoints and a
 * rate-limited log. All of it is safe in any context.
 */
#ifndef PVRDMA_OBSERVE_H
#define PVRDMA_OBSERVE_H

#include <linux/percpu.h>
#include <linux/printk.h>
#include <linux/ratelimit.h>

#include <trace/events/pvrdma_mdev.h>

/* Per CPU. A gauge's shares wrap around zero; their sum does not. */
struct pvrdma_counters {
#define COUNTER(name) u64 n_##name
#include "observe/counters.h"
#undef COUNTER
};

/**
 * struct pvrdma_obs - one mdev as an observer sees it; lasts as long as the mdev
 * @id: the dev field of its events
 * @name: its UUID
 * @counters: the stats file
 * @dir: its debugfs directory
 * @log_limit: its own, so that one guest cannot silence the lines of another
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

/* Count a refusal of guest input in its class, and evaluate to @result. */
#define pvrdma_refuse(obs, class, result) ({ pvrdma_inc(obs, class); (result); })

__printf(2, 3) void pvrdma_log(struct pvrdma_obs *obs, const char *fmt, ...);

int pvrdma_obs_create(struct pvrdma_obs *obs, const char *name);
void pvrdma_obs_destroy(struct pvrdma_obs *obs);
void pvrdma_observe_init(void);
void pvrdma_observe_exit(void);

#endif /* PVRDMA_OBSERVE_H */
