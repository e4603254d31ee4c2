#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""As many guests as the GID table takes, and the tool's speed with 100."""

import contextlib
import io
import time
from ipaddress import ip_address

from driver.device import Device
from driver.objects import Link, Pd
from harness import ktap, traffic
from harness.guest import Guest
from harness.host import DEVICE, address, address6, host
from harness.ktap import equal, note
from harness.mdev import Mdev
from harness.tool import CLEAN, ctl, one_line, snapshot
from pvrdma_mdev import cli
from pvrdma_mdev.base import links
from pvrdma_mdev.doctor import software
from pvrdma_mdev.host.mdev import Parent
from pvrdma_mdev.net import wiring

FIRST = 100


def quickly(command):
    """As ctl(), but with no new Python, which is slow to start here."""
    with contextlib.redirect_stdout(io.StringIO()) as output:
        equal(cli.run(command.split()), 0, command)
    return output.getvalue()


def creation(number, options=""):
    return (f"create --transient -p {DEVICE} -a {address(number)},"
            f"{address6(number)} {options}")


def create(stack, number, options=""):
    mdev = Mdev.existing(quickly(creation(number, options)).split("/")[-1]
                         .strip())
    stack.callback(quickly, f"remove {mdev.uuid}")
    return mdev


def connects(mdev, own):
    host().await_gid(own)
    with Device(mdev, own, 2) as device:
        Link(Pd(device.start())).check()


def every_guest_connects_until_create_refuses():
    before, real = snapshot(), Guest()
    with contextlib.ExitStack() as stack:
        mdevs = {FIRST: create(stack, FIRST, "--direct off")}
        host().await_gid(links.link_local(mdevs[FIRST].get("mac")))
        # Each takes three GIDs. The real guest needs two, and comes last.
        count = (Parent(DEVICE).gids().count(None) - 2) // 3
        for number in range(FIRST + 1, FIRST + 1 + count):
            mdevs[number] = create(stack, number, "--direct off")
        note(f"{len(mdevs)} guests")
        assert len(mdevs) > 80
        with real:
            one_line("pvrdmactl " + creation(FIRST + 1 + count),
                     "can send from only 256 GIDs")
            for number, mdev in mdevs.items():
                for own in (address(number), address6(number)):
                    connects(mdev, ip_address(own))
            for own in (real.address, real.address6):
                traffic.rping(host(), real, own, count=2)
    equal(snapshot(), before)


def best_times():
    def seconds(command):
        start = time.monotonic()
        ctl(command)
        return time.monotonic() - start
    return {command: min(seconds(command) for _ in range(5))
            for command in ("doctor", "list", "stat")}


def a_hundred_devices_take_at_most_five_times_as_long():
    with contextlib.ExitStack() as stack:
        for number in range(FIRST, FIRST + 100):
            mdev = create(stack, number, "--no-gid0 --doorbell poll")
            stack.enter_context(Device(mdev, address(number), 2))
            if number == FIRST:
                equal(ctl("doctor --reset-counters"), CLEAN)
                few = best_times()
        many = best_times()
        note("\n".join(f"{command}: {few[command]:.2f} s, and {time:.2f} s"
                       for command, time in many.items()))
        assert ctl("stat").count("\n") < 24
        assert all(many[command] <= 5 * few[command] for command in few)


# In one process, commands need no lock against each other.
wiring.begin = lambda dry_run: None
software.QEMUS = ()
for function in (every_guest_connects_until_create_refuses,
                 a_hundred_devices_take_at_most_five_times_as_long):
    ktap.add_case(function.__name__, function, seconds=1700)
ktap.main()
