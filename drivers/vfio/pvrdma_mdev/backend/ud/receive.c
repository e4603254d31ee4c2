// SPDX-License-Identifier: GPL-2.0
/*
 * Receiving datagrams.
 *
 * A datagram that finds no receive is lost, and a polled guest's receive reaches the module
 * late. So the host queue is kept full of the module's own buffers, one for each entry of the
 * guest's ring. Each datagram is copied into the guest's oldest receive. It is dropped only if
 * the ring has no receive even after it has been read once more.
 *
 * The host device accepts a datagram for any of its addresses. The copy also lets the module
 * keep datagrams for other addresses from the guest. A datagram from a local QP comes in a buffer
 * of its own, and is then treated like any other.
 *
 * Errors are reported as Soft-RoCE reports them. Everything runs under the poll group's lock,
 * except for the creation, first posting and destruction of the buffers.
 */
#include <linux/slab.h>

#include "backend/ud/ud.h"

/* The slab memory that each buffer takes. */
#define PVRDMA_DATAGRAM_BYTES	(SZ_32K / (SZ_32K / sizeof(struct pvrdma_datagram)))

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

int pvrdma_ud_post_all(struct pvrdma_ud *ud)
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
	if (datagram->work.direct) {
		pvrdma_host_unreserve(ud->hq->host, pvrdma_datagram_size(datagram->work.length));
		atomic_dec(&ud->nr_copies);
		kfree(datagram);
	} else if (!ud->flushed && !to_verbs(ud->hq)->stopped) {
		pvrdma_datagram_post(ud, datagram);
	}
}

/* Queues the buffers from local QPs for delivery. */
void pvrdma_ud_collect(struct pvrdma_ud *ud)
{
	struct pvrdma_port *port = ud->hq->host->port;

	if (list_empty(&ud->inbox))
		return;
	spin_lock(&port->claim_lock);
	list_splice_tail_init(&ud->inbox, &ud->arrived);
	spin_unlock(&port->claim_lock);
}

/* Drops the datagrams that wait for a receive: all if @taker is NULL, or else only that QP's. */
void pvrdma_ud_drop(struct pvrdma_ud *ud, const struct pvrdma_hq *taker)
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
	work->recv.sgid = packet.sgid;
	work->recv.dgid = packet.dgid;
	return pvrdma_claim_owner(host->port, &packet.dgid) == host;
}

/* Queues a buffer that the host device has returned for delivery, or else recycles it. */
void pvrdma_ud_arrive(struct pvrdma_ud *ud, struct pvrdma_work *work)
{
	struct pvrdma_datagram *datagram = to_pvrdma_datagram(work);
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

	if (!pvrdma_direct_scatter(to_verbs(ud->hq)->hpd, recv, &datagram->data, work->length))
		return IB_WC_SUCCESS;
	pvrdma_verbs_fail(work->recv.taker, false);
	return IB_WC_LOC_QP_OP_ERR;
}

/*
 * Completes the guest's oldest receive with a datagram. A datagram that is too long fails a
 * receive of an SRQ. On a QP without an SRQ it is dropped, and the receive stays posted.
 */
void pvrdma_ud_deliver(struct pvrdma_ud *ud, struct pvrdma_datagram *datagram,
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
	if (work->direct)
		pvrdma_inc(hq->host->obs, direct_rx);
	recv->length = work->length;
	recv->imm = work->imm;
	recv->wc_flags = work->wc_flags;
	recv->vendor_err = work->vendor_err;
	recv->recv = work->recv;
	pvrdma_work_end(recv, batch, PVRDMA_END_COMPLETED, status);
	ud->nr_receives--;
}

bool pvrdma_ud_can_match(const struct pvrdma_ud *ud)
{
	return ud->nr_receives && !list_empty(&ud->arrived);
}

/*
 * Delivers the waiting datagrams to the guest's receives. Each buffer is posted to the host
 * again before the guest can see the CQE and post another receive.
 */
void pvrdma_ud_match(struct pvrdma_ud *ud, struct pvrdma_batch *batch)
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

/* Frees the buffers. The host device has none of them, unless the mdev has leaked. */
void pvrdma_ud_free(struct pvrdma_host *host, struct pvrdma_ud *ud)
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

struct pvrdma_ud *pvrdma_ud_create(struct pvrdma_hq *hq, u32 depth)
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
	INIT_LIST_HEAD(&ud->inbox);
	for (; !err && depth; depth--) {
		err = pvrdma_datagram_add(ud);
		cond_resched();
	}
	if (!err)
		return ud;
	pvrdma_ud_free(hq->host, ud);
	return ERR_PTR(err);
}
