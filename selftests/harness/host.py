# SPDX-License-Identifier: GPL-2.0
"""This host, with a bridge and a Soft-RoCE device of the tests' own.

    guest 11 -- tap --+                        +-- tap -- guest 21
                      +-- bridge -- wire -- bridge
    guest 12 -- tap --+    host 1           host 2

Number N has the addresses 192.168.77.N and fd77::N.

After use_routed(), BRIDGE names a plain interface, and guests are routed.
"""

import contextlib
import fcntl
import os
import struct
from ipaddress import ip_address
from pathlib import Path

from pvrdma_mdev.base.steps import apply
from pvrdma_mdev.net import holder
from pvrdma_mdev.net.bridged import Bridged
from pvrdma_mdev.host.mdev import Parent

from . import strict
from .ktap import Skip, fixture, release, wait_for
from .machine import Local


def _bridge_under(device):
    netdev = Path("/sys/class/net") / Parent(device).netdev()
    return (netdev / "master").resolve().name if (
        netdev / "master").exists() else netdev.name


# The benchmark can use a device of the user's instead, if it is on a bridge.
BORROWED = os.environ.get("PVRDMA_DEVICE")
DEVICE = BORROWED or "rxe_pvtest"
BRIDGE = _bridge_under(BORROWED) if BORROWED else "pvtest0"
# Enough for the largest RoCE MTU.
MTU = 4200
PARENTS = Path("/sys/class/mdev_bus")
TUNSETIFF, IFF_TAP, IFF_NO_PI = 0x400454ca, 0x2, 0x1000


def routed() -> str:
    """The form of the routed network, soft or nic, or "" for the bridge."""
    return os.environ.get("PVRDMA_ROUTED", "")


def use_routed(form: str = "soft") -> None:
    """Chooses the network of host(), Guest and second_host() from now on.

    With nic, the holder's VLAN is taken, so that Soft-RoCE gets the recipe of
    a RoCE NIC. A change ends every fixture.
    """
    if form != routed():
        release()
        os.environ["PVRDMA_ROUTED"] = form


@contextlib.contextmanager
def open_tap(name: str):
    """Its far end. A tap that this makes goes away again."""
    fd = os.open("/dev/net/tun", os.O_RDWR | os.O_NONBLOCK)
    try:
        fcntl.ioctl(fd, TUNSETIFF,
                    struct.pack("16sH22x", name.encode(), IFF_TAP | IFF_NO_PI))
        yield fd
    finally:
        os.close(fd)


def address(number):
    return f"192.168.77.{number}"


def address6(number):
    return f"fd77::{number}"


def connect(addresses, tap=None):
    """Gives guest addresses their rules on the bridge, as pvrdmactl does."""
    apply(Bridged(BRIDGE).plan("", addresses, [tap] if tap else [], None))


def disconnect(addresses):
    Bridged(BRIDGE).disconnect(addresses, False)


def need_module():
    if not os.path.isdir("/sys/module/pvrdma_mdev"):
        assert "PVRDMA_LAB" not in os.environ, "the lab has lost the module"
        raise Skip("pvrdma_mdev is not loaded")
    if os.geteuid():
        raise Skip("needs root")
    if not os.path.isdir("/sys/kernel/debug/pvrdma_mdev"):
        raise Skip("debugfs is not mounted")


def need_lab(why):
    if "PVRDMA_LAB" not in os.environ:
        raise Skip(f"runs only in the lab's VM, since it {why}")


class Host(Local):
    device = DEVICE
    # The far end of a plain interface that leads to no second host.
    wire: int | None = None

    def __init__(self, number):
        self.address = address(number)
        self.address6 = address6(number)

    def add_device(self):
        if strict.CHOSEN:
            return strict.add_device(self, BRIDGE, strict.CHOSEN)
        self.run(f"rdma link add {DEVICE} type rxe netdev {BRIDGE}")
        wait_for((PARENTS / DEVICE).exists, "the mdev parent")

    def await_gid(self, text):
        """ib_core adds the GID of a new address later, from a workqueue."""
        wait_for(lambda: Parent(DEVICE).has_gid(ip_address(text)),
                 f"the GID of {text}")

    def verbs_objects(self):
        """Those that the module owns, as restrack lists them."""
        return [line for line in self.run(
            "set -e; for kind in pd cq qp mr srq; do "
            "rdma resource show $kind; done").splitlines()
            if "[pvrdma_mdev]" in line]


def _borrow(machine):
    if not os.path.isdir(f"/sys/class/net/{BRIDGE}/bridge"):
        raise Skip(f"the interface of {DEVICE} is not in a bridge")
    added = (f"{machine.address}/24 dev {BRIDGE}",
             f"{machine.address6}/64 dev {BRIDGE}")
    machine.run(f"ip address add {added[0]} && "
                f"ip address add {added[1]} nodad")
    try:
        yield machine
    finally:
        machine.run(f"ip address del {added[0]}; ip address del {added[1]}")


def _plain(machine: Host, number: int):
    with contextlib.ExitStack() as stack:
        if wire := os.environ.get("PVRDMA_WIRE"):
            machine.run(f"ip link set {wire} down && "
                        f"ip link set {wire} name {BRIDGE}")
            stack.callback(machine.run, f"ip link set {BRIDGE} down && "
                           f"ip address flush dev {BRIDGE} && "
                           f"ip link set {BRIDGE} name {wire}")
        else:
            machine.wire = stack.enter_context(open_tap(BRIDGE))
        machine.run(f"""set -e
            ip link set {BRIDGE} address 52:54:00:77:00:0{number} mtu {MTU} up
            ip address add {machine.address}/24 dev {BRIDGE}
            ip address add {machine.address6}/64 dev {BRIDGE} nodad""")
        if routed() == "nic":
            machine.run(f"ip link add link {BRIDGE} name {BRIDGE}v "
                        f"type vlan id {holder.VLAN}")
            stack.callback(machine.run, f"ip link del {BRIDGE}v")
        machine.until(f"ip address show dev {BRIDGE} scope link -tentative | "
                      "grep -q fe80")
        stack.callback(machine.run, f"rdma link del {DEVICE}")
        machine.add_device()
        yield machine


@fixture
def host():
    need_module()
    number = int(os.environ.get("PVRDMA_HOST_NUMBER", 1))
    machine = Host(number)
    if BORROWED:
        yield from _borrow(machine)
        return
    if not machine.succeeds("modprobe -a rdma_rxe rdma_ucm bridge && "
                            "command -v rdma tc"):
        raise Skip("needs Soft-RoCE, bridging and iproute2")
    if routed():
        yield from _plain(machine, number)
        return
    # A bridge has a carrier only while one of its ports does.
    machine.run(f"""set -e
        ip link add {BRIDGE} address 52:54:00:77:00:0{number} \\
            type bridge mcast_snooping 0
        ip link add {BRIDGE}d mtu {MTU} master {BRIDGE} up type dummy
        ip address add {machine.address}/24 dev {BRIDGE}
        ip address add {machine.address6}/64 dev {BRIDGE} nodad
        ip link set {BRIDGE} up""")
    try:
        if "PVRDMA_WIRE" in os.environ:
            machine.run(f"ip link set $PVRDMA_WIRE mtu {MTU} "
                        f"master {BRIDGE} up")
            machine.until("grep -qx up /sys/class/net/$PVRDMA_WIRE/operstate")
        machine.until(f"grep -qx up /sys/class/net/{BRIDGE}/operstate")
        machine.add_device()
        yield machine
    finally:
        machine.run(f"rdma link del {DEVICE}; ip link del {BRIDGE}d; "
                    f"ip link del {BRIDGE}")
