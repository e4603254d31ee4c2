# SPDX-License-Identifier: GPL-2.0
"""Show a device's settings and its guest's objects.

The objects come from debugfs, so only root sees them.
"""

import contextlib
import json
from argparse import Namespace
from typing import Any

from ..base.errors import Error, warn
from ..base.links import NET
from ..base.table import cell, print_records, print_table
from ..base.values import FIXED_WHILE_OPEN, LIMITS, SETTINGS
from ..host import devices, options
from ..host.devices import Device, summaries
from ..host.mdev import OLDEST_TO_SHOW, need_module
from ..net import wiring
from ..net.routed import Routed
from .common import Parser

LISTINGS = ("gids", "qps", "cqs", "mrs", "peers", "refusals")


def _details(device: Device) -> dict[str, Any]:
    """A stopped device shows the settings that its definition has."""
    mdev = device.mdev
    record: dict[str, Any] = {
        "doorbell_active": device.get("doorbell_active") or "none",
        "persistent": device.is_defined(),
        "vfio": str(mdev.vfio_node()) if device.started else None,
        **{name: int(value) if value.isdigit() else value
           for name in (*LIMITS, *SETTINGS)
           if name != "doorbell" and (value := device.get(name))},
        "mac": device.mac(), **vars(options.load(mdev)), "routed": False,
        "migratable": device.migratable, "group": device.get("group") or None}
    # A parent that is going away has no interface.
    with contextlib.suppress(Error):
        record["routed"] = isinstance(wiring.managed(device), Routed)
    if device.migratable and device.started:
        record |= {"running": device.running,
                   "migration_state": device.get("migration_state"),
                   "pause": device.get("pause"),
                   "pin_early": device.get("pin_early") == "1"}
    if not record["tap"] and (NET / mdev.tap).exists():
        record["tap"] = mdev.tap
    record["slot"] = hex(record["slot"])
    record["after_restart"] = [
        f"{name}={device.get(f'next/{name}')}"
        for name in FIXED_WHILE_OPEN
        if device.get(f"next/{name}") not in ("", device.get(name))]
    return record


def add_arguments(parser: Parser) -> None:
    parser.json()
    parser.device()


def run(args: Namespace) -> None:
    need_module(OLDEST_TO_SHOW)
    wiring.await_changes()
    device, as_json = devices.find(args.device), args.json
    record = summaries([device])[0] | _details(device)
    listings = {}
    # These need root and debugfs, and the rest is of use without them.
    try:
        if device.started:
            record["id"] = device.mdev.id()
            for listing in LISTINGS:
                listings[listing] = device.mdev.listing(listing)
    except OSError as error:
        record["unreadable"] = [one for one in LISTINGS if one not in listings]
        if not as_json:
            warn(f"cannot list the guest's objects: {error}")
    if as_json:
        print(json.dumps(record | listings, indent=2))
        return
    print_table([(key, cell(value)) for key, value in record.items()], 2)
    for name, records in listings.items():
        if records:
            print(f"\n{name}:")
            print_records(records)
