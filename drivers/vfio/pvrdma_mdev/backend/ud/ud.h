/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The backend of UD QPs and of their SRQs, stacked on the verbs backend.
 */
#ifndef PVRDMA_UD_H
#define PVRDMA_UD_H

#include "backend/private.h"

/*
 * One of the module's receive buffers. A buffer that a local QP has filled has @work.direct set.
 * It is only as long as its datagram, and is freed after one use.
 */
struct pvrdma_datagram {
	struct pvrdma_work work;
	struct ib_sge sge;
	struct list_head sibling;
	struct {
		union rdma_network_hdr header;
		u8 payload[SZ_4K];
	} data ____cacheline_aligned;
};

/* The receive side of a UD QP, or of an SRQ and all its QPs. */
struct pvrdma_ud {
	struct pvrdma_hq *hq;		/* the QP or SRQ that has the buffers */
	u32 depth;
	u32 nr_posted;			/* the number of buffers that the host device has */
	u32 nr_receives;
	bool flushed;			/* the host QP is in ERR */
	struct list_head buffers;
	struct list_head arrived;	/* buffers that wait for a receive, oldest first */
	struct list_head receives;	/* the guest's receives, oldest first */
	struct list_head inbox;		/* buffers from local QPs; under the port's claim_lock */
	atomic_t nr_copies;		/* buffers from local QPs, in @inbox or @arrived */
};

/* The memory of a buffer from a local QP. @length includes the network header. */
static inline size_t pvrdma_datagram_size(u32 length)
{
	return kmalloc_size_roundup(offsetof(struct pvrdma_datagram, data) + length);
}

/* send.c */
void pvrdma_ud_post_send(struct pvrdma_hq *hq, struct list_head *works, struct pvrdma_batch *batch);
void pvrdma_ud_run(struct pvrdma_hq *hq, struct pvrdma_batch *batch);

/* receive.c */
struct pvrdma_ud *pvrdma_ud_create(struct pvrdma_hq *hq, u32 depth);
void pvrdma_ud_free(struct pvrdma_host *host, struct pvrdma_ud *ud);
int pvrdma_ud_post_all(struct pvrdma_ud *ud);
void pvrdma_ud_arrive(struct pvrdma_ud *ud, struct pvrdma_work *work);
void pvrdma_ud_collect(struct pvrdma_ud *ud);
void pvrdma_ud_drop(struct pvrdma_ud *ud, const struct pvrdma_hq *taker);
void pvrdma_ud_deliver(struct pvrdma_ud *ud, struct pvrdma_datagram *datagram,
		       struct pvrdma_batch *batch);
bool pvrdma_ud_can_match(const struct pvrdma_ud *ud);
void pvrdma_ud_match(struct pvrdma_ud *ud, struct pvrdma_batch *batch);

#endif /* PVRDMA_UD_H */
