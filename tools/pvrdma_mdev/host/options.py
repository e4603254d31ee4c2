# SPDX-License-Identifier: GPL-2.0
"""The choices of pvrdmactl create that the module knows nothing of.

Each device has a JSON file, named by its UUID. One without has the defaults.
"""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from ..base.errors import Error
from ..base.steps import Run, Step, Write, until_changed
from ..base.values import parse_interface, parse_slot, parse_vlan
from .mdev import Mdev

LASTING, TRANSIENT = Path("/etc/pvrdmactl"), Path("/run/pvrdmactl")
FORMAT = 1
FIRST_SLOT = 0x10
# What reading a damaged file of JSON can raise.
DAMAGE = (Error, OSError, ValueError, TypeError, KeyError, AttributeError,
          RecursionError)


@dataclass(frozen=True)
class Options:
    network: bool = True
    # The guest's tap, if it is not the one that pvrdmactl makes.
    tap: str | None = None
    vlan: int | None = None
    slot: int = FIRST_SLOT

    def check(self) -> "Options":
        """A stored file may have been edited by hand."""
        if not isinstance(self.network, bool):
            raise Error("network is neither true nor false")
        if self.tap is not None:
            parse_interface(self.tap)
        if self.vlan is not None:
            parse_vlan(json.dumps(self.vlan))
        parse_slot(hex(self.slot))
        return self


def _file(folder: Path, mdev: Mdev) -> Path:
    return folder / f"{mdev.uuid}.json"


def are_stored(mdev: Mdev) -> bool:
    return _file(LASTING, mdev).exists() or _file(TRANSIENT, mdev).exists()


@until_changed
def load(mdev: Mdev) -> Options:
    for path in (_file(LASTING, mdev), _file(TRANSIENT, mdev)):
        try:
            stored = json.loads(path.read_bytes())
            if stored.pop("format") != FORMAT:
                raise ValueError("its format is of a later release")
            return Options(**stored).check()
        except FileNotFoundError:
            continue
        except DAMAGE as error:
            raise Error(f"cannot use {path} ({error}); delete it and run "
                        "pvrdmactl create again") from None
    return Options()


def load_of_other(mdev: Mdev) -> Options:
    """A command goes on without the damaged file of another device."""
    try:
        return load(mdev)
    except Error:
        return Options()


def _text(path: Path) -> str:
    return path.read_text(errors="replace").strip()


def _folder_step(folder: Path) -> Step:
    return Step(str(folder), folder.exists, Run("mkdir", folder),
                Run("rmdir", "--ignore-fail-on-non-empty", folder))


def _file_step(path: Path, text: str) -> Step:
    old = _text(path) if path.exists() else None
    return Step(str(path), lambda: old == text, Write(path, text),
                Run("rm", path) if old is None else Write(path, old))


def _removal(folder: Path, mdev: Mdev) -> list[Step]:
    path = _file(folder, mdev)
    steps = [_folder_step(folder).inverse()]
    if path.exists():
        return [Step(str(path), lambda: False, Run("rm", path),
                     Write(path, _text(path))), *steps]
    return steps if folder.exists() and not any(folder.iterdir()) else []


def plan(mdev: Mdev, options: Options, lasting: bool) -> list[Step]:
    folder, other = (LASTING, TRANSIENT) if lasting else (TRANSIENT, LASTING)
    text = json.dumps({"format": FORMAT} | asdict(options))
    return [_folder_step(folder), _file_step(_file(folder, mdev), text),
            *_removal(other, mdev)]


def removal(mdev: Mdev) -> list[Step]:
    return _removal(LASTING, mdev) + _removal(TRANSIENT, mdev)
