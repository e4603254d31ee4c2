# SPDX-License-Identifier: GPL-2.0
"""selftest's checks of large MRs."""

import contextlib
import mmap
import os
import random
import time
from typing import Iterator, Sequence

from ...emulator import abi
from ...emulator.abi import PAGE, Op
from ...emulator.device import pages
from ...emulator.expect import Skip
from ...emulator.objects import Mr
from ...emulator.vfio import address_of
from ..bench import Bench, Pair, same, succeeded
from ..memory import (HUGE, from_pool, make_huge, ordinary, pool_bytes,
                      spare_bytes)

# Where the memory is for the guest's kernel, and for its program.
IOVA, START = 1 << 32, 0x7e0000000000
WINDOW = 256 << 10
COMPARE_SECONDS = 5
RESERVE = 16 << 20


def _mib(size: int) -> str:
    return f"{size / 2**20:.3f}".rstrip("0").rstrip(".") + " MiB"


@contextlib.contextmanager
def _lent(bench: Bench, memory: mmap.mmap, iova: int) -> Iterator[None]:
    with memory:
        bench.device.map(iova, memory)
        try:
            yield
        finally:
            bench.device.reset()
            bench.device.unmap(iova, len(memory))


class Region:
    """An MR over pages that are given as offsets in the memory at iova."""

    def __init__(self, pair: Pair, memory: mmap.mmap, iova: int,
                 offsets: Sequence[int], lead: int, size: int) -> None:
        self.pair, self.memory, self.pages = pair, memory, offsets
        self.lead, self.size = lead, size
        self.mr = Mr(
            pair.b.pd, start=START + lead, length=size, npages=len(offsets),
            pdir=pair.b.device.directory([iova + page for page in offsets]))

    def _load(self, offset: int, length: int) -> bytes:
        first, skip = divmod(self.lead + offset, PAGE)
        span = self.pages[first:first + pages(skip + length)]
        return b"".join(self.memory[page:page + PAGE]
                        for page in span)[skip:skip + length]

    def _compare(self, offset: int) -> int:
        pair, length = self.pair, min(WINDOW, self.size - offset)
        data, local = os.urandom(length), pair.source
        for opcode, content in ((Op.WRITE, data), (Op.READ, bytes(length))):
            pair.a.device.store(local.memory, content)
            pair.a.post(opcode, local.sge(length), **self.mr.target(offset))
            succeeded(pair.a)
        same(self._load(offset, length), data, f"the write at {offset:#x}")
        same(local.read()[:length], data, f"the read at {offset:#x}")
        return length

    def compare(self) -> str:
        """Both ends, and then as much of the rest as time allows."""
        offsets = range(0, self.size, WINDOW)
        rest = random.sample(offsets[1:-1], len(offsets[1:-1]))
        done = sum(map(self._compare, {offsets[0], offsets[-1]}))
        deadline = time.monotonic() + COMPARE_SECONDS
        while rest and time.monotonic() < deadline:
            done += self._compare(rest.pop())
        return f"{'all' if done == self.size else _mib(done)} compared"


def advertised_mr(bench: Bench) -> str:
    """At its worst: no page follows another, and it starts at a page's end."""
    size = min(bench.caps.max_mr_size, spare_bytes())
    if size < PAGE:
        raise Skip("too little memory is free")
    pair, span = bench.pair(size=WINDOW), pages(PAGE - 1 + size) * PAGE
    memory = ordinary(span)
    with _lent(bench, memory, IOVA):
        result = Region(pair, memory, IOVA, range(span - PAGE, -1, -PAGE),
                        PAGE - 1, size).compare()
    short = " (bounded by free memory)" * (size < bench.caps.max_mr_size)
    return f"{_mib(size)}{short}, {result}"


def _longest(bench: Bench) -> int:
    """The device raises its limit once there is a user context."""
    device = bench.device
    caps = abi.CAPS.unpack(device.load(device.dsr + abi.DSR.size,
                                       abi.CAPS.size))
    limit = int(bench.mdev.get("max_pinned_bytes"))
    # A part is for the guest's kernel, and our own buffers are pinned too.
    return min(int(caps.max_mr_size), limit - min(limit // 16, RESERVE) - HUGE)


def larger_mr(bench: Bench) -> str:
    """Beyond the advertised size. Only huge pages make a refusal a fault."""
    pair, sure = bench.pair(size=WINDOW), bench.caps.max_mr_size
    longest = _longest(bench) // HUGE * HUGE
    if longest <= sure:
        raise Skip("the device allows no more than it advertises")
    pooled = min(longest, pool_bytes())
    size = pooled if pooled > sure else min(
        longest, spare_bytes() // HUGE * HUGE)
    if size <= sure:
        raise Skip("too little memory is free")

    memory = (from_pool(size) if pooled > sure
              else ordinary(size + HUGE))
    # The guest's addresses must agree with ours within a huge page.
    start = -address_of(memory) % HUGE
    iova = IOVA - start
    with _lent(bench, memory, iova):
        huge = pooled > sure or make_huge(memory, start, size)
        what = f"{_mib(size)} of {'huge' if huge else 'ordinary'} pages"
        try:
            region = Region(pair, memory, iova,
                            range(start, start + size, PAGE), 0, size)
        except OSError as error:
            refusal = f"{what} were refused: {error.strerror}"
            if huge:
                raise AssertionError(refusal) from None
            raise Skip(f"too few huge pages are free; {refusal}") from None
        return f"{what}, {region.compare()}"


CHECKS = (advertised_mr, larger_mr)
