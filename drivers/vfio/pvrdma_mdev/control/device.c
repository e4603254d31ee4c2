// SPDX-License-Identifier: GPL-2.0
/*
 * The life of a device: created with its mdev, opened by a VMM, set up by the
 * guest, and torn down again.
 *
 * Reset, close, the loss of guest memory and the removal of the mdev or the
 * host device share one teardown, which needs no help from the guest or the VMM.
 */
#include "datapath/internal.h"

void pvrdma_dev_trace(struct pvrdma_dev *dev, enum pvrdma_life life)
{
	trace_pvrdma_dev_state(dev->obs.id, life, dev->obs.name,
			       dev_name(&dev->cm_port->port->ibdev->dev));
}

/* Leaves the device idle: no DMA, no host object and no pin. */
void pvrdma_dev_teardown(struct pvrdma_dev *dev)
{
	lockdep_assert_held(&dev->cmd_lock);
	pvrdma_command_cancel(dev);

	/* Doorbells and the worker do nothing from here on. */
	mutex_lock(&dev->lock);
	dev->state = PVRDMA_STATE_IDLE;
	pvrdma_gids_clear(dev);
	mutex_unlock(&dev->lock);

	pvrdma_objs_destroy(dev, NULL);

	mutex_lock(&dev->lock);
	if (dev->kernel_ctx)
		pvrdma_poll_detach(dev, dev->kernel_ctx);
	kfree(dev->kernel_ctx);
	dev->kernel_ctx = NULL;
	pvrdma_gsi_deliver(dev);
	pvrdma_cm_resume(&dev->cm);
	pvrdma_pages_trim(&dev->host, 0);
	pvrdma_ahs_expire(&dev->host, true);
	pvrdma_poll_set_ringer(dev, NULL);
	dev->causes = 0;
	mutex_unlock(&dev->lock);

	pvrdma_pins_release(xchg(&dev->notify_pins, NULL));
	pvrdma_pins_release(xchg(&dev->async_pins, NULL));
	pvrdma_pins_release(xchg(&dev->resp_pins, NULL));
	pvrdma_pins_release(xchg(&dev->cmd_pins, NULL));
	pvrdma_pins_reap(&dev->mem);
}

/* A teardown that the guest did not ask for: flush its work and tell it. */
static void pvrdma_dev_fail(struct pvrdma_dev *dev)
{
	struct pvrdma_qp *qp;
	unsigned long handle;

	if (dev->state == PVRDMA_STATE_ACTIVE) {
		pvrdma_lock(dev);
		xa_for_each(&dev->tables[PVRDMA_QP].objects, handle, qp) {
			if (qp->state != IB_QPS_RESET)
				pvrdma_qp_abort(qp);
			cond_resched();
		}
		pvrdma_event_raise(dev, PVRDMA_EVENT_DEVICE_FATAL, PVRDMA_PORT);
		pvrdma_unlock(dev);
	}
	pvrdma_dev_teardown(dev);
}

/* A PCI function reset. */
void pvrdma_dev_reset(struct pvrdma_dev *dev)
{
	mutex_lock(&dev->cmd_lock);
	pvrdma_dev_teardown(dev);
	dev->dsr_low = 0;
	WRITE_ONCE(dev->err, 0);
	mutex_lock(&dev->lock);
	dev->imr = 0;
	mutex_unlock(&dev->lock);
	pvrdma_dev_trace(dev, PVRDMA_LIFE_RESET);
	mutex_unlock(&dev->cmd_lock);
}

/* The guest forbids DMA. If its driver lives on, as after a suspend, it must learn why. */
void pvrdma_dev_stop(struct pvrdma_dev *dev)
{
	mutex_lock(&dev->cmd_lock);
	pvrdma_dev_fail(dev);
	mutex_unlock(&dev->cmd_lock);
}

/* The mdev or its host device is going. The VMM may keep it open for long. */
void pvrdma_dev_remove(struct pvrdma_dev *dev)
{
	mutex_lock(&dev->cmd_lock);
	if (dev->open && !dev->removed) {
		pvrdma_dev_fail(dev);
		pvrdma_dev_trace(dev, PVRDMA_LIFE_REMOVED);
	}
	dev->removed = true;
	mutex_unlock(&dev->cmd_lock);
}

/* The VMM is taking guest memory away. On return none of it is pinned. */
void pvrdma_dev_unmap(struct pvrdma_dev *dev, u64 iova, u64 length)
{
	u64 last = iova + length - 1;
	bool in_use;

	mutex_lock(&dev->cmd_lock);
	if (dev->open) {
		pvrdma_pins_reap(&dev->mem);
		mutex_lock(&dev->lock);
		/* Again, for any that the data path has released meanwhile. */
		pvrdma_pins_reap(&dev->mem);
		in_use = !pvrdma_mem_leaving(&dev->mem, iova, last) ||
			 !pvrdma_pages_revoke(&dev->host, iova, last) ||
			 pvrdma_pins_within(&dev->mem, iova, last);
		mutex_unlock(&dev->lock);
		if (in_use) {
			pvrdma_inc(&dev->obs, mem_revoked);
			pvrdma_dev_fail(dev);
			pvrdma_dev_trace(dev, PVRDMA_LIFE_REVOKED);
		}
	}
	mutex_unlock(&dev->cmd_lock);
}

static void pvrdma_dev_wake(struct pvrdma_host *host)
{
	pvrdma_worker_kick(container_of(host, struct pvrdma_dev, host));
}

