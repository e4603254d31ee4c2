#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""pvrdmactl selftest passes, skips and fails when it should, and cleans up."""

import contextlib
import json
import os
import re
import signal
import subprocess
import tempfile
from pathlib import Path
from typing import Any, Iterator

from driver.fixtures import THEIRS, bystander
from harness import TOP, ktap
from harness.host import BRIDGE, DEVICE, PARENTS, host, need_lab
from harness.ktap import Skip, case, equal, note, wait_for
from harness.mdev import Mdev
from harness.tool import ctl, one_line, snapshot

# Every run has a bound on its large MRs. User-Mode Linux maps each page of a
# process apart, and hangs once its own host allows it no more mappings.
SMALL = "--limit max_pinned_bytes=32M"
QUICK = f"selftest {DEVICE} {SMALL}"
MDEVS = Path("/sys/bus/mdev/devices")
CHECKS = """probe send immediate_data write read atomics several_sges
    empty_requests ud srq dma_key fast_reg_local_inv fast_reg_remote_inv qp1
    error_and_flush qp_reuse destroy reset advertised_mr larger_mr teardown
    kernel_log""".split()


@contextlib.contextmanager
def no_trace() -> Iterator[None]:
    def state() -> str:
        return snapshot() + host().run("ls -d /run/pvrdmactl* /dev/vfio/*",
                                       check=False)
    # A link-local address can be used only once it is no longer tentative.
    host().until(f"! ip address show dev {BRIDGE} tentative | grep -q .")
    before, objects = state(), len(host().verbs_objects())
    yield
    equal(state(), before, "the host")
    equal(len(host().verbs_objects()), objects, "verbs objects")


def run(arguments: str = QUICK, status: int = 0,
        program: str = "pvrdmactl") -> dict[str, Any]:
    with no_trace():
        job = host().start(f"{program} {arguments} --json")
        output = job.wait(check=False)
    assert job.status == status, output
    return json.loads(output)


def having(result: str, report: dict[str, Any]) -> dict[str, str]:
    equal([one["name"] for one in report["checks"]], CHECKS, "the checks")
    return {one["name"]: one["detail"] for one in report["checks"]
            if one["result"] == result}


@contextlib.contextmanager
def running(until: str) -> Iterator[subprocess.Popen[str]]:
    """A run in a process group of its own, just after that check."""
    with subprocess.Popen(["pvrdmactl", *QUICK.split()], text=True,
                          stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
                          start_new_session=True) as process:
        try:
            assert any(f"  {until} " in line for line in process.stdout)
            yield process
        finally:
            process.kill()


@contextlib.contextmanager
def installed() -> Iterator[Path]:
    if not (TOP / "Makefile").exists():
        raise Skip("needs the source tree")
    # The lab has no udev to make this, and the Makefile reads it.
    host().run("[ -L /dev/stdin ] || ln -s /proc/self/fd/0 /dev/stdin")
    with tempfile.TemporaryDirectory() as root:
        host().run(f"make -s -C {TOP} install-tool DESTDIR={root}")
        yield Path(root) / "usr/local"
        host().run(f"make -s -C {TOP} uninstall DESTDIR={root}")
        equal(host().run(f"find {root} ! -type d"), "", "what uninstall left")


@contextlib.contextmanager
def little_memory() -> Iterator[str]:
    """Yields the start of a command that has 256 MiB."""
    need_lab("makes a cgroup")
    group = Path("/sys/fs/cgroup/pvselftest")
    (group.parent / "cgroup.subtree_control").write_text("+memory")
    group.mkdir()
    try:
        (group / "memory.max").write_text("256M")
        yield f"echo 0 >{group}/cgroup.procs;"
    finally:
        group.rmdir()


@case
def reports_on_a_bridge_beside_a_guest() -> None:
    guest = bystander()
    with no_trace(), little_memory() as start:
        note(text := host().run(f"{start} pvrdmactl selftest {DEVICE}"))
    size = re.search(r"advertised_mr .* ([\d.]+) MiB \(bounded by free", text)
    assert size and 32 < float(size[1]) <= 64, size
    results = dict(re.findall(r"^(?=(?:pass|skip)  (\w+))(\w+)", text, re.M))
    equal(list(results), CHECKS, "the checks that did not fail")
    equal([name for name in results if results[name] == "skip"], ["larger_mr"])
    version = Path("/sys/module/pvrdma_mdev/version").read_text().strip()
    for pattern in (f"module: +{version}", f"kernel: +{os.uname().release}",
                    "driver: +rdma_rxe", "firmware: ", "iommu: ",
                    "limits: +max_mr_size=", "address: +link-local",
                    "kernel log:", "passed: "):
        assert re.search(f"^{pattern}", text, re.M), pattern
    guest.link.check()
    one_line(f"pvrdmactl {QUICK} -a {THEIRS}", "not an address of this host")
    ktap.release(keep=1)


@case
def passes_with_each_kind_of_address() -> None:
    for address, kind in ((host().address, "IPv4"), (host().address6, "IPv6")):
        report = run(f"{QUICK} --address {address}")
        equal(list(having("pass", report)), CHECKS, "what passed")
        assert report["host"]["address"].startswith(kind), report


