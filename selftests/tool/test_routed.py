#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""The routed network, on Soft-RoCE over a plain interface."""

import fcntl
import json
import os
import shlex
import socket
import struct
import time
from pathlib import Path
from xml.etree import ElementTree

from driver.device import Device, gid
from driver.objects import Gsi
from driver.wire import (GID0, NEIGHBOUR, OPTIONS, TAP, check_ip, check_roce,
                         check_traffic, created, guestless, neighbour, nic,
                         undone)
from harness import ktap
from harness.host import BRIDGE, DEVICE, address, address6, host
from harness.ktap import equal
from harness.station import raw_mac
from harness.tool import (CLEAN, CREATE, DEFINE, UUID, V4, V6, broken,
                          check_dry_run, ctl, finds, need_mdevctl, one_line,
                          routed_snapshot)
from pvrdma_mdev.base import links
from pvrdma_mdev.host.mdev import Mdev, Parent

SIOCGIFADDR = 0x8915


@guestless("soft", "nic")
def roce_reaches_the_device_and_the_rest_the_guest() -> None:
    with neighbour() as far, created() as output:
        assert f"ifname={TAP}," in output, output
        announced = [far.told(own) for own in (V4, V6, GID0)]
        ctl("network --announce")
        equal([far.told(own) for own in (V4, V6, GID0)], announced)
        equal([far.resolve(own) for own in (V4, V6, GID0)], announced)
    with created():
        check_traffic()
        equal(ctl("doctor"), CLEAN)
        equal(json.loads(ctl(f"show --json {UUID}"))["routed"], True)


def check_request(ours: str, own: str, options: str = "") -> None:
    """The host's rdma_cm reaches the guest's address, from the host's own."""
    with Device(Mdev(UUID), own) as device:
        gsi = Gsi(device.start())
        gsi.listen()
        with host().start(f"exec rping -c -a {own} {options}", 20):
            request = gsi.message()
    assert gid(ours) + gid(own) in request, request.hex()


@guestless("soft", "nic")
def the_host_reaches_both_halves_of_a_guest() -> None:
    with created(), nic() as near:
        for own, ours in ((V4, host().address), (V6, host().address6)):
            host().run(f"echo hello | socat -u - UDP:[{own}]:7"
                       if ":" in own else
                       f"echo hello | socat -u - UDP:{own}:7")
            message = near.receive(7, b"hello")
            equal(str(message.source), ours)
            with socket.socket(socket.AF_INET6, socket.SOCK_DGRAM) as server:
                server.settimeout(5)
                server.bind(("::", 7))
                near.send(message.mac, ours, 7, b"back")
                equal(server.recv(99), b"back")
            for bound in ("", f"-I {ours}"):
                check_request(ours, own, bound)


def host_choices(with_ipv6: bool) -> list[object]:
    """What a program of the host takes for its address, by each way to ask."""
    choices: list[object] = []
    for family, other in ((socket.AF_INET, NEIGHBOUR[0]),
                          (socket.AF_INET6, NEIGHBOUR[1]),
                          (socket.AF_INET6, f"{NEIGHBOUR[2]}%{BRIDGE}")):
        with socket.socket(family, socket.SOCK_DGRAM) as probe:
            probe.connect(socket.getaddrinfo(other, 9)[0][4])
            choices.append(probe.getsockname()[0])
    with socket.socket() as probe:
        choices.append(fcntl.ioctl(probe, SIOCGIFADDR,
                                   struct.pack("40s", BRIDGE.encode()))[20:24])
    listed = host().run("hostname -I").split()
    return [*choices, listed[0],
            with_ipv6 and next(one for one in listed if ":" in one),
            [(Parent(DEVICE).port / f"gids/{index}").read_text()
             for index in range(3)],
            [one["local"] for one in links.address_records(BRIDGE)
             if one.get("label") == BRIDGE or with_ipv6 and ":" in one["local"]
             ]]


@guestless("soft", "nic")
def the_host_keeps_its_own_address() -> None:
    """Without a holder, a new IPv6 address is listed before the old ones."""
    with_ipv6 = os.environ["PVRDMA_ROUTED"] == "soft"
    before = host_choices(with_ipv6)
    with created():
        equal(host_choices(with_ipv6), before)


@guestless("nic", "soft")
def dry_run_prints_what_create_does() -> None:
    check_dry_run(f"{CREATE} {OPTIONS}", routed_snapshot)


@guestless("soft")
def what_is_shared_goes_with_the_last() -> None:
    with created():
        alone = routed_snapshot()
        ctl(f"create --transient -p {DEVICE} -a {address(52)},{address6(52)}")
        ctl(f"remove {address(52)}")
        equal(routed_snapshot(), alone)


