# SPDX-License-Identifier: GPL-2.0
"""An mdev, through sysfs and debugfs as an administrator sees it.

PVRDMA_DIRECT and PVRDMA_WORKERS give those two settings to every mdev whose
test does not choose them.
"""

import contextlib
import os
import uuid
from pathlib import Path

from pvrdma_mdev.host.mdev import Parent
from pvrdma_mdev.host.counters import GAUGES

from .host import DEVICE
from .ktap import equal, wait_for

DEFAULTS = {name: value for name in ("direct", "workers")
            if (value := os.environ.get(f"PVRDMA_{name.upper()}"))}


class Mdev:
    @classmethod
    def existing(cls, name):
        mdev = cls.__new__(cls)
        mdev.locate(name)
        return mdev

    def locate(self, name):
        self.uuid = name
        self.path = Path("/sys/bus/mdev/devices") / self.uuid
        self.debug = Path("/sys/kernel/debug/pvrdma_mdev") / self.uuid
        self.id = int((self.debug / "id").read_text())

    def __init__(self, parent=DEVICE, **settings):
        Parent(parent).create_file.write_text(name := str(uuid.uuid4()))
        self.locate(name)
        self.configure(**settings)

    def configure(self, **settings):
        for name, value in (DEFAULTS | settings).items():
            self.set(name, value)

    def vfio_node(self):
        return Path("/dev/vfio") / (self.path / "iommu_group").resolve().name

    def __enter__(self):
        return self

    def __exit__(self, kind, *exception):
        if self.path.exists():
            try:
                if not kind:
                    self.check_released()
            finally:
                self.set("remove", 1)

    def set(self, name, value):
        (self.path / name).write_text(f"{value}\n")

    def get(self, name):
        return (self.path / name).read_text().strip()

    def stats(self):
        words = (self.debug / "stats").read_text().split()
        return dict(zip(words[::2], map(int, words[1::2])))

    def since(self, before):
        return {name: value - before[name]
                for name, value in self.stats().items()}

    def gauges(self):
        stats = self.stats()
        return {name: stats[name] for name in GAUGES}

    def listing(self, name):
        heading, *lines = (self.debug / name).read_text().splitlines()
        return [dict(zip(heading.split(), line.split(), strict=True))
                for line in lines]

    def check_gauges(self, expected):
        """Caches give their entries back late, so this waits."""
        try:
            wait_for(lambda: expected.items() <= self.gauges().items(),
                     "the gauges", 10)
        except AssertionError:
            pass
        gauges = self.gauges()
        equal({name: gauges[name] for name in expected}, expected, "gauges")

    def check_released(self):
        self.check_gauges(dict.fromkeys(GAUGES, 0))

    def threads(self):
        """Each thread's folder in /proc, by its role: cmd, io, io1, ..."""
        roles = ["cmd", "io", *(
            f"io{lane}" for lane in range(1, int(self.get("workers"))))]
        # The kernel cuts the name of a thread that is in a process.
        names = {f"pvrdma-{role}/{self.id}"[:length]: role
                 for role in roles for length in (15, None)}
        tasks = []

        def settled():
            tasks.clear()
            for task in Path("/proc").glob("[0-9]*/task/*"):
                with contextlib.suppress(OSError):
                    if role := names.get((task / "comm").read_text().strip()):
                        tasks.append((role, task))
            return sorted(role for role, _ in tasks) == sorted(roles)
        # A thread that a close has joined stays in /proc until it has exited.
        wait_for(settled, f"exactly the threads {', '.join(roles)}")
        return dict(tasks)

    def thread_seconds(self):
        return {role: int((task / "schedstat").read_text().split()[0]) / 1e9
                for role, task in self.threads().items()}

    def cpu_seconds(self):
        return sum(self.thread_seconds().values())
