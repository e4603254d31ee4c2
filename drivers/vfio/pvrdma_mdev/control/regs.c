// SPDX-License-Identifier: GPL-2.0
/*
 * The registers of BAR1. Accesses come from a vCPU's thread. In the doorbell mode "trap", that
 * thread holds the VMM's global lock.
 */
#include "control/private.h"

static int pvrdma_control(struct pvrdma_dev *dev, u32 op)
{
	switch (op) {
	case PVRDMA_CTL_ACTIVATE:
		return pvrdma_dev_activate(dev);
	case PVRDMA_CTL_UNQUIESCE:
		if (dev->dp.state != PVRDMA_STATE_ACTIVE)
			return pvrdma_refuse(&dev->dp.obs, bad_state, -ENODEV);
		return 0;
	case PVRDMA_CTL_RESET:
		pvrdma_dev_teardown(dev);
		pvrdma_dev_trace(dev, PVRDMA_LIFE_RESET);
		return 0;
	default:
		return pvrdma_refuse(&dev->dp.obs, bad_value, -EINVAL);
	}
}

/**
 * pvrdma_dev_reg_value() - return a register's value, without counting an access
 * @dev: an open device
 * @offset: the register's offset, which need not be valid
 *
 * Context: any.
 * Return: the value, or 0 if the offset is not that of VERSION, ERR or IMR.
 */
u32 pvrdma_dev_reg_value(struct pvrdma_dev *dev, u32 offset)
{
	switch (offset) {
	case PVRDMA_REG_VERSION:
		return PVRDMA_VERSION;
	case PVRDMA_REG_ERR:
		return READ_ONCE(dev->err);
	case PVRDMA_REG_IMR:
		return READ_ONCE(dev->dp.events.imr);
	default:
		return 0;
	}
}

/**
 * pvrdma_dev_reg_read() - read a register
 * @dev: an open device
 * @offset: the register's offset, plus PVRDMA_REG_INVALID if the access is not an aligned word
 *
 * Context: any.
 * Return: the register's value.
 */
u32 pvrdma_dev_reg_read(struct pvrdma_dev *dev, u32 offset)
{
	u32 val = pvrdma_dev_reg_value(dev, offset);

	switch (offset) {
	case PVRDMA_REG_VERSION:
	case PVRDMA_REG_ERR:
	case PVRDMA_REG_IMR:
	case PVRDMA_REG_ICR:	/* only for a shared interrupt line, which the device lacks */
	case PVRDMA_REG_MACL:
	case PVRDMA_REG_MACH:
		break;
	default:
		pvrdma_inc(&dev->dp.obs, bad_access);
	}
	pvrdma_inc(&dev->dp.obs, regs_reads);
	trace_pvrdma_regs_read(dev->dp.obs.id, offset & ~PVRDMA_REG_INVALID, val);
	return val;
}

/**
 * pvrdma_dev_reg_write() - write a register
 * @dev: an open device
 * @offset: the register's offset, plus PVRDMA_REG_INVALID if the access is not an aligned word
 * @val: the value
 *
 * Context: takes the command lock, except that a write to IMR takes only the first lane's lock.
 */
void pvrdma_dev_reg_write(struct pvrdma_dev *dev, u32 offset, u32 val)
{
	pvrdma_inc(&dev->dp.obs, regs_writes);
	trace_pvrdma_regs_write(dev->dp.obs.id, offset & ~PVRDMA_REG_INVALID, val,
				offset == PVRDMA_REG_CTL ? val : PVRDMA_CTL_NONE);

	switch (offset) {
	case PVRDMA_REG_DSRLOW:
	case PVRDMA_REG_DSRHIGH:
	case PVRDMA_REG_CTL:
		mutex_lock(&dev->cmd_lock);
		if (dev->dp.stopped)
			pvrdma_inc(&dev->dp.obs, bad_state);
		else if (offset == PVRDMA_REG_DSRLOW)
			dev->dsr_low = val;
		else if (offset == PVRDMA_REG_DSRHIGH)
			WRITE_ONCE(dev->err, -pvrdma_dev_share(dev, (u64)val << 32 | dev->dsr_low));
		else
			WRITE_ONCE(dev->err, -pvrdma_control(dev, val));
		mutex_unlock(&dev->cmd_lock);
		break;
	case PVRDMA_REG_REQUEST:
		mutex_lock(&dev->cmd_lock);
		WRITE_ONCE(dev->err, -pvrdma_command_request(dev));
		mutex_unlock(&dev->cmd_lock);
		break;
	case PVRDMA_REG_IMR:
		pvrdma_lane_lock(dev->dp.lanes);
		pvrdma_interrupts_mask(&dev->dp, val);
		pvrdma_lane_unlock(dev->dp.lanes);
		break;
	case PVRDMA_REG_MACL:	/* ignored, because packets carry the host's MAC address */
	case PVRDMA_REG_MACH:
		break;
	default:
		pvrdma_inc(&dev->dp.obs, bad_access);
	}
}
