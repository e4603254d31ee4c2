#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""sysfs, the VFIO interface, accounting, and the module's coming and going."""

import contextlib
import multiprocessing
import os
import re
import resource
import threading
from errno import EBUSY, EDQUOT, EINVAL, ENODEV, ENOMEM, ENOTTY, ETIMEDOUT
from pathlib import Path

from driver import vfio
from driver.abi import PAGE, Cmd, Event
from driver.device import Device
from driver.fixtures import (OURS, THEIRS, addresses, device_on_disk,
                             new_device, refused)
from driver.objects import Cq, FastMr, Gsi, Link, Mr, Pd, Qp, cm_message
from harness import ktap, traffic
from harness.host import BRIDGE, DEVICE, PARENTS, host, need_lab
from harness.ktap import Skip, case, equal, raises, wait_for
from harness.mdev import Mdev
from harness.trace import Trace

CGROUPS = Path("/sys/fs/cgroup")
NOBODY = 65534


def is_refused(mdev, name, value, error=EINVAL, words=None):
    """The write fails, changes nothing, and the log says why."""
    old = mdev.get(name)
    with contextlib.closing(ktap.Log("/dev/kmsg")) as log:
        with raises(error):
            mdev.set(name, value)
        text = log.read()
    assert f"{mdev.uuid}: {name}: " in text and (words or "") in text, text
    equal(mdev.get(name), old, name)


@case
def addresses_in_any_spelling():
    host()
    with Mdev() as mdev:
        equal(mdev.get("addresses"), "")
        for text in ("10.0.0.1 fd00::a", "10.0.0.1,FD00:0:0:0:0:0:0:000A\r",
                     "\t10.0.0.1 ,\n\nfd00::a,", "::ffff:10.0.0.1 fd00::a "
                     "10.0.0.1"):
            mdev.set("addresses", text)
            equal(mdev.get("addresses"), "10.0.0.1\nfd00::a")
        for bad in ("10.0.0.256", "10.0.1", "10.0.0.2/24", "fd00::1::2", "x",
                    "10.0.0.2;", "0.0.0.0", "::", "ff02::1", "127.0.0.1"):
            is_refused(mdev, "addresses", f"10.0.0.3 {bad}", words=f'"{bad}"')
        many = [f"10.0.1.{number}" for number in range(1, 66)]
        is_refused(mdev, "addresses", " ".join(many), words="too many")
        mdev.set("addresses", " ".join(many[:64]))
        equal(mdev.get("addresses").split(), many[:64])
        mdev.set("addresses", "")
        equal(mdev.get("addresses"), "")


@case
def limits_and_routes():
    addresses()
    with Mdev(addresses=OURS) as mdev:
        equal((mdev.get("doorbell"), mdev.get("doorbell_active")),
              ("auto", "none"))
        for bad in ("fast", "", "trap kvm"):
            is_refused(mdev, "doorbell", bad, words="auto, trap, kvm and poll")
        for bad in ("0", "32769", "-1", "1K", "ten", "", "9" * 40):
            is_refused(mdev, "max_qp", bad, words="from 1 to 32768")
        for bad in ("1", "1.5G", "16777216T", "G"):
            is_refused(mdev, "max_pinned_bytes", bad)
        for name, value in dict(max_qp=32768, max_cq=4096, max_mr=262144,
                                max_pinned_bytes=" 3g", doorbell="kvm",
                                max_fast_reg_pages=0).items():
            mdev.set(name, value)
        equal(mdev.get("max_pinned_bytes"), str(3 << 30))
        with Device(mdev, OURS) as device:
            caps = device.start().caps
            equal((caps.max_qp, caps.max_cq, caps.max_mr, caps.bmme_flags),
                  (32768, 4096, 262144, 0))
            with refused(device, "bad_pages", EINVAL):
                FastMr(Pd(device), 1)
            equal(mdev.get("doorbell_active"), "trap")
            is_refused(mdev, "doorbell", "poll", EBUSY, "open")
            is_refused(mdev, "max_qp", 5, EBUSY, "open")


