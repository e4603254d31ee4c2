# SPDX-License-Identifier: GPL-2.0
"""The VMM's side of a migration, and a guest that has one of everything."""

import contextlib
import ctypes
import errno
import fcntl
import os
import struct
import uuid
from enum import IntEnum

from harness.host import DEVICE
from harness.ktap import Skip, wait_for
from harness.mdev import Mdev
from pvrdma_mdev.host.mdev import MIGRATABLE_TYPE, Parent

from .abi import PAGE, Cmd, Flag, Op, State, Type
from .device import RAM, Device, gid
from .fixtures import OURS, addresses, user_pd
from .objects import Cq, DmaMr, FastMr, Gsi, Link, Mr, Pd, Qp, Srq

FEATURE = DIRTY_PAGES = 0x3b64 + 17
GET, SET = 1 << 16, 1 << 17
MIGRATION, DEVICE_STATE, DATA_SIZE = 1, 2, 9
LOG_START, LOG_STOP, LOG_REPORT = 6, 7, 8
PRECOPY_INFO = 0x3b64 + 21
OFFERS_STOP_COPY, OFFERS_P2P, OFFERS_PRE_COPY = 1, 2, 4
DIRTY_START, DIRTY_GET = 1, 4
IB_SRQ_LIMIT = 2
LINK_LOCAL = "fe80::31"

Mig = IntEnum("Mig", "ERROR STOP RUNNING STOP_COPY RESUMING RUNNING_P2P "
              "PRE_COPY PRE_COPY_P2P", start=0)


def feature(vfio, flags, layout, *values):
    return vfio.ask(FEATURE, "II" + layout, flags, *values)[2:]


def pages_of(bitmap):
    bits = int.from_bytes(bitmap, "little")
    return {RAM + page * PAGE for page in range(8 * len(bitmap))
            if bits >> page & 1}


