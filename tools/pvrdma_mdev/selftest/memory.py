# SPDX-License-Identifier: GPL-2.0
"""Memory for selftest's large MRs: how much to take, and of which pages."""

import contextlib
import mmap
import re
from pathlib import Path

HUGE = 2 << 20
MAP_HUGE_2MB = 0x40000 | 21 << 26
POOL = Path("/sys/kernel/mm/hugepages/hugepages-2048kB")
CGROUPS = Path("/sys/fs/cgroup")


def _field(path: str, name: str) -> int:
    """In bytes. It is 0 if the kernel has no such field."""
    found = re.search(rf"^{name}:\s+(\d+) kB", Path(path).read_text(), re.M)
    return int(found[1]) << 10 if found else 0


def spare_bytes() -> int:
    """A quarter of what is free, on the host and in our cgroups."""
    free = [_field("/proc/meminfo", "MemAvailable")]
    with contextlib.suppress(OSError):
        own = Path(Path("/proc/self/cgroup").read_text()
                   .partition("0::/")[2].strip())
        for group in (own, *own.parents):
            with contextlib.suppress(OSError, ValueError):
                most, used = (int((CGROUPS / group / name).read_text())
                              for name in ("memory.max", "memory.current"))
                free.append(most - used)
    return max(min(free), 0) // 4


def pool_bytes() -> int:
    """The huge pages that nobody has or has reserved."""
    try:
        free, reserved = (int((POOL / f"{name}_hugepages").read_text())
                          for name in ("free", "resv"))
    except OSError:
        return 0
    return (free - reserved) * HUGE


def ordinary(size: int, flags: int = 0) -> mmap.mmap:
    return mmap.mmap(-1, size, mmap.MAP_PRIVATE | flags)


def from_pool(size: int) -> mmap.mmap:
    return ordinary(size, MAP_HUGE_2MB)


def make_huge(memory: mmap.mmap, start: int, size: int) -> bool:
    """Asks for transparent huge pages, and says if the range has only such."""
    try:
        memory.madvise(mmap.MADV_HUGEPAGE, start, size)
    except OSError:
        return False
    before = _field("/proc/self/smaps_rollup", "AnonHugePages")
    for offset in range(start, start + size, HUGE):
        memory[offset] = 0
    return _field("/proc/self/smaps_rollup", "AnonHugePages") - before >= size