@guestless("soft")
def the_hosts_settings_return() -> None:
    conf = Path("/proc/sys/net/ipv6/conf")
    with undone("ip link add pvother type dummy; sysctl -w "
                "net.ipv6.conf.pvother.forwarding=1 "
                f"net.ipv4.conf.{BRIDGE}.forwarding=1 "
                f"net.ipv4.neigh.{BRIDGE}.proxy_delay=33",
                "ip link del pvother; "
                f"sysctl -w net.ipv4.conf.{BRIDGE}.forwarding=0"):
        with created():
            equal((conf / BRIDGE / "accept_ra").read_text(), "2\n")
            equal((conf / TAP / "accept_ra").read_text(), "0\n")
        with created(command=CREATE.replace(f" -a {V6}", "")):
            equal((conf / "all/forwarding").read_text(), "0\n")


def lose_carrier() -> None:
    for carrier, state in (("off", "DOWN"), ("on", "UP")):
        host().run(f"ip link set {BRIDGE} carrier {carrier}")
        host().until(f"ip link show {BRIDGE} | grep -q 'state {state}'")


@guestless("soft")
def strict_hosts_and_a_lost_carrier() -> None:
    names = ("net.ipv4.conf.all.rp_filter", "net.ipv4.conf.all.arp_ignore")
    # Until its first change, a tap's state is unknown.
    lose_carrier()
    with undone(f"sysctl -w {names[0]}=1 {names[1]}=2",
                f"sysctl -w {names[0]}=0 {names[1]}=0"), created():
        lose_carrier()
        with neighbour() as far, nic() as near:
            check_ip(far, near)
            equal(near.resolve(host().address), raw_mac(links.mac_of(TAP)))
        equal(ctl("doctor"), CLEAN)


@guestless("soft", "nic")
def a_vlan_is_tagged_by_the_host() -> None:
    own, others = ("10.100.0.5", "fd64::5"), ("10.100.0.9", "fd64::9")
    with undone(f"ip link add link {BRIDGE} name v100 type vlan id 100; "
                "ip link set v100 addrgenmode none; ip link set v100 up; "
                "ip address add fe80::64/64 dev v100 nodad; "
                "ip address add 10.100.0.1/24 dev v100; "
                "ip address add fd64::1/64 dev v100 nodad",
                "ip link del v100"), created(command=(
                    f"create --transient -p {DEVICE} -u {UUID} -a {own[0]} "
                    f"-a {own[1]}")), \
            neighbour(*others, vlan=100) as far, nic(own=own) as near:
        check_ip(far, near)
        for one in own:
            check_roce(far, one)
        equal(ctl("doctor"), CLEAN)
        for ours, one in zip(("10.100.0.1", "fd64::1"), own):
            check_request(ours, one)


@guestless("soft")
def set_changes_addresses_and_taps() -> None:
    extra = (address(53), address6(53))
    # A tap gets its qdisc when it is first up, and keeps it.
    with undone("ip tuntap add pvmine mode tap; ip link set pvmine up; "
                "ip link set pvmine down", "ip link del pvmine"), created():
        before = routed_snapshot()
        ctl(f"set {UUID} --add-address {','.join(extra)}")
        with neighbour() as far:
            for own in extra:
                check_roce(far, own)
            ctl(f"set {UUID} --remove-address {','.join(extra)}")
            equal(routed_snapshot(), before)
            far.ask(extra[0])
            time.sleep(1)
            equal([one for one in far.heard if one.kind == "tell"], [])
        ctl(f"set {UUID} --tap pvmine")
        check_traffic("pvmine")
        equal(ctl("network --dry-run"), "")
        equal(ctl("doctor"), CLEAN)


@guestless("soft")
def libvirt_makes_the_tap() -> None:
    with created("--libvirt") as xml:
        interface = ElementTree.fromstring(f"<a>{xml}</a>")[0]
        equal((interface.get("type"), interface.find("source")),
              ("ethernet", None))
        domain = "<domain><devices>" + xml.replace(
            "<mac ", '<target dev="vnet7"/><mac ') + "</devices></domain>"
        # A domain gets a new tap at each start.
        for _ in range(2):
            with undone("ip tuntap add vnet7 mode tap; ip link set vnet7 up",
                        "ip link del vnet7"):
                host().run(f"echo {shlex.quote(domain)} | "
                           "pvrdmactl libvirt-hook vm started begin -")
                check_traffic("vnet7")
                equal(ctl("doctor"), CLEAN)


