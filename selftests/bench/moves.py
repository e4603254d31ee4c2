# SPDX-License-Identifier: GPL-2.0
"""What a migration costs. The guests need QEMU 8.2: HOST_SUITE=trixie."""

import contextlib
import re
import time
from typing import Callable, Iterator

from driver.abi import PAGE
from driver.fixtures import user_pd
from driver.migration import Mig, both_ends
from driver.objects import Cq, Mr, Qp
from harness import storage, traffic
from harness.host import host
from harness.ktap import Skip, wait_for
from harness.machine import Machine
from harness.migratable import (NUMBER, FarHome, Home, Mover, in_a_group,
                                need_migration)
from harness.peer import other_host
from harness.trace import TRACING

from .contenders import Contenders
from .sections import Rows

PORT = "/sys/kernel/config/nvmet/ports/1/subsystems"
BUSY_QPS = 100


def move(source: Home, destination: Home) -> int:
    """Returns the downtime in ms, as QEMU gives it.

    The guest stops only once its memory has been sent and sent again, so the
    downtime is the least that it can have, whatever downtime-limit says.
    """
    for home in (source, destination):
        home.set_return_path(destination.uri)
        home.monitor("migrate_set_capability switchover-ack on")
    return source.move_to(destination, 3)["downtime"]


def move_furnished(source: Home, destination: Home) -> int:
    with traffic.start_own(source, host(), "verbs_bench",
                           "furnish 64") as (caller, _):
        caller.expect("holding")
        return move(source, destination)


@contextlib.contextmanager
def homes(**options) -> Iterator[tuple[Home, Home]]:
    with Home(**options) as source, Home(1, True, **options) as destination:
        yield source, destination


def can_run(section: str, need: Callable[[], object]) -> bool:
    try:
        need()
    except Skip as reason:
        print(f"skipping {section}: {reason}")
        return False
    return True


def read_once(machine: Machine, disk: str) -> None:
    machine.run(f"dd if={disk} of=/dev/null iflag=direct bs=4k count=1")


def hurry(machine: Machine) -> None:
    machine.run("echo 1 | tee /sys/class/nvme/*/reconnect_delay")


def native_reconnect() -> float:
    disk = storage.nvme_connect(host(), host())
    try:
        hurry(host())
        host().run(f"rm {PORT}/{storage.NQN} && ln -s "
                   f"/sys/kernel/config/nvmet/subsystems/{storage.NQN} {PORT}")
        start = time.perf_counter()
        read_once(host(), disk)
        return time.perf_counter() - start
    finally:
        storage.nvme_disconnect(host())


def migration(contenders: Contenders) -> Rows:
    if not can_run("migration", need_migration):
        return
    contenders.close()
    with homes(with_device=False) as pair:
        yield "downtime", "ms", "no device", move(*pair)

    with homes() as (guest, other):
        with storage.nvme_target(host()):
            yield ("first NVMe-oF read after a cut", "s", "native",
                   native_reconnect())
            disk = storage.nvme_connect(guest, host())
            hurry(guest)
            yield "downtime with only NVMe-oF", "ms", "auto", move(guest,
                                                                   other)
            start = time.perf_counter()
            read_once(guest, disk)
            yield ("first NVMe-oF read after a cut", "s", "auto",
                   time.perf_counter() - start)
            storage.nvme_disconnect(guest)
        guest.restart_incoming()
        yield "downtime", "ms", "auto", move_furnished(other, guest)

    with homes(settings="--pin-early on") as pair:
        yield "downtime", "ms", "pin early", move_furnished(*pair)


def time_to_resume(mover: Mover) -> float:
    """Moves a guest, and returns the ms from its device's start until each of
    its QPs has completed a write.
    """
    def resumed() -> float | None:
        start, *completions = re.findall(
            r" ([\d.]+): pvrdma_(?:mig_state|wc_write: .* qp=(\d+))",
            (trace / "trace").read_text())
        first = {qp: float(when) for when, qp in reversed(completions)}
        if len(first) < BUSY_QPS:
            return None
        return 1000 * (max(first.values()) - float(start[0]))

    trace = TRACING / "instances/pvrdma-resume"
    trace.mkdir()
    try:
        (trace / "trace_clock").write_text("mono")
        (trace / "options/overwrite").write_text("0")
        for event, test in (("mig_state", f"to == {int(Mig.RUNNING)}"),
                            ("wc_write", "status == 0")):
            folder = trace / f"events/pvrdma_mdev/pvrdma_{event}"
            (folder / "filter").write_text(
                f"dev == {mover.spare.mdev.id} && {test}")
            (folder / "enable").write_text("1")
        mover.await_traffic()
        mover.here.move_to(mover.spare)
        # Reading the trace sooner would take a CPU from the guests.
        time.sleep(3)
        return wait_for(resumed, "a write on each QP", 60)
    finally:
        trace.rmdir()


def resume(contenders: Contenders) -> Rows:
    """The peer is on this host, and then on the second host."""
    if not can_run("resume", lambda: (need_migration(), other_host())):
        return
    contenders.close()
    row = f"{BUSY_QPS} QPs resume"
    with in_a_group(other_host()), Home(settings="--direct all") as peer, \
            Mover(NUMBER + 1, settings="--direct all") as mover, \
            FarHome() as far, traffic.start_perftest(
                mover.here, peer, f"ib_write_bw -s 1024 -t 2 -q {BUSY_QPS} "
                "--run_infinitely", 1200):
        yield row + ", direct", "ms", "auto", time_to_resume(mover)
        mover.swap()
        peer.move_to(far)
        yield row + ", two hosts", "ms", "auto", time_to_resume(mover)
        mover.swap()
        peer.restart_incoming()
        far.move_to(peer)


def states(contenders: Contenders) -> Rows:
    """The device's own part: stopping, saving and loading, with no guest."""
    for qps, megabytes in ((100, 16), (1000, 16), (100, 160)):
        with both_ends(megabytes + 32) as (device, other):
            pd = user_pd(device)
            Mr(pd, megabytes << 20)
            cq, mr = Cq(device, pd.ctx, 1024), Mr(pd, PAGE)
            for _ in range(qps):
                qp = Qp(pd, cq=cq)
                qp.connect(qp).receive(mr.sge())
            other.ram[:] = device.ram[:]
            start = time.perf_counter()
            data = device.save()
            other.restore(data)
            other.enter(Mig.RUNNING)
            spent = time.perf_counter() - start
        what = f"{qps} QPs and {megabytes} MiB"
        yield f"moving {what}", "ms", "auto", 1000 * spent
        yield f"state of {what}", "bytes", "auto", len(data)
