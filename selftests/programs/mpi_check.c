// SPDX-License-Identifier: GPL-2.0
/*
 * usage: mpirun ... mpi_check SECONDS|/FILE
 *
 * Runs a ping-pong between two ranks and then an all-to-all, each for about so many seconds, and
 * prints the microseconds that one message and one exchange take. Every result is checked. With
 * a path it runs only the all-to-all, until that file exists on the first rank's machine.
 *
 * The program loads Open MPI as it runs, so that building the tests needs no MPI installation.
 */
#include <dlfcn.h>
#include <err.h>
#include <linux/types.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

/* Each rank sends every rank a block of this many words. */
#define BLOCK	8192
/* The ranks agree on whether to stop after this many rounds. */
#define BATCH	50

static void *library, *world, *word;
static int rank, ranks;
static __u64 *out, *in;
static const char *stop_file;

static int (*init)(int *argc, char ***argv);
static int (*ask)(void *comm, int *value);
static int (*finalize)(void);
static int (*mpi_send)(void *data, int count, void *type, int to, int tag, void *comm);
static int (*mpi_recv)(void *data, int count, void *type, int from, int tag, void *comm,
		       void *status);
static int (*mpi_bcast)(void *data, int count, void *type, int root, void *comm);
static int (*mpi_alltoall)(void *out, int out_count, void *out_type, void *in, int in_count,
			   void *in_type, void *comm);

static void *find(const char *name)
{
	void *symbol = library ? dlsym(library, name) : NULL;

	if (!symbol)
		errx(1, "%s", dlerror());
	return symbol;
}

static double now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec + time.tv_nsec / 1e9;
}

static void expect(__u64 value, __u64 expected)
{
	if (value != expected)
		errx(1, "rank %d got %#llx, not %#llx", rank, value, expected);
}

static void ping_pong(__u64 round)
{
	__u64 value = round;

	if (rank > 1)
		return;
	if (!rank)
		mpi_send(&value, 1, word, 1, 0, world);
	mpi_recv(&value, 1, word, !rank, 0, world, NULL);
	expect(value++, round + !rank);
	if (rank)
		mpi_send(&value, 1, word, 0, 0, world);
}

static __u64 pattern(__u64 round, __u64 from, __u64 to, __u64 index)
{
	return round << 32 | from << 24 | to << 16 | index;
}

/* A round changes and checks one word in each KiB, so that the check does not set the pace. */
static void all_to_all(__u64 round)
{
	for (int peer = 0; peer < ranks; peer++)
		for (int i = round % 128; i < BLOCK; i += 128)
			out[peer * BLOCK + i] = pattern(round, rank, peer, i);
	mpi_alltoall(out, BLOCK, word, in, BLOCK, word, world);
	for (int peer = 0; peer < ranks; peer++)
		for (int i = round % 128; i < BLOCK; i += 128)
			expect(in[peer * BLOCK + i], pattern(round, peer, rank, i));
}

/* Returns the microseconds for each round. The first batch makes the connections, untimed. */
static double measure(void (*run)(__u64 round), double seconds)
{
	__u64 round = 0, goes_on = 1;
	double start = 0;

	while (goes_on) {
		do
			run(round);
		while (++round % BATCH);
		start = start ?: now();
		goes_on = stop_file ? round == BATCH || access(stop_file, F_OK) :
				      now() < start + seconds;
		mpi_bcast(&goes_on, 1, word, 0, world);
	}
	return (now() - start) / (round - BATCH) * 1e6;
}

int main(int argc, char **argv)
{
	double seconds = argc == 2 ? atof(argv[1]) : 0, message, exchange;

	if (argc == 2 && argv[1][0] == '/')
		stop_file = argv[1];
	else if (seconds <= 0)
		errx(2, "usage: mpi_check SECONDS|/FILE");
	library = dlopen("libmpi.so.40", RTLD_NOW | RTLD_GLOBAL);
	world = find("ompi_mpi_comm_world");
	word = find("ompi_mpi_uint64_t");
	mpi_send = find("MPI_Send");
	mpi_recv = find("MPI_Recv");
	mpi_bcast = find("MPI_Bcast");
	mpi_alltoall = find("MPI_Alltoall");
	finalize = find("MPI_Finalize");

	/* Open MPI ends the job after any failed call. */
	init = find("MPI_Init");
	init(&argc, &argv);
	ask = find("MPI_Comm_rank");
	ask(world, &rank);
	ask = find("MPI_Comm_size");
	ask(world, &ranks);
	out = calloc(ranks, BLOCK * sizeof(*out));
	in = calloc(ranks, BLOCK * sizeof(*in));
	if (!out || !in)
		err(1, "calloc");

	message = stop_file ? 0 : measure(ping_pong, seconds) / 2;
	exchange = measure(all_to_all, seconds);
	if (!rank)
		printf("ping-pong %.1f all-to-all %.1f\n", message, exchange);
	return finalize();
}
