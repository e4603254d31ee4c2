// SPDX-License-Identifier: GPL-2.0
/*
 * Receiving datagrams, stacked on the verbs backend.
 *
 * A datagram that finds no receive is lost, and a polled guest's receive reaches the module
 * late. So the host queue is kept full of the module's own buffers, one for each entry of the
 * guest's ring. Each datagram is copied into the guest's oldest receive. It is dropped only if
 * the ring has no receive even after it has been read once more.
 *
 * The host device accepts a datagram for any of its addresses. The copy also lets the module
 * keep datagrams for other addresses from the guest.
 *
 * Errors are reported as Soft-RoCE reports them. Everything runs under the poll group's lock,
 * except for the creation, first posting and destruction of the buffers.
 */
#include <linux/slab.h>

#include "backend/private.h"

/* One of the module's receive buffers. */
struct pvrdma_datagram {
	struct pvrdma_work work;
	struct ib_sge sge;
	struct list_head sibling;
	struct {
		union rdma_network_hdr header;
		u8 payload[SZ_4K];
	} data ____cacheline_aligned;
};

/* The slab memory that each buffer takes. */
#define PVRDMA_DATAGRAM_BYTES	(SZ_32K / (SZ_32K / sizeof(struct pvrdma_datagram)))

/* The receive side of a UD QP, or of an SRQ and all its QPs. */
struct pvrdma_ud {
	struct pvrdma_hq *hq;		/* the QP or SRQ that has the buffers */
	u32 depth;
	u32 nr_posted;			/* the number of buffers that the host device has */
	u32 nr_receives;
	u32 limit;			/* an SRQ's limit while it is armed, or 0 */
	bool flushed;			/* the host QP is in ERR */
	struct list_head buffers;
	struct list_head arrived;	/* buffers that wait for a receive, oldest first */
	struct list_head receives;	/* the guest's receives, oldest first */
};

static struct kmem_cache *pvrdma_datagram_cache;

/**
 * pvrdma_datagrams_init() - prepare for UD queues, as the module loads
 *
 * Context: may sleep.
 * Return: 0 or -ENOMEM.
 */
int pvrdma_datagrams_init(void)
{
	pvrdma_datagram_cache = KMEM_CACHE(pvrdma_datagram, SLAB_ACCOUNT);
	return pvrdma_datagram_cache ? 0 : -ENOMEM;
}

/**
 * pvrdma_datagrams_exit() - undo pvrdma_datagrams_init()
 *
 * Context: may sleep.
 */
void pvrdma_datagrams_exit(void)
{
	kmem_cache_destroy(pvrdma_datagram_cache);
}

static struct pvrdma_datagram *to_pvrdma_datagram(struct pvrdma_work *work)
{
	return container_of(work, struct pvrdma_datagram, work);
}

/*
 * Posts a buffer that is on no list to the host queue. The header is cleared first, because for
 * IPv4 a NIC writes only half of it.
 */
static int pvrdma_datagram_post(struct pvrdma_ud *ud, struct pvrdma_datagram *datagram)
{
	struct pvrdma_hq *hq = ud->hq;
	int err;

	memset(&datagram->data.header, 0, sizeof(datagram->data.header));
	datagram->work.vendor_err = 0;
	ib_dma_sync_single_for_device(hq->host->port->ibdev, datagram->sge.addr,
				      datagram->sge.length, DMA_BIDIRECTIONAL);
	err = pvrdma_verbs_lend(hq, &datagram->work);
	ud->nr_posted += !err;
	return err;
}

static int pvrdma_ud_post_all(struct pvrdma_ud *ud)
{
	struct pvrdma_datagram *datagram;
	int err;

	list_for_each_entry(datagram, &ud->buffers, sibling) {
		err = datagram->work.on_host ? 0 : pvrdma_datagram_post(ud, datagram);
		if (err)
			return err;
		cond_resched();
	}
	return 0;
}

static void pvrdma_datagram_recycle(struct pvrdma_ud *ud, struct pvrdma_datagram *datagram)
{
	list_del_init(&datagram->work.link);
	if (!ud->flushed && !to_verbs(ud->hq)->stopped)
		pvrdma_datagram_post(ud, datagram);
}

/* Drops the datagrams that wait for a receive: all if @taker is NULL, or else only that QP's. */
static void pvrdma_ud_drop(struct pvrdma_ud *ud, const struct pvrdma_hq *taker)
{
	struct pvrdma_work *work, *next;

	list_for_each_entry_safe(work, next, &ud->arrived, link) {
		if (taker && work->recv.taker != taker)
			continue;
		pvrdma_inc(ud->hq->host->obs, rx_dropped);
		pvrdma_datagram_recycle(ud, to_pvrdma_datagram(work));
		cond_resched();
	}
}

