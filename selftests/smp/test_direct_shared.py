#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""The direct path for what several QPs share: SRQs, keys and atomic words.

Each may be used without the host device only until one QP needs that device.
"""

from driver.abi import PAGE, Op, State, Status
from driver.fixtures import counted, user_pd
from driver.linked import (End, connect, in_each_form, moved, new_psn, pair,
                           publish, two_devices, unlinked, words)
from driver.objects import Cq, FastMr, Mr, Srq
from harness import ktap
from harness.ktap import case, equal, wait_for

# A message of this length is copied in several pieces.
LONG = 40 * PAGE


class Server:
    """An SRQ whose receive number N has the Nth slot of one buffer."""

    def __init__(self, device, slots, length=8):
        self.pd, self.length = user_pd(device), length
        self.srq, self.cq = Srq(self.pd, 64), Cq(device, self.pd.ctx, 128)
        self.buffer = Mr(self.pd, slots * length)

    def end(self):
        return End(self.pd.device, pd=self.pd, cq=self.cq, shared=self.srq)

    def receive(self, *slots):
        for slot in slots:
            self.srq.receive(self.buffer.sge(self.length, slot * self.length),
                             wr_id=slot)

    def take(self):
        """The next message's QP, slot and bytes."""
        cqe = self.cq.take()
        return cqe.qp, cqe.wr_id, self.pd.device.load(
            self.buffer.memory + cqe.wr_id * self.length, cqe.length)


@in_each_form
def four_senders_share_an_srq_while_another_qp_joins(ours, theirs):
    server, count = Server(theirs, 8, LONG + 64), 12
    links = [connect(End(ours, LONG + 64), server.end()) for _ in range(4)]
    data = {b.qp.handle: a.source.randomize() for a, b in links}
    expected = {qp: [payload[number:number + (8, LONG)[number % 2]]
                     for number in range(count)]
                for qp, payload in data.items()}
    server.receive(*range(8))
    for a, b in links:
        for number, message in enumerate(expected[b.qp.handle]):
            a.qp.queue(Op.SEND, a.source.sge(len(message), number))
        a.qp.bell()
    for number in range(4 * count):
        if number == 2 * count:
            equal(moved(ours, "direct_fallbacks"), 0)
            late, its_end = unlinked(End(ours), server.end())
        qp, slot, message = server.take()
        assert message == expected[qp].pop(0), f"message {number} is wrong"
        server.receive(slot)
    assert moved(theirs, "direct_rx") >= 2 * count
    assert moved(ours, "fallback_srq")
    late.qp.post(Op.SEND, late.source.sge(8))
    equal(server.take()[0], its_end.qp.handle)


@in_each_form
def messages_of_one_qp_keep_their_order_across_both_paths(ours, theirs):
    """Each second one falls back, because its receive is late."""
    server, psn = Server(theirs, 2), new_psn()
    a, b = End(ours), server.end()
    a.connect(b, psn, rnr_retry=6)
    b.connect(a, psn, dict(min_rnr_timer=26))
    for _ in range(5):
        data = a.source.randomize()
        with counted(ours, "fallback_receive"):
            a.qp.post(Op.SEND, a.source.sge(8))
        a.qp.post(Op.SEND, a.source.sge(8, 8))
        server.receive(0, 1)
        equal([server.take()[1:] for _ in range(2)],
              [(0, data[:8]), (1, data[8:16])])
        for _ in range(2):
            a.cq.take()
    equal([moved(ours, "direct_tx"), moved(ours, "direct_fallbacks")], [5, 5])


@in_each_form
def a_closed_connection_loses_no_receive_and_slows_no_other(ours, theirs):
    server = Server(theirs, 3)
    (a, _), (closing, _), (failing, _) = (
        connect(End(ours), server.end(), rnr_retry=retries)
        for retries in (7, 7, 0))
    closing.qp.destroy()
    # The next receive is lent for this message, and then stranded.
    failing.qp.post(Op.SEND)
    failing.cq.take(Status.RNR_RETRY_EXC_ERR)
    server.receive(0, 1, 2)
    for _ in range(3):
        a.qp.post(Op.SEND, a.source.sge(8))
        a.cq.take()
    equal([server.take()[1] for _ in range(3)], [1, 2, 0])
    equal(moved(ours, "direct_tx"), 2)


