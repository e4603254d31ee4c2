// SPDX-License-Identifier: GPL-2.0
/*
 * The two event rings, and interrupts. A cause is only noted where it arises,
 * and is signalled once for a whole batch.
 */
#include "datapath/internal.h"

/* The next entry of an event ring, or NULL if it is full or corrupt. */
static void *pvrdma_event_entry(struct pvrdma_dev *dev, struct pvrdma_ring *ring,
				enum pvrdma_object object)
{
	int room;

	lockdep_assert_held(&dev->lock);
	if (dev->state != PVRDMA_STATE_ACTIVE)
		return NULL;
	room = pvrdma_ring_room(ring);
	if (room < 0) {
		trace_pvrdma_err_chunk(dev->obs.id, object, 0, READ_ONCE(ring->state->head));
		pvrdma_inc(&dev->obs, bad_ring);
	}
	return room > 0 ? pvrdma_ring_entry(ring) : NULL;
}

void pvrdma_event_raise(struct pvrdma_dev *dev, enum pvrdma_event type, u32 info)
{
	struct pvrdma_eqe *eqe = pvrdma_event_entry(dev, &dev->async_ring,
						    PVRDMA_OBJECT_ASYNC);

	if (eqe) {
		*eqe = (struct pvrdma_eqe){ type, info };
		pvrdma_ring_produce(&dev->async_ring);
	} else if (dev->state == PVRDMA_STATE_ACTIVE) {
		pvrdma_inc(&dev->obs, events_lost);
	}
	dev->causes |= BIT(PVRDMA_VECTOR_ASYNC);
}

/* Returns false if the caller must try again: a lost one would hang the guest. */
bool pvrdma_event_notify(struct pvrdma_dev *dev, u32 cq_handle)
{
	u32 *entry = pvrdma_event_entry(dev, &dev->notify_ring, PVRDMA_OBJECT_NOTIFY);

	if (!entry)
		return false;
	*entry = cq_handle;
	pvrdma_ring_produce(&dev->notify_ring);
	dev->causes |= BIT(PVRDMA_VECTOR_CQ);
	return true;
}

void pvrdma_interrupts_flush(struct pvrdma_dev *dev)
{
	unsigned long vectors = dev->causes & ~dev->imr;
	unsigned int vector;

	/* A masked event waits. A response would come late, and for another command. */
	dev->causes &= dev->imr & ~BIT(PVRDMA_VECTOR_RESPONSE);
	if (!vectors || dev->state != PVRDMA_STATE_ACTIVE)
		return;

	for_each_set_bit(vector, &vectors, PVRDMA_NUM_VECTORS) {
		if (dev->ops->interrupt(dev, vector)) {
			pvrdma_inc(&dev->obs, interrupts);
			trace_pvrdma_interrupt(dev->obs.id, vector);
		}
	}
}
