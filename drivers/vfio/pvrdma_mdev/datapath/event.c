// SPDX-License-Identifier: GPL-2.0
/*
 * The two event rings, and interrupts. A cause is only noted where it arises,
 * and is signalled once for a whole batch.
 */
#include "datapath/private.h"

/* Adds an entry to an event ring. Returns false if the ring is full, corrupt or absent. */
static bool pvrdma_event_push(struct pvrdma_datapath *dp, enum pvrdma_vector vector,
			      const void *entry)
{
	bool async = vector == PVRDMA_VECTOR_ASYNC;
	struct pvrdma_events *events = &dp->events;
	struct pvrdma_ring *ring = async ? &events->async_ring : &events->notify_ring;
	int room;

	if (!pvrdma_is_running(dp))
		return false;
	spin_lock(&events->lock);
	room = pvrdma_ring_room(ring);
	if (room > 0) {
		pvrdma_ring_append(ring, entry, async ? sizeof(struct pvrdma_eqe) : sizeof(u32));
		pvrdma_ring_publish(ring);
		WRITE_ONCE(events->causes, events->causes | BIT(vector));
	}
	spin_unlock(&events->lock);
	if (room < 0) {
		trace_pvrdma_err_chunk(dp->obs.id,
				       async ? PVRDMA_OBJECT_ASYNC : PVRDMA_OBJECT_NOTIFY, 0,
				       READ_ONCE(ring->state->head));
		pvrdma_inc(&dp->obs, bad_ring);
	}
	return room > 0;
}

/* Returns false if the ring had no room. */
bool pvrdma_event_try(struct pvrdma_datapath *dp, enum pvrdma_event type, u32 info)
{
	return pvrdma_event_push(dp, PVRDMA_VECTOR_ASYNC, &(struct pvrdma_eqe){ type, info });
}

/* Returns false if the caller must try again: a lost one would hang the guest. */
bool pvrdma_event_notify(struct pvrdma_datapath *dp, u32 cq_handle)
{
	return pvrdma_event_push(dp, PVRDMA_VECTOR_CQ, &cq_handle);
}

/**
 * pvrdma_interrupts_cause() - note vectors for the next pvrdma_interrupts_flush()
 * @dp: the device
 * @vectors: a bit for each
 *
 * Context: does not sleep.
 */
void pvrdma_interrupts_cause(struct pvrdma_datapath *dp, u32 vectors)
{
	spin_lock(&dp->events.lock);
	WRITE_ONCE(dp->events.causes, dp->events.causes | vectors);
	spin_unlock(&dp->events.lock);
}

/**
 * pvrdma_event_raise() - give the guest an asynchronous event, or count it as lost
 * @dp: the device
 * @type: the event
 * @info: its subject
 *
 * Context: under the command lock or a lane's.
 */
void pvrdma_event_raise(struct pvrdma_datapath *dp, enum pvrdma_event type, u32 info)
{
	pvrdma_assert_locked(dp);
	if (pvrdma_event_try(dp, type, info) || !pvrdma_is_up(dp))
		return;
	pvrdma_inc(&dp->obs, events_lost);
	pvrdma_interrupts_cause(dp, BIT(PVRDMA_VECTOR_ASYNC));
}

/**
 * pvrdma_interrupts_mask() - set the IMR register
 * @dp: the device
 * @imr: a bit for each vector to hold back
 *
 * Context: does not sleep.
 */
void pvrdma_interrupts_mask(struct pvrdma_datapath *dp, u32 imr)
{
	spin_lock(&dp->events.lock);
	WRITE_ONCE(dp->events.imr, imr);
	spin_unlock(&dp->events.lock);
}

/**
 * pvrdma_interrupts_flush() - signal the vectors that have a cause
 * @dp: the device
 *
 * Context: under the command lock or a lane's.
 */
void pvrdma_interrupts_flush(struct pvrdma_datapath *dp)
{
	struct pvrdma_events *events = &dp->events;
	unsigned long vectors;
	unsigned int vector;

	pvrdma_assert_locked(dp);
	if (!READ_ONCE(events->causes) || !pvrdma_is_up(dp) || dp->holds_interrupts)
		return;
	spin_lock(&events->lock);
	vectors = events->causes & ~events->imr;
	/* Keep masked causes, but drop a response: the guest would take it for the next one. */
	WRITE_ONCE(events->causes, events->causes & events->imr & ~BIT(PVRDMA_VECTOR_RESPONSE));
	spin_unlock(&events->lock);

	for_each_set_bit(vector, &vectors, PVRDMA_NUM_VECTORS) {
		if (dp->ops->interrupt(dp, vector)) {
			pvrdma_inc(&dp->obs, interrupts);
			trace_pvrdma_interrupt(dp->obs.id, vector);
		}
	}
}
