# SPDX-License-Identifier: GPL-2.0
"""A Soft-RoCE device that is as strict as a NIC, through kernel/strict_rxe.

PVRDMA_PROFILE names a profile for every case of a program. Once a strict
device exists, a case fails if the module breaks a rule during it.
"""

import atexit
import collections
import contextlib
import os
from pathlib import Path

from pvrdma_mdev.host.mdev import Parent

from . import TOP, ktap
from .ktap import Skip, equal, wait_for

MODULE = TOP / "strict_rxe.ko"
CONTROLS = Path("/sys/kernel/debug/strict_rxe")
PARAMETERS = Path("/sys/module/pvrdma_mdev/parameters")
STAGED = "rxe_pvstaged"

SRQ, UD, ATOMICS, FAST_REG, REUSE, SQD = (
    "SRQs", "UD", "atomics", "fast registration", "QP reuse", "SQD")
HIGH_SL = "service levels above 7"
# What a guest should get on each NIC. mr_pages is for scattered memory.
Profile = collections.namedtuple(
    "Profile", "name driver mr_pages sges depth lacks")
PROFILES = {row[0]: Profile(*row) for row in (
    ("mlx5", "mlx5", 65536, 16, 8192, {ATOMICS}),
    ("bnxt_re", "bnxt_re", 512, 4, 4096, set()),
    ("irdma", "irdma", 512, 8, 2048, {SRQ, ATOMICS, REUSE}),
    ("irdma_gen3", "irdma", 512, 8, 2048, {ATOMICS, REUSE}),
    ("hns", "hns", 512, 32, 16384, {FAST_REG, SQD, HIGH_SL}),
    ("qedr", "qedr", 8192, 4, 16384, {UD}),
    ("ionic", "ionic", 16384, 8, 16384, {SRQ}))}
CHOSEN = (PROFILES[os.environ["PVRDMA_PROFILE"]]
          if os.environ.get("PVRDMA_PROFILE") else None)


def lacks(feature):
    return bool(CHOSEN) and feature in CHOSEN.lacks


def need(feature):
    if lacks(feature):
        raise Skip(f"{CHOSEN.name} lacks {feature}")


def mr_pages():
    return CHOSEN.mr_pages if CHOSEN else 262144


def need_mr_pages(count):
    if CHOSEN and count > CHOSEN.mr_pages:
        raise Skip(f"{CHOSEN.name} lacks MRs of {count} scattered pages")


def get(name):
    return int((CONTROLS / name).read_text())


def counts(name):
    words = (CONTROLS / name).read_text().split()
    return collections.Counter(dict(zip(words[::2], map(int, words[1::2]))))


@contextlib.contextmanager
def switched(**switches):
    old = {name: (CONTROLS / name).read_text() for name in switches}
    for name, value in switches.items():
        (CONTROLS / name).write_text(str(value))
    try:
        yield
    finally:
        for name, text in old.items():
            (CONTROLS / name).write_text(text)


@contextlib.contextmanager
def refusing(rule):
    """The block must run into that limit of the strict device."""
    before = counts("refusals")[rule]
    yield
    assert counts("refusals")[rule] > before, f"no refusal for {rule}"


class Violations:
    """ktap checks this after each case, as it does a kernel log."""

    seen = None

    def watch(self):
        if self.seen is None:
            self.seen = counts("violations")
            ktap.logs.append(self)

    def take(self):
        before, self.seen = self.seen, counts("violations")
        return dict(self.seen - before)

    def check(self):
        equal(self.take(), {}, "the count of broken rules")


violations = Violations()


def treat_as(driver):
    """Chooses the quirks of the Soft-RoCE devices that get a parent next."""
    (PARAMETERS / "treat_as").write_text(f"{driver}\n")


def add_device(machine, netdev, profile, driver=None):
    """The module gets the quirks of driver, by default the profile's own."""
    if not MODULE.exists():
        raise Skip("needs the lab, with Linux 6.12 or User-Mode Linux")
    if not CONTROLS.exists():
        machine.run(f"insmod {MODULE}")
    violations.watch()
    atexit.register(treat_as, "")
    treat_as(profile.driver if driver is None else driver)
    machine.run(f"rdma link add {STAGED} type rxe netdev {netdev}")
    wait_for(Parent(STAGED).exists, "the first parent")
    (CONTROLS / "attach").write_text(f"{netdev} {profile.name}")
    # A rename makes a new parent, which reads the profile's limits.
    machine.run(f"rdma dev set {STAGED} name {machine.device}")
    wait_for(Parent(machine.device).exists, "the mdev parent")


def keep_on_device(mdev):
    """Makes the traffic between an mdev's own QPs reach the host's device."""
    mdev.set("direct", "off")