static bool pvrdma_datagram_is_ours(struct pvrdma_host *host, struct pvrdma_datagram *datagram)
{
	struct pvrdma_work *work = &datagram->work;
	struct pvrdma_packet packet;

	if (!pvrdma_packet_parse(&packet, &datagram->data.header,
				 work->wc_flags & IB_WC_WITH_NETWORK_HDR_TYPE, work->recv.network))
		return false;
	datagram->data.header = packet.header;
	work->recv.network = packet.network;
	return pvrdma_claim_owner(host->port, &packet.dgid) == host;
}

/* Queues a buffer that the host device has returned for delivery, or else recycles it. */
static void pvrdma_ud_arrive(struct pvrdma_ud *ud, struct pvrdma_datagram *datagram)
{
	struct pvrdma_work *work = &datagram->work;
	struct pvrdma_hq *hq = ud->hq;

	ud->nr_posted--;
	ib_dma_sync_single_for_cpu(hq->host->port->ibdev, datagram->sge.addr,
				   datagram->sge.length, DMA_BIDIRECTIONAL);
	if (!hq->is_srq)
		work->recv.taker = hq;
	if (work->status == IB_WC_WR_FLUSH_ERR) {
		ud->flushed = !hq->is_srq;
	} else if (to_verbs(work->recv.taker)->stopped ||
		   (!work->status && !pvrdma_datagram_is_ours(hq->host, datagram))) {
		pvrdma_inc(hq->host->obs, rx_dropped);
	} else {
		list_move_tail(&work->link, &ud->arrived);
		return;
	}
	pvrdma_datagram_recycle(ud, datagram);
}

/* Copies a datagram into a receive that is long enough. Returns the receive's status. */
static enum ib_wc_status pvrdma_datagram_copy(struct pvrdma_ud *ud,
					      struct pvrdma_datagram *datagram,
					      struct pvrdma_work *recv)
{
	struct pvrdma_work *work = &datagram->work;
	struct ib_sge whole = { .length = work->length };
	struct pvrdma_copy bytes = { .data = &datagram->data };
	struct pvrdma_work send = {
		.sges = &whole, .copy = &bytes, .length = work->length, .opcode = IB_WR_SEND,
	};
	int err;

	rcu_read_lock();
	err = pvrdma_direct_copy(to_verbs(ud->hq)->hpd, &send, to_verbs(ud->hq)->hpd, recv, 0,
				 work->length);
	rcu_read_unlock();
	if (!err)
		return IB_WC_SUCCESS;
	pvrdma_verbs_fail(work->recv.taker, false);
	return IB_WC_LOC_QP_OP_ERR;
}

/*
 * Completes the guest's oldest receive with a datagram. A datagram that is too long fails a
 * receive of an SRQ. On a QP without an SRQ it is dropped, and the receive stays posted.
 */
static void pvrdma_ud_deliver(struct pvrdma_ud *ud, struct pvrdma_datagram *datagram,
			      struct pvrdma_batch *batch)
{
	struct pvrdma_work *recv = list_first_entry(&ud->receives, struct pvrdma_work, link);
	struct pvrdma_work *work = &datagram->work;
	bool fits = work->length <= min_t(u32, recv->length, sizeof(datagram->data));
	struct pvrdma_hq *hq = ud->hq;
	enum ib_wc_status status = work->status;

	if (to_verbs(work->recv.taker)->stopped || (!status && !fits && !hq->is_srq)) {
		pvrdma_inc(hq->host->obs, rx_dropped);
		return;
	}
	if (!status)
		status = fits ? pvrdma_datagram_copy(ud, datagram, recv) : IB_WC_REM_INV_REQ_ERR;
	recv->length = work->length;
	recv->imm = work->imm;
	recv->wc_flags = work->wc_flags;
	recv->vendor_err = work->vendor_err;
	recv->recv = work->recv;
	pvrdma_work_end(recv, batch, PVRDMA_END_COMPLETED, status);

	if (--ud->nr_receives < READ_ONCE(ud->limit) && xchg(&ud->limit, 0)) {
		set_bit(IB_EVENT_SRQ_LIMIT_REACHED, &hq->events);
		pvrdma_hq_ready(hq);
	}
}

static bool pvrdma_ud_can_match(const struct pvrdma_ud *ud)
{
	return ud->nr_receives && !list_empty(&ud->arrived);
}

/*
 * Delivers the waiting datagrams to the guest's receives. Each buffer is posted to the host
 * again before the guest can see the CQE and post another receive.
 */
