// SPDX-License-Identifier: GPL-2.0
/*
 * Commands: copied out of their slot, run, and answered.
 *
 * Most end before the REQUEST write returns, which those that the guest does
 * not wait for must. That write holds the VMM's global lock, though, and so
 * stops the guest's NIC. Those that can take long, or that need that NIC, go to
 * the helper thread, and report failure in their response.
 *
 * A signal makes the guest give up waiting for one of those, free its pages and go
 * on to the next command. That must not see the old response. If it comes before
 * the MR is complete, it also shows that nobody wants the MR.
 */
#include <linux/nospec.h>

#include "control/private.h"

/*
 * For how long the write waits for the helper. If the command ends in that time, the guest
 * never sleeps for a signal to wake it. A connect may be waiting for the guest's NIC.
 */
#define PVRDMA_CONNECT_WAIT_MS	10
#define PVRDMA_SLOW_WAIT_MS	50

/**
 * struct pvrdma_command - how to run a command
 * @run: its handler, or NULL
 * @flags: AWAITED if the guest waits for a response; BUILDS if a failed device refuses it
 * @destroys: with no handler, the type of the object that it destroys, plus one
 */
struct pvrdma_command {
	pvrdma_cmd_fn *run;
	u8 flags;
	u8 destroys;
};

#define AWAITED	BIT(0)
#define BUILDS	BIT(1)

/* No guest sends RESIZE_CQ, and it names no pages to resize into. */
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

/* Runs a command, fills in @resp, and returns whether the guest waits for it. */
static bool pvrdma_command_run(struct pvrdma_dev *dev, const struct pvrdma_request *req,
			       struct pvrdma_response *resp)
{
	struct pvrdma_command command = {};
	int err;

	if (req->cmd < PVRDMA_NUM_CMDS)
		command = pvrdma_commands[array_index_nospec(req->cmd, PVRDMA_NUM_CMDS)];

	memset(resp, 0, sizeof(*resp));
	if ((command.flags & BUILDS) &&
	    (dev->dp.state == PVRDMA_STATE_FAILED || pvrdma_host_is_wedged(&dev->dp.host)))
		err = pvrdma_refuse(&dev->dp.obs, bad_state, -ENODEV);
	else if (command.run)
		err = command.run(dev, req, resp);
	else if (command.destroys)
		err = pvrdma_obj_destroy(dev, command.destroys - 1, req->handle);
	else
		err = pvrdma_refuse(&dev->dp.obs, bad_value, -EOPNOTSUPP);
	pvrdma_command_end(dev, req->cmd, err);

	if (err)
		memset(resp, 0, sizeof(*resp));
	resp->cookie = req->cookie;
	resp->err = min(-err, (int)U8_MAX);
	/* The guest reads @err for MODIFY_QP alone, and else only checks @ack. */
	if (!err || req->cmd == PVRDMA_CMD_MODIFY_QP)
		resp->ack = PVRDMA_CMD_ACK + req->cmd;
	return command.flags & AWAITED;
}

static void pvrdma_command_respond(struct pvrdma_dev *dev,
				   const struct pvrdma_response *resp)
{
	memcpy(dev->resp_slot.at, resp, sizeof(*resp));
	pvrdma_interrupts_cause(&dev->dp, BIT(PVRDMA_VECTOR_RESPONSE));
	pvrdma_interrupts_flush(&dev->dp);
}

/* Runs the command that waits for the helper, if there is one. */
void pvrdma_command_finish(struct pvrdma_dev *dev)
{
	struct pvrdma_response resp;

	lockdep_assert_held(&dev->cmd_lock);
	if (!dev->deferred)
		return;
	pvrdma_command_run(dev, &dev->slow_request, &resp);
	WRITE_ONCE(dev->deferred, false);
	/* A guest that has sent another command no longer waits for this. */
	if (!READ_ONCE(dev->abandoned))
		pvrdma_command_respond(dev, &resp);
	else if (resp.ack == PVRDMA_CMD_ACK + PVRDMA_CMD_CREATE_MR)
		pvrdma_obj_destroy(dev, PVRDMA_MR, resp.mr.handle);
	complete(&dev->slow_done);
}

/* Drops a command that the helper has not begun. */
void pvrdma_command_cancel(struct pvrdma_dev *dev)
{
	if (dev->deferred)
		pvrdma_command_end(dev, dev->slow_request.cmd, -ECANCELED);
	WRITE_ONCE(dev->deferred, false);
}

/* Returns -1 for a command that ends in the write, or for how many ms the write waits. */
static int pvrdma_command_patience(struct pvrdma_dev *dev, const struct pvrdma_request *req)
{
	switch (req->cmd) {
	case PVRDMA_CMD_MODIFY_QP:
		return req->modify_qp.mask & IB_QP_AV ? PVRDMA_CONNECT_WAIT_MS : -1;
	case PVRDMA_CMD_QUERY_PORT:
		return pvrdma_host_knows_port(&dev->dp.host) ? -1 : PVRDMA_SLOW_WAIT_MS;
	case PVRDMA_CMD_CREATE_MR:
		if (req->create_mr.kind != PVRDMA_MR_USER ||
		    req->create_mr.npages > PVRDMA_PDIR_MAX_PAGES)
			return -1;
		return req->create_mr.npages > PVRDMA_FEW_PAGES ? 0 : PVRDMA_SLOW_WAIT_MS;
	default:
		return -1;
	}
}

/* Returns the value of the ERR register. */
static u32 pvrdma_command_start(struct pvrdma_dev *dev, int *patience)
{
	struct pvrdma_response resp;
	struct pvrdma_request req;

	if (!pvrdma_is_up(&dev->dp) || dev->dp.stopped) {
		pvrdma_command_end(dev, U32_MAX, -ENODEV);
		return pvrdma_refuse(&dev->dp.obs, bad_state, ENODEV);
	}
	memcpy(&req, dev->cmd_slot.at, sizeof(req));
	barrier();	/* from here on, only the copy */

	*patience = pvrdma_command_patience(dev, &req);
	if (*patience >= 0) {
		dev->slow_request = req;
		WRITE_ONCE(dev->deferred, true);
		reinit_completion(&dev->slow_done);
		/* An interrupt for the last command may yet end the guest's wait for this one. */
		memset(dev->resp_slot.at, 0, offsetofend(struct pvrdma_response, ack));
		return 0;
	}
	if (!pvrdma_command_run(dev, &req, &resp) || !resp.ack)
		return resp.err;
	pvrdma_command_respond(dev, &resp);
	return 0;
}

void pvrdma_command_request(struct pvrdma_dev *dev)
{
	int patience = -1;

	/* This also ends the pinning of an MR that the guest has given up. */
	WRITE_ONCE(dev->abandoned, true);
	mutex_lock(&dev->cmd_lock);
	WRITE_ONCE(dev->abandoned, false);
	pvrdma_command_cancel(dev);
	WRITE_ONCE(dev->err, pvrdma_command_start(dev, &patience));
	mutex_unlock(&dev->cmd_lock);

	if (patience >= 0)
		pvrdma_thread_kick(&dev->helper);
	if (patience > 0)
		wait_for_completion_timeout(&dev->slow_done, msecs_to_jiffies(patience) + 1);
}
