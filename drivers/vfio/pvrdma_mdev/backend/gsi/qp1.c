// SPDX-License-Identifier: GPL-2.0
/*
 * The backend of the guest's QP1. It has no host QP: messages are copied between the
 * guest's buffers and the relay. A buffer is pinned only during that copy.
 *
 * All of the guest's connections share QP1, and the address lookup for an absent peer takes a
 * second. So a send that needs a lookup completes at once, and its message waits in the outbox.
 */
#include <linux/highmem.h>

#include "backend/private.h"

#define PVRDMA_MAX_OUTBOX	128

struct pvrdma_qp1 {
	struct pvrdma_hq hq;
	struct list_head sends;		/* sends that wait for pins, or for room in the outbox */
	struct list_head receives;
	struct list_head outbox;
	unsigned int outbox_len;
	bool stopped;			/* the QP is in ERR */
	bool listens;			/* the QP has reached RTR */
	struct ib_mad mad;		/* the module's only copy of the message being sent */
};

struct pvrdma_outbox_msg {
	struct list_head link;
	struct pvrdma_dest dest;
	struct ib_mad mad;
};

static struct pvrdma_qp1 *to_qp1(struct pvrdma_hq *hq)
{
	return container_of(hq, struct pvrdma_qp1, hq);
}

/* Copies @length bytes to or from guest memory. The SGEs must cover at least @length bytes. */
static int pvrdma_qp1_copy(struct pvrdma_host *host, const struct ib_sge *sge, char *data,
			   u32 length, bool to_guest)
{
	u32 offset = 0, n;
	struct page *page;
	u64 addr;
	int err;

	pvrdma_pages_make_room(host, 1, 0);
	for (; length; data += n, length -= n, offset += n) {
		for (; offset == sge->length; sge++)
			offset = 0;
		addr = sge->addr + offset;
		n = min3(length, sge->length - offset, (u32)(PAGE_SIZE - offset_in_page(addr)));

		err = pvrdma_mem_pin(host->mem, addr & PAGE_MASK, 1, &page, PVRDMA_PIN_NOWAIT);
		if (err)
			return err;
		if (to_guest)
			memcpy_to_page(page, offset_in_page(addr), data, n);
		else
			err = pvrdma_page_read(data, page, addr, n);
		pvrdma_mem_unpin(host->mem, addr & PAGE_MASK, 1, NULL);
		if (err)
			return err;
	}
	return 0;
}

/* Tells whether the outbox has a message to @dest ahead of @msg, or anywhere if @msg is NULL. */
static bool pvrdma_outbox_has(struct pvrdma_qp1 *qp1, const struct pvrdma_dest *dest,
			      const struct pvrdma_outbox_msg *msg)
{
	const struct pvrdma_outbox_msg *other;

	list_for_each_entry(other, &qp1->outbox, link) {
		if (other == msg)
			break;
		if (!memcmp(&other->dest, dest, sizeof(*dest)))
			return true;
	}
	return false;
}

/* Sends a message unless an earlier message to its peer is waiting, and counts the outcome. */
static int pvrdma_qp1_relay(struct pvrdma_hq *hq, const struct pvrdma_dest *dest,
			    const struct ib_mad *mad, const struct pvrdma_outbox_msg *msg)
{
	int err = pvrdma_outbox_has(to_qp1(hq), dest, msg) ? -EAGAIN :
		  pvrdma_relay_send(hq->host, dest, mad);

	if (!err) {
		pvrdma_cm_trace(hq->host, PVRDMA_DIRECTION_TX, mad, &dest->dgid);
		pvrdma_inc(hq->host->obs, mad_tx);
	} else if (err != -EAGAIN && err != -EBUSY) {
		pvrdma_inc(hq->host->obs, mad_tx_err);
	}
	if (err == -EHOSTUNREACH)
		pvrdma_inc(hq->host->obs, unresolved);
	return err;
}

static void pvrdma_outbox_free(struct pvrdma_qp1 *qp1, struct pvrdma_outbox_msg *msg)
{
	list_del(&msg->link);
	qp1->outbox_len--;
	kfree(msg);
}

/* Returns false if the outbox is full. */
static bool pvrdma_outbox_add(struct pvrdma_qp1 *qp1, const struct pvrdma_dest *dest)
{
	struct pvrdma_outbox_msg *msg = NULL;

	if (qp1->outbox_len < PVRDMA_MAX_OUTBOX)
		msg = kmalloc(sizeof(*msg), GFP_KERNEL_ACCOUNT);
	if (!msg)
		return false;
	msg->dest = *dest;
	msg->mad = qp1->mad;
	list_add_tail(&msg->link, &qp1->outbox);
	qp1->outbox_len++;
	return true;
}

