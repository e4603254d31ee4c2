# SPDX-License-Identifier: GPL-2.0
"""Print the devices' counters, as totals or as rates.

The table ends with the percentage of requests that were copied directly, and
with the percentage for each reason why the others were not.
"""

import itertools
import json
import math
import sys
import time
from argparse import Namespace
from typing import Iterator, Mapping

from ..base import values
from ..base.errors import Error
from ..base.table import print_table
from ..host.counters import FALLBACKS, GAUGES, IN_BYTES, MEANINGS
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


def _not_copied(stats: Mapping[str, float]) -> dict[str, float]:
    """The requests that used the host device, by their reason."""
    reasons = {"setting": stats["direct_denied"],
               "no_link": stats["direct_unlinked"]} | {
        reason: stats[f"fallback_{reason}"] for reason in FALLBACKS}
    rest = stats["tx"] - stats["direct_tx"] - sum(reasons.values())
    return {"peer_is_no_local_guest": max(round(rest), 0)} | reasons


def share_rows(sample: Sample) -> Iterator[list[object]]:
    """Rounded so that 100 means every request, and 0 for a reason none."""
    devices = list(sample.values())
    if not any(stats["tx"] for stats in devices):
        return

    def percents(counts: list[float]) -> list[float]:
        return [min(100 * count / stats["tx"], 100) if stats["tx"] else 0
                for count, stats in zip(counts, devices)]
    copied = percents([stats["direct_tx"] for stats in devices])
    yield ["copied_%", *(math.floor(percent) for percent in copied)]
    reasons = list(map(_not_copied, devices))
    for reason in reasons[0]:
        if any(counts := [one[reason] for one in reasons]):
            yield [f"not_copied_%:{reason}",
                   *(math.ceil(percent) for percent in percents(counts))]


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
        print_table(rows + list(share_rows(sample)))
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
