# SPDX-License-Identifier: GPL-2.0
"""An mdev's definition in mdevctl, which recreates it at boot."""

import json

from .mdev import TYPE, Mdev, Parent
from .steps import Run, Step, find_program


def is_possible() -> bool:
    return bool(find_program("mdevctl"))


def definition(mdev: Mdev) -> tuple[Parent, dict[str, str]] | None:
    """Its parent, and the value that each setting ends up with."""
    if not is_possible():
        return None
    for group in json.loads(Run("mdevctl", "list", "--defined",
                                "--dumpjson")() or "[]"):
        for parent, entries in group.items():
            for entry in entries:
                if entry.get(mdev.uuid, {}).get("mdev_type") == TYPE:
                    return Parent(parent), {
                        name: value
                        for pair in entry[mdev.uuid].get("attrs", [])
                        for name, value in pair.items()}
    return None


def plan(mdev: Mdev, parent: Parent, settings: dict[str, str]) -> list[Step]:
    which = ("--uuid", mdev.uuid, "--parent", parent.name)

    def setting(name: str, value: str) -> Step:
        return Step(f"the stored {name}",
                    lambda: (definition(mdev) or (parent, {}))[1].get(name)
                    == value,
                    Run("mdevctl", "modify", *which, "--addattr", name,
                        "--value", value),
                    Run("mdevctl", "modify", *which, "--delattr"))

    return [Step("the definition in mdevctl", lambda: bool(definition(mdev)),
                 Run("mdevctl", "define", *which, "--type", TYPE, "--auto"),
                 Run("mdevctl", "undefine", *which)),
            *(setting(name, value) for name, value in settings.items())]
