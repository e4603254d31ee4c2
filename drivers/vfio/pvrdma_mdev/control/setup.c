// SPDX-License-Identifier: GPL-2.0
/*
 * The guest's set-up: its shared region, command slots and event rings.
 */
#include "control/private.h"

int pvrdma_slot_map(struct pvrdma_dev *dev, struct pvrdma_slot *slot, u64 iova, u32 length)
{
	struct pvrdma_pins *pins;

	pins = pvrdma_pins_vmap(pvrdma_pins_from_range(&dev->dp.mem, iova, length));
	if (IS_ERR(pins))
		return PTR_ERR(pins);
	*slot = (struct pvrdma_slot){ pins, iova, pins->vaddr + offset_in_page(iova) };
	return 0;
}

static u32 pvrdma_event_stride(enum pvrdma_object object)
{
	return object == PVRDMA_OBJECT_ASYNC ? sizeof(struct pvrdma_eqe) : sizeof(u32);
}

/* Pins and maps the async or the notification ring. @size must be a power of two. */
int pvrdma_event_ring_map(struct pvrdma_dev *dev, enum pvrdma_object object, u32 size, u64 pdir,
			  u32 offered, const struct pvrdma_origin *from)
{
	bool async = object == PVRDMA_OBJECT_ASYNC;
	u32 stride = pvrdma_event_stride(object);
	struct pvrdma_pins *pins;

	pins = pvrdma_ring_pin(dev, NULL, pdir, offered, 1 + pvrdma_ring_pages(size, stride),
			       object, from);
	if (IS_ERR(pins))
		return PTR_ERR(pins);
	*(async ? &dev->async_pins : &dev->notify_pins) = pins;
	pvrdma_ring_init(async ? &dev->dp.events.async_ring : &dev->dp.events.notify_ring, pins,
			 PVRDMA_STATE_RX, 1, size, stride);
	return 0;
}

/*
 * Maps an event ring that the shared region describes. The guest derives a bit mask from the
 * number of entries that fit the pages, even if that number is not a power of two. Its indexes
 * then wrap like those of a ring whose size is the lowest set bit of that number.
 */
static int pvrdma_event_ring_share(struct pvrdma_dev *dev, enum pvrdma_object object,
				   const struct pvrdma_ring_info *info)
{
	u32 size = 1;

	if (info->num_pages > 1 && info->num_pages <= PVRDMA_PDIR_MAX_PAGES)
		size = BIT(__ffs((info->num_pages - 1) *
				 (PAGE_SIZE / pvrdma_event_stride(object))));
	return pvrdma_event_ring_map(dev, object, size, info->pdir, info->num_pages, NULL);
}

static int pvrdma_dsr_apply(struct pvrdma_dev *dev, const struct pvrdma_dsr *dsr)
{
	if (dsr->driver_version != PVRDMA_VERSION) {
		trace_pvrdma_err_vers(dev->dp.obs.id, dsr->driver_version);
		pvrdma_log(&dev->dp.obs, "the guest's driver has version %u, not %u\n",
			   dsr->driver_version, PVRDMA_VERSION);
		return -EPROTONOSUPPORT;
	}
	dev->uar_pfn = dsr->uar_pfn;
	return pvrdma_slot_map(dev, &dev->cmd_slot, dsr->cmd_slot, sizeof(struct pvrdma_request)) ?:
	       pvrdma_slot_map(dev, &dev->resp_slot, dsr->resp_slot,
			       sizeof(struct pvrdma_response)) ?:
	       pvrdma_event_ring_share(dev, PVRDMA_OBJECT_ASYNC, &dsr->async_ring) ?:
	       pvrdma_event_ring_share(dev, PVRDMA_OBJECT_NOTIFY, &dsr->notify_ring);
}

