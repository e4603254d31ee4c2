#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""pvrdmactl with damaged files, interruptions, odd links and full tables."""

import contextlib
import itertools
import json
import tempfile
import time
from pathlib import Path

from driver.vfio import Vfio
from harness import ktap
from harness.host import BRIDGE, DEVICE, address, host, need_lab
from harness.ktap import case, equal
from harness.tool import (CREATE, DEFINE, UUID, V4, broken, created, ctl,
                          finds, need_mdevctl, one_line, snapshot)
from pvrdma_mdev.host.devices import Device
from pvrdma_mdev.host.mdev import Mdev, Parent
from pvrdma_mdev.net import watch
from pvrdma_mdev.net.bridged import Bridged

OTHER = "0123abcd-0000-4000-8000-00000000beef"
CREATE_OTHER = f"create -p {DEVICE} -u {OTHER} -a {address(52)}"
DEFINITION = Path("/etc/mdevctl.d") / DEVICE / UUID
OPTIONS = Path("/etc/pvrdmactl") / f"{UUID}.json"


def a_damaged_file_stops_only_its_own_device(path, data):
    need_mdevctl()
    with created(command=DEFINE):
        path.write_bytes(data)
        ctl(CREATE_OTHER)
        try:
            ctl(f"set {OTHER} --limit qp=99")
            equal(len(json.loads(ctl("list --json"))), 2)
            ctl(f"network --tap {Mdev(OTHER).tap}")
            ctl(f"doctor {OTHER}")
            finds(str(path), fix=False)
            one_line(f"pvrdmactl set {UUID} --limit qp=99", str(path))
        finally:
            ctl(f"remove {OTHER}")


for name, *damage in (
        ("options", OPTIONS, b"\xff\0\x80"), ("empty", DEFINITION, b""),
        ("address", DEFINITION, b'{"mdev_type": "pvrdma_mdev-standard", '
         b'"start": "auto", "attrs": [{"addresses": "10.0.0.300"}]}')):
    ktap.add_case(f"damaged_{name}", a_damaged_file_stops_only_its_own_device,
                  *damage)


@case
def an_editors_bom_and_line_ends_change_nothing():
    need_mdevctl()

    def edit():
        DEFINITION.write_bytes(DEFINITION.read_text().replace(
            "\n", "\r\n").encode("utf-8-sig"))
    with created(command=DEFINE):
        shown = ctl(f"show {UUID}")
        edit()
        equal(ctl(f"show {UUID}"), shown)
        ctl(f"set {UUID} --limit qp=99")
        assert "99" in host().run(f"mdevctl list -d --dumpjson -u {UUID}")
        edit()


@case
def a_broken_mdevctl_is_not_taken_for_absence():
    need_mdevctl()
    with created(command=DEFINE), broken("mdevctl") as path:
        one_line(f"{path} pvrdmactl remove {UUID}", "out of order")


@case
def ctrl_c_just_after_a_change_leaves_nothing():
    """Each run is interrupted after a later change of ip's, until one ends."""
    before, ip = snapshot(), host().run("command -v ip").strip()
    for number in itertools.count(1, 3):
        script = f"""{ip} "$@" || exit
            [ "$1" != -json ] || exit 0
            echo >>$0.count
            [ $(wc -l <$0.count) != {number} ] || kill -INT $PPID"""
        with broken("ip", script) as path:
            job = host().start(f"{path} pvrdmactl {CREATE}")
            job.wait(check=False)
        if not job.status:
            break
        equal((job.status, snapshot()), (130, before), f"change {number}")
    ctl(f"remove {UUID}")
    assert number > 10, "too few changes were interrupted"


@case
def a_wrong_command_line_has_status_2():
    for words in ("create", "create -a 10.0.0.300", f"{CREATE} --workers 0",
                  f"set {UUID}", f"set {UUID} --bandwidth 10G", "stat -i 0",
                  "stat --prometheus -i 1", "network --watch --dry-run"):
        job = host().start(f"pvrdmactl {words}")
        equal((job.wait(check=False).count("\n"), job.status), (1, 2), words)


@case
def commands_at_the_same_time_do_not_fail_each_other():
    def repeat(*commands):
        return host().start("set -e; for i in 1 2 3; do " + "".join(
            f"pvrdmactl {command}; " for command in commands) + "done", 250)
    before = snapshot()
    jobs = [repeat(CREATE, f"set {UUID} --add-address {address(53)}",
                   f"remove {UUID}"),
            repeat(f"{CREATE_OTHER} --transient", f"remove {OTHER}"),
            repeat("list", "stat", "list", "doctor", "network")]
    for job in jobs:
        job.wait()
    equal(snapshot(), before)


