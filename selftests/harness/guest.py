# SPDX-License-Identifier: GPL-2.0
"""A stock guest under stock QEMU, with an mdev and the network it needs."""

import contextlib
import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import threading
from ipaddress import ip_address

from pvrdma_mdev.net.routed import Routed
from pvrdma_mdev.base.steps import apply, reused_answers

from . import RESULTS, SELFTESTS, ktap
from .host import (BRIDGE, MTU, address, address6, connect, disconnect, host,
                   routed)
from .ktap import Skip, fixture, wait_for
from .machine import SHELL_PORT, Machine
from .manual import block
from .mdev import Mdev

ENTRY_CRASH = re.compile("ENTRY_TRAMPOLINE stack guard|double.fault")
STALE_EVENT = "KVM internal error. Suberror: 3"
MODES = ("trap", "kvm", "poll", "auto")
# The kernel's default. A vCPU stands still while the host runs its command.
WATCHDOG_SECONDS = 10 * ktap.SLOW


class Guest(Machine):
    """As a context manager: from creating the mdev to checking for leaks."""

    device = "vmw_pvrdma0"
    iommufd = os.environ.get("PVRDMA_CONTAINER") == "/dev/iommu"

    def __init__(self, number=11, memory="768M", cpus=1, hotplug=False,
                 options=(), prefix=(), **settings):
        self.number = number
        self.cid = 7700 + number
        self.name = f"guest{number}"
        self.console = RESULTS / f"{self.name}.console"
        self.address = address(number)
        self.address6 = address6(number)
        self.mac = f"52:54:00:77:01:{number}"
        self.tap = f"pvtap{number}"
        self.memory = memory
        self.cpus = cpus
        self.hotplug = hotplug
        self.options = list(options)
        self.prefix = prefix
        self.settings = settings
        self.qemu = None

    def __enter__(self):
        machine = host()
        if "PVRDMA_GUEST_KERNEL" not in os.environ:
            raise Skip("no guest image; PVRDMA_GUEST_KERNEL is not set")
        if not os.path.exists("/dev/kvm"):
            raise Skip("needs KVM")
        with contextlib.ExitStack() as stack:
            self.folder = stack.enter_context(tempfile.TemporaryDirectory())
            machine.run(f"ip tuntap add {self.tap} mode tap vnet_hdr && "
                        f"ip link set {self.tap} mtu {MTU} up" +
                        ("" if routed() else f" master {BRIDGE}"))
            stack.callback(machine.run, f"ip link del {self.tap}")
            self.attach(stack)
            stack.callback(self.kill)
            self.boot()
            self.stack = stack.pop_all()
        return self

    def __exit__(self, *exception):
        return self.stack.__exit__(*exception)

    def connect_network(self, stack):
        self.connect_addresses(stack, self.address, self.address6)

    def connect_addresses(self, stack: contextlib.ExitStack,
                          *texts: str) -> None:
        """Gives them their rules on the host, until the stack ends."""
        addresses = list(map(ip_address, texts))
        if not routed():
            connect(addresses, self.tap)
            stack.callback(disconnect, addresses)
            return
        recipe = Routed(BRIDGE, True)
        with reused_answers():
            apply(recipe.plan(self.name, addresses, [self.tap], None,
                              own_tap=self.tap))

        @stack.callback
        def disconnect_routed() -> None:
            with reused_answers():
                recipe.disconnect(addresses, False)

    def attach(self, stack):
        self.connect_network(stack)
        self.mdev = stack.enter_context(Mdev(
            addresses=f"{self.address} {self.address6}", **self.settings))
        if self.iommufd:
            if not host().succeeds(
                    "qemu-system-x86_64 -object help | grep iommufd && "
                    "modprobe iommufd && test -d /dev/vfio/devices"):
                raise Skip("needs iommufd in QEMU and the kernel, and "
                           "CONFIG_VFIO_DEVICE_CDEV")
            self.options += ["-object", "iommufd,id=iommufd"]

    def functions(self):
        """The NIC and the RDMA device, as QEMU's properties."""
        slot = "bus=slot1,addr=0" if self.hotplug else "addr=10"
        return [f"vmxnet3,id=nic,{slot}.0,multifunction=on,netdev=net,"
                f"mac={self.mac},romfile=", self.rdma_function(f"{slot}.1")]

    def rdma_function(self, where):
        return (f"vfio-pci,id=rdma,{where},sysfsdev={self.mdev.path}" +
                ",iommufd=iommufd" * self.iommufd)

    def kernel_arguments(self):
        return ("console=ttyS0 loglevel=5 mitigations=off panic=1 "
                "net.ifnames=0 tsc=reliable no_timer_check cryptomgr.notests "
                "memhp_default_state=online_movable "
                f"watchdog_thresh={WATCHDOG_SECONDS} "
                f"lab_role=guest lab_name={self.name} "
                f"lab_addresses={self.address},{self.address6}")

    def machine_options(self):
        """Those that have nothing to do with RDMA."""
        words = [
            "-nodefaults", "-display", "none", "-no-reboot", "-M", "q35",
            "-cpu", "host", "-smp", str(self.cpus), "-m", self.memory,
            "-kernel", os.environ["PVRDMA_GUEST_KERNEL"],
            "-initrd", os.environ["PVRDMA_GUEST_INITRD"],
            "-append", self.kernel_arguments(),
            "-chardev", f"file,id=log,path={self.console},append=on",
            "-serial", "chardev:log",
            "-device", f"vhost-vsock-pci,guest-cid={self.cid}",
            "-device", "virtio-rng-pci"]
        for disk in os.environ["PVRDMA_GUEST_DISKS"].split(":"):
            words += ["-drive", f"file={disk},format=raw,if=virtio,"
                      "readonly=on,file.locking=off"]
        return words

    def command_line(self):
        words = [
            "qemu-system-x86_64", "-accel", "kvm", *self.machine_options(),
            "-qmp", f"unix:{self.folder}/qmp,server=on,wait=off",
            "-netdev", f"tap,id=net,ifname={self.tap},script=no,downscript=no"]
        if self.hotplug:
            words += ["-device", "pcie-root-port,id=slot1,chassis=1"]
        for function in self.functions():
            words += ["-device", function]
        return words + self.options

    def boot(self):
        self.console.write_text("")
        self.log = ktap.Log(self.console)
        ktap.logs.append(self.log)
        # It ends with this program, which has a time limit.
        self.qemu = subprocess.Popen(
            ["setpriv", "--pdeathsig", "KILL", *self.prefix,
             *self.command_line()], stdin=subprocess.DEVNULL,
            stderr=subprocess.PIPE, text=True, errors="replace")
        threading.Thread(target=self.watch, args=(self.qemu,),
                         daemon=True).start()
        self.await_boot()

    def watch(self, qemu):
        """Shows QEMU's messages. A guest that KVM has stopped is ended."""
        with qemu.stderr:
            for line in qemu.stderr:
                sys.stderr.write(line)
                if line.startswith(STALE_EVENT):
                    ktap.emulator_faults.append(self.name)
                    qemu.kill()

    def await_boot(self):
        wait_for(lambda: self.qemu.poll() is not None or self.answers(),
                 f"{self.name} to boot", 240)
        assert self.qemu.poll() is None, "QEMU has exited"
        self.await_port()

    def bring_up(self):
        """After its link was down, or its drivers or devices were gone."""
        self.until("test -e /sys/class/net/eth0")
        self.run(f"{SELFTESTS}/lab/guest-up")
        self.await_port()

    def await_port(self):
        self.known_gid = None
        if routed():
            self.run("set -e\n" + block("networking", "routed-guest"))
        self.until("grep -qs ACTIVE /sys/class/infiniband/*/ports/1/state")
        self.device = self.run("ls /sys/class/infiniband").split()[0]

    def kill(self):
        """Ends QEMU with no warning to it or the guest."""
        if not self.qemu:
            return
        self.qemu.kill()
        self.qemu.wait(120)
        self.qemu = None
        ktap.logs.remove(self.log)
        console = self.console.read_text(errors="replace")
        first = ktap.WARNING.search(console)
        if first and ENTRY_CRASH.search(console, 0, first.end() + 80):
            ktap.emulator_faults.append(self.name)
        with contextlib.closing(self.log):
            self.log.check()

    def shell(self, attempts=15):
        """An attempt lasts 2 s, which is too short for a busy guest."""
        link = socket.socket(socket.AF_VSOCK, socket.SOCK_STREAM)
        try:
            link.connect((self.cid, SHELL_PORT))
        except OSError as error:
            link.close()
            if attempts > 1 and isinstance(error, TimeoutError):
                return self.shell(attempts - 1)
            raise
        return link

    def monitor(self, command):
        """The output of a human monitor command."""
        return self.qmp("human-monitor-command", {"command-line": command})

    def monitor_link(self) -> socket.socket:
        with socket.socket(socket.AF_UNIX) as link:
            link.connect(f"{self.folder}/qmp")
            return link.dup()

    def qmp(self, command, arguments):
        with self.monitor_link() as link:
            link.settimeout(120)
            stream = link.makefile("rw")
            for request in ({"execute": "qmp_capabilities"},
                            {"execute": command, "arguments": arguments}):
                print(json.dumps(request), file=stream, flush=True)
                while "return" not in (reply := json.loads(stream.readline())):
                    assert "error" not in reply, reply
            return reply["return"]


class TcpGuest(Guest):
    """With no RDMA device from its host, but with QEMU's fastest NIC."""

    mdev = device = None

    def attach(self, stack: contextlib.ExitStack) -> None:
        if not host().succeeds("modprobe vhost_net"):
            raise Skip("needs CONFIG_VHOST_NET")

    def functions(self) -> list[str]:
        return [f"virtio-net-pci,netdev=net,mac={self.mac},romfile="]

    def command_line(self) -> list[str]:
        return [word + ",vhost=on" * word.startswith("tap,")
                for word in super().command_line()]

    def await_port(self) -> None:
        self.run(f"set -e; modprobe virtio_net; {SELFTESTS}/lab/guest-up")


@fixture
def guest(mode="auto"):
    with Guest(doorbell=mode) as machine:
        yield machine


@fixture
def second_guest():
    with Guest(12) as machine:
        yield machine
