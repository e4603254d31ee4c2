# SPDX-License-Identifier: GPL-2.0
"""The code of pvrdmactl."""


class Error(Exception):
    """A failure that is reported to the user in one line."""
