#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""Stock guests of one group move while MPI and storage run between them."""

import contextlib
import json
import os
import time

from harness import hpc, ktap, storage
from harness.host import host
from harness.ktap import equal, note
from harness.migratable import (NUMBER, FarHome, Mover, in_a_group,
                                need_migration)
from harness.peer import other_host

MEMORY = "384M"
# Rounds of memory that keep the downtime within NVMe's keep-alive time.
LIVE = 2
# A connection message with its headers has this many bytes in an IPv4 packet.
MAD_PACKET = 20 + 8 + 12 + 8 + 256 + 4


@contextlib.contextmanager
def two_guests(*hosts):
    need_migration()
    with in_a_group(*hosts), \
            Mover(memory=MEMORY, settings="--direct all") as first, \
            Mover(NUMBER + 1, memory=MEMORY,
                  settings="--direct all") as second, \
            host().start("exec pvrdmactl errors", 3000) as errors:
        try:
            yield first, second
        except AssertionError:
            note(errors.stop()[:3000])
            raise
        equal([one.count("qps_lost") for one in (first, second)], [0, 0],
              "qps_lost")


@contextlib.contextmanager
def verified_disk(initiator, target):
    """fio writes and checks, and the initiator must never reconnect."""
    with storage.nvme_disk(initiator, target, 8) as disk:
        with storage.verifying(initiator, 200, nvme=disk):
            yield
        equal(initiator.run("dmesg | grep -iE 'nvme.*(reconnect|error)'",
                            check=False), "", "the initiator's log")


def cancel_late(home):
    home.monitor("migrate_set_capability pause-before-switchover on")
    home.start_migration("exec:cat >/dev/null")
    home.await_migration("pre-switchover")
    home.monitor("migrate_cancel")
    home.await_migration("cancelled")
    home.await_running()
    home.monitor("migrate_set_capability pause-before-switchover off")


def move_together(*movers):
    for mover in movers:
        mover.spare.receive()
    for mover in movers:
        mover.here.start_migration(mover.spare.uri)
    for mover in movers:
        mover.here.await_migration("completed")
        mover.spare.await_running()
    for mover in movers:
        mover.swap()


def pause(home):
    home.monitor("stop")
    time.sleep(2)
    home.monitor("cont")


def mpi_on_one_host():
    with two_guests() as (first, second), hpc.all_to_all(first.here,
                                                         second.here):
        for step in (*(first.move, second.move) * 5,
                     lambda: move_together(first, second),
                     lambda: cancel_late(first.here),
                     lambda: pause(second.here)):
            first.await_traffic()
            step()
        first.await_traffic()
        before = first.here.mdev.stats()
        first.await_traffic()
        moved = first.here.mdev.since(before)
        note(f"{moved['direct_tx']} of {moved['tx']} requests are copied")
        assert moved["direct_tx"] > 0.9 * moved["tx"]


def nvme_on_one_host():
    with two_guests() as (first, second), verified_disk(first.here,
                                                        second.here):
        for mover in (first, second):
            first.await_traffic()
            mover.move(LIVE)
        first.await_traffic()


@contextlib.contextmanager
def bad_network():
    """The wire drops, repeats, reorders and corrupts the group's messages."""
    wire = os.environ["PVRDMA_WIRE"]
    host().run(f"""set -e; modprobe sch_netem
        tc qdisc add dev {wire} root handle 1: prio bands 2 priomap {'0 ' * 16}
        tc qdisc add dev {wire} parent 1:2 netem loss 15% duplicate 20% \\
            corrupt 10% delay 20ms reorder 40%
        tc filter add dev {wire} parent 1: protocol ip u32 \\
            match u16 {MAD_PACKET} 0xffff at 2 match ip dport 4791 0xffff \\
            flowid 1:2""")
    try:
        yield
        queue, = (one for one in json.loads(host().run(
            f"tc -s -j qdisc show dev {wire}")) if one["kind"] == "netem")
        note(f"{queue['drops']} of {queue['packets']} messages were dropped")
        assert queue["drops"]
    finally:
        host().run(f"tc qdisc del dev {wire} root")


def on_two_hosts(job, moves, rounds):
    """The first guest goes to the other host, and later comes back."""
    with two_guests(other_host()) as (first, second), FarHome() as far, \
            job(first.here, second.here):
        second.await_traffic()
        first.here.move_to(far, rounds)
        first.here.restart_incoming()
        for number in range(moves - 2):
            second.await_traffic()
            with bad_network() if number == 1 else contextlib.nullcontext():
                second.move(rounds)
                second.await_traffic()
        second.await_traffic()
        far.move_to(first.here, rounds)
        second.await_traffic()


for case in (mpi_on_one_host, nvme_on_one_host):
    ktap.add_case(case.__name__, case, seconds=2400)
ktap.add_case("mpi_on_two_hosts", on_two_hosts, hpc.all_to_all, 10, 0,
              seconds=2400)
ktap.add_case("nvme_on_two_hosts", on_two_hosts, verified_disk, 3, LIVE,
              seconds=2400)
ktap.main()
