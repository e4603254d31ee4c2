// SPDX-License-Identifier: GPL-2.0
/*
 * An RDMA device that completes each request at once and moves no data, so that
 * make bench-cpu measures pvrdma_mdev alone. It is for tests, and is never installed.
 *
 * Every QP is its own peer: a send consumes the oldest receive of the same QP. The
 * device takes no lock. Its users post to the QPs of one CQ from one thread at a
 * time, and make each CQ as deep as its queues.
 */
#include <linux/module.h>
#include <linux/netdevice.h>
#include <rdma/ib_mad.h>
#include <rdma/ib_verbs.h>

#define NULL_MAX_OBJECTS	BIT(20)
#define NULL_MAX_DEPTH		32768

static char *netdev = "dummy0";
module_param(netdev, charp, 0444);
MODULE_PARM_DESC(netdev, "The interface whose addresses become GIDs");

struct null_device {
	struct ib_device ibdev;
	atomic_t next_number;
};

struct null_pd {
	struct ib_pd ibpd;
};

struct null_ah {
	struct ib_ah ibah;
};

struct null_srq {
	struct ib_srq ibsrq;
};

struct null_cq {
	struct ib_cq ibcq;
	struct ib_wc *entries;
	u32 mask, head, tail;
	bool armed;
};

struct null_qp {
	struct ib_qp ibqp;
	enum ib_qp_state state;
	bool signal_all;
	struct null_receive {
		u64 id;
		union rdma_network_hdr *header;	/* NULL unless it is in the kernel's own memory */
	} *receives;
	u32 mask, head, tail;
};

static struct null_device *null_device;

static int null_query_device(struct ib_device *ibdev, struct ib_device_attr *attr,
			     struct ib_udata *udata)
{
	*attr = (struct ib_device_attr){
		.device_cap_flags = IB_DEVICE_MEM_MGT_EXTENSIONS,
		.kernel_cap_flags = IBK_LOCAL_DMA_LKEY,
		.max_mr_size = U64_MAX, .page_size_cap = PAGE_SIZE,
		.max_pd = NULL_MAX_OBJECTS, .max_qp = NULL_MAX_OBJECTS, .max_cq = NULL_MAX_OBJECTS,
		.max_mr = NULL_MAX_OBJECTS, .max_ah = NULL_MAX_OBJECTS,
		.max_qp_wr = NULL_MAX_DEPTH, .max_cqe = 2 * NULL_MAX_DEPTH,
		.max_srq = NULL_MAX_OBJECTS, .max_srq_wr = NULL_MAX_DEPTH, .max_srq_sge = 32,
		.max_send_sge = 32, .max_recv_sge = 32, .max_sge_rd = 32,
		.max_qp_rd_atom = 16, .max_qp_init_rd_atom = 16, .atomic_cap = IB_ATOMIC_HCA,
		.max_fast_reg_page_list_len = SZ_256K, .max_pkeys = 1,
	};
	return 0;
}

static int null_query_port(struct ib_device *ibdev, u32 port, struct ib_port_attr *attr)
{
	*attr = (struct ib_port_attr){
		.state = IB_PORT_ACTIVE, .phys_state = IB_PORT_PHYS_STATE_LINK_UP,
		.max_mtu = IB_MTU_4096, .active_mtu = IB_MTU_4096, .max_msg_sz = SZ_1G,
		.gid_tbl_len = 32, .pkey_tbl_len = 1, .ip_gids = true,
	};
	return 0;
}

static int null_port_immutable(struct ib_device *ibdev, u32 port, struct ib_port_immutable *fixed)
{
	*fixed = (struct ib_port_immutable){
		.core_cap_flags = RDMA_CORE_PORT_IBA_ROCE_UDP_ENCAP,
		.gid_tbl_len = 32, .pkey_tbl_len = 1, .max_mad_size = IB_MGMT_MAD_SIZE,
	};
	return 0;
}

static int null_query_pkey(struct ib_device *ibdev, u32 port, u16 index, u16 *pkey)
{
	*pkey = IB_DEFAULT_PKEY_FULL;
	return 0;
}

