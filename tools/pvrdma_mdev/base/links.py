# SPDX-License-Identifier: GPL-2.0
"""The host's interfaces and addresses, as they are now."""

from __future__ import annotations

import itertools
import zlib
from ipaddress import (IPv4Address, IPv4Interface, IPv6Address, IPv6Interface,
                       ip_address, ip_interface)
from pathlib import Path
from typing import Any, NamedTuple, Sequence, Union

from .errors import Error
from .steps import query, until_changed

Address = Union[IPv4Address, IPv6Address]
Interface = Union[IPv4Interface, IPv6Interface]

NET = Path("/sys/class/net")
SYSCTLS = Path("/proc/sys/net")
# An address with this metric was put on the host by pvrdmactl.
OUR_METRIC = 4791


class Link(NamedTuple):
    """Where a guest address lives: the parent's interface, or a VLAN."""

    name: str
    vlan: int | None = None


class Need(NamedTuple):
    """An address that needs the shared rules, even if the host lacks it now.

    Its guest may have yet to arrive, or its interface may be down.
    """

    link: Link
    address: Address
    routed: bool


Needs = Sequence[Need]


def holder_name(bridge: str) -> str:
    """The dormant device that holds IPv6 addresses."""
    return f"pvr6-{zlib.crc32(bridge.encode()):08x}"


def local_mac(seed: str) -> str:
    """A locally administered address that is the same for the same seed."""
    return "52:54:" + zlib.crc32(seed.encode()).to_bytes(4, "big").hex(":")


def link_local(mac: str) -> IPv6Address:
    """The address that follows from a MAC address, and is its GID 0."""
    raw = bytes.fromhex(mac.replace(":", ""))
    return IPv6Address(b"\xfe\x80" + bytes(6) + bytes([raw[0] ^ 2]) +
                       raw[1:3] + b"\xff\xfe" + raw[3:])


def mac_behind(address: Address) -> str | None:
    """The reverse of link_local()."""
    raw = address.packed.rjust(16, b"\0")
    mac = (bytes([raw[8] ^ 2]) + raw[9:11] + raw[13:]).hex(":")
    return mac if link_local(mac) == address else None


def is_link_local(address: Address) -> bool:
    return address.version == 6 and address.is_link_local


@until_changed
def ports(bridge: str) -> list[str]:
    return sorted(port.name for port in (NET / bridge).glob("brif/*"))


@until_changed
def _described() -> dict[str, dict[str, Any]]:
    return {one["ifname"]: one for one in query("ip", "link", "show")}


def describe(device: str) -> dict[str, Any]:
    """What ip link says of a device. It is empty if there is none."""
    return _described().get(device, {})


def interfaces() -> list[str]:
    return list(_described())


def mac_of(device: str) -> str:
    return str(describe(device).get("address", ""))


def master_of(device: str) -> str | None:
    path = NET / device / "master"
    return path.resolve().name if path.exists() else None


@until_changed
def links_of(bridge: str) -> list[Link]:
    """The bridge, and then its VLANs other than the holder.

    Only VLANs are listed in detail, since ip can crash on other kinds of link.
    """
    return [Link(bridge)] + [
        Link(one["ifname"], one["linkinfo"]["info_data"]["id"])
        for one in query("ip", "-details", "link", "show", "type", "vlan")
        if one.get("link") == bridge and one["ifname"] != holder_name(bridge)]


@until_changed
def _address_records() -> dict[str, list[dict[str, Any]]]:
    return {one["ifname"]: [dict(info, ifname=one["ifname"])
                            for info in one.get("addr_info", [])
                            if "local" in info]
            for one in query("ip", "address", "show")}


def address_records(device: str | None = None) -> list[dict[str, Any]]:
    """Those of one device or of all, in the kernel's order."""
    if device:
        return _address_records().get(device, [])
    return [one for records in _address_records().values() for one in records]


def _is_held(record: dict[str, Any]) -> bool:
    """Whether pvrdmactl has put the address there, for a guest."""
    if record["family"] == "inet6":
        return bool(record["prefixlen"] == 128 and (
            record["ifname"].startswith("pvr6-")
            or record.get("metric") == OUR_METRIC))
    return bool(record["prefixlen"] == 32 and record["ifname"] != "lo"
                and record.get("metric") == OUR_METRIC)


@until_changed
def held_on(device: str) -> dict[Address, dict[str, Any]]:
    """The guests' addresses that a device has for their GIDs, in order."""
    return {ip_address(record["local"]): record
            for record in address_records(device) if _is_held(record)}


@until_changed
def held_too_early(device: str) -> set[Address]:
    """The guests' IPv4 addresses that come before the host's own."""
    records = [one for one in address_records(device)
               if one["family"] == "inet"]
    early = list(itertools.takewhile(_is_held, records))
    return {ip_address(one["local"]) for one in early if early != records}


def staying_on(device: str, bridge: str, leaving: list[Address],
               needs: Needs) -> list[Address]:
    """What one of the bridge's links, or its holder, is still needed for."""
    ours = links_of(bridge)
    return [one for one in held_on(device) if one not in leaving] + [
        one for link, one, _ in needs if link in ours and device == (
            link.name if one.version == 4 else holder_name(bridge))]


@until_changed
def own_on(device: str | None) -> list[Interface]:
    """The host's own addresses with their subnets, on one device or all."""
    return [ip_interface(f"{record['local']}/{record['prefixlen']}")
            for record in address_records(device) if not _is_held(record)]


@until_changed
def host_addresses() -> set[Address]:
    return {own.ip for own in own_on(None)}


def subnet_of(link: Link, address: Address) -> Interface | None:
    """The host's own address in the same subnet."""
    return next((own for own in own_on(link.name) if address in own.network),
                None)


@until_changed
def _sources_on(device: str) -> list[Interface]:
    return [ip_interface(f"{record['local']}/{record['prefixlen']}")
            for record in address_records(device)
            if not _is_held(record) and record["scope"] == "global"
            and not {"temporary", "tentative", "deprecated"} & record.keys()]


def source_for(link: Link, address: Address) -> Address | None:
    """The host's own lasting address from which it should reach a guest's."""
    own = sorted(_sources_on(link.name),
                 key=lambda one: address not in one.network)
    return next((one.ip for one in own if one.version == address.version),
                None)


@until_changed
def link_for(bridge: str, address: Address, vlan: int | None) -> Link:
    """The named VLAN, or else the link that has the address's subnet.

    If the host has lost its own address there, the guest's stays where it is.
    """
    if is_link_local(address):
        return Link(bridge)
    links = links_of(bridge)
    if vlan is None:
        return max(links, key=lambda link: (bool(subnet_of(link, address)),
                                            address in held_on(link.name)))
    for link in links:
        if link.vlan == vlan:
            return link
    raise Error(f"{bridge} has no interface for VLAN {vlan}; run: ip link add "
                f"link {bridge} name vlan{vlan} up type vlan id {vlan}")
