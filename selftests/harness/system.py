# SPDX-License-Identifier: GPL-2.0
"""The host VM as an ordinary Debian system, as make test-install boots it."""

import contextlib
import os
import shlex
import signal
from pathlib import Path
from typing import Callable, Iterator

from . import RESULTS, ktap
from .guest import Guest
from .host import Host, need_lab
from .ktap import wait_for
from .libvirt import domain_xml

CLONE = "/root/clone"
CLONE_COMMAND = ("git -c safe.directory='*' clone file:///lab/source.git " +
                 CLONE)
INTERFACES = Path("/etc/network/interfaces")
# What pvrdmactl create has printed for the guest under plain QEMU.
QEMU_OPTIONS = Path("/root/qemu-options")

host = Host(1)
host.device = "rxe0"


def bash(script: str) -> str:
    return "bash -ec " + shlex.quote(script)


def await_guest(guest: Guest) -> None:
    wait_for(guest.answers, f"{guest.name} to boot", 300)
    guest.await_port()


def check_console(guest: Guest) -> None:
    assert not ktap.WARNING.search(guest.console.read_text(errors="replace"))


@contextlib.contextmanager
def plain_qemu(guest: Guest) -> Iterator[str]:
    """Yields a line of bash that sets its options, and later ends it."""
    pidfile = Path("/run/plain-qemu.pid")
    options = guest.machine_options() + ["-pidfile", str(pidfile)]
    try:
        yield f"guest=({shlex.join(options)})\n"
    finally:
        if pidfile.exists():
            os.kill(int(pidfile.read_text()), signal.SIGTERM)
            wait_for(lambda: not pidfile.exists(), "QEMU to exit", 60)


@contextlib.contextmanager
def started_plain(guest: Guest) -> Iterator[None]:
    with plain_qemu(guest) as options:
        host.run(bash(f"{options}qemu-system-x86_64 -accel kvm -daemonize "
                      f'"${{guest[@]}}" {QEMU_OPTIONS.read_text()}'))
        yield


def start_domain(guest: Guest, printed: str) -> None:
    """Defines it from what pvrdmactl create printed, to start at each boot."""
    Path("/root/domain.xml").write_text(domain_xml(guest, printed))
    host.run("cp /lab/guest/* /var/lib/libvirt/boot && "
             f"virsh define /root/domain.xml && virsh autostart {guest.name}"
             f" && virsh start {guest.name}", 300)


@contextlib.contextmanager
def running_domain(guest: Guest) -> Iterator[None]:
    """Waits for libvirt to start it, and later ends it and keeps the logs."""
    try:
        host.until(f"virsh domstate {guest.name} | grep running", 120)
        yield
    finally:
        host.run(f"virsh destroy {guest.name}; journalctl -b "
                 f">{RESULTS}/journal; cp /var/log/libvirt/qemu/* {RESULTS}")


def log_to_libvirt(guest: Guest) -> None:
    """Puts its console beside the logs that running_domain() keeps."""
    guest.console = Path(f"/var/log/libvirt/qemu/{guest.name}.console")


def add_step(name: str, function: Callable[..., None],
             *arguments: object) -> None:
    def in_the_lab() -> None:
        need_lab("installs packages")
        function(*arguments)
    ktap.add_case(name, in_the_lab, seconds=1800)


def add_steps(*steps: Callable[[], None]) -> None:
    for step in steps:
        add_step(step.__name__, step)