/* Returns false if the send must wait. Otherwise it has ended, with the status in @work. */
static bool pvrdma_qp1_send(struct pvrdma_hq *hq, struct pvrdma_work *work)
{
	struct pvrdma_qp1 *qp1 = to_qp1(hq);
	const struct pvrdma_dest *dest = &work->ud.dest;
	struct pvrdma_obs *obs = hq->host->obs;
	struct ib_mad *mad = &qp1->mad;
	int err;

	err = pvrdma_qp1_copy(hq->host, work->sges, (char *)mad, sizeof(*mad), false);
	if (pvrdma_pin_may_pass(err))
		return false;
	if (err || !pvrdma_cm_is_valid(mad, &dest->sgid, &dest->dgid)) {
		if (!err)
			pvrdma_inc(obs, bad_mad);
		pvrdma_inc(obs, mad_tx_err);
		work->status = err ? IB_WC_LOC_PROT_ERR : IB_WC_LOC_QP_OP_ERR;
		return true;
	}
	err = pvrdma_qp1_relay(hq, dest, mad, NULL);
	work->no_source = err == -EADDRNOTAVAIL;
	if (err == -EAGAIN)
		return pvrdma_outbox_add(qp1, dest);
	if (err == -EBUSY)
		return false;
	/* As on a wire, a message to an absent peer is lost without an error. */
	if (err && err != -EHOSTUNREACH)
		work->status = IB_WC_LOC_QP_OP_ERR;
	return true;
}

static void pvrdma_qp1_resume(struct pvrdma_hq *hq, struct pvrdma_batch *batch)
{
	struct pvrdma_qp1 *qp1 = to_qp1(hq);
	struct pvrdma_work *work, *next;

	list_for_each_entry_safe(work, next, &qp1->sends, link) {
		if (!pvrdma_qp1_send(hq, work))
			break;
		pvrdma_work_end(work, batch, PVRDMA_END_COMPLETED, work->status);
		cond_resched();
	}
	if (!list_empty(&qp1->sends) || qp1->outbox_len)
		pvrdma_hq_block(hq);
}

static void pvrdma_qp1_post_send(struct pvrdma_hq *hq, struct list_head *works,
				 struct pvrdma_batch *batch)
{
	list_splice_tail_init(works, &to_qp1(hq)->sends);
	pvrdma_qp1_resume(hq, batch);
}

static void pvrdma_qp1_post_recv(struct pvrdma_hq *hq, struct list_head *works,
				 struct pvrdma_batch *batch)
{
	list_splice_tail_init(works, &to_qp1(hq)->receives);
}

/* Returns whether the guest got the message. */
static bool pvrdma_qp1_receive(struct pvrdma_hq *hq, struct pvrdma_cm_msg *msg,
			       struct pvrdma_batch *batch)
{
	struct pvrdma_qp1 *qp1 = to_qp1(hq);
	enum ib_wc_status status = IB_WC_LOC_LEN_ERR;
	struct pvrdma_work *work;
	int err;

	work = list_first_entry_or_null(&qp1->receives, struct pvrdma_work, link);
	if (!work || !READ_ONCE(qp1->listens))
		return false;
	if (work->length >= sizeof(msg->wire)) {
		err = pvrdma_qp1_copy(hq->host, work->sges, (char *)&msg->wire, sizeof(msg->wire),
				      true);
		/*
		 * Drop the message: the peer repeats it, but the guest never replaces a failed
		 * receive.
		 */
		if (pvrdma_pin_may_pass(err))
			return false;
		status = err ? IB_WC_LOC_PROT_ERR : IB_WC_SUCCESS;
	}
	if (!status)
		pvrdma_cm_trace(hq->host, PVRDMA_DIRECTION_RX, &msg->wire.mad, &msg->sgid);
	work->length = sizeof(msg->wire);
	work->wc_flags = IB_WC_GRH | IB_WC_WITH_NETWORK_HDR_TYPE;
	/* Another guest's message may come from a private QP, but the answer must go to QP 1. */
	work->recv.src_qp = 1;
	work->recv.network = msg->network;
	work->recv.written = false;
	pvrdma_work_end(work, batch, PVRDMA_END_COMPLETED, status);
	return !status;
}

/*
 * Delivers the inbox to the guest, and drops messages that find no receive. If @batch is NULL,
 * every message is dropped.
 */
