// SPDX-License-Identifier: GPL-2.0
/*
 * What ordinary programs do and benchmarks do not. The client's device is under test, and
 * the server is its peer. ROUNDS in the environment sets the length of the timing cases.
 *
 * usage: verbs_exact DEVICE GID-INDEX PORT all|CASE[,CASE...] [SERVER]
 */
#include <signal.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <unistd.h>

#include "link.h"

#define PAGE	4096

static int rounds(int usual)
{
	return getenv("ROUNDS") ? atoi(getenv("ROUNDS")) : usual;
}

/* Rings enough doorbells for a program to be polled. */
static void keep_busy(struct endpoint *ep)
{
	for (int i = 0; i < 50; i++)
		check_eq(ibv_poll_cq(ep->cq, 1, &(struct ibv_wc){}), 0);
}

static void send_now(struct endpoint *ep, enum ibv_wr_opcode opcode, __u32 length,
		     enum ibv_wc_status status)
{
	struct ibv_sge sge = sge_at(&buffer, 0, length);
	struct ibv_send_wr wr = request(opcode, &sge, 1, &buffer, 0);

	address_to_peer(ep, &wr);
	post_send(ep, &wr);
	await(ep, status);
}

/* Runs @run on RC and UD QPs, each with a queue of its own and with an SRQ. */
static void on_every_receive_queue(void (*run)(struct endpoint *ep, __u32 header))
{
	for (int kind = 0; kind < 4; kind++) {
		struct qp_options options = {
			.type = kind & 1 ? IBV_QPT_UD : IBV_QPT_RC, .impatient = true, .sges = 2,
			.srq = kind & 2 ? srq_create(16, 2) : NULL,
		};
		struct endpoint ep = endpoint_open(options);

		run(&ep, kind & 1 ? GRH_SIZE : 0);
		endpoint_close(&ep);
		check_eq(options.srq && ibv_destroy_srq(options.srq), 0);
	}
}

/* The peer learns of each receive over TCP, and its send has no retry. */
static void answer_at_once(struct endpoint *ep, __u32 header)
{
	struct ibv_sge sge = sge_at(&buffer, 0, PAGE);

	for (int round = rounds(25); round; round--) {
		if (initiator) {
			keep_busy(ep);
			post_recv(ep, round, &sge, 1);
		}
		link_sync();
		if (initiator)
			check_eq(await(ep, IBV_WC_SUCCESS).byte_len, header + 8);
		else
			send_now(ep, IBV_WR_SEND, 8, IBV_WC_SUCCESS);
	}
}

static void prompt_peer(void)
{
	on_every_receive_queue(answer_at_once);
}

static void receive_one(struct endpoint *ep, struct ibv_sge *sges, int count,
			enum ibv_wr_opcode opcode, __u32 header)
{
	memset(buffer.data, initiator ? 0 : 0x5a, 2 * PAGE);
	if (initiator)
		post_recv(ep, 0, sges, count);
	link_sync();
	if (initiator)
		check_eq(await(ep, IBV_WC_SUCCESS).byte_len, header + 64);
	else
		send_now(ep, opcode, 64, IBV_WC_SUCCESS);
}

static void receive_beyond_mr(struct endpoint *ep, __u32 header)
{
	struct ibv_mr *mr = ibv_reg_mr(pd, buffer.data, PAGE, ALL_ACCESS);
	struct ibv_sge sges[] = { sge_at(&buffer, PAGE - header - 64, 1024), { 8, 100, 0 } };
	struct ibv_wc wc;

	check(mr);
	sges[0].lkey = mr->lkey;
	for (int count = 1; count <= 2; count++) {
		receive_one(ep, sges, count, IBV_WR_SEND, header);
		if (initiator)
			check(buffer.data[PAGE - 64] == 0x5a && buffer.data[PAGE - 1] == 0x5a &&
			      !buffer.data[PAGE]);
	}
	if (!header)
		receive_one(ep, &sges[1], 1, IBV_WR_RDMA_WRITE_WITH_IMM, 0);

	/* One byte more must fail, and stay out of the memory behind the MR. */
	if (initiator)
		post_recv(ep, 0, sges, 1);
	link_sync();
	if (initiator) {
		wc = await_any(ep->cq);
		check(wc.status == IBV_WC_LOC_QP_OP_ERR || wc.status == IBV_WC_LOC_PROT_ERR);
		check_eq(buffer.data[PAGE], 0);
	} else {
		send_now(ep, IBV_WR_SEND, 65, header ? IBV_WC_SUCCESS : IBV_WC_REM_OP_ERR);
	}
	check(!ibv_dereg_mr(mr));
}

