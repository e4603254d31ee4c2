// SPDX-License-Identifier: GPL-2.0
/*
 * Writing a paused device's state, in the format of abi/saved.h. Saving destroys nothing, so the
 * device can resume afterwards.
 */
#include <linux/crc32.h>

#include "control/pairing.h"

/* The position in a state that is being written. If @buf is NULL, only the length is counted. */
struct pvrdma_writer {
	struct pvrdma_dev *dev;
	u8 *buf;
	size_t length;
	size_t record;			/* where the open record begins */
};

static void pvrdma_put(struct pvrdma_writer *w, const void *data, size_t size)
{
	if (w->buf)
		memcpy(w->buf + w->length, data, size);
	w->length += size;
}

static void pvrdma_record_open(struct pvrdma_writer *w, const void *record, size_t size)
{
	w->record = w->length;
	pvrdma_put(w, record, size);
}

static void pvrdma_record_close(struct pvrdma_writer *w, enum pvrdma_record_type type, u32 handle)
{
	struct pvrdma_record record = { type, w->length - w->record, handle };

	cond_resched();
	if (!w->buf)
		return;
	memcpy(w->buf + w->record, &record, sizeof(record));
	pvrdma_inc(&w->dev->dp.obs, mig_saved);
	trace_pvrdma_mig_save(w->dev->dp.obs.id, type, handle, record.length);
}

static void pvrdma_put_pages(struct pvrdma_writer *w, const struct pvrdma_pins *pins)
{
	struct pvrdma_run run = {};
	u32 i;

	for (i = 0; pins && i < pins->npages; i += run.npages) {
		run.iova = pins->iovas[i];
		run.npages = pvrdma_pins_run(pins, i, pins->npages);
		pvrdma_put(w, &run, sizeof(run));
	}
}

static void pvrdma_save_device(struct pvrdma_writer *w, const u8 *config)
{
	struct pvrdma_dev *dev = w->dev;
	struct pvrdma_datapath *dp = &dev->dp;
	struct pvrdma_saved_device saved = {
		.state = dp->state, .dsr_low = dev->dsr_low, .err = dev->err, .imr = dp->events.imr,
	};
	struct pvrdma_saved_setup *setup = &saved.setup;
	int i;

	memcpy(saved.config, config, sizeof(saved.config));
	if (dp->state != PVRDMA_STATE_IDLE) {
		setup->caps = dp->caps;
		setup->longest_mr = dev->longest_mr;
		setup->mr_size_iova = dev->mr_size_iova;
		setup->uar_pfn = dev->uar_pfn;
		setup->cmd_slot = dev->cmd_slot.iova;
		setup->resp_slot = dev->resp_slot.iova;
		setup->async_size = dp->events.async_ring.size;
		setup->async_index = dp->events.async_ring.index;
		setup->notify_size = dp->events.notify_ring.size;
		setup->notify_index = dp->events.notify_ring.index;
		setup->causes = dp->events.causes;
		for (i = 0; i < ARRAY_SIZE(setup->next_handles); i++)
			setup->next_handles[i] = dp->tables[i].next;
	}
	pvrdma_record_open(w, &saved, sizeof(saved));
	pvrdma_put_pages(w, dev->async_pins);
	pvrdma_put_pages(w, dev->notify_pins);
	pvrdma_record_close(w, PVRDMA_RECORD_DEVICE, 0);
}

/*
 * Saves the bound addresses. An address whose grant has been withdrawn is left out, unless it is
 * link-local, since the guest may bind a link-local address without a grant.
 */
static void pvrdma_save_gids(struct pvrdma_writer *w)
{
	const struct pvrdma_datapath *dp = &w->dev->dp;
	struct pvrdma_saved_gid saved = {};
	const union ib_gid *gid;
	u32 i;

	for (i = 0; i < PVRDMA_MAX_GIDS; i++) {
		gid = &dp->gids[i].claim.gid;
		if (!dp->gids[i].bound || (!pvrdma_gid_is_granted(dp, gid) &&
					   !rdma_link_local_addr((struct in6_addr *)gid)))
			continue;
		memcpy(saved.gid, gid, sizeof(saved.gid));
		pvrdma_record_open(w, &saved, sizeof(saved));
		pvrdma_record_close(w, PVRDMA_RECORD_GID, i);
	}
}

