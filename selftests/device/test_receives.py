#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""A receive meets its message as on a NIC, whenever the module reads its ring.

EXACT_ROUNDS lengthens the cases in which the peer sends at once.
"""

import contextlib
import os
import time
from errno import EOPNOTSUPP
from typing import Iterator

from driver import abi
from driver.abi import PAGE, Cmd, Event, Flag, Op, State, Status, Type
from driver.device import gid
from driver.fixtures import (SPARE, THEIRS, bystander, counted, hostile,
                             new_device, parameters, refused, user_pd)
from driver.migration import set_limit
from driver.objects import (Cq, DmaMr, FastMr, Gsi, Link, Mr, Pd, Qp, Srq,
                            entry)
from harness import ktap, strict
from harness.ktap import case, equal, wait_for

ROUNDS = int(os.environ.get("EXACT_ROUNDS", 100))
BOTH = ("trap", "poll")
HEADER = 40
SL_OFFSET = 48


class Receiver:
    """A QP of either type, with or without an SRQ, and its sender."""

    def __init__(self, pd, kind, shared, peer_pd=None, **rts):
        peer_pd = peer_pd or pd
        self.srq = Srq(pd) if shared else None
        self.qp, self.peer = Qp(pd, kind, shared=self.srq), Qp(peer_pd, kind)
        self.queue = self.srq or self.qp
        self.source, self.sink = Mr(peer_pd), Mr(pd)
        self.header = HEADER if kind == Type.UD else 0
        for one, other in ((self.qp, self.peer), (self.peer, self.qp)):
            one.connect(None if self.header else other, **rts)

    def send(self, length, status=Status.SUCCESS, **fields):
        if self.header:
            self.peer.send_to(self.qp, self.source.sge(length), **fields)
        else:
            self.peer.post(Op.SEND, self.source.sge(length))
        self.peer.cq.take(Status.SUCCESS if self.header else status)


def receivers(pd) -> Iterator[Receiver]:
    for kind in (Type.RC, Type.UD):
        for shared in (False, True):
            if not (kind == Type.UD and strict.lacks(strict.UD)
                    or shared and strict.lacks(strict.SRQ)):
                yield Receiver(pd, kind, shared)


@contextlib.contextmanager
def hard_to_poll() -> Iterator[tuple[Pd, Pd]]:
    """A polled program with many cold queues, and a peer that is not."""
    with new_device(doorbell="poll", direct="all") as ours, \
            new_device(SPARE, doorbell="trap", direct="all") as theirs:
        pd = user_pd(ours)
        idle = Qp(pd, size=1)
        for _ in range(100):
            Qp(pd, size=1, cq=idle.cq)
        yield pd, user_pd(theirs)


def the_peer_sends_at_once(kind, shared):
    """The receive has no doorbell, as when a later one has overwritten it."""
    with hard_to_poll() as (pd, peer_pd):
        ends = Receiver(pd, kind, shared, peer_pd, rnr_retry=0)
        for number in range(ROUNDS):
            # Now and then the queue goes cold, and the worker to sleep.
            if number % (ROUNDS // 10) == 0:
                time.sleep(0.03)
            ends.queue.rq.push(entry(abi.WQE_RECV, [ends.sink.sge()],
                                     dict(wr_id=number)))
            ends.send(8)
            equal(ends.qp.cq.take().wr_id, number)
        equal(pd.device.mdev.stats()["rx_dropped"], 0)


for arguments in ((Type.UD, False), (Type.UD, True), (Type.RC, False)):
    if not strict.CHOSEN:
        ktap.add_case(f"the_peer_sends_at_once_{arguments[0].name}" +
                      "_srq" * arguments[1], the_peer_sends_at_once,
                      *arguments, seconds=300 + ROUNDS // 20)


@case
def a_linked_sender_still_runs_out_of_retries():
    with hard_to_poll() as (pd, peer_pd):
        ends = Receiver(pd, Type.RC, False, peer_pd, rnr_retry=0)
        start = time.monotonic()
        ends.send(8, Status.RNR_RETRY_EXC_ERR)
        assert time.monotonic() - start < 0.9 * ktap.SLOW, "it sat out"


@case
def only_programs_with_limited_retries_stop_being_polled():
    """Neither slow doorbells nor idleness may be why a program has exits."""
    def modes(*links):
        for link in links * 20:
            link.peer.cq.bell(abi.BELL_POLL)
        rows = {int(row["handle"]): row["route"]
                for row in links[0].qp.device.mdev.listing("qps")}
        return [rows[link.qp.handle] for link in links]

    for mode in ("auto", "poll"):
        with parameters(poll_threshold=1, poll_idle_us=10**9), new_device(
                doorbell=mode, kvm=True, direct="self") as device:
            ends = [Receiver(user_pd(device), Type.RC, False, rnr_retry=count)
                    for count in (7, 6)]
            for link in ends * 10:
                link.qp.receive(link.sink.sge())
                link.send(8)
            for link in ends:
                wait_for(lambda: modes(link) == ["poll"], "polling")
            # Without the link, the host device needs each receive in time.
            device.mdev.set("direct", "off")
            wait_for(lambda: modes(ends[1]) == ["kvm"], "an end of polling")
            wait_for(lambda: modes(*ends) == ["poll", "kvm"], "the other")
            for qp in (ends[1].qp, ends[1].peer):
                qp.modify(state=State.ERR)
            wait_for(lambda: modes(ends[1]) == ["poll"], "polling again")


@hostile(*BOTH)
def only_the_bytes_that_arrive_are_checked(device):
    pd = user_pd(device)
    for direct in ("off", "self"):
        device.mdev.set("direct", direct)
        for ends in receivers(pd):
            room = ends.header + 64
            beyond = ends.sink.sge(1024, PAGE - room)
            for sges in ([beyond], [beyond, (8, 100, 0)],
                         [ends.sink.sge(room, PAGE - room),
                          (2**64 - 1, 9, 1)]):
                data = ends.source.randomize()[:64]
                ends.queue.receive(*sges)
                ends.send(64)
                equal(ends.qp.cq.take().length, room, "length")
                assert ends.sink.read()[-64:] == data, "the payload is wrong"
            behind = device.load(ends.sink.memory + PAGE, 64)
            ends.queue.receive(beyond)
            ends.send(65, Status.REM_OP_ERR)
            ends.qp.cq.take(Status.LOC_QP_OP_ERR)
            wait_for(lambda: ends.qp.state() == State.ERR, "the QP to fail")
            equal(device.load(ends.sink.memory + PAGE, 64), behind)
    # Three on each kind of queue, and the two datagrams that failed theirs.
    if not strict.CHOSEN:
        equal(device.mdev.stats()["direct_rx"], 4 * 3 + 2)


@hostile(*BOTH)
def a_buffer_that_is_never_used_needs_no_key(device):
    link = Link(user_pd(device))
    for opcode, fields in ((Op.WRITE_IMM, link.sink.target()), (Op.SEND, {})):
        link.b.receive((0x1000, 64, 0))
        link.a.post(opcode, *[link.source.sge(8)] * bool(fields), **fields)
        link.a.cq.take()
        link.b.cq.take()


@hostile()
def a_bad_key_fails_when_a_byte_arrives(device):
    pd = Pd(device)
    stale, foreign, dma = Mr(pd), Mr(Pd(device)), DmaMr(pd)
    stale.destroy()
    for sge in (stale.sge(), foreign.sge(), Mr(pd, access=0).sge(),
                bystander().link.sink.sge(), (foreign.memory, 64, 0),
                (1 << 40, 64, dma.key), (1 << 40, 64 * PAGE, dma.key)):
        before = foreign.randomize(), bystander().link.sink.read()
        for ends in receivers(pd):
            ends.source.randomize()
            ends.queue.receive(sge)
            ends.send(8, Status.REM_OP_ERR)
            ends.qp.cq.take(Status.LOC_QP_OP_ERR)
        equal((foreign.read(), bystander().link.sink.read()), before)


@hostile()
def a_receive_may_precede_its_registration(device):
    pd = Pd(device)
    link, mr = Link(pd), FastMr(pd)
    link.b.receive((mr.start, 64, mr.key & ~0xff | (mr.key + 1) & 0xff))
    mr.register(link.b)
    link.b.cq.take()
    data = link.source.randomize()[:64]
    link.a.post(Op.SEND, link.source.sge(64))
    link.b.cq.take()
    equal(mr.read()[:64], data)


@case
def a_destroy_comes_after_earlier_posts():
    """The write is in its ring, with no doorbell, when its MR or QP goes."""
    with hard_to_poll() as (pd, _):
        for victim in ("source", "a") * 5:
            link = Link(pd)
            data = link.source.randomize()
            time.sleep(0.02)
            link.a.queue(Op.WRITE, link.source.sge(), **link.sink.target())
            getattr(link, victim).destroy()
            assert link.sink.read() == data, f"lost with the {victim}"


@hostile(*BOTH)
def a_send_keeps_its_slot_until_it_ends(device):
    link = Link(user_pd(device), size=32)
    for number in range(32):
        link.a.post(Op.SEND, flags=Flag.SIGNALED * (number % 2))
    wait_for(lambda: device.mdev.stats()["tx"] == 32, "the sends")
    equal(device.word(link.a.sq.head_at), 0, "the head")
    for done in range(2, 34, 2):
        link.b.receive()
        link.b.receive()
        link.a.cq.take()
        equal(device.word(link.a.sq.head_at), done, "the head")


@hostile(*BOTH)
def a_datagram_without_room_is_dropped(device):
    ends = Receiver(user_pd(device), Type.UD, False)
    with counted(device, "rx_dropped"):
        ends.send(8)
    ends.qp.receive(ends.sink.sge(HEADER + 16), wr_id=1)
    with counted(device, "rx_dropped"):
        ends.send(17)
    ends.send(16)
    cqe = ends.qp.cq.take()
    equal((cqe.wr_id, cqe.length, cqe.src_qp), (1, HEADER + 16, ends.peer.qpn))


@hostile()
def a_burst_of_datagrams_fills_the_whole_ring(device):
    pd = user_pd(device)
    for _ in range(2):
        qp, mr = Qp(pd, Type.UD, size=64, cq=Cq(device, pd.ctx, 64)), Mr(pd)
        qp.connect()
        for _ in range(3):
            for number in range(64):
                qp.receive(mr.sge(), wr_id=number)
                qp.queue(Op.SEND, flags=0, **qp.address_of(qp))
            qp.bell()
            equal([qp.cq.take().wr_id for _ in range(64)], list(range(64)))
        qp.receive(mr.sge())
        qp.modify(state=State.ERR)
        qp.cq.take(Status.WR_FLUSH_ERR)


@hostile()
def a_datagram_for_another_address_stays_out(device):
    ends = Receiver(user_pd(device), Type.UD, False)
    ends.qp.receive(ends.sink.sge())
    ends.source.randomize()
    with counted(device, "rx_dropped"):
        ends.send(64, dgid=gid(THEIRS))
    equal(ends.sink.read(), bytes(PAGE))


@hostile()
def a_datagram_shows_its_family_as_each_reader_expects(device):
    """UCX reads a program's service level, and Linux 5.10 needs the header."""
    for pd, level in ((user_pd(device), 2), (Pd(device), 0)):
        ends = Receiver(pd, Type.UD, False)
        ends.sink.randomize()
        ends.qp.receive(ends.sink.sge())
        ends.send(8)
        equal(ends.qp.cq.take().flags, 1, "flags")
        equal(ends.qp.cq.raw[SL_OFFSET], level, "the service level")
        header = ends.sink.read()[:HEADER]
        equal((header[:21], header[36:]),
              (bytes(20) + b"\x45", device.gid[12:]))
    (gsi := Gsi(device)).check()
    equal(abi.CQE.unpack(gsi.cq.raw).flags, 1, "flags")


