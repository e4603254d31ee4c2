# SPDX-License-Identifier: GPL-2.0
"""Waits for the changes with which a network manager can cut a guest off."""

from __future__ import annotations

import contextlib
import errno
import select
import socket
import struct
import time
from typing import Callable, NoReturn

# RTNLGRP_*: links, tc, and the addresses, routes and rules of both families.
GROUPS = (1, 4, 5, 7, 8, 9, 11, 19)
# A message's type and, if it is about a route, the route's protocol.
HEADER = struct.Struct("4xH15xB")
RTM_NEWROUTE, RTM_DELROUTE, RTPROT_KERNEL = 24, 25, 2
# A manager makes its changes in bursts, which this much of a wait gathers.
SETTLE_SECONDS = 0.5
LONGEST_PAUSE = 60


def _drain(link: socket.socket) -> bool:
    """Whether a message could concern us. A router's own routes do not."""
    found = False
    with contextlib.suppress(BlockingIOError):
        while True:
            try:
                kind, protocol = HEADER.unpack(link.recv(HEADER.size))
            except OSError as error:
                if error.errno != errno.ENOBUFS:
                    raise
                found = True
            else:
                found |= (protocol == RTPROT_KERNEL
                          or kind not in (RTM_NEWROUTE, RTM_DELROUTE))
    return found


def _await_change(link: socket.socket, seconds: float | None) -> None:
    start, left = time.monotonic(), seconds
    while select.select([link], [], [], left)[0] and not _drain(link):
        left = seconds and max(0, start + seconds - time.monotonic())


def _settle(link: socket.socket) -> bool:
    time.sleep(SETTLE_SECONDS)
    return _drain(link)


def follow(restore: Callable[[], bool]) -> NoReturn:
    """Calls restore() at once, and then after each burst of changes.

    A call that fails undoes its steps, which looks like a manager's change.
    Changes that come with a failure therefore wait ever longer for a call.
    """
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW,
                       socket.NETLINK_ROUTE) as link:
        link.bind((0, sum(1 << group - 1 for group in GROUPS)))
        link.setblocking(False)
        pause: float | None = None
        while True:
            if restore() or not _settle(link):
                pause = None
            else:
                pause = min(2 * (pause or SETTLE_SECONDS), LONGEST_PAUSE)
            _await_change(link, pause)
            _settle(link)
