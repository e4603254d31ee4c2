/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The declarations that the files of backend/ share. No other code may use them.
 */
#ifndef PVRDMA_BACKEND_PRIVATE_H
#define PVRDMA_BACKEND_PRIVATE_H

#include "backend/backend.h"

#define PVRDMA_CM_CLASS_VERSION	2
#define PVRDMA_HOP_LIMIT	64
#define PVRDMA_PRIVATE_QP_CAP	((struct ib_qp_cap){ 1, 1, 1, 1 })

/* The search for a destination's MAC address. */
struct pvrdma_lookup {
	struct pvrdma_host *host;
	const struct ib_gid_attr *sgid_attr;
	struct rdma_dev_addr addr;
	int status;
	struct completion done;
};

struct pvrdma_ah {
	struct ib_ah *ah;
	atomic_t users;
	struct ib_pd *pd;
	struct pvrdma_dest dest;
	struct pvrdma_lookup lookup;
	struct rdma_cgroup *cgroup;
	unsigned long expires;
	bool has_wire;			/* as pvrdma_dest_has_wire() */
	struct hlist_node hash;
	struct list_head link;
};

/* The contents of a received datagram's network header. */
struct pvrdma_packet {
	union rdma_network_hdr header;	/* its unused bytes are zeroed */
	enum rdma_network_type network;
	union ib_gid sgid;
	union ib_gid dgid;
};

/* A received connection message. @wire is what a QP1 receive buffer gets. */
struct pvrdma_cm_msg {
	struct list_head link;
	union ib_gid sgid;
	union ib_gid dgid;
	enum rdma_network_type network;
	struct {
		struct ib_grh grh;
		struct ib_mad mad;
	} wire;
};

/* A QP or SRQ of the host device. The direct and UD backends are stacked on one. */
struct pvrdma_verbs_queue {
	struct pvrdma_hq hq;
	struct pvrdma_hpd *hpd;
	struct ib_qp *qp;
	struct ib_srq *srq;
	struct ib_cq *cq;
	u64 bytes;			/* the amount reserved as queue memory */
	struct list_head posted;	/* sends that are posted to the host device */
	struct list_head parked;	/* sends that wait for a MAC address */
	/* The addresses of an RC QP's connection, while @seeks is set. */
	struct pvrdma_dest sought;
	bool seeks;			/* the first send must wait for the peer's MAC address */
	u32 key_ops;			/* the number of posted sends that change a key */
	bool has_failed;		/* a send or the whole QP has failed */
	bool stopped;			/* the QP is in ERR */
	bool used;			/* the QP has been beyond INIT */
	bool took_last_wqe;		/* the QP takes no more receives from its SRQ */
	bool orphaned;			/* the handlers must not touch @hq.host; read under RCU */
	union {				/* the backend on top, if any */
		struct pvrdma_endpoint *ep;
		struct pvrdma_receives *receives;
		struct {
			struct pvrdma_ud *ud;
			struct list_head outbox;	/* datagrams that wait to be sent */
			bool sends;			/* the QP is in RTS */
			/* Local QPs may copy datagrams to it; under the port's claim_lock. */
			bool accepts;
			u32 qkey;
		};
	};
};

static inline struct pvrdma_verbs_queue *to_verbs(struct pvrdma_hq *hq)
{
	return container_of(hq, struct pvrdma_verbs_queue, hq);
}

/* Ends a work, and moves it from its current list to the batch's done list. */
static inline void pvrdma_work_end(struct pvrdma_work *work, struct pvrdma_batch *batch,
				   enum pvrdma_ending ending, enum ib_wc_status status)
{
	work->ending = ending;
	work->status = status;
	list_move_tail(&work->link, &batch->done);
}

/* Tells whether a send consumes a receive of the peer. */
static inline bool pvrdma_work_is_message(const struct pvrdma_work *work)
{
	return work->opcode == IB_WR_SEND || work->opcode == IB_WR_SEND_WITH_IMM ||
	       work->opcode == IB_WR_SEND_WITH_INV || work->opcode == IB_WR_RDMA_WRITE_WITH_IMM;
}

static inline bool pvrdma_work_changes_key(const struct pvrdma_work *work)
{
	return work->opcode == IB_WR_REG_MR || work->opcode == IB_WR_LOCAL_INV ||
	       work->opcode == IB_WR_SEND_WITH_INV;
}

/* Finds the MR of @hpd that has the index of @key. The caller is in an RCU read-side section. */
static inline struct pvrdma_hmr *pvrdma_hmr_find(struct pvrdma_hpd *hpd, u32 key)
{
	struct pvrdma_hmr *hmr = xa_load(&hpd->host->port->mrs, key >> 8);

	return hmr && hmr->hpd == hpd ? hmr : NULL;
}

/* Tells whether the settings of two mdevs, which may be the same, allow copies between them. */
static inline bool pvrdma_hosts_consent(const struct pvrdma_host *a, const struct pvrdma_host *b)
{
	return min(READ_ONCE(a->direct), READ_ONCE(b->direct)) >=
	       (a == b ? PVRDMA_DIRECT_SELF : PVRDMA_DIRECT_ALL);
}

