# SPDX-License-Identifier: GPL-2.0
"""Turns what a user types into checked values."""

import functools
import math
import re
import uuid
from decimal import Decimal
from ipaddress import IPv6Address, ip_address, ip_network

from .errors import Error
from .links import Address

LIMITS = ("max_pd", "max_cq", "max_qp", "max_srq", "max_mr", "max_ah",
          "max_fast_reg_pages", "max_pinned_bytes", "max_queue_bytes")
# The limits that can change while a VM has the device open.
LIVE_LIMITS = ("max_pinned_bytes", "max_queue_bytes")
# These wait in next/ until the VM has closed the device.
FIXED_WHILE_OPEN = ("doorbell", "workers",
                    *(name for name in LIMITS if name not in LIVE_LIMITS))
DOORBELL_MODES = ("auto", "trap", "kvm", "poll")
DIRECT_MODES = ("off", "self", "all")
# The settings that have an option of the same name.
SETTINGS = ("doorbell", "direct", "workers", "traffic_class", "service_level",
            "bandwidth")
LEAST_BANDWIDTH = 1000
MOST_PREFIXES = 16
# As the name of a group, it stands for no group.
NO_GROUP = "none"


def parse_uuid(text: str) -> str:
    """Either case, with or without hyphens, braces or urn:uuid:."""
    found = re.fullmatch(r"(?:urn:uuid:)?(?:([0-9a-f-]+)|\{([0-9a-f-]+)\})",
                         text.strip().lower())
    digits = (found[1] or found[2]).replace("-", "") if found else ""
    if len(digits) != 32:
        raise Error(f"{text!r} is not a UUID")
    return str(uuid.UUID(digits))


@functools.cache
def parse_address(text: str) -> Address:
    """Brackets, a zone and a prefix length are allowed, and dropped."""
    found = re.fullmatch(r"(?:\[([^]%]+)(?:%[\w.-]+)?\]|([^/%]+)(?:%[\w.-]+)?)"
                         r"(?:/([0-9]{1,3}))?", text.strip())
    try:
        if not found:
            raise ValueError
        address = ip_address(found[1] or found[2])
        if int(found[3] or 0) > address.max_prefixlen:
            raise ValueError
    except ValueError:
        raise Error(f"{text!r} is not an IPv4 or IPv6 address") from None
    if isinstance(address, IPv6Address) and address.ipv4_mapped:
        address = address.ipv4_mapped
    if (address.is_multicast or address.is_loopback or address.is_unspecified
            or str(address) == "255.255.255.255"):
        raise Error(f"{text!r} is not a unicast address")
    return address


def parse_addresses(texts: list[str]) -> list[Address]:
    """Each text may be a list, separated by commas or white space."""
    words = " ".join(texts).replace(",", " ").split()
    return list(dict.fromkeys(map(parse_address, words)))


def check_addresses(text: str) -> str:
    """For argparse, which must keep the texts for parse_addresses()."""
    parse_addresses([text])
    return text


def parse_prefixes(texts: list[str]) -> list[str]:
    """As parse_addresses(). The bits after a prefix's length are dropped."""
    prefixes = []
    for word in " ".join(texts).replace(",", " ").split():
        try:
            prefix = ip_network(re.sub(r"^\[(.*)\]", r"\1", word), False)
        except ValueError:
            raise Error(f"{word!r} is not a prefix such as 192.0.2.0/24 or "
                        "fd00::/64") from None
        first = prefix.network_address
        if "%" in word:
            raise Error(f"{word!r} is a prefix, so it takes no zone")
        if isinstance(first, IPv6Address) and first.ipv4_mapped:
            prefix = ip_network((first.ipv4_mapped, prefix.prefixlen - 96))
        prefixes.append(str(prefix))
    if not 0 < len(set(prefixes)) <= MOST_PREFIXES:
        raise Error(f"a group has from 1 to {MOST_PREFIXES} prefixes")
    return list(dict.fromkeys(prefixes))


def parse_group(text: str) -> str:
    """Names differ by more than their case."""
    if not re.fullmatch(r"\w[\w.-]{0,62}", text.strip(), re.ASCII):
        raise Error(f"{text!r} is not a group's name, which has up to 63 "
                    "letters, digits, dots, hyphens and underscores")
    return text.strip().lower()