static enum rdma_link_layer null_link_layer(struct ib_device *ibdev, u32 port)
{
	return IB_LINK_LAYER_ETHERNET;
}

static int null_pd_op(struct ib_pd *pd, struct ib_udata *udata)
{
	return 0;
}

static int null_create_ah(struct ib_ah *ah, struct rdma_ah_init_attr *attr, struct ib_udata *udata)
{
	return 0;
}

static int null_destroy_ah(struct ib_ah *ah, u32 flags)
{
	return 0;
}

static struct ib_mr *null_alloc_mr(struct ib_pd *pd, enum ib_mr_type type, u32 pages)
{
	struct ib_mr *mr = kzalloc(sizeof(*mr), GFP_KERNEL);

	if (!mr)
		return ERR_PTR(-ENOMEM);
	mr->lkey = atomic_inc_return(&null_device->next_number) << 8;
	mr->rkey = mr->lkey;
	return mr;
}

static int null_set_page(struct ib_mr *mr, u64 address)
{
	return 0;
}

static int null_map_mr(struct ib_mr *mr, struct scatterlist *sg, int count, unsigned int *offset)
{
	return ib_sg_to_pages(mr, sg, count, offset, null_set_page);
}

static int null_dereg_mr(struct ib_mr *mr, struct ib_udata *udata)
{
	kfree(mr);
	return 0;
}

static int null_create_cq(struct ib_cq *ibcq, const struct ib_cq_init_attr *attr,
			  struct uverbs_attr_bundle *attrs)
{
	struct null_cq *cq = container_of(ibcq, struct null_cq, ibcq);

	ibcq->cqe = attr->cqe;
	cq->mask = roundup_pow_of_two(attr->cqe) - 1;
	cq->entries = kvcalloc(cq->mask + 1, sizeof(*cq->entries), GFP_KERNEL);
	return cq->entries ? 0 : -ENOMEM;
}

static int null_destroy_cq(struct ib_cq *ibcq, struct ib_udata *udata)
{
	kvfree(container_of(ibcq, struct null_cq, ibcq)->entries);
	return 0;
}

static void null_complete(struct ib_cq *ibcq, const struct ib_wc *wc)
{
	struct null_cq *cq = container_of(ibcq, struct null_cq, ibcq);

	cq->entries[cq->tail & cq->mask] = *wc;
	/* Pairs with null_poll_cq(), which ib_core's MAD layer calls from another thread. */
	smp_store_release(&cq->tail, cq->tail + 1);
	if (READ_ONCE(cq->armed) && xchg(&cq->armed, false))
		ibcq->comp_handler(ibcq, ibcq->cq_context);
}

static int null_poll_cq(struct ib_cq *ibcq, int most, struct ib_wc *wc)
{
	struct null_cq *cq = container_of(ibcq, struct null_cq, ibcq);
	/* Pairs with null_complete(). */
	u32 tail = smp_load_acquire(&cq->tail);
	int count = 0;

	while (count < most && cq->head != tail)
		wc[count++] = cq->entries[cq->head++ & cq->mask];
	return count;
}

static int null_arm_cq(struct ib_cq *ibcq, enum ib_cq_notify_flags flags)
{
	struct null_cq *cq = container_of(ibcq, struct null_cq, ibcq);

	WRITE_ONCE(cq->armed, true);
	return (flags & IB_CQ_REPORT_MISSED_EVENTS) && cq->head != READ_ONCE(cq->tail);
}

static int null_create_srq(struct ib_srq *srq, struct ib_srq_init_attr *init,
			   struct ib_udata *udata)
{
	return 0;
}

static int null_destroy_srq(struct ib_srq *srq, struct ib_udata *udata)
{
	return 0;
}

/* An SRQ takes no receive, so only the direct path can use one. */
static int null_post_srq_recv(struct ib_srq *srq, const struct ib_recv_wr *wr,
			      const struct ib_recv_wr **bad)
{
	*bad = wr;
	return -EOPNOTSUPP;
}

