// SPDX-License-Identifier: GPL-2.0
/*
 * Locking lanes. The thread that unlocks a lane signals the interrupts that are pending, and
 * wakes the lane's worker if work is left.
 */
#include "datapath/private.h"

/* Sets a bit in the lane's flags and wakes its worker. It can be called in any context. */
void pvrdma_lane_signal(struct pvrdma_lane *lane, int bit)
{
	set_bit(bit, &lane->flags);
	pvrdma_thread_kick(&lane->worker);
}

static bool pvrdma_lane_has_waiters(const struct pvrdma_lane *lane)
{
	return !list_empty(&lane->waiting) || !list_empty(&lane->group.blocked);
}

bool pvrdma_lane_has_work(const struct pvrdma_lane *lane)
{
	return !list_empty(&lane->sends) || !list_empty(&lane->recvs) ||
	       !list_empty(&lane->group.busy) || (lane->retry && pvrdma_lane_has_waiters(lane));
}

/* How many nanoseconds the worker may sleep, if its lane has no work and polls no context. */
u64 pvrdma_lane_max_sleep(const struct pvrdma_lane *lane)
{
	if (!list_empty(&lane->watched) || !list_empty(&lane->dp->events.pending) ||
	    pvrdma_lane_has_waiters(lane))
		return PVRDMA_WATCH_NS;
	return pvrdma_host_has_cache(&lane->dp->host) ? PVRDMA_TRIM_NS : PVRDMA_FOREVER;
}

/**
 * pvrdma_lane_lock() - lock one lane
 * @lane: the lane
 *
 * Context: waits for a pass, or for a step of the control path. The caller holds no
 * other lane.
 */
void pvrdma_lane_lock(struct pvrdma_lane *lane)
{
	mutex_lock(&lane->lock);
	lane->now = pvrdma_clock();
}

/**
 * pvrdma_lane_unlock() - undo pvrdma_lane_lock()
 * @lane: the lane
 *
 * Context: under its lock.
 */
void pvrdma_lane_unlock(struct pvrdma_lane *lane)
{
	lockdep_assert_held(&lane->lock);
	if (pvrdma_is_running(lane->dp)) {
		pvrdma_interrupts_flush(lane->dp);
		if (!pvrdma_group_arm(&lane->group) || pvrdma_lane_has_work(lane) ||
		    pvrdma_lane_max_sleep(lane) < lane->sleep_ns)
			pvrdma_thread_kick(&lane->worker);
	}
	mutex_unlock(&lane->lock);
}

/**
 * pvrdma_lanes_lock() - lock every lane, to change data that all lanes read
 * @dp: the device
 *
 * Context: under the command lock, so that only one thread at a time takes several lanes.
 */
void pvrdma_lanes_lock(struct pvrdma_datapath *dp)
{
	u32 i;

	lockdep_assert_held(dp->cmd_lock);
	for (i = 0; i < dp->nr_lanes; i++) {
		mutex_lock_nest_lock(&dp->lanes[i].lock, dp->cmd_lock);
		dp->lanes[i].now = pvrdma_clock();
	}
}

/**
 * pvrdma_lanes_unlock() - undo pvrdma_lanes_lock()
 * @dp: the device
 *
 * Context: under the command lock and every lane's lock.
 */
void pvrdma_lanes_unlock(struct pvrdma_datapath *dp)
{
	u32 i = dp->nr_lanes;

	lockdep_assert_held(dp->cmd_lock);
	while (i)
		pvrdma_lane_unlock(&dp->lanes[--i]);
}
