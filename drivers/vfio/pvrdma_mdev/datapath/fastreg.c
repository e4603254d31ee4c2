// SPDX-License-Identifier: GPL-2.0
/*
 * Fast registration and invalidation.
 *
 * One rule keeps the host safe: while the host MR may be in use, its pages stay pinned and its
 * page list is not touched. So an MR counts as valid from the moment that we build a
 * registration, even if the registration fails, until a completion proves an invalidation. Even
 * then the backend keeps the pages until every copy that began earlier has ended.
 *
 * The host orders requests within one queue only. So a WQE waits in its ring if it could overtake
 * another request for the same MR, or would remap the MR too early. Queues of several lanes can
 * use one MR, so all of this is under keys_lock. objects.h has the state diagram.
 */
#include <linux/highmem.h>

#include "datapath/private.h"

/* Records that the host MR is proven invalid, and releases its pages if no copy still uses them. */
static void pvrdma_fast_reg_invalidated(struct pvrdma_mr *mr)
{
	lockdep_assert_held(&mr->dp->keys_lock);
	if (mr->state != PVRDMA_MR_DESTROYED)
		mr->state = PVRDMA_MR_INVALID;
	pvrdma_hmr_set_open(mr->hmr, false);
	pvrdma_hmr_release_pages(mr->hmr);
}

static bool pvrdma_fast_reg_is_busy(const struct pvrdma_mr *mr)
{
	return mr->registering || mr->invalidating;
}

/* Whether the caller, whose use of the MR has just ended, must free it. */
static bool pvrdma_fast_reg_is_last(const struct pvrdma_mr *mr)
{
	return mr->state == PVRDMA_MR_DESTROYED && !pvrdma_fast_reg_is_busy(mr);
}

/* Lets the lanes that wait for an MR try again. */
static void pvrdma_fast_reg_wake(struct pvrdma_mr *mr)
{
	if (mr->awaited)
		mr->dp->host.signal(&mr->dp->host, PVRDMA_HOST_RETRY);
	mr->awaited = false;
}

static enum pvrdma_verdict pvrdma_fast_reg_await(struct pvrdma_mr *mr, struct pvrdma_wq *wq)
{
	mr->awaited = true;
	return pvrdma_wq_wait(wq, PVRDMA_WAIT_MR);
}

/**
 * pvrdma_fast_reg_destroy() - give up an MR that has left its tables
 * @mr: the MR
 *
 * Context: may sleep.
 * Return: true if the caller must free it; otherwise its last request or deferred work will.
 */
bool pvrdma_fast_reg_destroy(struct pvrdma_mr *mr)
{
	struct pvrdma_datapath *dp = mr->dp;
	bool busy;

	mutex_lock(&dp->keys_lock);
	pvrdma_hmr_set_open(mr->hmr, false);
	pvrdma_fast_reg_wake(mr);
	busy = pvrdma_fast_reg_is_busy(mr);
	mr->state = PVRDMA_MR_DESTROYED;
	mutex_unlock(&dp->keys_lock);
	return !busy;
}

static void pvrdma_fast_reg_revoke_work(struct pvrdma_deferred *deferred)
{
	struct pvrdma_mr *mr = container_of(deferred, struct pvrdma_mr, deferred);
	int err = pvrdma_reg_qp_invalidate(mr->hmr);
	struct pvrdma_datapath *dp = mr->dp;
	bool last;

	mutex_lock(&dp->keys_lock);
	mr->invalidating--;
	if (!err)
		pvrdma_fast_reg_invalidated(mr);
	else if (mr->state == PVRDMA_MR_REVOKING)
		mr->state = PVRDMA_MR_UNREVOKED;
	last = pvrdma_fast_reg_is_last(mr);
	mutex_unlock(&dp->keys_lock);
	if (last) {
		pvrdma_hmr_destroy(mr->hmr);
		pvrdma_obj_free(dp, PVRDMA_MR, &mr->obj);
	}
}

/*
 * Has deferred work invalidate a DOUBTED MR. That must wait while a registration is running,
 * since the registration could make the MR valid again.
 */
