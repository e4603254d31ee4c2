# SPDX-License-Identifier: GPL-2.0
"""pvrdmactl create and remove, and the checks that set shares with them."""

import collections
import uuid
from dataclasses import dataclass

from .. import Error, warn
from ..base import links
from ..doctor import ordering
from ..host import devices, mdevctl as persist, options, vmconfig
from ..net import wiring
from ..host.devices import Device
from ..base.links import Address
from ..host.mdev import MIGRATABLE_TYPE, TYPE, Mdev, Parent, find_parent
from ..host.options import FIRST_SLOT, Options
from ..net.routed import Routed
from ..base.steps import Step, Write, applied, apply, revert
from ..net.taps import creation

# Those that QEMU's machine types leave free.
SLOTS = range(FIRST_SLOT, 0x1a)
LEAST_PREFIX = 4


@dataclass
class Wish:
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


def setting_step(mdev: Mdev, name: str, value: str) -> Step:
    path = mdev.path / name
    old = mdev.get(name) if path.exists() else value
    return Step(name, lambda: path.exists() and
                mdev.get(name).split() == value.split(),
                Write(path, value), Write(path, old))


def _mdev_step(device: Device) -> Step:
    mdev, folder = device.mdev, device.parent.type_folder(device.kind)
    return Step("the mdev", mdev.exists, Write(folder / "create", mdev.uuid),
                Write(mdev.path / "remove", "1"))


def check_limits(parent: Parent, settings: dict[str, str]) -> None:
    for name, value in settings.items():
        allowed = parent.range_of(name)
        if allowed and value.isdigit() and int(value) not in allowed:
            raise Error(f"cannot write {value!r} to {name}: on {parent.name} "
                        f"it takes {allowed[0]} to {allowed[-1]}")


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


def _choose_mdev(wish: Wish, parent: Parent) -> tuple[Mdev, Device | None]:
    """The same wish leads to the same mdev, which may be known already."""
    known = devices.known()
    owners = [other.uuid for other in known
              if set(other.addresses()) & set(wish.addresses)]
    name = f"{parent.name} {min(map(str, wish.addresses))}"
    derived = uuid.uuid5(uuid.NAMESPACE_URL, name)
    # pvrdmactl set may have given the device of that UUID other addresses.
    while not owners and Mdev(str(derived)) in [one.mdev for one in known
                                                if one.addresses()]:
        derived = uuid.uuid5(derived, name)
    mdev = Mdev(wish.uuid or (owners[0] if owners else str(derived)))
    if mdev.path.exists() and not mdev.exists():
        raise Error(f"{mdev.uuid} is an mdev of another driver")
    return mdev, next((one for one in known if one.mdev == mdev), None)


def _check_same(old: Device, wish: Wish, parent: Parent) -> None:
    if old.parent != parent:
        raise Error(f"{old.uuid} exists with another parent; first run: "
                    f"pvrdmactl remove {old.uuid}")
    if wish.migratable and not old.migratable:
        raise Error(f"{old.uuid} exists and is not migratable; first run: "
                    f"pvrdmactl remove {old.uuid}")
    if set(old.addresses()) - set(wish.addresses):
        raise Error(f"{old.uuid} exists with other addresses; change them "
                    f"with: pvrdmactl set {old.uuid}")
    if wish.vlan and wish.vlan != options.load(old.mdev).vlan:
        raise Error(f"{old.uuid} exists with another VLAN; first run: "
                    f"pvrdmactl remove {old.uuid}")
    if wish.mac and old.mac() not in (None, wish.mac) and old.is_open():
        raise Error(f"a VM has {old.uuid} open, with the MAC address "
                    f"{old.mac()}; change it with: pvrdmactl set {old.uuid}")


def _choose_options(wish: Wish, old: Device | None) -> Options:
    """A value that is not given again stays. Devices get different slots."""
    if old:
        before = options.load(old.mdev)
    else:
        used = collections.Counter(options.load(other.mdev).slot
                                   for other in devices.known())
        before = Options(slot=min(SLOTS, key=lambda slot: used[slot]))
    return Options(wish.with_network,
                   wish.tap or (None if wish.libvirt else before.tap),
                   wish.vlan or before.vlan, wish.slot or before.slot)


def _choose_device(wish: Wish, mdev: Mdev, parent: Parent, old: Device | None,
                   dry_run: bool) -> Device:
    device = old or Device(mdev, parent, False,
                           MIGRATABLE_TYPE if wish.migratable else TYPE)
    if not dry_run and not parent.type_folder(device.kind).exists():
        raise Error(f"{parent.name} offers no migratable devices; they need "
                    "a host kernel after Linux 6.1, and this release's module")
    return device


