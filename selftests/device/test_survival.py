#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""Connections go on through a pause, a save and a move, with no guest.

SURVIVAL_SEEDS says how many random programs are moved.
"""

import errno
import os
import random
import threading
import time
from itertools import product

from driver import abi, group
from driver.abi import PAGE, Cmd, Event, Flag, Op, State, Status, Type
from driver.fixtures import BAD_KEY_EVENT, SPARE, new_device, refused, user_pd
from driver.group import (Tally, await_state, counted, losses, members, move,
                          timeouts)
from driver.linked import End, connect, new_psn, same
from driver.migration import Mig
from driver.objects import GRH_SIZE, Cq, DmaMr, FastMr, Mr, Qp, Srq
from driver.script import FAULTS, Script
from driver.vfio import take_signal
from harness import ktap
from harness.ktap import SLOW, case, equal, note, wait_for
from harness.trace import Trace

SEEDS = int(os.environ.get("SURVIVAL_SEEDS") or len(FAULTS))
DISTURBANCES = (
    lambda a, b: move(a), lambda a, b: move(b), lambda a, b: move(*{a, b}),
    lambda a, b: a.pause(), lambda a, b: b.pause())


def on_each_path(function):
    """A case for the direct path and for Soft-RoCE, in one guest and two."""
    def run(direct, across):
        with members(direct) as (a, b):
            function(a, b if across else a)
            equal([counted(one, "qps_lost") for one in (a, b)], [0, 0], "lost")

    for name, direct in (("direct", "all"), ("rxe", "off")):
        for where, across in (("within", False), ("across", True)):
            ktap.add_case(f"{function.__name__}_{name}_{where}", run, direct,
                          across)


@on_each_path
def each_request_runs_once(a, b):
    """Each time, some messages have found no receive."""
    tally = Tally(a, b)
    for disturb in DISTURBANCES * 2:
        tally.post(3)
        disturb(a, b)
        tally.post(1)
        tally.settle()
    equal(a.events() + b.events(), [], "events")
    copied = counted(a, "direct_tx")
    tally.check()
    equal(counted(a, "direct_tx") > copied, a.mdev.get("direct") == "all",
          "whether the direct path is back")


@on_each_path
def inline_data_is_that_of_the_post(a, b):
    """The payloads wait in the host, in the ring, and on the shelf."""
    sender, receiver = connect(End(a), End(b))
    sent = []

    def post():
        sent.append(sender.source.randomize()[:100 + len(sent)])
        sender.qp.post(Op.SEND, sender.source.sge(len(sent[-1])),
                       flags=Flag.SIGNALED | Flag.INLINE)
        sender.source.randomize()

    for disturb in DISTURBANCES:
        post()
        disturb(a, b)
        post()
    for data in sent:
        receiver.qp.receive(receiver.sink.sge())
        equal(receiver.cq.take().length, len(data), "length")
        equal(receiver.sink.read()[:len(data)], data)
        sender.cq.take()


@on_each_path
def an_srq_runs_dry(a, b):
    """Three QPs share it. Each message takes one receive, in order."""
    srq = Srq(pd := user_pd(b), 32)
    cq, sink = Cq(b, pd.ctx), Mr(pd)
    links = [connect(End(a), End(b, pd=pd, cq=cq, shared=srq))
             for _ in range(3)]
    for number in range(8):
        for sender, _ in links:
            sender.qp.post(Op.SEND_IMM, imm=number)
    heard = {receiver.qp.handle: [] for _, receiver in links}
    for turn, disturb in enumerate((*DISTURBANCES, DISTURBANCES[0])):
        for number in range(4 * turn, 4 * turn + 4):
            srq.receive(sink.sge(), wr_id=number)
        disturb(a, b)
        cqes = [cq.take() for _ in range(4)]
        equal(sorted(cqe.wr_id for cqe in cqes),
              list(range(4 * turn, 4 * turn + 4)), "the receives")
        for cqe in cqes:
            heard[cqe.qp].append(cqe.imm)
    equal(list(heard.values()), [list(range(8))] * 3)
    for sender, _ in links:
        for _ in range(8):
            sender.cq.take()
    equal(a.events() + b.events(), [], "events")


@on_each_path
def a_full_cq_loses_nothing(a, b):
    ends = connect(*(End(device, pd=(pd := user_pd(device)),
                         cq=Cq(device, pd.ctx, 2)) for device in (a, b)))
    for number in range(12):
        if number < 8:
            ends[1].qp.receive(wr_id=number)
        ends[0].qp.post(Op.SEND_IMM, wr_id=number, imm=number)
    for disturb in DISTURBANCES:
        disturb(a, b)
    for number in range(12):
        if number >= 8:
            ends[1].qp.receive(wr_id=number)
        for end in ends:
            end.cq.bell(abi.BELL_POLL)
            cqe = end.cq.take()
            equal(cqe.wr_id, number)
        equal(cqe.imm, number)


@on_each_path
def a_connection_is_made_across_moves(a, b):
    """The first end sends before the second is connected."""
    first, second = End(a), End(b)
    second.qp.receive(second.sink.sge())
    move(*{a, b})
    first.qp.ready_to_receive(second.qp)
    move(a)
    first.qp.ready_to_send()
    data = first.source.randomize()
    first.qp.post(Op.SEND, first.source.sge())
    move(b)
    second.qp.ready_to_receive(first.qp)
    a.pause()
    first.cq.take()
    second.cq.take()
    equal(second.sink.read(), data)
    second.qp.ready_to_send()
    second.check(first)

    # Both keep their names through a reset, and meet new QPs too.
    for end in (first, second):
        end.qp.reset()
        end.qp.init()
    for ends in (connect(first, End(b)), connect(End(a), second)):
        ends[0].check(ends[1])


@on_each_path
def attributes_stay(a, b):
    end, peer = End(a), End(b)
    connect(end, peer, timeout=17, retry_cnt=5, rnr_retry=6, max_rd_atomic=2)
    end.qp.modify(state=State.RTS, min_rnr_timer=3, access=abi.Access(3))
    before = a.command(Cmd.QUERY_QP, handle=end.qp.handle)
    for disturb in DISTURBANCES:
        disturb(a, b)
        equal(a.command(Cmd.QUERY_QP, handle=end.qp.handle), before)
    peer.qp.post(Op.WRITE, peer.source.sge(), **end.sink.target())
    peer.cq.take()
    peer.qp.post(Op.READ, peer.source.sge(), **end.sink.target())
    assert peer.cq.next().status, "the QP has gained the right to be read"


def write_with_a_bad_key(sender, responder, ahead):
    """That many good writes go first."""
    target = responder.sink.target()
    for _ in range(ahead):
        sender.qp.queue(Op.WRITE, sender.source.sge(), flags=0, **target)
    target["rkey"] ^= 1
    sender.qp.post(Op.WRITE, sender.source.sge(8), **target)


@on_each_path
def a_refused_request_fails_both_ends(a, b):
    """It runs before the stop, or when the responder is already quiet."""
    for disturb, shared, ahead in product(DISTURBANCES[:2], (0, 1), (0, 15)):
        pd = user_pd(b)
        sender, responder = connect(End(a, 32 * PAGE), End(
            b, 32 * PAGE, pd=pd, shared=Srq(pd) if shared else None))
        write_with_a_bad_key(sender, responder, ahead)
        disturb(a, b)
        sender.cq.take(Status.REM_ACCESS_ERR)
        responder.await_failure()
        for event in (BAD_KEY_EVENT, Event.LAST_WQE)[:1 + shared]:
            b.await_event(event, responder.qp.handle)
        equal(a.events() + b.events(), [], "more events")


@on_each_path
def a_refused_request_fails_a_responder_whose_send_waits(a, b):
    """The send has found no receive, so the responder is quiet early."""
    for disturb in DISTURBANCES[:3]:
        sender, responder = connect(End(a, 128 * PAGE), End(b, 128 * PAGE))
        responder.qp.post(Op.SEND, responder.source.sge(8))
        write_with_a_bad_key(sender, responder, 15)
        disturb(a, b)
        sender.cq.take(Status.REM_ACCESS_ERR)
        responder.await_failure()
        responder.cq.take(Status.WR_FLUSH_ERR)
        b.await_event(BAD_KEY_EVENT, responder.qp.handle)
        equal(a.events() + b.events(), [], "more events")


@on_each_path
def a_fast_registration_stays_valid(a, b):
    owner, peer = connect(End(a, kernel=True), End(b, kernel=True))
    fast = FastMr(owner.pd)
    for disturb in DISTURBANCES:
        fast.register(owner.qp)
        owner.cq.take()
        disturb(a, b)
        data = peer.source.randomize()
        peer.qp.post(Op.WRITE, peer.source.sge(), **fast.target(PAGE + 1))
        peer.cq.take()
        equal(fast.read()[PAGE + 1:2 * PAGE + 1], data)
        owner.qp.receive()
        peer.qp.post(Op.SEND_INV, imm=fast.key)
        peer.cq.take()
        equal(owner.cq.take().imm, fast.key, "the invalidated key")
    move(a)
    peer.qp.post(Op.WRITE, peer.source.sge(), **fast.target())
    peer.cq.take(Status.REM_ACCESS_ERR)


@on_each_path
def datagrams_find_their_qp_and_name_their_source(a, b):
    qps = [Qp(user_pd(device), Type.UD).connect() for device in (a, b)]
    mrs = [Mr(qp.pd) for qp in qps]
    for disturb in DISTURBANCES:
        for qp, mr in zip(qps, mrs):
            qp.receive(mr.sge())
        disturb(a, b)
        for qp, peer in (qps, qps[::-1]):
            qp.send_to(peer, flags=0)
            cqe = peer.cq.take()
            equal((cqe.src_qp, cqe.length), (qp.qpn, GRH_SIZE))


def a_waiting_datagram_has_the_bytes_of_its_post(doorbell):
    """UCX can reuse the buffer of a datagram that a NIC would have sent."""
    with members(doorbell=doorbell) as (a, b):
        qp, peer = (Qp(user_pd(one), Type.UD).connect() for one in (a, b))
        source, sink = Mr(qp.pd, 100), Mr(peer.pd)
        peer.receive(sink.sge())
        data = source.randomize()
        with group.dropping(100):
            qp.send_to(peer, source.sge())
            wait_for(lambda: counted(a, "group_tx"), "a poll")
            source.randomize()
        peer.cq.take()
        equal(sink.read()[GRH_SIZE:][:100], data)


for mode in ("trap", "poll"):
    ktap.add_case(f"a_waiting_datagram_has_the_bytes_of_its_post_{mode}",
                  a_waiting_datagram_has_the_bytes_of_its_post, mode)


@on_each_path
def a_hundred_qps_are_blocked(a, b):
    """Their aliases and their questions each need several messages."""
    pds = [user_pd(device) for device in (a, b)]
    cqs = [Cq(pd.device, pd.ctx, 128) for pd in pds]
    links = [[Qp(pd, size=1, cq=cq) for pd, cq in zip(pds, cqs)]
             for _ in range(100)]
    for qp, peer in links:
        qp.connect(peer)
        peer.connect(qp)
        qp.post(Op.SEND_IMM, imm=peer.handle)
    with timeouts(drain=2000 * SLOW):
        for device in (b, a):
            move(device)
            equal(losses(a) | losses(b), set(), "causes of lost QPs")
    for _, peer in links:
        peer.receive()
    cqes = [cqs[1].take() for _ in links]
    equal(sorted((cqe.qp, cqe.imm) for cqe in cqes),
          [(peer.handle, peer.handle) for _, peer in links])
    equal(len({cqs[0].take().qp for _ in links}), len(links), "senders")


class Restless(Script):
    """Its guests move or pause at random, after a doorbell."""

    def __init__(self, seed, one, other, chance):
        super().__init__(seed, one, other)
        self.moves, dice = 0, random.Random(seed)

        def after(action, odds):
            def act(*arguments):
                action(*arguments)
                if dice.random() < chance * odds:
                    dice.choice(DISTURBANCES)(one, other)
                    self.moves += 1
            return act

        for end in (self.a, self.b):
            end.post, end.receive = after(end.post, 1), after(end.receive, 0.1)

    def await_posted(self):
        """The counter of receives also counts those that a move repeats."""
        def has_posted(mdev):
            stats = mdev.stats()
            return stats["cqe_ctx_used"] == stats["missing_cqe"] and all(
                qp["rq_waiting"] == "0" for qp in mdev.listing("qps"))
        for end in (self.a, self.b):
            wait_for(lambda: has_posted(end.device.mdev), "the receives")


def random_programs_move(direct, across):
    total = 0
    for seed in range(across, SEEDS, 2):
        outcomes = []
        for chance in (0, 0.4):
            with members(direct) as (a, b):
                script = Restless(seed, a, b if across else a, chance)
                try:
                    outcomes.append(script.run())
                except AssertionError:
                    note(f"seed {seed}, {script.moves} moves: {script}")
                    raise
                equal(counted(a, "qps_lost") + counted(b, "qps_lost"), 0)
        same(outcomes[1], outcomes[0], f"seed {seed}")
        total += script.moves
    note(f"{total} moves and pauses")
    assert total


for name, direct in (("direct", "all"), ("rxe", "off")):
    for where, across in (("within", 0), ("across", 1)):
        ktap.add_case(f"random_programs_move_{name}_{where}",
                      random_programs_move, direct, across,
                      seconds=60 * SEEDS)


@case
def guests_stop_at_the_same_moment():
    with members("off") as (a, b):
        tally = Tally(a, b)
        for _ in range(5):
            tally.post()
            threads = [threading.Thread(target=move, args=(device,))
                       for device in (a, b)]
            for thread in threads:
                thread.start()
            for thread in threads:
                thread.join()
            tally.settle()


@case
def a_polled_program_moves():
    with members(doorbell="poll") as (a, b):
        tally = Tally(a, b)
        for disturb in DISTURBANCES:
            tally.post()
            disturb(a, b)
            tally.settle()


@case
def a_pause_keeps_a_native_peer():
    """The peer works on, and the guest hears of it when it runs again."""
    with members() as (device, _), \
            new_device(SPARE, 2, doorbell="trap") as native:
        device.mdev.set("group_peers", "")
        tally = Tally(device, native)
        ours, theirs = tally.ends
        ours.qp.receive(ours.sink.sge(8))
        ours.cq.bell(abi.BELL_ARM)
        device.enter(Mig.STOP)
        take_signal(device.vectors[2], 0)
        data = theirs.source.randomize()[:100]
        theirs.qp.post(Op.WRITE, theirs.source.sge(100), **ours.sink.target(8))
        theirs.qp.post(Op.SEND, theirs.source.sge(8))
        theirs.cq.take(), theirs.cq.take()
        equal(ours.sink.read()[8:108], data)
        ours.cq.take()
        assert not take_signal(device.vectors[2], 0.1), "it has interrupted"
        device.enter(Mig.RUNNING)
        assert take_signal(device.vectors[2], 1), "no interrupt"
        tally.check()
        equal([counted(device, name) for name in ("qps_shelved", "group_tx")],
              [0, 0])


def a_native_peer_is_lost(peers):
    """Outside the group nothing is sent. Inside, the peer's CM answers."""
    with members() as (device, _), \
            new_device(SPARE, 2, doorbell="trap") as native:
        for one in (device, device.spare):
            one.mdev.set("group_peers", peers)
        own, tally = Tally(device, device), Tally(device, native)
        tally.check()
        equal({qp["peer"]: qp["peril"] for qp in device.mdev.listing("qps")},
              {group.OURS: "-", SPARE: "native"})
        equal(counted(device, "group_tx") > 0, bool(peers), "messages")
        unused = End(device)
        source = device.mdev
        move(device)
        tally.await_loss(0)
        equal(source.listing("refusals"),
              [dict(kind="move", address=SPARE, cause="native")])
        own.check()
        Tally(device, native).check()

        # An old QP has another number on the host than the peer is told.
        if peers:
            unused.connect(End(native), 0)
            unused.await_failure()
        else:
            with refused(device, "bad_state", errno.ENODEV):
                unused.connect(End(native), 0)
        assert "renumbered" in losses(device), losses(device)


