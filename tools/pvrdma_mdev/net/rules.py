# SPDX-License-Identifier: GPL-2.0
"""The kinds of change to the host's network that the recipes are made of."""

from __future__ import annotations

import json
import re
import zlib
from typing import Any

from ..base.errors import Error
from ..base.links import OUR_METRIC, Address, describe, mac_of
from ..base.steps import (ABSENT, Run, Step, listed, query, revert,
                          until_changed)

# Our filters have these priorities, since tc wants one for each protocol.
FILTER_PREFS = {"ip": 4791, "ipv6": 4792, "802.1Q": 4793}
HOOKS = ("egress", "ingress")
# systemd-networkd deletes every rule and route that it did not make itself,
# except those of this protocol.
PROTOCOL = ("protocol", "kernel")


def rules(version: int) -> list[dict[str, Any]]:
    return query("ip", f"-{version}", "rule", "show")


def rule_devices(version: int, pref: int) -> set[str]:
    """The outgoing interfaces that the rules of a priority name."""
    return {entry["oif"] for entry in rules(version)
            if entry["priority"] == pref and "oif" in entry}


def rule(what: str, version: int, pref: int,
         selector: tuple[str, object] | None, *more: object) -> Step:
    """It is known again by its priority, and by that one field or its goal."""
    ip = ("ip", f"-{version}", "rule")
    words = ("pref", pref, *(selector or ()), *more)
    key, value = selector or (("nop", None) if more == ("nop",) else more[-2:])
    return Step(what,
                lambda: any(entry["priority"] == pref and
                            str(entry.get(str(key), "")) == str(value)
                            for entry in rules(version)),
                Run(*ip, "add", *words, *PROTOCOL), Run(*ip, "del", *words))


def routes(version: int, table: object) -> list[dict[str, Any]]:
    return query("ip", f"-{version}", "route", "show", "table", table)


def _has_route(address: Address, table: object, **fields: object) -> bool:
    return (str(address), *fields.values()) in listed(
        ("dst", *fields), "ip", f"-{address.version}", "route", "show",
        "table", table)


def route(what: str, kind: str, address: Address, table: object,
          device: str | None = None) -> Step:
    ip = ("ip", f"-{address.version}", "route")
    words = (kind, address, *(("dev", device) if device else ()),
             "table", table)
    return Step(what,
                lambda: _has_route(address, table, type=kind, dev=device),
                Run(*ip, "prepend", *words, *PROTOCOL),
                Run(*ip, "del", *words))


def host_route(what: str, address: Address, device: str, table: object,
               source: Address | None) -> Step:
    """It replaces our route to that address by another device or source."""
    ip = ("ip", f"-{address.version}", "route")
    words = (address, "dev", device, "metric", OUR_METRIC, "table", table)
    fields = {"prefsrc": str(source)} if source else {}
    return Step(what,
                lambda: _has_route(address, table, dev=device,
                                   metric=OUR_METRIC, **fields),
                Run(*ip, "replace", *words,
                    *(("src", source) if source else ()), *PROTOCOL),
                Run(*ip, "del", *words))


def proxy(address: Address, device: str) -> Step:
    """The host answers ARP or neighbour solicitations for the address."""
    words = ("proxy", address, "dev", device)
    return Step(f"the proxy entry for {address} on {device}",
                lambda: (str(address), device) in listed(
                    ("dst", "dev"), "ip", "neigh", "show", "proxy"),
                Run("ip", "neigh", "add", *words),
                Run("ip", "neigh", "del", *words))


def neighbour(address: Address, device: str) -> Step:
    """Gives an address the MAC address of the device itself."""
    words, mac = (address, "dev", device), mac_of(device)
    return Step(f"the neighbour entry for {address} on {device}",
                lambda: (str(address), device, mac) in listed(
                    ("dst", "dev", "lladdr"), "ip", "neigh", "show", "nud",
                    "permanent"),
                Run("ip", "neigh", "replace", *words, "lladdr", mac, "nud",
                    "permanent"), Run("ip", "neigh", "del", *words))


def up_state(device: str) -> Step:
    return Step(f"the up state of {device}",
                lambda: "UP" in describe(device).get("flags", []),
                Run("ip", "link", "set", device, "up"),
                Run("ip", "link", "set", device, "down"))


def mark(device: str, subject: str) -> Step:
    """An alternative name that says that a setting of a device is ours."""
    name = f"pvrdma-{subject}-{device}"
    words = ("dev", device, "altname", name)
    return Step(f"the mark {name}",
                lambda: name in describe(device).get("altnames", []),
                Run("ip", "link", "property", "add", *words),
                Run("ip", "link", "property", "del", *words))


def kept_value(device: str, subject: str, pattern: str) -> str | None:
    """The value in a device's mark of the form subject=value, if any."""
    for name in describe(device).get("altnames", []):
        if found := re.match(rf"pvrdma-{subject}=({pattern})-", name):
            return found[1]
    return None


