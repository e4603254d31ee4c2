#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""pvrdmactl and the direct path, workers, priorities and migration."""

import contextlib
import errno
import json
import re
import shlex
from ipaddress import ip_address
from typing import Iterator
from xml.etree import ElementTree

from driver.fixtures import user_pd
from driver.migration import Mig, Migratable
from driver.objects import Link, Mr
from harness import TOP, ktap
from harness.host import BRIDGE, DEVICE, host, open_tap, routed, use_routed
from harness.ktap import case, equal, raises, wait_for
from harness.migratable import need_migratable_type
from harness.tool import (CLEAN, CREATE, DEFINE, PATH, UUID, V4, V6, created,
                          ctl, finds, need_mdevctl, one_line, routed_snapshot)
from pvrdma_mdev.base import links
from pvrdma_mdev.net import roce
from pvrdma_mdev.host.mdev import Mdev

SETTINGS = "--direct ALL --workers 3 --traffic-class 106 --service-level 3"
VALUES = dict(direct="all", workers=3, traffic_class=106, service_level=3)
MIGRATABLE = "--migratable --doorbell poll --mac 52:54:00:00:00:0a"
TWIN = UUID[:-1] + "0"


def shown(uuid: str = UUID) -> dict[str, object]:
    return json.loads(ctl(f"show --json {uuid}"))


@contextlib.contextmanager
def running(uuid: str = UUID) -> Iterator[Migratable]:
    with Migratable(Mdev(uuid), V4, 128) as device:
        yield device.start()


@contextlib.contextmanager
def libvirts_tap(tap: str) -> Iterator[None]:
    with open_tap(tap):
        host().run(f"ip link set {tap} up" +
                   ("" if routed() else f" master {BRIDGE}"))
        yield


def held() -> list[bool]:
    return [bool(roce.places_of(BRIDGE, ip_address(text)))
            for text in (V4, V6)]


@case
def settings_are_made_stored_and_shown() -> None:
    need_mdevctl()
    with created(SETTINGS, DEFINE):
        assert shown().items() >= VALUES.items(), shown()
        assert re.search(r"^workers +3$", ctl(f"show {UUID}"), re.M)
        host().run(f"mdevctl stop --uuid {UUID}; mdevctl start --uuid {UUID}")
        equal({name: Mdev(UUID).get(name) for name in VALUES},
              {name: str(value) for name, value in VALUES.items()})


@case
def only_workers_wait_for_a_restart() -> None:
    with created():
        with running():
            output = ctl(f"set {UUID} {SETTINGS}")
            equal(re.findall(r"(\w+) becomes", output), ["workers"])
            assert shown().items() >= (VALUES | dict(
                workers=1, after_restart=["workers=3"])).items(), shown()
            ctl(f"set {UUID} --traffic-class guest")
            equal(shown()["traffic_class"], "guest")
        with running():
            equal(shown()["workers"], 3)


def paths_seen(mode: str) -> None:
    with created(f"--direct {mode}"), running() as device:
        link = Link(user_pd(device))
        link.check()
        with host().start(f"exec pvrdmactl latency -d 100 --json {V4}") as job:
            job.expect("tracing for")
            for _ in range(10):
                link.check()
            job.stop("INT")
        entries = json.loads(job.output.partition("\n")[2])["histograms"]
        path = "host" if mode == "off" else "direct"
        equal({(entry["opcode"], entry["path"]) for entry in entries},
              {("SEND", path), ("RECV", path)})
        metrics = ctl(f"stat --prometheus {V4}")
        assert "# TYPE pvrdma_mdev_direct_links gauge" in metrics, metrics
        sent = re.search(r"^pvrdma_mdev_direct_tx_bytes_total\S* (\d+)",
                         metrics, re.M)[1]
        equal(sent != "0", mode != "off", "whether bytes went directly")


for mode in ("off", "self"):
    ktap.add_case(f"latency_and_metrics_with_direct_{mode}", paths_seen, mode)


@case
def migratable_configuration() -> None:
    need_migratable_type()
    need_mdevctl()
    with created(MIGRATABLE, DEFINE) as output:
        assert output.endswith(f"{PATH},enable-migration=on\n"), output
        equal(ctl(DEFINE), output)
        assert shown().items() >= dict(
            migratable=True, running=False,
            migration_state="running").items(), shown()
        xml = ElementTree.fromstring(f"<a>{ctl(f'{DEFINE} --libvirt')}</a>")
        equal(xml.find("{*}override/{*}device").get("alias"),
              xml.find("hostdev/alias").get("name"))
        equal(xml.find(".//{*}property").attrib,
              dict(name="enable-migration", type="string", value="on"))
        host().run(f"mdevctl stop --uuid {UUID}")
        equal((shown()["state"], shown()["migratable"]), ("stopped", True))
        one_line(f"pvrdmactl {CREATE} -u {TWIN}", f"granted to {UUID}")
    with created():
        one_line(f"pvrdmactl {CREATE} --migratable", "is not migratable")


@case
def doctor_explains_a_migration_that_cannot_converge() -> None:
    need_migratable_type()
    with created(MIGRATABLE), running() as device:
        ctl("network")
        equal(ctl("doctor"), CLEAN)
        pd = user_pd(device)
        resting = device.mdev.stats()["pinned_pages"]
        mr = Mr(pd, 40 << 20)
        assert "downtime-limit" in finds("cannot converge", fix=False)
        mr.destroy()
        # The pins of a large MR outlast it by a second.
        wait_for(lambda: device.mdev.stats()["pinned_pages"] == resting,
                 "the MR's pins to go")
        equal(ctl("doctor"), CLEAN)


