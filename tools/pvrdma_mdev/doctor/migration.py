# SPDX-License-Identifier: GPL-2.0
"""doctor's checks of a migratable device."""

from __future__ import annotations

import math
from typing import Iterator

from ..host.devices import Device
from ..host.mdev import need_debugfs
from ..host.vmm import Vmm
from .finding import Finding

# QEMU's defaults.
MIB_PER_SECOND, DOWNTIME_MS = 128, 300
PAGES_PER_MIB = 256

# What each cause of a refusal means, and its cure, in which {} is the UUID.
CAUSES = {
    "limit": ("a limit or a capability is below the source's",
              "make the limits in pvrdmactl show {} as high as the source's"),
    "not-granted": ("one of the guest's addresses is not granted",
                    "give {} the source's addresses with pvrdmactl set"),
    "memlock": ("QEMU's memlock limit or the host's memory is too small",
                "raise QEMU's memlock limit to the source's"),
    "unpinnable": ("the guest's memory cannot be pinned",
                   "give QEMU the source's memory, in no shared file on disk"),
    "host": ("the host's RDMA device has failed, or cannot make an object",
             "mend that device, or choose another"),
    "group": ("the guest has a connection to an address outside this "
              "device's group",
              "give {} the source's group with pvrdmactl set --group"),
    "version": ("a newer module wrote it",
                "install a module at least as new as the source's")}
DAMAGED = ("it is damaged", "save the guest anew")
# Likewise for a refusal to save.
SAVE_CAUSES = {
    "iommufd": ("with iommufd and no dirty log, nothing reports the pages "
                "that the device writes, so a live migration would lose data",
                "start QEMU without iommufd= on the device, or pause the VM "
                "before it migrates"),
    "unwarned": ("the VMM began to save a paused VM without first asking for "
                 "the size of the state",
                 "save or migrate again; for a VMM other than QEMU, first "
                 "run: pvrdmactl set DEVICE --pause hard"),
    "repeated": ("the device has run since a failed save of the paused VM",
                 "in QEMU's monitor: cont; or: virsh resume DOMAIN; then "
                 "save or migrate again")}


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
    meaning, fix = CAUSES.get(cause, DAMAGED)
    return Finding(
        f"a saved state was refused ({cause}): {meaning}; the kernel log has "
        "the details",
        f"# {fix.format(device.uuid)}; then migrate or restore again")


def explain_save(problem: str, cause: str) -> Finding:
    meaning, fix = SAVE_CAUSES[cause]
    return Finding(f"{problem}: {meaning}", f"# {fix}")


def check(device: Device, vmm: Vmm | None) -> Iterator[Finding]:
    """A refused state ends its QEMU, so the device may be closed by now."""
    need_debugfs()
    refused = set()
    for refusal in device.mdev.listing("refusals"):
        if refusal["kind"] == "load":
            yield explain_load(device, refusal["cause"])
        elif refusal["kind"] == "save":
            refused.add(cause := refusal["cause"])
            yield explain_save(f"a save was refused ({cause})", cause)
    if (vmm and vmm.uses_iommufd() and "iommufd" not in refused
            and device.get("dirty_log") != "1"):
        yield explain_save("a live migration will be refused", "iommufd")
    yield from explain_pins(device.mdev.stats()["pinned_pages"])
