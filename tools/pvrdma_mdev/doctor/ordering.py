# SPDX-License-Identifier: GPL-2.0
"""PCIe relaxed ordering, with which the module opens no mdev of mlx5."""

from __future__ import annotations

from pathlib import Path

from .finding import Finding

FIRST_CAPABILITY, PCI_EXPRESS, DEVICE_CONTROL = 0x34, 0x10, 8
RELAXED_ORDERING = 0x10


def _is_relaxed(config: bytes) -> bool:
    """Only root can read the capabilities, which follow the first 64 bytes."""
    at = config[FIRST_CAPABILITY]
    # A device that is gone reads as all ones, which is a list without end.
    for _ in config:
        if not 0 < at < len(config) - DEVICE_CONTROL:
            break
        if config[at] == PCI_EXPRESS:
            return bool(config[at + DEVICE_CONTROL] & RELAXED_ORDERING)
        at = config[at + 1]
    return False


def check(function: Path) -> Finding | None:
    """For the PCI function whose folder in sysfs that is."""
    if ((function / "driver").resolve().name != "mlx5_core"
            or not _is_relaxed((function / "config").read_bytes())):
        return None
    name = function.resolve().name
    return Finding(f"PCIe relaxed ordering is on for {name}, so a guest could "
                   "read old data, and no VM can open a device there",
                   f"setpci -s {name} CAP_EXP+8.w=0:10")