@guestless("soft")
def all_returns_after_a_boot() -> None:
    """A new interface and RDMA device stand for the boot."""
    need_mdevctl()
    ctl(f"{DEFINE} {OPTIONS}")
    try:
        stored = host().run("tar c /etc/pvrdmactl /etc/mdevctl.d 2>/dev/null "
                            "| base64")
    finally:
        ctl(f"remove {UUID}")
    ktap.release()
    before = routed_snapshot()
    host().run(f"echo '{stored}' | base64 -d | tar xC / && "
               f"mdevctl start-parent-mdevs {DEVICE}")
    try:
        equal(ctl("doctor"), CLEAN)
        # As QEMU and then udev do.
        host().run(f"ip tuntap add {TAP} mode tap")
        ctl(f"network --tap {TAP}")
        check_traffic()
    finally:
        ctl(f"remove {UUID}")
    equal(routed_snapshot(), before)


@guestless("soft")
def remove_outlives_the_rdma_device() -> None:
    need_mdevctl()
    try:
        with created(command=DEFINE):
            host().run(f"rdma link del {DEVICE}")
    finally:
        host().add_device()


@guestless("soft", "nic")
def doctor_finds_each_fault() -> None:
    faults = (
        (f"sysctl -w net.ipv4.conf.{BRIDGE}.forwarding=0", "forwarding=1"),
        (f"ip neigh del proxy {V4} dev {BRIDGE}", f"proxy entry for {V4}"),
        ("ip -6 route flush table 4793", f"RDMA route to {V6}"),
        ("ip rule del pref 4794", "rule 4794"),
        (f"ip link set {TAP} down", f"route to {V4} by {TAP}"),
        (f"ip address del {V4}/32 dev {BRIDGE}; ip address add {V4}/32 dev "
         f"{BRIDGE} scope host metric 4791", "comes before the host's own"),
    ) if os.environ["PVRDMA_ROUTED"] == "soft" else (
        (f"ip address del {V6}/128 dev {BRIDGE}", f"address {V6} on"),
        ("sysctl -w net.ipv6.conf.all.forwarding=0", "forwarding=1 for ipv6"))
    with created():
        for fault, words in faults:
            host().run(fault)
            finds(words)
        check_traffic()


@guestless("soft")
def failures_change_nothing() -> None:
    with undone("ip link add pvbr type bridge; ip tuntap add pvmine mode tap; "
                "ip link set pvmine master pvbr",
                "ip link del pvmine; ip link del pvbr"):
        before = routed_snapshot()
        for options, words in (
                ("--tap pvmine", "pvmine is a port of pvbr"),
                ("--tap absent", "there is no interface absent"),
                (f"--tap {BRIDGE}", "not a guest's tap"),
                ("--vlan 7", "has no interface for VLAN 7")):
            one_line(f"pvrdmactl {CREATE} {options}", words)
        real = host().run("command -v ip").strip()
        with broken("ip", f'case "$*" in *"add proxy {V6}"*) echo no room >&2;'
                    f' exit 1; esac; exec {real} "$@"') as path:
            one_line(f"{path} pvrdmactl {CREATE}", "no room")
        equal(routed_snapshot(), before)
        with undone(f"ip link set {BRIDGE} master pvbr",
                    f"ip link set {BRIDGE} nomaster"):
            one_line(f"pvrdmactl {CREATE}", "no bridge but a port of pvbr")


@guestless("soft")
def network_manager_finds_no_foreign_address_after_an_outage() -> None:
    def held(state: str) -> bool:
        with broken("nmcli", f"echo '{state}'") as path:
            said = host().run(f"{path} pvrdmactl network {UUID}")
        found = V4 in host().run(f"ip -4 address show dev {BRIDGE}")
        equal("wait until NetworkManager" in said, not found, said)
        return found

    own = (f"ip address {{0}} {host().address}/24 dev {BRIDGE}; ip address "
           f"{{0}} {host().address6}/64 dev {BRIDGE} nodad").format
    drop = f"ip address del {V4}/32 dev {BRIDGE}"
    with created():
        with undone(f"{drop}; {own('del')}", own("add")):
            for state in ("20 (unavailable)", "30 (disconnected)"):
                assert not held(state), state
            for state in ("10 (unmanaged)", "100 (connected)"):
                assert held(state), state
                host().run(drop)
        assert held("70 (connecting)")
        check_traffic()


@guestless("soft")
def an_administrators_own_network_is_left_alone() -> None:
    held = f"{V4}/32 dev {BRIDGE} scope host"
    with undone(f"ip address add {held}", f"ip address del {held}"):
        with created("--no-network"):
            equal(ctl("network --dry-run"), "")
            host().run(f"mv /run/pvrdmactl/{UUID}.json /tmp")
            equal(ctl("network --dry-run"), "")
            host().run(f"mv /tmp/{UUID}.json /run/pvrdmactl")


ktap.main()
