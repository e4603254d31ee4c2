#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""One address on two interfaces of a port: which does a guest's packet take?

The neighbour is untagged, so it hears nothing that leaves by the VLAN.
"""

import contextlib
import re
from errno import EADDRNOTAVAIL
from ipaddress import IPv6Address, ip_address

from driver.abi import Status, Type
from driver.device import Device, gid
from driver.fixtures import refused, user_pd
from driver.objects import Link, Mr, Qp
from driver.wire import (GID0, NEIGHBOUR, check_roce, created, guestless,
                         neighbour, undone)
from harness import ktap
from harness.host import BRIDGE, DEVICE, host
from harness.ktap import equal, raises, wait_for
from harness.tool import UUID, V4, V6
from pvrdma_mdev.net import roce
from pvrdma_mdev.host.mdev import Mdev, Parent


def await_entries(count, *addresses):
    def entries():
        return [IPv6Address(path.read_text().strip()).packed
                for path in Parent(DEVICE).port.glob("gids/*")]

    for text in addresses:
        wait_for(lambda: entries().count(gid(text)) == count,
                 f"{count} GIDs of {text}")


def add(ip, *addresses):
    host().run("set -e" + "".join(
        f"; {ip} address add {text} dev v100 {'nodad' * (':' in text)}"
        for text in addresses))


@contextlib.contextmanager
def vlan(*addresses, contained=False):
    """Its addresses get lower indexes than those of a later create."""
    ip = "ip -n pvbox" if contained else "ip"
    with undone("ip netns add pvbox", "ip netns del pvbox"), undone(
            f"ip link add link {BRIDGE} name v100 "
            f"{'netns pvbox' * contained} type vlan id 100; "
            f"{ip} link set v100 addrgenmode none; {ip} link set v100 up",
            f"{ip} link del v100"):
        add(ip, *addresses)
        await_entries(1, *addresses)
        yield
    await_entries(0, *addresses)


@guestless("nic")
def a_source_on_two_vlans_is_refused():
    with vlan(), created():
        for own in (V4, V6):
            with Device(Mdev(UUID), own) as device:
                pd = user_pd(device.start())
                qp, mr = Qp(pd, Type.UD).connect(), Mr(pd)
                Link(pd).check()
                add("ip", own)
                wait_for(lambda: device.mdev.listing("gids")[0]["state"] ==
                         "ambiguous", "the second entry to be noticed")
                with refused(device, "bad_gid", EADDRNOTAVAIL):
                    Link(pd)
                qp.send_to(qp, mr.sge(64))
                qp.cq.take(Status.LOC_QP_OP_ERR)
                equal(device.mdev.listing("refusals"),
                      [dict(kind="source", address=own, cause="ambiguous")])
                report = host().run("pvrdmactl doctor", check=False)
                fix = re.search(f"{own} is on {BRIDGE} and on v100.*\n"
                                "  fix: (.*)", report)
                assert fix, report
                host().run(fix[1])
                await_entries(1, own)
                Link(pd).check()


@guestless("nic")
def a_container_cannot_divert_a_guest():
    with vlan(V4, V6, GID0, contained=True), created(), neighbour() as far:
        await_entries(2, V4, V6, GID0)
        for own in (V4, V6, GID0):
            check_roce(far, own)


@guestless("nic")
def a_containers_address_is_not_the_hosts():
    with vlan(V4, contained=True), created("--no-network"), \
            Device(Mdev(UUID), V4) as device, raises(EADDRNOTAVAIL):
        device.start()


@guestless("soft")
def network_moves_an_address_to_its_vlan():
    """The host gets its own address there late, and then loses it."""
    own, subnet = "10.100.0.5", "10.100.0.1/24 dev v100"
    with vlan(), created(f"-a {own}"), \
            neighbour("10.100.0.9", vlan=100) as far:
        for change in ("add", "del"):
            host().run(f"ip address {change} {subnet}; pvrdmactl network")
            equal(roce.places_of(BRIDGE, ip_address(own)), ["v100"])
            if change == "add":
                await_entries(1, own)
                check_roce(far, own)


@guestless("nic")
def a_container_does_not_hide_a_neighbour():
    with vlan(*NEIGHBOUR, contained=True), created(), neighbour() as far:
        for own in (V4, V6, GID0):
            check_roce(far, own)


@guestless("nic")
def gid_0_stays_untagged():
    """The tagged entry gets the lower index, which another has kept free."""
    with vlan("fd64::1"), created(), neighbour() as far:
        host().run("ip address flush dev v100")
        await_entries(0, "fd64::1")
        add("ip", GID0)
        await_entries(2, GID0)
        check_roce(far, GID0)
        host().run("ip address flush dev v100")
        add("ip", "fd64::1")


ktap.main()
