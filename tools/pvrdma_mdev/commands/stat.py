# SPDX-License-Identifier: GPL-2.0
"""pvrdmactl stat: counters as totals or as rates."""

import itertools
import json
import sys
import time
from typing import Mapping

from .. import Error
from ..host.devices import select_started
from ..host.mdev import need_debugfs
from ..host.counters import GAUGES, print_prometheus
from ..base.table import print_table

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


def _print(sample: Sample, style: str, rates: bool) -> None:
    if style == "json":
        print(json.dumps(sample, indent=None if rates else 2))
    elif style == "prometheus":
        print_prometheus(sample)
    elif not sample:
        print("no devices")
    else:
        rows: list[list[object]] = [["counter", *sample]]
        for name in next(iter(sample.values())):
            values = [stats[name] for stats in sample.values()]
            if any(values) or not rates:
                per_second = rates and name not in GAUGES
                rows.append([name + "/s" * per_second, *values])
        print_table(rows)
        if rates:
            print()
    sys.stdout.flush()


def stat(names: list[str], style: str, interval: float | None,
         count: int | None) -> None:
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
