# SPDX-License-Identifier: GPL-2.0
"""Guests' taps: making one, and knowing whose a tap is."""

from .links import NET, describe, interfaces
from .netsteps import mark
from .steps import Run, Step


def creation(tap: str) -> Step:
    return Step(f"the tap {tap}", (NET / tap).exists,
                Run("ip", "tuntap", "add", tap, "mode", "tap", "vnet_hdr"),
                Run("ip", "link", "del", tap))


def claim(tap: str, owner: str) -> Step:
    """Only libvirt's hook is told the tap's name, so the tap remembers."""
    return mark(tap, f"guest-{owner}")


def claims_on(tap: str) -> int:
    return sum(name.startswith("pvrdma-guest-")
               for name in describe(tap).get("altnames", []))


def claimed_by(owner: str) -> list[str]:
    return [name for name in interfaces() if claim(name, owner).present()]
