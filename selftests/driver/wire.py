# SPDX-License-Identifier: GPL-2.0
"""Guestless cases on the routed network, and the traffic that they check.

A Station plays each neighbour and each guest's NIC.
"""

import contextlib
import os
from ipaddress import ip_address
from types import SimpleNamespace
from typing import Callable, ContextManager, Iterator

from harness import ktap, tool
from harness.host import address, address6, host, open_tap, use_routed
from harness.ktap import Skip, equal, wait_for
from harness.station import ROCE_PORT, Station
from harness.tool import CREATE, UUID, V4, V6, routed_snapshot
from pvrdma_mdev.base import links
from pvrdma_mdev.host.mdev import Mdev
from pvrdma_mdev.net.routed import GATEWAY

from .abi import Type
from .device import Device, gid
from .fixtures import user_pd
from .objects import QKEY, Link, Mr, Qp

TAP, MAC = Mdev(UUID).tap, "52:54:00:00:00:0a"
GID0 = str(links.link_local(MAC))
NEIGHBOUR = (address(99), address6(99), "fe80::99")
OPTIONS = f"--mac {MAC} --doorbell poll"


def guestless(*forms: str) -> Callable:
    def run(function: Callable[[], None], form: str) -> None:
        if "PVRDMA_WIRE" in os.environ:
            raise Skip("runs where there is no second host")
        use_routed(form)
        host()
        function()

    def register(function: Callable[[], None]) -> Callable[[], None]:
        for form in forms:
            ktap.add_case(function.__name__ + f"_{form}" * (len(forms) > 1),
                          run, function, form)
        return function
    return register


def created(options: str = "", command: str = CREATE) -> ContextManager[str]:
    return tool.created(f"{OPTIONS} {options}", command, routed_snapshot)


def neighbour(*addresses: str, vlan: int | None = None) -> Station:
    return Station(host().wire, "52:54:00:00:00:99", *addresses or NEIGHBOUR,
                   vlan=vlan)


@contextlib.contextmanager
def nic(tap: str = TAP, own: tuple[str, ...] = (V4, V6)) -> Iterator[Station]:
    with open_tap(tap) as fd, Station(fd, MAC, *own) as station:
        host().until(f"! ip address show dev {tap} | grep -q tentative")
        yield station


@contextlib.contextmanager
def undone(command: str, undo: str) -> Iterator[None]:
    host().run(f"set -e; {command}")
    try:
        yield
    finally:
        host().run(f"set -e; {undo}")


def check_ip(far: Station, near: Station) -> None:
    """Ordinary packets pass both ways between a neighbour and the guest."""
    for own, other in zip(map(str, near.addresses), map(str, far.addresses)):
        mac = far.resolve(own)
        equal(far.resolve(own, mac), mac, "the answer to a unicast probe")
        far.send(mac, own, 7, b"inwards")
        equal(str(near.receive(7, b"inwards").source), other)
        near.send(near.resolve(GATEWAY if ":" in own else other), other, 7,
                  b"outwards")
        equal(str(far.receive(7, b"outwards").source), own)


def check_roce(far: Station, own: str) -> None:
    """So do RoCE packets, between a neighbour and the device."""
    host().await_gid(own)
    other = SimpleNamespace(qpn=99, device=SimpleNamespace(
        gid=gid(far.own_for(ip_address(own)))))
    with Device(Mdev(UUID), own) as device:
        pd, data = user_pd(device.start()), os.urandom(64)
        qp, mr = Qp(pd, Type.UD).connect(), Mr(pd)
        posted = device.mdev.stats()["rx_bufs"]
        qp.receive(mr.sge())
        # In the mode poll, a stranger's datagram could overtake the receive.
        wait_for(lambda: device.mdev.stats()["rx_bufs"] > posted, "its post")
        far.send_roce(far.resolve(own), own, qp.qpn, QKEY, data)
        equal(qp.cq.take().length, 40 + len(data), "length")
        equal(mr.read()[40:40 + len(data)], data)
        qp.send_to(other, mr.sge(len(data), 40))
        qp.cq.take()
        equal(str(far.receive(ROCE_PORT, data).source), own)
        Link(pd).check()


def check_traffic(tap: str = TAP) -> None:
    with neighbour() as far, nic(tap) as near:
        check_ip(far, near)
        for own in (V4, V6, GID0):
            check_roce(far, own)