@case
def mac_in_any_spelling():
    host()
    with Mdev() as mdev:
        equal(mdev.get("mac"), "")
        for text in ("52:54:00:AB:cd:ef", " 52-54-00-ab-cd-ef\r",
                     "5254.00ab.cdef", "525400abcdef"):
            mdev.set("mac", text)
            equal(mdev.get("mac"), "52:54:00:ab:cd:ef")
        for bad in ("52:54:00:ab:cd", "52:54:00:ab:cd:ef:01", "0" * 12, ":",
                    "01:00:5e:00:00:01", "52:54:00:ab:cd:eg",
                    "525400abcdef x"):
            is_refused(mdev, "mac", bad, words="not a unicast MAC")


@case
def changes_under_a_running_guest():
    addresses()
    with Mdev(addresses=OURS, max_qp=50) as mdev:
        equal((PARENTS / DEVICE / "ranges/max_qp").read_text(),
              "1 32768 32768\n")
        with Device(mdev, OURS) as device:
            pd = Pd(device.start())
            mdev.set("max_pinned_bytes", "1M")
            with refused(device, "over_limit", EDQUOT):
                Mr(pd, 1 << 20)
            mdev.set("max_pinned_bytes", "2M")
            Mr(pd, 1 << 20)
            mdev.set("next/max_qp", 7)
            mdev.set("next/doorbell", "poll")
            equal((device.start().caps.max_qp, mdev.get("max_qp"),
                   mdev.get("next/max_qp"), mdev.get("doorbell")),
                  (50, "50", "7", "auto"))
        equal([mdev.get(name) for name in ("max_qp", "doorbell",
                                           "max_pinned_bytes")],
              ["7", "poll", str(2 << 20)])


@case
def falling_back_to_trap_is_logged():
    for mode, lines in (("auto", 1), ("kvm", 1), ("trap", 0), ("poll", 0)):
        with contextlib.closing(ktap.Log("/dev/kmsg")) as log, \
                new_device(doorbell=mode) as device:
            equal(len(re.findall(f"{device.mdev.uuid}: no KVM write tracking"
                                 ".*CONFIG_KVM_EXTERNAL_WRITE_TRACKING",
                                 log.read())), lines, f"lines for {mode}")


@case
def ram_in_a_file_on_disk_is_named():
    addresses()
    with contextlib.closing(ktap.Log("/dev/kmsg")) as log, \
            Mdev(addresses=OURS) as mdev, device_on_disk(mdev):
        assert re.search(f"{mdev.uuid}: .*set-up failed.*memfd", log.read())
        equal(mdev.listing("refusals"),
              [dict(kind="setup", address="-", cause="unpinnable")])


@case
def pci_function():
    with new_device(doorbell="poll") as device:
        equal(device.read(vfio.CONFIG, 0), 0x082015ad)
        for offset, mask in ((0, 0x082015ad), (0x10, 0xfffff000),
                             (0x14, 0xfffff000), (0x18, 0xffe00004),
                             (0x1c, 0xffffffff), (0x20, 0), (0x30, 0)):
            device.write(vfio.CONFIG, offset, 0xffffffff)
            equal(device.read(vfio.CONFIG, offset), mask, hex(offset))
        equal(device.ask(vfio.GET_INFO, "4I", 0, 0, 0)[1:], (3, 9, 5))
        equal(device.ask(vfio.GET_IRQ_INFO, "4I", 0, vfio.MSIX_IRQ, 0)[3], 3)
        sparse = device.ask(vfio.GET_REGION_INFO, "4I2Q16x2Q", 0, vfio.UAR_BAR,
                            0, 0, 0, 0, 0)
        equal(sparse[6:], (PAGE, 511 * PAGE))
        with raises(EINVAL):
            device.ask(vfio.GET_IRQ_INFO, "4I", 0, 3, 0)
        with raises(ENOTTY):
            device.ask(0x3b64 + 12, "4I", 0, 0, 0)

        # A VMM that maps the kernel's page all the same is polled.
        link = Link(Pd(device))
        page = device.map_doorbells(0, PAGE)
        device.ring = lambda ctx, bell, handle: page.__setitem__(
            slice(bell[0], bell[0] + 4),
            (bell[1] | handle).to_bytes(4, "little"))
        link.check()

        trigger = vfio.TRIGGER | vfio.DATA_NONE, vfio.MSIX_IRQ
        device.ask(vfio.SET_IRQS, "5I", *trigger, 1, 1)
        assert vfio.take_signal(device.vectors[1], 0)
        device.ask(vfio.SET_IRQS, "5I", *trigger, 0, 0)
        # A command ends in its write, so its interrupt would have come.
        before, device.patience = device.mdev.stats(), 0
        with raises(ETIMEDOUT):
            Pd(device)
        moved = device.mdev.since(before)
        equal((moved["commands"], moved["pd_used"], moved["interrupts"]),
              (1, 1, 0))


