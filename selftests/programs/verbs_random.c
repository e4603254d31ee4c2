// SPDX-License-Identifier: GPL-2.0
/*
 * A random verbs program on one device, which prints all that it can observe: return values,
 * completions, events and a checksum of its memory. A seed gives the same output on every
 * correct device, so two outputs can be compared.
 *
 * Each step therefore waits for its own completions, its requests use separate parts of the
 * memory, and a request that must fail is the first of its list.
 *
 * usage: verbs_random DEVICE GID-INDEX SEED STEPS
 */
#include "link.h"

#define DEPTH		16
#define SGES		3
#define BATCH		6
#define SLOT		8192
/* Each request of a list has a slot for its own side, for the peer's, and for a receive. */
enum { LOCAL, REMOTE, RECEIVE, PARTS };
#define MEMORY_SIZE	(BATCH * PARTS * SLOT)

/* QP 0 sends, and QP 1 receives. */
struct pair {
	struct endpoint ends[2];
	struct ibv_srq *srq;
	bool is_ud;
};

enum fault {
	NO_FAULT,
	BAD_LKEY,
	LONG_SOURCE,
	BAD_RKEY,
	LONG_TARGET,
	NO_RIGHT,
	SHORT_RECEIVE,
	BAD_RECEIVE_KEY,
	NUM_FAULTS,
};

static struct pair pairs[6];
static struct region memory;
static struct ibv_mr *read_only;
static __u64 next_id;

static __u32 below(__u32 limit)
{
	return random() % limit;
}

static size_t slot(int index, int part)
{
	return (index * PARTS + part) * SLOT;
}

static void scramble(size_t offset, size_t length)
{
	__u64 value = random();

	for (size_t i = 0; i < length; i += sizeof(value), value = value * 6364136223846793005 + 1)
		memcpy(memory.data + offset + i, &value, sizeof(value));
}

static void print_memory(void)
{
	__u64 sum = 0;

	for (size_t i = 0; i < MEMORY_SIZE / sizeof(sum); i++)
		sum = sum * 1099511628211 + ((__u64 *)memory.data)[i];
	printf("memory %016llx\n", sum);
}

/* The verbs define the GRH flag only for UD, and Soft-RoCE sets it for RC too. */
static void print_completion(struct endpoint *ep)
{
	int flags = IBV_WC_WITH_IMM | (ep->qp->qp_type == IBV_QPT_UD ? IBV_WC_GRH : 0);
	struct ibv_wc wc = await_any(ep->cq);

	check_eq(wc.qp_num, ep->qp->qp_num);
	printf("  %lu: %s", wc.wr_id, ibv_wc_status_str(wc.status));
	if (!wc.status)
		printf(", opcode %d", wc.opcode);
	if (!wc.status && (wc.opcode & IBV_WC_RECV))
		printf(", %u bytes, flags %#x, immediate %#x", wc.byte_len,
		       wc.wc_flags & flags,
		       wc.wc_flags & IBV_WC_WITH_IMM ? wc.imm_data : 0);
	if (!wc.status && (wc.opcode & IBV_WC_RECV) && ep->qp->qp_type == IBV_QPT_UD)
		check_eq(wc.src_qp, ep->peer_qpn);
	printf("\n");
}

static void pair_start(struct pair *pair)
{
	for (int i = 0; i < 2; i++)
		endpoint_start(&pair->ends[i], pair->ends[!i].qp->qp_num);
}

static void pair_open(struct pair *pair)
{
	struct qp_options options = {
		.depth = DEPTH, .sges = SGES, .mtu = IBV_MTU_256 + below(3),
	};

	pair->is_ud = !below(3);
	pair->srq = below(3) ? NULL : srq_create(DEPTH, SGES);
	printf("open %s%s\n", pair->is_ud ? "UD" : "RC", pair->srq ? " with an SRQ" : "");
	options.type = pair->is_ud ? IBV_QPT_UD : IBV_QPT_RC;
	pair->ends[0] = endpoint_create(options);
	options.srq = pair->srq;
	pair->ends[1] = endpoint_create(options);
	pair_start(pair);
}

static void pair_close(struct pair *pair)
{
	for (int i = 0; i < 2; i++) {
		printf("destroy a busy CQ: %d\n", ibv_destroy_cq(pair->ends[i].cq));
		check(!ibv_destroy_qp(pair->ends[i].qp) && !ibv_destroy_cq(pair->ends[i].cq));
	}
	check(!pair->srq || !ibv_destroy_srq(pair->srq));
}

/* Either way the pair ends up connected, with no request. */
static void pair_renew(struct pair *pair)
{
	if (below(2)) {
		pair_close(pair);
		pair_open(pair);
		return;
	}
	printf("reset\n");
	for (int i = 0; i < 2; i++)
		endpoint_move(&pair->ends[i], IBV_QPS_RESET);
	pair_start(pair);
}

