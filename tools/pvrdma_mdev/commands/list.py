# SPDX-License-Identifier: GPL-2.0
"""List the devices, started or only defined, and the VM that has each."""

import json
from argparse import Namespace

from ..base.table import print_records
from ..host import devices
from ..host.devices import summaries
from .common import Parser


def add_arguments(parser: Parser) -> None:
    parser.json()


def run(args: Namespace) -> None:
    records = summaries(devices.known())
    if args.json:
        print(json.dumps(records, indent=2))
    elif records:
        print_records(records)
    else:
        print("no devices")
