# SPDX-License-Identifier: GPL-2.0
"""Checks that the tool's imports go one way, and stay in the standard library.

usage: imports.py PACKAGE LAYER...
"""

import ast
import graphlib
import sys
from pathlib import Path
from typing import Iterator


def imports_of(path: Path) -> Iterator[Path | str]:
    """The files of the package, and the names of other modules."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module or ""
        elif isinstance(node, ast.ImportFrom):
            base = path.parents[node.level - 1].joinpath(
                *(node.module or "").split("."))
            for alias in node.names:
                yield next(filter(Path.exists, (
                    base / f"{alias.name}.py", base.with_suffix(".py"),
                    base / "__init__.py")))


def faults(package: Path, layers: list[str]) -> Iterator[str]:
    def rank(path: Path) -> int:
        top = path.relative_to(package).parts[0].removesuffix(".py")
        return [*layers, "__init__"].index(top)

    graph: dict[Path, list[Path]] = {}
    for path in sorted(package.rglob("*.py")):
        if "sys.path" in path.read_text():
            yield f"{path} uses sys.path"
        for other in imports_of(path):
            if isinstance(other, Path):
                graph.setdefault(path, []).append(other)
                if rank(other) < rank(path):
                    yield f"{path} imports {other}, which is above it"
            elif other.partition(".")[0] not in sys.stdlib_module_names:
                yield f"{path} imports {other}, which is not standard"
    if not graph:
        yield f"{package} has no imports at all"
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        yield "a circle of imports: " + " <- ".join(map(str, error.args[1]))


if __name__ == "__main__":
    sys.exit("\n".join(faults(Path(sys.argv[1]), sys.argv[2:])) or 0)
