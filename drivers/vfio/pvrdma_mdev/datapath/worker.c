// SPDX-License-Identifier: GPL-2.0
/*
 * A lane's worker: the thread that runs the passes that no doorbell or command runs.
 *
 * While no context is polled, the worker sleeps until the host device wakes it. Otherwise it
 * spins, if no other task wants its CPU. If another task does, the worker naps between passes,
 * for several times as long as a wake-up costs on this machine. A guest mostly answers a CQE with
 * a post, so after writing a CQE the worker first spins for about the cost of a wake-up. The
 * worker also keeps off the CPU of the last vCPU, whose doorbell started the polling.
 */
#include <linux/moduleparam.h>
#include <linux/sched/stat.h>
#include <uapi/linux/sched/types.h>

#include "datapath/private.h"

#define PVRDMA_SLICE_NS		(100 * NSEC_PER_USEC)
#define PVRDMA_WAKES_PER_NAP	12
#define PVRDMA_NAP_MAX_NS	NSEC_PER_MSEC
/* How many bytes the worker may copy in one pass. */
#define PVRDMA_WORKER_BYTES	SZ_256K
#define PVRDMA_PAGE_LIFETIME	(2 * HZ)

static unsigned int poll_spin_us = 200;
module_param(poll_spin_us, uint, 0644);
MODULE_PARM_DESC(poll_spin_us,
		 "Microseconds for which the worker spins after work, on a free CPU (default: 200)");

static unsigned int poll_nap_us = 20;
module_param(poll_nap_us, uint, 0644);
MODULE_PARM_DESC(poll_nap_us, "The worker's shortest sleep while it polls (default: 20)");

/**
 * struct pvrdma_pace - the worker's own state
 * @wake_cost: by how many nanoseconds its shortest recent naps overran
 * @last_reap: when it last wrote CQEs that no post has followed, or 0
 * @last_poll: when its last round began, if it was polling then, or 0
 * @last_trim: when it last trimmed the caches
 * @begun: whether it has asked for its time slice
 * @avoid: the CPU to keep off, or -1
 * @avoiding: the CPU that it keeps off now, or -1
 * @allowed: its affinity before it left out @avoiding
 * @narrowed: the affinity that it has set for itself
 */
struct pvrdma_pace {
	u64 wake_cost;
	u64 last_reap;
	u64 last_poll;
	u64 last_trim;
	bool begun;
	int avoid, avoiding;
	cpumask_t allowed, narrowed;
};

/* Drops old entries from the caches of pages and address handles. */
static void pvrdma_caches_trim(struct pvrdma_lane *lane)
{
	if (lane->now < lane->pace->last_trim + PVRDMA_TRIM_NS)
		return;
	lane->pace->last_trim = lane->now;
	pvrdma_pages_trim(&lane->dp->host, PVRDMA_PAGE_LIFETIME);
	pvrdma_ahs_expire(&lane->dp->host, false);
}

/*
 * Expires address handles while the device is not running, and returns how long to sleep. A
 * connection message that was in flight at a teardown has kept its address handle. The handle
 * holds a host GID, which would keep that GID's network interface from being deleted.
 */
static u64 pvrdma_worker_idle(struct pvrdma_host *host)
{
	pvrdma_ahs_expire(host, true);
	return READ_ONCE(host->nr_ahs) ? PVRDMA_TRIM_NS : PVRDMA_FOREVER;
}

static bool pvrdma_worker_spins(struct pvrdma_lane *lane, u64 idle)
{
	u64 spin = (u64)READ_ONCE(poll_spin_us) * NSEC_PER_USEC;

	if (idle < spin && single_task_running())
		return true;
	return lane->now < lane->pace->last_reap + min(lane->pace->wake_cost, spin) &&
	       (!lane->last_vcpu || task_cpu(lane->last_vcpu) != raw_smp_processor_id());
}

/* Counts the time since the last round against polling, if another task wants this CPU. */
static void pvrdma_worker_note_sharing(struct pvrdma_lane *lane)
{
	u64 last = lane->pace->last_poll;
	struct pvrdma_ctx_lane *cl;

	if (last && last < lane->now && !single_task_running())
		list_for_each_entry(cl, &lane->polled, polled)
			WRITE_ONCE(cl->shared, cl->shared + lane->now - last);
}

