# SPDX-License-Identifier: GPL-2.0
"""Change a device, even while its guest runs.

The device's definition in mdevctl changes too. The command says which changes
wait until the VM has stopped.
"""

from __future__ import annotations

import contextlib
from argparse import Namespace
from dataclasses import dataclass, replace

from ..base import values
from ..base.errors import Error, UsageError, warn
from ..base.links import Address
from ..base.steps import Step, applied
from ..base.values import FIXED_WHILE_OPEN
from ..host import devices, mdevctl, options, unsettled
from ..host.devices import Device
from ..net import wiring
from .common import (Parser, check_gid_room, check_limits, check_migration,
                     check_unused, key_steps, setting_step, settings_of)

LARGEST_MR = 1 << 30


@dataclass
class Change:
    """What set was asked for."""

    addresses: list[Address]
    added: list[Address]
    removed: list[Address]
    settings: dict[str, str]
    mac: str | None
    tap: str | None


def _new_addresses(device: Device, change: Change) -> list[Address]:
    old = change.addresses or device.addresses()
    for address in change.removed:
        if address in change.added or address in change.addresses:
            raise UsageError(f"{address} is both given and taken back")
        if address not in old + unsettled.addresses(device.mdev):
            raise Error(f"{address} is not granted to {device.uuid}")
    new = [address for address in dict.fromkeys(old + change.added)
           if address not in change.removed]
    if change.removed and not new:
        raise Error("that would leave no address; to delete the device, run: "
                    f"pvrdmactl remove {device.uuid}")
    return new


def _needs_restart(device: Device, name: str) -> bool:
    return device.is_open() and name in FIXED_WHILE_OPEN


def _sysfs_steps(device: Device, settings: dict[str, str]) -> list[Step]:
    """What a running guest cannot be given waits in next/ for it to stop."""
    if not device.started:
        return []
    return [setting_step(device.mdev, "next/" * _needs_restart(device, name) +
                         name, value) for name, value in settings.items()
            ] + key_steps(device.mdev, settings)


def _say_what_is_left(device: Device, settings: dict[str, str],
                      new: list[Address], old_pins: int) -> None:
    for name, value in settings.items():
        if _needs_restart(device, name) and device.get(name) != value:
            print(f"{name} becomes {value} after a restart: shut the VM down "
                  "and start it again")
    if not device.is_open():
        return
    if int(settings.get("max_pinned_bytes", 0)) > old_pins < LARGEST_MR:
        print("the guest can register longer MRs after a restart of its "
              "driver or of the VM")
    # debugfs need not be mounted, and doctor gives the same advice.
    with contextlib.suppress(OSError):
        for refusal in device.mdev.listing("refusals"):
            if refusal["kind"] == "bind" and refusal["address"] in map(str,
                                                                       new):
                print(f"{refusal['address']} was refused earlier; delete it "
                      "in the guest and add it again")


def set_device(text: str, change: Change, dry_run: bool) -> None:
    if not any(vars(change).values()):
        raise UsageError("name something to change; try --help")
    wiring.begin(dry_run)
    device = devices.find(text)
    mdev, parent = device.mdev, device.parent
    addresses, mac = _new_addresses(device, change), change.mac or device.mac()
    old, new = device.grants(), devices.grants(addresses, mac)
    added = [address for address in new if address not in old]
    check_limits(parent, change.settings)
    check_migration(device, change.settings, addresses)
    check_unused(device, [one for one in addresses if one not in old],
                 change.mac)

    settings = dict(change.settings)
    if change.addresses or change.added or change.removed:
        settings["addresses"] = " ".join(map(str, addresses))
    if change.mac:
        settings["mac"] = change.mac
    chosen = options.load(mdev)
    chosen = replace(chosen, tap=change.tap or chosen.tap)
    opening = unsettled.plan(mdev, old, new)
    steps, taps, arriving = list(opening), [], []
    if change.tap:
        steps += options.plan(mdev, chosen, device.is_defined())
    if recipe := wiring.managed(device):
        wiring.check_addresses(recipe.netdev, added, chosen.vlan)
        wiring.check_tap(recipe, change.tap)
        check_gid_room(parent, wiring.usable(recipe, added))
        if device.started and (added or change.tap):
            taps = wiring.taps_of(mdev, recipe, chosen, old, change.tap)
            arriving = wiring.arriving(device, recipe, new)
            steps += wiring.plan(device, recipe, chosen, new, taps)
    if device.is_defined():
        steps += mdevctl.plan(mdev, parent, settings, device.kind)
    # These come last, since the QPs of a withdrawn address cannot be restored.
    steps += _sysfs_steps(device, settings)

    withdrawn = set(old + unsettled.addresses(mdev)) - set(new)
    old_pins = int(device.get("max_pinned_bytes")) if device.started else 0
    with applied(steps, dry_run):
        if recipe and withdrawn:
            wiring.release(device, recipe, withdrawn, dry_run)
        if recipe:
            wiring.finish(mdev, recipe, taps, arriving, dry_run)
    unsettled.settle(mdev, dry_run, bool(opening))
    if not dry_run:
        _say_what_is_left(device, settings, added, old_pins)
        if not device.is_defined():
            warn(f"{mdev.uuid} is not defined in mdevctl, so the change lasts "
                 "until the next boot")


def add_arguments(parser: Parser) -> None:
    for names, text in ((("-a", "--address"), "replace all the addresses"),
                        (("--add-address",), "grant an address"),
                        (("--remove-address",), "take an address back")):
        parser.addresses(*names, text=text)
    parser.settings()
    parser.add_argument("--mac", type=values.parse_mac, help="the MAC address "
                        "of the guest's NIC, from which its GID 0 follows")
    parser.add_argument("--tap", type=values.parse_interface,
                        help="the guest's tap")
    parser.dry_run()
    parser.device()


def run(args: Namespace) -> None:
    set_device(args.device, Change(
        values.parse_addresses(args.address),
        values.parse_addresses(args.add_address),
        values.parse_addresses(args.remove_address), settings_of(args),
        args.mac, args.tap), args.dry_run)
