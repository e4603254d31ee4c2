# SPDX-License-Identifier: GPL-2.0
"""Devices for tests, and what every test of a refusal checks."""

import contextlib
import functools
from ipaddress import ip_address

from harness import ktap
from harness.host import BRIDGE, address, host
from harness.ktap import fixture, raises, wait_for
from harness.mdev import Mdev
from pvrdma_mdev import network

from .device import Device
from .objects import Link, Pd

OURS, THEIRS, SPARE = address(31), address(32), address(33)


@fixture
def addresses():
    host()
    held = [ip_address(text) for text in (OURS, THEIRS, SPARE)]
    network.connect(BRIDGE, held, None)
    yield
    network.disconnect(BRIDGE, held)


@contextlib.contextmanager
def new_device(own=OURS, megabytes=64, **settings):
    addresses()
    with Mdev(**{"addresses": own} | settings) as mdev, \
            Device(mdev, own, megabytes) as device:
        yield device.start()


@fixture
def bystander():
    """Another guest, whose .link must keep working."""
    addresses()
    with new_device(THEIRS) as device:
        device.link = Link(Pd(device, device.new_context()))
        yield device


def hostile(*routes, **settings):
    """A case that gets a new device. A reset must then undo all it did."""
    def run(function, route):
        other = bystander()
        with new_device(doorbell=route, **settings) as device:
            function(device)
            device.reset()
            device.mdev.check_released()
            Link(Pd(device.start())).check()
        other.link.check()

    def register(function):
        for route in routes or ["trap"]:
            ktap.add_case(function.__name__ + f"_{route}" * (len(routes) > 1),
                          functools.partial(run, function, route))
        return function
    return register


@contextlib.contextmanager
def counted(device, counter):
    before = device.mdev.stats()[counter]
    yield
    wait_for(lambda: device.mdev.stats()[counter] > before, counter, 5)


@contextlib.contextmanager
def refused(device, counter, errno):
    with counted(device, counter), raises(errno):
        yield


def user_pd(device):
    return Pd(device, device.new_context())
