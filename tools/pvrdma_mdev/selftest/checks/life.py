# SPDX-License-Identifier: GPL-2.0
"""selftest's checks that objects, and then the device, end cleanly."""

from __future__ import annotations

import time

from ...emulator.abi import Op, Status
from ...emulator.expect import equal, require
from ...host.counters import GAUGES
from ..bench import Bench, Pair, locked_kb, same
from .verbs import deliver

SETTLE_SECONDS = 2


def _held(bench: Bench) -> dict[str, int]:
    """Without debugfs, as under lockdown, only pinned memory shows."""
    held = {"locked KiB": locked_kb() - bench.locked_before}
    try:
        stats = bench.mdev.stats()
    except OSError:
        return held
    return held | {name: stats[name] for name in GAUGES}


def _await_release(bench: Bench, kept: dict[str, int] | None = None) -> None:
    deadline = time.monotonic() + SETTLE_SECONDS
    while left := {name: value for name, value in _held(bench).items()
                   if value > (kept or {}).get(name, 0)}:
        require(time.monotonic() < deadline, f"still held: {left}")
        time.sleep(0.01)


def _busy_pair(bench: Bench) -> Pair:
    """It has receives posted, and sends that wait for one."""
    pair = bench.pair()
    deliver(pair)
    for _ in range(4):
        pair.a.receive(pair.source.sge())
        pair.a.post(Op.SEND, pair.source.sge())
    return pair


def destroy(bench: Bench) -> None:
    """A destroyed MR's key is dead, and objects give back what they took."""
    pd = bench.user_pd()
    deliver(first := bench.pair(pd))
    kept = _held(bench)
    deliver(pair := bench.pair(pd))
    pair.sink.destroy()
    before = pair.sink.randomize()
    pair.a.post(Op.WRITE, pair.source.sge(), **pair.sink.target())
    require(pair.a.cq.next().status != Status.SUCCESS, "a dead key works")
    same(pair.sink.read(), before, "the memory of a destroyed MR")
    for one in (pair.a, pair.b, pair.a.cq, pair.b.cq, pair.source):
        one.destroy()
    _await_release(bench, kept)
    deliver(first)


def reset(bench: Bench) -> None:
    """As when a guest reboots under load."""
    for _ in range(3):
        pair = _busy_pair(bench)
        bench.device.reset()
        before = pair.source.randomize() + pair.sink.randomize()
        _await_release(bench)
        time.sleep(0.05)
        same(pair.source.read() + pair.sink.read(), before,
             "memory after the reset")
        bench.restart()
    deliver(bench.pair())


def teardown(bench: Bench) -> None:
    """As when QEMU is killed. No check can follow it."""
    _busy_pair(bench)
    bench.device.close()
    equal(bench.mdev.is_open(), False, "the device's being open")
    _await_release(bench)
