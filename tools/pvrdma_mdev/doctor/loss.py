# SPDX-License-Identifier: GPL-2.0
"""doctor's check for lost packets, by Soft-RoCE's own counters.

They count from when the device was added, so doctor can store a baseline.
"""

import json
import shlex
from pathlib import Path
from typing import Iterator

from ..host.mdev import Parent, need_root
from .finding import Finding

BASELINES = Path("/run/pvrdmactl-counters")
COUNTERS = ("sent_pkts", "completer_retry_err", "retry_exceeded_err",
            "duplicate_request", "out_of_seq_request")
# A request to a peer that is gone is sent again this often before it fails.
RETRIES = 7
LEAST_EVENTS, LEAST_SHARE = 5, 0.002


def _counters(parent: Parent) -> dict[str, int]:
    """Empty for a driver that has other ones."""
    folder = parent.port / "hw_counters"
    if not all((folder / name).exists() for name in COUNTERS):
        return {}
    return {name: int((folder / name).read_text()) for name in COUNTERS}


def _baseline(parent: Parent) -> Path:
    """A device that is added again gets a new inode, and starts from 0."""
    return BASELINES / f"{parent.name}-{parent.port.stat().st_ino}"


def reset(parent: Parent) -> None:
    need_root("store the counters")
    BASELINES.mkdir(exist_ok=True)
    _baseline(parent).write_text(json.dumps(_counters(parent)))


def check(parent: Parent) -> Iterator[Finding]:
    path = _baseline(parent)
    old = json.loads(path.read_text()) if path.exists() else {}
    if not (new := {name: value - old.get(name, 0)
                    for name, value in _counters(parent).items()}):
        return
    again = new["completer_retry_err"] - RETRIES * new["retry_exceeded_err"]
    events = (max(again, 0) + new["duplicate_request"] +
              new["out_of_seq_request"])
    if events >= max(LEAST_EVENTS, LEAST_SHARE * new["sent_pkts"]):
        yield Finding(
            f"{parent.name} has packet loss: {events} retransmissions or gaps "
            f"in {new['sent_pkts']} packets sent. Each can stall a QP for its "
            "whole timeout. Look for drops with: ip -s link; tc -s qdisc show "
            f"dev {shlex.quote(parent.netdev())}",
            "pvrdmactl doctor --reset-counters # once the network is mended")
