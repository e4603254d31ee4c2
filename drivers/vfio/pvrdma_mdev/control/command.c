// SPDX-License-Identifier: GPL-2.0
/*
 * Commands: copied out of their slot, run, and answered.
 *
 * Most end before the REQUEST write returns, which those that the guest does
 * not wait for must. That write holds the VMM's global lock, though, and so
 * stops the guest's NIC. The two commands that can take long, or that need
 * that NIC, go to the helper thread, and report failure in their response.
 *
 * A signal makes the guest give up waiting for one of those, free its pages and go
 * on to the next command. That must not see the old response. If it comes before
 * the MR is complete, it also shows that nobody wants the MR.
 */
#include <linux/nospec.h>

#include "datapath/internal.h"

#define PVRDMA_INLINE_MR_PAGES	512
/* Long enough to connect to a peer whose MAC address is known. */
#define PVRDMA_CONNECT_WAIT_MS	10

/**
 * struct pvrdma_command - how to run a command
 * @run: its handler, or NULL
 * @destroys: else the type of the object that it destroys, plus one
 * @awaited: whether the guest waits for a response
 */
struct pvrdma_command {
	pvrdma_cmd_fn *run;
	u8 destroys;
	bool awaited;
};

/* No guest sends RESIZE_CQ, and it names no pages to resize into. */
static const struct pvrdma_command pvrdma_commands[PVRDMA_NUM_CMDS] = {
	[PVRDMA_CMD_QUERY_PORT]		= { pvrdma_cmd_query_port, .awaited = true },
	[PVRDMA_CMD_QUERY_PKEY]		= { pvrdma_cmd_query_pkey, .awaited = true },
	[PVRDMA_CMD_CREATE_PD]		= { pvrdma_cmd_create_pd, .awaited = true },
	[PVRDMA_CMD_DESTROY_PD]		= { .destroys = PVRDMA_PD + 1 },
	[PVRDMA_CMD_CREATE_MR]		= { pvrdma_cmd_create_mr, .awaited = true },
	[PVRDMA_CMD_DESTROY_MR]		= { .destroys = PVRDMA_MR + 1 },
	[PVRDMA_CMD_CREATE_CQ]		= { pvrdma_cmd_create_cq, .awaited = true },
	[PVRDMA_CMD_DESTROY_CQ]		= { .destroys = PVRDMA_CQ + 1 },
	[PVRDMA_CMD_CREATE_QP]		= { pvrdma_cmd_create_qp, .awaited = true },
	[PVRDMA_CMD_MODIFY_QP]		= { pvrdma_cmd_modify_qp, .awaited = true },
	[PVRDMA_CMD_QUERY_QP]		= { pvrdma_cmd_query_qp, .awaited = true },
	[PVRDMA_CMD_DESTROY_QP]		= { .destroys = PVRDMA_QP + 1 },
	[PVRDMA_CMD_CREATE_UC]		= { pvrdma_cmd_create_uc, .awaited = true },
	[PVRDMA_CMD_DESTROY_UC]		= { pvrdma_cmd_destroy_uc },
	[PVRDMA_CMD_CREATE_BIND]	= { pvrdma_cmd_bind },
	[PVRDMA_CMD_DESTROY_BIND]	= { pvrdma_cmd_unbind },
	[PVRDMA_CMD_CREATE_SRQ]		= { pvrdma_cmd_create_srq, .awaited = true },
	[PVRDMA_CMD_MODIFY_SRQ]		= { pvrdma_cmd_modify_srq },
	[PVRDMA_CMD_QUERY_SRQ]		= { pvrdma_cmd_query_srq, .awaited = true },
	[PVRDMA_CMD_DESTROY_SRQ]	= { .destroys = PVRDMA_SRQ + 1 },
};

static void pvrdma_command_end(struct pvrdma_dev *dev, u32 cmd, int err)
{
	pvrdma_inc(&dev->obs, commands);
	if (err)
		pvrdma_inc(&dev->obs, cmd_err);
	trace_pvrdma_exec_cmd(dev->obs.id, cmd, err);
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
	if (command.run)
		err = command.run(dev, req, resp);
	else if (command.destroys)
		err = pvrdma_obj_destroy(dev, command.destroys - 1, req->handle);
	else
		err = pvrdma_refuse(&dev->obs, bad_value, -EOPNOTSUPP);
	pvrdma_command_end(dev, req->cmd, err);

	if (err)
		memset(resp, 0, sizeof(*resp));
	resp->cookie = req->cookie;
	resp->err = min(-err, (int)U8_MAX);
	/* The guest reads @err for MODIFY_QP alone, and else only checks @ack. */
	if (!err || req->cmd == PVRDMA_CMD_MODIFY_QP)
		resp->ack = PVRDMA_CMD_ACK + req->cmd;
	return command.awaited;
}