def parse_limit(text: str) -> tuple[str, int]:
    name, _, value = text.partition("=")
    name = name.strip().lower().replace("-", "_")
    name = name if name.startswith("max_") else f"max_{name}"
    if name not in LIMITS:
        raise Error(f"{text!r} names no limit; they are {', '.join(LIMITS)}")
    found = re.fullmatch(r"([0-9]{1,20}(?:\.[0-9]{1,9}(?= ?[kmgt]))?) ?"
                         r"((?:([kmgt])i?)?b?)", value.strip().lower())
    if not found or (found[2] and not name.endswith("_bytes")):
        kind = ("size, such as 4096, 512M or 1.5G" if name.endswith("_bytes")
                else "whole number")
        raise Error(f"{text!r} does not give {name} a {kind}")
    unit = 1 << 10 * " kmgt".index(found[3] or " ")
    return name, int(Decimal(found[1]) * unit)


def parse_bandwidth(text: str) -> str:
    """Bytes per second. B means bytes, and bit, bps or b/s mean bits."""
    if text.strip().lower() in ("0", "none", "unlimited"):
        return "0"
    found = re.fullmatch(r"([0-9]{1,15}(?:\.[0-9]{1,9})?) ?([kKmMgGtT]i?)?"
                         r"(?:(B|(?i:bytes?))(?:/s|ps)?|"
                         r"(?i:bits?)(?:/s)?|b(?:/s|ps))", text.strip())
    if not found:
        raise Error(f"{text!r} does not say whether it is bits or bytes per "
                    "second; write it as 10Gbit, 100MB/s, 1.5GiB/s or none")
    prefix = (found[2] or " ").lower()
    unit = (1024 if prefix[1:] else 1000) ** " kmgt".index(prefix[0])
    rate = int(Decimal(found[1]) * unit / (1 if found[3] else 8))
    if not LEAST_BANDWIDTH <= rate < 1 << 63:
        raise Error(f"{text!r} is not a bandwidth from 1kB/s to 8000000TiB/s")
    return str(rate)


def parse_slot(text: str) -> int:
    """Hexadecimal, as QEMU and lspci write it."""
    found = re.fullmatch("(?:0x)?0*([01]?[0-9a-f])", text.strip().lower())
    if not found or not int(found[1], 16):
        raise Error(f"{text!r} is not a PCI slot, from 1 to 1f in hexadecimal")
    return int(found[1], 16)


def parse_vlan(text: str) -> int:
    if not re.fullmatch("[0-9]{1,4}", text.strip()) or not (
            0 < int(text) < 4094):
        raise Error(f"{text!r} is not a VLAN from 1 to 4093")
    return int(text)


def _parse_number(text: str, allowed: range, what: str) -> str:
    if not re.fullmatch("[0-9]{1,9}", text.strip()) or (
            int(text) not in allowed):
        raise Error(f"{text!r} is not {what} from {allowed[0]} to "
                    f"{allowed[-1]}")
    return str(int(text))


def _parse_priority(text: str, count: int, what: str) -> str:
    if text.strip().lower() == "guest":
        return "guest"
    return _parse_number(text, range(count), f"'guest' or {what}")


def parse_workers(text: str) -> str:
    return _parse_number(text, range(1, 17), "a number of workers")


def parse_traffic_class(text: str) -> str:
    return _parse_priority(text, 256, "a traffic class")


def parse_service_level(text: str) -> str:
    return _parse_priority(text, 8, "a service level")


def parse_mac(text: str) -> str:
    digits = re.sub("[:.-]", "", text.strip().lower())
    if (not re.fullmatch("[0-9a-f][02468ace][0-9a-f]{10}", digits)
            or not int(digits, 16)):
        raise Error(f"{text!r} is not a unicast MAC address")
    return bytes.fromhex(digits).hex(":")


def parse_interface(text: str) -> str:
    if not re.fullmatch(r"\w[\w.-]{0,14}", text, re.ASCII):
        raise Error(f"{text!r} is not an interface name")
    return text


def parse_seconds(text: str) -> float:
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not 0 < seconds < 1e9:
        raise Error(f"{text!r} is not a positive number of seconds")
    return seconds


def parse_count(text: str) -> int:
    if not re.fullmatch("0*[1-9][0-9]{0,8}", text):
        raise Error(f"{text!r} is not a positive whole number")
    return int(text)
