// SPDX-License-Identifier: GPL-2.0
/*
 * Translating a guest's SGEs to the host's.
 *
 * Every key is looked up in the queue's own PD. The host PD's DMA key reaches all host memory, so
 * it appears only in SGEs that we build ourselves. A guest's SGE with the guest's DMA key becomes
 * one such SGE for each page that we pin. If the host queue has too few SGEs for that, deferred
 * work registers a region for the guest's SGE instead.
 *
 * A NIC checks a receive only against the bytes that arrive, and so does this device. The host
 * device therefore checks a receive's ranges and rights, and an SGE that we cannot translate gets
 * a key that is never valid.
 */
#include <linux/sizes.h>

#include "datapath/private.h"

/* The longest SGE that gets a region. It bounds the time that one SGE takes in deferred work. */
#define PVRDMA_MAX_DMA_SGE	SZ_16M
/* How many SGEs can have a region at once. These host MRs count against no limit of the guest. */
#define PVRDMA_MAX_SGE_REGIONS	1024

/* Ends the use of an MR from pvrdma_sge_get(). */
void pvrdma_sge_put(struct pvrdma_mr *mr)
{
	if (mr->kind == PVRDMA_MR_FAST_REG)
		mutex_unlock(&mr->dp->keys_lock);
}

/*
 * Finds the MR of a non-empty SGE. Returns NULL unless the MR allows the access. The MR cannot
 * change until pvrdma_sge_put().
 */
struct pvrdma_mr *__pvrdma_sge_get(struct pvrdma_wq *wq, const struct pvrdma_sge *sge, bool write)
{
	struct pvrdma_mr *mr = pvrdma_mr_find(wq, sge->lkey);

	if (!mr)
		return NULL;
	if (mr->kind == PVRDMA_MR_FAST_REG)
		mutex_lock(&wq->dp->keys_lock);
	if (pvrdma_mr_is_valid(mr) && mr->key == sge->lkey &&
	    (!write || (mr->access & IB_ACCESS_LOCAL_WRITE)) &&
	    sge->addr >= mr->start && sge->length <= mr->length &&
	    sge->addr - mr->start <= mr->length - sge->length)
		return mr;
	pvrdma_sge_put(mr);
	return NULL;
}

/* As __pvrdma_sge_get(), but it counts a failure in bad_key. */
struct pvrdma_mr *pvrdma_sge_get(struct pvrdma_wq *wq, const struct pvrdma_sge *sge, bool write)
{
	return __pvrdma_sge_get(wq, sge, write) ?: pvrdma_refuse(&wq->dp->obs, bad_key, NULL);
}

/* Adds up the lengths of a WQE's SGEs. The caller has checked the number of SGEs. */
u64 pvrdma_sges_length(const struct pvrdma_wqe *wqe)
{
	u32 count = wqe->recv.num_sge;
	u64 length = 0;

	while (count)
		length += wqe->sges[--count].length;
	return length;
}

/* Checks the number and the total length of a WQE's SGEs, and records both in @req. */
enum pvrdma_verdict pvrdma_sges_measure(struct pvrdma_req *req, const struct pvrdma_wqe *wqe)
{
	u64 length;

	if (wqe->recv.num_sge > req->wq->max_sge)
		return pvrdma_reject(req, bad_sge, PVRDMA_WC_LOC_QP_OP_ERR);
	length = pvrdma_sges_length(wqe);
	if (length > PVRDMA_MAX_MSG_SIZE)
		return pvrdma_reject(req, bad_sge, PVRDMA_WC_LOC_LEN_ERR);
	req->nr_sges = wqe->recv.num_sge;
	req->work.length = length;
	return PVRDMA_POST;
}

/* For QP1: checks that the SGEs name guest memory by a DMA key, and keeps them as they are. */
enum pvrdma_verdict pvrdma_sges_keep(struct pvrdma_req *req, const struct pvrdma_wqe *wqe,
				     bool write)
{
	enum pvrdma_verdict verdict = pvrdma_sges_measure(req, wqe);
	const struct pvrdma_sge *sge;
	struct pvrdma_mr *mr;

	for (sge = wqe->sges; !verdict && sge < wqe->sges + req->nr_sges; sge++) {
		if (!sge->length)
			continue;
		mr = pvrdma_sge_get(req->wq, sge, write);
		if (!mr)
			return pvrdma_fail(req, PVRDMA_WC_LOC_PROT_ERR);
		pvrdma_sge_put(mr);
		if (mr->kind != PVRDMA_MR_DMA)
			return pvrdma_reject(req, bad_key, PVRDMA_WC_LOC_PROT_ERR);
		req->work.sges[req->work.nr_sges++] = (struct ib_sge){ sge->addr, sge->length };
	}
	return verdict;
}

