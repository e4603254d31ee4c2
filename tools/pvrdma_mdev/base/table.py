# SPDX-License-Identifier: GPL-2.0
"""Output in columns."""

from typing import Any, Sequence


def print_table(rows: Sequence[Sequence[object]], left: int = 1) -> None:
    """The first columns are aligned left, and the others right."""
    cells = [list(map(str, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells)]
    for row in cells:
        print("  ".join(text.ljust(width) if index < left else
                        text.rjust(width) for index, (text, width) in
                        enumerate(zip(row, widths))).rstrip())


def cell(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, list):
        return ",".join(value) or "-"
    text = "-" if value is None else str(value)
    return text if text.isprintable() else ascii(text)


def print_records(records: list[dict[str, Any]]) -> None:
    print_table([list(records[0]), *([cell(value) for value in one.values()]
                                     for one in records)], len(records[0]))