ktap.add_case("a_native_peer_is_lost_outside_the_prefix",
              a_native_peer_is_lost, "")
ktap.add_case("a_native_peer_is_lost_inside_the_prefix",
              a_native_peer_is_lost, SPARE)


@case
def a_drained_qp_is_lost_alone():
    with members() as (a, b):
        kept, drained = Tally(a, b), Tally(a, b)
        drained.check()
        drained.ends[0].qp.modify(state=State.SQD)
        equal([qp["peril"] for qp in a.mdev.listing("qps")], ["-", "state"])
        a.pause()
        drained.await_loss(0)
        equal(losses(a), {"state"})
        kept.check()


def an_old_snapshot_repeats_nothing(direct):
    with members(direct) as (a, b):
        tally, own = Tally(a, b), Tally(a, a)
        tally.post()
        own.post()
        data, memory = a.save(), a.ram[:]
        indexes = [(ring, ring.index) for end in (tally.ends[0], *own.ends)
                   for ring in (end.qp.sq, end.qp.rq, end.cq.ring)]
        a.enter(Mig.RUNNING)
        tally.settle()
        sums = tally.sums()

        a.restore(data)
        a.ram[:] = memory
        for ring, index in indexes:
            ring.index = index
        a.enter(Mig.RUNNING)
        for index, device in enumerate((a, b)):
            tally.await_loss(index)
            equal(losses(device), {"stale"})
        equal(tally.sums()[1], sums[1], "the peer's sum")
        own.settle()
        Tally(a, b).check()