static void pvrdma_ud_match(struct pvrdma_ud *ud, struct pvrdma_batch *batch)
{
	struct pvrdma_work *work;

	while (pvrdma_ud_can_match(ud) && batch->bytes > 0) {
		work = list_first_entry(&ud->arrived, struct pvrdma_work, link);
		batch->bytes -= min_t(u32, work->length, SZ_4K);
		pvrdma_ud_deliver(ud, to_pvrdma_datagram(work), batch);
		pvrdma_datagram_recycle(ud, to_pvrdma_datagram(work));
		cond_resched();
	}
	for (; ud->nr_receives && (ud->flushed || to_verbs(ud->hq)->stopped); ud->nr_receives--)
		pvrdma_work_end(list_first_entry(&ud->receives, struct pvrdma_work, link), batch,
				PVRDMA_END_COMPLETED, IB_WC_WR_FLUSH_ERR);
	if (pvrdma_ud_can_match(ud))
		pvrdma_hq_schedule(ud->hq, batch);
	else if (!list_empty(&ud->arrived))
		pvrdma_hq_starve(ud->hq, batch);
}

static void pvrdma_ud_post_recv(struct pvrdma_hq *hq, struct list_head *works,
				struct pvrdma_batch *batch)
{
	struct pvrdma_ud *ud = to_verbs(hq)->ud;

	for (; !list_empty(works); ud->nr_receives++)
		list_move_tail(works->next, &ud->receives);
	pvrdma_ud_match(ud, batch);
}

static void pvrdma_ud_reap(struct pvrdma_hq *hq, struct pvrdma_batch *batch)
{
	struct pvrdma_verbs_queue *vq = to_verbs(hq);
	struct pvrdma_batch lower = { batch->group, LIST_HEAD_INIT(lower.done) };
	struct pvrdma_work *work, *next;

	pvrdma_verbs_reap(hq, &lower);
	list_for_each_entry_safe(work, next, &lower.done, link) {
		if (work->opcode == PVRDMA_WORK_RECV)
			pvrdma_ud_arrive(vq->ud, to_pvrdma_datagram(work));
		cond_resched();
	}
	list_splice_tail(&lower.done, &batch->done);
	if (vq->ud->hq == hq)
		pvrdma_ud_match(vq->ud, batch);
}

static void pvrdma_ud_ring_read(struct pvrdma_hq *hq, struct pvrdma_batch *batch)
{
	struct pvrdma_verbs_queue *vq = to_verbs(hq);

	if (!vq->ud->nr_receives)
		pvrdma_ud_drop(vq->ud, NULL);
}

static bool pvrdma_ud_arm(struct pvrdma_hq *hq)
{
	struct pvrdma_verbs_queue *vq = to_verbs(hq);

	return !(vq->ud->hq == hq && pvrdma_ud_can_match(vq->ud)) && pvrdma_verbs_arm(hq);
}

static void pvrdma_ud_fail(struct pvrdma_hq *hq, bool by_itself)
{
	pvrdma_verbs_fail(hq, by_itself);
	pvrdma_ud_drop(to_verbs(hq)->ud, hq);
	pvrdma_hq_ready(hq);
}

static void pvrdma_ud_forget(struct pvrdma_hq *hq)
{
	struct pvrdma_datagram *datagram;
	struct pvrdma_ud *ud = to_verbs(hq)->ud;

	pvrdma_verbs_forget(hq);
	if (ud->hq != hq)
		return;
	list_for_each_entry(datagram, &ud->buffers, sibling)
		datagram->work.on_host = false;
	INIT_LIST_HEAD(&ud->receives);
	ud->nr_receives = 0;
	ud->nr_posted = 0;
	ud->flushed = false;
}

/* Posts the buffers at INIT. Nothing arrives before RTR, so no reap can race with the posting. */
static int pvrdma_ud_modify(struct pvrdma_hq *hq, struct ib_qp_attr *attr, int mask,
			    const struct pvrdma_dest *dest)
{
	struct pvrdma_verbs_queue *vq = to_verbs(hq);
	int err = pvrdma_verbs_modify(hq, attr, mask, dest);

	if (!err && attr->qp_state == IB_QPS_INIT && vq->ud->hq == hq && !vq->ud->nr_posted)
		err = pvrdma_ud_post_all(vq->ud);
	return err;
}

static bool pvrdma_ud_is_drained(struct pvrdma_hq *hq, unsigned long failed_at)
{
	struct pvrdma_verbs_queue *vq = to_verbs(hq);

	return !(vq->ud->hq == hq && vq->ud->nr_posted) && pvrdma_verbs_is_drained(hq, failed_at);
}

/* The host's SRQ is always full of our buffers, so this backend keeps the limit itself. */
static int pvrdma_ud_set_limit(struct pvrdma_hq *hq, u32 limit)
{
	WRITE_ONCE(to_verbs(hq)->ud->limit, limit);
	return 0;
}

static int pvrdma_ud_get_limit(struct pvrdma_hq *hq, u32 *limit)
{
	*limit = READ_ONCE(to_verbs(hq)->ud->limit);
	return 0;
}