/* Runs a pass, and returns how many nanoseconds the worker may sleep before the next one. */
static u64 pvrdma_worker_round(struct pvrdma_lane *lane)
{
	u64 idle = 0, nap = (u64)READ_ONCE(poll_nap_us) * NSEC_PER_USEC;
	struct pvrdma_pace *pace = lane->pace;
	struct pvrdma_datapath *dp = lane->dp;
	u32 sends = lane->sends_run;
	bool polling;

	pace->avoid = -1;
	if (!pvrdma_is_running(dp))
		return pvrdma_worker_idle(&dp->host);
	pvrdma_caches_trim(lane);
	pvrdma_worker_note_sharing(lane);
	if (pvrdma_pass_run(lane, PVRDMA_WORKER_BYTES)) {
		pvrdma_inc(&dp->obs, poll_cq_from_bk);
		pace->last_reap = pvrdma_clock();
	} else if (lane->sends_run != sends) {
		pace->last_reap = 0;
	}
	pvrdma_interrupts_flush(dp);

	polling = !list_empty(&lane->polled);
	lane->group.spins = polling;
	pace->last_poll = polling ? lane->now : 0;
	if (polling && lane->last_vcpu)
		pace->avoid = task_cpu(lane->last_vcpu);
	if (lane->now > lane->last_work)
		idle = lane->now - lane->last_work;
	if (pvrdma_lane_has_work(lane) || (polling && pvrdma_worker_spins(lane, idle)) ||
	    !pvrdma_group_arm(&lane->group))
		return 0;

	if (!single_task_running())
		nap = max(nap, PVRDMA_WAKES_PER_NAP * pace->wake_cost);
	return polling ? min_t(u64, max(nap, idle / 8), PVRDMA_NAP_MAX_NS) :
			 pvrdma_lane_max_sleep(lane);
}

/*
 * Changes the worker's affinity so that it keeps off the CPU @avoid. If somebody else has set the
 * affinity meanwhile, that new affinity is the one to narrow.
 */
static void pvrdma_worker_place(struct pvrdma_pace *pace)
{
	if (pace->avoid < 0 ? pace->avoiding < 0 :
	    pace->avoid == pace->avoiding || pace->avoid != raw_smp_processor_id())
		return;
	if (pace->avoiding < 0 || !cpumask_equal(current->cpus_ptr, &pace->narrowed))
		cpumask_copy(&pace->allowed, current->cpus_ptr);

	cpumask_copy(&pace->narrowed, &pace->allowed);
	if (pace->avoid >= 0 && cpumask_weight(&pace->allowed) > 1)
		cpumask_clear_cpu(pace->avoid, &pace->narrowed);
	pace->avoiding = pace->avoid;
	set_cpus_allowed_ptr(current, &pace->narrowed);
}

static void pvrdma_worker_sleep(struct pvrdma_lane *lane, u64 ns)
{
	struct pvrdma_pace *pace = lane->pace;
	ktime_t until = ktime_get() + ns;

	/*
	 * Track the lowest recent wake-up delay. Cap its rise, so that one wait
	 * for the CPU barely moves it.
	 */
	if (pvrdma_thread_sleep(&lane->worker, ns == PVRDMA_FOREVER ? NULL : &until))
		pace->wake_cost = min_t(u64, ktime_get() - until,
					pace->wake_cost + pace->wake_cost / 8 + NSEC_PER_USEC);
}

/*
 * Asks for a short time slice. A scheduler that supports this lets the worker preempt other tasks
 * when it wakes.
 */
static void pvrdma_worker_begin(struct pvrdma_pace *pace)
{
	struct sched_attr attr = {
		.sched_nice = task_nice(current),
		.sched_runtime = PVRDMA_SLICE_NS,
	};

	sched_setattr_nocheck(current, &attr);
	pace->begun = true;
}

static void pvrdma_worker_run(struct pvrdma_thread *thread)
{
	struct pvrdma_lane *lane = container_of(thread, struct pvrdma_lane, worker);
	u64 ns;

	if (!lane->pace->begun)
		pvrdma_worker_begin(lane->pace);
	pvrdma_lane_lock(lane);
	ns = pvrdma_worker_round(lane);
	lane->sleep_ns = ns;
	mutex_unlock(&lane->lock);
	pvrdma_worker_place(lane->pace);
	if (ns)
		pvrdma_worker_sleep(lane, ns);
}

static void pvrdma_worker_wake(struct pvrdma_poll_group *group)
{
	pvrdma_thread_kick(&container_of(group, struct pvrdma_lane, group)->worker);
}

/*
 * Passes on an event of the host. A retry goes to every lane, since any may be waiting. The
 * port's events go to the first lane, which raises them in the guest.
 */
static void pvrdma_lanes_signal(struct pvrdma_host *host, enum pvrdma_host_event event)
{
	struct pvrdma_datapath *dp = container_of(host, struct pvrdma_datapath, host);
	u32 i;

	if (event == PVRDMA_HOST_LETTER) {
		pvrdma_pairings_call(dp);
		return;
	}
	/* With both pending, the guest is told "down, then up". */
	if (event == PVRDMA_HOST_PORT_DOWN)
		clear_bit(PVRDMA_HOST_PORT_UP, &dp->lanes[0].flags);
	for (i = 0; i < (event == PVRDMA_HOST_RETRY ? dp->nr_lanes : 1); i++)
		pvrdma_lane_signal(&dp->lanes[i], event);
}

