# SPDX-License-Identifier: GPL-2.0
"""The parsers of what users type, on examples and on seeded random text."""

import contextlib
import random
import uuid
from ipaddress import IPv4Address, IPv6Address

import pytest

from pvrdma_mdev.base import links, values
from pvrdma_mdev.base.errors import Error

UUID = "0123abcd-0000-4000-8000-00000000cafe"
SEEDS = range(5)
ROUNDS = 400
GOOD = {values.parse_uuid: UUID, values.parse_address: "[fd00::a%eth0]/64",
        values.parse_limit: "pinned_bytes=1.5GiB", values.parse_slot: "0x1f",
        values.parse_vlan: "4093", values.parse_mac: "52:54:00:ab:cd:ef",
        values.parse_interface: "vnet0.5", values.parse_seconds: "1.5e3",
        values.parse_count: "100", values.parse_workers: "16",
        values.parse_traffic_class: "255"}
BAD = {
    values.parse_uuid: ("", UUID[1:], UUID + "0", "{" + UUID,
                        UUID.replace("a", "g"), "../" * 10 + "ab"),
    values.parse_address: ("10.0.0", "10.0.0.1/33", "010.0.0.1", "::",
                           "224.0.0.1", "[fd00::1", "$(id)", "-a"),
    values.parse_limit: ("qp", "qp=1K", "qps=1", "qp=-1", "qp=\u0663",
                         "qp=1.5", "pinned_bytes=1,5G"),
    values.parse_slot: ("0", "20", ""),
    values.parse_vlan: ("0", "4094", "x"),
    values.parse_mac: ("01:00:00:00:00:01", "52:54:00"),
    values.parse_interface: ("", "a b", "-x", "../x", "x" * 16)}


def test_ordinary_spellings():
    for text in (UUID, UUID.upper(), f" {{{UUID}}}\r\n", f"URN:UUID:{UUID}",
                 UUID.replace("-", "")):
        assert values.parse_uuid(text) == UUID
    assert list(map(str, values.parse_addresses([
        "10.0.0.1/24, ::ffff:10.0.0.1", "[FD00:0::0A]\tfd00::a/64\r\n",
        "fe80::1%eth0"]))) == ["10.0.0.1", "fd00::a", "fe80::1"]
    assert values.parse_limit("pinned-bytes = 2 GiB") == ("max_pinned_bytes",
                                                          2 << 30)
    assert values.parse_limit("queue_bytes=1.5G")[1] == 3 << 29
    assert list(map(values.parse_slot, ("1f", "0x1F", "03"))) == [31, 31, 3]
    assert values.parse_mac("5254.00AB.CDEF") == "52:54:00:ab:cd:ef"


@pytest.mark.parametrize("parse", BAD)
def test_an_error_quotes_the_text(parse):
    for text in BAD[parse]:
        with pytest.raises(Error) as caught:
            parse(text)
        assert repr(text) in str(caught.value)


@pytest.mark.parametrize("seed", SEEDS)
def test_every_spelling_of_an_address_is_that_address(seed):
    rng = random.Random(seed)
    for _ in range(ROUNDS):
        four = IPv4Address(rng.randrange(1 << 24, 127 << 24))
        six = IPv6Address(0xfd << 120 | rng.getrandbits(120)
                          & rng.getrandbits(120) >> rng.randrange(120))
        for text in (f" {four}\r\n", f"{four}/{rng.randrange(33)}",
                     f"::ffff:{four}", f"[::FFFF:{four}]"):
            assert values.parse_address(text) == four
        for text in (str(six).upper(), six.exploded, f"[{six}]", f"{six}%br0",
                     f"[{six}%br0]/{rng.randrange(129)}"):
            assert values.parse_address(text) == six


@pytest.mark.parametrize("seed", SEEDS)
def test_every_spelling_of_a_size_is_that_size(seed):
    rng = random.Random(seed)
    for _ in range(ROUNDS):
        quarters, power = rng.randrange(1 << 20), rng.randrange(1, 5)
        unit = " KMGT"[power] + rng.choice(("", "B", "iB"))
        text = (f"{rng.choice(('', 'max_', 'MAX-'))}queue-bytes="
                f"{quarters / 4}{rng.choice(('', ' '))}"
                f"{rng.choice((unit, unit.lower()))}")
        assert values.parse_limit(text) == ("max_queue_bytes",
                                            quarters << 10 * power - 2), text


@pytest.mark.parametrize("seed", SEEDS)
def test_identifiers_survive_a_round_trip(seed):
    rng = random.Random(seed)
    for _ in range(ROUNDS):
        name = uuid.UUID(int=rng.getrandbits(128))
        assert values.parse_uuid(name.hex.upper()) == str(name)
        mac = links.local_mac(str(name))
        assert values.parse_mac(mac.upper().replace(":", "-")) == mac
        assert links.mac_behind(links.link_local(mac)) == mac


@pytest.mark.parametrize("parse", GOOD)
def test_damaged_text_gives_a_value_or_an_error(parse):
    """Any other exception would reach the user as a traceback."""
    rng, accepted = random.Random(parse.__name__), 0
    for _ in range(5 * ROUNDS):
        text = list(GOOD[parse])
        for _ in range(rng.randrange(1, 4)):
            at = rng.randrange(len(text) + 1)
            text[at:at + rng.randrange(2)] = rng.choice(
                ["", *"019afg.:/%[]{}=-_ \t\n\0\u0663\u00b2\u212a\udcff"])
        with contextlib.suppress(Error):
            parse("".join(text))
            accepted += 1
    assert 0 < accepted < 5 * ROUNDS


@pytest.mark.parametrize("texts, rate", (
    (("8Mbit", "8 mbit/s", "8Mb/s", "8Mbps", "1MB/s", "1MBps", "1000kB",
      "1000000 bytes/s"), 1000000),
    (("1.5GiB/s", "12Gibit"), 3 << 29), (("none", "0", " Unlimited"), 0)))
def test_a_bandwidth_in_each_spelling(texts, rate):
    assert {values.parse_bandwidth(text) for text in texts} == {str(rate)}
