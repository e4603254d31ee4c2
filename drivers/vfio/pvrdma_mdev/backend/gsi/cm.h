/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Connection management. Messages between a guest's QP1 and the host's are
 * relayed raw, so the guest's own CM talks to its peer's. A message belongs to
 * the guest that has claimed its destination address.
 */
#ifndef PVRDMA_CM_H
#define PVRDMA_CM_H

#include <rdma/ib_mad.h>

#include "backend/backend.h"

#define PVRDMA_CM_CLASS_VERSION	2

/* The relay of one host port. */
struct pvrdma_cm_port {
	struct pvrdma_port *port;
	struct list_head link;

	spinlock_t claim_lock;		/* guards @claims and every inbox */
	struct list_head claims;

	struct mutex lock;		/* guards all below */
	unsigned int users;
	struct ib_mad_agent *agent;
	int (*driver_op)(struct ib_device *ibdev, int flags, u32 port_num,
			 const struct ib_wc *wc, const struct ib_grh *grh,
			 const struct ib_mad *in, struct ib_mad *out,
			 size_t *out_size, u16 *out_pkey_index);
	struct completion unhooked;
};

/* The relay of one open mdev. */
struct pvrdma_cm {
	struct pvrdma_cm_port *cm_port;
	struct pvrdma_host *host;
	struct ib_mad_agent *agent;
	atomic_t sending;
	struct list_head outbox;	/* waits for MAC addresses; serialized */
	unsigned int outbox_len;
	struct list_head inbox;
	unsigned int inbox_len;
};

/* An address of a guest. @cm is set while the claim holds. */
struct pvrdma_cm_claim {
	union ib_gid gid;
	struct pvrdma_cm *cm;
	struct list_head link;
};

/* A received message. @wire is what a QP1 receive buffer gets. */
struct pvrdma_cm_msg {
	struct list_head link;
	union ib_gid sgid;
	union ib_gid dgid;
	u32 src_qp;
	enum rdma_network_type network;
	struct {
		struct ib_grh grh;
		struct ib_mad mad;
	} wire;
};

/* hook.c */
void pvrdma_cm_port_init(struct pvrdma_cm_port *cm_port, struct pvrdma_port *port);
void pvrdma_cm_port_exit(struct pvrdma_cm_port *cm_port);
int pvrdma_cm_port_get(struct pvrdma_cm_port *cm_port);
void pvrdma_cm_port_put(struct pvrdma_cm_port *cm_port);

/* relay.c */
int pvrdma_cm_open(struct pvrdma_cm *cm, struct pvrdma_cm_port *cm_port,
		   struct pvrdma_host *host);
void pvrdma_cm_close(struct pvrdma_cm *cm);
bool pvrdma_cm_is_claimed(struct pvrdma_cm_port *cm_port, const union ib_gid *gid);
int pvrdma_cm_claim(struct pvrdma_cm *cm, struct pvrdma_cm_claim *claim);
void pvrdma_cm_unclaim(struct pvrdma_cm_claim *claim);
bool pvrdma_cm_deliver(struct pvrdma_cm_port *cm_port, const struct ib_wc *wc,
		       const struct ib_grh *grh, const struct ib_mad *mad);
void pvrdma_cm_receive(struct pvrdma_cm *cm, struct list_head *list);
int pvrdma_cm_send(struct pvrdma_cm *cm, const struct pvrdma_dest *dest,
		   const struct ib_mad *mad);
void pvrdma_cm_resume(struct pvrdma_cm *cm);
int pvrdma_cm_post(struct ib_mad_agent *agent, struct ib_ah *ah,
		   const struct ib_mad *mad, void *context);
void pvrdma_cm_trace(struct pvrdma_cm *cm, enum pvrdma_direction direction,
		     const struct ib_mad *mad, const union ib_gid *peer);

#endif /* PVRDMA_CM_H */
