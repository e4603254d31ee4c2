#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""What shortens a migration's downtime: dirty logs, and pinning early."""

import contextlib
import errno
import mmap
import os
from ctypes import CDLL, c_void_p

from driver import abi, exercise, saved
from driver.abi import PAGE, Access, Op, Reg, State, Type
from driver.device import RAM
from driver.fixtures import THEIRS, new_device, refused, user_pd
from driver.migration import Furnished, Mig, both_ends, source
from driver.objects import Link, Mr, Pd, Qp, cm_message
from driver.saved import Rec
from driver.vfio import address_of, on_iommufd
from harness import ktap
from harness.ktap import case, equal, raises, wait_for

LARGE = 600 * PAGE
PROT_NONE = 0
libc = CDLL(None)


def changed_by(device, report, action):
    """The test itself stores nothing between a copy and its comparison."""
    report()
    before = device.ram[:]
    action()
    after, dirty = device.ram[:], report()
    changed = {RAM + at for at in range(0, len(after), PAGE)
               if before[at:at + PAGE] != after[at:at + PAGE]}
    equal(changed - dirty, set(), "changed pages that are not dirty")
    assert RAM + len(after) - PAGE not in dirty, "every page is dirty"
    return changed


def await_cqes(qp, count):
    wait_for(lambda: qp.cq.device.word(qp.cq.ring.tail_at) == count,
             "the completions")


def every_change_is_reported(direct, own_log, back_end):
    def traffic():
        for qp in (link.a, gsi):
            qp.bell()
        await_cqes(link.a, 4)
        await_cqes(gsi, 2)

    with back_end(), source(direct=direct) as device:
        (device.start_log if own_log else device.track_dirty_pages)()
        report = device.logged_pages if own_log else device.dirty_pages
        device.store(device.dsr + abi.DSR.size, bytes(abi.CAPS.size))
        equal(changed_by(device, report,
                         lambda: device.register(Reg.DSRHIGH, 0)),
              {device.dsr})
        guest = Furnished(device.start())
        link = Link(guest.kernel, length=10 * PAGE)
        link.source.randomize()
        small, large = device.allocate(PAGE), device.allocate(10 * PAGE)
        link.a.queue(Op.WRITE, link.source.sge(), **link.sink.target())
        link.a.queue(Op.WRITE, link.source.sge(PAGE), **guest.fast.target())
        for address, size in ((small, PAGE), (large, 10 * PAGE)):
            link.a.queue(Op.READ, (address, size, guest.dma.key),
                         **link.source.target())
        gsi = guest.gsi
        device.store(gsi.outbox, cm_message())
        gsi.queue(Op.SEND, (gsi.outbox, 256, gsi.key), qpn=1, dgid=device.gid,
                  port_pd=1 << 24 | gsi.pd.handle)
        assert changed_by(device, report, traffic) >= {
            link.sink.memory, guest.fast.memory, small, large, gsi.inbox}
        link.a.receive()
        link.a.modify(state=State.SQD)
        assert link.a.cq.ring.entries in changed_by(device, report,
                                                    device.stop)


for name, direct in (("rxe", "off"), ("direct", "all")):
    for log, *choice in (("type1", False, contextlib.nullcontext),
                         ("own_on_type1", True, contextlib.nullcontext),
                         ("own_on_iommufd", True, on_iommufd)):
        ktap.add_case(f"every_change_is_reported_{log}_{name}",
                      every_change_is_reported, direct, *choice)


def pages(mr):
    return set(range(mr.memory, mr.memory + mr.size, PAGE))


def the_log_leaves_out_what_no_peer_can_write(direct):
    with source(direct=direct) as device, \
            new_device(THEIRS, 2, doorbell="trap", direct=direct) as peer:
        device.start_log()
        pd, report = user_pd(device), device.logged_pages
        local = Mr(pd, 8 * PAGE, access=Access.LOCAL_WRITE)
        exposed, apart = Mr(pd, 2 * PAGE), Mr(user_pd(device), 2 * PAGE)
        report()
        equal(report() & (pages(local) | pages(exposed) | pages(apart)), set())

        link, ud = Link(Pd(peer), pd), Qp(pd, Type.UD).connect()
        link.source.randomize()
        link.b.receive(local.sge(PAGE, PAGE + 8))
        ud.receive(local.sge(PAGE, 7 * PAGE))
        link.b.queue(Op.READ, local.sge(8, 4 * PAGE), **link.source.target())
        link.b.queue(Op.FETCH_ADD, local.sge(8, 5 * PAGE),
                     **link.source.target())
        sender = Qp(link.a.pd, Type.UD).connect()

        def traffic():
            link.write(**exposed.target())
            link.a.post(Op.SEND, link.source.sge())
            link.b.bell()
            sender.send_to(ud, link.source.sge(100))
            await_cqes(link.b, 3)
            await_cqes(ud, 1)

        written = {local.memory + page * PAGE for page in (1, 2, 4, 5, 7)}
        assert changed_by(device, report, traffic) >= written | {
            exposed.memory}
        dirty = report()
        assert pages(exposed) <= dirty, "an exposed MR is clean"
        equal(dirty & (pages(local) | pages(apart)), set())

        # The last write comes just before the exposure ends.
        link.source.randomize()
        link.write(**exposed.target(PAGE))
        await_cqes(link.a, 3)
        link.b.destroy()
        assert pages(exposed) <= report(), "the last write is lost"
        equal(report() & pages(exposed), set())
        large = Mr(pd, 100 * PAGE, access=Access.LOCAL_WRITE)
        ud.receive(large.sge())
        report()
        sender.send_to(ud, link.source.sge(100))
        await_cqes(ud, 2)
        assert large.memory in report(), "a long buffer is clean"
        equal(report() & pages(large), set())
        local.destroy()
        assert pages(local) <= report(), "a released MR is clean"


