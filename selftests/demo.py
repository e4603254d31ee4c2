#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""Boots a stock guest on the module, and shows it talking to the host."""

from harness import ktap, traffic
from harness.guest import Guest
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


def show_direct(first: Guest, second: Guest) -> None:
    for setting in ("off", "all"):
        for guest in (first, second):
            guest.mdev.set("direct", setting)
        before = first.mdev.stats()
        traffic.verbs_check(first, second, "payload")
        latency = traffic.perftest(first, second, "ib_read_lat -s 64")[4]
        rate = traffic.perftest(first, second, "ib_write_bw -n 1000")[3]
        print(f"direct {setting}  read latency {latency:4.0f} us   "
              f"64 KiB writes {rate:5.0f} MB/s   "
              f"{first.mdev.since(before)['direct_tx']:5} requests copied")


def main() -> None:
    try:
        step(f"pvrdma_mdev is loaded; Soft-RoCE device {host().device} "
             f"on bridge {BRIDGE}")
        step("Creating an mdev through sysfs, and booting a guest on it")
        with Guest() as guest:
            show(guest)
            step("A second guest: through Soft-RoCE, and on the direct path")
            with Guest(12) as second:
                show_direct(guest, second)
        step("QEMU has exited, and nothing is pinned")
    finally:
        ktap.release()


main()
