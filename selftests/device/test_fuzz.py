#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""Fuzzes one device, or two that are linked, beside a well-behaved one.

Each epoch has its own seed, which also chooses the number of workers.
FUZZ_SEED is the first epoch's, and FUZZ_OPERATIONS how many to make at least.
With KCOV, a case that reaches new code joins the corpus, and most later cases
are mutations of those. lab/fuzz sets the other variables.
"""

import collections
import contextlib
import os
import random
from pathlib import Path

from driver import kcov
from driver.cases import Case
from driver.fixtures import KVM_MODES, SPARE, bystander, new_device, parameters
from driver.fuzzer import EXTRA_RAM, LIMITS, Epoch
from driver.kvm import need_kvm
from driver.objects import Link, Pd
from harness import RESULTS, ktap, memory
from harness.host import need_lab
from harness.ktap import Skip, note

SEED = int(os.environ.get("FUZZ_SEED") or 1)
OPERATIONS = int(os.environ.get("FUZZ_OPERATIONS") or 100000)
# Proof that the moves get past the first check.
DEEP = ("tx", "rx_bufs", "completions", "wc_err", "mad_tx", "mad_rx",
        "bad_key", "bad_ring", "bad_value", "direct_tx", "direct_rx",
        "direct_fallbacks", "partner_copies", "rx_dropped", "fallback_srq",
        "fallback_opcode")
MUTATED_SHARE = 0.6
# The case that is running. It stays there if it fails, or the kernel dies.
CURRENT = RESULTS / "fuzz.case"

SAMPLES = 12
watch = memory.Watch()


def epoch(case):
    """Returns the number of operations, and the device's counters."""
    with open(CURRENT, "w") as file:
        print(case, end="", file=file, flush=True)
        os.fsync(file.fileno())
    settings = dict(LIMITS, megabytes=16, doorbell=case.mode,
                    kvm=case.mode in KVM_MODES, workers=case.workers)
    if case.partner:
        settings["direct"] = "all"
    with new_device(**settings) as device, (
            new_device(SPARE, **settings) if case.partner
            else contextlib.nullcontext()) as partner:
        device.extra = device.add_memory(EXTRA_RAM, 1 << 20)
        counts = {"operations": Epoch(device, case, partner).run()}
        if partner:
            counts["partner_copies"] = partner.mdev.stats()["direct_tx"]
        counts |= device.mdev.stats()
        device.reset()
        device.mdev.check_released()
        Link(Pd(device.start())).check()
    bystander().link.check()
    for log in ktap.logs:
        log.check()
    CURRENT.unlink()
    return counts


class Campaign:
    def __init__(self, modes, coverage):
        self.modes, self.coverage = modes, coverage
        self.totals = collections.Counter()
        self.blocks, self.corpus = set(), []
        folder = os.environ.get("FUZZ_CORPUS")
        self.stored = [Case.parse(path.read_text()) for path in sorted(
            Path(folder).glob("*.case"))] if folder and coverage else []

    def next_case(self, seed):
        """The first follows from its seed alone. Stored ones run next."""
        generator = random.Random(seed)
        mode = self.modes[seed % len(self.modes)]
        if self.stored and seed != SEED and seed % 4:
            case = self.stored.pop(generator.randrange(len(self.stored)))
            return case if case.mode in self.modes else case._replace(
                mode=mode)
        if self.corpus and generator.random() < MUTATED_SHARE:
            parent, other = generator.choices(self.corpus, k=2)
            return parent.mutated(generator, other, mode)
        return Case.generate(generator, mode)

    def step(self, seed):
        case = self.next_case(seed)
        if not self.coverage:
            return self.totals.update(epoch(case))
        counts, blocks = self.coverage.run(lambda: epoch(case))
        self.totals.update(counts)
        if not blocks <= self.blocks:
            self.blocks |= blocks
            self.corpus.append(case)
            (RESULTS / "corpus").mkdir(exist_ok=True)
            (RESULTS / "corpus" / case.file_name()).write_text(str(case))

    def progress(self):
        return (f"{self.totals['operations']} operations, {len(self.blocks)} "
                f"blocks, {len(self.corpus)} cases in the corpus")


def fuzz(modes, operations):
    need_lab("sends to random addresses")
    bystander()
    with (kcov.Kcov() if kcov.is_available()
          else contextlib.nullcontext()) as coverage:
        campaign, seed = Campaign(modes, coverage), SEED
        totals = campaign.totals
        while totals["operations"] < operations:
            campaign.step(seed)
            seed += 1
            due = totals["operations"] * SAMPLES // operations
            if modes != KVM_MODES and len(watch.samples) < due:
                watch.sample()
            if not seed % 100:
                note(campaign.progress())
    note(campaign.progress())
    note({name: totals[name] for name in ("commands", *DEEP)})
    if operations >= 20000:
        assert all(totals[name] for name in DEEP)
        # auto must both have seen exits and have polled.
        assert totals[f"uar_writes_{modes[0]}"] and totals["uar_writes_poll"]
        assert not coverage or {kind for kind, _ in campaign.blocks} == {
            "VMM", "device"}, "KCOV missed a kind of thread"


def fuzz_with_kvm():
    """This driver rings too slowly to be polled at the usual threshold."""
    need_kvm()
    with parameters(poll_threshold=2):
        fuzz(KVM_MODES, OPERATIONS // 2)


def memory_stays_flat():
    if len(watch.samples) < memory.LEAST_SAMPLES:
        raise Skip(f"the run had only {len(watch.samples)} epochs")
    watch.check_flat()


def replay(case):
    """A race may need several tries."""
    bystander()
    for _ in range(3):
        epoch(case)


def shrink(case):
    """Ends at the first shorter case that fails, or passes if none does."""
    bystander()
    for candidate in case.shorter():
        epoch(candidate)


if path := os.environ.get("FUZZ_CASE"):
    ktap.add_case("replay", replay, Case.parse(Path(path).read_text()))
elif path := os.environ.get("FUZZ_SHRINK"):
    ktap.add_case("shrink", shrink, Case.parse(Path(path).read_text()))
else:
    ktap.add_case("fuzz", fuzz, ("trap", "poll"), OPERATIONS,
                  seconds=300 + OPERATIONS // 50)
    ktap.add_case("fuzz_with_kvm", fuzz_with_kvm,
                  seconds=300 + OPERATIONS // 50)
    ktap.case(memory_stays_flat)
    ktap.add_case("nothing_leaked", memory.check_no_leaks)
ktap.main()
