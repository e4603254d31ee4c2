# SPDX-License-Identifier: GPL-2.0
"""Connect the taps of a libvirt domain; libvirt's qemu hook runs this.

The command reads the domain's XML from its standard input.
"""

import argparse
import sys
import time
from argparse import Namespace

from ..base.steps import Run, apply
from ..host import mdevctl, vmconfig
from ..host.devices import Device
from ..host.mdev import MODULE, Mdev
from ..net import rules, wiring
from ..net.bridged import Bridged
from .common import Parser

BOOT_SECONDS = 30


def _await_mdev(mdev: Mdev) -> None:
    """At boot, libvirt can be ahead of the RDMA device and of mdevctl."""
    if mdev.path.exists() and (not mdev.exists() or mdev.addresses()):
        return
    definition = mdevctl.definitions().get(mdev)
    if definition and definition.settings().get("addresses"):
        deadline = time.monotonic() + BOOT_SECONDS
        while time.monotonic() < deadline and not mdev.exists():
            time.sleep(0.1)
        Run("udevadm", "settle")()


def _connect(mdev: Mdev, nic: vmconfig.Nic) -> None:
    if recipe := wiring.managed(Device.of(mdev)):
        if nic.outbound and isinstance(recipe, Bridged):
            apply(rules.outbound_limit(nic.tap, *nic.outbound))
        wiring.restore(mdev, nic.tap, False)


def add_arguments(parser: Parser) -> None:
    parser.add_argument("words", nargs=argparse.REMAINDER, metavar="WORD",
                        help="the arguments that libvirt gives its hook")


def run(args: Namespace) -> None:
    """libvirt has made the taps once a domain has started."""
    operation = "".join(args.words[1:2])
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