/* Cuts @length bytes of a slot into SGEs with gaps between them. Returns their number. */
static int scatter(struct ibv_sge *sges, int most, size_t offset, __u32 length)
{
	int count = length ? 1 + below(most) : 0;

	for (int i = 0; i < count; i++) {
		offset += below(100);
		sges[i] = sge_at(&memory, offset, i == count - 1 ? length : below(length));
		offset += sges[i].length;
		length -= sges[i].length;
	}
	return count;
}

/* What lies beyond the @length bytes that will arrive is often invalid. */
static void post_receive(struct pair *pair, int index, __u32 length)
{
	struct ibv_sge sges[SGES];
	int count = 0;

	/* A datagram's header differs from host to host, so it gets an SGE that is wiped. */
	if (pair->is_ud)
		sges[count++] = sge_at(&memory, slot(index, RECEIVE), GRH_SIZE);
	count += scatter(sges + count, SGES - count, slot(index, RECEIVE) + GRH_SIZE, length);
	if (count && below(2))
		sges[count - 1].length += below(2) ? below(100) : MEMORY_SIZE;
	if (count < SGES && below(2))
		sges[count++] = (struct ibv_sge){ below(100), 1 + below(100),
						  below(2) * 0x7777777 };
	post_recv(&pair->ends[1], next_id++, sges, count);
}

static bool is_atomic(enum ibv_wr_opcode opcode)
{
	return opcode == IBV_WR_ATOMIC_CMP_AND_SWP || opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
}

/* Fills in a request that succeeds, and posts its receive. Returns whether it has one. */
static bool build(struct pair *pair, int index, struct ibv_send_wr *wr, struct ibv_sge *sges)
{
	enum ibv_wr_opcode opcode = pair->is_ud ? IBV_WR_SEND + below(2) : below(7);
	__u32 length = below(8) ? below(pair->is_ud || below(2) ? 1025 : 7000) : 0;
	bool is_send = opcode == IBV_WR_SEND || opcode == IBV_WR_SEND_WITH_IMM;
	size_t target = slot(index, REMOTE) + 8 * below(100);
	int count = 1;

	if (is_atomic(opcode))
		sges[0] = sge_at(&memory, slot(index, LOCAL) + 8 * below(100), 8);
	else
		count = scatter(sges, SGES, slot(index, LOCAL), length);
	*wr = request(opcode, sges, count, &memory, target);
	wr->wr_id = next_id++;
	wr->imm_data = random();
	wr->send_flags = below(2) * IBV_SEND_SIGNALED |
			 (!pair->is_ud && !below(4)) * IBV_SEND_FENCE;
	if (is_atomic(opcode)) {
		wr->wr.atomic.compare_add = below(2) ? *(__u64 *)(memory.data + target) : below(99);
		wr->wr.atomic.swap = random();
	}
	address_to_peer(&pair->ends[0], wr);
	printf("  post %lu: opcode %d, %d SGEs\n", wr->wr_id, opcode, count);
	if (!is_send && opcode != IBV_WR_RDMA_WRITE_WITH_IMM)
		return false;
	post_receive(pair, index, is_send ? length : 0);
	return true;
}

static void step_traffic(struct pair *pair)
{
	int count = 1 + below(BATCH), sends = 0, receives = 0;
	struct ibv_sge sges[BATCH][SGES];
	struct ibv_send_wr wrs[BATCH];
	bool limited, listed = below(2);

	for (int i = 0; i < count; i++)
		receives += build(pair, i, &wrs[i], sges[i]);
	limited = pair->srq && receives && below(2);
	if (limited)
		printf("  limit: %d\n", ibv_modify_srq(pair->srq, &(struct ibv_srq_attr){
			.srq_limit = 1 + below(receives) }, IBV_SRQ_LIMIT));
	wrs[count - 1].send_flags |= IBV_SEND_SIGNALED;
	for (int i = 0; i < count; i++) {
		sends += !!(wrs[i].send_flags & IBV_SEND_SIGNALED);
		wrs[i].next = listed && i < count - 1 ? &wrs[i + 1] : NULL;
	}
	for (int i = 0; i < (listed ? 1 : count); i++)
		post_send(&pair->ends[0], &wrs[i]);

	while (sends--)
		print_completion(&pair->ends[0]);
	while (receives--)
		print_completion(&pair->ends[1]);
	if (limited)
		await_event(IBV_EVENT_SRQ_LIMIT_REACHED);
	for (int i = 0; i < count; i++)
		memset(memory.data + slot(i, RECEIVE), 0, GRH_SIZE);
}

