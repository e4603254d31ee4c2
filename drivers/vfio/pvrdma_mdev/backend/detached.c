// SPDX-License-Identifier: GPL-2.0
/*
 * The backend of a detached queue, which has no host QP or SRQ. A queue is detached if it did not
 * stop, or once the device has failed. Its QP is in ERR or RESET, where the data path posts
 * nothing, and cannot leave RESET.
 */
#include "backend/private.h"

static void pvrdma_detached_post(struct pvrdma_hq *hq, struct list_head *works,
				 struct pvrdma_batch *batch)
{
	pvrdma_works_flush(works, batch);
}

static void pvrdma_detached_reap(struct pvrdma_hq *hq, struct pvrdma_batch *batch)
{
}

static bool pvrdma_detached_arm(struct pvrdma_hq *hq)
{
	return true;
}

static void pvrdma_detached_fail(struct pvrdma_hq *hq, bool by_itself)
{
}

static void pvrdma_detached_ignore(struct pvrdma_hq *hq)
{
}

static int pvrdma_detached_modify(struct pvrdma_hq *hq, struct ib_qp_attr *attr, int mask,
				  const struct pvrdma_dest *dest)
{
	pvrdma_log(hq->host->obs,
		   "a QP did not survive a failure; the guest must make a new one\n");
	return -ENODEV;
}

static int pvrdma_detached_query(struct pvrdma_hq *hq, struct ib_qp_attr *attr)
{
	return 0;
}

static int pvrdma_detached_halt(struct pvrdma_hq *hq)
{
	return 0;
}

const struct pvrdma_backend pvrdma_detached_backend = {
	.post_send	= pvrdma_detached_post,
	.post_recv	= pvrdma_detached_post,
	.reap		= pvrdma_detached_reap,
	.arm		= pvrdma_detached_arm,
	.fail		= pvrdma_detached_fail,
	.forget		= pvrdma_detached_ignore,
	.modify		= pvrdma_detached_modify,
	.query		= pvrdma_detached_query,
	.halt		= pvrdma_detached_halt,
	.destroy	= pvrdma_detached_ignore,
};

/**
 * pvrdma_hq_init_detached() - set up the host queue that all detached queues of an mdev share
 * @hq: a zeroed host queue
 * @host: the mdev's host
 *
 * Context: any.
 */
void pvrdma_hq_init_detached(struct pvrdma_hq *hq, struct pvrdma_host *host)
{
	pvrdma_hq_init(hq, host);
	hq->ops = &pvrdma_detached_backend;
}
