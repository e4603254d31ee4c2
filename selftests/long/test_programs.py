#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""Programs that users run, as Documentation/programs.rst lists them.

Each runs between a guest and its host, both ways, and between two guests.
"""

import contextlib
import re

from harness import ktap, lio, storage, traffic
from harness.guest import MODES, Guest, guest, second_guest
from harness.host import host, need_lab
from harness.ktap import Skip, equal
from harness.manual import block

PAIRS = {"to_host": lambda: (guest("auto"), host()),
         "from_host": lambda: (host(), guest("auto")),
         "two_guests": lambda: (guest("auto"), second_guest())}


@contextlib.contextmanager
def over_the_device(pair, program, least):
    """At least so many bytes are sent or received through our guest's mdev."""
    client, server = PAIRS[pair]()
    if not client.succeeds(f"command -v {program}"):
        raise Skip(f"{client.name} lacks {program}")
    mdev = guest("auto").mdev
    before = mdev.stats()
    yield client, server
    moved = mdev.since(before)
    assert moved["completions"] >= least, moved
    equal((moved["tx_err"], moved["inline_late"]), (0, 0))


def libfabric(pair, endpoint):
    """With -c it compares every byte."""
    def command(machine):
        native = machine is host() and endpoint == "rdm"
        return (block("programs", "libfabric-settings") * native +
                f"fi_pingpong -p verbs -e {endpoint} -c -I 10")

    with over_the_device(pair, "fi_pingpong", 100) as (client, server):
        port = traffic.new_port()
        output = traffic.finish(traffic.started(
            client, server, f"{command(client)} -P {port} {server.address}",
            f"{command(server)} -B {port}", traffic.await_tcp, port, 200))
    assert re.search(r"^1m +10 +=10 ", output, re.M), output


@contextlib.contextmanager
def tcp_delayed(server):
    """qperf tells its port before it listens, so its client must be slower."""
    where = f"dev {guest('auto').tap if server is host() else 'eth0'} root"
    server.run(f"tc qdisc add {where} netem delay 200ms")
    try:
        yield
    finally:
        server.run(f"tc qdisc del {where}")


def qperf(pair):
    tests = ("rc_lat", "rc_bw", "rc_bi_bw", "rc_rdma_read_bw",
             "rc_rdma_write_lat", "rc_rdma_write_bw", "rc_fetch_add_mr",
             "ver_rc_compare_swap")
    with over_the_device(pair, "qperf", 100) as (client, server), \
            tcp_delayed(server):
        port = traffic.new_port()
        with traffic.started(
                client, server, f"qperf -lp {port} {server.address} -cm1 " +
                " ".join(tests), f"qperf -lp {port}", traffic.await_tcp, port,
                200) as (caller, _):
            output = caller.wait()
    equal(tuple(re.findall(r"^(\w+):\n +\w+ += +[\d.]*[1-9]", output, re.M)),
          tests, output)


def rsockets(pair):
    preload = block("programs", "rsocket-settings")
    with over_the_device(pair, "iperf", 20) as (client, server):
        output = traffic.finish(traffic.over_cm(
            client, server, preload + "iperf -p {port} -n 4M -c {address}",
            preload + "iperf -p {port} -s -P 1", 120))
        assert re.search(r" 4\.\d+ MBytes", output), output
        output = traffic.finish(traffic.over_cm(
            client, server, "rstream -p {port} -T v -S 70000 -I 2 -C 10 "
            "-s {address}", "rstream -p {port} -T v -S 70000 -I 2 -C 10", 120))
        assert "custom" in output and "fail" not in output, output


def scsi(pair, transport):
    """What each end writes, the other reads."""
    need_lab("sets up storage servers")
    with over_the_device(pair, "iscsiadm", 100) as (client, server), \
            lio.scsi_disk(client, server, transport) as (file, disk):
        equal(client.run(f"dd if={disk} bs=1M iflag=direct status=none | "
                         "md5sum"), server.run(f"md5sum <{file}"))
        equal(client.run("head -c 16M /dev/urandom >/tmp/data; md5sum "
                         f"</tmp/data; dd if=/tmp/data of={disk} bs=68k "
                         "oflag=direct status=none; rm /tmp/data"),
              server.run(f"md5sum <{file}"))


def nvme_between_guests():
    need_lab("sets up storage servers")
    client, server = PAIRS["two_guests"]()
    with storage.nvme_disk(client, server, 8) as disk:
        equal(client.run("head -c 8M /dev/urandom | tee /tmp/data | md5sum; "
                         f"dd if=/tmp/data of={disk} bs=128k oflag=direct "
                         "status=none; rm /tmp/data"),
              server.run("md5sum </dev/shm/disk"))


def nfs_between_guests():
    need_lab("sets up storage servers")
    client, server = PAIRS["two_guests"]()
    with storage.nfs_mount(client, server) as (mounted, exported):
        equal(client.run(f"head -c 4M /dev/urandom | tee {mounted}/data | "
                         "md5sum"), server.run(f"md5sum <{exported}/data"))


def threads(mode):
    ktap.release(keep=1)
    with Guest(cpus=2, doorbell=mode) as machine:
        equal(machine.run("nproc"), "2\n")
        for client, server in ((machine, host()), (host(), machine)):
            equal(traffic.finish(traffic.start_own(
                client, server, "threads_check", 300)), "passed\n")
        equal(machine.mdev.stats()["tx"], 2 * 4 * 300)


for name in PAIRS:
    for kind in ("msg", "rdm"):
        ktap.add_case(f"libfabric_{kind}_{name}", libfabric, name, kind)
    ktap.add_case(f"qperf_{name}", qperf, name)
    ktap.add_case(f"rsockets_{name}", rsockets, name)
    for kind in ("iser", "srp"):
        ktap.add_case(f"{kind}_{name}", scsi, name, kind)
ktap.case(nvme_between_guests)
ktap.case(nfs_between_guests)
for name in MODES:
    ktap.add_case(f"threads_{name}", threads, name, seconds=600)
ktap.main()
