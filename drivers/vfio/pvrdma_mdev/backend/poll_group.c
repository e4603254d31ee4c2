// SPDX-License-Identifier: GPL-2.0
/*
 * Channels: learning which host queues need attention.
 *
 * A queue is armed, or on the ready list because it was notified, or on the active
 * list, where it is polled without costing an interrupt. Only those on a list are
 * ever looked at, so an idle queue costs nothing.
 */
#include "backend/private.h"

/* An active queue is armed again after this many empty polls. */
#define PVRDMA_EMPTY_POLLS	64

/**
 * pvrdma_channel_create() - make a channel with no queue
 * @channel: the channel
 * @lock: the caller's, which guards it
 * @wake: called when one of its queues becomes ready
 *
 * Context: may sleep.
 * Return: 0 or -ENOMEM.
 */
int pvrdma_channel_create(struct pvrdma_channel *channel, struct mutex *lock,
			  void (*wake)(struct pvrdma_channel *channel))
{
	channel->lock = lock;
	channel->wake = wake;
	INIT_LIST_HEAD(&channel->ready);
	INIT_LIST_HEAD(&channel->active);
	INIT_LIST_HEAD(&channel->blocked);
	channel->scratch = kzalloc(sizeof(*channel->scratch), GFP_KERNEL_ACCOUNT);
	return channel->scratch ? 0 : -ENOMEM;
}

/**
 * pvrdma_channel_destroy() - undo pvrdma_channel_create()
 * @channel: with no queue left
 *
 * Context: any.
 */
void pvrdma_channel_destroy(struct pvrdma_channel *channel)
{
	kfree(channel->scratch);
}

void pvrdma_hq_init(struct pvrdma_hq *hq, struct pvrdma_host *host)
{
	hq->host = host;
	INIT_LIST_HEAD(&hq->ready);
	INIT_LIST_HEAD(&hq->active);
	INIT_LIST_HEAD(&hq->blocked);
}

/* Has the queue's own thread reap it. Any context. */
void pvrdma_hq_ready(struct pvrdma_hq *hq)
{
	unsigned long flags;

	spin_lock_irqsave(&hq->host->ready_lock, flags);
	if (hq->channel && list_empty(&hq->ready)) {
		list_add_tail(&hq->ready, &hq->channel->ready);
		hq->channel->wake(hq->channel);
	}
	spin_unlock_irqrestore(&hq->host->ready_lock, flags);
}

static void pvrdma_hq_activate(struct pvrdma_hq *hq)
{
	hq->empty_polls = 0;
	if (list_empty(&hq->active))
		list_add_tail(&hq->active, &hq->channel->active);
}

/* As pvrdma_hq_ready(), but with no wake-up if the caller is that thread. */
void pvrdma_hq_attend(struct pvrdma_hq *hq, struct pvrdma_turn *turn)
{
	if (READ_ONCE(hq->channel) == turn->channel)
		pvrdma_hq_activate(hq);
	else
		pvrdma_hq_ready(hq);
}

/* Has the queue's own thread read the guest's ring, and then call its ring_read operation. */
void pvrdma_hq_starve(struct pvrdma_hq *hq, struct pvrdma_turn *turn)
{
	WRITE_ONCE(hq->starved, true);
	pvrdma_hq_attend(hq, turn);
}

static bool pvrdma_hq_arm(struct pvrdma_hq *hq)
{
	return !READ_ONCE(hq->starved) && hq->ops->arm(hq);
}

/* Has the queue reaped at the channel's next retry. */
void pvrdma_hq_block(struct pvrdma_hq *hq)
{
	if (list_empty(&hq->blocked))
		list_add_tail(&hq->blocked, &hq->channel->blocked);
}

void pvrdma_works_flush(struct list_head *works, struct pvrdma_turn *turn)
{
	while (!list_empty(works))
		pvrdma_work_end(list_first_entry(works, struct pvrdma_work, link), turn,
				PVRDMA_END_SILENT, IB_WC_WR_FLUSH_ERR);
}

/**
 * pvrdma_hq_move() - put a queue on a channel, or take it off
 * @hq: the queue
 * @channel: the new one, or NULL
 *
 * Context: under the locks of both channels.
 */
void pvrdma_hq_move(struct pvrdma_hq *hq, struct pvrdma_channel *channel)
{
	if (hq->channel)
		lockdep_assert_held(hq->channel->lock);
	if (channel)
		lockdep_assert_held(channel->lock);
	if (pvrdma_hq_is_dead(hq))
		return;
	spin_lock_irq(&hq->host->ready_lock);
	WRITE_ONCE(hq->channel, channel);
	list_del_init(&hq->ready);
	spin_unlock_irq(&hq->host->ready_lock);
	list_del_init(&hq->active);
	list_del_init(&hq->blocked);
	/* A notification may just have been dropped, and the new thread may be asleep. */
	pvrdma_hq_ready(hq);
}

/**
 * pvrdma_channel_collect() - put every queue that may have news on the active list
 * @host: the channel's host
 * @channel: the channel
 * @retry: whether those that are blocked count too
 *
 * Context: under the channel's lock.
 */
void pvrdma_channel_collect(struct pvrdma_host *host, struct pvrdma_channel *channel, bool retry)
{
	struct pvrdma_hq *hq, *next;

	lockdep_assert_held(channel->lock);
	if (!list_empty(&channel->ready)) {
		spin_lock_irq(&host->ready_lock);
		list_for_each_entry_safe(hq, next, &channel->ready, ready) {
			list_del_init(&hq->ready);
			pvrdma_hq_activate(hq);
		}
		spin_unlock_irq(&host->ready_lock);
	}
	while (retry && (hq = list_first_entry_or_null(&channel->blocked, typeof(*hq), blocked))) {
		list_del_init(&hq->blocked);
		pvrdma_hq_activate(hq);
	}
}

/**
 * pvrdma_channel_polled() - note the result of a reap, and arm a queue that has gone quiet
 * @hq: an active queue
 * @found: whether it had completions
 *
 * Context: under the channel's lock.
 */
void pvrdma_channel_polled(struct pvrdma_hq *hq, bool found)
{
	lockdep_assert_held(hq->channel->lock);
	if (found)
		hq->empty_polls = 0;
	else if (++hq->empty_polls >= PVRDMA_EMPTY_POLLS && pvrdma_hq_arm(hq))
		list_del_init(&hq->active);
}

/**
 * pvrdma_channel_arm() - stop polling a channel's queues
 * @channel: the channel
 *
 * Context: under the channel's lock.
 * Return: false if the caller must reap again instead.
 */
bool pvrdma_channel_arm(struct pvrdma_channel *channel)
{
	struct pvrdma_hq *hq, *next;

	lockdep_assert_held(channel->lock);
	list_for_each_entry_safe(hq, next, &channel->active, active)
		if (pvrdma_hq_arm(hq))
			list_del_init(&hq->active);
	return list_empty(&channel->active);
}
