# SPDX-License-Identifier: GPL-2.0
"""pvrdmactl create, remove and network."""

import fcntl
import os
import sys
import time
import uuid
from dataclasses import dataclass

from . import Error, network, persist, vmconfig
from .mdev import (MODULE, Mdev, Parent, find_mdev, find_parent, mdevs,
                   need_root, select)
from .network import NET, Address
from .steps import Run, Step, Write, apply, revert
from .values import parse_addresses, parse_uuid

LOCK = "/run/pvrdmactl.lock"
BOOT_SECONDS = 30


@dataclass
class Wish:
    """What create was asked for."""

    uuid: str | None
    parent: str | None
    addresses: list[Address]
    settings: dict[str, str]
    tap: str | None
    mac: str | None
    libvirt: bool
    with_network: bool
    transient: bool


def _begin(dry_run: bool) -> None:
    """udev and libvirt run us too, so changes take turns until we exit."""
    if not dry_run:
        need_root("change devices")
        fcntl.flock(os.open(LOCK, os.O_CREAT | os.O_WRONLY, 0o600),
                    fcntl.LOCK_EX)


def bridge_of(parent: Parent) -> str | None:
    netdev = parent.netdev()
    return netdev if (NET / netdev / "bridge").exists() else None


def tap_steps(bridge: str, tap: str) -> list[Step]:
    """For a tap of our own."""
    return [Step(f"the tap {tap}", (NET / tap).exists,
                 Run("ip", "tuntap", "add", tap, "mode", "tap", "vnet_hdr"),
                 Run("ip", "link", "del", tap)),
            Step(f"{tap} as a port of {bridge}",
                 lambda: tap in network.ports(bridge),
                 Run("ip", "link", "set", tap, "master", bridge, "up",
                     "mtu", (NET / bridge / "mtu").read_text().strip()),
                 Run("ip", "link", "set", tap, "nomaster"))]


def _mdev_steps(mdev: Mdev, parent: Parent,
                settings: dict[str, str]) -> list[Step]:
    def setting(name: str, value: str) -> Step:
        path = mdev.path / name
        old = mdev.get(name) if mdev.exists() else value
        return Step(name, lambda: mdev.exists() and
                    mdev.get(name).split() == value.split(),
                    Write(path, value), Write(path, old))

    return [Step("the mdev", mdev.exists, Write(parent.create_file, mdev.uuid),
                 Write(mdev.path / "remove", "1")),
            *(setting(name, value) for name, value in settings.items())]


def _choose_mdev(wish: Wish, parent: Parent) -> Mdev:
    """The same wish leads to the same mdev. Refuses what would conflict."""
    owners = [other for other in mdevs()
              if set(other.addresses()) & set(wish.addresses)]
    name = f"{parent.name} {min(map(str, wish.addresses))}"
    mdev = Mdev(wish.uuid or (owners[0].uuid if owners else
                              str(uuid.uuid5(uuid.NAMESPACE_URL, name))))
    for other in owners:
        if other != mdev:
            taken = next(a for a in wish.addresses if a in other.addresses())
            raise Error(f"{taken} is granted to {other.uuid}")
    if mdev.path.exists() and not mdev.exists():
        raise Error(f"{mdev.uuid} is an mdev of another driver")
    if mdev.exists() and (mdev.parent() != parent or
                          set(mdev.addresses()) - set(wish.addresses)):
        raise Error(f"{mdev.uuid} exists with another parent or other "
                    f"addresses; first run: pvrdmactl remove {mdev.uuid}")
    return mdev


def _network_steps(wish: Wish, mdev: Mdev, parent: Parent) -> list[Step]:
    bridge = bridge_of(parent)
    if not bridge:
        raise Error(f"{parent.name} is on {parent.netdev()}, which is no "
                    "bridge; set the network up yourself, with --no-network")
    for address in set(wish.addresses) & network.host_addresses(bridge):
        raise Error(f"{address} is an address of this host")
    if wish.tap and wish.tap not in network.ports(bridge):
        raise Error(f"{wish.tap} is not a port of {bridge}")
    if wish.tap or wish.libvirt:
        return network.plan(bridge, wish.addresses, wish.tap)
    return (tap_steps(bridge, mdev.tap) +
            network.plan(bridge, wish.addresses, mdev.tap))


