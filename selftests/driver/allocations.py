# SPDX-License-Identifier: GPL-2.0
"""Making a thread's allocations in the kernel fail."""

import contextlib
import itertools
import os
import re
from pathlib import Path

from harness import ktap
from harness.ktap import Skip, fixture

from .fixtures import addresses

DEBUGFS = Path("/sys/kernel/debug")
PRINTK = Path("/proc/sys/kernel/printk")
# vmalloc reports an injected failure with a stack trace, which is no fault.
INJECTED = re.compile(r"vmalloc error: .*\n(?:.*\n){0,6}?.*Call Trace:")
KNOBS = {"failslab/ignore-gfp-wait": "N", "failslab/verbose": "0",
         "fail_page_alloc/ignore-gfp-wait": "N",
         "fail_page_alloc/min-order": "0", "fail_page_alloc/verbose": "0"}


@fixture
def countdown():
    """This thread's file that makes its Nth allocation fail."""
    addresses()
    if not (DEBUGFS / "failslab").exists():
        raise Skip("needs a kernel with fault injection: make test-fast")
    # The log is checked here, and so is kept from the console.
    wanted = {DEBUGFS / name: KNOBS[name] for name in KNOBS} | {PRINTK: "4"}
    old = {path: path.read_text() for path in wanted}
    for path, value in wanted.items():
        path.write_text(value)
    ktap.logs[0].expected = INJECTED
    fd = os.open("/proc/thread-self/fail-nth", os.O_RDWR)
    yield fd
    os.close(fd)
    for path, value in old.items():
        path.write_text(value)


@contextlib.contextmanager
def failing(nth, outcome):
    fd = countdown()
    os.pwrite(fd, b"%d" % nth, 0)
    try:
        yield
    finally:
        outcome["injected"] = nth and os.pread(fd, 16, 0) == b"0\n"
        os.pwrite(fd, b"0", 0)


@contextlib.contextmanager
def failing_in(name, nth, outcome):
    """Likewise in the other threads whose names match a pattern."""
    files = [task / "fail-nth" for task in Path("/proc").glob("[0-9]*/task/*")
             if re.match(name, comm(task))]
    assert files, f"no thread is called {name}"
    for file in files:
        file.write_text(str(nth))
    try:
        yield
    finally:
        outcome["injected"] = False
        for file in filter(Path.exists, files):
            outcome["injected"] |= file.read_text() == "0\n"
            file.write_text("0")


def comm(task):
    with contextlib.suppress(OSError):
        return (task / "comm").read_text()
    return ""


def each_fault(attempt, sweeps=5):
    """attempt(nth, outcome) returns whether it failed.

    The checkers allocate too, and not always as often. A sweep can therefore
    step over a path's only allocation, and another then follows.
    """
    failures = 0
    for nth in itertools.count(1):
        outcome = {}
        failed = attempt(nth, outcome)
        failures += failed
        if not outcome["injected"]:
            break
    if not failures and sweeps > 1:
        return each_fault(attempt, sweeps - 1)
    assert not failed and failures, f"{failures} failures in {nth} attempts"
    ktap.note(f"{nth - 1} allocations, {failures} failures")
