# SPDX-License-Identifier: GPL-2.0
"""What the bridged and the routed network have in common.

A recipe can recognise everything that it has made, so it stores nothing.
"""

from __future__ import annotations

from typing import Protocol

from ..base.links import Address, Needs
from ..base.steps import Step


class Recipe(Protocol):
    @property
    def netdev(self) -> str:
        """The interface of the host's RDMA device."""

    def gid0_obstacle(self) -> str | None:
        """Why a guest cannot use its link-local address, if it cannot."""

    def gid_device(self, address: Address, vlan: int | None) -> str:
        """The interface on which the host holds a guest's address."""

    def tap_obstacle(self, tap: str) -> str | None:
        """Why an interface cannot be a guest's tap, if it cannot."""

    def choose_taps(self, candidates: list[str],
                    addresses: list[Address]) -> list[str]:
        """The taps that get rules for the addresses."""

    def own_tap_steps(self, tap: str) -> list[Step]:
        """The steps that make a tap for a guest that brings none."""

    def plan(self, owner: str, addresses: list[Address], guests: list[str],
             vlan: int | None, present: bool = True,
             own_tap: str | None = None) -> list[Step]:
        """The rules for a device's addresses and its guest's taps.

        A guest that is not present gets all but the addresses themselves.
        """

    def announce(self, addresses: list[Address], vlan: int | None) -> None:
        """Tells the link that the addresses have arrived at this host."""

    def withdraw(self, addresses: list[Address], dry_run: bool) -> None:
        """Undoes what plan() does only for a guest that is present."""

    def disconnect(self, addresses: list[Address], dry_run: bool,
                   needs: Needs = ()) -> None:
        """Undoes plan(). Rules that guests share go with the last guest."""

    def release_tap(self, tap: str, dry_run: bool) -> None:
        """Puts a tap back as it was before it had a guest."""