for name, direct in (("direct", "all"), ("rxe", "off")):
    ktap.add_case(f"an_old_snapshot_repeats_nothing_{name}",
                  an_old_snapshot_repeats_nothing, direct)


@case
def a_peer_that_does_not_come_back_is_lost():
    with members() as (a, b), timeouts(move=500):
        tally = Tally(a, b)
        tally.check()
        a.save()
        start = time.monotonic()
        tally.await_loss(1)
        assert time.monotonic() - start > 0.4, "it has not waited"
        equal(losses(b), {"silent"})
        a.enter(Mig.RUNNING)
        tally.await_loss(0)
        Tally(a, b).check()


@case
def a_silent_peer_delays_a_stop_by_the_timeout():
    """Only the QP that has a send outstanding is lost."""
    with members("off") as (a, b), timeouts(drain=300):
        idle, busy = Tally(a, b), Tally(a, b)
        for tally in (idle, busy):
            tally.check()
        busy.ends[0].qp.post(Op.SEND)
        with group.dropping(100):
            start = time.monotonic()
            a.stop()
            seconds = time.monotonic() - start
        assert 0.3 <= seconds < 2, f"the stop took {seconds} s"
        equal(losses(a), {"silent"})
        a.enter(Mig.RUNNING)
        busy.await_loss(0)
        # Until b has heard of the stop, a send of b's would be outstanding.
        await_state(a, "live")
        idle.check()


