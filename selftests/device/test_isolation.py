#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""What one guest does, or suffers, costs the host and other guests nothing."""

import contextlib
import itertools
import os
import re
from errno import EDQUOT, ENOMEM
from pathlib import Path
from typing import Callable, Iterator

from driver.abi import PAGE, Event, Flag, Op, State, Status
from driver.device import RAM
from driver.fixtures import (OURS, SPARE, THEIRS, addresses, counted,
                             new_device, user_pd)
from driver.linked import moved, pair, publish, two_devices
from driver.migration import set_limit
from driver.objects import Cq, Link, Mr, Pd, Qp, Srq
from driver.profiled import nic
from driver.vfio import on_iommufd
from harness import ktap, strict
from harness.host import address, need_lab
from harness.ktap import Skip, case, equal, wait_for

CGROUPS = Path("/sys/fs/cgroup")
FAIL_READ = Path("/sys/kernel/debug/fail_pvrdma_read")
MIB = 1 << 20
POOL = 160


def large_mrs_leave_no_pin(back_end: Callable) -> None:
    with back_end(), new_device(megabytes=32) as device:
        pd = user_pd(device)
        Mr(pd).destroy()
        resting = device.mdev.stats()["pinned_pages"]
        for count in (512, 513, 1000, 1025):
            Mr(pd, count * PAGE).destroy()
        device.mdev.check_gauges({"pinned_pages": resting})
        # VFIO refuses this, or asks us again, if it still counts a pin.
        device.reset()
        device.unmap(RAM, len(device.ram))


ktap.add_case("large_mrs_leave_no_pin", large_mrs_leave_no_pin,
              contextlib.nullcontext)
ktap.add_case("large_mrs_leave_no_pin_on_iommufd", large_mrs_leave_no_pin,
              on_iommufd)


def meminfo(name: str) -> int:
    text = Path("/proc/meminfo").read_text()
    return int(re.findall(rf"^{name}: +(\d+)", text, re.M)[0]) * 1024


def until_refused(make: Callable[[], object]) -> int:
    for count in itertools.count():
        try:
            make()
        except OSError as error:
            assert error.errno in (EDQUOT, ENOMEM), error
            return count


def deep_queues(device) -> int:
    """They share their rings, so that the guest's own memory stays small."""
    pd = user_pd(device)
    cq, pdir = Cq(device, pd.ctx), device.describe(device.allocate(
        4 * MIB), 1024)
    return until_refused(lambda: Qp(
        pd, size=1, sges=1, cq=cq, send_wr=16384, recv_wr=16384, pdir=pdir,
        send_pages=512, npages=1024))


@contextlib.contextmanager
def in_cgroup(limit: str) -> Iterator[Path]:
    need_lab("changes cgroups")
    (CGROUPS / "cgroup.subtree_control").write_text("+memory")
    (group := CGROUPS / "pvrdma_vmm").mkdir()
    (group / "memory.max").write_text(limit)
    (group / "cgroup.procs").write_text(str(os.getpid()))
    try:
        yield group
    finally:
        (CGROUPS / "cgroup.procs").write_text(str(os.getpid()))
        group.rmdir()