static void pvrdma_save_context(struct pvrdma_writer *w, void *object)
{
	const struct pvrdma_ctx *ctx = object;
	struct pvrdma_saved_context saved = { .flags = ctx->inlines * PVRDMA_SAVED_CTX_INLINES };

	pvrdma_record_open(w, &saved, sizeof(saved));
}

static void pvrdma_save_pd(struct pvrdma_writer *w, void *object)
{
	const struct pvrdma_pd *pd = object;
	struct pvrdma_saved_pd saved = { .ctx = pd->obj.ctx->obj.handle };

	pvrdma_record_open(w, &saved, sizeof(saved));
}

/*
 * Saves a CQ. The UAR page is not saved, so an arm that polling has not yet found there would be
 * lost. A CQ that may have such an arm is therefore saved as armed.
 */
static void pvrdma_save_cq(struct pvrdma_writer *w, void *object)
{
	const struct pvrdma_cq *cq = object;
	const struct pvrdma_notify *n = &cq->notify;
	bool pending = n->undelivered || n->deadline || n->unannounced;
	bool untracked = (cq->obj.ctx->untracked || !list_empty(&cq->obj.ctx_lane->polled)) &&
			 pvrdma_notify_may_guess(n);
	struct pvrdma_saved_cq saved = {
		.ctx = cq->obj.ctx->obj.handle, .size = cq->ring.size, .index = cq->ring.index,
		.armed = untracked ? PVRDMA_ARM_ANY : n->armed,
		.withheld = cq->withheld, .withheld_until = cq->withheld_until,
		.flags = n->was_armed * PVRDMA_SAVED_CQ_WAS_ARMED |
			 n->known * PVRDMA_SAVED_CQ_KNOWN | pending * PVRDMA_SAVED_CQ_PENDING,
	};

	pvrdma_record_open(w, &saved, sizeof(saved));
	pvrdma_put_pages(w, cq->pins);
}

static struct pvrdma_saved_ring pvrdma_saved_ring(const struct pvrdma_wq *wq)
{
	return (struct pvrdma_saved_ring){
		wq->ring.size, wq->max_sge, wq->ring.index, wq->state >= PVRDMA_WQ_CORRUPT,
	};
}

static void pvrdma_save_srq(struct pvrdma_writer *w, void *object)
{
	const struct pvrdma_srq *srq = object;
	struct pvrdma_saved_srq saved = {
		.ring = pvrdma_saved_ring(&srq->wq), .pd = srq->wq.pd->obj.handle,
		.limit = srq->limit,
	};

	saved.ring.broken |= srq->starts_broken;
	/*
	 * A saved state has no field for a pending limit event. Set the limit so high that the
	 * next receive to be consumed raises the event again.
	 */
	if (srq->obj.pending.events & BIT(PVRDMA_EVENT_SRQ_LIMIT_REACHED))
		saved.limit = srq->wq.depth;
	pvrdma_record_open(w, &saved, sizeof(saved));
	pvrdma_put_pages(w, srq->pins);
}

static void pvrdma_save_mr(struct pvrdma_writer *w, void *object)
{
	const struct pvrdma_mr *mr = object;
	bool user = mr->kind == PVRDMA_MR_USER;
	struct pvrdma_saved_mr saved = {
		.start = user ? mr->start : 0, .length = user ? mr->length : 0,
		.pd = mr->pd->obj.handle, .kind = mr->kind, .access = mr->access,
		.npages = mr->npages, .key = mr->key,
	};

	pvrdma_record_open(w, &saved, sizeof(saved));
	pvrdma_put_pages(w, mr->hmr->pins);
}

/*
 * Returns a QP's pending events as they are saved. Every kind of failure becomes QP_FATAL. The
 * only other event outside PVRDMA_SAVED_EVENTS is SQ_DRAINED, and its QP has failed in the pause.
 */
static u32 pvrdma_saved_events(const struct pvrdma_qp *qp)
{
	u32 events = qp->obj.pending.events;

	if (events & (BIT(PVRDMA_EVENT_QP_REQ_ERR) | BIT(PVRDMA_EVENT_QP_ACCESS_ERR)))
		events |= BIT(PVRDMA_EVENT_QP_FATAL);
	return events & PVRDMA_SAVED_EVENTS;
}

