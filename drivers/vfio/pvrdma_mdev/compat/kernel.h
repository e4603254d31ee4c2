/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Every difference between the kernels and configurations that we build for.
 * Kbuild sets the HAVE_* macros from the kernel's headers, so that a backport
 * counts like a release.
 */
#ifndef PVRDMA_COMPAT_H
#define PVRDMA_COMPAT_H

#include <linux/cgroup_rdma.h>
#include <linux/eventfd.h>
#include <linux/interrupt.h>
#include <linux/mm.h>
#include <linux/sched/clock.h>
#include <linux/vfio.h>
#include <rdma/ib_verbs.h>

#ifdef HAVE_LINUX_HEX
#include <linux/hex.h>
#endif

#ifdef HAVE_LINUX_UNALIGNED
#include <linux/unaligned.h>
#else
#include <asm/unaligned.h>
#endif

/* Nanoseconds, cheaply. In User-Mode Linux local_clock() moves only once a jiffy. */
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

/*
 * Before Linux 6.4 Soft-RoCE calls a CQ's handler from a tasklet, and frees the
 * CQ without waiting for it. No header shows that, so this goes by version.
 */
#ifdef HAVE_RXE_CQ_TASKLET
static inline void pvrdma_marker_run(struct tasklet_struct *marker)
{
}

static inline void pvrdma_marker_queue(void *markers)
{
	struct tasklet_struct __percpu *all = (void __percpu __force *)markers;
	struct tasklet_struct *marker = this_cpu_ptr(all);

	tasklet_setup(marker, pvrdma_marker_run);
	tasklet_schedule(marker);
}

/* Waits for the handler of a CQ that has no QP left. Each CPU runs its tasklets in order. */
static inline void pvrdma_cq_quiesce(struct ib_cq *cq)
{
	static DEFINE_PER_CPU(struct tasklet_struct, markers);
	static DEFINE_MUTEX(markers_lock);
	int cpu, round;

	if (cq->device->ops.driver_id != RDMA_DRIVER_RXE)
		return;
	mutex_lock(&markers_lock);
	/* A tasklet that finds itself running elsewhere goes to the back of the queue. */
	for (round = 0; round < 2; round++) {
		on_each_cpu(pvrdma_marker_queue, (void __force *)&markers, true);
		for_each_possible_cpu(cpu)
			tasklet_kill(per_cpu_ptr(&markers, cpu));
	}
	mutex_unlock(&markers_lock);
}
#else
static inline void pvrdma_cq_quiesce(struct ib_cq *cq)
{
}
#endif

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

/* Threads that belong to a user process, and whose owner learns when they are killed. */
#if defined(CONFIG_VHOST_TASK) && defined(HAVE_VHOST_TASK)
#include <linux/sched/vhost_task.h>
#define PVRDMA_USER_THREADS
#endif

/* VFIO */

#ifdef HAVE_VFIO_FREE_DEVICE
#define PVRDMA_VFIO_RELEASE_OP	.release = vfio_free_device,
#else
#define PVRDMA_VFIO_RELEASE_OP
#endif

/* VFIO refuses a device that lacks any it knows. Linux 6.2 has three, and 6.6 a fourth. */
#ifdef HAVE_VFIO_IOMMUFD_DETACH
#define PVRDMA_VFIO_DETACH_OP	.detach_ioas = vfio_iommufd_emulated_detach_ioas,
#else
#define PVRDMA_VFIO_DETACH_OP
#endif

#ifdef HAVE_VFIO_IOMMUFD_BIND
#define PVRDMA_VFIO_IOMMUFD_OPS						\
	.bind_iommufd	= vfio_iommufd_emulated_bind,			\
	.unbind_iommufd	= vfio_iommufd_emulated_unbind,			\
	.attach_ioas	= vfio_iommufd_emulated_attach_ioas,		\
	PVRDMA_VFIO_DETACH_OP
#else
#define PVRDMA_VFIO_IOMMUFD_OPS
#endif

#ifdef HAVE_VFIO_REGION_INFO_CAPS
#define PVRDMA_VFIO_REGION_OP	.get_region_info_caps = pvrdma_vfio_region_info,
#else
#define PVRDMA_VFIO_REGION_OP
#endif

/* A core that has get_region_info_caps() does this itself, and never asks us. */
static inline int pvrdma_region_info_ioctl(struct vfio_device *vdev, void __user *arg,
					   int (*describe)(struct vfio_device *vdev,
							   struct vfio_region_info *info,
							   struct vfio_info_cap *caps))
{
	struct vfio_info_cap caps = {};
	struct vfio_region_info info;
	int err;

	if (copy_from_user(&info, arg, sizeof(info)))
		return -EFAULT;
	err = info.argsz < sizeof(info) ? -EINVAL : describe(vdev, &info, &caps);
	info.cap_offset = 0;
	if (!err && caps.size) {
		info.flags |= VFIO_REGION_INFO_FLAG_CAPS;
		if (info.argsz < sizeof(info) + caps.size) {
			info.argsz = sizeof(info) + caps.size;
		} else {
			vfio_info_cap_shift(&caps, sizeof(info));
			info.cap_offset = sizeof(info);
			if (copy_to_user(arg + sizeof(info), caps.buf, caps.size))
				err = -EFAULT;
		}
	}
	kfree(caps.buf);
	return err ?: copy_to_user(arg, &info, sizeof(info)) ? -EFAULT : 0;
}

