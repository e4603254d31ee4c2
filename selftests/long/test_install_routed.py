#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""The routed network under ifupdown, udev and libvirt, across a reboot.

The wire leads to the second host, which has Soft-RoCE and no guest. It carries
an untagged network and a VLAN, and each guest has addresses in both. The cases
of each boot build on those before them; make test-install runs both.
"""

import contextlib
import functools
import os
import re
from pathlib import Path

from driver.migration import Migratable
from harness import ktap, system, traffic
from harness.guest import Guest
from harness.host import MTU, address, address6, use_routed
from harness.ktap import equal, wait_for
from harness.manual import block
from harness.peer import HOST_NUMBER, other_host
from harness.system import INTERFACES, QEMU_OPTIONS, await_guest, host
from harness.tool import CLEAN, UUID
from pvrdma_mdev.base import links
from pvrdma_mdev.net import holder
from pvrdma_mdev.host.mdev import Mdev

WIRE, VLAN = "eth1", "eth1.100"
UNTOUCHED = Path("/root/untouched")
CONFIGURATION = f"""
auto eth0 {WIRE} {VLAN}
iface eth0 inet static
    address 10.78.0.1/24
iface {WIRE} inet6 static
    address fd77::1/64
    mtu {MTU}
iface {VLAN} inet static
    address 192.168.100.1/24
iface {VLAN} inet6 static
    address fd64::1/64
