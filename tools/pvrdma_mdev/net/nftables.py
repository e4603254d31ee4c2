# SPDX-License-Identifier: GPL-2.0
"""Follows the first packet of a flow through the host's nftables rules.

firewalld and ufw keep their rules there too. A condition that we cannot judge
counts as not met, except that we assume the peer to be one that is admitted.
"""

from __future__ import annotations

import contextlib
import fnmatch
from ipaddress import ip_network
from typing import Any, Iterator, NamedTuple

from ..base.errors import Error
from ..base.links import Address
from ..base.steps import ask, find_program, until_changed

# What is known of a packet, by nft's name for each field. None is the peer.
Packet = dict[str, Any]
# The family, the table and the name of a chain.
Chain = tuple[str, str, str]
ENDINGS = {"accept", "drop", "reject", "return"}


class Block(NamedTuple):
    """What drops a packet."""

    base: Chain
    # The chains on the packet's way, of which the last has the rule.
    path: list[str]
    # The rule's handle, or None for the base chain's policy.
    handle: int | None

    def __str__(self) -> str:
        rule = f"rule {self.handle}" if self.handle else "the policy"
        return (f"{rule} of chain {self.path[-1]} in the firewall's table "
                f"{self.base[0]} {self.base[1]}")


@until_changed
def _objects() -> list[dict[str, Any]]:
    """Only root may list them, and a kernel need not have nftables."""
    with contextlib.suppress(Error):
        if find_program("nft"):
            return list(ask("nft", "--json", "list", "ruleset")["nftables"])
    return []


def has_rules() -> bool:
    return any("chain" in one for one in _objects())


@until_changed
def _rules() -> dict[Chain, list[dict[str, Any]]]:
    found: dict[Chain, list[dict[str, Any]]] = {}
    for rule in (one["rule"] for one in _objects() if "rule" in one):
        found.setdefault((rule["family"], rule["table"], rule["chain"]),
                         []).append(rule)
    return found


def _field(left: Any) -> str:
    kind, details = next(iter(left.items()))
    if kind == "payload" and details.get("field") in ("protocol", "nexthdr"):
        return "meta l4proto"
    if kind == "payload":
        return f"{details.get('protocol')} {details.get('field')}"
    if kind == "fib" and "iif" in details.get("flags", ()):
        return "reverse path"
    if kind in ("meta", "ct"):
        return f"{kind} {details['key']}".replace("ifname", "if")
    return str(kind)


def _has(wanted: Any, value: Any) -> bool:
    if isinstance(wanted, list):
        return any(_has(one, value) for one in wanted)
    if not isinstance(wanted, dict):
        return fnmatch.fnmatchcase(str(value), str(wanted))
    if "prefix" in wanted:
        return value in ip_network("{addr}/{len}".format(**wanted["prefix"]),
                                   False)
    if "range" in wanted:
        low, high = map(type(value), wanted["range"])
        return bool(low <= value <= high)
    return _has(wanted.get("set", []), value)


def _is_met(match: dict[str, Any], packet: Packet, accepts: bool) -> bool:
    field = _field(match["left"])
    if field not in packet or match["op"] not in ("==", "in", "!="):
        return False
    if packet[field] is None:
        return accepts
    return _has(match["right"], packet[field]) != bool(match["op"] == "!=")


def _verdict(rule: dict[str, Any], packet: Packet) -> tuple[str, Any]:
    """What the rule does with the packet, which may be nothing."""
    statements = [next(iter(one.items())) for one in rule["expr"]]
    accepts = ("accept", None) in statements
    for kind, details in statements:
        if kind == "vmap":
            for key, verdict in details["data"]["set"]:
                if _is_met(dict(op="==", left=details["key"], right=key),
                           packet, "accept" in verdict):
                    kind, details = next(iter(verdict.items()))
                    break
        if kind in ENDINGS | {"jump", "goto"}:
            return kind, details
        if kind == "xt" and details["name"] in ("REJECT", "comment"):
            if details["type"] == "target":
                return "reject", None
        elif kind == "xt" or (kind == "match"
                              and not _is_met(details, packet, accepts)):
            break
    return "", None


def _walk(chain: Chain, packet: Packet, path: list[str]
          ) -> tuple[str, int | None]:
    """The chain's verdict, and the handle of the rule that gives it."""
    path.append(chain[2])
    for rule in _rules().get(chain, ()):
        kind, details = _verdict(rule, packet)
        if kind in ("jump", "goto"):
            result = _walk((*chain[:2], details["target"]), packet, path)
            if kind == "goto" or result[0] != "return":
                return result
        elif kind:
            path.append(chain[2])
            return kind, rule["handle"]
    return "return", None


def packet(address: Address, inbound: bool, protocol: str, port: int,
           **interfaces: str | None) -> Packet:
    """One to a guest's address, or from it."""
    ip = "ip" if address.version == 4 else "ip6"
    return {"meta nfproto": f"ipv{address.version}", "ct state": "new",
            "meta l4proto": protocol, f"{protocol} dport": port,
            f"{ip} daddr": address if inbound else None,
            f"{ip} saddr": None if inbound else address,
            **{f"meta {key}": name for key, name in interfaces.items()}}


def blocks(hook: str, packet: Packet) -> Iterator[Block]:
    families = ("inet", "ip" if "ip daddr" in packet else "ip6")
    for chain in (one["chain"] for one in _objects() if "chain" in one):
        if chain.get("hook") != hook or chain["family"] not in families:
            continue
        base = chain["family"], chain["table"], chain["name"]
        path: list[str] = []
        try:
            verdict, handle = _walk(base, packet, path)
        except (AttributeError, KeyError, TypeError, ValueError):
            continue  # a rule has a form that we do not know
        if verdict in ("drop", "reject"):
            yield Block(base, path, handle)
        elif verdict == "return" and chain.get("policy") == "drop":
            yield Block(base, [*path, base[2]], None)
