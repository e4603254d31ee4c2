// SPDX-License-Identifier: GPL-2.0
/*
 * The life of a device. It is created with its mdev, and a VMM opens, resets and closes it. At
 * any time it can lose guest memory or its host device.
 */
#include "control/private.h"

/* Tears the device down, and returns it to the state that it has just after open. */
static void pvrdma_dev_rest(struct pvrdma_dev *dev)
{
	pvrdma_dev_teardown(dev);
	dev->dsr_low = 0;
	/* The host may have kept the guest's addresses for a device that was about to run. */
	if (dev->handed_over)
		dev->announce(dev);
	dev->handed_over = false;
	dev->loading = false;
	WRITE_ONCE(dev->pause, PVRDMA_PAUSE_NONE);
	WRITE_ONCE(dev->err, 0);
	pvrdma_lanes_lock(&dev->dp);
	dev->dp.stopped = false;
	dev->dp.holds_interrupts = false;
	pvrdma_interrupts_mask(&dev->dp, 0);
	pvrdma_lanes_unlock(&dev->dp);
}

/**
 * pvrdma_dev_reset() - do a PCI function reset
 * @dev: an open device
 *
 * Context: takes the command lock.
 */
void pvrdma_dev_reset(struct pvrdma_dev *dev)
{
	mutex_lock(&dev->cmd_lock);
	pvrdma_dev_rest(dev);
	pvrdma_dev_trace(dev, PVRDMA_LIFE_RESET);
	mutex_unlock(&dev->cmd_lock);
}

/**
 * pvrdma_dev_forbid_dma() - stop every access to guest memory
 * @dev: an open device
 *
 * The device first fails, so that a guest driver that is still loaded, as after a suspend, gets
 * a fatal event.
 *
 * Context: takes the command lock.
 */
void pvrdma_dev_forbid_dma(struct pvrdma_dev *dev)
{
	mutex_lock(&dev->cmd_lock);
	pvrdma_dev_fail(dev);
	pvrdma_dev_teardown(dev);
	mutex_unlock(&dev->cmd_lock);
}

/**
 * pvrdma_dev_lose_registers() - fail a running device whose registers KVM no longer tracks
 * @dev: the device
 *
 * Context: takes the command lock.
 */
void pvrdma_dev_lose_registers(struct pvrdma_dev *dev)
{
	mutex_lock(&dev->cmd_lock);
	if (dev->dp.state == PVRDMA_STATE_ACTIVE && !dev->pause) {
		pvrdma_log(&dev->dp.obs,
			   "the registers were unmapped while in use; reload the guest's driver\n");
		pvrdma_dev_fail(dev);
	}
	mutex_unlock(&dev->cmd_lock);
}

/**
 * pvrdma_dev_remove() - permanently end every use of the host device
 * @dev: the device, which a VMM may keep open for a long time afterwards
 *
 * Context: takes the command lock. It waits for neither the guest nor the VMM.
 */
void pvrdma_dev_remove(struct pvrdma_dev *dev)
{
	mutex_lock(&dev->cmd_lock);
	if (dev->open && !dev->removed) {
		pvrdma_dev_fail(dev);
		pvrdma_host_close(&dev->dp.host);
		pvrdma_dev_trace(dev, PVRDMA_LIFE_REMOVED);
	}
	dev->removed = true;
	mutex_unlock(&dev->cmd_lock);
}

/*
 * Drops the pins in a range that only a cache holds. Returns whether the device still has pins
 * in the range.
 */
static bool pvrdma_dev_uses(struct pvrdma_datapath *dp, u64 first, u64 last)
{
	bool in_use;

	pvrdma_deferred_flush(&dp->host);
	pvrdma_pins_reap(&dp->mem);
	pvrdma_lanes_lock(dp);
	/* Flush and reap again, because the lanes kept running until they were locked. */
	pvrdma_deferred_flush(&dp->host);
	pvrdma_pins_reap(&dp->mem);
	in_use = !pvrdma_pages_revoke(&dp->host, first, last) ||
		 pvrdma_pins_within(&dp->mem, first, last);
	pvrdma_lanes_unlock(dp);
	return in_use;
}

/**
 * pvrdma_dev_unmap() - give up guest memory; on return none of it is pinned
 * @dev: the device
 * @iova: where the range begins
 * @length: its length
 *
 * Context: takes the command lock.
 */
