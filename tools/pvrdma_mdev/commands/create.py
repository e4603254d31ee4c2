# SPDX-License-Identifier: GPL-2.0
"""Make a device and its network rules.

The command also makes a tap, stores the device in mdevctl so that it comes
back at boot, and prints the arguments for QEMU. It can be run again, and it
undoes its steps if one of them fails.

If the RDMA device is on a bridge, the guest's tap becomes a port of that
bridge. On a plain interface the guest is routed: the host answers ARP and
neighbour solicitations for the guest, and forwards everything but RoCE to the
tap. The firewall must allow that forwarding.
"""

from __future__ import annotations

import collections
import uuid
from argparse import Namespace
from dataclasses import dataclass

from ..base import links, values
from ..base.errors import Error, UsageError, warn
from ..base.links import Address
from ..base.steps import applied
from ..doctor import firewall, ordering, software
from ..host import devices, mdevctl, options, unsettled, vmconfig
from ..host.devices import Device
from ..host.mdev import MIGRATABLE_TYPE, TYPE, Mdev, Parent, find_parent
from ..host.options import FIRST_SLOT, Options
from ..net import wiring
from ..net.recipe import Recipe
from ..net.routed import Routed
from .common import (Parser, check_gid_room, check_limits, check_migration,
                     check_unused, key_steps, mdev_step, setting_step,
                     settings_of)

# Those that QEMU's machine types leave free.
SLOTS = range(FIRST_SLOT, 0x1a)


@dataclass
class Request:
    """What create was asked for."""

    uuid: str | None
    parent: str | None
    addresses: list[Address]
    settings: dict[str, str]
    tap: str | None
    mac: str | None
    vlan: int | None
    slot: int | None
    libvirt: bool
    with_network: bool
    transient: bool
    migratable: bool = False
    with_gid0: bool = True


def _choose_mdev(asked: Request, parent: Parent) -> tuple[Mdev, Device | None]:
    """The same request leads to the same mdev, which may be known already."""
    known = devices.known()
    owners = [other.uuid for other in known
              if set(other.addresses()) & set(asked.addresses)]
    name = f"{parent.name} {min(map(str, asked.addresses))}"
    derived = uuid.uuid5(uuid.NAMESPACE_URL, name)
    # pvrdmactl set may have given the device of that UUID other addresses.
    while not owners and Mdev(str(derived)) in [one.mdev for one in known
                                                if one.addresses()]:
        derived = uuid.uuid5(derived, name)
    mdev = Mdev(asked.uuid or (owners[0] if owners else str(derived)))
    if mdev.path.exists() and not mdev.exists():
        raise Error(f"{mdev.uuid} is an mdev of another driver")
    return mdev, next((one for one in known if one.mdev == mdev), None)


def _check_same(old: Device, asked: Request, parent: Parent) -> None:
    if old.parent != parent:
        raise Error(f"{old.uuid} exists with another parent; first run: "
                    f"pvrdmactl remove {old.uuid}")
    if asked.migratable and not old.migratable:
        raise Error(f"{old.uuid} exists and is not migratable; first run: "
                    f"pvrdmactl remove {old.uuid}")
    if set(old.addresses()) - set(asked.addresses):
        raise Error(f"{old.uuid} exists with other addresses; change them "
                    f"with: pvrdmactl set {old.uuid}")
    if asked.vlan and asked.vlan != options.load(old.mdev).vlan:
        raise Error(f"{old.uuid} exists with another VLAN; first run: "
                    f"pvrdmactl remove {old.uuid}")
    if asked.mac and old.mac() not in (None, asked.mac) and old.is_open():
        raise Error(f"a VM has {old.uuid} open, with the MAC address "
                    f"{old.mac()}; change it with: pvrdmactl set {old.uuid}")


def _choose_options(asked: Request, old: Device | None) -> Options:
    """A value that is not given again stays. Devices get different slots."""
    if old:
        before = options.load(old.mdev)
    else:
        used = collections.Counter(options.load_of_other(other.mdev).slot
                                   for other in devices.known())
        before = Options(slot=min(SLOTS, key=lambda slot: used[slot]))
    return Options(asked.with_network,
                   asked.tap or (None if asked.libvirt else before.tap),
                   asked.vlan or before.vlan, asked.slot or before.slot)


def _choose_device(asked: Request, mdev: Mdev, parent: Parent,
                   old: Device | None, dry_run: bool) -> Device:
    device = old or Device(mdev, parent, False,
                           MIGRATABLE_TYPE if asked.migratable else TYPE)
    if not dry_run and not parent.type_folder(device.kind).exists():
        raise Error(f"{parent.name} offers no migratable devices; they need "
                    "a host kernel after Linux 6.1")
    return device


def _choose_recipe(parent: Parent) -> Recipe:
    if recipe := wiring.recipe_of(parent):
        return recipe
    netdev = parent.netdev()
    raise Error(f"{parent.name} is on {netdev}, which is no bridge but a port "
                f"of {links.master_of(netdev)}; take it out of that, put "
                "Soft-RoCE on the bridge, or set the network up yourself, "
                "with --no-network")