def killed(victim, step):
    """QEMU ends at that step of a's move. Nothing runs twice, or hangs."""
    with members("off") as (a, b), timeouts(drain=200, move=400):
        # Soft-RoCE takes a retry_cnt of 7 to mean for ever.
        tally = Tally(a, b, timeout=14, retry_cnt=3)
        tally.post()
        wait_for(lambda: tally.sums() == [1, 1], "the first atomics")
        saved = []
        steps = [a.data_size, a.stop, lambda: saved.append(a.save()),
                 lambda: a.spare.restore(saved[0])]
        for action in steps[:step]:
            action()
        if victim == "destination":
            a.spare.reset()
            a.enter(Mig.RUNNING)
            return tally.settle()
        dead, alive = (a, b) if victim == "source" else (b, a)
        dead.reset()
        if victim == "peer":
            move(a)
        end = tally.ends[alive is b]
        end.qp.post(Op.SEND)
        wait_for(lambda: end.qp.state() == State.ERR, "the failure")
        equal(tally.sums()[alive is b], 1, "the survivor's sum")
        a.spare.reset()
        Tally(dead.start(), alive).check()


for victim in ("source", "destination", "peer"):
    for step, name in enumerate(("warned", "stopped", "saved", "loaded"), 1):
        ktap.add_case(f"{victim}_is_killed_when_{name}", killed, victim, step)