@case
def the_limit_on_queue_memory_is_true_and_charged() -> None:
    addresses()
    with in_cgroup("max") as group, new_device(megabytes=8) as device:
        def charged() -> int:
            return int((group / "memory.current").read_text())
        limit = int(device.mdev.get("max_queue_bytes"))
        equal(limit, meminfo("MemTotal") // PAGE // 4 * PAGE, "the default")
        device.mdev.set("max_queue_bytes", limit := 200 * MIB)
        device.ram[-7 * MIB:] = bytes(7 * MIB)
        free, before = meminfo("MemFree"), charged()
        assert deep_queues(device) >= 5
        cost, charge = free - meminfo("MemFree"), charged() - before
        counted_bytes = device.mdev.stats()["queue_bytes"]
        figures = f"cost {cost}, charged {charge}, counted {counted_bytes}"
        assert counted_bytes <= limit and cost < 1.15 * counted_bytes, figures
        assert 0.8 * cost < charge < 1.2 * counted_bytes, figures
        device.reset()
        wait_for(lambda: charged() < before + 16 * MIB, "the charge to go")


@case
def a_full_cgroup_refuses_the_queue() -> None:
    addresses()
    with in_cgroup("100M") as group, new_device(megabytes=8) as device:
        device.ram[-7 * MIB:] = bytes(7 * MIB)
        assert 1 <= deep_queues(device) <= 5
        assert "oom_kill 0" in (group / "memory.events").read_text()
        Link(Pd(device.start())).check()


@case
def no_peer_invalidates_a_user_mr() -> None:
    """The key is in the peer's own PD, so the module lets the request go."""
    with new_device(doorbell="trap") as device:
        for direct in ("off", "self"):
            device.mdev.set("direct", direct)
            pd = Pd(device)
            attack, link = Link(pd), Link(pd)
            attack.b.receive()
            attack.a.post(Op.SEND_INV, imm=link.sink.key, flags=Flag.SIGNALED)
            wait_for(lambda: attack.b.state() == State.ERR, "the refusal")
            link.check()


@case
def events_wait_for_room_in_their_ring() -> None:
    with new_device(doorbell="trap") as device:
        pd, ring = user_pd(device), device.async_ring
        device.set_word(ring.head_at, ring.size)
        srq, cq = Srq(pd), Cq(device, pd.ctx, 1)
        qp = Qp(pd, shared=srq, cq=cq)
        qp.connect(qp)
        srq.receive()
        set_limit(srq, 1)
        with counted(device, "cq_overrun"):
            qp.post(Op.SEND)
        with counted(device, "bad_ring"):
            device.set_word(qp.sq.tail_at, 999)
            qp.bell()
        equal(device.events(), [])
        device.set_word(ring.head_at, 0)
        missing = {(Event.SRQ_LIMIT, srq.handle), (Event.CQ_ERR, cq.handle),
                   (Event.QP_FATAL, qp.handle)}
        wait_for(lambda: missing.difference_update(device.events())
                 or not missing, "the events")


@contextlib.contextmanager
def memory_error() -> Iterator[None]:
    if not FAIL_READ.exists():
        raise Skip("needs fault injection")
    for name, value in dict(verbose=0, times=1, probability=100).items():
        (FAIL_READ / name).write_text(str(value))
    try:
        yield
    finally:
        (FAIL_READ / "probability").write_text("0")


@case
def a_memory_error_fails_only_its_qp() -> None:
    with two_devices() as devices:
        spared = pair(*devices)
        for opcode, flags in ((Op.WRITE, 0), (Op.READ, 0), (Op.SEND, 0),
                              (Op.SEND, Flag.INLINE)):
            a, b = pair(*devices)
            b.qp.receive(b.sink.sge())
            with memory_error():
                a.qp.queue(opcode, a.source.sge(), flags=flags,
                           **b.sink.target())
                a.qp.post(Op.WRITE, a.source.sge(), **b.sink.target())
                a.cq.take(Status.GENERAL_ERR)
            a.cq.take(Status.WR_FLUSH_ERR)
            equal(a.qp.state(), State.ERR)
        equal(moved(devices[0], "direct_fallbacks"), 0)
        spared[0].check(spared[1])


@case
def no_copy_follows_data_through_a_nic() -> None:
    """An atomic in a published PD goes to the host device."""
    ktap.release()
    addresses()
    nic("bnxt_re")
    with new_device(doorbell="trap", direct="self") as device:
        pd = Pd(device)
        link = Link(pd)
        link.check()
        publish(pd)
        link.a.post(Op.FETCH_ADD, link.source.sge(8), **link.sink.target())
        link.a.cq.take()
        link.check()
        stats = device.mdev.stats()
        equal((stats["direct_tx"], stats["direct_links"]), (1, 0))
    ktap.release()


@case
def later_guests_and_the_host_keep_a_share() -> None:
    addresses()
    nic("bnxt_re")
    with strict.switched(pool_size=POOL), contextlib.ExitStack() as stack:
        nic("mlx5")

        def greedy(own: str, **settings: object) -> int:
            device = stack.enter_context(new_device(
                own, megabytes=8, doorbell="trap", **settings))
            pd = Pd(device)
            Link(pd).check()
            cq = Cq(device)
            return min(until_refused(lambda: Qp(pd, size=1, cq=cq)),
                       until_refused(lambda: Mr(pd)))
        shares = [greedy(own) for own in (OURS, THEIRS, SPARE)]
        assert shares[0] > POOL // 3 and shares[2] > 0, shares
        # A limit that was set lifts the rule, but not the host's part.
        greedy(address(1), max_qp=POOL, max_mr=POOL)
        equal(strict.get("live_qps"), POOL - POOL // 16, "QPs")
        assert strict.get("live_mrs") <= POOL - POOL // 16
    ktap.release()


ktap.main()
