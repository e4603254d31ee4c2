// SPDX-License-Identifier: GPL-2.0
/*
 * Building a device from a saved state, which is as hostile as the guest.
 *
 * Objects are made by the functions that serve the guest's commands, under this mdev's
 * own limits and grants. A load pins guest memory but neither reads nor writes it, since
 * the VMM may still be filling it. It builds everything, or leaves nothing.
 */
#include <linux/crc32.h>
#include <linux/nospec.h>
#include <linux/sched/signal.h>

#include "control/private.h"

/* The record that is being loaded. */
struct pvrdma_reader {
	struct pvrdma_dev *dev;
	const void *record;
	u32 handle;
	const void *tail;		/* what follows its fixed part, in units of 16 bytes */
	u32 count;
	u8 *config;
	char detail[96];		/* for the log, if the error does not say it all */
};

static_assert(sizeof(struct pvrdma_run) == sizeof(struct pvrdma_sge), "units of a tail");

/**
 * pvrdma_dev_load_refuse() - say why a saved state is refused
 * @dev: the device
 * @offset: where in the state
 * @cause: a constant of one word
 * @detail: a sentence
 *
 * Context: does not sleep.
 */
void pvrdma_dev_load_refuse(struct pvrdma_dev *dev, u64 offset, const char *cause,
			    const char *detail)
{
	struct pvrdma_datapath *dp = &dev->dp;

	pvrdma_inc(&dp->obs, mig_refused);
	trace_pvrdma_mig_refuse(dp->obs.id, offset, cause);
	pvrdma_refusals_note(dp, PVRDMA_REFUSED_LOAD, &zgid, cause);
	pvrdma_log(&dp->obs, "cannot load the saved state, at byte %llu: %s\n", offset, detail);
}

static struct pvrdma_origin pvrdma_origin(const struct pvrdma_reader *r, u32 number)
{
	return (struct pvrdma_origin){ r->handle, number, r->tail, r->count };
}

static int pvrdma_cap_check(struct pvrdma_reader *r, const char *name, u64 saved, u64 ours)
{
	if (saved <= ours)
		return 0;
	snprintf(r->detail, sizeof(r->detail), "the guest was promised %s %llu, and this mdev has %llu",
		 name, saved, ours);
	return -EDQUOT;
}

#define CAP(name)	{ #name, offsetof(struct pvrdma_caps, name) }

/* What the guest has read and relies on. Each keeps its value, if this mdev can honour it. */
static const struct {
	const char *name;
	size_t offset;
} pvrdma_promises[] = {
	CAP(max_pd), CAP(max_cq), CAP(max_qp), CAP(max_srq), CAP(max_mr), CAP(max_ah),
	CAP(max_qp_wr), CAP(max_sge), CAP(max_sge_rd), CAP(max_cqe), CAP(max_srq_wr),
	CAP(max_srq_sge), CAP(max_qp_rd_atom), CAP(max_qp_init_rd_atom),
	CAP(max_fast_reg_page_list_len), CAP(max_uar), CAP(gid_tbl_len),
};

static int pvrdma_load_caps(struct pvrdma_reader *r, const struct pvrdma_saved_setup *setup)
{
	const struct pvrdma_caps *saved = &setup->caps;
	struct pvrdma_dev *dev = r->dev;
	struct pvrdma_caps *ours = &dev->dp.caps;
	int i, err;

	if (memchr_inv(saved->unused1, 0, sizeof(saved->unused1)) || saved->unused2 ||
	    memchr_inv(saved->unused3, 0, sizeof(saved->unused3)) ||
	    memchr_inv(saved->unused4, 0, sizeof(saved->unused4)))
		return -EINVAL;
	pvrdma_caps_init(dev);
	err = pvrdma_cap_check(r, "atomic_ops", saved->atomic_ops, ours->atomic_ops) ?:
	      pvrdma_cap_check(r, "max_mr_size", saved->max_mr_size, ours->max_mr_size);
	for (i = 0; !err && i < ARRAY_SIZE(pvrdma_promises); i++)
		err = pvrdma_cap_check(r, pvrdma_promises[i].name,
				       *(const u32 *)((const u8 *)saved + pvrdma_promises[i].offset),
				       *(const u32 *)((const u8 *)ours + pvrdma_promises[i].offset));
	if (err)
		return err;
	/* We read no other field. MRs above max_mr_size were never promised. */
	*ours = *saved;
	dev->longest_mr = min(dev->longest_mr, setup->longest_mr);
	return 0;
}

