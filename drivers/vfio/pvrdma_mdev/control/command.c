// SPDX-License-Identifier: GPL-2.0
/*
 * Running the guest's commands. Each is copied out of the command slot, run, and answered.
 *
 * Every command ends before the write to the REQUEST register returns. The guest's driver waits
 * for the response interrupt, and any pending signal ends that wait. The driver then fails the
 * call and frees the new object's pages without telling the device. The wait is safe only if the
 * interrupt has been handled before the wait begins. Another vCPU may have to handle the
 * interrupt, so the module raises it before it runs the command, and reports a failure in the
 * response.
 */
#include <linux/nospec.h>

#include "control/private.h"

/**
 * struct pvrdma_command - how to run a command
 * @run: its handler, or NULL
 * @flags: AWAITED if the guest waits for a response; BUILDS if a device that has failed or has
 *   leaked refuses the command
 * @destroys: if there is no handler, the type of object that the command destroys, plus one
 */
struct pvrdma_command {
	pvrdma_cmd_fn *run;
	u8 flags;
	u8 destroys;
};

#define AWAITED	BIT(0)
#define BUILDS	BIT(1)

/* RESIZE_CQ has no entry. No guest sends it, and it names no pages for the new ring. */
static const struct pvrdma_command pvrdma_commands[PVRDMA_NUM_CMDS] = {
	[PVRDMA_CMD_QUERY_PORT]		= { pvrdma_cmd_query_port, AWAITED },
	[PVRDMA_CMD_QUERY_PKEY]		= { pvrdma_cmd_query_pkey, AWAITED },
	[PVRDMA_CMD_CREATE_PD]		= { pvrdma_cmd_create_pd, AWAITED | BUILDS },
	[PVRDMA_CMD_DESTROY_PD]		= { .destroys = PVRDMA_PD + 1 },
	[PVRDMA_CMD_CREATE_MR]		= { pvrdma_cmd_create_mr, AWAITED | BUILDS },
	[PVRDMA_CMD_DESTROY_MR]		= { .destroys = PVRDMA_MR + 1 },
	[PVRDMA_CMD_CREATE_CQ]		= { pvrdma_cmd_create_cq, AWAITED | BUILDS },
	[PVRDMA_CMD_DESTROY_CQ]		= { .destroys = PVRDMA_CQ + 1 },
	[PVRDMA_CMD_CREATE_QP]		= { pvrdma_cmd_create_qp, AWAITED | BUILDS },
	[PVRDMA_CMD_MODIFY_QP]		= { pvrdma_cmd_modify_qp, AWAITED },
	[PVRDMA_CMD_QUERY_QP]		= { pvrdma_cmd_query_qp, AWAITED },
	[PVRDMA_CMD_DESTROY_QP]		= { .destroys = PVRDMA_QP + 1 },
	[PVRDMA_CMD_CREATE_UC]		= { pvrdma_cmd_create_uc, AWAITED | BUILDS },
	[PVRDMA_CMD_DESTROY_UC]		= { pvrdma_cmd_destroy_uc },
	[PVRDMA_CMD_CREATE_BIND]	= { pvrdma_cmd_bind, BUILDS },
	[PVRDMA_CMD_DESTROY_BIND]	= { pvrdma_cmd_unbind },
	[PVRDMA_CMD_CREATE_SRQ]		= { pvrdma_cmd_create_srq, AWAITED | BUILDS },
	[PVRDMA_CMD_MODIFY_SRQ]		= { pvrdma_cmd_modify_srq, BUILDS },
	[PVRDMA_CMD_QUERY_SRQ]		= { pvrdma_cmd_query_srq, AWAITED },
	[PVRDMA_CMD_DESTROY_SRQ]	= { .destroys = PVRDMA_SRQ + 1 },
};

static void pvrdma_command_end(struct pvrdma_dev *dev, u32 cmd, int err)
{
	pvrdma_inc(&dev->dp.obs, commands);
	if (err)
		pvrdma_inc(&dev->dp.obs, cmd_err);
	trace_pvrdma_exec_cmd(dev->dp.obs.id, cmd, err);
}

static int pvrdma_command_run(struct pvrdma_dev *dev, const struct pvrdma_command *command,
			      const struct pvrdma_request *req, struct pvrdma_response *resp)
{
	if ((command->flags & BUILDS) &&
	    (dev->dp.state == PVRDMA_STATE_FAILED || pvrdma_host_has_leaked(&dev->dp.host)))
		return pvrdma_refuse(&dev->dp.obs, bad_state, -ENODEV);
	if (command->run)
		return command->run(dev, req, resp);
	if (command->destroys)
		return pvrdma_obj_destroy(dev, command->destroys - 1, req->handle);
	return pvrdma_refuse(&dev->dp.obs, bad_value, -EOPNOTSUPP);
}

static void pvrdma_command_respond(struct pvrdma_dev *dev, const struct pvrdma_request *req,
				   struct pvrdma_response *resp, int err)
{
	if (err)
		memset(resp, 0, sizeof(*resp));
	resp->cookie = req->cookie;
	resp->err = min(-err, (int)U8_MAX);
	/*
	 * The guest reads @err only for MODIFY_QP. For other commands, a missing @ack is the
	 * error.
	 */
	if (!err || req->cmd == PVRDMA_CMD_MODIFY_QP)
		resp->ack = PVRDMA_CMD_ACK + req->cmd;
	memcpy(dev->resp_slot.at, resp, sizeof(*resp));
}

/* Runs the command in the guest's slot. Returns the error for the ERR register. */
int pvrdma_command_request(struct pvrdma_dev *dev)
{
	struct pvrdma_command command = {};
	struct pvrdma_response resp;
	struct pvrdma_request req;
	int err;

	lockdep_assert_held(&dev->cmd_lock);
	if (!pvrdma_is_up(&dev->dp) || dev->dp.stopped) {
		pvrdma_command_end(dev, U32_MAX, -ENODEV);
		return pvrdma_refuse(&dev->dp.obs, bad_state, -ENODEV);
	}
	memcpy(&req, dev->cmd_slot.at, sizeof(req));
	/* The guest can change the slot, so only the copy may be read from here on. */
	barrier();
	if (req.cmd < PVRDMA_NUM_CMDS)
		command = pvrdma_commands[array_index_nospec(req.cmd, PVRDMA_NUM_CMDS)];

	if (command.flags & AWAITED) {
		pvrdma_interrupts_cause(&dev->dp, BIT(PVRDMA_VECTOR_RESPONSE));
		pvrdma_interrupts_flush(&dev->dp);
	}
	memset(&resp, 0, sizeof(resp));
	err = pvrdma_command_run(dev, &command, &req, &resp);
	pvrdma_command_end(dev, req.cmd, err);
	if (!(command.flags & AWAITED))
		return err;
	pvrdma_command_respond(dev, &req, &resp, err);
	return 0;
}