@case
def passes_on_a_plain_interface_without_ipv6() -> None:
    host().run("""set -e; ip link add pvplain type dummy
        echo 1 >/proc/sys/net/ipv6/conf/pvplain/disable_ipv6
        rdma link add rxe_pvplain type rxe netdev pvplain""")
    try:
        wait_for((PARENTS / "rxe_pvplain").exists, "the parent")
        one_line("pvrdmactl selftest", "name one of")
        one_line("pvrdmactl selftest rxe_pvplain", "is down")
        host().run("ip link set pvplain up")
        one_line("pvrdmactl selftest rxe_pvplain", "give pvplain an address")
        host().run("ip address add 192.168.78.1/24 dev pvplain")
        host().until("grep -qs ffff:c0a8:4e01 "
                     "/sys/class/infiniband/rxe_pvplain/ports/1/gids/*")
        report = run(f"selftest rxe_pvplain {SMALL}")
        equal(list(having("pass", report)), CHECKS, "what passed")
        assert report["host"]["interface"].startswith("plain"), report
    finally:
        host().run("rdma link del rxe_pvplain; ip link del pvplain")


@case
def skips_what_is_not_offered() -> None:
    report = run(f"{QUICK} --limit max_srq=0 --limit max_fast_reg_pages=0")
    none = "the device offers no fast registration"
    equal(having("skip", report), {"srq": "the device offers no SRQs",
                                   "fast_reg_local_inv": none,
                                   "fast_reg_remote_inv": none})
    equal(report["result"], "passed")


@case
def fails_if_the_device_refuses() -> None:
    report = run(f"{QUICK} --limit max_cq=3", 1)
    assert "CREATE_CQ" in having("fail", report)["srq"], report
    assert "send" in having("pass", report), report
    equal(report["result"], "failed")


@case
def fails_if_the_address_is_withdrawn() -> None:
    """The module's own explanation is in the report."""
    with no_trace(), running("send") as process:
        Mdev.existing(*os.listdir(MDEVS)).set("addresses", "")
        text = process.communicate(timeout=70)[0]
    equal(process.returncode, 1, text)
    assert "FAIL  teardown" in text, text
    assert "is not granted" in text.partition("\nkernel log:")[2], text


@case
def works_once_installed_and_sees_wrong_data() -> None:
    """With each MR's pages in reverse, every request still succeeds."""
    with installed() as prefix:
        program = f"env -u PYTHONPATH PYTHONOPTIMIZE=1 {prefix}/bin/pvrdmactl"
        equal(list(having("pass", run(program=program))), CHECKS)
        path = prefix / "share/pvrdma-mdev/pvrdma_mdev/emulator/objects.py"
        large = path.parent.parent / "selftest/checks/large.py"
        path.write_text(path.read_text().replace(
            "pd.device.describe(base, count)), overrides)\n        self.key",
            "pd.device.directory(range(base, base + count * PAGE, PAGE)[::-1])"
            "), overrides)\n        self.key"))
        failed = having("fail", run(status=1, program=program))
        for name in ("send", "write", "read", "several_sges", "srq"):
            assert "differs in" in failed[name], failed

        host().run(f"make -s -C {TOP} install-tool DESTDIR={prefix}/../..")
        large.write_text(large.read_text().replace(
            "for page in offsets]))", "for page in offsets][::-1]))"))
        failed = having("fail", run(status=1, program=program))
        equal({name: "differs in" in text for name, text in failed.items()},
              {"advertised_mr": True, "larger_mr": True})


@case
def a_signal_leaves_nothing() -> None:
    for number, check in ((signal.SIGINT, "probe"), (signal.SIGINT, "reset"),
                          (signal.SIGTERM, "srq"), (signal.SIGHUP, "ud")):
        with no_trace(), running(check) as process:
            equal(len(os.listdir(MDEVS)), 1, "mdevs")
            os.killpg(process.pid, number)
            text = process.communicate(timeout=30)[0]
        equal(process.returncode, 130, text)
        assert text.splitlines()[-1].startswith("incomplete: "), text


@case
def a_run_is_alone_and_the_next_clears_a_killed_one() -> None:
    with no_trace():
        with running("send") as process:
            process.send_signal(signal.SIGSTOP)
            one_line(f"pvrdmactl {QUICK}", "another selftest")
            # What udev runs must leave the network alone.
            name, = os.listdir(MDEVS)
            equal(ctl(f"network --dry-run {name}"), "")
        equal(os.listdir(MDEVS), [name])
        ctl(QUICK)


@case
def says_why_it_cannot_start() -> None:
    with no_trace():
        one_line("pvrdmactl selftest nosuch0", f"this host has {DEVICE}")
        one_line(f"setpriv --reuid 65534 pvrdmactl {QUICK}", "run as root")
        one_line(f"pvrdmactl {QUICK} --limit max_qp=0", "max_qp")
    need_lab("unloads the module")
    host().run("rmmod pvrdma_mdev")
    try:
        one_line(f"pvrdmactl {QUICK}", "modprobe pvrdma_mdev")
    finally:
        host().run("modprobe pvrdma_mdev")


ktap.main()
