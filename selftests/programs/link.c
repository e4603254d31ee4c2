// SPDX-License-Identifier: GPL-2.0
#include <netdb.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "link.h"

#define PATIENCE_SECONDS	60
#define FIRST_PSN		0xfffff0	/* so that it wraps */

struct region buffer;
bool initiator;
struct ibv_context *context;
struct ibv_device_attr device_attr;
struct ibv_comp_channel *channel;
struct ibv_pd *pd;
struct ibv_ah_attr peer_path;
static int peer_fd;

void check_at(bool good, const char *text, const char *file, int line)
{
	if (!good)
		err(1, "%s:%d: %s is false; errno", file, line, text);
}

void check_eq_at(__u64 actual, __u64 expected, const char *text, const char *file,
		 int line)
{
	if (actual != expected)
		errx(1, "%s:%d: %s is %#llx, not %#llx", file, line, text, actual, expected);
}

double now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec + time.tv_nsec / 1e9;
}

void device_open(const char *name)
{
	struct ibv_device **device = ibv_get_device_list(NULL);

	check(device);
	while (*device && strcmp(ibv_get_device_name(*device), name))
		device++;
	if (!*device)
		errx(1, "no RDMA device %s", name);
	context = ibv_open_device(*device);
	check(context);
	check(!ibv_query_device(context, &device_attr));
	pd = ibv_alloc_pd(context);
	channel = ibv_create_comp_channel(context);
	check(pd && channel);
}

/* Makes this device its own peer. */
void path_open(int gid_index)
{
	peer_path = (struct ibv_ah_attr){
		.grh = { .sgid_index = gid_index, .hop_limit = 64 }, .is_global = 1, .port_num = 1,
	};
	check(!ibv_query_gid(context, 1, gid_index, &peer_path.grh.dgid));
}

/* With a @server we connect to it, and are the initiator. */
void link_open(int gid_index, const char *port, const char *server)
{
	struct addrinfo *info, hints = {
		.ai_flags = AI_PASSIVE, .ai_family = AF_INET, .ai_socktype = SOCK_STREAM,
	};
	int fd = socket(AF_INET, SOCK_STREAM, 0), on = 1;

	initiator = server;
	check(!getaddrinfo(server, port, &hints, &info));
	if (initiator) {
		check(!connect(fd, info->ai_addr, info->ai_addrlen));
		peer_fd = fd;
	} else {
		setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
		check(!bind(fd, info->ai_addr, info->ai_addrlen) && !listen(fd, 1));
		peer_fd = accept(fd, NULL, NULL);
		close(fd);
	}
	freeaddrinfo(info);
	check(!setsockopt(peer_fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on)));

	path_open(gid_index);
	link_swap(&peer_path.grh.dgid, sizeof(peer_path.grh.dgid));
}

/* Sends @data, and replaces it with the peer's. */
void link_swap(void *data, size_t size)
{
	check_eq(send(peer_fd, data, size, MSG_NOSIGNAL), size);
	if (recv(peer_fd, data, size, MSG_WAITALL) != (ssize_t)size)
		errx(1, "the peer has given up");
}

void link_sync(void)
{
	char byte = 0;

	link_swap(&byte, 1);
}

/* The main() of a program whose cases run at both ends. */
int cases_run(int argc, char **argv, const struct test_case *cases, size_t count)
{
	bool found = false;

	if (argc != 5 && argc != 6)
		errx(2, "usage: %s DEVICE GID-INDEX PORT all|CASE[,CASE...] [SERVER]", argv[0]);
	setlinebuf(stdout);
	device_open(argv[1]);
	link_open(atoi(argv[2]), argv[3], argv[5]);
	buffer = region_open(memory_map(2 * MIB), 2 * MIB, ALL_ACCESS);

	for (size_t i = 0; i < count; i++) {
		if (!strstr(argv[4], cases[i].name) &&
		    (strcmp(argv[4], "all") || cases[i].on_request))
			continue;
		cases[i].run();
		printf("passed %s\n", cases[i].name);
		found = true;
	}
	if (!found)
		errx(2, "no case %s", argv[4]);
	return 0;
}

