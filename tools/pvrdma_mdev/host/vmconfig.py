# SPDX-License-Identifier: GPL-2.0
"""What QEMU and libvirt need to be told, and what libvirt tells us."""

from __future__ import annotations

import contextlib
import html
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from ..base.errors import Error
from .mdev import Mdev
from .options import FIRST_SLOT

DOMAINS = Path("/etc/libvirt/qemu")
QEMU_NAMESPACE = "http://libvirt.org/schemas/domain/qemu/1.0"


class Nic(NamedTuple):
    """The NIC that shares a slot with an mdev."""

    tap: str
    # Its average in kB/s and its burst in KiB, if the guest's rate is limited.
    outbound: tuple[int, int] | None


def qemu_arguments(mdev: Mdev, tap: str, mac: str, slot: int,
                   migratable: bool = False) -> str:
    """The ID is as unique as the slot, which it must be within a guest."""
    name = "rdmanet" if slot == FIRST_SLOT else f"rdmanet{slot:x}"
    return (f"-netdev tap,id={name},ifname={tap},script=no,downscript=no "
            f"-device vmxnet3,netdev={name},mac={mac},addr={slot:x}.0,"
            "multifunction=on "
            f"-device vfio-pci,addr={slot:x}.1,sysfsdev={mdev.path}" +
            ",enable-migration=on" * migratable)


def _override(alias: str) -> str:
    return f"""
<!-- The rest belongs in the domain itself, after its devices. -->
<qemu:override xmlns:qemu="{QEMU_NAMESPACE}">
  <qemu:device alias="{alias}">
    <qemu:frontend>
      <qemu:property name="enable-migration" type="string" value="on"/>
    </qemu:frontend>
  </qemu:device>
</qemu:override>"""


def libvirt_xml(mdev: Mdev, bridge: str | None, mac: str, number: int,
                migratable: bool = False) -> str:
    """With no bridge, libvirt makes a tap and attaches it to nothing."""
    slot = f'type="pci" domain="0" bus="0" slot="{number:#x}"'
    alias = f"ua-pvrdma-{mdev.uuid}"
    named = f'\n  <alias name="{alias}"/>' * migratable
    interface = '<interface type="ethernet">' if not bridge else (
        '<interface type="bridge">\n'
        f'  <source bridge="{html.escape(bridge)}"/>')
    return f"""\
{interface}
  <mac address="{mac}"/>
  <model type="vmxnet3"/>
  <address {slot} function="0" multifunction="on"/>
</interface>
<hostdev mode="subsystem" type="mdev" model="vfio-pci">
  <source><address uuid="{mdev.uuid}"/></source>{named}
  <address {slot} function="1"/>
</hostdev>""" + _override(alias) * migratable


def _slot(device: ElementTree.Element) -> list[int] | None:
    address = device.find("address[@type='pci']")
    if address is None:
        return None
    return [int(address.get(key, "0"), 0) for key in ("domain", "bus", "slot")]


def _nic(domain: ElementTree.Element, device: ElementTree.Element
         ) -> Nic | None:
    for nic in domain.iterfind("devices/interface"):
        target = nic.find("target[@dev]")
        if target is not None and _slot(nic) == _slot(device):
            limit = nic.find(".//bandwidth/outbound[@average]")
            return Nic(target.attrib["dev"], None if limit is None else (
                int(limit.attrib["average"]),
                int(limit.get("burst") or limit.attrib["average"])))
    return None


def parse_domain(xml: bytes) -> tuple[str, dict[Mdev, Nic | None]]:
    """A domain's name, and each of its mdevs with any NIC that has a tap."""
    try:
        domain = ElementTree.fromstring(xml)
        return domain.findtext("name", ""), {
            Mdev(source.attrib["uuid"].lower()): _nic(domain, device)
            for device in domain.iterfind("devices/hostdev[@type='mdev']")
            for source in device.iterfind("source/address[@uuid]")}
    except (ElementTree.ParseError, ValueError) as error:
        raise Error(f"the domain's XML is bad: {error}") from None


def defined_domains() -> dict[Mdev, str]:
    """The libvirt domain that each mdev is in, as far as we may read them."""
    names = {}
    for path in sorted(DOMAINS.glob("*.xml")):
        with contextlib.suppress(PermissionError, Error):
            name, nics = parse_domain(path.read_bytes())
            names.update(dict.fromkeys(nics, name))
    return names
