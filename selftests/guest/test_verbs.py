#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""Verbs programs between a guest and its host, in every doorbell mode."""

import contextlib
import os
import time
from pathlib import Path

from harness import ktap, traffic
from harness.guest import MODES, guest, second_guest
from harness.host import host
from harness.ktap import equal
from harness.trace import Trace, check_invariants, check_mappings_pair

PINGPONGS = ("ibv_rc_pingpong -c -n 100", "ibv_ud_pingpong -c -s 1000 -n 100",
             "ibv_srq_pingpong -c -q 4 -n 100")
PERFTESTS = tuple(f"ib_{verb}_{kind} -n 200" +
                  ("" if verb == "atomic" else " -s 2000")
                  for verb in ("send", "write", "read", "atomic")
                  for kind in ("lat", "bw"))


def both_ways(mode):
    machine = guest(mode)
    return (machine, host()), (host(), machine)


def contract(mode):
    for client, server in both_ways(mode):
        traffic.verbs_check(client, server)


def pingpongs(mode):
    for client, server in both_ways(mode):
        for command in PINGPONGS:
            output = traffic.pingpong(client, server, command)
            assert "100 iters" in output and "invalid" not in output, output


def perftests(mode):
    for client, server in both_ways(mode):
        for command in PERFTESTS:
            equal(traffic.perftest(client, server, command)[1], 200, command)


def known_traffic(mode):
    """Counters and events agree with each other and with what was sent."""
    machine = guest(mode)
    with Trace(machine.mdev) as trace:
        traffic.pingpong(machine, host(), "ibv_rc_pingpong -n 100 -s 1000 -e")
        traffic.perftest(machine, host(), "ib_write_bw -s 1000 -n 50")
    check_invariants(trace)
    check_mappings_pair(trace)
    equal((trace.counters["tx"], trace.counters["tx_len"]), (150, 150000))
    equal((len(trace.of("post_send")), len(trace.of("post_rw"))), (100, 50))
    equal(len(trace.of("wc_recv", status="SUCCESS")), 100)
    equal(trace.failures(), [])

    used = {name for name in ("trap", "kvm", "poll")
            if trace.counters[f"uar_writes_{name}"]}
    equal(used, {"kvm", "poll"} if mode == "auto" else {mode}, "modes")
    equal(machine.mdev.get("doorbell_active"), mode)


def events_are_not_lost(mode):
    rounds = 5000 if mode in ("auto", "poll") else 500
    output = traffic.pingpong(guest(mode), host(),
                              f"ibv_rc_pingpong -e -s 64 -n {rounds}", 280)
    assert f"{rounds} iters" in output, output


def inline_data(mode):
    """As the program's first sends, and after other traffic."""
    machine = guest(mode)
    for cases in ("inline_data", "lists,inline_data"):
        traffic.verbs_check(machine, host(), cases)
    equal(machine.mdev.stats()["inline_late"], 0)


def stream(writes, most_exits):
    machine = guest("auto")
    before = machine.mdev.stats()
    traffic.perftest(machine, host(), f"ib_write_bw -s 64 -n {writes}")
    moved = machine.mdev.since(before)
    equal(moved["tx"], writes)
    exits = moved["uar_writes_kvm"] + moved["uar_writes_trap"]
    assert exits < most_exits, f"{exits} exits: {moved}"


def busy_guest_does_not_exit():
    if ktap.SLOW > 1:
        raise ktap.Skip("a request takes longer than an exit under a debug "
                        "kernel, so auto keeps making trials of exits")
    stream(50000, 500)


def deep_queue_is_mostly_polled():
    """Under a debug kernel, a trial has fewer requests than the queue has."""
    stream(40000, 20000)


def polling_stops_when_it_loses():
    """The worker and the spinning vCPU get one CPU between them.

    The second program posts its receives 500 at a time.
    """
    machine, allowed = guest("auto"), os.sched_getaffinity(0)

    def confine(cpus):
        # On Linux 6.1, the workers are not among QEMU's threads.
        for task in (*Path(f"/proc/{machine.qemu.pid}/task").iterdir(),
                     *machine.mdev.threads().values()):
            with contextlib.suppress(ProcessLookupError):
                os.sched_setaffinity(int(task.name), cpus)

    confine({min(allowed)})
    try:
        for run, program in ((traffic.perftest, "ib_read_lat"),
                             (traffic.pingpong, "ibv_rc_pingpong")):
            before = machine.mdev.stats()
            run(machine, host(), f"{program} -s 64 -n 1000")
            moved = machine.mdev.since(before)
            assert moved["poll_slower"] and moved["uar_writes_kvm"] > 500, (
                program, moved)
    finally:
        confine(allowed)


def idle_device_sleeps():
    machine = guest("auto")
    with traffic.start_own(machine, host(), "verbs_bench", "hold 4") as jobs:
        jobs[0].expect("holding")
        time.sleep(1)
        before = machine.mdev.cpu_seconds()
        time.sleep(5)
        used = machine.mdev.cpu_seconds() - before
    assert used < 0.05, f"{used} s of CPU time in 5 s"


def two_guests():
    first, second = guest("auto"), second_guest()
    traffic.verbs_check(first, second)
    for command in PINGPONGS:
        traffic.pingpong(second, first, command)


def on_the_direct_path(first, second):
    with Trace(first.mdev) as trace:
        traffic.pingpong(first, second, PINGPONGS[0])
    check_invariants(trace)
    assert trace.counters["direct_tx"] >= 99, trace.counters
    traffic.verbs_check(first, second)
    traffic.rping(first, second)


def two_guests_direct():
    guests = guest("auto"), second_guest()
    for machine in guests:
        machine.mdev.set("direct", "all")
    on_the_direct_path(*guests)


def one_guest_direct():
    """Its two programs take turns on one vCPU, so they wait for events."""
    machine = guest("auto")
    before = machine.mdev.stats()
    output = traffic.pingpong(machine, machine, PINGPONGS[0] + " -e")
    assert "100 iters" in output and "invalid" not in output, output
    traffic.rping(machine, machine)
    assert machine.mdev.since(before)["direct_tx"] >= 200


def nothing_is_left():
    guest("auto")
    assert host().verbs_objects(), "the guest's own objects are not listed"
    ktap.release(keep=1)
    equal(host().verbs_objects(), [])


for name in MODES:
    for function in (contract, known_traffic, events_are_not_lost):
        ktap.add_case(f"{name}_{function.__name__}", function, name)
    # In the mode poll, a program's first inline sends fail; see test_exact.py.
    if name != "poll":
        ktap.add_case(f"{name}_inline_data", inline_data, name)
# The contract has covered these programs' verbs in every mode.
for function in (pingpongs, perftests):
    ktap.add_case(f"auto_{function.__name__}", function, "auto")
for function in (busy_guest_does_not_exit, deep_queue_is_mostly_polled,
                 polling_stops_when_it_loses, idle_device_sleeps, two_guests,
                 two_guests_direct, one_guest_direct, nothing_is_left):
    ktap.add_case(f"auto_{function.__name__}", function)
ktap.main()
