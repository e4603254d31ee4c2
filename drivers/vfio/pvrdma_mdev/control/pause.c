// SPDX-License-Identifier: GPL-2.0
/*
 * Pausing a migratable device when its VM stops, and resuming it.
 *
 * A soft pause only withholds interrupts. Peers go on writing to guest memory, and so keep their
 * connections. That is harmless while nobody copies the memory.
 *
 * A hard pause leaves guest memory alone, because the VMM may be copying it for the last time. A
 * peer's write that the device accepted then would be acknowledged and lost. The connections
 * within the guest and its group are shelved, and the others fail. The flushed CQEs migrate with
 * guest memory, and the guest finds them when it runs again.
 */
#include "control/private.h"

static void pvrdma_dev_set_pause(struct pvrdma_dev *dev, bool holds_interrupts, bool stopped)
{
	pvrdma_lanes_lock(&dev->dp);
	dev->dp.holds_interrupts = holds_interrupts;
	/* Rewinding QP1 can write CQEs, so it must come just before @stopped is set. */
	if (stopped && dev->gsi)
		pvrdma_qp1_rewind(dev->gsi);
	dev->dp.stopped = stopped;
	pvrdma_gids_follow(dev);
	pvrdma_lanes_unlock(&dev->dp);
}

/* Ends the requests of the QPs that have failed. */
static void pvrdma_qps_flush(struct pvrdma_dev *dev)
{
	struct pvrdma_qp *qp;
	unsigned long handle;

	xa_for_each(pvrdma_objects(dev, PVRDMA_QP), handle, qp) {
		if (qp == dev->gsi || READ_ONCE(qp->state) != IB_QPS_ERR)
			continue;
		pvrdma_qp_stop(qp);
		cond_resched();
	}
}

/**
 * pvrdma_dev_pause() - pause a device, unless it is paused that far already
 * @dev: an open device whose vCPUs have stopped
 * @pause: how far
 *
 * Context: takes the command lock. A hard pause waits for the peers, for at most 11 times
 * drain_timeout_ms.
 */
void pvrdma_dev_pause(struct pvrdma_dev *dev, enum pvrdma_pause pause)
{
	mutex_lock(&dev->cmd_lock);
	if (pause > dev->pause) {
		WRITE_ONCE(dev->pause, pause);
		pvrdma_dev_set_pause(dev, true, false);
	}
	if (dev->pause == PVRDMA_PAUSE_HARD && !dev->dp.stopped) {
		if (dev->running)
			pvrdma_pairings_stop(dev);
		pvrdma_qps_flush(dev);
		pvrdma_dev_set_pause(dev, true, true);
		pvrdma_deferred_flush(&dev->dp.host);
	}
	mutex_unlock(&dev->cmd_lock);
}

/**
 * pvrdma_dev_resume() - let a paused or loaded device run
 * @dev: an open device
 *
 * Context: takes the command lock. It cannot fail.
 */
void pvrdma_dev_resume(struct pvrdma_dev *dev)
{
	struct pvrdma_datapath *dp = &dev->dp;
	u32 i;

	mutex_lock(&dev->cmd_lock);
	if (dev->pause == PVRDMA_PAUSE_HARD)
		pvrdma_pairings_start(dev);
	WRITE_ONCE(dev->pause, PVRDMA_PAUSE_NONE);
	dev->handed_over = false;
	pvrdma_dev_set_pause(dev, false, false);
	if (pvrdma_is_up(dp)) {
		/*
		 * The VMM may have given the UAR a new memory slot, which KVM does not track.
		 * This call also has every ring read again.
		 */
		pvrdma_tracking_lost(dp);
		/* The vCPUs must find their pages tracked, or inline requests could fail. */
		for (i = 0; i < dp->nr_lanes; i++) {
			pvrdma_lane_lock(&dp->lanes[i]);
			pvrdma_lane_run(&dp->lanes[i]);
			pvrdma_lane_unlock(&dp->lanes[i]);
		}
		/* An interrupt that was in flight at the stop may have been lost. */
		pvrdma_interrupts_cause(dp, BIT(PVRDMA_VECTOR_ASYNC) | BIT(PVRDMA_VECTOR_CQ));
		pvrdma_interrupts_flush(dp);
	}
	mutex_unlock(&dev->cmd_lock);
}

/**
 * pvrdma_dev_clear() - empty a device and pause it hard, before a load or after a failed load
 * @dev: the device
 *
 * Context: takes the command lock.
 */
void pvrdma_dev_clear(struct pvrdma_dev *dev)
{
	mutex_lock(&dev->cmd_lock);
	dev->handed_over = true;
	dev->loading = true;
	pvrdma_dev_teardown(dev);
	WRITE_ONCE(dev->pause, PVRDMA_PAUSE_HARD);
	pvrdma_dev_set_pause(dev, true, true);
	mutex_unlock(&dev->cmd_lock);
}
