// SPDX-License-Identifier: GPL-2.0
/*
 * The limit on a guest's bandwidth, which holds on both paths because it is applied as a send
 * leaves its ring.
 *
 * The limit is a token bucket that is kept as one time: the time at which the bytes sent so far
 * will have been paid for. A send may leave once that time has come. A long message is not
 * split, so the sends behind it pay for it.
 */
#include "datapath/private.h"

/* An idle guest saves up this much time. It must outlast the wait for a lane's next retry. */
#define PVRDMA_BURST_NS		(3 * PVRDMA_WATCH_NS)

/* Holds a send queue back while its device is in debt. */
enum pvrdma_verdict pvrdma_bandwidth_admit(struct pvrdma_wq *wq)
{
	if (atomic64_read(&wq->dp->paid_until) <= pvrdma_wq_lane(wq)->now)
		return PVRDMA_POST;
	if (wq->wait != PVRDMA_WAIT_BANDWIDTH)
		pvrdma_inc(&wq->dp->obs, throttled);
	return pvrdma_wq_wait(wq, PVRDMA_WAIT_BANDWIDTH);
}

/* Pays for a send of a device that has a limit. */
void pvrdma_bandwidth_charge(struct pvrdma_wq *wq, u32 bytes)
{
	s64 cost = DIV64_U64_ROUND_UP((u64)bytes * NSEC_PER_SEC, wq->dp->bandwidth);
	s64 earliest = pvrdma_wq_lane(wq)->now - PVRDMA_BURST_NS;
	s64 old = atomic64_read(&wq->dp->paid_until);

	while (!atomic64_try_cmpxchg(&wq->dp->paid_until, &old, max(old, earliest) + cost))
		;
}

/**
 * pvrdma_bandwidth_set() - change the limit, and forgive the debt under the old one
 * @dp: the device
 * @bandwidth: bytes per second, from PVRDMA_MIN_BANDWIDTH to S64_MAX, or 0 for no limit
 *
 * Context: under the command lock.
 */
void pvrdma_bandwidth_set(struct pvrdma_datapath *dp, u64 bandwidth)
{
	lockdep_assert_held(dp->cmd_lock);
	pvrdma_lanes_lock(dp);
	WRITE_ONCE(dp->bandwidth, bandwidth);
	atomic64_set(&dp->paid_until, 0);
	pvrdma_lanes_unlock(dp);
}
