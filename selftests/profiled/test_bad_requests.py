#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""Bad WQEs, keys and rings, each beside the last value that is good.

A case's number is its class in Documentation/security.rst.
"""

import contextlib
import itertools
import os
import time
from concurrent.futures import ThreadPoolExecutor
from errno import EINVAL, ENODEV

from driver import abi
from driver.abi import PAGE, Access, Cmd, Event, Flag, Op, State, Status, Type
from driver.device import Device
from driver.fixtures import bystander, counted, hostile, user_pd
from driver.objects import Cq, DmaMr, FastMr, Link, Mr, Pd, Qp, Srq
from harness import ktap, strict
from harness.host import host
from harness.ktap import equal, raises, wait_for

BOTH = ("trap", "poll")
ELSEWHERE = 0x4000000000


def fails(link, counter, status, opcode, *sges, **fields):
    """The request fails alone, moves no byte, and leaves its QP in ERR."""
    link.source.randomize()
    before = link.sink.read()
    with counted(link.a.device, counter):
        link.a.post(opcode, *sges, wr_id=77, **fields)
    equal(link.a.cq.take(status).wr_id, 77)
    equal(link.a.state(), State.ERR)
    assert link.sink.read() == before, "bytes moved"


@contextlib.contextmanager
def meanwhile(action):
    """Repeats an action in another process, which shares guest memory."""
    child = os.fork()
    if not child:
        try:
            deadline = time.monotonic() + 120
            while time.monotonic() < deadline:
                action()
        finally:
            os._exit(0)
    try:
        yield
    finally:
        os.kill(child, 9)
        os.waitpid(child, 0)


@hostile(*BOTH)
def c02_too_many_sges(device):
    pd = user_pd(device)
    for count in (3, 2**32 - 1):
        link = Link(pd)
        two = [link.source.sge(8)] * 2
        link.b.receive(link.sink.sge(8), link.sink.sge(8, 8))
        link.a.post(Op.SEND, *two)
        link.a.cq.take()
        link.b.cq.take()
        fails(link, "bad_sge", Status.LOC_QP_OP_ERR, Op.SEND, *two,
              num_sge=count)
        with counted(device, "bad_sge"):
            link.b.receive(*two, num_sge=count)
        link.b.cq.take(Status.LOC_QP_OP_ERR)

        Qp(pd, shared=(srq := Srq(pd)))
        with counted(device, "rx_bufs"):
            srq.receive(*two)
        with counted(device, "bad_sge"):
            srq.receive(*two, num_sge=count)
        device.await_event(Event.SRQ_ERR, srq.handle)


@hostile(*BOTH)
def c06_invalid_ring_state(device):
    pd = user_pd(device)
    for tail in (17, 32, 2**32 - 1):
        for name, bell in (("sq", abi.BELL_SEND), ("rq", abi.BELL_RECV)):
            qp = Link(pd).a
            with counted(device, "bad_ring"):
                device.set_word(getattr(qp, name).tail_at, tail)
                qp.bell(bell)
            device.await_event(Event.QP_FATAL, qp.handle)
            equal(qp.state(), State.ERR)
    Qp(pd, shared=(srq := Srq(pd)))
    device.set_word(srq.rq.tail_at, 17)
    device.ring(pd.ctx, abi.BELL_SRQ, srq.handle)
    device.await_event(Event.SRQ_ERR, srq.handle)
    stats = device.mdev.stats()
    equal((stats["tx"], stats["rx_bufs"], stats["bad_ring"]), (0, 0, 7))

    link = Link(pd)
    for _ in range(16):
        link.a.queue(Op.WRITE, link.source.sge(8), **link.sink.target())
    link.a.bell()
    for _ in range(16):
        link.a.cq.take()


@hostile(*BOTH)
def c12_changed_after_checking(device):
    pd = user_pd(device)
    link = Link(pd)
    decoy = device.allocate(PAGE)
    for table in range(link.source.memory + 2 * PAGE, link.sink.memory + 3 *
                       PAGE, 3 * PAGE):
        device.store(table, decoy.to_bytes(8, "little"))
    device.store(device.dsr, b"\xff" * abi.DSR.size)
    link.check()
    equal(device.load(decoy, PAGE), bytes(PAGE))

    # A send that waits for its receive has long been copied.
    data = link.source.randomize()
    slot = link.a.sq.slot()
    with counted(device, "tx"):
        link.a.post(Op.SEND, link.source.sge(), wr_id=5)
    device.store(slot, b"\xff" * link.a.sq.stride)
    link.b.receive(link.sink.sge())
    equal(link.a.cq.take().wr_id, 5)
    link.b.cq.take()
    assert link.sink.read() == data

    # A count that flips while it is read is good or bad, never half of each.
    ud, statuses = Qp(pd, Type.UD, size=1).connect(), set()
    counts = itertools.cycle((2**31, 1))

    def flip():
        device.set_word(ud.sq.entries + 8, next(counts))

    def ring_after_a_pause(*arguments):
        """On one CPU, the other process runs only when we let it."""
        time.sleep(0.0005)
        Device.ring(device, *arguments)
    device.ring = ring_after_a_pause
    with meanwhile(flip):
        deadline = time.monotonic() + 60
        for count in itertools.count():
            if count >= 150 and (len(statuses) > 1
                                 or time.monotonic() > deadline):
                break
            ud.send_to(ud, link.source.sge(8))
            cqe = abi.CQE.unpack(wait_for(ud.cq.ring.pop, "a CQE"))
            statuses.add((cqe.status, cqe.length))
            if cqe.status:
                ud.modify(state=State.RTS)
    equal(statuses, {(0, 8), (Status.LOC_QP_OP_ERR, 0)})


@hostile(*BOTH)
def c13_rings_that_are_not_drained(device):
    pd = user_pd(device)
    cq = Cq(device, pd.ctx, 4)
    link = Link(pd, cq=cq)
    for number in range(10):
        link.write(wr_id=number)
    # A completion that came during the draining could overrun the ring again.
    wait_for(lambda: device.mdev.stats()["completions"] == 10, "completions")
    device.await_event(Event.CQ_ERR, cq.handle)
    equal([cq.take().wr_id for _ in range(10)], list(range(10)))
    equal(device.mdev.stats()["cq_overrun"], 1, "the count of overruns")

    # The device does not read its own index back.
    device.set_word(link.a.sq.head_at, 12345)
    link.write(wr_id=10)
    equal(cq.take().wr_id, 10)

    link = Link(pd)
    device.set_word(link.a.cq.ring.head_at, 9999)
    with counted(device, "bad_ring"):
        link.write()
    device.await_event(Event.CQ_ERR, link.a.cq.handle)
    equal(device.load(link.a.cq.ring.entries, PAGE), bytes(PAGE))


@hostile(*BOTH)
def c16_bad_local_keys(device):
    pd = user_pd(device)
    stale, foreign = Mr(pd), Mr(user_pd(device))
    read_only = Mr(pd, access=0)
    stale.destroy()
    for make in (lambda link: stale.sge(), lambda link: foreign.sge(),
                 lambda link: bystander().link.source.sge(),
                 lambda link: link.source.sge(PAGE, 1),
                 lambda link: link.source.sge(1, -1),
                 lambda link: link.source.sge()[:2] + (link.source.key ^ 1,),
                 lambda link: (link.source.memory, 8, DmaMr(Pd(device)).key),
                 lambda link: (0xffffffff81000000, 8, 0)):
        link = Link(pd)
        fails(link, "bad_key", Status.LOC_PROT_ERR, Op.WRITE, make(link),
              **link.sink.target())
    link = Link(pd)
    link.a.post(Op.WRITE, read_only.sge(1, PAGE - 1), **link.sink.target())
    link.a.cq.take()
    fails(link, "bad_key", Status.LOC_PROT_ERR, Op.READ, read_only.sge(),
          **link.sink.target())
    link = Link(pd)
    with counted(device, "bad_key"):
        link.b.receive(read_only.sge())
    link.a.post(Op.SEND, link.source.sge(8))
    link.b.cq.take(Status.LOC_QP_OP_ERR)
    equal(read_only.read(), bytes(PAGE))


@hostile()
def c16_bad_remote_keys(device):
    strict.need(strict.ATOMICS)
    pd, theirs = Pd(device), bystander().link
    secret = theirs.sink.randomize()
    dma, unregistered = DmaMr(pd), FastMr(pd)
    for target in (theirs.sink.target(), Mr(Pd(device)).target(),
                   Mr(pd, access=Access.LOCAL_WRITE).target(),
                   unregistered.target(),
                   {"remote": unregistered.memory, "rkey": dma.key}):
        for opcode in (Op.WRITE, Op.READ, Op.FETCH_ADD):
            link = Link(pd)
            fails(link, "wc_err", Status.REM_ACCESS_ERR, opcode,
                  link.sink.sge(8), **target)
    assert theirs.sink.read() == secret


@hostile()
def c16_fast_registration(device):
    pd = Pd(device)
    link, mr = Link(pd), FastMr(pd)
    for invalidate in (Op.LOCAL_INV, Op.SEND_INV, Op.LOCAL_INV):
        mr.register(link.b)
        link.b.cq.take()
        data = link.source.randomize()
        link.write(**mr.target(3 * PAGE))
        link.a.cq.take()
        assert mr.read()[3 * PAGE:] == data
        if invalidate == Op.SEND_INV:
            link.b.receive()
            link.a.post(invalidate, imm=mr.key)
            link.a.cq.take()
            equal(link.b.cq.take().imm, mr.key)
        else:
            link.b.post(invalidate, imm=mr.key)
            link.b.cq.take()
    link.write(**mr.target())
    link.a.cq.take(Status.REM_ACCESS_ERR)

    for counter, status, fields in (
            ("bad_pages", Status.LOC_LEN_ERR, dict(length=4 * PAGE + 1)),
            ("bad_pages", Status.LOC_LEN_ERR, dict(npages=5)),
            ("bad_pages", Status.LOC_LEN_ERR, dict(page_shift=13)),
            ("bad_pages", Status.LOC_LEN_ERR, dict(start=2**64 - PAGE)),
            ("bad_address", Status.LOC_PROT_ERR, dict(pdir=ELSEWHERE)),
            ("bad_value", Status.LOC_QP_OP_ERR, dict(access=1 << 8)),
            ("bad_key", Status.LOC_PROT_ERR, dict(rkey=link.sink.key)),
            ("bad_key", Status.LOC_PROT_ERR,
             dict(rkey=FastMr(Pd(device)).key))):
        qp = Link(pd).a
        with counted(device, counter):
            mr.register(qp, **fields)
        qp.cq.take(status)
    qp = Link(pd).a
    for status in (Status.SUCCESS, Status.LOC_PROT_ERR):
        mr.register(qp)
        qp.cq.take(status)


@hostile()
def c16_invalidation_that_proves_nothing(device):
    """The registration runs after it, so until then the pages stay."""
    pd = Pd(device)
    held, other, mr = Link(pd), Link(pd), FastMr(pd)
    first_key = mr.key
    held.a.modify(state=State.SQD)
    wait_for(lambda: not device.command(
        Cmd.QUERY_QP, handle=held.a.handle).draining, "the drain")
    mr.register(held.a, rkey=first_key)
    other.b.receive()
    other.a.post(Op.SEND_INV, imm=first_key)
    other.a.cq.take()
    other.b.cq.take()
    Qp(pd).destroy()
    equal(device.mdev.stats()["cached_pages"], 4)
    held.a.modify(state=State.RTS)
    held.write()
    held.a.cq.take()
    held.a.cq.take()

    # Then it ends up invalid, as the guest was told, and can be used again.
    other.write(**mr.target())
    other.a.cq.take(Status.REM_ACCESS_ERR)
    mr.register(held.b, npages=1, length=PAGE)
    held.b.cq.take()
    held.write(**mr.target())
    held.a.cq.take()


@hostile()
def c16_invalidating_through_a_later_peer(device):
    pd = Pd(device)
    link = Link(pd)
    link.a.modify(state=State.SQD)
    with counted(device, "bad_value"), raises(EINVAL):
        link.a.modify(dgid=bystander().gid)
    link = Link(pd)
    link.b.destroy()
    fails(link, "bad_key", Status.REM_ACCESS_ERR, Op.SEND_INV, imm=0x7fff00)


@hostile()
def c24_regions_for_single_requests(device):
    pd = Pd(device)
    qp, dma = Qp(pd, size=64, sges=32).init(), DmaMr(pd)
    straddling = (device.allocate(2 * PAGE) + PAGE - 1, 2, dma.key)
    for _ in range(32):
        qp.receive(*[straddling] * 32)
    wait_for(lambda: device.mdev.stats()["rx_bufs"] == 32, "the receives", 60)
    with counted(device, "over_limit"):
        qp.receive(*[straddling] * 32)


@hostile(*BOTH)
def c15_reset_with_sends_in_flight(device):
    link = Link(user_pd(device))
    with counted(device, "tx"):
        for _ in range(3):
            link.a.post(Op.SEND, link.source.sge())
    for qp in (link.a, link.b):
        qp.reset()
    for qp, peer in ((link.a, link.b), (link.b, link.a)):
        qp.init(access=0).ready_to_receive(peer)
        qp.ready_to_send()
    link.check()
    equal(link.a.cq.ring.pop(), None, "a CQE from before")


@hostile()
def c16_invalidating_another_guest(device):
    pd, theirs = Pd(device), bystander().link
    for key in (theirs.sink.key, Mr(Pd(device)).key):
        fails(Link(pd), "bad_key", Status.LOC_PROT_ERR, Op.LOCAL_INV, imm=key)
        link = Link(pd)
        link.b.receive()
        fails(link, "bad_key", Status.REM_ACCESS_ERR, Op.SEND_INV, imm=key)
    theirs.write()
    theirs.a.cq.take()


@hostile()
def c16_dma_key_spans_pages(device):
    """Within the host's SGEs, and beyond them."""
    pd = Pd(device)
    link, dma = Link(pd, length=64 * PAGE), DmaMr(pd)
    for length in (PAGE, 5 * PAGE, 60 * PAGE):
        data = link.source.randomize()[100:100 + length]
        link.b.receive((link.sink.memory + 7, length, dma.key))
        link.a.post(Op.SEND, (link.source.memory + 100, length, dma.key))
        link.a.cq.take()
        link.b.cq.take()
        assert link.sink.read()[7:7 + length] == data


