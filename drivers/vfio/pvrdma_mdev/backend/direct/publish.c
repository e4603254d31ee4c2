// SPDX-License-Identifier: GPL-2.0
/*
 * Key operations and atomics without the host device.
 *
 * A new PD is unpublished: the host device has no reason to use its fast-registration MRs or to
 * run an atomic on its MRs. The direct path therefore registers and invalidates those MRs by
 * itself, and they stay invalid on the host device. The PD is published, for good, before
 *
 * - one of its RC QPs connects through the host device, or loses its link and goes on;
 * - a peer's request falls back, and names a fast-registration MR or is an atomic; or
 * - one of its own requests has a fast-registration MR in an SGE. Storage protocols never do
 *   that, and the rule saves a look at the SGEs of each request that falls back.
 *
 * Publishing registers the valid MRs on the host device, which gets all later key operations.
 *
 * A host device's atomics are atomic only against each other. So the CPU runs atomics on a
 * guest's memory only while no published PD of that guest allows atomics. The rule covers the
 * whole guest, because MRs of two PDs can overlap.
 */
#include "backend/direct/direct.h"

/*
 * An mdev has at most this many valid MRs that the host device lacks. The PD that would exceed
 * the number is published. This bounds the time for which publishing holds the port's link_lock.
 */
#define PVRDMA_MAX_UNPUBLISHED	1024

static void pvrdma_hpd_advance(struct pvrdma_hpd *hpd, enum pvrdma_publicity publicity)
{
	pvrdma_hpd_count(hpd, -1);
	/* Pairs with pvrdma_hpd_is_published(). */
	smp_store_release(&hpd->publicity, publicity);
	pvrdma_hpd_count(hpd, 1);
}

/* Publishes a PD that has no valid MR to register, and returns whether it was such a PD. */
static bool pvrdma_hpd_publish_empty(struct pvrdma_hpd *hpd)
{
	bool empty;

	spin_lock(&hpd->host->publish_lock);
	empty = hpd->publicity == PVRDMA_UNPUBLISHED && list_empty(&hpd->unpublished);
	if (empty)
		pvrdma_hpd_advance(hpd, PVRDMA_PUBLISHED);
	spin_unlock(&hpd->host->publish_lock);
	return empty;
}

/* Takes the next MR to register off a PD's list. If there is none, the PD is now published. */
static struct pvrdma_hmr *pvrdma_hpd_next(struct pvrdma_hpd *hpd)
{
	struct pvrdma_hmr *hmr;

	spin_lock(&hpd->host->publish_lock);
	hmr = list_first_entry_or_null(&hpd->unpublished, struct pvrdma_hmr, unpublished);
	if (hmr)
		pvrdma_hmr_withdraw(hmr);
	pvrdma_hpd_advance(hpd, hmr ? PVRDMA_PUBLISHING : PVRDMA_PUBLISHED);
	spin_unlock(&hpd->host->publish_lock);
	return hmr;
}

/**
 * pvrdma_hpd_publish() - let the host device use all keys of a PD from now on
 * @hpd: the PD
 *
 * If the host device refuses an MR, the requests that need that MR there will fail.
 *
 * Context: waits for the host device once for each valid MR, but not again after a failure.
 */
void pvrdma_hpd_publish(struct pvrdma_hpd *hpd)
{
	struct pvrdma_hmr *hmr;
	int err = 0;

	if (pvrdma_hpd_is_published(hpd) || pvrdma_hpd_publish_empty(hpd))
		return;
	mutex_lock(&hpd->reg_qp.lock);
	while ((hmr = pvrdma_hpd_next(hpd))) {
		err = err ?: __pvrdma_reg_qp_register(hpd, hmr->mr, hmr->access);
		if (!err)
			hmr->host_key = hmr->key;
	}
	mutex_unlock(&hpd->reg_qp.lock);
	if (err)
		pvrdma_log(hpd->host->obs, "cannot give valid keys to the host device: %pe\n",
			   ERR_PTR(err));
}

/*
 * Carries out a registration or a local invalidation. Returns false if the host device must do
 * so, after the caller has published the PD.
 */
bool pvrdma_direct_key_op(const struct pvrdma_work *work)
{
	bool done, registers = work->opcode == IB_WR_REG_MR;
	struct pvrdma_hmr *hmr = work->hmr;
	struct pvrdma_hpd *hpd = hmr->hpd;

	spin_lock(&hpd->host->publish_lock);
	done = hpd->publicity == PVRDMA_UNPUBLISHED &&
	       (!registers || hpd->host->nr_unpublished < PVRDMA_MAX_UNPUBLISHED);
	if (done)
		pvrdma_hmr_withdraw(hmr);
	if (done && registers) {
		list_add_tail(&hmr->unpublished, &hpd->unpublished);
		hpd->host->nr_unpublished++;
	}
	spin_unlock(&hpd->host->publish_lock);
	if (done)
		pvrdma_hmr_set_open(hmr, registers);
	return done;
}

/**
 * pvrdma_hmr_validate() - make a loaded fast-registration MR valid, with no request
 * @hmr: an MR that pvrdma_hmr_remap() has prepared
 *
 * Context: may wait for the host device.
 * Return: 0 or a negative errno.
 */
int pvrdma_hmr_validate(struct pvrdma_hmr *hmr)
{
	struct pvrdma_work work = { .opcode = IB_WR_REG_MR, .hmr = hmr };
	int err;

	if (pvrdma_direct_key_op(&work))
		return 0;
	pvrdma_hpd_publish(hmr->hpd);
	err = pvrdma_reg_qp_register(hmr->hpd, hmr->mr, hmr->access);
	if (!err) {
		hmr->host_key = hmr->key;
		pvrdma_hmr_set_open(hmr, true);
	}
	return err;
}

/*
 * Invalidates @key for a peer. Returns false unless it is the key of a fast-registration MR in an
 * unpublished PD. The caller is in an RCU read-side section.
 */
bool pvrdma_direct_invalidate(struct pvrdma_hpd *hpd, u32 key)
{
	struct pvrdma_hmr *hmr = pvrdma_hmr_find(hpd, key);
	bool done;

	spin_lock(&hpd->host->publish_lock);
	done = hmr && hmr->fast_reg && hpd->publicity == PVRDMA_UNPUBLISHED &&
	       READ_ONCE(hmr->key) == key;
	if (done)
		pvrdma_hmr_withdraw(hmr);
	spin_unlock(&hpd->host->publish_lock);
	if (done)
		pvrdma_hmr_set_open(hmr, false);
	return done;
}

/*
 * Tells whether the peer's PD must be published before the host device gets @work. With a NULL
 * @hpd, the peer is not known yet and could be in any PD.
 */
bool pvrdma_work_needs_publishing(const struct pvrdma_work *work, struct pvrdma_port *port,
				  const struct pvrdma_hpd *hpd)
{
	u32 key = work->opcode == IB_WR_SEND_WITH_INV ? work->imm : work->rdma.rkey;
	struct pvrdma_hmr *hmr;
	bool needs;

	if (work->opcode == IB_WR_SEND || work->opcode == IB_WR_SEND_WITH_IMM ||
	    pvrdma_work_is_local(work) || (hpd && pvrdma_hpd_is_published(hpd)))
		return false;
	rcu_read_lock();
	hmr = xa_load(&port->mrs, key >> 8);
	needs = hmr && (!hpd || hmr->hpd == hpd) && (hmr->fast_reg || pvrdma_work_is_atomic(work));
	rcu_read_unlock();
	return needs;
}
