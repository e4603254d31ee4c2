/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The functions that carry connections through a move, with callers listed before callees. Each
 * needs the command lock, and takes the lane locks itself.
 */
#ifndef PVRDMA_CONTROL_PAIRING_H
#define PVRDMA_CONTROL_PAIRING_H

#include "control/private.h"
#include "control/protocol.h"

#define PVRDMA_MAX_PAIRINGS	1024
#define PVRDMA_MAX_ALIASES	(PVRDMA_MAX_QP + PVRDMA_MAX_MR)

#define pvrdma_for_each_paired(qp, pairing)	list_for_each_entry(qp, &(pairing)->qps, of_peer)

static inline struct pvrdma_pairing *pvrdma_qp_pairing(const struct pvrdma_qp *qp)
{
	return qp->peer ? container_of(qp->peer, struct pvrdma_pairing, peer) : NULL;
}

/* exchange.c */
void pvrdma_letters_handle(struct pvrdma_dev *dev);
void pvrdma_pairing_poll(struct pvrdma_dev *dev, struct pvrdma_pairing *p);

/* pairing.c */
void pvrdma_pairing_ask(struct pvrdma_pairing *p);
bool pvrdma_pairing_polls(struct pvrdma_dev *dev, const struct pvrdma_pairing *p);
struct pvrdma_status pvrdma_pairing_status(struct pvrdma_dev *dev, const struct pvrdma_pairing *p);
void pvrdma_pairing_follow(struct pvrdma_dev *dev, struct pvrdma_pairing *p,
			   const struct pvrdma_status *theirs);
void pvrdma_pairing_answered(struct pvrdma_dev *dev, struct pvrdma_pairing *p,
			     const struct pvrdma_status *theirs);
void pvrdma_pairing_is_native(struct pvrdma_dev *dev, struct pvrdma_pairing *p);
void pvrdma_pairing_run(struct pvrdma_dev *dev, struct pvrdma_pairing *p);
void pvrdma_pairing_resume(struct pvrdma_pairing *p);
void pvrdma_pairings_hasten(struct pvrdma_dev *dev);

/* self.c */
void pvrdma_self_drain(struct pvrdma_dev *dev);
bool pvrdma_self_is_quiet(struct pvrdma_dev *dev);
void pvrdma_self_shelve(struct pvrdma_dev *dev);
bool pvrdma_self_resume(struct pvrdma_dev *dev);

/* peers.c */
struct pvrdma_pairing *pvrdma_pairing_find(struct pvrdma_dev *dev, const union ib_gid *ours,
					   const union ib_gid *theirs);
struct pvrdma_pairing *pvrdma_pairing_get(struct pvrdma_dev *dev, const union ib_gid *ours,
					  const union ib_gid *theirs);
void pvrdma_pairing_set_state(struct pvrdma_dev *dev, struct pvrdma_pairing *p,
			      enum pvrdma_peer_state state);
struct pvrdma_aliases *pvrdma_table_alloc(struct pvrdma_dev *dev, u32 count);
void pvrdma_table_free(struct pvrdma_dev *dev, struct pvrdma_aliases *table);
void pvrdma_pairing_set_aliases(struct pvrdma_dev *dev, struct pvrdma_pairing *p,
				struct pvrdma_aliases *table);

/* drain.c */
unsigned int pvrdma_drain_timeout(void);
void pvrdma_drain_extend(struct pvrdma_pairing *p);
void pvrdma_drain_begin(struct pvrdma_dev *dev, struct pvrdma_pairing *p);
bool pvrdma_drain_step(struct pvrdma_dev *dev, struct pvrdma_pairing *p);
u64 pvrdma_drain_question(struct pvrdma_qp *qp);
bool pvrdma_drain_confirm(struct pvrdma_dev *dev, struct pvrdma_pairing *p, u64 entry);
bool pvrdma_drain_accept(struct pvrdma_dev *dev, struct pvrdma_pairing *p, u64 entry);
void pvrdma_drain_end(struct pvrdma_dev *dev, struct pvrdma_pairing *p, const char *cause);

/* connect.c */
void pvrdma_qp_lose(struct pvrdma_qp *qp, const char *cause);
void pvrdma_qp_set_hold(struct pvrdma_qp *qp, enum pvrdma_hold hold);
void pvrdma_qp_shelve(struct pvrdma_qp *qp);
void pvrdma_qp_pair(struct pvrdma_dev *dev, struct pvrdma_qp *qp, struct pvrdma_pairing *p);
int pvrdma_qp_host_modify(struct pvrdma_qp *qp, const struct ib_qp_attr *attr, u32 mask,
			  const struct pvrdma_dest *dest);
void pvrdma_qp_connect(struct pvrdma_qp *qp);
void pvrdma_qp_reconnect(struct pvrdma_qp *qp);
bool pvrdma_sources_may_go(struct pvrdma_dev *dev);
bool pvrdma_source_is_due(struct pvrdma_dev *dev, const union ib_gid *gid);
const char *pvrdma_qp_peril(const struct pvrdma_qp *qp);

#endif /* PVRDMA_CONTROL_PAIRING_H */
