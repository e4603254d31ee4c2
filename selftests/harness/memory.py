# SPDX-License-Identifier: GPL-2.0
"""Whether the host kernel's memory stays as it was."""

import re
import statistics
import time
from pathlib import Path

from .ktap import equal, note

KMEMLEAK = Path("/sys/kernel/debug/kmemleak")
NOISE_KB = 16 * 1024


def kernel_kb():
    return sum(map(int, re.findall(
        r"^(?:SUnreclaim|VmallocUsed|Percpu|KernelStack): +(\d+)",
        Path("/proc/meminfo").read_text(), re.M)))


class Watch:
    def __init__(self):
        self.samples = []

    def sample(self):
        self.samples.append(kernel_kb())

    def check_flat(self):
        """The first half is for caches, and KASAN's quarantine, to fill."""
        quarter = len(self.samples) // 4
        if not quarter:
            return
        early = statistics.median(self.samples[-2 * quarter:-quarter])
        late = statistics.median(self.samples[-quarter:])
        note(f"kernel memory: {early:.0f} KiB, then {late:.0f} KiB")
        assert late - early < NOISE_KB


def check_no_leaks():
    """On a kernel with kmemleak, which reports what two scans agree on."""
    if KMEMLEAK.exists():
        for _ in range(2):
            time.sleep(3)
            KMEMLEAK.write_text("scan")
        equal(KMEMLEAK.read_text()[:4000], "", "kmemleak's report")