static void pvrdma_save_qp(struct pvrdma_writer *w, void *object)
{
	const struct pvrdma_qp *qp = object;
	struct pvrdma_saved_qp saved = {
		.sq = pvrdma_saved_ring(&qp->sq), .rq = pvrdma_saved_ring(&qp->rq),
		.pd = qp->sq.pd->obj.handle,
		.send_cq = qp->send_cq->obj.handle, .recv_cq = qp->recv_cq->obj.handle,
		.srq = qp->srq ? qp->srq->obj.handle : 0,
		.type = qp->type == IB_QPT_RC ? PVRDMA_QPT_RC :
			qp->type == IB_QPT_UD ? PVRDMA_QPT_UD : PVRDMA_QPT_GSI,
		.send_pages = qp->send_pages, .qpn = qp->qpn, .state = qp->state,
		.qkey = qp->qkey, .cqes = qp->cqes, .pending = pvrdma_saved_events(qp),
		.flags = qp->signal_all * PVRDMA_SAVED_QP_SIGNAL_ALL |
			 (qp->srq ? PVRDMA_SAVED_QP_SRQ : 0),
	};

	pvrdma_record_open(w, &saved, sizeof(saved));
	pvrdma_put_pages(w, qp->pins);
}

static void pvrdma_save_receives(struct pvrdma_writer *w, const struct list_head *list)
{
	struct pvrdma_saved_receive saved = {};
	const struct pvrdma_req *req;

	list_for_each_entry(req, list, link) {
		saved.wr_id = req->wr_id;
		pvrdma_record_open(w, &saved, sizeof(saved));
		pvrdma_put(w, pvrdma_req_guest_sges(req), req->nr_sges * sizeof(struct pvrdma_sge));
		pvrdma_record_close(w, PVRDMA_RECORD_RECEIVE, req->wq->handle);
	}
}

static void pvrdma_save_backlog(struct pvrdma_writer *w, const struct pvrdma_cq *cq)
{
	const struct pvrdma_req *req;

	list_for_each_entry(req, &cq->backlog, link) {
		struct pvrdma_saved_completion saved = {
			.wr_id = req->wr_id, .length = req->work.length, .imm_data = req->work.imm,
			.src_qp = req->src_qp, .vendor_err = req->work.vendor_err,
			.opcode = req->wc_opcode, .status = req->work.status,
			.flags = req->wc_flags, .network = req->network,
		};

		pvrdma_record_open(w, &saved, sizeof(saved));
		pvrdma_record_close(w, PVRDMA_RECORD_COMPLETION, req->qp->obj.handle);
	}
}

/* An MR that the guest believes invalid is saved as invalid, whatever the host device has. */
static void pvrdma_save_registration(struct pvrdma_writer *w, const struct pvrdma_mr *mr)
{
	struct pvrdma_saved_registration saved = {
		.start = mr->start, .length = mr->length, .access = mr->access,
	};
	struct pvrdma_run run = { .npages = 1 };
	u32 i;

	if (mr->kind != PVRDMA_MR_FAST_REG || mr->state != PVRDMA_MR_VALID)
		return;
	pvrdma_record_open(w, &saved, sizeof(saved));
	for (i = 0; i < mr->hmr->nr_pages; i++) {
		run.iova = mr->hmr->pages[i]->iova;
		pvrdma_put(w, &run, sizeof(run));
	}
	pvrdma_record_close(w, PVRDMA_RECORD_REGISTRATION, mr->obj.handle);
}

static void pvrdma_save_pairing(struct pvrdma_writer *w, const struct pvrdma_pairing *p)
{
	struct pvrdma_saved_pairing saved = { .ticket = p->ticket };

	if (p->peer.state != PVRDMA_PEER_SHELVED)
		return;
	memcpy(saved.ours, &p->peer.ours, sizeof(saved.ours));
	memcpy(saved.theirs, &p->peer.theirs, sizeof(saved.theirs));
	pvrdma_record_open(w, &saved, sizeof(saved));
	pvrdma_record_close(w, PVRDMA_RECORD_PAIRING, 0);
}

static void pvrdma_save_connection(struct pvrdma_writer *w, const struct pvrdma_qp *qp)
{
	struct pvrdma_saved_connection saved = {
		.attrs = qp->attrs, .flow_label = qp->dest.flow_label,
		.traffic_class = qp->dest.traffic_class, .sl = qp->dest.sl,
	};

	if (qp->hold != PVRDMA_HOLD_SHELVED)
		return;
	memcpy(saved.sgid, &qp->dest.sgid, sizeof(saved.sgid));
	memcpy(saved.dgid, &qp->dest.dgid, sizeof(saved.dgid));
	pvrdma_record_open(w, &saved, sizeof(saved));
	pvrdma_record_close(w, PVRDMA_RECORD_CONNECTION, qp->obj.handle);
}

