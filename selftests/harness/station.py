# SPDX-License-Identifier: GPL-2.0
"""A machine at the far end of a tap, played frame by frame.

User-Mode Linux has no network namespaces, so this stands for a neighbour on
the link and for a guest's NIC.
"""

import contextlib
import os
import select
import struct
import threading
import zlib
from ipaddress import ip_address
from typing import Callable, NamedTuple

from pvrdma_mdev.net.announce import icmpv6
from pvrdma_mdev.base.links import Address

from .ktap import wait_for

ARP, IPV4, IPV6, TAGGED = 0x806, 0x800, 0x86dd, 0x8100
UDP, ICMPV6, ROCE_PORT = 17, 58, 4791
SOLICITATION, ADVERTISEMENT = 135, 136
UD_SEND = 0x64
EVERYONE = b"\xff" * 6


class Message(NamedTuple):
    """Its kind is ask or tell, about .to's MAC address, or else udp."""

    kind: str
    mac: bytes
    source: Address
    to: Address
    port: int = 0
    data: bytes = b""


def raw_mac(text: str) -> bytes:
    return bytes.fromhex(text.strip().replace(":", ""))


def _checksum(data: bytes) -> bytes:
    number = int.from_bytes(data + bytes(len(data) % 2), "big")
    return (-number % 0xffff or 0xffff).to_bytes(2, "big")


def _parse(mac: bytes, protocol: int, packet: bytes) -> Message | None:
    if protocol == ARP:
        sender, target = ip_address(packet[14:18]), ip_address(packet[24:28])
        if packet[7] == 1 and sender != target:
            return Message("ask", mac, sender, target)
        return Message("tell", packet[8:14], sender, sender)
    if protocol == IPV4:
        inner, ends, body = packet[9], packet[12:20], packet[20:]
    elif protocol == IPV6:
        inner, ends, body = packet[6], packet[8:40], packet[40:]
    else:
        return None
    half = len(ends) // 2
    source, to = ip_address(ends[:half]), ip_address(ends[half:])
    if inner == UDP:
        return Message("udp", mac, source, to,
                       int.from_bytes(body[2:4], "big"), body[8:])
    if inner == ICMPV6 and body[0] in (SOLICITATION, ADVERTISEMENT):
        return Message("ask" if body[0] == SOLICITATION else "tell", mac,
                       source, ip_address(body[8:24]))
    return None


def _headers(source: Address, to: Address, port: int, size: int,
             masked: bool = False) -> bytes:
    """Masked, the fields that may change on the way are all ones."""
    ends, ones = source.packed + to.packed, 0xffff * masked
    udp = struct.pack("!4H", 50000, port, 8 + size, ones)
    hops = 255 if masked else 64
    if source.version == 6:
        return struct.pack("!IHBB", 6 << 28 | 0xfffffff * masked, 8 + size,
                           UDP, hops) + ends + udp
    start = struct.pack("!BBHHHBB", 0x45, ones & 255, 28 + size, 0, 0x4000,
                        hops, UDP)
    return (start + (b"\xff\xff" if masked else _checksum(start + ends)) +
            ends + udp)


class Station:
    """It answers for its own addresses, and keeps what it has heard."""

    def __init__(self, fd: int, mac: str, *addresses: str,
                 vlan: int | None = None) -> None:
        self.fd, self.mac = fd, raw_mac(mac)
        self.addresses = [ip_address(text) for text in addresses]
        self.tag = struct.pack("!HH", TAGGED, vlan) if vlan else b""
        self.heard: list[Message] = []
        self.ending = False
        self.thread = threading.Thread(target=self._listen, daemon=True)

    def __enter__(self) -> "Station":
        with contextlib.suppress(BlockingIOError):
            while os.read(self.fd, 65536):
                pass
        self.thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.ending = True
        self.thread.join(10)

    def _listen(self) -> None:
        while not self.ending:
            if not select.select([self.fd], [], [], 0.05)[0]:
                continue
            frame = os.read(self.fd, 65536)
            rest = frame[12 + len(self.tag):]
            message = frame[12:].startswith(self.tag) and _parse(
                frame[6:12], int.from_bytes(rest[:2], "big"), rest[2:])
            if not message:
                continue
            if message.kind == "ask" and message.to in self.addresses:
                self._discover(message.mac, message.to, message.source, True)
            if frame[0] & 1 or frame[:6] == self.mac:
                self.heard.append(message)

    def _send(self, mac: bytes, protocol: int, packet: bytes) -> None:
        os.write(self.fd, mac + self.mac + self.tag +
                 protocol.to_bytes(2, "big") + packet)

    def _discover(self, mac: bytes, own: Address, other: Address,
                  answer: bool) -> None:
        if own.version == 4:
            self._send(mac, ARP, struct.pack(
                "!HHBBH6s4s6s4s", 1, IPV4, 6, 4, 1 + answer, self.mac,
                own.packed, mac, other.packed))
            return
        to = other.packed
        if mac == EVERYONE:
            to = ip_address("ff02::1:ff00:0").packed[:13] + to[13:]
            mac = b"\x33\x33" + to[12:]
        self._send(mac, IPV6, icmpv6(own.packed, to, struct.pack(
            "!B3xB3x16sBB6s", SOLICITATION + answer, 0x60 * answer,
            (own if answer else other).packed, 1 + answer, 1, self.mac)))

    def own_for(self, other: Address) -> Address:
        return max((one for one in self.addresses
                    if one.version == other.version),
                   key=lambda one: one.is_link_local == other.is_link_local)

    def expect(self, what: str, wanted: Callable[[Message], bool],
               seconds: float = 5) -> Message:
        message = wait_for(lambda: next(filter(wanted, self.heard), None),
                           what, seconds)
        self.heard.remove(message)
        return message

    def told(self, text: str, seconds: float = 5) -> bytes:
        return self.expect(f"the MAC address of {text}", lambda one: (
            one.kind, str(one.to)) == ("tell", text), seconds).mac

    def ask(self, text: str, mac: bytes = EVERYONE) -> None:
        self.heard.clear()
        other = ip_address(text)
        self._discover(mac, self.own_for(other), other, False)

    def resolve(self, text: str, mac: bytes = EVERYONE) -> bytes:
        """It asks only once, so a lost answer fails the case."""
        self.ask(text, mac)
        return self.told(text)

    def send(self, mac: bytes, text: str, port: int, data: bytes) -> None:
        to = ip_address(text)
        source = self.own_for(to)
        head = _headers(source, to, port, len(data))
        checksum = _checksum(source.packed + to.packed + struct.pack(
            "!HH", UDP, 8 + len(data)) + head[-8:] + data)
        self._send(mac, IPV4 if to.version == 4 else IPV6,
                   head[:-2] + checksum + data)

    def send_roce(self, mac: bytes, text: str, qpn: int, qkey: int,
                  data: bytes) -> None:
        """A UD send, whose length is a multiple of 4."""
        to = ip_address(text)
        body = struct.pack("!BBH4I", UD_SEND, 0, 0xffff, qpn, 0, qkey,
                           99) + data
        icrc = zlib.crc32(b"\xff" * 8 + _headers(
            self.own_for(to), to, ROCE_PORT, len(body) + 4, True) +
            body[:4] + b"\xff" + body[5:])
        self.send(mac, text, ROCE_PORT, body + icrc.to_bytes(4, "little"))

    def receive(self, port: int, data: bytes) -> Message:
        return self.expect(f"{data!r} on port {port}", lambda one: (
            one.kind == "udp" and one.port == port and data in one.data))
