#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""pvrdmactl is killed between two changes. Another run, or remove, mends that.

Every KILL_STRIDE-th change is tried (default: 12). With 1, that is all.
"""

import itertools
import os
import signal
import sys

from harness import ktap
from harness.host import BRIDGE, address, address6, host, routed, use_routed
from harness.ktap import equal
from harness.tool import (DEFINE, PATH, UUID, V4, need_mdevctl,
                          routed_snapshot, snapshot)
from pvrdma_mdev import cli
from pvrdma_mdev.base import errors, steps
from pvrdma_mdev.doctor import software

STRIDE = int(os.environ.get("KILL_STRIDE", 12))
TAP = "pvtap9"
COMMANDS = {
    "create": f"{DEFINE} --tap {TAP}",
    "set": f"set {UUID} --remove-address {V4} --add-address {address(54)},"
           f"{address6(54)} --mac 52:54:00:00:00:54 --limit qp=99",
    "remove": f"remove {UUID}"}


def run(command, changes=None):
    """Returns its status, or None if it was killed after that many changes."""
    if not (pid := os.fork()):
        count = itertools.count(1)
        steps.record = lambda text: next(count) == changes and os.kill(
            os.getpid(), signal.SIGKILL)
        software.QEMUS = ()
        sys.stdout = open(os.devnull, "w")
        try:
            os._exit(cli.run(command.split()))
        except errors.Error as error:
            errors.warn(f"{command}: {error}")
        finally:
            os._exit(1)
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    return None if status == -signal.SIGKILL else status


def observe():
    text = routed_snapshot() if routed() else snapshot()
    return text + host().run(f"tc filter show dev {TAP} egress; ls -d "
                             "/run/pvrdmactl-*.unsettled /etc/pvrdmactl; true")


def killed(form, name):
    use_routed(form)
    need_mdevctl()
    # A link gets its qdisc when it is first up, and keeps it.
    host().run(f"ip tuntap add {TAP} mode tap && ip link set {TAP} up && "
               f"ip link set {TAP} down" +
               f" && ip link set {TAP} master {BRIDGE}" * (not form))
    try:
        before = observe()
        for changes in itertools.count(1, STRIDE):
            if name != "create":
                equal(run(COMMANDS["create"]), 0)
            status = run(COMMANDS[name], changes)
            # Half of the trials finish the command, and half go to remove.
            if status is None and name != "remove" and changes // STRIDE % 2:
                equal(run(COMMANDS[name]), 0, f"a rerun after {changes}")
                equal(run("doctor --reset-counters"), 0, "doctor's status")
            if name != "remove" or status is None:
                run(COMMANDS["remove"])
            equal(observe(), before, f"the host after change {changes}")
            if status is not None:
                break
        equal(status, 0)
        assert changes > 12, "too few changes were tried"
    finally:
        if PATH.exists():
            run(COMMANDS["remove"])
        host().run(f"ip link del {TAP}")


cli.make_parsers(cli.COMMANDS)
for form, title in (("", "bridged"), ("soft", "routed")):
    for name in COMMANDS:
        ktap.add_case(f"{name}_{title}", killed, form, name,
                      seconds=300 + 1200 // STRIDE)
ktap.main()