@case
def show_and_doctor_follow_a_refused_load() -> None:
    def state() -> tuple[object, object]:
        record = shown()
        return record["migration_state"], record["running"]

    need_migratable_type()
    with created(MIGRATABLE):
        with running() as device:
            device.enter(Mig.STOP)
            equal(state(), ("stop", True))
            data = device.save()
            device.enter(Mig.RESUMING)
            equal(state(), ("resuming", False))
            assert re.search(r"^migration.state +resuming$",
                             text := ctl(f"show {UUID}"), re.M), text
        limit = Mdev(UUID).get("max_qp")
        (PATH / "max_qp").write_text("9")
        with Migratable(Mdev(UUID), V4, 1) as device, raises(errno.EDQUOT):
            device.restore(data)
        report = finds("a saved state was refused", fix=False)
        assert "a limit or a capability is below the source's" in report
        (PATH / "max_qp").write_text(limit)
        with Migratable(Mdev(UUID), V4, 1) as device:
            device.restore(data)
            equal(ctl("doctor"), CLEAN)


def addresses_follow_the_guest(form: str) -> None:
    use_routed(form)
    need_migratable_type()
    assert 'ENV{PVRDMA_EVENT}=="running"' in (
        TOP / "tools/integration/70-pvrdma-mdev.rules").read_text()
    before, tap = routed_snapshot(), "vnet7"
    with libvirts_tap(tap), created(f"{MIGRATABLE} --libvirt") as xml:
        domain = "<domain><devices>" + xml.replace(
            "<mac ", f'<target dev="{tap}"/><mac ') + "</devices></domain>"
        host().run(f"echo {shlex.quote(domain)} | "
                   "pvrdmactl libvirt-hook vm started begin -")
        ctl(f"network --tap {tap} {UUID}")
        equal(held(), [False, False])
        waiting = routed_snapshot()
        with running() as device:
            for leave in (device.save, device.close):
                device.enter(Mig.RUNNING)
                finds(f"the address {V4} on", fix=False)
                ctl(f"network {UUID}")
                equal(held(), [True, True])
                assert V4 in host().run(f"ip route show dev {tap}; "
                                        f"tc filter show dev {tap} egress")
                leave()
                finds("does not run here")
                equal(routed_snapshot(), waiting)
    equal(routed_snapshot(), before)


def an_address_stays_while_either_end_runs(form: str) -> None:
    use_routed(form)
    need_migratable_type()
    with created(MIGRATABLE):
        ctl(f"{CREATE} {MIGRATABLE} -u {TWIN}")
        try:
            equal(ctl("doctor"), CLEAN)
            with running():
                ctl(f"network {UUID}")
            # The source's event comes late.
            with running(TWIN):
                ctl(f"network {UUID}")
                equal(held(), [True, True])
                equal(ctl("network --dry-run"), "")
            ctl("network")
            equal(held(), [False, False])
        finally:
            ctl(f"remove {TWIN}")


def what_an_awaited_guest_shares_stays(form: str) -> None:
    """And no more than that, though the other guest is on a VLAN too."""
    use_routed(form)
    need_migratable_type()
    host().run(f"ip link add link {BRIDGE} name v100 type vlan id 100 && "
               "ip link set v100 addrgenmode none && ip link set v100 up")
    try:
        with created(MIGRATABLE):
            waiting = routed_snapshot()
            for options in ("", "--vlan 100"):
                ctl(f"create --transient -p {DEVICE} -u {TWIN} {options} "
                    "-a 192.168.77.52,fd77::52")
                ctl(f"remove {TWIN}")
                equal(routed_snapshot(), waiting)
            for change in ("add", "remove"):
                ctl(f"set {UUID} --{change}-address 192.168.77.52,fd77::52")
            equal(routed_snapshot(), waiting)
    finally:
        host().run("ip link del v100")


def remove_finds_an_awaited_guests_rules_with_no_parent(form: str) -> None:
    use_routed(form)
    need_migratable_type()
    need_mdevctl()
    before = routed_snapshot()
    try:
        with created(MIGRATABLE, DEFINE):
            host().run(f"rdma link del {DEVICE}")
    finally:
        host().add_device()
    equal(routed_snapshot(), before)


def a_routed_guest_finds_one_next_hop_in_every_home() -> None:
    """If that MAC address changes, the guest's NFS client can hang."""
    use_routed("soft")
    need_migratable_type()
    tap = "vnet7"
    with created(MIGRATABLE):
        known = links.mac_of(Mdev(UUID).tap)
        with libvirts_tap(tap):
            old, before = links.mac_of(tap), routed_snapshot()
            for options, expected in ((f"--tap {tap}", known),
                                      ("", old)):
                ctl(f"{CREATE} {MIGRATABLE} -u {TWIN} {options}")
                try:
                    equal(links.mac_of(tap), expected)
                    equal(links.mac_of(tap if options else Mdev(TWIN).tap),
                          known)
                    equal(ctl("network --dry-run"), "")
                finally:
                    ctl(f"remove {TWIN}")
                equal(links.mac_of(tap), old)
                equal(set(routed_snapshot().splitlines()) ^
                      set(before.splitlines()), set(), "what changed")


for name, form in (("bridged", ""), ("routed", "soft")):
    for function in (addresses_follow_the_guest,
                     an_address_stays_while_either_end_runs,
                     what_an_awaited_guest_shares_stays,
                     remove_finds_an_awaited_guests_rules_with_no_parent):
        ktap.add_case(f"{function.__name__}_{name}", function, form)
case(a_routed_guest_finds_one_next_hop_in_every_home)
ktap.main()
