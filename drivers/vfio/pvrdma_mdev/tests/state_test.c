// SPDX-License-Identifier: GPL-2.0
/*
 * KUnit tests of the QP state table, with one case for each cell. A case applies a cause to a QP
 * that has a mock backend, and checks what the guest and the host would see.
 */
#include <kunit/test.h>

#include "datapath/private.h"

static const char * const states[] = { "RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR" };
static const char * const causes[PVRDMA_NUM_CAUSES] = {
	"TO_RESET", "TO_INIT", "TO_RTR", "TO_RTS", "TO_SQD", "TO_ERR", "REQUEST_FAILED",
	"DATAGRAM_FAILED", "RESPONDER_FAILED", "FATAL",
};

/* The number of the next state for each cause, or a dash if it does not apply. */
static const char outcomes[][PVRDMA_NUM_CAUSES + 1] = {
	[IB_QPS_RESET]	= "-1--------",
	[IB_QPS_INIT]	= "-12--66-66",
	[IB_QPS_RTR]	= "---3-66-66",
	[IB_QPS_RTS]	= "---3466566",
	[IB_QPS_SQD]	= "---3466566",
	[IB_QPS_SQE]	= "---3-66-66",
	[IB_QPS_ERR]	= "0---------",
};

static const u8 cells[ARRAY_SIZE(states) * PVRDMA_NUM_CAUSES];

static void cell_name(const u8 *cell, char *name)
{
	snprintf(name, KUNIT_PARAM_DESC_SIZE, "%s in %s",
		 causes[(cell - cells) % PVRDMA_NUM_CAUSES],
		 states[(cell - cells) / PVRDMA_NUM_CAUSES]);
}

KUNIT_ARRAY_PARAM(cell, cells, cell_name);

struct bench {
	struct pvrdma_datapath dp;
	struct pvrdma_lane lane;
	struct pvrdma_ctx_lane ctx_lane;
	struct pvrdma_ring_state indexes;
	struct pvrdma_hq hq;
	struct pvrdma_qp qp;
	int told, moved;
};

static void bench_fail(struct pvrdma_hq *hq, bool by_itself)
{
	container_of(hq, struct bench, hq)->told++;
	container_of(hq, struct bench, hq)->moved += !by_itself;
}

/* In these two functions, digit N is the queue's state while the QP is in verbs state N. */
static enum pvrdma_wq_state send_state(enum ib_qp_state state)
{
	return (enum pvrdma_wq_state)("0001122"[state] - '0');
}

static enum pvrdma_wq_state recv_state(enum ib_qp_state state)
{
	return (enum pvrdma_wq_state)("0111112"[state] - '0');
}

static struct bench *bench_in(struct kunit *test, enum ib_qp_state state)
{
	static const struct pvrdma_backend ops = { .fail = bench_fail };
	struct bench *b = kunit_kzalloc(test, sizeof(*b), GFP_KERNEL);

	KUNIT_ASSERT_NOT_NULL(test, b);
	mutex_init(&b->lane.lock);
	b->dp.lanes = &b->lane;
	b->dp.nr_lanes = 1;
	b->lane.dp = &b->dp;
	b->ctx_lane.lane = &b->lane;
	b->hq.ops = &ops;
	b->qp.obj.ctx_lane = &b->ctx_lane;
	b->qp.hq = &b->hq;
	b->qp.state = state;
	b->qp.sq = (struct pvrdma_wq){
		.ring.state = &b->indexes, .dp = &b->dp, .ctx_lane = &b->ctx_lane, .qp = &b->qp,
		.state = send_state(state),
	};
	b->qp.rq = b->qp.sq;
	b->qp.rq.state = recv_state(state);
	INIT_LIST_HEAD(&b->qp.sq.pending);
	INIT_LIST_HEAD(&b->qp.sq.restored);
	INIT_LIST_HEAD(&b->qp.rq.pending);
	INIT_LIST_HEAD(&b->qp.rq.restored);
	return b;
}

static void each_cell(struct kunit *test)
{
	int cell = (const u8 *)test->param_value - cells;
	int from = cell / PVRDMA_NUM_CAUSES, cause = cell % PVRDMA_NUM_CAUSES;
	bool applies = outcomes[from][cause] != '-', applied;
	int to = applies ? outcomes[from][cause] - '0' : from;
	struct bench *b = bench_in(test, from);
	bool fails = applies && to == IB_QPS_ERR;

	mutex_lock(&b->lane.lock);
	applied = pvrdma_qp_apply(&b->qp, cause);
	mutex_unlock(&b->lane.lock);

	KUNIT_EXPECT_EQ(test, applied, applies);
	KUNIT_EXPECT_EQ(test, (int)b->qp.state, to);
	KUNIT_EXPECT_EQ(test, b->told, fails);
	KUNIT_EXPECT_EQ(test, b->moved, fails && cause != PVRDMA_CAUSE_RESPONDER_FAILED);
	KUNIT_EXPECT_EQ(test, b->qp.raised,
			fails && cause == PVRDMA_CAUSE_FATAL ? BIT(PVRDMA_EVENT_QP_FATAL) : 0);
	KUNIT_EXPECT_EQ(test, b->qp.sq.state, send_state(to));
	KUNIT_EXPECT_EQ(test, b->qp.rq.state, recv_state(to));
}

static enum pvrdma_wq_state after(struct kunit *test, enum ib_qp_state from,
				  enum pvrdma_wq_state state, enum pvrdma_cause cause)
{
	struct bench *b = bench_in(test, from);

	b->qp.sq.state = state;
	mutex_lock(&b->lane.lock);
	pvrdma_qp_apply(&b->qp, cause);
	mutex_unlock(&b->lane.lock);
	return b->qp.sq.state;
}

static void only_a_reset_mends_a_queue(struct kunit *test)
{
	KUNIT_EXPECT_EQ(test, after(test, IB_QPS_RTS, PVRDMA_WQ_FLUSHING, PVRDMA_CAUSE_TO_RTS),
			PVRDMA_WQ_FLUSHING);
	KUNIT_EXPECT_EQ(test, after(test, IB_QPS_RTS, PVRDMA_WQ_BROKEN, PVRDMA_CAUSE_FATAL),
			PVRDMA_WQ_BROKEN);
	KUNIT_EXPECT_EQ(test, after(test, IB_QPS_SQE, PVRDMA_WQ_BROKEN, PVRDMA_CAUSE_TO_RTS),
			PVRDMA_WQ_BROKEN);
	KUNIT_EXPECT_EQ(test, after(test, IB_QPS_ERR, PVRDMA_WQ_BROKEN, PVRDMA_CAUSE_TO_RESET),
			PVRDMA_WQ_STOPPED);
}

static struct kunit_case pvrdma_state_cases[] = {
	KUNIT_CASE_PARAM(each_cell, cell_gen_params),
	KUNIT_CASE(only_a_reset_mends_a_queue),
	{}
};

static struct kunit_suite pvrdma_state_suite = {
	.name		= "pvrdma_state",
	.test_cases	= pvrdma_state_cases,
};

kunit_test_suite(pvrdma_state_suite);
