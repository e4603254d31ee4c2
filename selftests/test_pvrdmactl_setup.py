#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""pvrdmactl create, remove, network, list, show and doctor."""

import contextlib
import json
import re
import shlex
from pathlib import Path

from driver.vfio import Vfio
from harness import ktap
from harness.host import BRIDGE, DEVICE, address, address6, host, need_lab
from harness.ktap import case, equal
from harness.tool import ctl, one_line
from pvrdma_mdev import Error, values
from pvrdma_mdev.mdev import Mdev

UUID = "0123abcd-0000-4000-8000-00000000cafe"
PATH = Path("/sys/bus/mdev/devices") / UUID
V4, V6 = address(51), address6(51)
CREATE = f"create --transient -p {DEVICE} -u {UUID} -a {V4} -a {V6}"


def snapshot():
    """All that create may change. Link-local addresses come by themselves."""
    return host().run(f"""{{ ip -o link; ip -o address; ip rule; ip -6 rule
        ip route show table all; ip -6 route show table all; tc qdisc
        tc filter show dev lo egress; ls /sys/bus/mdev/devices
        cat /proc/sys/net/ipv4/conf/{BRIDGE}/accept_local
        }} | grep -v 'fe80:' | sed 's/refcnt [0-9]*//'""")


@contextlib.contextmanager
def created(options=""):
    before = snapshot()
    output = ctl(f"{CREATE} {options}")
    try:
        yield output
    finally:
        ctl(f"remove {UUID}")
    equal(snapshot(), before, "the host after remove")


@case
def spellings():
    for text in (UUID, UUID.upper(), f" {{{UUID}}}\r\n", f"URN:UUID:{UUID}",
                 UUID.replace("-", "")):
        equal(values.parse_uuid(text), UUID)
    equal(list(map(str, values.parse_addresses([
        "10.0.0.1/24, ::ffff:10.0.0.1", "[FD00:0::0A]\tfd00::a/64\r\n",
        "fe80::1%eth0"]))), ["10.0.0.1", "fd00::a", "fe80::1"])
    equal(values.parse_limit("pinned-bytes = 2 GiB"),
          ("max_pinned_bytes", 2 << 30))
    equal(values.parse_mac("5254.00AB.CDEF"), "52:54:00:ab:cd:ef")
    for parse, texts in (
            (values.parse_uuid, ("", UUID[1:], UUID + "0", "{" + UUID,
                                 UUID.replace("a", "g"), "../" * 10 + "ab")),
            (values.parse_address, ("10.0.0", "10.0.0.1/33", "010.0.0.1", "::",
                                    "224.0.0.1", "[fd00::1", "$(id)", "-a")),
            (values.parse_limit, ("qp", "qp=1K", "qps=1", "qp=-1",
                                  "qp=\u0663")),
            (values.parse_mac, ("01:00:00:00:00:01", "52:54:00")),
            (values.parse_interface, ("", "a b", "-x", "../x", "x" * 16))):
        for text in texts:
            try:
                parse(text)
            except Error as error:
                assert repr(text) in str(error), error
            else:
                raise AssertionError(f"{text!r} was accepted")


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
                       addresses=[V6, V4])
        equal(json.loads(ctl("list --json")), [summary])
        shown = json.loads(ctl(f"show --json {UUID.upper()}"))
        assert shown.items() >= (summary | dict(
            max_qp=77, max_pinned_bytes=1 << 30, qps=[])).items(), shown
        assert re.search(f"{UUID} +{DEVICE} +no +kvm +{V6},{V4}", ctl("list"))


