# SPDX-License-Identifier: GPL-2.0
"""A guest's program for make bench-cpu, played by programs/ring_loops.c."""

import ctypes
import mmap
import os
import time

from driver import abi
from driver.abi import PAGE, Flag, Op, Type
from driver.device import RAM, Device
from driver.kvm import address_of
from driver.objects import GRH_SIZE, QKEY, Cq, Mr, Pd, Qp, entry
from harness import SELFTESTS
from harness.mdev import Mdev

ADDRESS, SIZE, DEPTH = "192.168.77.31", 64, 64

loops = ctypes.CDLL(str(SELFTESTS / "ring_loops.so"))
loops.messages.restype = ctypes.c_bool
word = loops.ticks.restype = ctypes.c_uint64


def words(*values):
    return (word * len(values))(*values)


def ticks_per_ns():
    start = loops.ticks(), time.perf_counter_ns()
    time.sleep(0.5)
    return (loops.ticks() - start[0]) / (time.perf_counter_ns() - start[1])


def timed(function, *arguments):
    start = loops.ticks()
    function(*arguments)
    return (loops.ticks() - start) / TICKS_PER_NS


TICKS_PER_NS = ticks_per_ns()


def start_device(stack, direct):
    mdev = stack.enter_context(Mdev("null0", addresses=ADDRESS,
                                    doorbell="poll", direct=direct))
    # The device's threads inherit our CPU, and must have the other.
    os.sched_setaffinity(0, {1})
    device = stack.enter_context(Device(mdev, ADDRESS, 96)).start()
    os.sched_setaffinity(0, {0})
    return device


class Program:
    """A user context whose QPs share a CQ. Each QP is its own peer."""

    def __init__(self, device, length=PAGE, regions=1, cqes=4 * DEPTH):
        self.device = device
        self.pd = Pd(device, device.new_context())
        self.cq = Cq(device, self.pd.ctx, cqes)
        self.sources = [Mr(self.pd, length) for _ in range(regions)]
        self.sink = Mr(self.pd, length)

    def qps(self, count, kind=Type.RC, srq=None):
        made = [Qp(self.pd, kind, size=2 * DEPTH, sges=1, cq=self.cq,
                   shared=srq) for _ in range(count)]
        for qp in made:
            qp.connect(qp if kind == Type.RC else None)
            qp.receives = (self.ring(srq.rq, abi.BELL_SRQ, srq.handle) if srq
                           else self.ring(qp.rq, abi.BELL_RECV, qp.handle))
        return made

    def address(self, guest_address):
        return address_of(self.device.ram) - RAM + guest_address

    def ring(self, ring, bell, handle):
        return (*map(self.address, (ring.tail_at, ring.head_at, ring.entries)),
                ring.size, ring.stride, bell[0] // 4, bell[1] | handle)

    def wqe(self, qp, opcode, sge):
        layout, fields = abi.WQE_RDMA, self.sink.target()
        if opcode in (Op.CMP_SWAP, Op.FETCH_ADD):
            layout, sge = abi.WQE_ATOMIC, (sge[0], 8, sge[2])
        if qp.type == Type.UD:
            layout, fields = abi.WQE_UD, dict(
                qpn=qp.qpn, qkey=QKEY, dgid=self.device.gid,
                port_pd=1 << 24 | self.pd.handle)
        return entry(layout, [sge], dict(
            fields, opcode=opcode, flags=Flag.SIGNALED)).ljust(qp.sq.stride,
                                                               b"\0")

    def loop(self, qps, opcode, depth, size=SIZE):
        """A function that sends so many messages, on each QP in turn."""
        room = size + GRH_SIZE * (qps[0].type == Type.UD)
        # Datagrams go to their own QP, so each QP needs a WQE of its own.
        sends = [self.wqe(qp, opcode, mr.sge(size)) for mr in self.sources
                 for qp in (qps if qps[0].type == Type.UD else qps[:1])]
        parts = [
            words(*self.ring(self.cq.ring, abi.BELL_POLL, self.cq.handle)),
            words(*(value for qp in qps for value in (
                *self.ring(qp.sq, abi.BELL_SEND, qp.handle), *qp.receives))),
            ctypes.create_string_buffer(b"".join(sends)),
            ctypes.create_string_buffer(
                entry(abi.WQE_RECV, [self.sink.sge(room)], {}))]
        cq, rings, wqes, receive = map(ctypes.addressof, parts)
        plan = words(
            address_of(self.device.doorbells) + (self.pd.ctx - 1) * PAGE, cq,
            rings, len(qps), wqes, len(sends),
            receive * (opcode in (Op.SEND, Op.SEND_IMM, Op.WRITE_IMM)), depth)

        def run(count, keep=parts):
            assert loops.messages(plan, word(count)), \
                f"{opcode.name} of {size} bytes on {qps[0].type.name} failed"
        return run

    def fill(self, qps, count, size):
        """Posts so many writes to each QP, all at nearly the same moment."""
        wqe = self.wqe(qps[0], Op.WRITE, self.sources[0].sge(size))
        for qp in qps:
            for _ in range(count):
                self.device.store(qp.sq.slot(), wqe)
                qp.sq.index = (qp.sq.index + 1) % (2 * qp.sq.size)
        for qp in qps:
            self.device.set_word(qp.sq.tail_at, qp.sq.index)

    def memcpy(self, size):
        """A function that copies so many times over the pages of a write."""
        ends = [ctypes.c_void_p(self.address(mr.memory))
                for mr in (self.sink, self.sources[0])]
        return lambda count: loops.copies(*ends, word(size), word(count))


class Probe:
    """A bare ping-pong between the two CPUs.

    A hypervisor moves virtual CPUs about, and a cache line takes several times
    as long between some cores as between others. So each sample has a
    ping-pong before it, whose spread shows whether that happened.
    """

    TRIPS = 2000

    def __init__(self, stack):
        memory = stack.enter_context(mmap.mmap(-1, PAGE))
        self.lines = [ctypes.c_void_p(address_of(memory) + offset)
                      for offset in (0, PAGE // 2)]
        reader, self.writer = os.pipe()
        # User-Mode Linux runs the threads of one process one at a time.
        if not (child := os.fork()):
            os.close(self.writer)
            os.sched_setaffinity(0, {1})
            while os.read(reader, 1):
                loops.ping_pong(*self.lines[::-1], word(self.TRIPS + 1), True)
            os._exit(0)
        stack.callback(os.waitpid, child, 0)
        stack.callback(os.close, self.writer)

    def measure(self):
        os.write(self.writer, b"!")
        loops.ping_pong(*self.lines, word(1), False)
        return timed(loops.ping_pong, *self.lines, word(self.TRIPS),
                     False) / self.TRIPS

    def sample(self, run, count):
        """The time for each of so many messages, and for a ping-pong."""
        ping = self.measure()
        # Wakes the worker, and fills the caches.
        run(1 + count // 4)
        return timed(run, count) / count, ping
