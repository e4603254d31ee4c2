# SPDX-License-Identifier: GPL-2.0
"""Network sysctls that can be put back.

The old value is kept in an alternative name of the interface, so it lasts
exactly as long as the change does. Those of "all" and "default" are on lo.
"""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

from ..base.links import SYSCTLS
from ..base.steps import Step, Write, perform, until_changed
from .rules import kept_value, mark


class Sysctl(NamedTuple):
    # Such as ipv4/conf.
    group: str
    device: str
    name: str

    @property
    def path(self) -> Path:
        return SYSCTLS / "/".join(self)

    @until_changed
    def get(self) -> str:
        """An interface that is yet to be made will have the default."""
        for path in (self.path, self._replace(device="default").path):
            if path.exists():
                return path.read_text().strip()
        return ""

    def _keeper(self) -> tuple[str, str]:
        """The interface that has the mark, and the mark's subject."""
        family = self.group.partition("/")[0]
        if self.device in ("all", "default"):
            return "lo", f"{family}.{self.device}.{self.name}"
        return self.device, f"{family}.{self.name}"

    def _saved(self) -> str | None:
        return kept_value(*self._keeper(), r"-?\d+")

    def _mark(self, value: str) -> Step:
        device, subject = self._keeper()
        return mark(device, f"{subject}={value}")

    def save(self) -> list[Step]:
        return [] if self._saved() else [self._mark(self.get())]

    def write(self, value: int) -> Step:
        """For an interface that goes away with the guest."""
        return Step(f"{self.name}={value} for {self.group[:4]} on "
                    f"{self.device}",
                    lambda: self.path.exists() and self.get() == str(value),
                    Write(self.path, str(value)), Write(self.path, self.get()))

    def change(self, value: int) -> list[Step]:
        return [*(self.save() if self.get() != str(value) else ()),
                self.write(value)]

    def restore(self, dry_run: bool) -> None:
        if old := self._saved():
            if self.path.exists():
                perform(Write(self.path, old), dry_run)
            perform(self._mark(old).undo, dry_run)
