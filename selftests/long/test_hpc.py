#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""UCX and Open MPI between two guests, with the manual's settings."""

import contextlib
import re

from harness import ktap, traffic
from harness.guest import guest, second_guest
from harness.ktap import Skip, equal
from harness.machine import SHELL_PORT
from harness.manual import block

# In place of ssh, for mpirun to start its daemon.
AGENT = f"""#!/bin/sh
peer=$1; shift; exec >/dev/null 2>&1
echo "$*" | socat -t 300 - TCP:$peer:{SHELL_PORT}"""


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
    command = "ucx_perftest -p {port} "
    with over_the_device("ucx_perftest", size * count) as pair:
        output = traffic.finish(traffic.over_tcp(
            *pair, command + f"-t {test} -s {size} -n {count} -w 10 -f", 120))
    assert re.search(rf"^ +{count} +\d", output, re.M), output


def mpi_job():
    """NetPIPE checks every byte, at sizes up to 256 KiB."""
    with over_the_device("NPopenmpi", 2 << 20) as (first, second):
        for machine in (first, second):
            machine.run(f"cat >/tmp/agent <<'END'\n{AGENT}\nEND\n"
                        "chmod +x /tmp/agent")
        output = first.run(
            "export OMPI_MCA_plm_rsh_agent=/tmp/agent "
            "OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1\n"
            f"HOSTS={first.address},{second.address}\n"
            "PROGRAM='NPopenmpi -i -n 3 -u 262144 -o /dev/null'\n" +
            block("programs", "mpi-job"), 200)
    results = re.findall(r"Integrity check (\w+)", output)
    assert len(results) > 20, output
    equal(set(results), {"passed"})


for arguments in (("tag_bw", 100000, 50), ("tag_lat", 1000, 200),
                  ("ucp_put_bw", 4000, 200), ("ucp_get", 4000, 200)):
    ktap.add_case(f"ucx_{arguments[0]}", ucx_perftest, *arguments)
ktap.add_case("mpi_job", mpi_job, seconds=500)
ktap.main()