static void pvrdma_save_inlines(struct pvrdma_writer *w, const struct pvrdma_qp *qp)
{
	static const struct pvrdma_run zeros;
	struct pvrdma_saved_inline saved = {};
	const struct pvrdma_inline *payload;
	const struct pvrdma_wq *sq = &qp->sq;
	u32 last = pvrdma_ring_wrap(&sq->ring, sq->ring.index + sq->nr_captured - 1);

	if (qp->hold != PVRDMA_HOLD_SHELVED)
		return;
	list_for_each_entry(payload, &sq->inlines, link) {
		saved.index = payload->index;
		saved.length = payload->copy.length;
		pvrdma_record_open(w, &saved, sizeof(saved));
		pvrdma_put(w, payload->copy.data, saved.length);
		pvrdma_put(w, &zeros, -saved.length % sizeof(zeros));
		pvrdma_record_close(w, PVRDMA_RECORD_INLINE, qp->obj.handle);
	}
	if (sq->nr_captured && (!saved.length || saved.index != last)) {
		saved = (struct pvrdma_saved_inline){ .index = last };
		pvrdma_record_open(w, &saved, sizeof(saved));
		pvrdma_record_close(w, PVRDMA_RECORD_INLINE, qp->obj.handle);
	}
}

/* Saves what lets the connections go on. */
static void pvrdma_save_shelf(struct pvrdma_writer *w)
{
	struct pvrdma_pairing *p;
	unsigned long handle;
	void *object;

	xa_for_each(pvrdma_objects(w->dev, PVRDMA_MR), handle, object)
		pvrdma_save_registration(w, object);
	list_for_each_entry(p, &w->dev->pairings, link)
		pvrdma_save_pairing(w, p);
	xa_for_each(pvrdma_objects(w->dev, PVRDMA_QP), handle, object)
		pvrdma_save_connection(w, object);
	xa_for_each(pvrdma_objects(w->dev, PVRDMA_QP), handle, object)
		pvrdma_save_inlines(w, object);
}

static void pvrdma_save_all(struct pvrdma_writer *w, const u8 *config)
{
	static const struct {
		enum pvrdma_type type;
		enum pvrdma_record_type record;
		void (*save)(struct pvrdma_writer *w, void *object);
	} kinds[] = {
		{ PVRDMA_UC, PVRDMA_RECORD_CONTEXT, pvrdma_save_context },
		{ PVRDMA_PD, PVRDMA_RECORD_PD, pvrdma_save_pd },
		{ PVRDMA_CQ, PVRDMA_RECORD_CQ, pvrdma_save_cq },
		{ PVRDMA_SRQ, PVRDMA_RECORD_SRQ, pvrdma_save_srq },
		{ PVRDMA_MR, PVRDMA_RECORD_MR, pvrdma_save_mr },
		{ PVRDMA_QP, PVRDMA_RECORD_QP, pvrdma_save_qp },
	};
	struct pvrdma_srq *srq;
	unsigned long handle;
	void *object;
	int i;

	w->length = sizeof(struct pvrdma_saved_header);
	pvrdma_save_device(w, config);
	pvrdma_save_gids(w);
	for (i = 0; i < ARRAY_SIZE(kinds); i++) {
		xa_for_each(pvrdma_objects(w->dev, kinds[i].type), handle, object) {
			kinds[i].save(w, object);
			pvrdma_record_close(w, kinds[i].record, handle);
		}
	}
	xa_for_each(pvrdma_objects(w->dev, PVRDMA_SRQ), handle, srq) {
		pvrdma_save_receives(w, &srq->wq.active);
		pvrdma_save_receives(w, &srq->wq.restored);
	}
	xa_for_each(pvrdma_objects(w->dev, PVRDMA_CQ), handle, object)
		pvrdma_save_backlog(w, object);
	pvrdma_save_shelf(w);
}

