// SPDX-License-Identifier: GPL-2.0
/*
 * KUnit tests of the decisions of polling and notification. Times are spelled out, so that a
 * changed constant must be changed here too, and in the manual.
 */
#include <kunit/test.h>

#include "datapath/policy.h"

#define US	((u64)NSEC_PER_USEC)
#define MS	((u64)NSEC_PER_MSEC)
#define START	(5000 * MS)

/* The highest count that doorbells at a steady interval reach. */
static u32 peak_rate(u64 interval)
{
	struct pvrdma_rate rate = {};
	u32 i, peak = 0;

	for (i = 0; i < 1000; i++) {
		rate = pvrdma_rate_next(rate, START + i * interval);
		peak = max(peak, rate.doorbells);
	}
	return peak;
}

static void only_frequent_doorbells_add_up(struct kunit *test)
{
	KUNIT_EXPECT_EQ(test, peak_rate(100 * US), 101);
	KUNIT_EXPECT_EQ(test, peak_rate(MS), 11);
	KUNIT_EXPECT_EQ(test, peak_rate(11 * MS), 1);
}

static void the_shortest_gap_between_doorbells_is_kept(struct kunit *test)
{
	struct pvrdma_rate rate = pvrdma_rate_next((struct pvrdma_rate){}, START);

	KUNIT_EXPECT_EQ(test, rate.least_gap, 0);
	rate = pvrdma_rate_next(pvrdma_rate_next(rate, START + 9 * US), START + 11 * US);
	KUNIT_EXPECT_EQ(test, pvrdma_rate_next(rate, START + 50 * MS).least_gap, 2 * US);
}

static void a_slow_doorbell_counts_up_to_four_times(struct kunit *test)
{
	KUNIT_EXPECT_EQ(test, pvrdma_slow_weight(49 * US), 0);
	KUNIT_EXPECT_EQ(test, pvrdma_slow_weight(100 * US), 2);
	KUNIT_EXPECT_EQ(test, pvrdma_slow_weight(U64_MAX), 3);
}

static void lost_doorbells_speed_up_the_cold_queues(struct kunit *test)
{
	KUNIT_EXPECT_EQ(test, pvrdma_cold_quota(START, START - 10 * MS, START), 64);
	KUNIT_EXPECT_EQ(test, pvrdma_cold_quota(START, START - 11 * MS, START), 0);
	KUNIT_EXPECT_EQ(test, pvrdma_cold_quota(START, START, START + MS), 122);
}

/*
 * Plays a program for ten seconds. Its requests take @polled or @exiting nanoseconds each, half
 * to begin and half to end. An exit takes 20 microseconds. Under polling the program keeps @depth
 * requests outstanding, and under exits none.
 *
 * Returns its speed, in percent of the speed that the faster way alone would give.
 */
static u64 speed_of_auto(struct pvrdma_trial *trial, u64 polled, u64 exiting, bool shared,
			 u32 depth)
{
	struct pvrdma_progress first = trial->start, now = first;
	u64 cost;

	while (now.time < first.time + 10000 * MS) {
		cost = (trial->exits ? exiting : polled) / 2;
		now.time += cost;
		if (now.begun - now.ended > (trial->exits ? 0 : depth))
			now.ended++;
		else
			now.begun++;
		now.shared += shared && !trial->exits ? cost : 0;
		if (now.time >= trial->due)
			*trial = pvrdma_trial_next(*trial, now, 20 * US);
	}
	return div64_u64((now.ended - first.ended) * min(polled, exiting), 100 * MS);
}

static void the_faster_way_wins_on_a_shared_cpu(struct kunit *test)
{
	struct pvrdma_trial trial = {};

	KUNIT_EXPECT_GE(test, speed_of_auto(&trial, 3000 * US, 100 * US, true, 0), 96);
	KUNIT_EXPECT_TRUE(test, trial.exits != trial.trying);
	KUNIT_EXPECT_EQ(test, trial.interval, 2000 * MS);
	/* The program changes its habits, and the next trial notices. */
	KUNIT_EXPECT_GE(test, speed_of_auto(&trial, 40 * US, 280 * US, true, 0), 78);
	KUNIT_EXPECT_GE(test, speed_of_auto(&trial, 40 * US, 280 * US, true, 0), 97);
	KUNIT_EXPECT_TRUE(test, trial.exits == trial.trying);
}

