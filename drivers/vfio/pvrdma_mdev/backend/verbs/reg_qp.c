// SPDX-License-Identifier: GPL-2.0
/*
 * Host PDs. Each has a registration QP, a private QP that makes the PD's regions valid.
 *
 * IB_WR_REG_MR needs an RC QP in RTS in the MR's own PD, and a guest registers memory before it
 * has such a QP. So a PD gets its registration QP on first use.
 */
#include "backend/private.h"

static int pvrdma_reg_qp_run(struct pvrdma_hpd *hpd, const struct ib_send_wr *wr)
{
	u64 bytes = pvrdma_verbs_qp_bytes(hpd->host->port, &PVRDMA_PRIVATE_QP_CAP);
	int err = hpd->bytes ? 0 : pvrdma_driver_reserve(hpd->host, bytes);

	if (err)
		return err;
	hpd->bytes = bytes;
	return pvrdma_private_qp_run(&hpd->reg_qp, wr);
}

/* Makes a mapped MR valid. The caller holds the lock of the registration QP. */
int __pvrdma_reg_qp_register(struct pvrdma_hpd *hpd, struct ib_mr *mr, int access)
{
	struct ib_reg_wr wr = {
		.wr = { .opcode = IB_WR_REG_MR, .send_flags = IB_SEND_SIGNALED },
		.mr = mr,
		.key = mr->rkey,
		.access = access,
	};

	return pvrdma_reg_qp_run(hpd, &wr.wr);
}

int pvrdma_reg_qp_register(struct pvrdma_hpd *hpd, struct ib_mr *mr, int access)
{
	int err;

	mutex_lock(&hpd->reg_qp.lock);
	err = __pvrdma_reg_qp_register(hpd, mr, access);
	mutex_unlock(&hpd->reg_qp.lock);
	return err;
}

/**
 * pvrdma_reg_qp_invalidate() - invalidate an MR, whatever the guest's queues do
 * @hmr: the MR
 *
 * Context: waits for the host device, for up to four seconds.
 * Return: 0 once the MR is certainly invalid, or a negative errno.
 */
int pvrdma_reg_qp_invalidate(struct pvrdma_hmr *hmr)
{
	struct ib_send_wr wr = { .opcode = IB_WR_LOCAL_INV, .send_flags = IB_SEND_SIGNALED };
	int err;

	/* From here on, pvrdma_hpd_publish() registers the MR before this request or not at all. */
	pvrdma_hmr_set_open(hmr, false);
	mutex_lock(&hmr->hpd->reg_qp.lock);
	wr.ex.invalidate_rkey = hmr->host_key;
	err = pvrdma_reg_qp_run(hmr->hpd, &wr);
	mutex_unlock(&hmr->hpd->reg_qp.lock);
	return err;
}

/**
 * pvrdma_hpd_create() - make a host PD
 * @host: an open host
 *
 * Context: may sleep.
 * Return: the PD, or an error pointer.
 */
struct pvrdma_hpd *pvrdma_hpd_create(struct pvrdma_host *host)
{
	struct pvrdma_hpd *hpd = kzalloc(sizeof(*hpd), GFP_KERNEL_ACCOUNT);
	int err;

	if (!hpd)
		return ERR_PTR(-ENOMEM);
	hpd->host = host;
	INIT_LIST_HEAD(&hpd->unpublished);
	/* On most devices ib_core makes an MR for each PD's DMA key. */
	err = PTR_ERR_OR_ZERO(pvrdma_pool_take(host, PVRDMA_RES_MR));
	if (err)
		goto free;
	hpd->pd = pvrdma_pool_create(host, PVRDMA_RES_PD, ib_alloc_pd(host->port->ibdev, 0));
	err = PTR_ERR_OR_ZERO(hpd->pd);
	if (err)
		goto put;
	pvrdma_private_qp_init(&hpd->reg_qp, host, hpd->pd, IB_QPT_RC);
	hpd->never_valid = pvrdma_pool_create(host, PVRDMA_RES_MR,
					      ib_alloc_mr(hpd->pd, IB_MR_TYPE_MEM_REG, 1));
	err = PTR_ERR_OR_ZERO(hpd->never_valid);
	if (!err)
		return hpd;

	pvrdma_res_destroy(host, PVRDMA_RES_PD, hpd->pd);
put:
	pvrdma_pool_put(host, PVRDMA_RES_MR);
free:
	kfree(hpd);
	return ERR_PTR(err);
}

/**
 * pvrdma_hpd_destroy() - free a host PD
 * @hpd: a PD with no queue left, and no MR except MRs that deferred work is destroying
 *
 * Context: may sleep for seconds.
 */
void pvrdma_hpd_destroy(struct pvrdma_hpd *hpd)
{
	struct pvrdma_host *host = hpd->host;

	pvrdma_deferred_flush(host);
	pvrdma_ahs_destroy(host, hpd->pd);
	host->signal(host, PVRDMA_HOST_RETRY);
	pvrdma_private_qp_stop(&hpd->reg_qp);
	pvrdma_driver_unreserve(host, hpd->bytes);
	pvrdma_res_destroy(host, PVRDMA_RES_MR, hpd->never_valid);
	pvrdma_res_destroy(host, PVRDMA_RES_PD, hpd->pd);
	pvrdma_pool_put(host, PVRDMA_RES_MR);
	pvrdma_hpd_forget(hpd);
	pvrdma_res_destroy(host, PVRDMA_RES_MEMORY, hpd);
}
