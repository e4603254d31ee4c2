/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The differences in VFIO between the kernels that we build for.
 */
#ifndef PVRDMA_COMPAT_VFIO_H
#define PVRDMA_COMPAT_VFIO_H

#include <linux/sched/user.h>
#include <linux/vfio.h>

#ifdef HAVE_VFIO_FREE_DEVICE
#define PVRDMA_VFIO_RELEASE_OP	.release = vfio_free_device,
#else
#define PVRDMA_VFIO_RELEASE_OP
#endif

/*
 * VFIO refuses a device that lacks any of the iommufd operations. Linux 6.2 has three of them,
 * and Linux 6.6 adds a fourth.
 */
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

/*
 * Handles VFIO_DEVICE_GET_REGION_INFO. A VFIO core that has get_region_info_caps() handles the
 * ioctl itself, so this function is never called there.
 */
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
 * A migration in QEMU never converges unless the device reports the size of its state. Linux 6.1
 * has no operation for that, so the module offers no migration there.
 */
#ifdef HAVE_VFIO_DATA_SIZE
#define PVRDMA_CAN_MIGRATE	true
#define PVRDMA_VFIO_SIZE_OP	.migration_get_data_size = pvrdma_migration_size,
#else
#define PVRDMA_CAN_MIGRATE	false
#define PVRDMA_VFIO_SIZE_OP
#endif

/* Pre-copy came with that operation. These let the unused code compile without it. */
#ifndef VFIO_MIGRATION_PRE_COPY
#define VFIO_MIGRATION_PRE_COPY		0
#define VFIO_MIG_GET_PRECOPY_INFO	0
struct vfio_precopy_info {
	u32 argsz, flags;
	u64 initial_bytes, dirty_bytes;
};
#endif

static inline bool pvrdma_vfio_uses_iommufd(const struct vfio_device *vdev)
{
#if defined(HAVE_VFIO_IOMMUFD_BIND) && IS_ENABLED(CONFIG_IOMMUFD)
	return vdev->iommufd_access;
#else
	return false;
#endif
}

/*
 * Returns the number of pages that count against RLIMIT_MEMLOCK. VFIO's type1 backend counts
 * them by process, and iommufd by user.
 */
static inline unsigned long pvrdma_vfio_locked(struct vfio_device *vdev, struct mm_struct *mm,
					       struct user_struct *user)
{
#if IS_ENABLED(CONFIG_IOMMUFD)
	if (pvrdma_vfio_uses_iommufd(vdev))
		return atomic_long_read(&user->locked_vm);
#endif
	return READ_ONCE(mm->locked_vm);
}

#endif /* PVRDMA_COMPAT_VFIO_H */
