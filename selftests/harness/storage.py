# SPDX-License-Identifier: GPL-2.0
"""NVMe-oF and NFS over RDMA, set up by the manual's own recipes."""

import contextlib
import json

from .ktap import Skip, equal
from .manual import block

NQN = "nqn.2026-01.org.example:disk"
VERIFY = ("--rw=randwrite --verify=crc32c --verify_fatal=1 --verify_backlog=32"
          " --bs=16k --iodepth=8 --size=2m --loops=100000 --direct=1 --thread "
          "--thinktime_blocks=16 --ioengine=libaio --verify_state_save=0 "
          "--output-format=json")
# What turns a recipe into its form for a machine that has only TCP.
OVER_TCP = {"proto=rdma,port=20049": "proto=tcp", " --rdma=20049": "",
            "rpcrdma": "sunrpc", "rdma": "tcp"}


def recipe(machine, label, **variables):
    settings = "".join(f"{name}={value}\n"
                       for name, value in variables.items())
    commands = block("storage", label)
    for old, new in {}.items() if machine.device else OVER_TCP.items():
        commands = commands.replace(old, new)
    return machine.run(f"set -e\n{settings}{commands}", 200)


def _need(machine, *programs):
    for program in programs:
        if not machine.succeeds(f"command -v {program}"):
            raise Skip(f"{machine.name} lacks {program}")


def nvme_connect(initiator, target):
    """Returns the block device."""
    recipe(initiator, "nvme-connect", TARGET=target.address)
    found = (f"dirname $(grep -lx {NQN} /sys/class/nvme-subsystem/*/subsysnqn)"
             " | xargs ls | grep -x 'nvme[0-9]*n1'")
    initiator.until(f"test -b /dev/$({found})")
    return "/dev/" + initiator.run(found).strip()


def nvme_disconnect(initiator):
    initiator.run(f"nvme disconnect -n {NQN}")


@contextlib.contextmanager
def nvme_target(target, megabytes=64):
    _need(target, "nvme", "fio")
    disk = target.run(f"modprobe loop; truncate -s {megabytes}M /dev/shm/disk;"
                      " losetup -f --show /dev/shm/disk").strip()
    try:
        recipe(target, "nvme-export", TARGET=target.address, DISK=disk)
        try:
            yield
        finally:
            recipe(target, "nvme-unexport")
    finally:
        target.run(f"losetup -d {disk}; rm /dev/shm/disk")


@contextlib.contextmanager
def nvme_disk(initiator, target, megabytes=64):
    with nvme_target(target, megabytes):
        try:
            yield nvme_connect(initiator, target)
        finally:
            nvme_disconnect(initiator)


def start_fio(machine, disk, *jobs, seconds=280):
    """Each job is a string of options. They run one after another."""
    named = " ".join(f"--name=job{number} --stonewall {job}"
                     for number, job in enumerate(jobs))
    return machine.start(
        f"exec fio --output-format=json --thread --filename={disk} --direct=1 "
        f"--ioengine=libaio --verify_state_save=0 {named}", seconds)


def fio_results(job):
    output = job.wait()
    results = json.loads(output[output.index("{"):])["jobs"]
    equal([result["error"] for result in results], [0] * len(results))
    return results


@contextlib.contextmanager
def verifying(guest, think_ms, **files):
    """fio writes and checks each file, and outlives the guest's connection.

    It works in bursts, so that the guest has time for other programs.
    """
    jobs = " ".join(f"--name={name} --filename={path}"
                    for name, path in files.items())
    pid = int(guest.run(f"setsid fio {VERIFY} --thinktime={think_ms}ms {jobs} "
                        ">/tmp/fio 2>&1 & echo $!"))
    try:
        yield
    finally:
        guest.run(f"kill -INT {pid}", check=False)
    guest.until(f"! grep -qs '^State:.[RSD]' /proc/{pid}/status", 120)
    notes, _, report = guest.run("cat /tmp/fio").partition("{")
    equal(notes.split(), "fio: terminating on signal 2".split())
    results = json.loads("{" + report)["jobs"]
    equal([job["error"] for job in results], [0] * len(files), "fio's errors")
    assert all(job["read"]["io_bytes"] for job in results), "not verified"


@contextlib.contextmanager
def nfs_export(client, server):
    _need(server, "exportfs")
    server.run("mkdir -p /srv/share && mount -t tmpfs share /srv/share")
    try:
        recipe(server, "nfs-export", CLIENT=client.address)
        yield "/srv/share"
    finally:
        server.run("exportfs -ua; rpc.nfsd 0; "
                   "umount /srv/share", check=False)


@contextlib.contextmanager
def nfs_client(client, server):
    try:
        recipe(client, "nfs-mount", SERVER=server.address)
        yield "/mnt/share"
    finally:
        client.run("umount /mnt/share", check=False)


@contextlib.contextmanager
def nfs_mount(client, server):
    with nfs_export(client, server) as exported, \
            nfs_client(client, server) as mounted:
        yield mounted, exported
