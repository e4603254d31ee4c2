#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""Linked QPs during long copies: how they end, and what neighbours notice."""

import contextlib
import multiprocessing
import time
import types
from pathlib import Path

from driver import vfio
from driver.abi import ALL_ACCESS, Access, Op, State
from driver.device import RAM, Device, gid
from driver.fixtures import SPARE, THEIRS, addresses
from driver.linked import (IMPATIENT, LONG, LONG_COUNT, End, connect, moved,
                           new_psn, pair, two_devices)
from driver.objects import Cq, FastMr, Mr
from harness import ktap
from harness.host import BRIDGE, host, need_lab
from harness.ktap import case, equal, wait_for
from harness.mdev import Mdev

CGROUP = Path("/sys/fs/cgroup/pvtest")
OLD, NEW = b"\x11", b"\xee"


def fill(mr, byte):
    mr.device.store(mr.memory, byte * mr.size)


def long_end(device):
    end = End(device, LONG, LONG_COUNT, kernel=True, sges=1)
    fill(end.source, OLD)
    return end


def start_copies(*directions):
    """Returns once each direction has made a copy, and has more to make."""
    for end, target in directions:
        end.queue_long_copies(target.target())
    for end, _ in directions:
        end.qp.bell()
    for end, target in directions:
        wait_for(lambda: target.device.load(target.memory + target.size - 1, 1)
                 == OLD, "a copy")
    for end, _ in directions:
        equal(end.completions(), [], "CQEs before the copies have ended")
        equal(moved(end.device, "direct_fallbacks"), 0, "fallbacks")


def check_sealed(a, b):
    """No byte enters or leaves the memory of b, until the QP of a fails."""
    fill(b.sink, b"\0")
    fill(b.source, NEW)
    a.await_failure()
    assert b.sink.read() == bytes(LONG), "written after the call"
    assert NEW not in a.sink.read(), "read after the call"
    equal(moved(a.device, "direct_links"), 0, "links")


def during_copies(*forms):
    """A case that stops b, while a and b write to each other."""
    def register(stop):
        def run():
            for direct in forms:
                with two_devices(direct) as (ours, theirs):
                    a, b = connect(
                        long_end(ours),
                        long_end(theirs if direct == "all" else ours),
                        **IMPATIENT)
                    start_copies((a, b.sink), (b, a.sink))
                    with contextlib.ExitStack() as b.undo:
                        stop(b)
                        check_sealed(a, b)
        ktap.add_case(f"teardown_by_{stop.__name__}", run)
    return register


@during_copies("self", "all")
def deregistering(b):
    b.sink.destroy()
    b.source.destroy()


@during_copies("self", "all")
def destroying_the_qp(b):
    b.qp.destroy()


@during_copies("self", "all")
def resetting_the_qp(b):
    b.qp.reset()


@during_copies("all")
def resetting_the_device(b):
    b.device.reset()


@during_copies("all")
def clearing_bus_master(b):
    for command in (6, 2):
        b.device.write(vfio.CONFIG, 4, command, 2)


@during_copies("all")
def unmapping(b):
    b.device.unmap(RAM, len(b.device.ram))
    b.undo.callback(b.device.map, RAM, b.device.ram)


@during_copies("all")
def withdrawing_the_address(b):
    b.device.mdev.set("addresses", "")
    b.undo.callback(b.device.mdev.set, "addresses", SPARE)


@case
def teardown_by_invalidating():
    for opcode in (Op.LOCAL_INV, Op.SEND_INV):
        with two_devices() as (ours, theirs):
            a, b = connect(long_end(ours), long_end(theirs), **IMPATIENT)
            near, far = connect(End(theirs, pd=b.pd), End(ours, kernel=True))
            mr = FastMr(b.pd, 128)
            a.source.size = mr.size
            mr.register(near.qp)
            near.cq.take()
            near.qp.receive()
            a.queue_long_copies(mr.target())
            a.qp.bell()
            wait_for(lambda: moved(ours, "direct_tx"), "a copy")
            equal(a.completions(), [], "CQEs before the copies have ended")
            (near if opcode == Op.LOCAL_INV else far).qp.post(opcode,
                                                              imm=mr.key)
            near.cq.take()
            fill(mr, b"\0")
            a.await_failure()
            assert mr.read() == bytes(mr.size), "written afterwards"


@contextlib.contextmanager
def other_vmm(a, cgroup=None):
    """Another process, whose device connects to a and writes to it."""
    def run():
        if cgroup:
            (cgroup / "cgroup.procs").write_text("0")
        with Device(mdev, THEIRS, 16) as device:
            b = long_end(device.start())
            b.connect(a, psn)
            b.queue_long_copies(a.sink.target())
            far.send((b.qp.qpn, b.sink.target()))
            far.recv()
            b.qp.bell()
            far.recv()

    psn, (near, far) = new_psn(), multiprocessing.Pipe()
    with Mdev(addresses=THEIRS, direct="all", doorbell="trap") as mdev:
        child = multiprocessing.get_context("fork").Process(target=run)
        child.start()
        try:
            assert near.poll(20 * ktap.SLOW), "the other VMM did not start"
            qpn, target = near.recv()
            a.connect(types.SimpleNamespace(qp=types.SimpleNamespace(
                qpn=qpn, device=types.SimpleNamespace(gid=gid(THEIRS)))), psn,
                **IMPATIENT)
            near.send("ring")
            wait_for(lambda: mdev.stats()["direct_tx"], "a copy")
            yield mdev, target
        finally:
            child.kill()
            child.join()


