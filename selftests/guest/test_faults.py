#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""Things go wrong under a guest's traffic; then it, or a new one, works."""

import contextlib
import os
import threading
import time
from ipaddress import ip_address
from pathlib import Path

from harness import ktap, traffic
from harness.guest import Guest
from harness.host import BRIDGE, DEVICE, connect, host, need_lab
from harness.ktap import case, equal, fixture, wait_for

FRESH = {"qp_used": 1, "pd_used": 1, "cq_used": 1, "mr_used": 1, "uc_used": 0}
PING = "-a {address} -p {port}"


@fixture
def guest():
    with Guest(memory="512M,slots=1,maxmem=3G", hotplug=True) as machine:
        yield machine


def works(machine):
    traffic.verbs_check(machine, host(), "mtus,events")
    traffic.rping(host(), machine, count=2)
    machine.mdev.check_gauges(FRESH)


def await_traffic(machine):
    sent = machine.mdev.stats()["tx"]
    wait_for(lambda: machine.mdev.stats()["tx"] > sent + 300, "traffic", 60)


@contextlib.contextmanager
def under_traffic(machine, survives=True, peer=None):
    """Writes go both ways until the block ends."""
    with traffic.start_perftest(
            machine, peer or host(), "ib_write_bw -b -s 8192 -t 16 "
            "-n 100000000", 280) as (caller, listener):
        await_traffic(machine)
        try:
            yield caller, listener
        finally:
            if not survives:
                caller.abandon()


@contextlib.contextmanager
def in_background(function):
    thread = threading.Thread(target=function, daemon=True)
    thread.start()
    yield thread
    thread.join(120)
    assert not thread.is_alive(), "it did not return"


@case
def paused_and_resumed():
    machine = guest()
    with under_traffic(machine):
        machine.monitor("stop")
        time.sleep(2)
        machine.monitor("cont")
        await_traffic(machine)
    works(machine)


@case
def migration_and_snapshots_are_refused():
    machine = guest()
    with under_traffic(machine):
        for command in (f"migrate unix:{machine.folder}/nowhere", "savevm s"):
            answer = machine.monitor(command)
            assert "VFIO" in answer and "migration" in answer.lower(), answer
        assert "running" in machine.monitor("info status")
        await_traffic(machine)


@case
def peer_vanishes():
    machine = guest()
    with under_traffic(machine) as (caller, listener):
        listener.stop()
        # Soft-RoCE takes perftest's retry count of 7 to mean for ever.
        time.sleep(1)
        assert machine.mdev.stats()["missing_cqe"]
        caller.stop()
    works(machine)


@case
def driver_reloaded():
    machine = guest()
    with under_traffic(machine) as (caller, _):
        # The guest's driver waits for its users to go.
        with machine.start("cd /sys/bus/pci/drivers/vmw_pvrdma && "
                           "echo 0000:* >unbind") as unbind:
            time.sleep(1)
            caller.stop()
            unbind.wait()
    machine.run("rmmod vmw_pvrdma")
    machine.mdev.check_released()
    machine.bring_up()
    works(machine)


def plug(machine):
    # Function 0 comes last, and makes the guest look at the slot.
    for function in reversed(machine.functions()):
        equal(machine.monitor(f"device_add {function}"), "")
    machine.bring_up()


@case
def hot_unplugged_and_plugged_back():
    machine = guest()
    with under_traffic(machine) as (caller, _):
        machine.monitor("device_del nic")
        time.sleep(2)
        caller.stop()
    wait_for(lambda: machine.mdev.get("doorbell_active") == "none",
             "QEMU to close the device", 60)
    machine.mdev.check_released()
    plug(machine)
    works(machine)


@case
def memory_unplugged():
    machine = guest()
    machine.monitor("object_add memory-backend-ram,id=ram,size=256M")
    equal(machine.monitor("device_add pc-dimm,id=dimm,memdev=ram"), "")
    machine.until("awk '/MemTotal/ { exit $2 < 650000 }' /proc/meminfo")
    with under_traffic(machine):
        machine.monitor("device_del dimm")
        wait_for(lambda: "dimm" not in machine.monitor("info memory-devices"),
                 "the memory to go", 90)
        await_traffic(machine)
    works(machine)


def comes_back(machine, restart):
    machine.qmp("set-action", {"reboot": "reset"})
    with under_traffic(machine, survives=False):
        restart()
        wait_for(lambda: not machine.mdev.stats()["pinned_pages"], "the reset",
                 90)
        machine.mdev.check_released()
    # The second boot's log begins after the panic's.
    machine.log.read()
    machine.await_boot()
    machine.qmp("set-action", {"reboot": "shutdown"})
    works(machine)


