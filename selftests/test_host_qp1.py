#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""The host's QP1 outlives messages that Soft-RoCE has no route for.

Soft-RoCE fails a QP over one such send, and nothing restores the host's QP1.
"""

import contextlib
from typing import Iterator

from driver.device import Device, gid
from driver.fixtures import counted
from driver.objects import Gsi, cm_message
from driver.profiled import without_device
from driver.wire import GID0, OPTIONS, undone
from harness import ktap
from harness.host import BRIDGE, address6, host
from harness.ktap import case
from harness.tool import UUID, V4, V6, created
from pvrdma_mdev.mdev import Mdev

# The host has no subnet with this address.
STRAY = "fd99::5"
REQ, DREQ = 0x10, 0x15


@contextlib.contextmanager
def granted(*addresses: str) -> Iterator[None]:
    """On a new device, so that a failed QP1 fails no other case."""
    with without_device() as machine:
        machine.add_device()
        with created(f"{OPTIONS} -a {STRAY}"):
            for own in addresses:
                machine.await_gid(own)
            yield


@contextlib.contextmanager
def qp1(own: str) -> Iterator[Gsi]:
    with Device(Mdev(UUID), own) as device:
        yield Gsi(device.start())


def check_lost(own: Gsi, peer: str) -> None:
    with counted(own.device, "unresolved"):
        own.tell(own, cm_message(), dgid=gid(peer))
    own.cq.take()


@case
def a_local_peer_with_no_route() -> None:
    with granted(V4, V6, GID0, STRAY):
        for source in (V6, GID0, STRAY):
            with qp1(source) as own:
                check_lost(own, STRAY)
            with qp1(V4) as own:
                own.check()


@case
def a_route_that_goes_after_the_first_message() -> None:
    with granted(V6), qp1(V6) as own:
        own.check()
        for kind in ("unreachable", "blackhole", "prohibit"):
            with undone(f"ip route add {kind} {V6}", f"ip route del {V6}"):
                check_lost(own, V6)
            own.check()


@case
def the_host_has_no_route_for_its_answer() -> None:
    ends = gid(STRAY) + gid(address6(1))
    with granted(V4, STRAY):
        with qp1(STRAY) as own:
            for message in (cm_message(REQ, bytes(56) + ends),
                            cm_message(DREQ)):
                with counted(own.device, "mad_tx"):
                    own.tell(own, message, dgid=gid(address6(1)))
                own.cq.take()
        with qp1(V4) as own:
            own.check()


@case
def the_last_guest_leaves_a_link_without_ipv6() -> None:
    """On Linux 6.12, the module then sends a message to the port itself."""
    switch = f"/proc/sys/net/ipv6/conf/{BRIDGE}/disable_ipv6"
    with granted(V4), undone(
            f"echo 1 >{switch}", f"echo 0 >{switch}; "
            f"ip address add {host().address6}/64 dev {BRIDGE} nodad"):
        for _ in range(2):
            with qp1(V4) as own:
                own.check()


ktap.main()
