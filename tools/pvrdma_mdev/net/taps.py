# SPDX-License-Identifier: GPL-2.0
"""Guests' taps: making one, its MAC address, and knowing whose a tap is."""

from __future__ import annotations

from ..base.links import NET, describe, interfaces, mac_of
from ..base.steps import Run, Step, perform, until_changed
from .rules import kept_value, mark

# A routed guest's next hop is its tap, which has this address on every host.
# If it changed in a migration, the guest's rdma_cm would report UNREACHABLE on
# live connections, and its NFS client can hang on that.
NEXT_HOP_MAC = "fe:54:00:00:47:91"
CLAIM = "pvrdma-guest-"


def creation(tap: str) -> Step:
    return Step(f"the tap {tap}", (NET / tap).exists,
                Run("ip", "tuntap", "add", tap, "mode", "tap", "vnet_hdr"),
                Run("ip", "link", "del", tap))


def _set_mac(tap: str, mac: str) -> Run:
    return Run("ip", "link", "set", tap, "address", mac)


def _old_mac(tap: str) -> str | None:
    digits = kept_value(tap, "mac", "[0-9a-f]{12}")
    return bytes.fromhex(digits).hex(":") if digits else None


def _mac_mark(tap: str, mac: str) -> Step:
    return mark(tap, "mac=" + mac.replace(":", ""))


def next_hop_steps(tap: str) -> list[Step]:
    """Gives somebody else's tap NEXT_HOP_MAC. A mark keeps the old address."""
    mac = mac_of(tap)
    step = Step(f"the MAC address {NEXT_HOP_MAC} of {tap}",
                lambda: mac_of(tap) == NEXT_HOP_MAC,
                _set_mac(tap, NEXT_HOP_MAC), _set_mac(tap, mac))
    if step.present() or _old_mac(tap):
        return [step]
    return [_mac_mark(tap, mac), step]


def restore_mac(tap: str, dry_run: bool) -> None:
    if old := _old_mac(tap):
        perform(_set_mac(tap, old), dry_run)
        perform(_mac_mark(tap, old).undo, dry_run)


def claim(tap: str, owner: str) -> Step:
    """Only libvirt's hook is told the tap's name, so the tap remembers."""
    return mark(tap, f"guest-{owner}")


def claims_on(tap: str) -> int:
    return sum(name.startswith(CLAIM)
               for name in describe(tap).get("altnames", []))


@until_changed
def _claims() -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for tap in interfaces():
        for name in describe(tap).get("altnames", []):
            if name.startswith(CLAIM):
                owner = name.removeprefix(CLAIM).removesuffix(f"-{tap}")
                found.setdefault(owner, []).append(tap)
    return found


def claimed_by(owner: str) -> list[str]:
    return _claims().get(owner, [])
