# SPDX-License-Identifier: GPL-2.0
"""Two devices, and the ends of connections that the direct path may link."""

import contextlib
import itertools
import struct

from harness.ktap import add_case, equal, fixture, wait_for

from . import abi
from .abi import PAGE, Op, State
from .fixtures import KVM_MODES, OURS, SPARE, addresses, new_device, user_pd
from .objects import Cq, Mr, Pd, Qp

COUNTERS = ("direct_tx", "direct_tx_len", "direct_rx", "direct_fallbacks",
            "direct_links")
MTU_4096 = 5
# With these, a sender whose packets get no answer gives up in about 30 ms.
IMPATIENT = dict(timeout=12, retry_cnt=1)
# A queue of long copies moves this much, which takes seconds.
LONG, LONG_COUNT = 2 << 20, 4096

# A packet of an earlier connection must not fit a later one.
_psns = itertools.count(0x1000, 0x1000)


@fixture
def _devices(mode, workers):
    settings = dict(doorbell=mode, kvm=mode in KVM_MODES,
                    megabytes=32) | ({"workers": workers} if workers else {})
    with new_device(OURS, **settings) as ours, \
            new_device(SPARE, **settings) as theirs:
        yield ours, theirs


@contextlib.contextmanager
def two_devices(direct="all", mode="trap", workers=None):
    """Both start afresh, and a reset must then undo all that the block did."""
    addresses()
    devices = _devices(mode, workers)
    for device in devices:
        device.mdev.set("direct", direct)
        device.start().before = device.mdev.stats()
    yield devices
    for device in devices:
        device.reset()
    for device in devices:
        device.mdev.check_released()


def in_each_form(function):
    """A case that runs within one device, and then between two."""
    def run():
        for direct in ("self", "all"):
            with two_devices(direct) as (ours, theirs):
                function(ours, theirs if direct == "all" else ours)
    add_case(function.__name__, run)


def same(outcome, expected, what):
    equal(list(outcome), list(expected), what)
    for name, values in expected.items():
        for index, (one, other) in enumerate(zip(outcome[name], values)):
            equal(one, other, f"{what}: {name}: entry {index}")
        equal(len(outcome[name]), len(values), f"{what}: {name}: the count")


def words(mr, count):
    return list(struct.unpack_from(f"<{count}Q", mr.read()))


def moved(device, counter):
    """How far a counter has moved in the block of two_devices()."""
    return device.mdev.since(device.before)[counter]


def new_psn():
    return next(_psns) % (1 << 24)


class End:
    """An RC QP in INIT, with a CQ, a .source and a .sink of its own."""

    def __init__(self, device, length=PAGE, size=16, kernel=False, pd=None,
                 cq=None, **options):
        self.device = device
        self.pd = pd or (Pd(device) if kernel else user_pd(device))
        self.cq = cq or Cq(device, self.pd.ctx, 2 * size)
        self.qp = Qp(self.pd, size=size, cq=self.cq, **options).init()
        self.source, self.sink = Mr(self.pd, length), Mr(self.pd, length)

    def connect(self, peer, psn, rtr=(), **rts):
        self.qp.ready_to_receive(
            peer.qp, **dict(mtu=MTU_4096, rq_psn=psn) | dict(rtr))
        self.qp.ready_to_send(**dict(sq_psn=psn) | rts)

    def completions(self):
        return [abi.CQE.unpack(raw) for raw in iter(self.cq.ring.pop, None)]

    def check(self, peer):
        data = self.source.randomize()[:PAGE]
        peer.qp.receive(peer.sink.sge())
        self.qp.post(Op.SEND, self.source.sge(len(data)))
        self.cq.take()
        equal(peer.cq.take().length, len(data), "length")
        assert peer.sink.read()[:PAGE] == data, "the payload is wrong"

    def queue_long_copies(self, target, count=LONG_COUNT):
        """Only the last is signalled. The caller rings."""
        self.qp.queue(Op.WRITE, self.source.sge(), flags=0, **target)
        ring = self.qp.sq
        entry = self.device.load(
            ring.entries + (ring.index - 1) % ring.size * ring.stride,
            ring.stride)
        for _ in range(count - 2):
            ring.push(entry)
        self.qp.queue(Op.WRITE, self.source.sge(), **target)

    def await_failure(self):
        wait_for(lambda: self.qp.state() == State.ERR, "the QP to fail")


def connect(a, b, **rts):
    psn = new_psn()
    a.connect(b, psn, **rts)
    if b is not a:
        b.connect(a, psn, **rts)
    return a, b


def pair(one, other, rts=(), **options):
    return connect(End(one, **options), End(other, **options), **dict(rts))


def unlinked(a, b):
    """Connects two ends through the host device, as their MTUs differ."""
    psn = new_psn()
    a.connect(b, psn)
    b.connect(a, psn, dict(mtu=3))
    return a, b


def publish(pd):
    """Gives a PD a connection through the host device."""
    return unlinked(End(pd.device, pd=pd), End(pd.device))
