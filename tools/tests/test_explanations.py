# SPDX-License-Identifier: GPL-2.0
"""What latency and doctor make of trace lines, counters and config space."""

from pvrdma_mdev.commands import latency
from pvrdma_mdev.doctor import migration, ordering
from pvrdma_mdev.host import tracing


def test_latency_joins_direct_copies():
    lines = ("post_recv: dev=2 qp=1 cq_id=1 cid=5",
             "post_send: dev=1 qp=1 cq_id=1 cid=7 opcode=SEND",
             "post_send: dev=1 qp=2 cq_id=1 cid=8 opcode=SEND",
             "direct_copy: dev=1 qp=1 cid=7 peer_dev=2 peer_cid=5 length=9",
             "wc_recv: dev=2 cid=5 status=SUCCESS",
             "wc_send: dev=1 cid=7 status=SUCCESS",
             "wc_send: dev=1 cid=8 status=SUCCESS")
    assert latency.join(tracing.parse(
        f" 1.{index ** 2:06}: pvrdma_{line}"
        for index, line in enumerate(lines))) == {
        ("2", "RECV", "direct", 1): [16], ("1", "SEND", "direct", 1): [24],
        ("1", "SEND", "host", 1): [32]}


def test_pins_have_a_threshold():
    assert not list(migration.explain_pins(38 * 256))
    finding, = migration.explain_pins(128 * 256)
    assert "downtime-limit 1300;" in finding.fix


def test_relaxed_ordering_is_found_on_mlx5_alone(tmp_path):
    def check(driver, config):
        function = tmp_path / driver / "0000:3b:00.0"
        function.mkdir(parents=True, exist_ok=True)
        (function / "driver").unlink(missing_ok=True)
        (function / "driver").symlink_to(tmp_path / driver)
        (function / "config").write_bytes(config)
        return ordering.check(function)

    # Power management is at 0x40, and leads to PCI Express at 0x60.
    config = bytearray(256)
    config[0x34], config[0x40:0x42], config[0x60] = 0x40, b"\x01\x60", 0x10
    assert not check("mlx5_core", config)
    config[0x68] = 0x10
    assert check("mlx5_core", config).fix == (
        "setpci -s 0000:3b:00.0 CAP_EXP+8.w=0:10")
    assert not check("bnxt_en", config)
    assert not check("mlx5_core", config[:64])
    assert not check("mlx5_core", b"\xff" * 256)