/* quirks.c, gids.c, port.c, charge.c, deferred.c, orphan.c */
int pvrdma_quirks_choose(struct pvrdma_port *port);
int pvrdma_quirks_check_order(struct pvrdma_host *host);
bool pvrdma_port_is_active(struct pvrdma_port *port);
void pvrdma_gids_measure(struct pvrdma_port *port);
const struct ib_gid_attr *pvrdma_source_get(struct pvrdma_port *port, const union ib_gid *gid);
bool pvrdma_dest_has_wire(struct pvrdma_port *port, const struct pvrdma_dest *dest);
bool pvrdma_source_is_on_vlan(struct pvrdma_port *port, const union ib_gid *gid, u16 vlan);
bool pvrdma_net_is_home(struct pvrdma_port *port, const struct net *net);
bool pvrdma_local_mac(struct pvrdma_port *port, const struct ib_gid_attr *source,
		      const union ib_gid *gid, u8 *mac);
struct pvrdma_host *__pvrdma_claim_owner(struct pvrdma_port *port, const union ib_gid *gid);
int pvrdma_driver_reserve(struct pvrdma_host *host, u64 bytes);
void pvrdma_driver_unreserve(struct pvrdma_host *host, u64 bytes);
bool pvrdma_dma_is_shared(struct pvrdma_host *host, u64 dma);
void pvrdma_deferred_run(struct work_struct *work);
void pvrdma_res_destroy(struct pvrdma_host *host, enum pvrdma_resource kind, void *object);
void pvrdma_orphans_destroy(struct pvrdma_port *port);

/* access.c */
void pvrdma_hpd_count(struct pvrdma_hpd *hpd, int n);
void pvrdma_hpd_allow_atomics(struct pvrdma_hpd *hpd, int access);
void pvrdma_hpd_forget(struct pvrdma_hpd *hpd);
void pvrdma_hmr_withdraw(struct pvrdma_hmr *hmr);

/* pool.c */
bool pvrdma_pool_try(struct pvrdma_host *host, enum pvrdma_resource kind);
void pvrdma_pool_add(struct pvrdma_host *host, enum pvrdma_resource kind, int n);
void pvrdma_pool_put(struct pvrdma_host *host, enum pvrdma_resource kind);
void *pvrdma_pool_take(struct pvrdma_host *host, enum pvrdma_resource kind);
void *pvrdma_pool_fill(struct pvrdma_host *host, enum pvrdma_resource kind, void *object);

/* Evaluates the verb call @create only if the guest may have another object of @kind. */
#define pvrdma_pool_create(host, kind, create) ({					\
	struct pvrdma_host *__host = (host);						\
	enum pvrdma_resource __kind = (kind);						\
											\
	pvrdma_pool_take(__host, __kind) ?: pvrdma_pool_fill(__host, __kind, (create));	\
})

/* packet.c */
bool pvrdma_packet_parse(struct pvrdma_packet *packet, const union rdma_network_hdr *header,
			 bool typed, enum rdma_network_type network);
enum rdma_network_type pvrdma_packet_build(union rdma_network_hdr *header,
					   const struct pvrdma_work *send);

/* poll_group.c */
void pvrdma_hq_starve(struct pvrdma_hq *hq, struct pvrdma_batch *batch);
void pvrdma_hq_init(struct pvrdma_hq *hq, struct pvrdma_host *host);
void pvrdma_hq_ready(struct pvrdma_hq *hq);
void pvrdma_hq_activate(struct pvrdma_hq *hq);
void pvrdma_hq_schedule(struct pvrdma_hq *hq, struct pvrdma_batch *batch);
void pvrdma_hq_resume(struct pvrdma_hq *hq, struct pvrdma_batch *batch);
void pvrdma_hq_block(struct pvrdma_hq *hq);
void pvrdma_works_flush(struct list_head *works, struct pvrdma_batch *batch);

/* address.c */
int pvrdma_self_path_get(struct pvrdma_port *port, u32 *cursor, struct rdma_ah_attr *attr);
void pvrdma_ahs_destroy(struct pvrdma_host *host, struct ib_pd *pd);

/* verbs/ */
extern const struct pvrdma_backend pvrdma_verbs_backend;
int pvrdma_verbs_create_qp(struct pvrdma_hq *hq, const struct pvrdma_hq_init *init);
int pvrdma_verbs_create_srq(struct pvrdma_hq *hq, u32 depth, u32 max_sge);
void pvrdma_verbs_post_send(struct pvrdma_hq *hq, struct list_head *works,
			    struct pvrdma_batch *batch);
void pvrdma_verbs_post_recv(struct pvrdma_hq *hq, struct list_head *works,
			    struct pvrdma_batch *batch);
int pvrdma_verbs_lend(struct pvrdma_hq *hq, struct pvrdma_work *work);
void pvrdma_verbs_reap(struct pvrdma_hq *hq, struct pvrdma_batch *batch);
bool pvrdma_verbs_arm(struct pvrdma_hq *hq);
void pvrdma_verbs_forget(struct pvrdma_hq *hq);
bool pvrdma_verbs_is_drained(struct pvrdma_hq *hq, unsigned long failed_at);
int pvrdma_verbs_modify(struct pvrdma_hq *hq, struct ib_qp_attr *attr, int mask,
			const struct pvrdma_dest *dest);