@contextlib.contextmanager
def in_cgroup():
    need_lab("moves itself between cgroups")
    addresses()
    group = CGROUPS / "pvtest"
    (CGROUPS / "cgroup.subtree_control").write_text("+memory +rdma")
    group.mkdir()
    (group / "cgroup.procs").write_text("0")
    try:
        yield group
    finally:
        (CGROUPS / "cgroup.procs").write_text("0")
        # The kernel leaves a dangling entry for a cgroup removed with limits.
        (group / "rdma.max").write_text(
            f"{DEVICE} hca_handle=max hca_object=max")
        wait_for(lambda: not (group / "cgroup.procs").read_text(), "threads")
        group.rmdir()


@case
def the_vmm_pays():
    def kernel_bytes():
        words = (group / "memory.stat").read_text().split()
        return int(words[words.index("kernel") + 1])

    with in_cgroup() as group, new_device() as device:
        # A thread that an earlier case has ended may still be exiting.
        wait_for(lambda: len((group / "cgroup.threads").read_text().split())
                 == 3, "this process and the device's two threads alone", 5)
        (group / "rdma.max").write_text(f"{DEVICE} hca_handle=1 hca_object=4")
        pd, cq = Pd(device, device.new_context()), Cq(device, 1)
        before = kernel_bytes()
        Qp(pd, cq=cq, size=16384)
        wait_for(lambda: kernel_bytes() - before > 2 << 20, "the charge")
        Mr(pd, 600 * PAGE)
        assert "hca_handle=1 hca_object=4" in (
            group / "rdma.current").read_text()
        for create in (device.new_context, lambda: Mr(pd),
                       lambda: Mr(pd, 600 * PAGE)):
            with refused(device, "over_limit", EDQUOT):
                create()
        device.reset()
        assert "hca_handle=0 hca_object=0" in (
            group / "rdma.current").read_text()


@contextlib.contextmanager
def vmm_in(group):
    """Another process, in that cgroup, with a device that it keeps busy."""
    def run(mdev):
        (group / "cgroup.procs").write_text("0")
        with Device(mdev, OURS) as device:
            link = Link(Pd(device.start(), device.new_context()))
            while True:
                link.check()

    (CGROUPS / "cgroup.procs").write_text("0")
    with Mdev(addresses=OURS, doorbell="poll") as mdev:
        child = multiprocessing.get_context("fork").Process(target=run,
                                                            args=(mdev,))
        child.start()
        try:
            yield mdev
        finally:
            child.kill()
            child.join()


@case
def the_vmm_can_be_frozen_and_killed():
    if "vhost_task_create" not in Path("/proc/kallsyms").read_text():
        raise Skip("this kernel cannot put a thread into a process")
    with in_cgroup() as group, vmm_in(group) as mdev:
        for frozen in (0, 1, 0, 1):
            (group / "cgroup.freeze").write_text(str(frozen))
            wait_for(lambda: f"frozen {frozen}" in (
                group / "cgroup.events").read_text(), "the freezer")
            sent = mdev.stats()["tx"]
            if not frozen:
                wait_for(lambda: mdev.stats()["tx"] > sent + 3, "traffic")


def open_unprivileged(mdev):
    os.setresuid(NOBODY, NOBODY, NOBODY)
    with Device(mdev, OURS) as device:
        device.start()
        tasks = (CGROUPS / "pvtest/cgroup.threads").read_text().split()
        equal([os.sched_getaffinity(int(task)) for task in tasks], [{0}] * 4,
              "the CPUs of both processes and both threads")


@case
def unprivileged_vmm_in_a_cpuset():
    """As under libvirt."""
    with in_cgroup() as group, Mdev(addresses=OURS) as mdev:
        if "cpuset" not in (CGROUPS / "cgroup.controllers").read_text():
            raise Skip("this kernel has no cpusets")
        (CGROUPS / "cgroup.subtree_control").write_text("+cpuset")
        (group / "cpuset.cpus").write_text("0")
        os.chmod("/dev/vfio/vfio", 0o666)
        os.chown(mdev.vfio_node(), NOBODY, -1)
        child = multiprocessing.get_context("fork").Process(
            target=open_unprivileged, args=(mdev,))
        child.start()
        child.join()
        equal(child.exitcode, 0, "its status")


