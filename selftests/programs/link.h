/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Two verbs programs in lock step over TCP. Any failure ends the program.
 */
#ifndef LINK_H
#define LINK_H

#include <err.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <linux/types.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define ARRAY_SIZE(array)	(sizeof(array) / sizeof(*(array)))
#define MIB			(1024 * 1024UL)
#define ALL_ACCESS		(IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | \
				 IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)
#define QKEY			0x1234
#define GRH_SIZE		40

#define check(condition)	check_at(!!(condition), #condition, __FILE__, __LINE__)
#define check_eq(actual, expected) \
	check_eq_at(actual, expected, #actual, __FILE__, __LINE__)

/* A registered buffer, and the peer's counterpart. */
struct region {
	struct ibv_mr *mr;
	__u8 *data;
	__u64 peer_addr;
	__u32 peer_key;
};

/* Zero is the default of each. */
struct qp_options {
	enum ibv_qp_type type;
	enum ibv_mtu mtu;
	struct ibv_srq *srq;
	__u32 depth;
	__u32 sges;
	__u32 inline_bytes;
	bool impatient;		/* no RNR retry, and one short retry */
};

/* A QP with a CQ of its own. */
struct endpoint {
	struct qp_options options;
	struct ibv_qp *qp;
	struct ibv_cq *cq;
	__u32 peer_qpn;
};

struct test_case {
	const char *name;
	void (*run)(void);
	bool on_request;	/* it is not among "all" */
};

extern struct region buffer;	/* 2 MiB, while cases_run() runs */
extern bool initiator;
extern struct ibv_context *context;
extern struct ibv_device_attr device_attr;
extern struct ibv_comp_channel *channel;
extern struct ibv_pd *pd;
extern struct ibv_ah_attr peer_path;

void check_at(bool good, const char *text, const char *file, int line);
void check_eq_at(__u64 actual, __u64 expected, const char *text, const char *file,
		 int line);
double now(void);

void device_open(const char *name);
void path_open(int gid_index);
void link_open(int gid_index, const char *port, const char *server);
void link_swap(void *data, size_t size);
void link_sync(void);
int cases_run(int argc, char **argv, const struct test_case *cases, size_t count);

void *memory_map(size_t size);
struct region region_open(void *data, size_t size, int access);
void region_close(struct region *region);

struct endpoint endpoint_create(struct qp_options options);
void endpoint_start(struct endpoint *ep, __u32 peer_qpn);
void endpoint_connect(struct endpoint *ep);
struct endpoint endpoint_open(struct qp_options options);
void endpoint_move(struct endpoint *ep, enum ibv_qp_state state);
enum ibv_qp_state endpoint_state(struct endpoint *ep);
void endpoint_close(struct endpoint *ep);

struct ibv_srq *srq_create(__u32 depth, __u32 sges);
void address_to_peer(struct endpoint *ep, struct ibv_send_wr *wr);
struct ibv_sge sge_at(const struct region *region, size_t offset, __u32 length);
struct ibv_send_wr request(enum ibv_wr_opcode opcode, struct ibv_sge *sges, int count,
			   const struct region *region, size_t peer_offset);
void post_send(struct endpoint *ep, struct ibv_send_wr *wr);
void post_recv(struct endpoint *ep, __u64 id, struct ibv_sge *sges, int count);
struct ibv_wc await_any(struct ibv_cq *cq);
struct ibv_wc await(struct endpoint *ep, enum ibv_wc_status status);
void await_nothing(struct endpoint *ep);
bool readable(int fd, int milliseconds);
void await_event(enum ibv_event_type type);

#endif /* LINK_H */
