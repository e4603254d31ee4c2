# SPDX-License-Identifier: GPL-2.0
"""Remove a device, its definition and its network rules.

Rules and sysctls that guests share are restored when the last guest goes. A
device that a VM has open is not removed.
"""

from argparse import Namespace

from ..base.errors import Error
from ..base.steps import apply, revert
from ..host import devices, mdevctl, options, unsettled
from ..net import wiring
from ..net.rules import release_hooks
from ..net.taps import creation
from .common import Parser, mdev_step

LEAST_PREFIX = 4


def add_arguments(parser: Parser) -> None:
    parser.dry_run()
    parser.device()


def run(args: Namespace) -> None:
    text, dry_run = args.device, args.dry_run
    wiring.begin(dry_run)
    device = devices.find(text)
    mdev, parent = device.mdev, device.parent
    if len(text) < LEAST_PREFIX and mdev.uuid.startswith(text.lower()):
        raise Error(f"{text!r} could be a VM's name; to remove {mdev.uuid}, "
                    f"give at least {LEAST_PREFIX} of its digits")
    if device.is_open():
        raise Error(f"a VM has {mdev.uuid} open; shut it down first, and then "
                    f"run: pvrdmactl remove {mdev.uuid}")
    # Even with --no-network now, it may have had rules.
    for recipe in wiring.networks_of(parent):
        wiring.release(device, recipe,
                       device.grants() + unsettled.addresses(mdev), dry_run)
        wiring.release_taps(mdev, recipe, dry_run)
        if tap := options.load_of_other(mdev).tap:
            release_hooks(tap, [], dry_run)
    if not any(options.load_of_other(other.mdev).tap == mdev.tap
               for other in devices.known() if other.mdev != mdev):
        revert([creation(mdev.tap)], dry_run)
    # The device itself goes last, so that another run would still find it.
    unsettled.settle(mdev, dry_run)
    apply(options.removal(mdev), dry_run)
    revert([mdev_step(device),
            mdevctl.definition_step(mdev, parent, device.kind)], dry_run)
