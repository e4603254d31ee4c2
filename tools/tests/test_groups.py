# SPDX-License-Identifier: GPL-2.0
"""A group's file, and what create and set make of it."""

import json
import random
from ipaddress import ip_network
from pathlib import Path

import pytest

from pvrdma_mdev.base.errors import Error
from pvrdma_mdev.base.values import parse_group, parse_prefixes
from pvrdma_mdev.host import groups
from pvrdma_mdev.host.groups import Group

FILE = "etc/pvrdmactl/groups/sample.json"
SAMPLE = (Path(__file__).parents[2] /
          "selftests/releases/group-1.json").read_text()
KEY = bytes(range(32)).hex()
GROUP = Group("sample", ["192.168.77.0/24", "fd77::/64"], KEY)
CREATE = "create --transient -a 192.168.77.11"


@pytest.mark.parametrize("data", [
    SAMPLE.encode(), SAMPLE.replace("\n", "\r\n").encode("utf-8-sig"),
    SAMPLE.encode("utf-16"), SAMPLE.replace(KEY, KEY.upper()).encode()])
def test_version_1_loads_however_it_was_saved(host, data):
    host.write(FILE).write_bytes(data)
    assert groups.load("sample") == GROUP


def test_a_stored_group_is_private_and_has_a_key_of_its_own(host):
    host.write("etc/other")
    made = [Group(name, ["10.0.0.0/8"]) for name in "ab"]
    for group in made:
        groups.store(group)
    assert list(map(groups.load, groups.names())) == made
    assert made[0].key != made[1].key and made[0].key not in repr(made[0])
    assert [path.stat().st_mode & 0o777 for path in (
        groups.FOLDER, *groups.FOLDER.iterdir())] == [0o700, 0o600, 0o600]


@pytest.mark.parametrize("change, words", [
    (dict(format=2), "later release"), (dict(format="1"), "not the JSON"),
    (dict(name="../x"), "name"), (dict(name="none"), "name"),
    (dict(peers=[]), "peers"), (dict(peers=[KEY]), "peers"),
    (dict(peers="10.0.0.0/8"), "peers"), (dict(key=KEY[1:]), "key"),
    (dict(key=5), "key")])
def test_damage_is_named_but_not_repeated(host, change, words):
    path = host.write(FILE, json.dumps(json.loads(SAMPLE) | change))
    with pytest.raises(Error) as caught:
        groups.load("sample")
    message = str(caught.value)
    assert str(path) in message and KEY[8:20] not in message
    assert words in message.rpartition(":")[2]


@pytest.mark.parametrize("seed", range(5))
def test_a_mutated_file_gives_a_group_or_an_error(seed):
    rng, outcomes = random.Random(seed), set()
    for _ in range(300):
        data = bytearray(SAMPLE.encode())
        data[rng.randrange(len(data))] = rng.choice(b'01a"[{,. \xff\0')
        try:
            group = groups.parse(bytes(data), "it")
        except Error:
            outcomes.add("refused")
        else:
            assert groups.parse(group.text().encode(), "it") == group
            outcomes.add("read")
    assert outcomes == {"refused", "read"}


def test_prefixes_have_many_spellings():
    assert parse_prefixes([
        "10.1.2.3/8, FD77:0::5/64", "[fd77::]/64 10.0.0.0/255.0.0.0",
        "::ffff:10.0.0.0/104 192.0.2.1"]) == [
        "10.0.0.0/8", "fd77::/64", "192.0.2.1/32"]
    assert ip_network(parse_prefixes(["::/0"])[0]).prefixlen == 0
    assert parse_group(" MPI-1 ") == "mpi-1"


@pytest.mark.parametrize("text", [
    "", "10/8", "10.0.0.0/33", "fe80::%eth0/64", "example.org",
    " ".join(f"10.{number}.0.0/16" for number in range(17))])
def test_bad_prefixes(text):
    with pytest.raises(Error):
        parse_prefixes([text])


def test_a_plan_has_the_group_but_not_its_key(host):
    host.write(FILE, SAMPLE)
    plan = "\n".join(host.plan("create -a 192.168.77.11 --group Sample"))
    assert KEY not in plan and "pvrdmactl group load sample" in plan
    assert "--addattr group_peers --value '192.168.77.0/24 fd77::/64'" in plan
    assert not host.warnings


def test_create_says_what_is_wrong_with_a_group(host):
    assert "no group sample" in host.refusal(f"{CREATE} --group sample")
    assert "--migratable" in host.refusal(f"{CREATE} --pin-early on")
    host.write(FILE, SAMPLE.replace("192.168.77.0", "192.168.78.0"))
    host.plan(f"{CREATE} --group sample")
    assert "192.168.77.11 is outside the peers" in host.warnings
