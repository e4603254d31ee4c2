// SPDX-License-Identifier: GPL-2.0
/*
 * Threads that share one context, and so one doorbell page. Each has a QP of its
 * own and echoes numbered messages with its twin on the peer. Half of them poll,
 * and the others sleep on a completion channel of their own.
 *
 * usage: threads_check DEVICE GID-INDEX PORT ROUNDS [SERVER]
 */
#include <pthread.h>
#include <sched.h>

#include "link.h"

#define THREADS		4
#define WORDS		64
#define PATIENCE	60

struct thread {
	pthread_t id;
	__u64 number;
	struct ibv_comp_channel *channel;
	struct endpoint ep;
	struct region region;
};

static __u64 rounds;

static void await_one(struct thread *thread)
{
	double deadline = now() + PATIENCE;
	bool armed = false;
	struct ibv_cq *cq;
	struct ibv_wc wc;
	void *unused;

	while (!ibv_poll_cq(thread->ep.cq, 1, &wc)) {
		check(now() < deadline);
		if (thread->number % 2) {
			sched_yield();
		} else if (!armed) {
			check(!ibv_req_notify_cq(thread->ep.cq, 0));
			armed = true;
		} else {
			if (!readable(thread->channel->fd, PATIENCE * 1000))
				errx(1, "thread %llu got no notification", thread->number);
			check(!ibv_get_cq_event(thread->channel, &cq, &unused));
			ibv_ack_cq_events(cq, 1);
			armed = false;
		}
	}
	check_eq(wc.status, IBV_WC_SUCCESS);
}

static __u64 word_of(const struct thread *thread, __u64 round, int index, bool question)
{
	return round << 32 | thread->number << 16 | index << 1 | question;
}

static void *run(void *data)
{
	struct thread *thread = data;
	__u64 *out = (__u64 *)thread->region.data, *in = out + WORDS;
	struct ibv_sge from = sge_at(&thread->region, 0, WORDS * 8);
	struct ibv_sge to = sge_at(&thread->region, WORDS * 8, WORDS * 8);
	struct ibv_send_wr wr = request(IBV_WR_SEND, &from, 1, &thread->region, 0);

	/* A message proves that the last one in the other direction has arrived. */
	wr.send_flags = 0;
	post_recv(&thread->ep, 0, &to, 1);
	for (__u64 step = !initiator; step < 2 * rounds + !initiator; step++) {
		if (step % 2) {
			await_one(thread);
			for (int i = 0; i < WORDS; i++)
				check_eq(in[i], word_of(thread, step / 2, i, !initiator));
			post_recv(&thread->ep, 0, &to, 1);
			continue;
		}
		for (int i = 0; i < WORDS; i++)
			out[i] = word_of(thread, (step - !initiator) / 2, i, initiator);
		post_send(&thread->ep, &wr);
	}
	return NULL;
}

int main(int argc, char **argv)
{
	struct thread threads[THREADS];

	if (argc != 5 && argc != 6)
		errx(2, "usage: threads_check DEVICE GID-INDEX PORT ROUNDS [SERVER]");
	rounds = atoi(argv[4]);
	device_open(argv[1]);
	link_open(atoi(argv[2]), argv[3], argv[5]);
	for (int i = 0; i < THREADS; i++) {
		channel = ibv_create_comp_channel(context);
		check(channel);
		threads[i].number = i;
		threads[i].channel = channel;
		/* Deep enough for every send, since none is signaled. */
		threads[i].ep = endpoint_open((struct qp_options){ .depth = rounds + 1 });
		threads[i].region = region_open(memory_map(2 * WORDS * 8), 2 * WORDS * 8,
						ALL_ACCESS);
	}
	for (int i = 0; i < THREADS; i++)
		check(!pthread_create(&threads[i].id, NULL, run, &threads[i]));
	for (int i = 0; i < THREADS; i++)
		check(!pthread_join(threads[i].id, NULL));
	link_sync();
	puts("passed");
	return 0;
}
