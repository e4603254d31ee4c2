#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""What programs take for granted: inline data, large CQs, limits and GID 0."""

import os
import time
from errno import EACCES
from ipaddress import ip_address

from driver import abi
from driver.abi import PAGE, Flag, Op, State, Status, Type
from driver.device import RAM, gid
from driver.fixtures import counted, hostile, new_device, refused, user_pd
from driver.objects import Cq, DmaMr, FastMr, Link, Mr, Pd, Qp
from harness import ktap, strict
from harness.host import address, connect, disconnect, host
from harness.ktap import case, equal, wait_for

EXITING = ("trap", "kvm", "auto")
INLINE = Flag.SIGNALED | Flag.INLINE
MAC, GID_0 = "52:54:00:77:01:31", "fe80::5054:ff:fe77:131"


def post_and_overwrite(device, memory, length, post):
    """Returns the bytes that the buffer had during the post."""
    data = os.urandom(length)
    device.store(memory, data)
    post()
    device.store(memory, bytes(length))
    return data


def inline_send(link, length=16):
    """The receive comes last, so that the host reads the payload late."""
    data = post_and_overwrite(
        link.a.device, link.source.memory, length, lambda: link.a.post(
            Op.SEND, link.source.sge(length), flags=INLINE))
    link.b.receive(link.sink.sge())
    link.a.cq.take()
    equal(link.b.cq.take().length, length, "length")
    assert link.sink.read()[:length] == data, "the later bytes arrived"


def route_of(qp):
    return next(row["route"] for row in qp.device.mdev.listing("qps")
                if row["handle"] == str(qp.handle))


def keep_ringing(qp):
    for _ in range(200):
        qp.cq.bell(abi.BELL_POLL)


@hostile(*EXITING)
def inline_bytes_are_those_of_the_post(device):
    link = Link(user_pd(device))
    keep_ringing(link.a)
    for length in (1, 16, 220, PAGE) * 6:
        inline_send(link, length)
    keep_ringing(link.a)
    inline_send(link)
    equal(device.mdev.stats()["inline_late"], 0)


@hostile()
def inline_through_every_kind_of_key(device):
    pd = Pd(device)
    link, fast = Link(pd, length=2 * PAGE), FastMr(pd)
    fast.register(link.a)
    link.a.cq.take()
    dma, odd = DmaMr(pd), Mr(pd, 2 * PAGE, 100)
    for memory, start, key in ((odd.memory, odd.start, odd.key),
                               (fast.memory, fast.start, fast.key),
                               (odd.memory, odd.memory, dma.key)):
        sges = (start + PAGE - 150, 300, key), (0, 0, 0), (start, 7, key)
        qp = Link(pd, sges=4)
        data = post_and_overwrite(device, memory, 2 * PAGE, lambda: qp.a.post(
            Op.SEND, *sges, flags=INLINE))
        qp.b.receive(qp.sink.sge())
        equal(qp.b.cq.take().length, 307)
        assert qp.sink.read()[:307] == data[PAGE - 150:PAGE + 150] + data[:7]


@hostile()
def inline_requests_that_wait_in_the_ring(device):
    """Behind a full host queue, and in a list longer than a pass's budget."""
    for size, count in ((4, 8), (512, 400)):
        pd = user_pd(device)
        link = Link(pd, length=4 * count, size=size,
                    cq=Cq(device, pd.ctx, 512))

        def post():
            link.a.queue(Op.SEND, flags=0)
            for number in range(1, count):
                if number == size:
                    link.a.bell()
                link.a.queue(Op.WRITE, link.source.sge(4, 4 * number),
                             flags=INLINE, **link.sink.target(4 * number))
            link.a.bell()
        data = post_and_overwrite(device, link.source.memory, 4 * count, post)
        link.b.receive()
        for _ in range(count):
            link.a.cq.take()
        assert link.sink.read()[4:] == data[4:], "the later bytes arrived"


@hostile()
def inline_datagram_behind_a_lookup(device):
    pd = user_pd(device)
    qp, peer, mr, sink = Qp(pd, Type.UD), Qp(pd, Type.UD), Mr(pd), Mr(pd)
    qp.connect()
    peer.connect().receive(sink.sge())
    qp.send_to(peer, mr.sge(8), dgid=gid(address(98)), flags=INLINE)
    data = post_and_overwrite(device, mr.memory, 100, lambda: qp.send_to(
        peer, mr.sge(100), flags=INLINE))
    peer.cq.take()
    assert sink.read()[40:140] == data, "the later bytes arrived"


