#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""The cases that test_nested.py runs in a guest, on its own vmw_pvrdma.

NESTED_PARENT is that device, and NESTED_ADDRESS an address of its interface.
"""

import contextlib
import os
import subprocess
from pathlib import Path

from driver import exercise
from driver.abi import PAGE, Event
from driver.device import Device
from driver.exercise import arrived, must_fail
from driver.objects import Link, Mr, Pd
from harness import ktap, strict
from harness.ktap import case, equal, wait_for
from harness.mdev import Mdev

PARENT, ADDRESS = os.environ["NESTED_PARENT"], os.environ["NESTED_ADDRESS"]
LACKS = {strict.SRQ}
MR_PAGES = 128


def new_mdev():
    mdev = Mdev(PARENT, addresses=ADDRESS)
    strict.keep_on_device(mdev)
    return mdev


@contextlib.contextmanager
def new_device():
    with new_mdev() as mdev, Device(mdev, ADDRESS, 16) as device:
        yield device.start()


@case
def mapped_every_verb():
    with new_device() as device:
        exercise.every_verb(device, LACKS)


@case
def mapped_every_stop():
    with new_device() as device:
        exercise.every_stop(device, LACKS)


@case
def mapped_the_longest_mr():
    with new_device() as device:
        equal(device.caps.max_mr_size, (MR_PAGES - 1) * PAGE, "the limit")
        link = Link(Pd(device, device.new_context()), length=MR_PAGES * PAGE)
        data = link.source.randomize()
        link.write()
        link.a.cq.take()
        arrived(link.sink, data)
        must_fail(lambda: Mr(link.a.pd, (MR_PAGES + 1) * PAGE), "a longer MR")


@case
def bounce_buffers_are_refused():
    with contextlib.closing(ktap.Log("/dev/kmsg")) as log, \
            new_mdev() as mdev, Device(mdev, ADDRESS, 16) as device:
        must_fail(lambda: Mr(Pd(device.start())), "an MR")
        lines = [line for line in log.read().splitlines() if "bounce" in line]
        assert "pvrdma_mdev" in str(lines), lines


@case
def unbinding_does_not_wait_for_the_vmm():
    function = Path("/sys/class/infiniband", PARENT, "device").resolve()
    mdev = new_mdev()
    with Device(mdev, ADDRESS, 16) as device:
        Link(Pd(device.start())).check()
        exercise.busy_link(Pd(device))
        unbind = subprocess.Popen(
            ["sh", "-c", f"echo {function.name} >{function}/driver/unbind"])
        equal(unbind.wait(30), 0, "the status of the unbinding")
        device.await_event(Event.DEVICE_FATAL, 1)
        must_fail(device.start, "a set-up")
    wait_for(lambda: not mdev.path.exists(), "the mdev to go")


ktap.main()
