# SPDX-License-Identifier: GPL-2.0
"""Whether one slow thing holds up the rest, and what pinning costs.

But for the pin limit, selftests/driver plays the guest here. It makes the
system calls that QEMU would, and times each.
"""

import contextlib
import os
import time
from typing import Iterator

from driver import abi
from driver.abi import PAGE, Cmd, Reg
from driver.device import Device, gid
from driver.fixtures import OURS, THEIRS, addresses, new_device
from driver.objects import Gsi, Link, Pd, cm_message
from driver.vfio import REGS_BAR, take_signal
from harness import memory, storage, traffic
from harness.host import address, host
from harness.ktap import equal
from harness.mdev import Mdev

from .contenders import Contenders
from .sections import Rows

BACK_ENDS = {"type1": "/dev/vfio/vfio", "iommufd": "/dev/iommu"}


class Timed(Device):
    """.longest is the time of the slowest write to a BAR."""

    longest = 0.0

    def write(self, *arguments: int) -> None:
        start = time.perf_counter()
        super().write(*arguments)
        self.longest = max(self.longest, time.perf_counter() - start)


@contextlib.contextmanager
def large_region(megabytes: int, back_end: str = "type1"
                 ) -> Iterator[tuple[Timed, dict[str, int]]]:
    """A device, and the fields of a command that registers so much."""
    addresses()
    kind = type("Chosen", (Timed,), {"back_end": BACK_ENDS[back_end]})
    with Mdev(addresses=OURS, doorbell="trap") as mdev, \
            kind(mdev, OURS, megabytes + 8, private=True) as device:
        size = megabytes << 20
        pd = Pd(device.start(), device.new_context())
        yield device, dict(
            length=size, npages=size // PAGE, pd=pd.handle,
            access=abi.ALL_ACCESS,
            pdir=device.describe(device.allocate(size), size // PAGE))


def beside_a_gigabyte() -> Rows:
    with large_region(1024) as (device, fields):
        link = Link(Pd(device))
        resting = device.mdev.stats()["pinned_pages"]

        def work() -> None:
            link.check()
            device.write(REGS_BAR, Reg.IMR, 0)

        take_signal(device.vectors[0], 0)
        device.longest = 0
        device.store(device.cmd_slot, abi.HEADER.pack(code=Cmd.CREATE_MR) +
                     abi.REQUESTS[Cmd.CREATE_MR].pack(**fields))
        device.register(Reg.REQUEST, 0)
        while not take_signal(device.vectors[0], 0):
            work()
        response = device.load(device.resp_slot, abi.RESPONSE_SIZE)
        equal(abi.HEADER.unpack(response).code, abi.ACK + Cmd.CREATE_MR)
        yield ("longest write while 1 GiB registers", "ms", "auto",
               1000 * device.longest)

        device.longest = 0
        device.command(Cmd.DESTROY_MR, handle=abi.RESPONSES[
            Cmd.CREATE_MR].unpack(response, abi.HEADER.size).handle)
        while device.mdev.stats()["pinned_pages"] > resting:
            work()
            device.command(Cmd.QUERY_PKEY, port=1)
        yield ("longest write while 1 GiB is destroyed", "ms", "auto",
               1000 * device.longest)


def behind_absent_peers() -> Rows:
    with new_device() as ours, new_device(THEIRS) as theirs:
        sender, receiver = Gsi(ours), Gsi(theirs)
        receiver.listen()
        for number in range(200, 210):
            sender.tell(receiver, cm_message(), dgid=gid(address(number)))
        start = time.perf_counter()
        sender.tell(receiver, cm_message(0x12))
        equal(receiver.message(), cm_message(0x12))
        yield ("a message behind ten to absent peers", "ms", "auto",
               1000 * (time.perf_counter() - start))


def at_the_pin_limit(contenders: Contenders) -> Rows:
    guest = contenders["auto"]
    limit = guest.mdev.get("max_pinned_bytes")
    reconnects = "dmesg | grep -c 'starting error recovery'; true"
    with storage.nvme_disk(guest, host()) as disk:
        before = int(guest.run(reconnects))
        guest.mdev.set("max_pinned_bytes", "64M")
        with traffic.start_own(guest, host(), "verbs_bench",
                               "exhaust 128") as (caller, _):
            caller.expect("holding")
            iops = storage.fio_results(storage.start_fio(
                guest, disk, "--rw=randread --bs=64k --iodepth=32 "
                "--time_based --runtime=4"))[0]["read"]["iops"]
        guest.mdev.set("max_pinned_bytes", limit)
        yield "NVMe-oF 64 KiB reads at the pin limit", "IOPS", "auto", iops
        yield ("its reconnects", "", "auto",
               int(guest.run(reconnects)) - before)


def stalls(contenders: Contenders) -> Rows:
    yield from beside_a_gigabyte()
    yield from behind_absent_peers()
    yield from at_the_pin_limit(contenders)


def pinning(contenders: Contenders) -> Rows:
    """The host's part of a registration, with each of VFIO's back ends."""
    host().run("modprobe iommufd", check=False)
    for name in BACK_ENDS:
        if not os.path.exists(BACK_ENDS[name]) and name == "iommufd":
            print("skipping iommufd: this kernel lacks it")
            continue
        with large_region(256, name) as (device, fields):
            before = memory.kernel_kb()
            for row in ("pinning 256 MiB", "pinning it again"):
                start = time.perf_counter()
                mr = device.command(Cmd.CREATE_MR, **fields)
                yield row, "ms", name, 1000 * (time.perf_counter() - start)
                growth = memory.kernel_kb() - before
                device.command(Cmd.DESTROY_MR, handle=mr.handle)
            yield "host memory per pinned GiB", "MiB", name, growth / 256
