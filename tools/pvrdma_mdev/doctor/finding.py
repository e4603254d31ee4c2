# SPDX-License-Identifier: GPL-2.0
"""What a check of pvrdmactl doctor reports."""

from typing import NamedTuple


class Finding(NamedTuple):
    problem: str
    # A line for the host's shell. What must be done elsewhere is a comment.
    fix: object
