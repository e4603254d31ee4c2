# SPDX-License-Identifier: GPL-2.0
"""The bridged network: the guest's tap is a port of the host's bridge.

Filters on the tap divert the guest's RoCE packets to the host.
Documentation/networking.rst explains the recipe.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Iterable

from ..base.links import (NET, SYSCTLS, Address, Needs, Link, holder_name,
                          is_link_local, link_for, links_of, ports, staying_on)
from ..base.steps import Run, Step, Write, once, revert, until_changed
from . import holder, taps
from .roce import TABLE, hide, hold, redirect, revert_roce_rule, roce_rule
from .rules import (devices_with_filter, hook_steps, mark, marked,
                    release_hooks, route, rule)

LOOPBACK_TABLE = 4792
LOOPBACK_PREF = 101


def _gid_device(bridge: str, link: Link, address: Address) -> str:
    return link.name if address.version == 4 else holder_name(bridge)


def _loopback_rules(device: str) -> list[Step]:
    """Only ib_core's lookup of a MAC address gets past the first three."""
    skip = ("goto", LOOPBACK_PREF + 4)
    rules = (("ipproto", 17, *skip), ("dport", "1-65534", *skip),
             ("from", "0.0.0.0/32", *skip),
             ("iif", "lo", "table", LOOPBACK_TABLE), ("nop",))
    return [rule(f"the loopback rule {pref} for {device}", 4, pref,
                 ("oif", device), *words)
            for pref, words in enumerate(rules, LOOPBACK_PREF)]


def _accept_local(device: str) -> tuple[Step, Step]:
    """The setting, and the mark which says that it is ours."""
    path = SYSCTLS / "ipv4/conf" / device / "accept_local"
    return (Step(f"accept_local on {device}",
                 lambda: path.read_text().strip() != "0",
                 Write(path, "1"), Write(path, "0")),
            mark(device, "accept-local"))


@until_changed
def _shared_steps(bridge: str, link: Link, version: int,
                  link_local: bool) -> list[Step]:
    if version == 4:
        return [roce_rule(4), *_loopback_rules(link.name),
                *marked(*_accept_local(link.name))]
    return [roce_rule(6), *holder.device_steps(bridge),
            *hook_steps("lo", "egress"),
            *(holder.link_local_steps(bridge) if link_local else ())]


def _address_steps(bridge: str, link: Link, address: Address) -> list[Step]:
    device = _gid_device(bridge, link, address)
    # A lookup for a link-local address matches only the device it came from.
    deliver = route(f"the RoCE route for {address}", "local", address, TABLE,
                    device if is_link_local(address) else "lo")
    if address.version == 6:
        return [hold(device, address), deliver,
                redirect("lo", None, "src_ip", address, link.name)]
    loopback = route(f"the loopback route for {address}", "local", address,
                     LOOPBACK_TABLE, link.name)
    return [hide(address), hold(device, address), deliver, loopback]


def _tap_filter(bridge: str, link: Link, tap: str, address: Address) -> Step:
    return redirect(tap, link.vlan, "dst_ip", address,
                    _gid_device(bridge, link, address))


def _tap_filters(bridge: str, tap: str,
                 addresses: list[Address]) -> list[Step]:
    """Those that the addresses may have, tagged or not."""
    return [_tap_filter(bridge, Link(bridge, vlan), tap, address)
            for address in addresses for vlan in (None, 1)]


def _taps_of(bridge: str, addresses: Iterable[Address]) -> list[str]:
    """The bridge's ports that have a filter for one of the addresses."""
    return sorted(set(ports(bridge)) & {
        device for address in addresses
        for device in devices_with_filter(address.packed, "egress")})


def _revert_shared(bridge: str, leaving: list[Address], needs: Needs,
                   dry_run: bool) -> None:
    versions = {address.version for address in leaving}
    unwanted = versions - {address.version for _, address, _ in needs}
    for link in links_of(bridge) if 4 in versions else ():
        if not staying_on(link.name, bridge, leaving, needs):
            setting, sign = _accept_local(link.name)
            if sign.present():
                revert([sign, setting], dry_run)
            revert(_loopback_rules(link.name), dry_run)
    if 6 in versions:
        held = staying_on(holder_name(bridge), bridge, leaving, needs)
        if not any(map(is_link_local, held)):
            holder.revert_link_local(bridge, dry_run)
        if not held:
            revert(holder.device_steps(bridge), dry_run)
    if 6 in unwanted:
        release_hooks("lo", [one.packed for one in leaving], dry_run)
    for version in sorted(unwanted):
        revert_roce_rule(version, leaving, dry_run)


def _revert_addresses(bridge: str, addresses: list[Address],
                      dry_run: bool) -> None:
    steps = {str(step.undo): step for address in addresses
             for link in links_of(bridge)
             for step in _address_steps(bridge, link, address)}
    revert(steps.values(), dry_run)


@dataclass(frozen=True)
class Bridged:
    netdev: str

    def gid0_obstacle(self) -> str | None:
        return holder.obstacle(self.netdev)

    def gid_device(self, address: Address, vlan: int | None) -> str:
        return _gid_device(
            self.netdev, link_for(self.netdev, address, vlan), address)

    def tap_obstacle(self, tap: str) -> str | None:
        if tap not in ports(self.netdev):
            return f"{tap} is not a port of {self.netdev}"
        return None

    def choose_taps(self, candidates: list[str],
                    addresses: list[Address]) -> list[str]:
        return list(dict.fromkeys(
            candidates + _taps_of(self.netdev, addresses)))

    def own_tap_steps(self, tap: str) -> list[Step]:
        bridge = self.netdev
        return [taps.creation(tap),
                Step(f"{tap} as a port of {bridge}",
                     lambda: tap in ports(bridge),
                     Run("ip", "link", "set", tap, "master", bridge, "up",
                         "mtu", (NET / bridge / "mtu").read_text().strip()),
                     Run("ip", "link", "set", tap, "nomaster"))]

    def plan(self, owner: str, addresses: list[Address], guests: list[str],
             vlan: int | None, present: bool = True,
             own_tap: str | None = None) -> list[Step]:
        bridge = self.netdev
        placed = [(link_for(bridge, one, vlan), one) for one in addresses]
        held = placed if present else []
        steps = [step for link, one in placed for step in
                 _shared_steps(bridge, link, one.version, is_link_local(one))]
        steps += [step for pair in held
                  for step in _address_steps(bridge, *pair)]
        for tap in guests if placed else ():
            steps += hook_steps(tap, "egress")
            steps += [_tap_filter(bridge, link, tap, address)
                      for link, address in held]
        return once(steps)

    def announce(self, addresses: list[Address], vlan: int | None) -> None:
        """A bridged guest is on the link, and announces itself."""

    def withdraw(self, addresses: list[Address], dry_run: bool) -> None:
        bridge = self.netdev
        revert([step for tap in _taps_of(bridge, addresses)
                for step in _tap_filters(bridge, tap, addresses)], dry_run)
        _revert_addresses(bridge, addresses, dry_run)

    def disconnect(self, addresses: list[Address], dry_run: bool,
                   needs: Needs = ()) -> None:
        bridge = self.netdev
        for tap in _taps_of(bridge, addresses):
            revert(_tap_filters(bridge, tap, addresses), dry_run)
            release_hooks(tap, [one.packed for one in addresses], dry_run)
        for address in addresses:
            _revert_addresses(bridge, [address], dry_run)
        _revert_shared(bridge, addresses, needs, dry_run)

    def release_tap(self, tap: str, dry_run: bool) -> None:
        release_hooks(tap, [], dry_run)
