// SPDX-License-Identifier: GPL-2.0
/*
 * Completions as a NIC gives them: flushes come late, RESET deletes a QP's
 * entries, and some flags are missing.
 *
 * Soft-RoCE's queue gives only its oldest entry, so entries that must wait or be
 * searched move to lists here. If memory for that is short, they are given at once.
 */
#include "strict.h"

struct strict_cqe {
	struct list_head link;
	unsigned long due;
	struct ib_wc wc;
};

static void strict_cq_notify(struct work_struct *work)
{
	struct strict_cq *scq = container_of(work, struct strict_cq, notify.work);

	local_bh_disable();
	scq->cq->comp_handler(scq->cq, scq->cq->cq_context);
	local_bh_enable();
}

static unsigned long strict_delay(const struct ib_wc *wc)
{
	if (wc->status != IB_WC_WR_FLUSH_ERR)
		return 0;
	return msecs_to_jiffies(READ_ONCE(strict_controls.flush_delay_ms));
}

static void strict_cq_hold(struct strict_cq *scq, struct strict_cqe *cqe)
{
	unsigned long delay = strict_delay(&cqe->wc);

	cqe->due = jiffies + delay;
	list_add_tail(&cqe->link, delay ? &scq->late : &scq->ready);
	if (delay)
		schedule_delayed_work(&scq->notify, delay);
}

/* Makes ready the flushes that are due, and sets the notification for the next one. */
static void strict_cq_ripen(struct strict_cq *scq)
{
	struct strict_cqe *cqe, *next;
	unsigned long now = jiffies;

	list_for_each_entry_safe(cqe, next, &scq->late, link) {
		if (time_before(now, cqe->due)) {
			schedule_delayed_work(&scq->notify, cqe->due - now);
			return;
		}
		list_move_tail(&cqe->link, &scq->ready);
	}
}

static bool strict_cq_next(struct strict_cq *scq, struct ib_wc *wc)
{
	struct strict_cqe *cqe = list_first_entry_or_null(&scq->ready, struct strict_cqe, link);

	if (cqe) {
		*wc = cqe->wc;
		list_del(&cqe->link);
		kfree(cqe);
		return true;
	}
	while (strict_rxe->poll_cq(scq->cq, 1, wc) == 1) {
		cqe = strict_delay(wc) ? kmalloc(sizeof(*cqe), GFP_ATOMIC | __GFP_NOWARN) : NULL;
		if (!cqe)
			return true;
		cqe->wc = *wc;
		strict_cq_hold(scq, cqe);
	}
	return false;
}

static void strict_wc_strip(struct ib_wc *wc)
{
	if (strict_has(NO_GRH_FLAG))
		wc->wc_flags &= ~IB_WC_GRH;
	if (strict_has(NO_HEADER_TYPE)) {
		wc->wc_flags &= ~IB_WC_WITH_NETWORK_HDR_TYPE;
		wc->network_hdr_type = 0;
	}
}

static int strict_poll_cq(struct ib_cq *cq, int most, struct ib_wc *wcs)
{
	struct strict_cq *scq = to_strict_cq(cq);
	unsigned long flags;
	int n;

	if (!strict_applies(&cq->res))
		return strict_rxe->poll_cq(cq, most, wcs);

	spin_lock_irqsave(&scq->lock, flags);
	strict_cq_ripen(scq);
	for (n = 0; n < most && strict_cq_next(scq, &wcs[n]); n++) {
		strict_wc_strip(&wcs[n]);
		strict_post_completed(&wcs[n]);
	}
	spin_unlock_irqrestore(&scq->lock, flags);
	return n;
}

static int strict_req_notify_cq(struct ib_cq *cq, enum ib_cq_notify_flags notify)
{
	int missed = strict_rxe->req_notify_cq(cq, notify);
	struct strict_cq *scq = to_strict_cq(cq);
	unsigned long flags;

	if (!strict_applies(&cq->res))
		return missed;

	spin_lock_irqsave(&scq->lock, flags);
	strict_cq_ripen(scq);
	if ((notify & IB_CQ_REPORT_MISSED_EVENTS) && !list_empty(&scq->ready))
		missed = 1;
	spin_unlock_irqrestore(&scq->lock, flags);
	return missed;
}

/* Frees the entries of @qp, or all with NULL, and returns their number. */
static u32 strict_list_clean(struct list_head *list, struct ib_qp *qp)
{
	struct strict_cqe *cqe, *next;
	u32 count = 0;

	list_for_each_entry_safe(cqe, next, list, link) {
		if (qp && cqe->wc.qp != qp)
			continue;
		list_del(&cqe->link);
		kfree(cqe);
		count++;
	}
	return count;
}

/* Deletes the completions of a QP that has stopped, and returns their number. */
u32 strict_cq_clean(struct ib_cq *cq, struct ib_qp *qp)
{
	struct strict_cq *scq = to_strict_cq(cq);
	struct strict_cqe *cqe;
	bool more = true;
	u32 count;

	/* An entry that stayed behind would later point at a freed QP, so this cannot fail. */
	while (more) {
		cqe = kmalloc(sizeof(*cqe), GFP_KERNEL | __GFP_NOFAIL);
		spin_lock_irq(&scq->lock);
		more = strict_rxe->poll_cq(cq, 1, &cqe->wc) == 1;
		if (more)
			strict_cq_hold(scq, cqe);
		else
			kfree(cqe);
		spin_unlock_irq(&scq->lock);
	}
	spin_lock_irq(&scq->lock);
	count = strict_list_clean(&scq->ready, qp) + strict_list_clean(&scq->late, qp);
	spin_unlock_irq(&scq->lock);
	return count;
}

static int strict_create_cq(struct ib_cq *cq, const struct ib_cq_init_attr *attr,
			    struct uverbs_attr_bundle *attrs)
{
	struct strict_cq *scq = to_strict_cq(cq);

	if (strict_applies(&cq->res)) {
		scq->cq = cq;
		spin_lock_init(&scq->lock);
		INIT_LIST_HEAD(&scq->ready);
		INIT_LIST_HEAD(&scq->late);
		INIT_DELAYED_WORK(&scq->notify, strict_cq_notify);
	}
	return strict_rxe->create_cq(cq, attr, attrs);
}

static int strict_destroy_cq(struct ib_cq *cq, struct ib_udata *udata)
{
	struct strict_cq *scq = to_strict_cq(cq);

	if (strict_applies(&cq->res)) {
		cancel_delayed_work_sync(&scq->notify);
		strict_list_clean(&scq->ready, NULL);
		strict_list_clean(&scq->late, NULL);
	}
	return strict_rxe->destroy_cq(cq, udata);
}

void strict_cq_wrap(struct ib_device *ibdev)
{
	ibdev->ops.size_ib_cq += sizeof(struct strict_cq);
	ibdev->ops.create_cq = strict_create_cq;
	ibdev->ops.destroy_cq = strict_destroy_cq;
	ibdev->ops.poll_cq = strict_poll_cq;
	ibdev->ops.req_notify_cq = strict_req_notify_cq;
}
