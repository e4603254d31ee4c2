#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""A guest that runs on what pvrdmactl printed, and is changed as it runs."""

import contextlib
import json
import re
import shlex

from harness import ktap, traffic
from harness.guest import Guest
from harness.host import BRIDGE, DEVICE, address, host, need_lab
from harness.ktap import case, equal, fixture, wait_for
from harness.manual import block
from harness.mdev import Mdev
from harness.tool import CLEAN, ctl, finds, snapshot

SECOND = address(71)


class CreatedGuest(Guest):
    """It has two devices. The first is the one that the tests use."""

    def attach(self, stack):
        self.printed = []
        for options in (f"-a {self.address},{self.address6} --mac {self.mac} "
                        f"--tap {self.tap}", f"-a {SECOND}"):
            self.printed += shlex.split(
                ctl(f"create --transient -p {DEVICE} {options}"))
            name = self.printed[-1].rpartition("/")[2]
            stack.callback(host().run, f"pvrdmactl remove {name}")
        self.mdev = Mdev.existing(self.printed[5].rpartition("/")[2])
        self.mdev.configure()

    def command_line(self):
        return ["qemu-system-x86_64", "-accel", "kvm", "-name", "web",
                *self.machine_options(), *self.printed]

    def await_port(self):
        super().await_port()
        self.device = self.run(
            "ls /sys/bus/pci/devices/0000:00:10.1/infiniband").strip()


@fixture
def guest():
    outer = host()
    before = snapshot(outer)
    with CreatedGuest() as machine:
        yield machine
    equal(snapshot(outer), before, "the host afterwards")


def await_gid(text, present=True):
    wait_for(lambda: present == any(
        row["address"] == text for row in guest().mdev.listing("gids")), text)


def await_traffic(machine):
    sent = machine.mdev.stats()["tx"]
    wait_for(lambda: machine.mdev.stats()["tx"] > sent + 100, "traffic", 60)


def recipe(machine, label, **variables):
    return machine.run("set -e\n" + "".join(
        f"{name}={value}\n" for name, value in variables.items()) +
        block("networking", label))


@case
def two_devices_in_one_guest():
    machine = guest()
    equal(len(machine.run("ls /sys/class/infiniband").split()), 2, "devices")
    equal([row["user"] for row in json.loads(ctl("list --json"))], ["web"] * 2)
    equal(ctl("doctor --reset-counters web"), CLEAN)
    traffic.rping(machine, host(), count=2)


@case
def gid_0_needs_no_setting():
    machine = guest()
    for client, server in ((machine, machine), (machine, host()),
                           (host(), machine)):
        traffic.pingpongs_on_gid_0(client, server)


@case
def an_address_comes_and_goes_under_traffic():
    machine, extra = guest(), address(72)
    with traffic.start_perftest(machine, host(), "ib_read_bw -t 1 -s 64 "
                                "--run_infinitely -D 1", 280):
        await_traffic(machine)
        machine.run(f"ip address add {extra}/24 dev eth0")
        wait_for(lambda: machine.mdev.listing("refusals"), "the refusal")
        finds(f"--add-address {extra}", machine.address, fix=False)
        ctl(f"set {machine.address} --add-address {extra}")
        machine.run(f"ip address del {extra}/24 dev eth0; "
                    f"ip address add {extra}/24 dev eth0")
        await_gid(extra)
        traffic.rping(host(), machine, extra, 2)
        machine.run(f"ip address del {extra}/24 dev eth0")
        ctl(f"set {machine.address} --remove-address {extra}")
        await_traffic(machine)
    equal(machine.mdev.stats()["wc_err"], 0)


@case
def an_address_by_dhcp():
    need_lab("starts a DHCP server")
    machine = guest()
    machine.run("ip -4 address flush dev eth0")
    await_gid(machine.address, False)
    recipe(host(), "dhcp-server", BRIDGE=BRIDGE, MAC=machine.mac,
           G=machine.address)
    try:
        recipe(machine, "dhcp-client")
        await_gid(machine.address)
        traffic.rping(machine, host(), count=2)
        traffic.rping(host(), machine, count=2)
    finally:
        host().run("kill $(cat /run/dnsmasq-guests.pid)")
        machine.known_gid = None


@contextlib.contextmanager
def on_a_vlan(machine):
    recipe(host(), "vlan-host", BRIDGE=BRIDGE, DEVICE=machine.address)
    try:
        recipe(machine, "vlan-guest")
        await_gid("192.168.100.11")
        yield
    finally:
        machine.run("ip link del eth0.100")
        ctl(f"set {machine.address} --remove-address 192.168.100.11,fd64::11")
        host().run("ip link del vlan100")


@case
def a_guest_on_a_vlan():
    machine = guest()
    with on_a_vlan(machine):
        equal(ctl(f"doctor --reset-counters {machine.address}"), CLEAN)
        for server in ("192.168.100.1", "fd64::1"):
            traffic.rping(machine, host(), server, 2)
        assert re.search(r"vlan_id 100.*?Sent [1-9]", host().run(
            f"tc -s filter show dev {machine.tap} egress"), re.S), "no tag"


ktap.main()
