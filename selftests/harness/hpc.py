# SPDX-License-Identifier: GPL-2.0
"""Runs UCX's and Open MPI's programs on two machines."""

import contextlib
import re
from typing import Iterator

from . import SELFTESTS, traffic
from .machine import SHELL_PORT, Machine
from .manual import block

# In place of ssh, for mpirun to start its daemon.
AGENT = f"""#!/bin/sh
peer=$1; shift; exec >/dev/null 2>&1
echo "$*" | socat -t 3000 - TCP:$peer:{SHELL_PORT}"""


def ucx_perftest(client: Machine, server: Machine, test: str, size: int,
                 count: int) -> tuple[float, float]:
    """The mean latency in microseconds, and the bandwidth in MB/s."""
    port = traffic.new_port()
    command = f"ucx_perftest -p {port}"
    output = traffic.finish(traffic.started(
        client, server, f"{command} -t {test} -s {size} -n {count} "
        f"-w {count // 10} -f {server.address}", command, traffic.await_tcp,
        port, 200))
    assert (row := re.search(rf"^ +{count} +(\d.*)", output, re.M)), output
    columns = row[1].split()
    # UCX's megabytes are mebibytes.
    return float(columns[2]), float(columns[4]) * 2**20 / 1e6


def mpi_command(first: Machine, second: Machine, program: str,
                rdma: bool = True) -> str:
    """With the manual's options, or with none if the guests have only TCP."""
    for machine in (first, second):
        machine.run(f"cat >/tmp/agent <<'END'\n{AGENT}\nEND\n"
                    "chmod +x /tmp/agent")
    return (
        "export OMPI_MCA_plm_rsh_agent=/tmp/agent "
        "OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1\n"
        f"HOSTS={first.address},{second.address}\nPROGRAM='{program}'\n" +
        (block("programs", "mpi-job") if rdma else
         "mpirun -H $HOSTS $PROGRAM"))


def mpirun(first: Machine, second: Machine, program: str,
           rdma: bool = True) -> str:
    return first.run(mpi_command(first, second, program, rdma), 300)


@contextlib.contextmanager
def all_to_all(first: Machine, second: Machine) -> Iterator[None]:
    """A job that checks each result, and runs until the block ends."""
    first.run("rm -f /tmp/enough")
    with first.start(mpi_command(
            first, second, f"{SELFTESTS}/mpi_check /tmp/enough"), 3000) as job:
        try:
            yield
        except AssertionError as error:
            raise AssertionError(f"{error}\n{job.stop()[:2000]}") from None
        first.run("touch /tmp/enough")
        assert "all-to-all" in job.wait(), job.output


def mpi_check(first: Machine, second: Machine, seconds: float,
              rdma: bool = True) -> tuple[float, float]:
    """The microseconds of a message and of an all-to-all, both checked."""
    output = mpirun(first, second, f"{SELFTESTS}/mpi_check {seconds}", rdma)
    assert (row := re.search(r"ping-pong (\S+) all-to-all (\S+)", output)), \
        output
    return float(row[1]), float(row[2])
