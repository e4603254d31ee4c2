#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""Ordinary programs get from a guest what they get from native Soft-RoCE.

EXACT_ROUNDS lengthens the cases of timing, and EXACT_SEEDS adds programs.
"""

import os

from harness import ktap, traffic
from harness.guest import MODES, Guest, guest, second_guest
from harness.host import host
from harness.ktap import equal

ROUNDS = os.environ.get("EXACT_ROUNDS")
SEEDS = int(os.environ.get("EXACT_SEEDS", 1))
STEPS = 120


def exact(client, server, cases="all", variables=""):
    """The client's device is under test."""
    if ROUNDS:
        variables = f"ROUNDS={ROUNDS} {variables}"
    output = traffic.finish(traffic.start_own(
        client, server, f"env {variables} verbs_exact", cases, 280))
    assert "passed" in output, output
    return output


def native():
    for cases in ("all", "late_inline"):
        exact(host(), host(), cases)


def programs(mode):
    machine = guest(mode)
    before = machine.mdev.gauges()["mr_used"]
    exact(machine, host())
    machine.mdev.check_gauges({"mr_used": before})


def random_output(machine, seed):
    output = machine.run(f"verbs_random {machine.device} "
                         f"{machine.gid_index()} {seed} {STEPS}", 240)
    assert output.endswith("finished\n"), output[-2000:]
    return output


def random_programs(mode):
    """Each mode and each path gets seeds of its own."""
    machine = guest(mode)
    first = 1000 * MODES.index(mode)
    for number, direct in enumerate(("off", "self") * SEEDS):
        machine.mdev.set("direct", direct)
        before = machine.mdev.stats()
        equal(random_output(machine, first + number),
              random_output(host(), first + number),
              f"the output for seed {first + number}")
        equal(machine.mdev.since(before)["direct_tx"] > 0, direct == "self")


def late_inline(mode):
    """The server checks the bytes. Only a polled program may fail, once."""
    machine = guest(mode)
    first = exact(machine, host(), "late_inline")
    equal(machine.mdev.stats()["inline_late"], first.count("failed"))
    if mode != "auto":
        equal("failed" in first, mode == "poll", first)
    assert "succeeded" in exact(machine, host(), "late_inline")


def between_linked_guests():
    guests = guest("auto"), second_guest()
    for machine in guests:
        machine.mdev.set("direct", "all")
    exact(*guests, "prompt_peer,long_receives,full_send_queue")
    assert guests[0].mdev.stats()["direct_rx"], "nothing was copied"


def ucx_with_no_variable():
    guests = guest("auto"), second_guest()
    before = guests[0].mdev.stats()
    traffic.finish(traffic.over_tcp(
        *guests, "ucx_perftest -p {port} -t tag_bw -s 100000 -n 50 -w 10",
        120))
    assert guests[0].mdev.since(before)["tx_len"] >= 50 * 100000


def signals_with_the_interrupt_elsewhere():
    """Another vCPU handles each response, and is busy with the NIC."""
    ktap.release(keep=1)
    with Guest(cpus=2) as machine:
        machine.run(
            "set -e; irq=$(grep -m 1 vmw_pvrdma /proc/interrupts); "
            "echo 2 >/proc/irq/$((${irq%%:*}))/smp_affinity")
        before = machine.mdev.gauges()["mr_used"]
        with machine.start(f"taskset 2 ping -q -i 0.01 {host().address}",
                           300) as load:
            exact(machine, host(), "signals", "MEBIBYTES=256 taskset 1")
            load.stop()
        machine.mdev.check_gauges({"mr_used": before})
        equal(machine.mdev.stats()["regs_reads"], 0, "reads through QEMU")


ktap.case(native)
for name in MODES:
    for function in (programs, random_programs):
        ktap.add_case(f"{name}_{function.__name__}", function, name)
    if name == "auto":
        ktap.case(between_linked_guests)
        ktap.case(ucx_with_no_variable)
    ktap.add_case(f"{name}_late_inline", late_inline, name)
ktap.case(signals_with_the_interrupt_elsewhere)
ktap.main()
