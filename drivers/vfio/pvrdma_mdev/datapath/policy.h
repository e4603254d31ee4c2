/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The decisions of polling and notification, with all their time constants.
 *
 * Each function is pure: it reads only its arguments and changes nothing. poll.c and notify.c
 * gather the facts and act on the answers, and their head comments give the theory.
 * tests/policy_test.c checks the functions. Times are in nanoseconds.
 */
#ifndef PVRDMA_POLICY_H
#define PVRDMA_POLICY_H

#include <linux/math64.h>
#include <linux/minmax.h>
#include <linux/time64.h>

/* Doorbells are counted over this time, and a queue stays hot for as long after its last use. */
#define PVRDMA_WINDOW_NS	(10 * NSEC_PER_MSEC)
/* A doorbell counts once more for each step of time that it takes, up to a limit. */
#define PVRDMA_SLOW_STEP_NS	(50 * NSEC_PER_USEC)
#define PVRDMA_SLOW_STEPS	3
/* One cold queue is read for each step of time, once a batch of steps has passed. */
#define PVRDMA_COLD_STEP_SHIFT	13
#define PVRDMA_COLD_BATCH	8
/* While doorbells are being lost, each pass reads this many cold queues. */
#define PVRDMA_COLD_RUSH	64
/* The most send queues that a context has hot on one lane. */
#define PVRDMA_MAX_HOT		32
/* A spinning guest keeps storing to its doorbell page, so each read of it is a cache miss. */
#define PVRDMA_HINTS_NS		(4 * NSEC_PER_USEC)

/* A sample of a context's speed has at least this many requests, and lasts at least this long. */
#define PVRDMA_SAMPLE_REQUESTS	32
#define PVRDMA_SAMPLE_NS	(40 * NSEC_PER_MSEC)
/* The slower way of taking doorbells is tried again after this time, which grows while it loses. */
#define PVRDMA_TRIAL_MIN_NS	(100 * NSEC_PER_MSEC)
#define PVRDMA_TRIAL_MAX_NS	(2ULL * NSEC_PER_SEC)

/*
 * How long a CQE may lie unconsumed before its CQ is notified: first for a CQ that was ever
 * armed, and then for any other.
 */
#define PVRDMA_STALL_ARMED_NS	(20 * NSEC_PER_USEC)
#define PVRDMA_STALL_NS		(2 * NSEC_PER_MSEC)
/*
 * How long a program may go without a notification for CQEs that it has consumed: first for a CQ
 * that was ever armed, and then for any other.
 */
#define PVRDMA_DEADLINE_ARMED_NS (10 * NSEC_PER_MSEC)
#define PVRDMA_DEADLINE_NS	(100 * NSEC_PER_MSEC)
/* A guest kernel arms a CQ within this time of creating it, or never. */
#define PVRDMA_FIRST_ARM_NS	NSEC_PER_SEC

/**
 * struct pvrdma_rate - the doorbells that a context has rung on one lane, by exits
 * @start: when the current window began
 * @doorbells: how many there have been since
 * @last: when the last one came, or 0
 * @least_gap: the shortest time ever seen between two, which is about the cost of an exit; or 0
 */
struct pvrdma_rate {
	u64 start;
	u32 doorbells;
	u64 last, least_gap;
};

/* The rate after one more doorbell. */
static inline struct pvrdma_rate pvrdma_rate_next(struct pvrdma_rate rate, u64 now)
{
	if (now > rate.start + PVRDMA_WINDOW_NS) {
		rate.start = now;
		rate.doorbells = 0;
	}
	rate.doorbells++;
	if (rate.last)
		rate.least_gap = min_not_zero(rate.least_gap, now - rate.last);
	rate.last = now;
	return rate;
}

/*
 * How many extra doorbells a slow one counts as. A guest whose doorbells keep its vCPU for long
 * would gain most from polling, but could never ring often enough to be polled.
 */
static inline u32 pvrdma_slow_weight(u64 duration)
{
	return min_t(u64, duration / PVRDMA_SLOW_STEP_NS, PVRDMA_SLOW_STEPS);
}

static inline bool pvrdma_is_cold(u64 last_used, u64 now)
{
	return now > last_used + PVRDMA_WINDOW_NS;
}

/*
 * How many cold queues a pass reads. @last_found is when such a read last found work, whose
 * doorbell must have been overwritten. Clocks of two CPUs can put @last_read after @now.
 */
