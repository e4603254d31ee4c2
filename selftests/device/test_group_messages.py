#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""The messages of a group, as hostile input and on a bad network.

GROUP_MUTATIONS says how many random messages to send, and GROUP_SEED which.
"""

import contextlib
import errno
import itertools
import os
import random
import struct
import threading
import time

from driver import group
from driver.abi import Op
from driver.fixtures import OURS, SPARE, THEIRS, new_device, user_pd
from driver.group import (DREQ, KEY, Impostor, Peer, Tally, Topic, await_state,
                          counted, letter, losses, members, move, timeouts)
from driver.linked import End
from driver.migration import Mig
from driver.objects import Qp
from harness import ktap, tool
from harness.ktap import case, equal, note, raises, wait_for
from harness.trace import Trace

MUTATIONS = int(os.environ.get("GROUP_MUTATIONS", 1500))
SEED = int(os.environ.get("GROUP_SEED", 1))
BURST = 30


@contextlib.contextmanager
def impostor():
    """A guest in no group, whose own QP1 gets the messages for its address."""
    with new_device(SPARE, 2, doorbell="trap") as device:
        yield Impostor(device, SPARE)


def join(member, **fields):
    """Makes a pairing LIVE, and returns the impostor's status."""
    generation = member.ask(OURS, willing=1, generation=5).generation
    status = dict(generation=5, ours=5, theirs=generation, state=Peer.JOINED)
    while True:
        nonce, poll = member.hear(OURS, lambda _, heard: not heard.is_answer)
        if poll.state == Peer.LIVE:
            return status | dict(state=Peer.LIVE)
        member.say(OURS, nonce=nonce, is_answer=1, **status | fields)


@case
def the_format_is_as_documented():
    with members() as (a, _), impostor() as member:
        end = End(a)
        move(a)
        answer = member.ask(OURS, topic=Topic.ALIASES)
        equal((answer.state, answer.willing, answer.nr_aliases, answer.count),
              (Peer.NEW, 1, 3, 3))
        equal([entry >> 32 for entry in struct.unpack_from(
            "<3Q", answer.entries)],
            [end.source.key >> 8, end.sink.key >> 8, 1 << 24 | end.qp.qpn])
        equal(member.ask(OURS, 78, topic=Topic.ALIASES, offset=3).count, 0)
        join(member)
        await_state(a, "live")


@case
def a_forged_message_changes_nothing():
    """Each byte is corrupted in turn, and so are the key and the addresses."""
    with members() as (a, _), impostor() as member:
        good = letter(SPARE, OURS, willing=1)
        forged = [letter(SPARE, OURS, key=bytes(32)), letter(THEIRS, OURS),
                  letter(OURS, SPARE), letter(SPARE, OURS, generation=0),
                  *(letter(SPARE, OURS, **{name: value}) for name, value in
                    dict(count=18, topic=3, state=7, is_answer=2,
                         nr_aliases=1 << 20).items())]
        # The other bytes decide that a message is the group's at all.
        forged += [good[:at] + bytes([good[at] ^ 1]) + good[at + 1:]
                   for at in (*range(8, 16), *range(40, 256))]
        for mad in forged:
            member.mail(OURS, mad)
        wait_for(lambda: counted(a, "group_rx_err") == len(forged), "refusals")
        equal((a.mdev.listing("peers"), counted(a, "group_tx")), ([], 0))
        member.mail(OURS, good)
        await_state(a, "new")


@case
def a_wrong_key_makes_a_native_peer():
    with members() as (a, b), timeouts(drain=200):
        b.mdev.set("group_key", bytes(32).hex())
        tally = Tally(a, b)
        tally.check()
        await_state(a, "native")
        tool.ctl("group create test --peers 192.168.77.0/24")
        try:
            b.mdev.set("group_key", bytes(32).hex())
            for text in ("has another key", "would not survive"):
                tool.finds(text, a.mdev.uuid, fix=False)
            a.pause()
            tool.finds(f"to {THEIRS} did not survive", a.mdev.uuid, fix=False)
        finally:
            os.remove("/etc/pvrdmactl/groups/test.json")
            os.removedirs("/etc/pvrdmactl/groups")
        tally.await_loss(0)
        equal(losses(a), {"native"})