/* A request of an RC QP fails, and the one behind it is flushed. */
static void step_fault(struct pair *pair)
{
	enum fault fault = 1 + below(NUM_FAULTS - 1);
	struct ibv_sge sge = sge_at(&memory, 0, 64), sink = sge_at(&memory, slot(0, RECEIVE), 64);
	enum ibv_wr_opcode opcode = fault >= SHORT_RECEIVE ? IBV_WR_SEND :
				    fault >= NO_RIGHT || fault <= LONG_SOURCE || below(2) ?
				    IBV_WR_RDMA_WRITE : IBV_WR_RDMA_READ;
	struct ibv_send_wr wr = request(opcode, &sge, 1, &memory, slot(0, REMOTE));
	struct ibv_send_wr behind = request(IBV_WR_RDMA_WRITE, NULL, 0, &memory, 0);

	printf("  fault %d, opcode %d\n", fault, opcode);
	switch (fault) {
	case BAD_LKEY:
		sge.lkey ^= 1;
		break;
	case LONG_SOURCE:
		sge.addr += MEMORY_SIZE - 63;
		break;
	case BAD_RKEY:
		wr.wr.rdma.rkey ^= 1;
		break;
	case LONG_TARGET:
		wr.wr.rdma.remote_addr = memory.peer_addr + MEMORY_SIZE - 63;
		break;
	case NO_RIGHT:
		wr.wr.rdma.rkey = read_only->rkey;
		break;
	case SHORT_RECEIVE:
		sink.length = below(64);
		break;
	default:
		sink.lkey = below(2) ? read_only->lkey : sink.lkey ^ 1;
	}
	if (opcode == IBV_WR_SEND)
		post_recv(&pair->ends[1], next_id++, &sink, 1);
	wr.wr_id = next_id++;
	wr.next = &behind;
	behind.wr_id = next_id++;
	post_send(&pair->ends[0], &wr);
	/* Soft-RoCE reports a bad local key as a flush. verbs_check tests the right status. */
	if (fault <= LONG_SOURCE)
		printf("  failed: %d\n", await_any(pair->ends[0].cq).status != IBV_WC_SUCCESS);
	else
		print_completion(&pair->ends[0]);
	print_completion(&pair->ends[0]);
	if (opcode == IBV_WR_SEND) {
		print_completion(&pair->ends[1]);
		/* A failed receive may hold any part of the message. */
		scramble(slot(0, RECEIVE), 64);
	}
	printf("  state %d\n", endpoint_state(&pair->ends[0]));
	pair_renew(pair);
}

/* Receives are flushed in order. Soft-RoCE may never flush one that is posted in ERR. */
static void step_flush(struct pair *pair)
{
	int count = below(BATCH);

	for (int i = 0; i < count; i++)
		post_receive(pair, i, below(100));
	endpoint_move(&pair->ends[1], IBV_QPS_ERR);
	for (int i = 0; i < count; i++)
		print_completion(&pair->ends[1]);
	pair_renew(pair);
}

static void step_refusal(struct pair *pair)
{
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_INIT + below(2) };
	struct endpoint *ep = &pair->ends[below(2)];

	printf("  to state %d: %d\n", attr.qp_state, ibv_modify_qp(ep->qp, &attr, IBV_QP_STATE));
	printf("  state %d\n", endpoint_state(ep));
	printf("  free a busy PD: %d\n", ibv_dealloc_pd(pd));
}

static void memory_register(void)
{
	check(!memory.mr || !ibv_dereg_mr(memory.mr));
	memory.mr = ibv_reg_mr(pd, memory.data, MEMORY_SIZE, ALL_ACCESS);
	check(memory.mr);
	memory.peer_addr = (uintptr_t)memory.data;
	memory.peer_key = memory.mr->rkey;
}

int main(int argc, char **argv)
{
	if (argc != 5)
		errx(2, "usage: verbs_random DEVICE GID-INDEX SEED STEPS");
	device_open(argv[1]);
	path_open(atoi(argv[2]));
	srandom(atoi(argv[3]));
	memory.data = (__u8 *)memory_map(MEMORY_SIZE + 4096) + 8 * below(512);
	scramble(0, MEMORY_SIZE);
	memory_register();
	read_only = ibv_reg_mr(pd, memory.data, MEMORY_SIZE, IBV_ACCESS_REMOTE_READ);
	check(read_only);
	for (size_t i = 0; i < ARRAY_SIZE(pairs); i++)
		pair_open(&pairs[i]);

	for (int step = 0; step < atoi(argv[4]); step++) {
		struct pair *pair = &pairs[below(ARRAY_SIZE(pairs))];
		int choice = below(100);

		printf("step %d on pair %td\n", step, pair - pairs);
		if (choice < 10 && !pair->is_ud)
			step_fault(pair);
		else if (choice >= 10 && choice < 14 && !pair->srq)
			step_flush(pair);
		else if (choice >= 14 && choice < 17)
			step_refusal(pair);
		else if (choice >= 17 && choice < 20)
			memory_register();
		else if (choice >= 20 && choice < 22)
			pair_renew(pair);
		else
			step_traffic(pair);
		print_memory();
	}
	for (size_t i = 0; i < ARRAY_SIZE(pairs); i++)
		for (int end = 0; end < 2; end++)
			check_eq(ibv_poll_cq(pairs[i].ends[end].cq, 1, &(struct ibv_wc){}), 0);
	printf("finished\n");
	return 0;
}