"""


def addresses(number):
    return [address(number), address6(number), f"192.168.100.{number}",
            f"fd64::{number}"]


class Routed(Guest):
    def kernel_arguments(self):
        return ",".join([super().kernel_arguments(),
                         *addresses(self.number)[2:]])

    def await_port(self):
        super().await_port()
        self.run("ip route replace fd64::/64 via fe80::1 dev eth0 metric 1")

    def create(self, options=""):
        return host.run(f"pvrdmactl create {options} --mac {self.mac} -a " +
                        ",".join(addresses(self.number)), 300)

    def remove(self):
        host.run(f"pvrdmactl remove {self.address}", 300)


plain, managed = Routed(11), Routed(12)
system.log_to_libvirt(managed)
use_routed()


@functools.cache
def neighbour():
    machine, own = other_host(), addresses(HOST_NUMBER)
    wait_for(machine.answers, "the second host", 120)
    machine.run(f"""set -e; modprobe -a rdma_rxe rdma_ucm
        ip link set {WIRE} mtu {MTU} up
        ip link add link {WIRE} name {VLAN} up type vlan id 100
        ip address add {own[0]}/24 dev {WIRE}
        ip address add {own[1]}/64 dev {WIRE} nodad
        ip address add {own[2]}/24 dev {VLAN}
        ip address add {own[3]}/64 dev {VLAN} nodad
        rdma link add {machine.device} type rxe netdev {WIRE}""")
    return machine


def snapshot():
    """What the routed network changes, in a form that outlasts a reboot."""
    host.until("! ip address show tentative | grep -qv pvr6-")
    text = host.run("""udevadm settle; ip -o link; ip -o address; tc qdisc
        for v in -4 -6; do ip $v rule; ip $v route show table all; done
        ip neigh show proxy; ip neigh show nud permanent
        ls /sys/bus/mdev/devices; mdevctl list --defined
        ls -d /etc/pvrdmactl /run/pvrdmactl 2>/dev/null
        cd /proc/sys/net; grep '' ipv[46]/neigh/*/proxy_delay \
            ipv[46]/conf/*/*forwarding ipv[46]/conf/*/proxy_* \
            ipv[46]/conf/*/*_evict_nocarrier ipv6/conf/*/accept_ra""")
    # Later kernels have more kinds of forwarding, and interfaces new numbers.
    return "\n".join(sorted(re.sub(r"^\d+: ", "", line) for line
                            in text.splitlines() if "force_" not in line))


def check_untouched():
    equal(snapshot(), UNTOUCHED.read_text(), "the host")


def rping(near, near_number, far, far_number):
    for own, other in zip(addresses(near_number), addresses(far_number)):
        traffic.rping(near, far, other, count=2)
        traffic.rping(far, near, own, count=2)


def check_link(guest):
    """RoCE and ordinary packets cross the wire, on each address."""
    for own in addresses(guest.number):
        neighbour().run(f"ping -c 1 -w 30 {own}")
    rping(guest, guest.number, neighbour(), HOST_NUMBER)


def check_guest(guest):
    await_guest(guest)
    check_link(guest)
    rping(guest, guest.number, host, 1)
    traffic.verbs_check(guest, neighbour())
    traffic.pingpongs_on_gid_0(guest, neighbour())
    equal(host.run(f"pvrdmactl doctor --reset-counters {guest.address}"),
          CLEAN)
    system.check_console(guest)


def first_install():
    INTERFACES.write_text(block("networking", "routed-boot") + CONFIGURATION)
    host.run(f"set -e; {system.CLONE_COMMAND}; cd {system.CLONE}; make deb; "
             "apt-get install -y ./dist/*.deb; dpkg -i /root/upgrade/*.deb; "
             "modprobe pvrdma_mdev; ifup -a", 1700)
    UNTOUCHED.write_text(snapshot())


def first_selftest_of_the_package():
    host.run(f"pvrdmactl selftest {host.device}", 900)
    check_untouched()


def first_plain_qemu():
    QEMU_OPTIONS.write_text(plain.create())
    with system.started_plain(plain):
        check_guest(plain)
    plain.remove()
    check_untouched()


def first_libvirt():
    equal(plain.create(), QEMU_OPTIONS.read_text())
    system.start_domain(managed, managed.create("--libvirt"))
    with system.running_domain(managed):
        check_guest(managed)
        host.run("systemctl restart libvirtd && virsh list", 200)
        check_link(managed)


def second_guests_are_back():
    assert os.uname().release.startswith("6.12.")
    with system.running_domain(managed), system.started_plain(plain):
        check_guest(managed)
        check_guest(plain)
        rping(plain, plain.number, managed, managed.number)
        # Each guest gets the advice to use the direct path, and nothing else.
        report = host.run("pvrdmactl doctor --reset-counters", check=False)
        equal((report.count("since direct is self"), report.count("\n")),
              (2, 4), report)
        for advice in re.findall(r"pvrdmactl set .*", report):
            host.run(advice)
        equal(host.run("pvrdmactl doctor"), CLEAN)


def second_network_after_ifdown_of_the_vlan():
    """libvirt makes a new tap, and ifupdown a new interface for the VLAN."""
    host.run(f"virsh start {managed.name}", 300)
    with system.running_domain(managed):
        await_guest(managed)
        host.run(f"ifdown {VLAN} && ifup {VLAN}")
        host.until("pvrdmactl doctor --reset-counters", 120)
        check_link(managed)


def second_remove():
    host.run(f"virsh undefine {managed.name}")
    managed.remove()
    plain.remove()
    check_untouched()


def second_form_of_a_nic():
    """With the holder's VLAN taken, Soft-RoCE gets the recipe of a NIC."""
    with contextlib.ExitStack() as stack:
        host.run(f"ip link add link {WIRE} name taken type vlan "
                 f"id {holder.VLAN}")
        stack.callback(host.run, "ip link del taken")
        printed = managed.create("--libvirt")
        stack.callback(managed.remove)
        system.start_domain(managed, printed)
        stack.callback(host.run, f"virsh undefine {managed.name}")
        with system.running_domain(managed):
            assert managed.address6 in host.run(f"ip address show {WIRE}")
            check_guest(managed)
    check_untouched()


def second_udev_brings_and_announces_a_migrant():
    own = addresses(13)
    far = neighbour()
    host.run(f"pvrdmactl create --transient --migratable -u {UUID} -a " +
             ",".join(own), 300)
    try:
        waiting = snapshot()
        for one, link in zip(own, (WIRE, WIRE, VLAN, VLAN)):
            far.run(f"ip neigh replace {one} dev {link} nud stale "
                    "lladdr 52:54:00:00:00:99")
        with Migratable(Mdev(UUID), own[0], 16) as device:
            device.start()
            for one in own:
                far.until(f"ip neigh show {one} | "
                          f"grep -q {links.mac_of(WIRE)}", 120)
        equal(snapshot(), waiting, "the host after the guest has left")
    finally:
        host.run(f"pvrdmactl remove {UUID}", 300)
    check_untouched()


def second_doctor_after_ifdown_of_the_wire():
    """Debian's Soft-RoCE of Linux 6.12 then fails its own QP1 for good."""
    host.run(f"ifdown {VLAN} {WIRE} && ifup {WIRE} {VLAN}")
    finding, fix = host.run("pvrdmactl doctor", check=False).splitlines()
    assert "QP1 has failed" in finding, finding
    host.run("set -e; " + fix.partition("; then ")[2])
    host.until("pvrdmactl doctor")
    traffic.rping(host, neighbour(), count=2)


system.add_steps(first_install, first_selftest_of_the_package,
                 first_plain_qemu, first_libvirt, second_guests_are_back,
                 second_network_after_ifdown_of_the_vlan, second_remove,
                 second_form_of_a_nic,
                 second_udev_brings_and_announces_a_migrant,
                 second_doctor_after_ifdown_of_the_wire)
ktap.main()
