# SPDX-License-Identifier: GPL-2.0
"""doctor's checks of the host and of a device's access, and their order."""

from __future__ import annotations

import os
import pwd
import re
import shlex
from pathlib import Path
from typing import Iterator

from ..base.errors import Error
from ..base.links import NET
from ..base.steps import Write, ask
from ..host import devices, mdevctl
from ..host.devices import Device
from ..host.mdev import MODULE, Mdev, Parent, parents
from ..host.vmm import Vmm, vmms
from . import guest, loss, migration, moves, network, ordering, software
from .finding import Finding

CAP_IPC_LOCK = 14
# With less, a guest cannot register even one region of the largest size.
ENOUGH_MEMLOCK = 1 << 30


def _may_use(node: Path, user: pwd.struct_passwd) -> bool:
    status = node.stat()
    if status.st_uid == user.pw_uid:
        bits = status.st_mode >> 6
    elif status.st_gid in os.getgrouplist(user.pw_name, user.pw_gid):
        bits = status.st_mode >> 3
    else:
        bits = status.st_mode
    return not user.pw_uid or bits & 6 == 6


def _check_memlock(mdev: Mdev, process: Path) -> Iterator[Finding]:
    powers = re.findall(r"CapEff:\s*(\w+)", (process / "status").read_text())
    limit = re.findall(r"Max locked memory\s+(\d+)",
                       (process / "limits").read_text())
    wanted = min(int(mdev.get("max_pinned_bytes")), ENOUGH_MEMLOCK)
    if (limit and int(limit[0]) < wanted
            and not int(powers[0], 16) >> CAP_IPC_LOCK & 1):
        yield Finding(f"the memlock limit of process {process.name} is only "
                      f"{int(limit[0]) // 1024} KiB",
                      f"prlimit --pid {process.name} --memlock=unlimited")


def _check_route(device: Device, vmm: Vmm | None) -> Iterator[Finding]:
    mdev = device.mdev
    if device.get("next/doorbell") == "trap":
        yield Finding("every doorbell traps to QEMU, which is slow",
                      f"pvrdmactl set {mdev.uuid} --doorbell auto"
                      if device.is_defined() or device.is_open() else
                      Write(mdev.path / "doorbell", "auto"))
    elif mdev.get("doorbell_active") == "trap" != mdev.get("doorbell"):
        cause = ("the host's kernel lacks CONFIG_KVM_EXTERNAL_WRITE_TRACKING"
                 if vmm and vmm.uses_kvm() else "give QEMU -accel kvm")
        yield Finding("every doorbell traps, since the VM runs without KVM "
                      f"write tracking: {cause}, or use polling",
                      f"pvrdmactl set {mdev.uuid} --doorbell poll")


def _check_access(device: Device, vmm: Vmm | None,
                  user: pwd.struct_passwd) -> Iterator[Finding]:
    mdev = device.mdev
    if vmm:
        yield from _check_memlock(mdev, vmm.process)
    elif device.is_open():
        raise Error("cannot see the process that has the device open")
    else:
        if os.geteuid():
            yield from _check_memlock(mdev, Path(f"/proc/{os.getppid()}"))
        if not _may_use(mdev.vfio_node(), user):
            yield Finding(f"{user.pw_name} cannot open {mdev.vfio_node()}",
                          f"chown {shlex.quote(user.pw_name)} "
                          f"{mdev.vfio_node()}")


def _check_stopped(device: Device) -> Iterator[Finding]:
    name = device.parent.name
    if device.parent.exists():
        yield Finding("it is defined but not started",
                      f"mdevctl start --uuid {device.uuid}")
    else:
        yield Finding(f"it is defined but not started, since {name} is gone",
                      f"rdma link add {shlex.quote(name)} type rxe netdev "
                      f"{_some_bridge()}")


def _check_definition(device: Device) -> Iterator[Finding]:
    definition = mdevctl.definitions().get(device.mdev)
    if definition and definition.damage:
        yield Finding(definition.damage, f"pvrdmactl remove {device.uuid} "
                      "# and create it again; or mend the file")


def _completely(findings: Iterator[Finding]) -> Iterator[Finding]:
    """A check that cannot finish is a finding, not a pass."""
    try:
        yield from findings
    except (Error, OSError) as error:
        yield Finding(f"a check could not finish: {error}",
                      "# run pvrdmactl doctor as root" if os.geteuid() else
                      "# mend that, and run pvrdmactl doctor again")


def _check_device(device: Device, vmm: Vmm | None,
                  user: pwd.struct_passwd) -> Iterator[Finding]:
    checks = [_check_stopped(device)]
    if device.started:
        checks = [network.check(device, vmm),
                  _check_access(device, vmm, user), _check_route(device, vmm),
                  guest.check_limits(device)]
    if device.is_open():
        checks.append(guest.check_refusals(device, vmm.pid if vmm else None))
    if device.started and device.migratable:
        checks.append(migration.check(device, vmm))
    if device.started:
        checks.append(moves.check(device))
    for check in (_check_definition(device), *checks):
        yield from _completely(check)


def _check_qp1(parent: Parent) -> Iterator[Finding]:
    """The kernel never takes the QP of connection messages out of ERR."""
    if not any(qp.get("state") == "ERR" for qp in ask(
            "rdma", "--json", "resource", "show", "qp", "link",
            f"{parent.name}/{parent.port.name}", "type", "GSI")):
        return
    name = shlex.quote(parent.name)
    yield Finding(f"{parent.name} can make no rdma_cm connection, since its "
                  "QP1 has failed, as when its interface is set down",
                  "# stop its guests; then " + (
                      f"rdma link del {name}; rdma link add {name} type rxe "
                      f"netdev {shlex.quote(parent.netdev())}"
                      if parent.is_soft() else "reload its driver"))


def _check_parent(parent: Parent, in_use: bool) -> Iterator[Finding]:
    if not parent.is_active():
        yield Finding(f"{parent.name} is down",
                      f"ip link set {shlex.quote(parent.netdev())} up")
    else:
        yield from _check_qp1(parent)
    if finding := ordering.check(parent.hardware):
        yield finding
    if in_use:
        yield from loss.check(parent)


def _some_bridge() -> str:
    return shlex.quote(next((path.parent.name for path in
                             sorted(NET.glob("*/bridge"))), "INTERFACE"))


def examine(names: list[str], user: pwd.struct_passwd) -> Iterator[Finding]:
    if not MODULE.exists():
        yield next(software.check_ib_core(), Finding(
            "the module is not loaded", "modprobe pvrdma_mdev"))
        return
    chosen = devices.select(names)
    if not parents() and not chosen:
        yield Finding("this host has no RoCE v2 device",
                      f"rdma link add rxe0 type rxe netdev {_some_bridge()}")
    if not _may_use(Path("/dev/vfio/vfio"), user):
        yield Finding(f"{user.pw_name} cannot open /dev/vfio/vfio",
                      "chmod 666 /dev/vfio/vfio")
    used = {device.parent for device in chosen}
    for parent in parents():
        if parent in used or not names:
            yield from _completely(_check_parent(parent, parent in used))
    processes = vmms(device.mdev for device in chosen)
    # A guest that runs proves its QEMU.
    yield from _completely(software.check_watcher() if processes else
                           software.check_qemu(False))
    for device in chosen:
        for problem, fix in _check_device(device, processes.get(device.mdev),
                                          user):
            yield Finding(f"{device.uuid}: {problem}", fix)
