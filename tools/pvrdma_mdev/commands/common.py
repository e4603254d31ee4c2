# SPDX-License-Identifier: GPL-2.0
"""The options and checks that several commands share."""

from __future__ import annotations

import argparse
from argparse import Namespace
from typing import NoReturn

from ..base import links, values
from ..base.errors import Error, warn
from ..base.links import Address
from ..base.steps import Step, Write
from ..host import devices, groups
from ..host.devices import Device
from ..host.mdev import Mdev, Parent

DEVICE_HELP = "a UUID or its start, a granted address, or the name of its VM"


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}; try --help\n")

    def flag(self, name: str, text: str) -> None:
        self.add_argument(name, action="store_true", help=text)

    def device(self) -> None:
        self.add_argument("device", metavar="DEVICE", help=DEVICE_HELP)

    def devices(self) -> None:
        self.add_argument("devices", nargs="*", metavar="DEVICE",
                          help=f"{DEVICE_HELP} (default: all devices)")

    def addresses(self, *names: str, text: str) -> None:
        self.add_argument(*names, action="append", default=[],
                          type=values.check_addresses, metavar="ADDRESS",
                          help=f"{text}; may be repeated")

    def dry_run(self) -> None:
        self.flag("--dry-run", "print the commands, and change nothing")

    def json(self) -> None:
        self.flag("--json", "print JSON")

    def duration(self, default: str | None) -> None:
        self.add_argument("-d", "--duration", type=values.parse_seconds,
                          default=default, metavar="SECONDS",
                          help="how long to trace (default: "
                          f"{default or 'until Ctrl-C'})")

    def settings(self) -> None:
        self.add_argument(
            "--doorbell", choices=values.DOORBELL_MODES, type=str.lower,
            help="how the guest's doorbells reach the module (a new device "
            "has auto); a change waits until the VM has stopped")
        self.add_argument(
            "--direct", choices=values.DIRECT_MODES, type=str.lower,
            help="copy data directly between no QPs, between the QPs of this "
            "device, or also with other devices that have all (a new device "
            "has self)")
        self.add_argument(
            "--workers", type=values.parse_workers, metavar="N",
            help="how many threads serve the device, from 1 to 16 (a new "
            "device has 1); a change waits until the VM has stopped")
        for what, parse, most in (
                ("traffic class", values.parse_traffic_class, 255),
                ("service level", values.parse_service_level, 7)):
            self.add_argument(
                "--" + what.replace(" ", "-"), type=parse,
                metavar=what.split()[1].upper(),
                help=f"the {what} of all the guest's RoCE packets, from 0 to "
                f"{most}; or guest, which lets the guest choose, as on a new "
                "device")
        self.add_argument(
            "--bandwidth", type=values.parse_bandwidth, metavar="RATE",
            help="the most that the guest's sends, writes and reads may move "
            "together, such as 10Gbit or 100MB/s; or none, as on a new device")
        self.add_argument(
            "--group", type=values.parse_group, metavar="NAME",
            help="the device's group, or none, as on a new device; a "
            "connection within a group survives a save or a migration")
        self.add_argument(
            "--pause", choices=("auto", "hard"), type=str.lower,
            help="for a migratable device: hard treats each pause of the VM "
            "as a save, which a VMM other than QEMU needs (a new device has "
            "auto)")
        self.add_argument(
            "--pin-early", choices=("on", "off"), type=str.lower,
            help="for a migratable device: let the destination pin large MRs "
            "before the guest stops (a new device has off); it cannot change "
            "while QEMU has the device open")
        self.add_argument(
            "--limit", action="append", default=[], type=values.parse_limit,
            metavar="NAME=VALUE", help="a limit, such as qp=100 or "
            "pinned_bytes=1.5G; may be repeated. The limits are " +
            ", ".join(values.LIMITS))


def settings_of(args: Namespace) -> dict[str, str]:
    """The values of Parser.settings(), by their names in sysfs."""
    settings = {name: str(value) for name, value in args.limit}
    if args.group:
        settings |= groups.settings(None if args.group == values.NO_GROUP else
                                    groups.load(args.group))
    if args.pin_early:
        settings["pin_early"] = str(int(args.pin_early == "on"))
    return settings | {name: value for name in (*values.SETTINGS, "pause")
                       if (value := getattr(args, name))}


def check_migration(device: Device, settings: dict[str, str],
                    addresses: list[Address]) -> None:
    if not device.migratable and {"pause", "pin_early"} & set(settings):
        raise Error("--pause and --pin-early need a device that was created "
                    "with --migratable")
    if name := settings.get("group"):
        for address in addresses:
            if not groups.load(name).covers(address):
                warn(f"warning: {address} is outside the peers of the group "
                     f"{name}, so its connections will not survive a move")


def key_steps(mdev: Mdev, settings: dict[str, str]) -> list[Step]:
    """They follow the steps of the settings."""
    if "group" not in settings:
        return []
    name = settings["group"]
    return [groups.key_step(mdev, groups.load(name) if name else None)]


def setting_step(mdev: Mdev, name: str, value: str) -> Step:
    path = mdev.path / name
    old = mdev.get(name) if path.exists() else value
    return Step(name, lambda: path.exists() and
                mdev.get(name).split() == value.split(),
                Write(path, value), Write(path, old))


def mdev_step(device: Device) -> Step:
    mdev, folder = device.mdev, device.parent.type_folder(device.kind)
    return Step("the mdev", mdev.exists, Write(folder / "create", mdev.uuid),
                Write(mdev.path / "remove", "1"))


def check_limits(parent: Parent, settings: dict[str, str]) -> None:
    for name, value in settings.items():
        if name in values.LIMITS and int(value) not in (
                allowed := parent.range_of(name)):
            raise Error(f"cannot write {value!r} to {name}: on {parent.name} "
                        f"it takes {allowed[0]} to {allowed[-1]}")


def check_gid_room(parent: Parent, grants: list[Address]) -> None:
    """Guests that have yet to start or arrive keep their claim on the room."""
    gids = parent.gids()
    if not gids or not set(grants) - set(gids):
        return
    wanted = {*grants, *(address for other in devices.known()
                         if other.parent == parent
                         for address in other.grants())} - set(gids)
    # A NIC gives each address a second entry, for RoCE v1.
    needed = len(wanted) * gids.count(gids[0])
    if needed > gids.count(None):
        raise Error(f"{parent.name} can send from only {len(gids)} GIDs, of "
                    f"which {gids.count(None)} are free, and its guests need "
                    f"{needed} more; remove a device, or give guests fewer "
                    "addresses, or create them with --no-gid0")


def check_unused(device: Device, addresses: list[Address],
                 mac: str | None) -> None:
    for other in devices.known():
        if other.mdev == device.mdev or device.may_share_with(other):
            continue
        which = other.uuid + ("" if other.started else
                              ", which is defined but not started")
        for address in set(addresses) & set(other.grants()):
            raise Error(f"{address} is granted to {which}")
        if mac and other.parent == device.parent and (
                links.link_local(mac) in other.grants()):
            raise Error(f"{mac} is the MAC address of {which}")