static bool pvrdma_index_fits(u32 index, u32 size)
{
	return index < 2ULL * size;
}

/* Takes the runs of one event ring from the front of the record's. */
static int pvrdma_load_event_ring(struct pvrdma_reader *r, enum pvrdma_object object, u32 size,
				  u32 index)
{
	struct pvrdma_events *events = &r->dev->dp.events;
	bool async = object == PVRDMA_OBJECT_ASYNC;
	struct pvrdma_origin from = { .runs = r->tail };
	s64 left = 1 + pvrdma_ring_pages(size, async ? sizeof(struct pvrdma_eqe) : sizeof(u32));
	int err;

	if (!is_power_of_2(size) || !pvrdma_index_fits(index, size))
		return -EINVAL;
	while (from.nr_runs < r->count && (left > 0 || !async))
		left -= from.runs[from.nr_runs++].npages;
	r->tail = from.runs + from.nr_runs;
	r->count -= from.nr_runs;
	err = pvrdma_event_ring_map(r->dev, object, size, 0, 0, &from);
	(async ? &events->async_ring : &events->notify_ring)->index = index;
	return err;
}

static int pvrdma_load_setup(struct pvrdma_reader *r, const struct pvrdma_saved_setup *setup)
{
	struct pvrdma_dev *dev = r->dev;
	int i, err;

	if (setup->causes >= BIT(PVRDMA_NUM_VECTORS))
		return -EINVAL;
	err = pvrdma_load_caps(r, setup) ?:
	      pvrdma_slot_map(dev, &dev->cmd_slot, setup->cmd_slot,
			      sizeof(struct pvrdma_request)) ?:
	      pvrdma_slot_map(dev, &dev->resp_slot, setup->resp_slot,
			      sizeof(struct pvrdma_response)) ?:
	      pvrdma_load_event_ring(r, PVRDMA_OBJECT_ASYNC, setup->async_size,
				     setup->async_index) ?:
	      pvrdma_load_event_ring(r, PVRDMA_OBJECT_NOTIFY, setup->notify_size,
				     setup->notify_index);
	if (err)
		return err;
	dev->mr_size_iova = setup->mr_size_iova;
	dev->uar_pfn = setup->uar_pfn;
	/* The search for a free handle wraps, so any value will do. */
	for (i = 0; i < ARRAY_SIZE(setup->next_handles); i++)
		dev->dp.tables[i].next = setup->next_handles[i];
	pvrdma_interrupts_cause(&dev->dp, setup->causes);
	pvrdma_dev_set_state(dev, PVRDMA_STATE_SHARED);
	return 0;
}

static int pvrdma_load_device(struct pvrdma_reader *r)
{
	const struct pvrdma_saved_device *saved = r->record;
	struct pvrdma_dev *dev = r->dev;
	int err;

	if (r->handle || saved->state > PVRDMA_STATE_ACTIVE)
		return -EINVAL;
	memcpy(r->config, saved->config, sizeof(saved->config));
	dev->dsr_low = saved->dsr_low;
	WRITE_ONCE(dev->err, saved->err);
	pvrdma_interrupts_mask(&dev->dp, saved->imr);
	if (saved->state == PVRDMA_STATE_IDLE)
		return r->count || memchr_inv(&saved->setup, 0, sizeof(saved->setup)) ? -EINVAL : 0;
	err = pvrdma_load_setup(r, &saved->setup);
	return err || saved->state == PVRDMA_STATE_SHARED ? err : pvrdma_dev_activate(dev);
}

static int pvrdma_load_gid(struct pvrdma_reader *r)
{
	const struct pvrdma_saved_gid *saved = r->record;
	int err = pvrdma_gid_bind(r->dev, r->handle, saved->gid);
	char buf[PVRDMA_GID_STRLEN];

	if (err == -EACCES)
		snprintf(r->detail, sizeof(r->detail), "the guest's address %s is not granted",
			 pvrdma_gid_format(buf, (const union ib_gid *)saved->gid));
	return err;
}

