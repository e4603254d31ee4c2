/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The files of compat/ hold every difference between the kernels that we build for.
 * Kbuild sets the HAVE_* macros from the kernel's headers, so that a backport
 * counts like a release.
 */
#ifndef PVRDMA_COMPAT_KERNEL_H
#define PVRDMA_COMPAT_KERNEL_H

#include <crypto/blake2s.h>
#include <linux/cgroup_rdma.h>
#include <linux/eventfd.h>
#include <linux/mm.h>
#include <linux/sched/clock.h>
#include <rdma/ib_verbs.h>

#ifdef HAVE_LINUX_HEX
#include <linux/hex.h>
#endif

#ifdef HAVE_LINUX_UNALIGNED
#include <linux/unaligned.h>
#else
#include <asm/unaligned.h>
#endif

#ifndef HAVE_BLAKE2S_CTX
#define blake2s_ctx blake2s_state
#endif

/*
 * Returns a cheap clock in nanoseconds. In User-Mode Linux, local_clock() advances only once a
 * jiffy, so it is not used there.
 */
static inline u64 pvrdma_clock(void)
{
	return IS_ENABLED(CONFIG_UML) ? ktime_get_ns() : local_clock();
}

static inline void pvrdma_eventfd_signal(struct eventfd_ctx *ctx)
{
#ifdef HAVE_EVENTFD_SIGNAL_COUNT
	eventfd_signal(ctx, 1);
#else
	eventfd_signal(ctx);
#endif
}

static inline void pvrdma_vm_flags_set(struct vm_area_struct *vma, vm_flags_t flags)
{
#ifdef HAVE_VM_FLAGS_SET
	vm_flags_set(vma, flags);
#else
	vma->vm_flags |= flags;
#endif
}

/* The rdma cgroup */

struct rdma_cgroup;

static inline int pvrdma_rdmacg_charge(struct rdma_cgroup **cgroup, struct ib_device *ibdev,
				       bool context)
{
#ifdef CONFIG_CGROUP_RDMA
	return rdmacg_try_charge(cgroup, &ibdev->cg_device,
				 context ? RDMACG_RESOURCE_HCA_HANDLE : RDMACG_RESOURCE_HCA_OBJECT);
#else
	return 0;
#endif
}

static inline void pvrdma_rdmacg_uncharge(struct rdma_cgroup *cgroup, struct ib_device *ibdev,
					  bool context)
{
#ifdef CONFIG_CGROUP_RDMA
	rdmacg_uncharge(cgroup, &ibdev->cg_device,
			context ? RDMACG_RESOURCE_HCA_HANDLE : RDMACG_RESOURCE_HCA_OBJECT);
#endif
}

/*
 * A vhost task is a thread that belongs to a user process, and that tells its creator when it is
 * killed.
 */
#if defined(CONFIG_VHOST_TASK) && defined(HAVE_VHOST_TASK)
#include <linux/sched/vhost_task.h>
#define PVRDMA_USER_THREADS
#endif

/* The numbers of RDMA drivers are ABI, but some headers lack these drivers' names. */
#define PVRDMA_DRIVER_ERDMA	19
#define PVRDMA_DRIVER_IONIC	21

#endif /* PVRDMA_COMPAT_KERNEL_H */
