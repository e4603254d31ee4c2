# SPDX-License-Identifier: GPL-2.0
"""Restore the network rules of devices.

The command also withdraws the addresses of migratable guests that do not run
on this host, and gives the members of groups their keys. udev and libvirt's
hook run it as guests start and move, and the unit pvrdma-network.service runs
it with --watch.
"""

import sys
import syslog
from argparse import Namespace

from ..base import values
from ..base.errors import Error, UsageError, record, warn
from ..base.steps import Run, apply
from ..host import groups, options
from ..host.devices import Device, select_started
from ..host.mdev import need_root
from ..net import managers, watch, wiring
from .common import Parser


def add_arguments(parser: Parser) -> None:
    parser.add_argument("--tap", type=values.parse_interface, help="the "
                        "guest's tap; with no device, it names the device "
                        "whose tap it is")
    parser.flag("--announce", "tell the link again that the routed guests are "
                "at this host")
    parser.flag("--repair", "leave out the devices that have no rules yet and "
                "no VM, and routed ones whose interface has no address of the "
                "host's")
    parser.flag("--watch", "stay, and act as with --repair whenever the "
                "host's network changes")
    parser.dry_run()
    parser.devices()


def _announce(device: Device) -> None:
    if device.is_present() and (recipe := wiring.managed(device)):
        recipe.announce(wiring.usable(recipe, device.grants()),
                        options.load(device.mdev).vlan)


def _may_repair(device: Device) -> bool:
    if not (recipe := wiring.managed(device)):
        return device.is_open()
    return (wiring.needs_rules(device, recipe)
            and not managers.may_add_addresses(recipe))


def _round() -> bool:
    """It is a process, which frees the lock and outlives upgrades.

    That process records its own failures.
    """
    try:
        Run(sys.executable, sys.argv[0], "network", "--repair")()
    except Error:
        return False
    return True


def run(args: Namespace) -> int:
    names, tap = args.devices, args.tap
    if args.watch:
        if names or tap or args.dry_run or args.announce:
            raise UsageError("--watch takes no device and no other option")
        need_root("change devices")
        watch.follow(_round)
    wiring.begin(args.dry_run)
    chosen = [mdev for mdev in select_started(names) if names or tap in (
        None, mdev.tap, options.load_of_other(mdev).tap)]
    if tap and len(chosen) != 1:
        raise Error(f"name the one device whose guest is on {tap}")
    status = 0
    for mdev in chosen:
        try:
            if args.repair and not _may_repair(Device.of(mdev)):
                continue
            # Naming a device and its tap overrides create's --no-network.
            wiring.restore(mdev, tap, args.dry_run, bool(names and tap))
            if args.announce and not args.dry_run:
                _announce(Device.of(mdev))
            apply(groups.restore_key(mdev), args.dry_run)
        except (Error, OSError) as error:
            warn(f"{mdev.uuid}: {error}" if chosen[1:] else str(error))
            record(f"{mdev.uuid}: {error}", syslog.LOG_ERR)
            status = 1
    return status
