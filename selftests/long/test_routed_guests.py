#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""Every verb and rdma_cm, between stock guests on the routed network."""

import contextlib
from typing import Callable

from harness import ktap, traffic
from harness.guest import guest, second_guest
from harness.host import host, use_routed
from harness.machine import Machine
from harness.peer import second_host
from pvrdma_mdev.base import links


def ours() -> Machine:
    return guest("auto")


def theirs() -> Machine:
    """The second host has the form of the network that a NIC gets."""
    return second_host().guest


def both_ways(near: Callable[[], Machine], far: Callable[[], Machine],
              verbs: bool = True) -> None:
    use_routed()
    pair = near(), far()
    for client, server in (pair, pair[::-1]):
        if verbs:
            traffic.verbs_check(client, server)
        for text in (server.address, server.address6):
            traffic.rping(client, server, text, count=3)


def gid_0_crosses_the_link() -> None:
    use_routed()
    machine, far = guest("auto"), second_host()
    with contextlib.ExitStack() as stack:
        machine.connect_addresses(stack, str(links.link_local(machine.mac)))
        machine.mdev.set("mac", machine.mac)
        stack.callback(machine.mdev.set, "mac", "")
        traffic.pingpongs_on_gid_0(machine, far)


for name, arguments in {"and_their_host": (ours, host),
                        "of_one_host": (ours, second_guest),
                        "and_the_second_host": (ours, second_host),
                        "of_two_hosts": (ours, theirs, False),
                        "without_a_holder": (theirs, second_host)}.items():
    ktap.add_case(f"guests_{name}", both_ways, *arguments, seconds=400)
ktap.add_case("guests_gid_0", gid_0_crosses_the_link)
ktap.main()