static int null_create_qp(struct ib_qp *ibqp, struct ib_qp_init_attr *init, struct ib_udata *udata)
{
	struct null_qp *qp = container_of(ibqp, struct null_qp, ibqp);

	ibqp->qp_num = init->qp_type == IB_QPT_GSI ? 1 :
		       atomic_inc_return(&null_device->next_number);
	qp->signal_all = init->sq_sig_type == IB_SIGNAL_ALL_WR;
	qp->mask = roundup_pow_of_two(init->cap.max_recv_wr ?: 1) - 1;
	qp->receives = kvcalloc(qp->mask + 1, sizeof(*qp->receives), GFP_KERNEL);
	return qp->receives ? 0 : -ENOMEM;
}

static int null_destroy_qp(struct ib_qp *ibqp, struct ib_udata *udata)
{
	kvfree(container_of(ibqp, struct null_qp, ibqp)->receives);
	return 0;
}

static int null_modify_qp(struct ib_qp *ibqp, struct ib_qp_attr *attr, int mask,
			  struct ib_udata *udata)
{
	struct null_qp *qp = container_of(ibqp, struct null_qp, ibqp);

	if (mask & IB_QP_STATE)
		qp->state = attr->qp_state;
	if (qp->state == IB_QPS_RESET)
		qp->head = qp->tail;
	return 0;
}

static int null_query_qp(struct ib_qp *ibqp, struct ib_qp_attr *attr, int mask,
			 struct ib_qp_init_attr *init)
{
	attr->qp_state = container_of(ibqp, struct null_qp, ibqp)->state;
	return 0;
}

static int null_post_recv(struct ib_qp *ibqp, const struct ib_recv_wr *wr,
			  const struct ib_recv_wr **bad)
{
	struct null_qp *qp = container_of(ibqp, struct null_qp, ibqp);

	for (; wr; wr = wr->next)
		qp->receives[qp->tail++ & qp->mask] = (struct null_receive){
			wr->wr_id,
			wr->num_sge && wr->sg_list->lkey == ibqp->pd->local_dma_lkey ?
			ib_virt_dma_to_ptr(wr->sg_list->addr) : NULL,
		};
	return 0;
}

static bool null_needs_receive(const struct ib_qp *ibqp, enum ib_wr_opcode opcode)
{
	return ibqp->qp_type != IB_QPT_GSI &&
	       (opcode == IB_WR_SEND || opcode == IB_WR_SEND_WITH_IMM ||
		opcode == IB_WR_RDMA_WRITE_WITH_IMM);
}

/* The module drops a datagram that is not for its guest's address, which is the sender's here. */
static void null_write_header(union rdma_network_hdr *header, struct ib_ah *ah, struct ib_wc *wc)
{
	memcpy(&header->roce4grh.daddr, &ah->sgid_attr->gid.raw[12], sizeof(__be32));
	wc->byte_len += sizeof(*header);
	wc->wc_flags = IB_WC_WITH_NETWORK_HDR_TYPE;
	wc->network_hdr_type = RDMA_NETWORK_IPV4;
}

static int null_post_send(struct ib_qp *ibqp, const struct ib_send_wr *wr,
			  const struct ib_send_wr **bad)
{
	struct null_qp *qp = container_of(ibqp, struct null_qp, ibqp);
	struct ib_wc wc = { .qp = ibqp };
	struct null_receive *receive;

	for (; wr; wr = wr->next) {
		if (null_needs_receive(ibqp, wr->opcode)) {
			if (qp->head == qp->tail) {
				*bad = wr;
				return -ENOBUFS;
			}
			receive = &qp->receives[qp->head++ & qp->mask];
			wc.wr_id = receive->id;
			wc.opcode = IB_WC_RECV;
			wc.byte_len = wr->num_sge ? wr->sg_list->length : 0;
			if (ibqp->qp_type == IB_QPT_UD && receive->header)
				null_write_header(receive->header, ud_wr(wr)->ah, &wc);
			null_complete(ibqp->recv_cq, &wc);
		}
		wc.wr_id = wr->wr_id;
		wc.opcode = IB_WC_SEND;
		if (qp->signal_all || (wr->send_flags & IB_SEND_SIGNALED))
			null_complete(ibqp->send_cq, &wc);
	}
	return 0;
}

