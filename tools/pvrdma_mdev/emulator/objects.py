# SPDX-License-Identifier: GPL-2.0
"""Verbs objects. Keyword arguments replace fields of the command or WQE."""

from __future__ import annotations

import os
from typing import Any, Sequence

from . import abi
from .abi import (ALL_ACCESS, PAGE, Access, Cmd, Flag, Kind, Layout, Op,
                  Record, State, Status, Type)
from .device import Device, Ring, pages
from .expect import equal, wait_for

QKEY = 0x1234
MAD_SIZE = 256
GRH_SIZE = 40

# An address, a length and a key.
Sge = tuple[int, int, int]


def stride(header: Layout, sges: int) -> int:
    return 1 << (header.size + sges * abi.SGE.size - 1).bit_length()


def entry(layout: Layout, sges: Sequence[Sge],
          fields: dict[str, Any]) -> bytes:
    return layout.pack(**{"num_sge": len(sges)} | fields) + b"".join(
        abi.SGE.pack(*sge) for sge in sges)


class Object:
    kind: str

    def create(self, device: Device, fields: dict[str, Any],
               overrides: dict[str, Any]) -> None:
        self.device = device
        self.reply = device.command(Cmd[f"CREATE_{self.kind}"],
                                    **fields | overrides)
        self.handle: int = self.reply.handle

    def destroy(self) -> None:
        self.device.command(Cmd[f"DESTROY_{self.kind}"], handle=self.handle)


class Pd(Object):
    kind = "PD"

    def __init__(self, device: Device, ctx: int = 0) -> None:
        self.ctx = ctx
        self.create(device, {"handle": ctx}, {})


class Mr(Object):
    """A user MR. Its address for verbs is .start; .memory is the guest's."""

    kind = "MR"

    def __init__(self, pd: Pd, size: int = PAGE, offset: int = 0, /,
                 **overrides: int) -> None:
        count = pages(offset + size)
        base = pd.device.allocate(count * PAGE)
        self.memory = base + offset
        self.start: int = overrides.get("start", 0x7f0000000000 + offset)
        self.size = size
        self.create(pd.device, dict(
            start=self.start, length=size, pd=pd.handle, access=ALL_ACCESS,
            npages=count, pdir=pd.device.describe(base, count)), overrides)
        self.key: int = self.reply.lkey

    def sge(self, length: int | None = None, offset: int = 0) -> Sge:
        return (self.start + offset, self.size if length is None else length,
                self.key)

    def target(self, offset: int = 0) -> dict[str, Any]:
        return {"remote": self.start + offset, "rkey": self.key}

    def read(self) -> bytes:
        return self.device.load(self.memory, self.size)

    def randomize(self) -> bytes:
        self.device.store(self.memory, os.urandom(self.size))
        return self.read()


class DmaMr(Object):
    kind = "MR"

    def __init__(self, pd: Pd, /, **overrides: int) -> None:
        self.create(pd.device, dict(pd=pd.handle, kind=Kind.DMA,
                                    access=Access.LOCAL_WRITE), overrides)
        self.key: int = self.reply.lkey


class FastMr(Mr):
    def __init__(self, pd: Pd, count: int = 4, /, **overrides: int) -> None:
        self.create(pd.device, dict(pd=pd.handle, kind=Kind.FAST_REG,
                                    npages=count), overrides)
        self.key = self.reply.lkey
        self.size = count * PAGE
        self.start = self.memory = pd.device.allocate(self.size)
        self.pdir = pd.device.describe(self.memory, count)

    def register(self, qp: "Qp", /, **overrides: int) -> None:
        self.key = self.key & ~0xff | (self.key + 1) & 0xff
        qp.post(Op.FAST_REG, **dict(
            start=self.start, pdir=self.pdir, page_shift=12, rkey=self.key,
            npages=pages(self.size), length=self.size,
            access=ALL_ACCESS) | overrides)


class Cq(Object):
    kind = "CQ"

    def __init__(self, device: Device, ctx: int = 0, size: int = 64, /,
                 **overrides: int) -> None:
        self.ctx = ctx
        count = 1 + pages(size * abi.CQE.size)
        base = device.allocate(count * PAGE)
        self.ring = Ring(device, base, 8, 1, size, abi.CQE.size)
        self.create(device, dict(ctx=ctx, cqe=size, npages=count,
                                 pdir=device.describe(base, count)), overrides)

    def next(self) -> Record:
        """Waits for a CQE, whatever its status."""
        self.raw = wait_for(self.ring.pop, "a CQE", self.device.patience)
        return abi.CQE.unpack(self.raw)

    def take(self, status: Status = Status.SUCCESS) -> Record:
        cqe = self.next()
        equal(Status(cqe.status), status, "status")
        return cqe

    def bell(self, bell: tuple[int, int]) -> None:
        self.device.ring(self.ctx, bell, self.handle)


class Srq(Object):
    kind = "SRQ"

    def __init__(self, pd: Pd, size: int = 16, sges: int = 2, /,
                 **overrides: int) -> None:
        self.ctx = pd.ctx
        step = stride(abi.WQE_RECV, sges)
        count = 1 + pages(size * step)
        base = pd.device.allocate(count * PAGE)
        self.rq = Ring(pd.device, base, 8, 1, size, step)
        self.create(pd.device, dict(
            pd=pd.handle, max_wr=size, max_sge=sges, npages=count,
            pdir=pd.device.describe(base, count)), overrides)

    def receive(self, *sges: Sge, **fields: int) -> None:
        self.rq.push(entry(abi.WQE_RECV, sges, fields))
        self.device.ring(self.ctx, abi.BELL_SRQ, self.handle)


