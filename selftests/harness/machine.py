# SPDX-License-Identifier: GPL-2.0
"""Runs shell commands on this host, on the second host or in a guest."""

import shlex
import socket
import subprocess

from .ktap import SLOW

SHELL_PORT, TERMINAL_PORT = 23, 24
STATUS_MARK = "\n@status "
# Seconds between a signal to a job and SIGKILL, in which it can clean up.
GRACE = 30 * SLOW


class Job:
    """A command that ends at its time limit at the latest."""

    def __init__(self, machine, command, seconds):
        seconds *= SLOW
        self.machine = machine
        self.command = command
        self.status = None
        self.socket = machine.shell()
        self.socket.settimeout(seconds + GRACE + 25)
        self.socket.sendall(
            f"timeout -k {GRACE} {seconds} sh -c {shlex.quote(command)} "
            f"</dev/null 2>&1 & echo @$!; wait $!; "
            f"printf '{STATUS_MARK}%d ' $?; exit\n".encode())
        self.reader = self.socket.makefile("r", errors="replace")
        self.output = ""
        self.pid = None
        while not self.pid:
            self._read_line()

    def _read_line(self):
        line = self.reader.readline()
        assert line, f"{self}: ended early:\n{self.output}"
        if not self.pid and line.startswith("@"):
            self.pid = int(line[1:])
        else:
            self.output += line

    def __str__(self):
        return f"{self.machine.name}: {self.command}"

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.stop()

    def expect(self, text):
        while text not in self.output:
            self._read_line()

    def wait(self, check=True):
        if self.status is None:
            self.status = -1
            with self.socket, self.reader:
                text = self.output + self.reader.read()
            self.output, found, status = text.rpartition(STATUS_MARK)
            assert found, f"{self}: the machine went away:\n{text}"
            self.status = int(status.split()[0])
        assert not check or self.status == 0, \
            f"{self}: status {self.status}:\n{self.output[-3000:]}"
        return self.output

    def stop(self, signal="TERM"):
        if self.status is None:
            self.machine.run(f"kill -{signal} {self.pid}", check=False)
        return self.wait(check=False)

    def abandon(self):
        """For a job whose machine is gone."""
        self.status = -1
        self.reader.close()
        self.socket.close()


class Machine:
    """Its RDMA device is .device, with .address and .address6."""

    name = device = address = address6 = known_gid = None

    def shell(self):
        """A socket with sh at its other end."""
        return socket.create_connection((self.control, SHELL_PORT), 30)

    def answers(self):
        try:
            self.shell().close()
        except OSError:
            return False
        return True

    def start(self, command, seconds=120):
        return Job(self, command, seconds)

    def run(self, command, seconds=120, check=True):
        return self.start(command, seconds).wait(check)

    def succeeds(self, command, seconds=120):
        job = self.start(command, seconds)
        job.wait(check=False)
        return job.status == 0

    def until(self, condition, seconds=60):
        self.run(f"until {condition}; do sleep 0.1; done", seconds)

    def gid_index(self):
        """Of its IPv4 address. Asking a guest is slow, so that is kept."""
        if self.known_gid is not None and not isinstance(self, Local):
            return self.known_gid
        digits = socket.inet_aton(self.address).hex(":", 2)
        found = self.run(
            f"cd /sys/class/infiniband/{self.device}/ports/1/gids; "
            f"for i in $(seq 0 31); do read gid <$i && "
            f"[ ${{gid#*:ffff:}} = {digits} ] && echo $i && exit; done")
        self.known_gid = int(found)
        return self.known_gid


class Local(Machine):
    name = "host"

    def shell(self):
        ours, theirs = socket.socketpair()
        with theirs:
            subprocess.Popen(["sh"], stdin=theirs, stdout=theirs,
                             stderr=theirs, cwd="/")
        return ours


class Remote(Machine):
    def __init__(self, name, control, device, address, address6):
        self.name = name
        self.control = control
        self.device = device
        self.address = address
        self.address6 = address6
