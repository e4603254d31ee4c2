// SPDX-License-Identifier: GPL-2.0
/*
 * Deferred work runs the steps of the data path that wait for the host device, such as a
 * request on a PD's registration QP. A pass hands such a step over and continues.
 *
 * An mdev's deferred work runs one item at a time on a workqueue. It does not run in one of the
 * mdev's threads, because they can die with the VMM before teardown has waited for the work.
 */
#include <linux/sched/mm.h>

#include "backend/private.h"

void pvrdma_deferred_run(struct work_struct *work)
{
	struct pvrdma_host *host = container_of(work, struct pvrdma_host, deferred_work);
	struct llist_node *list = llist_reverse_order(llist_del_all(&host->deferred));
	struct mem_cgroup *old = set_active_memcg(host->memcg);
	struct pvrdma_deferred *deferred, *next;

	llist_for_each_entry_safe(deferred, next, list, node) {
		deferred->run(deferred);
		host->signal(host, PVRDMA_HOST_RETRY);
		cond_resched();
	}
	set_active_memcg(old);
}

/**
 * pvrdma_defer() - run a function soon, and then signal PVRDMA_HOST_RETRY
 * @host: an open host
 * @deferred: an item that is not pending
 * @run: the function, which must take neither the command lock nor a lane's lock
 *
 * Context: any.
 */
void pvrdma_defer(struct pvrdma_host *host, struct pvrdma_deferred *deferred,
		  void (*run)(struct pvrdma_deferred *deferred))
{
	deferred->run = run;
	llist_add(&deferred->node, &host->deferred);
	queue_work(system_long_wq, &host->deferred_work);
}

/**
 * pvrdma_deferred_flush() - wait for all deferred work that has been queued so far
 * @host: the host
 *
 * Context: may sleep for seconds.
 */
void pvrdma_deferred_flush(struct pvrdma_host *host)
{
	flush_work(&host->deferred_work);
}
