// SPDX-License-Identifier: GPL-2.0
/*
 * Fast-registration MRs as a NIC takes them, and deregistrations that fail.
 *
 * Soft-RoCE forgives a page list that a NIC would read wrongly, so the checks run
 * on what ib_map_mr_sg() was given and on what IB_WR_REG_MR then says.
 */
#include <linux/mm.h>

#include "strict.h"

struct strict_mr {
	u32 entries;
	u64 first, length;	/* the DMA address and size of what is mapped */
	struct page *stranded;	/* its first page, referenced, after a failed deregistration */
};

/* By the key's index. The lock also covers each stranded page. */
static DEFINE_XARRAY(strict_mrs);

static struct strict_mr *to_strict_mr(struct ib_mr *mr)
{
	/* The DMA MR of a PD has no entry. */
	return strict_applies(&mr->pd->res) ? xa_load(&strict_mrs, mr->lkey >> 8) : NULL;
}

static struct ib_mr *strict_alloc_mr(struct ib_pd *pd, enum ib_mr_type type, u32 entries)
{
	struct strict_mr *smr;
	struct ib_mr *mr;
	int err;

	if (!strict_applies(&pd->res))
		return strict_rxe->alloc_mr(pd, type, entries);
	if (entries > strict_profile->mr_entries)
		return ERR_PTR(strict_violate(STRICT_MR_ENTRIES, -EINVAL));

	smr = kzalloc(sizeof(*smr), GFP_KERNEL);
	if (!smr)
		return ERR_PTR(-ENOMEM);
	smr->entries = entries;
	mr = strict_rxe->alloc_mr(pd, type, entries);
	err = PTR_ERR_OR_ZERO(mr);
	if (err)
		goto free;
	err = xa_insert(&strict_mrs, mr->lkey >> 8, smr, GFP_KERNEL);
	if (err)
		goto deregister;
	atomic_inc(&strict_controls.live_mrs);
	return mr;

deregister:
	strict_rxe->dereg_mr(mr, NULL);
free:
	kfree(smr);
	return ERR_PTR(err);
}

static int strict_map_mr_sg(struct ib_mr *mr, struct scatterlist *sg, int nents,
			    unsigned int *offset)
{
	struct strict_mr *smr = to_strict_mr(mr);
	int mapped;

	if (!smr)
		return strict_rxe->map_mr_sg(mr, sg, nents, offset);
	if (!is_power_of_2(mr->page_size) || !(mr->page_size & strict_profile->page_sizes))
		return strict_violate(STRICT_MR_PAGE_SIZE, -EINVAL);

	mapped = strict_rxe->map_mr_sg(mr, sg, nents, offset);
	smr->first = mr->iova;
	smr->length = mapped > 0 ? mr->length : 0;
	return mapped;
}

int strict_mr_check(const struct ib_reg_wr *wr)
{
	u32 safe = strict_profile->safe_mr_entries;
	struct ib_mr *mr = wr->mr;
	struct strict_mr *smr = to_strict_mr(mr);
	u64 offset = smr->first & (mr->page_size - 1);

	if (safe && smr->entries > safe)
		return strict_violate(STRICT_MR_TWO_LEVELS, -EINVAL);
	if ((mr->iova & (mr->page_size - 1)) != offset)
		return strict_violate(STRICT_MR_OFFSET, -EINVAL);
	if (mr->length > smr->length || offset + mr->length > (u64)smr->entries * mr->page_size)
		return strict_violate(STRICT_MR_LENGTH, -EINVAL);
	if (strict_has(NO_ATOMIC_ACCESS) && (wr->access & IB_ACCESS_REMOTE_ATOMIC))
		return strict_violate(STRICT_ATOMIC_ACCESS, -EINVAL);
	WRITE_ONCE(strict_controls.last_page_size, mr->page_size);
	return 0;
}

/* If the only reference left is ours, the page would be free while the NIC can reach it. */
static void strict_mr_check_page(struct strict_mr *smr)
{
	if (smr->stranded && page_count(smr->stranded) == 1) {
		strict_violate(STRICT_PAGE_FREED, 0);
		put_page(smr->stranded);
		smr->stranded = NULL;
	}
}

void strict_mr_check_stranded(void)
{
	struct strict_mr *smr;
	unsigned long index;

	xa_lock(&strict_mrs);
	xa_for_each(&strict_mrs, index, smr)
		strict_mr_check_page(smr);
	xa_unlock(&strict_mrs);
}

static int strict_dereg_mr(struct ib_mr *mr, struct ib_udata *udata)
{
	struct strict_mr *smr = to_strict_mr(mr);

	if (!smr)
		return strict_rxe->dereg_mr(mr, udata);

	if (strict_fails(&strict_controls.fail_dereg)) {
		xa_lock(&strict_mrs);
		/* Soft-RoCE's DMA addresses are kernel addresses. */
		if (smr->length && !smr->stranded) {
			smr->stranded = virt_to_page((void *)(uintptr_t)smr->first);
			get_page(smr->stranded);
		}
		xa_unlock(&strict_mrs);
		return -EIO;
	}

	xa_erase(&strict_mrs, mr->lkey >> 8);
	strict_mr_check_page(smr);
	if (smr->stranded)
		put_page(smr->stranded);
	kfree(smr);
	atomic_dec(&strict_controls.live_mrs);
	return strict_rxe->dereg_mr(mr, udata);
}

void strict_mr_wrap(struct ib_device *ibdev)
{
	ibdev->ops.alloc_mr = strict_alloc_mr;
	ibdev->ops.map_mr_sg = strict_map_mr_sg;
	ibdev->ops.dereg_mr = strict_dereg_mr;
}
