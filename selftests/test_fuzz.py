#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""Fuzzes one device beside a well-behaved one. Each epoch has its own seed.

FUZZ_SEED is the first epoch's, and FUZZ_OPERATIONS how many to make at least.
"""

import collections
import os

from driver.fixtures import bystander, new_device
from driver.fuzzer import EXTRA_RAM, LIMITS, Epoch
from driver.objects import Link, Pd
from harness import ktap, memory
from harness.host import need_lab
from harness.ktap import note

SEED = int(os.environ.get("FUZZ_SEED") or 1)
OPERATIONS = int(os.environ.get("FUZZ_OPERATIONS") or 50000)
# Proof that the moves get past the first check.
DEEP = ("tx", "rx_bufs", "completions", "wc_err", "mad_tx", "mad_rx",
        "bad_key", "bad_ring", "bad_value")


def epoch(seed, totals):
    with new_device(megabytes=16, doorbell=("trap", "poll")[seed % 2],
                    **LIMITS) as device:
        device.extra = device.add_memory(EXTRA_RAM, 1 << 20)
        totals["operations"] += Epoch(device, seed).run()
        totals.update(device.mdev.stats())
        device.reset()
        device.mdev.check_released()
        Link(Pd(device.start())).check()
    bystander().link.check()
    for log in ktap.logs:
        log.check()


def fuzz():
    need_lab("sends to random addresses")
    bystander()
    totals, seed, watch = collections.Counter(), SEED, memory.Watch()
    while totals["operations"] < OPERATIONS:
        # Where a crash of the kernel would leave it: on the console.
        with open("/dev/kmsg", "w") as log:
            print(f"<4>fuzz: FUZZ_SEED={seed}", file=log)
        try:
            epoch(seed, totals)
        except Exception:
            note(f"to replay: make fuzz FUZZ_SEED={seed} FUZZ_OPERATIONS=1")
            raise
        seed += 1
        watch.sample()
        if not seed % 20:
            note(f"{totals['operations']} operations")
    note({name: totals[name] for name in ("operations", "commands", *DEEP)})
    assert OPERATIONS < 20000 or all(totals[name] for name in DEEP)
    watch.check_flat()
    memory.check_no_leaks()


ktap.add_case("fuzz", fuzz, seconds=300 + OPERATIONS // 50)
ktap.main()