def create(wish: Wish, dry_run: bool) -> None:
    if not wish.addresses:
        raise Error("give the guest's address with --address")
    parent = find_parent(wish.parent)
    _begin(dry_run)
    mdev = _choose_mdev(wish, parent)
    settings = {"addresses": " ".join(map(str, wish.addresses)),
                **wish.settings}
    steps = _mdev_steps(mdev, parent, settings)
    if wish.with_network:
        steps += _network_steps(wish, mdev, parent)
    if not wish.transient and persist.is_possible():
        steps += persist.plan(mdev, parent, settings)
    elif not wish.transient:
        print("pvrdmactl: mdevctl is not installed, so the device lasts until "
              "the next boot", file=sys.stderr)
    apply(steps, dry_run)

    if not dry_run:
        mac = wish.mac or network.local_mac(mdev.uuid)
        print(vmconfig.libvirt_xml(mdev, parent.netdev(), mac) if wish.libvirt
              else vmconfig.qemu_arguments(mdev, wish.tap or mdev.tap, mac))


def _find_removable(text: str) -> tuple[Mdev, Parent, list[Address]]:
    """It may be defined and not started."""
    try:
        mdev = find_mdev(text)
        return mdev, mdev.parent(), mdev.addresses()
    except Error as error:
        try:
            mdev = Mdev(parse_uuid(text))
        except Error:
            raise error from None
        if not (stored := persist.definition(mdev)):
            raise
    return mdev, stored[0], parse_addresses([stored[1].get("addresses", "")])


def remove(text: str, dry_run: bool) -> None:
    _begin(dry_run)
    mdev, parent, addresses = _find_removable(text)
    if mdev.exists() and mdev.is_open():
        raise Error(f"a VM has {mdev.uuid} open; shut it down first")
    if parent.create_file.exists() and (bridge := bridge_of(parent)):
        shared = {address for other in mdevs() if other != mdev
                  for address in other.addresses()}
        network.disconnect(bridge, set(addresses) - shared, dry_run)
        revert(tap_steps(bridge, mdev.tap), dry_run)
    revert(_mdev_steps(mdev, parent, {}) + persist.plan(mdev, parent, {}),
           dry_run)


def _restore(mdev: Mdev, tap: str | None, dry_run: bool) -> None:
    if not (bridge := bridge_of(mdev.parent())):
        return
    if not tap and (NET / mdev.tap).exists():
        tap = mdev.tap
    own = network.host_addresses(bridge)
    apply((tap_steps(bridge, mdev.tap) if tap == mdev.tap else []) +
          network.plan(bridge, [address for address in mdev.addresses()
                                if address not in own], tap), dry_run)


def restore_network(names: list[str], tap: str | None, dry_run: bool) -> None:
    """A tap with no device names the device that it was made for."""
    _begin(dry_run)
    chosen = [mdev for mdev in select(names)
              if names or tap in (None, mdev.tap)]
    if tap and len(chosen) != 1:
        raise Error(f"name the one device whose guest is on {tap}")
    for mdev in chosen:
        _restore(mdev, tap, dry_run)


def _await_mdev(mdev: Mdev) -> None:
    """At boot, libvirt can be ahead of the RDMA device and of mdevctl."""
    if mdev.exists() and mdev.addresses():
        return
    if (persist.definition(mdev) or (None, {}))[1].get("addresses"):
        deadline = time.monotonic() + BOOT_SECONDS
        while time.monotonic() < deadline and not mdev.exists():
            time.sleep(0.1)
        Run("udevadm", "settle")()


def libvirt_hook(operation: str) -> None:
    """libvirt has made the taps once a domain has started."""
    if not MODULE.exists():
        return
    if operation == "prepare":
        for mdev in vmconfig.taps_in_domain(sys.stdin.read()):
            _await_mdev(mdev)
    elif operation in ("started", "reconnect"):
        _begin(False)
        for mdev, tap in vmconfig.taps_in_domain(sys.stdin.read()).items():
            if mdev.exists() and tap:
                _restore(mdev, tap, False)
