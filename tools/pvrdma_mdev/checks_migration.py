# SPDX-License-Identifier: GPL-2.0
"""doctor's checks of a migratable device."""

import math
from typing import Iterator

from .devices import Device
from .finding import Finding
from .mdev import need_debugfs

# QEMU's defaults.
MIB_PER_SECOND, DOWNTIME_MS = 128, 300
PAGES_PER_MIB = 256


def explain_pins(pages: int) -> Iterator[Finding]:
    """VFIO reports every pinned page as dirty, however often it was sent."""
    mebibytes = pages / PAGES_PER_MIB
    needed = math.ceil(1000 * mebibytes / MIB_PER_SECOND)
    if needed > DOWNTIME_MS:
        limit = needed + DOWNTIME_MS
        yield Finding(
            "a migration with QEMU's default limits cannot converge: "
            f"{mebibytes:.0f} MiB are pinned, so they are dirty in every "
            f"round, and take {needed} ms at {MIB_PER_SECOND} MiB/s",
            "# before migrating, in QEMU's monitor: migrate_set_parameter "
            f"downtime-limit {limit}; or: virsh migrate-setmaxdowntime DOMAIN "
            f"{limit}")


def explain_load(device: Device, cause: str) -> Finding:
    return Finding(
        f"a saved state was refused, with the cause {cause!r}; the kernel log "
        "has the details",
        f"# make pvrdmactl show {device.uuid} agree with the source's limits "
        "and addresses, with a module at least as new; then migrate again")


def check(device: Device) -> Iterator[Finding]:
    """A refused state ends its QEMU, so the device may be closed by now."""
    need_debugfs()
    for refusal in device.mdev.listing("refusals"):
        if refusal["kind"] == "load":
            yield explain_load(device, refusal["cause"])
    yield from explain_pins(device.mdev.stats()["pinned_pages"])
