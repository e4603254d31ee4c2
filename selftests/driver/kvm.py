# SPDX-License-Identifier: GPL-2.0
"""A KVM VM whose only work is to store to doorbell pages."""

import contextlib
import ctypes
import fcntl
import mmap
import os
import struct

from harness.ktap import Skip, equal
from pvrdma_mdev.emulator.vfio import address_of

CREATE_VM, VCPU_MMAP_SIZE, CREATE_VCPU, SET_TSS_ADDR, RUN = (
    0xae01, 0xae04, 0xae41, 0xae47, 0xae80)
SET_MEMORY, CREATE_DEVICE, SET_DEVICE_ATTR = 0x4020ae46, 0xc00caee0, 0x4018aee1
SET_REGS, GET_SREGS, SET_SREGS = 0x4090ae82, 0x8138ae83, 0x4138ae84
VFIO_DEVICE, EXIT_HLT, CR0_OFFSET = 4, 5, 224
# mov %eax, (%ebx); hlt
STORE = bytes.fromhex("8903f4")


def need_kvm():
    if not os.path.exists("/dev/kvm"):
        raise Skip("needs KVM")


class Vm(contextlib.ExitStack):
    """It learns of the VFIO group before the device is opened, as QEMU's."""

    def __init__(self, group):
        super().__init__()
        kvm = self.keep(os.open("/dev/kvm", os.O_RDWR))
        self.fd = self.keep(fcntl.ioctl(kvm, CREATE_VM))
        fcntl.ioctl(self.fd, SET_TSS_ADDR, 0x7fff0000)
        created = bytearray(struct.pack("III", VFIO_DEVICE, 0, 0))
        fcntl.ioctl(self.fd, CREATE_DEVICE, created)
        number = ctypes.c_int(group)
        fcntl.ioctl(self.keep(struct.unpack("III", created)[1]),
                    SET_DEVICE_ATTR,
                    struct.pack("IIQQ", 0, 1, 1, ctypes.addressof(number)))

        code = self.enter_context(mmap.mmap(-1, mmap.PAGESIZE))
        code.write(STORE)
        self.set_slot(0, 0, code)
        self.vcpu = self.keep(fcntl.ioctl(self.fd, CREATE_VCPU))
        self.state = self.enter_context(mmap.mmap(
            self.vcpu, fcntl.ioctl(kvm, VCPU_MMAP_SIZE)))
        self.enter_protected_mode()

    def keep(self, fd):
        self.callback(os.close, fd)
        return fd

    def enter_protected_mode(self):
        """With flat code and data segments, and no paging."""
        sregs = bytearray(312)
        fcntl.ioctl(self.vcpu, GET_SREGS, sregs)
        for index, kind in enumerate((11, 3, 3, 3, 3, 3)):
            struct.pack_into("<QIH7B", sregs, 24 * index, 0, 2**32 - 1,
                             16 if index else 8, kind, 1, 0, 1, 1, 0, 1)
        sregs[CR0_OFFSET] |= 1
        fcntl.ioctl(self.vcpu, SET_SREGS, sregs)

    def set_slot(self, slot, address, memory):
        """No memory deletes the slot."""
        fcntl.ioctl(self.fd, SET_MEMORY, struct.pack(
            "IIQQQ", slot, 0, address, len(memory or ""),
            address_of(memory) if memory else 0))

    def store(self, address, value):
        fcntl.ioctl(self.vcpu, SET_REGS,
                    struct.pack("<2Q112x2Q", value, address, 0, 2))
        fcntl.ioctl(self.vcpu, RUN)
        equal(self.state[8], EXIT_HLT, "the reason for the vCPU's exit")
