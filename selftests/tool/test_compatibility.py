#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""What each release in releases/ offered is still there."""

import json
import shutil
from pathlib import Path

from driver.device import Device
from driver.objects import Link, Pd
from harness import SELFTESTS, TOP, interface, ktap
from harness.host import DEVICE, host
from harness.ktap import Skip, equal
from harness.tool import CLEAN, UUID, V4, ctl, need_mdevctl, snapshot
from pvrdma_mdev.host.mdev import Mdev


def nothing_is_lost(release):
    if not (TOP / "Makefile").exists():
        raise Skip("needs the source tree")
    old = json.loads((release / "interface.json").read_text())
    assert all(old["names"].values()) and old["limits"]
    equal(interface.losses(old, interface.read()), [], "what is lost")
    ktap.release(keep=1)


def script_runs(release):
    host().run(f"bash {release}/script.sh {DEVICE}")


def definition_starts(release):
    need_mdevctl()
    before, mdev = snapshot(), Mdev(UUID)
    folder = Path("/etc/mdevctl.d") / DEVICE
    folder.mkdir(exist_ok=True)
    shutil.copy(release / "mdevctl.json", folder / UUID)
    host().run(f"mdevctl start --uuid {UUID} && pvrdmactl network {V4}")
    try:
        stored = json.loads((folder / UUID).read_text())["attrs"]
        for name, value in {name: value for one in stored
                            for name, value in one.items()}.items():
            equal(mdev.get(name).split(), value.split(), name)
        with Device(mdev, V4) as device:
            Link(Pd(device.start())).check()
            equal(ctl(f"doctor --reset-counters {V4}"), CLEAN)
    finally:
        ctl(f"remove {V4}")
    equal(snapshot(), before)


for path in sorted(SELFTESTS.glob("releases/[0-9]*")):
    for function in (script_runs, definition_starts, nothing_is_lost):
        ktap.add_case(f"{function.__name__}_{path.name}", function, path)
ktap.main()
