# SPDX-License-Identifier: GPL-2.0
"""A tracefs instance of our own, and the events that come out of it."""

from __future__ import annotations

import contextlib
import os
import re
import select
import signal
import time
from pathlib import Path
from typing import Generator, Iterable, Iterator, NamedTuple

from ..base.errors import ENDING, Error
from .devices import select_started
from .mdev import DEBUGFS, need_debugfs, need_root

TRACEFS = (Path("/sys/kernel/tracing"), DEBUGFS / "tracing")
# These concern a second device too.
TWO_SIDED = ("direct_copy",)
LINE = re.compile(r" (\d+)\.(\d{6}): pvrdma_(\w+): (dev=.*)")


class Event(NamedTuple):
    microseconds: int
    name: str
    fields: dict[str, str]


def parse(lines: Iterable[str]) -> Iterator[Event]:
    for line in lines:
        if found := LINE.search(line):
            yield Event(int(found[1] + found[2]), found[3],
                        dict(word.partition("=")[::2]
                             for word in found[4].split()))


class Instance:
    def __init__(self, path: Path) -> None:
        self.path = path

    def set(self, name: str, value: object) -> None:
        (self.path / name).write_text(str(value))

    def lost(self) -> int:
        """How many events found no room in the buffer."""
        return sum(int(count)
                   for stats in self.path.glob("per_cpu/*/stats")
                   for count in re.findall(
                       r"^(?:overrun|dropped events): (\d+)",
                       stats.read_text(), re.M))

    def record(self, seconds: float) -> Generator[Event, None, None]:
        """Reads only afterwards, so as not to disturb. Ctrl-C ends early."""
        with contextlib.suppress(KeyboardInterrupt):
            time.sleep(seconds)
        self.set("tracing_on", 0)
        with open(self.path / "trace", errors="replace") as lines:
            yield from parse(lines)

    def follow(self, seconds: float | None) -> Generator[Event, None, None]:
        deadline = time.monotonic() + (seconds or float("inf"))
        pipe = os.open(self.path / "trace_pipe", os.O_RDONLY | os.O_NONBLOCK)
        partial = ""
        try:
            while (left := deadline - time.monotonic()) > 0:
                try:
                    text = os.read(pipe, 65536).decode(errors="replace")
                except BlockingIOError:
                    select.select([pipe], [], [], min(left, 0.5))
                    continue
                *lines, partial = (partial + text).split("\n")
                yield from parse(lines)
        finally:
            os.close(pipe)


@contextlib.contextmanager
def trace(names: list[str], events: Iterable[str],
          kilobytes: int) -> Iterator[Instance]:
    """Traces the named devices, or all present and future ones."""
    need_debugfs()
    need_root("trace")
    ids = [mdev.id() for mdev in select_started(names) if names]
    root = next((path for path in TRACEFS if (path / "instances").is_dir()),
                None)
    if not root:
        raise Error("tracefs is not mounted; run: "
                    f"mount -t tracefs none {TRACEFS[0]}")

    instance = Instance(root / "instances" / f"pvrdmactl-{os.getpid()}")
    try:
        instance.path.mkdir()
        instance.set("tracing_on", 0)
        instance.set("trace_clock", "mono")
        instance.set("buffer_size_kb", kilobytes)
        instance.set("buffer_percent", 0)
        for event in events:
            folder = f"events/pvrdma_mdev/pvrdma_{event}"
            fields = ("dev", "peer_dev") if event in TWO_SIDED else ("dev",)
            if ids:
                instance.set(f"{folder}/filter", " || ".join(
                    f"{field} == {one}" for field in fields for one in ids))
            instance.set(f"{folder}/enable", 1)
        instance.set("tracing_on", 1)
        yield instance
    finally:
        # A second Ctrl-C must not leave the instance behind.
        signal.pthread_sigmask(signal.SIG_BLOCK, ENDING)
        with contextlib.suppress(FileNotFoundError):
            instance.path.rmdir()
        signal.pthread_sigmask(signal.SIG_UNBLOCK, ENDING)
