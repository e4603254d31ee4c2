# SPDX-License-Identifier: GPL-2.0
"""pvrdmactl selftest: runs the checks on a temporary mdev, within limits."""

from __future__ import annotations

import contextlib
import signal
import time
import traceback
from pathlib import Path
from typing import Callable, Iterator, Optional

from ..base import links
from ..base.errors import ENDING, Error
from ..base.links import Address
from ..emulator.expect import Skip
from ..host.mdev import Parent, find_parent, need_module, need_root, parents
from .bench import Bench
from .checks import large, verbs
from .checks.life import destroy, reset, teardown
from .host import KernelLog, describe, driver_of
from .mdev import choose_address, temporary_mdev
from .report import FAIL, PASS, SKIP, Report

Check = Callable[[Bench], Optional[str]]

CHECKS: tuple[Check, ...] = (*verbs.CHECKS, destroy, reset,
                             *large.CHECKS, teardown)
# For one check, for one of a large MR, and for all before the teardown.
CHECK_SECONDS, LARGE_SECONDS, TOTAL_SECONDS = 5, 25, 55


class Late(Exception):
    """Not an OSError, which a check could take for the device's refusal."""


@contextlib.contextmanager
def _signals(how: int) -> Iterator[None]:
    old = signal.pthread_sigmask(signal.SIG_BLOCK, [])
    try:
        signal.pthread_sigmask(how, ENDING)
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, old)


@contextlib.contextmanager
def _time_limit(seconds: float) -> Iterator[None]:
    def expire(number: int, frame: object) -> None:
        raise Late(f"no answer in {seconds:.0f} s")

    signal.signal(signal.SIGALRM, expire)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def _explain(error: Exception) -> str:
    """The error, the command that met it, and the line of the check."""
    text, place = str(error) or type(error).__name__, ""
    for frame, line in traceback.walk_tb(error.__traceback__):
        name = Path(frame.f_code.co_filename).name
        if "/checks/" in frame.f_code.co_filename and not place:
            place = f" ({name}:{line})"
        if frame.f_code.co_name == "command":
            text = f"{frame.f_locals['code'].name}: {text}"
    return text + place


def _attempt(bench: Bench, check: Check, seconds: float) -> tuple[str, str]:
    try:
        try:
            with _signals(signal.SIG_UNBLOCK), _time_limit(seconds):
                bench.restart()
                return PASS, check(bench) or ""
        finally:
            if bench.mdev.is_open():
                bench.device.reset()
    except Skip as reason:
        return SKIP, str(reason)
    except Exception as error:
        return FAIL, _explain(error)


def _run_checks(bench: Bench, report: Report, log: KernelLog) -> None:
    def limits(bench: Bench) -> None:
        report.limits(bench.caps._asdict() | {
            "path_mtu": 128 << bench.port.active_mtu})

    deadline = time.monotonic() + TOTAL_SECONDS
    result, detail = _attempt(bench, limits, CHECK_SECONDS)
    report.result("probe", result, detail)
    for check in CHECKS if result == PASS else ():
        start = time.monotonic()
        seconds = (LARGE_SECONDS if check in large.CHECKS
                   else CHECK_SECONDS)
        left = seconds if check is teardown else deadline - start
        result, detail = (_attempt(bench, check, min(seconds, left))
                          if left >= 1 else (FAIL, "no time was left for it"))
        report.result(check.__name__, result, detail, time.monotonic() - start)
        log.collect()


def _judge_log(log: KernelLog, report: Report) -> None:
    log.collect()
    if not log.log:
        report.result("kernel_log", SKIP, "cannot read /dev/kmsg")
    else:
        report.result("kernel_log", FAIL if log.warning else PASS,
                      log.warning or "")


def _find(name: str | None) -> Parent:
    need_module()
    need_root("make a device")
    if name is None and len(parents()) > 1:
        raise Error("name one of " + ", ".join(one.name for one in parents()))
    parent = find_parent(name)
    if not parent.is_active():
        raise Error(f"the port of {parent.name} is down; check the link of "
                    f"{parent.netdev()}")
    return parent


def selftest(name: str | None, wish: Address | None, settings: dict[str, str],
             as_json: bool) -> int:
    parent = _find(name)
    address = choose_address(parent, wish)
    facts = describe(parent) | {
        "address": "link-local " * links.is_link_local(address) +
        f"IPv{address.version}, in loopback",
        "settings": " ".join(map("=".join, settings.items())) or "default"}
    report, log, whole = Report(as_json), KernelLog(parent), False

    # A signal ends a check, and waits while anything is set up or removed.
    with _signals(signal.SIG_BLOCK), contextlib.ExitStack() as stack:
        mdev = stack.enter_context(temporary_mdev(parent, address, settings))
        report.host(facts)
        try:
            try:
                bench = Bench(mdev, address, driver_of(parent))
            except OSError as error:
                report.result("open", FAIL, _explain(error))
            else:
                stack.enter_context(bench.device)
                _run_checks(bench, report, log)
            stack.close()
            _judge_log(log, report)
            whole = True
        finally:
            stack.close()
            report.finish(log.earlier, log.collect(), whole)
    return 1 if report.count(FAIL) else 0