@in_each_form
def a_stray_message_takes_no_other_qps_receive(ours, theirs):
    """A second QP of the peer aims at a QP that is linked already."""
    server, psn = Server(theirs, 2), new_psn()
    linked, target, late, its_end, stray = (
        End(ours), server.end(), End(ours), server.end(), End(ours))
    for end, peer in ((linked, target), (target, linked), (stray, target)):
        end.connect(peer, psn)
    late.connect(its_end, psn, rnr_retry=6)
    its_end.connect(late, psn, dict(min_rnr_timer=30))
    with counted(ours, "fallback_receive"):
        late.qp.post(Op.SEND)
    server.receive(0, 1)
    stray.qp.post(Op.SEND)
    late.cq.take()


@in_each_form
def a_failed_qp_gives_back_a_half_filled_receive(ours, theirs):
    server = Server(theirs, 1, 8 << 20)
    (a, _), (other, _) = (connect(End(ours, length), server.end())
                          for length in (8 << 20, PAGE))
    server.receive(0)
    a.qp.post(Op.SEND, a.source.sge())
    a.qp.modify(state=State.ERR)
    # The worker may have been quicker than the command.
    if a.cq.next().status == Status.SUCCESS:
        server.take()
        server.receive(0)
    data = other.source.randomize()
    other.qp.post(Op.SEND, other.source.sge(8))
    equal(server.take()[1:], (0, data[:8]))


def lend(a, b, mr):
    """B registers the MR and says so, as a storage client does."""
    a.qp.receive()
    mr.register(b.qp, flags=0)
    b.qp.post(Op.SEND, flags=0)
    a.cq.take()


def answer(a, b, mr):
    """A fills the MR and invalidates it, as a storage server does."""
    data = a.source.randomize()
    b.qp.receive()
    a.qp.queue(Op.WRITE, a.source.sge(), flags=0, **mr.target())
    a.qp.post(Op.SEND_INV, imm=mr.key)
    equal(b.cq.take().imm, mr.key)
    assert mr.read()[:len(data)] == data, "the payload is wrong"
    a.cq.take()
    return data


def check_is_invalid(a, mr):
    before = mr.read()
    a.source.randomize()
    a.qp.post(Op.WRITE, a.source.sge(), **mr.target())
    a.cq.take(Status.REM_ACCESS_ERR)
    assert mr.read() == before, "written after the invalidation"


@in_each_form
def storage_needs_no_host_device(ours, theirs):
    a, b = pair(ours, theirs, kernel=True)
    mr, closing = FastMr(b.pd), connect(End(ours), End(theirs, pd=b.pd))
    closing[0].qp.destroy()
    for number in range(300):
        lend(a, b, mr)
        if number % 3:
            answer(a, b, mr)
        else:
            b.qp.post(Op.LOCAL_INV, imm=mr.key)
            b.cq.take()
    for device in (ours, theirs):
        equal(moved(device, "direct_tx"), moved(device, "tx"))
    check_is_invalid(a, mr)


@in_each_form
def a_write_right_behind_a_copied_invalidation_fails(ours, theirs):
    a, b = pair(ours, theirs, kernel=True)
    mr = FastMr(b.pd)
    lend(a, b, mr)
    b.qp.receive()
    a.source.randomize()
    a.qp.queue(Op.SEND_INV, imm=mr.key)
    a.qp.post(Op.WRITE, a.source.sge(), **mr.target())
    a.cq.take()
    a.cq.take(Status.REM_ACCESS_ERR)
    equal(mr.read(), bytes(mr.size))


def lower_the_setting(a, b, mr):
    b.device.mdev.set("direct", "off")
    return a, b


def drain_the_queue(a, b, mr):
    for state in (State.SQD, State.RTS):
        b.qp.modify(state=state)
    return a, b


def connect_another_qp(a, b, mr):
    return unlinked(End(a.device, 512, kernel=True), End(b.device, pd=b.pd))


def send_from_the_mr(a, b, mr):
    a.qp.receive(a.sink.sge())
    b.qp.post(Op.SEND, mr.sge(8), flags=0)
    a.cq.take()
    return a, b


def valid_keys_reach_the_host_device(change):
    """The change comes between the registrations and their use."""
    with two_devices() as (ours, theirs):
        a, b = pair(ours, theirs, kernel=True)
        mrs = [FastMr(b.pd) for _ in range(5)]
        for mr in mrs:
            lend(a, b, mr)
        answer(a, b, mrs[0])
        a, b = change(a, b, mrs[1])
        for mr in mrs[1:] * 2:
            answer(a, b, mr)
            lend(a, b, mr)
        assert moved(ours, "tx") > moved(ours, "direct_tx")
        check_is_invalid(a, mrs[0])