static void pvrdma_fast_reg_revoke(struct pvrdma_mr *mr)
{
	if (mr->state != PVRDMA_MR_DOUBTED || mr->registering)
		return;
	mr->state = PVRDMA_MR_REVOKING;
	mr->invalidating++;
	pvrdma_defer(&mr->dp->host, &mr->deferred, pvrdma_fast_reg_revoke_work);
}

static struct pvrdma_mr *pvrdma_fast_reg_find(struct pvrdma_wq *wq, u32 key)
{
	struct pvrdma_mr *mr = pvrdma_mr_find(wq, key);

	return mr && mr->kind == PVRDMA_MR_FAST_REG ? mr : NULL;
}

static int pvrdma_list_read(struct pvrdma_host *host, u64 iova, u64 *entries, u32 count)
{
	struct pvrdma_page *page = pvrdma_page_get(host, iova);

	if (IS_ERR(page))
		return PTR_ERR(page);
	memcpy_from_page((char *)entries, page->page, 0, count * sizeof(*entries));
	barrier();	/* the guest can change the page, so use only the copy */
	pvrdma_page_put(host, page);
	return 0;
}

/*
 * Pins the pages that a page directory lists, and adds them to the host MR. A fast registration
 * has so few pages that the directory's first table lists them all.
 */
static int pvrdma_fast_reg_pin(struct pvrdma_mr *mr, u64 pdir, u32 npages)
{
	struct pvrdma_datapath *dp = mr->dp;
	u64 table, *list = dp->page_list;
	int err;
	u32 i;

	trace_pvrdma_map_to_pdir(dp->obs.id, pdir, npages, PVRDMA_USE_MR);
	err = pvrdma_list_read(&dp->host, pdir, &table, 1) ?:
	      pvrdma_list_read(&dp->host, table, list, npages);
	for (i = 0; !err && i < npages; i++) {
		trace_pvrdma_map_to_pdir_next_page(dp->obs.id, pdir, i, list[i]);
		err = pvrdma_hmr_add_page(mr->hmr, list[i]);
	}
	if (err == -EFAULT)
		trace_pvrdma_err_chunk(dp->obs.id, PVRDMA_OBJECT_MR, mr->obj.handle, pdir);
	return err;
}

/* Decides whether @req may register the MR now. */
static enum pvrdma_verdict pvrdma_fast_reg_admit(struct pvrdma_req *req, struct pvrdma_mr *mr)
{
	struct pvrdma_wq *wq = req->wq;

	if (mr->invalidating ||
	    (mr->registering && (mr->state == PVRDMA_MR_DOUBTED || mr->registering_on != wq)))
		return pvrdma_fast_reg_await(mr, wq);

	switch (mr->state) {
	case PVRDMA_MR_INVALID:
		return pvrdma_hmr_release_pages(mr->hmr) ? PVRDMA_POST :
		       pvrdma_wq_wait(wq, PVRDMA_WAIT_MR);
	case PVRDMA_MR_DOUBTED:
		pvrdma_fast_reg_revoke(mr);
		return pvrdma_wq_wait(wq, PVRDMA_WAIT_MR);
	case PVRDMA_MR_UNREVOKED:
		mr->state = PVRDMA_MR_DOUBTED;
		fallthrough;
	default:
		return pvrdma_reject(req, bad_key, PVRDMA_WC_LOC_PROT_ERR);
	}
}

