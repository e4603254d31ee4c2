// SPDX-License-Identifier: GPL-2.0
/*
 * Checks the verbs contract between two devices, down to each payload byte and
 * the bytes around it. The client initiates and the server is the target. Each
 * prints "passed NAME" for a case, or exits with the reason.
 *
 * usage: verbs_check DEVICE GID-INDEX PORT all|CASE[,CASE...] [SERVER]
 */
#include <sys/mman.h>
#include <unistd.h>

#include "link.h"

#define GUARD		0xee
#define MARGIN		64
#define IMMEDIATE	0x11223344
#define MAX_SGES	32
#define VMWARE		0x15ad

static const enum ibv_wr_opcode data_opcodes[] = {
	IBV_WR_SEND, IBV_WR_SEND_WITH_IMM, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_WRITE_WITH_IMM,
	IBV_WR_RDMA_READ,
};

static __u32 seed;

static __u8 pattern(size_t position)
{
	return ((position + seed) * 2654435761U >> 13) % GUARD;
}

/* Writes the message's bytes from @position on, or with @blank none, between guards. */
static void fill(__u8 *data, size_t length, size_t position, bool blank)
{
	memset(data - MARGIN, GUARD, length + 2 * MARGIN);
	for (size_t i = 0; i < length && !blank; i++)
		data[i] = pattern(position + i);
}

static void verify(const __u8 *data, size_t length, size_t position, bool blank)
{
	for (ssize_t i = -MARGIN; i < (ssize_t)length + MARGIN; i++) {
		bool inside = i >= 0 && i < (ssize_t)length && !blank;

		if (data[i] != (inside ? pattern(position + i) : GUARD))
			errx(1, "byte %zd of %zu is wrong: %#x", i, length, data[i]);
	}
}

/* One message of @pieces parts of @size bytes. The target's RDMA side is one part. */
static void transfer(struct endpoint *ep, struct region *region, enum ibv_wr_opcode opcode,
		     size_t offset, int pieces, __u32 size)
{
	bool send = opcode == IBV_WR_SEND || opcode == IBV_WR_SEND_WITH_IMM;
	bool imm = opcode == IBV_WR_SEND_WITH_IMM || opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
	bool sink = initiator == (opcode == IBV_WR_RDMA_READ);
	__u32 total = pieces * size;
	struct ibv_sge sges[MAX_SGES];
	struct ibv_send_wr wr;
	struct ibv_wc wc;

	seed++;
	if (!initiator && !send) {
		pieces = 1;
		size = total;
	}
	for (int i = 0; i < pieces; i++) {
		sges[i] = sge_at(region, offset + i * (size + 2 * MARGIN), size);
		fill((__u8 *)sges[i].addr, size, i * size, sink);
	}
	if (!initiator && (send || imm))
		post_recv(ep, seed, sges, send ? pieces : 0);
	link_sync();

	if (initiator) {
		wr = request(opcode, sges, pieces, region, offset);
		wr.wr_id = seed;
		wr.imm_data = IMMEDIATE;
		post_send(ep, &wr);
		wc = await(ep, IBV_WC_SUCCESS);
		check_eq(wc.wr_id, seed);
		check_eq(wc.opcode, send ? IBV_WC_SEND :
				    sink ? IBV_WC_RDMA_READ : IBV_WC_RDMA_WRITE);
		check(!sink || wc.byte_len == total);
	}
	link_sync();
	if (!initiator && (send || imm)) {
		wc = await(ep, IBV_WC_SUCCESS);
		check_eq(wc.wr_id, seed);
		check_eq(wc.opcode, send ? IBV_WC_RECV : IBV_WC_RECV_RDMA_WITH_IMM);
		check_eq(wc.byte_len, total);
		check_eq(wc.wc_flags & IBV_WC_WITH_IMM, imm ? IBV_WC_WITH_IMM : 0);
		check(!imm || wc.imm_data == IMMEDIATE);
	}
	for (int i = 0; i < pieces; i++)
		verify((__u8 *)sges[i].addr, size, i * size, false);
}

static void transfer_each(struct endpoint *ep, struct region *region, size_t offset,
			  int pieces, __u32 size)
{
	for (size_t i = 0; i < ARRAY_SIZE(data_opcodes); i++)
		transfer(ep, region, data_opcodes[i], offset, pieces, size);
}

