#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""A guest under systemd-networkd, and under NetworkManager with firewalld.

make test-install boots the system five times. Each boot checks that the last
boot's network is back, replaces it with the next, and disturbs that.

The managers' uplink is a veth. Its other end and the wire to the second host
are on a bridge in a namespace, which stands for a switch.
"""

import contextlib
import functools
import re
from pathlib import Path

from harness import RESULTS, ktap, system, traffic
from harness.guest import Guest
from harness.host import address, address6, use_routed
from harness.ktap import equal, note, wait_for
from harness.manual import block
from harness.peer import HOST_NUMBER, other_host
from harness.system import QEMU_OPTIONS, await_guest, host
from harness.tool import CLEAN

# NetworkManager ignores a veth with any other kind of name.
UPLINK, OTHER = "eth8", "eth9"
NETPLAN = Path("/etc/netplan/50-lab.yaml")
OWN = f"addresses: [{host.address}/24, '{host.address6}/64']"
NM_OWN = (f"ipv4.method manual ipv4.addresses {host.address}/24 "
          f"ipv6.method manual ipv6.addresses {host.address6}/64")
PORT = 8047
# It asks for the name of whoever has an address, until it is ended.
PROBE = f"""exec python3 -uc '
import socket, sys, time
while True:
    for address in sys.argv[1:]:
        try:
            with socket.create_connection((address, {PORT}), 0.3) as link:
                print(link.recv(99).decode())
        except OSError:
            pass
    time.sleep(0.2)'"""

guest = Guest(11)


class Networkd:
    events = {"another link": f"ip link add {OTHER} type veth && "
              f"/lib/systemd/systemd-networkd-wait-online -i {OTHER}:off && "
              f"ip link del {OTHER}",
              "netplan apply": "netplan apply",
              "reconfigure": "networkctl reload && networkctl reconfigure {0}",
              "restart": "systemctl restart systemd-networkd"}
    # It drops the addresses at once.
    seconds_without_carrier = 3

    def start(self, bridged):
        NETPLAN.write_text(f"""network:
  ethernets:
    {OTHER}: {{addresses: [10.99.0.1/24], ignore-carrier: true}}
    {UPLINK}: {{{"" if bridged else OWN}}}
""" + bridged * f"""  bridges:
    br0: {{interfaces: [{UPLINK}], macaddress: '52:54:00:77:00:01', {OWN},
          parameters: {{stp: false, forward-delay: 0}}}}
""")
        NETPLAN.chmod(0o600)
        host.run("netplan apply", 300)

    def stop(self):
        NETPLAN.unlink()
        host.run("netplan generate; systemctl stop systemd-networkd.socket "
                 "systemd-networkd")


class NetworkManager:
    events = {"another link": "nmcli connection add type dummy con-name other "
              f"ifname {OTHER} ipv4.method manual ipv4.addresses 10.99.0.1/24 "
              "&& nmcli connection up other && nmcli connection delete other",
              "reapply": "nmcli general reload && nmcli device reapply {0}",
              "restart": "systemctl restart NetworkManager && nm-online -s",
              "firewalld's reload": "firewall-cmd --reload"}
    # It waits six seconds before it takes the interface down.
    seconds_without_carrier = 10

    def start(self, bridged):
        add = "nmcli connection add con-name"
        # netplan may have marked the interface as not NetworkManager's.
        Path("/etc/NetworkManager/conf.d/uplink.conf").write_text(
            f"[device-uplink]\nmatch-device=interface-name:{UPLINK}\n"
            "managed=1\n")
        host.run("systemctl enable --now NetworkManager firewalld", 300)
        host.run("set -e; " + (
            f"{add} own type bridge ifname br0 bridge.stp no "
            f"bridge.mac-address 52:54:00:77:00:01 {NM_OWN}\n"
            f"{add} port type ethernet ifname {UPLINK} master br0" if bridged
            else f"{add} own type ethernet ifname {UPLINK} {NM_OWN}"), 300)

    def stop(self):
        host.run("nmcli connection delete own port; rm -f /etc/firewalld/"
                 "zones/* /etc/firewalld/policies/*; sed -i s/^IPv6_rpfilter="
                 ".*/IPv6_rpfilter=yes/ /etc/firewalld/firewalld.conf; "
                 "systemctl disable --now NetworkManager firewalld", 300)


NETWORKS = [(manager(), bridged) for manager in (Networkd, NetworkManager)
            for bridged in (True, False)]


def netdev(bridged):
    return "br0" if bridged else UPLINK


def add_uplink():
    host.run(f"""set -e; ip link add {UPLINK} address 52:54:00:77:08:01 \
        type veth peer name port netns switch
        ip -n switch link set port master fabric up""")


@functools.cache
def neighbour():
    """Also sets up the switch, which the host finds at each boot."""
    host.run("""set -e; ip netns add switch; ip -n switch link add fabric up \
        type bridge mcast_snooping 0; ip link set eth1 netns switch
        ip -n switch link set eth1 master fabric up
        [ ! -e /run/NetworkManager ] || nmcli device set eth0 managed no
        ip address add 10.78.0.1/24 dev eth0; ip link set eth0 up""")
    add_uplink()
    machine = other_host()
    wait_for(machine.answers, "the second host", 120)
    machine.run(f"""set -e; modprobe -a rdma_rxe rdma_ucm; ip link set eth1 up
        ip address add {address(HOST_NUMBER)}/24 dev eth1
        ip address add {address6(HOST_NUMBER)}/64 dev eth1 nodad
        rdma link add {machine.device} type rxe netdev eth1""")
    return machine


