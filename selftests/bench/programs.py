# SPDX-License-Identifier: GPL-2.0
"""Real programs between two guests, beside TCP on virtio-net with vhost.

No guest gets a variable or a setting that the manual does not ask for.
"""

from harness import hpc, storage
from harness.guest import Guest

from .contenders import Contenders
from .local import RDMA, linked, pairs, programs
from .sections import Rows

# Each with its size, its number of messages, and how many times more the
# direct path gets so that it runs about as long.
UCX = {"UCX tag_lat, 8 B": ("tag_lat", 8, 500, 6),
       "UCX tag_bw, 4 KiB": ("tag_bw", 4096, 5000, 4),
       "UCX tag_bw, 1 MiB": ("tag_bw", 1 << 20, 60, 15)}
SECONDS = 3
READS = f"--rw=randread --time_based --ramp_time=1 --runtime={SECONDS}"


def ucx_rows(name, client, server, share) -> Rows:
    for row, (test, size, count, more) in UCX.items():
        count *= more if name in ("auto", "kvm", "shm") else 1
        latency, rate = hpc.ucx_perftest(client, server, test, size, count)
        yield (row, "us", name, latency) if test == "tag_lat" else (
            row, "MB/s", name, rate)
        yield from share(row)


def ucx(contenders: Contenders) -> Rows:
    for pair in pairs(contenders, *RDMA, "tcp"):
        yield from ucx_rows(*pair)
    yield from ucx_rows("shm", contenders["shm"], contenders["shm"],
                        lambda row: ())


def mpi(contenders: Contenders) -> Rows:
    for name, first, second, share in pairs(contenders, *RDMA, "tcp"):
        message, exchange = hpc.mpi_check(first, second, SECONDS,
                                          name != "tcp")
        yield "MPI ping-pong, 8 B", "us", name, message
        yield "MPI all-to-all, 64 KiB", "us", name, exchange
        yield from share("MPI")


def iops(machine, path: str, *jobs: str) -> list[float]:
    return [result["read"]["iops"] for result in storage.fio_results(
        storage.start_fio(machine, path,
                          *(f"{READS} {job}" for job in jobs)))]


def nvme_rows(contenders: Contenders, place: str, name: str,
              initiator: Guest, target: Guest) -> Rows:
    contenders.serve(storage.nvme_target, target)
    disk = storage.nvme_connect(initiator, target)
    try:
        small, large = iops(initiator, disk, "--bs=4k --iodepth=16",
                            "--bs=128k --iodepth=16")
        yield f"{place}: NVMe-oF 4 KiB reads", "IOPS", name, small
        yield f"{place}: NVMe-oF 128 KiB reads", "IOPS", name, large
    finally:
        storage.nvme_disconnect(initiator)


def nfs_rows(contenders: Contenders, place: str, name: str, client: Guest,
             server: Guest) -> Rows:
    exported = contenders.serve(storage.nfs_export, client, server)
    server.run(f"cd {exported}; test -e file || head -c 32M /dev/zero >file")
    with storage.nfs_client(client, server) as mounted:
        rate, = iops(client, f"{mounted}/file", "--bs=1m --iodepth=4")
        yield f"{place}: NFS 1 MiB reads", "IOPS", name, rate


def local_nvme(contenders: Contenders) -> Rows:
    for name, initiator, target, share in pairs(contenders, *RDMA, "tcp"):
        yield from nvme_rows(contenders, "two guests", name, initiator, target)
        yield from share("two guests: NVMe-oF")


def nfs(contenders: Contenders) -> Rows:
    for name, client, server, share in pairs(contenders, *RDMA, "tcp"):
        yield from nfs_rows(contenders, "two guests", name, client, server)
        yield from share("two guests: NFS")


def free_cpu(contenders: Contenders) -> Rows:
    """Both ends share a guest's one vCPU, which leaves the worker a CPU."""
    for name in ("auto", "kvm", "poll"):
        guest = contenders[name]
        with linked("self", guest):
            yield from programs("a free CPU", name, guest, guest)
            for rows in (nvme_rows, nfs_rows):
                yield from rows(contenders, "a free CPU", name, guest, guest)
