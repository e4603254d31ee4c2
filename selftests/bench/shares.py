# SPDX-License-Identifier: GPL-2.0
"""How closely a limit on bandwidth holds, and what share a small guest gets.

Both read the module's counter of bytes in the middle of a long run.
"""

import contextlib
import time

from harness import traffic
from harness.guest import Guest
from harness.ktap import wait_for

from .contenders import Contenders
from .local import linked
from .sections import Rows

SECONDS = 3
# Each is well below what its path can carry in the lab, in bytes per second.
LIMITS = {"off": 10e6, "all": 100e6}


@contextlib.contextmanager
def writing(client: Guest, server: Guest, qps: int):
    before = client.mdev.stats()["tx"]
    with traffic.start_perftest(client, server, "ib_write_bw -s 65536 -m 1024 "
                                f"-t 32 -q {qps} --run_infinitely"):
        wait_for(lambda: client.mdev.stats()["tx"] >= before + 32 * qps,
                 "the first writes", 60)
        yield


def rates(*guests: Guest) -> list[float]:
    start, before = time.monotonic(), [one.mdev.stats() for one in guests]
    time.sleep(SECONDS)
    return [one.mdev.since(old)["tx_len"] / (time.monotonic() - start)
            for one, old in zip(guests, before)]


def shares(contenders: Contenders) -> Rows:
    first, second = contenders["auto"], contenders["second auto"]
    for direct, limit in LIMITS.items():
        first.mdev.set("bandwidth", int(limit))
        with linked(direct, first, second), writing(first, second, 1):
            yield (f"bandwidth to its limit, direct {direct}", "", "auto",
                   rates(first)[0] / limit)
    first.mdev.set("bandwidth", 0)
    with writing(first, first, 1), writing(second, second, 16):
        small, large = rates(first, second)
    yield "1 QP beside 16, to an equal share", "", "auto", 2 * small / (
        small + large)
