# SPDX-License-Identifier: GPL-2.0
"""Passes over all that a device offers, given the features that it lacks."""

import os
import struct

from harness import strict
from harness.ktap import equal

from .abi import PAGE, Flag, Op, State, Status, Type
from .objects import DmaMr, FastMr, Gsi, Link, Mr, Pd, Qp, Srq, cm_message

GRH_SIZE = 40
WC_GRH = 1
# A guest's kernel tells the type of a datagram by these bytes.
IPV4_HEADER = bytes(20) + b"\x45"
LOUD = Flag.SIGNALED | Flag.SOLICITED


def both_pds(device):
    return Pd(device), Pd(device, device.new_context())


def arrived(mr, data):
    assert mr.read()[:len(data)] == data, "the payload is wrong"


def must_fail(function, what):
    try:
        function()
    except OSError:
        return
    raise AssertionError(f"{what} succeeded, but should fail")


def transfers(pd):
    link = Link(pd, length=3 * PAGE)
    source, sink = link.source, link.sink
    for opcode in (Op.WRITE, Op.WRITE_IMM, Op.SEND, Op.SEND_IMM):
        data = source.randomize()
        if opcode != Op.WRITE:
            link.b.receive(sink.sge())
        link.a.post(opcode, source.sge(99), source.sge(len(data) - 99, 99),
                    imm=7, flags=LOUD, **sink.target())
        link.a.cq.take()
        if opcode != Op.WRITE:
            cqe = link.b.cq.take()
            equal((cqe.length, cqe.imm), (len(data), 7 * (opcode != Op.SEND)))
        arrived(sink, data)
    data = sink.randomize()
    link.a.post(Op.READ, source.sge(), flags=LOUD, **sink.target())
    link.a.cq.take()
    arrived(source, data)


def atomics(pd, offered):
    link = Link(pd)
    pd.device.store(link.sink.memory, struct.pack("Q", 40))
    for opcode, operand, before, after in ((Op.FETCH_ADD, 2, 40, 42),
                                           (Op.CMP_SWAP, 42, 42, 9)):
        link.a.post(opcode, link.source.sge(8), operand=operand, swap=9,
                    flags=LOUD, **link.sink.target())
        if not offered:
            link.a.cq.take(Status.LOC_QP_OP_ERR)
            return
        link.a.cq.take()
        arrived(link.source, struct.pack("Q", before))
        arrived(link.sink, struct.pack("Q", after))


def datagram(pd):
    sender, receiver = (Qp(pd, Type.UD).connect() for _ in range(2))
    source, sink = Mr(pd, 200), Mr(pd, GRH_SIZE + 200)
    data = source.randomize()
    receiver.receive(sink.sge())
    sender.send_to(receiver, source.sge())
    sender.cq.take()
    cqe = receiver.cq.take()
    assert sink.read()[GRH_SIZE:] == data, "the payload is wrong"
    equal(cqe.src_qp, sender.qpn, "the source")
    equal(cqe.flags, WC_GRH, "flags")
    equal(sink.read()[:21], IPV4_HEADER, "the start of the header")


def shared_receive(pd, srq=None):
    srq = srq or Srq(pd)
    link = Link(pd, shared=srq)
    data = link.source.randomize()
    srq.receive(link.sink.sge())
    link.a.post(Op.SEND, link.source.sge())
    link.a.cq.take()
    link.b.cq.take()
    arrived(link.sink, data)
    return link


def dma_key(pd):
    link, key = Link(pd), DmaMr(pd).key
    address, data = pd.device.allocate(2 * PAGE) + 4000, os.urandom(500)
    pd.device.store(address, data)
    link.a.post(Op.WRITE, (address, len(data), key), **link.sink.target())
    link.a.cq.take()
    arrived(link.sink, data)


def fast_registration(pd):
    link, fast = Link(pd, length=4 * PAGE), FastMr(pd)
    for remotely in (False, True, False):
        fast.register(link.b, flags=LOUD)
        link.b.cq.take()
        data = link.source.randomize()
        link.write(**fast.target())
        link.a.cq.take()
        arrived(fast, data)
        if remotely:
            link.b.receive(link.sink.sge())
            link.a.post(Op.SEND_INV, link.source.sge(8), imm=fast.key)
            link.a.cq.take()
        else:
            link.b.post(Op.LOCAL_INV, imm=fast.key, flags=LOUD)
        link.b.cq.take()


def management(device):
    gsi = Gsi(device)
    gsi.listen()
    gsi.tell(gsi, cm_message(), flags=0)
    equal(gsi.message(), cm_message())
    gsi.destroy()


def every_verb(device, lacks):
    kernel, user = both_pds(device)
    for pd in (kernel, user):
        transfers(pd)
        atomics(pd, strict.ATOMICS not in lacks)
        if strict.UD in lacks:
            must_fail(lambda: Qp(pd, Type.UD), "a UD QP")
        else:
            datagram(pd)
    equal(bool(device.caps.max_srq), strict.SRQ not in lacks, "SRQs offered")
    if device.caps.max_srq:
        shared_receive(user)
    dma_key(kernel)
    management(device)
    equal(bool(device.caps.max_fast_reg_pages), strict.FAST_REG not in lacks,
          "fast registration offered")
    if device.caps.max_fast_reg_pages:
        fast_registration(kernel)


def busy_link(pd):
    """It has an unsignalled send done, and a send and receives that wait."""
    link = Link(pd)
    link.write(flags=0)
    for number in range(3):
        link.a.receive(link.source.sge(), wr_id=number + 1)
    link.a.post(Op.SEND, link.source.sge(), wr_id=9)
    return link


def every_stop(device, lacks):
    """Stops busy QPs by ERR, RESET and destroying, and then the device."""
    for pd in both_pds(device):
        link = busy_link(pd)
        link.a.modify(state=State.ERR)
        flushed = set()
        while not flushed >= {1, 2, 3, 9}:
            flushed.add(link.a.cq.take(Status.WR_FLUSH_ERR).wr_id)

        link = busy_link(pd)
        link.a.reset()
        link.b.reset()
        equal(link.a.state(), State.RESET, "the state")
        if strict.REUSE in lacks:
            must_fail(link.a.init, "INIT after RESET")
        else:
            list(iter(link.a.cq.ring.pop, None))
            link.a.connect(link.b, 0x5000)
            link.b.connect(link.a, 0x5000)
            link.check()

        busy_link(pd).a.destroy()
        Qp(pd).destroy()
        Qp(pd).init().destroy()
        unused = Qp(pd)
        unused.reset()
        unused.init()
        busy_link(pd)
    device.reset()
    device.mdev.check_released()
    Link(Pd(device.start())).check()