@case
def the_key_stays_secret():
    with members() as (a, b), \
            contextlib.closing(ktap.Log("/dev/kmsg")) as log:
        with Trace(a.mdev, 2) as trace:
            Tally(a, b).check()
            data = a.save()
            a.enter(Mig.RUNNING)
            await_state(a, "live")
        with raises(errno.EINVAL):
            a.mdev.set("group_key", KEY.hex() + "0")
        with raises(errno.EACCES):
            a.mdev.get("group_key")
        texts = [data, log.read().encode(), repr(trace.events).encode(),
                 *(path.read_bytes() for folder in (a.mdev.path, a.mdev.debug)
                   for path in folder.iterdir()
                   if path.is_file() and path.stat().st_mode & 0o400)]
        for text, form in itertools.product(texts, (KEY[:8],
                                                    KEY[:8].hex().encode())):
            assert form not in text, text


@case
def settings_are_checked():
    with new_device(OURS, 1) as device:
        mdev = device.mdev
        mdev.set("group_peers", "10.0.0.0/8,fd00::/64\t10.1.2.3 ::/0")
        mdev.set("group", " a-b.c_1 ")
        for name, bad in (
                *(("group_peers", text) for text in (
                    "10.0.0.0/33", "fd00::/129", "10.0.0.0/", "10.0.0.0/1000",
                    "10.0.0/8", "/8", "10.0.0.0/-1", "::/0 " * 17)),
                *(("group", text) for text in ("a b", "a/b", "é", "a" * 64)),
                *(("group_key", text) for text in ("0", "g" * 64, "0 " * 32))):
            with raises(errno.EINVAL):
                mdev.set(name, bad)
        equal(mdev.get("group_peers").split(),
              ["10.0.0.0/8", "fd00::/64", "10.1.2.3/32", "::/0"])
        equal((mdev.get("group"), mdev.get("group_has_key")), ("a-b.c_1", "0"))
        for key, has_key in ((KEY.hex().upper(), "1"), ("", "0")):
            mdev.set("group_key", key)
            equal(mdev.get("group_has_key"), has_key)


def moves_survive_loss(direct):
    with members(direct) as (a, b), group.dropping(30):
        tally = Tally(a, b)
        for devices in ((a,), (b,), (a, b)) * 3:
            tally.post()
            await_state(a, "live")
            move(*devices)
            tally.settle()
        assert counted(a, "group_rx_err") > 5, "too little was dropped"


for name, direct in (("direct", "all"), ("rxe", "off")):
    ktap.add_case(f"moves_survive_loss_{name}", moves_survive_loss, direct)


