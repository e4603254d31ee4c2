# SPDX-License-Identifier: GPL-2.0
"""Tells a link that an address is now at one of this host's interfaces."""

import socket
import struct
from ipaddress import IPv6Address

from ..base.links import Address, mac_of

ETH_P_ARP, ETH_P_IP, ETH_P_IPV6 = 0x806, 0x800, 0x86dd
ALL_NODES = IPv6Address("ff02::1").packed
ADVERTISEMENT, OVERRIDE, TARGET_MAC = 136, 0x20, 2


def icmpv6(source: bytes, destination: bytes, body: bytes) -> bytes:
    """An IPv6 packet. The body has an even length, and 0 for its checksum."""
    summed = source + destination + struct.pack(
        "!II", len(body), socket.IPPROTO_ICMPV6) + body
    checksum = -int.from_bytes(summed, "big") % 0xffff
    return (struct.pack("!IHBB", 6 << 28, len(body), socket.IPPROTO_ICMPV6,
                        255) + source + destination + body[:2] +
            checksum.to_bytes(2, "big") + body[4:])


def announce(link: str, address: Address, owner: str) -> None:
    """Sends a gratuitous ARP request or an unsolicited advertisement."""
    mac, own = bytes.fromhex(mac_of(owner).replace(":", "")), address.packed
    if address.version == 4:
        frame = b"\xff" * 6 + mac + struct.pack(
            "!HHHBBH6s4s6x4s", ETH_P_ARP, 1, ETH_P_IP, 6, 4, 1, mac, own, own)
    else:
        frame = (b"\x33\x33" + ALL_NODES[-4:] + mac +
                 ETH_P_IPV6.to_bytes(2, "big") + icmpv6(
                     own, ALL_NODES, struct.pack(
                         "!B3xB3x16sBB6s", ADVERTISEMENT, OVERRIDE, own,
                         TARGET_MAC, 1, mac)))
    with socket.socket(socket.AF_PACKET, socket.SOCK_RAW) as raw:
        raw.sendto(frame, (link, 0))
