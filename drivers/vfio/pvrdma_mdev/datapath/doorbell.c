// SPDX-License-Identifier: GPL-2.0
/*
 * The entry point of a doorbell that has caused a VM exit. The vCPU's own thread runs a pass,
 * so the work needs no wake-up. poll.c finds the doorbells that cause no exit.
 */
#include "datapath/private.h"

/*
 * Locks and returns the lane of the object that a valid doorbell names. If there is no such
 * object, it locks any lane and sets @found to NULL.
 */
static struct pvrdma_lane *pvrdma_doorbell_lock(struct pvrdma_datapath *dp, struct xarray *table,
						u32 handle, struct pvrdma_obj **found)
{
	struct pvrdma_lane *moved, *lane = dp->lanes;
	struct pvrdma_obj *obj;

	/* Removal from a table takes the xarray's lock too, so that lock keeps the object alive. */
	if (dp->nr_lanes > 1) {
		xa_lock(table);
		obj = xa_load(table, handle);
		if (obj)
			lane = READ_ONCE(obj->ctx_lane)->lane;
		xa_unlock(table);
	}
	pvrdma_lane_lock(lane);
	/* The creation of a QP may have moved the object to another lane meanwhile. */
	while ((*found = xa_load(table, handle)) && (moved = pvrdma_obj_lane(*found)) != lane) {
		pvrdma_lane_unlock(lane);
		lane = moved;
		pvrdma_lane_lock(lane);
	}
	return lane;
}

/**
 * pvrdma_doorbell() - handle a store to the UAR BAR, and do its work at once
 * @dp: an open device
 * @offset: the offset in the BAR, with PVRDMA_REG_INVALID for an odd size or alignment
 * @val: what was stored
 * @mode: the doorbell mode by which the store has arrived
 *
 * Context: a vCPU's thread. It takes one lane's lock, for one pass.
 */
void pvrdma_doorbell(struct pvrdma_datapath *dp, u32 offset, u32 val, enum pvrdma_mode mode)
{
	const struct pvrdma_bell *bell = pvrdma_bell_decode(offset, val);
	struct pvrdma_lane *lane;
	struct pvrdma_obj *obj;
	u32 reaped;

	pvrdma_bell_count(dp, offset, val, mode);
	if (!bell->bit) {
		pvrdma_inc(&dp->obs, bad_access);
		return;
	}
	lane = pvrdma_doorbell_lock(dp, pvrdma_bell_table(dp, bell), val & PVRDMA_UAR_HANDLE_MASK,
				    &obj);
	if (!pvrdma_is_running(dp)) {
		pvrdma_inc(&dp->obs, bad_state);
	} else if (!obj || obj->ctx->obj.handle != offset >> PAGE_SHIFT ||
		   !pvrdma_bell_ring(obj, bell, false)) {
		pvrdma_inc(&dp->obs, bad_handle);
	} else {
		pvrdma_poll_note_doorbell(obj->ctx_lane);
		reaped = pvrdma_pass_run(lane, PVRDMA_VCPU_BYTES);
		if (bell->op == PVRDMA_OP_SEND)
			pvrdma_inlines_capture(&container_of(obj, struct pvrdma_qp, obj)->sq);
		if (bell->op == PVRDMA_OP_POLL)
			pvrdma_inc(&dp->obs, poll_cq_from_guest);
		if (bell->op == PVRDMA_OP_POLL && !reaped)
			pvrdma_inc(&dp->obs, poll_cq_from_guest_empty);
		pvrdma_poll_note_delay(obj->ctx_lane);
	}
	pvrdma_lane_unlock(lane);
}
