# SPDX-License-Identifier: GPL-2.0
"""A seeded list of requests on one connection, and what a guest sees of it.

Both ends send at once. What one end's requests touch, the other's do not, so
the outcome follows from the seed alone. One fault then ends the connection.
An end is a guest's kernel, or a program with or without an SRQ.
"""

import random
import types
import zlib

from harness.ktap import equal, wait_for

from .abi import PAGE, Access, Cmd, Event, Flag, Op, State, Status
from .fixtures import user_pd
from .linked import End, connect, moved
from .objects import DmaMr, FastMr, Mr, Pd, Srq

SIZE = 40 * PAGE
# Around a word, a request that is always copied, a page, and a piece.
LENGTHS = (0, 1, 7, 8, 9, 100, 255, 256, 257, 1000, 4095, 4096, 4097, 9000) * 2
LENGTHS += (65535, 65536, 65537, 140000)
OPCODES = (Op.WRITE, Op.WRITE_IMM, Op.SEND, Op.SEND_IMM, Op.READ) * 2 + (
    Op.CMP_SWAP, Op.FETCH_ADD)
MESSAGES = (Op.WRITE_IMM, Op.SEND, Op.SEND_IMM)
ATOMICS = (Op.CMP_SWAP, Op.FETCH_ADD)
FAULTS = ("local_key", "remote_key", "range", "right", "other_pd",
          "short_receive", "receive_key", "alignment", "old_key")
KINDS = ("srq", "kernel", "program")
# These fail the peer's QP too.
REMOTE = {Status.REM_ACCESS_ERR, Status.REM_INV_REQ_ERR, Status.REM_OP_ERR}
BATCHES, BATCH, SGES = 3, 12, 4
RECEIVE = 1 << 32


class Player(End):
    """Reads and atomics land in .results, and the peer's requests in .sink."""

    def __init__(self, device, generator, kind):
        kernel = kind == "kernel"
        pd = Pd(device) if kernel else user_pd(device)
        self.srq = Srq(pd, 64, SGES) if kind == "srq" else None
        super().__init__(device, SIZE, 64, pd=pd, sges=SGES, shared=self.srq)
        self.fast = FastMr(pd) if kernel else None
        self.results = Mr(self.pd, SIZE, generator.randrange(PAGE))
        self.dma = DmaMr(self.pd) if kernel else None
        for mr in (self.source, self.sink):
            device.store(mr.memory, generator.randbytes(SIZE))
        device.store(self.sink.memory, (7).to_bytes(8, "little"))
        self.is_polled = bool(device.doorbells and self.pd.ctx)
        self.sends = self.receives = 0
        self.queued = []
        self.seen = {"sends": [], "receives": []}
        # What the direct path can take: its requests, bytes and messages.
        self.copies = [0, 0, 0]

    def receive(self, *sges):
        self.receives += 1
        (self.srq or self.qp).receive(*sges, wr_id=RECEIVE + self.receives)

    def queue(self, opcode, *sges, **fields):
        self.sends += 1
        self.queued.append((opcode, sges, dict(fields, wr_id=self.sends)))

    def post(self):
        for opcode, sges, fields in self.queued:
            self.qp.queue(opcode, *sges, **fields)
        self.queued.clear()
        self.qp.bell()

    def has_seen(self, queue, wr_id):
        for cqe in self.completions():
            equal(cqe.qp, self.qp.handle, "the CQE's QP")
            self.seen["receives" if cqe.wr_id > RECEIVE else "sends"].append(
                cqe._replace(qp=0, imm="its key" if self.fast and
                             cqe.imm == self.fast.key else cqe.imm))
        return any(cqe.wr_id == wr_id for cqe in self.seen[queue])

    def await_sends(self):
        wait_for(lambda: self.has_seen("sends", self.sends), "the last send")

    def await_receives(self):
        wait_for(lambda: not self.receives or self.has_seen(
            "receives", RECEIVE + self.receives), "the last receive")

    def copied(self, length=0, message=False):
        for index, step in enumerate((1, length, message)):
            self.copies[index] += step

    def memory(self):
        """A checksum for each page, so that a difference has a place."""
        mrs = filter(None, (self.source, self.sink, self.results, self.fast))
        return [zlib.crc32(data[at:at + PAGE]) for data in map(Mr.read, mrs)
                for at in range(0, SIZE, PAGE)]


