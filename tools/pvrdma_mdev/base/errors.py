# SPDX-License-Identifier: GPL-2.0
"""How a command ends early, and how it tells the user."""

import signal
import sys

# The signals that end a command as Ctrl-C does.
ENDING = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}


class Error(Exception):
    """A failure that is reported to the user in one line."""


def warn(text: str) -> None:
    print(f"pvrdmactl: {text}", file=sys.stderr)
