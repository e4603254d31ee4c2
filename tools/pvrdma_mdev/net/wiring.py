# SPDX-License-Identifier: GPL-2.0
"""Which network rules a device should have, and how they change."""

from __future__ import annotations

import contextlib
import fcntl
import os
from pathlib import Path
from typing import Iterable

from ..base import links
from ..base.errors import Error, warn
from ..base.links import NET, Address, Need, Needs
from ..base.steps import Step, apply, forget_answers, revert, until_changed
from ..host import options
from ..host.devices import Device, started
from ..host.mdev import MIGRATABLE_TYPE, Mdev, Parent, need_root, parents
from ..host.options import Options
from . import managers, roce, taps
from .bridged import LOOPBACK_PREF, Bridged
from .recipe import Recipe
from .routed import LINK_PREF, Routed
from .rules import rule_devices

LOCK = Path("/run/pvrdmactl.lock")


def begin(dry_run: bool) -> None:
    """udev and libvirt run us too, so changes take turns until we exit."""
    if not dry_run:
        need_root("change devices")
        _lock(fcntl.LOCK_EX)


def await_changes() -> None:
    """Keeps other commands from changing devices until we exit, if we may."""
    with contextlib.suppress(PermissionError):
        _lock(fcntl.LOCK_SH)


def _lock(kind: int) -> None:
    fcntl.flock(os.open(LOCK, os.O_CREAT | os.O_WRONLY, 0o600), kind)
    forget_answers()


@until_changed
def recipe_of(parent: Parent) -> Recipe | None:
    """There is none for a port of a bridge, or of anything but a bond."""
    netdev = parent.netdev()
    if parent.bridge():
        return Bridged(netdev)
    if (master := links.master_of(netdev)) and not parent.is_soft() and (
            NET / master / "bonding").exists():
        netdev = master
    return None if links.master_of(netdev) else Routed(netdev,
                                                       parent.is_soft())


def managed(device: Device, chosen: Options | None = None) -> Recipe | None:
    """The device's recipe, if it has one and its network is our business.

    A device that was made by hand is never routed unasked.
    """
    chosen = chosen or options.load(device.mdev)
    if not chosen.network or not device.parent.exists():
        return None
    recipe = recipe_of(device.parent)
    if isinstance(recipe, Routed) and not options.are_stored(device.mdev):
        return None
    return recipe


def check_tap(recipe: Recipe, tap: str | None) -> None:
    if tap and (obstacle := recipe.tap_obstacle(tap)):
        raise Error(obstacle)


def check_addresses(netdev: str, addresses: Iterable[Address],
                    vlan: int | None) -> None:
    """Refuses those that no guest can have, and warns of unlikely ones."""
    for address in addresses:
        if address in links.host_addresses():
            raise Error(f"{address} is an address of this host")
        link = links.link_for(netdev, address, vlan)
        if links.is_link_local(address):
            continue
        if own := links.subnet_of(link, address):
            subnet = own.network
            ends = {subnet.network_address: "network"}
            if address.version == 4:
                ends[subnet.broadcast_address] = "broadcast"
            if subnet.num_addresses > 2 and address in ends:
                raise Error(f"{address} is the {ends[address]} address of "
                            f"{subnet}")
        elif subnets := [str(own.network) for own in links.own_on(link.name)
                         if own.version == address.version
                         and not links.is_link_local(own.ip)]:
            warn(f"warning: {address} is outside the subnets of {link.name} "
                 f"({', '.join(subnets)})")


def taps_of(mdev: Mdev, recipe: Recipe, chosen: Options,
            addresses: list[Address], new: str | None = None) -> list[str]:
    """The existing taps that are known to be the guest's."""
    # A filter for a migratable guest's address may be on the other end's tap.
    if mdev.kind() == MIGRATABLE_TYPE:
        addresses = []
    return recipe.choose_taps(
        [tap for tap in (new, *taps.claimed_by(mdev.uuid), chosen.tap,
                         mdev.tap) if tap and (NET / tap).exists()], addresses)