static void long_receives(void)
{
	on_every_receive_queue(receive_beyond_mr);
}

/* The peer has no receive, so no send can end before the queue is full. */
static void full_send_queue(void)
{
	struct endpoint ep = endpoint_open((struct qp_options){ .depth = 32 });
	struct ibv_send_wr *bad, wr = request(IBV_WR_SEND, NULL, 0, &buffer, 0);
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;
	__u32 depth = 0;

	if (initiator) {
		check(!ibv_query_qp(ep.qp, &attr, IBV_QP_CAP, &init));
		for (; depth < init.cap.max_send_wr; depth++)
			post_send(&ep, &wr);
		await_nothing(&ep);
		check(ibv_post_send(ep.qp, &wr, &bad));
	}
	link_swap(&depth, sizeof(depth));
	for (; !initiator && depth; depth--) {
		post_recv(&ep, 0, NULL, 0);
		await(&ep, IBV_WC_SUCCESS);
	}
	/* A completion frees its slot. */
	if (initiator) {
		await(&ep, IBV_WC_SUCCESS);
		post_send(&ep, &wr);
	}
	endpoint_close(&ep);
}

static void on_timer(int number)
{
	(void)number;
}

/* As under a profiler, or in a Go program. */
static void signals(void)
{
	struct sigaction action = { .sa_handler = on_timer, .sa_flags = SA_RESTART };
	struct itimerval timer = { { 0, 1000 }, { 0, 1000 } };
	size_t most = (getenv("MEBIBYTES") ? atoi(getenv("MEBIBYTES")) : 16) * MIB;
	void *data = memory_map(most);
	struct ibv_port_attr port;
	struct endpoint ep;
	struct ibv_mr *mr;

	memset(data, 1, most);
	check(!sigaction(SIGALRM, &action, NULL));
	check(!initiator || !setitimer(ITIMER_REAL, &timer, NULL));
	for (int round = 0; round < rounds(9); round++) {
		mr = ibv_reg_mr(pd, data, most >> (round % 3 * 4), ALL_ACCESS);
		check(mr && !ibv_query_port(context, 1, &port));
		ep = endpoint_open((struct qp_options){});
		send_now(&ep, IBV_WR_RDMA_WRITE, 8, IBV_WC_SUCCESS);
		check_eq(endpoint_state(&ep), IBV_QPS_RTS);
		endpoint_close(&ep);
		check(!ibv_dereg_mr(mr));
	}
	check(!setitimer(ITIMER_REAL, &(struct itimerval){}, NULL));
	munmap(data, most);
}

/* A busy program first uses the flag after other traffic. It prints which result it got. */
static void late_inline(void)
{
	struct endpoint ep = endpoint_open((struct qp_options){ .inline_bytes = 64 });
	struct ibv_sge sge = sge_at(&buffer, 0, 48);
	struct ibv_send_wr wr = request(IBV_WR_RDMA_WRITE, &sge, 1, &buffer, 0);
	enum ibv_wc_status status = IBV_WC_SUCCESS;

	memset(buffer.data, 1, sge.length);
	link_sync();
	if (initiator) {
		for (int i = 0; i < 40; i++)
			send_now(&ep, IBV_WR_RDMA_WRITE, sge.length, IBV_WC_SUCCESS);
		keep_busy(&ep);
		memset(buffer.data, 2, sge.length);
		wr.send_flags |= IBV_SEND_INLINE;
		post_send(&ep, &wr);
		memset(buffer.data, 3, sge.length);
		status = await_any(ep.cq).status;
		check(status == IBV_WC_SUCCESS || status == IBV_WC_LOC_LEN_ERR);
		printf("the inline request %s\n", status ? "failed" : "succeeded");
	}
	link_swap(&status, sizeof(status));
	for (__u32 i = 0; !initiator && i < sge.length; i++)
		check_eq(buffer.data[i], status ? 1 : 2);
	endpoint_close(&ep);
}

static const struct test_case cases[] = {
	{ .name = "prompt_peer", .run = prompt_peer },
	{ .name = "long_receives", .run = long_receives },
	{ .name = "full_send_queue", .run = full_send_queue },
	{ .name = "signals", .run = signals },
	{ .name = "late_inline", .run = late_inline, .on_request = true },
};

int main(int argc, char **argv)
{
	return cases_run(argc, argv, cases, ARRAY_SIZE(cases));
}