static int pvrdma_load_context(struct pvrdma_reader *r)
{
	const struct pvrdma_saved_context *saved = r->record;
	struct pvrdma_ctx *ctx;

	if ((saved->flags & ~PVRDMA_SAVED_CTX_INLINES) || saved->reserved)
		return -EINVAL;
	ctx = pvrdma_ctx_create(r->dev, r->handle);
	if (IS_ERR(ctx))
		return PTR_ERR(ctx);
	ctx->inlines = saved->flags;
	ctx->must_leave = saved->flags;
	return 0;
}

static int pvrdma_load_pd(struct pvrdma_reader *r)
{
	const struct pvrdma_saved_pd *saved = r->record;
	struct pvrdma_origin from = pvrdma_origin(r, 0);

	return saved->reserved ? -EINVAL :
	       PTR_ERR_OR_ZERO(pvrdma_pd_create(r->dev, saved->ctx, &from));
}

static int pvrdma_load_cq(struct pvrdma_reader *r)
{
	const struct pvrdma_saved_cq *saved = r->record;
	struct pvrdma_cmd_create_cq cmd = { .ctx = saved->ctx, .cqe = saved->size };
	struct pvrdma_origin from = pvrdma_origin(r, 0);
	struct pvrdma_cq *cq;

	if ((saved->flags & ~PVRDMA_SAVED_CQ_FLAGS) || saved->reserved ||
	    saved->armed > PVRDMA_ARM_ANY || saved->withheld > saved->size ||
	    !pvrdma_index_fits(saved->index, saved->size) ||
	    !pvrdma_index_fits(saved->withheld_until, saved->size))
		return -EINVAL;
	cq = pvrdma_cq_create(r->dev, &cmd, &from);
	if (IS_ERR(cq))
		return PTR_ERR(cq);

	pvrdma_lane_lock(pvrdma_obj_lane(&cq->obj));
	cq->ring.index = saved->index;
	cq->withheld = saved->withheld;
	cq->withheld_until = saved->withheld_until;
	cq->armed = saved->armed;
	cq->was_armed = saved->flags & PVRDMA_SAVED_CQ_WAS_ARMED;
	if (!cq->known && (saved->flags & PVRDMA_SAVED_CQ_KNOWN)) {
		cq->known = true;
		atomic_dec(&cq->obj.ctx->unknown_cqs);
	}
	if (saved->flags & PVRDMA_SAVED_CQ_OWED)
		pvrdma_cq_owe(cq);
	pvrdma_lane_unlock(pvrdma_obj_lane(&cq->obj));
	return 0;
}

static bool pvrdma_ring_fits(const struct pvrdma_saved_ring *ring)
{
	return pvrdma_index_fits(ring->index, ring->size) && ring->broken <= 1;
}

/* The guest's index is read again, and checked, when the device runs. */
static void pvrdma_load_ring(struct pvrdma_wq *wq, const struct pvrdma_saved_ring *ring)
{
	wq->ring.index = ring->index;
	wq->tail = ring->index;
	wq->head = ring->index;
	wq->broken = ring->broken;
}

static int pvrdma_load_srq(struct pvrdma_reader *r)
{
	const struct pvrdma_saved_srq *saved = r->record;
	struct pvrdma_cmd_create_srq cmd = {
		.pd = saved->pd, .attr = { saved->ring.size, saved->ring.max_sge },
	};
	struct pvrdma_origin from = pvrdma_origin(r, 0);
	struct pvrdma_srq *srq;

	if (!pvrdma_ring_fits(&saved->ring) || saved->limit > saved->ring.size)
		return -EINVAL;
	srq = pvrdma_srq_create(r->dev, &cmd, &from);
	if (IS_ERR(srq))
		return PTR_ERR(srq);
	pvrdma_load_ring(&srq->wq, &saved->ring);
	srq->loaded_limit = saved->limit;
	return 0;
}

static int pvrdma_load_mr(struct pvrdma_reader *r)
{
	const struct pvrdma_saved_mr *saved = r->record;
	struct pvrdma_cmd_create_mr cmd = {
		.start = saved->start, .length = saved->length, .pd = saved->pd,
		.access = saved->access, .kind = saved->kind, .npages = saved->npages,
	};
	struct pvrdma_origin from = pvrdma_origin(r, saved->key);

	if (saved->reserved ||
	    (saved->kind != PVRDMA_MR_USER && (r->count || saved->start || saved->length)))
		return -EINVAL;
	return PTR_ERR_OR_ZERO(pvrdma_mr_create(r->dev, &cmd, &from));
}