/* Frees the buffers. The host device has none of them, unless the mdev has leaked. */
static void pvrdma_ud_free(struct pvrdma_host *host, struct pvrdma_ud *ud)
{
	struct pvrdma_datagram *datagram, *next;

	list_for_each_entry_safe(datagram, next, &ud->buffers, sibling) {
		if (!pvrdma_host_has_leaked(host))
			ib_dma_unmap_single(host->port->ibdev, datagram->sge.addr,
					    datagram->sge.length, DMA_BIDIRECTIONAL);
		pvrdma_res_destroy(host, PVRDMA_RES_MEMORY, datagram);
		cond_resched();
	}
	pvrdma_host_unreserve(host, (u64)ud->depth * PVRDMA_DATAGRAM_BYTES);
	kfree(ud);
}

static void pvrdma_ud_destroy(struct pvrdma_hq *hq)
{
	struct pvrdma_verbs_queue *vq = to_verbs(hq);
	struct pvrdma_ud *ud = vq->ud->hq == hq ? vq->ud : NULL;
	struct pvrdma_host *host = hq->host;

	pvrdma_verbs_destroy(hq);
	if (ud)
		pvrdma_ud_free(host, ud);
}

static const struct pvrdma_backend pvrdma_ud_backend = {
	.post_send	= pvrdma_verbs_post_send,
	.post_recv	= pvrdma_ud_post_recv,
	.reap		= pvrdma_ud_reap,
	.ring_read	= pvrdma_ud_ring_read,
	.arm		= pvrdma_ud_arm,
	.fail		= pvrdma_ud_fail,
	.forget		= pvrdma_ud_forget,
	.is_drained	= pvrdma_ud_is_drained,
	.modify		= pvrdma_ud_modify,
	.query		= pvrdma_verbs_query,
	.set_limit	= pvrdma_ud_set_limit,
	.get_limit	= pvrdma_ud_get_limit,
	.halt		= pvrdma_verbs_halt,
	.destroy	= pvrdma_ud_destroy,
};

static int pvrdma_datagram_add(struct pvrdma_ud *ud)
{
	struct ib_device *ibdev = ud->hq->host->port->ibdev;
	struct pvrdma_datagram *datagram;
	u64 dma;

	datagram = kmem_cache_zalloc(pvrdma_datagram_cache, PVRDMA_GFP_LARGE);
	if (!datagram)
		return -ENOMEM;
	dma = ib_dma_map_single(ibdev, &datagram->data, sizeof(datagram->data), DMA_BIDIRECTIONAL);
	if (ib_dma_mapping_error(ibdev, dma)) {
		kmem_cache_free(pvrdma_datagram_cache, datagram);
		return -EIO;
	}
	datagram->sge = (struct ib_sge){
		dma, sizeof(datagram->data), to_verbs(ud->hq)->hpd->pd->local_dma_lkey,
	};
	datagram->work.sges = &datagram->sge;
	datagram->work.nr_sges = 1;
	datagram->work.opcode = PVRDMA_WORK_RECV;
	INIT_LIST_HEAD(&datagram->work.link);
	list_add_tail(&datagram->sibling, &ud->buffers);
	return 0;
}

static struct pvrdma_ud *pvrdma_ud_create(struct pvrdma_hq *hq, u32 depth)
{
	struct pvrdma_ud *ud = kzalloc(sizeof(*ud), GFP_KERNEL_ACCOUNT);
	int err;

	err = ud ? pvrdma_host_reserve(hq->host, (u64)depth * PVRDMA_DATAGRAM_BYTES) : -ENOMEM;
	if (err) {
		kfree(ud);
		return ERR_PTR(err);
	}
	ud->hq = hq;
	ud->depth = depth;
	INIT_LIST_HEAD(&ud->buffers);
	INIT_LIST_HEAD(&ud->arrived);
	INIT_LIST_HEAD(&ud->receives);
	for (; !err && depth; depth--) {
		err = pvrdma_datagram_add(ud);
		cond_resched();
	}
	if (!err)
		return ud;
	pvrdma_ud_free(hq->host, ud);
	return ERR_PTR(err);
}

/*
 * Stacks this backend on a queue that is in no poll group. The queue uses the buffers of @srq
 * if that is set, and otherwise gets @depth buffers of its own. After a failure the caller must
 * destroy the queue.
 */
int pvrdma_ud_stack(struct pvrdma_hq *hq, u32 depth, struct pvrdma_hq *srq)
{
	struct pvrdma_ud *ud = srq ? to_verbs(srq)->ud : pvrdma_ud_create(hq, depth);

	if (IS_ERR(ud))
		return PTR_ERR(ud);
	to_verbs(hq)->ud = ud;
	hq->ops = &pvrdma_ud_backend;
	return hq->is_srq ? pvrdma_ud_post_all(ud) : 0;
}
