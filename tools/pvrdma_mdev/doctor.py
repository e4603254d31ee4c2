# SPDX-License-Identifier: GPL-2.0
"""pvrdmactl doctor: what stands between a guest and working RDMA."""

import contextlib
import os
import pwd
import re
import shlex
from pathlib import Path
from typing import Iterator, NamedTuple

from . import Error, network
from .mdev import MODULE, Mdev, Parent, mdevs, parents, select
from .setup import bridge_of, tap_steps
from .steps import Write

CAP_IPC_LOCK = 14
# With less, a guest cannot register even one region of the largest size.
ENOUGH_MEMLOCK = 1 << 30


class Finding(NamedTuple):
    problem: str
    fix: object


def _vmm(mdev: Mdev) -> Path | None:
    """The /proc directory of the process that has the device open."""
    node = str(mdev.vfio_node())
    for process in Path("/proc").glob("[0-9]*") if mdev.is_open() else ():
        with contextlib.suppress(OSError):
            if any(os.readlink(fd) == node
                   for fd in (process / "fd").iterdir()):
                return process
    return None


def _taps(mdev: Mdev, bridge: str, vmm: Path | None) -> list[str]:
    """Those on which the guest may be."""
    names = {mdev.tap, *network.taps_of(bridge, mdev.addresses())}
    taps = [port for port in network.ports(bridge) if port in names]
    if vmm and not taps:
        for info in (vmm / "fdinfo").iterdir():
            with contextlib.suppress(OSError):
                taps += re.findall(r"^iff:\s*(\S+)", info.read_text(), re.M)
    return [tap for tap in taps if tap in network.ports(bridge)]


def _check_network(mdev: Mdev, vmm: Path | None) -> Iterator[Finding]:
    parent, addresses = mdev.parent(), mdev.addresses()
    if not addresses:
        yield Finding("no address is granted", "pvrdmactl create --uuid "
                      f"{mdev.uuid} --parent {parent.name} --address ADDRESS")
    for other in mdevs():
        for address in set(addresses) & set(other.addresses()):
            if other.uuid > mdev.uuid:
                yield Finding(f"{address} is granted to {other.uuid} too",
                              f"pvrdmactl remove {other.uuid}")

    if not (bridge := bridge_of(parent)):
        for address in addresses:
            if not parent.has_gid(address):
                yield Finding(f"{parent.name} has no GID for {address}",
                              f"ip address add {address} dev "
                              f"{shlex.quote(parent.netdev())}")
        return
    for address in set(addresses) & network.host_addresses(bridge):
        addresses.remove(address)
        yield Finding(f"{address} is an address of this host", Write(
            mdev.path / "addresses", " ".join(map(str, addresses))))

    steps = []
    if (network.NET / mdev.tap).exists():
        steps += tap_steps(bridge, mdev.tap)
    for tap in _taps(mdev, bridge, vmm) or [""]:
        steps += network.plan(bridge, addresses, tap)
    for step in {step.what: step for step in steps}.values():
        if not step.present():
            yield Finding(f"{step.what} is missing", step.do)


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


def _check_route(mdev: Mdev) -> Iterator[Finding]:
    if mdev.get("doorbell") == "trap":
        yield Finding("every doorbell traps to QEMU, which is slow; with the "
                      "VM off, change that", Write(mdev.path / "doorbell",
                                                   "auto"))
    elif mdev.get("doorbell_active") == "trap":
        yield Finding("every doorbell traps, since the VM runs without KVM "
                      "write tracking; give QEMU -accel kvm, or with the VM "
                      "off use polling", Write(mdev.path / "doorbell", "poll"))


def _check_mdev(mdev: Mdev, user: pwd.struct_passwd) -> Iterator[Finding]:
    vmm = _vmm(mdev)
    yield from _check_network(mdev, vmm)
    if vmm or os.geteuid():
        yield from _check_memlock(mdev, vmm or Path(f"/proc/{os.getppid()}"))
    if not mdev.is_open() and not _may_use(mdev.vfio_node(), user):
        yield Finding(f"{user.pw_name} cannot open {mdev.vfio_node()}",
                      f"chown {shlex.quote(user.pw_name)} {mdev.vfio_node()}")
    yield from _check_route(mdev)


def _check_parent(parent: Parent) -> Iterator[Finding]:
    if not parent.is_active():
        yield Finding(f"{parent.name} is down",
                      f"ip link set {shlex.quote(parent.netdev())} up")


def examine(names: list[str], user: pwd.struct_passwd) -> Iterator[Finding]:
    if not MODULE.exists():
        yield Finding("the module is not loaded", "modprobe pvrdma_mdev")
        return
    chosen = select(names)
    if not parents():
        bridge = next((path.parent.name for path in
                       sorted(network.NET.glob("*/bridge"))), "BRIDGE")
        yield Finding("this host has no RoCE v2 device", "rdma link add rxe0 "
                      f"type rxe netdev {shlex.quote(bridge)}")
    if not _may_use(Path("/dev/vfio/vfio"), user):
        yield Finding(f"{user.pw_name} cannot open /dev/vfio/vfio",
                      "chmod 666 /dev/vfio/vfio")
    for parent in {mdev.parent() for mdev in chosen} if names else parents():
        yield from _check_parent(parent)
    for mdev in chosen:
        for problem, fix in _check_mdev(mdev, user):
            yield Finding(f"{mdev.uuid}: {problem}", fix)


def doctor(names: list[str], user_name: str | None) -> int:
    try:
        user = (pwd.getpwnam(user_name) if user_name else
                pwd.getpwuid(os.geteuid()))
    except KeyError:
        raise Error(f"there is no user {user_name!r}") from None
    findings = list(examine(names, user))
    for problem, fix in findings:
        print(f"{problem}\n  fix: {fix}")
    if not findings:
        print("no problems found")
    return 1 if findings else 0