/*
 * KVM write tracking, which only x86 has. PVRDMA_DEFINE_TRACKER() makes a
 * notifier from write(node, gpa, data, bytes) and removed(node, gfn, npages).
 */

#define pvrdma_kvm_t typeof(*((struct vfio_device *)NULL)->kvm)

#if !defined(CONFIG_KVM_EXTERNAL_WRITE_TRACKING)

#ifdef CONFIG_X86
#include <asm/kvm_page_track.h>
#else
struct kvm_page_track_notifier_node {};
#endif

#define PVRDMA_DEFINE_TRACKER(name, write, removed)				\
	static const void *name##_unused[] __maybe_unused = { write, removed };	\
	static const struct kvm_page_track_notifier_node name

static inline pvrdma_kvm_t *pvrdma_kvm_attach(struct vfio_device *vdev,
					      struct kvm_page_track_notifier_node *node)
{
	return NULL;
}

static inline void pvrdma_kvm_detach(pvrdma_kvm_t *kvm, struct kvm_page_track_notifier_node *node)
{
}

static inline int pvrdma_kvm_track(pvrdma_kvm_t *kvm, u64 gfn, bool on)
{
	return -EOPNOTSUPP;
}

#elif defined(HAVE_KVM_WRITE_TRACK)

#include <linux/kvm_host.h>

#define PVRDMA_DEFINE_TRACKER(name, write, removed)				\
static void name##_write(gpa_t gpa, const u8 *data, int bytes,			\
			 struct kvm_page_track_notifier_node *node)		\
{										\
	write(node, gpa, data, bytes);						\
}										\
static void name##_removed(gfn_t gfn, unsigned long npages,			\
			   struct kvm_page_track_notifier_node *node)		\
{										\
	removed(node, gfn, npages);						\
}										\
static const struct kvm_page_track_notifier_node name = {			\
	.track_write = name##_write, .track_remove_region = name##_removed,	\
}

static inline pvrdma_kvm_t *pvrdma_kvm_attach(struct vfio_device *vdev,
					      struct kvm_page_track_notifier_node *node)
{
	int idx, err;

	if (!vdev->kvm)
		return NULL;
	/* The first registration walks the memory slots, and lockdep wants this for that. */
	idx = srcu_read_lock(&vdev->kvm->srcu);
	err = kvm_page_track_register_notifier(vdev->kvm, node);
	srcu_read_unlock(&vdev->kvm->srcu, idx);
	return err ? NULL : vdev->kvm;
}

static inline void pvrdma_kvm_detach(pvrdma_kvm_t *kvm, struct kvm_page_track_notifier_node *node)
{
	kvm_page_track_unregister_notifier(kvm, node);
}

static inline int pvrdma_kvm_track(pvrdma_kvm_t *kvm, u64 gfn, bool on)
{
	return on ? kvm_write_track_add_gfn(kvm, gfn) : kvm_write_track_remove_gfn(kvm, gfn);
}

#else /* before Linux 6.6 */

#include <linux/kvm_host.h>

#define PVRDMA_DEFINE_TRACKER(name, write, removed)				\
static void name##_write(struct kvm_vcpu *vcpu, gpa_t gpa, const u8 *data,	\
			 int bytes, struct kvm_page_track_notifier_node *node)	\
{										\
	write(node, gpa, data, bytes);						\
}										\
static void name##_removed(struct kvm *kvm, struct kvm_memory_slot *slot,	\
			   struct kvm_page_track_notifier_node *node)		\
{										\
	if (!slot->as_id)							\
		removed(node, slot->base_gfn, slot->npages);			\
}										\
static const struct kvm_page_track_notifier_node name = {			\
	.track_write = name##_write, .track_flush_slot = name##_removed,	\
}

static inline struct kvm *pvrdma_kvm_attach(struct vfio_device *vdev,
					    struct kvm_page_track_notifier_node *node)
{
	if (!vdev->kvm || vdev->kvm->mm != current->mm || !kvm_get_kvm_safe(vdev->kvm))
		return NULL;
	kvm_page_track_register_notifier(vdev->kvm, node);
	return vdev->kvm;
}

static inline void pvrdma_kvm_detach(struct kvm *kvm, struct kvm_page_track_notifier_node *node)
{
	kvm_page_track_unregister_notifier(kvm, node);
	kvm_put_kvm(kvm);
}

static inline int pvrdma_kvm_track(struct kvm *kvm, u64 gfn, bool on)
{
	int idx = srcu_read_lock(&kvm->srcu);
	struct kvm_memory_slot *slot = gfn_to_memslot(kvm, gfn);
	bool usable = slot && !(slot->flags & KVM_MEMSLOT_INVALID);

	write_lock(&kvm->mmu_lock);
	if (usable && on)
		kvm_slot_page_track_add_page(kvm, slot, gfn, KVM_PAGE_TRACK_WRITE);
	else if (usable)
		kvm_slot_page_track_remove_page(kvm, slot, gfn, KVM_PAGE_TRACK_WRITE);
	write_unlock(&kvm->mmu_lock);
	srcu_read_unlock(&kvm->srcu, idx);
	return usable ? 0 : -EINVAL;
}

#endif

#endif /* PVRDMA_COMPAT_H */
