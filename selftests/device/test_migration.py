#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""Stops, saves and loads a device as a VMM would, with no guest."""

import collections
import contextlib
import errno
import itertools
import os
import socket
import struct
import threading
import time
from ipaddress import ip_address
from types import SimpleNamespace

from driver import abi, exercise, saved
from driver.abi import PAGE, Cmd, Ctl, Event, Op, Reg, State, Status, Type
from driver.device import RAM, gid
from driver.fixtures import (OURS, SPARE, THEIRS, counted, new_device, refused,
                             user_pd)
from driver.migration import (
    DEVICE_STATE, GET, LINK_LOCAL, MIGRATION, OFFERS_P2P, OFFERS_PRE_COPY,
    OFFERS_STOP_COPY, SET, Furnished, Mig, Migratable, both_ends, destination,
    feature, new_mdev, source)
from driver.objects import (GRH_SIZE, Cq, DmaMr, FastMr, Gsi, Link, Mr, Pd, Qp,
                            Srq, cm_message, entry)
from driver.saved import Rec
from driver.vfio import CONFIG, REGS_BAR, on_iommufd, take_signal
from harness import ktap, tool
from harness.host import address, connect, disconnect, host
from harness.ktap import case, equal, raises, wait_for

STATES = (Mig.RUNNING, Mig.RUNNING_P2P, Mig.STOP, Mig.STOP_COPY, Mig.RESUMING)
OBJECTS = [f"{kind}_used" for kind in ("uc", "pd", "cq", "srq", "mr", "qp")]
NETLINK_KOBJECT_UEVENT = 15
RECEIVED = 128


def cases(*variants):
    """Adds a case for each (name, arguments...)."""
    def register(function):
        for name, *arguments in variants:
            ktap.add_case(f"{function.__name__}_{name}", function, *arguments)
    return register


on_each_route = cases(("trap", dict(doorbell="trap")),
                      ("poll", dict(doorbell="poll")),
                      ("workers", dict(doorbell="poll", workers=3)))


def connected(pd, other_pd=None, **options):
    a, b = Qp(pd), Qp(other_pd or pd, **options)
    return a.connect(b), b.connect(a)


def doomed(qp):
    """Connects a QP to a native peer, so that a save fails it."""
    qp.init().ready_to_receive(SimpleNamespace(
        qpn=0xabcde, device=SimpleNamespace(gid=gid(SPARE))))
    return qp


def objects(device):
    stats = device.mdev.stats()
    return {name: stats[name] for name in OBJECTS}


def drain(cq, count):
    """Takes that many CQEs, and makes sure that no other follows."""
    def pop():
        cq.bell(abi.BELL_POLL)
        return cq.ring.pop()
    cqes = [abi.CQE.unpack(cq.ring.pop() or wait_for(pop, "a CQE"))
            for _ in range(count)]
    time.sleep(0.05)
    equal(pop(), None, "one more CQE")
    return cqes


def await_events(device, count):
    events = []
    wait_for(lambda: events.extend(device.events()) or len(events) >= count,
             f"{count} events")
    time.sleep(0.05)
    return events + device.events()


def fails_remotely(pd, target):
    """A peer's write and read fail, each on a new connection to the PD."""
    own = Pd(pd.device)
    for opcode in (Op.WRITE, Op.READ):
        peer, _ = connected(own, pd)
        mr = Mr(own, 64)
        mr.randomize()
        peer.post(opcode, mr.sge(), **target)
        peer.cq.take(Status.REM_ACCESS_ERR)


@on_each_route
def every_object_moves(settings):
    with both_ends(8, **settings) as (device, other):
        guest = Furnished(device)
        before = objects(device)
        records = saved.parse(device.move_to(other))
        equal({record.type for record in records},
              saved.TYPES[saved.VERSION] - {Rec.PAIRING}, "record types")
        equal(objects(device), before)
        other.mdev.check_released()
        equal([cqe.wr_id for cqe in drain(guest.crowded.cq, 4)], [0, 1, 2, 3])

        device.move_to(other)
        equal(objects(device), before)
        guest.link.b.receive(guest.link.sink.sge())
        equal(guest.link.a.cq.take().wr_id, 7)
        exercise.arrived(guest.link.sink, guest.payload)
        for pd in (guest.kernel, guest.user):
            exercise.transfers(pd)
            exercise.datagram(pd)
        guest.gsi.tell(guest.gsi, cm_message(), flags=0)
        equal(guest.gsi.message(), cm_message())
        for one in (guest.crowded, guest.unused, guest.taker, guest.srq,
                    guest.mr, guest.ud, guest.fast, guest.dma, guest.gsi,
                    guest.crowded.cq):
            one.destroy()
    equal(host().verbs_objects(), [])


@case
def a_loaded_device_saves_the_same_state():
    with both_ends() as (device, other):
        Furnished(device)
        first = device.save()
        equal(device.save(), first, "a second save")
        other.restore(first)
        equal([vars(record) for record in saved.parse(other.save())],
              [vars(record) for record in saved.parse(first)], "the records")


