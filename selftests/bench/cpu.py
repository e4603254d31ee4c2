# SPDX-License-Identifier: GPL-2.0
"""make bench-cpu: what the module itself costs, on the real CPU.

The host device completes each request at once (kernel/null_rdma.c). Words on
the command line choose the rows whose names contain one.
"""

import contextlib
import ctypes
import json
import mmap
import os
import statistics
import subprocess
import sys
import time
from unittest import mock

from driver import abi
from driver.abi import PAGE, Cmd, Flag, Op, Type
from driver.device import RAM, Device
from driver.kvm import address_of
from driver.objects import QKEY, Cq, Mr, Pd, Qp, entry
from harness import RESULTS, SELFTESTS, TOP
from harness.ktap import wait_for
from harness.mdev import Mdev
from pvrdma_mdev.host.mdev import Parent
from pvrdma_mdev.base.table import print_table

from .report import number, summarize

ROUNDS = int(os.environ.get("BENCH_ROUNDS") or 15)
ADDRESS, MANY, SIZE, DEPTH = "192.168.77.31", 1000, 64, 64
# A sample takes about this long.
SECONDS = 0.02
PING_PONG = "ping-pong of two threads"
OPCODES = {"write": Op.WRITE, "write with immediate": Op.WRITE_IMM,
           "send": Op.SEND, "send with immediate": Op.SEND_IMM,
           "read": Op.READ, "compare and swap": Op.CMP_SWAP,
           "fetch and add": Op.FETCH_ADD, "datagram": Op.SEND}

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


class Guest:
    """A user context with QPs that share a CQ, each its own peer."""

    def __init__(self, stack, count, kind=Type.RC, regions=1, direct="off"):
        mdev = stack.enter_context(Mdev("null0", addresses=ADDRESS,
                                        doorbell="poll", direct=direct))
        # The device's threads inherit our CPU, and must have the other.
        os.sched_setaffinity(0, {1})
        self.device = stack.enter_context(Device(mdev, ADDRESS, 96)).start()
        os.sched_setaffinity(0, {0})
        self.pd = Pd(self.device, self.device.new_context())
        self.cq = Cq(self.device, self.pd.ctx, 4 * DEPTH)
        self.mrs = [Mr(self.pd) for _ in range(regions)]
        self.size, self.sink = SIZE, None
        self.qps = [Qp(self.pd, kind, size=2 * DEPTH, sges=1, cq=self.cq)
                    for _ in range(count)]
        for qp in self.qps:
            qp.connect(qp if kind == Type.RC else None)

    def ring(self, ring, bell, handle):
        base = address_of(self.device.ram) - RAM
        return (base + ring.tail_at, base + ring.head_at, base + ring.entries,
                ring.size, ring.stride, bell[1] | handle)

    def wqe(self, opcode, mr):
        atomic = opcode in (Op.CMP_SWAP, Op.FETCH_ADD)
        layout = abi.WQE_ATOMIC if atomic else abi.WQE_RDMA
        fields = (self.sink or mr).target()
        if self.qps[0].type == Type.UD:
            layout, fields = abi.WQE_UD, dict(
                qpn=self.qps[0].qpn, qkey=QKEY, dgid=self.device.gid,
                port_pd=1 << 24 | self.pd.handle)
        return entry(layout, [mr.sge(8 if atomic else self.size)], dict(
            fields, opcode=opcode, flags=Flag.SIGNALED)).ljust(
                self.qps[0].sq.stride, b"\0")

    def loop(self, opcode, depth, busy):
        """A function that sends so many messages on the first busy QPs."""
        parts = [
            words(*self.ring(self.cq.ring, abi.BELL_POLL, self.cq.handle)),
            words(*(value for qp in self.qps[:busy] for value in (
                *self.ring(qp.sq, abi.BELL_SEND, qp.handle),
                *self.ring(qp.rq, abi.BELL_RECV, qp.handle)))),
            ctypes.create_string_buffer(b"".join(
                self.wqe(opcode, mr) for mr in self.mrs)),
            ctypes.create_string_buffer(
                entry(abi.WQE_RECV, [(self.sink or self.mrs[0]).sge()], {}))]
        cq, qps, sends, receive = map(ctypes.addressof, parts)
        plan = words(address_of(self.device.doorbells), cq, qps, busy, sends,
                     len(self.mrs), receive * (opcode in (
                         Op.SEND, Op.SEND_IMM, Op.WRITE_IMM)), depth)

        def run(count, keep=parts):
            assert loops.messages(plan, word(count)), "a request failed"
        return run


def messages(count, busy, kind, opcodes, label, regions=1):
    def rows(stack):
        guest = Guest(stack, count, kind, regions)
        for name, opcode in opcodes.items():
            for what, depth in (("pipelined", DEPTH), ("round trip", 1)):
                yield f"{name}, {what}, {label}", guest.loop(opcode, depth,
                                                             busy)
    return rows