@case
def old_messages_change_nothing():
    """A guest sends all that its own device can have said, late and twice."""
    rng = random.Random(SEED)
    with members("off") as (a, b), impostor() as member:
        tally, replayer, past = Tally(a, b), Impostor(b, THEIRS), []

        def generations():
            return [member.ask(one, rng.getrandbits(60)).generation
                    for one in (THEIRS, OURS)]

        previous = [0, 0]
        for turn in range(6):
            tally.post()
            ours, theirs = ticket = generations()
            said = [dict(generation=ours, ours=ours, theirs=theirs,
                         state=state, previous_ours=previous[0],
                         previous_theirs=previous[1])
                    for state in list(Peer)[Peer.JOINED:]]
            past += [*said[:2], dict(generation=ours, state=Peer.NEW)]
            for _ in range(30):
                replayer.say(OURS, is_answer=rng.randrange(2),
                             willing=rng.randrange(2), **rng.choice(past))
            await_state(a, "live")
            (move, type(a).pause)[turn // 2 % 2]((a, b)[turn % 2])
            past, previous = past + said[2:], ticket
            tally.settle()
        equal(counted(a, "qps_lost") + counted(b, "qps_lost"), 0)


@case
def a_member_can_delay_a_stop_only_so_long():
    """It claims ever fewer outstanding sends, and never becomes quiet."""
    with members() as (a, _), impostor() as member, timeouts(drain=200):
        status = join(member)
        thread, start = threading.Thread(target=a.stop), time.monotonic()
        thread.start()
        for outstanding in range(1 << 30, 0, -1):
            if not thread.is_alive():
                break
            member.say(OURS, **status | dict(state=Peer.DRAINING,
                                             outstanding=outstanding))
            time.sleep(0.01)
        assert 1.9 < time.monotonic() - start < 4, time.monotonic() - start


@case
def a_member_s_aliases_are_charged():
    with members() as (a, _), impostor() as member:
        limit, answered = a.mdev.get("max_queue_bytes"), set()
        for most, grows in ((1 << 20, False), (limit, True)):
            a.mdev.set("max_queue_bytes", most)
            before = a.mdev.stats()["queue_bytes"]
            member.say(OURS, willing=1, generation=7)
            # A poll is repeated with its nonce until its answer is handled.
            for _ in range(3):
                nonce, _ = member.hear(OURS, lambda nonce, one: not (
                    one.is_answer or nonce in answered))
                answered.add(nonce)
                member.say(OURS, nonce=nonce, is_answer=1, willing=1,
                           generation=7, nr_aliases=250000)
            equal(a.mdev.stats()["queue_bytes"] - before >= 16 * 250000, grows)


@case
def pairings_are_limited():
    with members() as (a, _):
        a.mdev.set("group_peers", "10.0.0.0/8")
        pd = user_pd(a)
        qp = Qp(pd)
        for number in range(1100):
            qp.init().ready_to_receive(qp, dgid=bytes(10) + b"\xff\xff\x0a\1" +
                                       number.to_bytes(2, "big"))
            qp.reset()
        equal(a.mdev.stats()["pairings"], 1024)


def random_message(rng, heard, end):
    """Mostly plausible, since a wrong ticket ends a message's way early."""
    def pick(*likely, bits=32):
        return rng.choice((*likely, *likely, 0, rng.getrandbits(bits)))

    generation = pick(heard.theirs or 5, rng.randrange(5, 8), bits=64)
    pair = rng.choice(((heard.theirs, heard.ours),) * 3 + (
        (generation, heard.generation), (0, 0)))
    entries = [pick(end.qp.qpn << 40 | end.qp.handle << 25 |
                    rng.randrange(2) << 24 | rng.randrange(3),
                    (1 << 24 | 99) << 32 | rng.getrandbits(25), bits=64)
               for _ in range(17)]
    return dict(
        generation=generation, ours=pair[0], theirs=pair[1],
        previous_ours=pick(heard.theirs), previous_theirs=pick(heard.ours),
        state=pick(heard.state, min(heard.state + 1, 6), rng.randrange(7),
                   bits=3),
        willing=pick(1, bits=1), topic=pick(heard.topic, bits=2),
        nr_aliases=pick(0, 3, 20, bits=19), outstanding=pick(1),
        offset=pick(heard.offset), count=pick(3, 17, bits=5),
        entries=struct.pack("<17Q", *entries))


class Liar:
    """A member that behaves until a pairing is in a state, and then lies."""

    def __init__(self, member, victim):
        self.member, self.end, self.other = (member, End(victim),
                                             End(member.device))
        self.nonce, self.heard = 1, member.ask(OURS)

    def listen(self):
        """Notes the victim's latest poll. Returns the state in that poll."""
        for nonce, message in self.member.news(OURS):
            if not message.is_answer:
                self.nonce, self.heard = nonce, message
        return self.heard.state

    def insist(self, done, what, **status):
        """Polls and answers with a status, until done() is true.

        wait_for() would soon pause for longer than a poll stays valid.
        """
        deadline = time.monotonic() + 20 * ktap.SLOW
        while not done():
            assert time.monotonic() < deadline, f"no {what}: {self.heard}"
            for is_answer in (0, 1):
                self.member.say(OURS, nonce=self.nonce, is_answer=is_answer,
                                **status)
            time.sleep(0.002)
            self.listen()

    def post(self, opcode, timeout):
        """Has the victim send on a new connection, to a QP that is deaf."""
        self.end.completions()
        self.end.qp.reset()
        self.end.qp.connect(self.other.qp, timeout=timeout)
        self.end.qp.post(opcode, self.end.source.sge(),
                         **self.other.sink.target())

    def lead(self, goal, generation):
        """Starts a new generation, and takes the pairing to the state goal.

        Returns the state reached, which a timeout can make another one.
        """
        def leave(source, **status):
            if source < goal:
                self.insist(lambda: self.heard.state != source,
                            f"end of {source.name}", **ticket, **status)

        self.end.qp.reset()
        self.insist(lambda: self.heard.state == Peer.NEW, "restart",
                    generation=generation)
        if goal >= Peer.JOINED:
            self.insist(lambda: self.heard.theirs == generation, "join",
                        generation=generation, willing=1)
        ticket = dict(generation=generation, ours=generation,
                      theirs=self.heard.ours)
        leave(Peer.JOINED, state=Peer.JOINED)
        if goal >= Peer.DRAINING:
            # A drain with no outstanding send ends before any message comes.
            sent = counted(self.end.device, "tx")
            self.post(Op.SEND, timeout=20)
            self.insist(lambda: counted(self.end.device, "tx") > sent or
                        self.heard.state != Peer.LIVE,
                        "send", **ticket, state=Peer.LIVE)
        leave(Peer.LIVE, state=Peer.DRAINING)
        leave(Peer.DRAINING, state=Peer.DRAINING, topic=Topic.BLOCKED,
              count=self.heard.count, entries=self.heard.entries)
        leave(Peer.QUIET, state=Peer.QUIET)
        return self.heard.state

    def lie(self, rng, count):
        """Sends random messages. Returns the states that the victim shows."""
        states = set()
        for _ in range(count):
            self.member.say(OURS, nonce=self.nonce,
                            is_answer=rng.random() < 0.7,
                            attribute=rng.choice((DREQ, group.DREP)),
                            **random_message(rng, self.heard, self.end))
            states.add(self.listen())
        return states


@case
def a_lying_member_harms_only_its_own_connections():
    """Each burst of random messages meets the pairing in the next state."""
    rng, states, misled = random.Random(SEED), set(), 0
    goals = itertools.cycle(sorted(set(Peer) - {Peer.NATIVE}))
    with members("off", 16) as (a, b), impostor() as member, \
            timeouts(drain=30, move=100):
        tally, liar = Tally(a, b), Liar(member, a)
        for burst, goal in zip(range(MUTATIONS // BURST), goals):
            with timeouts(drain=1000 * ktap.SLOW, move=30000):
                states.add(liar.lead(goal, 100 + burst))
            misled += liar.lie(rng, BURST // 2) != {goal}
            liar.post(rng.choice((Op.SEND, Op.WRITE)), timeout=8)
            liar.lie(rng, BURST // 2)
            if burst % 7 == 6:
                tally.post()
                with timeouts(drain=1000, move=30000):
                    a.pause()
                    tally.settle()
        note(f"{counted(a, 'group_rx')} messages were authentic, and "
             f"{misled} bursts changed the state")
        equal(states | {Peer.NATIVE}, set(Peer), "the states reached")
        assert misled, "the random messages are too wrong to have an effect"
        tally.check()


ktap.main()
