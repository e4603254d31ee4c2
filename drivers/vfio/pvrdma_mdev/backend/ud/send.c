// SPDX-License-Identifier: GPL-2.0
/*
 * Sending datagrams: to a local QP by a copy, and to any other through the host device.
 *
 * The sender copies a datagram into a new buffer, and puts the buffer into the receiver's inbox.
 * It therefore never waits for a receiver, and a slow guest cannot hold up the datagrams to other
 * guests. The host device gets every datagram that the receiver's QP would not accept.
 *
 * A copy waits until the host device has completed the QP's earlier datagrams, because one of
 * those could fail the QP. Such a completion does not depend on any peer.
 */
#include "backend/ud/ud.h"

/*
 * Finds the local QP that a datagram is for, if that QP would accept it. @denied is set if only
 * a setting forbids the copy.
 */
static struct pvrdma_hq *pvrdma_ud_find_peer(struct pvrdma_hq *hq, const struct pvrdma_work *work,
					     bool *denied)
{
	struct pvrdma_port *port = hq->host->port;
	struct pvrdma_hq *peer = xa_load(&port->ud_qps, work->ud.qpn);

	lockdep_assert_held(&port->claim_lock);
	if (!peer || !to_verbs(peer)->accepts || READ_ONCE(to_verbs(peer)->qkey) != work->ud.qkey ||
	    __pvrdma_claim_owner(port, &work->ud.dest.dgid) != peer->host)
		return NULL;
	*denied = !pvrdma_hosts_consent(hq->host, peer->host);
	return *denied ? NULL : peer;
}

/*
 * Tells whether a datagram can be copied. If its receiver is in the caller's poll group, @near
 * gets that QP, which then cannot go away.
 */
static bool pvrdma_ud_may_copy(struct pvrdma_hq *hq, const struct pvrdma_work *work,
			       struct pvrdma_hq **near)
{
	struct pvrdma_verbs_queue *vq = to_verbs(hq);
	struct pvrdma_host *host = hq->host;
	struct pvrdma_hq *peer;
	bool denied = false;

	if (!work->ah || !work->ah->has_wire || !READ_ONCE(vq->sends) || vq->has_failed ||
	    (s64)work->length > ib_mtu_enum_to_int(READ_ONCE(host->port_attr.active_mtu)) ||
	    !list_empty(&vq->parked))
		return false;
	spin_lock(&host->port->claim_lock);
	peer = pvrdma_ud_find_peer(hq, work, &denied);
	*near = peer && READ_ONCE(peer->group) == hq->group ? peer : NULL;
	spin_unlock(&host->port->claim_lock);
	if (denied)
		pvrdma_inc(host->obs, direct_denied);
	return peer;
}

/* Gives a buffer the header, the data and the result that the host device would have given it. */
static int pvrdma_datagram_fill(struct pvrdma_datagram *datagram, struct pvrdma_hq *hq,
				struct pvrdma_work *send)
{
	struct pvrdma_work *work = &datagram->work;

	memset(&work->state, 0, sizeof(work->state));
	work->direct = true;
	work->length = sizeof(datagram->data.header) + send->length;
	work->imm = send->imm;
	work->wc_flags = IB_WC_GRH | (send->opcode == IB_WR_SEND_WITH_IMM ? IB_WC_WITH_IMM : 0);
	work->recv.written = false;
	work->recv.src_qp = hq->qpn;
	work->recv.sgid = send->ud.dest.sgid;
	work->recv.dgid = send->ud.dest.dgid;
	work->recv.network = pvrdma_packet_build(&datagram->data.header, send);
	return pvrdma_direct_gather(to_verbs(hq)->hpd, send, datagram->data.payload);
}

/*
 * Puts a buffer into the inbox of @peer, or drops it if the inbox is as long as the peer's ring.
 * The host device would have run out of buffers too. Returns false if the peer may not hold more
 * memory, and the buffer is still the caller's.
 */
static bool pvrdma_ud_hand_over(struct pvrdma_hq *peer, struct pvrdma_datagram *datagram)
{
	struct pvrdma_ud *ud = to_verbs(peer)->ud;

	if (atomic_read(&ud->nr_copies) >= ud->depth) {
		pvrdma_inc(peer->host->obs, rx_dropped);
		kfree(datagram);
		return true;
	}
	if (pvrdma_host_reserve(peer->host, pvrdma_datagram_size(datagram->work.length)))
		return false;
	atomic_inc(&ud->nr_copies);
	datagram->work.recv.taker = peer;
	list_add_tail(&datagram->work.link, &ud->inbox);
	return true;
}