@hostile()
def c17_inline_flag(device):
    link = Link(user_pd(device))
    data = link.source.randomize()
    link.write(flags=Flag.SIGNALED | Flag.INLINE)
    link.a.cq.take()
    assert link.sink.read() == data
    fails(link, "bad_key", Status.LOC_PROT_ERR, Op.WRITE,
          (0xffffffff81000000, 8, 0), flags=Flag.INLINE, **link.sink.target())


@hostile()
def c19_memory_unplugged(device):
    pd = Pd(device)
    link, dma = Link(pd, length=1 << 20), DmaMr(pd)
    extra = device.add_memory(ELSEWHERE, 1 << 20)

    # Pins that only the cache holds go quietly.
    link.a.post(Op.WRITE, (ELSEWHERE, PAGE, dma.key), **link.sink.target())
    link.a.cq.take()
    device.unmap(ELSEWHERE, len(extra))
    equal(device.mdev.stats()["cached_pages"], 0)
    link.check()

    device.map(ELSEWHERE, extra)
    rings = device.mdev.stats()["pinned_pages"] - 2 * 256
    target = Mr(pd, len(extra), pdir=device.describe(ELSEWHERE, 256))
    extra[:] = bytes(len(extra))
    link.source.randomize()
    for _ in range(12):
        link.write(**target.target())
    wait_for(lambda: any(extra[:64]), "the first write to land")
    with counted(device, "mem_revoked"):
        device.unmap(ELSEWHERE, len(extra))
    equal(device.mdev.stats()["pinned_pages"], rings)
    extra[:] = bytes(len(extra))
    device.await_event(Event.DEVICE_FATAL, 1)
    with raises(ENODEV):
        Pd(device)
    # No write can follow, once each has ended and the host's QP is gone.
    equal(device.mdev.stats()["missing_cqe"], 0)
    equal([line for line in host().verbs_objects()
           if f" lqpn {link.a.qpn} " in line], [])
    assert not any(extra[:]), "written after the unmap"