@case
def a_destination_outside_the_group_refuses():
    with members() as (a, b):
        tally = Tally(a, b)
        tally.post()
        await_state(a, "live")
        a.spare.mdev.set("group_peers", "192.0.2.0/24")
        with refused(a.spare, "mig_refused", errno.ENOKEY):
            a.spare.restore(a.save())
        equal(a.spare.mdev.listing("refusals")[-1]["cause"], "group")
        a.enter(Mig.RUNNING)
        tally.settle()


@case
def a_guest_joins_its_group_late():
    with members() as (a, b):
        for device in (a, b):
            device.mdev.set("group_peers", "")
        early = Tally(a, b)
        early.check()
        for device in (a, b):
            device.mdev.configure(**group.MEMBER)
        late = Tally(a, b)
        late.check()
        move(a, b)
        early.check()
        late.check()


@case
def events_and_counters_cover_each_step():
    with members() as (a, b):
        tally = Tally(a, b)
        tally.check()
        with Trace(b.mdev, 2) as trace:
            move(a)
            tally.check()
        equal([event["to"] for event in trace.of("group_state")],
              ["DRAINING", "QUIET", "SHELVED", "JOINED", "LIVE"])
        equal([event["to"] for event in trace.of("qp_hold")],
              ["FROZEN", "QUIET", "SHELVED", "FROZEN", "NONE"])
        equal([trace.counters[name] for name in (
            "qps_shelved", "qps_resumed", "group_tx", "group_rx")],
            [1, 1, len(trace.of("group_msg", direction="TX")),
             len(trace.of("group_msg", direction="RX"))])


