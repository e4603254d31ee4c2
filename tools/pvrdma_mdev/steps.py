# SPDX-License-Identifier: GPL-2.0
"""Changes to the host that can be looked for, made, shown and undone."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Callable, Iterable, Union

from . import Error

TIME_LIMIT = 60


def find_program(name: str) -> str | None:
    path = os.environ.get("PATH", os.defpath) + ":/usr/sbin:/sbin"
    return shutil.which(name, path=path)


class Run:
    """A program and its arguments. No shell is involved."""

    def __init__(self, *argv: object) -> None:
        self.argv = [str(word) for word in argv]

    def __str__(self) -> str:
        return shlex.join(self.argv)

    def __call__(self) -> str:
        program = find_program(self.argv[0])
        if not program:
            raise Error(f"{self.argv[0]} is not installed")
        try:
            done = subprocess.run(
                [program, *self.argv[1:]], stdin=subprocess.DEVNULL,
                capture_output=True, text=True, timeout=TIME_LIMIT)
        except subprocess.TimeoutExpired:
            raise Error(f"{self}: no answer in {TIME_LIMIT} s") from None
        if done.returncode:
            raise Error(f"{self}: {' '.join(done.stderr.split())}")
        return done.stdout


@dataclass(frozen=True)
class Write:
    """A write to a sysfs file."""

    path: Path
    text: str

    def __str__(self) -> str:
        return f"echo {shlex.quote(self.text)} >{shlex.quote(str(self.path))}"

    def __call__(self) -> str:
        try:
            self.path.write_text(self.text + "\n")
        except OSError as error:
            raise Error(f"cannot write {self.text!r} to {self.path}: "
                        f"{error.strerror} (see the kernel log)") from None
        return ""


Action = Union[Run, Write]


@dataclass(frozen=True)
class Step:
    what: str
    present: Callable[[], bool]
    do: Action
    undo: Action


def query(*argv: object) -> list[dict[str, Any]]:
    """The JSON output of ip or tc, or nothing if the subject is absent."""
    if not find_program(str(argv[0])):
        raise Error(f"{argv[0]} is not installed; it is in iproute2")
    try:
        output = Run(argv[0], "-json", *argv[1:])()
    except Error:
        return []
    return [entry for entry in json.loads(output or "[]") if entry]


def perform(action: Action, dry_run: bool) -> None:
    if dry_run:
        print(action)
    else:
        action()


def apply(steps: Iterable[Step], dry_run: bool = False) -> None:
    """Makes the changes that are missing: all of them, or none."""
    made: list[Step] = []
    try:
        for step in steps:
            if not step.present():
                perform(step.do, dry_run)
                made.append(step)
    except BaseException:
        for step in reversed([] if dry_run else made):
            try:
                step.undo()
            except Error as error:
                print(f"pvrdmactl: could not undo: {error}", file=sys.stderr)
        raise


def revert(steps: Iterable[Step], dry_run: bool = False) -> None:
    """Undoes the changes that are present, last first."""
    for step in reversed(list(steps)):
        if step.present():
            perform(step.undo, dry_run)