def needs_rules(device: Device, recipe: Recipe) -> bool:
    """After a boot, a device has none of its rules until its guest starts."""
    return device.is_open() or (NET / device.mdev.tap).exists() or any(
        roce.places_of(recipe.netdev, address) for address in device.grants())


def usable(recipe: Recipe, addresses: list[Address]) -> list[Address]:
    """Leaves out the host's own addresses, and a GID 0 that cannot work."""
    own = links.host_addresses()
    return [address for address in addresses if address not in own and not (
        links.is_link_local(address) and recipe.gid0_obstacle())]


def misplaced(recipe: Recipe, address: Address, vlan: int | None) -> list[str]:
    """The devices that hold an address which now belongs on another."""
    return [place for place in roce.places_of(recipe.netdev, address)
            if place != recipe.gid_device(address, vlan)]


def _must_wait(device: Device, recipe: Recipe) -> bool:
    return device.is_present() and managers.would_give_up(recipe)


def plan(device: Device, recipe: Recipe, chosen: Options,
         addresses: list[Address], guests: list[str]) -> list[Step]:
    """The module cannot send from an address that is on two VLANs."""
    if waits := _must_wait(device, recipe):
        warn("warning: the guest's addresses wait until NetworkManager has "
             f"activated {recipe.netdev}")
    return [*(roce.hold(place, address).inverse() for address in addresses
              for place in misplaced(recipe, address, chosen.vlan)),
            *wanted(device, recipe, chosen, addresses, guests, waits)]


def wanted(device: Device, recipe: Recipe, chosen: Options,
           addresses: list[Address], guests: list[str],
           waits: bool = False) -> list[Step]:
    mdev = device.mdev
    steps = recipe.own_tap_steps(mdev.tap) if mdev.tap in guests else []
    if isinstance(recipe, Bridged) and device.migratable:
        steps += [taps.claim(tap, mdev.uuid) for tap in guests]
    elif device.migratable:
        steps += [step for tap in guests if tap != mdev.tap
                  for step in taps.next_hop_steps(tap)]
    return steps + recipe.plan(mdev.uuid, usable(recipe, addresses), guests,
                               chosen.vlan, device.is_present() and not waits,
                               mdev.tap)


def arriving(device: Device, recipe: Recipe,
             addresses: list[Address]) -> list[Address]:
    """Those that plan() is about to bring to this host."""
    if not device.is_present() or _must_wait(device, recipe):
        return []
    return [address for address in usable(recipe, addresses)
            if not roce.places_of(recipe.netdev, address)]


def release_taps(mdev: Mdev, recipe: Recipe, dry_run: bool,
                 kept: Iterable[str] = ()) -> None:
    """Puts the taps that the guest had back as they were."""
    for tap in sorted(set(taps.claimed_by(mdev.uuid)) - set(kept)):
        if taps.claims_on(tap) == 1:
            recipe.release_tap(tap, dry_run)
        revert([taps.claim(tap, mdev.uuid)], dry_run)


def finish(mdev: Mdev, recipe: Recipe, guests: list[str], new: list[Address],
           dry_run: bool) -> None:
    """What follows once the steps of plan() have been made."""
    if guests and isinstance(recipe, Routed):
        release_taps(mdev, recipe, dry_run, guests)
    if new and not dry_run:
        recipe.announce(new, options.load(mdev).vlan)


def _sharers(device: Device, addresses: list[Address]) -> list[Device]:
    """The other devices that need one of the addresses on the host now."""
    return [other for other in started()
            if other.mdev != device.mdev and other.parent == device.parent
            and other.is_present() and set(other.grants()) & set(addresses)]


def unshared(device: Device, addresses: list[Address]) -> list[Address]:
    shared = {address for other in _sharers(device, addresses)
              for address in other.grants()}
    return [address for address in addresses if address not in shared]


