// SPDX-License-Identifier: GPL-2.0
/*
 * MODIFY_QP and QUERY_QP. A kernel caller of ib_modify_qp() skips the checks that uverbs makes,
 * so this file makes all of them. Only the fields in the attribute mask are read.
 *
 * A QP that is quiet or shelved only records a change, which pvrdma_qp_connect() applies later.
 */
#include <linux/ip.h>

#include "control/pairing.h"

#define PVRDMA_QP_MASK	(IB_QP_STATE | IB_QP_CUR_STATE | IB_QP_EN_SQD_ASYNC_NOTIFY | \
			 IB_QP_ACCESS_FLAGS | IB_QP_PKEY_INDEX | IB_QP_PORT | IB_QP_QKEY | \
			 IB_QP_AV | IB_QP_PATH_MTU | IB_QP_TIMEOUT | IB_QP_RETRY_CNT | \
			 IB_QP_RNR_RETRY | IB_QP_RQ_PSN | IB_QP_MAX_QP_RD_ATOMIC | \
			 IB_QP_MIN_RNR_TIMER | IB_QP_SQ_PSN | IB_QP_MAX_DEST_RD_ATOMIC | \
			 IB_QP_PATH_MIG_STATE | IB_QP_DEST_QPN)

static_assert((int)PVRDMA_CAUSE_TO_SQD == IB_QPS_SQD, "causes");

#define PVRDMA_MAX_TIMER	31
#define PVRDMA_MAX_RETRIES	7

/* Whether each field in the mask is in its range. */
static bool pvrdma_qp_attr_check(const struct pvrdma_qp *qp, const struct pvrdma_qp_attr *attr,
				 u32 mask)
{
	const struct pvrdma_caps *caps = &qp->sq.dp->caps;
	const struct {
		u32 bit, value, lowest, highest;
	} *field, fields[] = {
		{ IB_QP_STATE, attr->qp_state, IB_QPS_RESET, IB_QPS_ERR },
		{ IB_QP_CUR_STATE, attr->cur_qp_state, IB_QPS_RESET, IB_QPS_ERR },
		/* A Q_Key with the high bit is privileged. */
		{ IB_QP_QKEY, attr->qkey, 0, qp->type == IB_QPT_GSI ? U32_MAX : S32_MAX },
		{ IB_QP_PKEY_INDEX, attr->pkey_index, 0, 0 },
		{ IB_QP_PORT, attr->port_num, PVRDMA_PORT, PVRDMA_PORT },
		{ IB_QP_PATH_MTU, attr->path_mtu, IB_MTU_256, IB_MTU_4096 },
		{ IB_QP_PATH_MIG_STATE, attr->path_mig_state, IB_MIG_MIGRATED, IB_MIG_MIGRATED },
		{ IB_QP_TIMEOUT, attr->timeout, 0, PVRDMA_MAX_TIMER },
		{ IB_QP_MIN_RNR_TIMER, attr->min_rnr_timer, 0, PVRDMA_MAX_TIMER },
		{ IB_QP_RETRY_CNT, attr->retry_cnt, 0, PVRDMA_MAX_RETRIES },
		{ IB_QP_RNR_RETRY, attr->rnr_retry, 0, PVRDMA_MAX_RETRIES },
		{ IB_QP_DEST_QPN, attr->dest_qp_num, 0, PVRDMA_24_BITS },
		{ IB_QP_MAX_QP_RD_ATOMIC, attr->max_rd_atomic, 0, caps->max_qp_init_rd_atom },
		{ IB_QP_MAX_DEST_RD_ATOMIC, attr->max_dest_rd_atomic, 0, caps->max_qp_rd_atom },
	};

	for (field = fields; field < fields + ARRAY_SIZE(fields); field++)
		if ((mask & field->bit) &&
		    (field->value < field->lowest || field->value > field->highest))
			return false;
	return !(mask & ~PVRDMA_QP_MASK) && (!(mask & IB_QP_AV) || qp->type == IB_QPT_RC);
}

