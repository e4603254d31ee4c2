#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""pvrdmactl create, remove and network, and libvirt's hook."""

import fcntl
import json
import re
import shlex
import socket
import struct
from pathlib import Path

from driver.vfio import Vfio
from harness import TOP, ktap
from harness.host import BRIDGE, DEVICE, address, address6, host
from harness.ktap import case, equal
from harness.tool import (CLEAN, CREATE, PATH, UUID, V4, V6, broken,
                          check_dry_run, created, ctl, one_line, snapshot)
from pvrdma_mdev.host.mdev import Mdev

SIOCGIFADDR = 0x8915


@case
def create_twice_then_remove():
    options = "--doorbell KVM --limit qp=77 --limit max_pinned_bytes=1g"
    with created(options) as output:
        assert f"vfio-pci,addr=10.1,sysfsdev={PATH}" in output, output
        after = snapshot()
        equal(ctl(f"{CREATE} {options}"), output)
        equal(ctl(f"create --transient -p {DEVICE} -a {V6},{V4}"), output)
        equal(snapshot(), after)
        summary = dict(uuid=UUID, parent=DEVICE, open=False, doorbell="kvm",
                       addresses=[V6, V4], state="started", pid=None,
                       user=None)
        equal(json.loads(ctl("list --json")), [summary])
        shown = json.loads(ctl(f"show --json {UUID.upper()}"))
        assert shown.items() >= (summary | dict(
            max_qp=77, max_pinned_bytes=1 << 30, qps=[])).items(), shown
        assert re.search(f"{UUID} +{DEVICE} +no +kvm +{V6},{V4}", ctl("list"))


@case
def dry_run_prints_what_create_does():
    check_dry_run()


@case
def what_guests_share_goes_with_the_last():
    with created():
        alone = snapshot()
        ctl(f"create --transient -p {DEVICE} -a {address(52)},{address6(52)}")
        ctl(f"remove {address(52)}")
        equal(snapshot(), alone)
    setting = Path(f"/proc/sys/net/ipv4/conf/{BRIDGE}/accept_local")
    setting.write_text("1")
    with created():
        pass
    setting.write_text("0")


@case
def failures_change_nothing():
    before = snapshot()
    for options, words in (
            ("-a '10.0.0.1; touch /tmp/x'", "'10.0.0.1;' is not an IPv4"),
            ("-u 1234", "'1234' is not a UUID"), ("-p ../x", "'../x' is no"),
            (f"-a {host().address}", "is an address of this host"),
            ("--tap lo", f"lo is not a port of {BRIDGE}"),
            ("--limit qp=99999", "cannot write '99999' to max_qp: on "
             f"{DEVICE} it takes 1 to 32768")):
        one_line(f"pvrdmactl {CREATE} {options}", words)
    one_line(f"setpriv --reuid 65534 pvrdmactl {CREATE}", "no permission")
    one_line(f"pvrdmactl remove {UUID}", "no device matches")
    equal(snapshot(), before)

    # This is in the way of the very last step.
    port = f"{BRIDGE}d"
    host().run(f"tc qdisc add dev {port} clsact; tc filter add dev {port} "
               "egress pref 4792 protocol arp flower action pass")
    before = snapshot()
    one_line(f"pvrdmactl {CREATE} --tap {port}", "tc filter add")
    equal(snapshot(), before)
    host().run(f"tc qdisc del dev {port} clsact")

    with created(), Vfio(Mdev(UUID)):
        one_line(f"pvrdmactl remove {UUID}", "shut it down first")
        one_line(f"pvrdmactl {CREATE} -u {UUID[:-1]}0", f"granted to {UUID}")


@case
def libvirt_hook_finds_the_tap():
    with created("--libvirt --mac 52-54-00-00-00-0A") as xml:
        assert 'address="52:54:00:00:00:0a"' in xml, xml
        domain = domain_of(xml, f"{BRIDGE}d")
        host().run(f"echo {shlex.quote(domain)} | "
                   "pvrdmactl libvirt-hook vm started begin -")
        filters = host().run(f"tc filter show dev {BRIDGE}d egress")
        assert V4 in filters and V6 in filters, filters


def host_choices():
    """What a program of the host takes for its address, by each way to ask."""
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        by_ioctl = fcntl.ioctl(probe, SIOCGIFADDR,
                               struct.pack("40s", BRIDGE.encode()))[20:24]
        probe.connect((address(99), 9))
        source = probe.getsockname()[0]
    gids = [Path(f"/sys/class/infiniband/{DEVICE}/ports/1/gids/{index}")
            .read_text() for index in range(3)]
    labelled = [info["local"] for info in json.loads(host().run(
        f"ip -json address show dev {BRIDGE}"))[0]["addr_info"]
        if info.get("label", BRIDGE) == BRIDGE]
    return (by_ioctl, source, gids, labelled,
            host().run("hostname -I").split()[0])