/* The cause and the advice for each errno of a failed set-up. The last entry is the default. */
static const struct pvrdma_setup_failure {
	int err;
	const char *cause, *advice;
} pvrdma_setup_failures[] = {
	{ -EPROTONOSUPPORT, "version", "the guest needs Linux 5.5 or later" },
	{ -EFAULT, "unpinnable",
	  "cannot pin its pages; use memfd or huge pages for shared RAM, and no guest IOMMU" },
	{ -ENOMEM, "memlock", "the VMM's memlock limit or the host's memory is used up" },
	{ -EDQUOT, "limit", "max_pinned_bytes or the VMM's memlock limit is too low" },
	{ 0, "malformed", "the guest's driver described impossible rings" },
};

static void pvrdma_setup_refuse(struct pvrdma_dev *dev, int err)
{
	const struct pvrdma_setup_failure *known = pvrdma_setup_failures;

	while (known->err && known->err != err)
		known++;
	pvrdma_log(&dev->dp.obs, "the guest's set-up failed: %s\n", known->advice);
	pvrdma_refusals_note(&dev->dp, PVRDMA_REFUSED_SETUP, &zgid, known->cause);
}

/*
 * Sets the device up from the shared region at @iova. This begins with a teardown, because a
 * guest driver whose probe has failed frees its pages without resetting the device.
 */
int pvrdma_dev_share(struct pvrdma_dev *dev, u64 iova)
{
	struct pvrdma_datapath *dp = &dev->dp;
	struct pvrdma_slot shared = {};
	struct pvrdma_dsr dsr;
	int err;

	pvrdma_dev_teardown(dev);
	if (dev->removed || pvrdma_host_has_leaked(&dp->host))
		return pvrdma_refuse(&dp->obs, bad_state, -ENODEV);

	err = pvrdma_slot_map(dev, &shared, iova, sizeof(dsr));
	if (!err) {
		memcpy(&dsr, shared.at, sizeof(dsr));
		/* The guest can change the region, so only the copy may be read from here on. */
		barrier();
		err = pvrdma_dsr_apply(dev, &dsr);
	}
	/* The pin limit may have changed since the device was opened. */
	pvrdma_caps_init(dev);
	if (!err)
		memcpy(shared.at + offsetof(struct pvrdma_dsr, caps), &dp->caps, sizeof(dp->caps));
	pvrdma_pins_release(shared.pins);
	if (err) {
		pvrdma_dev_teardown(dev);
		pvrdma_setup_refuse(dev, err);
		return pvrdma_refuse(&dp->obs, bad_setup, err);
	}
	pvrdma_refusals_forget(dp, PVRDMA_REFUSED_SETUP, NULL);
	pvrdma_refusals_forget(dp, PVRDMA_REFUSED_MOVE, NULL);
	dev->mr_size_iova = iova + offsetof(struct pvrdma_dsr, caps.max_mr_size);
	pvrdma_dev_set_state(dev, PVRDMA_STATE_SHARED);
	return 0;
}

int pvrdma_dev_activate(struct pvrdma_dev *dev)
{
	struct pvrdma_datapath *dp = &dev->dp;
	struct pvrdma_ctx *ctx;
	u32 i;

	if (dp->state == PVRDMA_STATE_ACTIVE)
		return 0;
	if (dp->state != PVRDMA_STATE_SHARED)
		return pvrdma_refuse(&dp->obs, bad_state, -ENODEV);
	ctx = kzalloc(struct_size(ctx, lanes, dp->nr_lanes), GFP_KERNEL_ACCOUNT);
	if (!ctx)
		return -ENOMEM;
	pvrdma_ctx_init(dp, ctx);

	pvrdma_lanes_lock(dp);
	/* Drop the events from before activation, when the guest could not yet receive them. */
	for (i = 0; i < dp->nr_lanes; i++)
		WRITE_ONCE(dp->lanes[i].flags, 0);
	dp->kernel_ctx = ctx;
	pvrdma_poll_attach(dp, ctx);
	pvrdma_lanes_unlock(dp);
	pvrdma_dev_set_state(dev, PVRDMA_STATE_ACTIVE);
	pvrdma_pairings_start(dev);
	pvrdma_dev_trace(dev, PVRDMA_LIFE_ACTIVATE);
	return 0;
}