/* Fills in the header, and returns the buffer. */
static void *pvrdma_save_seal(struct pvrdma_writer *w, u64 magic, size_t *length)
{
	struct pvrdma_saved_header header = { magic, PVRDMA_SAVED_VERSION, .length = w->length };

	header.crc = ~crc32_le(~0, w->buf + sizeof(header), w->length - sizeof(header));
	memcpy(w->buf, &header, sizeof(header));
	*length = w->length;
	return w->buf;
}

/* Only a large set of pages is adopted; see mem/pinset.c. */
static void pvrdma_save_hints(struct pvrdma_writer *w)
{
	struct pvrdma_saved_hint saved = {};
	unsigned long handle;
	struct pvrdma_mr *mr;

	w->length = sizeof(struct pvrdma_saved_header);
	xa_for_each(pvrdma_objects(w->dev, PVRDMA_MR), handle, mr) {
		if (mr->kind != PVRDMA_MR_USER || !mr->hmr || mr->npages <= PVRDMA_FEW_PAGES)
			continue;
		saved.npages = mr->npages;
		pvrdma_record_open(w, &saved, sizeof(saved));
		pvrdma_put_pages(w, mr->hmr->pins);
		pvrdma_record_close(w, PVRDMA_RECORD_HINT, handle);
	}
}

/**
 * pvrdma_dev_save_hints() - list the pages that a destination should pin ahead of the load
 * @dev: an open device, which may be running
 * @length: receives the length of the list
 *
 * Context: takes the command lock.
 * Return: the list, to free with kvfree(), or an error pointer.
 */
void *pvrdma_dev_save_hints(struct pvrdma_dev *dev, size_t *length)
{
	struct pvrdma_writer w = { .dev = dev };

	mutex_lock(&dev->cmd_lock);
	pvrdma_save_hints(&w);
	if (w.length <= INT_MAX)
		w.buf = kvmalloc(w.length, GFP_KERNEL_ACCOUNT);
	if (w.buf)
		pvrdma_save_hints(&w);
	mutex_unlock(&dev->cmd_lock);
	return w.buf ? pvrdma_save_seal(&w, PVRDMA_HINTS_MAGIC, length) : ERR_PTR(-ENOMEM);
}

/**
 * pvrdma_dev_save() - write a paused device's state, and give up its addresses
 * @dev: the device
 * @config: its PCI configuration space
 * @length: receives the length of the state
 *
 * Context: takes the command lock.
 * Return: the state, to free with kvfree(), or an error pointer.
 */
void *pvrdma_dev_save(struct pvrdma_dev *dev, const u8 *config, size_t *length)
{
	struct pvrdma_writer w = { .dev = dev };
	struct pvrdma_datapath *dp = &dev->dp;
	int err = -ENOMEM;

	mutex_lock(&dev->cmd_lock);
	pvrdma_lanes_lock(dp);
	/*
	 * A device that has leaked is about to fail, and the NIC may still write to guest
	 * memory.
	 */
	if (dp->state == PVRDMA_STATE_FAILED ||
	    (pvrdma_is_up(dp) && pvrdma_host_has_leaked(&dp->host))) {
		pvrdma_log(&dp->obs,
			   "cannot save a device that has failed; unload the guest's driver first\n");
		err = pvrdma_refuse(&dp->obs, mig_refused, -EIO);
		trace_pvrdma_mig_refuse(dp->obs.id, 0, "failed");
	} else {
		pvrdma_save_all(&w, config);
		if (w.length <= INT_MAX)
			w.buf = kvmalloc(w.length, GFP_KERNEL_ACCOUNT);
	}
	if (w.buf) {
		pvrdma_save_all(&w, config);
		pvrdma_refusals_forget(dp, PVRDMA_REFUSED_SAVE, NULL);
		dev->handed_over = true;
		pvrdma_gids_follow(dev);
	}
	pvrdma_lanes_unlock(dp);
	mutex_unlock(&dev->cmd_lock);
	return w.buf ? pvrdma_save_seal(&w, PVRDMA_SAVED_MAGIC, length) : ERR_PTR(err);
}

/**
 * pvrdma_dev_saved_size() - estimate how long the saved state will be
 * @dev: an open device
 *
 * The estimate counts pinned pages, because nearly every record lists pages and takes under 48
 * bytes for each.
 *
 * Context: any.
 * Return: a size in bytes, which is enough for a VMM that sizes its buffer only once.
 */
u64 pvrdma_dev_saved_size(struct pvrdma_dev *dev)
{
	return SZ_64K + 48ULL * READ_ONCE(dev->dp.mem.pins);
}
