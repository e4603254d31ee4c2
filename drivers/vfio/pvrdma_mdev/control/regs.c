// SPDX-License-Identifier: GPL-2.0
/*
 * The registers of BAR1, and the set-up that the guest drives through them.
 * Accesses come from a vCPU thread that holds the VMM's global lock.
 */
#include "datapath/internal.h"

/* Maps a structure at any guest address, and returns where it is. */
static void *pvrdma_slot_map(struct pvrdma_dev *dev, struct pvrdma_pins **slot,
			     u64 iova, u32 length)
{
	struct pvrdma_pins *pins;

	pins = pvrdma_pins_vmap(pvrdma_pins_from_range(&dev->mem, iova, length));
	if (IS_ERR(pins))
		return ERR_CAST(pins);
	*slot = pins;
	return pins->vaddr + offset_in_page(iova);
}

/*
 * The guest uses the number of entries that fit the pages as a bit mask,
 * though it is no power of two. Its indexes then wrap as those of a ring
 * whose size is that number's lowest bit.
 */
static int pvrdma_event_ring_map(struct pvrdma_dev *dev, struct pvrdma_ring *ring,
				 struct pvrdma_pins **slot,
				 const struct pvrdma_ring_info *info, u32 stride,
				 enum pvrdma_object object)
{
	struct pvrdma_pins *pins;
	u32 size = 1;

	if (info->num_pages > 1 && info->num_pages <= PVRDMA_PDIR_MAX_PAGES)
		size = BIT(__ffs((info->num_pages - 1) * (PAGE_SIZE / stride)));
	pins = pvrdma_ring_pages_get(dev, info->pdir, info->num_pages,
				     1 + pvrdma_ring_pages(size, stride), object);
	if (IS_ERR(pins))
		return PTR_ERR(pins);
	*slot = pins;
	pvrdma_ring_init(ring, pins, PVRDMA_STATE_RX, 1, size, stride);
	return 0;
}

static int pvrdma_dsr_apply(struct pvrdma_dev *dev, const struct pvrdma_dsr *dsr)
{
	if (dsr->driver_version != PVRDMA_VERSION) {
		trace_pvrdma_err_vers(dev->obs.id, dsr->driver_version);
		pvrdma_log(&dev->obs, "the guest's driver has version %u, not %u\n",
			   dsr->driver_version, PVRDMA_VERSION);
		return -EPROTONOSUPPORT;
	}
	dev->uar_pfn = dsr->uar_pfn;
	dev->cmd_slot = pvrdma_slot_map(dev, &dev->cmd_pins, dsr->cmd_slot,
					sizeof(struct pvrdma_request));
	if (IS_ERR(dev->cmd_slot))
		return PTR_ERR(dev->cmd_slot);
	dev->resp_slot = pvrdma_slot_map(dev, &dev->resp_pins, dsr->resp_slot,
					 sizeof(struct pvrdma_response));
	if (IS_ERR(dev->resp_slot))
		return PTR_ERR(dev->resp_slot);

	return pvrdma_event_ring_map(dev, &dev->async_ring, &dev->async_pins,
				     &dsr->async_ring, sizeof(struct pvrdma_eqe),
				     PVRDMA_OBJECT_ASYNC) ?:
	       pvrdma_event_ring_map(dev, &dev->notify_ring, &dev->notify_pins,
				     &dsr->notify_ring, sizeof(u32),
				     PVRDMA_OBJECT_NOTIFY);
}

/* What a failed set-up means. The last entry stands for every other error. */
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
	pvrdma_log(&dev->obs, "the guest's set-up failed: %s\n", known->advice);
	pvrdma_refusals_note(dev, PVRDMA_REFUSED_SETUP, &zgid, known->cause);
}

/* A driver whose probe failed frees its pages with no reset, so start clean. */
static int pvrdma_dsr_load(struct pvrdma_dev *dev, u64 iova)
{
	struct pvrdma_pins *pins = NULL;
	struct pvrdma_dsr dsr;
	void *shared;
	int err;

	pvrdma_dev_teardown(dev);
	if (dev->removed)
		return pvrdma_refuse(&dev->obs, bad_state, -ENODEV);

	shared = pvrdma_slot_map(dev, &pins, iova, sizeof(dsr));
	err = PTR_ERR_OR_ZERO(shared);
	if (!err) {
		memcpy(&dsr, shared, sizeof(dsr));
		barrier();	/* from here on, only the copy */
		err = pvrdma_dsr_apply(dev, &dsr);
	}
	/* The pin limit may have changed since the device was opened. */
	pvrdma_caps_init(dev);
	if (!err)
		memcpy(shared + offsetof(struct pvrdma_dsr, caps), &dev->caps,
		       sizeof(dev->caps));
	pvrdma_pins_release(pins);
	if (err) {
		pvrdma_dev_teardown(dev);
		pvrdma_setup_refuse(dev, err);
		return pvrdma_refuse(&dev->obs, bad_setup, err);
	}
	pvrdma_refusals_forget(dev, PVRDMA_REFUSED_SETUP, NULL);
	dev->mr_size_iova = iova + offsetof(struct pvrdma_dsr, caps.max_mr_size);

	mutex_lock(&dev->lock);
	dev->state = PVRDMA_STATE_SHARED;
	mutex_unlock(&dev->lock);
	return 0;
}

