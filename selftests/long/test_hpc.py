#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""UCX and Open MPI between two guests, with the manual's settings."""

import contextlib
import re

from harness import hpc, ktap
from harness.guest import guest, second_guest
from harness.ktap import Skip, equal


@contextlib.contextmanager
def over_the_device(program, least):
    """So many bytes go through the device, and far fewer through the NICs."""
    pair = guest("auto"), second_guest()
    if not pair[0].succeeds(f"command -v {program}"):
        raise Skip(f"the guest lacks {program}")

    def counters():
        return (sum(one.mdev.stats()["tx_len"] for one in pair),
                sum(int(one.run("cat /sys/class/net/eth0/statistics/tx_bytes"))
                    for one in pair))
    before = counters()
    yield pair
    rdma, tcp = (new - old for new, old in zip(counters(), before))
    assert rdma >= least and tcp < least / 10, f"RDMA {rdma}, TCP {tcp}"


def ucx_perftest(test, size, count):
    with over_the_device("ucx_perftest", size * count) as pair:
        hpc.ucx_perftest(*pair, test, size, count)


def mpi_job():
    """NetPIPE checks every byte, at sizes up to 256 KiB."""
    with over_the_device("NPopenmpi", 2 << 20) as (first, second):
        output = hpc.mpirun(first, second,
                            "NPopenmpi -i -n 3 -u 262144 -o /dev/null")
    results = re.findall(r"Integrity check (\w+)", output)
    assert len(results) > 20, output
    equal(set(results), {"passed"})


for arguments in (("tag_bw", 100000, 50), ("tag_lat", 1000, 200),
                  ("ucp_put_bw", 4000, 200), ("ucp_get", 4000, 200)):
    ktap.add_case(f"ucx_{arguments[0]}", ucx_perftest, *arguments)
ktap.add_case("mpi_job", mpi_job, seconds=500)
ktap.main()
