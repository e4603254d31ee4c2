# SPDX-License-Identifier: GPL-2.0
"""Print the devices' counters, as totals or as rates."""

import itertools
import json
import sys
import time
from argparse import Namespace
from typing import Mapping

from ..base import values
from ..base.errors import Error
from ..base.table import print_table
from ..host.counters import GAUGES, IN_BYTES, MEANINGS
from ..host.devices import select_started
from ..host.mdev import need_debugfs
from .common import Parser

Sample = Mapping[str, Mapping[str, float]]


def _sample(names: list[str]) -> Sample:
    sample = {}
    for mdev in select_started(names):
        try:
            sample[mdev.uuid] = mdev.stats()
        except OSError:
            if mdev.exists():
                raise
    return sample


def _rates(old: Sample, new: Sample, seconds: float) -> Sample:
    """A device that is new counts from zero."""
    return {uuid: {name: value if name in GAUGES else round(
        max(value - old.get(uuid, {}).get(name, 0), 0) / seconds, 1)
        for name, value in stats.items()} for uuid, stats in new.items()}


def _print_prometheus(sample: Sample) -> None:
    for counter in next(iter(sample.values()), {}):
        gauge = counter in GAUGES
        forms = [(counter, 1, MEANINGS.get(counter, f"the counter {counter}"))]
        if counter in IN_BYTES:
            forms.append(IN_BYTES[counter])
        for name, factor, meaning in forms:
            metric = f"pvrdma_mdev_{name}{'' if gauge else '_total'}"
            print(f"# HELP {metric} {meaning[0].upper()}{meaning[1:]}.")
            print(f"# TYPE {metric} {'gauge' if gauge else 'counter'}")
            for uuid, stats in sample.items():
                print(f'{metric}{{uuid="{uuid}"}} {stats[counter] * factor}')


def _print(sample: Sample, style: str, rates: bool) -> None:
    if style == "json":
        print(json.dumps(sample, indent=None if rates else 2))
    elif style == "prometheus":
        _print_prometheus(sample)
    elif not sample:
        print("no devices")
    else:
        rows: list[list[object]] = [["counter", *sample]]
        for name in next(iter(sample.values())):
            cells = [stats[name] for stats in sample.values()]
            if any(cells) or not rates:
                per_second = rates and name not in GAUGES
                rows.append([name + "/s" * per_second, *cells])
        print_table(rows)
        if rates:
            print()
    sys.stdout.flush()


def add_arguments(parser: Parser) -> None:
    parser.add_argument("-i", "--interval", type=values.parse_seconds,
                        metavar="SECONDS", help="print rates at this interval")
    parser.add_argument("-c", "--count", type=values.parse_count,
                        help="stop after this many intervals")
    styles = parser.add_mutually_exclusive_group()
    for style, name in (("json", "JSON"), ("prometheus", "Prometheus's text")):
        styles.add_argument(f"--{style}", dest="style", action="store_const",
                            const=style, help=f"print {name}, not a table")
    parser.devices()


def run(args: Namespace) -> None:
    names, style = args.devices, args.style
    interval, count = args.interval, args.count
    need_debugfs()
    if style == "prometheus" and (interval or count):
        raise Error("--prometheus prints totals once; it takes no interval")
    old, then = _sample(names), time.monotonic()
    if not interval and not count:
        _print(old, style, False)
        return
    try:
        for _ in range(count) if count else itertools.count():
            time.sleep(interval or 1)
            new, now = _sample(names), time.monotonic()
            _print(_rates(old, new, now - then), style, True)
            old, then = new, now
    except KeyboardInterrupt:
        pass
