# SPDX-License-Identifier: GPL-2.0
"""The driver's core: guest memory, set-up, commands and event rings."""

import errno
import os
import struct
from ipaddress import ip_address

from harness.ktap import SLOW, equal, wait_for

from . import abi
from .abi import PAGE, Cmd, Ctl, Reg
from .vfio import CONFIG, MMAP, REGS_BAR, UAR_BAR, Vfio, take_signal

RAM = 0x10000000
UAR_PFN = 0xfe000


def gid(address):
    packed = ip_address(address).packed
    return packed if len(packed) == 16 else bytes(10) + b"\xff\xff" + packed


def pages(size):
    return -(-size // PAGE)


class Ring:
    """Either end of a ring whose first page is at base."""

    def __init__(self, device, base, state, first_page, size, stride):
        self.device = device
        self.tail_at = base + state
        self.head_at = base + state + 4
        self.entries = base + first_page * PAGE
        self.size = size
        self.stride = stride
        self.index = 0

    def slot(self):
        return self.entries + self.index % self.size * self.stride

    def advance(self, where):
        self.index = (self.index + 1) % (2 * self.size)
        self.device.set_word(where, self.index)

    def push(self, entry):
        self.device.store(self.slot(), entry[:self.stride])
        self.advance(self.tail_at)

    def pop(self):
        if self.device.word(self.tail_at) == self.index:
            return None
        entry = self.device.load(self.slot(), self.stride)
        self.advance(self.head_at)
        return entry


class Device(Vfio):
    """Keyword arguments replace fields of what a correct driver would send."""

    patience = 20 * SLOW

    def __init__(self, mdev, address, megabytes=64, kvm=False,
                 private=False):
        self.gid = gid(address)
        self.private = private
        super().__init__(mdev, kvm)
        try:
            self.map_regions(megabytes, kvm)
        except BaseException:
            # An mdev cannot be removed while it is open.
            self.close()
            raise

    def map_regions(self, megabytes, kvm):
        self.ram = self.add_memory(RAM, megabytes << 20)
        self.words = self.enter_context(memoryview(self.ram).cast("I"))
        self.free = RAM
        self.doorbells = None
        flags, size, _ = self.region(UAR_BAR)
        if kvm:
            self.write(CONFIG, 0x18, UAR_PFN * PAGE)
            self.uar = self.map_doorbells(0, size)
            self.vm.set_slot(1, UAR_PFN * PAGE, self.uar)
        elif flags & MMAP:
            self.doorbells = self.map_doorbells(PAGE, size - PAGE)

    def load(self, address, size):
        return self.ram[address - RAM:address - RAM + size]

    def store(self, address, data):
        self.ram[address - RAM:address - RAM + len(data)] = data

    def word(self, address):
        return self.words[(address - RAM) // 4]

    def set_word(self, address, value):
        self.words[(address - RAM) // 4] = value

    def allocate(self, size):
        address = self.free
        self.free += pages(size) * PAGE
        assert self.free <= RAM + len(self.ram), "out of guest memory"
        self.store(address, bytes(self.free - address))
        return address

    def directory(self, addresses):
        """A page directory. Its tables follow it in memory."""
        tables = pages(8 * len(addresses))
        pdir = self.allocate((1 + tables) * PAGE)
        self.store(pdir, struct.pack(
            f"<{tables}Q", *range(pdir + PAGE, self.free, PAGE)))
        self.store(pdir + PAGE, struct.pack(f"<{len(addresses)}Q", *addresses))
        return pdir

    def describe(self, address, count):
        return self.directory(range(address, address + count * PAGE, PAGE))

    def register(self, register, value):
        """Writes a register, and raises what ERR then holds."""
        self.write(REGS_BAR, register, value)
        if error := self.read(REGS_BAR, Reg.ERR):
            raise OSError(error, os.strerror(error))

    def share(self, **fields):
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

    def start(self):
        """Probes as the guest does, and binds our address to index 0."""
        self.reset()
        self.free = RAM
        self.contexts = 0
        self.share()
        self.register(Reg.CTL, Ctl.ACTIVATE)
        self.bind(0, self.gid)
        return self

    def submit(self, code, body):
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

    def command(self, code, /, **fields):
        response = self.submit(code, abi.REQUESTS[code].pack(**fields))
        return abi.RESPONSES[code].unpack(response, abi.HEADER.size)

    def bind(self, index, address, gid_type=2):
        self.command(Cmd.CREATE_BIND, index=index, gid=address,
                     gid_type=gid_type)

    def new_context(self):
        self.contexts += 1
        return self.command(Cmd.CREATE_UC, pfn=UAR_PFN + self.contexts).handle

    def ring(self, ctx, bell, handle):
        offset, value = ctx * PAGE + bell[0], bell[1] | handle
        if self.vm:
            self.vm.store(UAR_PFN * PAGE + offset, value)
        elif ctx and self.doorbells:
            with memoryview(self.doorbells).cast("I") as words:
                words[(offset - PAGE) // 4] = value
        else:
            self.write(UAR_BAR, offset, value)

    def events(self):
        """Takes those that are in the ring now."""
        return [abi.EQE.unpack(raw) for raw in iter(self.async_ring.pop, None)]

    def await_event(self, kind, info):
        """Passes over events of other types."""
        while True:
            event = abi.EQE.unpack(wait_for(self.async_ring.pop, kind.name))
            if event.type == kind:
                return equal(event.info, info, "the event's subject")
