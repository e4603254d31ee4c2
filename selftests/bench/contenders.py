# SPDX-License-Identifier: GPL-2.0
"""Who is measured. Each is started on first use, and then stays up."""

import contextlib
import socket
import threading

from harness.guest import MODES, Guest, TcpGuest
from harness.host import BRIDGE, host
from harness.ktap import Skip

# With rxe the guest runs Soft-RoCE itself. tcp and shm have no RDMA at all,
# and shm has two vCPUs. "second NAME" is another guest of the kind NAME.
NAMES = ("native", "qemu", *MODES, "rxe")
GUESTS = (*NAMES, "iommufd", "tcp", "shm",
          *(f"second {name}" for name in ("auto", "kvm", "poll", "tcp")))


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


class RxeGuest(TcpGuest):
    def await_port(self) -> None:
        super().await_port()
        self.run("set -e; modprobe -a crc32_generic rdma_rxe\n"
                 "rdma link add rxe0 type rxe netdev eth0")
        Guest.await_port(self)


class IommufdGuest(Guest):
    iommufd = True


def new_guest(name: str) -> Guest:
    number = 11 + GUESTS.index(name)
    memory = "768M" if name in ("auto", "iommufd") else "512M"
    name = name.removeprefix("second ")
    if name in MODES:
        return Guest(number, memory, doorbell=name)
    kind = {"qemu": QemuGuest, "rxe": RxeGuest, "iommufd": IommufdGuest}.get(
        name, TcpGuest)
    return kind(number, memory, cpus=1 + (name == "shm"))


class Contenders(contextlib.ExitStack):
    def __init__(self):
        super().__init__()
        self.running = {"native": host()}
        self.servers = {}

    def serve(self, start, *machines):
        """Starts a server once, and leaves it up for later rounds."""
        if (start, *machines) not in self.servers:
            self.servers[(start, *machines)] = self.enter_context(
                start(*machines))
        return self.servers[(start, *machines)]

    def __getitem__(self, name):
        if name not in self.running:
            self.running[name] = self.enter_context(new_guest(name))
        return self.running[name]

    def close(self):
        self.running = {"native": host()}
        self.servers = {}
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
