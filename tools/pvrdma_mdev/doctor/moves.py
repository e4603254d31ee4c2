# SPDX-License-Identifier: GPL-2.0
"""Which connections would not survive a move, or did not, and why."""

from __future__ import annotations

import collections
from typing import Iterator

from ..base.errors import Error
from ..host import groups
from ..host.devices import Device
from ..host.mdev import Mdev, need_debugfs
from .finding import Finding

PARAMETERS = "/sys/module/pvrdma_mdev/parameters"
# By the cause that the module gives: its meaning, and its cure.
CAUSES = {
    "native": (
        "the peer is no guest of this guest's group",
        "# if the peer is a guest, give both devices one group with pvrdmactl "
        "set --group; a program must reconnect to any other peer"),
    "state": ("the QP is in SQD or SQE",
              "# move the guest while its program has the QP in RTS"),
    "silent": (
        "the peer did not answer, or was away for too long",
        f"# check the peer's host; for longer moves, raise {PARAMETERS}/"
        "move_timeout_ms on the hosts of the peers"),
    "busy": ("its sends did not end in time",
             f"# raise {PARAMETERS}/drain_timeout_ms on both hosts"),
    "stale": (
        "one of the two guests was restarted, or restored from an old "
        "snapshot", "# let the program reconnect"),
    "host": ("the host's RDMA device could not connect the QP again",
             "# see the kernel log, and check the guest's address"),
    "renumbered": (
        "a move has changed a QP's number on the host, which only the members "
        "of a group can follow",
        "# let the program make a new QP, or put both guests in one group")}


def perils(mdev: Mdev) -> Iterator[tuple[str, str]]:
    """The text and the cause for each peer that a move would cut off."""
    found = collections.Counter((qp["peer"], qp["peril"])
                                for qp in mdev.listing("qps")
                                if qp["peril"] != "-")
    for (peer, cause), count in found.items():
        yield (f"{count} QP(s){f' to {peer}' * (peer != '-')} would not "
               f"survive a save or a migration: {CAUSES[cause][0]}", cause)


def _check_group(device: Device, name: str) -> Iterator[Finding]:
    try:
        groups.load(name)
    except Error as error:
        yield Finding(str(error), f"ssh HOST pvrdmactl group export {name} | "
                      "pvrdmactl group import")
        return
    if not device.is_open():
        return
    if device.get("group_has_key") != "1":
        yield Finding(f"the device lacks the key of its group {name}",
                      f"pvrdmactl group load {name}")
    elif device.mdev.stats()["group_rx_err"] and any(
            peer["state"] in ("new", "native")
            for peer in device.mdev.listing("peers")):
        yield Finding(
            f"messages for the group {name} were refused, probably because a "
            "peer's host has another key",
            f"# compare on each host: pvrdmactl group export {name} | "
            "sha256sum")


def check(device: Device) -> Iterator[Finding]:
    if not device.migratable and not device.get("group"):
        return
    need_debugfs()
    if name := device.get("group"):
        yield from _check_group(device, name)
    for refusal in device.mdev.listing("refusals"):
        if refusal["kind"] == "move":
            meaning, fix = CAUSES[refusal["cause"]]
            yield Finding(f"a connection to {refusal['address']} did not "
                          f"survive a save or a migration: {meaning}", fix)
    if device.migratable and device.running:
        for text, cause in perils(device.mdev):
            yield Finding(text, CAUSES[cause][1])
