# SPDX-License-Identifier: GPL-2.0

PVRDMA_MDEV_VERSION := 0.4.0

pvrdma-dir := drivers/vfio/pvrdma_mdev

pvrdma-objs := main.o \
	$(addprefix vfio/, config.o irq.o mdev.o migration.o ops.o registers.o response.o \
		stream.o sysfs.o uar.o) \
	$(addprefix control/, caps.o command.o context.o cq.o destroy.o device.o gid.o \
		listings.o load.o load_device.o load_object.o mr.o object.o pause.o qp.o \
		qp_attr.o regs.o save.o settings.o setup.o srq.o teardown.o) \
	$(addprefix datapath/, complete.o cq.o doorbell.o event.o fastreg.o inline.o \
		lane.o notify.o opcode.o pass.o poll.o qp_state.o queue.o refusals.o \
		request.o ring.o run.o sge.o share.o source.o stop.o table.o thread.o \
		worker.o wqe.o) \
	$(addprefix backend/, address.o channel.o charge.o chore.o copy.o dead.o gids.o host.o \
		orphan.o packet.o pagecache.o pool.o port.o queue.o quirks.o) \
	$(addprefix backend/direct/, copy.o link.o post.o) \
	$(addprefix backend/gsi/, hook.o qp1.o relay.o route.o send.o) \
	$(addprefix backend/verbs/, layout.o mr.o post.o private_qp.o queues.o region.o \
		registrar.o rxe.o ud.o) \
	$(addprefix mem/, pin.o pinset.o read.o) \
	$(addprefix observe/, stats.o trace.o)

# The lab sets PVRDMA_KUNIT. The tests then run as the module loads.
pvrdma-objs += $(if $(CONFIG_PVRDMA_MDEV_KUNIT_TEST)$(PVRDMA_KUNIT), \
	$(addprefix tests/, layout_test.o limits_test.o region_test.o ring_test.o state_test.o))

CONFIG_PVRDMA_MDEV ?= m
obj-$(CONFIG_PVRDMA_MDEV) := pvrdma_mdev.o
pvrdma_mdev-y := $(addprefix $(pvrdma-dir)/, $(pvrdma-objs))

# $(call pvrdma-have,MACRO,header,text) defines HAVE_MACRO for the files of compat/.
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
	$(call pvrdma-have,VFIO_DATA_SIZE,include/linux/vfio.h,migration_get_data_size) \
	$(call pvrdma-have,VFIO_REGION_INFO_CAPS,include/linux/vfio.h,get_region_info_caps) \
	$(call pvrdma-have,KVM_WRITE_TRACK,arch/x86/include/asm/kvm_page_track.h,kvm_write_track_add_gfn)
