#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""pvrdmactl's groups, from their making to a connection that survives."""

import contextlib
import json
import shutil
import tempfile
import time
from ipaddress import ip_address
from pathlib import Path

from driver.device import Device
from driver.group import Tally
from driver.migration import Mig, Migratable
from harness import ktap
from harness.host import BRIDGE, DEVICE, address, host
from harness.ktap import case, equal, wait_for
from harness.mdev import Mdev
from harness.migratable import need_migratable_type
from harness.tool import (CLEAN, CREATE, DEFINE, UUID, V4, check_dry_run,
                          created, ctl, finds, need_mdevctl, one_line,
                          snapshot)
from pvrdma_mdev.net import roce

PEERS = f"{address(0)}/24,fd77::/64"
OTHER, OTHER_V4 = UUID[:-1] + "0", address(52)
THIRD, SPARE = UUID[:-1] + "1", address(53)


@contextlib.contextmanager
def group():
    """Yields its key."""
    host()
    before = snapshot()
    ctl(f"group create lab --peers {PEERS}")
    try:
        yield json.loads(ctl("group export lab"))["key"]
    finally:
        ctl("group remove lab")
    equal(snapshot(), before, "the host after remove")


@contextlib.contextmanager
def other(options, own=OTHER_V4, uuid=OTHER):
    ctl(f"create --transient -p {DEVICE} -u {uuid} -a {own} {options}")
    try:
        host().await_gid(own)
        yield Mdev.existing(uuid)
    finally:
        ctl(f"remove {uuid}")


@case
def a_group_goes_to_another_host():
    with group() as key:
        host().run("pvrdmactl group export lab | pvrdmactl group import copy")
        equal(json.loads(ctl("group export copy"))["key"], key)
        ctl("group remove copy")
        ctl("group create copy --peers 10.0.0.0/8")
        one_line("pvrdmactl group export lab | pvrdmactl group import copy",
                 "with another key")
        equal([line.split() for line in ctl("group list").splitlines()],
              [["name", "peers", "devices"], ["copy", "10.0.0.0/8", "-"],
               ["lab", PEERS, "-"]])
        host().run("echo junk >/etc/pvrdmactl/groups/copy.json")
        output = host().run("pvrdmactl group list", check=False)
        assert "copy.json" in output and PEERS in output, output
        ctl("group remove copy")
        for command, words in (
                ("remove copy", "no group copy"), ("create x", "--peers"),
                ("create none --peers ::/0", "no group"),
                ("create x --peers 10/8", "not a prefix"),
                ("import </dev/null", "standard input")):
            one_line(f"pvrdmactl group {command}", words)
        one_line("setpriv --reuid 1 pvrdmactl group export lab", "as root")


@case
def a_member_comes_back_with_its_key():
    need_mdevctl()
    with group() as key, created("--group lab --doorbell poll", DEFINE):
        mdev = Mdev.existing(UUID)
        one_line("pvrdmactl group remove lab", f"set {UUID} --group none")
        equal(host().run(f"grep -rl {key} /etc /run").split(),
              ["/etc/pvrdmactl/groups/lab.json"])
        ctl(f"group create lab --peers {address(0)}/25")
        equal(json.loads(ctl("group export lab"))["key"], key)
        host().run(f"mdevctl stop -u {UUID} && mdevctl start -u {UUID}")
        equal([mdev.get(name) for name in ("group", "group_peers",
                                           "group_has_key")],
              ["lab", f"{address(0)}/25", "0"])
        with Device(mdev, V4, 1):
            finds("lacks the key")
        mdev.set("group_key", "")
        ctl(f"network {UUID}")
        equal(mdev.get("group_has_key"), "1")
        equal(json.loads(ctl(f"show --json {UUID}"))["group"], "lab")
        ctl(f"set {UUID} --group none")
        equal([mdev.get(name) for name in ("group", "group_peers",
                                           "group_has_key")], ["", "", "0"])
        ctl(f"group create lab --peers {PEERS}")


@case
def a_dry_run_does_the_same():
    with group():
        check_dry_run(f"{CREATE} --group lab")


@case
def errors_and_doctor_say_what_survives():
    need_migratable_type()
    options = "--group lab --doorbell poll --direct all"
    with group(), created(f"{options} --migratable --pin-early on"), \
            other(options) as member, \
            other("", SPARE, THIRD) as outsider, \
            Device(outsider, SPARE, 2) as native, \
            Migratable(Mdev.existing(UUID), V4, 2) as device, \
            Device(member, OTHER_V4, 2) as peer:
        device.start()
        ctl(f"network {UUID}")
        kept = Tally(device, peer.start())
        kept.check()
        equal(ctl(f"doctor --reset-counters {UUID}"), CLEAN)
        lost = Tally(device, native.start())
        lost.check()
        threat = f"1 QP(s) to {SPARE} would not survive"
        finds(threat, UUID, fix=False)
        with host().start(f"exec pvrdmactl errors {UUID}") as errors:
            errors.expect("following failures")
            device.pause()
            errors.expect(f"peer {SPARE}: the QP did not survive a save or a "
                          "migration: the peer is no guest of this guest's "
                          "group")
            assert threat in errors.stop()
        finds(f"to {SPARE} did not survive", UUID, fix=False)
        kept.check()


@case
def an_address_stays_through_a_move_within_the_host():
    """The source's uevent can be handled after the destination has begun."""
    def is_held():
        ctl(f"network {UUID}")
        return bool(roce.places_of(BRIDGE, ip_address(V4)))

    need_migratable_type()
    with created("--migratable"), \
            Migratable(Mdev.existing(UUID), V4, 2) as device:
        device.start()
        assert is_held()
        with other("--migratable", V4) as mdev, \
                Migratable(mdev, V4, 2) as twin:
            twin.enter(Mig.RESUMING)
            device.save()
            assert is_held(), "the address has gone under the destination"
            twin.reset()
            assert not is_held(), "the address has outlived the guest"


@case
def a_guest_runs_again_while_its_address_is_withdrawn():
    """The tool is held back at its first deletion, by a wrapper for ip."""
    need_migratable_type()
    with group(), created("--migratable --group lab"), \
            other("--group lab") as member, \
            Migratable(Mdev.existing(UUID), V4, 2) as device, \
            Device(member, OTHER_V4, 2) as peer, \
            tempfile.TemporaryDirectory() as folder:
        device.start()
        ctl(f"network {UUID}")
        tallies = Tally(device, peer.start()), Tally(device, device)
        wrapper, held = Path(folder, "ip"), Path(folder, "held")
        wrapper.write_text(f"""#!/bin/sh
            case "$*" in *' del'*) [ -e {held} ] || {{
                : >{held}; until [ -s {held} ]; do sleep 0.1; done; }} esac
            exec {shutil.which("ip")} "$@"
            """)
        wrapper.chmod(0o755)
        device.save()
        with host().start(f"PATH={folder}:$PATH pvrdmactl network "
                          f"{UUID}") as withdrawal:
            wait_for(held.exists, "the withdrawal to begin")
            device.enter(Mig.RUNNING)
            # A device that took no notice would reconnect in this time.
            time.sleep(0.5)
            held.write_text("go on")
            withdrawal.wait()
        assert not roce.places_of(BRIDGE, ip_address(V4))
        for tally in tallies:
            tally.post()
        ctl(f"network {UUID}")
        for tally in tallies:
            tally.settle()


ktap.main()
