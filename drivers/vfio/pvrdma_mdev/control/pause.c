// SPDX-License-Identifier: GPL-2.0
/*
 * Pausing a migratable device when its VM stops, and resuming it.
 *
 * The VMM copies guest memory for the last time after the stop. A peer's write that the device
 * accepted later would be acknowledged and then lost. A pause therefore ends every connection.
 * The flushed CQEs migrate with guest memory, and the guest finds them when it runs again.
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

static void pvrdma_qps_cut(struct pvrdma_dev *dev)
{
	struct pvrdma_qp *qp;
	unsigned long handle;

	pvrdma_lanes_lock(&dev->dp);
	xa_for_each(pvrdma_objects(dev, PVRDMA_QP), handle, qp) {
		if (qp == dev->gsi || qp->state == IB_QPS_RESET)
			continue;
		if (qp->state != IB_QPS_ERR)
			pvrdma_qp_raise_once(qp, PVRDMA_EVENT_QP_FATAL);
	}
	pvrdma_lanes_unlock(&dev->dp);

	pvrdma_qps_fail(dev, NULL, false);
	xa_for_each(pvrdma_objects(dev, PVRDMA_QP), handle, qp) {
		if (qp != dev->gsi)
			pvrdma_qp_stop(qp);
		cond_resched();
	}

	pvrdma_lanes_lock(&dev->dp);
	xa_for_each(pvrdma_objects(dev, PVRDMA_QP), handle, qp)
		if (qp->srq && qp->state == IB_QPS_ERR)
			pvrdma_qp_raise_once(qp, PVRDMA_EVENT_QP_LAST_WQE_REACHED);
	pvrdma_lanes_unlock(&dev->dp);
}

/**
 * pvrdma_dev_pause() - end every connection, and stop all access to guest memory
 * @dev: an open device whose vCPUs have stopped
 *
 * Context: takes the command lock.
 */
void pvrdma_dev_pause(struct pvrdma_dev *dev)
{
	mutex_lock(&dev->cmd_lock);
	pvrdma_dev_set_pause(dev, true, false);
	pvrdma_qps_cut(dev);
	pvrdma_dev_set_pause(dev, true, true);
	pvrdma_deferred_flush(&dev->dp.host);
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

	mutex_lock(&dev->cmd_lock);
	dev->handed_over = false;
	pvrdma_dev_set_pause(dev, false, false);
	if (pvrdma_is_up(dp)) {
		/*
		 * The VMM may have given the UAR a new memory slot, which KVM does not track.
		 * This call also has every ring read again.
		 */
		pvrdma_tracking_lost(dp);
		/* An interrupt that was in flight at the stop may have been lost. */
		pvrdma_interrupts_cause(dp, BIT(PVRDMA_VECTOR_ASYNC) | BIT(PVRDMA_VECTOR_CQ));
		pvrdma_interrupts_flush(dp);
	}
	mutex_unlock(&dev->cmd_lock);
}

/**
 * pvrdma_dev_clear() - empty a paused device, before a load or after a failed load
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
	mutex_unlock(&dev->cmd_lock);
}
