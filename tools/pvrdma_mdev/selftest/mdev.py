# SPDX-License-Identifier: GPL-2.0
"""selftest's temporary mdev, and the address that it borrows.

The network is not changed. A temporary address would take a GID entry, wake
network managers and outlive SIGKILL, and deleting an interface's only IPv4
address drops its routes. So an address of the host's is used, in loopback. The
host misses rdma_cm messages to it while it is bound, which is why a link-local
one is preferred, and why Bench binds it only for moments.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import uuid
from ipaddress import IPv6Address, ip_address
from typing import Iterator

from ..base import links
from ..base.errors import Error
from ..base.links import Address
from ..base.steps import Write, apply
from ..host import devices, options
from ..host.mdev import Mdev, Parent


def _gids(parent: Parent) -> Iterator[tuple[Address, str]]:
    """The RoCE v2 entries, each with its interface."""
    for path in sorted(parent.port.glob("gids/*"), key=lambda p: int(p.name)):
        try:
            kind, netdev = (
                (parent.port / "gid_attrs" / name / path.name).read_text()
                for name in ("types", "ndevs"))
            gid = IPv6Address(path.read_text().strip())
        except OSError:
            continue  # an empty entry
        if "v2" in kind:
            yield gid.ipv4_mapped or gid, netdev.strip()


def _is_hosts(address: Address, netdev: str) -> bool:
    """A default GID need not be an address, and pvrdmactl adds some."""
    return any(ip_address(record["local"]) == address
               and not record.get("tentative")
               and record.get("metric") != links.OUR_METRIC
               for record in links.address_records(netdev))


def choose_address(parent: Parent, wish: Address | None) -> Address:
    """One of the host's own, never a guest's."""
    guests = {address for device in devices.known()
              if device.mdev != _mdev_for(parent)
              for address in device.grants()}
    usable = [address for address, netdev in _gids(parent)
              if address not in guests and _is_hosts(address, netdev)]
    if not usable:
        raise Error(f"{parent.name} has no GID for an address of this host; "
                    f"give {parent.netdev()} an address")
    if wish and wish not in usable:
        raise Error(f"{wish} is not an address of this host on {parent.name}; "
                    f"choose one of {', '.join(map(str, usable))}")
    return wish or min(usable, key=lambda address: (
        not links.is_link_local(address), address.version))


def _mdev_for(parent: Parent) -> Mdev:
    """Always the same, so that a run can remove what a killed one left."""
    return Mdev(str(uuid.uuid5(uuid.NAMESPACE_OID,
                               f"pvrdmactl selftest {parent.name}")))


def _remove(mdev: Mdev) -> None:
    if mdev.exists():
        Write(mdev.path / "remove", "1")()
    apply(options.removal(mdev))


@contextlib.contextmanager
def _turn(parent: Parent) -> Iterator[None]:
    fd = os.open(parent.create_file.parent, os.O_RDONLY)
    try:
        try:
            fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Error(f"another selftest runs on {parent.name}") from None
        yield
    finally:
        os.close(fd)


@contextlib.contextmanager
def temporary_mdev(parent: Parent, address: Address,
                   settings: dict[str, str]) -> Iterator[Mdev]:
    mdev = _mdev_for(parent)
    with _turn(parent):
        _remove(mdev)
        try:
            # udev runs "pvrdmactl network" for a device that is opened.
            apply(options.plan(mdev, options.Options(network=False), False))
            Write(parent.create_file, mdev.uuid)()
            # Traffic within an mdev would otherwise bypass the RDMA device.
            Write(mdev.path / "direct", "off")()
            for name, value in ({"doorbell": "trap", "addresses": str(address)}
                                | settings).items():
                Write(mdev.path / name, value)()
            yield mdev
        finally:
            _remove(mdev)