int pvrdma_verbs_query(struct pvrdma_hq *hq, struct ib_qp_attr *attr);
void pvrdma_verbs_fail(struct pvrdma_hq *hq, bool by_itself);
int pvrdma_verbs_halt(struct pvrdma_hq *hq);
void pvrdma_verbs_destroy(struct pvrdma_hq *hq);
u64 pvrdma_verbs_qp_bytes(const struct pvrdma_port *port, const struct ib_qp_cap *cap);
struct pvrdma_hmr *pvrdma_hmr_alloc(struct pvrdma_hpd *hpd, u32 entries, u32 pages);
int pvrdma_hmr_map(struct pvrdma_hmr *hmr, struct scatterlist *sg, int nents, u64 page_size);
u64 pvrdma_layout_choose(struct scatterlist *sg, int nents, u64 start, u64 length, u64 sizes,
			 u32 max_entries);
u64 pvrdma_layout_padding(u64 start, u64 page_size);
u64 pvrdma_layout_entries(u64 start, u64 length, u64 page_size);
u64 pvrdma_layout_least(u64 start, u64 length, u64 sizes, u32 max_entries);
int pvrdma_region_dma_map(struct pvrdma_hmr *hmr, struct pvrdma_pins *pins, u64 pad);
int pvrdma_region_describe(struct pvrdma_hmr *hmr, u64 pad, u64 page_size);
void pvrdma_private_qp_init(struct pvrdma_private_qp *own, struct pvrdma_host *host,
			    struct ib_pd *pd, enum ib_qp_type type);
void pvrdma_private_qp_stop(struct pvrdma_private_qp *own);
int pvrdma_private_qp_run(struct pvrdma_private_qp *own, const struct ib_send_wr *wr);
int __pvrdma_reg_qp_register(struct pvrdma_hpd *hpd, struct ib_mr *mr, int access);
int pvrdma_reg_qp_register(struct pvrdma_hpd *hpd, struct ib_mr *mr, int access);
int pvrdma_rxe_mr_check(struct pvrdma_host *host, struct ib_mr *mr);
bool pvrdma_rxe_mr_is_idle(struct ib_mr *mr);
bool pvrdma_rxe_mr_protect(struct ib_mr *mr);

/* gsi/ */
struct pvrdma_hq *pvrdma_qp1_create(struct pvrdma_host *host, u32 send_depth);
bool pvrdma_qp1_can_reach(struct pvrdma_port *port, const struct ib_gid_attr *source,
			  const union ib_gid *dgid);
void pvrdma_hook_init(struct pvrdma_port *port);
void pvrdma_hook_exit(struct pvrdma_port *port);
int pvrdma_hook_get(struct pvrdma_port *port);
void pvrdma_hook_put(struct pvrdma_port *port);
int pvrdma_relay_open(struct pvrdma_host *host);
void pvrdma_relay_close(struct pvrdma_host *host);
void pvrdma_relay_attach(struct pvrdma_host *host, struct pvrdma_hq *qp1);
bool pvrdma_relay_deliver(struct pvrdma_port *port, const struct ib_wc *wc,
			  const struct ib_grh *grh, const struct ib_mad *mad);
bool pvrdma_letter_deliver(struct pvrdma_host *host, const struct pvrdma_cm_msg *cm);
void pvrdma_relay_receive(struct pvrdma_host *host, struct list_head *list);
int pvrdma_relay_send(struct pvrdma_host *host, const struct pvrdma_dest *dest,
		      const struct ib_mad *mad);
int pvrdma_cm_post(struct ib_mad_agent *agent, struct ib_ah *ah, const struct ib_mad *mad,
		   void *context);
bool pvrdma_cm_is_valid(const struct ib_mad *mad, const union ib_gid *sgid,
			const union ib_gid *dgid);
void pvrdma_cm_trace(struct pvrdma_host *host, enum pvrdma_direction direction,
		     const struct ib_mad *mad, const union ib_gid *peer);

/* ud/, direct/ */
int pvrdma_ud_stack(struct pvrdma_hq *hq, u32 depth, struct pvrdma_hq *srq);
int pvrdma_direct_stack(struct pvrdma_hq *hq, struct pvrdma_hq *srq);
int pvrdma_srq_stack(struct pvrdma_hq *hq);
void pvrdma_direct_count(struct pvrdma_hq *hq, struct pvrdma_work *work, u32 peer_dev,
			 u32 recv_cid);
void pvrdma_direct_poisoned(struct pvrdma_hq *hq, struct pvrdma_work *work,
			    struct pvrdma_batch *batch);
int pvrdma_direct_gather(struct pvrdma_hpd *hpd, struct pvrdma_work *send, void *to);
int pvrdma_direct_scatter(struct pvrdma_hpd *hpd, struct pvrdma_work *recv, void *from, u32 length);

#endif /* PVRDMA_BACKEND_PRIVATE_H */