/* Checks the saved attributes of a QP as those of a command are checked. */
bool pvrdma_connection_is_valid(struct pvrdma_qp *qp, const struct pvrdma_connection *attrs)
{
	struct pvrdma_qp_attr attr = {
		.qkey = qp->qkey, .path_mtu = attrs->path_mtu, .timeout = attrs->timeout,
		.min_rnr_timer = attrs->min_rnr_timer, .retry_cnt = attrs->retry_cnt,
		.rnr_retry = attrs->rnr_retry, .dest_qp_num = attrs->dest_qpn,
		.max_rd_atomic = attrs->max_rd_atomic,
		.max_dest_rd_atomic = attrs->max_dest_rd_atomic,
	};
	u32 mask = IB_QP_QKEY | IB_QP_TIMEOUT | IB_QP_MIN_RNR_TIMER | IB_QP_RETRY_CNT |
		   IB_QP_RNR_RETRY | IB_QP_DEST_QPN | IB_QP_MAX_QP_RD_ATOMIC |
		   IB_QP_MAX_DEST_RD_ATOMIC;

	if (qp->type == IB_QPT_RC && qp->state >= IB_QPS_RTR)
		mask |= IB_QP_PATH_MTU;
	return pvrdma_qp_attr_check(qp, &attr, mask) && attrs->sgid_index < PVRDMA_MAX_GIDS &&
	       (attrs->rq_psn | attrs->sq_psn) <= PVRDMA_24_BITS &&
	       attrs->access <= S32_MAX &&
	       pvrdma_access_check(qp->sq.dp, attrs->access, false) == attrs->access;
}

/*
 * Copies the attributes in @mask and zeroes the others. The guest leaves garbage in a field
 * outside the mask, and host drivers do read some such fields.
 */
static void pvrdma_qp_attr_copy(struct ib_qp_attr *to, const struct pvrdma_qp_attr *from, u32 mask)
{
	to->qp_state = mask & IB_QP_STATE ? from->qp_state : 0;
	to->cur_qp_state = mask & IB_QP_CUR_STATE ? from->cur_qp_state : 0;
	to->en_sqd_async_notify = (mask & IB_QP_EN_SQD_ASYNC_NOTIFY) && from->en_sqd_async_notify;
	to->qkey = mask & IB_QP_QKEY ? from->qkey : 0;
	to->path_mtu = mask & IB_QP_PATH_MTU ? from->path_mtu : 0;
	to->timeout = mask & IB_QP_TIMEOUT ? from->timeout : 0;
	to->min_rnr_timer = mask & IB_QP_MIN_RNR_TIMER ? from->min_rnr_timer : 0;
	to->retry_cnt = mask & IB_QP_RETRY_CNT ? from->retry_cnt : 0;
	to->rnr_retry = mask & IB_QP_RNR_RETRY ? from->rnr_retry : 0;
	to->rq_psn = mask & IB_QP_RQ_PSN ? from->rq_psn & PVRDMA_24_BITS : 0;
	to->sq_psn = mask & IB_QP_SQ_PSN ? from->sq_psn & PVRDMA_24_BITS : 0;
	to->dest_qp_num = mask & IB_QP_DEST_QPN ? from->dest_qp_num : 0;
	to->max_rd_atomic = mask & IB_QP_MAX_QP_RD_ATOMIC ? from->max_rd_atomic : 0;
	to->max_dest_rd_atomic = mask & IB_QP_MAX_DEST_RD_ATOMIC ? from->max_dest_rd_atomic : 0;
}

static bool pvrdma_qp_may_change(const struct pvrdma_qp *qp, struct ib_qp_attr *attr, u32 mask,
				 const struct pvrdma_dest *dest)
{
	enum ib_qp_state from = qp->state;

	if ((mask & IB_QP_CUR_STATE) && attr->cur_qp_state != from) {
		/*
		 * Our QP1 never enters SQE, but after an error the guest asks to move it from
		 * SQE to RTS.
		 */
		if (qp->type != IB_QPT_GSI || from != IB_QPS_RTS ||
		    attr->cur_qp_state != IB_QPS_SQE)
			return false;
		from = IB_QPS_SQE;
	}
	if (!(mask & IB_QP_STATE))
		attr->qp_state = from;
	/* Soft-RoCE would free resources that a reply in progress is using. */
	if (from == IB_QPS_SQD && (mask & IB_QP_MAX_DEST_RD_ATOMIC) &&
	    attr->max_dest_rd_atomic != qp->attrs.max_dest_rd_atomic)
		return false;
	/* Requests that the host already has were checked against the old peer. */
	if (from == IB_QPS_SQD && (mask & IB_QP_AV) &&
	    (memcmp(&dest->dgid, &qp->dest.dgid, sizeof(dest->dgid)) ||
	     (qp->peer && memcmp(&dest->sgid, &qp->dest.sgid, sizeof(dest->sgid)))))
		return false;
	/* Only the host device can say when a send queue has drained. */
	if (attr->qp_state == IB_QPS_SQD && qp->hold)
		return false;
	return ib_modify_qp_is_ok(from, attr->qp_state, qp->type, mask);
}

