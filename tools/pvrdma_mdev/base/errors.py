# SPDX-License-Identifier: GPL-2.0
"""How a command ends early, and how it tells the user."""

import signal
import sys
import syslog

# The signals that end a command as Ctrl-C does.
ENDING = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}


class Error(Exception):
    """A failure that is reported to the user in one line."""


class UsageError(Error):
    """The command line is wrong, whatever the host's state."""


def warn(text: str) -> None:
    print(f"pvrdmactl: {text}", file=sys.stderr)


def record(text: str, priority: int = syslog.LOG_INFO) -> None:
    """Writes to the journal, since udev and libvirt discard our output."""
    syslog.openlog("pvrdmactl", syslog.LOG_PID, syslog.LOG_DAEMON)
    syslog.syslog(priority, text.encode(errors="replace").decode())