static void payload(void)
{
	static const __u32 sizes[] = { 0, 1, 63, 1024, 1025, 4096, 8193, 65537, MIB + 3 };
	struct endpoint ep = endpoint_open((struct qp_options){});

	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++)
		transfer_each(&ep, &buffer, 4095 - i * 333, 1, sizes[i]);
	endpoint_close(&ep);
}

static void sges(void)
{
	int ours = device_attr.max_sge < MAX_SGES ? device_attr.max_sge : MAX_SGES, most = ours;
	struct endpoint ep;

	link_swap(&most, sizeof(most));
	most = most < ours ? most : ours;
	ep = endpoint_open((struct qp_options){ .sges = most });
	for (int count = 0; count < most; count = 2 * count + 1)
		transfer_each(&ep, &buffer, MARGIN, count, 301);
	transfer_each(&ep, &buffer, MARGIN, most, 301);
	endpoint_close(&ep);
}

static void mtus(void)
{
	for (enum ibv_mtu mtu = IBV_MTU_256; mtu <= IBV_MTU_4096; mtu++) {
		struct endpoint ep = endpoint_open((struct qp_options){ .mtu = mtu });

		transfer_each(&ep, &buffer, MARGIN, 1, 9001);
		endpoint_close(&ep);
	}
}

/* Moves the first and last bytes of an MR that has exactly this place and size. */
static void exact_region(struct endpoint *ep, size_t offset, size_t size)
{
	size_t mapped = 4096 + offset + size + MARGIN, part = size < 5000 ? size : 5000;
	__u8 *memory = memory_map(mapped);
	struct region region = region_open(memory + 4096 + offset, size, ALL_ACCESS);

	transfer_each(ep, &region, 0, 1, part);
	transfer_each(ep, &region, size - part, 1, part);
	region_close(&region);
	munmap(memory, mapped);
}

static void regions(void)
{
	struct endpoint ep = endpoint_open((struct qp_options){});

	exact_region(&ep, 4095, 1);
	exact_region(&ep, 4095, 2);
	exact_region(&ep, 0, 4096);
	exact_region(&ep, 1, 4096);
	exact_region(&ep, 2049, 5 * MIB + 1);
	endpoint_close(&ep);
}

static void gigabyte(void)
{
	struct endpoint ep = endpoint_open((struct qp_options){});

	exact_region(&ep, 0, 1024 * MIB);
	endpoint_close(&ep);
}

static void atomic(struct endpoint *ep, enum ibv_wr_opcode opcode, __u64 operand,
		   __u64 swap, __u64 before, __u64 after)
{
	struct ibv_sge sge = sge_at(&buffer, 4088, 8);
	struct ibv_send_wr wr = request(opcode, &sge, 1, &buffer, 4088);
	__u64 *word = (__u64 *)sge.addr;

	*word = initiator ? 0 : before;
	link_sync();
	if (initiator) {
		wr.wr.atomic.compare_add = operand;
		wr.wr.atomic.swap = swap;
		post_send(ep, &wr);
		check_eq(await(ep, IBV_WC_SUCCESS).opcode, opcode == IBV_WR_ATOMIC_CMP_AND_SWP ?
			 IBV_WC_COMP_SWAP : IBV_WC_FETCH_ADD);
	}
	link_sync();
	check_eq(*word, initiator ? before : after);
}

static void atomics(void)
{
	const __u64 a = 0x0102030405060708, b = 0x70605040f0f0f0ff;
	struct endpoint ep = endpoint_open((struct qp_options){});

	atomic(&ep, IBV_WR_ATOMIC_FETCH_AND_ADD, b, 0, a, a + b);
	atomic(&ep, IBV_WR_ATOMIC_CMP_AND_SWP, a, b, a, b);
	atomic(&ep, IBV_WR_ATOMIC_CMP_AND_SWP, a + 1, b, a, a);
	endpoint_close(&ep);
}