def marked(step: Step, sign: Step) -> list[Step]:
    """A step, and before it the mark, unless somebody else has made it."""
    return [Step(sign.what, lambda: step.present() or sign.present(), sign.do,
                 sign.undo), step]


def _qdiscs() -> set[tuple[Any, ...]]:
    return listed(("kind", "dev"), "tc", "qdisc", "show")


def qdisc(device: str, kind: str) -> Step:
    return Step(f"the {kind} qdisc of {device}",
                lambda: (kind, device) in _qdiscs(),
                Run("tc", "qdisc", "add", "dev", device, kind),
                Run("tc", "qdisc", "del", "dev", device, kind))


def hook_steps(device: str, hook: str) -> list[Step]:
    """What a device needs before it takes a filter on ingress or egress."""
    if not qdisc(device, "ingress").present():
        return marked(qdisc(device, "clsact"), mark(device, "clsact"))
    if hook == "egress":
        raise Error(f"{device} has an ingress qdisc, as for an outbound "
                    "bandwidth limit, and that excludes the clsact qdisc "
                    "which RoCE needs; move its filters to a clsact")
    return []


@until_changed
def _filters() -> dict[tuple[str, str], set[tuple[int, Any]]]:
    """One run of tc lists all hooks, since a host can have hundreds of taps.

    tc stops at a device that has just gone, and is run again for the rest.
    """
    places = [(device, hook) for kind, device in sorted(_qdiscs())
              if kind == "clsact" for hook in HOOKS]
    while places:
        command = Run("tc", "-json", "-batch", "-", stdin="".join(
            f"filter show dev {device} {hook}\n" for device, hook in places))
        try:
            return {place: {(entry["pref"], entry["options"].get("handle"))
                            for entry in json.loads(line)
                            if "options" in entry}
                    for place, line in zip(places, command().splitlines())}
        except ValueError:
            raise Error(f"{command}: its output is not JSON") from None
        except Error as error:
            number = re.search(r"Command failed -:(\d+)", str(error))
            if not number or not ABSENT.search(str(error)):
                raise
            del places[int(number[1]) - 1]
    return {}


def filters(device: str, hook: str) -> set[tuple[int, Any]]:
    """The priority and the handle of each."""
    return _filters().get((device, hook), set())


@until_changed
def _hooks_by_filter() -> dict[tuple[int, Any], list[tuple[str, str]]]:
    found: dict[tuple[int, Any], list[tuple[str, str]]] = {}
    for place, names in _filters().items():
        for name in names:
            found.setdefault(name, []).append(place)
    return found


def devices_with_filter(key: bytes, hook: str) -> set[str]:
    """Those that have a filter of flower() with that key."""
    return {device for pref in FILTER_PREFS.values() for device, its_hook
            in _hooks_by_filter().get((pref, _handle(key)), ())
            if its_hook == hook}


def _handle(key: bytes) -> int:
    return zlib.crc32(key) >> 1 | 1


def flower(what: str, device: str, hook: str, protocol: str, key: bytes,
           *words: object) -> Step:
    """A filter that is known again by its key."""
    pref, handle = FILTER_PREFS[protocol], _handle(key)
    name = ("dev", device, hook, "pref", pref, "protocol", protocol, "handle",
            handle, "flower")
    return Step(what,
                lambda: (pref, handle) in filters(device, hook),
                Run("tc", "filter", "add", *name, *words),
                Run("tc", "filter", "del", *name))


def release_hooks(device: str, keys: list[bytes], dry_run: bool) -> None:
    """Deletes a clsact that we added, once it has no filter.

    A dry run has left the filters with those keys in place.
    """
    gone = list(map(_handle, keys))
    sign = mark(device, "clsact")
    if sign.present():
        left = {pref for hook in HOOKS
                for pref, handle in filters(device, hook)
                if handle not in gone}
        if not left & set(FILTER_PREFS.values()):
            revert([sign] if left else [sign, qdisc(device, "clsact")],
                   dry_run)


def outbound_limit(tap: str, average: int, burst: int) -> list[Step]:
    """Moves libvirt's policer from the tap's ingress qdisc to a clsact."""
    if not qdisc(tap, "ingress").present():
        return []
    name = ("dev", tap, "ingress", "pref", 1, "protocol", "all")
    add = Run("tc", "filter", "add", *name, "u32", "match", "u32", 0, 0,
              "police", "rate", f"{average}kbps", "burst", f"{burst}kb",
              "mtu", "64kb", "drop", "flowid", ":1")
    what = f"the outbound limit of {tap}"
    # The first step is there for its undoing, which puts the policer back.
    return [Step(what, lambda: False, Run("true"), add),
            qdisc(tap, "ingress").inverse(), qdisc(tap, "clsact"),
            Step(what, lambda: False, add, Run("tc", "filter", "del", *name))]