def _print_configuration(device: Device, asked: Request, chosen: Options,
                         mac: str) -> None:
    mdev, parent = device.mdev, device.parent
    if not asked.libvirt:
        print(vmconfig.qemu_arguments(mdev, chosen.tap or mdev.tap, mac,
                                      chosen.slot, device.migratable))
        return
    routed = asked.with_network and isinstance(wiring.recipe_of(parent),
                                               Routed)
    print(vmconfig.libvirt_xml(mdev, None if routed else parent.netdev(), mac,
                               chosen.slot, device.migratable))


def create(asked: Request, dry_run: bool) -> None:
    if not asked.addresses:
        raise UsageError("give the guest's address with --address")
    parent = find_parent(asked.parent)
    check_limits(parent, asked.settings)
    if finding := ordering.check(parent.hardware):
        warn(f"{finding.problem}; turn it off with: {finding.fix}")
    wiring.begin(dry_run)
    mdev, old = _choose_mdev(asked, parent)
    mac = asked.mac or (old and old.mac()) or links.local_mac(mdev.uuid)
    device = _choose_device(asked, mdev, parent, old, dry_run)
    check_unused(device, asked.addresses, mac)
    if old:
        _check_same(old, asked, parent)
    check_migration(device, asked.settings, asked.addresses)
    chosen = _choose_options(asked, old)

    settings = old.stored() if old and not old.started else {}
    settings["addresses"] = " ".join(map(str, asked.addresses))
    settings |= {"mac": mac * asked.with_gid0} | asked.settings
    grants = devices.grants(asked.addresses, settings["mac"])
    had = old.grants() if old else []
    lasting = not asked.transient and mdevctl.is_possible()
    # What remove needs in order to find the network rules comes before them.
    opening = unsettled.plan(mdev, had, grants)
    steps = [*opening, mdev_step(device),
             *(setting_step(mdev, *pair) for pair in settings.items()),
             *key_steps(mdev, settings),
             *options.plan(mdev, chosen,
                           lasting or mdev in mdevctl.definitions())]
    taps = [chosen.tap] if chosen.tap else [] if asked.libvirt else [mdev.tap]
    findings = list(software.check_qemu(device.migratable))
    if recipe := _choose_recipe(parent) if asked.with_network else None:
        wiring.check_addresses(recipe.netdev, grants, chosen.vlan)
        wiring.check_tap(recipe, chosen.tap)
        check_gid_room(parent, wiring.usable(recipe, grants))
        steps += wiring.plan(device, recipe, chosen, grants, taps)
        findings += firewall.check(parent, recipe, asked.addresses,
                                   chosen.vlan, taps[0] if taps else None)
    new = wiring.arriving(device, recipe, grants) if recipe else []
    if lasting:
        steps += mdevctl.plan(mdev, parent, settings, device.kind)
    elif not asked.transient:
        warn("mdevctl is not installed, so the device lasts until the next "
             "boot")
    withdrawn = set(had + unsettled.addresses(mdev)) - set(grants)
    before = wiring.managed(old) if old and withdrawn else None
    with applied(steps, dry_run):
        if old and before:
            wiring.release(old, before, withdrawn, dry_run)
        if recipe:
            wiring.finish(mdev, recipe, taps, new, dry_run)
    unsettled.settle(mdev, dry_run, bool(opening))

    if not dry_run:
        for problem, fix in findings:
            warn(f"warning: {problem}\n  fix: {fix}")
        _print_configuration(device, asked, chosen, mac)


def add_arguments(parser: Parser) -> None:
    add = parser.add_argument
    parser.addresses("-a", "--address",
                     text="an IPv4 or IPv6 address of the guest")
    add("-p", "--parent", help="the host's RDMA device (default: the only "
        "one)")
    add("-u", "--uuid", type=values.parse_uuid,
        help="the device's UUID (default: derived from the addresses)")
    parser.settings()
    add("--tap", type=values.parse_interface,
        help="the guest's existing tap (default: make one)")
    add("--mac", type=values.parse_mac, help="the MAC address of the guest's "
        "NIC (default: derived from the UUID)")
    add("--vlan", type=values.parse_vlan, metavar="ID",
        help="the VLAN of the guest's addresses; a bridged guest tags its "
        "frames, and a routed guest does not (default: the VLAN of the "
        "host's interface in the same subnet)")
    add("--slot", type=values.parse_slot, metavar="HEX",
        help="the guest's PCI slot (default: the first from 10 on that no "
        "other device has)")
    parser.flag("--libvirt", "print libvirt XML instead of QEMU's arguments, "
                "and leave the making of the tap to libvirt")
    parser.flag("--migratable", "let the guest be migrated and saved, which "
                "ends its connections outside its group. This needs QEMU 8.2 "
                "and a host kernel after Linux 6.1")
    parser.flag("--no-network", "leave addresses, routes and tc filters to "
                "the administrator")
    parser.flag("--no-gid0", "do not grant the guest its link-local address, "
                "which saves an entry of the host's GID table; its programs "
                "must then choose a GID other than 0")
    parser.flag("--transient", "do not store the device in mdevctl, so that "
                "it lasts until the next boot")
    parser.dry_run()


def run(args: Namespace) -> None:
    create(Request(
        args.uuid, args.parent, values.parse_addresses(args.address),
        settings_of(args), args.tap, args.mac, args.vlan, args.slot,
        args.libvirt, not args.no_network, args.transient, args.migratable,
        not args.no_gid0), args.dry_run)