for function in (lower_the_setting, drain_the_queue, connect_another_qp,
                 send_from_the_mr):
    ktap.add_case(f"keys_outlast_{function.__name__}",
                  valid_keys_reach_the_host_device, function)


@in_each_form
def a_key_that_the_host_device_never_had_can_be_invalidated(ours, theirs):
    a, b = pair(ours, theirs, kernel=True)
    mr = FastMr(b.pd)
    lend(a, b, mr)
    answer(a, b, mr)
    b.qp.receive()
    a.qp.post(Op.SEND_INV, imm=mr.key, flags=0)
    b.cq.take()
    publish(b.pd)
    b.qp.post(Op.LOCAL_INV, imm=mr.key)
    b.cq.take()
    lend(a, b, mr)
    answer(a, b, mr)


@case
def a_pd_with_too_many_valid_keys_is_published():
    with two_devices() as (ours, theirs):
        a, b = pair(ours, theirs, kernel=True)
        mrs = [FastMr(b.pd, 1) for _ in range(1025)]
        for mr in mrs:
            equal(moved(theirs, "direct_fallbacks"), 0)
            mr.register(b.qp)
            b.cq.take()
        equal(moved(theirs, "fallback_opcode"), 1)
        theirs.mdev.set("direct", "off")
        for mr in (mrs[0], *mrs[-2:]):
            answer(a, b, mr)


@case
def a_key_works_for_a_request_that_was_sent_before_the_link():
    with two_devices() as (ours, theirs):
        first, b = pair(ours, theirs, kernel=True)
        mr = FastMr(b.pd)
        lend(first, b, mr)
        a, late, psn = End(ours), End(theirs, pd=b.pd), new_psn()
        a.connect(late, psn, timeout=15)
        data = a.source.randomize()
        a.qp.post(Op.WRITE, a.source.sge(), **mr.target())
        late.connect(a, psn)
        a.cq.take()
        equal(mr.read()[:PAGE], data)


@in_each_form
def one_word_is_exact_beside_the_host_device(ours, theirs):
    """Two MRs of two PDs have the word, and one PD comes and goes."""
    count = 32
    links = [connect(End(ours, size=count), End(theirs, pd=pd))
             for pd in [user_pd(theirs)] * 2]
    word, values = links[0][1].sink, []

    def add(*adders):
        for a, mr in adders:
            for number in range(count):
                a.qp.queue(Op.FETCH_ADD, a.sink.sge(8, 8 * number), operand=1,
                           **mr.target())
        for a, _ in adders:
            a.qp.bell()
        for a, _ in adders:
            for _ in range(count):
                a.cq.take()
            values.extend(words(a.sink, count))

    local = [(a, word) for a, _ in links]
    add(*local)
    equal(moved(ours, "direct_tx"), 2 * count)
    for _ in range(4):
        pd = user_pd(theirs)
        twin = Mr(pd, pdir=theirs.describe(word.memory, 1))
        a, b = unlinked(End(ours, size=count), End(theirs, pd=pd))
        add((a, twin), *local)
        for thing in (a.qp, b.qp, twin, b.source, b.sink, pd):
            thing.destroy()
    equal(moved(ours, "direct_tx"), 2 * count)
    equal(sorted(values), list(range(len(values))))
    equal(words(word, 1), [len(values)])


@in_each_form
def atomics_return_to_the_cpu_when_the_published_pd_is_gone(ours, theirs):
    for end in publish(user_pd(theirs)):
        for thing in (end.qp, end.source, end.sink, end.pd):
            thing.destroy()
    a, b = pair(ours, theirs)
    a.qp.post(Op.CMP_SWAP, a.sink.sge(8), swap=5, **b.sink.target())
    a.cq.take()
    equal((words(b.sink, 1), moved(ours, "direct_tx")), ([5], 1))


@in_each_form
def an_atomic_with_a_lost_result_buffer_adds_at_most_once(ours, theirs):
    a, b = pair(ours, theirs)
    a.qp.queue(Op.SEND, flags=0)
    a.qp.post(Op.FETCH_ADD, a.sink.sge(8), operand=1, **b.sink.target())
    a.sink.destroy()
    b.qp.receive()
    assert wait_for(a.completions, "the CQE")[0].status != Status.SUCCESS
    assert words(b.sink, 1)[0] <= 1


ktap.main()
