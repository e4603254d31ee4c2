// SPDX-License-Identifier: GPL-2.0
/*
 * The measurements that perftest lacks. The client prints one number.
 *
 * usage: verbs_bench DEVICE GID-INDEX PORT MODE N [SERVER]
 *   register  seconds to register N MiB that are already in memory
 *   again     likewise, just after they were deregistered
 *   qps       64-byte writes per second on one QP, beside N idle ones
 *   mrs       likewise, taking turns among N MRs
 *   size      likewise, spread over an MR of N MiB
 *   wake      microseconds for a read after N ms of idleness
 *
 * In these modes it prints "holding" instead, and goes on until it is killed.
 *   hold      keeps N connected QPs
 *   keep      keeps an MR of N MiB
 *   furnish   keeps an MR of N MiB, and 100 connected QPs
 *   exhaust   keeps as much of N MiB registered as the device allows, which must be less
 *   storm     rings doorbells and sends commands as fast as it can
 */
#include <sys/mman.h>
#include <unistd.h>

#include "link.h"

#define WINDOW		100
#define SECONDS		2.0
#define SAMPLES		9

static int compare(const void *a, const void *b)
{
	const double *x = a, *y = b;

	return (*x > *y) - (*x < *y);
}

static double median(double *samples, int count)
{
	qsort(samples, count, sizeof(*samples), compare);
	return samples[count / 2];
}

static struct ibv_mr *register_new(size_t size, double *seconds)
{
	void *data = memory_map(size);
	struct ibv_mr *mr;

	memset(data, 1, size);
	*seconds = now();
	mr = ibv_reg_mr(pd, data, size, ALL_ACCESS);
	*seconds = now() - *seconds;
	check(mr);
	return mr;
}

static double register_again(size_t size)
{
	double seconds;
	struct ibv_mr *mr = register_new(size, &seconds);
	void *data = mr->addr;

	check(!ibv_dereg_mr(mr));
	seconds = now();
	check(ibv_reg_mr(pd, data, size, ALL_ACCESS));
	return now() - seconds;
}

/* Halves its request each time that it is refused. */
static void exhaust(size_t size)
{
	char *data = memory_map(size), *end = data + size;

	while (size >= 4096) {
		check(data + size <= end);
		if (ibv_reg_mr(pd, data, size, ALL_ACCESS))
			data += size;
		else
			size /= 2;
	}
}

/* Connected QPs, each with a receive waiting. */
static void add_idle_qps(int count, struct region *region)
{
	struct ibv_sge sge = sge_at(region, 0, 64);

	for (int i = 0; i < count; i++) {
		struct endpoint ep = endpoint_open((struct qp_options){ .depth = 16 });

		post_recv(&ep, 0, &sge, 1);
	}
}

static double write_rate(struct endpoint *ep, struct region *target, int nr_mrs, size_t size)
{
	struct ibv_mr **mrs = calloc(nr_mrs, sizeof(*mrs));
	struct ibv_sge sge = { .length = 64 };
	struct ibv_send_wr wr = request(IBV_WR_RDMA_WRITE, &sge, 1, target, 0);
	size_t posted = 0, done = 0;
	double start;

	check(mrs);
	for (int i = 0; i < nr_mrs; i++)
		mrs[i] = register_new(size, &start);
	for (start = now(); now() < start + SECONDS; done += WINDOW / 2) {
		for (; posted < done + WINDOW; posted++) {
			struct ibv_mr *mr = mrs[posted % nr_mrs];

			sge.addr = (uintptr_t)mr->addr + posted * 7 * 4096 % size;
			sge.lkey = mr->lkey;
			wr.send_flags = (posted + 1) % (WINDOW / 2) ? 0 : IBV_SEND_SIGNALED;
			post_send(ep, &wr);
		}
		await(ep, IBV_WC_SUCCESS);
	}
	start = now() - start;
	await(ep, IBV_WC_SUCCESS);
	return done / start;
}

static double wake_time(struct endpoint *ep, struct region *region, int milliseconds)
{
	struct ibv_sge sge = sge_at(region, 0, 64);
	struct ibv_send_wr wr = request(IBV_WR_RDMA_READ, &sge, 1, region, 0);
	double samples[SAMPLES];

	for (int i = 0; i < SAMPLES; i++) {
		usleep(milliseconds * 1000);
		samples[i] = now();
		post_send(ep, &wr);
		await(ep, IBV_WC_SUCCESS);
		samples[i] = (now() - samples[i]) * 1e6;
	}
	return median(samples, SAMPLES);
}

static void storm(struct endpoint *ep)
{
	struct ibv_wc wc;

	for (int i = 0; i < 50; i++) {
		ibv_req_notify_cq(ep->cq, 0);
		ibv_poll_cq(ep->cq, 1, &wc);
	}
	check(!ibv_dealloc_pd(ibv_alloc_pd(context)));
}

static double measure(const char *mode, int n, struct endpoint *ep, struct region *region)
{
	double seconds;

	if (!strcmp(mode, "register")) {
		register_new(n * MIB, &seconds);
		return seconds;
	}
	if (!strcmp(mode, "again"))
		return register_again(n * MIB);
	if (!strcmp(mode, "qps"))
		return write_rate(ep, region, 1, 4096);
	if (!strcmp(mode, "mrs"))
		return write_rate(ep, region, n, 4096);
	if (!strcmp(mode, "size"))
		return write_rate(ep, region, 1, n * MIB);
	if (!strcmp(mode, "wake"))
		return wake_time(ep, region, n);
	if (!strcmp(mode, "keep") || !strcmp(mode, "furnish"))
		register_new(n * MIB, &seconds);
	else if (!strcmp(mode, "exhaust"))
		exhaust(n * MIB);
	else if (strcmp(mode, "hold") && strcmp(mode, "storm"))
		errx(2, "no mode %s", mode);
	puts("holding");
	while (!strcmp(mode, "storm"))
		storm(ep);
	return pause();
}

int main(int argc, char **argv)
{
	struct region region;
	struct endpoint ep;

	if (argc != 6 && argc != 7)
		errx(2, "usage: verbs_bench DEVICE GID-INDEX PORT MODE N [SERVER]");
	setlinebuf(stdout);
	device_open(argv[1]);
	link_open(atoi(argv[2]), argv[3], argv[6]);
	region = region_open(memory_map(4096), 4096, ALL_ACCESS);
	ep = endpoint_open((struct qp_options){});
	if (!strcmp(argv[4], "qps") || !strcmp(argv[4], "hold"))
		add_idle_qps(atoi(argv[5]), &region);
	if (!strcmp(argv[4], "furnish"))
		add_idle_qps(100, &region);
	if (initiator)
		printf("%f\n", measure(argv[4], atoi(argv[5]), &ep, &region));
	link_sync();
	return 0;
}
