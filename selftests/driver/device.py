# SPDX-License-Identifier: GPL-2.0
"""The emulator's driver, with doorbells through KVM, and with events."""

from harness.ktap import SLOW, equal, wait_for
from pvrdma_mdev.emulator import device
from pvrdma_mdev.emulator.device import (RAM, UAR_PFN, Ring, gid,  # noqa: F401
                                         pages)

from . import abi
from .abi import PAGE
from .vfio import CONFIG, UAR_BAR, Vfio


class Device(device.Device, Vfio):
    patience = 20 * SLOW

    def __init__(self, mdev, address, megabytes=64, kvm=False, private=False):
        self.kvm, self.private = kvm, private
        super().__init__(mdev, address, megabytes)

    def map_uar(self):
        if not self.vm:
            return super().map_uar()
        self.doorbells = None
        self.write(CONFIG, 0x18, UAR_PFN * PAGE)
        self.uar = self.map_doorbells(0, self.region(UAR_BAR)[1])
        self.vm.set_slot(1, UAR_PFN * PAGE, self.uar)

    def ring(self, ctx, bell, handle):
        if not self.vm:
            return super().ring(ctx, bell, handle)
        self.vm.store((UAR_PFN + ctx) * PAGE + bell[0], bell[1] | handle)

    def events(self):
        """Takes those that are in the ring now."""
        return [abi.EQE.unpack(raw) for raw in iter(self.async_ring.pop, None)]

    def await_event(self, kind, info):
        """Passes over events of other types."""
        while True:
            event = abi.EQE.unpack(wait_for(self.async_ring.pop, kind.name))
            if event.type == kind:
                return equal(event.info, info, "the event's subject")
