# SPDX-License-Identifier: GPL-2.0
"""The measurements. A section yields (row, unit, contender, value) for one
round; rounds repeat, so that contenders are interleaved.
"""

import contextlib
import os
import time
from typing import Iterator

from harness import memory, storage, traffic
from harness.host import host
from harness.trace import FAILURES, TRACING

from .contenders import NAMES, Contenders, QemuGuest

Rows = Iterator[tuple[str, str, str, float]]
SIZES = (2, 64, 2048, 65536, 1 << 20)
WRITES = 30000
WRITE_BW = "ib_write_bw -s 64"
ONE_CPU = "native, one CPU"


def perftest(machine, command, count):
    command += f" -m 1024 -n {count}"
    if isinstance(machine, QemuGuest):
        try:
            return traffic.perftest(machine, host(), command, 30)
        except AssertionError:
            print("QEMU's device failed; starting that guest again")
            machine.kill()
            machine.boot()
    return traffic.perftest(machine, host(), command)


def write_rate(machine, count=WRITES):
    return perftest(machine, WRITE_BW, count)[4] * 1e6


def own(machine, arguments):
    return float(traffic.finish(traffic.start_own(
        machine, host(), "verbs_bench", arguments, 400)))


def exits(moved):
    return moved["uar_writes_trap"] + moved["uar_writes_kvm"]


def busy_seconds():
    with open("/proc/stat") as file:
        user, nice, system, _, _, irq, softirq = map(
            int, file.readline().split()[1:8])
    return (user + nice + system + irq + softirq) / os.sysconf("SC_CLK_TCK")


