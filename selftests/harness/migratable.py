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

from pvrdma_mdev.host import groups
from pvrdma_mdev.host.mdev import MIGRATABLE_TYPE, Parent

from . import RESULTS
from .guest import Guest
from .host import DEVICE, address, address6, host, need_lab
from .ktap import Skip, equal, wait_for
from .machine import Machine
from .mdev import Mdev
from .peer import HOST_NUMBER, keep, kept_by, other_host
from .tool import ctl

NUMBER, GROUP = 14, "lab"
MONITOR_PORT, STREAM_PORT = 4445, 4444
NETLINK_KOBJECT_UEVENT = 15
NO_LIMIT_MS = 100000


def need_migratable_type() -> None:
    host()
    if not Parent(DEVICE).type_folder(MIGRATABLE_TYPE).exists():
        raise Skip("needs a kernel after Linux 6.1")


def need_migration() -> None:
    need_lab("migrates guests")
    version = re.search(r"version (\d+)\.(\d+)",
                        host().run("qemu-system-x86_64 --version"))
    if tuple(map(int, version.groups())) < (8, 2):
        raise Skip("needs QEMU 8.2: make test-migration")
    need_migratable_type()


@contextlib.contextmanager
def udev(name: str):
    """Does for one mdev what the package's rules do. The lab has no udev."""
    def listen() -> None:
        while not ending.is_set():
            with contextlib.suppress(TimeoutError):
                event = link.recv(8192)
                if name.encode() in event and b"\0PVRDMA_EVENT=" in event:
                    host().run(f"pvrdmactl network --announce {name} || "
                               f"[ ! -e /sys/bus/mdev/devices/{name} ]")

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

    It joins the group of in_a_group(), if there is one on its host.
    Its shell is on TCP, since a move ends every vsock connection.
    """

    def __init__(self, place: int = 0, incoming: bool = False,
                 create: str = "", memory: str = "384M",
                 with_device: bool = True, options: tuple[str, ...] = (),
                 number: int = NUMBER, settings: str = "") -> None:
        super().__init__(number, memory, options=options)
        self.settings = settings
        self.control = self.address
        self.incoming, self.create = incoming, create
        self.with_device = with_device
        self.cid += 100 * place
        self.tap += f"-{place}"
        self.uuid = f"0123abcd-0000-4000-8000-{number:06}{place:06}"
        self.console = RESULTS / f"{self.name}-{place}.console"
        self.uri = f"tcp:127.0.0.1:{STREAM_PORT + 10 * place + number % 2}"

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
            f"--mac {self.mac} --tap {self.tap} --slot 10 {self.settings} " +
            f"--group {GROUP} " * groups.path_of(GROUP).exists() +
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
            "downtime-limit": NO_LIMIT_MS, "max-bandwidth": 1 << 40} | {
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

    def move_to(self, other: "Home", rounds: int = 0) -> dict:
        """Returns QEMU's account of it.

        The guest stops after that many rounds of memory. With none, the move
        is soonest over, but the guest is stopped for nearly all of it.
        """
        def sent() -> bool:
            info = self.qmp("query-migrate", {})
            return (info["status"] not in ("setup", "active") or
                    info.get("ram", {}).get("dirty-sync-count", 0) > rounds)

        other.receive()
        self.start_migration(other.uri,
                             downtime_limit=1 if rounds else NO_LIMIT_MS)
        if rounds:
            wait_for(sent, f"{rounds} rounds of memory", 400)
            self.qmp("migrate-set-parameters", {"downtime-limit": NO_LIMIT_MS})
        info = self.await_migration("completed")
        other.await_running()
        equal(self.status(), "postmigrate")
        return info


class Mover(contextlib.ExitStack):
    """A guest that is .here, with a .spare home on the same host."""

    def __init__(self, number: int = NUMBER, **options) -> None:
        super().__init__()
        self.homes = [Home(place, bool(place), number=number, **options)
                      for place in range(2)]

    def __enter__(self) -> "Mover":
        with contextlib.ExitStack() as stack:
            self.here, self.spare = map(stack.enter_context, self.homes)
            self.push(stack.pop_all())
        return self

    def swap(self) -> None:
        """After a move, makes the old home ready for the next."""
        self.here, self.spare = self.spare, self.here
        self.spare.restart_incoming()

    def move(self, rounds: int = 0) -> None:
        self.here.move_to(self.spare, rounds)
        self.swap()

    def count(self, counter: str) -> int:
        return sum(home.mdev.stats()[counter] for home in self.homes)

    def await_traffic(self) -> None:
        before = self.here.mdev.stats()["tx"]
        wait_for(lambda: self.here.mdev.stats()["tx"] > before + 100,
                 f"the traffic of {self.here.name}", 90)


@contextlib.contextmanager
def in_a_group(*others: Machine):
    """Makes the group here, and takes it to those hosts."""
    ctl(f"group create {GROUP} --peers {address(0)}/24,{address6(0)}/64")
    with contextlib.ExitStack() as stack:
        stack.callback(ctl, f"group remove {GROUP}")
        for other in others:
            wait_for(other.answers, other.name, 120)
            other.run("pvrdmactl group import <<'END'\n" +
                      ctl(f"group export {GROUP}") + "END")
            stack.callback(other.run, f"pvrdmactl group remove {GROUP}")
        yield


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

    def move_to(self, other: Home, rounds: int = 0) -> dict:
        """The other home must listen where the second host can reach it."""
        other.uri = other.uri.replace("127.0.0.1", "10.78.0.1")
        return super().move_to(other, rounds)

    def monitor_link(self) -> socket.socket:
        return socket.create_connection((self.host.control, MONITOR_PORT))


if __name__ == "__main__":
    keep(Home(HOST_NUMBER, incoming=True, options=(
        "-qmp", f"tcp:10.78.0.{HOST_NUMBER}:{MONITOR_PORT},server=on,"
        "wait=off")))