static bool pvrdma_req_is_recv(const struct pvrdma_req *req)
{
	return req->opcode == PVRDMA_WR_RECV;
}

/* An SGE that fails its receive when the first byte reaches it. */
static struct ib_sge pvrdma_sge_void(const struct pvrdma_req *req, u32 length)
{
	return (struct ib_sge){ 0, length, req->wq->pd->hpd->never_valid->lkey };
}

/*
 * Handles an SGE that cannot be translated. A send fails now. A receive fails only if data
 * reaches the @length bytes that this SGE stands for.
 */
static enum pvrdma_verdict pvrdma_sge_fault(struct pvrdma_req *req, u32 length)
{
	if (!pvrdma_req_is_recv(req))
		return pvrdma_fail(req, PVRDMA_WC_LOC_PROT_ERR);
	req->work.sges[req->work.nr_sges++] = pvrdma_sge_void(req, length);
	return PVRDMA_POST;
}

static enum pvrdma_verdict pvrdma_sge_split(struct pvrdma_req *req, const struct pvrdma_sge *sge)
{
	struct pvrdma_work *work = &req->work;
	struct pvrdma_wq *wq = req->wq;
	u32 length, left = sge->length;
	struct pvrdma_page *page;
	u64 addr;

	for (addr = sge->addr; left; addr += length, left -= length) {
		page = pvrdma_page_get(&wq->dp->host, addr & PAGE_MASK);
		if (IS_ERR(page) && pvrdma_pin_may_pass(PTR_ERR(page)))
			return pvrdma_wq_wait(wq, PVRDMA_WAIT_MEMORY);
		if (IS_ERR(page))
			return pvrdma_sge_fault(req, left);
		length = min_t(u32, left, PAGE_SIZE - offset_in_page(addr));
		work->page_refs |= BIT(work->nr_sges);
		work->refs[work->nr_sges].page = page;
		work->sges[work->nr_sges++] = (struct ib_sge){
			page->dma + offset_in_page(addr), length, wq->pd->hpd->pd->local_dma_lkey,
		};
	}
	return PVRDMA_POST;
}

/* Marks an SGE as needing a region, which pvrdma_sges_register() will make. */
static enum pvrdma_verdict pvrdma_sge_defer(struct pvrdma_req *req, const struct pvrdma_sge *sge)
{
	struct pvrdma_datapath *dp = req->wq->dp;

	if (sge->length > PVRDMA_MAX_DMA_SGE ||
	    pvrdma_span_pages(sge->addr, sge->length) > dp->host.port->max_entries)
		return pvrdma_refuse(&dp->obs, over_limit, pvrdma_sge_fault(req, sge->length));
	if (!atomic_add_unless(&dp->nr_sge_regions, 1, PVRDMA_MAX_SGE_REGIONS))
		return pvrdma_refuse(&dp->obs, over_limit,
				     pvrdma_wq_wait(req->wq, PVRDMA_WAIT_MEMORY));
	req->missing_refs |= BIT(req->work.nr_sges);
	req->work.sges[req->work.nr_sges++] = (struct ib_sge){ sge->addr, sge->length };
	return PVRDMA_POST;
}

/* Translates an SGE that has the guest's DMA key to at most @room host SGEs. */
static enum pvrdma_verdict pvrdma_dma_sge_map(struct pvrdma_req *req, const struct pvrdma_sge *sge,
					      u32 room)
{
	return pvrdma_span_pages(sge->addr, sge->length) <= room ? pvrdma_sge_split(req, sge) :
								   pvrdma_sge_defer(req, sge);
}

static enum pvrdma_verdict pvrdma_send_sge_map(struct pvrdma_req *req,
					       const struct pvrdma_sge *sge, bool write, u32 room)
{
	struct pvrdma_mr *mr = pvrdma_sge_get(req->wq, sge, write);
	struct pvrdma_work *work = &req->work;

	if (!mr)
		return pvrdma_fail(req, PVRDMA_WC_LOC_PROT_ERR);
	if (mr->kind == PVRDMA_MR_DMA)
		return pvrdma_dma_sge_map(req, sge, room);
	work->sges[work->nr_sges++] = (struct ib_sge){ sge->addr, sge->length, mr->hmr->key };
	pvrdma_sge_put(mr);
	if (mr->kind == PVRDMA_MR_FAST_REG)
		pvrdma_hpd_publish(mr->hmr->hpd);
	return PVRDMA_POST;
}

