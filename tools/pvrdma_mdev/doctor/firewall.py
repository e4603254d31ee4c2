# SPDX-License-Identifier: GPL-2.0
"""Names the firewall's rule that blocks a guest, and how to admit the guest.

Nothing here changes the firewall.
"""

from __future__ import annotations

import re
from typing import Iterator

from ..base import links
from ..base.links import Address
from ..base.steps import Run
from ..host.mdev import Parent
from ..net import nftables
from ..net.nftables import Block
from ..net.recipe import Recipe
from ..net.roce import ROCE_PORT
from ..net.routed import Routed
from .finding import Finding

FIREWALLD = "firewall-cmd --quiet --permanent"
RELOAD = "firewall-cmd --quiet --reload"
POLICY = "pvrdma-guests"
# A port that no rule is likely to name.
ANY_PORT = 47910
UNSAVED = " # and add that to the file that the rules are loaded from"


def _is_ufw(block: Block) -> bool:
    return any(name.startswith(("ufw-", "ufw6-")) for name in block.path)


def _insert(block: Block, *words: object) -> str:
    return str(Run("nft", "insert", "rule", *block.base, *words, "accept"))


def _admit_roce(block: Block) -> str:
    if block.base[1] == "firewalld":
        zone = re.search(r"\bfilter_IN_(?!policy_)(\S+)", " ".join(block.path))
        words = [f"--zone={zone[1]}"] if zone else []
        return (f"{FIREWALLD} {Run(*words, f'--add-port={ROCE_PORT}/udp')} && "
                f"{RELOAD}")
    if _is_ufw(block):
        return f"ufw allow {ROCE_PORT}/udp"
    return _insert(block, "udp", "dport", ROCE_PORT) + UNSAVED


def _admit_guest(block: Block, address: Address) -> str:
    if block.base[1] == "firewalld":
        rules = " ".join(f"--add-rich-rule='rule family=ipv{address.version} "
                         f"{end} address={address} accept'"
                         for end in ("source", "destination"))
        return f"{FIREWALLD} --new-policy={POLICY} || true; " + "".join(
            f"{FIREWALLD} --policy={POLICY} {change} && " for change in (
                "--add-ingress-zone=ANY", "--add-egress-zone=ANY", rules)
        ) + RELOAD
    if _is_ufw(block):
        return f"ufw route allow from {address}; ufw route allow to {address}"
    ip = "ip" if address.version == 4 else "ip6"
    return "; ".join(_insert(block, ip, end, address)
                     for end in ("saddr", "daddr")) + UNSAVED


def _admit_any_path(block: Block) -> str:
    if block.base[1] == "firewalld":
        return ("sed -i 's/^IPv6_rpfilter=.*/IPv6_rpfilter=no/' "
                f"/etc/firewalld/firewalld.conf && {RELOAD} "
                "# firewalld 2.2 and later also take loose")
    return _admit_roce(block)


def _check_roce(recipe: Recipe, address: Address,
                vlan: int | None) -> Iterator[Finding]:
    """Soft-RoCE's packets are input of the host. A NIC's pass no firewall."""
    packet = nftables.packet(address, True, "udp", ROCE_PORT,
                             iif=recipe.gid_device(address, vlan))
    for block in nftables.blocks("input", packet):
        yield Finding(f"{block} blocks RoCE, which is UDP port {ROCE_PORT}",
                      _admit_roce(block))
    if address.version == 6 and not links.is_link_local(address):
        # Our filters redirect it to a device that has no route to its source.
        for block in nftables.blocks("prerouting",
                                     packet | {"reverse path": False}):
            yield Finding(f"{block}, a reverse-path filter, blocks RoCE over "
                          "IPv6", _admit_any_path(block))


def _check_forwarding(recipe: Recipe, address: Address, vlan: int | None,
                      tap: str | None) -> Iterator[Finding]:
    link = links.link_for(recipe.netdev, address, vlan).name
    for inbound, source, to in ((True, link, tap), (False, tap, link)):
        for block in nftables.blocks("forward", nftables.packet(
                address, inbound, "tcp", ANY_PORT, iif=source, oif=to)):
            yield Finding(f"{block} blocks TCP {'to' if inbound else 'from'} "
                          f"{address}", _admit_guest(block, address))
            return


def check(parent: Parent, recipe: Recipe, addresses: list[Address],
          vlan: int | None, tap: str | None) -> Iterator[Finding]:
    """The tap is None if libvirt has yet to make it."""
    found: list[Finding] = []
    for address in addresses if nftables.has_rules() else ():
        if parent.is_soft():
            found += _check_roce(recipe, address, vlan)
        if isinstance(recipe, Routed) and not links.is_link_local(address):
            found += _check_forwarding(recipe, address, vlan, tap)
    return iter(dict.fromkeys(found))
