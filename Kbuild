# SPDX-License-Identifier: GPL-2.0

PVRDMA_MDEV_VERSION := 0.2.0

pvrdma-dir := drivers/vfio/pvrdma_mdev

pvrdma-objs := main.o \
	$(addprefix vfio/, config.o irq.o mdev.o ops.o sysfs.o uar.o) \
	$(addprefix control/, caps.o command.o context.o device.o gid.o listings.o \
		mr.o object.o qp.o qp_attr.o regs.o settings.o srq.o) \
	$(addprefix datapath/, complete.o cq.o doorbell.o event.o fastreg.o gsi.o \
		inline.o notify.o pass.o poll.o qp_state.o queue.o recv.o refusals.o \
		ring.o send.o sge.o thread.o worker.o wqe.o) \
	$(addprefix backend/, address.o copy.o pagecache.o port.o) \
	$(addprefix backend/gsi/, hook.o relay.o) \
	$(addprefix backend/verbs/, complete.o queues.o region.o registrar.o) \
	$(addprefix mem/, pin.o pinset.o) \
	$(addprefix observe/, stats.o trace.o)

# The lab sets this. The tests then run as the module loads.
pvrdma-objs += $(if $(PVRDMA_KUNIT),$(addprefix tests/, limits_test.o ring_test.o))

obj-m := pvrdma_mdev.o
pvrdma_mdev-y := $(addprefix $(pvrdma-dir)/, $(pvrdma-objs))

# $(call pvrdma-have,MACRO,header,text) defines HAVE_MACRO for compat.h.
pvrdma-have = $(if $(shell grep -ls '$(3)' $(srctree)/$(2)),-DHAVE_$(1))

ccflags-y := -I$(src)/$(pvrdma-dir) -I$(src)/include \
	-DPVRDMA_MDEV_VERSION='"$(PVRDMA_MDEV_VERSION)"' \
	$(if $(filter 6.1 6.2 6.3,$(VERSION).$(PATCHLEVEL)),-DHAVE_RXE_CQ_TASKLET) \
	$(call pvrdma-have,EVENTFD_SIGNAL_COUNT,include/linux/eventfd.h,eventfd_signal.struct.*__u64 n) \
	$(call pvrdma-have,LINUX_HEX,include/linux/hex.h,hex2bin) \
	$(call pvrdma-have,LINUX_UNALIGNED,include/linux/unaligned.h,get_unaligned) \
	$(call pvrdma-have,VM_FLAGS_SET,include/linux/mm.h,void vm_flags_set) \
	$(call pvrdma-have,VFIO_FREE_DEVICE,include/linux/vfio.h,void vfio_free_device) \
	$(call pvrdma-have,VHOST_TASK,include/linux/sched/vhost_task.h,handle_kill) \
	$(call pvrdma-have,VFIO_IOMMUFD_BIND,include/linux/vfio.h,vfio_iommufd_emulated_bind) \
	$(call pvrdma-have,VFIO_IOMMUFD_DETACH,include/linux/vfio.h,vfio_iommufd_emulated_detach_ioas) \
	$(call pvrdma-have,VFIO_REGION_INFO_CAPS,include/linux/vfio.h,get_region_info_caps) \
	$(call pvrdma-have,KVM_WRITE_TRACK,arch/x86/include/asm/kvm_page_track.h,kvm_write_track_add_gfn)
