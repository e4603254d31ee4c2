# SPDX-License-Identifier: GPL-2.0
"""The emulator's verbs objects, and pairs of them that check themselves."""

from harness.ktap import equal
from pvrdma_mdev.emulator import objects
from pvrdma_mdev.emulator.objects import (  # noqa: F401
    GRH_SIZE, MAD_SIZE, QKEY, Cq, DmaMr, FastMr, Mr, Pd, Qp, Srq, cm_message,
    entry, stride)

from .abi import PAGE, Op


class Link:
    """RC QP .a with MR .source, connected to QP .b with MR .sink."""

    def __init__(self, pd, other_pd=None, length=PAGE, **options):
        other_pd = other_pd or pd
        self.a, self.b = Qp(pd, **options), Qp(other_pd, **options)
        self.source, self.sink = Mr(pd, length), Mr(other_pd, length)
        self.a.connect(self.b)
        self.b.connect(self.a)

    def write(self, **fields):
        self.a.post(Op.WRITE, self.source.sge(), **self.sink.target() | fields)

    def check(self):
        data = self.source.randomize()
        self.b.receive(self.sink.sge())
        self.a.post(Op.SEND, self.source.sge())
        self.a.cq.take()
        equal(self.b.cq.take().length, len(data), "length")
        assert self.sink.read() == data, "the payload is wrong"


class Gsi(objects.Gsi):
    def message(self):
        equal(self.cq.take().length, GRH_SIZE + MAD_SIZE, "length")
        return self.device.load(self.inbox + GRH_SIZE, MAD_SIZE)

    def check(self) -> None:
        """A message to itself comes back through the host's QP1."""
        self.listen()
        self.tell(self, cm_message())
        self.cq.take()
        equal(self.message(), cm_message())