static inline u32 pvrdma_cold_quota(u64 last_read, u64 last_found, u64 now)
{
	s64 steps = (s64)(now - last_read) >> PVRDMA_COLD_STEP_SHIFT;

	if (!pvrdma_is_cold(last_found, now))
		steps = max_t(s64, steps, PVRDMA_COLD_RUSH);
	return steps < PVRDMA_COLD_BATCH ? 0 : min_t(s64, steps, U32_MAX);
}

static inline bool pvrdma_hints_are_due(u64 last_read, u64 now)
{
	return now - last_read >= PVRDMA_HINTS_NS;
}

/**
 * struct pvrdma_progress - a context's running totals at one moment
 * @time: the moment
 * @begun: how many sends were taken from its rings, plus how many receives have ended; a receive
 *	that waits is no work in progress
 * @ended: how many of its sends and receives have ended
 * @shared: for how long it was polled by a worker whose CPU another task wanted
 */
struct pvrdma_progress {
	u64 time, begun, ended, shared;
};

/**
 * struct pvrdma_trial - whether polling pays for a context, as last measured
 * @exits: the context must not be polled now
 * @trying: @exits has been flipped for the current sample only
 * @start: when the current sample began
 * @due: when the current sample is looked at
 * @cost: the time for each request in the sample before the flip
 * @next_try: no flip comes before this time
 * @interval: the time between the last trial and @next_try
 */
struct pvrdma_trial {
	bool exits, trying;
	struct pvrdma_progress start;
	u64 due, cost, next_try, interval;
};

/*
 * The trial's state once its sample is due. Polling surely pays if the worker has a CPU to itself,
 * or if a request takes less time than an exit, which is @least_gap. Otherwise the other way gets
 * a sample of its own now and then, and takes over if it is an eighth faster. That sample is
 * short, so that a very slow way costs little.
 *
 * Polling fills a deep queue and exits empty it, so the work of a sample lies between the requests
 * that began in it and those that ended. A trial goes on while these two counts give different
 * winners. The way in use is judged by the higher count, so that a doubt causes no change.
 */
static inline struct pvrdma_trial pvrdma_trial_next(struct pvrdma_trial t,
						    struct pvrdma_progress now, u64 least_gap)
{
	u64 begun = now.begun - t.start.begun, ended = now.ended - t.start.ended;
	u64 least = min(begun, ended), most = max(begun, ended);
	u64 elapsed = now.time - t.start.time, goal = t.cost - t.cost / 8;
	u64 cost = div64_u64(elapsed, least ?: 1), best_cost = div64_u64(elapsed, most ?: 1);
	bool pays = !t.exits && (2 * (now.shared - t.start.shared) < elapsed ||
				 div64_u64(elapsed, ended ?: 1) < least_gap);
	bool wins = pays || cost < goal;

	t.due = now.time + PVRDMA_SAMPLE_NS;
	if (t.trying) {
		if (!wins && best_cost < goal)
			return t;
		t.trying = false;
		t.exits ^= !wins;
		t.interval = clamp_t(u64, wins ? 0 : 4 * t.interval, PVRDMA_TRIAL_MIN_NS,
				     PVRDMA_TRIAL_MAX_NS);
		t.next_try = now.time + t.interval;
	} else if (most < PVRDMA_SAMPLE_REQUESTS) {
		return t;
	} else if (now.time >= t.next_try && !pays) {
		t.trying = true;
		t.exits = !t.exits;
		t.cost = best_cost;
		t.due = now.time + clamp_t(u64, PVRDMA_SAMPLE_REQUESTS * t.cost, PVRDMA_SAMPLE_NS,
					   PVRDMA_TRIAL_MIN_NS);
	}
	t.start = now;
	return t;
}

/* What a lane does about a context that it polls. */
enum pvrdma_poll_step {
	PVRDMA_POLL_GO_ON,
	PVRDMA_POLL_QUIESCE,	/* notify for missed arms, and stop if the context is tracked */
	PVRDMA_POLL_TRACK,	/* have the context's doorbells exit again, and then quiesce */
};

/**
 * struct pvrdma_poll_facts - what is known of a polled context
 * @must_leave: polling could give the context a wrong result, or is slower than exits
 * @untracked: its doorbells cause no exit
 * @idle: it has had no work on this lane for poll_idle_us
 * @all_idle: it has had no work on any other lane either
 */
struct pvrdma_poll_facts {
	bool must_leave, untracked, idle, all_idle;
};

