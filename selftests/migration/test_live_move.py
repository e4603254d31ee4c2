#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""A stock guest on the routed network moves between two QEMUs of one host.

long/test_moves.py and long/test_routed_guests.py have the many other cases.
"""

from harness import ktap, storage, traffic
from harness.host import host, use_routed
from harness.ktap import equal
from harness.migratable import Home, need_migration


def a_routed_guest_keeps_its_disk_across_a_move():
    use_routed()
    need_migration()
    with Home() as guest, Home(1, True) as other, \
            storage.nvme_disk(guest, host(), 8) as disk:
        traffic.verbs_check(guest, host(), "mtus,events")
        guest.run("head -c 1M /dev/urandom >/tmp/data && "
                  f"dd if=/tmp/data of={disk} oflag=direct bs=64k")
        guest.move_to(other)
        equal([home.mdev.get("running") for home in (guest, other)],
              ["0", "1"])
        guest.run(f"dd if={disk} iflag=direct bs=64k count=16 status=none | "
                  "cmp - /tmp/data")
        assert other.mdev.stats()["tx"] >= 16, "the reads did not use RDMA"
        traffic.rping(guest, host(), count=2)
        traffic.rping(host(), guest, guest.address6, count=2)


ktap.add_case("a_routed_guest_keeps_its_disk_across_a_move",
              a_routed_guest_keeps_its_disk_across_a_move, seconds=600)
ktap.main()
