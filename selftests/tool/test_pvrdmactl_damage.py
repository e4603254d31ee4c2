#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""pvrdmactl with damaged files, interruptions, odd links and full tables."""

import contextlib
import itertools
import json
from pathlib import Path

from harness import ktap
from harness.host import BRIDGE, DEVICE, address, host
from harness.ktap import case, equal
from harness.tool import (CREATE, DEFINE, UUID, broken, created, ctl, finds,
                          need_mdevctl, one_line, snapshot)
from pvrdma_mdev.host.mdev import Mdev, Parent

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
