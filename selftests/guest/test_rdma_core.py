#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""rdma-core's own suite in a guest, against the list of known failures."""

import json

from harness import SELFTESTS, ktap
from harness.guest import guest
from harness.ktap import Skip, equal, note

SUITE = "/usr/share/doc/rdma-core"
LEAST_PASSES = 41


def known_failures():
    lines = (SELFTESTS / "guest/rdma_core_failures.txt").read_text(
        ).splitlines()
    return {line.strip() for line in lines if line.startswith(" ")}


def suite():
    machine = guest("auto")
    if not machine.succeeds(f"test -d {SUITE}/tests"):
        raise Skip("the guest lacks python3-pyverbs")
    output = machine.run(
        f"cd {SUITE}; PYTHONPATH=tests python3 -P "
        f"{SELFTESTS}/harness/rdma_core.py "
        f"--dev {machine.device} --gid {machine.gid_index()}", 1100)
    results = {}
    for line in output.splitlines():
        if line.startswith("["):
            outcome, name, detail = json.loads(line)
            results.setdefault(outcome, {})[name] = detail
    note({outcome: len(names) for outcome, names in results.items()})
    failed = results.get("fail", {})
    for name in failed.keys() - known_failures():
        note(f"{name}: {failed[name]}")
    equal(results.get("hang"), None, "what hung")
    equal(sorted(failed.keys() ^ known_failures()), [],
          "the difference from the list")
    assert len(results["pass"]) >= LEAST_PASSES


ktap.add_case("suite_matches_the_list", suite, seconds=1200)
ktap.main()
