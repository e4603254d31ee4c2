// SPDX-License-Identifier: GPL-2.0
/*
 * The timed loops of make bench-cpu, as a library for bench/loops.py. They use the
 * rings and doorbells as a guest's library does, and make no system call.
 */
#include <linux/types.h>
#include <rdma/vmw_pvrdma-abi.h>
#include <stdbool.h>
#include <string.h>

#define load(pointer)		__atomic_load_n(pointer, __ATOMIC_ACQUIRE)
#define store(pointer, value)	__atomic_store_n(pointer, value, __ATOMIC_RELEASE)

/* A device that answers none of this many polls has failed. */
#define PATIENCE		4000000000UL

/* bench/loops.py fills these in, as arrays of 64-bit words. */
struct ring {
	__u32 *tail, *head;
	char *entries;
	__u64 size, stride, word, doorbell;
};

struct queue_pair {
	struct ring sq, rq;
};

struct plan {
	__u32 *doorbells;
	struct ring *cq;
	struct queue_pair *qps;
	__u64 nr_qps;
	const char *sends;	/* WQEs to take turns, each of the send ring's stride */
	__u64 nr_sends;
	const char *receive;	/* a WQE to post before each send, or NULL */
	__u64 depth;		/* messages outstanding */
};

static bool post(const struct plan *plan, struct ring *ring, const char *wqe, size_t size)
{
	__u32 tail = *ring->tail, mask = 2 * ring->size - 1;

	if (((tail - load(ring->head)) & mask) == ring->size)
		return false;
	memcpy(ring->entries + (tail & (ring->size - 1)) * ring->stride, wqe, size);
	store(ring->tail, (tail + 1) & mask);
	store(&plan->doorbells[ring->word], ring->doorbell);
	return true;
}

/* Returns 1 for a successful CQE, 0 for none, and -1 for a failure. */
static int poll_cq(const struct plan *plan)
{
	struct ring *ring = plan->cq;
	__u32 head = *ring->head;
	struct pvrdma_cqe cqe;

	if (head == load(ring->tail)) {
		store(&plan->doorbells[ring->word], ring->doorbell);
		return 0;
	}
	memcpy(&cqe, ring->entries + (head & (ring->size - 1)) * ring->stride, sizeof(cqe));
	store(ring->head, (head + 1) & (2 * ring->size - 1));
	return cqe.status ? -1 : 1;
}

/* Sends @count messages, on each QP in turn. Returns whether all succeeded. */
bool messages(const struct plan *plan, __u64 count)
{
	__u64 each = plan->receive ? 2 : 1, posted = 0, cqes = 0, idle = 0, turn = 0, send = 0;
	int got = 0;

	while (cqes < each * count && got >= 0 && idle++ < PATIENCE) {
		while (posted < count && each * (posted + 1) - cqes <= each * plan->depth) {
			struct queue_pair *qp = &plan->qps[turn];

			if (plan->receive &&
			    !post(plan, &qp->rq, plan->receive,
				  sizeof(struct pvrdma_rq_wqe_hdr) + sizeof(struct pvrdma_sge)))
				return false;
			if (!post(plan, &qp->sq, plan->sends + send * qp->sq.stride,
				  sizeof(struct pvrdma_sq_wqe_hdr) + sizeof(struct pvrdma_sge)))
				return false;
			posted++;
			turn = turn + 1 < plan->nr_qps ? turn + 1 : 0;
			send = send + 1 < plan->nr_sends ? send + 1 : 0;
		}
		while ((got = poll_cq(plan)) > 0) {
			cqes++;
			idle = 0;
		}
	}
	return got >= 0 && cqes == each * count;
}

/* One side of @count round trips. Each side writes a cache line of its own. */
void ping_pong(__u64 *ours, __u64 *theirs, __u64 count, bool serves)
{
	for (__u64 round = *ours + 1; count; count--, round++) {
		if (!serves)
			store(ours, round);
		while (load(theirs) != round)
			;
		if (serves)
			store(ours, round);
	}
}

void copies(void *to, const void *from, size_t size, __u64 count)
{
	while (count--) {
		memcpy(to, from, size);
		/* Keeps the compiler from merging the copies. */
		asm volatile("" : : : "memory");
	}
}

/* A clock that takes no system call. Those are very slow in User-Mode Linux. */
__u64 ticks(void)
{
	return __builtin_ia32_rdtsc();
}
