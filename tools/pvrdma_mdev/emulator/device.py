# SPDX-License-Identifier: GPL-2.0
"""The driver's core: guest memory, set-up, commands and event rings."""

from __future__ import annotations

import errno
import os
import struct
from ipaddress import ip_address
from typing import Sequence

from ..base.links import Address
from ..host.mdev import Mdev
from . import abi
from .abi import PAGE, Cmd, Ctl, Record, Reg
from .expect import require
from .vfio import MMAP, REGS_BAR, UAR_BAR, Vfio, take_signal

RAM = 0x10000000
UAR_PFN = 0xfe000


def gid(address: Address | str) -> bytes:
    packed = ip_address(address).packed
    return packed if len(packed) == 16 else bytes(10) + b"\xff\xff" + packed


def pages(size: int) -> int:
    return -(-size // PAGE)


class Ring:
    """Either end of a ring whose first page is at base."""

    def __init__(self, device: "Device", base: int, state: int,
                 first_page: int, size: int, stride: int) -> None:
        self.device = device
        self.tail_at = base + state
        self.head_at = base + state + 4
        self.entries = base + first_page * PAGE
        self.size = size
        self.stride = stride
        self.index = 0

    def slot(self) -> int:
        return self.entries + self.index % self.size * self.stride

    def advance(self, where: int) -> None:
        self.index = (self.index + 1) % (2 * self.size)
        self.device.set_word(where, self.index)

    def push(self, entry: bytes) -> None:
        self.device.store(self.slot(), entry[:self.stride])
        self.advance(self.tail_at)

    def pop(self) -> bytes | None:
        if self.device.word(self.tail_at) == self.index:
            return None
        entry = self.device.load(self.slot(), self.stride)
        self.advance(self.head_at)
        return entry


class Device(Vfio):
    """Keyword arguments replace fields of what a correct driver would send."""

    # How many seconds the device may take for a response or a completion.
    patience: float = 20

    def __init__(self, mdev: Mdev, address: Address | str,
                 megabytes: int = 64) -> None:
        self.gid = gid(address)
        super().__init__(mdev)
        try:
            self.add_ram(megabytes)
            self.map_uar()
        except BaseException:
            # An mdev cannot be removed while it is open.
            self.close()
            raise

    def add_ram(self, megabytes: int) -> None:
        self.ram = self.add_memory(RAM, megabytes << 20)
        self.words = self.enter_context(memoryview(self.ram).cast("I"))
        self.free = RAM

    def map_uar(self) -> None:
        """Maps the pages of user contexts, if the doorbell mode allows it."""
        flags, size, _ = self.region(UAR_BAR)
        self.doorbells = (self.map_doorbells(PAGE, size - PAGE)
                          if flags & MMAP else None)

    def load(self, address: int, size: int) -> bytes:
        return self.ram[address - RAM:address - RAM + size]

    def store(self, address: int, data: bytes) -> None:
        self.ram[address - RAM:address - RAM + len(data)] = data

    def word(self, address: int) -> int:
        return self.words[(address - RAM) // 4]

    def set_word(self, address: int, value: int) -> None:
        self.words[(address - RAM) // 4] = value

    def allocate(self, size: int) -> int:
        address = self.free
        self.free += pages(size) * PAGE
        require(self.free <= RAM + len(self.ram), "out of guest memory")
        self.store(address, bytes(self.free - address))
        return address

    def directory(self, addresses: Sequence[int]) -> int:
        """A page directory. Its tables follow it in memory."""
        tables = pages(8 * len(addresses))
        pdir = self.allocate((1 + tables) * PAGE)
        self.store(pdir, struct.pack(
            f"<{tables}Q", *range(pdir + PAGE, self.free, PAGE)))
        self.store(pdir + PAGE, struct.pack(f"<{len(addresses)}Q", *addresses))
        return pdir

    def describe(self, address: int, count: int) -> int:
        return self.directory(range(address, address + count * PAGE, PAGE))

    def register(self, register: int, value: int) -> None:
        """Writes a register, and raises what ERR then holds."""
        self.write(REGS_BAR, register, value)
        if error := self.read(REGS_BAR, Reg.ERR):
            raise OSError(error, os.strerror(error))

    def share(self, **fields: int) -> None:
        self.dsr, self.cmd_slot, self.resp_slot = (
            self.allocate(PAGE) for _ in range(3))
        rings = [self.allocate(4 * PAGE) for _ in range(2)]
        self.async_ring = Ring(self, rings[0], 8, 1, 512, 8)
        self.notify_ring = Ring(self, rings[1], 8, 1, 1024, 4)
        self.store(self.dsr, abi.DSR.pack(**dict(
            version=abi.VERSION, cmd_slot=self.cmd_slot, uar_pfn=UAR_PFN,
            resp_slot=self.resp_slot, async_pages=4, notify_pages=4,
            async_pdir=self.describe(rings[0], 4),
            notify_pdir=self.describe(rings[1], 4)) | fields))
        self.write(REGS_BAR, Reg.DSRLOW, self.dsr)
        self.register(Reg.DSRHIGH, 0)
        self.caps = abi.CAPS.unpack(self.ram, self.dsr - RAM + abi.DSR.size)

    def start(self) -> "Device":
        """Probes as the guest does, and binds our address to index 0."""
        self.reset()
        self.free = RAM
        self.contexts = 0
        self.share()
        self.register(Reg.CTL, Ctl.ACTIVATE)
        self.bind(0, self.gid)
        return self

    def submit(self, code: int, body: bytes) -> bytes:
        """Sends a command, and returns the whole response."""
        take_signal(self.vectors[0], 0)
        self.store(self.cmd_slot, (abi.HEADER.pack(code=code) + body).ljust(
            abi.REQUEST_SIZE, b"\0"))
        self.register(Reg.REQUEST, 0)
        if code not in abi.AWAITED:
            return bytes(abi.RESPONSE_SIZE)
        if not take_signal(self.vectors[0], self.patience):
            raise OSError(errno.ETIMEDOUT, "no response")
        response = self.load(self.resp_slot, abi.RESPONSE_SIZE)
        header = abi.HEADER.unpack(response)
        if header.err or header.code != abi.ACK + code:
            raise OSError(header.err, os.strerror(header.err))
        return response

    def command(self, code: Cmd, /, **fields: object) -> Record:
        response = self.submit(code, abi.REQUESTS[code].pack(**fields))
        return abi.RESPONSES[code].unpack(response, abi.HEADER.size)

    def bind(self, index: int, address: bytes, gid_type: int = 2) -> None:
        self.command(Cmd.CREATE_BIND, index=index, gid=address,
                     gid_type=gid_type)

    def new_context(self) -> int:
        self.contexts += 1
        return int(self.command(Cmd.CREATE_UC,
                                pfn=UAR_PFN + self.contexts).handle)

    def ring(self, ctx: int, bell: tuple[int, int], handle: int) -> None:
        offset, value = ctx * PAGE + bell[0], bell[1] | handle
        if ctx and self.doorbells:
            with memoryview(self.doorbells).cast("I") as words:
                words[(offset - PAGE) // 4] = value
        else:
            self.write(UAR_BAR, offset, value)
