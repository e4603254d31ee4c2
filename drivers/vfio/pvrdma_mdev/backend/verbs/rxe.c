// SPDX-License-Identifier: GPL-2.0
/*
 * Two workarounds that reach into Soft-RoCE's own state of an MR.
 *
 * The first tells when Soft-RoCE has stopped copying through an MR. A NIC ends all access to an
 * MR before it completes an invalidation. Soft-RoCE only marks the MR, and a copy that another
 * QP has begun runs on. If the module changed the page list or unpinned a page meanwhile, that
 * copy could reach any page of the host.
 *
 * Only deregistration waits for such a copy, and a new MR would have a new key, which the guest
 * cannot be told. But each copy holds a reference to the MR. So the module reads the reference
 * count, in a structure that is private to Soft-RoCE. This is an unsupported use of the kernel.
 * It is confined to this file, and the layout is checked on every MR whose count will be read.
 *
 * The second keeps peers from invalidating a region. Soft-RoCE checks no PD when a peer
 * invalidates a key. But it refuses to invalidate a user MR, which it otherwise treats like a
 * fast-registration MR. So the module gives each region the type of a user MR. The type field
 * is public, but only drivers are meant to set it.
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

/* The first fields of Soft-RoCE's MR structure, from Linux 6.1 to 7.3. */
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

/* Checks that a new MR has the expected layout. If it does not, a guest must not remap the MR. */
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

/* Tells whether all copies have ended through an MR whose invalidation has completed. */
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

/*
 * Keeps peers from invalidating a mapped MR that is never remapped. Returns false if the module
 * parameter rxe_mr_type turns this protection off.
 */
bool pvrdma_rxe_mr_protect(struct ib_mr *mr)
{
	if (rxe_mr_type)
		mr->type = IB_MR_TYPE_USER;
	return rxe_mr_type;
}
