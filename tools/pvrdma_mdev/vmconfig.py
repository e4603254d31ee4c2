# SPDX-License-Identifier: GPL-2.0
"""What QEMU and libvirt need to be told, and what libvirt tells us."""

from xml.etree import ElementTree
from xml.sax.saxutils import quoteattr

from . import Error
from .mdev import Mdev

SLOT = 0x10


def qemu_arguments(mdev: Mdev, tap: str, mac: str) -> str:
    return (f"-netdev tap,id=rdmanet,ifname={tap},script=no,downscript=no "
            f"-device vmxnet3,netdev=rdmanet,mac={mac},addr={SLOT:x}.0,"
            "multifunction=on "
            f"-device vfio-pci,addr={SLOT:x}.1,sysfsdev={mdev.path}")


def libvirt_xml(mdev: Mdev, bridge: str, mac: str) -> str:
    slot = f'type="pci" domain="0" bus="0" slot="{SLOT:#x}"'
    return f"""\
<interface type="bridge">
  <source bridge={quoteattr(bridge)}/>
  <mac address="{mac}"/>
  <model type="vmxnet3"/>
  <address {slot} function="0" multifunction="on"/>
</interface>
<hostdev mode="subsystem" type="mdev" model="vfio-pci">
  <source><address uuid="{mdev.uuid}"/></source>
  <address {slot} function="1"/>
</hostdev>"""


def _slot(device: ElementTree.Element) -> list[int] | None:
    address = device.find("address[@type='pci']")
    if address is None:
        return None
    return [int(address.get(key, "0"), 0) for key in ("domain", "bus", "slot")]


def taps_in_domain(xml: str) -> dict[Mdev, str | None]:
    """Each mdev of a domain, with any tap of the NIC in its slot."""
    try:
        domain = ElementTree.fromstring(xml)
    except ElementTree.ParseError as error:
        raise Error(f"the domain's XML is bad: {error}") from None
    taps = {}
    for device in domain.iterfind("devices/hostdev[@type='mdev']"):
        for source in device.iterfind("source/address[@uuid]"):
            taps[Mdev(source.attrib["uuid"])] = next(
                (target.attrib["dev"]
                 for nic in domain.iterfind("devices/interface")
                 for target in nic.iterfind("target[@dev]")
                 if _slot(nic) == _slot(device)), None)
    return taps