@case
def remove_leaves_the_rules_of_a_device_that_has_lost_its_addresses():
    with created():
        ctl(f"{CREATE_OTHER} --transient")
        rules = host().run("ip rule; ip -6 rule")
        Bridged(BRIDGE).withdraw(Device.of(Mdev(UUID)).grants(), False)
        ctl(f"remove {OTHER}")
        equal(host().run("ip rule; ip -6 rule"), rules)


@case
def changes_reach_the_journal():
    need_lab("listens on /dev/log")
    # Nothing reads a job's output until it ends, and syslog() would block.
    with tempfile.NamedTemporaryFile() as journal, host().start(
            f"exec socat -u UNIX-RECV:/dev/log - >{journal.name}"):
        host().until("test -S /dev/log")
        with created("--no-network"):
            ctl(f"network {UUID} --tap {BRIDGE}d")
        for verb in ("add", "del"):
            host().until(f"grep -F 'ip address {verb} {V4}/32' {journal.name}")


@case
def a_repair_completes_a_stopped_guests_rules_but_does_not_begin_them():
    held = f"ip address show dev {BRIDGE} | grep -q {V4}/"
    with created("--libvirt"):
        host().run(f"ip address del {V4}/32 dev {BRIDGE}")
        ctl("network --repair")
        assert host().succeeds(held)
        Bridged(BRIDGE).withdraw(Device.of(Mdev(UUID)).grants(), False)
        ctl("network --repair")
        assert not host().succeeds(held)


@case
def the_watcher_restores_what_a_vm_uses():
    with created("--doorbell poll"):
        host().run(f"ip address del {V4}/32 dev {BRIDGE}")
        with Vfio(Mdev(UUID)), host().start("exec pvrdmactl network --watch"):
            for fault in ("true", f"ip address del {V4}/32 dev {BRIDGE}",
                          "ip -6 route flush table 4791",
                          f"ip address del {host().address}/24 dev {BRIDGE}; "
                          f"ip address add {host().address}/24 dev {BRIDGE}"):
                host().run(fault)
                host().until("pvrdmactl doctor")


@case
def a_failing_restore_does_not_keep_the_watcher_busy():
    change = "for op in add del; do ip address $op 127.9.9.9/32 dev lo; done"
    pauses, ended = [], [time.monotonic()]

    def restore():
        pauses.append(time.monotonic() - ended.pop())
        if len(pauses) == 6:
            raise EOFError
        host().run(change)
        if len(pauses) == 5:
            stack.enter_context(host().start(f"sleep 2; {change}"))
        ended.append(time.monotonic())
        return False

    with contextlib.ExitStack() as stack, contextlib.suppress(EOFError):
        watch.follow(restore)
    assert all(pause > least for pause, least in zip(pauses[1:], (1, 2, 4, 8)))
    assert pauses[5] < 12, "another program's change must not wait"


@case
def a_replaced_ib_core_is_named():
    need_lab("hides the module")
    with broken("modinfo", "echo filename: /lib/updates/ib_core.ko") as path:
        hidden = "unshare -m sh -c 'mount -t tmpfs none /sys/module; {} {}'"
        for prefix, words in (("", "is not loaded"), (path, "NVIDIA's OFED")):
            report = host().run(hidden.format(prefix, "pvrdmactl doctor"),
                                check=False)
            assert words in report, report


@case
def remove_leaves_a_tap_that_another_device_uses():
    tap = Mdev(UUID).tap
    ctl(CREATE)
    ctl(f"{CREATE_OTHER} --transient --tap {tap}")
    try:
        ctl(f"remove {UUID}")
        ctl(f"doctor {OTHER}")
    finally:
        ctl(f"remove {OTHER}")
        host().run(f"ip link del {tap}")


@case
def a_link_that_ip_cannot_describe_stops_nothing():
    ip = host().run("command -v ip").strip()
    with broken("ip", f"""case "$*" in *-details*"type vlan") ;;
            *-details*) kill -SEGV $$ ;; esac; exec {ip} "$@" """) as path:
        host().run(f"set -e; export {path}; pvrdmactl {CREATE}; "
                   f"pvrdmactl doctor; pvrdmactl remove {UUID}")


@case
def create_refuses_a_guest_whose_gids_could_not_send():
    def batch(verb, numbers):
        host().run("ip -batch - <<END\n" + "".join(
            f"address {verb} 10.79.0.{number}/32 dev {BRIDGE}\n"
            for number in numbers) + "END")
    with contextlib.ExitStack() as stack:
        batch("add", range(1, 256))
        stack.callback(batch, "del", range(11, 256))
        ktap.wait_for(lambda: None not in Parent(DEVICE).gids(), "the GIDs")
        one_line(f"pvrdmactl {CREATE}", "can send from only 256 GIDs")
        batch("del", range(1, 11))
        ktap.wait_for(lambda: host().succeeds(
            f"pvrdmactl {CREATE} --dry-run"), "room for the guest")


ktap.main()
