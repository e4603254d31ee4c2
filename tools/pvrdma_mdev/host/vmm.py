# SPDX-License-Identifier: GPL-2.0
"""The process that has a device open, and the VM that it runs."""

from __future__ import annotations

import contextlib
import os
import re
from pathlib import Path
from typing import Iterable, NamedTuple

from ..base.steps import until_changed
from .mdev import Mdev

PROC = Path("/proc")


class Vmm(NamedTuple):
    process: Path

    @property
    def pid(self) -> int:
        return int(self.process.name)

    def program(self) -> str:
        return os.fsdecode((self.process / "comm").read_bytes()).strip()

    def vm_name(self) -> str | None:
        """From QEMU's -name, where a doubled comma stands for one."""
        words = os.fsdecode((self.process / "cmdline").read_bytes()).split(
            "\0")
        for option, value in zip(words, words[1:]):
            if option in ("-name", "--name"):
                fields = re.findall("(?:,,|[^,])+", value)
                for field in fields[:1] + fields:
                    if field.startswith("guest=") or (
                            field == fields[0] and "=" not in field):
                        return str(field.removeprefix("guest=").replace(
                            ",,", ","))
        return None

    def uses_kvm(self) -> bool:
        return "anon_inode:kvm-vm" in _open_files(self.process)

    def uses_iommufd(self) -> bool:
        """A process with both back ends may have the device in either."""
        files = _open_files(self.process)
        return "/dev/iommu" in files and "/dev/vfio/vfio" not in files

    def taps(self) -> list[str]:
        names = []
        for info in (self.process / "fdinfo").iterdir():
            with contextlib.suppress(FileNotFoundError):
                names += re.findall(r"^iff:\s*(\S+)", info.read_text(), re.M)
        return names


def _open_files(process: Path) -> set[str]:
    names = set()
    with contextlib.suppress(OSError):
        for fd in os.listdir(folder := f"{process}/fd"):
            with contextlib.suppress(OSError):
                names.add(os.readlink(f"{folder}/{fd}"))
    return names


def vmms(mdevs: Iterable[Mdev]) -> dict[Mdev, Vmm]:
    """Of the open devices. One is missing if we may not see its process."""
    return _vmms(*mdevs)


@until_changed
def _vmms(*mdevs: Mdev) -> dict[Mdev, Vmm]:
    nodes: dict[str, Mdev] = {}
    for mdev in mdevs:
        # It may be only defined, or be removed meanwhile.
        with contextlib.suppress(OSError):
            if mdev.is_open():
                nodes |= dict.fromkeys(mdev.vfio_nodes(), mdev)
    found: dict[Mdev, Vmm] = {}
    for process in PROC.glob("[0-9]*") if nodes else ():
        for node in _open_files(process) & nodes.keys():
            found.setdefault(nodes[node], Vmm(process))
    return found