static enum pvrdma_verdict pvrdma_recv_sge_map(struct pvrdma_req *req,
					       const struct pvrdma_sge *sge, u32 room)
{
	struct pvrdma_mr *mr = pvrdma_mr_find(req->wq, sge->lkey);
	struct pvrdma_work *work = &req->work;
	u32 key;

	/* Older versions of Soft-RoCE overlook a range that wraps. */
	if (!mr || sge->addr + sge->length < sge->addr ||
	    (mr->kind != PVRDMA_MR_FAST_REG &&
	     (mr->key != sge->lkey || !(mr->access & IB_ACCESS_LOCAL_WRITE))))
		return pvrdma_refuse(&req->wq->dp->obs, bad_key,
				     pvrdma_sge_fault(req, sge->length));
	if (mr->kind == PVRDMA_MR_DMA)
		return pvrdma_dma_sge_map(req, sge, room);

	/* The registration that gives the MR this key's low byte may not have run yet. */
	key = READ_ONCE(mr->hmr->key);
	if (mr->kind == PVRDMA_MR_FAST_REG) {
		key = (key & ~U8_MAX) | (u8)sge->lkey;
		pvrdma_hpd_publish(mr->hmr->hpd);
	}
	work->sges[work->nr_sges++] = (struct ib_sge){ sge->addr, sge->length, key };
	return PVRDMA_POST;
}

/*
 * Checks a WQE's SGEs and translates them to at most @max_host host SGEs, for which the queue has
 * room. @write says that the SGEs receive data. Whatever the verdict, @req may hold references
 * that must be released.
 */
enum pvrdma_verdict pvrdma_sges_map(struct pvrdma_pass *pass, struct pvrdma_req *req,
				    const struct pvrdma_wqe *wqe, bool write, u32 max_host)
{
	enum pvrdma_verdict verdict = pvrdma_sges_measure(req, wqe);
	struct pvrdma_work *work = &req->work;
	const struct pvrdma_sge *sge;
	u32 i, room, left = 0;

	if (verdict)
		return verdict;
	/* Empty SGEs are left out, since some NICs take a length of 0 for 2 GiB. */
	for (i = 0; i < req->nr_sges; i++)
		left += !!wqe->sges[i].length;
	if (left > max_host)
		return pvrdma_reject(req, bad_sge, max_host == 1 ? PVRDMA_WC_LOC_LEN_ERR :
								   PVRDMA_WC_LOC_QP_OP_ERR);

	for (sge = wqe->sges; !verdict && left; sge++) {
		if (!sge->length)
			continue;
		left--;
		room = max_host - work->nr_sges - left;
		verdict = pvrdma_req_is_recv(req) ? pvrdma_recv_sge_map(req, sge, room) :
						    pvrdma_send_sge_map(req, sge, write, room);
	}
	pass->budget -= work->nr_sges / 4;
	return verdict;
}

/*
 * Makes the regions that a request still needs. It runs as deferred work, under no lock.
 * Returns 0, -ENOMEM for a shortage that may pass, or -EFAULT if the request must fail.
 */
int pvrdma_sges_register(struct pvrdma_req *req)
{
	struct pvrdma_datapath *dp = req->wq->dp;
	struct pvrdma_hmr *region;
	struct pvrdma_pins *pins;
	struct ib_sge *sge;
	u32 i;

	while (req->missing_refs) {
		i = __ffs(req->missing_refs);
		sge = &req->work.sges[i];
		pvrdma_pages_make_room(&dp->host, pvrdma_span_pages(sge->addr, sge->length), 0);
		pins = pvrdma_pins_from_range(&dp->mem, sge->addr, sge->length);
		region = IS_ERR(pins) ? ERR_CAST(pins) :
			 pvrdma_region_create(req->wq->pd->hpd, pins, sge->addr, sge->length,
					      IB_ACCESS_LOCAL_WRITE, NULL);
		if (!IS_ERR(region)) {
			sge->lkey = region->key;
			req->work.refs[i].region = region;
			req->region_refs |= BIT(i);
		} else if (pvrdma_pin_may_pass(PTR_ERR(region))) {
			return -ENOMEM;
		} else if (pvrdma_req_is_recv(req)) {
			*sge = pvrdma_sge_void(req, sge->length);
			atomic_dec(&dp->nr_sge_regions);
		} else {
			return -EFAULT;
		}
		req->missing_refs &= ~BIT(i);
	}
	return 0;
}

void pvrdma_sges_unmap(struct pvrdma_req *req)
{
	struct pvrdma_datapath *dp = req->wq->dp;
	struct pvrdma_work *work = &req->work;
	u32 i;

	for (i = 0; i < work->nr_sges; i++) {
		if (work->page_refs & BIT(i))
			pvrdma_page_put(&dp->host, work->refs[i].page);
		if (req->region_refs & BIT(i))
			pvrdma_hmr_destroy_later(work->refs[i].region);
		if ((req->region_refs | req->missing_refs) & BIT(i))
			atomic_dec(&dp->nr_sge_regions);
	}
	work->page_refs = 0;
	req->region_refs = 0;
	req->missing_refs = 0;
}
