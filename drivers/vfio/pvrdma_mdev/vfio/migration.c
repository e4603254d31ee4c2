// SPDX-License-Identifier: GPL-2.0
/*
 * VFIO's migration states. VFIO breaks each request down into the single steps that this file
 * implements.
 *
 * The device never writes to another device's BAR, so the P2P state needs no work. There is no
 * pre-copy, because the device's state is small and it is guest memory that takes time to copy.
 *
 * A save is correct only if the VMM's image of guest memory has everything that the device
 * wrote. Two of QEMU's sequences break that rule, and the module refuses the save in both:
 *
 * - iommufd reports no dirty pages for an mdev, so the device must not run while memory is being
 *   copied. QEMU asks for the size of the state before it copies the first page, so the module
 *   takes that query as the start of the copy.
 * - After a failed save, QEMU asks for RUNNING even if the VM stays paused. A second attempt
 *   then stops the device only after the memory has been sent. The module recognizes this case
 *   by the jump straight to RUNNING: when a VM really starts or stops, QEMU asks for RUNNING_P2P
 *   or STOP in a separate request. A write to a BAR also shows that the VM runs.
 */
#include "vfio/vfio.h"

static_assert((int)PVRDMA_MIG_RUNNING_P2P == VFIO_DEVICE_STATE_RUNNING_P2P, "states");

/* Ends the state's file, if there is one. With @judge, an incomplete load is an error. */
static int pvrdma_migration_end_file(struct pvrdma_migration *migration, bool judge)
{
	struct file *file = migration->file;

	migration->file = NULL;
	return file ? pvrdma_stream_end(file, judge) : 0;
}

static int pvrdma_migration_step(struct pvrdma_pci *pci, enum vfio_device_mig_state to)
{
	struct pvrdma_migration *migration = &pci->migration;
	enum vfio_device_mig_state from = migration->state;
	struct file *file;

	if (from == VFIO_DEVICE_STATE_STOP_COPY || from == VFIO_DEVICE_STATE_RESUMING)
		return pvrdma_migration_end_file(migration, true);
	if (to == VFIO_DEVICE_STATE_STOP_COPY || to == VFIO_DEVICE_STATE_RESUMING) {
		file = to == VFIO_DEVICE_STATE_STOP_COPY ? pvrdma_stream_save(pci) :
							   pvrdma_stream_load(pci);
		if (IS_ERR(file))
			return PTR_ERR(file);
		migration->file = file;
	} else if (to == VFIO_DEVICE_STATE_STOP) {
		pvrdma_dev_pause(&pci->dev);
	} else if (from == VFIO_DEVICE_STATE_STOP) {
		pvrdma_config_follow(pci);
		pvrdma_regs_show(pci);
		pvrdma_dev_resume(&pci->dev);
		/*
		 * The VMM moves memory slots while the device is stopped, so a loss of the
		 * registers' tracking was ignored until now.
		 */
		if (pvrdma_regs_are_lost(pci))
			pvrdma_dev_lose_registers(&pci->dev);
	}
	return 0;
}

static void pvrdma_migration_enter(struct pvrdma_pci *pci, enum vfio_device_mig_state to, int err)
{
	struct pvrdma_obs *obs = &pci->dev.dp.obs;

	pvrdma_inc(obs, mig_states);
	trace_pvrdma_mig_state(obs->id, pci->migration.state, to, err);
	WRITE_ONCE(pci->migration.state, to);
}

static bool pvrdma_state_runs(enum vfio_device_mig_state state)
{
	return state == VFIO_DEVICE_STATE_RUNNING || state == VFIO_DEVICE_STATE_RUNNING_P2P;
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

	if (copying == PVRDMA_COPYING_LIVE && pvrdma_vfio_uses_iommufd(&pci->vdev))
		return pvrdma_dev_save_refuse(&pci->dev, "iommufd",
					      "iommufd does not report the pages that the device wrote while memory was copied; use VFIO's default container, or pause the VM before it migrates");
	if (unwatched)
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
		err = pvrdma_migration_step(pci, next);
		if (!err || migration->state == VFIO_DEVICE_STATE_RESUMING)
			pvrdma_migration_enter(pci, err ? VFIO_DEVICE_STATE_ERROR : next, err);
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
	if (reset)
		pvrdma_dev_reset(&pci->dev);
	else
		pci->migration.copying = PVRDMA_COPYING_NONE;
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
