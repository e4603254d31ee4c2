# SPDX-License-Identifier: GPL-2.0
"""Runs each case of rdma-core's suite in a child, with a time limit.

The arguments are the suite's own. Each result is a line of JSON.
"""

import importlib
import json
import os
import random
import signal
import sys
import unittest
from pathlib import Path

# These need another vendor's device, or features that no PVRDMA guest has.
LEFT_OUT = ("mlx5", "efa", "cuda", "odp", "flow", "parent_domain", "shared_pd")
# The guest's driver cannot attach a QP to a group.
MULTICAST = "multicast"
SECONDS = 120


def cases(suite):
    for entry in suite:
        if isinstance(entry, unittest.TestSuite):
            yield from cases(entry)
        else:
            yield entry


def report(outcome, test, detail=""):
    print("\n" + json.dumps([outcome, test.id().removeprefix("tests."),
                             detail]), flush=True)


def run(test):
    signal.alarm(SECONDS)
    # Many cases pick their sizes at random, and the list must hold each time.
    random.seed(test.id())
    result = unittest.TestResult()
    test.run(result)
    if problems := result.failures + result.errors:
        report("fail", test, problems[0][1][-700:])
    else:
        report("skip" if result.skipped else "pass", test)


def main():
    # The package's own __init__ would import every vendor's library.
    package = sys.modules["tests"] = type(sys)("tests")
    package.__path__ = ["tests"]
    importlib.import_module("args_parser").parser.parse_args()
    for path in sorted(Path("tests").glob("test_*.py")):
        if any(word in path.name for word in LEFT_OUT):
            continue
        module = importlib.import_module(f"tests.{path.stem}")
        for test in cases(unittest.defaultTestLoader.loadTestsFromModule(
                module)):
            if "rdmacm" in path.name and MULTICAST in test.id():
                continue
            if not (child := os.fork()):
                try:
                    run(test)
                finally:
                    os._exit(0)
            status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
            if status:
                report("hang" if status == -signal.SIGALRM else "fail", test,
                       f"status {status}")


if __name__ == "__main__":
    main()
