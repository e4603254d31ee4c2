#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""rdma_cm between a guest and its host, its neighbour and a second host."""

import contextlib
import json
import time
from ipaddress import ip_address

from harness import ktap, traffic
from harness.guest import guest, second_guest
from harness.host import BRIDGE, address, connect, disconnect, host
from harness.ktap import case, equal, wait_for
from harness.peer import second_host
from harness.trace import Trace
from pvrdma_mdev.base import links

PEERS = {"host": host, "neighbour": second_guest, "second_host": second_host,
         "remote_guest": lambda: second_host().guest}


def ours():
    return guest("auto")


def cm_check(client, server, answer, rounds=1, tag="tag", seconds=90):
    return traffic.finish(traffic.over_cm(
        client, server, f"cm_check connect {{address}} {{port}} {rounds}",
        f"cm_check {answer} {{address}} {{port}} {rounds} {tag}",
        seconds)).splitlines()


def tcp_works(client, server, text, options="nodelay"):
    port = traffic.new_port()
    family, where = ("6", f"[{text}]") if ":" in text else ("4", text)
    equal(traffic.finish(traffic.started(
        client, server, f"socat -u TCP{family}:{where}:{port},{options} -",
        f"hostname | socat -u - TCP{family}-LISTEN:{port}",
        traffic.await_tcp, port, 60)), server.run("hostname"))


def programs(peer):
    pair = ours(), PEERS[peer]()
    for client, server in (pair, pair[::-1]):
        for text in (server.address, server.address6):
            traffic.rping(client, server, text)
            tcp_works(client, server, text)
        # udaddy's port cannot be chosen.
        for program, port in (("ucmatose -p {port}", None), ("udaddy", 7174)):
            output = traffic.finish(traffic.over_cm(
                client, server, program + " -s {address}",
                program + " -b {address}", port=port))
            assert "return status 0" in output, output
        equal(traffic.perftest_over_cm(
            client, server, "ib_write_bw -s 4000 -n 100")[1], 100)


@case
def rejects_carry_private_data():
    for client, server in ((ours(), host()), (host(), ours())):
        with Trace(ours().mdev) as trace:
            equal(cm_check(client, server, "reject", tag="why"),
                  ["rejected why"])
        direction = "RX" if client is ours() else "TX"
        trace.one("cm_event", event="REJ", direction=direction, status=28,
                  peer=f"::ffff:{host().address}")
        equal(client.run(f"cm_check connect {server.address} 9 1").strip(),
              "rejected")


def redirected(machine):
    """How many RoCE packets the filters on its tap have turned back."""
    return sum(entry["options"]["actions"][-1]["stats"]["packets"]
               for entry in json.loads(host().run(
                   f"tc -json -s filter show dev {machine.tap} egress"))
               if "options" in entry)


@case
def only_roce_takes_the_loopback():
    machine, far = ours(), "192.0.2.1"
    before = redirected(machine)
    traffic.pingpong(host(), machine, "ibv_rc_pingpong -c -n 100")
    equal(redirected(machine), before, "packets at the tap")
    traffic.rping(host(), machine, machine.address6)
    assert redirected(machine) > before

    # The rest must reach the guest, even if it is tied to the bridge.
    traffic.finish(traffic.over_cm(
        host(), machine,
        f"ucmatose -p {{port}} -b {host().address} -s {{address}}",
        "ucmatose -p {port} -b {address}"))
    tied = f"so-bindtodevice={BRIDGE},bind={host().address}"
    tcp_works(host(), machine, machine.address, tied)
    route = f"{far} via {machine.address} dev {BRIDGE}"
    machine.run(f"ip address add {far} dev lo")
    host().run(f"ip route add {route}")
    try:
        tcp_works(host(), machine, far)
    finally:
        host().run(f"ip route del {route}")
        machine.run(f"ip address del {far}/32 dev lo")


@contextlib.contextmanager
def roce_dropped(machine):
    """Of what comes for the guest, which must therefore pass its tap."""
    rule = f"dev {machine.tap} egress pref 1 protocol ip"
    detour = f"pref 99 to {machine.address} oif {BRIDGE} table main"
    host().run(f"ip rule add {detour} && tc filter add {rule} flower "
               "ip_proto udp dst_port 4791 action drop")
    try:
        yield
    finally:
        host().run(f"tc filter del {rule}; ip rule del {detour}")


@case
def lost_answers_are_retried():
    machine, port = ours(), traffic.new_port()
    before = machine.mdev.stats()
    with host().start(f"cm_check accept {host().address} {port} 1 late"):
        traffic.await_cm(host(), port)
        with roce_dropped(machine):
            caller = machine.start(
                f"cm_check connect {host().address} {port} 1")
            wait_for(lambda: machine.mdev.since(before)["mad_tx"] >= 2,
                     "a second request")
        equal(caller.wait(), "accepted late\n")


@case
def two_hundred_rounds_leak_nothing():
    machine = ours()
    cm_check(machine, host(), "accept")
    cm_check(host(), machine, "accept")
    machine.mdev.check_gauges({"qp_used": 1, "uc_used": 0})
    gauges = machine.mdev.gauges()
    equal(cm_check(machine, host(), "accept", 100, seconds=140),
          ["accepted tag"] * 100)
    equal(cm_check(host(), machine, "accept", 100, seconds=140),
          ["accepted tag"] * 100)
    # Address handles expire by themselves.
    assert machine.mdev.gauges()["cached_ahs"] <= gauges.pop("cached_ahs") + 1
    machine.mdev.check_gauges(gauges)