def _choose_recipe(parent: Parent) -> wiring.Recipe:
    if recipe := wiring.recipe_of(parent):
        return recipe
    netdev = parent.netdev()
    raise Error(f"{parent.name} is on {netdev}, which is no bridge but a port "
                f"of {links.master_of(netdev)}; take it out of that, put "
                "Soft-RoCE on the bridge, or set the network up yourself, "
                "with --no-network")


def _print_configuration(device: Device, wish: Wish, chosen: Options,
                         mac: str) -> None:
    mdev, parent = device.mdev, device.parent
    if not wish.libvirt:
        print(vmconfig.qemu_arguments(mdev, chosen.tap or mdev.tap, mac,
                                      chosen.slot, device.migratable))
        return
    routed = wish.with_network and isinstance(wiring.recipe_of(parent), Routed)
    print(vmconfig.libvirt_xml(mdev, None if routed else parent.netdev(), mac,
                               chosen.slot, device.migratable))


def create(wish: Wish, dry_run: bool) -> None:
    if not wish.addresses:
        raise Error("give the guest's address with --address")
    parent = find_parent(wish.parent)
    check_limits(parent, wish.settings)
    if finding := ordering.check(parent.hardware):
        warn(f"{finding.problem}; turn it off with: {finding.fix}")
    wiring.begin(dry_run)
    mdev, old = _choose_mdev(wish, parent)
    mac = wish.mac or (old and old.mac()) or links.local_mac(mdev.uuid)
    device = _choose_device(wish, mdev, parent, old, dry_run)
    check_unused(device, wish.addresses, mac)
    if old:
        _check_same(old, wish, parent)
    chosen = _choose_options(wish, old)

    settings = old.stored() if old and not old.started else {}
    settings["addresses"] = " ".join(map(str, wish.addresses))
    # Until it is reloaded after an upgrade, the module may lack this setting.
    if parent.range_of("max_qp"):
        settings["mac"] = mac
    settings |= wish.settings
    steps = [_mdev_step(device),
             *(setting_step(mdev, *pair) for pair in settings.items())]
    grants = devices.grants(wish.addresses, settings.get("mac"))
    taps = [chosen.tap] if chosen.tap else [] if wish.libvirt else [mdev.tap]
    if recipe := _choose_recipe(parent) if wish.with_network else None:
        wiring.check_addresses(recipe.netdev, grants, chosen.vlan)
        wiring.check_tap(recipe, chosen.tap)
        steps += wiring.plan(device, recipe, chosen, grants, taps)
    new = wiring.arriving(device, recipe, grants) if recipe else []
    lasting = not wish.transient and persist.is_possible()
    steps += options.plan(mdev, chosen,
                          lasting or mdev in persist.definitions())
    if lasting:
        steps += persist.plan(mdev, parent, settings, device.kind)
    elif not wish.transient:
        warn("mdevctl is not installed, so the device lasts until the next "
             "boot")
    withdrawn = set(old.grants() if old else ()) - set(
        devices.grants(wish.addresses, mac))
    with applied(steps, dry_run):
        if old and withdrawn and (before := wiring.managed(old)):
            wiring.release(old, before, withdrawn, dry_run)
        if recipe:
            wiring.finish(mdev, recipe, taps, new, dry_run)

    if not dry_run:
        _print_configuration(device, wish, chosen, mac)


def remove(text: str, dry_run: bool) -> None:
    wiring.begin(dry_run)
    device = devices.find(text)
    mdev, parent = device.mdev, device.parent
    if len(text) < LEAST_PREFIX and mdev.uuid.startswith(text.lower()):
        raise Error(f"{text!r} could be a VM's name; to remove {mdev.uuid}, "
                    f"give at least {LEAST_PREFIX} of its digits")
    if device.is_open():
        raise Error(f"a VM has {mdev.uuid} open; shut it down first")
    # Even with --no-network now, it may have had rules.
    for recipe in wiring.networks_of(parent):
        wiring.release(device, recipe, device.grants(), dry_run)
        wiring.release_taps(mdev, recipe, dry_run)
    revert([creation(mdev.tap)], dry_run)
    revert([_mdev_step(device),
            persist.definition_step(mdev, parent, device.kind)], dry_run)
    apply(options.removal(mdev), dry_run)
