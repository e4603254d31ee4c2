#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""The direct path gives a guest what the host device would, and no more.

DIRECT_SEEDS is the number of lists of requests that are compared, and
DIRECT_ROUNDS that of the changes of path on one word.
"""

import collections
import contextlib
import json
import os
import struct
import time
import types

from driver.abi import ALL_ACCESS, PAGE, Access, Cmd, Op, State, Status
from driver.device import gid
from driver.fixtures import SPARE, THEIRS, counted
from driver.linked import (COUNTERS, IMPATIENT, MTU_4096, End, connect,
                           in_each_form, moved, new_psn, pair, publish, same,
                           two_devices, words)
from driver.objects import Cq, DmaMr, FastMr, Mr, Pd, Qp
from driver.script import FAULTS, REMOTE, Script
from harness import ktap
from harness.host import BRIDGE, host
from harness.ktap import case, equal, note, wait_for
from harness.tool import ctl
from harness.trace import Trace, check_invariants

SEEDS = int(os.environ.get("DIRECT_SEEDS") or len(FAULTS))
ROUNDS = int(os.environ.get("DIRECT_ROUNDS") or 1024)
ON_VLAN = "192.168.78.33"


def play(seed, direct, across, **settings):
    """Returns the outcome, once the counters have shown which path ran."""
    with two_devices(direct, **settings) as (ours, theirs):
        script = Script(seed, ours, theirs if across else ours)
        try:
            outcome = script.run()
        except AssertionError:
            note(f"seed {seed}, {direct}, {1 + across} devices: {script}")
            note(host().run("rdma statistic show; rdma resource show qp"))
            raise
        counts = [moved(ours, name) + moved(theirs, name) for name in COUNTERS]
    if direct == "all" or (direct == "self" and not across):
        equal(counts[:3], [one + other for one, other in zip(
            script.a.copies, script.b.copies)], f"seed {seed}: the copies")
    else:
        equal(counts, [0] * len(COUNTERS), f"seed {seed}: the counters")
    return outcome


def differential(seeds, *forms, **settings):
    for seed in seeds:
        expected = play(seed, "off", True, **settings)
        equal(expected["states"][0], State.ERR, "the state after the fault")
        for direct, across in forms:
            same(play(seed, direct, across, **settings), expected,
                 f"seed {seed}, {direct}, {1 + across} devices")


for first, fault in enumerate(FAULTS[:SEEDS]):
    ktap.add_case(f"differential_to_{fault}", differential,
                  range(first, SEEDS, len(FAULTS)), ("self", False),
                  ("all", True), seconds=300 + 2 * SEEDS)


@case
def differential_of_the_other_settings():
    differential([SEEDS + 1], ("off", False), ("all", False), ("self", True))


@case
def differential_polled_on_lanes():
    differential(range(SEEDS, SEEDS + max(SEEDS // 4, 1)), ("self", False),
                 ("all", True), mode="poll", workers=3)


class Attempt:
    """One request from .a to .b, which is copied unless a test spoils it."""

    def __init__(self, ours, theirs):
        self.a, self.b = End(ours), End(theirs, kernel=True)
        self.psn = new_psn()
        self.opcode, self.target = Op.WRITE, self.b.sink.target()
        self.watched = [self.a.source, self.b.sink]
        self.rtr = {self.a: {}, self.b: {}}
        self.rts = {self.a: {}, self.b: {}}
        self.unconnected = [self.a, self.b]
        self.hangs = False

    def connect(self, *ends):
        for end in ends or list(self.unconnected):
            self.unconnected.remove(end)
            end.connect(self.b if end is self.a else self.a, self.psn,
                        self.rtr[end], **self.rts[end])

    def unanswered(self):
        self.rts[self.a] |= IMPATIENT

    def aim(self, opcode, mr, offset=0):
        self.opcode, self.target = opcode, mr.target(offset)
        self.watched.append(mr)

    def run(self):
        a, b = self.a, self.b
        self.connect()
        for number, mr in enumerate(self.watched):
            mr.device.store(mr.memory, bytes([number + 1]) * mr.size)
        with counted(a.device, "tx"):
            a.qp.post(self.opcode, a.source.sge(100), **self.target)
        if self.hangs:
            time.sleep(0.05)
            a.qp.modify(state=State.ERR)
        cqe, = wait_for(a.completions, "the CQE")
        if cqe.status in REMOTE:
            b.await_failure()
        return {"status": [Status(cqe.status)],
                "states": [a.qp.state(), b.qp.state()],
                "memory": [mr.read()[:128] + mr.read()[-128:]
                           for mr in self.watched]}


def attempt(direct, spoil):
    with two_devices(direct) as devices, contextlib.ExitStack() as stack:
        one = Attempt(*devices)
        one.stack = stack
        spoil(one)
        return one.run(), moved(devices[0], "direct_tx")


def check_host_decides(spoil, succeeds):
    expected, _ = attempt("off", spoil)
    equal(expected["status"] == [Status.SUCCESS], succeeds,
          f"success of {expected['status']}")
    outcome, copies = attempt("all", spoil)
    equal(copies, 0, "direct_tx")
    same(outcome, expected, "the outcome")


def unauthorized(*variants, succeeds=False):
    """A case that breaks one condition, once for each variant."""
    def register(function):
        def run():
            for variant in variants or [()]:
                check_host_decides(lambda one: function(one, *variant),
                                   succeeds)
        ktap.add_case(f"unauthorized_{function.__name__}", run)
    return register


@case
def authorized_attempts_are_copied():
    """Each is the last good value beside a case that follows."""
    def message(one):
        one.opcode = Op.SEND
        one.b.qp.receive(one.b.sink.sge(100))

    def peer_in_rtr(one):
        one.unconnected.remove(one.b)
        one.b.qp.ready_to_receive(one.a.qp, mtu=MTU_4096, rq_psn=one.psn)

    for change in (lambda one: one.connect(one.b), message, peer_in_rtr,
                   lambda one: one.aim(Op.READ, one.b.sink),
                   lambda one: one.aim(Op.WRITE, one.b.sink, PAGE - 100)):
        outcome, copies = attempt("all", change)
        equal((outcome["status"], copies), ([Status.SUCCESS], 1))


@unauthorized(("a", "self"), ("b", "self"), ("a", "off"), ("b", "off"),
              succeeds=True)
def setting(one, end, value):
    getattr(one, end).device.mdev.set("direct", value)


@unauthorized(("a", 1), ("b", 1), ("a", 2), ("b", 2), succeeds=True)
def setting_lowered(one, end, connected):
    one.connect(*one.unconnected[:connected])
    getattr(one, end).device.mdev.set("direct", "self")


@unauthorized(("a", "b"), ("b", "a"))
def qp_number(one, end, peer):
    one.unanswered()
    stranger = End(getattr(one, peer).device)
    one.rtr[getattr(one, end)]["dest_qpn"] = stranger.qp.qpn


@unauthorized("a", "b")
def address(one, end):
    one.unanswered()
    one.rtr[getattr(one, end)]["dgid"] = gid(THEIRS)


@unauthorized()
def address_only_granted(one):
    """The peer's device may use the address, but has not claimed it."""
    mdev = one.b.device.mdev
    mdev.set("addresses", f"{SPARE} {THEIRS}")
    one.stack.callback(mdev.set, "addresses", SPARE)
    one.unanswered()
    one.rtr[one.a]["dgid"] = gid(THEIRS)


