// SPDX-License-Identifier: GPL-2.0
/*
 * Two things that only Soft-RoCE's own view of an MR can give. The first is to learn that it
 * has stopped copying through one.
 *
 * A NIC ends all access to an MR before it completes an invalidation. Soft-RoCE only
 * marks the MR, and a copy that another QP has begun runs on. If we changed the page
 * list or unpinned a page under it, that copy would reach any page of the host.
 *
 * Only deregistration waits for such a copy, and a new MR would have a new key, which
 * the guest cannot be told. But each copy holds a reference to the MR. So we read the
 * count, in a structure that is private to Soft-RoCE. That is an unsupported use of
 * the kernel; all of it is in this file, and the layout is checked on every MR.
 *
 * The second is to keep peers from invalidating a region. Soft-RoCE checks no PD for that,
 * but it refuses for a user MR, which it otherwise treats as a fast-registration one. So a
 * region is given that type. The field is public, but only drivers are meant to set it.
 */
#include <linux/moduleparam.h>
#include <linux/uaccess.h>

#include "backend/private.h"

static bool rxe_mr_refs = true;
module_param(rxe_mr_refs, bool, 0444);
MODULE_PARM_DESC(rxe_mr_refs,
		 "Read Soft-RoCE's reference count to make fast registration safe (default: Y)");

static bool rxe_mr_type = true;
module_param(rxe_mr_type, bool, 0444);
MODULE_PARM_DESC(rxe_mr_type,
		 "Change the type of an MR, so that no peer can invalidate it on Soft-RoCE (default: Y)");

/* How Soft-RoCE's MR begins, from Linux 6.1 to 7.3. */
struct pvrdma_rxe_mr {
	struct pvrdma_rxe_elem {
		void *pool;
		void *self;
		refcount_t users;
		struct list_head list;
		struct completion complete;
		u32 index;
	} elem;
	struct ib_mr ibmr;
};

static struct pvrdma_rxe_elem *to_rxe_elem(struct ib_mr *mr)
{
	return &container_of(mr, struct pvrdma_rxe_mr, ibmr)->elem;
}

/* Checks that a new MR is laid out as we think. If not, a guest must not remap it. */
int pvrdma_rxe_mr_check(struct pvrdma_host *host, struct ib_mr *mr)
{
	struct pvrdma_rxe_elem elem;

	if (!rxe_mr_refs ||
	    (!copy_from_kernel_nofault(&elem, to_rxe_elem(mr), sizeof(elem)) &&
	     elem.self == to_rxe_elem(mr) && elem.index == mr->rkey >> 8 &&
	     refcount_read(&elem.users) == 1))
		return 0;
	pvrdma_log(host->obs,
		   "fast registration cannot be made safe on this kernel's Soft-RoCE; if you trust every guest's kernel, load the module with rxe_mr_refs=0\n");
	return -EOPNOTSUPP;
}

/* Whether no copy runs through an MR whose invalidation has completed. */
bool pvrdma_rxe_mr_is_idle(struct ib_mr *mr)
{
	bool idle;

	if (!rxe_mr_refs)
		return true;
	/* A copy takes its reference and then tests the state. We do the reverse. */
	smp_mb();
	idle = refcount_read(&to_rxe_elem(mr)->users) == 1;
	/* Pairs with the release of the last copy's reference. */
	smp_acquire__after_ctrl_dep();
	return idle;
}

/* Keeps peers from invalidating a mapped MR that is never remapped. Returns whether it tried. */
bool pvrdma_rxe_mr_protect(struct ib_mr *mr)
{
	if (rxe_mr_type)
		mr->type = IB_MR_TYPE_USER;
	return rxe_mr_type;
}