void *memory_map(size_t size)
{
	void *data = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	check(data != MAP_FAILED);
	return data;
}

struct region region_open(void *data, size_t size, int access)
{
	struct ibv_mr *mr = ibv_reg_mr(pd, data, size, access);
	__u64 peer[2] = { (uintptr_t)data };

	check(mr);
	peer[1] = mr->rkey;
	link_swap(peer, sizeof(peer));
	return (struct region){ mr, data, peer[0], peer[1] };
}

void region_close(struct region *region)
{
	link_sync();
	check(!ibv_dereg_mr(region->mr));
}

struct endpoint endpoint_create(struct qp_options options)
{
	__u32 depth = options.depth ?: 128, sges = options.sges ?: 1;
	struct endpoint ep = { .options = options };
	struct ibv_qp_init_attr init = {
		.srq = options.srq,
		.cap = { depth, depth, sges, sges, options.inline_bytes },
		.qp_type = options.type ?: IBV_QPT_RC,
	};

	ep.cq = ibv_create_cq(context, 2 * depth, NULL, channel, 0);
	check(ep.cq);
	init.send_cq = ep.cq;
	init.recv_cq = ep.cq;
	ep.qp = ibv_create_qp(pd, &init);
	check(ep.qp);
	return ep;
}

/* From RESET to RTS. */
void endpoint_start(struct endpoint *ep, __u32 peer_qpn)
{
	bool rc = ep->qp->qp_type == IBV_QPT_RC, impatient = ep->options.impatient;
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_INIT, .port_num = 1, .qkey = QKEY,
		.qp_access_flags = ALL_ACCESS, .ah_attr = peer_path,
		.path_mtu = ep->options.mtu ?: IBV_MTU_1024,
		.rq_psn = FIRST_PSN, .sq_psn = FIRST_PSN,
		.max_rd_atomic = 4, .max_dest_rd_atomic = 4, .min_rnr_timer = 12,
		.timeout = impatient ? 16 : 19, .retry_cnt = impatient ? 1 : 7,
		.rnr_retry = impatient ? 0 : 7,
	};

	ep->peer_qpn = peer_qpn;
	attr.dest_qp_num = peer_qpn;
	check(!ibv_modify_qp(ep->qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT |
			     (rc ? IBV_QP_ACCESS_FLAGS : IBV_QP_QKEY)));
	attr.qp_state = IBV_QPS_RTR;
	check(!ibv_modify_qp(ep->qp, &attr, IBV_QP_STATE |
			     (rc ? IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
				   IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER : 0)));
	attr.qp_state = IBV_QPS_RTS;
	check(!ibv_modify_qp(ep->qp, &attr, IBV_QP_STATE | IBV_QP_SQ_PSN |
			     (rc ? IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
				   IBV_QP_MAX_QP_RD_ATOMIC : 0)));
}

/* Likewise, with the peer's counterpart. */
void endpoint_connect(struct endpoint *ep)
{
	__u32 qpn = ep->qp->qp_num;

	link_swap(&qpn, sizeof(qpn));
	endpoint_start(ep, qpn);
	link_sync();
}

struct endpoint endpoint_open(struct qp_options options)
{
	struct endpoint ep = endpoint_create(options);

	endpoint_connect(&ep);
	return ep;
}

void endpoint_move(struct endpoint *ep, enum ibv_qp_state state)
{
	struct ibv_qp_attr attr = { .qp_state = state, .en_sqd_async_notify = 1 };

	check(!ibv_modify_qp(ep->qp, &attr, IBV_QP_STATE |
			     (state == IBV_QPS_SQD ? IBV_QP_EN_SQD_ASYNC_NOTIFY : 0)));
}

enum ibv_qp_state endpoint_state(struct endpoint *ep)
{
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	check(!ibv_query_qp(ep->qp, &attr, IBV_QP_STATE, &init));
	return attr.qp_state;
}