/* Lists of writes, of which only the last is signaled, for many turns of the ring. */
static void lists(void)
{
	enum { LENGTH = 50, LISTS = 12, PIECE = 7 };
	struct endpoint ep = endpoint_open((struct qp_options){ .depth = 64 });
	struct ibv_send_wr wrs[LENGTH];
	struct ibv_sge sges[LENGTH];

	fill(buffer.data + MARGIN, LISTS * LENGTH * PIECE, 0, !initiator);
	link_sync();
	for (int n = 0; initiator && n < LISTS * LENGTH; n++) {
		int i = n % LENGTH;

		sges[i] = sge_at(&buffer, MARGIN + n * PIECE, PIECE);
		wrs[i] = request(IBV_WR_RDMA_WRITE, &sges[i], 1, &buffer, MARGIN + n * PIECE);
		wrs[i].wr_id = n;
		if (i < LENGTH - 1) {
			wrs[i].send_flags = 0;
			wrs[i].next = &wrs[i + 1];
		} else {
			post_send(&ep, wrs);
			check_eq(await(&ep, IBV_WC_SUCCESS).wr_id, n);
		}
	}
	await_nothing(&ep);
	link_sync();
	verify(buffer.data + MARGIN, LISTS * LENGTH * PIECE, 0, false);
	endpoint_close(&ep);
}

/* A fenced write must carry what the read before it fetched. */
static void fence(void)
{
	struct endpoint ep = endpoint_open((struct qp_options){});
	struct ibv_sge sge = sge_at(&buffer, MARGIN, 100000);
	struct ibv_send_wr fetch = request(IBV_WR_RDMA_READ, &sge, 1, &buffer, MARGIN);
	struct ibv_send_wr store = request(IBV_WR_RDMA_WRITE, &sge, 1, &buffer, MIB);

	fill(buffer.data + MARGIN, sge.length, 0, initiator);
	fill(buffer.data + MIB, sge.length, 0, true);
	link_sync();
	if (initiator) {
		fetch.send_flags = 0;
		fetch.next = &store;
		store.send_flags |= IBV_SEND_FENCE;
		post_send(&ep, &fetch);
		await(&ep, IBV_WC_SUCCESS);
	}
	link_sync();
	verify(buffer.data + MIB, sge.length, 0, initiator);
	endpoint_close(&ep);
}

/* @wr fails, though unsignaled; the one behind it is flushed; no byte moves. */
static void refused(struct ibv_send_wr wr, enum ibv_wc_status status)
{
	bool impatient = status == IBV_WC_RNR_RETRY_EXC_ERR || status == IBV_WC_RETRY_EXC_ERR;
	struct endpoint ep = endpoint_open((struct qp_options){ .impatient = impatient });
	struct ibv_sge sge = sge_at(&buffer, MARGIN, 10);
	struct ibv_send_wr next = request(IBV_WR_RDMA_WRITE, &sge, 1, &buffer, MARGIN);

	fill(buffer.data + MARGIN, 200, 0, !initiator);
	if (!initiator && status == IBV_WC_RETRY_EXC_ERR)
		endpoint_move(&ep, IBV_QPS_RESET);
	link_sync();
	if (initiator) {
		wr.wr_id = 1;
		wr.send_flags = 0;
		wr.next = &next;
		next.wr_id = 2;
		post_send(&ep, &wr);
		check_eq(await(&ep, status).wr_id, 1);
		check_eq(await(&ep, IBV_WC_WR_FLUSH_ERR).wr_id, 2);
		check_eq(endpoint_state(&ep), IBV_QPS_ERR);
	}
	link_sync();
	verify(buffer.data + MARGIN, 200, 0, !initiator);
	endpoint_close(&ep);
}

static void errors(void)
{
	struct region window = region_open(buffer.data + MARGIN, 100, ALL_ACCESS);
	struct region local = region_open(buffer.data + MARGIN, 100, IBV_ACCESS_LOCAL_WRITE);
	struct ibv_sge sge = sge_at(&buffer, MARGIN, 100), word = sge_at(&buffer, MARGIN, 8);
	struct ibv_sge beyond = sge_at(&window, 1, 100);
	bool ours = device_attr.vendor_id == VMWARE, theirs = ours;
	struct region wrong = window;

	link_swap(&theirs, sizeof(theirs));
	wrong.peer_key ^= 1;
	refused(request(IBV_WR_RDMA_WRITE, &sge, 1, &wrong, 0), IBV_WC_REM_ACCESS_ERR);
	refused(request(IBV_WR_RDMA_WRITE, &sge, 1, &window, 1), IBV_WC_REM_ACCESS_ERR);
	refused(request(IBV_WR_RDMA_WRITE, &sge, 1, &local, 0), IBV_WC_REM_ACCESS_ERR);
	refused(request(IBV_WR_RDMA_READ, &sge, 1, &local, 0), IBV_WC_REM_ACCESS_ERR);
	refused(request(IBV_WR_ATOMIC_FETCH_AND_ADD, &word, 1, &local, 0), IBV_WC_REM_ACCESS_ERR);
	/* Soft-RoCE itself reports this one as flushed. */
	if (initiator ? ours : theirs)
		refused(request(IBV_WR_RDMA_WRITE, &beyond, 1, &window, 0), IBV_WC_LOC_PROT_ERR);
	refused(request(IBV_WR_SEND, &sge, 1, &window, 0), IBV_WC_RNR_RETRY_EXC_ERR);
	refused(request(IBV_WR_SEND, &sge, 1, &window, 0), IBV_WC_RETRY_EXC_ERR);
	region_close(&local);
	region_close(&window);
}

