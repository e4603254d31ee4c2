# SPDX-License-Identifier: GPL-2.0
"""Guests of one group that can move, and the group's messages.

The messages are written out apart from the module's header.
"""

import contextlib
import hashlib
import struct
import time
from enum import IntEnum
from pathlib import Path
from types import SimpleNamespace

from harness.ktap import Skip, equal, fixture, wait_for

from .abi import CQE, PAGE, Event, Layout, Op, State, Status
from .device import gid
from .fixtures import OURS, THEIRS, addresses, parameters
from .linked import End, connect
from .migration import Mig, destination
from .objects import GRH_SIZE, MAD_SIZE, Gsi

KEY = bytes(range(100, 132))
MEMBER = dict(group="test", group_peers="192.168.77.0/24", group_key=KEY.hex())
FAULTS = Path("/sys/kernel/debug/fail_pvrdma_group")
DREQ, DREP = 0x15, 0x16
MAGIC = 0x31475650

Peer = IntEnum("Peer", "NEW NATIVE JOINED LIVE DRAINING QUIET SHELVED",
               start=0)
Topic = IntEnum("Topic", "STATUS ALIASES BLOCKED", start=0)
MESSAGE = Layout("""no_connection:12s magic:I is_answer:B topic:B count:H
    offset:I generation:Q ours:Q theirs:Q previous_ours:Q previous_theirs:Q
    nr_aliases:I outstanding:I state:B willing:B 6x entries:136s""")


def letter(source, target, nonce=1, key=KEY, attribute=DREP, **fields):
    """A whole MAD from the address source to the address target."""
    mad = (bytes([1, 7, 2, 3]) + bytes(4) + nonce.to_bytes(8, "big") +
           attribute.to_bytes(2, "big") + bytes(6) +
           MESSAGE.pack(**dict(magic=MAGIC, generation=1) | fields))
    return mad + hashlib.blake2s(gid(source) + gid(target) + mad,
                                 digest_size=16, key=key).digest()


class Impostor(Gsi):
    """A guest's QP1 that sends and reads the messages of a group itself."""

    def __init__(self, device, own):
        super().__init__(device)
        self.own, self.unread = own, []
        self.slots = device.allocate(self.rq.size * PAGE)
        for slot in range(self.rq.size):
            self.offer(slot)

    def offer(self, slot):
        self.receive((self.slots + slot * PAGE, PAGE, self.key), wr_id=slot)

    def collect(self):
        """Takes the CQEs. Returns whether one was a send's."""
        sent = False
        for cqe in map(CQE.unpack, iter(self.cq.ring.pop, None)):
            equal(cqe.status, Status.SUCCESS)
            sent |= not cqe.opcode
            if cqe.opcode:
                self.unread.append(self.device.load(
                    self.slots + cqe.wr_id * PAGE + GRH_SIZE, MAD_SIZE))
                self.offer(cqe.wr_id)
        return sent

    def mail(self, target, mad):
        self.tell(SimpleNamespace(qpn=1, device=SimpleNamespace(
            gid=gid(target))), mad)
        wait_for(self.collect, "the send")

    def say(self, target, **fields):
        self.mail(target, letter(self.own, target, **fields))

    def news(self, source):
        """Yields the nonce and the fields of each message that it has sent."""
        self.collect()
        while self.unread:
            mad = self.unread.pop(0)
            nonce = int.from_bytes(mad[8:16], "big")
            fields = MESSAGE.unpack(mad, 24)
            if mad == letter(source, self.own, nonce, attribute=mad[17],
                             **fields._asdict()):
                yield nonce, fields

    def hear(self, source, wanted):
        return wait_for(lambda: next((one for one in self.news(source)
                                      if wanted(*one)), None), "a message")

    def ask(self, target, nonce=77, **fields):
        """Polls until the answer comes."""
        def attempt():
            self.say(target, nonce=nonce, **fields)
            time.sleep(0.02)
            return next((message for heard, message in self.news(target)
                         if message.is_answer and heard == nonce), None)
        return wait_for(attempt, "an answer")


@fixture
def _devices(megabytes, doorbell):
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(destination(megabytes, own, **MEMBER,
                                               doorbell=doorbell))
               for own in (OURS, OURS, THEIRS, THEIRS)]


