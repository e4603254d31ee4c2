// SPDX-License-Identifier: GPL-2.0
/*
 * Loading what a guest has set up: its capabilities, registers, event rings and addresses.
 */
#include "control/load.h"

static int pvrdma_cap_check(struct pvrdma_reader *r, const char *name, u64 saved, u64 ours)
{
	if (saved <= ours)
		return 0;
	snprintf(r->detail, sizeof(r->detail),
		 "the guest was promised %s %llu, and this mdev has %llu", name, saved, ours);
	return -EDQUOT;
}

#define CAP(name)	{ #name, offsetof(struct pvrdma_caps, name) }

/*
 * The capabilities that the guest has read and relies on. Each keeps its saved value, and the
 * load fails if this mdev cannot offer that much.
 */
static const struct {
	const char *name;
	size_t offset;
} pvrdma_promises[] = {
	CAP(max_pd), CAP(max_cq), CAP(max_qp), CAP(max_srq), CAP(max_mr), CAP(max_ah),
	CAP(max_qp_wr), CAP(max_sge), CAP(max_sge_rd), CAP(max_cqe), CAP(max_srq_wr),
	CAP(max_srq_sge), CAP(max_qp_rd_atom), CAP(max_qp_init_rd_atom),
	CAP(max_fast_reg_page_list_len), CAP(max_uar), CAP(gid_tbl_len),
};

static u32 pvrdma_promise(const struct pvrdma_caps *caps, int i)
{
	return *(const u32 *)((const u8 *)caps + pvrdma_promises[i].offset);
}

static int pvrdma_load_caps(struct pvrdma_reader *r, const struct pvrdma_saved_setup *setup)
{
	const struct pvrdma_caps *saved = &setup->caps;
	struct pvrdma_dev *dev = r->dev;
	struct pvrdma_caps *ours = &dev->dp.caps;
	int i, err;

	/*
	 * max_sge must not be 0. Every queue has room for one SGE, which even an empty request
	 * writes.
	 */
	if (!saved->max_sge ||
	    memchr_inv(saved->unused1, 0, sizeof(saved->unused1)) || saved->unused2 ||
	    memchr_inv(saved->unused3, 0, sizeof(saved->unused3)) ||
	    memchr_inv(saved->unused4, 0, sizeof(saved->unused4)))
		return -EINVAL;
	pvrdma_caps_init(dev);
	err = pvrdma_cap_check(r, "atomic_ops", saved->atomic_ops, ours->atomic_ops) ?:
	      pvrdma_cap_check(r, "max_mr_size", saved->max_mr_size, ours->max_mr_size);
	for (i = 0; !err && i < ARRAY_SIZE(pvrdma_promises); i++)
		err = pvrdma_cap_check(r, pvrdma_promises[i].name,
				       pvrdma_promise(saved, i), pvrdma_promise(ours, i));
	if (err)
		return err;
	/*
	 * The module reads no other field of the capabilities, so those need no check. MRs
	 * longer than max_mr_size were never promised, so longest_mr may shrink.
	 */
	*ours = *saved;
	dev->longest_mr = min(dev->longest_mr, setup->longest_mr);
	return 0;
}

/* Loads one event ring, and takes its pages from the front of the record's remaining runs. */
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
	/* The search for a free handle wraps around, so these values need no check. */
	for (i = 0; i < ARRAY_SIZE(setup->next_handles); i++)
		dev->dp.tables[i].next = setup->next_handles[i];
	pvrdma_interrupts_cause(&dev->dp, setup->causes);
	pvrdma_dev_set_state(dev, PVRDMA_STATE_SHARED);
	return 0;
}

int pvrdma_load_device(struct pvrdma_reader *r)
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

int pvrdma_load_gid(struct pvrdma_reader *r)
{
	const struct pvrdma_saved_gid *saved = r->record;
	int err = pvrdma_gid_bind(r->dev, r->handle, saved->gid);
	char buf[PVRDMA_GID_STRLEN];

	if (err == -EACCES)
		snprintf(r->detail, sizeof(r->detail), "the guest's address %s is not granted",
			 pvrdma_gid_format(buf, (const union ib_gid *)saved->gid));
	return err;
}
