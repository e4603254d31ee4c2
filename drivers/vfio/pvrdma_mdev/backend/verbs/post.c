// SPDX-License-Identifier: GPL-2.0
/*
 * Posting to the host device, and reaping its completions.
 *
 * The last send of a chain is always signaled. So every send ends without further help from the
 * guest, either with its own completion or with the completion of a later send.
 */
#include "backend/private.h"

/* How many datagrams may wait for a MAC address while later datagrams overtake them. */
#define PVRDMA_MAX_PASSED	64

/* irdma reads the first SGE even of an empty request, and a stale SGE could name any page. */
static struct ib_sge *pvrdma_work_sges(struct pvrdma_work *work)
{
	if (!work->nr_sges)
		work->sges[0] = (struct ib_sge){};
	return work->sges;
}

static void pvrdma_send_translate(struct pvrdma_work *work, union pvrdma_send_wr *wr)
{
	memset(wr, 0, sizeof(*wr));
	wr->wr.wr_id = (uintptr_t)work;
	wr->wr.opcode = work->opcode;
	wr->wr.send_flags = work->send_flags;
	wr->wr.sg_list = pvrdma_work_sges(work);
	wr->wr.num_sge = work->nr_sges;
	wr->wr.ex.invalidate_rkey = work->imm;

	switch (work->opcode) {
	case IB_WR_RDMA_WRITE:
	case IB_WR_RDMA_WRITE_WITH_IMM:
	case IB_WR_RDMA_READ:
		wr->rdma.remote_addr = work->rdma.addr;
		wr->rdma.rkey = work->rdma.rkey;
		break;
	case IB_WR_ATOMIC_CMP_AND_SWP:
	case IB_WR_ATOMIC_FETCH_AND_ADD:
		wr->atomic.remote_addr = work->rdma.addr;
		wr->atomic.rkey = work->rdma.rkey;
		wr->atomic.compare_add = work->rdma.compare_add;
		wr->atomic.swap = work->rdma.swap;
		break;
	case IB_WR_REG_MR:
		wr->reg.mr = work->hmr->mr;
		wr->reg.key = work->hmr->key;
		wr->reg.access = work->hmr->access;
		work->hmr->host_key = work->hmr->key;
		break;
	case IB_WR_LOCAL_INV:
		/* The direct path may have given the MR a key that the host device never saw. */
		wr->wr.ex.invalidate_rkey = work->hmr->host_key;
		pvrdma_hmr_set_open(work->hmr, false);
		break;
	default:
		if (!work->ah)
			break;
		wr->ud.ah = work->ah->ah;
		wr->ud.remote_qpn = work->ud.qpn;
		wr->ud.remote_qkey = work->ud.qkey;
	}
}

/* The host device has refused the first of @works, so none of the others may run. */
static void pvrdma_works_refuse(struct list_head *works, struct pvrdma_batch *batch)
{
	enum ib_wc_status status = IB_WC_LOC_QP_OP_ERR;
	struct pvrdma_work *work, *next;

	list_for_each_entry_safe(work, next, works, link) {
		work->on_host = false;
		pvrdma_work_end(work, batch, PVRDMA_END_REFUSED, status);
		status = IB_WC_WR_FLUSH_ERR;
	}
}

/*
 * Posts up to PVRDMA_CHAIN works from the head of @works. Returns false if the host device
 * refused some, which then stay on the list.
 */
static bool pvrdma_sends_chain(struct pvrdma_hq *hq, struct list_head *works)
{
	struct pvrdma_verbs_queue *vq = to_verbs(hq);
	union pvrdma_send_wr *chain = hq->group->scratch->sends;
	const struct ib_send_wr *bad = NULL;
	struct pvrdma_work *work;
	u32 i, count = 0;
	int err;

	list_for_each_entry(work, works, link) {
		pvrdma_send_translate(work, &chain[count]);
		if (count)
			chain[count - 1].wr.next = &chain[count].wr;
		if (++count == PVRDMA_CHAIN)
			break;
	}
	chain[count - 1].wr.send_flags |= IB_SEND_SIGNALED;
	if (hq->group->spins)
		pvrdma_hq_activate(hq);
	err = ib_post_send(vq->qp, &chain[0].wr, &bad);

	for (i = 0; i < count && !(err && (!bad || bad == &chain[i].wr)); i++) {
		work = list_first_entry(works, struct pvrdma_work, link);
		work->on_host = true;
		vq->key_ops += pvrdma_work_changes_key(work);
		list_move_tail(&work->link, &vq->posted);
	}
	/* The last accepted send is unsignaled, so no completion would ever report its end. */
	if (err && i && !(chain[i - 1].wr.send_flags & IB_SEND_SIGNALED)) {
		pvrdma_verbs_fail(hq, false);
		set_bit(PVRDMA_HQ_STUCK, &hq->events);
		pvrdma_hq_ready(hq);
	}
	return !err;
}

