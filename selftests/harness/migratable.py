# SPDX-License-Identifier: GPL-2.0
"""A guest that moves between QEMUs, each of which is one of its homes.

Run on the second host, this keeps a home there.
"""

import contextlib
import errno
import re
import shlex
import socket
import threading

from pvrdma_mdev.host.mdev import MIGRATABLE_TYPE, Parent

from . import RESULTS
from .guest import Guest
from .host import DEVICE, host, need_lab
from .ktap import Skip, equal, wait_for
from .machine import Machine
from .mdev import Mdev
from .peer import HOST_NUMBER, keep, kept_by, other_host
from .tool import ctl

NUMBER = 14
MONITOR_PORT, STREAM_PORT = 4445, 4444
NETLINK_KOBJECT_UEVENT = 15


def need_migration() -> None:
    need_lab("migrates guests")
    version = re.search(r"version (\d+)\.(\d+)",
                        host().run("qemu-system-x86_64 --version"))
    if tuple(map(int, version.groups())) < (8, 2):
        raise Skip("needs QEMU 8.2: make test-migration")
    if not Parent(DEVICE).type_folder(MIGRATABLE_TYPE).exists():
        raise Skip("needs a kernel after Linux 6.1")


@contextlib.contextmanager
def udev(name: str):
    """Does for one mdev what the package's rules do. The lab has no udev."""
    def listen() -> None:
        while not ending.is_set():
            with contextlib.suppress(TimeoutError):
                event = link.recv(8192)
                if name.encode() in event and b"\0PVRDMA_EVENT=" in event:
                    ctl(f"network --announce {name}")

    ending = threading.Event()
    with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM,
                       NETLINK_KOBJECT_UEVENT) as link:
        link.bind((0, 1))
        link.settimeout(0.5)
        thread = threading.Thread(target=listen, daemon=True)
        thread.start()
        try:
            yield
        finally:
            ending.set()
            thread.join(120)


class Home(Guest):
    """A QEMU on what pvrdmactl printed. Homes on one host differ in .place.

    Its shell is on TCP, since a move ends every vsock connection.
    """

    def __init__(self, place: int = 0, incoming: bool = False,
                 create: str = "", memory: str = "384M",
                 with_device: bool = True,
                 options: tuple[str, ...] = ()) -> None:
        super().__init__(NUMBER, memory, options=options)
        self.control = self.address
        self.incoming, self.create = incoming, create
        self.with_device = with_device
        self.cid += 100 * place
        self.tap += f"-{place}"
        self.uuid = f"0123abcd-0000-4000-8000-{place:012}"
        self.console = RESULTS / f"{self.name}-{place}.console"
        self.uri = f"tcp:127.0.0.1:{STREAM_PORT + 10 * place}"

    def shell(self, attempts: int = 5) -> socket.socket:
        """A busy guest can take longer to answer ARP than the host waits."""
        try:
            return Machine.shell(self)
        except OSError as error:
            if attempts > 1 and error.errno == errno.EHOSTUNREACH:
                return self.shell(attempts - 1)
            raise

    def attach(self, stack: contextlib.ExitStack) -> None:
        need_migration()
        self.make_device()
        stack.callback(self.remove_device)
        stack.enter_context(udev(self.uuid))

    def make_device(self) -> None:
        """The slot is named, since a second device would get another."""
        self.printed = shlex.split(ctl(
            f"create --transient --migratable -p {DEVICE} -u {self.uuid} "
            f"--mac {self.mac} --tap {self.tap} --slot 10 " +
            (self.create or f"-a {self.address},{self.address6}")))
        self.mdev = Mdev.existing(self.uuid)

    def remove_device(self) -> None:
        try:
            self.mdev.check_released()
        finally:
            ctl(f"remove {self.uuid}")

    def command_line(self) -> list[str]:
        return ["qemu-system-x86_64", "-accel", "kvm", *self.machine_options(),
                "-qmp", f"unix:{self.folder}/qmp,server=on,wait=off",
                *(self.printed if self.with_device else self.printed[:-2]),
                *("-incoming", "defer") * self.incoming, *self.options]

    def await_boot(self) -> None:
        if self.incoming:
            wait_for(self.has_monitor, "QEMU to start", 120)
        else:
            super().await_boot()

    def set_return_path(self, uri: str) -> None:
        """The source then hears of a refusal. A file cannot have one."""
        self.monitor("migrate_set_capability return-path " +
                     ("on" if uri.startswith("tcp:") else "off"))

    def await_port(self) -> None:
        if self.with_device:
            super().await_port()

    def has_monitor(self) -> bool:
        with contextlib.suppress(FileNotFoundError, ConnectionRefusedError):
            return bool(self.status())
        return False

    def status(self) -> str:
        return self.qmp("query-status", {})["status"]

    def restart_incoming(self) -> None:
        self.kill()
        self.mdev.check_released()
        self.incoming = True
        self.boot()

    def start_migration(self, uri: str, **parameters: int) -> None:
        """By default it ends after one round, however much is pinned."""
        self.qmp("migrate-set-parameters", {
            "downtime-limit": 100000, "max-bandwidth": 1 << 40} | {
            name.replace("_", "-"): value
            for name, value in parameters.items()})
        self.set_return_path(uri)
        self.qmp("migrate", {"uri": uri})

    def await_migration(self, *states: str) -> dict:
        def reached() -> dict | None:
            info = self.qmp("query-migrate", {})
            ended = ("completed", "failed", "cancelled", *states)
            return info if info.get("status") in ended else None
        info = wait_for(reached, "the migration", 400)
        assert info["status"] in states, info
        return info

    def receive(self, uri: str | None = None) -> None:
        self.set_return_path(uri or self.uri)
        self.qmp("migrate-incoming", {"uri": uri or self.uri})

    def await_running(self) -> None:
        wait_for(lambda: self.status() == "running", "the guest to run", 300)

    def move_to(self, other: "Home", **parameters: int) -> dict:
        """Returns QEMU's account of it."""
        other.receive()
        self.start_migration(other.uri, **parameters)
        info = self.await_migration("completed")
        other.await_running()
        equal(self.status(), "postmigrate")
        return info


class FarHome(Home):
    """The one on the second host, whose own shell is .host."""

    def __init__(self) -> None:
        super().__init__(HOST_NUMBER)
        self.host = other_host()
        self.uri = f"tcp:{self.host.control}:{STREAM_PORT}"

    def __enter__(self) -> "FarHome":
        self.stack = contextlib.ExitStack()
        self.stack.enter_context(kept_by(self.host, "migratable"))
        return self

    def monitor_link(self) -> socket.socket:
        return socket.create_connection((self.host.control, MONITOR_PORT))


if __name__ == "__main__":
    keep(Home(HOST_NUMBER, incoming=True, options=(
        "-qmp", f"tcp:10.78.0.{HOST_NUMBER}:{MONITOR_PORT},server=on,"
        "wait=off")))
