# SPDX-License-Identifier: GPL-2.0
"""Output in columns."""

from typing import Sequence


def print_table(rows: Sequence[Sequence[object]], left: int = 1) -> None:
    """The first columns are aligned left, and the others right."""
    cells = [[str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells)]
    for row in cells:
        print("  ".join(cell.ljust(width) if index < left else
                        cell.rjust(width) for index, (cell, width) in
                        enumerate(zip(row, widths))).rstrip())