/* ib_core takes a device for kernel users only if it has these two. */
static struct ib_mr *null_get_dma_mr(struct ib_pd *pd, int access)
{
	return ERR_PTR(-EOPNOTSUPP);
}

static struct ib_mr *null_reg_user_mr(struct ib_pd *pd, u64 start, u64 length, u64 iova,
				      int access, struct ib_dmah *dmah, struct ib_udata *udata)
{
	return ERR_PTR(-EOPNOTSUPP);
}

static const struct ib_device_ops null_ops = {
	.owner			= THIS_MODULE,
	/* An unlisted driver gets no large MR. This one's quirks allow those, and every opcode. */
	.driver_id		= RDMA_DRIVER_BNXT_RE,
	.query_device		= null_query_device,
	.query_port		= null_query_port,
	.get_port_immutable	= null_port_immutable,
	.query_pkey		= null_query_pkey,
	.get_link_layer		= null_link_layer,
	.alloc_pd		= null_pd_op,
	.dealloc_pd		= null_pd_op,
	.create_ah		= null_create_ah,
	.destroy_ah		= null_destroy_ah,
	.get_dma_mr		= null_get_dma_mr,
	.reg_user_mr		= null_reg_user_mr,
	.alloc_mr		= null_alloc_mr,
	.map_mr_sg		= null_map_mr,
	.dereg_mr		= null_dereg_mr,
	.create_cq		= null_create_cq,
	.destroy_cq		= null_destroy_cq,
	.poll_cq		= null_poll_cq,
	.req_notify_cq		= null_arm_cq,
	.create_qp		= null_create_qp,
	.destroy_qp		= null_destroy_qp,
	.modify_qp		= null_modify_qp,
	.query_qp		= null_query_qp,
	.post_send		= null_post_send,
	.post_recv		= null_post_recv,
	.create_srq		= null_create_srq,
	.destroy_srq		= null_destroy_srq,
	.post_srq_recv		= null_post_srq_recv,
	INIT_RDMA_OBJ_SIZE(ib_srq, null_srq, ibsrq),
	INIT_RDMA_OBJ_SIZE(ib_pd, null_pd, ibpd),
	INIT_RDMA_OBJ_SIZE(ib_ah, null_ah, ibah),
	INIT_RDMA_OBJ_SIZE(ib_cq, null_cq, ibcq),
	INIT_RDMA_OBJ_SIZE(ib_qp, null_qp, ibqp),
};

static int __init null_init(void)
{
	struct net_device *ndev = dev_get_by_name(&init_net, netdev);
	struct ib_device *ibdev;
	int err = -ENOMEM;

	if (!ndev)
		return -ENODEV;
	null_device = ib_alloc_device(null_device, ibdev);
	if (!null_device)
		goto put;
	atomic_set(&null_device->next_number, 1);
	ibdev = &null_device->ibdev;
	ibdev->node_type = RDMA_NODE_IB_CA;
	ibdev->phys_port_cnt = 1;
	ibdev->num_comp_vectors = 1;
	ib_set_device_ops(ibdev, &null_ops);
	err = ib_device_set_netdev(ibdev, ndev, 1) ?: ib_register_device(ibdev, "null0", NULL);
	if (err)
		ib_dealloc_device(ibdev);
put:
	dev_put(ndev);
	return err;
}
module_init(null_init);

static void __exit null_exit(void)
{
	ib_unregister_device(&null_device->ibdev);
	ib_dealloc_device(&null_device->ibdev);
}
module_exit(null_exit);

MODULE_DESCRIPTION("An RDMA device that completes at once, for benchmarks");
MODULE_LICENSE("GPL");