def direct_copies(stack):
    """These do move the data, from one MR to another."""
    guest = Guest(stack, 1, regions=0, direct="self")
    guest.mrs, guest.sink = [Mr(guest.pd, 65536)], Mr(guest.pd, 65536)
    payload = guest.mrs[0].randomize()
    for guest.size, label in ((SIZE, "64 B"), (65536, "64 KiB")):
        for name in ("write", "send", "read"):
            for what, depth in (("pipelined", DEPTH), ("round trip", 1)):
                yield (f"direct {name} of {label}, {what}",
                       guest.loop(OPCODES[name], depth, 1))
    guest.loop(Op.WRITE, 1, 1)(1)
    assert guest.sink.read() == payload, "nothing was copied"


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
        self.samples = []

    def measure(self):
        os.write(self.writer, b"!")
        loops.ping_pong(*self.lines, word(1), False)
        return timed(loops.ping_pong, *self.lines, word(self.TRIPS),
                     False) / self.TRIPS

    def sample(self, run, count):
        self.samples.append(self.measure())
        # Wakes the worker, and fills the caches.
        run(1 + count // 4)
        return timed(run, count) / count


def copies(stack):
    to, source = (ctypes.create_string_buffer(b"x" * 65536) for _ in range(2))
    for size, name in ((SIZE, "64 B"), (65536, "64 KiB")):
        yield f"memcpy() of {name}", lambda count, size=size: loops.copies(
            to, source, word(size), word(count))


def registrations(stack, back_end="/dev/vfio/vfio"):
    """Each includes the deregistration, and so two commands."""
    stack.enter_context(mock.patch.object(Device, "back_end", back_end))
    guest = Guest(stack, 0)
    device = guest.device

    def nothing(count):
        for _ in range(2 * count):
            device.command(Cmd.QUERY_PKEY, port=1)
    yield "registration: two commands that do nothing", nothing
    for size, name in ((2 << 20, "2 MiB"), (64 << 20, "64 MiB")):
        fields = dict(length=size, npages=size // PAGE, pd=guest.pd.handle,
                      pdir=device.describe(device.allocate(size),
                                           size // PAGE))

        def run(count, fields=fields, limit="72M"):
            # A tight limit keeps one from taking over the pins of the last.
            device.mdev.set("max_pinned_bytes", limit)
            for _ in range(count):
                device.command(Cmd.DESTROY_MR, handle=device.command(
                    Cmd.CREATE_MR, **fields).handle)
        yield f"registration of {name}", run
    yield "registration of 64 MiB again", lambda count: run(count, limit="1G")


def with_iommufd(stack):
    for name, run in registrations(stack, "/dev/iommu"):
        yield f"{name}, iommufd", run


def sections():
    rc = {name: OPCODES[name] for name in OPCODES if name != "datagram"}
    write, datagram = {"write": Op.WRITE}, {"datagram": Op.SEND}
    return [copies,
            *(messages(count, count, kind, opcodes, label)
              for count, label in ((1, "1 QP"), (MANY, f"{MANY} QPs"))
              for kind, opcodes in ((Type.RC, rc), (Type.UD, datagram))),
            messages(MANY + 1, 1, Type.RC, write, f"1 among {MANY} idle QPs"),
            messages(1, 1, Type.RC, write, f"1 QP and {MANY} MRs", MANY),
            direct_copies, registrations, with_iommufd]


def measure(section, probe):
    """Its rows take turns, so that a disturbance does not fall on one."""
    with contextlib.ExitStack() as stack:
        rows = {name: run for name, run in section(stack)
                if any(text in name for text in sys.argv[1:] or [""])}
        counts, samples = {}, {name: [] for name in rows}
        for name, run in rows.items():
            count = 1
            while (spent := min(timed(run, count) for _ in range(2))
                   ) < SECONDS * 1e9 / 4:
                count *= 4
            counts[name] = max(1, int(count * SECONDS * 1e9 / spent))
        for _ in range(ROUNDS):
            for name, run in rows.items():
                samples[name].append(probe.sample(run, counts[name]))
        return samples


def main():
    subprocess.run(["sh", "-ec", f"""ip link add bench0 up type dummy
        ip address add {ADDRESS}/24 dev bench0
        insmod {TOP}/null_rdma.ko netdev=bench0"""], check=True)
    wait_for(Parent("null0").exists, "the mdev parent")
    os.sched_setaffinity(0, {0})
    samples = {}
    with contextlib.ExitStack() as stack:
        probe = Probe(stack)
        for section in sections():
            samples |= measure(section, probe)
    if not samples:
        sys.exit(f"no row has {' or '.join(sys.argv[1:])} in its name")
    samples = {PING_PONG: probe.samples} | samples
    results = {name: summarize(values) for name, values in samples.items()}
    table = [("", "median ns", "quartiles", "ping-pongs")]
    for name, values in samples.items():
        low, median, high = (statistics.quantiles(values) if values[1:]
                             else values * 3)
        table.append((name, number(median), f"{number(low)} to {number(high)}",
                      number(median / results[PING_PONG]["median"])))
    print_table(table)
    (RESULTS / "bench-cpu.json").write_text(json.dumps(results, indent=1))


main()
