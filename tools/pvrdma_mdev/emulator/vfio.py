# SPDX-License-Identifier: GPL-2.0
"""The VMM's side: a VFIO container with one mdev in it."""

import contextlib
import ctypes
import fcntl
import mmap
import os
import select
import struct
from typing import Callable

from ..host.mdev import Mdev

(SET_IOMMU, SET_CONTAINER, GET_DEVICE_FD, GET_INFO, GET_REGION_INFO,
 GET_IRQ_INFO, SET_IRQS, RESET, MAP_DMA, UNMAP_DMA) = (
    0x3b64 + number for number in (2, 4, 6, 7, 8, 9, 10, 11, 13, 14))
TYPE1_V2 = 3
READ, WRITE, MMAP = 1, 2, 4
MSIX_BAR, REGS_BAR, UAR_BAR, CONFIG = 0, 1, 2, 7
MSIX_IRQ, REQUEST_IRQ = 2, 4
TRIGGER, DATA_NONE, DATA_EVENTFD = 0x20, 1, 4


def address_of(memory: mmap.mmap) -> int:
    return ctypes.addressof(ctypes.c_char.from_buffer(memory))


def take_signal(fd: int, seconds: float) -> bool:
    """Whether an eventfd is signalled within that time."""
    return bool(select.select([fd], [], [], seconds)[0] and os.read(fd, 8))


class Vfio(contextlib.ExitStack):
    """An open mdev. Closing this closes every file and mapping of it."""

    # iommufd, the other back end, takes the same ioctls on /dev/iommu.
    back_end = "/dev/vfio/vfio"
    # Private memory, like QEMU's by default, can have huge pages.
    private = False

    def __init__(self, mdev: Mdev) -> None:
        super().__init__()
        self.mdev = mdev
        self.container = self.keep(os.open(self.back_end, os.O_RDWR))
        try:
            group = self.keep(os.open(mdev.vfio_node(), os.O_RDWR))
            fcntl.ioctl(group, SET_CONTAINER, struct.pack("i", self.container))
            fcntl.ioctl(self.container, SET_IOMMU, TYPE1_V2)
            self.before_open(group)
            self.fd = self.keep(fcntl.ioctl(
                group, GET_DEVICE_FD, bytearray(mdev.uuid.encode() + b"\0"),
                True))
            self.offsets = [self.region(index)[2] for index in range(8)]
            self.vectors = self.listen(MSIX_IRQ, 3)
            self.unplug, = self.listen(REQUEST_IRQ, 1)
        except OSError:
            self.close()
            raise

    def before_open(self, group: int) -> None:
        """A VMM with a KVM VM tells that VM of the group here."""

    def keep(self, fd: int) -> int:
        self.callback(os.close, fd)
        return fd

    def ask(self, request: int, layout: str, *values: int) -> tuple[int, ...]:
        """An ioctl whose argument begins with its own size."""
        data = bytearray(struct.pack(layout, struct.calcsize(layout), *values))
        fcntl.ioctl(self.container if request in (MAP_DMA, UNMAP_DMA)
                    else self.fd, request, data)
        return struct.unpack(layout, data)

    def region(self, index: int) -> tuple[int, int, int]:
        """Its flags, size and offset."""
        info = self.ask(GET_REGION_INFO, "IIIIQQ", 0, index, 0, 0, 0)
        return info[1], info[4], info[5]

    def listen(self, index: int, count: int) -> list[int]:
        # The stubs of Debian 12's mypy lack this function.
        eventfd: Callable[[int], int] = getattr(os, "eventfd")
        fds = [self.keep(eventfd(0)) for _ in range(count)]
        self.ask(SET_IRQS, f"5I{count}i", TRIGGER | DATA_EVENTFD, index, 0,
                 count, *fds)
        return fds

    def map(self, iova: int, memory: mmap.mmap,
            flags: int = READ | WRITE) -> None:
        self.ask(MAP_DMA, "IIQQQ", flags, address_of(memory), iova,
                 len(memory))

    def add_memory(self, iova: int, size: int,
                   flags: int = READ | WRITE) -> mmap.mmap:
        memory = self.enter_context(mmap.mmap(
            -1, size, mmap.MAP_PRIVATE if self.private else mmap.MAP_SHARED))
        self.map(iova, memory, flags)
        return memory

    def unmap(self, iova: int, size: int) -> None:
        self.ask(UNMAP_DMA, "IIQQ", 0, iova, size)

    def map_doorbells(self, offset: int, size: int) -> mmap.mmap:
        return self.enter_context(mmap.mmap(
            self.fd, size, offset=self.offsets[UAR_BAR] + offset))

    def read(self, region: int, offset: int, size: int = 4) -> int:
        return int.from_bytes(
            os.pread(self.fd, size, self.offsets[region] + offset), "little")

    def write(self, region: int, offset: int, value: int,
              size: int = 4) -> None:
        os.pwrite(self.fd, value.to_bytes(size, "little"),
                  self.offsets[region] + offset)

    def reset(self) -> None:
        fcntl.ioctl(self.fd, RESET)
