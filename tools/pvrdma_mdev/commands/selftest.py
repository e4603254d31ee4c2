# SPDX-License-Identifier: GPL-2.0
"""Test an RDMA device of the host, without a VM.

The command makes a temporary device, tests each verb, large MRs, reset and
teardown on it, and prints a report for a bug tracker. It takes a minute at
most, and does not change the network.

Traffic loops back on an address of the host, so the test does not show whether
peers can be reached. While a check connects or sends datagrams, the host
misses rdma_cm messages to that address; peers repeat those messages.
"""

from argparse import Namespace

from ..base import values
from ..selftest import runner
from .common import Parser, settings_of


def add_arguments(parser: Parser) -> None:
    parser.add_argument("parent", nargs="?", metavar="PARENT", help="the "
                        "host's RDMA device (default: the only one)")
    parser.add_argument("-a", "--address", type=values.parse_address,
                        help="the host's address to use (default: a "
                        "link-local one, if there is any)")
    parser.settings()
    parser.json()


def run(args: Namespace) -> int:
    return runner.selftest(args.parent, args.address, settings_of(args),
                           args.json)
