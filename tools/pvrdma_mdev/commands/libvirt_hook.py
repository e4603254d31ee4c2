# SPDX-License-Identifier: GPL-2.0
"""pvrdmactl libvirt-hook: what happens as libvirt starts a domain."""

import sys
import time

from ..host import mdevctl as persist, vmconfig
from ..net import rules as netsteps, wiring
from ..net.bridged import Bridged
from ..host.devices import Device
from ..host.mdev import MODULE, Mdev
from ..base.steps import Run, apply

BOOT_SECONDS = 30


def _await_mdev(mdev: Mdev) -> None:
    """At boot, libvirt can be ahead of the RDMA device and of mdevctl."""
    if mdev.path.exists() and (not mdev.exists() or mdev.addresses()):
        return
    definition = persist.definitions().get(mdev)
    if definition and definition.settings().get("addresses"):
        deadline = time.monotonic() + BOOT_SECONDS
        while time.monotonic() < deadline and not mdev.exists():
            time.sleep(0.1)
        Run("udevadm", "settle")()


def _connect(mdev: Mdev, nic: vmconfig.Nic) -> None:
    if recipe := wiring.managed(Device.of(mdev)):
        if nic.outbound and isinstance(recipe, Bridged):
            apply(netsteps.outbound_limit(nic.tap, *nic.outbound))
        wiring.restore(mdev, nic.tap, False)


def libvirt_hook(operation: str) -> None:
    """libvirt has made the taps once a domain has started."""
    if not MODULE.exists() or operation not in ("prepare", "started",
                                                "reconnect"):
        return
    _, nics = vmconfig.parse_domain(sys.stdin.buffer.read())
    if operation == "prepare":
        for mdev in nics:
            _await_mdev(mdev)
        return
    wiring.begin(False)
    for mdev, nic in nics.items():
        if nic and mdev.exists():
            _connect(mdev, nic)
