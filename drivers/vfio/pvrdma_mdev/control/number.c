// SPDX-License-Identifier: GPL-2.0
/*
 * Getting a host QP whose number is in none of the guest's aliases; see backend/alias.h.
 *
 * No verb asks for a number, so we create QPs until the driver offers a free one. The tries use
 * the smallest QP. Soft-RoCE counts upwards, and offers each number once. Another driver offers
 * its lowest free number each time, so a number that comes twice keeps its QP as a placeholder.
 */
#include <linux/sched/signal.h>

#include "control/private.h"

/* Bounds the search for a guest's command, for which its driver waits 10 seconds. */
#define PVRDMA_SEARCH_TIMEOUT	(5 * HZ)

/* Disposes of a small QP with a taken number. */
static int pvrdma_number_avoid(struct pvrdma_dev *dev, struct pvrdma_hq *hq)
{
	bool keeps = xa_load(&dev->placeholders, hq->qpn);
	int err = xa_err(xa_store(&dev->placeholders, hq->qpn, keeps ? hq : xa_mk_value(0),
				  GFP_KERNEL_ACCOUNT));

	if (err || !keeps)
		hq->ops->destroy(hq);
	return err;
}

/* Creates small QPs until the driver's next number is likely to be free. */
static int pvrdma_numbers_skip(struct pvrdma_dev *dev, unsigned long deadline)
{
	static const struct pvrdma_hq_init init = { IB_QPT_RC, { 1, 1, 1, 1 } };
	struct pvrdma_hq *hq;
	int err = 0;

	if (!dev->placeholder_pd) {
		struct pvrdma_hpd *hpd = pvrdma_hpd_create(&dev->dp.host);

		if (IS_ERR(hpd))
			return PTR_ERR(hpd);
		dev->placeholder_pd = hpd;
	}
	while (!err) {
		if (fatal_signal_pending(current) ||
		    (!dev->loading && time_after(jiffies, deadline)))
			return -EAGAIN;
		hq = pvrdma_hq_create_qp(dev->placeholder_pd, &init);
		if (IS_ERR(hq))
			return PTR_ERR(hq);
		if (!pvrdma_alias_is_taken(dev->dp.host.aliases, hq->qpn | PVRDMA_ALIAS_QP)) {
			hq->ops->destroy(hq);
			break;
		}
		err = pvrdma_number_avoid(dev, hq);
		cond_resched();
	}
	return err;
}

struct pvrdma_hq *pvrdma_hq_create_fresh(struct pvrdma_dev *dev, struct pvrdma_hpd *hpd,
					 const struct pvrdma_hq_init *init)
{
	unsigned long deadline = jiffies + PVRDMA_SEARCH_TIMEOUT;
	struct pvrdma_hq *hq;
	int err;

	do {
		hq = pvrdma_hq_create_qp(hpd, init);
		if (IS_ERR(hq) || init->type == IB_QPT_GSI ||
		    !pvrdma_alias_is_taken(dev->dp.host.aliases, hq->qpn | PVRDMA_ALIAS_QP))
			return hq;
		err = xa_err(xa_store(&dev->placeholders, hq->qpn, xa_mk_value(0),
				      GFP_KERNEL_ACCOUNT));
		hq->ops->destroy(hq);
		err = err ?: pvrdma_numbers_skip(dev, deadline);
	} while (!err);
	return ERR_PTR(err);
}

void pvrdma_placeholders_destroy(struct pvrdma_dev *dev)
{
	struct pvrdma_hq *hq;
	unsigned long number;

	xa_for_each(&dev->placeholders, number, hq) {
		if (!xa_is_value(hq))
			hq->ops->destroy(hq);
		cond_resched();
	}
	xa_destroy(&dev->placeholders);
	pvrdma_deferred_flush(&dev->dp.host);
	pvrdma_key_placeholders_destroy(&dev->dp.host);
	if (dev->placeholder_pd)
		pvrdma_hpd_destroy(xchg(&dev->placeholder_pd, NULL));
}