def unbind(end):
    end.device.command(Cmd.DESTROY_BIND, index=0, gid=end.device.gid)


@unauthorized(("a", "b"), ("b", "a"), succeeds=True)
def claim_given_up(one, first, second):
    """The host's QP keeps its path, so the wire still carries the request."""
    one.connect(getattr(one, first))
    unbind(getattr(one, first))
    one.connect(getattr(one, second))


@case
def a_link_outlasts_its_claim_as_the_wire_does():
    def spoil(one):
        one.connect()
        unbind(one.b)
    (expected, _), (outcome, copies) = (attempt(direct, spoil)
                                        for direct in ("off", "all"))
    same(outcome, expected, "the outcome")
    equal((outcome["status"], copies), ([Status.SUCCESS], 1))


@case
def unauthorized_interface():
    """The two addresses are on one port, and in different VLANs."""
    with two_devices() as (ours, theirs), contextlib.ExitStack() as stack:
        host().run(f"ip link add link {BRIDGE} pvtestv up type vlan id 78")
        stack.callback(host().run, "ip link del pvtestv")
        host().run(f"ip address add {ON_VLAN}/24 dev pvtestv")
        host().await_gid(ON_VLAN)
        theirs.mdev.set("addresses", f"{SPARE} {ON_VLAN}")
        stack.callback(theirs.mdev.set, "addresses", SPARE)
        stack.callback(theirs.reset)
        theirs.bind(1, gid(ON_VLAN))
        wait_for(lambda: theirs.mdev.listing("gids")[1]["state"] == "usable",
                 "the GID")
        one = Attempt(ours, theirs)
        one.unanswered()
        one.rtr[one.a]["dgid"] = gid(ON_VLAN)
        one.rtr[one.b]["sgid_index"] = 1
        one.connect()
        equal(moved(ours, "direct_links"), 0, "links")
        one.run()
        equal(moved(ours, "direct_tx"), 0, "direct_tx")


