#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""A device with several workers: which serves a queue, and what they share."""

import contextlib
import os
import time
from errno import EBUSY

from driver import abi, exercise
from driver.abi import PAGE, Op, State, Status, Type
from driver.device import Device, gid
from driver.fixtures import OURS, addresses, hostile, user_pd
from driver.linked import LONG, End, connect
from driver.objects import QKEY, Cq, DmaMr, FastMr, Link, Mr, Pd, Qp, Srq
from harness import ktap, strict
from harness.host import address
from harness.ktap import case, equal, raises, wait_for
from harness.mdev import Mdev

WORKERS = ["io", "io1", "io2", "io3"]
BOTH = ("trap", "poll")
COPIES = 128


def on_lanes(*modes, direct="self"):
    return hostile(*modes, workers=len(WORKERS), direct=direct)


def on_both_paths(function):
    """The case runs through the host device too, where requests take time."""
    def off(device):
        function(device)
    off.__name__ = f"{function.__name__}_on_the_host"
    on_lanes(*BOTH)(function)
    on_lanes(*BOTH, direct="off")(off)


def loop(pd, **options):
    """An end that is connected to itself, and can make long copies."""
    end = End(pd.device, LONG, COPIES, pd=pd, **options)
    return connect(end, end)[0]


def worker_of(end):
    """The one that spends its time on the end's copies."""
    mdev = end.device.mdev
    before = mdev.thread_seconds()

    def enough():
        """User-Mode Linux counts run time in ticks of 10 ms."""
        end.queue_long_copies(end.sink.target(), COPIES // 8)
        end.qp.bell()
        end.cq.take()
        after = mdev.thread_seconds()
        spent = {role: after[role] - before[role] for role in WORKERS}
        return sum(spent.values()) > 0.025 and spent

    spent = wait_for(enough, "a worker to run", 60)
    busiest = max(spent, key=spent.get)
    assert spent[busiest] > sum(spent.values()) / 2, spent
    return busiest


@case
def the_setting_waits_for_a_close():
    addresses()
    with Mdev(addresses=OURS, workers=2) as mdev:
        with Device(mdev, OURS):
            with raises(EBUSY):
                mdev.set("workers", 3)
            mdev.set("next/workers", 16)
            equal(len(mdev.thread_seconds()), 3, "threads")
        with Device(mdev, OURS) as device:
            equal(len(mdev.thread_seconds()), 17, "threads")
            pd = user_pd(device.start())
            for link in [Link(pd) for _ in range(8)]:
                link.check()


@on_lanes()
def contexts_get_different_workers(device):
    ends = [loop(pd) for pd in (Pd(device), *map(user_pd, [device] * 3))]
    equal(sorted(map(worker_of, ends)), WORKERS)


@on_lanes()
def cqs_get_different_workers(device):
    pd = user_pd(device)
    ends = [loop(pd) for _ in WORKERS]
    workers = list(map(worker_of, ends))
    equal(sorted(workers), WORKERS)
    equal(worker_of(loop(pd, cq=ends[2].cq)), workers[2], "that of its CQ")

    # The next CQ goes to the worker that has lost one.
    ends[1].qp.destroy()
    ends[1].cq.destroy()
    equal(worker_of(loop(pd)), workers[1])


@on_lanes()
def a_qp_brings_its_cqs_together(device):
    pd = user_pd(device)
    one, other = loop(pd), loop(pd)
    first = worker_of(one)
    assert worker_of(other) != first

    # A CQ that nothing uses moves alone.
    equal(worker_of(loop(pd, cq=Cq(device, pd.ctx), recv_cq=one.cq.handle)),
          first)
    assert worker_of(other) != first
    both = loop(pd, cq=one.cq, recv_cq=other.cq.handle)
    equal([worker_of(end) for end in (one, other, both)], [first] * 3)


def notified(device, cq):
    entries = iter(device.notify_ring.pop, None)
    return cq.handle.to_bytes(4, "little") in entries


@on_both_paths
def joining_two_busy_cqs_loses_nothing(device):
    """What moves has sends that wait, receives, a backlog and an armed CQ."""
    pd = user_pd(device)
    stays, sender, receiver = (End(device, pd=pd) for _ in range(3))
    full = End(device, pd=pd, cq=Cq(device, pd.ctx, 4))
    connect(sender, receiver)
    connect(full, stays)
    data = sender.source.randomize()
    for number in range(8):
        sender.qp.post(Op.SEND, sender.source.sge(8, 8 * number), wr_id=number)
        sender.qp.receive(wr_id=100 + number)
        full.qp.post(Op.WRITE, wr_id=number)
    wait_for(lambda: device.mdev.stats()["cq_overrun"], "the backlog")
    receiver.cq.bell(abi.BELL_ARM)
    joints = [End(device, pd=pd, cq=stays.cq, recv_cq=end.cq.handle)
              for end in (sender, full, receiver)]

    equal([full.cq.take().wr_id for _ in range(8)], list(range(8)))
    for number in range(8):
        receiver.qp.receive(receiver.sink.sge(8, 8 * number), wr_id=number)
        equal((sender.cq.take().wr_id, receiver.cq.take().wr_id),
              (number, number))
    equal(receiver.sink.read()[:64], data[:64])
    wait_for(lambda: notified(device, receiver.cq), "the notification")
    for number in range(8):
        receiver.qp.post(Op.SEND, flags=0)
        equal(sender.cq.take().wr_id, 100 + number)

    a, b = connect(*joints[:2])
    b.qp.receive(wr_id=1)
    a.qp.post(Op.SEND, wr_id=2)
    equal((full.cq.take().wr_id, stays.cq.take().wr_id), (1, 2))


@contextlib.contextmanager
def workers_kept_waiting(mdev):
    """They share our CPU, and get it only if we sleep."""
    allowed = os.sched_getaffinity(0)
    threads = [0, *(int(task.name) for task in mdev.threads().values())]
    for thread in threads:
        os.sched_setaffinity(thread, [min(allowed)])
    os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(1))
    try:
        yield
    finally:
        os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))
        for thread in threads:
            os.sched_setaffinity(thread, allowed)


