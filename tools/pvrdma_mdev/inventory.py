# SPDX-License-Identifier: GPL-2.0
"""pvrdmactl list and show."""

import contextlib
import json
from typing import Any

from . import persist
from .mdev import Mdev, find_mdev, mdevs
from .table import print_table
from .values import LIMITS

LISTINGS = ("gids", "qps", "cqs", "mrs")


def _summary(mdev: Mdev) -> dict[str, Any]:
    return {"uuid": mdev.uuid, "parent": mdev.parent().name,
            "open": mdev.is_open(), "doorbell": mdev.get("doorbell"),
            "addresses": [str(address) for address in mdev.addresses()]}


def _text(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, list):
        return ",".join(value) or "-"
    return str(value)


def _print_records(records: list[dict[str, Any]]) -> None:
    print_table([list(records[0]), *([_text(value) for value in one.values()]
                                     for one in records)], len(records[0]))


def list_devices(as_json: bool) -> None:
    records = [_summary(mdev) for mdev in mdevs()]
    if as_json:
        print(json.dumps(records, indent=2))
    elif records:
        _print_records(records)
    else:
        print("no devices")


def show(name: str, as_json: bool) -> None:
    mdev = find_mdev(name)
    record = _summary(mdev) | {
        "doorbell_active": mdev.get("doorbell_active"),
        "persistent": bool(persist.definition(mdev)),
        "vfio": str(mdev.vfio_node()),
        **{limit: int(mdev.get(limit)) for limit in LIMITS}}
    listings = {}
    # These need root and debugfs, and the rest is of use without them.
    with contextlib.suppress(OSError):
        record["id"] = mdev.id()
        listings = {name: mdev.listing(name) for name in LISTINGS}
    if as_json:
        print(json.dumps(record | listings, indent=2))
        return
    print_table([(key, _text(value)) for key, value in record.items()], 2)
    for name, records in listings.items():
        if records:
            print(f"\n{name}:")
            _print_records(records)
