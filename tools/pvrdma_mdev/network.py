# SPDX-License-Identifier: GPL-2.0
"""Gives the host a guest address's RoCE packets, and nothing else of it.

Documentation/networking.rst explains the recipe. Everything that it creates
can be recognised again, so nothing has to be remembered.
"""

import zlib
from ipaddress import IPv4Address, IPv6Address, ip_address
from pathlib import Path
from typing import Any, Iterable, Union

from .steps import Run, Step, Write, apply, query, revert

Address = Union[IPv4Address, IPv6Address]

NET = Path("/sys/class/net")
ROCE_PORT = 4791
TABLE = 4791
RULE_PREF = 100
LOOPBACK_TABLE = 4792
LOOPBACK_PREF = 101
FILTER_PREF = {4: 4791, 6: 4792}
HOLDER_VLAN = 4094


def holder_name(bridge: str) -> str:
    """The dormant device that holds IPv6 addresses."""
    return f"pvr6-{zlib.crc32(bridge.encode()):08x}"


def gid_device(bridge: str, address: Address) -> str:
    return bridge if address.version == 4 else holder_name(bridge)


def local_mac(seed: str) -> str:
    """A locally administered address that is the same for the same seed."""
    return "52:54:" + zlib.crc32(seed.encode()).to_bytes(4, "big").hex(":")


def ports(bridge: str) -> list[str]:
    return sorted(port.name for port in (NET / bridge).glob("brif/*"))


def _addresses(*selector: object) -> list[dict[str, Any]]:
    return [dict(info, ifname=link["ifname"])
            for link in query("ip", "address", "show", *selector)
            for info in link.get("addr_info", []) if "local" in info]


def _is_held(bridge: str, info: dict[str, Any]) -> bool:
    if info["family"] == "inet6":
        return bool(info["ifname"] == holder_name(bridge))
    return (info["ifname"], info["scope"], info["prefixlen"]) == (
        bridge, "host", 32)


def held_addresses(bridge: str) -> set[Address]:
    """The guest addresses that are on the host for their GIDs."""
    return {ip_address(info["local"]) for info in _addresses()
            if _is_held(bridge, info)}


def host_addresses(bridge: str) -> set[Address]:
    return {ip_address(info["local"]) for info in _addresses()
            if not _is_held(bridge, info)}


def _rule(what: str, version: int, selector: tuple[object, ...],
          *more: object) -> Step:
    ip = ("ip", f"-{version}", "rule")
    return Step(what, lambda: bool(query(*ip, "show", *selector)),
                Run(*ip, "add", *selector, *more),
                Run(*ip, "del", *selector, *more))


def _roce_rule(version: int) -> Step:
    return _rule(f"the IPv{version} routing rule for RoCE", version,
                 ("pref", RULE_PREF, "table", TABLE),
                 "ipproto", 17, "dport", ROCE_PORT)


def _loopback_rules(bridge: str) -> list[Step]:
    """Only ib_core's lookup of a MAC address gets past the first three."""
    skip = ("goto", LOOPBACK_PREF + 4)
    rules = (("ipproto", 17, *skip), ("dport", "1-65534", *skip),
             ("from", "0.0.0.0/32", *skip),
             ("iif", "lo", "table", LOOPBACK_TABLE), ("nop",))
    return [_rule(f"the loopback rule {pref} for {bridge}", 4,
                  ("pref", pref, "oif", bridge), *words)
            for pref, words in enumerate(rules, LOOPBACK_PREF)]


def _routes(version: int, *selector: object) -> list[dict[str, Any]]:
    return query("ip", f"-{version}", "route", "show", *selector)


def _route(what: str, kind: str, address: Address, table: object,
           *more: object) -> Step:
    family = f"-{address.version}"
    route = (kind, address, *more, "table", table)
    return Step(what,
                lambda: bool(_routes(address.version, "table", table,
                                     "type", kind, "exact", address)),
                Run("ip", family, "route", "prepend", *route),
                Run("ip", family, "route", "del", *route))


def _holder(bridge: str) -> list[Step]:
    name = holder_name(bridge)
    what = f"the device {name}, which holds IPv6 addresses"

    def link() -> dict[str, Any]:
        return next(iter(query("ip", "link", "show", "dev", name)), {})

    return [
        Step(what, (NET / name).exists,
             Run("ip", "link", "add", "link", bridge, "name", name, "address",
                 local_mac(name), "type", "vlan", "id", HOLDER_VLAN),
             Run("ip", "link", "del", name)),
        Step(f"the dormant mode of {name}",
             lambda: link().get("linkmode") == "DORMANT",
             Run("ip", "link", "set", name, "mode", "dormant",
                 "state", "dormant", "addrgenmode", "none"),
             Run("ip", "link", "set", name, "mode", "default")),
        Step(f"the up state of {name}",
             lambda: "UP" in link().get("flags", []),
             Run("ip", "link", "set", name, "up"),
             Run("ip", "link", "set", name, "down")),
    ]


def _accept_local(bridge: str) -> list[Step]:
    """An alternative name of the bridge says that the setting is ours."""
    path = Path("/proc/sys/net/ipv4/conf") / bridge / "accept_local"
    mark = ("dev", bridge, "altname", _mark_name(bridge))

    def is_on() -> bool:
        return path.read_text().strip() != "0"

    return [
        Step(f"the mark on {bridge}", lambda: is_on() or _is_marked(bridge),
             Run("ip", "link", "property", "add", *mark),
             Run("ip", "link", "property", "del", *mark)),
        Step(f"accept_local on {bridge}", is_on,
             Write(path, "1"), Write(path, "0")),
    ]


