# SPDX-License-Identifier: GPL-2.0
"""Runs a program's cases, prints KTAP, and fails a case on a kernel warning.

A case is a function under @case. A fixture is a generator under @fixture: it
is set up on first use and kept for the cases that follow, until one of them
fails or asks for another fixture of the same kind.
"""

import contextlib
import difflib
import functools
import os
import signal
import sys
import time
import traceback

from pvrdma_mdev.emulator import expect
from pvrdma_mdev.emulator.expect import Skip
from pvrdma_mdev.host import kmsg
from pvrdma_mdev.host.kmsg import WARNING

EXIT_SKIP = 4
# A debug kernel on an emulated CPU makes everything this much slower.
SLOW = 4 if (os.path.exists("/sys/kernel/debug/kmemleak")
             and "PVRDMA_UML" not in os.environ) else 1

_cases = []
_fixtures = []
logs = []
# Guests that ended with the signature of a known fault of the emulated CPU.
emulator_faults = []


class Log(kmsg.Log):
    # A pattern for messages that a test causes on purpose.
    expected = None

    def check(self):
        text = self.read()
        if self.expected:
            text = self.expected.sub("", text)
        found = WARNING.search(text)
        assert not found, text[max(0, found.start() - 300):][:6000]


def note(text):
    for line in str(text).splitlines():
        print("#", line, flush=True)


def equal(actual, expected, what="value"):
    if actual != expected and isinstance(expected, str) and "\n" in expected:
        raise AssertionError(f"{what} differs:\n" + "\n".join(
            difflib.unified_diff(expected.split("\n"), str(actual).split("\n"),
                                 "expected", "actual", lineterm="", n=0)))
    expect.equal(actual, expected, what)


def wait_for(condition, what, seconds=20):
    return expect.wait_for(condition, what, seconds * SLOW)


@contextlib.contextmanager
def raises(errno):
    try:
        yield
    except OSError as error:
        equal(error.errno, errno, "errno")
    else:
        raise AssertionError(f"succeeded, but should fail with errno {errno}")


def add_case(name, function, *arguments, seconds=300):
    _cases.append((name, functools.partial(function, *arguments), seconds))


def case(function):
    add_case(function.__name__, function)
    return function


def release(keep=0):
    """Tears fixtures down, newest first."""
    with contextlib.ExitStack() as stack:
        for _, _, _, context in _fixtures[keep:]:
            stack.push(context)
        del _fixtures[keep:]


def fixture(generator):
    @functools.wraps(generator)
    def get(*arguments):
        for index, (kind, known, value, _) in enumerate(_fixtures):
            if kind is generator:
                if known == arguments:
                    return value
                release(index)
                break
        context = contextlib.contextmanager(generator)(*arguments)
        value = context.__enter__()
        _fixtures.append((generator, arguments, value, context))
        return value
    return get


def _interrupt(number, frame):
    if number == signal.SIGALRM:
        raise TimeoutError("the case ran past its time limit")
    raise SystemExit(1)


def _attempt(function, seconds):
    """Returns the start of the result line and its directive."""
    signal.alarm(seconds * SLOW)
    try:
        function()
        for log in logs:
            log.check()
    except Skip as reason:
        return "ok", f" # SKIP {reason}"
    except Exception as error:
        note(traceback.format_exc())
        # After a long message, its start is what says most.
        if len(lines := str(error).splitlines()) > 10:
            note("\n".join(["which began:", *lines[:4]]))
        return "not ok", ""
    finally:
        signal.alarm(0)
    return "ok", ""


def _run(function, seconds, last, again=True):
    emulator_faults.clear()
    result = _attempt(function, seconds)
    if (result[0] != "ok" or last) and _attempt(release, 120)[0] != "ok":
        result = "not ok", ""
    if (result[0] != "ok" and emulator_faults and again
            and "PVRDMA_EMULATED" in os.environ):
        note(f"{emulator_faults[0]} met the emulator's fault; "
             "running the case once more")
        result = _run(function, seconds, last, again=False)
        return ("ok", " # RETRIED") if result == ("ok", "") else result
    return result


def main():
    chosen = [entry for entry in _cases
              if any(word in entry[0] for word in sys.argv[1:] or [""])]
    if not chosen:
        sys.exit(f"no case has {' or '.join(sys.argv[1:])} in its name")
    signal.signal(signal.SIGALRM, _interrupt)
    signal.signal(signal.SIGTERM, _interrupt)
    # Without root, every case is skipped before it can cause a warning.
    if not os.geteuid():
        logs.append(Log())

    print(f"KTAP version 1\n1..{len(chosen)}", flush=True)
    results = []
    try:
        for number, (name, function, seconds) in enumerate(chosen, 1):
            start = time.monotonic()
            result, directive = _run(function, seconds, number == len(chosen))
            directive = directive or f" # {time.monotonic() - start:.1f} s"
            print(f"{result} {number} {name}{directive}", flush=True)
            results.append(result + directive)
    finally:
        release()
    if any(result.startswith("not ok") for result in results):
        sys.exit(1)
    sys.exit(EXIT_SKIP if all("SKIP" in result for result in results) else 0)
