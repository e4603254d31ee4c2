# SPDX-License-Identifier: GPL-2.0
"""The emulator's VMM, with a KVM VM and a choice of VFIO's back end."""

import contextlib
import os

from harness.ktap import Skip
from pvrdma_mdev.emulator import vfio
from pvrdma_mdev.emulator.vfio import *  # noqa: F401,F403

from .kvm import Vm


class Vfio(vfio.Vfio):
    """With kvm it also has a VM, so that the module can track stores."""

    back_end = os.environ.get("PVRDMA_CONTAINER", vfio.Vfio.back_end)
    kvm = False

    def __init__(self, mdev, kvm=False):
        self.kvm |= kvm
        super().__init__(mdev)

    def before_open(self, group):
        self.vm = self.enter_context(Vm(group)) if self.kvm else None


@contextlib.contextmanager
def on_iommufd():
    """Devices that are opened in the block use VFIO's other back end."""
    if not os.path.exists("/dev/iommu"):
        raise Skip("needs iommufd")
    old, Vfio.back_end = Vfio.back_end, "/dev/iommu"
    try:
        yield
    finally:
        Vfio.back_end = old