@case
def a_device_moves_at_each_step_of_its_set_up():
    with destination() as device, destination() as other:
        device.write(CONFIG, 0x18, 0xfe000000)
        device.write(REGS_BAR, Reg.IMR, 6)
        device.move_to(other)
        equal(device.read(CONFIG, 0x18), 0xfe000004, "the UAR's BAR")
        equal(device.read(REGS_BAR, Reg.IMR), 6, "IMR")
        device.write(REGS_BAR, Reg.IMR, 0)
        device.share()
        device.move_to(other)
        device.register(Reg.CTL, Ctl.ACTIVATE)
        with raises(errno.EINVAL):
            device.register(Reg.CTL, 99)
        device.move_to(other)
        equal(device.read(REGS_BAR, Reg.ERR), errno.EINVAL, "ERR")
        device.bind(0, device.gid)
        Link(Pd(device)).check()


@case
def standard_offers_no_migration():
    with new_device() as device:
        for flags in (GET | MIGRATION, GET | DEVICE_STATE, SET | DEVICE_STATE):
            with raises(errno.ENOTTY):
                feature(device, flags, "Q", Mig.STOP)
        for name in ("running", "migration_state", "pause", "pin_early"):
            assert not (device.mdev.path / name).exists(), name


@cases(("plain", 0), ("with_pre_copy", 1))
def every_arc(pin_early):
    early = (Mig.PRE_COPY, Mig.PRE_COPY_P2P)
    with source(pin_early=pin_early, pause="hard") as device:
        equal(feature(device, GET | MIGRATION, "Q", 0),
              (OFFERS_STOP_COPY | OFFERS_P2P | OFFERS_PRE_COPY * pin_early,),
              "the offer")
        pd = Pd(device)
        data = device.save()
        for start, goal in itertools.product(STATES + early * pin_early,
                                             repeat=2):
            # VFIO forbids this.
            if start == Mig.STOP_COPY and goal in early:
                continue
            for state in (start, goal):
                old = device.state()
                device.request(state)
                equal(device.state(), state)
                equal(device.mdev.get("migration_state"), state.name.lower())
                if state == Mig.RESUMING != old:
                    device.stream.write(data)
            for state in (Mig.ERROR, 99, *early * (not pin_early)):
                with raises(errno.EINVAL):
                    device.request(state)
            equal(device.state(), goal, "the state after a bad request")
            device.enter(Mig.RUNNING)
            equal(device.command(Cmd.QUERY_PKEY, port=1).handle, 0xffff)
            equal(objects(device)["pd_used"], 1, "PDs")
        Link(pd).check()


@case
def a_file_ends_with_its_state():
    with source() as device:
        device.enter(Mig.STOP_COPY)
        with raises(errno.EBADF):
            os.write(device.stream.fileno(), b"x")
        data = b"".join(iter(lambda: device.stream.read(7), b""))
        device.enter(Mig.STOP)
        with raises(errno.ENODEV):
            device.stream.read(1)

        device.enter(Mig.RESUMING)
        with raises(errno.EBADF):
            os.read(device.stream.fileno(), 1)
        for at in range(len(data)):
            device.stream.write(data[at:at + 1])
        device.stream.close()
        device.enter(Mig.RUNNING)
        Link(Pd(device)).check()


def by_reset(device):
    device.reset()
    equal(device.state(), Mig.RUNNING)
    device.mdev.check_released()
    Link(Pd(device.start())).check()


def by_close(device):
    device.close()
    device.mdev.check_released()
    with Migratable(device.mdev, OURS, 2) as again:
        equal(again.state(), Mig.RUNNING)
        Link(Pd(again.start())).check()


def by_unmap(device):
    device.unmap(RAM, len(device.ram))
    device.mdev.check_released()
    device.map(RAM, device.ram)
    by_reset(device)


def by_removal(device):
    remover = threading.Thread(target=device.mdev.set, args=("remove", 1))
    remover.start()
    try:
        assert take_signal(device.unplug, 20), "no request to unplug"
        equal(host().verbs_objects(), [])
        # The VMM knows nothing yet, and goes on with its migration.
        for state in (Mig.RUNNING, Mig.STOP_COPY, Mig.RUNNING):
            with contextlib.suppress(OSError):
                device.enter(state)
        equal(host().verbs_objects(), [])
    finally:
        device.close()
        remover.join()


@cases(*((function.__name__, function)
         for function in (by_reset, by_close, by_unmap, by_removal)))
