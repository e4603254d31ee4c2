# SPDX-License-Identifier: GPL-2.0
"""Manage the groups of guests whose connections survive a move.

The action create makes a group with a random key, or changes the prefixes of
an existing one. export prints a group, with its key, and import reads that
from standard input on another host. list shows each group and its devices, and
remove deletes a group that has none. load gives the key to devices that
mdevctl has started, which pvrdmactl network also does whenever a VM opens one.
"""

from __future__ import annotations

import json
import sys
from argparse import Namespace
from dataclasses import replace

from ..base import values
from ..base.errors import Error, UsageError, record, warn
from ..base.steps import Step, apply
from ..base.table import print_records
from ..host import devices, groups, mdevctl
from ..host.devices import Device
from ..host.groups import Group
from ..host.mdev import MODULE, need_root
from ..net import wiring
from .common import Parser, setting_step

ACTIONS = ("create", "list", "export", "import", "remove", "load")


def _members(name: str) -> list[Device]:
    """A host can get its groups before it has the module."""
    return [device for device in (devices.known() if MODULE.exists() else [])
            if name == (groups.name_of(device.mdev) if device.started else
                        device.get("group"))]


def _spread(group: Group) -> None:
    """Brings the group's devices in line with its file."""
    steps: list[Step] = []
    settings = groups.settings(group)
    for device in _members(group.name):
        if device.is_defined():
            steps += mdevctl.plan(device.mdev, device.parent, settings,
                                  device.kind)
        if device.started:
            key = groups.key_step(device.mdev, group)
            steps += [setting_step(device.mdev, "group_peers",
                                   settings["group_peers"]),
                      replace(key, present=lambda: False)]
    apply(steps)


def _store(group: Group) -> None:
    groups.store(group)
    record(f"stored the group {group.name} for {' '.join(group.peers)}")
    _spread(group)


def _create(name: str, peers: list[str]) -> None:
    if name == values.NO_GROUP:
        raise UsageError(f"{name} stands for no group; choose another name")
    old = groups.find(name)
    _store(replace(old, peers=peers) if old else Group(name, peers))


def _import(new: Group) -> None:
    old = groups.find(new.name)
    if old and old.key != new.key:
        raise Error(f"this host has a group {new.name} with another key; "
                    f"first delete {groups.path_of(new.name)}")
    _store(new)


def _remove(name: str) -> None:
    if not groups.path_of(name).exists():
        raise Error(f"this host has no group {name}")
    for device in _members(name):
        raise Error(f"{device.uuid} is in the group {name}; first run: "
                    f"pvrdmactl set {device.uuid} --group none")
    groups.delete(name)
    record(f"removed the group {name}")


def _list(names: list[str], as_json: bool) -> int:
    """A damaged file does not hide the other groups."""
    records = []
    for name in names:
        try:
            records.append({"name": name, "peers": groups.load(name).peers,
                            "devices": [one.uuid for one in _members(name)]})
        except Error as error:
            warn(str(error))
    if as_json:
        print(json.dumps(records, indent=2))
    elif records:
        print_records(records)
    return int(len(records) < len(names))


def add_arguments(parser: Parser) -> None:
    parser.add_argument("action", choices=ACTIONS, help="what to do")
    parser.add_argument("name", nargs="?", metavar="NAME",
                        type=values.parse_group, help="the group; list and "
                        "load default to all, and import to the exported name")
    parser.add_argument("--peers", action="append", default=[],
                        metavar="PREFIX", help="for create, the addresses of "
                        "the group's guests, such as 192.0.2.0/24; may be "
                        "repeated")
    parser.json()


def run(args: Namespace) -> int:
    action, name = args.action, args.name
    if not name and action in ("create", "export", "remove"):
        raise UsageError(f"name the group to {action}")
    if bool(args.peers) != (action == "create"):
        raise UsageError("create, and only create, needs --peers PREFIX")
    try:
        peers = values.parse_prefixes(args.peers) if args.peers else []
    except Error as error:
        raise UsageError(error) from None
    need_root("use the keys of groups")
    names = [name] if name else groups.names()
    if action == "list":
        return _list(names, args.json)
    if action == "export":
        print(groups.load(name).text(), end="")
        return 0

    # The export may come from this host, so it is read before the lock.
    new = groups.parse(sys.stdin.buffer.read(groups.LONGEST_FILE),
                       "standard input") if action == "import" else None
    wiring.begin(False)
    if new:
        _import(replace(new, name=name or new.name))
    elif action == "create":
        _create(name, peers)
    elif action == "remove":
        _remove(name)
    else:
        for name in names:
            _spread(groups.load(name))
    return 0