@hostile()
def inline_that_cannot_be_copied_fails(device):
    pd = user_pd(device)
    link = Link(pd, length=2 * PAGE)
    link.a.post(Op.READ, link.source.sge(), flags=INLINE, **link.sink.target())
    link.a.cq.take()
    with counted(device, "bad_sge"):
        link.a.post(Op.SEND, link.source.sge(PAGE + 1), flags=INLINE)
    link.a.cq.take(Status.LOC_LEN_ERR)

    # It is not read later, even though it could be by then.
    link = Link(pd, size=1)
    link.a.post(Op.SEND)
    device.mdev.set("max_queue_bytes", device.mdev.stats()["queue_bytes"])
    with counted(device, "over_limit"):
        link.write(flags=INLINE)
    device.mdev.set("max_queue_bytes", "1G")
    link.b.receive()
    link.a.cq.take()
    link.a.cq.take(Status.GENERAL_ERR)

    # A reset frees the payloads that are still in the ring.
    link = Link(pd, size=1)
    link.a.post(Op.SEND)
    before = device.mdev.stats()["queue_bytes"]
    link.write(flags=INLINE)
    equal(device.mdev.stats()["queue_bytes"], before + PAGE)
    link.a.reset()
    equal(device.mdev.stats()["queue_bytes"], before)


