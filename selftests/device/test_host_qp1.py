#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""The host's QP1 outlives messages that the host cannot send, or drops.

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
from harness.host import BRIDGE, address, address6, host
from harness.ktap import case, equal, wait_for
from harness.tool import UUID, V4, V6, created
from pvrdma_mdev.host.mdev import Mdev

# The host has no subnet with this address.
STRAY = "fd99::5"
REQ, REP, DREQ = 0x10, 0x13, 0x15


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
def a_message_that_the_host_drops() -> None:
    """The guest's messages to a neighbour meet a filter, or a full queue."""
    peer, tc = address(77), f"tc qdisc {{}} dev {BRIDGE}"
    with granted(V4, V6), undone(
            f"ip neighbour add {peer} dev {BRIDGE} lladdr 52:54:00:00:00:77",
            f"ip neighbour del {peer} dev {BRIDGE}"), qp1(V4) as own:
        for drop, undo in (
                (f"tc qdisc replace dev {BRIDGE} clsact; tc filter add dev "
                 f"{BRIDGE} egress pref 7 protocol ip flower dst_ip {peer} "
                 "action drop", f"tc filter del dev {BRIDGE} egress pref 7"),
                (tc.format("add") + " root netem delay 200ms limit 8",
                 tc.format("del") + " root")):
            with undone(drop, undo), counted(own.device, "mad_tx_err"):
                for _ in range(16):
                    own.tell(own, cm_message(), dgid=gid(peer))
                    own.cq.take()
                wait_for(lambda: own.device.mdev.stats()["mad_tx_err"], "it")
            own.check()
            equal(host().run("rdma resource show qp type GSI").count(
                "state RTS"), 1, "working QP1s")


@case
def a_message_from_another_vlan_is_the_hosts() -> None:
    """On the guest's own link, the same message arrives."""
    vlan, other = f"{BRIDGE}.9", "192.168.9.11"
    with granted(V4), undone(
            f"ip link add link {BRIDGE} name {vlan} up type vlan id 9; "
            f"ip address add 192.168.9.1/24 dev {vlan}",
            f"ip link del {vlan}"), undone(
            f"pvrdmactl set {UUID} --add-address {other}",
            f"pvrdmactl set {UUID} --remove-address {other}"):
        host().await_gid(other)
        with qp1(V4) as own:
            own.device.bind(1, gid(other))
            own.listen()
            for index, attribute in ((1, DREQ), (0, REP)):
                with counted(own.device, "mad_tx"):
                    own.tell(own, cm_message(attribute), gid_index=index)
                own.cq.take()
            equal(own.message(), cm_message(REP))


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
