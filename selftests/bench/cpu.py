# SPDX-License-Identifier: GPL-2.0
"""make bench-cpu: what the module itself costs, on the real CPU.

The host device completes each request at once (kernel/null_rdma.c). Words on
the command line choose the rows whose names contain one.

The speed of a virtual CPU changes from second to second. So the rows that a
target compares take turns, and the target's value is the median of the ratios
within each round.
"""

import contextlib
import json
import os
import statistics
import subprocess
import sys
from unittest import mock

from driver.abi import PAGE, Cmd, Op, Type
from driver.device import Device
from driver.objects import Pd, Srq
from harness import RESULTS, TOP
from harness.ktap import equal, wait_for
from pvrdma_mdev.base.table import print_table
from pvrdma_mdev.host.mdev import Parent

from .loops import ADDRESS, DEPTH, Probe, Program, start_device, timed
from .report import number, summarize

ROUNDS = int(os.environ.get("BENCH_ROUNDS") or 15)
MANY, CROWD, MIB = 1000, 512, 1 << 20
# A sample takes about this long.
SECONDS = 0.02
PING_PONG = "ping-pong of two threads"
OPCODES = {"write": Op.WRITE, "write with immediate": Op.WRITE_IMM,
           "send": Op.SEND, "send with immediate": Op.SEND_IMM,
           "read": Op.READ, "compare and swap": Op.CMP_SWAP,
           "fetch and add": Op.FETCH_ADD}
DEPTHS = {"pipelined": DEPTH, "round trip": 1}
BESIDE = f"direct write of 512 B beside {CROWD} busy QPs, 99th percentile"
# A row, the row that its time is divided by, and the most that the result may
# be.
TARGETS = (
    ("write, pipelined, 1 QP", PING_PONG, 1),
    (f"write, pipelined, {MANY} QPs",
     f"write, pipelined, 1 among {MANY} QPs", 5),
    ("direct send to an SRQ, pipelined", "direct send of 64 B, pipelined",
     1 / 0.85),
    ("direct datagram, pipelined", "direct send of 64 B, pipelined", 1 / 0.7),
    ("direct fetch and add, pipelined", "direct read of 64 B, pipelined",
     1 / 0.8),
    ("direct write of 64 KiB, pipelined", "memcpy() of 64 KiB", 1 / 0.85),
    (f"direct write of 1 MiB, {CROWD} QPs", "direct write of 1 MiB, 1 QP",
     1 / 0.8),
    (BESIDE, None, 10e6))


def both_depths(program, qps, opcode, name, label="", **options):
    for what, depth in DEPTHS.items():
        yield f"{name}, {what}{label}", program.loop(qps, opcode, depth,
                                                     **options)


def one_qp(stack):
    program = Program(start_device(stack, "off"))
    qps = program.qps(1)
    for name, opcode in OPCODES.items():
        yield from both_depths(program, qps, opcode, name, ", 1 QP")
    yield from both_depths(program, program.qps(1, Type.UD), Op.SEND,
                           "datagram", ", 1 QP")


def many_qps(stack):
    program = Program(start_device(stack, "off"))
    qps = program.qps(MANY)
    for name in ("write", "send"):
        for busy, label in ((1, f"1 among {MANY}"), (MANY, MANY)):
            yield from both_depths(program, qps[:busy], OPCODES[name], name,
                                   f", {label} QPs")


def many_mrs(stack):
    program = Program(start_device(stack, "off"), regions=MANY)
    yield from both_depths(program, program.qps(1), Op.WRITE, "write",
                           f", 1 QP and {MANY} MRs")


def direct_copies(stack):
    """These do move the data, from one MR to another."""
    program = Program(start_device(stack, "self"), 65536)
    qps = program.qps(1)
    payload = program.sources[0].randomize()
    program.loop(qps, Op.WRITE, 1, 65536)(1)
    assert program.sink.read() == payload, "nothing was copied"
    for size, label in ((64, "64 B"), (65536, "64 KiB")):
        yield f"memcpy() of {label}", program.memcpy(size)
        for name in ("write", "send", "read"):
            yield from both_depths(program, qps, OPCODES[name],
                                   f"direct {name} of {label}", size=size)
    for name, its_qps, opcode in (
            ("fetch and add", qps, Op.FETCH_ADD),
            ("datagram", program.qps(1, Type.UD), Op.SEND),
            ("send to an SRQ",
             program.qps(1, srq=Srq(program.pd, 2 * DEPTH, 1)), Op.SEND)):
        yield from both_depths(program, its_qps, opcode, f"direct {name}")

    @stack.callback
    def check():
        stats = program.device.mdev.stats()
        equal(stats["direct_tx"], stats["tx"], "the requests copied")


