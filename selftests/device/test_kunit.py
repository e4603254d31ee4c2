#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""The module's KUnit suites, which ran as it was loaded."""

import re
from pathlib import Path

from harness import ktap
from harness.ktap import Skip, equal, note

KUNIT = Path("/sys/kernel/debug/kunit")
SUITES = ("layout", "limits", "policy", "region", "ring", "state")


def suite(name):
    if not KUNIT.exists():
        raise Skip("needs a kernel with KUnit: make test-fast")
    equal(sorted(path.name for path in KUNIT.glob("pvrdma_*")),
          [f"pvrdma_{one}" for one in SUITES], "the suites")
    text = (KUNIT / f"pvrdma_{name}/results").read_text()
    assert "not ok" not in text and "SKIP" not in text, text
    assert re.search(f"^ok 1 pvrdma_{name}$", text, re.M), text
    note(f"{len(re.findall('^ +ok ', text, re.M))} passed")


for one in SUITES:
    ktap.add_case(one, suite, one)
ktap.main()
