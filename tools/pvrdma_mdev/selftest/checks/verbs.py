# SPDX-License-Identifier: GPL-2.0
"""selftest's checks of each verb. Each starts on a device just reset."""

from __future__ import annotations

import os

from ...emulator import abi
from ...emulator.abi import PAGE, Op, Record, Status
from ...emulator.expect import Skip, equal, require
from ...emulator.objects import (GRH_SIZE, DmaMr, FastMr, Gsi, Mr, Qp, Sge,
                                 Srq, cm_message)
from ..bench import Bench, Pair, same, succeeded

# A CQE's flags, and the opcodes of its receives.
WITH_GRH, WITH_IMM, WITH_INVALIDATE = 1, 2, 4
RECV, RECV_OF_WRITE = 128, 129


def deliver(pair: Pair, length: int | None = None, opcode: int = Op.SEND,
            queue: Srq | None = None, **fields: int) -> Record:
    """Sends new data, which must arrive and change nothing else."""
    data, old = pair.source.randomize()[:length], pair.sink.read()
    (queue or pair.b).receive(pair.sink.sge(), wr_id=2)
    pair.a.post(opcode, pair.source.sge(length), wr_id=1, **fields)
    equal(succeeded(pair.a).wr_id, 1, "the send's ID")
    cqe = succeeded(pair.b)
    equal((cqe.wr_id, cqe.length), (2, len(data)), "the ID and length")
    same(pair.sink.read(), data + old[len(data):])
    return cqe


def _refused(qp: Qp, what: str) -> None:
    """NICs differ in which remote error they report."""
    status = Status(qp.cq.next().status)
    require(status.name.startswith("REM_"),
            f"{what} ended with {status.name}")


def send(bench: Bench) -> None:
    pair = bench.pair()
    # Enough for the rings to wrap.
    for length in (1, 64, 1025, PAGE, None) * 8:
        equal(deliver(pair, length).opcode, RECV, "the opcode")


def immediate_data(bench: Bench) -> None:
    pair = bench.pair()
    for opcode, received, imm in ((Op.SEND_IMM, RECV, 0x01020304),
                                  (Op.WRITE_IMM, RECV_OF_WRITE, 0xf1f2f3f4)):
        cqe = deliver(pair, None, opcode, imm=imm, **pair.sink.target())
        equal((cqe.opcode, cqe.flags & WITH_IMM, cqe.imm),
              (received, WITH_IMM, imm), "the opcode, flag and value")


def _copy(pair: Pair, opcode: int, origin: Mr, goal: Mr) -> None:
    for length, offset in ((1, 0), (2 * PAGE + 1, 77), (origin.size, 0)):
        data, old = origin.randomize(), goal.read()
        end = offset + length
        pair.a.post(opcode, pair.source.sge(length, offset),
                    **pair.sink.target(offset))
        succeeded(pair.a)
        same(goal.read(), old[:offset] + data[offset:end] + old[end:])


def write(bench: Bench) -> None:
    pair = bench.pair()
    _copy(pair, Op.WRITE, pair.source, pair.sink)


def read(bench: Bench) -> None:
    pair = bench.pair()
    _copy(pair, Op.READ, pair.sink, pair.source)


def atomics(bench: Bench) -> None:
    if not bench.caps.atomic_ops:
        raise Skip("the device offers no atomics")
    pair, value = bench.pair(size=8), 0x01020304fffffffe
    bench.device.store(pair.sink.memory, value.to_bytes(8, "little"))
    for opcode, operand, swap, after in (
            (Op.FETCH_ADD, 5, 0, value + 5),
            (Op.CMP_SWAP, value, 1, value + 5),
            (Op.CMP_SWAP, value + 5, 1 << 40, 1 << 40)):
        before = pair.sink.read()
        pair.source.randomize()
        pair.a.post(opcode, pair.source.sge(), operand=operand, swap=swap,
                    **pair.sink.target())
        succeeded(pair.a)
        same(pair.source.read(), before, f"the result of {opcode.name}")
        same(pair.sink.read(), after.to_bytes(8, "little"),
             f"the target of {opcode.name}")


