# SPDX-License-Identifier: GPL-2.0
"""Runs pvrdmactl, and sees what it has done to the host."""

import contextlib
import re
import tempfile
from pathlib import Path

from .host import BRIDGE, DEVICE, address, address6, host, need_lab
from .ktap import Skip, equal

UUID = "0123abcd-0000-4000-8000-00000000cafe"
PATH = Path("/sys/bus/mdev/devices") / UUID
V4, V6 = address(51), address6(51)
DEFINE = f"create -p {DEVICE} -u {UUID} -a {V4} -a {V6}"
CREATE = f"{DEFINE} --transient"
CLEAN = "no problems found\n"


def ctl(arguments):
    return host().run(f"pvrdmactl {arguments}")


def one_line(command, words):
    """A command fails, with one line of output that has these words."""
    job = host().start(command)
    output = job.wait(check=False)
    assert job.status in (1, 2) and output.count("\n") == 1, output
    assert output.startswith("pvrdmactl") and words in output, output


def snapshot(machine=None):
    """All that create may change. Link-local addresses come by themselves."""
    return (machine or host()).run(f"""{{ cd /
        ip -o link; ip -o address; ip rule; ip -6 rule
        ip route show table all; ip -6 route show table all; tc qdisc
        tc filter show dev lo egress; tc filter show dev {BRIDGE} ingress
        ls /sys/bus/mdev/devices
        grep -rs '' /etc/mdevctl.d /etc/pvrdmactl /run/pvrdmactl | sort
        cat /proc/sys/net/ipv4/conf/{BRIDGE}/accept_local
        }} | grep -v 'fe80:' | sed 's/refcnt [0-9]*//'""")


def routed_snapshot() -> str:
    """With what only the routed network changes, and link-local addresses."""
    return snapshot() + host().run("""cd /proc/sys/net
        ip neigh show proxy; ip neigh show nud permanent
        ip -o address | grep 'metric 4791'
        grep -s '' ipv[46]/conf/*/* ipv[46]/neigh/*/proxy_delay; true""")


@contextlib.contextmanager
def created(options="", command=CREATE, observe=snapshot):
    before = observe()
    output = ctl(f"{command} {options}")
    try:
        yield output
    finally:
        ctl(f"remove {UUID}")
    equal(observe(), before, "the host after remove")


def check_dry_run(command=CREATE, observe=snapshot):
    """--dry-run changes nothing, and its script does the command's work."""
    before = observe()
    script = ctl(f"{command} --dry-run")
    equal(observe(), before)
    host().run(f"set -e\n{script}")
    equal(ctl(f"{command} --dry-run"), "")
    after, script = observe(), ctl(f"remove --dry-run {V4}")
    equal(observe(), after)
    host().run(f"set -e\n{script}")
    equal(observe(), before)


def need_mdevctl():
    need_lab("stores definitions")
    if not host().succeeds("command -v mdevctl"):
        raise Skip("needs mdevctl")


def finds(words, options="", fix=True):
    """doctor names a fault, and its fixes cure it. Returns its report."""
    job = host().start(f"pvrdmactl doctor {options}")
    output = job.wait(check=False)
    assert job.status == 1 and words in output, output
    if fix:
        host().run("set -e\n" + "\n".join(re.findall("  fix: (.*)", output)))
        equal(ctl(f"doctor {options}"), CLEAN)
    return output


@contextlib.contextmanager
def broken(program, script="echo out of order >&2; exit 1"):
    """Yields the start of a command that finds a stand-in for the program."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / program
        path.write_text(f"#!/bin/sh\n{script}\n")
        path.chmod(0o755)
        yield f"PATH={folder}:$PATH"
