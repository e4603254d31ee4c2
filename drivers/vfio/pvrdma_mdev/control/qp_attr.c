// SPDX-License-Identifier: GPL-2.0
/*
 * MODIFY_QP and QUERY_QP. A kernel caller of ib_modify_qp() skips the checks that uverbs makes,
 * so this file makes all of them. Only the fields in the attribute mask are read.
 */
#include "control/private.h"

#define PVRDMA_QP_MASK	(IB_QP_STATE | IB_QP_CUR_STATE | IB_QP_EN_SQD_ASYNC_NOTIFY | \
			 IB_QP_ACCESS_FLAGS | IB_QP_PKEY_INDEX | IB_QP_PORT | IB_QP_QKEY | \
			 IB_QP_AV | IB_QP_PATH_MTU | IB_QP_TIMEOUT | IB_QP_RETRY_CNT | \
			 IB_QP_RNR_RETRY | IB_QP_RQ_PSN | IB_QP_MAX_QP_RD_ATOMIC | \
			 IB_QP_MIN_RNR_TIMER | IB_QP_SQ_PSN | IB_QP_MAX_DEST_RD_ATOMIC | \
			 IB_QP_PATH_MIG_STATE | IB_QP_DEST_QPN)

static_assert((int)PVRDMA_CAUSE_TO_SQD == IB_QPS_SQD, "causes");

#define PVRDMA_24_BITS		0xffffff
#define PVRDMA_MAX_TIMER	31
#define PVRDMA_MAX_RETRIES	7
#define PVRDMA_MAX_SL		15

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

static bool pvrdma_qp_may_change(const struct pvrdma_qp *qp, struct ib_qp_attr *attr, u32 mask)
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
	    attr->max_dest_rd_atomic != qp->max_dest_rd_atomic)
		return false;
	/* Requests that the host already has were checked against the old peer. */
	if (from == IB_QPS_SQD && (mask & IB_QP_AV) &&
	    memcmp(&attr->ah_attr.grh.dgid, &qp->dest.dgid, sizeof(qp->dest.dgid)))
		return false;
	return ib_modify_qp_is_ok(from, attr->qp_state, qp->type, mask);
}

/* Checks the guest's path and makes the host's. On a NIC, this waits for the peer's MAC address. */
static int pvrdma_qp_path_get(struct pvrdma_datapath *dp, const struct pvrdma_path *path,
			      struct pvrdma_dest *dest, struct rdma_ah_attr *attr)
{
	int err;

	if (path->port_num != PVRDMA_PORT || path->sl > PVRDMA_MAX_SL)
		return pvrdma_refuse(&dp->obs, bad_value, -EINVAL);
	if (dp->state != PVRDMA_STATE_ACTIVE)
		return pvrdma_refuse(&dp->obs, bad_state, -ENODEV);
	err = pvrdma_dest_init(dp, dest, path->sgid_index, path->dgid, path->traffic_class,
			       path->sl);
	if (err)
		return err;
	dest->flow_label = path->flow_label & IB_GRH_FLOWLABEL_MASK;
	err = pvrdma_path_get(&dp->host, dest, attr);
	if (err == -EADDRNOTAVAIL)
		pvrdma_gid_not_on_host(dp, PVRDMA_REFUSED_SOURCE, &dest->sgid);
	return err;
}

/* Records the attributes that the host QP has accepted. The caller holds the lane's lock. */
static void pvrdma_qp_changed(struct pvrdma_qp *qp, const struct ib_qp_attr *attr, u32 mask,
			      const struct pvrdma_dest *dest)
{
	struct pvrdma_datapath *dp = qp->sq.dp;

	if (mask & IB_QP_QKEY)
		qp->qkey = attr->qkey;
	if (mask & IB_QP_DEST_QPN)
		qp->dest_qpn = attr->dest_qp_num;
	if (mask & IB_QP_MAX_DEST_RD_ATOMIC)
		qp->max_dest_rd_atomic = attr->max_dest_rd_atomic;
	if (mask & IB_QP_RNR_RETRY)
		qp->rnr_retry = attr->rnr_retry;
	if (mask & IB_QP_AV) {
		qp->has_path = true;
		qp->dest = *dest;
		qp->peer_is_guest = pvrdma_gid_is_granted(dp, &dest->dgid) ||
				    pvrdma_claim_owner(dp->host.port, &dest->dgid);
		qp->peer_is_local = qp->peer_is_guest ||
				    pvrdma_path_is_local(dp->host.port, &attr->ah_attr);
	}
	/* The causes from TO_RESET to TO_SQD are numbered like the states that they lead to. */
	pvrdma_qp_apply(qp, (enum pvrdma_cause)attr->qp_state);
	/* Only the first move to RTS sets the send PSN, so this is a new connection. */
	if (mask & IB_QP_SQ_PSN)
		pvrdma_poll_warm_up(qp->obj.ctx_lane);
}

/*
 * Modifies the host QP. On a NIC that is a firmware command, so it runs without the lane's lock.
 * The lane keeps running meanwhile, and can fail the QP.
 */
static int pvrdma_qp_change(struct pvrdma_qp *qp, enum ib_qp_state from, struct ib_qp_attr *attr,
			    u32 mask, const struct pvrdma_dest *dest)
{
	struct pvrdma_lane *lane = pvrdma_obj_lane(&qp->obj);
	struct ib_qp_attr now = { .qp_state = from };
	bool failed;
	int err;

	/* A host driver may trust IB_QP_CUR_STATE over the state that it has recorded. */
	mask &= ~(IB_QP_CUR_STATE | IB_QP_PATH_MIG_STATE);
	if (from == IB_QPS_SQD)
		mask &= ~IB_QP_MAX_DEST_RD_ATOMIC;
	err = qp->hq->ops->modify(qp->hq, attr, mask | IB_QP_STATE, dest);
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
		pvrdma_qp_stop(qp);
	return err;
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
		err = pvrdma_qp_path_get(dp, &from->path, &dest, &attr.ah_attr);
		if (err)
			return err;
	}

	pvrdma_wq_catch_up(&qp->sq);
	lane = pvrdma_obj_lane(&qp->obj);
	pvrdma_lane_lock(lane);
	state = qp->state;
	if (!pvrdma_qp_may_change(qp, &attr, mask))
		err = pvrdma_refuse(&dp->obs, bad_value, -EINVAL);
	else if (attr.qp_state == IB_QPS_ERR && pvrdma_qp_apply(qp, PVRDMA_CAUSE_TO_ERR))
		pvrdma_lane_run(lane);
	pvrdma_lane_unlock(lane);

	if (!err && attr.qp_state == IB_QPS_RESET)
		pvrdma_qp_reset(qp);
	else if (!err && attr.qp_state != IB_QPS_ERR)
		err = pvrdma_qp_change(qp, state, &attr, mask, &dest);
	if (!err && (mask & IB_QP_AV))
		qp->sgid_index = from->path.sgid_index;
	rdma_destroy_ah_attr(&attr.ah_attr);
	return err;
}

static void pvrdma_qp_path_report(const struct pvrdma_qp *qp, struct pvrdma_path *path,
				  const struct rdma_ah_attr *host)
{
	memcpy(path->dgid, &qp->dest.dgid, sizeof(path->dgid));
	path->flow_label = qp->dest.flow_label;
	path->traffic_class = qp->dest.traffic_class;
	path->sl = qp->dest.sl;
	path->sgid_index = qp->sgid_index;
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
	err = qp->hq->ops->query(qp->hq, &host);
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
	to->dest_qp_num = qp->dest_qpn;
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