static void pvrdma_command_respond(struct pvrdma_dev *dev,
				   const struct pvrdma_response *resp)
{
	memcpy(dev->resp_slot, resp, sizeof(*resp));
	pvrdma_lock(dev);
	dev->causes |= BIT(PVRDMA_VECTOR_RESPONSE);
	pvrdma_unlock(dev);
}

/* A round of the helper thread. */
void pvrdma_command_slow(struct pvrdma_thread *thread)
{
	struct pvrdma_dev *dev = container_of(thread, struct pvrdma_dev, helper);
	struct pvrdma_response resp;

	mutex_lock(&dev->cmd_lock);
	if (dev->deferred) {
		dev->deferred = false;
		pvrdma_command_run(dev, &dev->slow_request, &resp);
		/* A guest that has sent another command no longer waits for this. */
		if (dev->slow_seq == atomic_read(&dev->cmd_seq))
			pvrdma_command_respond(dev, &resp);
		else if (resp.ack == PVRDMA_CMD_ACK + PVRDMA_CMD_CREATE_MR)
			pvrdma_obj_destroy(dev, PVRDMA_MR, resp.mr.handle);
		complete(&dev->slow_done);
	}
	mutex_unlock(&dev->cmd_lock);
	pvrdma_pins_reap_oldest(&dev->mem);
	if (!pvrdma_pins_to_reap(&dev->mem) && !READ_ONCE(dev->deferred))
		pvrdma_thread_sleep(thread, NULL);
}

/* Drops a command that the helper has not begun. */
void pvrdma_command_cancel(struct pvrdma_dev *dev)
{
	if (dev->deferred)
		pvrdma_command_end(dev, dev->slow_request.cmd, -ECANCELED);
	dev->deferred = false;
}

static bool pvrdma_command_is_slow(const struct pvrdma_request *req)
{
	if (req->cmd == PVRDMA_CMD_MODIFY_QP)
		return req->modify_qp.mask & IB_QP_AV;
	return req->cmd == PVRDMA_CMD_CREATE_MR && req->create_mr.kind == PVRDMA_MR_USER &&
	       req->create_mr.npages > PVRDMA_INLINE_MR_PAGES &&
	       req->create_mr.npages <= PVRDMA_PDIR_MAX_PAGES;
}

/* Returns the value of the ERR register. */
static u32 pvrdma_command_start(struct pvrdma_dev *dev, unsigned int seq)
{
	struct pvrdma_response resp;
	struct pvrdma_request req;

	if (dev->state != PVRDMA_STATE_ACTIVE) {
		pvrdma_command_end(dev, U32_MAX, -ENODEV);
		return pvrdma_refuse(&dev->obs, bad_state, ENODEV);
	}
	memcpy(&req, dev->cmd_slot, sizeof(req));
	barrier();	/* from here on, only the copy */

	if (pvrdma_command_is_slow(&req)) {
		dev->slow_request = req;
		dev->slow_seq = seq;
		dev->deferred = true;
		reinit_completion(&dev->slow_done);
		/* An interrupt for the last command may yet end the guest's wait for this one. */
		memset(dev->resp_slot, 0, offsetofend(struct pvrdma_response, ack));
		pvrdma_thread_kick(&dev->helper);
		return 0;
	}
	if (!pvrdma_command_run(dev, &req, &resp) || !resp.ack)
		return resp.err;
	pvrdma_command_respond(dev, &resp);
	return 0;
}

void pvrdma_command_request(struct pvrdma_dev *dev)
{
	unsigned int seq = atomic_inc_return(&dev->cmd_seq);
	bool connecting;

	mutex_lock(&dev->cmd_lock);
	pvrdma_command_cancel(dev);
	WRITE_ONCE(dev->err, pvrdma_command_start(dev, seq));
	if (pvrdma_pins_to_reap(&dev->mem))
		pvrdma_thread_kick(&dev->helper);
	connecting = dev->deferred && dev->slow_request.cmd == PVRDMA_CMD_MODIFY_QP;
	mutex_unlock(&dev->cmd_lock);

	/* If it ends before the write returns, the guest never sleeps for a signal to wake it. */
	if (connecting)
		wait_for_completion_timeout(&dev->slow_done,
					    msecs_to_jiffies(PVRDMA_CONNECT_WAIT_MS) + 1);
}
