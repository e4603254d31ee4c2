#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""A guest's kernel runs NVMe-oF on a Soft-RoCE that is as strict as a NIC."""

from driver.profiled import nic
from harness import ktap, storage, strict
from harness.guest import Guest
from harness.host import host, need_lab
from harness.ktap import equal

VERIFY = "--rw=randwrite --verify=crc32c --verify_fatal=1"
LOADS = (f"{VERIFY} --bs=4k --iodepth=32 --size=2m",
         f"{VERIFY} --bsrange=512-1m --iodepth=16 --size=8m")


def nvme_verifies(name):
    """The controller's reset stops QPs that have receives posted."""
    need_lab("sets up storage servers")
    nic(name)
    with Guest() as guest:
        for initiator, target in ((guest, host()), (host(), guest)):
            with storage.nvme_disk(initiator, target) as disk:
                initiator.run(f"nvme reset {disk[:-2]}")
                for result in storage.fio_results(
                        storage.start_fio(initiator, disk, *LOADS)):
                    assert result["read"]["io_bytes"], result
                assert strict.get("live_qps"), "the strict device is unused"
    equal([strict.get("live_qps"), strict.get("live_mrs")], [0, 0],
          "the host's QPs and MRs")


for profile in ("mlx5", "irdma"):
    ktap.add_case(f"nvme_on_{profile}", nvme_verifies, profile, seconds=600)
ktap.main()