@case
def teardown_by_killing_the_vmm():
    with two_devices() as (ours, _):
        a = long_end(ours)
        with other_vmm(a) as (mdev, target):
            a.queue_long_copies(target)
            a.qp.bell()
            wait_for(lambda: moved(ours, "direct_tx"), "a copy")
            assert mdev.stats()["direct_tx"] < LONG_COUNT, "they had ended"
        fill(a.sink, b"\0")
        a.await_failure()
        assert a.sink.read() == bytes(LONG), "written after the kill"
        equal(moved(ours, "direct_links"), 0, "links")


@case
def the_requester_pays():
    def spent():
        words = (CGROUP / "cpu.stat").read_text().split()
        return (int(words[words.index("usage_usec") + 1]) / 1e6,
                mdev.cpu_seconds(), ours.mdev.cpu_seconds())

    need_lab("makes a cgroup")
    addresses()
    CGROUP.mkdir()
    try:
        with two_devices() as (ours, _), \
                other_vmm(long_end(ours), CGROUP) as (mdev, _):
            before, copies = spent(), mdev.stats()["direct_tx"]
            wait_for(lambda: mdev.stats()["direct_tx"] > copies + 300, "more")
            group, requester, responder = (
                now - then for now, then in zip(spent(), before))
            assert group > requester / 2 > 5 * responder, (
                group, requester, responder)
    finally:
        wait_for(lambda: not (CGROUP / "cgroup.procs").read_text(), "threads")
        CGROUP.rmdir()


@case
def long_copies_let_other_queues_pass():
    with two_devices(workers=1) as (ours, theirs):
        a, b = connect(long_end(ours), long_end(theirs))
        near, far = pair(ours, theirs, length=LONG // 4)
        start_copies((a, b.sink), (b, a.sink))
        for one, other in ((near, far), (far, near)):
            one.check(other)
            data = one.source.randomize()
            one.qp.post(Op.WRITE, one.source.sge(), **other.sink.target())
            one.cq.take()
            assert other.sink.read() == data, "the payload is wrong"
        equal(a.completions() + b.completions(), [], "CQEs of the long copies")


@case
def a_full_cq_delays_only_its_connection():
    with two_devices(workers=1) as (ours, theirs):
        near, far = pair(ours, theirs)
        a, b = connect(End(ours, size=64), End(
            theirs, pd=far.pd, cq=Cq(theirs, far.pd.ctx, 4)))
        for number in range(40):
            a.qp.post(Op.SEND, wr_id=number)
        for number in range(16):
            b.qp.receive(wr_id=number)
        wait_for(lambda: moved(theirs, "cq_overrun"), "the overrun")
        near.check(far)
        far.check(near)
        equal(moved(theirs, "direct_rx"), 17)
        for number in range(40):
            equal((b.cq.take().wr_id, a.cq.take().wr_id), (number, number))
            b.qp.receive(wr_id=number + 16)
        equal(moved(ours, "direct_fallbacks"), 0)


@case
def a_restless_peer_delays_only_its_connection():
    """It keeps changing what a copy reads: its keys and its QP's rights."""
    with two_devices(workers=1) as (ours, theirs):
        a, b = connect(long_end(ours), long_end(theirs))
        near, far = pair(ours, ours)
        keys, _ = connect(End(theirs, pd=b.pd), End(ours))
        fast = FastMr(b.pd)
        start_copies((a, b.sink))
        for number in range(10):
            Mr(b.pd).destroy()
            b.qp.modify(access=ALL_ACCESS & ~(number % 2 * Access.REMOTE_READ))
            fast.register(keys.qp, flags=0)
            keys.qp.post(Op.LOCAL_INV, imm=fast.key)
            near.check(far)
            keys.cq.take()
        equal((a.qp.state(), moved(ours, "direct_fallbacks")), (State.RTS, 0))
        equal(a.completions(), [], "CQEs of the long copies")


@case
def teardown_by_taking_the_link_down():
    """What the host device then does with the requests is its own affair."""
    with two_devices() as devices:
        a, b = connect(*map(long_end, devices), **IMPATIENT)
        start_copies((a, b.sink), (b, a.sink))
        host().run(f"ip link set {BRIDGE} down")
        try:
            for device in devices:
                wait_for(lambda: not moved(device, "direct_links"), "no link")
            copies = [moved(device, "direct_tx") for device in devices]
            assert max(copies) < LONG_COUNT, "the copies had ended"
            time.sleep(0.05)
            equal([moved(device, "direct_tx") for device in devices], copies)
        finally:
            for device in devices:
                device.reset()
            host().run(f"ip link set {BRIDGE} up")
    # The interface has lost addresses that the fixtures gave it.
    ktap.release()


ktap.main()