void endpoint_close(struct endpoint *ep)
{
	link_sync();
	check(!ibv_destroy_qp(ep->qp));
	check(!ibv_destroy_cq(ep->cq));
}

struct ibv_srq *srq_create(__u32 depth, __u32 sges)
{
	struct ibv_srq_init_attr init = { .attr = { .max_wr = depth, .max_sge = sges } };
	struct ibv_srq *srq = ibv_create_srq(pd, &init);

	check(srq);
	return srq;
}

/* Addresses a request, if its QP is for datagrams. */
void address_to_peer(struct endpoint *ep, struct ibv_send_wr *wr)
{
	static struct ibv_ah *ah;

	if (ep->qp->qp_type != IBV_QPT_UD)
		return;
	ah = ah ?: ibv_create_ah(pd, &peer_path);
	check(ah);
	wr->wr.ud.ah = ah;
	wr->wr.ud.remote_qpn = ep->peer_qpn;
	wr->wr.ud.remote_qkey = QKEY;
}

struct ibv_sge sge_at(const struct region *region, size_t offset, __u32 length)
{
	return (struct ibv_sge){ (uintptr_t)region->data + offset, length, region->mr->lkey };
}

/* A signaled request, whose remote side, if any, is in the peer's @region. */
struct ibv_send_wr request(enum ibv_wr_opcode opcode, struct ibv_sge *sges, int count,
			   const struct region *region, size_t peer_offset)
{
	struct ibv_send_wr wr = {
		.sg_list = sges, .num_sge = count, .opcode = opcode,
		.send_flags = IBV_SEND_SIGNALED,
	};

	if (opcode == IBV_WR_ATOMIC_CMP_AND_SWP || opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
		wr.wr.atomic.remote_addr = region->peer_addr + peer_offset;
		wr.wr.atomic.rkey = region->peer_key;
	} else {
		wr.wr.rdma.remote_addr = region->peer_addr + peer_offset;
		wr.wr.rdma.rkey = region->peer_key;
	}
	return wr;
}

void post_send(struct endpoint *ep, struct ibv_send_wr *wr)
{
	check_eq(ibv_post_send(ep->qp, wr, &wr), 0);
}

void post_recv(struct endpoint *ep, __u64 id, struct ibv_sge *sges, int count)
{
	struct ibv_recv_wr *bad, wr = { .wr_id = id, .sg_list = sges, .num_sge = count };

	check_eq(ep->options.srq ? ibv_post_srq_recv(ep->options.srq, &wr, &bad) :
				   ibv_post_recv(ep->qp, &wr, &bad), 0);
}

struct ibv_wc await_any(struct ibv_cq *cq)
{
	double deadline = now() + PATIENCE_SECONDS;
	struct ibv_wc wc;
	int count;

	while (!(count = ibv_poll_cq(cq, 1, &wc)))
		check(now() < deadline);
	check_eq(count, 1);
	return wc;
}

struct ibv_wc await(struct endpoint *ep, enum ibv_wc_status status)
{
	struct ibv_wc wc = await_any(ep->cq);

	if (wc.status != status)
		errx(1, "request %lu ended with \"%s\", not \"%s\"", wc.wr_id,
		     ibv_wc_status_str(wc.status), ibv_wc_status_str(status));
	check_eq(wc.qp_num, ep->qp->qp_num);
	return wc;
}

void await_nothing(struct endpoint *ep)
{
	struct ibv_wc wc;

	usleep(100000);
	check_eq(ibv_poll_cq(ep->cq, 1, &wc), 0);
}

bool readable(int fd, int milliseconds)
{
	struct pollfd entry = { .fd = fd, .events = POLLIN };

	return poll(&entry, 1, milliseconds) == 1;
}

/* Passes over events of other types. */
void await_event(enum ibv_event_type type)
{
	struct ibv_async_event event;

	do {
		if (!readable(context->async_fd, PATIENCE_SECONDS * 1000))
			errx(1, "no \"%s\" event", ibv_event_type_str(type));
		check(!ibv_get_async_event(context, &event));
		ibv_ack_async_event(&event);
	} while (event.event_type != type);
}