class Migratable(Device):
    """.stream is the file of the state that is being read or written."""

    # What belongs to the VMM, and stays behind when the guest moves.
    VMM = ("mdev container fd offsets vectors unplug ram words doorbells "
           "stream").split()
    stream = None

    def state(self):
        return Mig(feature(self, GET | DEVICE_STATE, "Ii", 0, 0)[0])

    def enter(self, state):
        """As QEMU does when its VM starts, this passes through P2P."""
        if state == Mig.RUNNING != self.state():
            self.request(Mig.RUNNING_P2P)
        self.request(state)

    def request(self, state):
        fd = feature(self, SET | DEVICE_STATE, "Ii", state, 0)[1]
        if fd >= 0:
            if self.stream:
                self.stream.close()
            self.stream = open(fd, "wb" if state == Mig.RESUMING else "rb", 0)

    def data_size(self):
        return feature(self, GET | DATA_SIZE, "Q", 0)[0]

    def stop(self):
        """Stops hard, as for a migration."""
        self.data_size()
        self.enter(Mig.STOP)

    def initial_bytes(self):
        return struct.unpack("IIQQ", fcntl.ioctl(
            self.stream, PRECOPY_INFO, struct.pack("IIQQ", 24, 0, 0, 0)))[2]

    def save(self):
        """Leaves the device in STOP."""
        self.data_size()
        self.enter(Mig.STOP_COPY)
        data = self.stream.readall()
        self.enter(Mig.STOP)
        return data

    def restore(self, data):
        """Leaves the device in STOP."""
        self.enter(Mig.RESUMING)
        self.stream.write(data)
        self.enter(Mig.STOP)

    def become(self, other):
        """Takes the other's VMM, and gives it ours."""
        for name in self.VMM:
            ours = getattr(self, name)
            setattr(self, name, getattr(other, name))
            setattr(other, name, ours)

    def move_to(self, other):
        """Migrates and runs on. Memory comes last, as it may with multifd."""
        data = self.hand_over(other)
        self.enter(Mig.RUNNING)
        return data

    def hand_over(self, other):
        """As move_to(), but leaves the device in STOP."""
        data, used = self.save(), self.used_bytes()
        other.reset()
        other.ram[:used] = b"\xa5" * used
        other.restore(data)
        assert other.ram[:used] == b"\xa5" * used, "a load wrote"
        other.ram[:used] = self.ram[:used]
        self.reset()
        self.become(other)
        return data

    def used_bytes(self):
        return self.free - RAM or len(self.ram)

    def pause(self):
        """A save that is cancelled at the last moment."""
        self.save()
        self.enter(Mig.RUNNING)

    def start_log(self, length=None):
        """The device's own dirty log."""
        ranges = ctypes.create_string_buffer(
            struct.pack("QQ", RAM, length or len(self.ram)))
        try:
            feature(self, SET | LOG_START, "QIIQ", PAGE, 1, 0,
                    ctypes.addressof(ranges))
        except OSError as error:
            if error.errno == errno.ENOTTY:
                raise Skip("needs CONFIG_IOMMUFD_DRIVER") from None
            raise

    def stop_log(self):
        feature(self, SET | LOG_STOP, "")

    def logged_pages(self):
        count = len(self.ram) // PAGE
        bitmap = ctypes.create_string_buffer(count // 8)
        feature(self, GET | LOG_REPORT, "QQQQ", RAM, len(self.ram), PAGE,
                ctypes.addressof(bitmap))
        return pages_of(bitmap.raw)

    def track_dirty_pages(self):
        fcntl.ioctl(self.container, DIRTY_PAGES,
                    struct.pack("II", 8, DIRTY_START))

    def dirty_pages(self):
        """The addresses of those that VFIO reports since the last call."""
        count = len(self.ram) // PAGE
        bitmap = ctypes.create_string_buffer(count // 8)
        fcntl.ioctl(self.container, DIRTY_PAGES, struct.pack(
            "IIQQQQQ", 48, DIRTY_GET, RAM, len(self.ram), PAGE, len(bitmap),
            ctypes.addressof(bitmap)))
        return pages_of(bitmap.raw)


def new_mdev(**settings):
    addresses()
    folder = Parent(DEVICE).type_folder(MIGRATABLE_TYPE)
    if not folder.exists():
        raise Skip("this kernel has no migratable type")
    (folder / "create").write_text(name := str(uuid.uuid4()))
    mdev = Mdev.existing(name)
    mdev.configure(**dict(addresses=OURS, doorbell="trap") | settings)
    return mdev


@contextlib.contextmanager
def destination(megabytes=2, own=OURS, **settings):
    """A device that no guest has set up."""
    with new_mdev(**dict(addresses=own) | settings) as mdev, \
            Migratable(mdev, own, megabytes) as device:
        try:
            yield device
        finally:
            if device.stream:
                device.stream.close()


@contextlib.contextmanager
def source(megabytes=2, **settings):
    with destination(megabytes, **settings) as device:
        yield device.start()


@contextlib.contextmanager
def both_ends(megabytes=2, **settings):
    with source(megabytes, **settings) as device, \
            destination(megabytes, **settings) as other:
        yield device, other


def set_limit(srq, limit):
    srq.device.command(Cmd.MODIFY_SRQ, handle=srq.handle, mask=IB_SRQ_LIMIT,
                       limit=limit)


class Furnished:
    """A guest whose saved state has every type of record but a pairing."""

    def __init__(self, device):
        self.device = device
        overruns = device.mdev.stats()["cq_overrun"]
        device.bind(5, gid(LINK_LOCAL))
        self.gsi = Gsi(device)
        self.gsi.listen()
        self.kernel = Pd(device)
        self.dma, self.fast = DmaMr(self.kernel), FastMr(self.kernel)
        self.ud = Qp(self.kernel, Type.UD).connect()
        self.link = Link(self.kernel)
        self.fast.register(link := self.link.a)
        link.cq.take()
        # This send finds no receive, and its payload is in no guest memory.
        self.payload = os.urandom(20)
        device.store(page := device.allocate(PAGE), self.payload)
        link.post(Op.SEND, (page, 20, self.dma.key), wr_id=7,
                  flags=Flag.SIGNALED | Flag.INLINE)
        device.store(page, bytes(20))

        self.user = user_pd(device)
        self.mr = Mr(self.user, 3 * PAGE, 100)
        self.srq = Srq(self.user)
        for number in range(3):
            self.srq.receive(self.mr.sge(8, 16 * number),
                             self.mr.sge(8, 16 * number + 8), wr_id=number)
        set_limit(self.srq, 2)
        self.taker = Qp(self.user, shared=self.srq).init()
        self.unused = Qp(self.user, cq=self.taker.cq)
        # Its flushed receives overfill its CQ.
        self.crowded = Qp(self.user, cq=Cq(device, self.user.ctx, 2)).init()
        for number in range(4):
            self.crowded.receive(self.mr.sge(), wr_id=number)
        wait_for(lambda: device.mdev.stats()["rx_bufs"] == 7, "the receives")
        self.crowded.modify(state=State.ERR)
        wait_for(lambda: device.mdev.stats()["cq_overrun"] > overruns,
                 "the flush")
