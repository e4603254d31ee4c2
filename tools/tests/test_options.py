# SPDX-License-Identifier: GPL-2.0
"""The file in which create stores its choices for a device."""

import json
import random
from pathlib import Path

import pytest

from pvrdma_mdev.base.errors import Error
from pvrdma_mdev.host import options
from pvrdma_mdev.host.mdev import Mdev
from pvrdma_mdev.host.options import Options

MDEV = Mdev("0123abcd-0000-4000-8000-00000000cafe")
FILE = f"etc/pvrdmactl/{MDEV.uuid}.json"
SAMPLE = Path(__file__).parents[2] / "selftests/releases/options-1.json"


def test_version_1_loads(host):
    host.write(FILE, SAMPLE.read_text())
    assert options.load(MDEV) == Options(True, "vnet7", 100, 0x12)


def test_an_editors_bom_and_line_ends_change_nothing(host):
    text = json.dumps(json.loads(SAMPLE.read_text()), indent=2)
    host.write(FILE).write_bytes(text.replace("\n", "\r\n").encode(
        "utf-8-sig"))
    assert options.load(MDEV) == Options(True, "vnet7", 100, 0x12)


@pytest.mark.parametrize("seed", range(5))
def test_what_is_stored_is_loaded(host, seed):
    rng = random.Random(seed)
    for _ in range(50):
        chosen = Options(rng.random() < 0.5, rng.choice((None, "tap.5")),
                         rng.choice((None, rng.randrange(1, 4094))),
                         rng.randrange(1, 32))
        _, step = options.plan(MDEV, chosen, True)
        host.write(FILE, step.do.text)
        assert options.load(MDEV) == chosen


@pytest.mark.parametrize("seed", range(5))
def test_a_damaged_file_is_named_or_gives_usable_values(host, seed):
    rng, refused = random.Random(seed), 0
    odd = (None, 0, -1, 7, 1.5, 99999, "", "5", "a b,c", [], {}, [1])
    for _ in range(300):
        stored = json.loads(SAMPLE.read_text())
        stored[rng.choice([*stored, "more"])] = rng.choice(odd)
        data = bytearray(json.dumps(rng.choice(
            (stored, stored, stored, rng.choice(odd)))).encode())
        if rng.random() < 0.3:
            data[rng.randrange(len(data))] = rng.randrange(256)
        (path := host.write(FILE)).write_bytes(data)
        try:
            got = options.load(MDEV)
        except Error as error:
            assert str(path) in str(error)
            refused += 1
            continue
        assert got.slot in range(1, 32) and isinstance(got.network, bool), data
        assert got.vlan is None or type(got.vlan) is int, data
        assert got.tap is None or got.tap and " " not in got.tap, data
    assert 0 < refused < 300
