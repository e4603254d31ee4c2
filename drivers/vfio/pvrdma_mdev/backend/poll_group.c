// SPDX-License-Identifier: GPL-2.0
/*
 * Poll groups track which host queues need attention.
 *
 * A queue is armed, or on the ready list because it was notified, or on the active list, where
 * it is polled without costing an interrupt. A pass looks only at the queues on a list, so an
 * idle queue costs nothing.
 *
 * A queue that has more to copy than one turn allows is busy. The busy queues take turns, after
 * the queues with new work. So each gets an equal share, and a short request waits for none.
 */
#include "backend/private.h"

/*
 * An active queue is armed again after this many empty polls. The number halves for every second
 * empty queue before it in a pass, so that a pass stays short however many queues are in use.
 */
#define PVRDMA_EMPTY_POLLS	64

/**
 * pvrdma_group_create() - set up an empty poll group
 * @group: the poll group
 * @lock: the caller's lock, which guards the group
 * @wake: called when one of the group's queues becomes ready
 *
 * Context: may sleep.
 * Return: 0 or -ENOMEM.
 */
int pvrdma_group_create(struct pvrdma_poll_group *group, struct mutex *lock,
			void (*wake)(struct pvrdma_poll_group *group))
{
	group->lock = lock;
	group->wake = wake;
	INIT_LIST_HEAD(&group->ready);
	INIT_LIST_HEAD(&group->active);
	INIT_LIST_HEAD(&group->blocked);
	INIT_LIST_HEAD(&group->busy);
	group->scratch = kzalloc(sizeof(*group->scratch), GFP_KERNEL_ACCOUNT);
	return group->scratch ? 0 : -ENOMEM;
}

/**
 * pvrdma_group_destroy() - undo pvrdma_group_create()
 * @group: a poll group with no queue left
 *
 * Context: any.
 */
void pvrdma_group_destroy(struct pvrdma_poll_group *group)
{
	kfree(group->scratch);
}

void pvrdma_hq_init(struct pvrdma_hq *hq, struct pvrdma_host *host)
{
	hq->host = host;
	INIT_LIST_HEAD(&hq->ready);
	INIT_LIST_HEAD(&hq->active);
	INIT_LIST_HEAD(&hq->blocked);
	INIT_LIST_HEAD(&hq->busy);
}

/* Puts a queue on its group's ready list, so that the group's thread reaps it. Any context. */
void pvrdma_hq_ready(struct pvrdma_hq *hq)
{
	unsigned long flags;

	spin_lock_irqsave(&hq->host->ready_lock, flags);
	if (hq->group && list_empty(&hq->ready)) {
		list_add_tail(&hq->ready, &hq->group->ready);
		hq->group->wake(hq->group);
	}
	spin_unlock_irqrestore(&hq->host->ready_lock, flags);
}

/* Has a queue polled, so that its completions need wake nobody. Under the poll group's lock. */
void pvrdma_hq_activate(struct pvrdma_hq *hq)
{
	WRITE_ONCE(hq->polled, true);
	hq->empty_polls = 0;
	if (list_empty(&hq->active))
		list_add_tail(&hq->active, &hq->group->active);
}

/* Acts as pvrdma_hq_ready(), but skips the wake-up if the caller is serving the queue's group. */
void pvrdma_hq_schedule(struct pvrdma_hq *hq, struct pvrdma_batch *batch)
{
	if (READ_ONCE(hq->group) == batch->group)
		pvrdma_hq_activate(hq);
	else
		pvrdma_hq_ready(hq);
}

/* Has a queue go on copying: in its turn on the caller's group, or when its own thread reaps it. */
void pvrdma_hq_resume(struct pvrdma_hq *hq, struct pvrdma_batch *batch)
{
	if (READ_ONCE(hq->group) != batch->group)
		pvrdma_hq_ready(hq);
	else if (list_empty(&hq->busy))
		list_add_tail(&hq->busy, &batch->group->busy);
}

/*
 * Marks a queue as starved. The queue's own thread then reads the guest's receive ring, and
 * calls the queue's ring_read operation.
 */