static enum pvrdma_verdict pvrdma_fast_reg_map(struct pvrdma_pass *pass, struct pvrdma_req *req,
					       struct pvrdma_mr *mr,
					       const struct pvrdma_sq_wqe_hdr *wqe)
{
	const typeof(wqe->wr.fast_reg) *reg = &wqe->wr.fast_reg;
	u64 npages = pvrdma_span_pages(reg->iova_start, reg->length);
	int err, access = pvrdma_access_check(mr->dp, reg->access_flags, true);

	if (access < 0)
		return pvrdma_fail(req, PVRDMA_WC_LOC_QP_OP_ERR);
	if (reg->page_shift != PVRDMA_PAGE_SHIFT ||
	    reg->iova_start + reg->length <= reg->iova_start ||
	    npages > reg->page_list_len || reg->page_list_len > mr->npages) {
		trace_pvrdma_err_chunk(mr->dp->obs.id, PVRDMA_OBJECT_MR, mr->obj.handle,
				       reg->page_list_len);
		return pvrdma_reject(req, bad_pages, PVRDMA_WC_LOC_LEN_ERR);
	}
	pass->budget -= npages / 4;
	err = pvrdma_fast_reg_pin(mr, reg->pl_pdir_dma, npages) ?:
	      pvrdma_hmr_remap(mr->hmr, &pass->lane->group, reg->iova_start, reg->length,
			       reg->rkey, access);
	if (err) {
		pvrdma_hmr_release_pages(mr->hmr);
		return pvrdma_pin_may_pass(err) ? pvrdma_wq_wait(req->wq, PVRDMA_WAIT_MEMORY) :
						  pvrdma_fail(req, PVRDMA_WC_LOC_PROT_ERR);
	}
	mr->old_key = mr->hmr->host_key;
	mr->key = reg->rkey;
	mr->start = reg->iova_start;
	mr->length = reg->length;
	mr->access = access;
	mr->state = PVRDMA_MR_VALID;
	return PVRDMA_POST;
}

enum pvrdma_verdict pvrdma_fast_reg_build(struct pvrdma_pass *pass, struct pvrdma_req *req,
					  const struct pvrdma_sq_wqe_hdr *wqe)
{
	struct pvrdma_mr *mr = pvrdma_fast_reg_find(req->wq, wqe->wr.fast_reg.rkey);
	struct pvrdma_datapath *dp = req->wq->dp;
	enum pvrdma_verdict verdict;

	if (!mr)
		return pvrdma_reject(req, bad_key, PVRDMA_WC_LOC_PROT_ERR);
	mutex_lock(&dp->keys_lock);
	verdict = pvrdma_fast_reg_admit(req, mr) ?: pvrdma_fast_reg_map(pass, req, mr, wqe);
	if (!verdict) {
		mr->registering++;
		mr->registering_on = req->wq;
		req->mr = mr;
		req->work.hmr = mr->hmr;
		/* This completion lets pvrdma_remote_inv() prove a peer's invalidation. */
		req->work.send_flags |= IB_SEND_SIGNALED;
	}
	mutex_unlock(&dp->keys_lock);
	return verdict;
}

/**
 * pvrdma_fast_reg_load() - make a loaded MR valid again
 * @mr: a fast-registration MR of a stopped device
 * @saved: its registration, unchecked
 * @runs: its pages, unchecked
 * @nr_runs: the number of @runs
 *
 * Context: under the command lock alone.
 * Return: 0 or a negative errno. After a failure, the MR must be destroyed.
 */
int pvrdma_fast_reg_load(struct pvrdma_mr *mr, const struct pvrdma_saved_registration *saved,
			 const struct pvrdma_run *runs, u32 nr_runs)
{
	int err = 0, access = pvrdma_access_check(mr->dp, saved->access, true);
	struct pvrdma_lane *lane = mr->dp->lanes;
	u32 i;

	lockdep_assert_held(mr->dp->cmd_lock);
	if (mr->kind != PVRDMA_MR_FAST_REG || mr->state != PVRDMA_MR_INVALID || access < 0 ||
	    saved->start + saved->length <= saved->start || nr_runs > mr->npages ||
	    nr_runs != pvrdma_span_pages(saved->start, saved->length))
		return -EINVAL;
	for (i = 0; !err && i < nr_runs; i++)
		err = runs[i].npages != 1 || runs[i].reserved ? -EINVAL :
		      pvrdma_hmr_add_page(mr->hmr, runs[i].iova);
	if (err)
		return err;
	pvrdma_lane_lock(lane);
	err = pvrdma_hmr_remap(mr->hmr, &lane->group, saved->start, saved->length, mr->key, access);
	mr->start = saved->start;
	mr->length = saved->length;
	mr->access = access;
	mr->state = PVRDMA_MR_VALID;
	pvrdma_lane_unlock(lane);
	return err ?: pvrdma_hmr_validate(mr->hmr);
}

/*
 * Builds a local invalidation. Soft-RoCE would invalidate an MR of any PD, so only the lookup in
 * the queue's own PD protects other MRs.
 */
