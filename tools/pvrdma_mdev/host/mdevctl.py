# SPDX-License-Identifier: GPL-2.0
"""An mdev's definition in mdevctl, which recreates it at boot."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any, NamedTuple

from ..base.errors import Error
from ..base.steps import Run, Step, Write, find_program, until_changed
from ..base.values import parse_addresses, parse_mac
from . import options
from .mdev import MIGRATABLE_TYPE, TYPE, Mdev, Parent

FOLDER = Path("/etc/mdevctl.d")


class Definition(NamedTuple):
    parent: Parent
    attributes: list[tuple[str, str]]
    kind: str = TYPE
    # What is wrong with the file, which then gives no attributes.
    damage: str | None = None

    def settings(self) -> dict[str, str]:
        """The value that each ends up with."""
        return dict(self.attributes)


def is_possible() -> bool:
    return bool(find_program("mdevctl"))


def _path(mdev: Mdev, parent: Parent) -> Path:
    return FOLDER / parent.name / mdev.uuid


def _attributes(stored: dict[str, Any]) -> list[tuple[str, str]]:
    pairs = [pair for one in stored.get("attrs", []) for pair in one.items()]
    for name, value in pairs:
        if not isinstance(value, str):
            raise Error(f"the value of {name} is not in quotes")
        if name == "addresses":
            parse_addresses([value])
        elif name == "mac" and value:
            parse_mac(value)
    return pairs


def _read(mdev: Mdev, parent: Parent) -> Definition | None:
    """None stands for another driver's definition, or one that has gone."""
    path, data = _path(mdev, parent), b""
    try:
        stored = json.loads(data := path.read_bytes())
        if stored["mdev_type"] not in (TYPE, MIGRATABLE_TYPE):
            return None
        return Definition(parent, _attributes(stored), stored["mdev_type"])
    except FileNotFoundError:
        return None
    except options.DAMAGE as error:
        if not (b"pvrdma_mdev" in data or mdev.exists()
                or options.are_stored(mdev)):
            return None
        return Definition(parent, [], damage=f"cannot use {path} ({error})")


@until_changed
def definitions() -> dict[Mdev, Definition]:
    """Each file is read alone: mdevctl lists none if one of them is bad."""
    return {mdev: definition for path in sorted(FOLDER.glob("*/*"))
            if is_possible() and re.fullmatch("[0-9a-f-]{36}", path.name) and (
                definition := _read(mdev := Mdev(path.name),
                                    Parent(path.parent.name)))}


def _is_legible(path: Path) -> bool:
    """mdevctl takes neither a byte order mark nor UTF-16."""
    return json.detect_encoding(path.read_bytes()) == "utf-8"


def definition_step(mdev: Mdev, parent: Parent, kind: str) -> Step:
    which = ("--uuid", mdev.uuid, "--parent", parent.name)
    path, old = _path(mdev, parent), definitions().get(mdev)
    is_refused = old and (old.damage or not _is_legible(path))
    return Step("the definition in mdevctl", lambda: mdev in definitions(),
                Run("mdevctl", "define", *which, "--type", kind, "--auto"),
                Run("rm", path) if is_refused else
                Run("mdevctl", "undefine", *which))


def _legibility_steps(mdev: Mdev, old: Definition) -> list[Step]:
    path = _path(mdev, old.parent)
    if old.damage:
        raise Error(f"{old.damage}; mend it, or run: pvrdmactl remove "
                    f"{mdev.uuid}")
    if not path.exists() or _is_legible(path):
        return []
    write = Write(path, json.dumps(json.loads(path.read_bytes()), indent=2))
    return [Step(f"{path} as plain UTF-8", lambda: False, write, write)]


def plan(mdev: Mdev, parent: Parent, settings: dict[str, str],
         kind: str) -> list[Step]:
    """Stores each setting once. A new value goes in before the old go out."""
    modify = ("mdevctl", "modify", "--uuid", mdev.uuid, "--parent",
              parent.name)
    old = definitions().get(mdev, Definition(parent, []))

    def add_and_delete(index: int) -> tuple[Run, Run]:
        name, value = attributes[index]
        return (Run(*modify, "--addattr", name, "--value", value, "--index",
                    index), Run(*modify, "--delattr", "--index", index))

    attributes = old.attributes + [pair for pair in settings.items()
                                   if pair not in old.settings().items()]
    changes = [add_and_delete(index)
               for index in range(len(old.attributes), len(attributes))]
    changes += [add_and_delete(index)[::-1]
                for index in reversed(range(len(attributes)))
                if attributes[index][0] in dict(attributes[index + 1:])]
    return [*_legibility_steps(mdev, old), definition_step(mdev, parent, kind),
            *(Step("a stored setting", lambda: False, do, undo)
              for do, undo in changes)]