@hostile()
def c19_memory_pinned_again_after_each_notice(device):
    """VFIO's patience ends after ten notices, with a BUG_ON."""
    pd = Pd(device)
    link, dma = Link(pd), DmaMr(pd)
    extra = device.add_memory(ELSEWHERE, 1 << 20)
    for _ in range(7):
        equal(device.mdev.stats()["mem_revoked"], 0)
        link.a.post(Op.WRITE, (ELSEWHERE, PAGE, dma.key), **link.sink.target())
        link.a.cq.take()
        device.unmap(ELSEWHERE, len(extra))
        device.map(ELSEWHERE, extra)
    device.await_event(Event.DEVICE_FATAL, 1)


@hostile(*BOTH)
def c22_ring_refilled_without_end(device):
    link = Link(user_pd(device))
    qp = Qp(link.a.pd, size=4096)
    qp.connect(qp)
    for _ in range(4096):
        qp.queue(Op.WRITE, flags=0)

    def refill():
        head = device.word(qp.sq.head_at)
        device.set_word(qp.sq.tail_at, (head + 4096) % 8192)
        qp.bell()
    with counted(device, "budget_yields"), meanwhile(refill):
        wait_for(lambda: device.mdev.stats()["tx"] > 10000, "the storm", 60)
        bystander().link.check()
        link.check()
        start = time.monotonic()
        device.reset()
        assert time.monotonic() - start < 5 * ktap.SLOW


