#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""The tests' own checks fail when what they watch is broken."""

import contextlib
import io
import random
import subprocess
import tempfile
from unittest import mock

from driver.cases import Case
from driver.fixtures import new_device
from driver.objects import Pd, Qp
from harness import SELFTESTS, interface, ktap, memory
from harness.host import host
from harness.ktap import Skip, case, equal


def fails(function, kind=AssertionError):
    try:
        function()
    except kind:
        return
    raise AssertionError("the check passed")


@case
def growth_and_too_few_samples_fail():
    def watch(samples):
        one = memory.Watch()
        one.samples = samples
        return one.check_flat

    watch([50000, 50300] * 10)()
    fails(watch([50000] * 3))
    fails(watch([50000 + 400 * step for step in range(20)]))


@case
def no_kmemleak_is_a_skip():
    with mock.patch.object(memory, "KMEMLEAK", SELFTESTS / "absent"):
        fails(memory.check_no_leaks, Skip)


@case
def a_live_qp_is_listed():
    with new_device() as device:
        qp = Qp(Pd(device))
        assert any(f" lqpn {qp.qpn} " in line
                   for line in host().verbs_objects())
    equal(host().verbs_objects(), [])


def count(status, *lines, notes=False, lab=()):
    if not (SELFTESTS / "lab").exists():
        raise Skip("needs the source tree")
    with tempfile.NamedTemporaryFile("w") as log:
        print(*lines, sep="\n", file=log, flush=True)
        done = subprocess.run(
            [SELFTESTS / "lab/count", str(status), log.name, *lab],
            capture_output=True, text=True)
    return done.returncode, [line for line in done.stdout.splitlines()
                             if line.startswith("#") == notes]


@case
def retries_and_skips_are_no_passes():
    attempts = []

    def flaky():
        attempts.append(ktap.emulator_faults.append("a guest"))
        assert len(attempts) > 1

    with mock.patch.dict("os.environ", PVRDMA_EMULATED="1"), \
            contextlib.redirect_stdout(io.StringIO()):
        equal(ktap._run(flaky, 10, False), ("ok", " # RETRIED"))
    equal(count(0, "# ok 1 a # 1 s", "# ok 2 b # RETRIED", "# ok 3 c # SKIP x",
                "# ok 4 d # SKIP y", "# ok 1 d # 2 s"),
          (0, ["1 skipped", "1 passed only on a retry", "2 passed, 0 failed"]))
    equal(count(1, "# ok 1 a"), (1, ["1 passed, 1 failed"]))
    equal(count(0, "# not ok 1 a"), (1, ["0 passed, 1 failed"]))


@case
def only_listed_skips_are_allowed():
    def status(lab, title, name):
        return count(0, f"# selftests: pvrdma_mdev: {title}",
                     f"# ok 1 {name} # SKIP why",
                     lab=(lab, SELFTESTS / "expected_skips.txt"))[0]

    equal(status("uml", "test_fuzz.py", "fuzz_with_kvm"), 0)
    equal(status("all", "test_fuzz.py", "fuzz_with_kvm"), 1)
    equal(status("uml", "test_fuzz.py", "another"), 1)
    equal(status("uml", "test_other.py", "fuzz_with_kvm"), 1)
    equal(status("uml", "test_fuzz.py as hns", "another"), 0)


@case
def the_count_repeats_why_a_case_failed():
    steps = [f"# # step {number}" for number in range(20)]
    equal(count(1, "# selftests: pvrdma_mdev: one.py", "# # harmless",
                "# ok 1 a", "# # reason", "# not ok 2 b", *steps,
                "# not ok 3 c", notes=True),
          (1, ["# # reason", "# not ok 2 b (one.py)", *steps[-12:],
               "# not ok 3 c (one.py)"]))


@case
def a_lost_name_or_a_smaller_limit_is_found():
    old = {"names": {"sysfs": ["a", "b"]}, "limits": {"x": 2, "y": 2}}
    equal(interface.losses(old, {"names": {"sysfs": ["a", "c"]},
                                 "limits": {"x": 3, "y": 1}}),
          ["sysfs: b", "y is 1, and was 2"])


@case
def shrinking_finds_the_moves_that_matter():
    found = Case.generate(random.Random(1), "trap")
    needed = [found.moves[17], found.moves[300]]
    while shorter := next((one for one in found.shorter()
                           if set(needed) <= set(one.moves)), None):
        found = Case.parse(str(shorter))
    equal((found.moves, found.rewriter), (needed, None))


ktap.main()