@case
def a_late_inline_send_still_fails_after_a_move():
    """Its bytes may have changed before polling found it."""
    with members(doorbell="poll") as (a, b):
        sender, receiver = connect(End(a), End(b))
        for _ in range(20):
            sender.check(receiver)
        b.stop()
        sender.qp.post(Op.SEND, sender.source.sge(8), flags=Flag.INLINE)
        move(a)
        b.enter(Mig.RUNNING)
        receiver.qp.receive(receiver.sink.sge())
        assert sender.cq.next().status, "it has succeeded"


@case
def a_corrupt_ring_races_with_a_reconnection():
    """However the race ends, the failed QP has no link and takes no write."""
    rng = random.Random(1)
    with members() as (a, b):
        for _ in range(40):
            victim, writer, psn = End(a), End(b), new_psn()
            victim.connect(writer, psn)
            writer.connect(victim, psn, timeout=10, retry_cnt=1)
            victim.check(writer)
            a.pause()
            time.sleep(rng.random() * 0.003)
            a.set_word(victim.qp.sq.tail_at, 1000)
            victim.qp.bell()
            victim.await_failure()
            writer.qp.post(Op.WRITE, writer.source.sge(),
                           **victim.sink.target())
            assert writer.cq.next().status, "a failed QP has taken a write"
            for end in (victim, writer):
                end.qp.destroy()


@case
def a_peer_that_never_retries_finds_every_receive():
    """A kernel's long buffers must first be registered on the new host."""
    with members("off") as (a, b):
        sender, receiver = connect(
            End(a), End(b, 12 * PAGE, kernel=True), rnr_retry=0)
        dma = DmaMr(receiver.pd)
        for _ in range(16):
            receiver.qp.receive((receiver.sink.memory, 12 * PAGE, dma.key))
        sender.qp.post(Op.WRITE, **receiver.sink.target())
        sender.cq.take()
        b.hand_over(b.spare)
        for _ in range(16):
            sender.qp.post(Op.SEND, sender.source.sge())
        b.enter(Mig.RUNNING)
        for _ in range(16):
            sender.cq.take()
            receiver.cq.take()


ktap.main()