@hostile()
def c22_huge_registration(device):
    """It holds up neither its own guest's requests nor another guest."""
    strict.need_mr_pages(512 * 512)
    pd, page = user_pd(device), device.allocate(PAGE)
    link, pdir = Link(pd), device.allocate(2 * PAGE)
    device.store(pdir, (pdir + PAGE).to_bytes(8, "little") * 512)
    device.store(pdir + PAGE, page.to_bytes(8, "little") * 512)
    with ThreadPoolExecutor() as threads:
        mr = threads.submit(Mr, pd, pdir=pdir, npages=512 * 512,
                            length=1 << 30)
        wait_for(lambda: device.mdev.stats()["mr_used"] == 3, "it to begin")
        link.check()
        bystander().link.check()
        assert not mr.done(), "the requests came after the registration"
        mr.result().destroy()


@hostile(*BOTH)
def c25_unknown_opcodes_and_flags(device):
    pd = user_pd(device)
    for opcode in {*range(Op.LSO, 16), 0x20, 2**32 - 1} - {abi.USER_SEND_INV}:
        fails(Link(pd), "bad_value", Status.LOC_QP_OP_ERR, opcode)
    link = Link(pd)
    link.a.post(Op.WRITE, flags=0x1f, **link.sink.target())
    link.a.cq.take()
    fails(link, "bad_value", Status.LOC_QP_OP_ERR, Op.SEND, flags=0x20)
    strict.need(strict.ATOMICS)
    link = Link(pd)
    fails(link, "bad_sge", Status.LOC_LEN_ERR, Op.FETCH_ADD,
          link.source.sge(7), **link.sink.target())

    ud = Qp(pd, Type.UD).connect()
    for fields in (dict(qpn=1), dict(qpn=0xffffff), dict(port_pd=2 << 24),
                   dict(gid_index=128), dict(dgid=bytes(16))):
        with counted(device, "bad_value"):
            ud.send_to(ud, link.source.sge(8), **fields)
        ud.cq.take(Status.LOC_QP_OP_ERR)
        equal(ud.state(), State.SQE)
        ud.modify(state=State.RTS)
    ud.receive(link.sink.sge())
    ud.send_to(ud, link.source.sge(8), qkey=1 << 31)
    equal(sorted(ud.cq.take().length for _ in range(2)), [8, 48])


ktap.main()
