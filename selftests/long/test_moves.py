#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""A stock guest is paused, saved and migrated while its storage is busy."""

import contextlib
import json
import os
import time

from harness import ktap, storage, traffic
from harness.host import address, host, use_routed
from harness.ktap import equal, wait_for
from harness.libvirt import Managed, virsh
from harness.migratable import NUMBER, FarHome, Home, need_migration
from harness.peer import kept_by, other_host
from harness.tool import ctl, finds

# A temporary image, which holds the snapshots.
QCOW2 = ("-drive", "if=none,file=null-co://,format=raw,snapshot=on")
WRITES = "ib_write_bw -s 8192 -t 16 -n 100000000"


def await_progress(counter, what):
    before = counter()
    wait_for(lambda: counter() > before + 50, what, 150)


@contextlib.contextmanager
def verified_storage(guest):
    """fio writes and checks on NVMe-oF and NFS. Yields a wait for both."""
    def disk_writes():
        return int(guest.run(f"cat /sys/block/{disk[5:]}/stat").split()[4])

    def nfs_writes():
        return int(guest.run("grep WRITE: /proc/self/mountstats").split()[1])

    def both_go_on():
        await_progress(disk_writes, "writes on NVMe-oF")
        await_progress(nfs_writes, "writes on NFS")

    with storage.nvme_disk(guest, host(), 8) as disk, \
            storage.nfs_mount(guest, host()) as (mounted, _), \
            storage.verifying(guest, 400, nvme=disk, nfs=f"{mounted}/file"):
        both_go_on()
        yield both_go_on
        both_go_on()


def pings_both_ways(guest, *peers):
    for peer in peers:
        traffic.rping(guest, peer, count=2)
        traffic.rping(peer, guest, count=2)


@contextlib.contextmanager
def connection(guest, peer, counter="tx"):
    """Yields the client of one that is busy. The kernel's are busy too."""
    def connected():
        return sum(qp["ctx"] != "0" and qp["state"] == "RTS"
                   for qp in guest.mdev.listing("qps"))

    with traffic.start_perftest(guest, peer, WRITES, 600) as (caller, _):
        wait_for(connected, "the program's QP", 150)
        await_progress(lambda: guest.mdev.stats()[counter], counter)
        yield caller


def ends_with_an_error(job):
    assert "Completion with error" in job.wait(check=False), job.output


def goes_on(guest, job, counter="tx"):
    await_progress(lambda: guest.mdev.stats()[counter], "the program's writes")
    assert guest.succeeds(f"kill -0 {job.pid}"), job.wait(check=False)


def nothing_ends(guest, pause, resume):
    with verified_storage(guest), connection(guest, host()) as caller:
        pause()
        equal(json.loads(ctl(f"show --json {guest.uuid}"))[
            "migration_state"], "stop")
        time.sleep(1)
        resume()
        goes_on(guest, caller)
        equal(guest.mdev.stats()["wc_err"], 0)


def stop_and_cont():
    with Home() as guest:
        nothing_ends(guest, lambda: guest.monitor("stop"),
                     lambda: guest.monitor("cont"))


def virsh_suspend_and_resume():
    with Managed() as guest:
        nothing_ends(guest, lambda: virsh(f"suspend {guest.name}"),
                     lambda: virsh(f"resume {guest.name}"))


def file_across_a_module_reload():
    path = "/dev/shm/saved"
    with Home() as guest, verified_storage(guest):
        guest.monitor("stop")
        guest.start_migration(f"file:{path}")
        guest.await_migration("completed")
        guest.kill()
        guest.remove_device()
        host().run("rmmod pvrdma_mdev && modprobe pvrdma_mdev")
        guest.make_device()
        guest.restart_incoming()
        guest.receive(f"file:{path}")
        guest.await_migration("completed")
        guest.monitor("cont")
        guest.await_running()
        os.unlink(path)
        assert guest.mdev.stats()["mig_loaded"] > 100
        pings_both_ways(guest, host())
        traffic.verbs_check(guest, host(), "mtus,events")