static void a_deep_queue_does_not_mislead_a_trial(struct kunit *test)
{
	struct pvrdma_trial trial = { .exits = true };

	KUNIT_EXPECT_GE(test, speed_of_auto(&trial, 750 * US, 1300 * US, true, 128), 90);
	KUNIT_EXPECT_TRUE(test, trial.exits == trial.trying);
	trial = (struct pvrdma_trial){};
	KUNIT_EXPECT_GE(test, speed_of_auto(&trial, 1300 * US, 750 * US, true, 128), 90);
	KUNIT_EXPECT_TRUE(test, trial.exits != trial.trying);
	/* The first trial does not wait for the six seconds in which this queue would fill. */
	trial = (struct pvrdma_trial){};
	KUNIT_EXPECT_GE(test, speed_of_auto(&trial, 3000 * US, 100 * US, true, 4096), 90);
}

static void polling_that_surely_pays_is_never_doubted(struct kunit *test)
{
	struct pvrdma_trial trial = {};

	speed_of_auto(&trial, 300 * US, 100 * US, false, 0);
	speed_of_auto(&trial, 15 * US, 100 * US, true, 0);
	KUNIT_EXPECT_FALSE(test, trial.exits);
	KUNIT_EXPECT_EQ(test, trial.next_try, 0);
}

static void cold_queues_are_read_at_a_fixed_rate(struct kunit *test)
{
	KUNIT_EXPECT_FALSE(test, pvrdma_is_cold(START, START + 10 * MS));
	KUNIT_EXPECT_TRUE(test, pvrdma_is_cold(START, START + 10 * MS + 1));
	KUNIT_EXPECT_EQ(test, pvrdma_cold_quota(START, 0, START + 60 * US), 0);
	KUNIT_EXPECT_EQ(test, pvrdma_cold_quota(START, 0, START + 70 * US), 8);
	KUNIT_EXPECT_EQ(test, pvrdma_cold_quota(START, 0, START + MS), 122);
	KUNIT_EXPECT_EQ(test, pvrdma_cold_quota(0, 0, S64_MAX), U32_MAX);
	KUNIT_EXPECT_FALSE(test, pvrdma_hints_are_due(START, START + 3 * US));
	KUNIT_EXPECT_TRUE(test, pvrdma_hints_are_due(START, START + 4 * US));
}

static void a_clock_that_steps_back_makes_nothing_cold(struct kunit *test)
{
	KUNIT_EXPECT_FALSE(test, pvrdma_is_cold(START, START - MS));
	KUNIT_EXPECT_EQ(test, pvrdma_cold_quota(START, 0, START - MS), 0);
}

static void polling_ends_when_all_lanes_are_idle(struct kunit *test)
{
	static const struct {
		struct pvrdma_poll_facts facts;
		enum pvrdma_poll_step step;
	} rows[] = {
		{ { .untracked = true }, PVRDMA_POLL_GO_ON },
		{ { .untracked = true, .must_leave = true }, PVRDMA_POLL_TRACK },
		{ { .untracked = true, .idle = true }, PVRDMA_POLL_QUIESCE },
		{ { .untracked = true, .idle = true, .all_idle = true }, PVRDMA_POLL_TRACK },
		/* Another lane has had the context tracked, while this one is busy. */
		{ {}, PVRDMA_POLL_QUIESCE },
	};
	int i;

	for (i = 0; i < ARRAY_SIZE(rows); i++)
		KUNIT_EXPECT_EQ_MSG(test, pvrdma_poll_decide(rows[i].facts), rows[i].step,
				    "row %d", i);
}

static void an_arm_matches_its_completions(struct kunit *test)
{
	struct pvrdma_notify n = {};

	KUNIT_EXPECT_FALSE(test, pvrdma_notify_is_armed(&n, true));
	n.armed = PVRDMA_ARM_SOLICITED;
	KUNIT_EXPECT_FALSE(test, pvrdma_notify_is_armed(&n, false));
	KUNIT_EXPECT_TRUE(test, pvrdma_notify_is_armed(&n, true));
	n.armed = PVRDMA_ARM_ANY;
	KUNIT_EXPECT_TRUE(test, pvrdma_notify_is_armed(&n, false));
}

static void an_unconsumed_cqe_is_notified(struct kunit *test)
{
	struct pvrdma_notify n = { .watch_head = 7, .watch_since = START };

	KUNIT_EXPECT_TRUE(test, pvrdma_notify_is_pending(&n));
	KUNIT_EXPECT_FALSE(test, pvrdma_watch_is_due(&n, START + MS));
	KUNIT_EXPECT_TRUE(test, pvrdma_watch_is_due(&n, START + 2 * MS));
	n.was_armed = true;
	KUNIT_EXPECT_FALSE(test, pvrdma_watch_is_due(&n, START + 19 * US));
	KUNIT_EXPECT_TRUE(test, pvrdma_watch_is_due(&n, START + 20 * US));

	KUNIT_EXPECT_EQ(test, pvrdma_watch_judge(&n, 7, 9), PVRDMA_WATCH_STALLED);
	KUNIT_EXPECT_EQ(test, pvrdma_watch_judge(&n, 8, 9), PVRDMA_WATCH_MOVING);
	KUNIT_EXPECT_EQ(test, pvrdma_watch_judge(&n, 9, 9), PVRDMA_WATCH_EMPTIED);
	/* The ring has gone round exactly, and is empty. */
	KUNIT_EXPECT_EQ(test, pvrdma_watch_judge(&n, 7, 7), PVRDMA_WATCH_EMPTIED);

	n.watch_since = 0;
	KUNIT_EXPECT_FALSE(test, pvrdma_watch_is_due(&n, START));
	KUNIT_EXPECT_FALSE(test, pvrdma_notify_is_pending(&n));
}

