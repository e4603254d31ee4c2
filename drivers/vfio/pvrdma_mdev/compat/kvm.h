/* SPDX-License-Identifier: GPL-2.0 */
/*
 * KVM write tracking, which only x86 has. PVRDMA_DEFINE_TRACKER() makes a
 * notifier from write(node, gpa, data, bytes) and removed(node, gfn, npages).
 */
#ifndef PVRDMA_COMPAT_KVM_H
#define PVRDMA_COMPAT_KVM_H

#include <linux/vfio.h>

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
	/* The first registration walks the memory slots, for which lockdep requires SRCU. */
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

#endif /* PVRDMA_COMPAT_KVM_H */