def sysrq(machine, key):
    machine.start(f"sleep 0.5; echo {key} >/proc/sysrq-trigger").abandon()


@case
def guest_reboots():
    comes_back(guest(), lambda: sysrq(guest(), "b"))


@case
def guest_panics():
    comes_back(guest(), lambda: sysrq(guest(), "c"))


@case
def qemu_is_killed():
    machine = guest()
    with under_traffic(machine, survives=False):
        machine.kill()
    machine.mdev.check_released()
    equal(host().verbs_objects(), [])
    machine.boot()
    works(machine)


@case
def host_interface_down_and_up():
    """Soft-RoCE loses the host's QP1 for good, so no rdma_cm follows."""
    machine = guest()
    held = [ip_address(machine.address), ip_address(machine.address6)]
    with under_traffic(machine) as (caller, _):
        host().run(f"ip link set {BRIDGE} down")
        machine.until("grep -q DOWN /sys/class/infiniband/*/ports/1/state")
        caller.wait(check=False)
        assert caller.status not in (0, 124), caller.output
    host().run(f"ip link set {BRIDGE} up; ip address replace "
               f"{host().address6}/64 dev {BRIDGE} nodad")
    connect(held, machine.tap)
    machine.await_port()
    traffic.verbs_check(machine, host(), "mtus,events")
    machine.mdev.check_gauges(FRESH)


@case
def mdev_removed_while_open():
    """QEMU is asked to unplug it, and can."""
    machine = guest()
    with under_traffic(machine) as (caller, _), \
            in_background(lambda: machine.mdev.set("remove", 1)):
        wait_for(lambda: not host().verbs_objects(), "the device to stop")
        # The guest lets the device go only when its users have.
        caller.stop()
    assert not machine.mdev.path.exists()
    equal(host().verbs_objects(), [])
    ktap.release()


@case
def host_device_removed_while_open():
    """On the root bus QEMU cannot unplug it, so the removal waits."""
    ktap.release(keep=1)
    with Guest() as machine:
        # A program on the host would hold the removal up before it reached us.
        with under_traffic(machine, peer=machine) as (caller, listener), \
                traffic.over_cm(machine, machine, f"rping -c -v {PING}",
                                f"rping -s {PING}", 280) as (pinger, pinged):
            pinger.expect("ping data")
            with in_background(lambda: host().run(
                    f"rdma link del {DEVICE}")) as removal:
                wait_for(lambda: not host().verbs_objects(),
                         "the device to stop")
                caller.stop()
                listener.stop()
                pinger.stop()
                pinged.stop()
                # Its connections and its driver end without the host device.
                machine.run("rmmod vmw_pvrdma")
                machine.mdev.check_released()
                assert removal.is_alive()
                machine.kill()
        assert not machine.mdev.path.exists()
        host().add_device()


@contextlib.contextmanager
def swapping_cgroup():
    group = Path("/sys/fs/cgroup/pvtest")
    (group.parent / "cgroup.subtree_control").write_text("+memory")
    swap = host().run("modprobe zram; zramctl -f -s 2G").strip()
    host().run(f"mkswap {swap} && swapon {swap}")
    group.mkdir()
    try:
        yield group
    finally:
        host().run(f"swapoff {swap}; zramctl -r {swap}")
        os.rmdir(group)


@case
def guest_ram_swaps_and_a_gigabyte_registers():
    need_lab("adds swap space")
    ktap.release(keep=1)
    with swapping_cgroup() as group, Guest(memory="1500M", prefix=[
            "sh", "-c", f'echo $$ >{group}/cgroup.procs; exec "$@"',
            "sh"]) as machine:
        digest = machine.run("head -c 8M /dev/urandom >/dev/shm/kept; "
                             "md5sum /dev/shm/kept")
        with under_traffic(machine):
            with contextlib.suppress(BlockingIOError):
                (group / "memory.reclaim").write_text("150M")
            swapped = int((group / "memory.swap.current").read_text())
            assert swapped > 64 << 20, swapped
            assert machine.mdev.stats()["pinned_pages"] < 1024
            await_traffic(machine)
        equal(machine.run("md5sum /dev/shm/kept"), digest)
        traffic.verbs_check(machine, host(), "gigabyte")


ktap.main()
