// SPDX-License-Identifier: GPL-2.0
/*
 * VFIO's migration states. VFIO breaks each request down into the single steps that this file
 * implements.
 *
 * The device never writes to another device's BAR, so the P2P states need no work. Pre-copy is
 * offered only with the setting pin_early, and sends nothing but hints.
 *
 * QEMU asks for STOP at every pause of its VM, but the device need leave guest memory alone only
 * if that memory is being copied. QEMU asks for the size of the state before it copies the first
 * page, and again before it decides to stop the VM. It never does so for a mere pause. That query
 * is the warning. A stop is hard if there has been a warning, and otherwise soft until one comes.
 *
 * A save is correct only if the VMM's image of guest memory has everything that the device
 * wrote. Two of QEMU's sequences break that rule, and the module refuses the save in both:
 *
 * - iommufd reports no dirty pages for an mdev, so the device must not run while memory is being
 *   copied, unless it keeps a dirty log of its own.
 * - After a failed save, QEMU asks for RUNNING even if the VM stays paused. A second attempt
 *   then stops the device only after the memory has been sent. The module recognizes this case
 *   by the jump straight to RUNNING: when a VM really starts or stops, QEMU asks for RUNNING_P2P
 *   or STOP in a separate request. A write to a BAR also shows that the VM runs.
 */
#include "vfio/vfio.h"

/* A warning that lapses too early costs an attempt to save, but no data. */
#define PVRDMA_WARNING_LIFETIME	(30 * HZ)

static_assert((int)PVRDMA_MIG_RUNNING_P2P == VFIO_DEVICE_STATE_RUNNING_P2P, "states");

/* Ends the state's file, if there is one. With @judge, an incomplete load is an error. */
static int pvrdma_migration_end_file(struct pvrdma_migration *migration, bool judge)
{
	struct file *file = migration->file;

	migration->file = NULL;
	return file ? pvrdma_stream_end(file, judge) : 0;
}

static bool pvrdma_state_precopies(u32 state)
{
	return state == PVRDMA_MIG_PRE_COPY || state == PVRDMA_MIG_PRE_COPY_P2P;
}

static bool pvrdma_state_runs(u32 state)
{
	return state == VFIO_DEVICE_STATE_RUNNING || state == VFIO_DEVICE_STATE_RUNNING_P2P ||
	       pvrdma_state_precopies(state);
}

static void pvrdma_migration_stop(struct pvrdma_pci *pci, enum vfio_device_mig_state goal)
{
	struct pvrdma_migration *migration = &pci->migration;
	bool hard = goal == VFIO_DEVICE_STATE_STOP_COPY || READ_ONCE(migration->pauses_hard) ||
		    (migration->warned &&
		     time_before(jiffies, migration->warned + PVRDMA_WARNING_LIFETIME));

	/* A load is about to destroy every connection. */
	if (goal != VFIO_DEVICE_STATE_RESUMING)
		pvrdma_dev_pause(&pci->dev, hard ? PVRDMA_PAUSE_HARD : PVRDMA_PAUSE_SOFT);
}

static void pvrdma_migration_run(struct pvrdma_pci *pci)
{
	pvrdma_config_follow(pci);
	pvrdma_regs_show(pci);
	pvrdma_dev_resume(&pci->dev);
	/*
	 * The VMM moves memory slots while the device is stopped, so a loss of the registers'
	 * tracking was ignored until now.
	 */
	if (pvrdma_regs_are_lost(pci))
		pvrdma_dev_lose_registers(&pci->dev);
}

static int pvrdma_migration_open(struct pvrdma_migration *migration, struct file *file)
{
	if (!IS_ERR(file))
		migration->file = file;
	return PTR_ERR_OR_ZERO(file);
}

/* Takes one step to @to, on the way to @goal. */
static int pvrdma_migration_step(struct pvrdma_pci *pci, enum vfio_device_mig_state to,
				 enum vfio_device_mig_state goal)
{
	struct pvrdma_migration *migration = &pci->migration;
	enum vfio_device_mig_state from = migration->state;

