# SPDX-License-Identifier: GPL-2.0
"""The routed network: the host answers for a guest and forwards to its tap.

Documentation/networking.rst explains the recipe.
"""

from __future__ import annotations

import contextlib
from dataclasses import dataclass
from ipaddress import ip_address

from ..base import links
from ..base.links import (NET, OUR_METRIC, Address, Needs, Link, held_on,
                          holder_name, is_link_local, link_for, links_of)
from ..base.steps import Retried, Run, Step, once, revert, until_changed
from . import forwarding, holder, roce, taps
from .announce import announce
from .rules import (flower, hook_steps, host_route, mark, marked, neighbour,
                    proxy, release_hooks, route, routes, rule, rule_devices,
                    up_state)

# In this table a guest is a neighbour on the link, as ib_core needs it to be.
RDMA_TABLE = 4793
LINK_PREF = 106
# Most packets jump over these, so no other rule should be among them.
FIRST_PREF, LAST_PREF = 4793, 4799
GATEWAY = "fe80::1"
SOLICITED_KEY = b"solicited"


def _link_rule(link: str, version: int) -> Step:
    return rule(f"the IPv{version} rule {LINK_PREF} for {link}", version,
                LINK_PREF, ("oif", link), "table", RDMA_TABLE)


@until_changed
def _unbound_rules(version: int) -> list[Step]:
    """An unbound rdma_cm ID's lookup has neither a source nor a protocol."""
    others = [("ipproto", "6"), ("ipproto", "17"), *(
        [("ipproto", "1")] if version == 4 else
        [("ipproto", "58"), ("from", "::/1"), ("from", "8000::/1")])]
    source = ("from", "0.0.0.0/32") if version == 4 else ()
    words: dict[int, tuple[object, ...]] = {
        LAST_PREF: ("nop",),
        **{pref: (*match, "goto", LAST_PREF)
           for pref, match in enumerate(others, FIRST_PREF)},
        LAST_PREF - 1: (*source, "iif", "lo", "table", RDMA_TABLE)}
    return [rule(f"the IPv{version} rule {pref} for the host's rdma_cm",
                 version, pref, None, *more) for pref, more in words.items()]


def _gateway(tap: str) -> Step:
    words = (f"{GATEWAY}/64", "dev", tap)
    return Step(f"the gateway {GATEWAY} on {tap}",
                lambda: any((one["local"], one.get("metric")) ==
                            (GATEWAY, OUR_METRIC)
                            for one in links.address_records(tap)),
                Run("ip", "address", "add", *words, "nodad", "metric",
                    OUR_METRIC),
                Run("ip", "address", "del", *words))


def _hold(device: str, address: Address, *flags: object) -> Step:
    """By the metric, it never takes an administrator's address for ours."""
    step = roce.hold(device, address, *flags, *(
        ("metric", OUR_METRIC) if address.version == 6 else ()))
    return Step(step.what,
                lambda: held_on(device).get(address, {}).get("metric") ==
                OUR_METRIC,
                step.do, step.undo)


def _not_local(link: str, address: Address) -> Step:
    """No IPv6 route can outrank the one that follows a new address."""
    own = route("", "local", address, "local", link)
    return Step(f"the removal of the host's own route for {address}",
                lambda: address in held_on(link) and not own.present(),
                Retried("ip", "-6", "route", "del", "local", address, "dev",
                        link, "table", "local"), Run("true"))


def _tap_route(tap: str, address: Address, source: Address | None) -> Step:
    return host_route(f"the route to {address} by {tap}", address, tap, "main",
                      source)


def _routed(version: int) -> list[tuple[Address, str]]:
    """Every guest address that is not link-local, with its link."""
    return [(ip_address(entry["dst"]), entry["dev"])
            for entry in routes(version, RDMA_TABLE)]