def await_network(bridged):
    use_routed("" if bridged else "soft")
    neighbour()
    try:
        host.until(f"ip address show {netdev(bridged)} -tentative | grep -c "
                   f"'{host.address}/\\|{host.address6}/' | grep -qx 2 && "
                   f"test -e /sys/class/pvrdma_mdev/{host.device}", 120)
    except AssertionError:
        note(host.run("ip -br address; rdma link; nmcli device; journalctl -b "
                      "-n 30", check=False))
        raise


def check_guest():
    """doctor changes nothing, so what it waits for comes by itself."""
    try:
        host.until(f"pvrdmactl doctor --reset-counters {guest.address}", 90)
    except AssertionError:
        equal(host.run("pvrdmactl doctor", check=False), CLEAN)
    for own in (guest.address, guest.address6):
        name = f"[{own}]" if ":" in own else own
        neighbour().until(f"socat -u TCP:{name}:{PORT},connect-timeout=2 - | "
                          "grep -q guest", 90)
        traffic.rping(neighbour(), guest, own, count=2)
    traffic.rping(guest, neighbour(), count=2)
    traffic.rping(guest, host, count=2)


@contextlib.contextmanager
def running_guest(then="true"):
    """Runs a command once QEMU is up. The host never answers for the guest."""
    serve = f"exec socat TCP6-LISTEN:{PORT},fork,reuseaddr 'SYSTEM:echo %s'"
    addresses = f" {guest.address} {guest.address6}"
    with system.started_plain(guest), host.start(serve % "host", 1500), \
            neighbour().start(PROBE + addresses, 1500) as probe:
        host.run(then, 120)
        await_guest(guest)
        with guest.start(serve % "guest", 1500):
            try:
                check_guest()
                yield
            finally:
                host.run(f"journalctl -b >>{RESULTS}/journal")
        equal(set(probe.stop().split()) - {"Terminated"}, {"guest"}, "answers")
    system.check_console(guest)


def install():
    host.run(f"set -e; {system.CLONE_COMMAND}; cd {system.CLONE}; make deb; "
             "apt-get install -y ./dist/*.deb; modprobe pvrdma_mdev", 1700)


def create(manager, bridged):
    neighbour()
    manager.start(bridged)
    host.run(block("quickstart", "rxe-unit").replace("br0", netdev(bridged)))
    await_network(bridged)
    rules = host.run("nft --stateless list ruleset")
    warnings = host.run(
        f"pvrdmactl create --mac {guest.mac} -a {guest.address},"
        f"{guest.address6} 2>&1 >{QEMU_OPTIONS}", 300)
    equal(host.run("nft --stateless list ruleset"), rules, "the firewall")
    if isinstance(manager, Networkd):
        return equal(warnings, "")
    note(warnings)
    host.run("nft --json list ruleset "
             f">{RESULTS}/firewalld-{netdev(bridged)}.json")
    for words in ("blocks RoCE, which", "blocks RoCE over IPv6",
                  *["blocks TCP"] * (not bridged)):
        assert words in warnings, warnings
    fixes = re.findall("  fix: (.*)", warnings)
    equal(re.findall("  fix: (.*)", host.run("pvrdmactl doctor", check=False)),
          fixes)
    # The host's own ports are the test's business, and not the tool's.
    host.run("\n".join(["set -e", "firewall-cmd --permanent --add-port="
                        f"{PORT}/tcp", *fixes]), 600)


def disturb(manager, bridged):
    port = "ip -n switch link set port"
    outage = f"{port} down; sleep {manager.seconds_without_carrier}"
    events = manager.events | {"a lost carrier": f"{outage}; {port} up"}
    # After a power cut, a host can start its VMs before the switch is back.
    host.run(outage)
    with running_guest(f"udevadm settle; {port} up"):
        for name, command in events.items():
            note(name)
            host.run(command.format(netdev(bridged)), 300)
            await_network(bridged)
            check_guest()
    assert "ip address add" in host.run("journalctl -b -t pvrdmactl")


def is_back(manager, bridged):
    await_network(bridged)
    try:
        host.until(f"grep -qs {guest.address} /sys/bus/mdev/devices/*/addre*")
        with running_guest():
            pass
    finally:
        host.run(f"pvrdmactl remove {guest.address}; systemctl disable --now "
                 f"pvrdma-rxe@{netdev(bridged)}; rdma link del {host.device}")
        manager.stop()
        host.run(f"ip link del br0; ip link del {UPLINK}")
        add_uplink()


system.add_step("boot1_install", install)
for boot, (manager, bridged) in enumerate(NETWORKS, 1):
    for number, step in ((boot, create), (boot, disturb), (boot + 1, is_back)):
        system.add_step(
            f"boot{number}_{type(manager).__name__.lower()}_"
            f"{'bridged' if bridged else 'routed'}_{step.__name__}", step,
            manager, bridged)
ktap.main()