/* ERR flushes in order, also what comes later. After RESET the QP is as new. */
static void states(void)
{
	struct endpoint ep = endpoint_open((struct qp_options){ .depth = 8 });
	struct ibv_sge sge = sge_at(&buffer, MARGIN, 10);
	struct ibv_send_wr wr = request(IBV_WR_SEND, &sge, 1, &buffer, 0);
	int posted = 0;

	check_eq(endpoint_state(&ep), IBV_QPS_RTS);
	while (posted < 5)
		post_recv(&ep, posted++, &sge, 1);
	endpoint_move(&ep, IBV_QPS_ERR);
	/* Soft-RoCE's library does not tell its driver of a new receive. */
	if (device_attr.vendor_id == VMWARE)
		post_recv(&ep, posted++, &sge, 1);
	for (int i = 0; i < posted; i++)
		check_eq(await(&ep, IBV_WC_WR_FLUSH_ERR).wr_id, i);
	wr.wr_id = 9;
	post_send(&ep, &wr);
	check_eq(await(&ep, IBV_WC_WR_FLUSH_ERR).wr_id, 9);

	for (int round = 0; round < 2; round++) {
		endpoint_move(&ep, IBV_QPS_RESET);
		check_eq(endpoint_state(&ep), IBV_QPS_RESET);
		endpoint_connect(&ep);
		transfer_each(&ep, &buffer, MARGIN, 1, 100);
		link_sync();
	}
	endpoint_close(&ep);
}

/* In SQD a send waits for the return to RTS. */
static void drain(void)
{
	struct endpoint ep = endpoint_open((struct qp_options){});
	struct ibv_sge sge = sge_at(&buffer, MARGIN, 10);
	struct ibv_send_wr wr = request(IBV_WR_RDMA_WRITE, &sge, 1, &buffer, MARGIN);

	if (initiator) {
		endpoint_move(&ep, IBV_QPS_SQD);
		await_event(IBV_EVENT_SQ_DRAINED);
		check_eq(endpoint_state(&ep), IBV_QPS_SQD);
		post_send(&ep, &wr);
		await_nothing(&ep);
		endpoint_move(&ep, IBV_QPS_RTS);
		/* Soft-RoCE looks at its queue again only on a post. */
		post_send(&ep, &wr);
		await(&ep, IBV_WC_SUCCESS);
		await(&ep, IBV_WC_SUCCESS);
	}
	endpoint_close(&ep);
}

/* Both kinds of arm, on a context that is busy and on one that has gone idle. */
static void events(void)
{
	struct endpoint ep = endpoint_open((struct qp_options){});
	struct ibv_sge sge = sge_at(&buffer, MARGIN, 10);
	struct ibv_send_wr wr = request(IBV_WR_SEND, &sge, 1, &buffer, 0);
	struct ibv_cq *cq;
	struct ibv_wc wc;
	void *unused;

	wr.send_flags |= IBV_SEND_SOLICITED;
	for (int round = 0; round < 60; round++) {
		if (!initiator)
			post_recv(&ep, round, &sge, 1);
		check(!ibv_req_notify_cq(ep.cq, !initiator && round % 2));
		check_eq(ibv_poll_cq(ep.cq, 1, &wc), 0);
		if (round % 15 == 14)
			usleep(60000);
		link_sync();
		if (initiator)
			post_send(&ep, &wr);
		for (;;) {
			check(readable(channel->fd, 30000));
			check(!ibv_get_cq_event(channel, &cq, &unused) && cq == ep.cq);
			ibv_ack_cq_events(cq, 1);
			check(!ibv_req_notify_cq(ep.cq, 0));
			if (ibv_poll_cq(ep.cq, 1, &wc))
				break;
		}
		check_eq(wc.status, IBV_WC_SUCCESS);
	}
	endpoint_close(&ep);
}

