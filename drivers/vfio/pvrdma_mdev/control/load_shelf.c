// SPDX-License-Identifier: GPL-2.0
/*
 * Loading what lets a guest's connections go on: its aliases, valid fast registrations, pairings,
 * the attributes of its shelved QPs, and inline payloads.
 */
#include <net/ipv6.h>

#include "control/load.h"

/*
 * Returns the record after @record, or with NULL the first. Returns NULL at the end of the state,
 * and for a record that does not lie within it. The record's contents are unchecked.
 */
const struct pvrdma_record *pvrdma_record_next(const void *stream, u64 length,
					       const struct pvrdma_record *record)
{
	const void *next = record ? (const void *)record + record->length :
				    stream + sizeof(struct pvrdma_saved_header);
	u64 left = stream + length - next;

	cond_resched();
	record = next;
	return left < sizeof(*record) || record->length < sizeof(*record) ||
	       record->length > left || record->length % sizeof(u64) ? NULL : record;
}

/* Gives the name that a record defines, as a table of aliases has it. */
static bool pvrdma_record_name(const struct pvrdma_record *record, u32 *name)
{
	const struct pvrdma_saved_qp *qp = (const void *)record;
	const struct pvrdma_saved_mr *mr = (const void *)record;

	if (record->type == PVRDMA_RECORD_MR && record->length >= sizeof(*mr))
		*name = mr->key >> 8;
	else if (record->type == PVRDMA_RECORD_QP && record->length >= sizeof(*qp) && qp->qpn != 1)
		*name = qp->qpn | PVRDMA_ALIAS_QP;
	else
		return false;
	return true;
}

/*
 * Makes the table of aliases before any object, so that no object gets the name of a later one
 * as its number. Each name stands for itself until its object is loaded.
 */
int pvrdma_load_names(struct pvrdma_dev *dev, const void *stream, u64 length)
{
	const struct pvrdma_record *record = NULL;
	struct pvrdma_aliases *table;
	u32 name, count = 0;

	while ((record = pvrdma_record_next(stream, length, record)))
		count += pvrdma_record_name(record, &name);
	if (!count)
		return 0;
	table = count <= PVRDMA_MAX_ALIASES ? pvrdma_table_alloc(dev, count) : NULL;
	if (!table) {
		pvrdma_dev_load_refuse(dev, 0, "limit", "it has too many QPs and MRs");
		return -EDQUOT;
	}
	for (count = 0; (record = pvrdma_record_next(stream, length, record));)
		if (pvrdma_record_name(record, &name))
			table->entries[count++] = (u64)name << 32 | name;
	pvrdma_aliases_sort(table);
	pvrdma_pairing_set_aliases(dev, &dev->self, table);
	return 0;
}

/* Records the number of a loaded object. In a version 1 state, a failed QP can share a name. */
void pvrdma_load_number(struct pvrdma_dev *dev, u32 name, u32 number, bool has_failed)
{
	struct pvrdma_aliases *table = dev->dp.host.aliases;
	u64 *entry = pvrdma_alias_find(table, PVRDMA_TO_NUMBER, name);

	if (has_failed && (u32)*entry != name)
		return;
	while (entry > table->entries && entry[-1] >> 32 == name)
		entry--;
	while (entry < table->entries + table->count && *entry >> 32 == name)
		*entry++ = (u64)name << 32 | number;
}

int pvrdma_load_registration(struct pvrdma_reader *r)
{
	struct pvrdma_mr *mr = pvrdma_obj_find(&r->dev->dp, PVRDMA_MR, r->handle, NULL);

	return mr ? pvrdma_fast_reg_load(mr, r->record, r->tail, r->count) : -ENOENT;
}

static bool pvrdma_addresses_fit(const union ib_gid *ours, const union ib_gid *theirs)
{
	return pvrdma_gid_is_unicast(ours) && pvrdma_gid_is_unicast(theirs) &&
	       ipv6_addr_v4mapped((const struct in6_addr *)ours) ==
	       ipv6_addr_v4mapped((const struct in6_addr *)theirs);
}

/* A pairing with an address outside this mdev's group is dropped, unless a QP needs it. */
int pvrdma_load_pairing(struct pvrdma_reader *r)
{
	const struct pvrdma_saved_pairing *saved = r->record;
	const union ib_gid *ours = (const void *)saved->ours, *theirs = (const void *)saved->theirs;
	struct pvrdma_pairing *p;

	if (r->handle || !saved->ticket.ours || !saved->ticket.theirs ||
	    !pvrdma_addresses_fit(ours, theirs) || r->dev->nr_pairings == PVRDMA_MAX_PAIRINGS)
		return -EINVAL;
	p = pvrdma_pairing_get(r->dev, ours, theirs);
	if (IS_ERR_OR_NULL(p) || p == &r->dev->self)
		return PTR_ERR_OR_ZERO(p);
	if (p->peer.state != PVRDMA_PEER_NEW)
		return -EBUSY;
	p->ticket = saved->ticket;
	pvrdma_pairing_set_state(r->dev, p, PVRDMA_PEER_SHELVED);
	return 0;
}