	if (from == VFIO_DEVICE_STATE_STOP_COPY || from == VFIO_DEVICE_STATE_RESUMING) {
		migration->warned = 0;
		return pvrdma_migration_end_file(migration, true);
	}
	if (to == VFIO_DEVICE_STATE_RESUMING) {
		int err = pvrdma_migration_open(migration, pvrdma_stream_load(pci));

		/* The device stays in STOP, for which it has not been paused. */
		if (err)
			pvrdma_dev_pause(&pci->dev, PVRDMA_PAUSE_HARD);
		return err;
	}
	if (to == VFIO_DEVICE_STATE_STOP_COPY && !pvrdma_state_precopies(from))
		return pvrdma_migration_open(migration, pvrdma_stream_save(pci, false));
	if (!pvrdma_state_runs(to)) {
		pvrdma_migration_stop(pci, goal);
		return to == VFIO_DEVICE_STATE_STOP ? 0 : pvrdma_stream_add_state(migration->file);
	}

	if (READ_ONCE(pci->dev.pause))
		pvrdma_migration_run(pci);
	if (!pvrdma_state_precopies(to))
		return pvrdma_migration_end_file(migration, false);
	if (migration->file)
		return 0;
	return pvrdma_migration_open(migration, pvrdma_stream_save(pci, true));
}

static void pvrdma_migration_enter(struct pvrdma_pci *pci, enum vfio_device_mig_state to, int err)
{
	struct pvrdma_obs *obs = &pci->dev.dp.obs;

	pvrdma_inc(obs, mig_states);
	trace_pvrdma_mig_state(obs->id, pci->migration.state, to, err);
	WRITE_ONCE(pci->migration.state, to);
}

/*
 * Updates @copying and @unwatched from the VMM's request for the state @goal. Returns -EBUSY if
 * the request is for a save whose image of guest memory may be incomplete.
 */
static int pvrdma_migration_judge(struct pvrdma_pci *pci, enum vfio_device_mig_state goal)
{
	struct pvrdma_migration *migration = &pci->migration;
	enum pvrdma_copying copying = migration->copying;
	bool unwatched = READ_ONCE(migration->unwatched);
	bool leaps = goal == VFIO_DEVICE_STATE_RUNNING && !pvrdma_state_runs(migration->state);

	if (goal != VFIO_DEVICE_STATE_STOP_COPY)
		WRITE_ONCE(migration->unwatched, leaps);
	if (goal == VFIO_DEVICE_STATE_STOP_COPY || leaps)
		migration->copying = PVRDMA_COPYING_NONE;
	else if (copying != PVRDMA_COPYING_NONE && pvrdma_state_runs(goal))
		migration->copying = PVRDMA_COPYING_LIVE;
	if (goal != VFIO_DEVICE_STATE_STOP_COPY)
		return 0;

	if (READ_ONCE(pci->dev.pause) == PVRDMA_PAUSE_SOFT) {
		pvrdma_dev_pause(&pci->dev, PVRDMA_PAUSE_HARD);
		return pvrdma_dev_save_refuse(&pci->dev, "unwarned",
					      "the VMM may have copied memory while peers could still write to it; try again, or set pause to hard");
	}
	if (copying == PVRDMA_COPYING_LIVE && pvrdma_vfio_uses_iommufd(&pci->vdev) &&
	    !pvrdma_mem_is_logged(&pci->dev.dp.mem))
		return pvrdma_dev_save_refuse(&pci->dev, "iommufd",
					      "iommufd does not report the pages that the device wrote while memory was copied; use VFIO's default container, or pause the VM before it migrates");
	if (unwatched && !READ_ONCE(migration->pauses_hard))
		return pvrdma_dev_save_refuse(&pci->dev, "repeated",
					      "the device has run since a failed save of the paused VM; let the VM continue before the next attempt");
	return 0;
}

/*
 * Moves the device to the state @goal. A failed save leaves the device stopped but able to
 * resume. A failed load leaves it in ERROR, which only a reset ends.
 */