static int pvrdma_qp_path_check(struct pvrdma_datapath *dp, const struct pvrdma_path *path,
				struct pvrdma_dest *dest)
{
	int err;

	if (path->port_num != PVRDMA_PORT || path->sl > PVRDMA_MAX_SL)
		return pvrdma_refuse(&dp->obs, bad_value, -EINVAL);
	if (dp->state != PVRDMA_STATE_ACTIVE)
		return pvrdma_refuse(&dp->obs, bad_state, -ENODEV);
	err = pvrdma_dest_init(dp, dest, path->sgid_index, path->dgid, path->traffic_class,
			       path->sl);
	dest->flow_label = path->flow_label & IB_GRH_FLOWLABEL_MASK;
	return err;
}

/* Records the attributes of a change. The caller holds the lane's lock. */
static void pvrdma_qp_changed(struct pvrdma_qp *qp, const struct ib_qp_attr *attr, u32 mask,
			      const struct pvrdma_dest *dest)
{
	struct pvrdma_connection *to = &qp->attrs;

	qp->qkey = mask & IB_QP_QKEY ? attr->qkey : qp->qkey;
	to->access = mask & IB_QP_ACCESS_FLAGS ? attr->qp_access_flags : to->access;
	to->rq_psn = mask & IB_QP_RQ_PSN ? attr->rq_psn : to->rq_psn;
	to->sq_psn = mask & IB_QP_SQ_PSN ? attr->sq_psn : to->sq_psn;
	to->dest_qpn = mask & IB_QP_DEST_QPN ? attr->dest_qp_num : to->dest_qpn;
	to->path_mtu = mask & IB_QP_PATH_MTU ? attr->path_mtu : to->path_mtu;
	to->timeout = mask & IB_QP_TIMEOUT ? attr->timeout : to->timeout;
	to->retry_cnt = mask & IB_QP_RETRY_CNT ? attr->retry_cnt : to->retry_cnt;
	to->rnr_retry = mask & IB_QP_RNR_RETRY ? attr->rnr_retry : to->rnr_retry;
	to->min_rnr_timer = mask & IB_QP_MIN_RNR_TIMER ? attr->min_rnr_timer : to->min_rnr_timer;
	to->max_rd_atomic = mask & IB_QP_MAX_QP_RD_ATOMIC ? attr->max_rd_atomic : to->max_rd_atomic;
	if (mask & IB_QP_MAX_DEST_RD_ATOMIC)
		to->max_dest_rd_atomic = attr->max_dest_rd_atomic;
	if (mask & IB_QP_AV) {
		qp->has_path = true;
		qp->dest = *dest;
	}
	/* The causes from TO_RESET to TO_SQD are numbered like the states that they lead to. */
	pvrdma_qp_apply(qp, (enum pvrdma_cause)attr->qp_state);
	/* Only the first move to RTS sets the send PSN, so this is a new connection. */
	if (mask & IB_QP_SQ_PSN)
		pvrdma_poll_warm_up(qp->obj.ctx_lane);
}

static int pvrdma_qp_change(struct pvrdma_qp *qp, enum ib_qp_state from, struct ib_qp_attr *attr,
			    u32 mask, const struct pvrdma_dest *dest)
{
	struct pvrdma_lane *lane = pvrdma_obj_lane(&qp->obj);
	struct ib_qp_attr now = { .qp_state = from };
	bool failed;
	int err = 0;

	/* A host driver may trust IB_QP_CUR_STATE over the state that it has recorded. */
	mask &= ~(IB_QP_CUR_STATE | IB_QP_PATH_MIG_STATE);
	if (from == IB_QPS_SQD)
		mask &= ~IB_QP_MAX_DEST_RD_ATOMIC;
	if (READ_ONCE(qp->hold) < PVRDMA_HOLD_QUIET)
		err = pvrdma_qp_host_modify(qp, attr, mask | IB_QP_STATE, dest);
	/* The change may have been applied in part, or the host QP may already have failed. */
	if (err && from != IB_QPS_SQE)
		qp->hq->ops->query(qp->hq, &now);

	pvrdma_lane_lock(lane);
	failed = qp->state == IB_QPS_ERR;
	if (!err && !failed) {
		pvrdma_qp_changed(qp, attr, mask, dest);
		pvrdma_lane_run(lane);
	}
	pvrdma_lane_unlock(lane);
	if (failed || now.qp_state != from)
		pvrdma_qp_stop_anew(qp);
	return err;
}

