# SPDX-License-Identifier: GPL-2.0
"""Whether the host kernel's memory stays as it was."""

import collections
import re
import statistics
import time
from pathlib import Path

from .ktap import Skip, equal, note

KMEMLEAK = Path("/sys/kernel/debug/kmemleak")
# Caches come and go in proportion to what the kernel has.
NOISE_KB, NOISE_SHARE = 1024, 0.01
LEAST_SAMPLES = 8


def kernel_kb():
    return sum(map(int, re.findall(
        r"^(?:SUnreclaim|VmallocUsed|Percpu|KernelStack): +(\d+)",
        Path("/proc/meminfo").read_text(), re.M)))


def cache_kb():
    """Returns the size of each slab cache, by its name."""
    lines = Path("/proc/slabinfo").read_text().splitlines()[2:]
    return collections.Counter({
        name: int(count) * int(size) // 1024
        for name, _, count, size, *_ in map(str.split, lines)})


def empty_caches():
    """Frees what the kernel would give back under pressure.

    The dentries of a removed mdev stay cached, and hold its sysfs nodes. A
    drop spares those that were used since the last, so it takes several.
    KASAN holds freed objects back, by the megabyte, until a shrink.
    """
    for _ in range(5):
        Path("/proc/sys/vm/drop_caches").write_text("2")
    if not KMEMLEAK.exists():
        return
    for name, size in cache_kb().items():
        if size > NOISE_KB // 4:
            Path("/sys/kernel/slab", name, "shrink").write_text("1")


class Watch:
    def __init__(self):
        self.samples, self.caches = [], []

    def sample(self):
        empty_caches()
        self.samples.append(kernel_kb())
        self.caches.append(cache_kb())

    def growth(self):
        """Names the caches that grew most in the second half, with KiB."""
        half = self.caches[len(self.caches) // 2:]
        return dict((half[-1] - half[0]).most_common(5)) if half else {}

    def check_flat(self):
        """The first half is for caches to fill."""
        assert len(self.samples) >= LEAST_SAMPLES, (
            f"{len(self.samples)} samples are too few to show a trend")
        quarter = len(self.samples) // 4
        early = statistics.median(self.samples[-2 * quarter:-quarter])
        late = statistics.median(self.samples[-quarter:])
        note(f"kernel memory: {early:.0f} KiB, then {late:.0f} KiB")
        assert late - early < NOISE_KB + NOISE_SHARE * early, (
            f"it grows: {self.growth()}")


def check_no_leaks():
    """kmemleak reports what two scans agree on, and is 5 seconds old."""
    if not KMEMLEAK.exists():
        raise Skip("needs a kernel with kmemleak: make test-fast")
    for pause in (3, 2):
        time.sleep(pause)
        KMEMLEAK.write_text("scan")
    equal(KMEMLEAK.read_text()[:4000], "", "kmemleak's report")
