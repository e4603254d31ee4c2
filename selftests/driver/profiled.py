# SPDX-License-Identifier: GPL-2.0
"""The driver on a strict device, whose profile may lack what a case needs."""

import contextlib

from harness import strict
from harness.host import BRIDGE, DEVICE, host
from harness.ktap import Skip, fixture

from . import abi
from .abi import Cmd, Kind, State, Type
from .device import Device
from .fuzzer import Epoch

SOFT_ROCE_MR_PAGES = 262144


@contextlib.contextmanager
def without_device():
    """The block may add a Soft-RoCE device of its own, under the same name."""
    machine = host()
    machine.run(f"rdma link del {DEVICE}")
    try:
        yield machine
    finally:
        machine.run(f"rdma link del {DEVICE}", check=False)
        strict.treat_as("")
        machine.add_device()


@fixture
def nic(name, driver=None):
    """Replaces the host's device by one with that profile."""
    with without_device() as machine:
        strict.add_device(machine, BRIDGE, strict.PROFILES[name], driver)
        yield strict.PROFILES[name]


def feature_of(code, fields):
    """What a command needs that some NIC lacks, or None."""
    if code == Cmd.CREATE_SRQ:
        return strict.SRQ
    if code == Cmd.CREATE_QP and fields.get("type") == Type.UD:
        return strict.UD
    if code == Cmd.CREATE_MR and fields.get("kind") == Kind.FAST_REG:
        return strict.FAST_REG
    if code == Cmd.MODIFY_QP and fields.get("state") == State.SQD:
        return strict.SQD
    return None


def excess_of(code, fields):
    """A size in the command that Soft-RoCE has and PVRDMA_PROFILE has not."""
    profile = strict.CHOSEN
    if code == Cmd.CREATE_MR and (
            profile.mr_pages < fields.get("npages", 0) <= SOFT_ROCE_MR_PAGES):
        return f"MRs of {fields['npages']} scattered pages"
    for names, most, soft_roce, unit in (
            (("send_sge", "recv_sge", "max_sge"), profile.sges, 32, "SGEs"),
            (("send_wr", "recv_wr", "max_wr"), profile.depth, 16384, "slots")):
        for size in (fields.get(name, 0) for name in names):
            if most < size <= soft_roce and size.bit_count() == 1:
                return f"queues with {size} {unit}"
    return None


class Skipping(Device):
    """Skips the case that asks for more than PVRDMA_PROFILE has."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.were_reset = set()

    def command(self, code, /, **fields):
        strict.need(feature_of(code, fields))
        try:
            return super().command(code, **fields)
        except OSError:
            if code == Cmd.MODIFY_QP and self.is_reuse(fields):
                strict.need(strict.REUSE)
            if excess := excess_of(code, fields):
                raise Skip(f"{strict.CHOSEN.name} lacks {excess}") from None
            raise
        finally:
            if code == Cmd.MODIFY_QP and fields.get("state") == State.RESET:
                self.were_reset.add(fields["handle"])

    def is_reuse(self, fields):
        return (fields.get("state") == State.INIT and
                fields["handle"] in self.were_reset)


def skipping(kind):
    """A kind of device, as it is or for PVRDMA_PROFILE."""
    if not strict.CHOSEN:
        return kind
    return Skipping if kind is Device else type("Both", (Skipping, kind), {})


class LimitedEpoch(Epoch):
    """Goes on with a handle of nothing for each object that the NIC lacks."""

    NOTHING = 0xffffff

    def __init__(self, device, case, profile):
        super().__init__(device, case)
        self.profile = profile

    def build(self):
        real = self.device.command

        def command(code, /, **fields):
            if (feature_of(code, fields) not in self.profile.lacks and
                    self.NOTHING not in map(fields.get, ("handle", "srq"))):
                return real(code, **fields)
            layout = abi.RESPONSES[code]
            return layout.unpack(layout.pack(handle=self.NOTHING))
        self.device.command = command
        try:
            super().build()
        finally:
            del self.device.command