void pvrdma_hq_starve(struct pvrdma_hq *hq, struct pvrdma_batch *batch)
{
	WRITE_ONCE(hq->starved, true);
	pvrdma_hq_schedule(hq, batch);
}

static bool pvrdma_hq_arm(struct pvrdma_hq *hq)
{
	/* The handler of any completion after the arming must find this cleared. */
	smp_store_mb(hq->polled, false);
	return !READ_ONCE(hq->starved) && hq->ops->arm(hq);
}

/* Puts a queue on the blocked list, so that it is reaped at its poll group's next retry. */
void pvrdma_hq_block(struct pvrdma_hq *hq)
{
	if (list_empty(&hq->blocked))
		list_add_tail(&hq->blocked, &hq->group->blocked);
}

void pvrdma_works_flush(struct list_head *works, struct pvrdma_batch *batch)
{
	while (!list_empty(works))
		pvrdma_work_end(list_first_entry(works, struct pvrdma_work, link), batch,
				PVRDMA_END_SILENT, IB_WC_WR_FLUSH_ERR);
}

/**
 * pvrdma_hq_move() - move a queue into a poll group, or out of its group
 * @hq: the queue
 * @group: the new poll group, or NULL
 *
 * Context: under the locks of both poll groups.
 */
void pvrdma_hq_move(struct pvrdma_hq *hq, struct pvrdma_poll_group *group)
{
	if (hq->group)
		lockdep_assert_held(hq->group->lock);
	if (group)
		lockdep_assert_held(group->lock);
	if (pvrdma_hq_is_detached(hq))
		return;
	spin_lock_irq(&hq->host->ready_lock);
	WRITE_ONCE(hq->group, group);
	list_del_init(&hq->ready);
	spin_unlock_irq(&hq->host->ready_lock);
	list_del_init(&hq->active);
	list_del_init(&hq->blocked);
	list_del_init(&hq->busy);
	/* A notification may just have been dropped, and the new thread may be asleep. */
	pvrdma_hq_ready(hq);
}

/**
 * pvrdma_group_collect() - put every queue that may have completions or events on the active list
 * @host: the poll group's host
 * @group: the poll group
 * @retry: whether the blocked queues are activated too
 *
 * Context: under the poll group's lock.
 */
void pvrdma_group_collect(struct pvrdma_host *host, struct pvrdma_poll_group *group, bool retry)
{
	struct pvrdma_hq *hq, *next;

	lockdep_assert_held(group->lock);
	if (!list_empty(&group->ready)) {
		spin_lock_irq(&host->ready_lock);
		list_for_each_entry_safe(hq, next, &group->ready, ready) {
			list_del_init(&hq->ready);
			pvrdma_hq_activate(hq);
		}
		spin_unlock_irq(&host->ready_lock);
	}
	while (retry && (hq = list_first_entry_or_null(&group->blocked, typeof(*hq), blocked))) {
		list_del_init(&hq->blocked);
		pvrdma_hq_activate(hq);
	}
}

/**
 * pvrdma_group_polled() - note the result of a reap, and arm a queue that has gone quiet
 * @hq: an active queue
 * @found: whether the reap found completions
 * @nr_empty: how many other queues this pass has found empty so far
 *
 * Context: under the poll group's lock.
 */
void pvrdma_group_polled(struct pvrdma_hq *hq, bool found, u32 nr_empty)
{
	lockdep_assert_held(hq->group->lock);
	if (found)
		hq->empty_polls = 0;
	else if (++hq->empty_polls >= PVRDMA_EMPTY_POLLS >> min(nr_empty / 2, 6U) &&
		 pvrdma_hq_arm(hq))
		list_del_init(&hq->active);
}

/**
 * pvrdma_group_arm() - arm a poll group's active queues, and stop polling them
 * @group: the poll group
 *
 * Context: under the poll group's lock.
 * Return: false if a queue could not be armed, so that the caller must reap again.
 */
bool pvrdma_group_arm(struct pvrdma_poll_group *group)
{
	struct pvrdma_hq *hq, *next;

	lockdep_assert_held(group->lock);
	list_for_each_entry_safe(hq, next, &group->active, active)
		if (pvrdma_hq_arm(hq))
			list_del_init(&hq->active);
	return list_empty(&group->active);
}