@hostile()
def inline_copies_of_one_doorbell_are_bounded(device):
    """Each of these entries needs 32 pages of the cache."""
    pd = Pd(device)
    link, dma = Link(pd, size=1024, sges=32), DmaMr(pd)
    for _ in range(1024):
        link.a.queue(Op.SEND, flags=0)
    link.a.bell()
    wait_for(lambda: device.mdev.stats()["tx"] == 1024, "a full queue")
    before = device.mdev.stats()["queue_bytes"]
    for _ in range(1024):
        link.a.queue(Op.SEND, *[(link.source.memory, 1, dma.key)] * 32,
                     flags=INLINE)
    link.a.bell()
    equal((device.mdev.stats()["queue_bytes"] - before) // PAGE, 32, "copies")


def await_polling(qp):
    wait_for(lambda: keep_ringing(qp) or route_of(qp) == "poll", "polling")


@case
def only_inline_users_stop_being_polled():
    """libfabric sets the flag on empty requests, which need no copy."""
    with new_device(doorbell="auto", kvm=True) as device:
        plain, early = Link(user_pd(device)), Link(user_pd(device))
        asked = Link(user_pd(device), inline=64)
        inline_send(early)
        for link in (plain, early, asked) * 10:
            link.check()
        await_polling(plain.a)
        plain.a.post(Op.WRITE, flags=INLINE, **plain.sink.target())
        plain.a.cq.take()
        for link in (early, asked):
            keep_ringing(link.a)
            equal(route_of(link.a), "kvm")
            inline_send(link)
        await_polling(plain.a)


@hostile("poll")
def a_late_inline_request_fails_and_sends_nothing(device):
    """Also behind others, and when it has waited in its ring."""
    for before in (0, 1, 4):
        link = Link(user_pd(device), size=4)
        link.source.randomize()
        for _ in range(before):
            link.a.post(Op.SEND)
        equal(link.a.state(), State.RTS)
        with counted(device, "inline_late"):
            link.write(flags=INLINE)
            for _ in range(before):
                link.b.receive()
                link.a.cq.take()
        link.a.cq.take(Status.LOC_LEN_ERR)
        equal(link.sink.read(), bytes(PAGE))


@case
def after_a_late_inline_request_no_program_is_polled():
    with new_device(doorbell="poll", kvm=True) as device:
        late, other = Link(user_pd(device)), Link(user_pd(device))
        late.write(flags=INLINE)
        late.a.cq.take(Status.LOC_LEN_ERR)
        wait_for(lambda: route_of(other.a) == "kvm", "an end of polling")
        for link in (other, Link(user_pd(device))):
            keep_ringing(link.a)
            inline_send(link)
        await_polling(Link(user_pd(device.start())).a)


@hostile("trap", "poll")
def user_send_with_invalidate_is_a_send(device):
    link = Link(user_pd(device))
    data = link.source.randomize()
    link.b.receive(link.sink.sge())
    link.a.post(abi.USER_SEND_INV, link.source.sge(), imm=link.sink.key)
    equal(link.a.cq.take().opcode, 0, "opcode")
    equal(link.b.cq.take().flags, 0, "flags")
    assert link.sink.read() == data
    link.check()


@hostile("poll")
def a_send_does_not_overtake_a_receive(device):
    """Writes keep the send queue hot, and 300 others make cold turns rare."""
    pd = user_pd(device)
    idle = Qp(pd, size=1)
    for _ in range(300):
        Qp(pd, size=1, cq=idle.cq)
    for own in (True, False):
        a, mr = Qp(pd), Mr(pd)
        b = a if own else Qp(pd).connect(a)
        a.connect(b, rnr_retry=0)
        for _ in range(5):
            until = time.monotonic() + 0.03
            while time.monotonic() < until:
                a.post(Op.WRITE, **mr.target())
                while not a.cq.ring.pop():
                    os.sched_yield()
            b.rq.push(abi.WQE_RECV.pack())
            a.post(Op.SEND)
            a.cq.take()
            b.cq.take()


@hostile()
def limits_are_esxis_at_least(device):
    """A NIC's own limit on SGEs comes first."""
    sges = min(16, strict.CHOSEN.sges) if strict.CHOSEN else 16
    for name, least in dict(max_qp=32768, max_qp_wr=1024, max_sge=sges,
                            max_cq=4096, max_cqe=262144,
                            max_mr=262144).items():
        assert getattr(device.caps, name) >= least, (name, device.caps)


@hostile()
def largest_cq_can_be_filled(device):
    """By flushed receives, whose entries can stay all zeros."""
    size, step = 262144, 16384
    pd = user_pd(device)
    cq = Cq(device, pd.ctx, size)
    qp = Qp(pd, size=step, sges=1, cq=cq).init()
    qp.modify(state=State.ERR)
    for count in range(step, size + 1, step):
        device.set_word(qp.rq.tail_at, count % (2 * step))
        qp.bell(abi.BELL_RECV)
        wait_for(lambda: device.word(cq.ring.tail_at) == count, "the CQEs")
    equal(device.mdev.stats()["cq_overrun"], 0)
    cq.ring.index = size - 1
    equal(cq.take(Status.WR_FLUSH_ERR).qp, qp.handle)


def register_one_page_often(pd, length, offset):
    device, count = pd.device, -(-(offset + length) // PAGE)
    Mr(pd, start=0x7f0000000000 + offset, length=length, npages=count,
       pdir=device.directory([device.allocate(PAGE)] * count)).destroy()


@hostile()
def advertised_mr_size_works_at_any_offset(device):
    pd = user_pd(device)
    register_one_page_often(pd, device.caps.max_mr_size, PAGE - 1)
    # The guest's driver compares each MR with what the field says by then.
    equal(abi.CAPS.unpack(device.ram, device.dsr - RAM + abi.DSR.size)
          .max_mr_size, 1 << 30)


@hostile(max_pinned_bytes="8M")
def advertised_mr_size_fits_the_pin_limit(device):
    strict.need_mr_pages((16 << 20) // PAGE)
    pd = user_pd(device)
    Link(pd)
    assert device.caps.max_mr_size > 6 << 20
    register_one_page_often(pd, device.caps.max_mr_size, PAGE - 1)
    device.mdev.set("max_pinned_bytes", "16M")
    assert device.start().caps.max_mr_size > 12 << 20


def link_from(one, other):
    """Between the addresses at index 1."""
    ends = [(Qp(pd := user_pd(device)).init(), Mr(pd))
            for device in (one, other)]
    for (qp, _), (peer, _) in (ends, ends[::-1]):
        qp.ready_to_receive(peer, sgid_index=1, dgid=peer.device.gid_0)
        qp.ready_to_send()
    (a, source), (_, sink) = ends
    data = source.randomize()
    a.post(Op.WRITE, source.sge(), **sink.target())
    a.cq.take()
    assert sink.read() == data
    return a


@hostile()
def gid_0_follows_the_mac(device):
    device.gid_0 = gid(GID_0)
    device.bind(1, device.gid_0)
    with refused(device, "bad_gid", EACCES):
        link_from(device, device)
    equal(device.mdev.listing("refusals"),
          [dict(kind="source", address=GID_0, cause="not-granted")])

    connect([ip_address(GID_0)])
    try:
        host().await_gid(GID_0)
        device.mdev.set("mac", MAC)
        wait_for(lambda: {"index": "1", "address": GID_0, "state": "usable"}
                 in device.mdev.listing("gids"), "the GID")
        qp = link_from(device, device)
        device.mdev.set("mac", "")
        equal(qp.state(), State.ERR)
    finally:
        disconnect([ip_address(GID_0)])


@case
def refusals_are_bounded_and_forgotten():
    with new_device() as device:
        for number in range(100, 120):
            with refused(device, "bad_gid", EACCES):
                device.bind(1, gid(address(number)))
        equal([row["address"] for row in device.mdev.listing("refusals")],
              [address(number) for number in range(104, 120)])
        device.reset()
        equal(device.mdev.listing("refusals"), [])


ktap.main()