/* A pause has left every QP but QP1 in ERR or RESET. */
static bool pvrdma_saved_qp_fits(const struct pvrdma_saved_qp *saved)
{
	u32 events = BIT(PVRDMA_EVENT_QP_FATAL) | BIT(PVRDMA_EVENT_QP_LAST_WQE_REACHED);

	if ((saved->flags & ~PVRDMA_SAVED_QP_FLAGS) || (saved->owed & ~events) ||
	    saved->type > U8_MAX || saved->send_pages > U16_MAX || !pvrdma_ring_fits(&saved->sq))
		return false;
	if (saved->flags & PVRDMA_SAVED_QP_SRQ ? !!memchr_inv(&saved->rq, 0, sizeof(saved->rq)) :
						 saved->srq || !pvrdma_ring_fits(&saved->rq))
		return false;
	if (saved->state == IB_QPS_RESET)
		return !saved->sq.index && !saved->rq.index && !saved->owed;
	return saved->state == IB_QPS_ERR ||
	       (saved->type == PVRDMA_QPT_GSI && saved->state <= IB_QPS_SQD);
}

static int pvrdma_load_qp(struct pvrdma_reader *r)
{
	const struct pvrdma_saved_qp *saved = r->record;
	struct pvrdma_cmd_create_qp cmd = {
		.pd = saved->pd, .send_cq = saved->send_cq, .recv_cq = saved->recv_cq,
		.srq = saved->srq, .send_pages = saved->send_pages, .type = saved->type,
		.cap = { saved->sq.size, saved->rq.size, saved->sq.max_sge, saved->rq.max_sge },
		.sq_sig_all = !!(saved->flags & PVRDMA_SAVED_QP_SIGNAL_ALL),
		.is_srq = !!(saved->flags & PVRDMA_SAVED_QP_SRQ),
	};
	struct pvrdma_origin from = pvrdma_origin(r, saved->qpn);
	struct ib_qp_attr attr = { .qp_state = saved->state };
	struct pvrdma_qp *qp;

	if (!pvrdma_saved_qp_fits(saved))
		return -EINVAL;
	qp = pvrdma_qp_create(r->dev, &cmd, &from);
	if (IS_ERR(qp))
		return PTR_ERR(qp);
	if (qp->type == IB_QPT_GSI)
		qp->hq->ops->modify(qp->hq, &attr, IB_QP_STATE, NULL);

	pvrdma_lane_lock(pvrdma_obj_lane(&qp->obj));
	pvrdma_load_ring(&qp->sq, &saved->sq);
	pvrdma_load_ring(&qp->rq, &saved->rq);
	qp->qkey = saved->qkey;
	qp->cqes = saved->cqes;
	/* The first causes have the numbers of the states that they lead to. */
	while (qp->state != saved->state)
		pvrdma_qp_apply(qp, qp->state && saved->state == IB_QPS_ERR ? PVRDMA_CAUSE_TO_ERR :
				(enum pvrdma_cause)(qp->state + 1));
	pvrdma_qp_owe(qp, saved->owed);
	pvrdma_lane_unlock(pvrdma_obj_lane(&qp->obj));
	return 0;
}

/* Its SGEs are checked like any others, when the device runs and posts it. */
static int pvrdma_load_receive(struct pvrdma_reader *r)
{
	struct pvrdma_srq *srq = pvrdma_obj_find(&r->dev->dp, PVRDMA_SRQ, r->handle, NULL);
	const struct pvrdma_saved_receive *saved = r->record;
	struct pvrdma_req *req;

	if (!srq || r->count > srq->wq.max_sge)
		return -EINVAL;
	pvrdma_lane_lock(pvrdma_obj_lane(&srq->obj));
	req = pvrdma_wq_take(&srq->wq);
	if (req) {
		req->wr_id = saved->wr_id;
		req->nr_sges = r->count;
		memcpy(pvrdma_req_guest_sges(req), r->tail, r->count * sizeof(struct pvrdma_sge));
		pvrdma_wq_restore(req);
	}
	pvrdma_lane_unlock(pvrdma_obj_lane(&srq->obj));
	return req ? 0 : -EINVAL;
}