@contextlib.contextmanager
def members(direct="all", megabytes=8, doorbell="trap"):
    """Two guests that start afresh. Each has a .spare device to move to."""
    addresses()
    devices = _devices(megabytes, doorbell)
    for device in devices:
        device.mdev.configure(**MEMBER, direct=direct)
    for device, spare in (devices[:2], devices[2:]):
        device.start().spare = spare
        device.before = {one.mdev.uuid: one.mdev.stats()
                         for one in (device, spare)}
    yield devices[::2]
    for device in devices:
        device.reset()
    for device in devices:
        device.mdev.check_released()


def move(*devices):
    """All stop before any runs again."""
    for device in devices:
        device.hand_over(device.spare)
    for device in devices:
        device.enter(Mig.RUNNING)


def counted(device, counter):
    """How far a counter has moved in members(), wherever the guest was."""
    return sum(one.mdev.since(device.before[one.mdev.uuid])[counter]
               for one in (device, device.spare))


def await_state(device, state):
    wait_for(lambda: any(peer["state"] == state for peer in
                         device.mdev.listing("peers")), f"a {state} pairing")


def losses(device):
    return {entry["cause"] for entry in device.mdev.listing("refusals")
            if entry["kind"] == "move"}


def timeouts(**milliseconds):
    return parameters(**{f"{name}_timeout_ms": value
                         for name, value in milliseconds.items()})


@contextlib.contextmanager
def dropping(percent):
    """That share of the group's messages does not arrive."""
    if not FAULTS.exists():
        raise Skip("needs CONFIG_FAULT_INJECTION_DEBUG_FS")
    for name, value in dict(verbose=0, times=-1, probability=percent).items():
        (FAULTS / name).write_text(str(value))
    try:
        yield
    finally:
        (FAULTS / "probability").write_text("0")


class Tally:
    """A connection whose requests show a repeat, a gap or a change of order.

    Each end adds 1 to a word of the other's, and then sends a numbered
    message. A message's receive is posted only when settle() is called.
    """

    def __init__(self, one, other, **rts):
        self.ends = connect(End(one, size=64), End(other, size=64), **rts)
        self.posted = self.settled = 0

    def post(self, count=2):
        for number in range(self.posted, self.posted + count):
            for end, peer in (self.ends, self.ends[::-1]):
                at = 16 * (number % 64)
                end.device.store(end.source.memory + at,
                                 struct.pack("<QQ", number, 2**64 - 1))
                end.qp.queue(Op.FETCH_ADD, end.source.sge(8, at + 8),
                             operand=1, wr_id=2 * number,
                             **peer.sink.target(PAGE - 8))
                end.qp.post(Op.SEND, end.source.sge(8, at),
                            wr_id=2 * number + 1)
        self.posted += count

    def settle(self):
        numbers = range(self.settled, self.posted)
        for end in self.ends:
            for number in numbers:
                end.qp.receive(end.sink.sge(8, 8 * (number % 64)),
                               wr_id=number)
        for end in self.ends:
            cqes = [end.cq.take() for _ in range(3 * len(numbers))]
            equal([cqe.wr_id for cqe in cqes if cqe.opcode < 128],
                  list(range(2 * numbers.start, 2 * numbers.stop)), "sends")
            equal([cqe.wr_id for cqe in cqes if cqe.opcode >= 128],
                  list(numbers), "receives")
            source = struct.unpack("<512Q", end.source.read())
            sink = struct.unpack("<512Q", end.sink.read())
            for number in numbers:
                equal((sink[number % 64], source[2 * (number % 64) + 1]),
                      (number, number), "a message and an atomic's result")
        equal(self.sums(), [self.posted] * 2, "the sums")
        self.settled = self.posted

    def sums(self):
        return [int.from_bytes(end.sink.read()[-8:], "little")
                for end in self.ends]

    def check(self):
        self.post()
        self.settle()

    def await_loss(self, index):
        """That end fails, with an event, and its requests are flushed."""
        end = self.ends[index]
        end.device.await_event(Event.QP_FATAL, end.qp.handle)
        equal(end.qp.state(), State.ERR)
        end.completions()
        end.qp.post(Op.SEND, wr_id=999)
        wait_for(lambda: any((cqe.wr_id, cqe.status) ==
                             (999, Status.WR_FLUSH_ERR)
                             for cqe in end.completions()), "a flush")
