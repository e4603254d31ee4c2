# SPDX-License-Identifier: GPL-2.0
"""Checks of what the device does. They work under python3 -O too."""

from __future__ import annotations

import time
from typing import Callable, TypeVar

Found = TypeVar("Found")


class Skip(Exception):
    """A check cannot run here, for the reason given."""


def require(condition: object, failure: str) -> None:
    if not condition:
        raise AssertionError(failure)


def equal(actual: object, expected: object, what: str = "value") -> None:
    if actual != expected:
        raise AssertionError(f"{what} is {actual!r}, not {expected!r}")


def wait_for(condition: Callable[[], Found | None], what: str,
             seconds: float) -> Found:
    """Returns the condition's first true result."""
    deadline, pause = time.monotonic() + seconds, 0.001
    while not (result := condition()):
        require(time.monotonic() < deadline, f"timed out waiting for {what}")
        time.sleep(pause)
        pause = min(pause * 2, 0.25)
    return result