static int pvrdma_load_completion(struct pvrdma_reader *r)
{
	struct pvrdma_qp *qp = pvrdma_obj_find(&r->dev->dp, PVRDMA_QP, r->handle, NULL);
	const struct pvrdma_saved_completion *saved = r->record;
	struct pvrdma_req *req;

	if (!qp || qp->state == IB_QPS_RESET || saved->reserved ||
	    saved->status > PVRDMA_WC_GENERAL_ERR)
		return -EINVAL;
	pvrdma_lane_lock(pvrdma_obj_lane(&qp->obj));
	req = pvrdma_wq_take(!(saved->opcode & PVRDMA_WC_RECV) ? &qp->sq :
			     qp->srq ? &qp->srq->wq : &qp->rq);
	if (req) {
		req->wr_id = saved->wr_id;
		req->work.length = saved->length;
		req->work.imm = saved->imm_data;
		req->work.vendor_err = saved->vendor_err;
		req->work.status = saved->status;
		req->src_qp = saved->src_qp;
		req->wc_opcode = saved->opcode;
		req->wc_flags = saved->flags;
		req->network = saved->network;
		pvrdma_cq_restore(qp, req);
	}
	pvrdma_lane_unlock(pvrdma_obj_lane(&qp->obj));
	return req ? 0 : -EINVAL;
}