static int pvrdma_load_path(struct pvrdma_reader *r, struct pvrdma_qp *qp,
			    const struct pvrdma_dest *dest)
{
	struct pvrdma_datapath *dp = &r->dev->dp;
	char buf[PVRDMA_GID_STRLEN];
	struct pvrdma_pairing *p;

	if (!pvrdma_addresses_fit(&dest->sgid, &dest->dgid) || dest->sl > PVRDMA_MAX_SL ||
	    dest->traffic_class > U8_MAX || dest->flow_label > IB_GRH_FLOWLABEL_MASK)
		return -EINVAL;
	if (!pvrdma_gid_is_granted(dp, &dest->sgid)) {
		snprintf(r->detail, sizeof(r->detail), "the guest's address %s is not granted",
			 pvrdma_gid_format(buf, &dest->sgid));
		return -EACCES;
	}
	p = pvrdma_pairing_find(r->dev, &dest->sgid, &dest->dgid);
	if (!p) {
		snprintf(r->detail, sizeof(r->detail),
			 "the guest's peer %s is outside this mdev's group",
			 pvrdma_gid_format(buf, &dest->dgid));
		return -ENOKEY;
	}
	pvrdma_qp_pair(r->dev, qp, p);
	pvrdma_lane_lock(pvrdma_obj_lane(&qp->obj));
	qp->has_path = true;
	qp->dest = *dest;
	if (dp->traffic_class != PVRDMA_GUESTS_CHOICE)
		qp->dest.traffic_class = dp->traffic_class;
	if (dp->service_level != PVRDMA_GUESTS_CHOICE)
		qp->dest.sl = dp->service_level;
	pvrdma_lane_unlock(pvrdma_obj_lane(&qp->obj));
	return 0;
}

static bool pvrdma_qp_needs_path(const struct pvrdma_qp *qp)
{
	return qp->type == IB_QPT_RC && qp->hold && qp->state >= IB_QPS_RTR;
}

int pvrdma_load_connection(struct pvrdma_reader *r)
{
	struct pvrdma_qp *qp = pvrdma_obj_find(&r->dev->dp, PVRDMA_QP, r->handle, NULL);
	const struct pvrdma_saved_connection *saved = r->record;
	struct pvrdma_dest dest = {
		.flow_label = saved->flow_label, .traffic_class = saved->traffic_class,
		.sl = saved->sl,
	};

	if (!qp || !qp->hold || qp->has_path || !pvrdma_connection_is_valid(qp, &saved->attrs))
		return -EINVAL;
	memcpy(&dest.sgid, saved->sgid, sizeof(dest.sgid));
	memcpy(&dest.dgid, saved->dgid, sizeof(dest.dgid));
	pvrdma_lane_lock(pvrdma_obj_lane(&qp->obj));
	qp->attrs = saved->attrs;
	pvrdma_lane_unlock(pvrdma_obj_lane(&qp->obj));
	if (pvrdma_qp_needs_path(qp))
		return pvrdma_load_path(r, qp, &dest);
	return memchr_inv(&dest, 0, sizeof(dest)) ? -EINVAL : 0;
}

int pvrdma_load_inline(struct pvrdma_reader *r)
{
	struct pvrdma_qp *qp = pvrdma_obj_find(&r->dev->dp, PVRDMA_QP, r->handle, NULL);
	const struct pvrdma_saved_inline *saved = r->record;
	u32 room = r->count * sizeof(struct pvrdma_run);

	if (!qp || !qp->hold || saved->length > room ||
	    room - saved->length >= sizeof(struct pvrdma_run) ||
	    memchr_inv(r->tail + saved->length, 0, room - saved->length))
		return -EINVAL;
	return pvrdma_inline_load(&qp->sq, saved->index, r->tail, saved->length);
}

/* Makes the checks that need every record, and completes the table of aliases. */
int pvrdma_load_finish(struct pvrdma_dev *dev)
{
	struct pvrdma_qp *qp;

	pvrdma_for_each_paired(qp, &dev->self) {
		if (!qp->hold)
			continue;
		if (qp->has_path != pvrdma_qp_needs_path(qp) ||
		    !pvrdma_connection_is_valid(qp, &qp->attrs)) {
			pvrdma_dev_load_refuse(dev, 0, "malformed", "a QP lacks its attributes");
			return -EINVAL;
		}
		pvrdma_pairing_set_state(dev, &dev->self, PVRDMA_PEER_SHELVED);
	}
	if (dev->dp.host.aliases)
		pvrdma_aliases_sort(dev->dp.host.aliases);
	return 0;
}
