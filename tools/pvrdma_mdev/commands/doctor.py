# SPDX-License-Identifier: GPL-2.0
"""Find what keeps RDMA from working.

The command checks the host and each device, and prints each problem with the
command that fixes it. Its exit status is 1 if it has found a problem.
"""

import os
import pwd
from argparse import Namespace

from ..base.errors import Error
from ..doctor import loss
from ..doctor.host import examine
from ..host.mdev import parents
from ..net import wiring
from .common import Parser


def add_arguments(parser: Parser) -> None:
    parser.add_argument("--user", help="the user who runs QEMU (default: you)")
    parser.flag("--reset-counters", "forget the packet loss seen so far")
    parser.devices()


def run(args: Namespace) -> int:
    try:
        user = (pwd.getpwnam(args.user) if args.user else
                pwd.getpwuid(os.geteuid()))
    except KeyError:
        if args.user:
            raise Error(f"there is no user {args.user!r}") from None
        user = pwd.struct_passwd((str(os.geteuid()), "", os.geteuid(),
                                  os.getegid(), "", "", ""))
    for parent in parents() if args.reset_counters else ():
        loss.reset(parent)
    wiring.await_changes()
    findings = list(examine(args.devices, user))
    for problem, fix in findings:
        print(f"{problem}\n  fix: {fix}")
    if not findings:
        print("no problems found")
    return 1 if findings else 0