static enum pvrdma_route pvrdma_route_choose(struct pvrdma_dev *dev, bool can_track)
{
	enum pvrdma_route route = dev->settings.route;

	if (can_track || route == PVRDMA_ROUTE_POLL || route == PVRDMA_ROUTE_TRAP)
		return route;
	pvrdma_log(&dev->obs,
		   "no KVM write tracking for this VM; doorbells use trap, the slowest route. Tracking needs a VM under KVM, and CONFIG_KVM_EXTERNAL_WRITE_TRACKING, which this kernel %s\n",
		   IS_ENABLED(CONFIG_KVM_EXTERNAL_WRITE_TRACKING) ? "has" : "lacks");
	return PVRDMA_ROUTE_TRAP;
}

/* Starts what the guest needs. The worker comes first, since host events kick it. */
static int pvrdma_dev_start(struct pvrdma_dev *dev)
{
	int err;

	dev->batch = kvzalloc(sizeof(*dev->batch), GFP_KERNEL_ACCOUNT);
	if (!dev->batch)
		return -ENOMEM;
	err = pvrdma_worker_start(dev);
	if (err)
		goto free;

	pvrdma_mem_init(&dev->mem, dev->vdev, &dev->obs);
	pvrdma_limits_apply(dev);
	pvrdma_host_open(&dev->host);
	err = pvrdma_cm_open(&dev->cm, dev->cm_port, &dev->host);
	if (err)
		goto close_host;
	/* Last, because its rounds take cmd_lock: we could not stop it again here. */
	err = pvrdma_thread_start(&dev->helper, pvrdma_command_slow, "cmd", dev->obs.id);
	if (!err)
		return 0;

	pvrdma_cm_close(&dev->cm);
close_host:
	pvrdma_host_close(&dev->host);
	pvrdma_worker_stop(dev);
free:
	kvfree(dev->batch);
	return err;
}

/**
 * pvrdma_dev_open() - start a device for a VMM
 * @dev: the device
 * @can_track: whether KVM can report stores to the UAR pages
 * @uar: the memory behind those pages, until close
 *
 * Context: a thread of the VMM, whose cgroups pay for the device.
 * Return: 0 or a negative errno.
 */
int pvrdma_dev_open(struct pvrdma_dev *dev, bool can_track, u32 *uar)
{
	int err = -ENODEV;

	mutex_lock(&dev->cmd_lock);
	if (!dev->removed) {
		dev->route = pvrdma_route_choose(dev, can_track);
		dev->can_track = can_track;
		dev->uar = uar;
		dev->imr = 0;
		dev->err = 0;
		dev->dsr_low = 0;
		pvrdma_refusals_forget(dev, PVRDMA_REFUSED_SETUP, NULL);
		err = pvrdma_dev_start(dev);
	}
	if (!err) {
		WRITE_ONCE(dev->open, true);
		pvrdma_dev_trace(dev, PVRDMA_LIFE_OPEN);
	}
	mutex_unlock(&dev->cmd_lock);
	return err;
}

/* The caller makes sure that no register write or unmap notice needs us again. */
void pvrdma_dev_close(struct pvrdma_dev *dev)
{
	mutex_lock(&dev->cmd_lock);
	pvrdma_dev_teardown(dev);
	/* The worker leaves the caches alone from here on. */
	mutex_lock(&dev->lock);
	WRITE_ONCE(dev->open, false);
	mutex_unlock(&dev->lock);
	pvrdma_cm_close(&dev->cm);
	pvrdma_host_close(&dev->host);
	dev->settings = dev->next_settings;
	pvrdma_dev_trace(dev, PVRDMA_LIFE_CLOSE);
	mutex_unlock(&dev->cmd_lock);

	pvrdma_thread_stop(&dev->helper);
	pvrdma_worker_stop(dev);
	kvfree(dev->batch);
}

/* @dev is zeroed. @name and @cm_port outlive it. */
int pvrdma_dev_create(struct pvrdma_dev *dev, const char *name,
		      struct vfio_device *vdev, struct pvrdma_cm_port *cm_port,
		      const struct pvrdma_dev_ops *ops)
{
	int i, err;

	dev->ops = ops;
	dev->vdev = vdev;
	dev->cm_port = cm_port;
	pvrdma_settings_init(dev);
	spin_lock_init(&dev->refusals.lock);
	for (i = 0; i < PVRDMA_NUM_TYPES; i++)
		xa_init_flags(&dev->tables[i].objects, XA_FLAGS_ALLOC | XA_FLAGS_ACCOUNT);
	xa_init_flags(&dev->keys, XA_FLAGS_ACCOUNT);
	init_completion(&dev->slow_done);
	mutex_init(&dev->cmd_lock);
	mutex_init(&dev->lock);
	INIT_LIST_HEAD(&dev->polled);
	INIT_LIST_HEAD(&dev->recvs);
	INIT_LIST_HEAD(&dev->sends);
	INIT_LIST_HEAD(&dev->waiting);
	INIT_LIST_HEAD(&dev->watched);
	dev->host.port = cm_port->port;
	dev->host.obs = &dev->obs;
	dev->host.mem = &dev->mem;
	dev->host.wake = pvrdma_dev_wake;

	err = pvrdma_obs_create(&dev->obs, name);
	if (err)
		return err;
	pvrdma_listings_create(dev);
	pvrdma_refusals_create(dev);
	return 0;
}

void pvrdma_dev_destroy(struct pvrdma_dev *dev)
{
	pvrdma_obs_destroy(&dev->obs);
}