void pvrdma_dev_unmap(struct pvrdma_dev *dev, u64 iova, u64 length)
{
	struct pvrdma_datapath *dp = &dev->dp;
	u64 last = iova + length - 1;
	bool patient, hit;

	mutex_lock(&dev->cmd_lock);
	patient = dev->open && pvrdma_mem_leaving(&dp->mem, iova, last);
	hit = dev->open && (!patient || pvrdma_dev_uses(dp, iova, last));
	if (hit && dev->loading) {
		dev->evicted = true;
		pvrdma_dev_teardown(dev);
	} else if (hit) {
		pvrdma_inc(&dp->obs, mem_revoked);
		pvrdma_dev_fail(dev);
		if (pvrdma_dev_uses(dp, iova, last))
			pvrdma_dev_teardown(dev);
		pvrdma_dev_trace(dev, PVRDMA_LIFE_REVOKED);
	}
	mutex_unlock(&dev->cmd_lock);
}

static void pvrdma_qps_unstick(struct pvrdma_dev *dev)
{
	struct pvrdma_qp *qp;
	unsigned long handle;

	xa_for_each(pvrdma_objects(dev, PVRDMA_QP), handle, qp)
		if (READ_ONCE(qp->phase) == PVRDMA_QP_STUCK)
			pvrdma_qp_stop(qp);
}

/*
 * Runs one round of the command thread. A round unpins only a little memory, because a command
 * may be waiting.
 */
static void pvrdma_cmd_thread_run(struct pvrdma_thread *thread)
{
	struct pvrdma_dev *dev = container_of(thread, struct pvrdma_dev, cmd_thread);
	struct pvrdma_datapath *dp = &dev->dp;
	ktime_t due;

	if (READ_ONCE(dp->has_stuck_qp) || pvrdma_host_has_leaked(&dp->host)) {
		mutex_lock(&dev->cmd_lock);
		if (dp->has_stuck_qp && xchg(&dp->has_stuck_qp, 0))
			pvrdma_qps_unstick(dev);
		if (pvrdma_host_has_leaked(&dp->host))
			pvrdma_dev_fail(dev);
		mutex_unlock(&dev->cmd_lock);
	}
	if ((READ_ONCE(dp->has_news) && xchg(&dp->has_news, 0)) ||
	    ktime_get() >= dev->pairings_due) {
		mutex_lock(&dev->cmd_lock);
		dev->pairings_due = pvrdma_pairings_run(dev);
		mutex_unlock(&dev->cmd_lock);
	}
	due = min(pvrdma_pins_expire(&dp->mem), dev->pairings_due);
	if (due > ktime_get())
		pvrdma_thread_sleep(thread, due == KTIME_MAX ? NULL : &due);
}

static void pvrdma_cmd_thread_kick(struct pvrdma_datapath *dp)
{
	pvrdma_thread_kick(&to_pvrdma_dev(dp)->cmd_thread);
}

static enum pvrdma_mode pvrdma_mode_choose(struct pvrdma_dev *dev, bool can_track)
{
	enum pvrdma_mode mode = dev->settings.mode;

	if (can_track || mode == PVRDMA_MODE_POLL || mode == PVRDMA_MODE_TRAP)
		return mode;
	pvrdma_log(&dev->dp.obs,
		   "no KVM write tracking for this VM; doorbells use trap, the slowest mode. Tracking needs a VM under KVM, and CONFIG_KVM_EXTERNAL_WRITE_TRACKING, which this kernel %s\n",
		   IS_ENABLED(CONFIG_KVM_EXTERNAL_WRITE_TRACKING) ? "has" : "lacks");
	return PVRDMA_MODE_TRAP;
}

/*
 * Starts the device's threads and opens the host device. The workers start first, because the
 * host device's events wake them.
 */
static int pvrdma_dev_start(struct pvrdma_dev *dev)
{
	struct pvrdma_datapath *dp = &dev->dp;
	int err;

	pvrdma_limits_apply(dev);
	err = pvrdma_lanes_start(dp, dev->settings.limits[PVRDMA_LIMIT_WORKERS]);
	if (err)
		return err;
	pvrdma_mem_open(&dp->mem);
	err = pvrdma_host_open(&dp->host);
	if (err)
		goto stop;
	/*
	 * The command thread starts last. It takes cmd_lock, which we hold, so an error path
	 * here could not stop it.
	 */
	err = pvrdma_thread_start(&dev->cmd_thread, pvrdma_cmd_thread_run, "cmd", dp->obs.id);
	if (!err)
		return 0;

	pvrdma_host_close(&dp->host);
stop:
	pvrdma_mem_close(&dp->mem);
	pvrdma_lanes_stop(dp);
	return err;
}