@case
def memlock_limit_holds():
    """VFIO applies it to a VMM that lacked CAP_IPC_LOCK when it mapped."""
    limits = resource.getrlimit(resource.RLIMIT_MEMLOCK)
    with new_device() as device:
        os.seteuid(NOBODY)
        try:
            device.add_memory(1 << 40, 1 << 20)
        finally:
            os.seteuid(0)
        pd, pdir = Pd(device), device.describe(1 << 40, 256)
        resource.setrlimit(resource.RLIMIT_MEMLOCK, (100 * PAGE, limits[1]))
        try:
            with refused(device, "over_limit", ENOMEM):
                Mr(pd, 1 << 20, pdir=pdir)
            Mr(pd, 10 * PAGE, pdir=pdir)
            # VFIO logs each refusal, so a guest must not get many.
            with contextlib.closing(ktap.Log("/dev/kmsg")) as log:
                for _ in range(20):
                    with refused(device, "over_limit", ENOMEM):
                        Mr(pd, 1 << 20, pdir=pdir)
                assert 0 < log.read().count("RLIMIT_MEMLOCK") < 10
        finally:
            resource.setrlimit(resource.RLIMIT_MEMLOCK, limits)


@case
def removal_stops_dma_and_waits_for_close():
    addresses()
    mdev = Mdev(addresses=OURS)
    removal = threading.Thread(target=mdev.set, args=("remove", 1))
    with Device(mdev, OURS) as device:
        link = Link(Pd(device.start()))
        link.b.receive(wr_id=3)
        with Trace(mdev) as trace:
            removal.start()
            assert vfio.take_signal(device.unplug, 20)
        trace.one("dev_state", state="REMOVED")
        equal(host().verbs_objects(), [])
        equal(link.b.cq.take(5).wr_id, 3)
        device.await_event(Event.DEVICE_FATAL, 1)
        with raises(ENODEV):
            device.start()
        mdev.check_released()
        assert removal.is_alive()
    removal.join(60)
    assert not mdev.debug.exists()


@case
def port_events_reach_the_guest():
    with new_device() as device:
        Mr(pd := Pd(device))
        for word, event, state in (("down", Event.PORT_ERR, 1),
                                   ("up", Event.PORT_ACTIVE, 4)):
            host().run(f"ip link set {BRIDGE} {word}")
            device.await_event(event, 1)
            equal(device.command(Cmd.QUERY_PORT, port=1).state, state)
        wait_for(lambda: "usable" in str(device.mdev.listing("gids")), "a GID")
        Link(pd).check()
    ktap.release()


@case
def parent_follows_a_rename():
    host().run(f"rdma dev set {DEVICE} name pvrenamed")
    try:
        assert not (PARENTS / DEVICE).exists()
        with Mdev("pvrenamed"):
            pass
    finally:
        host().run(f"rdma dev set pvrenamed name {DEVICE}")
    assert (PARENTS / DEVICE).exists()


def relay_works():
    with new_device() as one, new_device(THEIRS) as other:
        sender, receiver = Gsi(one), Gsi(other)
        receiver.listen()
        sender.tell(receiver, cm_message())
        equal(receiver.message(), cm_message())
        if Path("/sys/module/rdma_ucm").exists():
            traffic.rping(host(), host(), count=2)


def reload(*commands):
    need_lab("unloads modules")
    ktap.release()
    machine = host()
    try:
        machine.run("rmmod pvrdma_mdev nvme_rdma nvmet_rdma rpcrdma rdma_ucm "
                    "rdma_cm ib_cm; ! grep -E '^(pvrdma_mdev|ib_cm) ' "
                    "/proc/modules")
        assert not Path("/sys/kernel/debug/pvrdma_mdev").exists()
        machine.run(" && ".join(f"modprobe {name}" for name in commands))
        relay_works()
    finally:
        machine.run("rmmod pvrdma_mdev; modprobe pvrdma_mdev")


ktap.add_case("loaded_before_the_cm", reload, "pvrdma_mdev", "rdma_ucm")
ktap.add_case("loaded_without_the_hook", reload, "pvrdma_mdev cm_hook=0")
ktap.add_case("loaded_after_the_cm", reload, "rdma_ucm", "pvrdma_mdev")
ktap.main()
