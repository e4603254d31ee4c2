// SPDX-License-Identifier: GPL-2.0
/*
 * Connecting a host QP to a peer's number, connecting it again after a move, or giving it up.
 */
#include "control/pairing.h"

/* Returns why a QP would not survive a move, as a word for the listings, or NULL. */
const char *pvrdma_qp_peril(const struct pvrdma_qp *qp)
{
	if (qp->type == IB_QPT_GSI || qp->state == IB_QPS_ERR)
		return NULL;
	if (qp->has_path && (!qp->peer || qp->peer->state == PVRDMA_PEER_NATIVE))
		return "native";
	return qp->state == IB_QPS_SQD || qp->state == IB_QPS_SQE ? "state" : NULL;
}

/* Fails a QP that cannot go on, unless it has failed already. @cause is a string constant. */
void pvrdma_qp_lose(struct pvrdma_qp *qp, const char *cause)
{
	struct pvrdma_lane *lane = pvrdma_obj_lane(&qp->obj);
	struct pvrdma_datapath *dp = lane->dp;
	char peer[PVRDMA_GID_STRLEN];
	bool lost;

	pvrdma_lane_lock(lane);
	lost = qp->type != IB_QPT_GSI && pvrdma_qp_apply(qp, PVRDMA_CAUSE_FATAL);
	pvrdma_lane_unlock(lane);
	if (!lost)
		return;
	pvrdma_inc(&dp->obs, qps_lost);
	trace_pvrdma_qp_lost(dp->obs.id, qp->obj.handle, cause, qp->dest.dgid.raw);
	pvrdma_refusals_note(dp, PVRDMA_REFUSED_MOVE, &qp->dest.dgid, cause);
	pvrdma_log(&dp->obs, "QP %u to %s did not survive a move (%s); see pvrdmactl errors\n",
		   qp->obj.handle, pvrdma_gid_format(peer, &qp->dest.dgid), cause);
	cond_resched();
}

/* As pvrdma_qp_hold(), but takes the lane's lock, and leaves a failed QP alone. */
void pvrdma_qp_set_hold(struct pvrdma_qp *qp, enum pvrdma_hold hold)
{
	struct pvrdma_lane *lane = pvrdma_obj_lane(&qp->obj);

	pvrdma_lane_lock(lane);
	if (qp->state != IB_QPS_ERR)
		pvrdma_qp_hold(qp, hold);
	pvrdma_lane_unlock(lane);
}

/* Shelves a QP that has not sent anything since it was connected. */
void pvrdma_qp_shelve(struct pvrdma_qp *qp)
{
	if (qp->state == IB_QPS_ERR || READ_ONCE(qp->hold) == PVRDMA_HOLD_SHELVED)
		return;
	pvrdma_qp_shelve_begin(qp);
	if (!pvrdma_qp_shelve_end(qp))
		pvrdma_qp_lose(qp, "host");
}

/* Puts a QP in a pairing, or with NULL among the QPs that have none. */
void pvrdma_qp_pair(struct pvrdma_dev *dev, struct pvrdma_qp *qp, struct pvrdma_pairing *p)
{
	pvrdma_lane_lock(pvrdma_obj_lane(&qp->obj));
	qp->peer = p ? &p->peer : NULL;
	pvrdma_lane_unlock(pvrdma_obj_lane(&qp->obj));
	list_move_tail(&qp->of_peer, &(p ?: &dev->self)->qps);
}

/*
 * Tells whether the guest's addresses may vanish from the host, although the guest runs again. A
 * host QP that was connected now would fail at its next packet.
 */
bool pvrdma_sources_may_go(struct pvrdma_dev *dev)
{
	return READ_ONCE(dev->withdrawn) && pvrdma_clock() < dev->dp.arrival_ends;
}

/* Tells whether an address of the guest is not on the host to stay, but is still expected there. */
bool pvrdma_source_is_due(struct pvrdma_dev *dev, const union ib_gid *gid)
{
	return pvrdma_sources_may_go(dev) ||
	       (pvrdma_clock() < dev->dp.arrival_ends &&
		pvrdma_source_check(dev->dp.host.port, gid) == -ENOENT);
}

/*
 * Modifies the host QP, with the destination and the PSNs of the guest's @attr translated. On a
 * NIC this waits for the peer's MAC address and for the firmware, so the lane keeps running
 * meanwhile, and can fail the QP.
 */
int pvrdma_qp_host_modify(struct pvrdma_qp *qp, const struct ib_qp_attr *attr, u32 mask,
			  const struct pvrdma_dest *dest)
{
	const struct pvrdma_pairing *p = pvrdma_qp_pairing(qp);
	struct pvrdma_datapath *dp = qp->sq.dp;
	struct ib_qp_attr host = *attr;
	int err = 0;

	if (mask & IB_QP_AV)
		err = pvrdma_path_get(&dp->host, dest, &host.ah_attr);
	if (err == -EADDRNOTAVAIL)
		pvrdma_gid_not_on_host(dp, PVRDMA_REFUSED_SOURCE, &dest->sgid);
	if (err)
		return err;
	if (mask & IB_QP_DEST_QPN) {
		host.dest_qp_num = pvrdma_alias_qpn(p ? p->peer.aliases : NULL, PVRDMA_TO_NUMBER,
						    attr->dest_qp_num);
		qp->psn_offset = p ? p->psn_offset : 0;
		host.rq_psn = (attr->rq_psn + qp->psn_offset) & PVRDMA_24_BITS;
		qp->sq.pd->exposed = true;
	}
	if (mask & IB_QP_SQ_PSN)
		host.sq_psn = (attr->sq_psn + qp->psn_offset) & PVRDMA_24_BITS;
	err = qp->hq->ops->modify(qp->hq, &host, mask, dest);
	if (!err && (mask & IB_QP_AV)) {
		pvrdma_lane_lock(pvrdma_obj_lane(&qp->obj));
		if (mask & IB_QP_DEST_QPN)
			qp->dest_number = host.dest_qp_num;
		qp->peer_is_guest = pvrdma_gid_is_granted(dp, &dest->dgid) ||
				    pvrdma_claim_owner(dp->host.port, &dest->dgid);
		qp->peer_is_local = qp->peer_is_guest ||
				    pvrdma_path_is_local(dp->host.port, &host.ah_attr);
		pvrdma_lane_unlock(pvrdma_obj_lane(&qp->obj));
	}
	rdma_destroy_ah_attr(&host.ah_attr);
	return err;
}

