# SPDX-License-Identifier: GPL-2.0
"""Checks the module's structure by the symbols of its object files.

An object file shows every function that it calls or takes the address of, also
through an inline function. It does not show where a pointer leads, so
callbacks are free to go the other way.
"""

import argparse
import graphlib
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Iterator

MODULE = Path("drivers/vfio/pvrdma_mdev")
# The name, comment and definition of a function that has kernel-doc.
DOCUMENTED = re.compile(
    r"^/\*\*\n \* (\w+)\(\) - ((?:[^\n]*\n)*?) \*/\n(.*?^}$)", re.M | re.S)


@dataclass(frozen=True, order=True)
class Use:
    """A symbol that one file defines and another needs."""
    user: Path
    owner: Path
    name: str
    is_function: bool


def folder(source: Path) -> str:
    """Subfolders count as their parent, and main.c as a folder of its own."""
    return source.parts[0]


def sources() -> list[Path]:
    """Not the KUnit tests, which may call anything."""
    found = (path.relative_to(MODULE) for path in MODULE.rglob("*.c"))
    return sorted(path for path in found if folder(path) != "tests")


def find_uses(build: Path) -> list[Use]:
    owners: dict[str, tuple[Path, bool]] = {}
    needs: list[tuple[Path, str]] = []
    for source in sources():
        listing = subprocess.run(
            ["nm", "-gP", build / MODULE / source.with_suffix(".o")],
            stdout=subprocess.PIPE, text=True, check=True).stdout
        for name, kind, *_ in map(str.split, listing.splitlines()):
            if kind == "U":
                needs.append((source, name))
            else:
                owners[name] = source, kind == "T"
    return sorted(Use(user, owners[name][0], name, owners[name][1])
                  for user, name in needs if name in owners)


def check_calls(uses: list[Use], layers: list[str]) -> Iterator[str]:
    order = ["main.c", *layers]
    calls: dict[Path, dict[Path, str]] = {}
    for use in uses:
        if order.index(folder(use.owner)) < order.index(folder(use.user)):
            yield f"{use.user} uses {use.name} of {use.owner}, above it"
        if use.is_function:
            calls.setdefault(use.user, {})[use.owner] = use.name
    try:
        graphlib.TopologicalSorter(calls).prepare()
    except graphlib.CycleError as error:
        circle = error.args[1][::-1]
        yield "a circle of calls:"
        for user, owner in zip(circle, circle[1:]):
            yield f"  {user} calls {calls[user][owner]}() of {owner}"


def check_contexts(uses: list[Use]) -> Iterator[str]:
    # The kernel's macros make the functions of tracepoints.
    shared = {(use.owner, use.name) for use in uses
              if use.is_function and folder(use.user) != folder(use.owner)
              and use.owner != Path("observe/trace.c")}
    for source in sources():
        text = (MODULE / source).read_text()
        for name, comment, body in DOCUMENTED.findall(text):
            context = re.search(r"^ \* Context: (\w+)", comment, re.M)
            if not context:
                continue
            shared.discard((source, name))
            if context[1].lower() == "under" and not re.search(
                    r"\b(lockdep|pvrdma)_assert_\w+\(", body):
                yield f"{source}: {name}() does not assert its lock"
    for source, name in sorted(shared):
        yield (f"{source}: another folder calls {name}(), which has no "
               "kernel-doc with Context:")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("check", choices=("calls", "contexts"))
    parser.add_argument("build", type=Path, help="where the module was built")
    parser.add_argument("layers", nargs="+", help="its folders, callers first")
    args = parser.parse_args()
    uses = find_uses(args.build)
    if not uses:
        sys.exit("the object files show no call at all")
    faults = list(check_calls(uses, args.layers) if args.check == "calls"
                  else check_contexts(uses))
    for fault in faults:
        print(fault)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
