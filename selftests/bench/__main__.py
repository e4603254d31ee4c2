# SPDX-License-Identifier: GPL-2.0
"""usage: python3 -m bench [SECTION...]"""

import contextlib
import json
import os
import sys

from harness import RESULTS, ktap

from . import report, sections
from .contenders import Contenders

ROUNDS = int(os.environ.get("BENCH_ROUNDS") or 5)


def one_round(section, contenders):
    try:
        return list(section(contenders))
    except (AssertionError, OSError):
        with contextlib.suppress(AssertionError):
            contenders.close()
        if not ktap.emulator_faults or "PVRDMA_EMULATED" not in os.environ:
            raise
    print(f"{ktap.emulator_faults.pop()} met the emulator's fault; "
          "running the round once more")
    return list(section(contenders))


def measure(chosen):
    rows = {}
    with Contenders() as contenders:
        for section in chosen:
            for number in range(1, ROUNDS + 1):
                print(f"{section.__name__}: round {number} of {ROUNDS}",
                      flush=True)
                for row, unit, name, value in one_round(section, contenders):
                    entry = rows.setdefault(row, {"unit": unit, "results": {}})
                    old = entry["results"].get(name, {"samples": []})
                    entry["results"][name] = report.summarize(
                        old["samples"] + [value])
            # A long run that fails later keeps what it has.
            (RESULTS / "bench.json").write_text(json.dumps(
                {"rows": rows, "targets": report.ratios(rows)}, indent=1))
    return rows


def main():
    known = {section.__name__: section for section in sections.ALL}
    for name in set(sys.argv[1:]) - set(known):
        sys.exit(f"no section {name}; they are {', '.join(known)}")
    chosen = [section for name, section in known.items()
              if name in (sys.argv[1:] or known)]
    try:
        rows = measure(chosen)
    except ktap.Skip as reason:
        sys.exit(f"cannot run: {reason}")
    finally:
        ktap.release()
    report.print_all(rows, report.ratios(rows))
    if sections.sweep in chosen:
        (RESULTS / "bench.svg").write_text(report.plot(rows))


main()
