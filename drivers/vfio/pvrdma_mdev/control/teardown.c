// SPDX-License-Identifier: GPL-2.0
/*
 * Taking a device down, by a teardown or a failure. Neither needs help from the guest or the
 * VMM.
 *
 * A teardown leaves the device idle, with no DMA, no host object and no pin. A failure leaves
 * the guest its rings and its handles, so that requests can still be flushed. That is needed
 * because the guest's driver does not act on the fatal event. The guest's programs, and the
 * unloading of its driver, wait for their requests to end.
 */
#include "control/private.h"

void pvrdma_dev_trace(struct pvrdma_dev *dev, enum pvrdma_life life)
{
	trace_pvrdma_dev_state(dev->dp.obs.id, life, dev->dp.obs.name,
			       dev_name(&dev->dp.host.port->ibdev->dev));
}

void pvrdma_dev_set_state(struct pvrdma_dev *dev, enum pvrdma_state state)
{
	pvrdma_lanes_lock(&dev->dp);
	dev->dp.state = state;
	if (state == PVRDMA_STATE_IDLE)
		pvrdma_gids_clear(dev);
	pvrdma_gids_follow(dev);
	pvrdma_lanes_unlock(&dev->dp);
}

static void pvrdma_caches_drop(struct pvrdma_datapath *dp)
{
	pvrdma_deferred_flush(&dp->host);
	pvrdma_pages_trim(&dp->host, 0);
	pvrdma_ahs_expire(&dp->host, true);
	/*
	 * If a message in flight still uses an address handle, the worker frees the handle
	 * later.
	 */
	if (pvrdma_host_has_cache(&dp->host))
		pvrdma_thread_kick(&dp->lanes[0].worker);
	pvrdma_pins_reap(&dp->mem);
}

void pvrdma_dev_teardown(struct pvrdma_dev *dev)
{
	struct pvrdma_datapath *dp = &dev->dp;
	u32 i;

	lockdep_assert_held(&dev->cmd_lock);
	/* Doorbells and the workers do nothing from here on. */
	pvrdma_dev_set_state(dev, PVRDMA_STATE_IDLE);
	pvrdma_objs_destroy(dev, NULL);
	pvrdma_placeholders_destroy(dev);
	pvrdma_pairings_clear(dev);

	pvrdma_lanes_lock(dp);
	if (dp->kernel_ctx)
		pvrdma_poll_detach(dp, dp->kernel_ctx);
	kfree(dp->kernel_ctx);
	dp->kernel_ctx = NULL;
	for (i = 0; i < dp->nr_lanes; i++)
		pvrdma_poll_set_last_vcpu(&dp->lanes[i], NULL);
	pvrdma_events_forget(dp, NULL);
	dp->events.causes = 0;
	dp->missed_inline = false;
	pvrdma_lanes_unlock(dp);

	pvrdma_pins_release(xchg(&dev->notify_pins, NULL));
	pvrdma_pins_release(xchg(&dev->async_pins, NULL));
	pvrdma_pins_release(xchg(&dev->resp_slot.pins, NULL));
	pvrdma_pins_release(xchg(&dev->cmd_slot.pins, NULL));
	pvrdma_caches_drop(dp);
}

/* Frees the host side of an object. The caller has made sure that no request can use it. */
static void pvrdma_obj_detach(struct pvrdma_dev *dev, enum pvrdma_type type, struct pvrdma_obj *obj)
{
	struct pvrdma_mr *mr = container_of(obj, struct pvrdma_mr, obj);
	struct pvrdma_pd *pd = container_of(obj, struct pvrdma_pd, obj);

	switch (type) {
	case PVRDMA_QP:
		pvrdma_qp_detach(container_of(obj, struct pvrdma_qp, obj));
		break;
	case PVRDMA_SRQ:
		pvrdma_srq_detach(container_of(obj, struct pvrdma_srq, obj));
		break;
	case PVRDMA_MR:
		mr->state = PVRDMA_MR_INVALID;
		pvrdma_hmr_destroy(xchg(&mr->hmr, NULL));
		break;
	case PVRDMA_PD:
		pvrdma_hpd_destroy(xchg(&pd->hpd, NULL));
		break;
	default:
		break;
	}
	pvrdma_host_uncharge(&dev->dp.host, &obj->cgroup, type == PVRDMA_UC);
}

/*
 * Fails the device: flushes the guest's requests, detaches its objects and raises a fatal event.
 * The guest keeps its rings and handles.
 */
void pvrdma_dev_fail(struct pvrdma_dev *dev)
{
	static const enum pvrdma_type order[] = {
		PVRDMA_QP, PVRDMA_SRQ, PVRDMA_MR, PVRDMA_CQ, PVRDMA_PD, PVRDMA_UC,
	};
	struct pvrdma_datapath *dp = &dev->dp;
	struct pvrdma_obj *obj;
	unsigned long handle;
	int i;

	if (dp->state == PVRDMA_STATE_SHARED)
		pvrdma_dev_teardown(dev);
	if (dp->state != PVRDMA_STATE_ACTIVE)
		return;
	pvrdma_qps_fail(dev, NULL, false);
	xa_for_each(pvrdma_objects(dev, PVRDMA_QP), handle, obj)
		pvrdma_qp_stop(container_of(obj, struct pvrdma_qp, obj));
	pvrdma_dev_set_state(dev, PVRDMA_STATE_FAILED);

	for (i = 0; i < ARRAY_SIZE(order); i++) {
		pvrdma_deferred_flush(&dp->host);
		xa_for_each(pvrdma_objects(dev, order[i]), handle, obj) {
			pvrdma_obj_detach(dev, order[i], obj);
			cond_resched();
		}
	}
	pvrdma_placeholders_destroy(dev);
	pvrdma_caches_drop(dp);
	pvrdma_lane_lock(dp->lanes);
	pvrdma_event_raise(dp, PVRDMA_EVENT_DEVICE_FATAL, NULL);
	pvrdma_lane_unlock(dp->lanes);
}
