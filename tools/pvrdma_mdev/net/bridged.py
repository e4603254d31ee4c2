# SPDX-License-Identifier: GPL-2.0
"""The recipe of network.py, in the form that it shares with the routed one."""

from dataclasses import dataclass

from ..base import links
from . import holder, network, taps
from ..base.links import NET, Address, Awaited
from .rules import release_hooks
from ..base.steps import Run, Step


@dataclass(frozen=True)
class Bridged:
    netdev: str

    def gid0_obstacle(self) -> str | None:
        return holder.obstacle(self.netdev)

    def gid_device(self, address: Address, vlan: int | None) -> str:
        return network.gid_device(
            self.netdev, links.link_for(self.netdev, address, vlan), address)

    def tap_obstacle(self, tap: str) -> str | None:
        if tap not in links.ports(self.netdev):
            return f"{tap} is not a port of {self.netdev}"
        return None

    def choose_taps(self, candidates: list[str],
                    addresses: list[Address]) -> list[str]:
        return list(dict.fromkeys(
            candidates + network.taps_of(self.netdev, addresses)))

    def own_tap_steps(self, tap: str) -> list[Step]:
        bridge = self.netdev
        return [taps.creation(tap),
                Step(f"{tap} as a port of {bridge}",
                     lambda: tap in links.ports(bridge),
                     Run("ip", "link", "set", tap, "master", bridge, "up",
                         "mtu", (NET / bridge / "mtu").read_text().strip()),
                     Run("ip", "link", "set", tap, "nomaster"))]

    def plan(self, owner: str, addresses: list[Address], guests: list[str],
             vlan: int | None, present: bool = True,
             own_tap: str | None = None) -> list[Step]:
        return network.plan(self.netdev, addresses, guests, vlan, present)

    def announce(self, addresses: list[Address], vlan: int | None) -> None:
        """The guest is on the link, and does that itself."""

    def withdraw(self, addresses: list[Address], dry_run: bool) -> None:
        network.withdraw(self.netdev, addresses, dry_run)

    def disconnect(self, addresses: list[Address], dry_run: bool,
                   awaited: Awaited = ()) -> None:
        network.disconnect(self.netdev, addresses, dry_run, awaited)

    def release_tap(self, tap: str, dry_run: bool) -> None:
        release_hooks(tap, [], dry_run)
