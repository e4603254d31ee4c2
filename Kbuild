# SPDX-License-Identifier: GPL-2.0
#
# Builds the driver outside a kernel tree. No Kconfig is read here, so the options of
# drivers/vfio/pvrdma_mdev/Kconfig are make variables: CONFIG_PVRDMA_MDEV_TEST_HOOKS=y, say.

pvrdma-dir := drivers/vfio/pvrdma_mdev
CONFIG_PVRDMA_MDEV ?= m

include $(src)/$(pvrdma-dir)/Kbuild

pvrdma_mdev-y := $(addprefix $(pvrdma-dir)/, $(pvrdma_mdev-y))
ccflags-y += -I$(src)/$(pvrdma-dir) -I$(src)/include
ccflags-y += $(if $(CONFIG_PVRDMA_MDEV_TEST_HOOKS),-DCONFIG_PVRDMA_MDEV_TEST_HOOKS=1)