@on_lanes()
def a_notification_follows_its_qp(device):
    """A send's receive has come, and its QP moves before its worker wakes."""
    pd = user_pd(device)
    # The kernel may run the worker before the QP has moved.
    for _ in range(20):
        stays, sender, receiver = (End(device, pd=pd) for _ in range(3))
        connect(sender, receiver)
        sender.qp.post(Op.SEND, sender.source.sge(8))
        with workers_kept_waiting(device.mdev):
            receiver.qp.receive(receiver.sink.sge())
            Qp(pd, cq=stays.cq, recv_cq=sender.cq.handle)
            early = sender.completions()
        if not early:
            break
    assert not early, "the QP never moved ahead of its worker"
    sender.cq.take()
    equal(receiver.cq.take().length, 8)


@hostile(max_ah=1)
def parked_datagrams_hold_no_address_handle(device):
    """The last could keep the only one from the 64 that it may not pass."""
    strict.need(strict.UD)
    pd = user_pd(device)
    sender, receiver = (Qp(pd, Type.UD, size=128, cq=Cq(device, pd.ctx, 128))
                        .connect() for _ in range(2))
    flows, sink = [1, *[2] * 64, 1], Mr(pd)
    for number, flow in enumerate(flows):
        receiver.receive(sink.sge())
        sender.queue(Op.SEND, qpn=receiver.qpn, qkey=QKEY, dgid=device.gid,
                     port_pd=1 << 24 | pd.handle, flow=flow, wr_id=number)
    sender.bell()
    for number in range(len(flows)):
        equal(sender.cq.take().wr_id, number)
        receiver.cq.take()


@on_lanes()
def a_datagram_that_waits_follows_its_qp(device):
    """Only a retry ends it, since the search for its peer finds nothing."""
    strict.need(strict.UD)
    pd = user_pd(device)
    stays, moves = End(device, pd=pd), Qp(pd, Type.UD).connect()
    moves.send_to(moves, dgid=gid(address(97)))
    End(device, pd=pd, cq=stays.cq, recv_cq=moves.cq.handle)
    equal(moves.cq.ring.pop(), None, "the CQE before the search has ended")
    moves.cq.take()


@on_lanes(*BOTH)
def an_srq_brings_its_qps_together(device):
    strict.need(strict.SRQ)
    pd = user_pd(device)
    srq, sink = Srq(pd), Mr(pd)
    for number in range(12):
        srq.receive(sink.sge(8, 8 * number), wr_id=number)
    # These CQs are in use on three workers when the SRQ joins them.
    busy = [connect(End(device, pd=pd), End(device)) for _ in range(3)]
    links = []
    for near, far in busy:
        near.check(far)
        links.append(connect(End(device),
                             End(device, pd=pd, cq=near.cq, shared=srq)))
    for number, (a, b) in enumerate(links * 4):
        data = a.source.randomize()[:8]
        a.qp.post(Op.SEND, a.source.sge(8))
        a.cq.take()
        cqe = b.cq.take()
        equal((cqe.wr_id, cqe.qp, sink.read()[8 * number:][:8]),
              (number, b.qp.handle, data))
    for near, far in busy:
        far.check(near)


