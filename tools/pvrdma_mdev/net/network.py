# SPDX-License-Identifier: GPL-2.0
"""Gives the host a guest address's RoCE packets, and nothing else of it.

Documentation/networking.rst explains the recipe. Everything that it creates
can be recognised again, so nothing has to be remembered.
"""

from ipaddress import ip_address
from pathlib import Path
from typing import Iterable

from . import holder
from ..base.links import (OUR_METRIC, Address, Awaited, Link, held_on,
                          holder_name, is_link_local, link_for, links_of,
                          own_on, ports, staying_on)
from .rules import (flower, hook_steps, mark, marked, release_hooks, route,
                    routes, rule)
from ..base.steps import Run, Step, Write, apply, once, revert

ROCE_PORT = 4791
TABLE = 4791
RULE_PREF = 100
LOOPBACK_TABLE = 4792
LOOPBACK_PREF = 101
LABEL_LENGTH = 15


def gid_device(bridge: str, link: Link, address: Address) -> str:
    return link.name if address.version == 4 else holder_name(bridge)


def roce_rule(version: int) -> Step:
    return rule(f"the IPv{version} routing rule for RoCE", version, RULE_PREF,
                ("table", TABLE), "ipproto", 17, "dport", ROCE_PORT)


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
    path = Path("/proc/sys/net/ipv4/conf") / device / "accept_local"
    return (Step(f"accept_local on {device}",
                 lambda: path.read_text().strip() != "0",
                 Write(path, "1"), Write(path, "0")),
            mark(device, "accept-local"))


def redirect(device: str, vlan: int | None, field: str, address: Address,
             to: str, hook: str = "egress") -> Step:
    """Turns RoCE packets that pass one device into input of another."""
    protocol = "ip" if address.version == 4 else "ipv6"
    tag = ("vlan_id", vlan, "vlan_ethtype", protocol) if vlan else ()
    return flower(f"the tc filter for {address} on {device}", device, hook,
                  "802.1Q" if vlan else protocol, address.packed, *tag, field,
                  address, "ip_proto", "udp", "dst_port", ROCE_PORT,
                  *(("action", "vlan", "pop") if vlan else ()),
                  "action", "skbedit", "ptype", "host",
                  "action", "mirred", "ingress", "redirect", "dev", to)


def hide(address: Address) -> Step:
    return route(f"the route that hides {address} from the host", "throw",
                 address, "local")


def hold(device: str, address: Address, *flags: object) -> Step:
    """Puts a guest's address on the host, where no program will choose it.

    The kernel lists addresses of host scope first, so an IPv4 one is global
    if the device has one of its own to come after. The label hides it from
    programs that look for the device's name.
    """
    held = (f"{address}/{address.max_prefixlen}", "dev", device)
    words: list[object] = ["noprefixroute"]
    if address.version == 4:
        words = ["metric", OUR_METRIC]
        if not any(own.version == 4 for own in own_on(device)):
            words += ["scope", "host"]
        if len(device) + 2 <= LABEL_LENGTH:
            words += ["label", f"{device}:g"]
    return Step(f"the address {address} on {device}",
                lambda: address in held_on(device),
                Run("ip", "address", "add", *held, *words, *flags),
                Run("ip", "address", "del", *held))


def _shared_steps(bridge: str, link: Link, address: Address) -> list[Step]:
    if address.version == 4:
        return [roce_rule(4), *_loopback_rules(link.name),
                *marked(*_accept_local(link.name))]
    return [roce_rule(6), *holder.device_steps(bridge),
            *hook_steps("lo", "egress"),
            *(holder.link_local_steps(bridge) if is_link_local(address)
              else ())]


def _address_steps(bridge: str, link: Link, address: Address) -> list[Step]:
    device = gid_device(bridge, link, address)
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
                    gid_device(bridge, link, address))


def plan(bridge: str, addresses: Iterable[Address], taps: Iterable[str],
         vlan: int | None = None, present: bool = True) -> list[Step]:
    """Unless the guest is present, all but its addresses themselves."""
    placed = [(link_for(bridge, one, vlan), one) for one in addresses]
    held = placed if present else []
    steps = [step for pair in placed for step in _shared_steps(bridge, *pair)]
    steps += [step for pair in held for step in _address_steps(bridge, *pair)]
    for tap in taps if placed else ():
        steps += hook_steps(tap, "egress")
        steps += [_tap_filter(bridge, link, tap, one) for link, one in held]
    return once(steps)


def _tap_filters(bridge: str, tap: str,
                 addresses: list[Address]) -> list[Step]:
    """Those that the addresses may have, tagged or not."""
    return [_tap_filter(bridge, Link(bridge, vlan), tap, address)
            for address in addresses for vlan in (None, 1)]


def taps_of(bridge: str, addresses: Iterable[Address]) -> list[str]:
    """The bridge's ports that have a filter for one of the addresses."""
    addresses = list(addresses)
    return [port for port in ports(bridge)
            if any(step.present()
                   for step in _tap_filters(bridge, port, addresses))]


def places_of(bridge: str, address: Address) -> list[str]:
    """The devices that hold an address."""
    return [device for device in (holder_name(bridge),
                                  *(link.name for link in links_of(bridge)))
            if address in held_on(device)]


def connect(bridge: str, addresses: Iterable[Address],
            tap: str | None) -> None:
    apply(plan(bridge, addresses, [tap] if tap else []))


def revert_roce_rule(version: int, leaving: list[Address],
                     dry_run: bool) -> None:
    if all(ip_address(entry["dst"]) in leaving
           for entry in routes(version, TABLE)):
        revert([roce_rule(version)], dry_run)


def _revert_shared(bridge: str, leaving: list[Address], awaited: Awaited,
                   dry_run: bool) -> None:
    versions = {address.version for address in leaving}
    unwanted = versions - {address.version for _, address in awaited}
    for link in links_of(bridge) if 4 in versions else ():
        if not staying_on(link.name, bridge, leaving, awaited):
            setting, sign = _accept_local(link.name)
            if sign.present():
                revert([sign, setting], dry_run)
            revert(_loopback_rules(link.name), dry_run)
    if 6 in versions:
        held = staying_on(holder_name(bridge), bridge, leaving, awaited)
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


def withdraw(bridge: str, addresses: list[Address], dry_run: bool) -> None:
    """Undoes what plan() does only for a guest that is present."""
    revert([step for tap in taps_of(bridge, addresses)
            for step in _tap_filters(bridge, tap, addresses)], dry_run)
    _revert_addresses(bridge, addresses, dry_run)


def disconnect(bridge: str, addresses: Iterable[Address],
               dry_run: bool = False, awaited: Awaited = ()) -> None:
    """Undoes plan(). What guests share goes with the last of them."""
    addresses = list(addresses)
    for tap in taps_of(bridge, addresses):
        revert(_tap_filters(bridge, tap, addresses), dry_run)
        release_hooks(tap, [one.packed for one in addresses], dry_run)
    for address in addresses:
        _revert_addresses(bridge, [address], dry_run)
    _revert_shared(bridge, addresses, awaited, dry_run)
