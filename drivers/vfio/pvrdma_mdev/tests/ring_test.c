// SPDX-License-Identifier: GPL-2.0
/*
 * KUnit tests of the index arithmetic of rings.
 */
#include <kunit/test.h>

#include "datapath/private.h"

#define SIZE	4

static void room_for_every_pair_of_indexes(struct kunit *test)
{
	struct pvrdma_ring_state state = {};
	struct pvrdma_ring ring = { .state = &state, .size = SIZE };
	u32 used;

	for (state.head = 0; state.head < 2 * SIZE; state.head++) {
		for (used = 0; used < 2 * SIZE; used++) {
			ring.index = (state.head + used) % (2 * SIZE);
			KUNIT_EXPECT_EQ(test, pvrdma_ring_room(&ring),
					used <= SIZE ? (int)(SIZE - used) : -EINVAL);
		}
	}
}

static void head_outside_the_ring(struct kunit *test)
{
	struct pvrdma_ring_state state = { .head = 2 * SIZE };
	struct pvrdma_ring ring = { .state = &state, .size = SIZE };

	KUNIT_EXPECT_EQ(test, pvrdma_ring_room(&ring), -EINVAL);
	state.head = U32_MAX;
	KUNIT_EXPECT_EQ(test, pvrdma_ring_room(&ring), -EINVAL);
}

static void producing_ignores_the_guests_tail(struct kunit *test)
{
	struct pvrdma_ring_state state;
	u64 entries[SIZE];
	struct pvrdma_ring ring = {
		.state = &state, .entries = entries, .size = SIZE, .stride = sizeof(*entries),
	};
	u64 i;

	memset(entries, 0xff, sizeof(entries));
	for (i = 0; i < 5 * SIZE; i++) {
		state.tail = U32_MAX;
		pvrdma_ring_append(&ring, &i, sizeof(i));
		KUNIT_EXPECT_EQ(test, entries[i % SIZE], i);
		KUNIT_EXPECT_EQ(test, state.tail, U32_MAX);
		pvrdma_ring_publish(&ring);
		KUNIT_EXPECT_EQ(test, state.tail, (i + 1) % (2 * SIZE));
	}
}

static void geometry_is_the_guests(struct kunit *test)
{
	KUNIT_EXPECT_EQ(test, pvrdma_wqe_stride(PVRDMA_OBJECT_SQ, 3), 128);
	KUNIT_EXPECT_EQ(test, pvrdma_wqe_stride(PVRDMA_OBJECT_SQ, 4), 256);
	KUNIT_EXPECT_EQ(test, pvrdma_wqe_stride(PVRDMA_OBJECT_RQ, 1), 32);
	KUNIT_EXPECT_EQ(test, pvrdma_wqe_stride(PVRDMA_OBJECT_SRQ, 32), 1024);
	KUNIT_EXPECT_EQ(test, pvrdma_ring_pages(64, 64), 1);
	KUNIT_EXPECT_EQ(test, pvrdma_ring_pages(65, 64), 2);
	KUNIT_EXPECT_EQ(test, pvrdma_ring_pages(BIT(31), 1024), BIT_ULL(29));
}

static struct kunit_case pvrdma_ring_cases[] = {
	KUNIT_CASE(room_for_every_pair_of_indexes),
	KUNIT_CASE(head_outside_the_ring),
	KUNIT_CASE(producing_ignores_the_guests_tail),
	KUNIT_CASE(geometry_is_the_guests),
	{}
};

static struct kunit_suite pvrdma_ring_suite = {
	.name		= "pvrdma_ring",
	.test_cases	= pvrdma_ring_cases,
};

kunit_test_suite(pvrdma_ring_suite);
