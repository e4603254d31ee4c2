# SPDX-License-Identifier: GPL-2.0
"""pvrdmactl list and show."""

import contextlib
import json
from typing import Any

from .. import Error, warn
from ..host import devices, options
from ..net import wiring
from ..host.devices import Device
from ..net.routed import Routed
from ..base.table import print_table
from ..base.values import LIMITS, SETTINGS
from ..host.vmm import vmms

LISTINGS = ("gids", "qps", "cqs", "mrs", "refusals")


def _summaries(chosen: list[Device]) -> list[dict[str, Any]]:
    """The user of a device is its VM's name, or else its program's."""
    processes = vmms(device.mdev for device in chosen)
    names = devices.vm_names(chosen)
    records = []
    for device in chosen:
        vmm = processes.get(device.mdev)
        user = names.get(device.mdev) or (
            vmm.program() if vmm else "unknown" if device.is_open() else None)
        records.append({
            "uuid": device.uuid, "parent": device.parent.name,
            "open": device.is_open(),
            "doorbell": device.get("doorbell") or "auto",
            "addresses": [str(address) for address in device.addresses()],
            "state": "started" if device.started else "stopped",
            "pid": vmm.pid if vmm else None, "user": user})
    return records


def _text(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, list):
        return ",".join(value) or "-"
    text = "-" if value is None else str(value)
    return text if text.isprintable() else ascii(text)


def _print_records(records: list[dict[str, Any]]) -> None:
    print_table([list(records[0]), *([_text(value) for value in one.values()]
                                     for one in records)], len(records[0]))


def list_devices(as_json: bool) -> None:
    records = _summaries(devices.known())
    if as_json:
        print(json.dumps(records, indent=2))
    elif records:
        _print_records(records)
    else:
        print("no devices")


def _details(device: Device) -> dict[str, Any]:
    """Those of a stopped device are the ones that its definition has."""
    mdev = device.mdev
    record: dict[str, Any] = {
        "doorbell_active": device.get("doorbell_active") or "none",
        "persistent": device.is_defined(),
        "vfio": str(mdev.vfio_node()) if device.started else None,
        **{name: int(value) if value.isdigit() else value
           for name in (*LIMITS, *SETTINGS)
           if name != "doorbell" and (value := device.get(name))},
        "mac": device.mac(), **vars(options.load(mdev)), "routed": False,
        "migratable": device.migratable}
    # A parent that is going away has no interface.
    with contextlib.suppress(Error):
        record["routed"] = isinstance(wiring.managed(device), Routed)
    if device.migratable and device.started:
        record |= {"running": device.running,
                   "migration_state": device.get("migration_state")}
    record["slot"] = hex(record["slot"])
    record["after_restart"] = [
        f"{name}={device.get(f'next/{name}')}"
        for name in (*SETTINGS, *LIMITS)
        if device.get(f"next/{name}") not in ("", device.get(name))]
    return record


def show(name: str, as_json: bool) -> None:
    device = devices.find(name)
    record = _summaries([device])[0] | _details(device)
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
    print_table([(key, _text(value)) for key, value in record.items()], 2)
    for name, records in listings.items():
        if records:
            print(f"\n{name}:")
            _print_records(records)