/*
 * Tells whether a QP must wait on the shelf instead of being connected now. With a PSN offset it
 * waits until the peer has confirmed the ticket. A responder whose PSNs are ahead of the
 * requester's would acknowledge new requests as duplicates.
 */
static bool pvrdma_qp_must_wait(struct pvrdma_dev *dev, const struct pvrdma_pairing *p,
				const struct pvrdma_dest *dest)
{
	return pvrdma_source_is_due(dev, &dest->sgid) ||
	       (p && (p->peer.state >= PVRDMA_PEER_DRAINING || (p->psn_offset && p != &dev->self)));
}

/*
 * Moves an RC QP to RTR. If the peer may be a member, the QP sends nothing until the next poll
 * has shown that we have the peer's present aliases.
 */
static int pvrdma_qp_change_peer(struct pvrdma_dev *dev, struct pvrdma_qp *qp,
				 struct ib_qp_attr *attr, u32 mask, const struct pvrdma_dest *dest)
{
	struct pvrdma_pairing *p = pvrdma_pairing_get(dev, &dest->sgid, &dest->dgid);
	bool waits;
	int err;

	if (IS_ERR(p))
		return PTR_ERR(p);
	if (!p && qp->qpn != qp->number && !pvrdma_hq_is_detached(qp->hq)) {
		pvrdma_log(&dev->dp.obs,
			   "QP %u is from before a move, so it can connect only within its group\n",
			   qp->obj.handle);
		pvrdma_refusals_note(&dev->dp, PVRDMA_REFUSED_MOVE, &dest->dgid, "renumbered");
		return pvrdma_refuse(&dev->dp.obs, bad_state, -ENODEV);
	}
	waits = pvrdma_qp_must_wait(dev, p, dest);
	if (waits)
		pvrdma_qp_shelve(qp);
	pvrdma_qp_pair(dev, qp, p);
	err = pvrdma_qp_change(qp, IB_QPS_INIT, attr, mask, dest);
	if (err) {
		pvrdma_qp_pair(dev, qp, NULL);
		return err;
	}
	if (p && p != &dev->self) {
		if (!waits)
			pvrdma_qp_set_hold(qp, PVRDMA_HOLD_FROZEN);
		qp->untried = p->polls + 1;
		pvrdma_pairing_ask(p);
	} else if (waits) {
		pvrdma_pairing_set_state(dev, &dev->self, PVRDMA_PEER_SHELVED);
	} else {
		return 0;
	}
	pvrdma_pairings_call(&dev->dp);
	return 0;
}

int pvrdma_cmd_modify_qp(struct pvrdma_dev *dev, const struct pvrdma_request *req,
			 struct pvrdma_response *resp)
{
	struct pvrdma_datapath *dp = &dev->dp;
	struct pvrdma_qp *qp = pvrdma_obj_find(dp, PVRDMA_QP, req->modify_qp.handle, NULL);
	const struct pvrdma_qp_attr *from = &req->modify_qp.attr;
	u32 mask = req->modify_qp.mask;
	struct ib_qp_attr attr = {};
	struct pvrdma_lane *lane;
	struct pvrdma_dest dest;
	enum ib_qp_state state;
	int err = 0;

	if (!qp)
		return -ENOENT;
	if (!pvrdma_qp_attr_check(qp, from, mask))
		return pvrdma_refuse(&dp->obs, bad_value, -EINVAL);
	pvrdma_qp_attr_copy(&attr, from, mask);
	if (mask & IB_QP_ACCESS_FLAGS) {
		attr.qp_access_flags = pvrdma_access_check(dp, from->qp_access_flags, false);
		if (attr.qp_access_flags < 0)
			return attr.qp_access_flags;
	}
	if (mask & IB_QP_AV) {
		err = pvrdma_qp_path_check(dp, &from->path, &dest);
		if (err)
			return err;
	}

	/* The command can come before the command thread has run after a move. */
	if (READ_ONCE(qp->hold) && !qp->has_path)
		pvrdma_self_resume(dev);
	pvrdma_wq_catch_up(&qp->sq);
	lane = pvrdma_obj_lane(&qp->obj);
	pvrdma_lane_lock(lane);
	state = qp->state;
	if (!pvrdma_qp_may_change(qp, &attr, mask, &dest))
		err = pvrdma_refuse(&dp->obs, bad_value, -EINVAL);
	else if (attr.qp_state == IB_QPS_ERR && pvrdma_qp_apply(qp, PVRDMA_CAUSE_TO_ERR))
		pvrdma_lane_run(lane);
	pvrdma_lane_unlock(lane);
	if (err || attr.qp_state == IB_QPS_ERR)
		return err;