static inline enum pvrdma_poll_step pvrdma_poll_decide(struct pvrdma_poll_facts facts)
{
	if (facts.must_leave || facts.all_idle)
		return PVRDMA_POLL_TRACK;
	return facts.idle || !facts.untracked ? PVRDMA_POLL_QUIESCE : PVRDMA_POLL_GO_ON;
}

enum pvrdma_arm {
	PVRDMA_ARM_NONE,
	PVRDMA_ARM_SOLICITED,
	PVRDMA_ARM_ANY,
};

/**
 * struct pvrdma_notify - what is known of a guest's wish to be notified of a CQ
 * @armed: the arm that was seen since the last notification
 * @kernel: the CQ belongs to the guest's kernel
 * @was_armed: the CQ has been seen armed at some time
 * @known: the owner has shown whether it ever arms the CQ
 * @unannounced: a CQE was written under polling since the last notification
 * @undelivered: a notification found no room in its ring, and must be tried again
 * @watch_head: the guest's index at @watch_since
 * @watch_since: since when the index is watched for a stall, or 0 if it is not
 * @deadline: when the CQ is notified whatever the guest has consumed, or 0
 */
struct pvrdma_notify {
	enum pvrdma_arm armed;
	bool kernel, was_armed, known, unannounced, undelivered;
	u32 watch_head;
	u64 watch_since;
	u64 deadline;
};

/* Whether a new CQE satisfies the arm that was seen. */
static inline bool pvrdma_notify_is_armed(const struct pvrdma_notify *n, bool solicited)
{
	return n->armed == PVRDMA_ARM_ANY || (n->armed && solicited);
}

/* Whether a notification that nobody asked for is harmless. */
static inline bool pvrdma_notify_may_guess(const struct pvrdma_notify *n)
{
	return n->was_armed || !n->kernel;
}

/* Whether a CQ that has just been polled, and was never armed, can be taken never to be. */
static inline bool pvrdma_notify_is_direct(u64 created, u64 now)
{
	return now > created + PVRDMA_FIRST_ARM_NS;
}

/* The deadline after a CQE that was written under polling. A kernel's CQ has none. */
static inline u64 pvrdma_notify_deadline(const struct pvrdma_notify *n, u64 now)
{
	if (n->deadline || n->kernel)
		return n->deadline;
	return now + (n->was_armed ? PVRDMA_DEADLINE_ARMED_NS : PVRDMA_DEADLINE_NS);
}

static inline bool pvrdma_notify_is_overdue(const struct pvrdma_notify *n, u64 now)
{
	return n->deadline && now >= n->deadline;
}

/* Whether it is time to read the guest's index again, which costs a cache miss. */
static inline bool pvrdma_watch_is_due(const struct pvrdma_notify *n, u64 now)
{
	return n->watch_since &&
	       now >= n->watch_since + (n->was_armed ? PVRDMA_STALL_ARMED_NS : PVRDMA_STALL_NS);
}

enum pvrdma_watch {
	PVRDMA_WATCH_EMPTIED,	/* the guest has taken every CQE, so the watch ends */
	PVRDMA_WATCH_MOVING,	/* it is taking CQEs, so the watch begins anew */
	PVRDMA_WATCH_STALLED,	/* it may be asleep, so it is notified */
};

static inline enum pvrdma_watch pvrdma_watch_judge(const struct pvrdma_notify *n, u32 head,
						   u32 tail)
{
	if (head == tail)
		return PVRDMA_WATCH_EMPTIED;
	return head == n->watch_head ? PVRDMA_WATCH_STALLED : PVRDMA_WATCH_MOVING;
}

/* Whether a CQ with @unconsumed CQEs may be notified at all. */
static inline bool pvrdma_notify_is_safe(const struct pvrdma_notify *n, u32 unconsumed)
{
	return unconsumed || !n->kernel;
}

/* Whether a CQ is notified as its context goes idle, or stops being polled. */
static inline bool pvrdma_notify_when_idle(const struct pvrdma_notify *n, u32 unconsumed)
{
	return n->unannounced && pvrdma_notify_may_guess(n) &&
	       (unconsumed || (n->was_armed && !n->kernel));
}

/* Whether later passes must look at the CQ again. */
static inline bool pvrdma_notify_is_pending(const struct pvrdma_notify *n)
{
	return n->watch_since || n->deadline || n->undelivered;
}

#endif /* PVRDMA_POLICY_H */
