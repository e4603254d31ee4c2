// SPDX-License-Identifier: GPL-2.0
/*
 * Memory regions. The guest sees the key of the host MR behind each.
 *
 * A user MR is a host region. A fast-registration MR starts invalid; see
 * fastreg.c. A DMA MR is a host MR that never becomes valid: its key is a token
 * that sge.c recognises and that gives a peer nothing.
 */
#include "datapath/internal.h"

#define PVRDMA_ACCESS_FLAGS	(IB_ACCESS_LOCAL_WRITE | IB_ACCESS_REMOTE_WRITE | \
				 IB_ACCESS_REMOTE_READ | IB_ACCESS_REMOTE_ATOMIC)
/* Hints, and the right to bind windows, which the device lacks. */
#define PVRDMA_ACCESS_IGNORED	(IB_ACCESS_MW_BIND | IB_ACCESS_HUGETLB | IB_ACCESS_OPTIONAL)

/* The host's flags for a guest's, or a negative errno. */
int pvrdma_access_check(struct pvrdma_dev *dev, u32 flags)
{
	if (flags & ~(PVRDMA_ACCESS_FLAGS | PVRDMA_ACCESS_IGNORED))
		return pvrdma_refuse(&dev->obs, bad_value, -EINVAL);
	return flags & PVRDMA_ACCESS_FLAGS;
}

/* Likewise for an MR, which a peer can change only if its owner can. */
int pvrdma_mr_access_check(struct pvrdma_dev *dev, u32 flags)
{
	if ((flags & (IB_ACCESS_REMOTE_WRITE | IB_ACCESS_REMOTE_ATOMIC)) &&
	    !(flags & IB_ACCESS_LOCAL_WRITE))
		return pvrdma_refuse(&dev->obs, bad_value, -EINVAL);
	return pvrdma_access_check(dev, flags);
}

/* The MR of a queue's PD that has this key, apart from its low byte. */
struct pvrdma_mr *pvrdma_mr_find(struct pvrdma_wq *wq, u32 key)
{
	struct pvrdma_mr *mr = xa_load(&wq->dev->keys, key >> 8);

	return mr && mr->pd == wq->pd ? mr : NULL;
}

static bool pvrdma_mr_pages_fit(struct pvrdma_dev *dev, const struct pvrdma_cmd_create_mr *cmd)
{
	if (cmd->kind == PVRDMA_MR_FAST_REG)
		return cmd->npages && cmd->npages <= dev->caps.max_fast_reg_page_list_len;
	if (cmd->kind == PVRDMA_MR_DMA)
		return true;
	return cmd->length && cmd->length <= dev->longest_mr &&
	       cmd->start + cmd->length > cmd->start &&
	       cmd->npages == pvrdma_span_pages(cmd->start, cmd->length) &&
	       cmd->npages <= pvrdma_region_max_pages(dev->host.port);
}

static struct pvrdma_hmr *pvrdma_mr_back(struct pvrdma_dev *dev, struct pvrdma_mr *mr,
					 const struct pvrdma_cmd_create_mr *cmd)
{
	struct pvrdma_pins *pins;

	if (mr->kind == PVRDMA_MR_FAST_REG)
		return pvrdma_hmr_create(&mr->pd->hpd, cmd->npages);

	mr->valid = true;
	if (mr->kind == PVRDMA_MR_DMA) {
		mr->length = U64_MAX;
		return pvrdma_hmr_create(&mr->pd->hpd, 1);
	}
	mr->start = cmd->start;
	mr->length = cmd->length;
	pins = pvrdma_pins_from_pdir(&dev->mem, cmd->pdir, cmd->npages, PVRDMA_OBJECT_MR);
	if (IS_ERR(pins))
		return ERR_CAST(pins);
	return pvrdma_region_create(&mr->pd->hpd, pins, mr->start, mr->length, mr->access);
}

int pvrdma_cmd_create_mr(struct pvrdma_dev *dev, const struct pvrdma_request *req,
			 struct pvrdma_response *resp)
{
	const struct pvrdma_cmd_create_mr *cmd = &req->create_mr;
	struct pvrdma_pd *pd = pvrdma_obj_find(dev, PVRDMA_PD, cmd->pd, NULL);
	struct pvrdma_mr *mr;
	int access, err;

	if (!pd)
		return -ENOENT;
	access = pvrdma_mr_access_check(dev, cmd->access);
	if (access < 0)
		return access;
	if (cmd->kind > PVRDMA_MR_FAST_REG ||
	    (cmd->kind == PVRDMA_MR_DMA && (access & ~IB_ACCESS_LOCAL_WRITE)))
		return pvrdma_refuse(&dev->obs, bad_value, -EINVAL);
	if (!pvrdma_mr_pages_fit(dev, cmd)) {
		trace_pvrdma_err_chunk(dev->obs.id, PVRDMA_OBJECT_MR, 0, cmd->npages);
		return pvrdma_refuse(&dev->obs, bad_pages, -EINVAL);
	}

	mr = pvrdma_obj_create(dev, PVRDMA_MR,
			       struct_size(mr, pages,
					   cmd->kind == PVRDMA_MR_FAST_REG ? cmd->npages : 0),
			       pd->obj.ctx, 0, dev->caps.max_mr);
	if (IS_ERR(mr))
		return PTR_ERR(mr);
	mr->pd = pd;
	mr->kind = cmd->kind;
	mr->access = access;
	mr->hmr = pvrdma_mr_back(dev, mr, cmd);
	err = PTR_ERR_OR_ZERO(mr->hmr);
	if (err)
		goto free;
	mr->key = mr->hmr->mr->rkey;

	pvrdma_lock(dev);
	err = xa_insert(&dev->keys, mr->key >> 8, mr, GFP_KERNEL_ACCOUNT);
	if (!err)
		pvrdma_obj_publish(dev, PVRDMA_MR, &mr->obj);
	resp->mr.lkey = mr->key;
	pvrdma_unlock(dev);
	if (err)
		goto destroy;

	pd->obj.users++;
	resp->mr.handle = mr->obj.handle;
	resp->mr.rkey = resp->mr.lkey;
	return 0;

destroy:
	pvrdma_hmr_destroy(mr->hmr);
free:
	pvrdma_obj_free(dev, PVRDMA_MR, &mr->obj);
	return err;
}

/* Requests that still name the key fail on the host, which has forgotten it. */
void pvrdma_mr_destroy(struct pvrdma_dev *dev, struct pvrdma_obj *obj)
{
	struct pvrdma_mr *mr = container_of(obj, struct pvrdma_mr, obj);
	bool fast_reg = mr->kind == PVRDMA_MR_FAST_REG;

	mr->pd->obj.users--;
	pvrdma_lock(dev);
	pvrdma_obj_unpublish(dev, PVRDMA_MR, obj);
	xa_erase(&dev->keys, mr->key >> 8);
	if (fast_reg)
		pvrdma_fast_reg_destroy(dev, mr);
	pvrdma_unlock(dev);

	if (!fast_reg) {
		pvrdma_hmr_destroy(mr->hmr);
		pvrdma_obj_free(dev, PVRDMA_MR, obj);
	}
}