def several_sges(bench: Bench) -> str:
    """A piece of each kilobyte, last first."""
    most, step, piece = bench.caps.max_sge, 1024, 701
    if most < 2:
        raise Skip("the device offers one SGE")
    pair = bench.pair(size=most * step, sges=most)

    def pieces(mr: Mr, count: int) -> list[Sge]:
        return [mr.sge(piece, n * step) for n in reversed(range(count))]

    def gathered(mr: Mr, count: int) -> bytes:
        data = mr.read()
        return b"".join(data[n * step:][:piece]
                        for n in reversed(range(count)))

    pair.b.receive(*pieces(pair.sink, most))
    pair.a.post(Op.SEND, *pieces(pair.source, most))
    succeeded(pair.a)
    equal(succeeded(pair.b).length, most * piece, "the length")
    same(gathered(pair.sink, most), gathered(pair.source, most))
    reads = max(bench.caps.max_sge_rd, 1)
    for opcode, count in ((Op.WRITE, most), (Op.READ, reads)):
        pair.source.randomize()
        pair.a.post(opcode, *pieces(pair.source, count), **pair.sink.target())
        succeeded(pair.a)
        same(pair.sink.read()[:count * piece], gathered(pair.source, count),
             f"the data of {opcode.name}")
    return f"{most}, and {reads} in a read"


def empty_requests(bench: Bench) -> None:
    """Each follows a full one, whose SGE a driver could use again."""
    pair = bench.pair()
    for opcode in (Op.SEND, Op.WRITE, Op.WRITE_IMM, Op.READ):
        for count in (0, 1):
            sges = [pair.source.sge(0)] * count
            deliver(pair)
            before = pair.source.randomize() + pair.sink.read()
            received = opcode in (Op.SEND, Op.WRITE_IMM)
            if received:
                pair.b.receive()
            pair.a.post(opcode, *sges, **pair.sink.target())
            succeeded(pair.a)
            if received:
                equal(succeeded(pair.b).length, 0, "the length")
            same(pair.source.read() + pair.sink.read(), before,
                 f"memory after an empty {opcode.name}")


def ud(bench: Bench) -> None:
    pd, mtu = bench.user_pd(), 128 << bench.port.active_mtu
    with bench.optional("UD", "qedr"):
        a = bench.qp(pd, abi.Type.UD)
    a, b = a.connect(), bench.qp(pd, abi.Type.UD).connect()
    source, sink = Mr(pd, mtu), Mr(pd, GRH_SIZE + mtu)
    for length in (1, mtu):
        data = source.randomize()[:length]
        b.receive(sink.sge())
        with bench.bound():
            a.send_to(b, source.sge(length))
            succeeded(a)
            cqe = succeeded(b)
        equal((cqe.length, cqe.src_qp, cqe.flags & WITH_GRH),
              (GRH_SIZE + length, a.qpn, WITH_GRH),
              "the length, sender and GRH flag")
        same(sink.read()[GRH_SIZE:cqe.length], data)
        # Either version of IP has the destination last.
        same(sink.read()[GRH_SIZE - 4:GRH_SIZE], bench.device.gid[-4:],
             "the header's address")


def srq(bench: Bench) -> None:
    if not bench.caps.max_srq:
        raise Skip("the device offers no SRQs")
    pd = bench.user_pd()
    shared = Srq(pd, 16, 1)
    for pair in [bench.pair(pd, srq=shared) for _ in range(2)] * 20:
        deliver(pair, queue=shared)


def dma_key(bench: Bench) -> None:
    """A guest's kernel names memory by its address. Both buffers straddle."""
    pd, device, length = bench.kernel_pd(), bench.device, 3000
    pair, key = bench.pair(pd, length), DmaMr(pd).key
    outbox, inbox = (device.allocate(2 * PAGE) + at for at in (2000, 3001))
    device.store(outbox, data := os.urandom(length))
    pair.b.receive((inbox, length, key))
    pair.a.post(Op.SEND, (outbox, length, key))
    succeeded(pair.a)
    equal(succeeded(pair.b).length, length, "the length")
    same(device.load(inbox, length), data)
    pair.a.post(Op.READ, (inbox, length, key), **pair.sink.target())
    succeeded(pair.a)
    same(device.load(inbox, length), pair.sink.read(), "the data read")


