# SPDX-License-Identifier: GPL-2.0
"""Finds the distributions' software with which a host cannot work."""

from __future__ import annotations

import contextlib
import platform
import re
from pathlib import Path
from typing import Iterator

from ..base.errors import Error
from ..base.steps import Run, find_program
from .finding import Finding

# Red Hat's name for QEMU is on no path.
QEMUS = (f"qemu-system-{platform.machine()}", "/usr/libexec/qemu-kvm")
OLDEST_TO_MIGRATE = (8, 2)
SYSTEMD = Path("/run/systemd/system")
MANAGERS = ("systemd-networkd", "NetworkManager")
WATCHER = "pvrdma-network"


def check_qemu(migratable: bool) -> Iterator[Finding]:
    """A VM may use another QEMU, or one that is installed later."""
    qemu = next(filter(None, map(find_program, QEMUS)), None)
    if not qemu:
        return
    with contextlib.suppress(Error):
        if '"vmxnet3"' not in Run(qemu, "-device", "help")():
            yield Finding(f"{qemu} has no vmxnet3, without which the guest's "
                          "driver does not load",
                          "# install a QEMU that has vmxnet3")
        found = migratable and re.search(r"version (\d+)\.(\d+)",
                                         Run(qemu, "--version")())
        if found and (int(found[1]), int(found[2])) < OLDEST_TO_MIGRATE:
            yield Finding(f"{qemu} has {found[0]}, and cannot start a VM "
                          "with a migratable device",
                          "# install QEMU 8.2 or later")


def check_ib_core() -> Iterator[Finding]:
    """The module is built against the kernel's own ib_core."""
    with contextlib.suppress(Error):
        fields = dict(re.findall(r"^(\w+): *(.*)",
                                 Run("modinfo", "ib_core")(), re.M))
        if fields["filename"].startswith("/") and fields.get("intree") != "Y":
            yield Finding(f"{fields['filename']} replaces the kernel's "
                          "ib_core, as NVIDIA's OFED does, so the module "
                          "cannot load",
                          "# uninstall that package, and use the kernel's "
                          "own RDMA drivers")


def check_watcher() -> Iterator[Finding]:
    """For a host on which a guest runs."""
    if not SYSTEMD.exists():
        return
    watcher, *states = Run("systemctl", "show", "--value", "--property",
                           "ActiveState", WATCHER, *MANAGERS)().split()
    for manager, state in zip(MANAGERS, states):
        if state == "active" != watcher:
            yield Finding(f"{manager} can delete the guests' network rules, "
                          f"and {WATCHER}.service is not there to restore "
                          "them", f"systemctl start {WATCHER}")
