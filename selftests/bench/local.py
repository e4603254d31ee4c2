# SPDX-License-Identifier: GPL-2.0
"""The direct path: both ends in one guest, or in two guests of one host."""

import contextlib
from typing import Iterator

from harness import storage, traffic
from harness.guest import Guest
from harness.machine import Machine

from .contenders import Contenders
from .sections import Rows

# Each with its unit, its column of perftest's result and that column's scale,
# and how many iterations Soft-RoCE gets.
PROGRAMS = (("ib_write_bw -s 65536", "MB/s", 3, 1, 300),
            ("ib_write_bw -s 64", "msg/s", 4, 1e6, 20001),
            ("ib_read_lat -s 64", "us", 4, 1, 1000))
# The direct path gets this many times more, so that it runs as long.
MORE = 15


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


def programs(place: str, name: str, client: Machine, server: Machine) -> Rows:
    for command, unit, column, scale, count in PROGRAMS:
        count *= MORE if name == "auto" else 1
        yield f"{place}: {command}", unit, name, scale * traffic.perftest(
            client, server, f"{command} -m 1024 -n {count}")[column]


def local(contenders: Contenders) -> Rows:
    first, second = contenders["auto"], contenders["second"]
    for name in ("native", "rxe"):
        yield from programs("one machine", name, *[contenders[name]] * 2)
    with linked("self", first):
        yield from programs("one machine", "auto", first, first)
    for name, setting in (("auto", "all"), ("direct off", "off")):
        with linked(setting, first, second):
            yield from programs("two guests", name, first, second)


def local_nvme(contenders: Contenders) -> Rows:
    initiator, target = contenders["auto"], contenders["second"]
    load = "--rw=randread --iodepth=32 --time_based --runtime=4"
    with storage.nvme_target(target):
        for name, setting in (("auto", "all"), ("direct off", "off")):
            with linked(setting, initiator, target):
                disk = storage.nvme_connect(initiator, target)
                try:
                    results = storage.fio_results(storage.start_fio(
                        initiator, disk, f"{load} --bs=128k",
                        f"{load} --bs=4k"))
                finally:
                    storage.nvme_disconnect(initiator)
            for size, result in zip((128, 4), results):
                yield (f"two guests: NVMe-oF {size} KiB reads", "IOPS", name,
                       result["read"]["iops"])