#define LOADER(name, has_tail) \
	{ #name, pvrdma_load_##name, sizeof(struct pvrdma_saved_##name), has_tail }

static const struct pvrdma_loader {
	const char *name;
	int (*load)(struct pvrdma_reader *r);
	u32 size;
	bool has_tail;
} pvrdma_loaders[PVRDMA_NUM_RECORDS] = {
	[PVRDMA_RECORD_DEVICE]		= LOADER(device, true),
	[PVRDMA_RECORD_GID]		= LOADER(gid, false),
	[PVRDMA_RECORD_CONTEXT]		= LOADER(context, false),
	[PVRDMA_RECORD_PD]		= LOADER(pd, false),
	[PVRDMA_RECORD_CQ]		= LOADER(cq, true),
	[PVRDMA_RECORD_SRQ]		= LOADER(srq, true),
	[PVRDMA_RECORD_MR]		= LOADER(mr, true),
	[PVRDMA_RECORD_QP]		= LOADER(qp, true),
	[PVRDMA_RECORD_RECEIVE]		= LOADER(receive, true),
	[PVRDMA_RECORD_COMPLETION]	= LOADER(completion, false),
};

/* What an error means. The last entry stands for every other. */
static const struct pvrdma_load_failure {
	int err;
	const char *cause, *words;
} pvrdma_load_failures[] = {
	{ -EDQUOT, "limit", "exceeds max_pinned_bytes, max_queue_bytes or the rdma cgroup" },
	{ -EACCES, "not-granted", "is not granted" },
	{ -ENOMEM, "memlock", "needs more than the VMM's memlock limit, or the host has" },
	{ -EFAULT, "unpinnable", "has pages that cannot be pinned" },
	{ -EINVAL, "malformed", "is malformed" },
	{ -ENOENT, "malformed", "belongs to no object" },
	{ -EBUSY, "malformed", "is there twice" },
	{ 0, "host", "cannot be made on this host's device" },
};

static void pvrdma_record_refuse(struct pvrdma_reader *r, const char *name, u64 offset, int err)
{
	const struct pvrdma_load_failure *known = pvrdma_load_failures;

	while (known->err && known->err != err)
		known++;
	if (!r->detail[0])
		snprintf(r->detail, sizeof(r->detail), "%s %u %s", name, r->handle, known->words);
	pvrdma_dev_load_refuse(r->dev, offset, known->cause, r->detail);
}

/* The loader of a record that may follow one of type @last, and fits the @left bytes. */
static const struct pvrdma_loader *pvrdma_record_check(struct pvrdma_dev *dev,
						       const struct pvrdma_record *record, int last,
						       u64 left)
{
	const struct pvrdma_loader *loader;

	if (left < sizeof(*record) || record->type >= PVRDMA_NUM_RECORDS || record->reserved)
		return NULL;
	if (last < 0 ? record->type != PVRDMA_RECORD_DEVICE :
	    record->type < max(last, 1) || dev->dp.state != PVRDMA_STATE_ACTIVE)
		return NULL;
	loader = &pvrdma_loaders[array_index_nospec(record->type, PVRDMA_NUM_RECORDS)];
	if (record->length < loader->size || record->length > left ||
	    (record->length - loader->size) % sizeof(struct pvrdma_run))
		return NULL;
	return loader->has_tail || record->length == loader->size ? loader : NULL;
}

static int pvrdma_load_records(struct pvrdma_reader *r, const void *stream, u64 length)
{
	u64 offset = sizeof(struct pvrdma_saved_header);
	const struct pvrdma_loader *loader;
	const struct pvrdma_record *record;
	int err, last = -1;

	for (; offset < length; offset += record->length, last = record->type) {
		record = stream + offset;
		loader = pvrdma_record_check(r->dev, record, last, length - offset);
		if (!loader) {
			pvrdma_dev_load_refuse(r->dev, offset, "malformed",
					       "a record is unknown, misplaced or of the wrong length");
			return -EINVAL;
		}
		r->record = record;
		r->handle = record->handle;
		r->tail = r->record + loader->size;
		r->count = (record->length - loader->size) / sizeof(struct pvrdma_run);
		err = fatal_signal_pending(current) ? -EINTR : loader->load(r);
		if (err) {
			pvrdma_record_refuse(r, loader->name, offset, err);
			return err;
		}
		pvrdma_inc(&r->dev->dp.obs, mig_loaded);
		trace_pvrdma_mig_load(r->dev->dp.obs.id, record->type, r->handle, record->length);
		cond_resched();
	}
	return 0;
}

/* No state that fits this mdev's limits is longer. A request costs more queue memory than here. */
static u64 pvrdma_longest_state(const struct pvrdma_dev *dev)
{
	const u64 *limits = dev->settings.limits;
	u64 objects = PVRDMA_MAX_GIDS + PVRDMA_MAX_UAR;
	int i;

	for (i = 0; i <= PVRDMA_LIMIT_MR; i++)
		objects += limits[i];
	return min_t(u64, INT_MAX, SZ_4K + objects * sizeof(struct pvrdma_saved_qp) +
		     (limits[PVRDMA_LIMIT_PINNED_BYTES] >> PAGE_SHIFT) * sizeof(struct pvrdma_run) +
		     min_t(u64, limits[PVRDMA_LIMIT_QUEUE_BYTES], INT_MAX));
}

/**
 * pvrdma_dev_load_length() - check the header of a saved state
 * @dev: the device
 * @header: our copy of it
 *
 * Context: does not sleep.
 * Return: the length of the whole state, or -EINVAL.
 */
s64 pvrdma_dev_load_length(struct pvrdma_dev *dev, const struct pvrdma_saved_header *header)
{
	if (header->magic != PVRDMA_SAVED_MAGIC ||
	    header->length < sizeof(*header) + sizeof(struct pvrdma_saved_device))
		pvrdma_dev_load_refuse(dev, 0, "malformed", "it is no state of this device");
	else if (header->version != PVRDMA_SAVED_VERSION)
		pvrdma_dev_load_refuse(dev, 0, "version",
				       "its version is unknown; a newer module may load it");
	else if (header->length > pvrdma_longest_state(dev))
		pvrdma_dev_load_refuse(dev, 0, "limit", "it is longer than this mdev's limits allow");
	else
		return header->length;
	return -EINVAL;
}

/**
 * pvrdma_dev_load() - build a device from a saved state
 * @dev: paused and cleared
 * @stream: our copy of the state, whose header has been checked
 * @config: receives its PCI configuration space, unchecked
 *
 * Context: a thread of the VMM. It takes the command lock.
 * Return: 0, or a negative errno once the log says why and nothing is left.
 */
int pvrdma_dev_load(struct pvrdma_dev *dev, const void *stream, u8 *config)
{
	const struct pvrdma_saved_header *header = stream;
	struct pvrdma_reader r = { .dev = dev, .config = config };
	int err = -ENODEV;

	if (header->crc != ~crc32_le(~0, stream + sizeof(*header),
				     header->length - sizeof(*header))) {
		pvrdma_dev_load_refuse(dev, 0, "checksum", "its checksum is wrong");
		return -EBADMSG;
	}
	mutex_lock(&dev->cmd_lock);
	pvrdma_refusals_forget(&dev->dp, PVRDMA_REFUSED_LOAD, NULL);
	if (dev->removed || pvrdma_host_is_wedged(&dev->dp.host))
		pvrdma_dev_load_refuse(dev, 0, "host", "the host's device has failed or is gone");
	else
		err = pvrdma_load_records(&r, stream, header->length);
	if (err)
		pvrdma_dev_teardown(dev);
	mutex_unlock(&dev->cmd_lock);
	return err;
}
