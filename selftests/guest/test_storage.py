#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""The guest's kernel as either end of NVMe-oF and of NFS over RDMA."""

import time

from harness import ktap, storage
from harness.guest import guest, second_guest
from harness.host import host, need_lab
from harness.ktap import equal, wait_for
from harness.trace import Trace, check_invariants, check_mappings_pair

CACHE_LIMIT = 4096
VERIFY = "--rw=randwrite --verify=crc32c --verify_fatal=1"
# Block size, depth and amount.
LOADS = (("512", 1, "100k"), ("512", 128, "500k"), ("4k", 32, "6m"),
         ("64k", 8, "8m"), ("1m", 1, "4m"), ("1m", 128, "24m"))


def ends(guest_is_client, mode="auto"):
    need_lab("sets up storage servers")
    pair = guest(mode), host()
    return pair if guest_is_client else pair[::-1]


def nvme_verifies(guest_is_initiator, mode):
    initiator, target = ends(guest_is_initiator, mode)
    machine = guest(mode)
    with storage.nvme_disk(initiator, target) as disk:
        for result in storage.fio_results(storage.start_fio(
                initiator, disk, *(
                    f"{VERIFY} --bs={size} --iodepth={depth} --size={amount}"
                    for size, depth, amount in LOADS),
                f"{VERIFY} --bsrange=512-1m --iodepth=16 --size=12m")):
            assert result["read"]["io_bytes"], result
    # The guest's kernel keeps a pool of CQs.
    machine.mdev.check_gauges(dict(qp_used=1, mr_used=1, pd_used=1,
                                   missing_cqe=0, cached_pages=0))


def nvme_reconnects_under_load(guest_is_initiator):
    initiator, target = ends(guest_is_initiator)
    mdev = guest("auto").mdev

    def await_load():
        sent = mdev.stats()["tx"]
        wait_for(lambda: mdev.stats()["tx"] > sent + 500, "I/O", 90)

    load = f"{VERIFY} --bs=16k --iodepth=32 --size=4m --loops=10000"
    with storage.nvme_disk(initiator, target) as disk:
        with storage.start_fio(initiator, disk, load) as fio:
            for _ in range(2):
                await_load()
                initiator.run(f"nvme reset {disk[:-2]}")
            await_load()
            assert "verify" not in fio.stop("INT").partition("{")[0]
        with storage.start_fio(initiator, disk, load):
            await_load()
            storage.nvme_disconnect(initiator)
        disk = storage.nvme_connect(initiator, target)
        storage.fio_results(storage.start_fio(
            initiator, disk, f"{VERIFY} --bs=16k --iodepth=32 --size=2m"))


def invariants_hold_under_nvme():
    initiator, target = ends(True)
    with Trace(initiator.mdev, 48) as trace:
        with storage.nvme_disk(initiator, target) as disk:
            storage.fio_results(storage.start_fio(
                initiator, disk, f"{VERIFY} --bs=32k --iodepth=32 --size=8m"))
    check_invariants(trace)
    check_mappings_pair(trace)
    assert len(trace.of("post_send", opcode="FAST_REG_MR")) > 500
    assert len(trace.of("wc_recv", status="SUCCESS")) > 500
    assert trace.of("cm_event", direction="RX", event="REP")


def pin_cache_is_bounded():
    """Reads 600 MB into a guest of 768 MB, each page of it once."""
    if ktap.SLOW > 1:
        raise ktap.Skip("a debug kernel is too slow to fill the cache before "
                        "its pages expire")
    initiator, target = ends(True)
    mdev = initiator.mdev
    with storage.nvme_disk(initiator, target, 600) as disk:
        resting = mdev.stats()["pinned_pages"]
        peak, seen = 0, mdev.stats()["tx"]
        with initiator.start(f"dd if={disk} of=/dev/null bs=1M status=none "
                             "&& touch /tmp/read", 580) as reader:
            while not initiator.succeeds("rm /tmp/read"):
                peak = max(peak, mdev.stats()["pinned_pages"])
                time.sleep(2)
            reader.wait()
        assert mdev.stats()["tx"] - seen > 600 * 2
        # Read-ahead keeps a few requests in flight.
        assert CACHE_LIMIT // 2 < peak <= resting + CACHE_LIMIT + 2048, peak
        wait_for(lambda: mdev.stats()["pinned_pages"] <= resting + 16,
                 "the cache to empty")


def nfs_copies_a_tree(guest_is_client):
    client, server = ends(guest_is_client)
    mdev = guest("auto").mdev
    before = mdev.stats()
    digest = "find . -type f | sort | xargs md5sum"
    client.run("""set -e; mkdir -p /tmp/tree/deep/er; cd /tmp/tree
        for size in 0 1 511 1024 4095 4097 70000 1048577 6000000; do
            head -c $size /dev/urandom >$size
        done
        split -b 1777 70000 deep/er/""")
    expected = client.run(f"cd /tmp/tree; {digest}")
    with storage.nfs_mount(client, server) as (mounted, exported):
        assert "proto=rdma" in client.run(f"grep {mounted} /proc/mounts")
        client.run(f"cp -r /tmp/tree {mounted}/in && rm -r /tmp/tree", 200)
        equal(server.run(f"cd {exported}/in; {digest}"), expected)
        server.run(f"cp -r {exported}/in {exported}/out")
        equal(client.run(f"cp -r {mounted}/out /tmp/back; cd /tmp/back; "
                         f"{digest}; rm -r /tmp/back", 200), expected)
    moved = mdev.since(before)
    assert moved["tx"] > 200 and not moved["tx_err"], moved


def storage_between_guests_on_the_direct_path():
    client, server = ends(True)[0], second_guest()
    for machine in (client, server):
        machine.mdev.set("direct", "all")
    with storage.nvme_disk(client, server) as disk:
        before = [machine.mdev.stats() for machine in (client, server)]
        storage.fio_results(storage.start_fio(
            client, disk, f"{VERIFY} --bsrange=512-1m --iodepth=16 --size=16m",
            f"{VERIFY} --bs=4k --iodepth=32 --size=2m"))
        for machine, old in zip((client, server), before):
            moved = machine.mdev.since(old)
            assert moved["tx"] > 1000 and not moved["direct_fallbacks"], moved
        assert moved["direct_tx_len"] > 24 << 20, moved

        # The keys of the requests in flight must outlast the link.
        with storage.start_fio(client, disk, f"{VERIFY} --bs=16k "
                               "--iodepth=32 --size=12m") as fio:
            sent = server.mdev.stats()["tx"]
            wait_for(lambda: server.mdev.stats()["tx"] > sent + 200, "I/O", 90)
            server.mdev.set("direct", "self")
            storage.fio_results(fio)
        moved = server.mdev.since(before[1])
        assert moved["direct_denied"] and not moved["wc_err"], moved


for role, flag in (("initiator", True), ("target", False)):
    ktap.add_case(f"nvme_{role}", nvme_verifies, flag, "auto")
    ktap.add_case(f"nvme_{role}_reconnects", nvme_reconnects_under_load, flag)
ktap.case(invariants_hold_under_nvme)
ktap.add_case("pin_cache_is_bounded", pin_cache_is_bounded, seconds=600)
ktap.add_case("nfs_client", nfs_copies_a_tree, True)
ktap.add_case("nfs_server", nfs_copies_a_tree, False)
ktap.case(storage_between_guests_on_the_direct_path)
ktap.add_case("nvme_initiator_trap", nvme_verifies, True, "trap")
ktap.main()
