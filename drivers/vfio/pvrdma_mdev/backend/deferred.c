// SPDX-License-Identifier: GPL-2.0
/*
 * Chores: the steps of the data path that wait for the host device, such as a
 * registration through the registrar. A pass hands one over and goes on.
 *
 * An mdev's chores run one at a time on a workqueue, and not in one of its threads,
 * which can die with the VMM before teardown has waited for them.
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
 * pvrdma_defer() - have a function run soon, and a retry follow it
 * @host: an open host
 * @deferred: not pending
 * @run: it must take neither the command lock nor a lane's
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
 * pvrdma_deferred_flush() - wait for the chores that were added so far
 * @host: the host
 *
 * Context: may sleep for seconds.
 */
void pvrdma_deferred_flush(struct pvrdma_host *host)
{
	flush_work(&host->deferred_work);
}
