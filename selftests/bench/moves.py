# SPDX-License-Identifier: GPL-2.0
"""What a migration costs. The guests need QEMU 8.2: HOST_SUITE=trixie."""

import contextlib
import time
from typing import Iterator

from driver.abi import PAGE
from driver.fixtures import user_pd
from driver.migration import Mig, both_ends
from driver.objects import Cq, Mr, Qp
from harness import storage, traffic
from harness.host import host
from harness.ktap import Skip, wait_for
from harness.machine import Machine
from harness.migratable import Home, need_migration

from .contenders import Contenders
from .sections import Rows

PORT = "/sys/kernel/config/nvmet/ports/1/subsystems"


def move(source: Home, destination: Home) -> int:
    """Returns the downtime in ms, as QEMU gives it.

    The guest stops only once its memory has been sent and sent again, so the
    downtime is the least that it can have, whatever downtime-limit says.
    """
    def sent() -> bool:
        info = source.qmp("query-migrate", {})
        return (info["status"] not in ("setup", "active")
                or info.get("ram", {}).get("dirty-sync-count", 0) > 3)

    destination.receive()
    source.start_migration(destination.uri, downtime_limit=1)
    wait_for(sent, "three rounds of memory", 400)
    source.qmp("migrate-set-parameters", {"downtime-limit": 100000})
    downtime = source.await_migration("completed")["downtime"]
    destination.await_running()
    return downtime


@contextlib.contextmanager
def homes(with_device: bool) -> Iterator[tuple[Home, Home]]:
    with Home(with_device=with_device) as source, \
            Home(1, True, with_device=with_device) as destination:
        yield source, destination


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
    try:
        need_migration()
    except Skip as reason:
        print(f"skipping migration: {reason}")
        return
    contenders.close()
    with homes(False) as pair:
        yield "downtime", "ms", "no device", move(*pair)

    with homes(True) as (guest, other):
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
        with traffic.start_own(other, host(), "verbs_bench",
                               "furnish 64") as (caller, _):
            caller.expect("holding")
            yield "downtime", "ms", "auto", move(other, guest)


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