static void shared_receives(void)
{
	struct ibv_srq_init_attr init = { .attr = { .max_wr = 16, .max_sge = 2 } };
	struct ibv_srq *srq = ibv_create_srq(pd, &init);
	struct ibv_sge sge = sge_at(&buffer, MARGIN, 10);
	struct ibv_send_wr wr = request(IBV_WR_SEND, &sge, 1, &buffer, 0);
	struct ibv_srq_attr attr = { .srq_limit = 3 };
	struct endpoint eps[2];

	check(srq);
	for (int i = 0; i < 2; i++)
		eps[i] = endpoint_open((struct qp_options){ .srq = srq, .sges = 2 });
	for (int i = 0; i < 14; i++)
		transfer_each(&eps[i % 2], &buffer, MARGIN, 2, 700);

	for (int i = 0; !initiator && i < 4; i++)
		post_recv(&eps[0], i, &sge, 1);
	check(initiator || !ibv_modify_srq(srq, &attr, IBV_SRQ_LIMIT));
	check(initiator || (!ibv_query_srq(srq, &attr) && attr.srq_limit == 3));
	link_sync();
	for (int i = 0; i < 2; i++) {
		if (initiator)
			post_send(&eps[i], &wr);
		await(&eps[i], IBV_WC_SUCCESS);
	}
	if (!initiator)
		await_event(IBV_EVENT_SRQ_LIMIT_REACHED);
	for (int i = 0; i < 2; i++)
		endpoint_close(&eps[i]);
	check(!ibv_destroy_srq(srq));
}

static void datagram(struct endpoint *ep, struct ibv_ah *ah, __u32 size, bool imm)
{
	struct ibv_sge parts[] = { sge_at(&buffer, MIB, GRH_SIZE), sge_at(&buffer, MARGIN, size) };
	struct ibv_send_wr wr = request(imm ? IBV_WR_SEND_WITH_IMM : IBV_WR_SEND, &parts[1], 1,
					&buffer, 0);
	struct ibv_wc wc;

	seed++;
	fill(buffer.data + MARGIN, size, 0, !initiator);
	if (!initiator) {
		post_recv(ep, 0, parts, 2);
		await_nothing(ep);
	}
	link_sync();
	wr.imm_data = IMMEDIATE;
	wr.wr.ud.ah = ah;
	wr.wr.ud.remote_qpn = ep->peer_qpn;
	wr.wr.ud.remote_qkey = QKEY;
	if (initiator)
		post_send(ep, &wr);
	wc = await(ep, IBV_WC_SUCCESS);
	verify(buffer.data + MARGIN, size, 0, false);
	if (initiator)
		return;
	check_eq(wc.byte_len, GRH_SIZE + size);
	check_eq(wc.src_qp, ep->peer_qpn);
	check_eq(wc.wc_flags, IBV_WC_GRH | (imm ? IBV_WC_WITH_IMM : 0));
	check(!imm || wc.imm_data == IMMEDIATE);
	/* The header ends in the IPv4 source and destination. */
	check(!memcmp(buffer.data + MIB + GRH_SIZE - 8, &peer_path.grh.dgid.raw[12], 4));
}

static void datagrams(void)
{
	struct endpoint ep = endpoint_open((struct qp_options){ .type = IBV_QPT_UD, .sges = 2 });
	struct ibv_ah *ah = ibv_create_ah(pd, &peer_path);

	check(ah);
	datagram(&ep, ah, 1, false);
	datagram(&ep, ah, 333, true);
	datagram(&ep, ah, 1024, false);
	endpoint_close(&ep);
	check(!ibv_destroy_ah(ah));
}

/* The buffer is overwritten as soon as the post returns. The target polls meanwhile. */
static void inline_data(void)
{
	struct endpoint ep = endpoint_open((struct qp_options){ .inline_bytes = 64 });
	struct ibv_sge sge = sge_at(&buffer, MARGIN, 48);
	struct ibv_send_wr wr = request(IBV_WR_SEND, &sge, 1, &buffer, 0);
	__u8 *data = buffer.data + MARGIN;

	/* Enough doorbells for a context to be polled, were it not for the new QP. */
	for (int i = 0; i < 100; i++)
		check_eq(ibv_poll_cq(ep.cq, 1, &(struct ibv_wc){}), 0);
	wr.send_flags |= IBV_SEND_INLINE;
	for (int round = 0; round < 100; round++) {
		seed++;
		fill(data, sge.length, 0, !initiator);
		if (!initiator)
			post_recv(&ep, 0, &sge, 1);
		link_sync();
		if (initiator) {
			post_send(&ep, &wr);
			memset(data, 0, sge.length);
		}
		await(&ep, IBV_WC_SUCCESS);
		if (!initiator)
			verify(data, sge.length, 0, false);
	}
	endpoint_close(&ep);
}

