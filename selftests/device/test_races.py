#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""Races with Soft-RoCE, whose windows lab/uml-rxe-holds.patch keeps open."""

import contextlib
import time
from pathlib import Path

from driver.abi import PAGE, Op, State, Status
from driver.fixtures import BAD_KEY_EVENT, hostile
from driver.objects import DmaMr, FastMr, Link, Pd, Qp
from harness import ktap
from harness.ktap import Skip, equal, wait_for

RXE = Path("/sys/module/rdma_rxe/parameters")


@contextlib.contextmanager
def held(step, value, action):
    """Soft-RoCE stops at that step of the action, until the block ends."""
    if not (RXE / step).exists():
        raise Skip("needs Soft-RoCE with the lab's holds: make test-fast")
    (RXE / step).write_text(str(value))
    try:
        action()
        wait_for(lambda: (RXE / "holding").read_text() == "1\n", step)
        yield
    finally:
        (RXE / step).write_text("0")


def cached_pages_in_use(pd):
    """The end of a kernel's QP empties the cache of idle pages."""
    Qp(pd).destroy()
    return pd.device.mdev.stats()["cached_pages"]


def a_late_copy_keeps_its_pages(device, invalidate):
    pd = Pd(device)
    keys, data, mr = Link(pd), Link(pd, length=64), FastMr(pd)
    other = device.allocate(PAGE)
    payload = data.source.randomize()
    mr.register(keys.a)
    keys.a.cq.take()
    with held("hold_copy", mr.key >> 8, lambda: data.write(**mr.target())):
        invalidate(keys, mr)
        # The copy has passed its checks, and would follow a new page list.
        mr.register(keys.a, pdir=device.describe(other, 1), npages=1,
                    length=PAGE)
        time.sleep(0.2)
        equal(keys.a.cq.ring.pop(), None, "the second registration")
        equal(cached_pages_in_use(pd), 4, "pages that the MR holds")
    data.a.cq.take()
    keys.a.cq.take()
    equal(mr.read()[:64], payload, "the first registration's page")
    equal(device.load(other, 64), bytes(64), "the second one's")
    equal(cached_pages_in_use(pd), 1, "pages that the MR holds")


@hostile(direct="off")
def a_copy_outlives_a_local_invalidation(device):
    def invalidate(link, mr):
        link.a.post(Op.LOCAL_INV, imm=mr.key)
        link.a.cq.take()
    a_late_copy_keeps_its_pages(device, invalidate)


@hostile(direct="off")
def a_copy_outlives_a_remote_invalidation(device):
    def invalidate(link, mr):
        link.a.receive()
        link.b.post(Op.SEND_INV, imm=mr.key)
        link.b.cq.take()
        link.a.cq.take()
    a_late_copy_keeps_its_pages(device, invalidate)


@hostile()
def a_failed_responder_still_sends_its_nak(device):
    """A move of the host's QP to ERR, upon its event, would suppress it."""
    link = Link(Pd(device))
    with held("hold_nak", link.b.qpn,
              lambda: link.write(rkey=link.sink.key ^ 1)):
        device.await_event(BAD_KEY_EVENT, link.b.handle)
        equal(link.b.state(), State.ERR)
    link.a.cq.take(Status.REM_ACCESS_ERR)


@hostile()
def a_slow_registration_holds_up_no_other_queue(device):
    """An SGE of many pages needs a host MR of its own."""
    pd = Pd(device)
    slow, other, dma = Link(pd, length=40 * PAGE), Link(pd), DmaMr(pd)
    payload = slow.source.randomize()

    def post():
        slow.a.post(Op.WRITE, (slow.source.memory, 40 * PAGE, dma.key),
                    wr_id=1, **slow.sink.target())
        slow.a.post(Op.WRITE, wr_id=2)
    with held("hold_registration", 1, post):
        other.check()
        equal(slow.a.cq.ring.pop(), None, "the slow queue's CQE")
    equal([slow.a.cq.take().wr_id for _ in range(2)], [1, 2])
    assert slow.sink.read() == payload, "the payload is wrong"


ktap.main()
