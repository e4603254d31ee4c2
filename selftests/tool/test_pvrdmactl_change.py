#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""pvrdmactl set, the names of a device, and devices that are only defined."""

import json

from driver.abi import State
from driver.device import Device, gid
from driver.fixtures import user_pd
from driver.objects import Link, Qp
from harness import ktap
from harness.host import BRIDGE, DEVICE, address, host
from harness.ktap import case, equal
from harness.tool import (DEFINE, PATH, UUID, V4, V6, broken, created, ctl,
                          finds, need_mdevctl, one_line, snapshot)
from pvrdma_mdev.host.mdev import Mdev

EXTRA = address(53)


def stored():
    text = host().run(f"cat /etc/mdevctl.d/{DEVICE}/{UUID}")
    return [pair for one in json.loads(text)["attrs"] for pair in one.items()]


@case
def set_leaves_other_connections_alone():
    need_mdevctl()
    with created(command=DEFINE), Device(Mdev(UUID), V4) as device:
        link, before = Link(user_pd(device.start())), snapshot()
        equal(ctl(f"set {V4} --add-address {EXTRA}/24"), "")
        equal(dict(stored())["addresses"], f"{V4} {V6} {EXTRA}")
        assert EXTRA in host().run(
            f"tc filter show dev {Mdev(UUID).tap} egress")
        device.bind(1, gid(EXTRA))
        qp = Qp(link.a.pd).init()
        qp.ready_to_receive(qp, sgid_index=1, dgid=gid(EXTRA))
        link.check()

        equal(ctl(f"set {EXTRA} --remove-address {EXTRA}"), "")
        equal(qp.state(), State.ERR)
        equal(snapshot(), before)
        link.check()


@case
def set_says_what_needs_a_restart():
    need_mdevctl()
    mdev = Mdev(UUID)
    with created("--no-network --limit qp=50", DEFINE):
        with Device(mdev, V4) as device:
            device.share()
            output = ctl(f"set {UUID} --limit qp=9 --limit pinned_bytes=0.5M")
            assert output.startswith("max_qp becomes 9 after a restart")
            equal(output.count("\n"), 1, "lines")
            equal(mdev.get("max_pinned_bytes"), str(1 << 19))
            equal(json.loads(ctl(f"show --json {UUID}"))["after_restart"],
                  ["max_qp=9"])
        equal(mdev.get("max_qp"), "9")
        ctl(f"{DEFINE} --no-network --limit qp=10 --limit qp=11")
        equal([pair for pair in stored() if pair[0] == "max_qp"],
              [("max_qp", "11")])


@case
def bad_changes_change_nothing():
    need_mdevctl()
    with created(command=DEFINE):
        before = snapshot(), Mdev(UUID).get("addresses")
        for options, words in (
                ("", "name something to change"),
                (f"--remove-address {EXTRA}", f"{EXTRA} is not granted"),
                (f"--remove-address {V4},{V6}", "would leave no address"),
                (f"--add-address {V4} --remove-address {V4}", "both given"),
                (f"--add-address {host().address}", "address of this host"),
                (f"--add-address {EXTRA} --limit mr=0", "it takes 1 to"),
                ("--tap lo", f"not a port of {BRIDGE}")):
            one_line(f"pvrdmactl set {UUID} {options}", words)
        with broken("mdevctl", '[ "$1" = list ] || exit 1\n'
                    'exec /usr/bin/mdevctl "$@"') as path:
            one_line(f"{path} pvrdmactl set {UUID} --add-address {EXTRA}",
                     "mdevctl modify")
        assert EXTRA in ctl(f"set {UUID} --dry-run --add-address {EXTRA}")
        equal((snapshot(), Mdev(UUID).get("addresses")), before)


@case
def names_of_a_device():
    twin = "0123abce" + UUID[8:]
    with created("--no-network"):
        ctl(f"create --transient --no-network -p {DEVICE} -a {EXTRA} "
            f"-u {twin}")
        with host().start(f"""exec python3 -uc '
import time
import driver.vfio, pvrdma_mdev.host.mdev
device = driver.vfio.Vfio(pvrdma_mdev.host.mdev.Mdev("{UUID}"))
print("open")
time.sleep(100)' -name guest=web,,1,debug-threads=on""") as vmm:
            vmm.expect("open")
            for name in ("0123ABCD", V6, "web,1"):
                equal(json.loads(ctl(f"show --json {name}"))["uuid"], UUID)
            rows = json.loads(ctl("list --json"))
            equal([row["user"] for row in rows], ["web,1", None])
            assert "web" in host().run(f"cat /proc/{rows[0]['pid']}/cmdline")
            equal(list(json.loads(ctl("stat --json web,1"))), [UUID])
            equal(ctl("stat").splitlines()[1].split()[:2], ["web,1", UUID[:8]])
            assert f'{{uuid="{UUID}",vm="web,1"}}' in ctl("stat --prometheus")
            one_line("pvrdmactl remove web,1", f"pvrdmactl remove {UUID}")
        one_line("pvrdmactl show 0123", f"matches '0123': {UUID}, {twin}")
        one_line("pvrdmactl show web,1", "no device matches")
        ctl("remove 0123abce")
        one_line("pvrdmactl remove 01", "at least 4 of its digits")


@case
def a_stopped_device_is_known():
    need_mdevctl()
    before = snapshot()
    ctl(f"{DEFINE} --limit qp=77")
    host().run(f"mdevctl stop --uuid {UUID}")
    row, = json.loads(ctl("list --json"))
    equal((row["state"], row["addresses"]), ("stopped", [V4, V6]))
    one_line(f"pvrdmactl create -p {DEVICE} -a {V4} -u {UUID[:-1]}0",
             f"granted to {UUID}, which is defined but not started")
    one_line(f"pvrdmactl stat {V4}", "defined but not started")
    ctl(f"set {V4} --remove-address {V6}")
    finds("defined but not started")
    equal(((PATH / "addresses").read_text(), (PATH / "max_qp").read_text()),
          (f"{V4}\n", "77\n"))
    host().run(f"mdevctl stop --uuid {UUID}")
    ctl(f"remove {V4}")
    equal(snapshot(), before)


ktap.main()