@on_lanes(*BOTH)
def every_verb(device):
    exercise.every_verb(device, strict.CHOSEN.lacks if strict.CHOSEN else ())


def keep_busy(ends, sge, count=32):
    for end in ends:
        for number in range(count):
            end.qp.queue(Op.WRITE, sge, wr_id=number, **end.sink.target())
    for end in ends:
        end.qp.bell()


def loops(pd, length):
    ends = [End(pd.device, length, 64, pd=pd) for _ in WORKERS]
    return [connect(end, end)[0] for end in ends]


@on_both_paths
def mrs_change_under_traffic(device):
    """Every lane uses one MR, while others come and go, and then it goes."""
    pd, length = user_pd(device), 20 * PAGE
    ends, shared = loops(pd, length), Mr(pd, length)
    for _ in range(2):
        data = shared.randomize()
        keep_busy(ends, shared.sge(), 8)
        for _ in range(4):
            Mr(pd).destroy()
        for end in ends:
            equal([end.cq.take().wr_id for _ in range(8)], list(range(8)))
            assert end.sink.read() == data, "the payload is wrong"

    keep_busy(ends, shared.sge())
    shared.destroy()
    device.store(shared.memory, bytes(length))
    for end in ends:
        statuses = [abi.CQE.unpack(wait_for(end.cq.ring.pop, "a CQE")).status
                    for _ in range(32)]
        good = statuses.count(Status.SUCCESS)
        # Soft-RoCE flushes even the request whose key it finds gone.
        assert statuses[good:] in (
            [Status.WR_FLUSH_ERR] * (32 - good),
            [Status.LOC_PROT_ERR] + [Status.WR_FLUSH_ERR] * (31 - good)
        ), statuses
        end.qp.post(Op.WRITE, shared.sge(), **end.sink.target())
        end.cq.take(Status.WR_FLUSH_ERR if good < 32 else Status.LOC_PROT_ERR)
        assert end.sink.read() == data, "read after it was destroyed"


@on_lanes()
def a_key_passes_from_lane_to_lane(device):
    """One registers it, one writes through it, and one invalidates it."""
    strict.need(strict.FAST_REG)
    pd = Pd(device)
    ends, mr, dma = loops(pd, 4 * PAGE), FastMr(pd), DmaMr(pd)
    mr.register(ends[0].qp)
    for number in range(12):
        registers, writes, invalidates, follows = (
            ends[(number + step) % 4] for step in (0, 1, 2, 1))
        registers.cq.take()
        data = writes.source.randomize()
        writes.qp.post(Op.WRITE, (writes.source.memory, mr.size, dma.key),
                       **mr.target())
        writes.cq.take()
        assert mr.read() == data, "the payload is wrong"
        # The registration must wait for the other lane's invalidation.
        invalidates.qp.post(Op.LOCAL_INV, imm=mr.key)
        mr.register(follows.qp)
        invalidates.cq.take()


@on_both_paths
def queues_end_on_busy_lanes(device):
    """By ERR, RESET and destroying. The device's reset ends the last."""
    pd = user_pd(device)
    ends = loops(pd, LONG // 2)
    for end in ends:
        device.store(end.source.memory, b"\1" * end.source.size)
    keep_busy(ends, ends[0].source.sge(), 64)
    failed, was_reset, destroyed, last = ends
    failed.qp.modify(state=State.ERR)
    was_reset.qp.reset()
    destroyed.qp.destroy()
    cqes = [abi.CQE.unpack(wait_for(failed.cq.ring.pop, "a CQE"))
            for _ in range(64)]
    equal([cqe.wr_id for cqe in cqes], list(range(64)))
    equal(last.qp.state(), State.RTS)
    device.reset()
    for end in ends:
        device.store(end.sink.memory, bytes(end.sink.size))
    time.sleep(0.05)
    for end in ends:
        assert end.sink.read() == bytes(end.sink.size), "written afterwards"


@case
def a_close_ends_busy_workers():
    addresses()
    with Mdev(addresses=OURS, workers=len(WORKERS), direct="self") as mdev:
        with Device(mdev, OURS) as device:
            device.start()
            ends = [loop(user_pd(device)) for _ in WORKERS]
            for end in ends:
                end.queue_long_copies(end.sink.target(), COPIES)
            for end in ends:
                end.qp.bell()
        assert 0 < mdev.stats()["tx"], "nothing was posted"
        mdev.check_released()
        with Device(mdev, OURS) as device:
            equal(len(mdev.thread_seconds()), 5, "threads")
            Link(user_pd(device.start())).check()


ktap.main()
