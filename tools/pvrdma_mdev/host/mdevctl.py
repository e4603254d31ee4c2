# SPDX-License-Identifier: GPL-2.0
"""An mdev's definition in mdevctl, which recreates it at boot."""

from typing import NamedTuple

from ..base.steps import Run, Step, ask, find_program
from .mdev import MIGRATABLE_TYPE, TYPE, Mdev, Parent


class Definition(NamedTuple):
    parent: Parent
    attributes: list[tuple[str, str]]
    kind: str = TYPE

    def settings(self) -> dict[str, str]:
        """The value that each ends up with."""
        return dict(self.attributes)


def is_possible() -> bool:
    return bool(find_program("mdevctl"))


def definitions() -> dict[Mdev, Definition]:
    groups = (ask("mdevctl", "list", "--defined", "--dumpjson")
              if is_possible() else [])
    return {Mdev(uuid): Definition(Parent(parent), [
                pair for one in stored.get("attrs", [])
                for pair in one.items()], stored["mdev_type"])
            for group in groups for parent, entries in group.items()
            for entry in entries for uuid, stored in entry.items()
            if stored.get("mdev_type") in (TYPE, MIGRATABLE_TYPE)}


def definition_step(mdev: Mdev, parent: Parent, kind: str) -> Step:
    which = ("--uuid", mdev.uuid, "--parent", parent.name)
    return Step("the definition in mdevctl", lambda: mdev in definitions(),
                Run("mdevctl", "define", *which, "--type", kind, "--auto"),
                Run("mdevctl", "undefine", *which))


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
    return [definition_step(mdev, parent, kind),
            *(Step("a stored setting", lambda: False, do, undo)
              for do, undo in changes)]