static int pvrdma_activate(struct pvrdma_dev *dev)
{
	struct pvrdma_ctx *ctx;

	if (dev->state == PVRDMA_STATE_ACTIVE)
		return 0;
	if (dev->state != PVRDMA_STATE_SHARED)
		return pvrdma_refuse(&dev->obs, bad_state, -ENODEV);
	ctx = pvrdma_kernel_ctx_create();
	if (!ctx)
		return -ENOMEM;

	pvrdma_lock(dev);
	dev->state = PVRDMA_STATE_ACTIVE;
	dev->kernel_ctx = ctx;
	dev->host.events = 0;
	pvrdma_poll_attach(dev, ctx);
	pvrdma_unlock(dev);
	pvrdma_dev_trace(dev, PVRDMA_LIFE_ACTIVATE);
	return 0;
}

static int pvrdma_control(struct pvrdma_dev *dev, u32 op)
{
	switch (op) {
	case PVRDMA_CTL_ACTIVATE:
		return pvrdma_activate(dev);
	case PVRDMA_CTL_UNQUIESCE:
		if (dev->state != PVRDMA_STATE_ACTIVE)
			return pvrdma_refuse(&dev->obs, bad_state, -ENODEV);
		return 0;
	case PVRDMA_CTL_RESET:
		pvrdma_dev_teardown(dev);
		pvrdma_dev_trace(dev, PVRDMA_LIFE_RESET);
		return 0;
	default:
		return pvrdma_refuse(&dev->obs, bad_value, -EINVAL);
	}
}

/* @offset is PVRDMA_REG_INVALID plus the real one for an odd access. */
u32 pvrdma_dev_reg_read(struct pvrdma_dev *dev, u32 offset)
{
	u32 val = 0;

	switch (offset) {
	case PVRDMA_REG_VERSION:
		val = PVRDMA_VERSION;
		break;
	case PVRDMA_REG_ERR:
		val = READ_ONCE(dev->err);
		break;
	case PVRDMA_REG_IMR:
		val = READ_ONCE(dev->imr);
		break;
	case PVRDMA_REG_ICR:	/* only for a shared line, which we lack */
	case PVRDMA_REG_MACL:
	case PVRDMA_REG_MACH:
		break;
	default:
		pvrdma_inc(&dev->obs, bad_access);
	}
	pvrdma_inc(&dev->obs, regs_reads);
	trace_pvrdma_regs_read(dev->obs.id, offset & ~PVRDMA_REG_INVALID, val);
	return val;
}

void pvrdma_dev_reg_write(struct pvrdma_dev *dev, u32 offset, u32 val)
{
	pvrdma_inc(&dev->obs, regs_writes);
	trace_pvrdma_regs_write(dev->obs.id, offset & ~PVRDMA_REG_INVALID, val,
				offset == PVRDMA_REG_CTL ? val : PVRDMA_CTL_NONE);

	switch (offset) {
	case PVRDMA_REG_DSRLOW:
	case PVRDMA_REG_DSRHIGH:
	case PVRDMA_REG_CTL:
		mutex_lock(&dev->cmd_lock);
		if (offset == PVRDMA_REG_DSRLOW)
			dev->dsr_low = val;
		else if (offset == PVRDMA_REG_DSRHIGH)
			WRITE_ONCE(dev->err, -pvrdma_dsr_load(dev, (u64)val << 32 | dev->dsr_low));
		else
			WRITE_ONCE(dev->err, -pvrdma_control(dev, val));
		mutex_unlock(&dev->cmd_lock);
		break;
	case PVRDMA_REG_REQUEST:
		pvrdma_command_request(dev);
		break;
	case PVRDMA_REG_IMR:
		pvrdma_lock(dev);
		WRITE_ONCE(dev->imr, val);
		pvrdma_unlock(dev);
		break;
	case PVRDMA_REG_MACL:	/* the host's MAC address is the one in use */
	case PVRDMA_REG_MACH:
		break;
	default:
		pvrdma_inc(&dev->obs, bad_access);
	}
}
