#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""Boots a stock guest on the module, and shows it at work beside TCP."""

from harness import hpc, ktap, traffic
from harness.guest import Guest, TcpGuest
from harness.host import BRIDGE, host


def step(text: str) -> None:
    print(f"\n== {text}", flush=True)


def show(guest: Guest) -> None:
    peer = host()
    print(f"mdev {guest.mdev.path}, granted {guest.address}")
    print("qemu-system-x86_64 ...",
          *(f"-device {function}" for function in guest.functions()))

    step("The unmodified driver and library in the guest")
    print(guest.run("dmesg | grep 'vmw_pvrdma 0'; ibv_devices"), end="")

    step("Every opcode, with each byte checked, then rdma_cm")
    traffic.verbs_check(guest, peer, "payload,atomics,datagrams")
    traffic.rping(guest, peer)
    print("send, write, read, atomics, datagrams and rping: all correct")

    step("Speed against a native Soft-RoCE peer")
    for name, client in (("guest", guest), ("native", peer)):
        latency = traffic.perftest(client, peer, "ib_read_lat -s 64")[4]
        rate = traffic.perftest(client, peer, "ib_write_bw -s 64 -n 20000")[4]
        print(f"{name:6}  read latency {latency:5.0f} us   "
              f"write rate {rate * 1e6:6.0f} messages/s")

    step("What the host saw")
    stats = guest.mdev.stats()
    for name in ("tx", "tx_len", "completions", "uar_writes_poll",
                 "uar_writes_kvm", "interrupts", "pinned_pages"):
        print(f"{name:16}{stats[name]:10}")


def show_ucx(first: Guest, second: Guest, name: str) -> None:
    latency, _ = hpc.ucx_perftest(first, second, "tag_lat", 8, 1000)
    _, rate = hpc.ucx_perftest(first, second, "tag_bw", 1 << 20, 200)
    print(f"{name:20}  8 B latency {latency:5.0f} us   "
          f"1 MiB messages {rate:5.0f} MB/s", flush=True)


def show_direct(first: Guest, second: Guest) -> None:
    for guest in (first, second):
        guest.mdev.set("direct", "all")
    traffic.verbs_check(first, second, "payload")
    before = first.mdev.stats()
    show_ucx(first, second, "the direct path")
    moved = first.mdev.since(before)
    print(f"{moved['direct_tx']} of {moved['tx']} requests were copied "
          "directly")


def main() -> None:
    try:
        step(f"pvrdma_mdev is loaded; Soft-RoCE device {host().device} "
             f"on bridge {BRIDGE}")
        step("Creating an mdev through sysfs, and booting a guest on it")
        with Guest() as guest:
            show(guest)
            step("UCX between two guests, with no variable set")
            with Guest(12) as second:
                show_direct(guest, second)
        step("The same program between two guests that have only TCP")
        with TcpGuest(13) as first, TcpGuest(14) as second:
            show_ucx(first, second, "TCP over virtio-net")
        step("QEMU has exited, and nothing is pinned")
    finally:
        ktap.release()


main()