class Script:
    def __init__(self, seed, one, other):
        self.random = random.Random(seed)
        self.pick = self.random.choice
        self.fault = FAULTS[seed % len(FAULTS)]
        # Each pair of kinds meets each fault within 81 seeds.
        turn = seed + seed // len(FAULTS)
        kinds = [KINDS[turn // 3 % 3], KINDS[turn % 3]]
        if self.fault == "old_key":
            kinds[1] = "kernel"
        self.a, self.b = connect(*(Player(device, self.random, kind) for
                                   device, kind in zip((one, other), kinds)))
        self.events = []

    def __str__(self):
        """How far each end has got."""
        return "".join(
            f"\n{end.sends} sends and {end.receives} receives" + "".join(
                f"\n  {cqe}" for cqes in end.seen.values()
                for cqe in cqes[-2:]) for end in (self.a, self.b))

    def sges(self, end, mr, length):
        """They have that length in all, some are empty, and none overlap."""
        cuts = sorted(self.pick((0, self.random.randint(0, length)))
                      for _ in range(self.random.randrange(SGES)))
        lengths = [high - low
                   for low, high in zip([0, *cuts], [*cuts, length])]
        sges, at = [], 0
        for part in lengths:
            at += self.random.randrange((SIZE - length) // SGES)
            by_address = end.dma and self.random.random() < 0.3
            sges.append((mr.memory + at, part, end.dma.key) if by_address
                        else mr.sge(part, at))
            at += part
        self.random.shuffle(sges)
        return sges

    def request(self, end, peer, signalled):
        opcode, length = self.pick(OPCODES), self.pick(LENGTHS)
        flags = self.pick((0, Flag.SOLICITED)) | (
            Flag.SIGNALED if signalled else self.pick((0, Flag.SIGNALED)))
        if opcode in ATOMICS:
            # The first word starts as 7, so that a comparison can match.
            at = 8 * self.pick((0, self.random.randrange(SIZE // 8)))
            end.copied(8)
            return end.queue(opcode, end.results.sge(8, at), flags=flags,
                             operand=self.pick((7, 2**64 - 7, at)),
                             swap=self.pick((7, 2**63)),
                             **peer.sink.target(at))
        mr = end.results if opcode == Op.READ else end.source
        if opcode != Op.READ and self.random.random() < 0.2:
            mr, flags = end.results, flags | Flag.FENCE
        elif opcode != Op.READ and length <= 1000 and not end.is_polled:
            flags |= self.pick((0, 0, Flag.INLINE))
        target = peer.sink.target(self.pick((
            0, SIZE - length, self.random.randint(0, SIZE - length))))
        if not length:
            target["rkey"] ^= self.pick((0, 0x5500))
        if opcode == Op.WRITE_IMM:
            peer.receive(*self.sges(peer, peer.sink, self.pick((0, 50))))
        elif opcode in MESSAGES:
            peer.receive(*self.sges(peer, peer.sink,
                                    length + self.pick((0, 1, 3000))))
        end.queue(opcode, *self.sges(end, mr, length), flags=flags,
                  imm=self.random.getrandbits(32), **target)
        end.copied(length, opcode in MESSAGES)

    def lend_key(self, owner, peer):
        """As storage does: a key is registered, used once and invalidated."""
        mr, length = owner.fast, self.pick(LENGTHS[:14])
        mr.register(types.SimpleNamespace(post=owner.queue))
        owner.copied()
        owner.post()
        owner.await_sends()
        for opcode, ours in ((Op.WRITE, peer.source), (Op.READ, peer.results)):
            peer.queue(opcode, *self.sges(peer, ours, length),
                       **mr.target(self.random.randrange(PAGE)))
            peer.copied(length)
        remotely = peer.fast and self.random.random() < 0.7
        if remotely:
            owner.receive(owner.sink.sge(64))
            self.await_posted()
            peer.queue(Op.SEND_INV, peer.source.sge(64), imm=mr.key)
            peer.copied(64, True)
        peer.post()
        peer.await_sends()
        owner.await_receives()
        if not remotely:
            owner.queue(Op.LOCAL_INV, imm=mr.key)
            owner.copied()
            owner.post()
            owner.await_sends()

    def batch(self, *directions):
        for end, peer in directions:
            for number in range(BATCH):
                self.request(end, peer, number == BATCH - 1)

    def queue_fault(self):
        a, b, fault = self.a, self.b, self.fault
        opcode = self.pick((Op.WRITE, Op.READ))
        sge, target = a.results.sge(5000), b.sink.target()
        if fault == "local_key":
            sge = a.results.sge(5000, SIZE - 4999)
        elif fault == "remote_key":
            target["rkey"] ^= 1
        elif fault == "range":
            target = b.sink.target(SIZE - 4999)
        elif fault == "right":
            target = Mr(b.pd, 2 * PAGE, access=Access.LOCAL_WRITE).target()
        elif fault == "other_pd":
            target = Mr(Pd(b.device, b.pd.ctx), 2 * PAGE).target()
        elif fault == "old_key":
            target = b.fast.target()
        elif fault == "alignment":
            opcode, sge = Op.FETCH_ADD, a.results.sge(8)
            target = b.sink.target(4)
        elif fault == "short_receive":
            opcode = Op.SEND
            b.receive(b.sink.sge(4999))
        else:
            opcode, doomed = Op.SEND, Mr(b.pd, 2 * PAGE)
            b.receive(doomed.sge())
            self.await_posted()
            doomed.destroy()
        a.queue(opcode, sge, flags=Flag.FENCE, **target)

    def await_posted(self):
        """Soft-RoCE can hang when it repeats such a list after an RNR NAK."""
        a, b = self.a, self.b
        wait_for(lambda: a.receives + b.receives == sum(
            moved(device, "rx_bufs") for device in {a.device, b.device}),
            "the receives")

    def take_events(self):
        """All so far, each as the name of its subject and its type."""
        for device in {self.a.device, self.b.device}:
            for event in device.events():
                of_srq = event.type == Event.SRQ_LIMIT
                self.events += [
                    (name, event.type) for name, end in zip("ab", (self.a,
                                                                   self.b))
                    if end.device is device and getattr(
                        end.srq if of_srq else end.qp, "handle",
                        None) == event.info] or [("unknown", event.type)]
        return self.events

    def await_flush(self, name):
        """A failed QP flushes its own receives, and leaves an SRQ's alone."""
        end = getattr(self, name)
        if not end.srq:
            return end.await_receives()
        wait_for(lambda: (name, Event.LAST_WQE)
                 in self.take_events(), "the last receive of the SRQ")
        end.has_seen("receives", 0)

    def run(self):
        a, b = ends = self.a, self.b
        outcome = {}
        for number in range(BATCHES):
            self.batch((a, b), (b, a))
            self.await_posted()
            for end in ends:
                if end.srq:
                    end.device.command(Cmd.MODIFY_SRQ, handle=end.srq.handle,
                                       mask=2, limit=self.pick((0, 1, 3)))
            for end in ends:
                end.post()
            for end in ends:
                end.await_sends()
                end.await_receives()
            for owner, peer in (ends, ends[::-1]):
                if owner.fast:
                    self.lend_key(owner, peer)
            outcome[f"events after batch {number}"] = sorted(
                self.take_events())
            outcome[f"memory after batch {number}"] = a.memory() + b.memory()

        # Good requests precede the fault, and both queues have some to flush.
        self.batch((a, b))
        self.queue_fault()
        for end in ends * 2:
            end.receive(end.sink.sge())
        a.queue(Op.SEND, a.source.sge(64), flags=0)
        self.await_posted()
        a.post()
        a.await_sends()
        self.await_flush("a")
        if REMOTE & {cqe.status for cqe in a.seen["sends"]}:
            self.await_flush("b")
        outcome["states"] = [State(end.qp.state()) for end in ends]
        b.qp.modify(state=State.ERR)
        self.await_flush("b")

        outcome["final memory"] = a.memory() + b.memory()
        outcome["events"] = sorted(self.take_events())
        for name, end in zip("ab", ends):
            for queue, cqes in end.seen.items():
                outcome[f"{queue} of {name}"] = cqes
        return outcome
