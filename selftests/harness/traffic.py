# SPDX-License-Identifier: GPL-2.0
"""Runs the two halves of an RDMA program on two machines."""

import contextlib
import itertools

from . import SELFTESTS
from .ktap import equal, note

_ports = itertools.count(18600)


def new_port():
    return next(_ports)


def await_tcp(machine, port):
    machine.until(f"grep -qs ':{port:04X} 0*:0000 0A' /proc/net/tcp "
                  "/proc/net/tcp6")


def await_cm(machine, port):
    machine.until("rdma resource show cm_id | "
                  f"grep -q 'LISTEN.*:{port} '")


@contextlib.contextmanager
def started(client, server, client_command, server_command, await_server,
            port, seconds):
    """Both jobs, running. A failure shows the server's output too."""
    with server.start(server_command, seconds + 60) as listener:
        try:
            await_server(server, port)
            with client.start(client_command, seconds) as caller:
                yield caller, listener
        except AssertionError as error:
            raise AssertionError(f"{error}\n{listener}:\n"
                                 f"{listener.stop()[-3000:]}") from None


def finish(pair):
    """Waits for both halves, and returns the client's output."""
    with pair as (caller, listener):
        caller.wait()
        listener.wait()
        return caller.output


def over_tcp(client, server, template, seconds):
    port = new_port()

    def command(machine):
        return template.format(device=machine.device, port=port,
                               gid=machine.gid_index())
    return started(client, server, f"{command(client)} {server.address}",
                   command(server), await_tcp, port, seconds)


def pingpong(client, server, command, seconds=120):
    return finish(over_tcp(client, server, command +
                           " -d {device} -g {gid} -p {port}", seconds))


def pingpongs_on_gid_0(client, server):
    for program in ("ibv_rc_pingpong", "ibv_ud_pingpong -s 500"):
        output = finish(over_tcp(client, server, program + " -c -n 10 -g 0 "
                                 "-d {device} -p {port}", 60))
        assert "10 iters" in output and "invalid" not in output, output
        equal(output.count("GID fe80::"), 2, output)


def start_perftest(client, server, command, seconds=120):
    return over_tcp(client, server, command +
                    " -F -d {device} -x {gid} -p {port}", seconds)


def perftest(client, server, command, seconds=120):
    """The numbers in the result's last row."""
    return result_rows(finish(start_perftest(client, server, command,
                                             seconds)))[-1]


def result_rows(output):
    rows = [[float(word) for word in line.split()]
            for line in output.partition("#bytes")[2].splitlines()
            if line.strip()[:1].isdigit()]
    assert rows, output
    return rows


def start_own(client, server, program, arguments, seconds=240):
    """One of the programs that share programs/link.c."""
    return over_tcp(client, server,
                    f"{program} {{device}} {{gid}} {{port}} {arguments}",
                    seconds)


def verbs_check(client, server, cases="all", seconds=240):
    output = finish(start_own(client, server, "verbs_check", cases, seconds))
    assert "passed" in output, output


def over_cm(client, server, client_command, server_command, seconds=90,
            address=None, port=None):
    port = port or new_port()
    values = {"address": address or server.address, "port": port}
    return started(client, server, client_command.format(**values),
                   server_command.format(**values), await_cm, port, seconds)


def perftest_over_cm(client, server, command):
    """The numbers in the result's last row.

    perftest connects twice, and its client does not wait for the server to
    listen again. perftest 4.5 crashes if it comes too early, so it is held.
    """
    port = new_port()
    command, gate = f"{command} -R -F -p {port}", f"/tmp/listening.{port}"
    with over_cm(client, server, f"HOLD_UNTIL={gate} "
                 f"LD_PRELOAD={SELFTESTS}/hold_lookup.so {command} "
                 "{address}", command, port=port) as (caller, listener):
        caller.expect("held before the lookup")
        await_cm(server, port)
        client.run(f"touch {gate}")
        caller.wait()
        listener.wait()
        client.run(f"rm {gate}")
        assert caller.output.count("held before") == 1, caller.output
        return result_rows(caller.output)[-1]


def finish_rping(job):
    """Its output.

    Before rdma-core's pull request 1622, rping frees its event channel on the
    way out under a thread that still reads it, which can then fail.
    """
    output = job.wait(check=False)
    if (job.status == 255
            and "rdma_get_cm_event: Bad file descriptor" in output):
        note(f"{job}: met its own race at exit")
        return output
    return job.wait()


def rping(client, server, address=None, count=10):
    common = f"-V -v -C {count} -a {{address}} -p {{port}}"
    with over_cm(client, server, f"rping -c {common}", f"rping -s {common}",
                 address=address) as (caller, listener):
        for job in (caller, listener):
            equal(finish_rping(job).count("ping data: rdma-ping"), count,
                  f"pings of {job}")
