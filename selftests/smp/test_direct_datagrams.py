#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""A copied datagram is what the host device would have delivered."""

import random
import struct

from driver.abi import PAGE, Flag, Op, State, Status, Type
from driver.device import gid
from driver.fixtures import THEIRS, counted, user_pd
from driver.linked import in_each_form, moved, same, two_devices
from driver.objects import GRH_SIZE, QKEY, Mr, Qp, Srq
from harness import ktap
from harness.ktap import case, equal

LENGTHS = (0, 1, 3, 4, 100, 1023, 1024)


class Station:
    def __init__(self, device, shared=False):
        self.device, self.pd = device, user_pd(device)
        self.srq = Srq(self.pd) if shared else None
        self.qp = Qp(self.pd, Type.UD, shared=self.srq).connect()
        self.source, self.sink = Mr(self.pd, 2 * PAGE), Mr(self.pd, 16 * PAGE)

    def receive(self, slot=0, length=PAGE):
        (self.srq or self.qp).receive(
            self.sink.sge(30, slot * PAGE),
            self.sink.sge(length - 30, slot * PAGE + 30), wr_id=slot)

    def send(self, peer, length=8, **fields):
        self.qp.send_to(peer.qp, self.source.sge(length), **fields)
        self.qp.cq.take()

    def take(self):
        cqe = self.qp.cq.take()
        return cqe, self.sink.read()[cqe.wr_id * PAGE:][:cqe.length]


def play(seed, direct, across):
    pick = random.Random(seed)
    with two_devices(direct) as (ours, theirs):
        a, b = Station(ours), Station(theirs if across else ours, seed % 2)
        ours.store(a.source.memory, pick.randbytes(2 * PAGE))
        outcome = {"completions": [], "bytes": []}
        for _ in range(4):
            for slot in range(12):
                b.receive(slot)
            for slot in range(12):
                # These must take no receive.
                for spoiled in ({"qkey": QKEY + 1}, {"dgid": gid(THEIRS)})[
                        :pick.choice((0, 0, 1, 2))]:
                    a.qp.queue(Op.SEND, flags=0,
                               **a.qp.address_of(b.qp) | spoiled)
                a.qp.queue(
                    pick.choice((Op.SEND, Op.SEND_IMM)),
                    *(a.source.sge(pick.choice(LENGTHS) // 2,
                                   pick.randrange(PAGE)) for _ in range(2)),
                    flags=Flag.SIGNALED | pick.choice((0, Flag.INLINE)),
                    imm=pick.getrandbits(32), flow=pick.randrange(64) << 22,
                    **a.qp.address_of(b.qp))
                a.qp.bell()
                equal(a.qp.cq.take().qp, a.qp.handle)
            for _ in range(12):
                cqe, data = b.take()
                equal((cqe.qp, cqe.src_qp), (b.qp.handle, a.qp.qpn))
                if direct != "off":
                    equal(sum(struct.unpack(">10H", data[20:40])) % 0xffff, 0,
                          "the header's checksum")
                outcome["completions"].append(cqe._replace(qp=0, src_qp=0))
                # All but the IP header's ID and checksum.
                outcome["bytes"].append(data[:24] + data[26:30] + data[32:])
        equal([moved(ours, "direct_tx"), moved(b.device, "direct_rx")],
              [48 * (direct != "off")] * 2, "the copies")
        return outcome


@case
def differential():
    for seed in range(4):
        for direct, across in (("self", False), ("all", True)):
            same(play(seed, direct, across), play(seed, "off", across),
                 f"seed {seed}, {direct}")


@in_each_form
def one_with_no_receive_or_too_short_a_receive_is_dropped(ours, theirs):
    a, b = Station(ours), Station(theirs)
    with counted(theirs, "rx_dropped"):
        a.send(b, 1)
    b.receive(length=GRH_SIZE + 2)
    with counted(theirs, "rx_dropped"):
        a.send(b, 3)
    a.send(b, 2)
    equal((b.take()[0].length, moved(ours, "direct_tx")), (GRH_SIZE + 2, 3))


@in_each_form
def a_qp_gets_none_before_rtr_or_after_an_error(ours, theirs):
    a, b = Station(ours), Station(theirs)
    b.qp.reset()
    b.qp.init()
    b.receive()
    a.send(b)
    b.qp.modify(state=State.ERR)
    a.send(b)
    b.qp.cq.take(Status.WR_FLUSH_ERR)
    equal((b.sink.read(), moved(ours, "direct_tx")), (bytes(b.sink.size), 0))


@in_each_form
def a_changed_qkey_applies_at_once(ours, theirs):
    a, b = Station(ours), Station(theirs)
    b.receive()
    b.qp.modify(state=State.RTS, qkey=QKEY + 1)
    a.send(b, 1)
    a.send(b, 2, qkey=QKEY + 1)
    equal((b.take()[0].length, moved(ours, "direct_tx")), (GRH_SIZE + 2, 1))


@in_each_form
def a_drained_queue_sends_nothing(ours, theirs):
    a, b = Station(ours), Station(theirs)
    a.qp.modify(state=State.SQD)
    with counted(ours, "tx"):
        a.qp.send_to(b.qp)
    equal(moved(ours, "direct_tx"), 0)


@case
def both_settings_must_allow_the_copy():
    for settings in (("all", "self"), ("self", "all")):
        with two_devices() as devices:
            for device, setting in zip(devices, settings):
                device.mdev.set("direct", setting)
            a, b = map(Station, devices)
            b.receive()
            a.send(b)
            b.take()
            equal([moved(a.device, name)
                   for name in ("direct_tx", "direct_denied")], [0, 1])


ktap.main()
