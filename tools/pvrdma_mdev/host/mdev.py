# SPDX-License-Identifier: GPL-2.0
"""The module's parents and mdevs, as sysfs and debugfs show them."""

from __future__ import annotations

import os
import zlib
from dataclasses import dataclass
from ipaddress import IPv6Address
from pathlib import Path

from ..base.errors import Error
from ..base.links import NET, Address
from ..base.steps import until_changed
from ..base.values import parse_addresses

MODULE = Path("/sys/module/pvrdma_mdev")
PARENTS = Path("/sys/class/pvrdma_mdev")
DRIVER = Path("/sys/bus/mdev/drivers/pvrdma_mdev")
DEVICES = Path("/sys/bus/mdev/devices")
DEBUGFS = Path("/sys/kernel/debug")
INFINIBAND = Path("/sys/class/infiniband")
VFIO = Path("/dev/vfio")
# An upgrade replaces the tool at once, but the module only when it is loaded
# again. These are the oldest modules that the tool can set guests up with, and
# that have every file and counter that it shows.
OLDEST_MODULE, OLDEST_TO_SHOW = (0, 3), (0, 4)
# ib_core has one byte for the index of the GID that a packet is sent from.
USABLE_GIDS = 256
TYPE = "pvrdma_mdev-standard"
MIGRATABLE_TYPE = "pvrdma_mdev-migratable"


def _read(path: str) -> str:
    with open(path, "rb", buffering=0) as file:
        return file.readall().decode()


def need_module(oldest: tuple[int, int] = OLDEST_MODULE) -> None:
    if not MODULE.exists():
        raise Error("the module is not loaded; run: modprobe pvrdma_mdev")
    version = (MODULE / "version").read_text().strip()
    if tuple(map(int, version.split(".")[:2])) < oldest:
        raise Error(f"the loaded module, version {version}, is too old for "
                    "this pvrdmactl; stop the guests, then run: modprobe -r "
                    "pvrdma_mdev; modprobe pvrdma_mdev")


def need_root(why: str) -> None:
    if os.geteuid():
        raise Error(f"no permission to {why}; run as root")


@until_changed
def need_debugfs() -> None:
    need_module(OLDEST_TO_SHOW)
    try:
        os.listdir(DEBUGFS / "pvrdma_mdev")
    except PermissionError:
        raise Error(f"no permission to read {DEBUGFS}; run as root") from None
    except FileNotFoundError:
        raise Error("debugfs is not mounted; run: "
                    f"mount -t debugfs none {DEBUGFS}") from None


@dataclass(frozen=True)
class Parent:
    name: str

    @property
    def create_file(self) -> Path:
        return self.type_folder(TYPE) / "create"

    def type_folder(self, kind: str) -> Path:
        return PARENTS / self.name / "mdev_supported_types" / kind

    @property
    def port(self) -> Path:
        return INFINIBAND / self.name / "ports/1"

    @property
    def hardware(self) -> Path:
        """Its PCI function in sysfs. Soft-RoCE has none."""
        return self.port.parent.parent / "device"

    @until_changed
    def netdev(self) -> str:
        # Soft-RoCE names it even while its GID table is empty.
        for path in (self.port.parent.parent / "parent",
                     self.port / "gid_attrs/ndevs/0"):
            try:
                return path.read_text().strip()
            except OSError:
                continue
        raise Error(f"{self.name} has no network interface")

    def is_soft(self) -> bool:
        return (self.port.parent.parent / "parent").exists()

    def bridge(self) -> str | None:
        """Its interface, if that is a bridge."""
        netdev = self.netdev()
        return netdev if (NET / netdev / "bridge").exists() else None

    @until_changed
    def exists(self) -> bool:
        return self.create_file.exists()

    def range_of(self, limit: str) -> range:
        path = PARENTS / self.name / "ranges" / limit
        least, _, most = map(int, path.read_text().split())
        return range(least, most + 1)

    def is_active(self) -> bool:
        return "ACTIVE" in (self.port / "state").read_text()

    @until_changed
    def gids(self) -> list[Address | None]:
        """The usable entries of the GID table, with None for a free one."""
        paths = (self.port / f"gids/{index}" for index in range(USABLE_GIDS))
        gids = [IPv6Address(path.read_text().strip())
                for path in paths if path.exists()]
        return [gid.ipv4_mapped or gid if int(gid) else None for gid in gids]

    def has_gid(self, address: Address) -> bool:
        return address in self.gids()


def parents() -> list[Parent]:
    return [Parent(path.name) for path in sorted(PARENTS.glob("*"))]


def find_parent(name: str | None) -> Parent:
    """With no name, the only one."""
    need_module()
    known = parents()
    if not known:
        raise Error("this host has no RoCE v2 device; see: pvrdmactl doctor")
    if name is None and len(known) == 1:
        return known[0]
    names = ", ".join(parent.name for parent in known)
    if name is None:
        raise Error(f"choose one of {names} with --parent")
    if Parent(name) not in known:
        raise Error(f"{name!r} is no RoCE v2 device; this host has {names}")
    return Parent(name)


@dataclass(frozen=True)
class Mdev:
    uuid: str

    @property
    def path(self) -> Path:
        return DEVICES / self.uuid

    @property
    def tap(self) -> str:
        """The name of the tap that pvrdmactl makes for it."""
        return f"pvr-{zlib.crc32(self.uuid.encode()):08x}"

    def exists(self) -> bool:
        return (DRIVER / self.uuid).exists()

    def get(self, name: str) -> str:
        return _read(f"{DEVICES}/{self.uuid}/{name}").strip()

    def parent(self) -> Parent:
        return Parent(os.readlink(f"{DEVICES}/{self.uuid}").split("/")[-2])

    def _link(self, name: str) -> str:
        return os.path.basename(os.readlink(f"{DEVICES}/{self.uuid}/{name}"))

    def kind(self) -> str:
        return self._link("mdev_type")

    def addresses(self) -> list[Address]:
        return parse_addresses([self.get("addresses")])

    def is_open(self) -> bool:
        return self.get("doorbell_active") != "none"

    def vfio_node(self) -> Path:
        return VFIO / self._link("iommu_group")

    def vfio_nodes(self) -> set[str]:
        """The group's file, and the device's own, which iommufd uses."""
        return {str(self.vfio_node()), *(
            f"/dev/vfio/devices/{path.name}"
            for path in self.path.glob("vfio-dev/*"))}

    def debug(self, name: str) -> str:
        return _read(f"{DEBUGFS}/pvrdma_mdev/{self.uuid}/{name}")

    def id(self) -> int:
        return int(self.debug("id"))

    def stats(self) -> dict[str, int]:
        words = self.debug("stats").split()
        return dict(zip(words[::2], map(int, words[1::2])))

    def listing(self, name: str) -> list[dict[str, str]]:
        heading, *lines = self.debug(name).splitlines()
        return [dict(zip(heading.split(), line.split())) for line in lines]


def mdevs() -> list[Mdev]:
    need_module()
    return [Mdev(path.name) for path in sorted(DRIVER.glob("*-*-*-*-*"))]