@case
def the_host_keeps_its_own_address():
    before = host_choices()
    with created():
        equal(host_choices(), before)


@case
def a_clsact_that_was_there_stays():
    port = f"{BRIDGE}d"
    devices = (port, "lo", BRIDGE)
    host().run("; ".join(f"tc qdisc add dev {one} clsact" for one in devices))
    with created(f"--tap {port}"):
        pass
    host().run("set -e; " + "; ".join(f"tc qdisc del dev {one} clsact"
                                      for one in devices))


@case
def errors_are_not_taken_for_absence():
    with created():
        after = snapshot()
        for program, script in (("tc", "exit 1"), ("ip", "echo nonsense")):
            with broken(program, script) as path:
                one_line(f"{path} pvrdmactl remove {UUID}", program)
        with broken("ip") as path:
            one_line(f"{path} pvrdmactl {CREATE} -a {host().address}",
                     "out of order")
            job = host().start(f"{path} pvrdmactl doctor")
            assert "could not finish" in job.wait(check=False)
            equal(job.status, 1)
        equal(snapshot(), after)


@case
def choices_are_remembered():
    port = f"{BRIDGE}d"
    with created("--no-network --mac 52:54:00:00:00:0a") as output:
        equal(ctl("network --dry-run"), "")
        equal(ctl("doctor"), CLEAN)
        equal(ctl(f"{CREATE} --no-network"), output)
    with created(f"--tap {port}"):
        wired = snapshot()
        host().run(f"tc qdisc del dev {port} clsact")
        ctl(f"network {UUID}")
        equal(snapshot(), wired)
        one_line(f"pvrdmactl {CREATE} --vlan 5", "another VLAN")
        # remove must still find its rules.
        ctl(f"{CREATE} --no-network")


@case
def two_devices_fit_one_guest():
    def names(output):
        return set(re.findall(r"\b(?:id|addr|mac|ifname)=[^,]+", output))

    with created("--no-network") as first:
        other = f"create --transient --no-network -p {DEVICE} -a {address(52)}"
        equal(names(ctl(other)) & names(first), set(), "what both have")
        assert 'slot="0x1c"' in ctl(f"{other} --libvirt --slot 1C")
        mac = re.search("mac=([^,]+)", first)[1]
        one_line(f"pvrdmactl {other} --mac {mac}", f"MAC address of {UUID}")
        ctl(f"remove {address(52)}")


@case
def the_version_is_the_modules():
    equal(ctl("--version"), "pvrdmactl " + Path(
        "/sys/module/pvrdma_mdev/version").read_text())


def hook(operation, xml, prefix=""):
    """The status and output of the script that libvirt runs."""
    script = (TOP / "tools/integration/libvirt-hook").read_text().replace(
        "@BINDIR@", str(TOP / "tools"))
    job = host().start(f"echo {shlex.quote(xml)} | {prefix} sh -c "
                       f"{shlex.quote(script)} hook vm {operation} begin -")
    return job.wait(check=False), job.status


def domain_of(xml, tap, more=""):
    return "<domain><devices>" + xml.replace(
        "<mac ", f'<target dev="{tap}"/>{more}<mac ') + "</devices></domain>"


@case
def a_failing_hook_stops_no_running_domain():
    with created("--libvirt") as xml:
        ours = domain_of(xml, f"{BRIDGE}d")
        foreign = ours.replace(UUID, UUID[:-1] + "0")
        with broken("tc") as path:
            for fault in (path, "PYTHONHOME=/nowhere"):
                output, status = hook("reconnect", ours, fault)
                assert status == 0 and "reconnect of domain vm fail" in output
                equal(hook("started", ours, fault)[1], 1)
                for operation in ("prepare", "started", "reconnect"):
                    equal(hook(operation, foreign, fault), ("", 0))
        with broken("mdevctl") as path:
            equal(hook("prepare", foreign, path), ("", 0))


@case
def an_outbound_limit_survives():
    port = f"{BRIDGE}d"
    with created("--libvirt") as xml:
        host().run(f"tc qdisc add dev {port} ingress")
        one_line(f"pvrdmactl network --tap {port} {UUID}", "bandwidth limit")
        equal(hook("started", domain_of(
            xml, port, '<bandwidth><outbound average="125"/></bandwidth>')),
            ("", 0))
        assert "rate 1Mbit" in host().run(f"tc filter show dev {port} ingress")
        assert V4 in host().run(f"tc filter show dev {port} egress")
        host().run(f"tc qdisc del dev {port} clsact")


ktap.main()