enum pvrdma_verdict pvrdma_local_inv_build(struct pvrdma_req *req, u32 key)
{
	struct pvrdma_mr *mr = pvrdma_fast_reg_find(req->wq, key);
	struct pvrdma_datapath *dp = req->wq->dp;
	enum pvrdma_verdict verdict = PVRDMA_POST;

	mutex_lock(&dp->keys_lock);
	if (!mr || mr->key != key) {
		verdict = pvrdma_reject(req, bad_key, PVRDMA_WC_LOC_PROT_ERR);
	} else if (mr->registering && mr->registering_on != req->wq) {
		verdict = pvrdma_fast_reg_await(mr, req->wq);
	} else {
		mr->invalidating++;
		req->mr = mr;
		req->work.hmr = mr->hmr;
		req->work.imm = mr->hmr->key;
	}
	mutex_unlock(&dp->keys_lock);
	return verdict;
}

/* Updates the MR of a registration or local invalidation that has ended. */
void pvrdma_key_op_end(struct pvrdma_req *req, bool succeeded)
{
	struct pvrdma_datapath *dp = req->wq->dp;
	struct pvrdma_mr *mr = req->mr;
	bool last;

	req->mr = NULL;
	mutex_lock(&dp->keys_lock);
	if (req->opcode == PVRDMA_WR_FAST_REG_MR) {
		mr->registering--;
		/* The direct path has opened the MR itself, and no host CQ shows that moment. */
		if (req->work.direct)
			mr->registering_on = NULL;
		else if (succeeded && mr->state == PVRDMA_MR_VALID && !mr->invalidating)
			pvrdma_hmr_set_open(mr->hmr, true);
	} else {
		mr->invalidating--;
		if (succeeded)
			pvrdma_fast_reg_invalidated(mr);
	}
	pvrdma_fast_reg_revoke(mr);
	pvrdma_fast_reg_wake(mr);
	last = pvrdma_fast_reg_is_last(mr);
	mutex_unlock(&dp->keys_lock);
	if (last) {
		pvrdma_hmr_destroy_later(mr->hmr);
		pvrdma_obj_free(dp, PVRDMA_MR, &mr->obj);
	}
}

/*
 * Tells whether a receive that reports a peer's invalidation proves that the closed MR is invalid
 * on the host device. It does if the host device has never had the MR. Otherwise the receive must
 * have come after the registration's last effect: Soft-RoCE lets a peer invalidate an MR that is
 * not yet valid, and repeats a registration when it retries a send. The order is known only if
 * both completions came through one host CQ.
 */
static bool pvrdma_remote_inv_is_proof(const struct pvrdma_req *recv, const struct pvrdma_mr *mr)
{
	if (mr->registering)
		return false;
	if (pvrdma_hpd_is_unpublished(mr->hmr->hpd))
		return true;
	return !recv->work.direct && mr->registering_on == &recv->qp->sq && !recv->qp->srq &&
	       mr->hmr->key != mr->old_key;
}

/*
 * Handles a receive that says that the peer has invalidated a key. Without proof, the pages stay
 * pinned until we have invalidated the MR ourselves. The receive gets the key's name.
 */
void pvrdma_remote_inv(struct pvrdma_req *recv)
{
	struct pvrdma_wq *sq = &recv->qp->sq;
	u32 key = recv->work.imm;
	struct pvrdma_mr *mr;

	recv->work.imm = pvrdma_alias_key(sq->dp->host.aliases, PVRDMA_TO_NAME, key);
	mr = pvrdma_fast_reg_find(sq, recv->work.imm);
	mutex_lock(&sq->dp->keys_lock);
	pvrdma_key_close(sq->pd->hpd, key, true);
	if (mr && pvrdma_mr_is_valid(mr) && mr->hmr->key == key) {
		if (pvrdma_remote_inv_is_proof(recv, mr))
			pvrdma_fast_reg_invalidated(mr);
		else if (mr->state != PVRDMA_MR_REVOKING)
			mr->state = PVRDMA_MR_DOUBTED;
		pvrdma_fast_reg_revoke(mr);
	}
	mutex_unlock(&sq->dp->keys_lock);
}