def busy_qps(stack):
    program = Program(start_device(stack, "self"), MIB, cqes=2 * CROWD)
    qps = program.qps(CROWD)
    for busy, label in ((1, "1 QP"), (CROWD, f"{CROWD} QPs")):
        run = program.loop(qps[:busy], Op.WRITE, max(busy, DEPTH), MIB)
        # A shorter sample would not reach every QP.
        run.least = 2 * CROWD
        yield f"direct write of 1 MiB, {label}", run


def beside_busy_qps():
    """Samples of the 99th percentile of another program's round trips."""
    with contextlib.ExitStack() as stack:
        device = start_device(stack, "self")
        crowd, other = Program(device, MIB, cqes=4 * CROWD), Program(device)
        qps = crowd.qps(CROWD)
        write = other.loop(other.qps(1), Op.WRITE, 1, 512)
        for _ in range(ROUNDS):
            crowd.fill(qps, 4, MIB)
            times, left = [], 4 * CROWD
            while left > CROWD:
                times.append(timed(write, 1))
                left -= len(list(iter(crowd.cq.ring.pop, None)))
            for _ in range(left):
                crowd.cq.take()
            yield statistics.quantiles(times, n=100)[-1]


def registrations(stack, back_end="/dev/vfio/vfio"):
    """Each includes the deregistration, and so two commands."""
    stack.enter_context(mock.patch.object(Device, "back_end", back_end))
    device = start_device(stack, "off")
    pd = Pd(device, device.new_context())

    def nothing(count):
        for _ in range(2 * count):
            device.command(Cmd.QUERY_PKEY, port=1)
    yield "registration: two commands that do nothing", nothing
    for size, name in ((2 << 20, "2 MiB"), (64 << 20, "64 MiB")):
        fields = dict(length=size, npages=size // PAGE, pd=pd.handle,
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


SECTIONS = (one_qp, many_qps, many_mrs, direct_copies, busy_qps, registrations,
            with_iommufd)


def is_chosen(name):
    return any(text in name for text in sys.argv[1:] or [""])


def measure(section, probe):
    """For each row, its samples and the ping-pong before each sample."""
    with contextlib.ExitStack() as stack:
        rows = {name: run for name, run in section(stack) if is_chosen(name)}
        counts, samples = {}, {name: [] for name in rows}
        for name, run in rows.items():
            count = 1
            while (spent := min(timed(run, count) for _ in range(2))
                   ) < SECONDS * 1e9 / 4:
                count *= 4
            counts[name] = max(getattr(run, "least", 1),
                               int(count * SECONDS * 1e9 / spent))
        for _ in range(ROUNDS):
            for name, run in rows.items():
                samples[name].append(probe.sample(run, counts[name]))
        return samples


def targets(samples):
    for row, against, most in TARGETS:
        if row not in samples or against not in (None, PING_PONG, *samples):
            continue
        times, pings = zip(*samples[row])
        bases = (pings if against == PING_PONG else
                 [time for time, _ in samples[against]] if against else
                 [1] * ROUNDS)
        value = statistics.median(
            time / base for time, base in zip(times, bases))
        yield (row, f"/ {against}" if against else "", number(value),
               f"<= {number(most)}", "met" if value <= most else "MISSED")


def main():
    subprocess.run(["sh", "-ec", f"""ip link add bench0 up type dummy
        ip address add {ADDRESS}/24 dev bench0
        insmod {TOP}/null_rdma.ko netdev=bench0"""], check=True)
    wait_for(Parent("null0").exists, "the mdev parent")
    os.sched_setaffinity(0, {0})
    samples = {}
    with contextlib.ExitStack() as stack:
        probe = Probe(stack)
        for section in SECTIONS:
            samples |= measure(section, probe)
        if is_chosen(BESIDE):
            samples[BESIDE] = [(time, probe.measure())
                               for time in beside_busy_qps()]
    if not samples:
        sys.exit(f"no row has {' or '.join(sys.argv[1:])} in its name")
    verdicts = list(targets(samples))
    samples = {PING_PONG: [ping for row in samples.values()
                           for _, ping in row]} | {
        name: [time for time, _ in row] for name, row in samples.items()}
    results = {name: summarize(values) for name, values in samples.items()}
    table = [("", "median ns", "quartiles", "ping-pongs")]
    for name, values in samples.items():
        low, median, high = (statistics.quantiles(values) if values[1:]
                             else values * 3)
        table.append((name, number(median), f"{number(low)} to {number(high)}",
                      number(median / results[PING_PONG]["median"])))
    print_table(table)
    print("\nTargets, as ratios of times")
    print_table(verdicts, 2)
    (RESULTS / "bench-cpu.json").write_text(json.dumps(results, indent=1))


main()