@dataclass(frozen=True)
class Routed:
    netdev: str
    # Only Soft-RoCE can use addresses that are on the holder.
    is_soft: bool

    def gid0_obstacle(self) -> str | None:
        return holder.ipv6_obstacle(self.netdev)

    def tap_obstacle(self, tap: str) -> str | None:
        if not (NET / tap).exists():
            return f"there is no interface {tap}"
        if tap == "lo" or tap in (one.name for one in links_of(self.netdev)):
            return f"{tap} is the host's own interface, not a guest's tap"
        if master := links.master_of(tap):
            return (f"{tap} is a port of {master}, but a guest of "
                    f"{self.netdev} is routed; run: ip link set {tap} "
                    "nomaster")
        return None

    def choose_taps(self, candidates: list[str],
                    addresses: list[Address]) -> list[str]:
        """An address is routed to one tap only."""
        return candidates[:1]

    def own_tap_steps(self, tap: str) -> list[Step]:
        mac, mtu = taps.NEXT_HOP_MAC, links.describe(self.netdev)["mtu"]
        return [taps.creation(tap),
                Step(f"the MAC address of {tap}",
                     lambda: links.mac_of(tap) == mac,
                     Run("ip", "link", "set", tap, "address", mac, "mtu", mtu),
                     Run("true"))]

    def _uses_holder(self) -> bool:
        return self.is_soft and not holder.obstacle(self.netdev)

    def gid_device(self, address: Address, vlan: int | None) -> str:
        if address.version == 6 and self._uses_holder():
            return holder_name(self.netdev)
        return link_for(self.netdev, address, vlan).name

    def _solicitations(self) -> Step:
        name = holder_name(self.netdev)
        return flower(f"the tc filter that shows solicitations to {name}",
                      self.netdev, "ingress", "ipv6", SOLICITED_KEY, "dst_ip",
                      "ff02::1:ff00:0/104", "action", "mirred", "ingress",
                      "mirror", "dev", name, "continue")

    def _shared_steps(self, link: Link, address: Address,
                      guests: list[str]) -> list[Step]:
        version, steps = address.version, []
        if version == 6 and self._uses_holder():
            steps += [*holder.device_steps(self.netdev),
                      *hook_steps("lo", "egress"),
                      *hook_steps(link.name, "ingress")]
            if is_link_local(address):
                steps += [*holder.link_local_steps(self.netdev),
                          self._solicitations()]
        if is_link_local(address):
            return steps
        return [*steps, roce.roce_rule(version),
                _link_rule(link.name, version), *_unbound_rules(version),
                *forwarding.link_steps(link.name, version, guests)]

    def _tap_steps(self, owner: str, tap: str, addresses: list[Address],
                   is_ours: bool) -> list[Step]:
        steps = [taps.claim(tap, owner)]
        if any(address.version == 4 for address in addresses):
            steps += forwarding.tap_steps(tap, 4, is_ours)
        has_ipv6 = not holder.ipv6_obstacle(tap if (NET / tap).exists()
                                            else "default")
        steps += forwarding.tap_steps(tap, 6, is_ours) if has_ipv6 else []
        steps += ([up_state(tap)] if is_ours else
                  marked(up_state(tap), mark(tap, "up")))
        return [*steps, _gateway(tap)] if has_ipv6 else steps

    def _gid_steps(self, link: Link, address: Address,
                   on_holder: bool) -> list[Step]:
        if address.version == 4:
            return [roce.hide(address), _hold(link.name, address)]
        if not on_holder:
            return [_hold(link.name, address, "nodad", "preferred_lft", 0)]
        name = holder_name(self.netdev)
        # The holder itself answers for GID 0, so that one is not tentative.
        return [_hold(name, address, *["nodad"] * is_link_local(address)),
                roce.redirect(link.name, None, "dst_ip", address, name,
                              "ingress"),
                roce.redirect("lo", None, "src_ip", address, link.name)]

    def _path_steps(self, link: Link, address: Address) -> list[Step]:
        itself = neighbour(address, link.name)
        if is_link_local(address):
            return [itself]
        return [route(f"the RoCE route for {address}", "local", address,
                      roce.TABLE, "lo"), itself,
                host_route(f"the host's RDMA route to {address}", address,
                           link.name, RDMA_TABLE,
                           links.source_for(link, address)),
                proxy(address, link.name)]

    def plan(self, owner: str, addresses: list[Address], guests: list[str],
             vlan: int | None, present: bool = True,
             own_tap: str | None = None) -> list[Step]:
        placed = [(link_for(self.netdev, one, vlan), one) for one in addresses]
        on_holder = self._uses_holder()
        steps = [step for link, one in placed
                 for step in self._shared_steps(link, one, guests)]
        for tap in guests if placed else ():
            steps += self._tap_steps(owner, tap, addresses, tap == own_tap)
        for link, one in placed if present else ():
            steps += self._gid_steps(link, one, on_holder)
            if not is_link_local(one):
                if one.version == 6 and not on_holder:
                    steps.append(_not_local(link.name, one))
                steps += [_tap_route(tap, one, links.source_for(link, one))
                          for tap in guests]
            steps += self._path_steps(link, one)
        return once(steps)

    def announce(self, addresses: list[Address], vlan: int | None) -> None:
        """Peers that miss it find the address once their entry expires."""
        for address in addresses:
            link = link_for(self.netdev, address, vlan).name
            with contextlib.suppress(OSError):
                announce(link, address, holder_name(self.netdev)
                         if is_link_local(address) and self._uses_holder()
                         else link)

    def withdraw(self, addresses: list[Address], dry_run: bool) -> None:
        """In either form, and from whichever link and tap they are on."""
        placed = [(link, address) for link in links_of(self.netdev)
                  for address in addresses]
        steps = [step for pair in placed for on_holder in (False, True)
                 for step in self._gid_steps(*pair, on_holder)]
        steps += [step for pair in placed for step in self._path_steps(*pair)]
        for address in addresses:
            steps += [_tap_route(entry["dev"], address, None)
                      for entry in routes(address.version, "main")
                      if entry["dst"] == str(address) and "dev" in entry]
        revert({str(step.undo): step for step in steps}.values(), dry_run)

    def _revert_holder(self, leaving: list[Address], needs: Needs,
                       dry_run: bool) -> None:
        held = links.staying_on(holder_name(self.netdev), self.netdev, leaving,
                                needs)
        keys = [address.packed for address in leaving]
        if not any(map(is_link_local, held)):
            revert([self._solicitations(),
                    *holder.link_local_undoing(self.netdev)], dry_run)
            keys += [SOLICITED_KEY, holder.FILTER_KEY]
        if not held:
            revert(holder.device_steps(self.netdev), dry_run)
        wanted = {device for link, one, _ in needs if one.version == 6
                  for device in ("lo", link.name)}
        for device in ("lo", *(link.name for link in links_of(self.netdev))):
            if device not in wanted:
                release_hooks(device, keys, dry_run)

    def disconnect(self, addresses: list[Address], dry_run: bool,
                   needs: Needs = ()) -> None:
        self.withdraw(addresses, dry_run)
        for version in sorted({address.version for address in addresses}):
            used = {link for address, link in _routed(version)
                    if address not in addresses} | {
                link.name for link, address, routed in needs if routed
                and address.version == version and not is_link_local(address)}
            known = {link.name for link in links_of(self.netdev)
                     } | rule_devices(version, LINK_PREF)
            for link in sorted(known - used):
                revert([_link_rule(link, version)], dry_run)
                forwarding.restore_link(link, version, dry_run)
            if not used:
                revert(_unbound_rules(version), dry_run)
            if version == 6:
                self._revert_holder(addresses, needs, dry_run)
            if version == 6 and not used:
                forwarding.restore_host(list(filter(
                    taps.claims_on, links.interfaces())), dry_run)
            if not used and not any(
                    address.version == version and not routed
                    for _, address, routed in needs):
                roce.revert_roce_rule(version, addresses, dry_run)

    def release_tap(self, tap: str, dry_run: bool) -> None:
        revert([_gateway(tap)], dry_run)
        if (sign := mark(tap, "up")).present():
            revert([sign, up_state(tap)], dry_run)
        forwarding.restore_tap(tap, dry_run)
        taps.restore_mac(tap, dry_run)
