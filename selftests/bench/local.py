# SPDX-License-Identifier: GPL-2.0
"""The direct path: both ends in one guest, or in two guests of one host."""

import contextlib
import os
from typing import Callable, Iterator

from harness import traffic
from harness.guest import Guest
from harness.machine import Machine

from .contenders import Contenders
from .sections import Rows

# Each with its unit, its column of perftest's result and that column's scale,
# and how many iterations Soft-RoCE gets.
PROGRAMS = (("ib_write_bw -s 65536", "MB/s", 3, 1, 300),
            ("ib_write_bw -s 64", "msg/s", 4, 1e6, 20001),
            ("ib_read_lat -s 64", "us", 4, 1, 1000),
            ("ib_send_lat -s 64", "us", 4, 1, 100))
# The direct path gets this many times more, so that it runs as long.
MORE = 15
# Pairs of guests with the module: auto, the fixed doorbell modes beside it,
# and auto once more with direct off.
RDMA = ("auto", "kvm", "poll", "direct off")


@contextlib.contextmanager
def linked(setting: str, *guests: Guest) -> Iterator[None]:
    """Fails unless the setting decides whether anything is copied."""
    def copies() -> int:
        return sum(guest.mdev.stats()["direct_tx"] for guest in guests)

    before = copies()
    for guest in guests:
        guest.mdev.set("direct", setting)
    yield
    for guest in guests:
        guest.mdev.set("direct", "self")
    assert (copies() > before) == (setting != "off"), setting


def pairs(contenders: Contenders, *names: str
          ) -> Iterator[tuple[str, Guest, Guest, Callable[[str], Rows]]]:
    """Each pair's name and guests, and a function for the share copied.

    That function yields the share of the requests since its last call.
    """
    chosen = os.environ.get("BENCH_PAIRS")
    for name in names:
        if chosen and name not in chosen.split(","):
            continue
        kind = "auto" if name == "direct off" else name
        guests = contenders[kind], contenders[f"second {kind}"]
        if name == "tcp":
            yield name, *guests, lambda row: iter(())
            continue
        before = [guest.mdev.stats() for guest in guests]

        def share(row: str) -> Rows:
            moved = [guest.mdev.since(old)
                     for guest, old in zip(guests, before)]
            before[:] = [guest.mdev.stats() for guest in guests]
            copied, sent = (sum(one[counter] for one in moved)
                            for counter in ("direct_tx", "tx"))
            yield f"{row}, copied", "%", name, 100 * copied / sent
        with linked("off" if name == "direct off" else "all", *guests):
            yield name, *guests, share


def programs(place: str, name: str, client: Machine, server: Machine) -> Rows:
    for command, unit, column, scale, count in PROGRAMS:
        count *= MORE if name in ("auto", "poll") else 1
        yield f"{place}: {command}", unit, name, scale * traffic.perftest(
            client, server, f"{command} -m 1024 -n {count}")[column]


def local(contenders: Contenders) -> Rows:
    first = contenders["auto"]
    for name in ("native", "rxe"):
        yield from programs("one machine", name, *[contenders[name]] * 2)
    with linked("self", first):
        yield from programs("one machine", "auto", first, first)
    for name, first, second, _ in pairs(contenders, *RDMA):
        yield from programs("two guests", name, first, second)