def each_state_ends(end):
    """RESUMING comes with half of a state, and with all of one."""
    for state, share in (*((state, 2) for state in STATES), (Mig.RESUMING, 1),
                         (Mig.ERROR, 2)):
        with source() as device:
            Furnished(device)
            if state in (Mig.RESUMING, Mig.ERROR):
                data = device.save()
                device.enter(Mig.RESUMING)
                device.stream.write(data[:len(data) // share])
            if state == Mig.ERROR:
                with raises(errno.EINVAL):
                    device.enter(Mig.STOP)
            else:
                device.enter(state)
            equal(device.mdev.get("migration_state"), state.name.lower())
            end(device)
            if stream := device.stream:
                with raises(errno.ENODEV):
                    stream.read(1) if stream.readable() else stream.write(b"x")
    equal(host().verbs_objects(), [])


@case
def only_a_reset_leaves_error():
    """VFIO's own table would warn, which fails any case."""
    with source() as device:
        device.enter(Mig.RESUMING)
        with raises(errno.EINVAL):
            device.enter(Mig.RUNNING)
        for state in (*Mig, 99):
            with raises(errno.EINVAL):
                device.enter(state)
            equal(device.state(), Mig.ERROR)
        by_reset(device)


@contextlib.contextmanager
def loaded_and_unmapped():
    """As QEMU does when it loads a chipset whose memory layout has changed."""
    with both_ends() as (device, other):
        guest = Furnished(device)
        data = device.save()
        other.ram[:] = device.ram[:]
        device.reset()
        device.become(other)
        device.enter(Mig.RESUMING)
        device.stream.write(data)
        guest.gauges = device.mdev.gauges()
        device.unmap(RAM, len(device.ram))
        device.mdev.check_released()
        yield device, guest


@case
def a_loaded_device_survives_a_new_memory_layout():
    with loaded_and_unmapped() as (device, guest):
        device.map(RAM, device.ram)
        device.enter(Mig.STOP)
        equal(device.mdev.gauges(), guest.gauges, "what the device holds")
        device.enter(Mig.RUNNING)
        equal([cqe.wr_id for cqe in drain(guest.crowded.cq, 4)], [0, 1, 2, 3])
        sender, taker = connected(guest.user, shared=guest.srq)
        data = (mr := Mr(guest.user, 16)).randomize()
        sender.post(Op.SEND, mr.sge())
        equal(taker.cq.take().wr_id, 0)
        exercise.arrived(guest.mr, data)
        guest.gsi.tell(guest.gsi, cm_message(), flags=0)
        equal(guest.gsi.message(), cm_message())
        assert (Event.DEVICE_FATAL, 1) not in device.events(), "it has failed"
        equal(device.mdev.stats()["mem_revoked"], 0, "mem_revoked")

        # Now that the guest runs, the same costs it the device.
        with counted(device, "mem_revoked"):
            device.unmap(RAM, len(device.ram))


@case
def a_load_fails_if_its_memory_does_not_come_back():
    with loaded_and_unmapped() as (device, _):
        with refused(device, "mig_refused", errno.EFAULT):
            device.enter(Mig.RUNNING)
        equal(device.state(), Mig.ERROR)
        equal(device.mdev.listing("refusals")[-1]["cause"], "unpinnable")
        device.mdev.check_released()


@case
def a_device_that_fails_in_stop_says_so_and_cannot_be_saved():
    with source() as device:
        guest = Furnished(device)
        extra = device.add_memory(2 * RAM, PAGE)
        Mr(guest.user, pdir=device.directory([2 * RAM]))
        device.stop()
        memory = device.ram[:]
        device.unmap(2 * RAM, len(extra))
        with refused(device, "mig_refused", errno.EIO):
            device.enter(Mig.STOP_COPY)
        equal(device.state(), Mig.STOP)
        assert device.ram[:] == memory, "memory changed in STOP"
        device.enter(Mig.RUNNING)
        device.await_event(Event.DEVICE_FATAL, 1)


@cases(("rxe", "off", False), ("direct", "all", False), ("late", "off", True))
def a_stop_keeps_each_acknowledged_write_and_takes_no_other(direct, late):
    """A peer writes a new number to each slot of an MR, and on past STOP."""
    slot, slots, window = 1024, 2048, 16

    def write():
        for number in range(slots):
            if number >= window:
                cqe = abi.CQE.unpack(wait_for(writer.cq.ring.pop, "a CQE"))
                if cqe.status:
                    return
                acknowledged.append(cqe.wr_id)
            writer.post(Op.WRITE, data.sge(slot, number * slot), wr_id=number,
                        **sink.target(number * slot))

    with both_ends(4, direct=direct) as (device, other), \
            new_device(THEIRS, 4, doorbell="trap", direct=direct) as peer:
        writer, target = Qp(Pd(peer), size=32), Qp(user_pd(device))
        writer.connect(target, timeout=12, retry_cnt=2)
        target.connect(writer)
        data, sink = Mr(writer.pd, slot * slots), Mr(target.pd, slot * slots)
        expected, acknowledged = data.randomize(), []
        thread = threading.Thread(target=write)
        thread.start()
        try:
            while len(acknowledged) < 50 and thread.is_alive():
                time.sleep(0.001)
            # A warning can also come when the VM is paused already.
            if late:
                device.enter(Mig.STOP)
            device.stop()
            memory = device.ram[:]
        finally:
            thread.join()
        count = len(acknowledged)
        assert 50 <= count < slots - window, f"{count} writes succeeded"
        equal(acknowledged, list(range(count)))
        equal(peer.mdev.stats()["direct_tx"] > 0, direct == "all", "direct")
        assert device.ram[:] == memory, "memory changed in STOP"
        device.move_to(other)
        assert sink.read()[:count * slot] == expected[:count * slot], "lost"


@on_each_route
def a_stopped_device_is_silent(settings):
    with source(**settings) as device, new_device(THEIRS, 2) as peer:
        guest, caller = Furnished(device), Gsi(peer)
        sender = Qp(caller.pd, Type.UD).connect()
        guest.ud.receive((device.allocate(PAGE), PAGE, guest.dma.key))
        guest.ud.cq.bell(abi.BELL_ARM)
        device.stop()
        guest.crowded.queue(Op.SEND, wr_id=77)
        device.store(device.cmd_slot, abi.HEADER.pack(code=Cmd.CREATE_PD))
        for vector in device.vectors:
            take_signal(vector, 0)
        memory, before = device.ram[:], objects(device)

        guest.crowded.bell()
        caller.tell(guest.gsi, cm_message())
        sender.send_to(guest.ud)
        for register, value in ((Reg.REQUEST, 0), (Reg.CTL, Ctl.RESET),
                                (Reg.DSRHIGH, 0)):
            device.write(REGS_BAR, register, value)
        time.sleep(0.2)
        assert device.ram[:] == memory, "memory changed in STOP"
        equal(objects(device), before)
        equal([take_signal(one, 0) for one in device.vectors], [False] * 3)

        device.enter(Mig.RUNNING)
        equal([take_signal(one, 0) for one in device.vectors],
              [False, True, True], "interrupts")
        equal(drain(guest.crowded.cq, 5)[-1].wr_id, 77)
        equal(guest.gsi.message(), cm_message())


def refuses_to_save(device, cause):
    state, log = device.state(), ktap.Log("/dev/kmsg")
    with refused(device, "mig_refused", errno.EBUSY):
        device.request(Mig.STOP_COPY)
    equal(device.state(), state)
    with contextlib.closing(log):
        assert "cannot save the device: " in log.read()
    tool.finds(f"a save was refused ({cause})", device.mdev.uuid, fix=False)


@case
def a_repeated_save_of_a_paused_vm_is_refused():
    """After a failed save QEMU asks for RUNNING, though the VM is paused."""
    with source() as device:
        pd = Pd(device)
        device.enter(Mig.STOP)
        device.save()
        device.request(Mig.RUNNING)
        for _ in range(2):
            refuses_to_save(device, "repeated")
        device.request(Mig.RUNNING_P2P)
        device.enter(Mig.RUNNING)
        device.enter(Mig.STOP)
        device.save()
        equal(device.mdev.listing("refusals"), [])
        device.enter(Mig.RUNNING)
        Link(pd).check()


@case
def a_save_without_a_warning_is_refused():
    """The VMM may have copied memory that a peer has changed since."""
    with source() as device:
        link = Link(Pd(device))
        device.enter(Mig.STOP)
        refuses_to_save(device, "unwarned")
        device.request(Mig.STOP_COPY)
        device.enter(Mig.RUNNING)
        link.check()

        device.mdev.set("pause", " Hard")
        device.enter(Mig.STOP)
        equal(device.mdev.stats()["qps_shelved"], 4, "qps_shelved")
        device.request(Mig.STOP_COPY)
        with raises(errno.EINVAL):
            device.mdev.set("pause", "soft")
        equal(device.mdev.get("pause"), "hard")


@case
def a_live_migration_under_iommufd_needs_the_dirty_log():
    """QEMU asks for the state's size before it copies the first page."""
    with on_iommufd(), both_ends() as (device, other):
        pd = Pd(device)
        has_log = device.mdev.get("dirty_log") == "1"
        if not has_log:
            tool.finds("a live migration will be refused", device.mdev.uuid,
                       fix=False)
        for before in ([], [Mig.STOP]):
            for state in before:
                device.enter(state)
            device.data_size()
            device.enter(Mig.RUNNING)
            device.enter(Mig.STOP)
            device.data_size()
            refuses_to_save(device, "iommufd")
            device.enter(Mig.RUNNING)
        device.enter(Mig.STOP)
        device.data_size()
        device.move_to(other)
        if has_log:
            device.start_log()
            device.move_to(other)
        Link(pd).check()


@case
def a_pause_or_a_cancelled_save_costs_nothing():
    with source() as device:
        link = Link(user_pd(device))
        for stop in (Mig.RUNNING_P2P, Mig.STOP, Mig.STOP_COPY):
            device.enter(stop)
            device.enter(Mig.RUNNING)
            link.check()
        equal(await_events(device, 0), [])


@case
def handles_stay_and_are_not_reused_early():
    with both_ends() as (device, other):
        pd = user_pd(device)
        makers = (lambda: Pd(device, pd.ctx), lambda: Cq(device, pd.ctx),
                  lambda: Srq(pd), lambda: Mr(pd), lambda: Qp(pd, cq=cq))
        cq = Cq(device, pd.ctx)
        made = [[make() for _ in range(3)] for make in makers]
        for first, _, last in made:
            first.destroy()
            last.destroy()
        device.move_to(other)
        for make, (first, kept, last) in zip(makers, made):
            equal(make().handle, last.handle + 1, f"a new {kept.kind}")
            with raises(errno.ENOENT):
                first.destroy()
            kept.destroy()


@case
def capabilities_stay_until_a_reset():
    with source(max_pd=2) as device, destination(max_pd=3) as other:
        device.move_to(other)
        Pd(device), Pd(device)
        with raises(errno.EDQUOT):
            Pd(device)
        equal(device.start().caps.max_pd, 3)


@on_each_route
def an_srq_keeps_its_receives_and_its_limit(settings):
    with both_ends(**settings) as (device, other):
        guest = Furnished(device)
        device.move_to(other)
        device.move_to(other)
        equal(device.command(Cmd.QUERY_SRQ, handle=guest.srq.handle).limit, 2)
        guest.srq.receive(guest.mr.sge(16, 48), wr_id=3)
        sender, taker = connected(guest.user, shared=guest.srq)
        mr = Mr(guest.user, 64)
        data = mr.randomize()
        await_events(device, 0)
        for number in range(4):
            sender.post(Op.SEND, mr.sge(16, 16 * number))
            equal(taker.cq.take().wr_id, number)
            # It comes when fewer receives are left than the limit.
            if number == 2:
                device.await_event(Event.SRQ_LIMIT, guest.srq.handle)
            else:
                equal(device.events(), [], "events")
        exercise.arrived(guest.mr, data)
        equal(device.word(guest.srq.rq.head_at), 4, "the ring's head")


@case
def keys_stay_and_keep_their_rights():
    with both_ends() as (device, other):
        pd = Pd(device)
        mr, dma, readonly = Mr(pd, 2 * PAGE, 9), DmaMr(pd), Mr(pd, access=0)
        scattered = [device.allocate(2 * PAGE) for _ in range(3)][::-1]
        odd = Mr(pd, 3 * PAGE, pdir=device.directory(scattered))
        for page in scattered:
            device.store(page, os.urandom(PAGE))
        data = mr.randomize()
        device.move_to(other)

        link = Link(pd, length=3 * PAGE)
        for sge, expected in (
                (mr.sge(), data), ((mr.memory, 99, dma.key), data[:99]),
                (odd.sge(), b"".join(device.load(page, PAGE)
                                     for page in scattered))):
            link.sink.randomize()
            link.a.post(Op.WRITE, sge, **link.sink.target())
            link.a.cq.take()
            exercise.arrived(link.sink, expected)
        data = link.sink.randomize()[:mr.size]
        for into, status in ((mr, Status.SUCCESS),
                             (readonly, Status.LOC_PROT_ERR)):
            link.a.post(Op.READ, into.sge(), **link.sink.target())
            link.a.cq.take(status)
        fails_remotely(pd, readonly.target())
        exercise.arrived(mr, data)
        link = Link(pd)
        data = link.source.randomize()
        link.write(**mr.target())
        link.a.cq.take()
        exercise.arrived(mr, data)


@case
def a_fast_mr_keeps_its_state():
    with both_ends() as (device, other):
        guest = Furnished(device)
        fast, link = guest.fast, Link(guest.kernel)
        for _ in range(2):
            device.move_to(other)
            data = fast.randomize()
            link.a.post(Op.WRITE, fast.sge(64), **link.sink.target())
            link.a.cq.take()
            exercise.arrived(link.sink, data[:64])
            link.a.post(Op.LOCAL_INV, imm=fast.key)
            link.a.cq.take()
            device.move_to(other)
            fails_remotely(guest.kernel, fast.target())
            fast.register(link.a)
            link.a.cq.take()


@case
def an_old_rkey_reaches_only_its_own_mr():
    """The saved keys become those that the host is about to give out."""
    count = 20
    with both_ends(4) as (device, other):
        pd = Pd(device)
        old = [Mr(pd) for _ in range(count)]
        records = saved.parse(device.save())
        other.ram[:] = device.ram[:]
        device.reset()
        # The load takes the next indexes, and new MRs would get later ones.
        first = (old[-1].key >> 8) + count // 2 + 1
        for index, record in enumerate(saved.find(records, Rec.MR)):
            old[index].key = record.key = first + 3 * index << 8
        other.restore(saved.build(records))
        device.become(other)
        device.enter(Mig.RUNNING)

        stale = {mr.key >> 8 for mr in old}
        new = [Mr(pd) for _ in range(3 * count)]
        fresh = {mr.key >> 8 for mr in new}
        assert min(fresh) < max(stale) < max(fresh), "the keys never met"
        equal(fresh & stale, set(), "shared key indexes")
        with new_device(THEIRS, 2) as native:
            for mr in (old[0], old[count // 2], old[-1]):
                link = Link(Pd(native), pd)
                link.source.randomize()
                link.write(**mr.target())
                link.a.cq.take(Status.REM_ACCESS_ERR)
        equal({mr.read() for mr in old + new}, {bytes(PAGE)}, "the memory")
        link = Link(pd)
        for mr in old + new:
            data = link.source.randomize()
            link.write(**mr.target())
            link.a.cq.take()
            equal(mr.read(), data)


@case
def new_qps_avoid_the_numbers_that_peers_remember():
    """The saved numbers become those that the host is about to give out."""
    count = 10
    with both_ends(4) as (device, other):
        pd = Pd(device)
        old = [Qp(pd) for _ in range(count)]
        records = saved.parse(device.save())
        other.ram[:] = device.ram[:]
        device.reset()
        first = old[-1].qpn + 3
        stale = [first + index * (1 + index) for index in range(count)]
        for record, number in zip(saved.find(records, Rec.QP), stale):
            record.qpn = number
        other.restore(saved.build(records))
        device.become(other)
        device.enter(Mig.RUNNING)

        for qp, number in zip(old, stale):
            qp.qpn = number
        for qp, peer in zip(old, old[::-1]):
            qp.connect(peer).receive()
        for qp, peer in zip(old, old[::-1]):
            qp.post(Op.SEND, flags=0)
            equal(peer.cq.take().qp, peer.handle)

        # A peer's connection outlives the QP that the guest destroys.
        for qp in old:
            qp.destroy()
        cq = Cq(device)
        fresh = {Qp(pd, cq=cq).qpn for _ in range(8 * count)}
        assert min(fresh) < max(stale) < max(fresh), "the numbers never met"
        equal(fresh & set(stale), set(), "shared QP numbers")
        exercise.transfers(pd)


@on_each_route
def failed_qps_stay_failed_until_a_reset(settings):
    with both_ends(**settings) as (device, other):
        pd = user_pd(device)
        link, ud = Link(pd), Qp(pd, Type.UD).connect()
        for qp in (link.a, link.b, ud):
            qp.modify(state=State.ERR)
        device.move_to(other)
        for qp in (link.a, link.b, ud):
            equal(qp.state(), State.ERR)
            qp.modify(state=State.ERR)
            qp.receive(link.sink.sge(), wr_id=1)
            qp.post(Op.SEND, link.source.sge(), wr_id=2, flags=0)
            equal({qp.cq.take(Status.WR_FLUSH_ERR).wr_id for _ in range(2)},
                  {1, 2})
            qp.reset()
        ud.connect()
        link.a.connect(link.b)
        link.b.connect(link.a)
        link.check()


@case
def qp1_keeps_its_receives():
    with both_ends() as (device, other), new_device(THEIRS, 2) as peer:
        gsi, caller = Gsi(device), Gsi(peer)
        for number in range(gsi.rq.size):
            gsi.receive((gsi.inbox, PAGE, gsi.key), wr_id=number)
        Qp(gsi.pd).init()
        for number in range(gsi.rq.size):
            if number % 5 == 1:
                device.move_to(other)
            elif number % 5 == 3:
                device.pause()
            message = cm_message(data=bytes([number]))
            caller.tell(gsi, message, flags=0)
            equal(gsi.message(), message)
            equal(abi.CQE.unpack(gsi.cq.raw).wr_id, number)
        equal(gsi.state(), State.RTS)
        caller.listen()
        gsi.tell(caller, cm_message(), flags=0)
        equal(caller.message(), cm_message())


@case
def gids_keep_their_indexes():
    with both_ends(addresses=f"{OURS} {SPARE}") as (device, other):
        device.bind(7, gid(SPARE))
        device.bind(9, gid(LINK_LOCAL))
        device.move_to(other)
        for index in (0, 7, 9):
            with raises(errno.EBUSY):
                device.bind(index, gid(SPARE))
        qp = Qp(Pd(device), Type.UD).connect()
        mr = Mr(qp.pd)
        qp.receive(mr.sge())
        qp.send_to(qp, gid_index=7, flags=0)
        qp.cq.take()
        equal(mr.read()[32:36], gid(SPARE)[12:], "the source address")


@case
def caches_are_dropped():
    with both_ends() as (device, other):
        pd = Pd(device)
        exercise.dma_key(pd)
        exercise.datagram(pd)
        assert device.mdev.stats()["cached_ahs"], "no address handle is cached"
        records = saved.parse(device.save())
        other.restore(saved.build(records))
        stats = other.mdev.stats()
        slots = 2
        listed = sum(run[1] for record in records for run in record.tail
                     if record.type < Rec.RECEIVE)
        assert device.mdev.stats()["pinned_pages"] > listed + slots
        equal(stats["cached_ahs"], 0, "cached_ahs")
        equal(stats["pinned_pages"], listed + slots, "pinned_pages")


@on_each_route
def an_armed_cq_is_notified(settings):
    """One is armed before the flush, and one has its first CQE after it."""
    with both_ends(**settings) as (device, other):
        qps = [doomed(Qp(pd)) for pd in exercise.both_pds(device)
               for _ in range(2)]
        for qp in qps:
            qp.cq.bell(abi.BELL_ARM)
        for qp in qps[::2]:
            qp.receive()
        device.move_to(other)
        assert take_signal(device.vectors[2], 0), "no interrupt"
        for qp in qps[1::2]:
            qp.receive()
        missing = {struct.pack("I", qp.cq.handle) for qp in qps}
        wait_for(lambda: missing.difference_update(iter(
            device.notify_ring.pop, None)) or not missing, "notifications")


@on_each_route
def each_request_to_a_native_peer_ends_once(settings):
    """They wait in the host, in the ring, and for room in a small CQ."""
    with both_ends(**settings) as (device, other), \
            new_device(THEIRS, 2) as native:
        pd = user_pd(device)
        cq, mr = Cq(device, pd.ctx, 4), Mr(pd)
        qp, peer = Qp(pd, cq=cq), Qp(Pd(native))
        sink = Mr(peer.pd)
        qp.connect(peer)
        peer.connect(qp)
        sends, receives = list(range(14)), list(range(100, 112))
        for number in sends[:6]:
            qp.post(Op.WRITE, mr.sge(8), wr_id=number, **sink.target(8))
        device.await_event(Event.CQ_ERR, cq.handle)
        wait_for(lambda: device.mdev.stats()["completions"] == 6, "the writes")
        for number in sends[6:10]:
            qp.post(Op.SEND, mr.sge(8), wr_id=number)
        for number in sends[10:]:
            qp.queue(Op.SEND, mr.sge(8), wr_id=number)
        for number in receives[:8]:
            qp.receive(mr.sge(), wr_id=number)
        for number in receives[8:]:
            qp.rq.push(entry(abi.WQE_RECV, [mr.sge()], dict(wr_id=number)))

        device.move_to(other)
        device.pause()
        device.move_to(other)
        cqes = drain(cq, len(sends + receives))
        equal([(cqe.wr_id, cqe.status) for cqe in cqes
               if cqe.opcode < RECEIVED],
              [(number, Status.WR_FLUSH_ERR * (number >= 6))
               for number in sends], "the sends")
        equal([(cqe.wr_id, cqe.status) for cqe in cqes
               if cqe.opcode >= RECEIVED],
              [(number, Status.WR_FLUSH_ERR) for number in receives])
        equal({cqe.qp for cqe in cqes}, {qp.handle})
        device.mdev.check_gauges(dict(cqe_ctx_used=0, missing_cqe=0))


@case
def a_thousand_qps_each_end_once():
    """Their events do not fit the ring, nor their completions the CQ."""
    with both_ends(24) as (device, other):
        pd = user_pd(device)
        cq, srq = Cq(device, pd.ctx, 256), Srq(pd)
        plain = [doomed(Qp(pd, size=1, cq=cq)) for _ in range(900)]
        sharing = [doomed(Qp(pd, size=1, cq=cq, shared=srq))
                   for _ in range(100)]
        for qp in plain:
            qp.receive(wr_id=qp.handle)
        device.move_to(other)
        expected = collections.Counter(
            [(Event.QP_FATAL, qp.handle) for qp in plain + sharing] +
            [(Event.LAST_WQE, qp.handle) for qp in sharing])
        events = collections.Counter(await_events(device, len(expected)))
        del events[Event.CQ_ERR, cq.handle]
        equal((events - expected, expected - events), ({}, {}), "odd events")
        equal(sorted((cqe.qp, cqe.wr_id) for cqe in drain(cq, len(plain))),
              [(qp.handle, qp.handle) for qp in plain], "the completions")


@case
def a_later_stop_repeats_no_event():
    with both_ends() as (device, other):
        pd = user_pd(device)
        qp = doomed(Qp(pd, shared=Srq(pd)))
        device.move_to(other)
        equal(await_events(device, 2), [(Event.QP_FATAL, qp.handle),
                                        (Event.LAST_WQE, qp.handle)])
        device.pause()
        device.move_to(other)
        equal(await_events(device, 0), [])


@case
def running_says_where_the_addresses_belong():
    def expect(running):
        equal(device.mdev.get("running"), str(running), "running")

    def address_is_free():
        try:
            rival.start().reset()
        except OSError as error:
            equal(error.errno, errno.EACCES)
            return False
        return True

    with new_mdev() as mdev, destination() as rival, \
            Migratable(mdev, OURS, 2) as device:
        device.share()
        expect(0)
        device.start()
        expect(1)
        device.stop()
        expect(1)
        assert not address_is_free(), "a pause gave the address up"
        data = device.save()
        expect(0)
        assert address_is_free(), "a save kept the address"
        device.enter(Mig.RUNNING)
        expect(1)
        device.restore(data)
        expect(0)
        assert address_is_free(), "a load claimed the address"
        device.enter(Mig.RUNNING)
        expect(1)
        assert not address_is_free(), "the running guest has no claim"
        device.reset()
        expect(0)
        device.start().close()
        expect(0)


@contextlib.contextmanager
def uevents():
    """Yields a function that counts an mdev's "running" events so far."""
    def count(mdev):
        with contextlib.suppress(BlockingIOError):
            while True:
                heard.append(events.recv(4096))
        return sum(b"PVRDMA_EVENT=running" in message and
                   mdev.uuid.encode() in message for message in heard)

    heard = []
    with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM |
                       socket.SOCK_NONBLOCK, NETLINK_KOBJECT_UEVENT) as events:
        events.bind((0, 1))
        yield count


@case
def both_ends_of_a_move_send_a_uevent():
    with uevents() as told, both_ends() as (device, other):
        wait_for(lambda: told(device.mdev), "the start's uevent")
        other.restore(device.save())
        wait_for(lambda: told(device.mdev) == 2, "the save's uevent")
        equal(told(other.mdev), 0, "uevents before the destination runs")
        other.ram[:] = device.ram[:]
        other.enter(Mig.RUNNING)
        wait_for(lambda: told(other.mdev), "the destination's uevent")


@case
def uevents_come_at_most_once_a_second():
    with uevents() as told, destination() as device:
        start, changes = time.monotonic(), 0
        while told(device.mdev) < 2 or changes < 20:
            assert time.monotonic() < start + 20, "there are too few uevents"
            device.start().reset()
            changes += 2
            time.sleep(0.05)
        # This change comes too soon for an event of its own, but is not lost.
        count = told(device.mdev)
        device.start()
        wait_for(lambda: told(device.mdev) > count, "the last change's uevent")
        count, seconds = told(device.mdev), time.monotonic() - start
        ktap.note(f"{changes + 1} changes, {count} uevents in {seconds:.2f} s")
        # The kernel counts in ticks.
        assert count <= 1.05 + seconds, "there are too many uevents"


@case
def a_destination_that_offers_less_refuses_and_says_why():
    with source(max_pinned_bytes=1 << 20) as device, \
            contextlib.closing(ktap.Log("/dev/kmsg")) as log:
        guest = Furnished(device)
        data = device.save()
        for settings, error, cause, words in (
                *(({name: 9}, errno.EDQUOT, "limit", f"promised {name} ")
                  for name in ("max_pd", "max_cq", "max_qp", "max_srq",
                               "max_mr", "max_ah")),
                (dict(max_fast_reg_pages=9), errno.EDQUOT, "limit",
                 "promised max_fast_reg"),
                (dict(max_pinned_bytes=1 << 19), errno.EDQUOT, "limit",
                 "promised max_mr_size "),
                (dict(max_queue_bytes=PAGE), errno.EDQUOT, "limit",
                 "max_queue_bytes"),
                (dict(addresses=SPARE), errno.EACCES, "not-granted",
                 f"address {OURS} is not granted")):
            with destination(**settings) as other:
                other.enter(Mig.RESUMING)
                with refused(other, "mig_refused", error):
                    other.stream.write(data)
                other.mdev.check_released()
                equal(other.mdev.listing("refusals"),
                      [dict(kind="load", address="-", cause=cause)])
                assert words in (text := log.read()), text
        device.enter(Mig.RUNNING)
        Link(guest.user).check()


@case
def a_request_waits_for_its_address():
    """udev puts a migratable guest's address on the host only once it runs."""
    late = address(34)
    with destination(own=late) as device:
        pd = Pd(device.start())
        link, ud = Link(pd), Qp(pd, Type.UD).connect()
        ud.receive(link.sink.sge(GRH_SIZE))
        ud.send_to(ud, flags=0)
        link.write()
        time.sleep(0.1)
        equal((link.a.cq.ring.pop(), ud.cq.ring.pop()), (None, None), "CQEs")
        connect([ip_address(late)])
        try:
            link.a.cq.take()
            ud.cq.take()
            device.reset()
        finally:
            disconnect([ip_address(late)])


@case
def the_state_grows_linearly():
    def add_objects(count):
        for _ in range(count):
            pd = user_pd(device)
            Qp(pd, shared=Srq(pd)), DmaMr(pd), FastMr(pd, 1)

    def add_memory(count):
        """No two pages are consecutive, which is the worst case."""
        pages = range(RAM + 200 * count * PAGE, RAM, -2 * PAGE)
        Mr(pd, length=len(pages) * PAGE, npages=len(pages),
           pdir=device.directory(pages))

    def growth(add, count):
        before = len(device.save())
        device.enter(Mig.RUNNING)
        add(count)
        guess = device.data_size()
        after = len(device.save())
        assert guess >= max(after, 1 << 16), f"{guess} bytes were announced"
        return after - before

    with source(16) as device:
        pd = Pd(device)
        fixed = saved.LAYOUTS[Rec.MR].size
        equal(growth(add_objects, 20), 10 * growth(add_objects, 2))
        for count in (1, 10):
            equal(growth(add_memory, count),
                  fixed + 100 * count * saved.RUN.size)
        equal(growth(lambda size: Mr(pd, size), 2 << 20),
              fixed + saved.RUN.size, "2 MiB of consecutive pages")


ktap.main()