def _needs(device: Device, leaving: list[Address]) -> Needs:
    """Of the devices that we have made, on any parent that has a netdev."""
    found = []
    for other in started():
        chosen = options.load_of_other(other.mdev)
        with contextlib.suppress(Error):
            if (options.are_stored(other.mdev) or not other.is_present()) and (
                    its := managed(other, chosen)):
                found += [Need(links.link_for(its.netdev, one, chosen.vlan),
                               one, isinstance(its, Routed))
                          for one in usable(its, other.grants())
                          if other.mdev != device.mdev or one not in leaving]
    return found


def release(device: Device, recipe: Recipe, addresses: Iterable[Address],
            dry_run: bool) -> None:
    """Removes the rules of addresses, unless another device has them too."""
    leaving = sorted(set(addresses), key=str)
    recipe.disconnect(unshared(device, leaving), dry_run,
                      _needs(device, leaving))


def _netdev_under(link: str) -> str:
    """A VLAN that has a holder was a parent's interface itself."""
    if (NET / links.holder_name(link)).exists():
        return link
    return next((name for name in links.interfaces()
                 for one in links.links_of(name)[1:] if one.name == link),
                link)


def _abandoned() -> list[Recipe]:
    """The networks that have rules, on an interface with no parent now."""
    routed = {link for version in (4, 6)
              for link in rule_devices(version, LINK_PREF)}
    bridged = rule_devices(4, LOOPBACK_PREF) | {
        name for name in links.interfaces() if (NET / name / "bridge").exists()
        and (NET / links.holder_name(name)).exists()}
    recipes: list[Recipe] = [
        *(Routed(_netdev_under(link), False) for link in sorted(routed)),
        *(Bridged(_netdev_under(link)) for link in sorted(bridged))]
    for parent in parents():
        with contextlib.suppress(Error):
            own = recipe_of(parent)
            recipes = [one for one in recipes
                       if not own or one.netdev != own.netdev]
    return list(dict.fromkeys(recipes))


def networks_of(parent: Parent) -> list[Recipe]:
    """Those in which a device of that parent may have rules."""
    if not parent.exists():
        return _abandoned()
    return [recipe] if (recipe := recipe_of(parent)) else []


def _connect(device: Device, recipe: Recipe, tap: str | None,
             dry_run: bool) -> None:
    """Moving an address behind the host's own would end its connections."""
    mdev = device.mdev
    chosen, addresses = options.load(mdev), device.grants()
    guests = [tap] if tap else taps_of(mdev, recipe, chosen, addresses)
    if not device.has_qps():
        revert([roce.hold(place, address) for address in addresses
                for place in roce.places_of(recipe.netdev, address)
                if address in links.held_too_early(place)], dry_run)
    new = arriving(device, recipe, addresses)
    apply(plan(device, recipe, chosen, addresses, guests), dry_run)
    finish(mdev, recipe, guests, new, dry_run)
    if device.running and not dry_run:
        device.mark_withdrawn(False)


def _withdraw(device: Device, recipe: Recipe, dry_run: bool) -> None:
    """Its guest may run again at any moment, on it or on another device."""
    def leaving() -> list[Address]:
        kept = {address for home in homes if home.may_arrive(
            home.mdev == device.mdev) for address in home.grants()}
        return [address for address in unshared(device, device.grants())
                if address not in kept]

    homes = [other for other in started()
             if other.migratable and other.parent == device.parent]
    marked = set(leaving())
    for home in homes:
        if not dry_run and marked & set(home.grants()):
            home.mark_withdrawn(True)
    recipe.withdraw([one for one in leaving() if one in marked], dry_run)


def restore(mdev: Mdev, tap: str | None, dry_run: bool,
            regardless: bool = False) -> None:
    device = Device.of(mdev)
    recipe = recipe_of(device.parent) if regardless else managed(device)
    if not recipe:
        return
    if isinstance(recipe, Routed) and tap != mdev.tap:
        check_tap(recipe, tap)
    _connect(device, recipe, tap, dry_run)
    if not device.is_present():
        _withdraw(device, recipe, dry_run)
        # An address that stays must lead to the tap of the guest that runs.
        for other in _sharers(device, device.grants()):
            if managed(other):
                _connect(other, recipe, None, dry_run)
