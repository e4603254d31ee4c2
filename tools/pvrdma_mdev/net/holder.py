# SPDX-License-Identifier: GPL-2.0
"""The holder: a dormant device above the bridge that has guests' IPv6 GIDs.

Documentation/networking.rst explains it. In the routed network, Soft-RoCE's
interface stands for the bridge.
"""

from __future__ import annotations

from ..base.links import (NET, OUR_METRIC, SYSCTLS, address_records, describe,
                          holder_name, is_link_local, link_local, links_of,
                          local_mac, own_on)
from ..base.steps import Run, Step, Write, revert, until_changed
from .rules import flower, hook_steps, release_hooks, route, up_state

VLAN = 4094
IPV6 = SYSCTLS / "ipv6/conf"
FILTER_KEY = b"link-local"


@until_changed
def ipv6_obstacle(device: str) -> str | None:
    switch = IPV6 / device / "disable_ipv6"
    if not switch.exists() or any(
            path.read_text().strip() != "0"
            for path in (switch, IPV6 / "default/disable_ipv6")):
        return f"IPv6 is off on {device}, or for new interfaces"
    return None


def obstacle(bridge: str) -> str | None:
    """Why a bridge can have no holder, if that is so."""
    if reason := ipv6_obstacle(bridge):
        return reason
    if any(link.vlan == VLAN for link in links_of(bridge)):
        return f"VLAN {VLAN} of {bridge} is in use"
    return None


@until_changed
def device_steps(bridge: str) -> list[Step]:
    name = holder_name(bridge)
    return [
        Step(f"the device {name}, which holds IPv6 addresses",
             (NET / name).exists,
             Run("ip", "link", "add", "link", bridge, "name", name, "address",
                 local_mac(name), "type", "vlan", "id", VLAN),
             Run("ip", "link", "del", name)),
        Step(f"the dormant mode of {name}",
             lambda: describe(name).get("linkmode") == "DORMANT",
             Run("ip", "link", "set", name, "mode", "dormant",
                 "state", "dormant", "addrgenmode", "none"),
             Run("ip", "link", "set", name, "mode", "default")),
        up_state(name),
    ]


def _answers_filter(bridge: str) -> Step:
    name = holder_name(bridge)
    return flower(f"the tc filter for neighbour discovery on {bridge}", bridge,
                  "ingress", "ipv6", FILTER_KEY, "dst_mac", local_mac(name),
                  "ip_proto", "icmpv6", "action", "skbedit", "ptype", "host",
                  "action", "mirred", "ingress", "redirect", "dev", name)


def _holder_steps(bridge: str) -> list[Step]:
    name = holder_name(bridge)
    own, accept_ra = link_local(local_mac(name)), IPV6 / name / "accept_ra"
    return [
        Step(f"the refusal of router advertisements on {name}",
             lambda: accept_ra.exists() and accept_ra.read_text() == "0\n",
             Write(accept_ra, "0"), Write(accept_ra, "1")),
        *hook_steps(name, "egress"),
        flower(f"the tc filter that sends from {name} untagged", name,
               "egress", "ipv6", FILTER_KEY,
               "action", "mirred", "egress", "redirect", "dev", bridge),
        Step(f"the address {own} of {name}",
             lambda: any(record["local"] == str(own)
                         for record in address_records(name)),
             Run("ip", "address", "add", f"{own}/64", "dev", name, "nodad",
                 "metric", OUR_METRIC),
             Run("ip", "address", "del", f"{own}/64", "dev", name)),
        *(route(f"the route from {name} to {host.ip}", "local", host.ip,
                "local", name)
          for host in own_on(bridge) if is_link_local(host.ip))]


@until_changed
def link_local_steps(bridge: str) -> list[Step]:
    """A link-local packet must leave by the device that has its source.

    So the holder gets a way onto the bridge, and finds neighbours itself.
    """
    return [*hook_steps(bridge, "ingress"), _answers_filter(bridge),
            *_holder_steps(bridge)]


def link_local_undoing(bridge: str) -> list[Step]:
    """The steps to revert, which leave the bridge's qdisc alone."""
    return [_answers_filter(bridge), *_holder_steps(bridge)]


def revert_link_local(bridge: str, dry_run: bool) -> None:
    revert(link_local_undoing(bridge), dry_run)
    release_hooks(bridge, [FILTER_KEY], dry_run)
