# SPDX-License-Identifier: GPL-2.0
"""Every device, started or only defined, and the names that users give one."""

from __future__ import annotations

import contextlib
import errno
import re
from dataclasses import dataclass
from typing import Any, Iterable, Iterator

from ..base.errors import Error
from ..base.links import Address, link_local
from ..base.steps import until_changed
from ..base.values import parse_address, parse_addresses, parse_mac, parse_uuid
from . import mdevctl, vmconfig
from .mdev import MIGRATABLE_TYPE, TYPE, Mdev, Parent, mdevs
from .vmm import Vmm, vmms


@dataclass(frozen=True)
class Device:
    mdev: Mdev
    parent: Parent
    started: bool
    kind: str = TYPE
    # It is read once, so that a command acts on one state of the guest.
    running: bool = False

    @classmethod
    def of(cls, mdev: Mdev) -> "Device":
        kind = mdev.kind()
        return cls(mdev, mdev.parent(), True, kind,
                   kind == MIGRATABLE_TYPE and mdev.get("running") == "1")

    @property
    def migratable(self) -> bool:
        return self.kind == MIGRATABLE_TYPE

    def is_present(self) -> bool:
        """Whether the guest's addresses belong on this host now."""
        return self.running or not self.migratable

    def may_arrive(self, maybe_saved: bool) -> bool:
        """Whether its guest runs by now, or is about to.

        The state stop follows a load, but also a save.
        """
        state = self.mdev.get("migration_state")
        # The module sets running before it leaves the state stop.
        return (state == "resuming" or (state == "stop" and not maybe_saved)
                or self.mdev.get("running") == "1")

    def mark_withdrawn(self, withdrawn: bool) -> None:
        """The module then connects no QP until the mark is removed."""
        # An upgrade leaves the old module loaded, which has no such file.
        if (path := self.mdev.path / "withdrawn").exists():
            path.write_text(str(int(withdrawn)))

    def may_share_with(self, other: "Device") -> bool:
        """The two ends of a migration have the same addresses."""
        return self.migratable and other.migratable

    @property
    def uuid(self) -> str:
        return self.mdev.uuid

    def is_open(self) -> bool:
        return self.started and self.mdev.is_open()

    def has_qps(self) -> bool:
        """Whether the guest may have a QP besides QP1."""
        try:
            return self.is_open() and self.mdev.stats()["qp_used"] > 1
        except OSError:
            return True

    def is_defined(self) -> bool:
        return self.mdev in mdevctl.definitions()

    def stored(self) -> dict[str, str]:
        definition = mdevctl.definitions().get(self.mdev)
        return definition.settings() if definition else {}

    def get(self, name: str) -> str:
        """A setting, which is empty if a stopped device has the default."""
        if not self.started:
            return self.stored().get(name, "")
        return self.mdev.get(name)

    def addresses(self) -> list[Address]:
        return parse_addresses([self.get("addresses")])

    def mac(self) -> str | None:
        return parse_mac(self.get("mac")) if self.get("mac") else None

    def grants(self) -> list[Address]:
        return grants(self.addresses(), self.mac())


def grants(addresses: list[Address], mac: str | None) -> list[Address]:
    """All that a guest may send from."""
    return list(dict.fromkeys(addresses + [link_local(mac)] if mac
                              else addresses))


@contextlib.contextmanager
def unless_removed(mdev: Mdev) -> Iterator[None]:
    """Ends the block quietly if another command removes the mdev meanwhile."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.ENODEV) or (
                mdev.path / "addresses").exists():
            raise


@until_changed
def started() -> list[Device]:
    found = []
    for mdev in mdevs():
        with unless_removed(mdev):
            found.append(Device.of(mdev))
    return found


@until_changed
def known() -> list[Device]:
    return sorted(started() + [
        Device(mdev, definition.parent, False, definition.kind)
        for mdev, definition in mdevctl.definitions().items()
        if not mdev.exists()], key=lambda device: device.uuid)


@until_changed
def owners() -> dict[Address, list[Device]]:
    """The devices to which each address is granted."""
    found: dict[Address, list[Device]] = {}
    for device in known():
        with unless_removed(device.mdev):
            for address in device.addresses():
                found.setdefault(address, []).append(device)
    return found


def vm_names(mdevs: Iterable[Mdev]) -> dict[Mdev, str]:
    """By the process that runs the VM, or else by libvirt's definition."""
    names = vmconfig.defined_domains()
    for mdev, vmm in vmms(mdevs).items():
        names.pop(mdev, None)
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            if name := vmm.vm_name():
                names[mdev] = name
    return names


def _matches(text: str, devices: list[Device]) -> list[Device]:
    """The devices of one VM, or the one device that the text names."""
    try:
        uuid = parse_uuid(text)
        found = [device for device in devices if device.uuid == uuid]
    except Error:
        digits = text.strip().lower().replace("-", "")
        found = [device for device in devices
                 if re.fullmatch("[0-9a-f]+", digits)
                 and device.uuid.replace("-", "").startswith(digits)]
    else:
        if found:
            return found
    with contextlib.suppress(Error):
        address = parse_address(text)
        found = [device for device in devices if address in device.grants()]
        if len(found) == 1:
            return found
    names = vm_names(device.mdev for device in devices)
    of_vm = [device for device in devices if names.get(device.mdev) == text]
    if of_vm and set(found) <= set(of_vm):
        return of_vm
    if len(found) == 1 and not of_vm:
        return found
    raise _not_one(text, list(dict.fromkeys(found + of_vm)))


def _not_one(text: str, found: list[Device]) -> Error:
    if not found:
        return Error(f"no device matches {text!r}; see: pvrdmactl list")
    return Error(f"more than one device matches {text!r}: " +
                 ", ".join(device.uuid for device in found))


def find(text: str) -> Device:
    found = _matches(text, known())
    if len(found) > 1:
        raise _not_one(text, found)
    return found[0]


def select(texts: list[str]) -> list[Device]:
    """Those named, or all."""
    devices = known()
    return list(dict.fromkeys(device for text in texts for device in
                              _matches(text, devices))) or devices


def select_started(texts: list[str]) -> list[Mdev]:
    """Those named, which must have been started, or all that have."""
    # udev gives whole UUIDs, and a migrating guest waits for the result.
    if texts and set(texts) <= {mdev.uuid for mdev in mdevs()}:
        return [Mdev(text) for text in dict.fromkeys(texts)]
    chosen = select(texts) if texts else started()
    for device in chosen:
        if not device.started:
            raise Error(f"{device.uuid} is defined but not started; run: "
                        f"mdevctl start --uuid {device.uuid}")
    return [device.mdev for device in chosen]


def _summary(device: Device, vmm: Vmm | None,
             name: str | None) -> dict[str, Any]:
    user = name or (
        vmm.program() if vmm else "unknown" if device.is_open() else None)
    return {"uuid": device.uuid, "parent": device.parent.name,
            "open": device.is_open(),
            "doorbell": device.get("doorbell") or "auto",
            "addresses": [str(address) for address in device.addresses()],
            "state": "started" if device.started else "stopped",
            "pid": vmm.pid if vmm else None, "user": user}


def summaries(chosen: list[Device]) -> list[dict[str, Any]]:
    """The user of a device is its VM's name, or else its program's."""
    processes = vmms(device.mdev for device in chosen)
    names = vm_names(device.mdev for device in chosen)
    records = []
    for device in chosen:
        with unless_removed(device.mdev):
            records.append(_summary(device, processes.get(device.mdev),
                                    names.get(device.mdev)))
    return records