/**
 * pvrdma_dev_open() - start a device for a VMM
 * @dev: the device
 * @can_track: whether KVM can report stores to the UAR pages
 * @uar: the memory behind those pages, until close
 *
 * Context: a thread of the VMM, whose cgroups are charged for the device.
 * Return: 0 or a negative errno.
 */
int pvrdma_dev_open(struct pvrdma_dev *dev, bool can_track, u32 *uar)
{
	struct pvrdma_datapath *dp = &dev->dp;
	int err = -ENODEV;

	mutex_lock(&dev->cmd_lock);
	if (!dev->removed) {
		dp->mode = pvrdma_mode_choose(dev, can_track);
		dp->can_track = can_track;
		dp->uar = uar;
		pvrdma_refusals_forget(dp, PVRDMA_REFUSED_SETUP, NULL);
		pvrdma_refusals_forget(dp, PVRDMA_REFUSED_LOAD, NULL);
		pvrdma_refusals_forget(dp, PVRDMA_REFUSED_SAVE, NULL);
		pvrdma_refusals_forget(dp, PVRDMA_REFUSED_MOVE, NULL);
		err = pvrdma_dev_start(dev);
	}
	if (!err) {
		WRITE_ONCE(dev->open, true);
		pvrdma_dev_trace(dev, PVRDMA_LIFE_OPEN);
	}
	mutex_unlock(&dev->cmd_lock);
	return err;
}

/**
 * pvrdma_dev_close() - undo pvrdma_dev_open()
 * @dev: a device that gets no more register writes or doorbells
 *
 * Context: takes the command lock.
 */
void pvrdma_dev_close(struct pvrdma_dev *dev)
{
	pvrdma_thread_stop(&dev->cmd_thread);
	mutex_lock(&dev->cmd_lock);
	pvrdma_dev_rest(dev);
	WRITE_ONCE(dev->open, false);
	if (!dev->removed)
		pvrdma_host_close(&dev->dp.host);
	pvrdma_lanes_stop(&dev->dp);
	pvrdma_dirty_stop(&dev->dp.mem);
	pvrdma_mem_close(&dev->dp.mem);
	dev->settings = dev->next_settings;
	pvrdma_dev_trace(dev, PVRDMA_LIFE_CLOSE);
	mutex_unlock(&dev->cmd_lock);
}

/**
 * pvrdma_dev_create() - make the device of a new mdev
 * @dev: the device, zeroed except for @dev->announce
 * @name: the mdev's UUID, which must outlive the device
 * @vdev: its VFIO device
 * @port: the host port, which must also outlive the device
 * @ops: the VFIO layer's callbacks for the data path
 *
 * Context: may sleep.
 * Return: 0 or a negative errno.
 */
int pvrdma_dev_create(struct pvrdma_dev *dev, const char *name, struct vfio_device *vdev,
		      struct pvrdma_port *port, const struct pvrdma_datapath_ops *ops)
{
	struct pvrdma_datapath *dp = &dev->dp;
	int err;

	mutex_init(&dev->cmd_lock);
	spin_lock_init(&dev->grants_lock);
	xa_init_flags(&dev->qps_by_number, XA_FLAGS_ACCOUNT);
	xa_init_flags(&dev->placeholders, XA_FLAGS_ACCOUNT);
	pvrdma_pairings_init(dev);
	dp->ops = ops;
	dp->cmd_lock = &dev->cmd_lock;
	dp->call_control = pvrdma_cmd_thread_kick;
	dp->mem.vdev = vdev;
	dp->host.port = port;
	pvrdma_datapath_init(dp);
	pvrdma_settings_init(dev);

	err = pvrdma_obs_create(&dp->obs, name);
	if (err)
		return err;
	pvrdma_listings_create(dev);
	pvrdma_refusals_create(dp);
	return 0;
}

/**
 * pvrdma_dev_destroy() - undo pvrdma_dev_create()
 * @dev: a closed device
 *
 * Context: waits for the readers of its debugfs files.
 */
void pvrdma_dev_destroy(struct pvrdma_dev *dev)
{
	pvrdma_obs_destroy(&dev->dp.obs);
	pvrdma_members_set_key(&dev->dp.host, NULL);
}