def _fast_registration(bench: Bench, remote: bool) -> None:
    """An MR works until it is invalidated, and again with its next key."""
    count = min(bench.caps.max_fast_reg_pages, 16)
    if not count:
        raise Skip("the device offers no fast registration")
    pd = bench.kernel_pd()
    pair, mr = bench.pair(pd, count * PAGE), FastMr(pd, count)
    for _ in range(3):
        mr.register(pair.b, access=abi.ALL_ACCESS & ~abi.Access.ATOMIC)
        succeeded(pair.b)
        _copy_all(pair, mr)
        succeeded(pair.a)
        same(mr.read(), pair.source.read())
        if remote:
            cqe = deliver(pair, 64, Op.SEND_INV, imm=mr.key)
            equal((cqe.flags & WITH_INVALIDATE, cqe.imm),
                  (WITH_INVALIDATE, mr.key), "the flag and key")
        else:
            pair.b.post(Op.LOCAL_INV, imm=mr.key)
            succeeded(pair.b)
    before = mr.read()
    _copy_all(pair, mr)
    _refused(pair.a, "a write with an invalidated key")
    same(mr.read(), before, "invalidated memory")


def _copy_all(pair: Pair, mr: Mr) -> None:
    pair.source.randomize()
    pair.a.post(Op.WRITE, pair.source.sge(), **mr.target())


def fast_reg_local_inv(bench: Bench) -> None:
    _fast_registration(bench, remote=False)


def fast_reg_remote_inv(bench: Bench) -> None:
    _fast_registration(bench, remote=True)


def qp1(bench: Bench) -> None:
    """A connection message goes through the host's QP1, and comes back."""
    gsi, message = Gsi(bench.device), cm_message(
        data=os.urandom(200))
    gsi.listen()
    with bench.bound():
        gsi.tell(gsi, message)
        cqes = {cqe.opcode: cqe for cqe in (succeeded(gsi), succeeded(gsi))}
    equal(cqes[RECV].length, GRH_SIZE + len(message), "the length")
    same(bench.device.load(gsi.inbox + GRH_SIZE, len(message)), message)


def error_and_flush(bench: Bench) -> None:
    pair = bench.pair()
    closed = Mr(pair.b.pd, pair.source.size,
                access=abi.Access.LOCAL_WRITE)
    before = closed.randomize() + pair.sink.read()
    pair.a.receive(pair.source.sge(), wr_id=3)
    for number, mr in enumerate((closed, pair.sink, pair.sink)):
        pair.a.queue(Op.WRITE, pair.source.sge(), wr_id=number, **mr.target())
    pair.a.bell()
    ends = {cqe.wr_id: Status(cqe.status).name
            for cqe in [pair.a.cq.next() for _ in range(4)]}
    first = ends.pop(0, "nothing")
    require(first.startswith("REM_"), f"a forbidden write ended with {first}")
    equal(ends, dict.fromkeys((1, 2, 3), "WR_FLUSH_ERR"), "the rest")
    equal(abi.State(pair.a.state()).name, "ERR", "the QP's state")
    same(closed.read() + pair.sink.read(), before, "memory after the error")


def qp_reuse(bench: Bench) -> None:
    """Reset from RTS and from ERR, with a receive that must not come back."""
    pair = bench.pair()
    deliver(pair)
    for psn, fail in ((1000, False), (2000, True)):
        pair.b.receive(pair.sink.sge(), wr_id=9)
        if fail:
            pair.b.modify(state=abi.State.ERR)
            equal(Status(pair.b.cq.next().status).name, "WR_FLUSH_ERR",
                  "the receive's status")
        pair.a.reset()
        pair.b.reset()
        with bench.optional("the reuse of a QP", "irdma"):
            pair.a.init()
        bench.connect(pair.a, pair.b.init(), psn)
        deliver(pair)


CHECKS = (send, immediate_data, write, read, atomics, several_sges,
          empty_requests, ud, srq, dma_key, fast_reg_local_inv,
          fast_reg_remote_inv, qp1, error_and_flush, qp_reuse)