@case
def dry_run_prints_what_create_does():
    before = snapshot()
    script = ctl(f"{CREATE} --dry-run")
    equal(snapshot(), before)
    host().run(f"set -e\n{script}")
    equal(ctl(f"{CREATE} --dry-run"), "")
    after, script = snapshot(), ctl(f"remove --dry-run {V4}")
    equal(snapshot(), after)
    host().run(f"set -e\n{script}")
    equal(snapshot(), before)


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
            ("--limit qp=99999", "cannot write '99999'")):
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
        domain = "<domain><devices>" + xml.replace(
            "<mac ", f'<target dev="{BRIDGE}d"/><mac ') + "</devices></domain>"
        host().run(f"echo {shlex.quote(domain)} | "
                   "pvrdmactl libvirt-hook vm started begin -")
        filters = host().run(f"tc filter show dev {BRIDGE}d egress")
        assert V4 in filters and V6 in filters, filters


def finds(words, options="", fix=True):
    """doctor names a fault, and its fixes cure it."""
    job = host().start(f"pvrdmactl doctor {options}")
    output = job.wait(check=False)
    assert job.status == 1 and words in output, output
    if fix:
        host().run("set -e\n" + "\n".join(re.findall("  fix: (.*)", output)))
        equal(ctl(f"doctor {options}"), "no problems found\n")


@case
def doctor_finds_network_faults():
    with created() as output:
        tap = re.search("ifname=([^,]+)", output)[1]
        holder = host().run("ls /sys/class/net | grep pvr6-").strip()
        equal(ctl("doctor"), "no problems found\n")
        for fault, words in (
                ("ip rule del pref 100", "IPv4 routing rule"),
                (f"ip address del {V4}/32 dev {BRIDGE}", f"address {V4} on"),
                (f"ip route del throw {V4} table local", f"hides {V4}"),
                ("ip rule del pref 102", "loopback rule 102"),
                ("ip rule del pref 105", "loopback rule 105"),
                ("ip route flush table 4792", f"loopback route for {V4}"),
                ("ip -6 route flush table 4791", f"RoCE route for {V6}"),
                (f"sysctl -w net.ipv4.conf.{BRIDGE}.accept_local=0",
                 "accept_local"),
                (f"tc qdisc del dev {tap} clsact", f"filter for {V4} on"),
                (f"ip link set {tap} nomaster", f"port of {BRIDGE}"),
                (f"ip link del {holder}", "holds IPv6 addresses"),
                (f"echo trap >{PATH}/doorbell", "every doorbell traps"),
                (f"echo {V4} {V6} {host().address} >{PATH}/addresses",
                 "is an address of this host")):
            host().run(fault)
            finds(words)
        host().run(f"echo >{PATH}/addresses")
        finds("no address is granted", fix=False)
        host().run(f"echo {V4} {V6} >{PATH}/addresses; ip rule del pref 100")
        ctl("network")
        equal(ctl(f"doctor {UUID}"), "no problems found\n")


@case
def doctor_finds_faults_of_the_vmm():
    need_lab("changes the permissions of /dev/vfio")
    with created():
        host().run("chmod 600 /dev/vfio/vfio")
        finds("nobody cannot open /dev/vfio/vfio", "--user nobody", fix=False)
        finds(f"nobody cannot open /dev/vfio/"
              f"{(PATH / 'iommu_group').resolve().name}", "--user nobody")
        with host().start("prlimit --memlock=65536:unlimited setpriv --reuid "
                          "65534 qemu-system-x86_64 -nodefaults -display none "
                          f"-S -device vfio-pci,sysfsdev={PATH}"):
            host().until(f"grep -q trap {PATH}/doorbell_active")
            finds("without KVM write tracking", fix=False)
            report = host().run("pvrdmactl doctor", check=False)
            assert "is only 64 KiB" in report, report
            host().run(re.search("fix: (prlimit.*)", report)[1])
            assert "memlock" not in host().run("pvrdmactl doctor", check=False)


@case
def doctor_finds_faults_of_the_host():
    need_lab("unloads the module")
    host().run(f"ip link set {BRIDGE} down")
    finds(f"{DEVICE} is down")
    host().run("rmmod pvrdma_mdev")
    finds("the module is not loaded")
    host().run(f"rdma link del {DEVICE}")
    finds("no RoCE v2 device")
    host().run("rdma link del rxe0")
    host().add_device()


ktap.main()