for name, direct in (("rxe", "off"), ("direct", "all")):
    ktap.add_case(f"the_log_leaves_out_what_no_peer_can_write_{name}",
                  the_log_leaves_out_what_no_peer_can_write, direct)


@case
def the_log_refuses_misuse():
    with source() as device:
        device.start_log()
        with raises(errno.EINVAL):
            device.start_log()
        device.stop_log()
        with raises(errno.EINVAL):
            device.logged_pages()
        with raises(errno.E2BIG):
            device.start_log(1 << 60)
        device.start_log()


def pre_copy(device, other):
    """Returns the hints, which the destination has by then."""
    device.data_size()
    device.request(Mig.PRE_COPY)
    hints = device.stream.read(device.initial_bytes())
    equal(device.initial_bytes(), 0, "initial_bytes")
    with raises(errno.ENOMSG):
        device.stream.read(1)
    other.enter(Mig.RESUMING)
    other.stream.write(hints)
    return hints


def switch_over(device, other, loaded=lambda: None):
    device.request(Mig.PRE_COPY_P2P)
    stream = device.stream
    device.request(Mig.STOP_COPY)
    assert device.stream is stream, "STOP_COPY has a file of its own"
    other.stream.write(stream.readall())
    other.enter(Mig.STOP)
    loaded()
    other.ram[:] = device.ram[:]
    device.reset()
    device.become(other)
    device.enter(Mig.RUNNING)


@case
def large_mrs_are_pinned_early():
    """One is destroyed after the hints have gone, and one is made."""
    with both_ends(16, pin_early=1) as (device, other):
        link = Link(pd := user_pd(device), length=LARGE)
        gone = Mr(pd, LARGE)
        hints = saved.parse(pre_copy(device, other))
        equal([(hint.type, hint.npages) for hint in hints],
              [(Rec.HINT, LARGE // PAGE)] * 3)
        equal(other.mdev.stats()["pinned_pages"], 3 * LARGE // PAGE)
        gone.destroy()
        late = Mr(pd, LARGE)
        # Pages that are adopted need no new pin, so they need not be there.
        for mr in (link.source, link.sink):
            assert libc.mprotect(c_void_p(address_of(other.ram) + mr.memory -
                                          RAM), LARGE, PROT_NONE) == 0
        switch_over(device, other, lambda: libc.mprotect(
            c_void_p(address_of(other.ram)), len(other.ram),
            mmap.PROT_READ | mmap.PROT_WRITE))
        link.check()
        link.write(**late.target())
        link.a.cq.take()
        exercise.arrived(late, link.source.read())
        wait_for(lambda: device.mdev.stats()["pinned_pages"] <
                 4 * LARGE // PAGE, "the end of the unused hint")


@case
def hints_give_way():
    """To an unmap notice, which UEFI guests cause, and to the pin limit."""
    with both_ends(16, pin_early=1,
                   max_pinned_bytes=5 * LARGE // 2) as (device, other):
        link = Link(Pd(device), length=LARGE)
        pre_copy(device, other)
        equal(other.mdev.stats()["pinned_pages"], LARGE // PAGE)
        other.unmap(RAM, len(other.ram))
        other.mdev.check_released()
        other.map(RAM, other.ram)
        switch_over(device, other)
        link.check()


@case
def unread_hints_go_ahead_of_the_state():
    with both_ends(8, pin_early=1) as (device, other):
        link = Link(Pd(device), length=LARGE)
        device.data_size()
        device.request(Mig.PRE_COPY)
        other.enter(Mig.RESUMING)
        other.stream.write(device.stream.read(30))
        switch_over(device, other)
        link.check()


@case
def bad_hints_cost_only_time():
    with both_ends(8, pin_early=1) as (device, other):
        Link(Pd(device), length=LARGE)
        hints = pre_copy(device, other)
        with refused(other, "mig_refused", errno.EINVAL):
            other.stream.write(hints)
        other.reset()
        body, data = hints[saved.HEADER.size:], device.save()
        for at in range(len(body)):
            other.restore(saved.seal(body[:at] + os.urandom(1) + body[at + 1:],
                                     magic=saved.HINTS_MAGIC) + data)
        other.reset()
        other.mdev.check_released()


@case
def pin_early_is_fixed_while_open():
    with source() as device:
        device.mdev.set("pin_early", 0)
        with raises(errno.EBUSY):
            device.mdev.set("pin_early", 1)
        with raises(errno.EINVAL):
            device.mdev.set("pin_early", "maybe")
        equal(device.mdev.get("pin_early"), "0")


ktap.main()
