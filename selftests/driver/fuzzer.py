# SPDX-License-Identifier: GPL-2.0
"""A seeded generator of guest behaviour: mostly valid, so that it gets deep.

An epoch starts the device, builds objects and then makes the moves of a case,
while another process rewrites shared pages. What a move does follows from its
seed; how moves interleave with that process and the device's threads does not.
With a partner, some connections lead to that second device, and are linked.

It steers clear of a WARN in Soft-RoCE that no user of it can prevent (see
security.rst): reads fit one packet, and a new connection has new PSNs.
"""

import collections
import contextlib
import errno
import os
import random
import time

from harness.ktap import SLOW

from . import abi, vfio
from .abi import PAGE, Cmd, Flag, Kind, Op, State, Type
from .device import RAM, gid
from .objects import (Cq, DmaMr, FastMr, Gsi, Link, Mr, Pd, Qp, Srq,
                      cm_message)

# The share of WQEs that are spoiled, where they come singly and in lists.
SPOILED, SPOILED_IN_LISTS = 0.06, 0.01
EXTRA_RAM = 0x4000000000
# More than the direct path copies in one piece.
LONG = 17 * PAGE
EDGES = (0, 1, 2, 3, 7, 8, 16, 31, 32, 33, 127, 128, 129, 255, 256, 512, 4095,
         4096, 4097, 0xffff, 0xffffff, 1 << 24, 2**31 - 1, 1 << 31, 2**32 - 1)
BELLS = (abi.BELL_SEND, abi.BELL_RECV, abi.BELL_SRQ, abi.BELL_ARM,
         abi.BELL_ARM_SOL, abi.BELL_POLL)
LIMITS = dict(max_qp=48, max_cq=64, max_mr=64, max_pd=8, max_srq=4, max_ah=4,
              max_pinned_bytes="24M", max_queue_bytes="32M")