static bool pvrdma_sends_post(struct pvrdma_hq *hq, struct list_head *works,
			      struct pvrdma_batch *batch)
{
	while (!list_empty(works)) {
		if (!pvrdma_sends_chain(hq, works)) {
			to_verbs(hq)->has_failed = true;
			pvrdma_works_refuse(works, batch);
			return false;
		}
	}
	return true;
}

static bool pvrdma_works_have_dest(struct list_head *works, const struct pvrdma_dest *dest)
{
	struct pvrdma_work *work;

	list_for_each_entry(work, works, link)
		if (!memcmp(&work->ud.dest, dest, sizeof(*dest)))
			return true;
	return false;
}

/*
 * Gets the address handle of a parked datagram. Returns 0, -EACCES if the guest has lost the
 * source address, or an error of pvrdma_ah_get().
 */
static int pvrdma_datagram_address(struct pvrdma_hq *hq, struct pvrdma_work *work)
{
	struct pvrdma_ah *ah;

	/* The administrator may have withdrawn the source meanwhile. */
	if (pvrdma_claim_owner(hq->host->port, &work->ud.dest.sgid) != hq->host)
		return -EACCES;
	ah = pvrdma_ah_get(hq->host, to_verbs(hq)->hpd->pd, &work->ud.dest);
	if (IS_ERR(ah))
		return PTR_ERR(ah);
	work->ah = ah;
	return 0;
}

/*
 * Posts the parked datagrams whose MAC address is known. Finding an address can take a second,
 * and a UD QP talks to many peers. So datagrams to other peers may overtake a waiting datagram.
 */
static void pvrdma_datagrams_resume(struct pvrdma_hq *hq, struct pvrdma_batch *batch)
{
	struct pvrdma_verbs_queue *vq = to_verbs(hq);
	struct pvrdma_work *work, *next;
	u32 nr_passed = 0;
	LIST_HEAD(passed);
	LIST_HEAD(going);
	int err;

	list_for_each_entry_safe(work, next, &vq->parked, link) {
		err = pvrdma_works_have_dest(&passed, &work->ud.dest) ? -EAGAIN :
		      pvrdma_datagram_address(hq, work);
		if (err && err != -EAGAIN) {
			/* As on a wire, an undeliverable datagram is lost without an error. */
			pvrdma_inc(hq->host->obs, unresolved);
			pvrdma_work_end(work, batch, PVRDMA_END_SILENT, IB_WC_SUCCESS);
			continue;
		}
		list_move_tail(&work->link, err ? &passed : &going);
		if (err && ++nr_passed == PVRDMA_MAX_PASSED)
			break;
	}
	if (!pvrdma_sends_post(hq, &going, batch))
		pvrdma_works_flush(&vq->parked, batch);
	list_splice(&passed, &vq->parked);
	if (!list_empty(&vq->parked))
		pvrdma_hq_block(hq);
}

/*
 * Posts an RC QP's parked sends once the lookup of the peer's MAC address has ended. Sends that
 * were posted earlier would use up their retries during the lookup.
 */