/* The guest's library drops the key, so only a guest is asked to send it. */
static void send_with_invalidate(void)
{
	struct endpoint ep = endpoint_open((struct qp_options){});
	struct ibv_sge sge = sge_at(&buffer, MARGIN, 100);
	struct ibv_send_wr wr = request(device_attr.vendor_id == VMWARE ? IBV_WR_SEND_WITH_INV :
					IBV_WR_SEND, &sge, 1, &buffer, 0);

	seed++;
	fill(buffer.data + MARGIN, sge.length, 0, !initiator);
	wr.invalidate_rkey = buffer.peer_key;
	if (!initiator)
		post_recv(&ep, 0, &sge, 1);
	link_sync();
	if (initiator)
		post_send(&ep, &wr);
	check_eq(await(&ep, IBV_WC_SUCCESS).opcode, initiator ? IBV_WC_SEND : IBV_WC_RECV);
	verify(buffer.data + MARGIN, sge.length, 0, false);
	endpoint_close(&ep);
}

/* Ceph's default CQ, the largest, and an MR of the advertised size off a page's start. */
static void limits(void)
{
	struct ibv_cq *cq;
	struct ibv_mr *mr;

	if (device_attr.vendor_id != VMWARE)
		return;
	for (int size = 30000; size; size = size < 262144 ? 262144 : 0) {
		cq = ibv_create_cq(context, size, NULL, NULL, 0);
		check(cq && cq->cqe >= size && !ibv_destroy_cq(cq));
	}
	if (device_attr.max_mr_size > 64 * MIB) {
		check_eq(device_attr.max_mr_size, 1024 * MIB - 4096);
		return;
	}
	mr = ibv_reg_mr(pd, (char *)memory_map(device_attr.max_mr_size + 4096) + 4095,
			device_attr.max_mr_size, ALL_ACCESS);
	check(mr && !ibv_dereg_mr(mr));
}

/* The guest's driver does not pass an iova on: the MR answers to its address alone. */
static void own_iova(void)
{
	struct endpoint ep = endpoint_open((struct qp_options){});
	struct ibv_mr *mr = ibv_reg_mr_iova(pd, buffer.data, 4096, 0x10000, ALL_ACCESS);
	struct ibv_sge sge = sge_at(&buffer, 0, 8);
	struct ibv_send_wr wr = request(IBV_WR_RDMA_READ, &sge, 1, &buffer, 0);
	__u32 peer[2] = { 0, device_attr.vendor_id };

	check(mr);
	peer[0] = mr->rkey;
	link_swap(peer, sizeof(peer));
	wr.wr.rdma.rkey = peer[0];
	if (initiator && peer[1] == VMWARE) {
		post_send(&ep, &wr);
		await(&ep, IBV_WC_SUCCESS);
		wr.wr.rdma.remote_addr = 0x10000;
		post_send(&ep, &wr);
		await(&ep, IBV_WC_REM_ACCESS_ERR);
	}
	endpoint_close(&ep);
	check(!ibv_dereg_mr(mr));
}

static const struct test_case cases[] = {
	{ .name = "payload", .run = payload },
	{ .name = "sges", .run = sges },
	{ .name = "mtus", .run = mtus },
	{ .name = "regions", .run = regions },
	{ .name = "atomics", .run = atomics },
	{ .name = "lists", .run = lists },
	{ .name = "fence", .run = fence },
	{ .name = "errors", .run = errors },
	{ .name = "states", .run = states },
	{ .name = "drain", .run = drain },
	{ .name = "events", .run = events },
	{ .name = "shared_receives", .run = shared_receives },
	{ .name = "datagrams", .run = datagrams },
	{ .name = "send_with_invalidate", .run = send_with_invalidate },
	{ .name = "limits", .run = limits },
	{ .name = "own_iova", .run = own_iova },
	{ .name = "inline_data", .run = inline_data, .on_request = true },
	{ .name = "gigabyte", .run = gigabyte, .on_request = true },
};

int main(int argc, char **argv)
{
	return cases_run(argc, argv, cases, ARRAY_SIZE(cases));
}