static void pvrdma_inbox_empty(struct pvrdma_hq *hq, struct pvrdma_batch *batch)
{
	struct pvrdma_cm_msg *msg, *next;
	LIST_HEAD(inbox);

	pvrdma_relay_receive(hq->host, &inbox);
	list_for_each_entry_safe(msg, next, &inbox, link) {
		if (batch && pvrdma_qp1_receive(hq, msg, batch))
			pvrdma_inc(hq->host->obs, mad_rx);
		else
			pvrdma_inc(hq->host->obs, mad_rx_err);
		kfree(msg);
	}
}

static void pvrdma_qp1_reap(struct pvrdma_hq *hq, struct pvrdma_batch *batch)
{
	struct pvrdma_qp1 *qp1 = to_qp1(hq);
	struct pvrdma_outbox_msg *msg, *next;
	int err;

	if (qp1->stopped) {
		pvrdma_works_flush(&qp1->receives, batch);
		pvrdma_works_flush(&qp1->sends, batch);
	}
	if (!list_empty(&hq->host->relay.inbox))
		pvrdma_inbox_empty(hq, batch);
	if (!list_empty(&hq->blocked))
		return;
	list_for_each_entry_safe(msg, next, &qp1->outbox, link) {
		err = pvrdma_qp1_relay(hq, &msg->dest, &msg->mad, msg);
		if (err != -EAGAIN && err != -EBUSY)
			pvrdma_outbox_free(qp1, msg);
	}
	pvrdma_qp1_resume(hq, batch);
}

/* Every message makes the queue ready, so there is nothing to arm. */
static bool pvrdma_qp1_arm(struct pvrdma_hq *hq)
{
	return true;
}

static void pvrdma_qp1_fail(struct pvrdma_hq *hq, bool by_itself)
{
	to_qp1(hq)->stopped = true;
	pvrdma_hq_ready(hq);
}

static void pvrdma_qp1_forget(struct pvrdma_hq *hq)
{
	struct pvrdma_qp1 *qp1 = to_qp1(hq);
	struct pvrdma_outbox_msg *msg, *next;

	list_for_each_entry_safe(msg, next, &qp1->outbox, link) {
		pvrdma_inc(hq->host->obs, mad_tx_err);
		pvrdma_outbox_free(qp1, msg);
	}
	INIT_LIST_HEAD(&qp1->receives);
	INIT_LIST_HEAD(&qp1->sends);
	qp1->stopped = false;
}

static int pvrdma_qp1_modify(struct pvrdma_hq *hq, struct ib_qp_attr *attr, int mask,
			     const struct pvrdma_dest *dest)
{
	WRITE_ONCE(to_qp1(hq)->listens, attr->qp_state >= IB_QPS_RTR);
	return 0;
}

static int pvrdma_qp1_query(struct pvrdma_hq *hq, struct ib_qp_attr *attr)
{
	return 0;
}

/* QP1's messages are copied only during a pass, so there is no DMA to stop. */
static int pvrdma_qp1_halt(struct pvrdma_hq *hq)
{
	return 0;
}

static void pvrdma_qp1_destroy(struct pvrdma_hq *hq)
{
	pvrdma_relay_attach(hq->host, NULL);
	pvrdma_inbox_empty(hq, NULL);
	pvrdma_qp1_forget(hq);
	kfree(to_qp1(hq));
}

static const struct pvrdma_backend pvrdma_gsi_backend = {
	.post_send	= pvrdma_qp1_post_send,
	.post_recv	= pvrdma_qp1_post_recv,
	.reap		= pvrdma_qp1_reap,
	.arm		= pvrdma_qp1_arm,
	.fail		= pvrdma_qp1_fail,
	.forget		= pvrdma_qp1_forget,
	.modify		= pvrdma_qp1_modify,
	.query		= pvrdma_qp1_query,
	.halt		= pvrdma_qp1_halt,
	.destroy	= pvrdma_qp1_destroy,
};

/* The caller has checked that the guest has no other QP1. */
struct pvrdma_hq *pvrdma_qp1_create(struct pvrdma_host *host, u32 send_depth)
{
	struct pvrdma_qp1 *qp1 = kzalloc(sizeof(*qp1), GFP_KERNEL_ACCOUNT);

	if (!qp1)
		return ERR_PTR(-ENOMEM);
	pvrdma_hq_init(&qp1->hq, host);
	qp1->hq.ops = &pvrdma_gsi_backend;
	qp1->hq.qpn = 1;
	qp1->hq.send_depth = send_depth;
	INIT_LIST_HEAD(&qp1->sends);
	INIT_LIST_HEAD(&qp1->receives);
	INIT_LIST_HEAD(&qp1->outbox);
	pvrdma_relay_attach(host, &qp1->hq);
	return &qp1->hq;
}
