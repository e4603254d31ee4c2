# SPDX-License-Identifier: GPL-2.0
"""stat's summary, its labels, and the share of copied requests."""

from pvrdma_mdev.base.table import print_table
from pvrdma_mdev.commands.stat import labels, share_rows, summary_rows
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


def test_the_summary_fits_a_screen_and_puts_the_busiest_first(capsys):
    sample = {f"{number:032x}"[::-1]: dict.fromkeys(MEANINGS, 999499 * number)
              for number in range(100)}
    names = {uuid: f"{uuid[:2]}\n" + "x" * 99 for uuid in sample}
    print_table(summary_rows(sample, names, True), 2)
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) < 23 and max(map(len, lines)) <= 80
    assert lines[1].split()[:3] == [r"'36\nxxxxxxxxxxx", "36000000", "99M"]


def test_a_name_stays_text_in_a_metric():
    assert labels("u", None) == 'uuid="u"'
    assert labels("u", 'a"} 1\n\\\udcff') == r'uuid="u",vm="a\"} 1\n\\?"'
