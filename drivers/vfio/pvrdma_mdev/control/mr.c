// SPDX-License-Identifier: GPL-2.0
/*
 * Memory regions. Each guest MR has a host MR, and the guest sees the host MR's key.
 *
 * A user MR is backed by a region. A fast-registration MR starts invalid; see
 * datapath/fastreg.c. A DMA MR is backed by a host MR that never becomes valid, so its key gives
 * a peer no access. The key only tells datapath/sge.c that an SGE holds a guest DMA address.
 *
 * A loaded MR keeps the key that the guest knows, but its new host MR has another index. Only the
 * guest itself and the members of its group translate that key, so a native peer cannot use it.
 */
#include "control/private.h"

#define PVRDMA_REMOTE_ACCESS	(IB_ACCESS_REMOTE_WRITE | IB_ACCESS_REMOTE_READ | \
				 IB_ACCESS_REMOTE_ATOMIC)

static bool pvrdma_mr_pages_fit(struct pvrdma_dev *dev, const struct pvrdma_cmd_create_mr *cmd)
{
	if (cmd->kind == PVRDMA_MR_FAST_REG)
		return cmd->npages && cmd->npages <= dev->dp.caps.max_fast_reg_page_list_len;
	if (cmd->kind == PVRDMA_MR_DMA)
		return true;
	return cmd->length && cmd->length <= dev->longest_mr &&
	       cmd->start + cmd->length > cmd->start &&
	       cmd->npages == pvrdma_span_pages(cmd->start, cmd->length) &&
	       cmd->npages <= PVRDMA_PDIR_MAX_PAGES;
}

static struct pvrdma_hmr *pvrdma_mr_back(struct pvrdma_dev *dev, struct pvrdma_mr *mr,
					 const struct pvrdma_cmd_create_mr *cmd,
					 const struct pvrdma_origin *from)
{
	struct pvrdma_pins *pins;

	if (mr->kind == PVRDMA_MR_DMA) {
		mr->state = PVRDMA_MR_VALID;
		mr->length = U64_MAX;
		return pvrdma_hmr_create(mr->pd->hpd, 0);
	}
	mr->npages = cmd->npages;
	if (mr->kind == PVRDMA_MR_FAST_REG)
		return pvrdma_hmr_create(mr->pd->hpd, cmd->npages);

	mr->state = PVRDMA_MR_VALID;
	mr->start = cmd->start;
	mr->length = cmd->length;
	pins = pvrdma_obj_pin(dev, mr->obj.ctx, cmd->pdir, cmd->npages, PVRDMA_OBJECT_MR, from);
	if (IS_ERR(pins))
		return ERR_CAST(pins);
	return pvrdma_region_create(mr->pd->hpd, pins, mr->start, mr->length, mr->access,
				    from ? &from->number : NULL);
}

struct pvrdma_mr *pvrdma_mr_create(struct pvrdma_dev *dev, const struct pvrdma_cmd_create_mr *cmd,
				   const struct pvrdma_origin *from)
{
	struct pvrdma_datapath *dp = &dev->dp;
	struct pvrdma_pd *pd = pvrdma_obj_find(dp, PVRDMA_PD, cmd->pd, NULL);
	struct pvrdma_mr *mr;
	int access, err;

	if (!pd)
		return ERR_PTR(-ENOENT);
	access = pvrdma_access_check(dp, cmd->access, true);
	if (access < 0)
		return ERR_PTR(access);
	if (cmd->kind > PVRDMA_MR_FAST_REG ||
	    (cmd->kind == PVRDMA_MR_DMA && (cmd->access & PVRDMA_REMOTE_ACCESS)))
		return pvrdma_refuse(&dp->obs, bad_value, ERR_PTR(-EINVAL));
	if (!pvrdma_mr_pages_fit(dev, cmd)) {
		trace_pvrdma_err_chunk(dp->obs.id, PVRDMA_OBJECT_MR, 0, cmd->npages);
		return pvrdma_refuse(&dp->obs, bad_pages, ERR_PTR(-EINVAL));
	}

	mr = pvrdma_obj_create(dev, PVRDMA_MR, sizeof(*mr), pd->obj.ctx, 0, dp->caps.max_mr, from);
	if (IS_ERR(mr))
		return mr;
	mr->dp = dp;
	mr->pd = pd;
	mr->kind = cmd->kind;
	mr->access = access;
	mr->hmr = pvrdma_mr_back(dev, mr, cmd, from);
	err = PTR_ERR_OR_ZERO(mr->hmr);
	if (err)
		goto free;
	mr->key = from ? from->number : mr->hmr->key;

	pvrdma_lanes_lock(dp);
	err = xa_insert(&dp->keys, mr->key >> 8, mr, GFP_KERNEL_ACCOUNT);
	if (!err)
		pvrdma_obj_publish(dev, PVRDMA_MR, &mr->obj);
	pvrdma_lanes_unlock(dp);
	if (!err) {
		pd->obj.users++;
		return mr;
	}

	pvrdma_hmr_destroy(mr->hmr);
free:
	pvrdma_obj_free(dp, PVRDMA_MR, &mr->obj);
	return ERR_PTR(err);
}

int pvrdma_cmd_create_mr(struct pvrdma_dev *dev, const struct pvrdma_request *req,
			 struct pvrdma_response *resp)
{
	struct pvrdma_mr *mr = pvrdma_mr_create(dev, &req->create_mr, NULL);

	if (IS_ERR(mr))
		return PTR_ERR(mr);
	resp->mr.handle = mr->obj.handle;
	resp->mr.lkey = READ_ONCE(mr->key);
	resp->mr.rkey = resp->mr.lkey;
	return 0;
}

/* Destroys an MR. A request that still names its key fails on the host, where the key is gone. */
void pvrdma_mr_destroy(struct pvrdma_dev *dev, struct pvrdma_obj *obj)
{
	struct pvrdma_mr *mr = container_of(obj, struct pvrdma_mr, obj);

	mr->pd->obj.users--;
	pvrdma_lanes_lock(&dev->dp);
	pvrdma_obj_unpublish(dev, PVRDMA_MR, obj);
	xa_erase(&dev->dp.keys, mr->key >> 8);
	pvrdma_lanes_unlock(&dev->dp);

	if (mr->hmr && mr->kind == PVRDMA_MR_FAST_REG && !pvrdma_fast_reg_destroy(mr))
		return;
	if (mr->hmr)
		pvrdma_hmr_destroy(mr->hmr);
	pvrdma_obj_free(&dev->dp, PVRDMA_MR, obj);
}
