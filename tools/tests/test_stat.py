# SPDX-License-Identifier: GPL-2.0
"""The share of copied requests that ends stat's table."""

from pvrdma_mdev.commands.stat import share_rows
from pvrdma_mdev.host.counters import MEANINGS


def rows(*devices):
    return list(share_rows({number: dict.fromkeys(MEANINGS, 0) | counts
                            for number, counts in enumerate(devices)}))


def test_an_idle_device_has_no_share():
    assert rows({}) == []


def test_one_fallback_is_never_rounded_away():
    assert rows(dict(tx=10000, direct_tx=9999, fallback_key=1), {}) == [
        ["copied_%", 99, 0], ["not_copied_%:key", 1, 0]]


def test_requests_with_no_reason_went_to_other_peers():
    assert rows(dict(tx=100, direct_tx=50, direct_denied=20)) == [
        ["copied_%", 50], ["not_copied_%:peer_is_no_local_guest", 30],
        ["not_copied_%:setting", 20]]
