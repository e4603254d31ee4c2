# SPDX-License-Identifier: GPL-2.0
"""usage: python3 -m bench [SECTION...]"""

import contextlib
import json
import os
import sys

from harness import RESULTS, ktap

from . import local, moves, programs, report, sections, shares, stalls
from .contenders import Contenders

ROUNDS = int(os.environ.get("BENCH_ROUNDS") or 5)
# QEMU's device goes first: it shows its guest the host's QP numbers, and those
# that scale leaves are past the end of the guest library's table.
ALL = (sections.verbs, sections.sweep, local.local, programs.ucx,
       programs.mpi, programs.local_nvme, programs.nfs, programs.free_cpu,
       sections.costs, sections.registration, sections.nvme, sections.tracing,
       sections.storm, sections.scale, sections.footprint, stalls.stalls,
       stalls.pinning, shares.shares, moves.states, moves.migration,
       moves.resume)


def shown(samples: sections.Rows) -> sections.Rows:
    """Prints each sample as it comes, since a round can take minutes."""
    for row, unit, name, value in samples:
        print(f"  {row}, {name}: {report.number(value)} {unit}", flush=True)
        yield row, unit, name, value


def one_round(section, contenders):
    try:
        return list(shown(section(contenders)))
    except (AssertionError, OSError):
        with contextlib.suppress(AssertionError):
            contenders.close()
        if not ktap.emulator_faults or "PVRDMA_EMULATED" not in os.environ:
            raise
    print(f"{ktap.emulator_faults.pop()} met the emulator's fault; "
          "running the round once more")
    return list(shown(section(contenders)))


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
    known = {section.__name__: section for section in ALL}
    wanted = set(sys.argv[1:] or known)
    for name in wanted - set(known):
        sys.exit(f"no section {name}; they are {', '.join(known)}")
    # The released costs includes the time of a registration.
    wanted |= {"registration"} if "costs" in wanted else set()
    chosen = [section for name, section in known.items() if name in wanted]
    try:
        rows = measure(chosen)
    except ktap.Skip as reason:
        sys.exit(f"cannot run: {reason}")
    finally:
        ktap.release()
    report.print_all(rows, report.ratios(rows))
    if sections.sweep in chosen:
        (RESULTS / "bench.svg").write_text(report.plot(rows))
    if chart := report.chart(rows):
        (RESULTS / "bench-tcp.svg").write_text(chart)


main()