@hostile(*BOTH)
def an_srq_serves_one_type_of_qp(device):
    pd = user_pd(device)
    for first, second in ((Type.UD, Type.RC), (Type.RC, Type.UD)):
        srq, mr = Srq(pd), Mr(pd)
        for number in range(3):
            srq.receive(mr.sge(), wr_id=number)
        set_limit(srq, 2)
        equal(device.command(Cmd.QUERY_SRQ, handle=srq.handle).limit, 2)
        qps = [Qp(pd, first, shared=srq) for _ in range(2)]
        with refused(device, "bad_value", EOPNOTSUPP):
            Qp(pd, second, shared=srq)
        for number, qp in enumerate(qps):
            equal(device.events(), [])
            qp.connect(qp if first == Type.RC else None)
            qp.post(Op.SEND, flags=0,
                    **qp.address_of(qp) if first == Type.UD else {})
            equal(qp.cq.take().wr_id, number)
        device.await_event(Event.SRQ_LIMIT, srq.handle)
        equal(device.command(Cmd.QUERY_SRQ, handle=srq.handle).limit, 0)


@hostile("poll")
def an_srq_that_nothing_names_is_not_read(device):
    """The guest may have given up its creation, and reused the pages."""
    srq = Srq(pd := user_pd(device))
    srq.receive(num_sge=99)
    Link(pd).check()
    equal((device.word(srq.rq.head_at), device.events()), (0, []))


ktap.main()