def verbs(contenders):
    for name, machine in contenders.among(*NAMES).items():
        # Modes that exit for each message get fewer of them.
        share = 8 if name in ("qemu", "trap", "kvm", "rxe") else 1
        # QEMU's device can only send.
        for verb in ("send",) if name == "qemu" else ("read", "send"):
            row = perftest(machine, f"ib_{verb}_lat -s 64", 500)
            yield f"ib_{verb}_lat -s 64", "us", name, row[4]
            yield f"ib_{verb}_lat -s 64, p99", "us", name, row[7]
        if name != "qemu":
            yield WRITE_BW, "msg/s", name, write_rate(machine, WRITES // share)
        command = "ib_send_bw -s 64 -Q 1"
        yield command, "msg/s", name, perftest(
            machine, command, 16000 // share)[4] * 1e6
        command = "ib_send_bw -s 65536 -Q 1"
        yield command, "MB/s", name, perftest(machine, command, 300)[3]


def costs(contenders):
    for name in ("native", "auto"):
        machine = contenders[name]
        mdev = getattr(machine, "mdev", None)
        busy = busy_seconds()
        write_rate(machine, 2 * WRITES)
        yield ("all host CPU per message", "us", name,
               (busy_seconds() - busy) / (2 * WRITES) * 1e6)
        yield "first read after idling", "us", name, own(machine, "wake 100")
        if mdev:
            before = mdev.stats(), mdev.cpu_seconds()
            write_rate(machine)
            moved = mdev.since(before[0])
            yield ("worker CPU per message", "us", name,
                   (mdev.cpu_seconds() - before[1]) / WRITES * 1e6)
            yield "exits per message", "", name, exits(moved) / WRITES
            yield ("interrupts per message", "", name,
                   moved["interrupts"] / WRITES)


def registration(contenders: Contenders) -> Rows:
    found = contenders.among("native", "auto", "iommufd", "rxe")
    for name, machine in found.items():
        for row, mode in (("registering 256 MiB", "register"),
                          ("registering it again", "again")):
            taken = 1000 * own(machine, f"{mode} 256")
            if name != "iommufd":
                yield row, "ms", name, taken
            if name in ("native", "iommufd") and "iommufd" in found:
                yield (f"{row} with iommufd", "ms",
                       "auto" if name == "iommufd" else name, taken)
            # The next program could get the same pages, and find them pinned.
            time.sleep(2)


@contextlib.contextmanager
def holding(machine, arguments):
    """Yields the host kernel's growth, in KiB, for idle objects."""
    # What the last program had is freed in the background.
    machine.mdev.check_gauges({"uc_used": 0})
    time.sleep(2)
    before = memory.kernel_kb()
    with traffic.start_own(machine, host(), "verbs_bench", arguments,
                           400) as (caller, _):
        caller.expect("holding")
        yield memory.kernel_kb() - before


def scale(contenders):
    machine = contenders["auto"]
    for row, arguments in (
            ("one busy QP", "qps 0"), ("among 100 idle QPs", "qps 100"),
            ("among 1000 idle QPs", "qps 1000"), ("over 100 MRs", "mrs 100"),
            ("over 1000 MRs", "mrs 1000"), ("over 16 MiB", "size 16"),
            ("over 160 MiB", "size 160")):
        yield row, "msg/s", "auto", own(machine, arguments)


def footprint(contenders):
    machine = contenders["auto"]
    for count in (30, 300):
        with holding(machine, f"hold {count}") as growth:
            yield (f"host memory per QP, of {count}", "KiB", "auto",
                   growth / count)
    for name, guest in contenders.among("auto", "iommufd").items():
        for size in (32, 320):
            with holding(guest, f"keep {size}") as growth:
                yield (f"host memory per GiB, of {size} MiB", "MiB", name,
                       growth / size)
    with holding(machine, "hold 4"):
        time.sleep(0.5)
        before = machine.mdev.cpu_seconds()
        time.sleep(2)
        yield ("idle device", "% CPU", "auto",
               (machine.mdev.cpu_seconds() - before) / 2 * 100)


def nvme(contenders):
    load = "--rw=randread --bs=4k --iodepth=32 --time_based --runtime=4"
    with storage.nvme_target(host()):
        for name in ("native", ONE_CPU, "auto", "kvm", "rxe"):
            machine = contenders["native" if name == ONE_CPU else name]
            disk = storage.nvme_connect(machine, host())
            try:
                before = name == "auto" and machine.mdev.stats()
                read = storage.fio_results(storage.start_fio(
                    machine, disk,
                    load + " --cpus_allowed=0" * (name == ONE_CPU)))[0]["read"]
                moved = before and machine.mdev.since(before)
            finally:
                storage.nvme_disconnect(machine)
            yield "NVMe-oF 4 KiB random reads", "IOPS", name, read["iops"]
            if moved:
                count = read["total_ios"]
                yield "exits per I/O", "", name, exits(moved) / count
                yield ("interrupts per I/O", "", name,
                       moved["interrupts"] / count)


def tracing(contenders):
    instance = TRACING / "instances/pvbench"
    for row, events in (("no events", []), ("failure events", FAILURES),
                        ("all events", ["*"])):
        instance.mkdir()
        try:
            (instance / "set_event").write_text(" ".join(
                f"pvrdma_mdev:{'' if name == '*' else 'pvrdma_'}{name}"
                for name in events))
            yield (f"tracing {row}", "msg/s", "auto",
                   write_rate(contenders["auto"], 2 * WRITES))
        finally:
            instance.rmdir()


def storm(contenders):
    machine = contenders["auto"]
    yield "alone", "msg/s", "auto", write_rate(machine)
    with holding(contenders["kvm"], "storm 0"):
        yield "beside a storm", "msg/s", "auto", write_rate(machine)


def sweep(contenders):
    for size in SIZES:
        count = max(10, min(300, (4 << 20) // size))
        for name, machine in contenders.among("native", "qemu",
                                              "auto").items():
            yield f"latency at {size}", "us", name, perftest(
                machine, f"ib_send_lat -s {size}", count)[4]
            row = perftest(machine, f"ib_send_bw -Q 1 -s {size}",
                           max(10, min(3000, (12 << 20) // size)))
            yield f"bandwidth at {size}", "MB/s", name, row[4] * size
