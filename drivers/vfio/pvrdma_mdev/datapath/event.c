// SPDX-License-Identifier: GPL-2.0
/*
 * The two event rings, and interrupts. Code that causes an interrupt only records the vector, and
 * pvrdma_interrupts_flush() later signals it once for all causes.
 *
 * If the ring is full or the device is stopped, an asynchronous event stays pending in its
 * subject, which is an object, the port or the device. So no event is lost, and pending events
 * need a bounded amount of memory.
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

	lockdep_assert_held(&events->lock);
	if (!pvrdma_is_running(dp))
		return false;
	room = pvrdma_ring_room(ring);
	if (room > 0) {
		pvrdma_ring_append(ring, entry, async ? sizeof(struct pvrdma_eqe) : sizeof(u32));
		pvrdma_ring_publish(ring);
		WRITE_ONCE(events->causes, events->causes | BIT(vector));
	}
	if (room < 0) {
		trace_pvrdma_err_chunk(dp->obs.id,
				       async ? PVRDMA_OBJECT_ASYNC : PVRDMA_OBJECT_NOTIFY, 0,
				       READ_ONCE(ring->state->head));
		pvrdma_inc(&dp->obs, bad_ring);
	}
	return room > 0;
}

static void __pvrdma_events_retry(struct pvrdma_datapath *dp)
{
	struct pvrdma_pending *oldest;
	struct pvrdma_eqe eqe;

	while ((oldest = list_first_entry_or_null(&dp->events.pending, typeof(*oldest), link))) {
		eqe = (struct pvrdma_eqe){ __ffs(oldest->events), oldest->info };
		if (!pvrdma_event_push(dp, PVRDMA_VECTOR_ASYNC, &eqe))
			break;
		oldest->events &= ~BIT(eqe.type);
		if (!oldest->events)
			list_del(&oldest->link);
	}
}

/* Moves as many pending events into the ring as it has room for. */
void pvrdma_events_retry(struct pvrdma_datapath *dp)
{
	if (list_empty(&dp->events.pending))
		return;
	spin_lock(&dp->events.lock);
	__pvrdma_events_retry(dp);
	spin_unlock(&dp->events.lock);
}

/*
 * Adds a CQ's notification to the ring. Returns false if the caller must try again later, because
 * a lost notification would hang the guest.
 */
bool pvrdma_event_notify(struct pvrdma_datapath *dp, u32 cq_handle)
{
	bool pushed;

	spin_lock(&dp->events.lock);
	pushed = pvrdma_event_push(dp, PVRDMA_VECTOR_CQ, &cq_handle);
	spin_unlock(&dp->events.lock);
	return pushed;
}

/**
 * pvrdma_interrupts_cause() - note vectors for the next pvrdma_interrupts_flush()
 * @dp: the device
 * @vectors: a bit for each vector
 *
 * Context: does not sleep.
 */
void pvrdma_interrupts_cause(struct pvrdma_datapath *dp, u32 vectors)
{
	spin_lock(&dp->events.lock);
	WRITE_ONCE(dp->events.causes, dp->events.causes | vectors);
	spin_unlock(&dp->events.lock);
}

static void pvrdma_pending_drop(struct pvrdma_pending *pending)
{
	if (pending->events)
		list_del(&pending->link);
	pending->events = 0;
}

/**
 * pvrdma_event_raise() - give the guest an asynchronous event, now or once there is room
 * @dp: the device
 * @type: the event
 * @obj: its subject, or NULL for the port or the device
 *
 * An event that is already pending for its subject is given only once.
 *
 * Context: under a lane's lock.
 */
void pvrdma_event_raise(struct pvrdma_datapath *dp, enum pvrdma_event type, struct pvrdma_obj *obj)
{
	struct pvrdma_events *events = &dp->events;
	struct pvrdma_pending *pending;
	u32 before;

	pvrdma_assert_locked(dp);
	if (!pvrdma_is_up(dp))
		return;
	pending = obj ? &obj->pending : &events->of_port[type - PVRDMA_EVENT_DEVICE_FATAL];
	spin_lock(&events->lock);
	before = pending->events;
	if (before & BIT(type))
		pvrdma_inc(&dp->obs, events_lost);
	pvrdma_pending_drop(pending);
	pending->events = before | BIT(type);
	pending->info = obj ? obj->handle : PVRDMA_PORT;
	list_add_tail(&pending->link, &events->pending);
	__pvrdma_events_retry(dp);
	/* Interrupt the guest even if the event did not fit, so that it empties the ring. */
	WRITE_ONCE(events->causes, events->causes | BIT(PVRDMA_VECTOR_ASYNC));
	spin_unlock(&events->lock);
}

/**
 * pvrdma_events_forget() - drop the events that are pending for a subject
 * @dp: the device
 * @obj: an object, or NULL for the port and the device
 *
 * Context: does not sleep.
 */
void pvrdma_events_forget(struct pvrdma_datapath *dp, struct pvrdma_obj *obj)
{
	struct pvrdma_events *events = &dp->events;
	int i;

	spin_lock(&events->lock);
	if (obj)
		pvrdma_pending_drop(&obj->pending);
	for (i = 0; !obj && i < ARRAY_SIZE(events->of_port); i++)
		pvrdma_pending_drop(&events->of_port[i]);
	spin_unlock(&events->lock);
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
	/*
	 * Masked vectors stay pending, except the response vector: the guest would take a late
	 * interrupt for the response to its next command.
	 */
	WRITE_ONCE(events->causes, events->causes & events->imr & ~BIT(PVRDMA_VECTOR_RESPONSE));
	spin_unlock(&events->lock);

	for_each_set_bit(vector, &vectors, PVRDMA_NUM_VECTORS) {
		if (dp->ops->interrupt(dp, vector)) {
			pvrdma_inc(&dp->obs, interrupts);
			trace_pvrdma_interrupt(dp->obs.id, vector);
		}
	}
}
