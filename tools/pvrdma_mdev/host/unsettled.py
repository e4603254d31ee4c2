# SPDX-License-Identifier: GPL-2.0
"""The addresses whose network rules a command is in the middle of changing.

The rules of an address are found through the device that has the grant. While
a command changes a device's addresses, it keeps both the old and the new ones
in a file. If the command is killed, the next one thus still finds their rules.
"""

from __future__ import annotations

import contextlib
from pathlib import Path

from ..base.errors import Error
from ..base.links import Address
from ..base.steps import Run, Step, Write, perform
from ..base.values import parse_addresses
from .mdev import Mdev

FOLDER = Path("/run")


def _file(mdev: Mdev) -> Path:
    return FOLDER / f"pvrdmactl-{mdev.uuid}.unsettled"


def addresses(mdev: Mdev) -> list[Address]:
    with contextlib.suppress(FileNotFoundError, ValueError, Error):
        return parse_addresses([_file(mdev).read_text()])
    return []


def plan(mdev: Mdev, old: list[Address], new: list[Address]) -> list[Step]:
    """The step that must come before any other of the change."""
    path, before = _file(mdev), addresses(mdev)
    if not old or set(old) == set(new):
        return []
    text = " ".join(map(str, dict.fromkeys(before + old + new)))
    return [Step(str(path), lambda: False, Write(path, text),
                 Write(path, " ".join(map(str, before))) if before else
                 Run("rm", "-f", path))]


def settle(mdev: Mdev, dry_run: bool, planned: bool = False) -> None:
    """A dry run has not made the file that it planned."""
    if planned or _file(mdev).exists():
        perform(Run("rm", _file(mdev)), dry_run)
