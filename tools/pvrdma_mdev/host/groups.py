# SPDX-License-Identifier: GPL-2.0
"""Groups of guests whose connections survive a move.

Each group has a JSON file that only root can read, since it holds the key. No
message repeats anything from that file.
"""

from __future__ import annotations

import json
import os
import re
import secrets
import tempfile
from dataclasses import dataclass, field
from ipaddress import ip_network
from pathlib import Path

from ..base.errors import Error
from ..base.links import Address
from ..base.steps import Run, Secret, Step, Write
from ..base.values import NO_GROUP, parse_group, parse_prefixes
from .mdev import Mdev
from .options import DAMAGE

FOLDER = Path("/etc/pvrdmactl/groups")
FORMAT = 1
LONGEST_FILE = 1 << 16


@dataclass(frozen=True)
class Group:
    name: str
    peers: list[str]
    key: str = field(repr=False, default_factory=lambda: secrets.token_hex(32))

    def text(self) -> str:
        return json.dumps({"format": FORMAT} | vars(self), indent=2) + "\n"

    def covers(self, address: Address) -> bool:
        return any(address in ip_network(prefix) for prefix in self.peers)


def parse(data: bytes, source: str) -> Group:
    """Reads what Group.text() has written, or an editor has saved of it."""
    problem = "it is not the JSON of a group"
    try:
        stored = json.loads(data)
        if (version := stored["format"]) != FORMAT:
            if isinstance(version, int) and version > FORMAT:
                problem = "its format is of a later release"
            raise ValueError
        problem = "its name is bad"
        if (name := parse_group(stored["name"])) == NO_GROUP:
            raise ValueError
        problem = "its peers are not a list of prefixes"
        peers = parse_prefixes(stored["peers"])
        problem = "its key is not 64 hexadecimal digits"
        if not re.fullmatch("[0-9a-f]{64}", key := stored["key"].lower()):
            raise ValueError
    except DAMAGE:
        raise Error(f"cannot use {source}: {problem}") from None
    return Group(name, peers, key)


def path_of(name: str) -> Path:
    return FOLDER / f"{name}.json"


def names() -> list[str]:
    return sorted(path.stem for path in FOLDER.glob("*.json"))


def find(name: str) -> Group | None:
    try:
        with open(path := path_of(name), "rb") as file:
            group = parse(file.read(LONGEST_FILE), str(path))
    except FileNotFoundError:
        return None
    except PermissionError:
        raise Error(f"no permission to read {path}; run as root") from None
    return Group(name, group.peers, group.key)


def load(name: str) -> Group:
    if group := find(name):
        return group
    raise Error(f"this host has no group {name}; make it with pvrdmactl group "
                "create, or bring it from another host with pvrdmactl group "
                "export and import")


def store(group: Group) -> None:
    """The file is private from the start, and appears only when complete."""
    FOLDER.parent.mkdir(exist_ok=True)
    FOLDER.mkdir(0o700, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=FOLDER) as folder:
        with open(new := Path(folder, "new"), "w", opener=lambda path, flags:
                  os.open(path, flags, 0o600)) as file:
            file.write(group.text())
            file.flush()
            os.fsync(file.fileno())
        new.replace(path_of(group.name))


def delete(name: str) -> None:
    path_of(name).unlink()
    Run("rmdir", "--ignore-fail-on-non-empty", FOLDER, FOLDER.parent)()


def settings(group: Group | None) -> dict[str, str]:
    """What a member's definition holds, by the names in sysfs."""
    return {"group": group.name if group else "",
            "group_peers": " ".join(group.peers) if group else ""}


def name_of(mdev: Mdev) -> str:
    """A module from before groups has no such file."""
    return mdev.get("group") if (mdev.path / "group").exists() else ""


def key_step(mdev: Mdev, group: Group | None) -> Step:
    """Gives a started device its group's key, or takes the key away."""
    path, name = mdev.path / "group_key", group.name if group else ""
    forget = Write(path, "")
    return Step("the group's key", lambda: mdev.exists() and name ==
                name_of(mdev) and mdev.get("group_has_key") == str(
                    int(bool(group))),
                Secret(path, group.key, Run("pvrdmactl", "group", "load",
                                            name)) if group else forget,
                forget)


def restore_key(mdev: Mdev) -> list[Step]:
    """mdevctl starts a member without its key."""
    name = name_of(mdev)
    if not name or mdev.get("group_has_key") == "1":
        return []
    return [key_step(mdev, load(name))]
