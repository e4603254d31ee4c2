# SPDX-License-Identifier: GPL-2.0
"""Reads the kernel's log as it grows."""

from __future__ import annotations

import os
import re
from pathlib import Path

WARNING = re.compile(r"WARNING:|BUG:|Oops|Call Trace:|Kernel panic|UBSAN:|"
                     r"detected stall|blocked for more than")


class Log:
    """A kernel log, from the moment at which it is opened."""

    def __init__(self, path: Path | str = "/dev/kmsg") -> None:
        self.fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        os.lseek(self.fd, 0, os.SEEK_END)

    def read(self) -> str:
        text = b""
        while True:
            try:
                data = os.read(self.fd, 65536)
            except BrokenPipeError:
                continue  # some lines were overwritten before we read them
            except BlockingIOError:
                data = b""
            if not data:
                return text.decode(errors="replace")
            text += data

    def close(self) -> None:
        os.close(self.fd)