class Qp(Object):
    """It gets a CQ of its own unless one is given."""

    kind = "QP"

    def __init__(self, pd: Pd, kind: Type = Type.RC, /, size: int = 16,
                 sges: int = 2, cq: Cq | None = None,
                 shared: Srq | None = None, **overrides: int) -> None:
        device = pd.device
        self.pd, self.ctx, self.type = pd, pd.ctx, kind
        self.cq = cq or Cq(device, pd.ctx)
        send, recv = stride(abi.WQE_RDMA, sges), stride(abi.WQE_RECV, sges)
        send_pages = pages(size * send)
        count = 1 + send_pages + (0 if shared else pages(size * recv))
        base = device.allocate(count * PAGE)
        self.sq = Ring(device, base, 0, 1, size, send)
        self.rq = Ring(device, base, 8, 1 + send_pages, size, recv)
        self.create(device, dict(
            pd=pd.handle, type=kind, pdir=device.describe(base, count),
            send_cq=self.cq.handle, recv_cq=self.cq.handle, npages=count,
            send_pages=send_pages, send_wr=size, recv_wr=size, send_sge=sges,
            recv_sge=sges, is_srq=bool(shared),
            srq=shared.handle if shared else 0), overrides)
        self.qpn: int = self.reply.qpn

    def modify(self, **fields: object) -> None:
        mask = sum(abi.MASK.get(name, 0) for name in fields)
        self.device.command(Cmd.MODIFY_QP, **dict(
            handle=self.handle, mask=mask, path_port=1) | fields)

    def state(self) -> State:
        return State(self.device.command(Cmd.QUERY_QP,
                                         handle=self.handle).state)

    def reset(self) -> None:
        self.modify(state=State.RESET)
        self.sq.index = self.rq.index = 0
        self.device.store(self.sq.tail_at, bytes(16))

    def init(self, **overrides: int) -> "Qp":
        fields: dict[Type, dict[str, int]] = {
            Type.RC: dict(port=1, access=ALL_ACCESS),
            Type.UD: dict(port=1, qkey=QKEY), Type.GSI: dict(qkey=0x80010000)}
        self.modify(**dict(state=State.INIT, pkey_index=0, **fields[self.type])
                    | overrides)
        return self

    def ready_to_receive(self, peer: "Qp", **overrides: object) -> None:
        self.modify(**dict(
            state=State.RTR, dgid=peer.device.gid, dest_qpn=peer.qpn, mtu=3,
            rq_psn=0, max_dest_rd_atomic=4, min_rnr_timer=12) | overrides)

    def ready_to_send(self, **overrides: int) -> None:
        self.modify(**dict(state=State.RTS, sq_psn=0, timeout=18, retry_cnt=7,
                           rnr_retry=7, max_rd_atomic=4) | overrides)

    def connect(self, peer: "Qp | None" = None, psn: int = 0,
                **overrides: int) -> "Qp":
        self.init()
        if peer:
            self.ready_to_receive(peer, rq_psn=psn)
            self.ready_to_send(sq_psn=psn, **overrides)
        else:
            self.modify(state=State.RTR)
            self.modify(state=State.RTS, sq_psn=0)
        return self

    def queue(self, opcode: int, *sges: Sge, **fields: Any) -> None:
        layout = (abi.WQE_UD if self.type != Type.RC else
                  abi.WQE_FAST_REG if opcode == Op.FAST_REG else
                  abi.WQE_ATOMIC if opcode in (Op.CMP_SWAP, Op.FETCH_ADD) else
                  abi.WQE_RDMA)
        self.sq.push(entry(layout, sges, dict(
            opcode=opcode, flags=Flag.SIGNALED) | fields))

    def bell(self, bell: tuple[int, int] = abi.BELL_SEND) -> None:
        self.device.ring(self.ctx, bell, self.handle)

    def post(self, opcode: int, *sges: Sge, **fields: Any) -> None:
        self.queue(opcode, *sges, **fields)
        self.bell()

    def address_of(self, peer: "Qp") -> dict[str, Any]:
        return dict(qpn=peer.qpn, qkey=QKEY, dgid=peer.device.gid,
                    port_pd=1 << 24 | self.pd.handle)

    def send_to(self, peer: "Qp", *sges: Sge, **fields: Any) -> None:
        self.post(Op.SEND, *sges, **self.address_of(peer) | fields)

    def receive(self, *sges: Sge, **fields: int) -> None:
        self.rq.push(entry(abi.WQE_RECV, sges, fields))
        self.bell(abi.BELL_RECV)


class Gsi(Qp):
    """QP1, with one buffer for each direction."""

    def __init__(self, device: Device) -> None:
        super().__init__(Pd(device), Type.GSI)
        self.key = DmaMr(self.pd).key
        self.outbox, self.inbox = device.allocate(PAGE), device.allocate(PAGE)
        self.connect()

    def listen(self, length: int = GRH_SIZE + MAD_SIZE) -> None:
        self.receive((self.inbox, length, self.key))

    def tell(self, peer: Qp, message: bytes, **fields: Any) -> None:
        self.device.store(self.outbox, message)
        self.send_to(peer, (self.outbox, len(message), self.key), **fields)


def cm_message(attribute: int = 0x14, data: bytes = b"",
               management_class: int = 7) -> bytes:
    """By default a ready-to-use message."""
    return (bytes([1, management_class, 2, 3]) + bytes(12) +
            attribute.to_bytes(2, "big") + bytes(6) + data).ljust(MAD_SIZE,
                                                                  b"\0")
