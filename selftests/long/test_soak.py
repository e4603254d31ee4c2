#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""Two guests repeat mixed work for SOAK_MINUTES, and memory stays flat."""

import itertools
import os
import time

from harness import ktap, memory, storage, traffic
from harness.guest import guest, second_guest
from harness.ktap import Skip, note

MINUTES = float(os.environ.get("SOAK_MINUTES") or 0)
RESTING = {"qp_used": 1, "mr_used": 1, "uc_used": 0, "missing_cqe": 0}


def nvme(client, server):
    with storage.nvme_disk(client, server, 16) as disk:
        storage.fio_results(storage.start_fio(
            client, disk, "--rw=randwrite --verify=crc32c --bsrange=4k-128k "
            "--iodepth=16 --size=3m"))


WORK = (
    lambda *pair: traffic.verbs_check(*pair, "sges,regions,errors,states"),
    traffic.rping, nvme,
    lambda *pair: traffic.verbs_check(*pair, "lists,events,shared_receives,"
                                      "atomics,datagrams"),
    lambda *pair: traffic.perftest(*pair, "ib_read_bw -b -q 4 -s 3000 -n 200"))


def soak():
    if not MINUTES:
        raise Skip("takes 20 minutes; run make soak")
    guests, watch = [guest("auto"), second_guest()], memory.Watch()
    deadline = time.monotonic() + 60 * MINUTES
    for count, work in enumerate(itertools.cycle(WORK), 1):
        work(*guests)
        guests.reverse()
        for machine in guests:
            machine.mdev.check_gauges(RESTING)
        for log in ktap.logs:
            log.check()
        watch.sample()
        if time.monotonic() > deadline and count >= memory.LEAST_SAMPLES:
            break
    note(f"{count} jobs, {sum(one.mdev.stats()['tx'] for one in guests)} "
         "requests")
    watch.check_flat()


ktap.add_case("soak", soak, seconds=int(60 * MINUTES) + 600)
ktap.add_case("nothing_leaked", lambda: (ktap.release(),
                                         memory.check_no_leaks()))
ktap.main()