def savevm_and_loadvm():
    """The disk is not in the snapshot, so it is written before and after."""
    with Home(options=QCOW2) as guest, \
            storage.nvme_disk(guest, host(), 8) as disk:
        read = f"dd if={disk} iflag=direct bs=64k count=16 status=none"
        guest.run("head -c 1M /dev/urandom >/tmp/data && "
                  f"dd if=/tmp/data of={disk} oflag=direct bs=64k")
        equal(guest.monitor("savevm before"), "")
        guest.run(f"{read} | cmp - /tmp/data && rm /tmp/data")
        equal(guest.monitor("loadvm before"), "")
        guest.run(f"{read} | cmp - /tmp/data")
        pings_both_ways(guest, host())


def cancelled_before_and_after_the_stop():
    with Home() as guest, verified_storage(guest):
        with connection(guest, host()) as caller:
            guest.start_migration("exec:cat >/dev/null", max_bandwidth=1 << 16,
                                  downtime_limit=1)
            guest.await_migration("active")
            guest.monitor("migrate_cancel")
            guest.await_migration("cancelled")
            goes_on(guest, caller)
            equal(guest.mdev.stats()["wc_err"], 0)

            guest.monitor("migrate_set_capability pause-before-switchover on")
            guest.start_migration("exec:cat >/dev/null")
            guest.await_migration("pre-switchover")
            guest.monitor("migrate_cancel")
            guest.await_migration("cancelled")
            guest.await_running()
            ends_with_an_error(caller)
        pings_both_ways(guest, host())


def refused_with_its_cause():
    with Home() as guest, verified_storage(guest) as both_go_on:
        for create, cause in (
                (f"-a {guest.address},{guest.address6} --limit qp=99",
                 "limit"), (f"-a {address(NUMBER + 1)}", "not-granted")):
            with Home(1, True, create) as other:
                other.receive()
                guest.start_migration(other.uri)
                guest.await_migration("failed")
                guest.await_running()
                assert other.qemu.wait(60)
                finds(f"state was refused ({cause})", other.uuid, False)
            both_go_on()


def there_and_back(form):
    use_routed(form)
    with Home() as guest, FarHome() as far, \
            verified_storage(guest) as both_go_on:
        with connection(guest, guest, "direct_tx") as caller:
            guest.move_to(far)
            equal(guest.mdev.get("running"), "0")
            guest.restart_incoming()
            both_go_on()
            pings_both_ways(guest, host(), far.host)

            far.move_to(guest)
            goes_on(guest, caller, "direct_tx")
        both_go_on()
        pings_both_ways(guest, host(), far.host)


def virsh_save_and_restore():
    with Managed() as guest, verified_storage(guest):
        virsh(f"save {guest.name} /dev/shm/saved")
        guest.mdev.check_released()
        virsh("restore /dev/shm/saved")
        os.unlink("/dev/shm/saved")
        pings_both_ways(guest, host())


def virsh_migrate():
    far = other_host()
    with Managed() as guest, kept_by(far, "libvirt"), verified_storage(guest):
        virsh(f"migrate-setmaxdowntime {guest.name} 100000")
        virsh(f"migrate --live {guest.name} qemu+tcp://{far.control}/system "
              f"tcp://{far.control}")
        guest.mdev.check_released()
        pings_both_ways(guest, host(), far)


def where_it_can(function, *arguments):
    need_migration()
    function(*arguments)


for step in (stop_and_cont, file_across_a_module_reload, savevm_and_loadvm,
             cancelled_before_and_after_the_stop, refused_with_its_cause,
             virsh_suspend_and_resume, virsh_save_and_restore, virsh_migrate):
    ktap.add_case(step.__name__, where_it_can, step, seconds=900)
for name, form in (("bridged", ""), ("routed", "soft")):
    ktap.add_case(f"there_and_back_{name}", where_it_can, there_and_back, form,
                  seconds=1500)
ktap.main()