static int pvrdma_qp_restore(struct pvrdma_qp *qp, enum ib_qp_state state, u32 mask)
{
	const struct pvrdma_connection *saved = &qp->attrs;
	struct ib_qp_attr attr = { .qp_state = state };

	if (mask & IB_QP_QKEY)
		attr.qkey = qp->qkey;
	if (mask & IB_QP_ACCESS_FLAGS)
		attr.qp_access_flags = saved->access;
	if (mask & IB_QP_AV) {
		attr.path_mtu = saved->path_mtu;
		attr.dest_qp_num = saved->dest_qpn;
		attr.rq_psn = saved->rq_psn;
		attr.max_dest_rd_atomic = saved->max_dest_rd_atomic;
		attr.min_rnr_timer = saved->min_rnr_timer;
	}
	if (mask & IB_QP_SQ_PSN)
		attr.sq_psn = saved->sq_psn;
	if (mask & IB_QP_TIMEOUT) {
		attr.timeout = saved->timeout;
		attr.retry_cnt = saved->retry_cnt;
		attr.rnr_retry = saved->rnr_retry;
		attr.max_rd_atomic = saved->max_rd_atomic;
	}
	return pvrdma_qp_host_modify(qp, &attr, mask | IB_QP_STATE, &qp->dest);
}

/* Brings the host QP of a shelved QP to the guest's state. The QP becomes FROZEN, or fails. */
void pvrdma_qp_connect(struct pvrdma_qp *qp)
{
	struct pvrdma_pairing *p = pvrdma_qp_pairing(qp) ?: &to_pvrdma_dev(qp->sq.dp)->self;
	struct pvrdma_host *owner, *host = &qp->sq.dp->host;
	enum ib_qp_state state = READ_ONCE(qp->state);
	bool rc = qp->type == IB_QPT_RC;
	int err;

	owner = qp->has_path ? pvrdma_claim_owner(host->port, &qp->dest.sgid) : NULL;
	if (owner && owner != host)
		err = -EACCES;
	/* On a NIC, each lookup of an absent peer would take another second. */
	else if (qp->has_path && ktime_get() < p->unreachable_until)
		err = -EHOSTUNREACH;
	else
		err = pvrdma_qp_restore(qp, IB_QPS_INIT, IB_QP_PKEY_INDEX | IB_QP_PORT |
					(rc ? IB_QP_ACCESS_FLAGS : IB_QP_QKEY));
	if (!err && !pvrdma_qp_post_receives(qp))
		err = -EIO;
	if (!err && state >= IB_QPS_RTR)
		err = pvrdma_qp_restore(qp, IB_QPS_RTR, !rc ? 0 :
					IB_QP_AV | IB_QP_PATH_MTU | IB_QP_DEST_QPN | IB_QP_RQ_PSN |
					IB_QP_MAX_DEST_RD_ATOMIC | IB_QP_MIN_RNR_TIMER);
	if (!err && state >= IB_QPS_RTS)
		err = pvrdma_qp_restore(qp, IB_QPS_RTS, IB_QP_SQ_PSN | (!rc ? 0 :
					IB_QP_TIMEOUT | IB_QP_RETRY_CNT | IB_QP_RNR_RETRY |
					IB_QP_MAX_QP_RD_ATOMIC));
	if (!err) {
		pvrdma_inc(host->obs, qps_resumed);
		return;
	}
	if (err == -EHOSTUNREACH)
		p->unreachable_until = ktime_add_ms(ktime_get(), MSEC_PER_SEC);
	pvrdma_qp_lose(qp, "host");
	pvrdma_qp_stop_anew(qp);
}

/* Has a paired QP connected with the pairing's present numbers and PSN offset. */
void pvrdma_qp_reconnect(struct pvrdma_qp *qp)
{
	const struct pvrdma_pairing *p = pvrdma_qp_pairing(qp);
	u32 number = pvrdma_alias_qpn(p->peer.aliases, PVRDMA_TO_NUMBER, qp->attrs.dest_qpn);

	if (READ_ONCE(qp->hold) != PVRDMA_HOLD_SHELVED &&
	    (qp->dest_number != number || qp->psn_offset != p->psn_offset)) {
		if (qp->untried)
			pvrdma_qp_shelve(qp);
		else
			pvrdma_qp_lose(qp, "renumbered");
	}
	if (READ_ONCE(qp->hold) == PVRDMA_HOLD_SHELVED)
		pvrdma_qp_connect(qp);
}