/* The time at which a program's CQ first becomes overdue, if it gets a CQE every millisecond. */
static u64 first_overdue(bool was_armed)
{
	struct pvrdma_notify n = { .was_armed = was_armed };
	u64 now = START;

	for (; now < 2 * START && !pvrdma_notify_is_overdue(&n, now); now += MS)
		n.deadline = pvrdma_notify_deadline(&n, now);
	return now - START;
}

static void later_cqes_do_not_move_a_deadline(struct kunit *test)
{
	KUNIT_EXPECT_EQ(test, first_overdue(true), 10 * MS);
	KUNIT_EXPECT_EQ(test, first_overdue(false), 100 * MS);
}

static void a_kernel_cq_gets_no_harmful_guess(struct kunit *test)
{
	struct pvrdma_notify n = { .kernel = true, .unannounced = true };

	KUNIT_EXPECT_FALSE(test, pvrdma_notify_may_guess(&n));
	KUNIT_EXPECT_FALSE(test, pvrdma_notify_when_idle(&n, 1));
	KUNIT_EXPECT_FALSE(test, pvrdma_notify_is_direct(START, START + 1000 * MS));
	KUNIT_EXPECT_TRUE(test, pvrdma_notify_is_direct(START, START + 1001 * MS));

	n.was_armed = true;
	KUNIT_EXPECT_TRUE(test, pvrdma_notify_when_idle(&n, 1));
	KUNIT_EXPECT_FALSE(test, pvrdma_notify_when_idle(&n, 0));
	KUNIT_EXPECT_TRUE(test, pvrdma_notify_is_safe(&n, 1));
	KUNIT_EXPECT_FALSE(test, pvrdma_notify_is_safe(&n, 0));
	KUNIT_EXPECT_EQ(test, pvrdma_notify_deadline(&n, START), 0);
}

static void an_idle_program_is_notified_if_it_may_sleep(struct kunit *test)
{
	struct pvrdma_notify n = { .unannounced = true };

	KUNIT_EXPECT_TRUE(test, pvrdma_notify_when_idle(&n, 1));
	KUNIT_EXPECT_FALSE(test, pvrdma_notify_when_idle(&n, 0));
	n.was_armed = true;
	KUNIT_EXPECT_TRUE(test, pvrdma_notify_when_idle(&n, 0));
	KUNIT_EXPECT_TRUE(test, pvrdma_notify_is_safe(&n, 0));
	n.unannounced = false;
	KUNIT_EXPECT_FALSE(test, pvrdma_notify_when_idle(&n, 1));
}

static struct kunit_case pvrdma_policy_cases[] = {
	KUNIT_CASE(only_frequent_doorbells_add_up),
	KUNIT_CASE(the_shortest_gap_between_doorbells_is_kept),
	KUNIT_CASE(a_slow_doorbell_counts_up_to_four_times),
	KUNIT_CASE(lost_doorbells_speed_up_the_cold_queues),
	KUNIT_CASE(the_faster_way_wins_on_a_shared_cpu),
	KUNIT_CASE(a_deep_queue_does_not_mislead_a_trial),
	KUNIT_CASE(polling_that_surely_pays_is_never_doubted),
	KUNIT_CASE(cold_queues_are_read_at_a_fixed_rate),
	KUNIT_CASE(a_clock_that_steps_back_makes_nothing_cold),
	KUNIT_CASE(polling_ends_when_all_lanes_are_idle),
	KUNIT_CASE(an_arm_matches_its_completions),
	KUNIT_CASE(an_unconsumed_cqe_is_notified),
	KUNIT_CASE(later_cqes_do_not_move_a_deadline),
	KUNIT_CASE(a_kernel_cq_gets_no_harmful_guess),
	KUNIT_CASE(an_idle_program_is_notified_if_it_may_sleep),
	{}
};

static struct kunit_suite pvrdma_policy_suite = {
	.name		= "pvrdma_policy",
	.test_cases	= pvrdma_policy_cases,
};

kunit_test_suite(pvrdma_policy_suite);
