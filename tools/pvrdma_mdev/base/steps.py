# SPDX-License-Identifier: GPL-2.0
"""Changes to the host that can be looked for, made, shown and undone."""

from __future__ import annotations

import contextlib
import functools
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import (Any, Callable, Hashable, Iterable, Iterator, TypeVar,
                    Union, cast)

from .errors import ENDING, Error, record, warn

TIME_LIMIT = 60
RETRIES = 50
# How ip and tc say that a device, a routing table or IPv6 does not exist.
ABSENT = re.compile(r'Cannot find device "|Device "[^"]*" does not exist|'
                    "FIB table does not exist|(Rule|Address) family not supp")

Function = TypeVar("Function", bound=Callable[..., Any])

# What has been learnt since the last change, if answers may be reused.
_answers: dict[Hashable, Any] | None = None
_UNKNOWN = object()


@functools.cache
def find_program(name: str) -> str | None:
    path = os.environ.get("PATH", os.defpath) + ":/usr/sbin:/sbin"
    return shutil.which(name, path=path)


class Run:
    """A program and its arguments. No shell is involved."""

    def __init__(self, *words: object, stdin: str = "") -> None:
        self.words, self.stdin = words, stdin

    @property
    def argv(self) -> list[str]:
        return [str(word) for word in self.words]

    def __str__(self) -> str:
        return shlex.join(self.argv)

    def __call__(self) -> str:
        program = find_program(self.argv[0])
        if not program:
            raise Error(f"{self.argv[0]} is not installed")
        try:
            done = subprocess.run(
                [program, *self.argv[1:]], input=self.stdin, text=True,
                capture_output=True, errors="replace", timeout=TIME_LIMIT)
        except subprocess.TimeoutExpired:
            raise Error(f"{self}: no answer in {TIME_LIMIT} s") from None
        if done.returncode:
            raise Error(f"{self}: {' '.join(done.stderr.split())}")
        return done.stdout


class Retried(Run):
    """A command that fails until the kernel has finished an earlier one."""

    def __call__(self) -> str:
        for _ in range(RETRIES):
            with contextlib.suppress(Error):
                return super().__call__()
            time.sleep(0.02)
        return super().__call__()


@dataclass(frozen=True)
class Write:
    """A write of one line to a file."""

    path: Path
    text: str

    def __str__(self) -> str:
        return f"echo {shlex.quote(self.text)} >{shlex.quote(str(self.path))}"

    def __call__(self) -> str:
        try:
            self.path.write_text(self.text + "\n")
        except OSError as error:
            hint = " (see the kernel log)" * self.path.is_relative_to("/sys")
            raise Error(f"cannot write {self.text!r} to {self.path}: "
                        f"{error.strerror}{hint}") from None
        return ""


@dataclass(frozen=True)
class Secret:
    """A write whose text is never shown. The command would do the same."""

    path: Path
    text: str = field(repr=False)
    command: Run

    def __str__(self) -> str:
        return str(self.command)

    def __call__(self) -> str:
        try:
            self.path.write_text(self.text + "\n")
        except OSError as error:
            raise Error(f"cannot write to {self.path}: "
                        f"{error.strerror}") from None
        return ""


Action = Union[Run, Write, Secret]


@dataclass(frozen=True)
class Step:
    what: str
    present: Callable[[], bool]
    do: Action
    undo: Action

    def inverse(self) -> "Step":
        return Step(f"the absence of {self.what}", lambda: not self.present(),
                    self.undo, self.do)


def once(steps: Iterable[Step]) -> list[Step]:
    return list({step.what: step for step in steps}.values())


@contextlib.contextmanager
def reused_answers() -> Iterator[None]:
    """Only in this block does until_changed() remember anything."""
    global _answers
    before, _answers = _answers, {}
    try:
        yield
    finally:
        _answers = before
        forget_answers()


def forget_answers() -> None:
    if _answers:
        _answers.clear()


def until_changed(function: Function) -> Function:
    """Remembers results until the next change. Callers do not modify them."""
    @functools.wraps(function)
    def remembering(*arguments: Hashable) -> Any:
        if _answers is None:
            return function(*arguments)
        key = function, arguments
        if (answer := _answers.get(key, _UNKNOWN)) is _UNKNOWN:
            answer = _answers[key] = function(*arguments)
        return answer
    return cast(Function, remembering)


@until_changed
def ask(*argv: object) -> Any:
    """A command's JSON output. Its subject's absence gives an empty list."""
    command = Run(*argv)
    try:
        return json.loads(command().strip() or "[]")
    except ValueError:
        raise Error(f"{command}: its output is not JSON") from None
    except Error as error:
        if not ABSENT.search(str(error)):
            raise
        return []


@until_changed
def query(*argv: object) -> list[dict[str, Any]]:
    """The objects that ip or tc lists."""
    if not find_program(str(argv[0])):
        raise Error(f"{argv[0]} is not installed; it is in iproute2")
    return [entry for entry in ask(argv[0], "-json", *argv[1:]) if entry]


@until_changed
def listed(fields: tuple[str, ...], *argv: object) -> set[tuple[Any, ...]]:
    """Those fields of each object, so that a search takes no time."""
    return {tuple(map(entry.get, fields)) for entry in query(*argv)}


def perform(action: Action, dry_run: bool) -> None:
    if dry_run:
        print(action)
    else:
        forget_answers()
        action()
        record(str(action))


@contextlib.contextmanager
def _uninterrupted() -> Iterator[None]:
    """Ctrl-C waits for the block's end, also in the programs that it runs."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, ENDING)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


@contextlib.contextmanager
def applied(steps: Iterable[Step], dry_run: bool) -> Iterator[None]:
    """Makes the missing changes, and undoes them if one or the block fails."""
    made: list[Step] = []
    try:
        for step in [step for step in steps if not step.present()]:
            with _uninterrupted():
                perform(step.do, dry_run)
                made.append(step)
        yield
    except BaseException:
        with _uninterrupted():
            for step in reversed([] if dry_run else made):
                try:
                    perform(step.undo, False)
                except Error as error:
                    warn(f"could not undo: {error}")
        raise


def apply(steps: Iterable[Step], dry_run: bool = False) -> None:
    """Makes the changes that are missing: all of them, or none."""
    with applied(steps, dry_run):
        pass


def revert(steps: Iterable[Step], dry_run: bool = False) -> None:
    """Undoes the changes that are present, last first."""
    for step in reversed([step for step in steps if step.present()]):
        perform(step.undo, dry_run)
