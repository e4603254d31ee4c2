#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""Shows that strict_rxe's rules catch the faults that they are there for.

Each fault is put into a copy of the module. A case must then fail, with a
breach of that rule. test_nics.py covers the rules that a wrong quirk breaks.

usage: old_faults.py [RULE...]
"""

import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

TOP = Path(__file__).resolve().parents[2]
MODULE = "drivers/vfio/pvrdma_mdev"
VIOLATIONS = "/sys/kernel/debug/strict_rxe/violations"


class Fault(NamedTuple):
    case: str
    file: str
    right: str
    wrong: str


FAULTS = {
    "stale_sge": Fault(
        "nics:irdma_an_empty_request", "backend/verbs/post.c",
        "if (!work->nr_sges)", "if (false)"),
    "atomic_sges": Fault(
        "nics:qedr_an_atomic_in_two", "datapath/wqe.c",
        "if (op->flags & PVRDMA_OPCODE_ATOMIC)\n\t\treturn 1;", ""),
    "atomic": Fault(
        "nics:mlx5_every_verb", "datapath/wqe.c",
        "if (!dp->caps.atomic_ops)", "if (false)"),
    "solicited": Fault(
        "nics:ionic_every_verb", "datapath/wqe.c",
        "SOLICITED) && (op->flags & PVRDMA_OPCODE_MESSAGE)", "SOLICITED)"),
    "queue_size": Fault(
        "nics:mlx5_the_largest_queues", "backend/verbs/queues.c",
        "max_send_wr = hq->send_depth", "max_send_wr = hq->send_depth + 1"),
    "queue_overflow": Fault(
        "nics:mlx5_a_queue_too_deep", "backend/verbs/queues.c",
        "\tvq->qp = qp;",
        "\tvq->qp = qp;\n\thq->send_depth = init->cap.max_send_wr;"),
    "mr_page_size": Fault(
        "nics:irdma_every_verb", "backend/verbs/mr.c",
        "NULL, page_size)", "NULL, 2 * page_size)"),
    "mr_offset": Fault(
        "nics:hns_larger_pages", "backend/verbs/layout.c",
        "odd |= sg_dma_address(sg) ^ address;\n"
        "\t\tif (sg_dma_address(sg) != next)", "if (!next)"),
    "mr_length": Fault(
        "nics:mlx5_every_verb", "backend/verbs/mr.c",
        "hmr->mr->iova = hmr->start;",
        "hmr->mr->iova = hmr->start;\n\thmr->mr->length++;"),
    "page_freed": Fault(
        "nic_faults:a_failed_deregistration", "mem/pin.c",
        "READ_ONCE(mem->abandoned)", "false"),
}


def run_with(fault: Fault, tree: Path) -> str:
    """The lab's output. The tree is as before afterwards."""
    path = tree / MODULE / fault.file
    source = path.read_text()
    if source.count(fault.right) != 1:
        return f"{fault.file} does not have {fault.right!r} exactly once"
    path.write_text(source.replace(fault.right, fault.wrong))
    output = subprocess.run(
        ["env", "HOST_KERNEL=uml-check", f"LAB_RESULTS={tree}/results",
         tree / "selftests/lab/run", "-t", "300",
         f"./run_programs.sh {fault.case}; cat {VIOLATIONS}"], text=True,
        stdin=subprocess.DEVNULL, stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT).stdout
    path.write_text(source)
    return output


def main(rules: list[str]) -> int:
    if unknown := set(rules) - set(FAULTS):
        sys.exit(f"there is no fault for {', '.join(sorted(unknown))}")
    failed = 0
    print(f"1..{len(rules)}", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        tree = shutil.copytree(TOP, Path(folder, "tree"), ignore=(
            shutil.ignore_patterns(".git", "results", "dist")))
        for number, rule in enumerate(rules, 1):
            output = run_with(FAULTS[rule], tree)
            caught = "# not ok 1 " in output and re.search(
                rf"^{rule} [1-9]", output, re.M)
            if not caught:
                failed += 1
                print(re.sub("^", "# ", output, flags=re.M))
            print(f"# {'ok' if caught else 'not ok'} {number} {rule}_catches_"
                  "its_fault", flush=True)
    print(f"{len(rules) - failed} passed, {failed} failed")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or list(FAULTS)))
