# SPDX-License-Identifier: GPL-2.0
"""doctor's checks of a device's addresses and network rules."""

from __future__ import annotations

import shlex
from ipaddress import IPv6Network
from typing import Iterator

from ..base import links
from ..base.links import Address
from ..base.steps import Run, Write, until_changed
from ..host import devices, options
from ..host.devices import Device
from ..host.vmm import Vmm
from ..net import roce, rules, wiring
from ..net.recipe import Recipe
from ..net.routed import Routed
from . import firewall
from .finding import Finding


def _check_grants(device: Device) -> Iterator[Finding]:
    if not device.addresses():
        yield Finding("no address is granted",
                      f"pvrdmactl set {device.uuid} --add-address ADDRESS")
    for address in device.addresses():
        for other in devices.owners().get(address, ()):
            if other.uuid > device.uuid and not device.may_share_with(other):
                yield Finding(f"{address} is granted to {other.uuid} too",
                              f"pvrdmactl remove {other.uuid}"
                              if other.addresses() == [address] else
                              f"pvrdmactl set {other.uuid} --remove-address "
                              f"{address}")


def _check_gids(device: Device) -> Iterator[Finding]:
    """For a network that the administrator has set up."""
    parent = device.parent
    for address in device.addresses():
        if not parent.has_gid(address):
            yield Finding(f"{parent.name} has no GID for {address}",
                          f"ip address add {address} dev "
                          f"{shlex.quote(parent.netdev())}")


def _check_place(recipe: Recipe, address: Address,
                 vlan: int | None) -> Iterator[Finding]:
    """An address must be on its own device, and for IPv4 behind the host's."""
    right = recipe.gid_device(address, vlan)
    for device in wiring.misplaced(recipe, address, vlan):
        yield Finding(f"{address} is on {device}, but belongs on {right}",
                      roce.hold(device, address).undo)
    if address in links.held_too_early(right):
        step = roce.hold(right, address)
        yield Finding(f"{address} comes before the host's own address on "
                      f"{right}, so the host's programs choose it; the "
                      "fix ends its connections",
                      f"{step.undo} && {step.do}")


@until_changed
def _reachable() -> list[IPv6Network]:
    """ip gives a type for each route that does not lead anywhere."""
    return [IPv6Network(entry["dst"].replace("default", "::/0"))
            for entry in rules.routes(6, "all") if "type" not in entry
            and not entry["dst"].startswith("fe80:")]


def _check_route(netdev: str, address: Address,
                 vlan: int | None) -> Iterator[Finding]:
    """Where a route is missing, only IPv4 takes the peer to be on the link."""
    if address.version == 4 or links.is_link_local(address):
        return
    if not any(address in subnet for subnet in _reachable()):
        link = links.link_for(netdev, address, vlan).name
        yield Finding(f"the host has no route to the subnet of {address}, so "
                      "RoCE cannot use that address",
                      f"# give {link} an address in that subnet, or a route")


def _check_absence(device: Device, netdev: str) -> Iterator[Finding]:
    for address in wiring.unshared(device, device.grants()):
        if roce.places_of(netdev, address):
            yield Finding(f"{address} is on this host, though its guest does "
                          "not run here", f"pvrdmactl network {device.uuid}")


def _check_rules(device: Device, recipe: Recipe,
                 vmm: Vmm | None) -> Iterator[Finding]:
    mdev, addresses = device.mdev, device.addresses()
    for address in set(addresses) & links.host_addresses():
        addresses.remove(address)
        yield Finding(f"{address} is an address of this host", Write(
            mdev.path / "addresses", " ".join(map(str, addresses))))

    chosen, grants = options.load(mdev), device.grants()
    taps = wiring.taps_of(mdev, recipe, chosen, grants)
    yield from firewall.check(device.parent, recipe, addresses, chosen.vlan,
                              taps[0] if taps else None)
    if not wiring.needs_rules(device, recipe):
        return
    known = list(taps)
    if vmm and not taps:
        taps = [tap for tap in vmm.taps() if not recipe.tap_obstacle(tap)]
        # Routes to the wrong one of several would cut the guest off.
        if isinstance(recipe, Routed) and len(taps) > 1:
            yield Finding(f"its tap is one of {', '.join(taps)}, and has no "
                          "routes", f"pvrdmactl set {mdev.uuid} --tap TAP")
            taps = []
    for tap in taps if isinstance(recipe, Routed) else ():
        if master := links.master_of(tap):
            yield Finding(f"{tap} is a port of {master}, so nothing is routed "
                          "to it", Run("ip", "link", "set", tap, "nomaster"))
    for address in grants:
        yield from _check_place(recipe, address, chosen.vlan)
        if not isinstance(recipe, Routed):
            yield from _check_route(recipe.netdev, address, chosen.vlan)
    if missing := [step.what for step in
                   wiring.wanted(device, recipe, chosen, grants, taps)
                   if not step.present()]:
        command = f"pvrdmactl network {mdev.uuid}"
        yield Finding(f"its network lacks {'; '.join(missing)}", "; ".join(
            f"{command} --tap {shlex.quote(tap)}" for tap in taps
            if tap not in known) or command)


def check(device: Device, vmm: Vmm | None) -> Iterator[Finding]:
    yield from _check_grants(device)
    recipe = wiring.managed(device)
    if not device.is_present():
        yield from _check_absence(device, recipe.netdev) if recipe else ()
    elif recipe:
        yield from _check_rules(device, recipe, vmm)
    elif device.is_open() or not device.parent.bridge():
        yield from _check_gids(device)