@case
def addresses_come_and_go():
    machine, extra = ours(), address(41)
    log = ktap.Log("/dev/kmsg")

    def bind(expected):
        machine.run(f"ip address del {extra}/24 dev eth0; "
                    f"ip address add {extra}/24 dev eth0")
        if expected:
            wait_for(lambda: f"address {extra} {expected}" in log.read(),
                     "the log line")
            assert extra not in str(machine.mdev.listing("gids"))

    bind(f"is not granted; add it to {machine.mdev.path}/addresses")
    machine.mdev.set("addresses", f"{machine.mdev.get('addresses')},{extra}")
    bind("is not on the host's interface; add it")
    log.close()
    connect([ip_address(extra)], machine.tap)
    try:
        host().await_gid(extra)
        bind(None)
        wait_for(lambda: extra in str(machine.mdev.listing("gids")), "the GID")
        traffic.rping(host(), machine, extra)
        machine.run(f"ip address del {extra}/24 dev eth0")
        wait_for(lambda: extra not in str(machine.mdev.listing("gids")),
                 "the GID to go")
    finally:
        disconnect([ip_address(extra)])
    traffic.rping(machine, host())


@case
def guest_link_flaps_and_drivers_reload():
    machine = ours()
    for command in ("ip link set eth0 down", "rmmod vmw_pvrdma",
                    "rmmod vmw_pvrdma vmxnet3 && modprobe vmxnet3"):
        machine.run(command)
        time.sleep(1)
        machine.bring_up()
        traffic.rping(machine, host(), count=2)
        traffic.rping(host(), machine, machine.address6, count=2)


@case
def one_port_number_for_all():
    machines, port = (ours(), second_guest(), host()), traffic.new_port()
    with contextlib.ExitStack() as stack:
        for machine in machines:
            stack.enter_context(machine.start(
                f"cm_check accept {machine.address} {port} 2 {machine.name}"))
            traffic.await_cm(machine, port)
        for client in machines:
            for server in set(machines) - {client}:
                idle = [(other.mdev, other.mdev.stats()["mad_rx"])
                        for other in set(machines[:2]) - {client, server}]
                equal(client.run(f"cm_check connect {server.address} "
                                 f"{port} 1"), f"accepted {server.name}\n")
                for mdev, received in idle:
                    equal(mdev.stats()["mad_rx"], received, "a third's MADs")


@case
def silence_times_out():
    with roce_dropped(ours()):
        equal(ours().run(f"cm_check connect {host().address} 9 1", 200),
              "RDMA_CM_EVENT_UNREACHABLE\n")


@contextlib.contextmanager
def with_gid_0(machine):
    own = [links.link_local(machine.mac)]
    connect(own, machine.tap)
    machine.mdev.set("mac", machine.mac)
    try:
        host().await_gid(own[0])
        # A guest that has just booted is still checking for duplicates.
        machine.until(f"ip address show dev eth0 -tentative | grep {own[0]}")
        yield machine
    finally:
        machine.mdev.set("mac", "")
        disconnect(own)


def gid_0_crosses_the_link():
    with with_gid_0(ours()) as machine, with_gid_0(second_guest()) as other:
        for pair in ((machine, other), (machine, second_host()),
                     (second_host(), machine)):
            traffic.pingpongs_on_gid_0(*pair)


def vlan_crosses_the_wire():
    machine, far, own = ours(), second_host(), [ip_address("192.168.100.11")]
    with contextlib.ExitStack() as stack:
        for one, number in ((host(), 1), (far, 2)):
            one.run(f"ip link add link {BRIDGE} name v100 up type vlan id 100;"
                    f" ip address add 192.168.100.{number}/24 dev v100")
            stack.callback(one.run, "ip link del v100")
        connect(own, machine.tap)
        stack.callback(disconnect, own)
        granted = machine.mdev.get("addresses")
        machine.mdev.set("addresses", f"{granted} {own[0]}")
        stack.callback(machine.mdev.set, "addresses", granted)
        machine.run("ip link add link eth0 name v100 up type vlan id 100; "
                    f"ip address add {own[0]}/24 dev v100")
        stack.callback(machine.run, "ip link del v100")
        wait_for(lambda: str(own[0]) in str(machine.mdev.listing("gids")),
                 "the GID")
        with host().start("exec tcpdump -nei $PVRDMA_WIRE -c 5 vlan 100 and "
                          f"udp port 4791 and src {own[0]}") as capture:
            capture.expect("listening")
            traffic.rping(machine, far, "192.168.100.2")
            assert "5 packets captured" in capture.wait()


def verbs_cross_the_wire():
    remote = second_host().guest
    wire = "/sys/class/net/$PVRDMA_WIRE/statistics/tx_bytes"
    before = int(host().run(f"cat {wire}"))
    traffic.verbs_check(ours(), remote, "payload,atomics,errors,datagrams")
    assert int(host().run(f"cat {wire}")) - before > 4 << 20


for name in PEERS:
    ktap.add_case(f"programs_with_{name}", programs, name, seconds=500)
ktap.add_case("second_host_verbs", verbs_cross_the_wire)
ktap.add_case("second_host_gid_0", gid_0_crosses_the_link)
ktap.add_case("second_host_vlan", vlan_crosses_the_wire)
ktap.main()
