#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""The limit on a guest's bandwidth. make bench measures how closely it holds.

A busy machine can only make a transfer slower, so no case has a lower bound.
"""

import time
from errno import EINVAL

from driver.abi import Op, State, Status, Type
from driver.fixtures import new_device, user_pd
from driver.linked import pair
from driver.objects import GRH_SIZE, Gsi, Mr, Qp
from harness import ktap
from harness.ktap import case, equal, raises, wait_for

RATE, SIZE, COUNT = 500000, 16384, 16
# What an idle guest has saved up.
BURST_SECONDS = 0.03


def too_fast(start, size, count):
    """The last request leaves once those before it are paid for."""
    return time.monotonic() - start < (count - 1) * size / RATE - BURST_SECONDS


def holds(direct, opcode):
    with new_device(direct=direct, bandwidth=RATE, workers=2) as device:
        pairs = [pair(device, device, length=SIZE) for _ in range(2)]
        payloads = [[end.source.randomize() for end in ends] for ends in pairs]
        start = time.monotonic()
        for a, b in pairs * (COUNT // 2):
            if opcode == Op.SEND:
                b.qp.receive(b.sink.sge())
            ours, theirs = (a.sink, b.source) if opcode == Op.READ else (
                a.source, b.sink)
            a.qp.post(opcode, ours.sge(), **theirs.target())
        for a, _ in pairs * (COUNT // 2):
            a.cq.take()
        assert not too_fast(start, SIZE, COUNT)
        for (a, b), (of_a, of_b) in zip(pairs, payloads):
            assert (a.sink.read() == of_b if opcode == Op.READ else
                    b.sink.read() == of_a), "the payload is wrong"
        stats = device.mdev.stats()
        assert stats["throttled"]
        equal(stats["direct_tx"], COUNT * (direct == "self"))


for direct in ("off", "self"):
    for opcode in (Op.SEND, Op.WRITE, Op.READ):
        ktap.add_case(f"holds_for_{opcode.name.lower()}_{direct}", holds,
                      direct, opcode)


@case
def holds_for_datagrams():
    with new_device(bandwidth=RATE) as device:
        pd = user_pd(device)
        qp, mr = Qp(pd, Type.UD, size=128).connect(), Mr(pd)
        start = time.monotonic()
        for _ in range(64):
            qp.send_to(qp, mr.sge(1024 - GRH_SIZE))
        for _ in range(64):
            qp.cq.take()
        assert not too_fast(start, 1024 - GRH_SIZE, 64)


def in_debt(device, count=2):
    """Its later writes would wait for minutes."""
    a, b = pair(device, device, length=1 << 20)
    for _ in range(count):
        a.qp.post(Op.WRITE, a.source.sge(), **b.sink.target())
    a.cq.take()
    wait_for(lambda: device.mdev.stats()["throttled"], "the limit")
    return a


@case
def a_change_takes_effect_at_once():
    with new_device(bandwidth=1000) as device:
        a = in_debt(device, 3)
        equal(a.completions(), [])
        device.mdev.set("bandwidth", 0)
        a.cq.take()
        a.cq.take()
        equal(device.mdev.stats()["throttled"], 1)


@case
def debt_delays_neither_a_flush_nor_a_connection_message():
    with new_device(bandwidth=1000) as device:
        a = in_debt(device)
        Gsi(device).check()
        a.qp.modify(state=State.ERR)
        a.cq.take(Status.WR_FLUSH_ERR)


@case
def a_deep_queue_starves_no_other():
    with new_device(bandwidth=RATE) as device:
        deep, target = pair(device, device, length=SIZE, size=1024)
        deep.queue_long_copies(target.sink.target(), 1000)
        deep.qp.bell()
        a, b = pair(device, device)
        for _ in range(5):
            a.check(b)
        equal(deep.completions(), [], "the deep queue's end")


@case
def a_bad_value_changes_nothing():
    with new_device(bandwidth="2M") as device:
        for text in ("999", "-1", "fast", "", 1 << 63):
            with raises(EINVAL):
                device.mdev.set("bandwidth", text)
        equal(device.mdev.get("bandwidth"), str(2 << 20))


ktap.main()
