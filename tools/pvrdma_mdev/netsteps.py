# SPDX-License-Identifier: GPL-2.0
"""The kinds of change to the host's network that the recipe is made of."""

import zlib
from typing import Any

from . import Error
from .links import Address, describe
from .steps import Run, Step, query, revert

# Our filters have these priorities, since tc wants one for each protocol.
FILTER_PREFS = {"ip": 4791, "ipv6": 4792, "802.1Q": 4793}


def rule(what: str, version: int, pref: int, selector: tuple[str, object],
         *more: object) -> Step:
    """It is known again by its priority and that one field."""
    ip, words = ("ip", f"-{version}", "rule"), ("pref", pref, *selector, *more)
    return Step(what,
                lambda: any(entry["priority"] == pref and
                            entry.get(selector[0]) == str(selector[1])
                            for entry in query(*ip, "show")),
                Run(*ip, "add", *words), Run(*ip, "del", *words))


def routes(version: int, table: object) -> list[dict[str, Any]]:
    return query("ip", f"-{version}", "route", "show", "table", table)


def route(what: str, kind: str, address: Address, table: object,
          device: str | None = None) -> Step:
    ip = ("ip", f"-{address.version}", "route")
    words = (kind, address, *(("dev", device) if device else ()),
             "table", table)
    return Step(what,
                lambda: any((entry.get("type"), entry["dst"], entry.get("dev"))
                            == (kind, str(address), device)
                            for entry in routes(address.version, table)),
                Run(*ip, "prepend", *words), Run(*ip, "del", *words))


def mark(device: str, subject: str) -> Step:
    """An alternative name that says that a setting of a device is ours."""
    name = f"pvrdma-{subject}-{device}"
    words = ("dev", device, "altname", name)
    return Step(f"the mark {name}",
                lambda: name in describe(device).get("altnames", []),
                Run("ip", "link", "property", "add", *words),
                Run("ip", "link", "property", "del", *words))


def marked(step: Step, sign: Step) -> list[Step]:
    """A step, and before it the mark, unless somebody else has made it."""
    return [Step(sign.what, lambda: step.present() or sign.present(), sign.do,
                 sign.undo), step]


def qdisc(device: str, kind: str) -> Step:
    return Step(f"the {kind} qdisc of {device}",
                lambda: any((entry["kind"], entry["dev"]) == (kind, device)
                            for entry in query("tc", "qdisc", "show")),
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


def filters(device: str, hook: str) -> list[dict[str, Any]]:
    return [entry for entry in query("tc", "filter", "show", "dev", device,
                                     hook) if "options" in entry]


def _handle(key: bytes) -> int:
    return zlib.crc32(key) >> 1 | 1


def flower(what: str, device: str, hook: str, protocol: str, key: bytes,
           *words: object) -> Step:
    """A filter that is known again by its key."""
    pref, handle = FILTER_PREFS[protocol], _handle(key)
    name = ("dev", device, hook, "pref", pref, "protocol", protocol, "handle",
            handle, "flower")
    return Step(what,
                lambda: any(entry["pref"] == pref and
                            entry["options"].get("handle") == handle
                            for entry in filters(device, hook)),
                Run("tc", "filter", "add", *name, *words),
                Run("tc", "filter", "del", *name))


def release_hooks(device: str, keys: list[bytes], dry_run: bool) -> None:
    """Deletes a clsact that we added, once it has no filter.

    A dry run has left the filters with those keys in place.
    """
    gone = list(map(_handle, keys))
    sign = mark(device, "clsact")
    if sign.present():
        left = [entry for hook in ("egress", "ingress")
                for entry in filters(device, hook)
                if entry["options"].get("handle") not in gone]
        if not any(entry["pref"] in FILTER_PREFS.values() for entry in left):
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