def _mark_name(bridge: str) -> str:
    return f"pvrdma-accept-local-{bridge}"


def _is_marked(bridge: str) -> bool:
    return any(_mark_name(bridge) in link.get("altnames", [])
               for link in query("ip", "link", "show", "dev", bridge))


def _clsact(device: str) -> Step:
    qdisc = ("dev", device, "clsact")
    return Step(f"the clsact qdisc of {device}",
                lambda: any(entry["kind"] == "clsact" for entry in
                            query("tc", "qdisc", "show", "dev", device)),
                Run("tc", "qdisc", "add", *qdisc),
                Run("tc", "qdisc", "del", *qdisc))


def _filters(device: str, hook: str) -> list[dict[str, Any]]:
    return query("tc", "filter", "show", "dev", device, hook)


def _handle(address: Address) -> int:
    return zlib.crc32(address.packed) >> 1 | 1


def _redirect(device: str, field: str, address: Address, to: str) -> Step:
    """Turns RoCE packets that leave by one device into input of another."""
    handle = _handle(address)
    pref = FILTER_PREF[address.version]
    name = ("dev", device, "egress", "pref", pref, "protocol",
            "ip" if address.version == 4 else "ipv6", "handle", handle,
            "flower")
    return Step(f"the tc filter for {address} on {device}",
                lambda: any(entry["pref"] == pref and
                            entry.get("options", {}).get("handle") == handle
                            for entry in _filters(device, "egress")),
                Run("tc", "filter", "add", *name, field, address,
                    "ip_proto", "udp", "dst_port", ROCE_PORT,
                    "action", "skbedit", "ptype", "host",
                    "action", "mirred", "ingress", "redirect", "dev", to),
                Run("tc", "filter", "del", *name))


def _shared_steps(bridge: str, version: int) -> list[Step]:
    if version == 4:
        return [_roce_rule(4), *_loopback_rules(bridge),
                *_accept_local(bridge)]
    return [_roce_rule(6), *_holder(bridge), _clsact("lo")]


def _address_steps(bridge: str, address: Address) -> list[Step]:
    device = gid_device(bridge, address)
    held = (f"{address}/{address.max_prefixlen}", "dev", device)
    hold = Step(f"the address {address} on {device}",
                lambda: address in held_addresses(bridge),
                Run("ip", "address", "add", *held,
                    *(("scope", "host") if address.version == 4 else
                      ("noprefixroute",))),
                Run("ip", "address", "del", *held))
    deliver = _route(f"the RoCE route for {address}", "local", address, TABLE,
                     "dev", "lo")
    if address.version == 6:
        return [hold, deliver, _redirect("lo", "src_ip", address, bridge)]
    hide = _route(f"the route that hides {address} from the host",
                  "throw", address, "local")
    loopback = _route(f"the loopback route for {address}", "local", address,
                      LOOPBACK_TABLE, "dev", bridge)
    return [hide, hold, deliver, loopback]


def _tap_filter(bridge: str, tap: str, address: Address) -> Step:
    return _redirect(tap, "dst_ip", address, gid_device(bridge, address))


def plan(bridge: str, addresses: Iterable[Address],
         tap: str | None) -> list[Step]:
    """All that a guest's addresses need, in order."""
    addresses = list(addresses)
    steps = []
    for version in sorted({address.version for address in addresses}):
        steps += _shared_steps(bridge, version)
    for address in addresses:
        steps += _address_steps(bridge, address)
    if tap and addresses:
        steps.append(_clsact(tap))
        steps += [_tap_filter(bridge, tap, address) for address in addresses]
    return steps


def taps_of(bridge: str, addresses: Iterable[Address]) -> list[str]:
    """The bridge's ports that have a filter for one of the addresses."""
    addresses = list(addresses)
    return [port for port in ports(bridge)
            if any(_tap_filter(bridge, port, address).present()
                   for address in addresses)]


def connect(bridge: str, addresses: Iterable[Address],
            tap: str | None) -> None:
    apply(plan(bridge, addresses, tap))


def _revert_clsact(device: str, addresses: list[Address],
                   dry_run: bool) -> None:
    """If it has no filter but theirs, which a dry run has left in place."""
    ours = list(map(_handle, addresses))
    if all(entry["options"].get("handle") in ours
           for hook in ("egress", "ingress")
           for entry in _filters(device, hook) if "options" in entry):
        revert([_clsact(device)], dry_run)


def disconnect(bridge: str, addresses: Iterable[Address],
               dry_run: bool = False) -> None:
    """Undoes plan(). What guests share goes with the last of them."""
    addresses = list(addresses)
    for tap in taps_of(bridge, addresses):
        revert([_tap_filter(bridge, tap, address) for address in addresses],
               dry_run)
        _revert_clsact(tap, addresses, dry_run)
    for address in addresses:
        revert(_address_steps(bridge, address), dry_run)

    versions = {address.version for address in addresses}
    still_held = {address.version for address in held_addresses(bridge)
                  if address not in addresses}
    if 4 in versions - still_held:
        if _is_marked(bridge):
            revert(_accept_local(bridge), dry_run)
        revert(_loopback_rules(bridge), dry_run)
    if 6 in versions - still_held:
        revert(_holder(bridge), dry_run)
    if 6 in versions:
        _revert_clsact("lo", addresses, dry_run)
    for version in versions:
        if all(ip_address(route["dst"]) in addresses
               for route in _routes(version, "table", TABLE)):
            revert([_roce_rule(version)], dry_run)
