#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""Migrates each of two stock guests while an MPI job runs between them."""

from harness import hpc, ktap
from harness.migratable import NUMBER, Mover, in_a_group


def show_move(mover: Mover) -> None:
    mover.await_traffic()
    print(f"\n== Migrating {mover.here.name} to another QEMU", flush=True)
    resumed = mover.count("qps_resumed")
    downtime = mover.here.move_to(mover.spare)["downtime"]
    mover.swap()
    mover.await_traffic()
    print(f"It stood still for {downtime} ms. The job goes on, with "
          f"{mover.count('qps_resumed') - resumed} QPs connected again and "
          f"{mover.count('qps_lost')} lost.", flush=True)


def main() -> None:
    print("== Booting two guests of one group, and starting an Open MPI "
          "all-to-all that checks each result", flush=True)
    try:
        with in_a_group(), Mover(settings="--direct all") as first, \
                Mover(NUMBER + 1, settings="--direct all") as second, \
                hpc.all_to_all(first.here, second.here):
            show_move(first)
            show_move(second)
        print("\n== The job has ended, and every result was right")
    finally:
        ktap.release()


main()