/* Copies a datagram to a new buffer in its receiver's inbox. */
static int pvrdma_ud_copy_to_inbox(struct pvrdma_hq *hq, struct pvrdma_work *work)
{
	size_t size = pvrdma_datagram_size(sizeof(union rdma_network_hdr) + work->length);
	struct pvrdma_datagram *datagram = kmalloc(size, GFP_KERNEL_ACCOUNT | __GFP_NOWARN);
	int err = datagram ? pvrdma_datagram_fill(datagram, hq, work) : -ENOMEM;
	struct pvrdma_hq *peer;
	bool denied;

	spin_lock(&hq->host->port->claim_lock);
	peer = pvrdma_ud_find_peer(hq, work, &denied);
	if (!err && !(peer && pvrdma_ud_hand_over(peer, datagram)))
		err = -EAGAIN;
	if (!err) {
		pvrdma_direct_count(hq, work, peer->host->obs->id, 0);
		pvrdma_hq_ready(to_verbs(peer)->ud->hq);
	}
	spin_unlock(&hq->host->port->claim_lock);
	if (err)
		kfree(datagram);
	return err;
}

/*
 * Copies a datagram. Returns 0, -EHWPOISON, or another errno if the host device must send it. A
 * @near QP that has a receive for the datagram gets it at once, and no buffer is allocated.
 */
static int pvrdma_ud_copy(struct pvrdma_hq *hq, struct pvrdma_work *work, struct pvrdma_hq *near,
			  struct pvrdma_batch *batch)
{
	struct pvrdma_datagram *datagram = (void *)batch->group->scratch->datagram;
	struct pvrdma_ud *ud = near ? to_verbs(near)->ud : NULL;
	int err;

	BUILD_BUG_ON(sizeof(*datagram) > sizeof(batch->group->scratch->datagram));
	batch->bytes -= work->length;
	if (!ud || !ud->nr_receives || !list_empty(&ud->arrived) || !list_empty(&ud->inbox))
		return pvrdma_ud_copy_to_inbox(hq, work);
	err = pvrdma_datagram_fill(datagram, hq, work);
	if (err)
		return err;
	datagram->work.recv.taker = near;
	pvrdma_direct_count(hq, work, hq->host->obs->id, 0);
	pvrdma_ud_deliver(ud, datagram, batch);
	return 0;
}

/* Sends the datagrams in a QP's outbox, until one must wait. */
void pvrdma_ud_run(struct pvrdma_hq *hq, struct pvrdma_batch *batch)
{
	struct pvrdma_verbs_queue *vq = to_verbs(hq);
	struct pvrdma_work *work;
	struct pvrdma_hq *near;
	LIST_HEAD(for_host);
	int err = 0;

	while (!vq->stopped && err != -EHWPOISON && !list_empty(&vq->outbox)) {
		work = list_first_entry(&vq->outbox, struct pvrdma_work, link);
		if (!pvrdma_ud_may_copy(hq, work, &near)) {
			list_move_tail(&work->link, &for_host);
			continue;
		}
		if (!list_empty(&for_host) || !list_empty(&vq->posted) || batch->bytes <= 0)
			break;
		err = pvrdma_ud_copy(hq, work, near, batch);
		if (!err)
			pvrdma_work_end(work, batch, PVRDMA_END_COMPLETED, IB_WC_SUCCESS);
		else if (err == -EHWPOISON)
			pvrdma_direct_poisoned(hq, work, batch);
		else
			list_move_tail(&work->link, &for_host);
		cond_resched();
	}
	if (!list_empty(&for_host))
		pvrdma_verbs_post_send(hq, &for_host, batch);
	if (vq->stopped || err == -EHWPOISON)
		pvrdma_works_flush(&vq->outbox, batch);
	/* If no completion will come from the host device, the rest needs another turn. */
	else if (!list_empty(&vq->outbox) && list_empty(&vq->posted))
		pvrdma_hq_resume(hq, batch);
}

void pvrdma_ud_post_send(struct pvrdma_hq *hq, struct list_head *works, struct pvrdma_batch *batch)
{
	list_splice_tail_init(works, &to_verbs(hq)->outbox);
	pvrdma_ud_run(hq, batch);
}
