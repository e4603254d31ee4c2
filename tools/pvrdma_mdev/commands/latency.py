# SPDX-License-Identifier: GPL-2.0
"""Show where the time of each request goes.

The command traces for some seconds, and prints a histogram for each stage of a
request. Requests that were copied directly have histograms of their own.
Requests of linked QPs that fell back to the host device are counted by reason.
"""

import collections
import contextlib
import json
import math
import sys
from argparse import Namespace
from dataclasses import dataclass
from typing import Any, Iterable, Iterator

from ..base.values import parse_count
from ..host.mdev import mdevs
from ..host.tracing import Event, trace
from .common import Parser

POSTS = ("post_send", "post_rw", "post_recv")
COMPLETIONS = ("wc_send", "wc_read", "wc_write", "wc_recv")
EVENTS = ("uar_write", *POSTS, "direct_copy", "direct_fallback", *COMPLETIONS,
          "post_cqe", "interrupt")
STAGES = ("doorbell to post", "post to completion", "completion to CQE",
          "completion to interrupt")
BAR_WIDTH = 40

# Microseconds, by device id, opcode, path and stage.
Samples = dict[tuple[str, str, str, int], list[int]]
# Requests of linked QPs that went to the host device, by device id and reason.
Fallbacks = collections.Counter[tuple[str, str]]


@dataclass
class Request:
    dev: str
    opcode: str
    since: int
    completed: bool = False
    path: str = "host"


def join(events: Iterable[Event]) -> Samples:
    # A request's path is known only after its first stage.
    times: list[tuple[Request, int, int]] = []
    doorbells: dict[tuple[str, ...], int] = {}
    requests: dict[tuple[str, str], Request] = {}
    notified: dict[str, list[Request]] = collections.defaultdict(list)

    for now, name, fields in events:
        dev = fields["dev"]
        request = requests.get((dev, fields.get("cid", "")))
        if name == "uar_write":
            doorbells[dev, fields["class"], fields["op"],
                      fields["handle"]] = now
        elif name in POSTS:
            receive = name == "post_recv"
            opcode = fields.get("opcode", "RECV")
            rung = doorbells.get((
                dev, "SRQ" if receive and fields["cq_id"] == "0" else "QP",
                "RECV" if receive else "SEND", fields["qp"]))
            request = requests[dev, fields["cid"]] = Request(dev, opcode, now)
            if rung is not None:
                times.append((request, 0, now - rung))
        elif name == "direct_copy":
            if request:
                request.path = "direct"
            # It is 0 for a copy that consumed no receive.
            if fields["peer_cid"] != "0" and (filled := requests.get(
                    (fields["peer_dev"], fields["peer_cid"]))):
                filled.path = "direct"
        elif name == "interrupt" and fields["vector"] == "CQ":
            for waiting in notified.pop(dev, []):
                times.append((waiting, 3, now - waiting.since))
        elif request and name in COMPLETIONS:
            if fields["status"] != "WR_FLUSH_ERR":
                times.append((request, 1, now - request.since))
                request.since, request.completed = now, True
        elif request and request.completed and name == "post_cqe":
            del requests[dev, fields["cid"]]
            times.append((request, 2, now - request.since))
            if fields["notify"] == "1":
                notified[dev].append(request)
    samples: Samples = collections.defaultdict(list)
    for one, stage, microseconds in times:
        samples[one.dev, one.opcode, one.path, stage].append(microseconds)
    return samples


def _counting(events: Iterable[Event], counts: Fallbacks) -> Iterator[Event]:
    for event in events:
        if event.name == "direct_fallback":
            counts[event.fields["dev"], event.fields["reason"]] += 1
        yield event


def summarize(values: list[int]) -> dict[str, Any]:
    """A bucket is named after the power of two that its values are below."""
    values.sort()
    buckets = collections.Counter(value.bit_length() for value in values)
    return {"count": len(values),
            "p50_us": values[math.ceil(len(values) * 0.5) - 1],
            "p99_us": values[math.ceil(len(values) * 0.99) - 1],
            "below_us": {1 << bits: buckets[bits]
                         for bits in range(min(buckets), max(buckets) + 1)}}


def _print_histogram(entry: dict[str, Any]) -> None:
    print("{device} {opcode}{note}, {stage}: {count} requests, p50 {p50_us} "
          "us, p99 {p99_us} us".format(
              note=" (direct)" * (entry["path"] == "direct"), **entry))
    most = max(entry["below_us"].values())
    for limit, count in entry["below_us"].items():
        bar = "#" * math.ceil(BAR_WIDTH * count / most)
        print(f"  < {limit:>8} us {count:>8} {bar}".rstrip())


def add_arguments(parser: Parser) -> None:
    parser.add_argument("--buffer-kb", type=parse_count, default=16384,
                        metavar="KIB", help="the size of each CPU's trace "
                        "buffer (default: 16384)")
    parser.duration("5")
    parser.json()
    parser.devices()


def run(args: Namespace) -> None:
    seconds = args.duration
    counts: Fallbacks = collections.Counter()
    with trace(args.devices, EVENTS, args.buffer_kb) as instance:
        uuids = {str(mdev.id()): mdev.uuid for mdev in mdevs()}
        print(f"tracing for {seconds:g} s; Ctrl-C ends early",
              file=sys.stderr, flush=True)
        with contextlib.closing(instance.record(seconds)) as events:
            samples = join(_counting(events, counts))
        lost = instance.lost()

    entries = [{"device": uuids.get(dev, f"dev {dev}"), "opcode": opcode,
                "path": path, "stage": STAGES[stage], **summarize(values)}
               for (dev, opcode, path, stage), values
               in sorted(samples.items())]
    fallbacks = [{"device": uuids.get(dev, f"dev {dev}"), "reason": reason,
                  "count": count}
                 for (dev, reason), count in sorted(counts.items())]
    if args.json:
        print(json.dumps({"lost_events": lost, "histograms": entries,
                          "fallbacks": fallbacks}, indent=2))
    elif not entries and not fallbacks:
        print("no requests were seen")
    else:
        for entry in entries:
            _print_histogram(entry)
        for fallback in fallbacks:
            print("{device}: {count} requests of linked QPs fell back to the "
                  "host device, for reason {reason}".format(**fallback))
    if lost:
        print(f"pvrdmactl: the trace buffer lost {lost} events, so requests "
              "are missing; raise --buffer-kb or shorten --duration",
              file=sys.stderr)