static void pvrdma_mem_wake(struct pvrdma_mem *mem)
{
	struct pvrdma_datapath *dp = container_of(mem, struct pvrdma_datapath, mem);

	dp->call_control(dp);
}

/**
 * pvrdma_datapath_init() - prepare a new mdev's data path
 * @dp: a data path that is zeroed, except for its callbacks, its command lock, its port and its
 *	VFIO device
 *
 * Context: any.
 */
void pvrdma_datapath_init(struct pvrdma_datapath *dp)
{
	int i;

	for (i = 0; i < PVRDMA_NUM_TYPES; i++)
		xa_init_flags(&dp->tables[i].objects, XA_FLAGS_ALLOC | XA_FLAGS_ACCOUNT);
	xa_init_flags(&dp->keys, XA_FLAGS_ACCOUNT);
	mutex_init(&dp->track_lock);
	mutex_init(&dp->keys_lock);
	spin_lock_init(&dp->events.lock);
	INIT_LIST_HEAD(&dp->events.pending);
	spin_lock_init(&dp->refusals.lock);
	spin_lock_init(&dp->stranger_lock);
	dp->traffic_class = PVRDMA_GUESTS_CHOICE;
	dp->service_level = PVRDMA_GUESTS_CHOICE;
	dp->mem.obs = &dp->obs;
	dp->mem.wake = pvrdma_mem_wake;
	dp->host.obs = &dp->obs;
	dp->host.mem = &dp->mem;
	dp->host.signal = pvrdma_lanes_signal;
	pvrdma_host_init(&dp->host);
	pvrdma_hq_init_detached(&dp->detached, &dp->host);
}

static int pvrdma_lane_start(struct pvrdma_datapath *dp, struct pvrdma_lane *lane)
{
	char role[8] = "io";
	int err = -ENOMEM;

	lane->dp = dp;
	lane->index = lane - dp->lanes;
	lane->next_cid = PVRDMA_MAX_LANES + lane->index;
	mutex_init(&lane->lock);
	INIT_LIST_HEAD(&lane->polled);
	INIT_LIST_HEAD(&lane->recvs);
	INIT_LIST_HEAD(&lane->sends);
	INIT_LIST_HEAD(&lane->waiting);
	INIT_LIST_HEAD(&lane->watched);
	if (lane->index)
		snprintf(role, sizeof(role), "io%u", (u8)lane->index);

	lane->pace = kzalloc(sizeof(*lane->pace), GFP_KERNEL_ACCOUNT);
	if (lane->pace && !pvrdma_group_create(&lane->group, &lane->lock, pvrdma_worker_wake)) {
		lane->pace->avoiding = -1;
		err = pvrdma_thread_start(&lane->worker, pvrdma_worker_run, role, dp->obs.id);
	}
	if (err) {
		pvrdma_group_destroy(&lane->group);
		kfree(lane->pace);
	}
	return err;
}

/**
 * pvrdma_lanes_stop() - end the workers and free the lanes
 * @dp: an idle device that gets no more doorbells or host events
 *
 * Context: under the command lock. It waits for one round of each worker.
 */
void pvrdma_lanes_stop(struct pvrdma_datapath *dp)
{
	struct pvrdma_lane *lane;

	lockdep_assert_held(dp->cmd_lock);
	while (dp->nr_lanes) {
		lane = &dp->lanes[--dp->nr_lanes];
		pvrdma_thread_stop(&lane->worker);
		pvrdma_group_destroy(&lane->group);
		kfree(lane->pace);
	}
	kfree(dp->lanes);
	dp->lanes = NULL;
}

/**
 * pvrdma_lanes_start() - make the lanes and start their workers
 * @dp: an idle device
 * @count: the number of lanes
 *
 * Context: under the command lock, in a thread of the VMM.
 * Return: 0 or a negative errno.
 */
int pvrdma_lanes_start(struct pvrdma_datapath *dp, u32 count)
{
	int err = 0;

	lockdep_assert_held(dp->cmd_lock);
	dp->lanes = kcalloc(count, sizeof(*dp->lanes), GFP_KERNEL_ACCOUNT);
	if (!dp->lanes)
		return -ENOMEM;
	while (!err && dp->nr_lanes < count) {
		err = pvrdma_lane_start(dp, &dp->lanes[dp->nr_lanes]);
		dp->nr_lanes += !err;
	}
	if (err)
		pvrdma_lanes_stop(dp);
	return err;
}