	if (attr.qp_state == IB_QPS_RESET) {
		pvrdma_qp_reset(qp);
		pvrdma_qp_pair(dev, qp, NULL);
		return 0;
	}
	err = mask & IB_QP_DEST_QPN ? pvrdma_qp_change_peer(dev, qp, &attr, mask, &dest) :
				      pvrdma_qp_change(qp, state, &attr, mask, &dest);
	if (!err && (mask & IB_QP_AV))
		qp->attrs.sgid_index = from->path.sgid_index;
	return err;
}

/* Asks the host QP, or for a QP that is quiet or shelved gives what has been recorded. */
static int pvrdma_qp_host_query(struct pvrdma_qp *qp, struct ib_qp_attr *attr)
{
	const struct pvrdma_connection *from = &qp->attrs;
	int err;

	if (READ_ONCE(qp->hold) < PVRDMA_HOLD_QUIET) {
		err = qp->hq->ops->query(qp->hq, attr);
		attr->rq_psn = (attr->rq_psn - qp->psn_offset) & PVRDMA_24_BITS;
		if (qp->state > IB_QPS_RTR)
			attr->sq_psn = (attr->sq_psn - qp->psn_offset) & PVRDMA_24_BITS;
		return err;
	}
	*attr = (struct ib_qp_attr){
		.path_mtu = from->path_mtu, .rq_psn = from->rq_psn, .sq_psn = from->sq_psn,
		.qp_access_flags = from->access, .max_rd_atomic = from->max_rd_atomic,
		.max_dest_rd_atomic = from->max_dest_rd_atomic, .timeout = from->timeout,
		.min_rnr_timer = from->min_rnr_timer, .retry_cnt = from->retry_cnt,
		.rnr_retry = from->rnr_retry, .ah_attr.grh.hop_limit = IPDEFTTL,
	};
	return 0;
}

static void pvrdma_qp_path_report(const struct pvrdma_qp *qp, struct pvrdma_path *path,
				  const struct rdma_ah_attr *host)
{
	memcpy(path->dgid, &qp->dest.dgid, sizeof(path->dgid));
	path->flow_label = qp->dest.flow_label;
	path->traffic_class = qp->dest.traffic_class;
	path->sl = qp->dest.sl;
	path->sgid_index = qp->attrs.sgid_index;
	path->hop_limit = host->grh.hop_limit;
	path->ah_flags = IB_AH_GRH;
	path->port_num = PVRDMA_PORT;
}

int pvrdma_cmd_query_qp(struct pvrdma_dev *dev, const struct pvrdma_request *req,
			struct pvrdma_response *resp)
{
	struct pvrdma_qp *qp = pvrdma_obj_find(&dev->dp, PVRDMA_QP, req->handle, NULL);
	struct pvrdma_qp_attr *to = &resp->qp_attr;
	struct ib_qp_attr host = {};
	int err;

	if (!qp)
		return -ENOENT;
	pvrdma_wq_catch_up(&qp->sq);
	err = pvrdma_qp_host_query(qp, &host);
	if (err)
		return err;

	pvrdma_lane_lock(pvrdma_obj_lane(&qp->obj));
	if (host.qp_state == IB_QPS_ERR)
		pvrdma_qp_check_host(qp);
	to->qp_state = qp->state;
	pvrdma_lane_unlock(pvrdma_obj_lane(&qp->obj));

	to->cur_qp_state = to->qp_state;
	to->path_mtu = host.path_mtu;
	to->qkey = qp->qkey;
	to->rq_psn = host.rq_psn;
	to->sq_psn = host.sq_psn;
	to->dest_qp_num = qp->attrs.dest_qpn;
	to->qp_access_flags = host.qp_access_flags;
	to->en_sqd_async_notify = host.en_sqd_async_notify;
	to->sq_draining = host.sq_draining;
	to->max_rd_atomic = host.max_rd_atomic;
	to->max_dest_rd_atomic = host.max_dest_rd_atomic;
	to->min_rnr_timer = host.min_rnr_timer;
	to->port_num = PVRDMA_PORT;
	to->timeout = host.timeout;
	to->retry_cnt = host.retry_cnt;
	to->rnr_retry = host.rnr_retry;
	to->cap = pvrdma_qp_cap(qp);
	if (qp->has_path)
		pvrdma_qp_path_report(qp, &to->path, &host.ah_attr);
	return 0;
}
