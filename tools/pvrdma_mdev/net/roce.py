# SPDX-License-Identifier: GPL-2.0
"""What both recipes do to give the host a guest address and its RoCE packets.

The host needs the address for its GID, but must not answer for it.
"""

from __future__ import annotations

from ipaddress import ip_address

from ..base.links import (OUR_METRIC, Address, held_on, holder_name, links_of,
                          own_on)
from ..base.steps import Run, Step, revert
from .rules import flower, route, routes, rule

ROCE_PORT = 4791
TABLE = 4791
RULE_PREF = 100
LABEL_LENGTH = 15


def roce_rule(version: int) -> Step:
    return rule(f"the IPv{version} routing rule for RoCE", version, RULE_PREF,
                ("table", TABLE), "ipproto", 17, "dport", ROCE_PORT)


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


def places_of(bridge: str, address: Address) -> list[str]:
    """The devices that hold an address."""
    return [device for device in (holder_name(bridge),
                                  *(link.name for link in links_of(bridge)))
            if address in held_on(device)]


def revert_roce_rule(version: int, leaving: list[Address],
                     dry_run: bool) -> None:
    if all(ip_address(entry["dst"]) in leaving
           for entry in routes(version, TABLE)):
        revert([roce_rule(version)], dry_run)
