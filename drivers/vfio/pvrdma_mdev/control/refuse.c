// SPDX-License-Identifier: GPL-2.0
/*
 * Reporting a save or a load that is refused: in a counter, an event, debugfs and the log.
 */
#include "control/private.h"

/**
 * pvrdma_dev_save_refuse() - say why the device cannot be saved
 * @dev: the device
 * @cause: one word for the refusals listing; it must be a string constant
 * @detail: a sentence for the log, which includes the remedy
 *
 * Context: does not sleep.
 * Return: -EBUSY.
 */
int pvrdma_dev_save_refuse(struct pvrdma_dev *dev, const char *cause, const char *detail)
{
	struct pvrdma_datapath *dp = &dev->dp;

	trace_pvrdma_mig_refuse(dp->obs.id, 0, cause);
	pvrdma_refusals_note(dp, PVRDMA_REFUSED_SAVE, &zgid, cause);
	pvrdma_log(&dp->obs, "cannot save the device: %s\n", detail);
	return pvrdma_refuse(&dp->obs, mig_refused, -EBUSY);
}

/**
 * pvrdma_dev_load_refuse() - say why a saved state is refused
 * @dev: the device
 * @offset: the byte of the state at which the problem was found
 * @cause: one word for the refusals listing; it must be a string constant
 * @detail: a sentence for the log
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
