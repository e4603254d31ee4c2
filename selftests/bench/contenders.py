# SPDX-License-Identifier: GPL-2.0
"""Who is measured. Each is started on first use, and then stays up."""

import contextlib
import os
import socket
import threading

from harness import SELFTESTS
from harness.guest import MODES, Guest
from harness.host import BRIDGE, host
from harness.ktap import Skip

# With rxe the guest runs Soft-RoCE itself. second is another guest on auto.
NAMES = ("native", "qemu", *MODES, "rxe")
GUESTS = (*NAMES, "second", "iommufd")


class QemuGuest(Guest):
    """With the pvrdma device that QEMU had until version 9.0."""

    mdev = None

    def attach(self, stack):
        if not host().succeeds("qemu-system-x86_64 -device help | "
                               "grep '\"pvrdma\"'"):
            raise Skip("this QEMU has no pvrdma device")
        self.connect_network(stack)
        # It looks up the guest's first GID for every send.
        link_local = f"fe80::5054:ff:fe77:1{self.number}/64 dev {BRIDGE}"
        host().run(f"ip address add {link_local} nodad")
        stack.callback(host().run, f"ip address del {link_local}")

        server = stack.enter_context(socket.socket(socket.AF_UNIX))
        server.bind(f"{self.folder}/mux")
        server.listen()
        threading.Thread(target=self.multiplexer, args=(server,),
                         daemon=True).start()
        self.options += [
            "-object", f"memory-backend-ram,id=ram,size={self.memory},"
            "share=on", "-machine", "memory-backend=ram",
            "-chardev", f"socket,id=mux,path={self.folder}/mux"]

    @staticmethod
    def multiplexer(server):
        """Answers each request with itself, as a response with no error."""
        with contextlib.suppress(OSError):
            while True:
                with server.accept()[0] as link:
                    while data := link.recv(4096):
                        link.sendall(b"\1" + data[1:24] + bytes(4) + data[28:])

    def rdma_function(self, where):
        return (f"pvrdma,{where},ibdev={host().device},netdev={BRIDGE},"
                "mad-chardev=mux")


class RxeGuest(Guest):
    """With no RDMA device from its host, but with QEMU's fastest NIC."""

    mdev = None

    def attach(self, stack: contextlib.ExitStack) -> None:
        host().run("modprobe vhost_net")

    def functions(self) -> list[str]:
        return [f"virtio-net-pci,netdev=net,mac={self.mac},romfile="]

    def command_line(self) -> list[str]:
        return [word + ",vhost=on" * word.startswith("tap,")
                for word in super().command_line()]

    def await_port(self) -> None:
        self.run("set -e; modprobe -a virtio_net crc32_generic rdma_rxe\n"
                 f"{SELFTESTS}/lab/guest-up\n"
                 "rdma link add rxe0 type rxe netdev eth0")
        super().await_port()


class IommufdGuest(Guest):
    """On VFIO's other back end."""

    def attach(self, stack: contextlib.ExitStack) -> None:
        if not host().succeeds("qemu-system-x86_64 -object help | "
                               "grep iommufd && modprobe iommufd"):
            raise Skip("this QEMU or kernel has no iommufd")
        super().attach(stack)
        if not os.path.isdir("/dev/vfio/devices"):
            raise Skip("needs CONFIG_VFIO_DEVICE_CDEV")
        self.options += ["-object", "iommufd,id=iommufd"]

    def rdma_function(self, where: str) -> str:
        return super().rdma_function(where) + ",iommufd=iommufd"


def new_guest(name: str) -> Guest:
    number = 11 + GUESTS.index(name)
    if name in MODES:
        return Guest(number, "768M" if name == "auto" else "320M",
                     doorbell=name)
    kind, memory = {"qemu": (QemuGuest, "320M"), "rxe": (RxeGuest, "512M"),
                    "second": (Guest, "512M"),
                    "iommufd": (IommufdGuest, "768M")}[name]
    return kind(number, memory)


class Contenders(contextlib.ExitStack):
    def __init__(self):
        super().__init__()
        self.running = {"native": host()}

    def __getitem__(self, name):
        if name not in self.running:
            self.running[name] = self.enter_context(new_guest(name))
        return self.running[name]

    def close(self):
        self.running = {"native": host()}
        super().close()

    def among(self, *names):
        """Those that can run here."""
        found = {}
        for name in names:
            try:
                found[name] = self[name]
            except Skip as reason:
                print(f"skipping {name}: {reason}")
        return found