@unauthorized("a", "b", succeeds=True)
def path_mtu(one, end):
    one.rtr[getattr(one, end)]["mtu"] = 3


@unauthorized("a", "b")
def first_psn(one, first):
    """The mismatch shows before the link is made, or after."""
    one.unanswered()
    one.rts[one.a]["sq_psn"] = one.psn + 9
    one.connect(getattr(one, first))


@unauthorized()
def peer_in_init(one):
    one.unanswered()
    one.unconnected.remove(one.b)


@unauthorized((State.ERR,), (State.RESET,))
def peer_stopped(one, state):
    one.unanswered()
    one.connect()
    one.b.qp.modify(state=state)


@unauthorized(succeeds=True)
def peer_in_sqd(one):
    one.connect()
    one.b.qp.modify(state=State.SQD)


@unauthorized((Op.WRITE, Access.REMOTE_WRITE, False),
              (Op.WRITE_IMM, Access.REMOTE_WRITE, False),
              (Op.READ, Access.REMOTE_READ, False),
              (Op.WRITE, Access.REMOTE_WRITE, True))
def qp_access(one, opcode, right, later):
    one.opcode = opcode
    one.b.qp.receive()
    if later:
        one.connect()
    one.b.qp.modify(access=ALL_ACCESS & ~right)


@unauthorized()
def responder_resources(one):
    one.opcode = Op.READ
    one.rtr[one.b]["max_dest_rd_atomic"] = 0


@unauthorized()
def initiator_depth(one):
    one.opcode, one.hangs = Op.READ, True
    one.rts[one.a]["max_rd_atomic"] = 0


@unauthorized((Op.WRITE,), (Op.READ,))
def key_byte(one, opcode):
    one.opcode = opcode
    one.target["rkey"] ^= 0x80


@unauthorized("a", "b")
def key_of_another_pd(one, end):
    one.aim(Op.WRITE, Mr(Pd(getattr(one, end).device)))


@unauthorized((Op.WRITE, Access.REMOTE_WRITE), (Op.READ, Access.REMOTE_READ))
def key_right(one, opcode, right):
    one.aim(opcode, Mr(one.b.pd, access=ALL_ACCESS & ~right))


@unauthorized((-1,), (PAGE - 99,), (2**64 - 0x7f0000000000 - 50,))
def key_range(one, offset):
    one.aim(Op.WRITE, one.b.sink, offset)


@unauthorized()
def key_destroyed(one):
    one.b.sink.destroy()


@unauthorized()
def dma_key(one):
    one.target = dict(remote=one.b.sink.memory, rkey=DmaMr(one.b.pd).key)


