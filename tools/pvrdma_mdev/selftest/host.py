# SPDX-License-Identifier: GPL-2.0
"""What selftest's report says of the host: no name and no address."""

from __future__ import annotations

import os
import re
from pathlib import Path

from .. import VERSION
from ..base.links import NET
from ..host.kmsg import WARNING, Log
from ..host.mdev import MODULE, Parent

# The RDMA drivers that sit on a PCI driver of another name.
RDMA_DRIVERS = {"mlx5_core": "mlx5_ib", "mlx4_core": "mlx4_ib",
                "bnxt_en": "bnxt_re", "ice": "irdma", "i40e": "irdma",
                "idpf": "irdma", "hns3": "hns_roce_hw_v2", "qede": "qedr",
                "ionic": "ionic_rdma"}
EARLIER_LINES, MOST_LINES = 10, 200


def _read(path: Path | str) -> str:
    try:
        return Path(path).read_text().strip()
    except OSError:
        return ""


def _folder(parent: Parent) -> Path:
    return parent.port.parent.parent


def driver_of(parent: Parent) -> str:
    link = _folder(parent) / "device/driver"
    if (_folder(parent) / "parent").exists():
        return "rdma_rxe"
    name = link.resolve().name if link.exists() else "unknown"
    return RDMA_DRIVERS.get(name, name)


def _version(module: Path) -> str:
    return " ".join(filter(None, (
        _read(module / name) for name in ("version", "srcversion"))))


def _iommu(device: Path) -> str:
    words = [word for word in _read("/proc/cmdline").split()
             if re.match(r"(\w+_)?iommu[=.]|swiotlb=", word)]
    return " ".join([_read(device / "iommu_group/type") or "none", *words])


def describe(parent: Parent) -> dict[str, str]:
    folder, driver, system = _folder(parent), driver_of(parent), os.uname()
    facts = {
        "pvrdmactl": VERSION,
        "module": _version(MODULE),
        "parameters": " ".join(f"{path.name}={_read(path)}" for path in
                               sorted(MODULE.glob("parameters/*"))),
        "kernel": f"{system.release} {system.machine}, taint "
                  f"{_read('/proc/sys/kernel/tainted')}",
        "device": parent.name,
        "driver": f"{driver} {_version(MODULE.parent / driver)}",
        "firmware": _read(folder / "fw_ver"),
        "hardware": " ".join(filter(None, (_read(folder / name) for name in (
            "device/vendor", "device/device", "hca_type", "board_id")))),
        "iommu": _iommu(folder / "device"),
        "interface": f"{'bridge' if parent.bridge() else 'plain'}, MTU "
                     f"{_read(NET / parent.netdev() / 'mtu')}, "
                     f"{_read(parent.port / 'rate')}"}
    return {name: text.strip() or "none" for name, text in facts.items()}


class KernelLog:
    """The lines of the module and the driver, and any warning in full."""

    def __init__(self, parent: Parent) -> None:
        words = ["pvrdma", parent.name, driver_of(parent)]
        if (device := _folder(parent) / "device").exists():
            words.append(device.resolve().name)
        self.ours = re.compile("|".join(map(re.escape, words)))
        self.earlier: list[str] = []
        self.lines: list[str] = []
        self.warning: str | None = None
        self.log: Log | None = None
        try:
            self.log = Log()
        except OSError:
            return
        os.lseek(self.log.fd, 0, os.SEEK_SET)
        self.earlier = [line for line in self._new()
                        if "pvrdma_mdev" in line][-EARLIER_LINES:]

    def _new(self) -> list[str]:
        return [f"[{int(time) / 1e6:.6f}] {text}" for time, text in re.findall(
            r"^\d+,\d+,(\d+),[^;]*;(.*)", self.log.read() if self.log else "",
            re.M)]

    def collect(self) -> list[str]:
        for line in self._new():
            if not self.warning and WARNING.search(line):
                self.warning = line
            if self.warning or self.ours.search(line):
                self.lines.append(line)
        return self.lines[:MOST_LINES]