class Epoch:
    def __init__(self, device, case, partner=None):
        self.device = device
        self.partner = partner
        self.case = case
        self.random = random.Random()
        self.pick = self.random.choice
        self.requests = []
        self.entries = collections.defaultdict(list)
        self.operations = 0

    def chance(self, probability):
        return self.random.random() < probability

    def number(self):
        if self.chance(0.7):
            return self.pick(EDGES)
        if self.chance(0.6):
            return self.random.randrange(RAM, self.device.free) & -8
        return self.random.getrandbits(32)

    def spoil(self, ring, slot):
        ring.device.set_word(
            slot + self.random.randrange(0, min(ring.stride, 112), 4),
            self.number())

    def build(self):
        device = self.device.start()
        self.pds = [Pd(device), Pd(device, device.new_context())]
        self.links = [Link(pd, length=3 * PAGE, size=64) for pd in self.pds]
        self.srq = Srq(self.pds[1])
        shared = Link(self.pds[1], length=3 * PAGE, shared=self.srq,
                      cq=Cq(device, 1, 8))
        self.links += [shared, self.links[0]]
        if self.partner:
            far = Pd(self.partner.start(), self.partner.new_context())
            self.links += [Link(*pds, length=LONG, size=64)
                           for pds in ((self.pds[1], far), (far, self.pds[0]))]
            self.links.append(self.link_to_srq(far))
        self.ud_srq = Srq(self.pds[1])
        self.uds = [Qp(pd, Type.UD).connect() for pd in self.pds] + [
            Qp(self.pds[1], Type.UD, shared=self.ud_srq).connect()]
        self.far_ud = self.partner and Qp(far, Type.UD).connect()
        self.gsi = Gsi(device)
        self.dma = DmaMr(self.pds[0])
        self.fast = [FastMr(self.pds[0]) for _ in range(2)]
        self.qps = [*self.uds, self.gsi,
                    *(qp for link in self.links for qp in (link.a, link.b))]
        self.objects = [*self.pds, *self.qps, *self.fast, self.srq, self.dma,
                        self.ud_srq, *(link.sink for link in self.links)]
        self.rings = [device.async_ring, device.notify_ring, self.srq.rq, *(
            ring for qp in self.qps for ring in (qp.sq, qp.rq, qp.cq.ring))]

    def link_to_srq(self, far):
        """A partner's QP that shares the SRQ with the device's own."""
        link = Link(far, self.pds[1], length=LONG, size=64)
        link.a.reset()
        link.b.destroy()
        link.b = Qp(self.pds[1], shared=self.srq)
        link.a.connect(link.b)
        link.b.connect(link.a)
        return link

    def sges(self, link, qp, most=1 << 30):
        def one():
            mr = self.pick([mr for mr in (link.source, link.sink)
                            if mr.device is qp.device])
            length = self.pick((0, 1, 8, 8, 100, 1025, 5000))
            if mr.size == LONG and self.chance(0.02):
                return mr.sge()
            if not qp.ctx and self.chance(0.002):
                return self.pick(self.fast).sge(length)
            if not qp.ctx and self.chance(0.4):
                if self.chance(0.1):
                    return (EXTRA_RAM + 9, self.pick((8, 40 * PAGE)),
                            self.dma.key)
                return mr.memory + 4000, length, self.dma.key
            return mr.sge(length)
        return [(address, min(length, most), key) for address, length, key in
                (one() for _ in range(self.pick((0, 1, 1, 1, 2))))]

    @contextlib.contextmanager
    def entry_of(self, ring, owner, bell):
        """Now and then spoils what the block queues, then rings."""
        device = ring.device
        slot, real = ring.slot(), device.ring
        device.ring = lambda *arguments: None
        try:
            yield
        finally:
            device.ring = real
        self.entries[ring, owner, bell].append(device.load(slot, ring.stride))
        if self.chance(SPOILED):
            self.spoil(ring, slot)
        if self.chance(0.8):
            real(owner.ctx, bell, owner.handle)

    def send(self):
        link = self.pick(self.links)
        opcode = self.pick(list(Op)[:7])
        atomic = opcode in (Op.CMP_SWAP, Op.FETCH_ADD)
        target = link.sink
        if not link.b.ctx and self.chance(0.03):
            target = self.pick(self.fast)
        sges = ([link.source.sge(8)] if atomic else
                self.sges(link, link.a, 512) if opcode == Op.READ else
                self.sges(link, link.a))
        flags = self.random.getrandbits(3) | Flag.INLINE * self.chance(0.05)
        with self.entry_of(link.a.sq, link.a, abi.BELL_SEND):
            link.a.post(opcode, *sges, flags=flags, **target.target())

    def receive(self):
        link = self.pick(self.links)
        queue, bell = link.b, abi.BELL_RECV
        if link in self.links[2::4]:
            queue, bell = self.srq, abi.BELL_SRQ
        with self.entry_of(queue.rq, queue, bell):
            queue.receive(*self.sges(link, link.b)[:1], link.sink.sge())

    def lists(self):
        """Fills a ring or two with entries that it has had before."""
        self.drain()
        for ring, owner, bell in self.random.sample(
                list(self.entries), min(2, len(self.entries))):
            used = (ring.index - ring.device.word(ring.head_at)) % (
                2 * ring.size)
            count = max(1, ring.size - used)
            for entry in self.random.choices(self.entries[ring, owner, bell],
                                             k=count):
                slot = ring.slot()
                ring.device.store(slot, entry)
                if self.chance(SPOILED_IN_LISTS):
                    self.spoil(ring, slot)
                ring.index += 1
            ring.index -= 1
            ring.advance(ring.tail_at)
            ring.device.ring(owner.ctx, bell, owner.handle)
            self.operations += count

    def datagram(self):
        index = self.pick((0, 1, 2))
        qp, link = self.uds[index], self.links[index]
        queue, bell = ((self.ud_srq, abi.BELL_SRQ) if index == 2 else
                       (qp, abi.BELL_RECV))
        with self.entry_of(queue.rq, queue, bell):
            queue.receive(*self.sges(link, qp)[:1], link.sink.sge())
        if self.partner and self.chance(0.3):
            sender, sge = self.far_ud, self.links[5].source.sge(100)
            with self.entry_of(sender.sq, sender, abi.BELL_SEND):
                sender.send_to(qp, sge, flags=0)
        with self.entry_of(qp.sq, qp, abi.BELL_SEND):
            peer = self.pick((qp, qp, self.far_ud or qp, *self.uds))
            length = self.pick((0, 100, 1024, 1025))
            qp.send_to(peer, link.source.sge(length),
                       flow=self.random.randrange(6),
                       flags=self.random.getrandbits(2) |
                       Flag.INLINE * self.chance(0.05))

    def key_operation(self):
        link, mr = self.links[0], self.pick(self.fast)
        qp = self.pick((link.a, link.b))
        with self.entry_of(qp.sq, qp, abi.BELL_SEND):
            mr.register(qp)
        other = self.pick((link.a, link.b)) if self.chance(0.2) else qp
        if self.chance(0.5):
            user = self.pick([link, *self.links[5:6]])
            with self.entry_of(user.a.sq, user.a, abi.BELL_SEND):
                user.a.post(self.pick((Op.WRITE, Op.READ, Op.FETCH_ADD)),
                            user.source.sge(8), **mr.target())
        opcode = self.pick((Op.LOCAL_INV, Op.LOCAL_INV, Op.SEND_INV))
        if opcode == Op.SEND_INV:
            taker = link.b if other is link.a else link.a
            with self.entry_of(taker.rq, taker, abi.BELL_RECV):
                taker.receive()
        with self.entry_of(other.sq, other, abi.BELL_SEND):
            other.post(opcode, imm=mr.key)

    def message(self):
        with self.entry_of(self.gsi.rq, self.gsi, abi.BELL_RECV):
            self.gsi.listen()
        with self.entry_of(self.gsi.sq, self.gsi, abi.BELL_SEND):
            self.gsi.tell(self.gsi, cm_message(
                self.random.randrange(0xf, 0x1c), self.random.randbytes(90)))

    def drain(self):
        for ring in self.rings[:2] + self.rings[5::3]:
            ring.index = ring.device.word(ring.tail_at) % (2 * ring.size)
            ring.device.set_word(ring.head_at, ring.index)

    def doorbell(self):
        if self.chance(0.7):
            self.pick(self.qps).cq.bell(self.pick(BELLS[3:]))
        else:
            self.device.write(vfio.UAR_BAR, self.pick((0, PAGE, 2 * PAGE)) +
                              self.pick((0, 4, 8, 12, 1)), self.number() |
                              self.pick(BELLS)[1], self.pick((4, 4, 4, 8)))

    def scribble(self):
        ring = self.pick(self.rings)
        ring.device.set_word(self.pick((ring.tail_at, ring.head_at)),
                             self.number() % self.pick((64, 2**32)))

    def change_state(self):
        qp = self.pick(self.qps)
        if self.chance(0.3):
            qp.state()
        elif self.chance(0.2):
            srq = self.pick((self.srq, self.ud_srq))
            self.device.command(Cmd.MODIFY_SRQ, handle=srq.handle, mask=2,
                                limit=self.random.randrange(18))
        else:
            qp.modify(state=self.pick((*State, State.RTS, State.SQD)))

    def reconnect(self):
        link = self.pick(self.links)
        plan = self.pick([[(link.a, link.b), (link.b, link.a)]] * 3 +
                         [[(self.pick(self.qps[:4]), None)]])
        for qp, _ in plan:
            qp.reset()
        psn = self.random.getrandbits(24)
        for qp, peer in plan:
            qp.connect(peer, psn, rnr_retry=self.pick((7, 7, 7, 0)))

    def create(self):
        pd, device = self.pick(self.pds), self.device
        self.objects.append(self.pick((
            lambda: Qp(pd, self.pick(list(Type)), size=self.pick((1, 64))),
            lambda: Mr(pd, self.pick((1, PAGE, 9 * PAGE)), self.pick((0, 9))),
            lambda: Mr(pd, pdir=device.directory([self.number()])),
            lambda: Mr(pd, pdir=device.directory([EXTRA_RAM])),
            lambda: Mr(pd, kind=self.pick(list(Kind)), access=1),
            lambda: Srq(pd), lambda: Cq(device, pd.ctx),
            lambda: Pd(device, device.new_context())))())

    def join(self):
        """A QP on two CQs, and perhaps the SRQ, brings lanes together."""
        pd = self.pick(self.pds)
        send, recv = self.random.choices(
            [qp.cq for qp in self.qps
             if (qp.device, qp.ctx) == (self.device, pd.ctx)], k=2)
        self.objects.append(Qp(
            pd, cq=send, recv_cq=recv.handle,
            shared=self.srq if pd.ctx and self.chance(0.3) else None))

    def direct(self):
        """The administrator lowers the setting, which breaks links."""
        mdev = self.pick((self.device, self.partner or self.device)).mdev
        old = mdev.get("direct")
        for value in (self.pick(("off", "self")), old):
            mdev.set("direct", value)

    def partner_restart(self):
        """Its QPs vanish under their peers. Their successors get the rings."""
        if not self.partner:
            return
        far = Pd(self.partner.start(), self.partner.new_context())
        for link, (qp, mr) in zip(self.links[4:], (
                ("b", "sink"), ("a", "source"), ("a", "source"))):
            self.succeed(getattr(link, qp), Qp(far, size=64))
            vars(getattr(link, mr)).update(vars(Mr(far, LONG)))
        self.succeed(self.far_ud, Qp(far, Type.UD).connect())

    @staticmethod
    def succeed(old, new):
        old.handle, old.qpn, old.pd = new.handle, new.qpn, new.pd
        old.cq.handle = new.cq.handle
        for ring, successor in ((old.sq, new.sq), (old.rq, new.rq),
                                (old.cq.ring, new.cq.ring)):
            vars(ring).update(vars(successor))

    def destroy(self):
        self.pick(self.objects).destroy()

    def mutated_command(self):
        code, body = self.pick(self.requests)
        if code == Cmd.MODIFY_QP:
            layout = abi.REQUESTS[code]
            body = layout.pack(**layout.unpack(body)._asdict() | {
                name: self.random.getrandbits(24)
                for name in ("rq_psn", "sq_psn")})
        body = bytearray(body)
        for _ in range(self.pick((1, 1, 2))):
            at = self.random.randrange(0, len(body), self.pick((1, 4, 4)))
            value = self.number().to_bytes(4, "little")[:self.pick((1, 4))]
            body[at:at + len(value)] = value
        if self.chance(0.1):
            code = self.random.randrange(len(Cmd) + 1)
        self.submit(code, bytes(body[:168]))

    def register(self):
        region = self.pick((vfio.REGS_BAR,) * 4 + (vfio.CONFIG, vfio.MSIX_BAR))
        offset, size = self.random.randrange(0, 48, 2), self.pick((1, 4, 4, 8))
        self.device.read(region, offset, size)
        self.device.write(region, offset, self.number() % 256**size, size)

    def unplug(self):
        self.device.unmap(EXTRA_RAM, len(self.device.extra))
        self.device.map(EXTRA_RAM, self.device.extra)

    def address(self):
        """Binds or unbinds a GID, or the administrator changes the grants."""
        device, index = self.device, self.pick((0, 1, 1, 2, 127))
        if self.chance(0.1):
            granted = device.mdev.get("addresses")
            for text in ("", granted):
                device.mdev.set("addresses", text)
        elif self.chance(0.4):
            device.command(Cmd.DESTROY_BIND, index=index or 1)
        else:
            device.bind(index, self.pick((
                device.gid, gid("fe80::1"),
                device.gid[:15] + self.random.randbytes(1))))

    def observe(self):
        self.device.mdev.listing(self.pick(
            ("qps", "cqs", "mrs", "gids", "refusals")))

    def rewrite_pages(self, end):
        """Another vCPU. Most of what it changes it puts back at once."""
        self.random.seed(self.case.rewriter)
        device, parent = self.device, os.getppid()
        while os.getppid() == parent:
            ring = self.pick([ring for ring in self.rings
                              if ring.device is device])
            address = self.pick((
                device.cmd_slot + self.random.randrange(8, 80, 4),
                ring.entries + self.random.randrange(0, PAGE, 4), ring.tail_at,
                self.random.randrange(RAM, end, 4)))
            old = device.word(address)
            device.set_word(address, self.number())
            if self.chance(0.95):
                device.set_word(address, old)
            time.sleep(0.005 * SLOW)

    def run(self):
        """Returns how many moves and list entries it made."""
        device, patience = self.device, self.device.patience
        self.submit = device.submit

        def recording(code, body):
            self.requests.append((code, body))
            return self.submit(code, body)
        device.submit = recording
        self.build()
        device.submit = self.submit
        if not (child := os.fork()):
            try:
                if self.case.rewriter is not None:
                    self.rewrite_pages(device.free)
            finally:
                os._exit(0)
        device.patience = 0.05
        try:
            return self.make_moves()
        finally:
            device.patience = patience
            os.kill(child, 9)
            os.waitpid(child, 0)

    def make_moves(self):
        down = 0
        for name, seed in self.case.moves:
            self.operations += 1
            self.random.seed(seed)
            try:
                getattr(self, name)()
            except OSError as error:
                down += error.errno == errno.ENODEV
            if down > 3:
                break
        return self.operations