@unauthorized((False,), (True,))
def key_not_valid(one, was_valid):
    mr = FastMr(one.b.pd)
    one.connect()
    if was_valid:
        mr.register(one.b.qp, flags=0)
        one.b.qp.post(Op.LOCAL_INV, imm=mr.key)
        one.b.cq.take()
    one.aim(Op.WRITE, mr)


@unauthorized()
def receive_too_short(one):
    one.opcode = Op.SEND
    one.b.qp.receive(one.b.sink.sge(99))


@unauthorized()
def receive_key_destroyed(one):
    one.opcode = Op.SEND
    one.b.qp.receive(one.b.sink.sge())
    one.b.sink.destroy()


@in_each_form
def order_on_one_word(ours, theirs):
    """Each atomic, on the host, must see the copy before it and no later."""
    step = 64
    a, b = pair(ours, theirs, size=4 * step)
    publish(b.pd)
    results, word = Mr(a.pd), b.sink.target()
    for first in range(0, ROUNDS, step):
        values = [1000 * (first + number + 1) for number in range(step)]
        ours.store(a.source.memory, struct.pack(f"<{step}Q", *values))
        for number in range(step):
            if number % 2:
                b.qp.receive(b.sink.sge(8))
            a.qp.queue(Op.SEND if number % 2 else Op.WRITE,
                       a.source.sge(8, 8 * number), flags=0, **word)
            a.qp.queue(Op.FETCH_ADD, results.sge(8, 16 * number), operand=1,
                       flags=0, **word)
            a.qp.queue(Op.READ, results.sge(8, 16 * number + 8),
                       flags=2 * (number == step - 1), **word)
        a.qp.bell()
        a.cq.take()
        equal(words(results, 2 * step),
              [value + added for value in values for added in (0, 1)])
        for _ in range(step // 2):
            b.cq.take()
    equal(moved(ours, "direct_tx"), 2 * moved(ours, "direct_fallbacks"))
    assert moved(ours, "direct_fallbacks") >= ROUNDS


def check_numbered_sends(a, b, count, change):
    """Half of the sends wait for their receives while the change is made."""
    a.device.store(a.source.memory, struct.pack(f"<{count}Q", *range(count)))

    def receive(numbers):
        for number in numbers:
            b.qp.receive(b.sink.sge(8, 8 * number), wr_id=number)
    b.device.store(b.sink.memory, b"\xff" * 8 * (count + 1))
    receive(range(count // 2))
    for number in range(count):
        a.qp.post(Op.SEND, a.source.sge(8, 8 * number), wr_id=number)
    change()
    receive(range(count // 2, count + 1))
    for end in (a, b):
        equal([end.cq.take().wr_id for _ in range(count)], list(range(count)))
    equal(words(b.sink, count + 1), [*range(count), 2**64 - 1])
    equal(a.completions() + b.completions(), [], "further CQEs")


@in_each_form
def order_when_the_setting_is_lowered(ours, theirs):
    a, b = pair(ours, theirs, size=128)
    long_a, long_b = pair(ours, theirs, length=1 << 20, size=64)
    data = long_a.source.randomize()
    # The receives that these have kept must reach the host in their order.
    for number in range(50):
        long_a.qp.receive(long_a.sink.sge(8), wr_id=number)

    def lower():
        long_b.qp.receive(long_b.sink.sge())
        long_a.qp.post(Op.SEND, long_a.source.sge())
        theirs.mdev.set("direct", "off")
        equal([moved(one, "direct_links") for one in (ours, theirs)], [0, 0])
    check_numbered_sends(a, b, 100, lower)
    long_a.cq.take()
    equal(long_b.cq.take().length, len(data))
    assert long_b.sink.read() == data, "the payload is wrong"
    assert moved(ours, "direct_tx") in (50, 51)
    for number in range(50):
        long_b.qp.post(Op.SEND, flags=0)
        equal(long_a.cq.take().wr_id, number)


@in_each_form
def order_of_sends_before_the_peers_rtr(ours, theirs):
    """The host delivers those by its retries. Later ones are copied."""
    a, b, psn = End(ours), End(theirs), new_psn()
    a.connect(b, psn, timeout=15)
    check_numbered_sends(a, b, 8, lambda: b.connect(a, psn))
    equal(moved(ours, "direct_tx"), 0)
    a.qp.post(Op.SEND, a.source.sge(8))
    a.cq.take()
    equal((b.cq.take().wr_id, moved(ours, "direct_tx")), (8, 1))


@in_each_form
def order_of_a_send_before_its_own_rts(ours, theirs):
    a, b, psn = End(ours), End(theirs), new_psn()
    b.connect(a, psn)
    a.qp.ready_to_receive(b.qp, mtu=MTU_4096, rq_psn=psn)
    data = a.source.randomize()
    a.qp.post(Op.WRITE, a.source.sge(), **b.sink.target())
    equal((b.sink.read(), moved(ours, "direct_tx")), (bytes(PAGE), 0))
    a.qp.ready_to_send(sq_psn=psn)
    a.cq.take()
    equal((b.sink.read(), moved(ours, "direct_tx")), (data, 1))


@in_each_form
def order_of_key_operations_on_the_host(ours, theirs):
    """As a storage target does: write, then send with invalidate."""
    a, b = pair(ours, theirs, length=4 * PAGE, kernel=True)
    publish(b.pd)
    mr = FastMr(b.pd)
    for _ in range(10):
        data = a.source.randomize()
        mr.register(b.qp)
        b.cq.take()
        b.qp.receive()
        a.qp.queue(Op.WRITE, a.source.sge(), flags=0, **mr.target())
        a.qp.post(Op.SEND_INV, imm=mr.key)
        equal(b.cq.take().imm, mr.key)
        assert mr.read() == data, "the payload is wrong"
        a.cq.take()
    equal(moved(ours, "direct_tx"), 10)

    mr.register(b.qp)
    b.cq.take()
    b.qp.receive()
    a.source.randomize()
    a.qp.queue(Op.SEND_INV, imm=mr.key)
    a.qp.post(Op.WRITE, a.source.sge(), **mr.target())
    a.cq.take()
    a.cq.take(Status.REM_ACCESS_ERR)
    assert mr.read() == data, "written after the invalidation"


@in_each_form
def a_request_behind_its_registration(ours, theirs):
    """Up to 8 KiB it follows to the host. A longer one waits for its key."""
    a, b = pair(ours, theirs, length=4 * PAGE, kernel=True)
    for length, counts in ((8192, [0, 2]), (8193, [1, 3]), (16384, [2, 4])):
        mr = FastMr(a.pd)
        data = mr.randomize()[:length]
        mr.register(types.SimpleNamespace(post=a.qp.queue), flags=0)
        a.qp.post(Op.WRITE, mr.sge(length), **b.sink.target())
        a.cq.take()
        assert b.sink.read()[:length] == data, "the payload is wrong"
        equal([moved(ours, "direct_tx"), moved(ours, "direct_fallbacks")],
              counts, f"copies and fallbacks after {length} bytes")


@in_each_form
def a_reset_allows_a_new_link(ours, theirs):
    a, b = pair(ours, theirs)
    for count in (1, 2, 3):
        a.check(b)
        equal(moved(ours, "direct_tx"), count)
        # Neither this receive nor this send may outlive the reset.
        a.qp.receive(a.sink.sge())
        a.qp.post(Op.SEND)
        for end in (a, b):
            end.qp.reset()
            end.qp.init()
        equal(moved(ours, "direct_links"), 0)
        connect(a, b)


@case
def a_qp_may_name_itself():
    with two_devices("self") as (device, _):
        a = End(device, 40 * PAGE)
        connect(a, a)
        data = a.source.randomize()
        a.qp.receive(a.sink.sge())
        a.qp.post(Op.SEND, a.source.sge(), flags=0)
        equal(a.cq.take().length, len(data))
        # Two buffers of one guest can overlap.
        a.qp.post(Op.WRITE, a.sink.sge(1000), **a.sink.target(10))
        a.cq.take()
        assert a.sink.read() == data[:10] + data[:1000] + data[1010:]
        equal([moved(device, name) for name in COUNTERS],
              [2, len(data) + 1000, 1, 0, 1])


def rnr_with_a_receive(mode):
    """The receiver says that it is ready, as programs without retries do."""
    for direct in ("self", "all"):
        with two_devices(direct, mode) as (ours, theirs):
            a, b = pair(ours, theirs if direct == "all" else ours,
                        dict(rnr_retry=0))
            for number in range(30):
                b.qp.receive(b.sink.sge())
                b.qp.post(Op.WRITE, **a.sink.target())
                b.cq.take()
                if number % 3 == 1:
                    a.qp.queue(Op.FETCH_ADD, a.sink.sge(8), flags=0,
                               **b.source.target())
                a.qp.post(Op.SEND, a.source.sge())
                a.cq.take()
                b.cq.take()
            equal(moved(b.device, "direct_rx"), 30)


for name in ("trap", "poll", "kvm", "auto"):
    ktap.add_case(f"rnr_with_a_receive_{name}", rnr_with_a_receive, name)


@unauthorized((Op.SEND, 0), (Op.WRITE_IMM, 0), (Op.SEND, 2))
def rnr_without_a_receive(one, opcode, retries):
    one.opcode = opcode
    one.rts[one.a]["rnr_retry"] = retries


@in_each_form
def rnr_retries_find_a_late_receive(ours, theirs):
    """The host times them, so it must get that receive and no other."""
    a, b, psn = End(ours), End(theirs), new_psn()
    a.connect(b, psn, rnr_retry=6)
    b.connect(a, psn, dict(min_rnr_timer=28))
    with counted(ours, "direct_fallbacks"):
        a.qp.post(Op.SEND, a.source.sge(1))
    for number in range(2):
        b.qp.receive(b.sink.sge(), wr_id=number)
    a.qp.post(Op.SEND, a.source.sge(2))
    for number in range(2):
        a.cq.take()
        cqe = b.cq.take()
        equal((cqe.wr_id, cqe.length), (number, number + 1))
    equal(moved(ours, "direct_tx"), 1)


@in_each_form
def rnr_without_end_stops_with_the_peer(ours, theirs):
    a, b = pair(ours, theirs, IMPATIENT)
    a.qp.post(Op.SEND)
    time.sleep(0.1)
    equal((a.completions(), moved(ours, "direct_fallbacks")), ([], 0))
    b.qp.destroy()
    a.cq.take(Status.RETRY_EXC_ERR)


@case
def counters_agree_with_events():
    with two_devices() as devices:
        with Trace(devices[0].mdev, 2) as ours, \
                Trace(devices[1].mdev, 2) as theirs:
            script = Script(FAULTS.index("remote_key"), *devices)
            script.run()
        for trace, other, end, peer in ((ours, theirs, script.a, script.b),
                                        (theirs, ours, script.b, script.a)):
            check_invariants(trace)
            copies = trace.of("direct_copy")
            keys = trace.of("post_send", opcode="FAST_REG_MR") + trace.of(
                "post_send", opcode="LOCAL_INV")
            equal(len(trace.of("direct_copy", peer_dev=other.mdev.id)),
                  len(copies) - len(keys), "copies that name the peer")
            fallbacks = trace.of("direct_fallback")
            equal([trace.counters[name] for name in COUNTERS], [
                len(copies), sum(copy["length"] for copy in copies),
                sum(bool(one["peer_cid"]) for one in other.of("direct_copy")),
                len(fallbacks), 0])
            equal(len(copies), end.copies[0], "copies")
            # Each request takes one path, and each receive is filled once.
            cids = collections.Counter(
                one["cid"] for one in copies + fallbacks)
            equal(cids - collections.Counter(one["cid"] for one in trace.of(
                "post_send", "post_rw")), {}, "requests never posted")
            assert {copy["peer_cid"] for copy in copies} - {0} <= {
                one["cid"] for one in other.of("wc_recv")}
            equal([(link["up"], link["reason"]) for link in trace.of(
                "direct_link", qp=end.qp.handle, peer_dev=other.mdev.id,
                peer_qp=peer.qp.handle)], [(1, "CONNECTED"), (0, "STATE")])
        ours.one("direct_fallback", reason="KEY")
        equal(theirs.counters["bad_key"] + ours.counters["bad_key"], 0)


@case
def pvrdmactl_shows_both_paths():
    def start(name):
        job = stack.enter_context(host().start(
            f"exec pvrdmactl latency -d 100 --buffer-kb 64 {name}"))
        job.expect("tracing for")
        return job

    with two_devices() as (ours, theirs), contextlib.ExitStack() as stack:
        a, b = pair(ours, theirs)
        publish(b.pd)
        one, other = ours.mdev.uuid, theirs.mdev.uuid
        requester, responder = start(one), start(f"--json {other}")
        for _ in range(3):
            a.check(b)
        for _ in range(2):
            a.qp.post(Op.FETCH_ADD, a.sink.sge(8), **b.sink.target())
            a.cq.take()
        for job in (requester, responder):
            job.stop("INT")
            equal(job.status, 0)
        for line in (" SEND (direct), post to completion: 3 requests",
                     " ATOMIC_FETCH_AND_ADD, post to completion: 2 requests",
                     ": 2 requests of linked QPs fell back to the host "
                     "device, for reason OPCODE"):
            assert one + line in requester.output, requester.output
        result = json.loads(responder.output.partition("\n")[2])
        equal({(entry["device"], entry["opcode"], entry["path"],
                entry["count"]) for entry in result["histograms"]},
              {(other, "RECV", "direct", 3)})
        equal(result["fallbacks"], [])

        heading, *rows = map(str.split,
                             ctl(f"stat --all {one} {other}").splitlines())
        table = {name: dict(zip(heading[1:], map(int, values)))
                 for name, *values in rows}
        equal([[table[name][device.mdev.uuid] - device.before[name]
                for name in COUNTERS] for device in (ours, theirs)],
              [[3, 3 * PAGE, 0, 2, 1], [0, 0, 3, 0, 1]])
        totals = ours.mdev.stats()
        equal(table["copied_%"][one],
              100 * totals["direct_tx"] // totals["tx"])
        assert table["not_copied_%:opcode"][one]


@case
def doctor_names_the_setting_that_keeps_guests_apart():
    with two_devices("self") as (ours, theirs):
        a, b = pair(ours, theirs)
        a.check(b)
        equal(moved(ours, "direct_denied"), 1)
        fix = f"pvrdmactl set {ours.mdev.uuid} --direct all"
        doctor = f"pvrdmactl doctor {ours.mdev.uuid}"
        assert fix in host().run(doctor, check=False)
        ours.mdev.set("direct", "all")
        assert fix not in host().run(doctor, check=False)


@case
def busy_qps_take_turns_and_a_short_request_waits_for_none():
    with two_devices("self") as (device, _):
        first = End(device, 1 << 20)
        cq = Cq(device, first.pd.ctx, 256)
        qps = [Qp(first.pd, cq=cq) for _ in range(40)]
        for qp in qps:
            qp.connect(qp)
        a, b = pair(device, device)
        with Trace(device.mdev, 4) as trace:
            for qp in qps:
                for _ in range(6):
                    qp.queue(Op.WRITE, first.source.sge(),
                             **first.sink.target())
            for qp in qps:
                qp.bell()
            a.qp.post(Op.WRITE, a.source.sge(512), **b.sink.target())
            a.cq.take()
            order = [cq.take().qp for _ in range(6 * len(qps))]
        # The short write ends in the pass that takes it from its ring.
        names = [name for name, fields in trace.events
                 if name == "direct_copy" or fields.get("qp") == a.qp.handle]
        posted = names.index("post_rw")
        equal(names[posted:posted + 3], ["post_rw", "direct_copy", "wc_write"])
        # While the last QP is busy, no QP gets two writes ahead of it.
        last = [at for at, qp in enumerate(order) if qp == qps[-1].handle]
        for start, end in zip(last, last[1:]):
            assert max(collections.Counter(order[start:end]).values()) <= 2


ktap.main()
