# SPDX-License-Identifier: GPL-2.0
"""Print the devices' counters, as totals or as rates.

With no device, the command prints a line for each of the busiest devices. With
devices, it prints their counters that are not zero. That table ends with the
percentage of requests that were copied directly, and with the percentage for
each reason why the others were not.
"""

from __future__ import annotations

import itertools
import json
import math
import re
import sys
import time
from argparse import Namespace
from typing import Iterator, Mapping

from ..base import values
from ..base.errors import UsageError
from ..base.steps import forget_answers
from ..base.table import cell, print_table
from ..host.counters import FALLBACKS, GAUGES, IN_BYTES, MEANINGS
from ..host.devices import select_started, vm_names
from ..host.mdev import Mdev, need_debugfs
from .common import Parser

Sample = Mapping[str, Mapping[str, float]]
# With its heading and its last line, the summary fits a terminal of 24 lines.
SUMMARY_ROWS, NAME_WIDTH = 20, 16
REMOTE = "peer_is_no_local_guest"
FAILURES = ("tx_err", "rx_bufs_err", "wc_err", "cmd_err")


def _sample(names: list[str]) -> Sample:
    sample = {}
    forget_answers()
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


def _names(sample: Sample) -> dict[str, str]:
    return {mdev.uuid: name
            for mdev, name in vm_names(map(Mdev, sample)).items()}


def labels(uuid: str, name: str | None) -> str:
    """In Prometheus's text, with the three characters that it escapes."""
    text = re.sub(r'[\\"]', r"\\\g<0>", name or "").replace("\n", r"\n")
    text = text.encode(errors="replace").decode()
    return f'uuid="{uuid}"' + f',vm="{text}"' * bool(name)


def _print_heading(metric: str, meaning: str, gauge: bool) -> None:
    print(f"# HELP {metric} {meaning[0].upper()}{meaning[1:]}.")
    print(f"# TYPE {metric} {'gauge' if gauge else 'counter'}")


def _print_prometheus(sample: Sample) -> None:
    names = _names(sample)
    series = {labels(uuid, names.get(uuid)): stats
              for uuid, stats in sample.items()}
    for counter in next(iter(sample.values()), {}):
        gauge = counter in GAUGES
        forms = [(counter, 1, MEANINGS.get(counter, f"the counter {counter}"))]
        if counter in IN_BYTES:
            forms.append(IN_BYTES[counter])
        for name, factor, meaning in forms:
            metric = f"pvrdma_mdev_{name}{'' if gauge else '_total'}"
            _print_heading(metric, meaning, gauge)
            for label, stats in series.items():
                print(f"{metric}{{{label}}} {stats[counter] * factor}")
    metric = "pvrdma_mdev_not_copied_total"
    if series:
        _print_heading(metric, "requests to a guest of this host that went to "
                       "the host device, by their reason", False)
    for label, stats in series.items():
        for reason, count in _reasons(stats).items():
            print(f'{metric}{{{label},reason="{reason}"}} {count}')


def _reasons(stats: Mapping[str, float]) -> dict[str, float]:
    return {"setting": stats["direct_denied"],
            "no_link": stats["direct_unlinked"]} | {
        reason: stats[f"fallback_{reason}"] for reason in FALLBACKS}


def _not_copied(stats: Mapping[str, float]) -> dict[str, float]:
    """The requests that used the host device, by their reason."""
    reasons = _reasons(stats)
    rest = stats["tx"] - stats["direct_tx"] - sum(reasons.values())
    return {REMOTE: max(round(rest), 0)} | reasons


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


def _short(number: float) -> str:
    """At most five characters."""
    for prefix in ("", *"kMGTPE"):
        if number < 999.5:
            break
        number /= 1000
    return f"{number:.3g}{prefix}"


def summary_rows(sample: Sample, names: Mapping[str, str],
                 rates: bool) -> list[list[object]]:
    """A heading, and the devices that have moved most."""
    per = "/s" * rates
    rows: list[list[object]] = [[
        "vm", "device", "qps", f"tx{per}", f"bytes{per}", f"errors{per}",
        "copied_%", "else"]]
    for uuid in sorted(sample, key=lambda uuid: (
            -sample[uuid]["tx_len"], -sample[uuid]["qp_used"]))[:SUMMARY_ROWS]:
        stats = sample[uuid]
        reason, count = max(_not_copied(stats).items(), key=lambda one: one[1])
        rows.append([
            cell(names.get(uuid))[:NAME_WIDTH], uuid[:8], *map(_short, (
                stats["qp_used"], stats["tx"], stats["tx_len"],
                sum(stats[name] for name in FAILURES))),
            min(math.floor(100 * stats["direct_tx"] / stats["tx"]), 100)
            if stats["tx"] else "-",
            reason.replace(REMOTE, "remote") if count else "-"])
    return rows


def _counter_rows(sample: Sample, rates: bool, zeros: bool
                  ) -> list[list[object]]:
    rows: list[list[object]] = [["counter", *sample]]
    names = _names(sample)
    if not zeros and names.keys() & sample.keys():
        rows.append(["vm", *(cell(names.get(uuid)) for uuid in sample)])
    for name in next(iter(sample.values())):
        cells = [stats[name] for stats in sample.values()]
        if any(cells) or zeros:
            rows.append([name + "/s" * (rates and name not in GAUGES), *cells])
    return rows + list(share_rows(sample))


def _print(sample: Sample, style: str, rates: bool) -> None:
    if style == "json":
        print(json.dumps(sample, indent=None if rates else 2))
    elif style == "prometheus":
        _print_prometheus(sample)
    elif not sample:
        print("no devices")
    else:
        if style == "summary":
            print_table(summary_rows(sample, _names(sample), rates), 2)
            if len(sample) > SUMMARY_ROWS:
                print(f"and {len(sample) - SUMMARY_ROWS} more; see --all")
        else:
            print_table(_counter_rows(sample, rates,
                                      style == "all" and not rates))
        if rates:
            print()
    sys.stdout.flush()


def add_arguments(parser: Parser) -> None:
    parser.add_argument("-i", "--interval", type=values.parse_seconds,
                        metavar="SECONDS", help="print rates at this interval")
    parser.add_argument("-c", "--count", type=values.parse_count,
                        help="stop after this many intervals")
    styles = parser.add_mutually_exclusive_group()
    for style, what in (("all", "a table of every counter and every device"),
                        ("json", "JSON, not a table"),
                        ("prometheus", "Prometheus's text, not a table")):
        styles.add_argument(f"--{style}", dest="style", action="store_const",
                            const=style, help=f"print {what}")
    parser.devices()


def run(args: Namespace) -> None:
    names = args.devices
    style = args.style or ("counters" if names else "summary")
    interval, count = args.interval, args.count
    need_debugfs()
    if style == "prometheus" and (interval or count):
        raise UsageError("--prometheus prints totals; it takes no interval")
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