static struct file *pvrdma_migration_set(struct vfio_device *vdev, enum vfio_device_mig_state goal)
{
	struct pvrdma_pci *pci = to_pvrdma_pci(vdev);
	struct pvrdma_migration *migration = &pci->migration;
	enum vfio_device_mig_state next;
	struct file *file = NULL;
	bool had_file;
	int err = 0;

	mutex_lock(&migration->lock);
	/* VFIO's table has no way out of ERROR, and warns if it is asked for one. */
	if (migration->state == VFIO_DEVICE_STATE_ERROR)
		err = -EINVAL;
	else if (migration->state != goal)
		err = pvrdma_migration_judge(pci, goal);
	while (!err && migration->state != goal) {
		err = vfio_mig_get_next_state(vdev, migration->state, goal, &next);
		if (err)
			break;
		had_file = migration->file;
		err = pvrdma_migration_step(pci, next, goal);
		if (!err || migration->state == VFIO_DEVICE_STATE_RESUMING)
			pvrdma_migration_enter(pci, err ? VFIO_DEVICE_STATE_ERROR : next, err);
		/* The file of pre-copy goes on into STOP_COPY, and is returned only once. */
		if (!had_file || !migration->file)
			file = migration->file;
	}
	if (!err && file)
		get_file(file);
	mutex_unlock(&migration->lock);
	return err ? ERR_PTR(err) : file;
}

static int pvrdma_migration_get(struct vfio_device *vdev, enum vfio_device_mig_state *state)
{
	*state = READ_ONCE(to_pvrdma_pci(vdev)->migration.state);
	return 0;
}

static int __maybe_unused pvrdma_migration_size(struct vfio_device *vdev, unsigned long *size)
{
	struct pvrdma_pci *pci = to_pvrdma_pci(vdev);
	struct pvrdma_migration *migration = &pci->migration;

	mutex_lock(&migration->lock);
	if (pvrdma_state_runs(migration->state))
		migration->copying = PVRDMA_COPYING_LIVE;
	else if (migration->state == VFIO_DEVICE_STATE_STOP && !migration->copying)
		migration->copying = PVRDMA_COPYING_STOPPED;
	migration->warned = jiffies ?: 1;
	if (migration->state == VFIO_DEVICE_STATE_STOP)
		pvrdma_dev_pause(&pci->dev, PVRDMA_PAUSE_HARD);
	mutex_unlock(&migration->lock);
	*size = pvrdma_dev_saved_size(&pci->dev);
	return 0;
}

const struct vfio_migration_ops pvrdma_migration_ops = {
	.migration_set_state	= pvrdma_migration_set,
	.migration_get_state	= pvrdma_migration_get,
	PVRDMA_VFIO_SIZE_OP
};

static void pvrdma_migration_abandon(struct pvrdma_pci *pci, bool reset)
{
	mutex_lock(&pci->migration.lock);
	pvrdma_migration_end_file(&pci->migration, false);
	/*
	 * A reset keeps @copying. A guest can reboot during a migration, and the VMM's image of
	 * memory may still lack what the device wrote before the reboot.
	 */
	if (reset) {
		pvrdma_dev_reset(&pci->dev);
	} else {
		pci->migration.copying = PVRDMA_COPYING_NONE;
		pci->migration.warned = 0;
	}
	WRITE_ONCE(pci->migration.unwatched, false);
	if (pci->migration.state != VFIO_DEVICE_STATE_RUNNING)
		pvrdma_migration_enter(pci, VFIO_DEVICE_STATE_RUNNING, 0);
	mutex_unlock(&pci->migration.lock);
}

/* Resets the device from any migration state, and returns it to RUNNING. */
void pvrdma_migration_reset(struct pvrdma_pci *pci)
{
	pvrdma_migration_abandon(pci, true);
}

/* Abandons any migration, because the device is about to be closed. */
void pvrdma_migration_close(struct pvrdma_pci *pci)
{
	pvrdma_migration_abandon(pci, false);
}