static void pvrdma_connection_resume(struct pvrdma_hq *hq, struct pvrdma_batch *batch)
{
	struct pvrdma_verbs_queue *vq = to_verbs(hq);
	struct pvrdma_ah *ah = pvrdma_ah_get(hq->host, vq->hpd->pd, &vq->sought);

	if (ah == ERR_PTR(-EAGAIN)) {
		pvrdma_hq_block(hq);
		return;
	}
	vq->seeks = false;
	if (!IS_ERR(ah))
		pvrdma_ah_put(ah);
	if (ah != ERR_PTR(-EHOSTUNREACH)) {
		pvrdma_sends_post(hq, &vq->parked, batch);
		return;
	}
	pvrdma_inc(hq->host->obs, unresolved);
	vq->has_failed = true;
	pvrdma_work_end(list_first_entry(&vq->parked, struct pvrdma_work, link), batch,
			PVRDMA_END_COMPLETED, IB_WC_RETRY_EXC_ERR);
	pvrdma_works_flush(&vq->parked, batch);
}

static void pvrdma_parked_resume(struct pvrdma_hq *hq, struct pvrdma_batch *batch)
{
	struct pvrdma_verbs_queue *vq = to_verbs(hq);

	if (vq->stopped)
		pvrdma_works_flush(&vq->parked, batch);
	else if (vq->qp->qp_type == IB_QPT_UD)
		pvrdma_datagrams_resume(hq, batch);
	else
		pvrdma_connection_resume(hq, batch);
}

void pvrdma_verbs_post_send(struct pvrdma_hq *hq, struct list_head *works,
			    struct pvrdma_batch *batch)
{
	struct pvrdma_verbs_queue *vq = to_verbs(hq);
	bool parks = vq->seeks || !list_empty(&vq->parked);
	struct pvrdma_work *work;

	if (vq->qp->qp_type == IB_QPT_UD)
		list_for_each_entry(work, works, link)
			parks |= !work->ah;
	if (!parks) {
		pvrdma_sends_post(hq, works, batch);
		return;
	}
	/*
	 * Parked works give up their address handles. Otherwise they could occupy every entry
	 * of the cache while an earlier work waits for a free entry.
	 */
	list_for_each_entry(work, works, link) {
		if (work->ah)
			pvrdma_ah_put(work->ah);
		work->ah = NULL;
	}
	list_splice_tail_init(works, &vq->parked);
	pvrdma_parked_resume(hq, batch);
}

static void pvrdma_recv_translate(struct pvrdma_work *work, struct ib_recv_wr *wr)
{
	*wr = (struct ib_recv_wr){
		.wr_id = (uintptr_t)work,
		.sg_list = pvrdma_work_sges(work),
		.num_sge = work->nr_sges,
	};
	work->on_host = true;
}

/* The caller passes at most PVRDMA_CHAIN receives. A posted receive is on no list. */
void pvrdma_verbs_post_recv(struct pvrdma_hq *hq, struct list_head *works,
			    struct pvrdma_batch *batch)
{
	struct pvrdma_verbs_queue *vq = to_verbs(hq);
	struct ib_recv_wr *wr, *chain = hq->group->scratch->recvs;
	const struct ib_recv_wr *bad = NULL;
	struct pvrdma_work *work;
	int err;

	wr = chain;
	list_for_each_entry(work, works, link) {
		pvrdma_recv_translate(work, wr);
		if (wr != chain)
			wr[-1].next = wr;
		wr++;
	}
	err = vq->srq ? ib_post_srq_recv(vq->srq, chain, &bad) : ib_post_recv(vq->qp, chain, &bad);
	for (wr = chain; wr && !(err && (!bad || bad == wr)); wr = wr->next)
		list_del_init(works->next);
	pvrdma_works_refuse(works, batch);
}

/* Posts one receive for a stacked backend. Any thread may call this, even in atomic context. */
int pvrdma_verbs_lend(struct pvrdma_hq *hq, struct pvrdma_work *work)
{
	struct pvrdma_verbs_queue *vq = to_verbs(hq);
	struct ib_recv_wr wr;
	int err;

	pvrdma_recv_translate(work, &wr);
	err = vq->srq ? ib_post_srq_recv(vq->srq, &wr, NULL) : ib_post_recv(vq->qp, &wr, NULL);
	if (err)
		work->on_host = false;
	return err;
}

