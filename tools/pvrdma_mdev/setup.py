# SPDX-License-Identifier: GPL-2.0
"""pvrdmactl create and remove, and the checks that set shares with them."""

import collections
import uuid
from dataclasses import dataclass

from . import Error, devices, links, options, persist, vmconfig, warn, wiring
from .devices import Device
from .links import Address
from .mdev import Mdev, Parent, find_parent
from .options import FIRST_SLOT, Options
from .steps import Step, Write, applied, apply, revert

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


def setting_step(mdev: Mdev, name: str, value: str) -> Step:
    path = mdev.path / name
    old = mdev.get(name) if path.exists() else value
    return Step(name, lambda: path.exists() and
                mdev.get(name).split() == value.split(),
                Write(path, value), Write(path, old))


def _mdev_step(mdev: Mdev, parent: Parent) -> Step:
    return Step("the mdev", mdev.exists, Write(parent.create_file, mdev.uuid),
                Write(mdev.path / "remove", "1"))


def check_limits(parent: Parent, settings: dict[str, str]) -> None:
    for name, value in settings.items():
        allowed = parent.range_of(name)
        if allowed is not None and int(value) not in allowed:
            raise Error(f"cannot write {value!r} to {name}: on {parent.name} "
                        f"it takes {allowed[0]} to {allowed[-1]}")


def check_unused(mdev: Mdev, parent: Parent, addresses: list[Address],
                 mac: str | None) -> None:
    for other in devices.known():
        if other.mdev == mdev:
            continue
        which = other.uuid + ("" if other.started else
                              ", which is defined but not started")
        for address in set(addresses) & set(other.grants()):
            raise Error(f"{address} is granted to {which}")
        if mac and other.parent == parent and (
                links.link_local(mac) in other.grants()):
            raise Error(f"{mac} is the MAC address of {which}")


def check_tap(bridge: str, tap: str | None) -> None:
    if tap and tap not in links.ports(bridge):
        raise Error(f"{tap} is not a port of {bridge}")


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


def _network_steps(wish: Wish, mdev: Mdev, parent: Parent, chosen: Options,
                   mac: str | None) -> list[Step]:
    bridge = parent.bridge()
    if not bridge:
        raise Error(f"{parent.name} is on {parent.netdev()}, which is no "
                    "bridge; set the network up yourself, with --no-network")
    grants = devices.grants(wish.addresses, mac)
    wiring.check_addresses(bridge, grants, chosen.vlan)
    check_tap(bridge, chosen.tap)
    taps = [chosen.tap] if chosen.tap else [] if wish.libvirt else [mdev.tap]
    return wiring.plan(mdev, bridge, chosen, grants, taps)


def create(wish: Wish, dry_run: bool) -> None:
    if not wish.addresses:
        raise Error("give the guest's address with --address")
    parent = find_parent(wish.parent)
    check_limits(parent, wish.settings)
    wiring.begin(dry_run)
    mdev, old = _choose_mdev(wish, parent)
    mac = wish.mac or (old and old.mac()) or links.local_mac(mdev.uuid)
    check_unused(mdev, parent, wish.addresses, mac)
    if old:
        _check_same(old, wish, parent)
    chosen = _choose_options(wish, old)

    settings = old.stored() if old and not old.started else {}
    settings["addresses"] = " ".join(map(str, wish.addresses))
    # Until it is reloaded after an upgrade, the module may lack this setting.
    if parent.range_of("max_qp"):
        settings["mac"] = mac
    settings |= wish.settings
    steps = [_mdev_step(mdev, parent),
             *(setting_step(mdev, *pair) for pair in settings.items())]
    if wish.with_network:
        steps += _network_steps(wish, mdev, parent, chosen,
                                settings.get("mac"))
    lasting = not wish.transient and persist.is_possible()
    steps += options.plan(mdev, chosen,
                          lasting or mdev in persist.definitions())
    if lasting:
        steps += persist.plan(mdev, parent, settings)
    elif not wish.transient:
        warn("mdevctl is not installed, so the device lasts until the next "
             "boot")
    withdrawn = set(old.grants() if old else ()) - set(
        devices.grants(wish.addresses, mac))
    with applied(steps, dry_run):
        if old and withdrawn and (bridge := wiring.managed_bridge(old)):
            wiring.release(old, bridge, withdrawn, dry_run)

    if not dry_run:
        print(vmconfig.libvirt_xml(mdev, parent.netdev(), mac, chosen.slot)
              if wish.libvirt else vmconfig.qemu_arguments(
                  mdev, chosen.tap or mdev.tap, mac, chosen.slot))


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
    if parent.exists() and (bridge := parent.bridge()):
        wiring.release(device, bridge, device.grants(), dry_run)
        revert(wiring.tap_steps(bridge, mdev.tap), dry_run)
    revert([_mdev_step(mdev, parent), persist.definition_step(mdev, parent)],
           dry_run)
    apply(options.removal(mdev), dry_run)
