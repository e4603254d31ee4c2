// SPDX-License-Identifier: GPL-2.0
/*
 * What the direct path may do with a guest's MRs: which MRs are open to it, and whether the CPU
 * may run atomics. direct/publish.c has the rules.
 */
#include "backend/private.h"

/* Adds @n to the host's count of PDs that rule out CPU atomics, if @hpd is such a PD. */
void pvrdma_hpd_count(struct pvrdma_hpd *hpd, int n)
{
	lockdep_assert_held(&hpd->host->publish_lock);
	if (hpd->has_atomics && hpd->publicity != PVRDMA_UNPUBLISHED)
		hpd->host->nr_atomic_pds += n;
}

/* Notes that an MR is about to become valid with the rights @access. */
void pvrdma_hpd_allow_atomics(struct pvrdma_hpd *hpd, int access)
{
	if (!(access & IB_ACCESS_REMOTE_ATOMIC))
		return;
	spin_lock(&hpd->host->publish_lock);
	if (!hpd->has_atomics) {
		hpd->has_atomics = true;
		pvrdma_hpd_count(hpd, 1);
	}
	spin_unlock(&hpd->host->publish_lock);
}

/* Notes that a PD has been destroyed. */
void pvrdma_hpd_forget(struct pvrdma_hpd *hpd)
{
	spin_lock(&hpd->host->publish_lock);
	pvrdma_hpd_count(hpd, -1);
	spin_unlock(&hpd->host->publish_lock);
}

/* Keeps an MR from being published, unless a thread is registering it already. */
void pvrdma_hmr_withdraw(struct pvrdma_hmr *hmr)
{
	lockdep_assert_held(&hmr->hpd->host->publish_lock);
	hmr->hpd->host->nr_unpublished -= !list_empty(&hmr->unpublished);
	list_del_init(&hmr->unpublished);
}

/**
 * pvrdma_hmr_set_open() - let the direct path use an MR, or stop it
 * @hmr: the MR
 * @open: may be true only while the MR is valid and holds its pages
 *
 * Context: spins until each direct copy through the MR has finished its current piece.
 */
void pvrdma_hmr_set_open(struct pvrdma_hmr *hmr, bool open)
{
	if (!open && hmr->fast_reg) {
		spin_lock(&hmr->hpd->host->publish_lock);
		pvrdma_hmr_withdraw(hmr);
		spin_unlock(&hmr->hpd->host->publish_lock);
	}
	write_lock(&hmr->access_lock);
	hmr->open = open;
	write_unlock(&hmr->access_lock);
}

/**
 * pvrdma_key_close() - stop the direct path from using an MR that a peer invalidates
 * @hpd: the PD of the QP that gets the request
 * @key: the key to invalidate, unchecked
 * @done: true if the host device has accepted the request, false if it is about to get it
 *
 * Context: as pvrdma_hmr_set_open().
 */
void pvrdma_key_close(struct pvrdma_hpd *hpd, u32 key, bool done)
{
	struct pvrdma_hmr *hmr;

	rcu_read_lock();
	hmr = pvrdma_hmr_find(hpd, key);
	if (hmr && READ_ONCE(hmr->key) == key && (done || !hmr->permanent))
		pvrdma_hmr_set_open(hmr, false);
	rcu_read_unlock();
}

/* A longer buffer makes its whole region dirty, so that a request's end takes little time. */
#define PVRDMA_MAX_MARKED	SZ_256K

/**
 * pvrdma_work_mark_dirty() - mark the parts of regions that a work's SGEs name, in the dirty log
 * @hpd: the PD of its queue
 * @work: a work that no backend has any more
 *
 * Context: does not sleep.
 */
void pvrdma_work_mark_dirty(struct pvrdma_hpd *hpd, const struct pvrdma_work *work)
{
	const struct ib_sge *sge;
	struct pvrdma_hmr *hmr;
	u64 first, last;

	for (sge = work->sges; sge < work->sges + work->nr_sges; sge++) {
		rcu_read_lock();
		hmr = xa_load(&hpd->host->port->mrs, sge->lkey >> 8);
		if (hmr && hmr->hpd == hpd && sge->length) {
			/* A region's pages are marked whole when it is closed and released. */
			read_lock(&hmr->access_lock);
			first = max(sge->addr, hmr->start);
			last = min(sge->addr + sge->length, hmr->start + hmr->length) - 1;
			if (first <= last && last - first > PVRDMA_MAX_MARKED)
				WRITE_ONCE(hmr->dirty, true);
			else if (first <= last && hmr->open && hmr->pins)
				pvrdma_pins_mark_dirty(hmr->pins,
						       PFN_DOWN(first) - PFN_DOWN(hmr->start),
						       PFN_DOWN(last) - PFN_DOWN(hmr->start) + 1);
			read_unlock(&hmr->access_lock);
		}
		rcu_read_unlock();
	}
}