static void pvrdma_recv_result(struct pvrdma_work *work, const struct ib_wc *wc)
{
	work->length = wc->byte_len;
	work->imm = wc->ex.invalidate_rkey;
	work->recv.written = wc->opcode == IB_WC_RECV_RDMA_WITH_IMM;
	work->wc_flags = wc->wc_flags & (IB_WC_WITH_IMM | IB_WC_WITH_INVALIDATE);
	if (wc->qp->qp_type != IB_QPT_UD)
		return;
	/* On RoCE every datagram has the header, though bnxt_re does not say so. */
	work->wc_flags |= IB_WC_GRH | (wc->wc_flags & IB_WC_WITH_NETWORK_HDR_TYPE);
	work->recv.src_qp = wc->src_qp;
	work->recv.network = wc->network_hdr_type;
}

static void pvrdma_send_return(struct pvrdma_hq *hq, struct pvrdma_work *work)
{
	work->on_host = false;
	to_verbs(hq)->key_ops -= pvrdma_work_changes_key(work);
}

static void pvrdma_verbs_complete(struct pvrdma_hq *hq, const struct ib_wc *wc,
				  struct pvrdma_batch *batch)
{
	struct pvrdma_verbs_queue *vq = to_verbs(hq);
	struct pvrdma_work *older, *work = (struct pvrdma_work *)(uintptr_t)wc->wr_id;

	if (!work->on_host)
		return;
	if (work->opcode != PVRDMA_WORK_RECV) {
		while ((older = list_first_entry(&vq->posted, typeof(*older), link)) != work) {
			pvrdma_send_return(hq, older);
			pvrdma_work_end(older, batch, PVRDMA_END_SILENT, IB_WC_SUCCESS);
		}
		pvrdma_send_return(hq, work);
	} else {
		work->on_host = false;
		/* @wc->qp is valid: the SRQ's CQ is reaped before any of its QPs is destroyed. */
		if (vq->srq)
			work->recv.taker = wc->qp->qp_context;
		if (!wc->status)
			pvrdma_recv_result(work, wc);
	}
	if (wc->status) {
		work->vendor_err = wc->vendor_err;
		vq->has_failed = true;
	}
	pvrdma_work_end(work, batch, PVRDMA_END_COMPLETED, min(wc->status, IB_WC_GENERAL_ERR));
}

/* The loop ends, because nothing is posted to the queue before the caller sees the results. */
void pvrdma_verbs_reap(struct pvrdma_hq *hq, struct pvrdma_batch *batch)
{
	struct pvrdma_verbs_queue *vq = to_verbs(hq);
	struct ib_wc *wcs = batch->group->scratch->wcs;
	int i, n;

	for (;;) {
		n = ib_poll_cq(vq->cq, PVRDMA_CHAIN, wcs);
		for (i = 0; i < n; i++)
			pvrdma_verbs_complete(hq, &wcs[i], batch);
		if (n < PVRDMA_CHAIN)
			break;
		cond_resched();
	}
	if (!list_empty(&vq->parked) && (vq->stopped || list_empty(&hq->blocked)))
		pvrdma_parked_resume(hq, batch);
}

bool pvrdma_verbs_arm(struct pvrdma_hq *hq)
{
	return ib_req_notify_cq(to_verbs(hq)->cq,
				IB_CQ_NEXT_COMP | IB_CQ_REPORT_MISSED_EVENTS) <= 0;
}

void pvrdma_verbs_forget(struct pvrdma_hq *hq)
{
	struct pvrdma_verbs_queue *vq = to_verbs(hq);

	INIT_LIST_HEAD(&vq->posted);
	INIT_LIST_HEAD(&vq->parked);
	vq->key_ops = 0;
	vq->has_failed = false;
	vq->stopped = false;
}

const struct pvrdma_backend pvrdma_verbs_backend = {
	.post_send	= pvrdma_verbs_post_send,
	.post_recv	= pvrdma_verbs_post_recv,
	.reap		= pvrdma_verbs_reap,
	.arm		= pvrdma_verbs_arm,
	.fail		= pvrdma_verbs_fail,
	.forget		= pvrdma_verbs_forget,
	.is_drained	= pvrdma_verbs_is_drained,
	.modify		= pvrdma_verbs_modify,
	.query		= pvrdma_verbs_query,
	.halt		= pvrdma_verbs_halt,
	.destroy	= pvrdma_verbs_destroy,
};
