#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""Saved states as hostile input, and as a stored format.

STATE_MUTATIONS says how many mutated states to try, and STATE_SEED which.
With more than the default, the other cases also try every variant, and
kmemleak scans at the end.
"""

import collections
import contextlib
import copy
import errno
import os
import random
import textwrap
from types import SimpleNamespace

from driver import abi, exercise, saved
from driver.abi import PAGE, Cmd, Event, Flag, Kind, Op, State, Status, Type
from driver.allocations import countdown, each_fault, failing
from driver.device import RAM, Ring, gid
from driver.fixtures import OURS, THEIRS, new_device, refused
from driver.group import MEMBER
from driver.migration import Furnished, Mig, destination, source
from driver.objects import Link, Mr, Pd, Qp, entry
from driver.saved import Rec
from harness import RESULTS, SELFTESTS, ktap, memory
from harness.host import host
from harness.ktap import case, equal, fixture, note, raises, wait_for

SHORT = 200
MUTATIONS = int(os.environ.get("STATE_MUTATIONS", SHORT))
THOROUGH = MUTATIONS > SHORT
SEED = int(os.environ.get("STATE_SEED", 1))
RELEASES = SELFTESTS / "releases"
# Low, so that mutations meet them, and so that any host can load a sample.
LIMITS = dict(max_pd=8, max_cq=16, max_qp=16, max_srq=4, max_mr=16, max_ah=8,
              max_fast_reg_pages=16, max_pinned_bytes=2 << 20,
              max_queue_bytes=4 << 20)
GAUGE_LIMITS = dict(
    {f"{kind}_used": LIMITS[f"max_{kind}"]
     for kind in ("pd", "cq", "qp", "srq", "mr")},
    pinned_pages=LIMITS["max_pinned_bytes"] // PAGE,
    queue_bytes=LIMITS["max_queue_bytes"])
REFUSALS = {errno.EINVAL, errno.EDQUOT, errno.EACCES, errno.EFAULT,
            errno.ENOENT, errno.EBUSY, errno.ENOKEY}


def furnish(device):
    """Saves a Furnished guest that has also met a member of its group."""
    device.mdev.configure(**MEMBER)
    guest = Furnished(device)
    with new_device(THEIRS, 1, **MEMBER) as peer:
        guest.ud.send_to(Qp(Pd(peer), Type.UD))
        guest.ud.cq.take()
        return device.save()


@fixture
def subject():
    """An empty device, with a good .data and the .memory that goes with it."""
    with source(1, **LIMITS) as device:
        device.data = furnish(device)
        device.memory, device.used = device.ram[:], device.free
        # A device keeps the QP that has sent its messages until it is closed.
        device.mdev.set("group_key", "")
        reopen(device)
        yield device


def check_empty(device):
    """It does not wait: a refusal has freed everything when it returns."""
    held = {name: value for name, value in device.mdev.gauges().items()
            if value}
    equal(held, {}, "what the device holds")


def check_refused(device, data, error, cause):
    """write() itself fails, since QEMU would run the guest otherwise."""
    device.enter(Mig.RESUMING)
    with refused(device, "mig_refused", error):
        device.stream.write(data)
    check_empty(device)
    equal(device.mdev.listing("refusals")[-1]["cause"], cause, "the cause")
    with raises(error):
        device.stream.write(b"x")
    with raises(error):
        device.enter(Mig.STOP)
    equal(device.state(), Mig.ERROR)
    device.reset()


def same_set_up(device, data):
    """Whether the driver can still talk to the device, and has its address."""
    def set_up(stream):
        records = saved.parse(stream)
        return [records[0].pack()] + [record.pack() for record in saved.find(
            records, Rec.GID, handle=0)]
    return set_up(data) == set_up(device.data)


def check_works(device, data):
    """What was accepted fits the limits, runs, and can move again."""
    gauges = device.mdev.gauges()
    for name, limit in GAUGE_LIMITS.items():
        assert gauges[name] <= limit, f"{name} is {gauges[name]}"
    device.ram[:] = device.memory
    device.enter(Mig.RUNNING)
    records = saved.parse(data)
    for ctx in range(2):
        for cq in saved.find(records, Rec.CQ, ctx=ctx):
            device.ring(ctx, abi.BELL_POLL, cq.handle)
    device.restore(device.save())
    device.enter(Mig.RUNNING)
    roomy = all(gauges[name] <= limit * 3 // 4
                for name, limit in GAUGE_LIMITS.items())
    if roomy and same_set_up(device, data):
        device.free = device.used
        Link(Pd(device)).check()


def reopen(device):
    device.close()
    device.__init__(device.mdev, OURS, 1)


def attempt(device, data, nth=0, outcome=None):
    """Returns the errno with which a state was refused, or 0."""
    error, shortages = 0, nth and device.mdev.stats()["over_limit"]
    device.enter(Mig.RESUMING)
    try:
        with failing(nth, outcome) if nth else contextlib.nullcontext():
            device.stream.write(data)
    except OSError as refusal:
        error = refusal.errno
        check_empty(device)
    else:
        device.enter(Mig.STOP)
        check_works(device, data)
    device.reset()
    device.mdev.check_released()
    # A few failed pins would make it refuse all others for a while.
    if nth and device.mdev.stats()["over_limit"] > shortages:
        reopen(device)
    return error


@case
def cut_at_each_byte():
    device = subject()
    before = device.mdev.stats()
    lengths = [length for length in range(len(device.data))
               if THOROUGH or length % 13 == 0 or
               not 32 < length < len(device.data) - 32]
    for length in lengths:
        device.enter(Mig.RESUMING)
        device.stream.write(device.data[:length])
        with raises(errno.EINVAL):
            device.enter(Mig.STOP)
        device.reset()
    moved = device.mdev.since(before)
    equal((moved["mig_refused"], moved["mig_loaded"]), (len(lengths), 0))
    equal(device.mdev.listing("refusals")[-1]["cause"], "truncated")


@case
def cut_under_a_true_header():
    """A cut between records leaves a state, unless a QP loses its path."""
    device = subject()
    body, ends = device.data[saved.HEADER.size:], [0]
    good, pathless = set(), 0
    for record in saved.parse(device.data):
        ends.append(ends[-1] + record.bytes)
        if record.type == Rec.QP:
            pathless += (record.kind, record.state) == (Type.RC, State.RTS)
        elif record.type == Rec.CONNECTION:
            pathless -= any(record.dgid)
        if not pathless:
            good.add(ends[-1])
    for length in range(len(body)) if THOROUGH else sorted(
            {0, *ends[1::4], *(end - 1 for end in ends[1::2]),
             *(end + 8 for end in ends[:-1:2])}):
        equal(attempt(device, saved.seal(body[:length])),
              0 if length in good else errno.EINVAL, f"errno at {length}")


@case
def bad_headers():
    device = subject()
    body = device.data[saved.HEADER.size:]
    for data, error, cause in (
            (saved.seal(body, magic=b"QEVM"), errno.EINVAL, "malformed"),
            (saved.seal(body, version=0), errno.EINVAL, "version"),
            (saved.seal(b"", version=3), errno.EINVAL, "version"),
            (saved.seal(body, length=0), errno.EINVAL, "malformed"),
            (saved.seal(body, length=24), errno.EINVAL, "malformed"),
            (saved.seal(body, crc=0), errno.EBADMSG, "checksum"),
            (device.data[:-1] + b"\1", errno.EBADMSG, "checksum"),
            (device.data + b"\0", errno.EINVAL, "malformed")):
        check_refused(device, data, error, cause)


@case
def too_large():
    """The header alone is refused, and an acceptable one costs nothing."""
    device = subject()
    for length in (5 << 20, 1 << 31, 1 << 32, (1 << 64) - 1):
        check_refused(device, saved.seal(b"", length=length), errno.EINVAL,
                      "limit")
    check_refused(device, saved.seal(bytes(4 << 20)), errno.EINVAL,
                  "malformed")
    with destination() as roomy:
        roomy.enter(Mig.RESUMING)
        before = memory.kernel_kb()
        roomy.stream.write(saved.seal(bytes(100), length=1 << 28))
        assert memory.kernel_kb() - before < 8192, "the header cost memory"


def setting(kind, index=0, /, **fields):
    return lambda records: vars(saved.find(records, kind)[index]).update(
        fields)


def repeating(kind, times=1, **steps):
    """Copies the last of a kind; each copy adds the steps to those fields."""
    def change(records):
        for _ in range(times):
            last = saved.find(records, kind)[-1]
            records.insert(records.index(last) + 1, new := copy.copy(last))
            for name, step in steps.items():
                vars(new)[name] += step
    return change


def dropping(kind):
    return lambda records: records.remove(saved.find(records, kind)[-1])


def huge_mr(pages):
    return setting(Rec.MR, -1, start=0, length=pages * PAGE, npages=pages,
                   tail=[(RAM, 1, 0)] * pages)


def no_sges(records):
    records[0].max_sge = 0
    del records[1:]


# Furnished has made QP1 first, and its user's objects last.
FLAWS = {errno.EINVAL: dict(
    unknown_type=setting(Rec.COMPLETION, -1, type=99),
    hint_in_a_state=setting(Rec.INLINE, type=Rec.HINT),
    padding=setting(Rec.PD, padding=1),
    out_of_order=lambda records: records.append(records.pop(1)),
    no_device=dropping(Rec.DEVICE), two_devices=repeating(Rec.DEVICE),
    failed_device=setting(Rec.DEVICE, state=3),
    idle_with_set_up=setting(Rec.DEVICE, state=0),
    inactive_with_objects=setting(Rec.DEVICE, state=1),
    unused_capability=setting(Rec.DEVICE, unused2=1),
    no_sges=no_sges,
    unknown_vector=setting(Rec.DEVICE, causes=8),
    event_ring_size=setting(Rec.DEVICE, async_size=500),
    event_ring_index=setting(Rec.DEVICE, notify_index=2048),
    no_event_rings=setting(Rec.DEVICE, tail=[]),
    gid_index=setting(Rec.GID, handle=128),
    context_0=setting(Rec.CONTEXT, handle=0),
    context_flag=setting(Rec.CONTEXT, flags=2),
    pd_with_tail=setting(Rec.PD, tail=[(0, 0, 0)]),
    pd_twice=repeating(Rec.PD), too_many_pds=repeating(Rec.PD, 8, handle=1),
    cq_index=setting(Rec.CQ, index=128), cq_arm=setting(Rec.CQ, armed=3),
    cq_flag=setting(Rec.CQ, flags=8), cq_size=setting(Rec.CQ, size=63),
    too_few_pages=setting(Rec.CQ, tail=[(RAM, 1, 0)]),
    too_many_pages=setting(Rec.CQ, tail=[(RAM, 2**32 - 1, 0)]),
    empty_run=setting(Rec.CQ, tail=[(RAM, 0, 0), (RAM, 2, 0)]),
    run_padding=setting(Rec.CQ, tail=[(RAM, 2, 1)]),
    srq_limit=setting(Rec.SRQ, limit=17),
    mr_kind=setting(Rec.MR, -1, kind=0x100),
    mr_length=setting(Rec.MR, -1, length=5 * PAGE),
    dma_mr_with_pages=setting(Rec.MR, npages=1),
    remote_dma_mr=setting(Rec.MR, access=3),
    drained_qp=setting(Rec.QP, 1, state=State.SQD),
    reset_qp_with_index=setting(Rec.QP, 1, state=State.RESET, sq_index=1),
    qp_index=setting(Rec.QP, rq_index=32), qp_event=setting(Rec.QP, owed=1),
    qp_kind=setting(Rec.QP, 1, kind=0x102),
    unknown_qp_kind=setting(Rec.QP, 1, kind=3),
    rc_qp_numbered_1=setting(Rec.QP, 2, qpn=1),
    qp1_number=setting(Rec.QP, qpn=2),
    qp_number=setting(Rec.QP, 1, qpn=1 << 24),
    too_many_sges=setting(Rec.RECEIVE, tail=[(0, 0, 0)] * 3),
    too_many_receives=repeating(Rec.RECEIVE, 14),
    receive_of_nobody=setting(Rec.RECEIVE, handle=3),
    too_many_completions=repeating(Rec.COMPLETION, 15),
    status=setting(Rec.COMPLETION, status=22),
    registration_twice=repeating(Rec.REGISTRATION),
    registration_length=setting(Rec.REGISTRATION, length=5 * PAGE),
    registration_wraps=setting(Rec.REGISTRATION, start=2**64 - PAGE),
    registration_of_a_dma_mr=setting(Rec.REGISTRATION, handle=1),
    registration_run=setting(Rec.REGISTRATION, tail=[(RAM, 2, 0)] * 4),
    no_ticket=setting(Rec.PAIRING, our_generation=0),
    multicast_peer=setting(Rec.PAIRING, theirs=b"\xff" * 16),
    no_path=lambda records: records.remove(
        saved.find(records, Rec.CONNECTION)[1]),
    path_twice=lambda records: records.insert(-2, copy.copy(
        saved.find(records, Rec.CONNECTION)[1])),
    path_of_a_ud_qp=setting(Rec.CONNECTION, sl=1),
    path_of_qp1=setting(Rec.CONNECTION, handle=0),
    privileged_qkey=setting(Rec.QP, 1, qkey=1 << 31),
    **{f"connection_{name}": setting(Rec.CONNECTION, 1, **{name: value})
       for name, value in dict(
           access=1 << 20, rq_psn=1 << 24, dest_qpn=1 << 24, mtu=0, timeout=32,
           retry_cnt=8, max_rd_atomic=255, sgid_index=128, sl=16,
           flow_label=1 << 20, traffic_class=256, dgid=bytes(16)).items()},
    access_is_an_errno=setting(Rec.CONNECTION, 1, access=2**32 - errno.EINVAL),
    inline_twice=repeating(Rec.INLINE),
    inline_length=setting(Rec.INLINE, length=33),
    inline_padding=setting(Rec.INLINE, length=17, tail=[(1, 1, 1)] * 2),
    inline_index=setting(Rec.INLINE, index=32),
    inline_too_long=setting(Rec.INLINE, length=1 << 16,
                            tail=[(0, 0, 0)] * 4096),
), errno.ENOENT: dict(
    no_context=dropping(Rec.CONTEXT), no_pd=dropping(Rec.PD),
    no_cq=dropping(Rec.CQ), no_srq=dropping(Rec.SRQ),
    cq_of_another_context=setting(Rec.QP, -1, send_cq=0),
), errno.EBUSY: dict(
    gid_twice=repeating(Rec.GID), context_twice=repeating(Rec.CONTEXT),
    pairing_twice=repeating(Rec.PAIRING),
    key_twice=repeating(Rec.MR, handle=1),
    qp1_twice=setting(Rec.QP, 1, kind=Type.GSI, qpn=1),
), errno.ENOKEY: dict(
    stranger=setting(Rec.CONNECTION, 1, dgid=gid("192.0.2.1")),
), errno.EACCES: dict(
    source=setting(Rec.CONNECTION, 1, sgid=gid(THEIRS)),
), errno.EFAULT: dict(
    slot_outside=setting(Rec.DEVICE, cmd_slot=2**64 - 8),
    page_outside=setting(Rec.CQ, tail=[(RAM - PAGE, 2, 0)]),
    unaligned_page=setting(Rec.CQ, tail=[(RAM + 8, 2, 0)]),
), errno.EDQUOT: dict(
    promise=setting(Rec.DEVICE, max_qp=17),
    too_many_pins=huge_mr(500), too_long=huge_mr(600),
)}
CAUSES = {errno.EFAULT: "unpinnable", errno.EDQUOT: "limit",
          errno.ENOKEY: "group", errno.EACCES: "not-granted"}


@case
def each_flaw_is_refused():
    device, wrong = subject(), {}
    for error, flaws in FLAWS.items():
        for name, change in flaws.items():
            change(records := saved.parse(device.data))
            try:
                check_refused(device, saved.build(records), error,
                              CAUSES.get(error, "malformed"))
            except AssertionError as failure:
                wrong[name] = str(failure)
                device.reset()
    assert not wrong, "\n".join(map(str, wrong.items()))


@case
def loaded_qps_count_against_the_queue_limit():
    """The first is QP1, which has no host QP."""
    device = subject()
    with destination(**LIMITS | dict(max_queue_bytes=1 << 20)) as small:
        small.restore(device.data)
        small.reset()
        for index in range(2):
            records = saved.parse(device.data)
            size = records[0].max_qp_wr
            pages = 2 + size * abi.WQE_RECV.size // PAGE
            setting(Rec.QP, index, rq_size=size, rq_max_sge=0,
                    tail=[(RAM, 1, 0)] * pages)(records)
            check_refused(small, saved.build(records), errno.EDQUOT, "limit")


def other_value(rng, old, others):
    return rng.choice((0, 1, -1, old + 1, old - 1, old * 2, old // 2,
                       old + PAGE, old ^ 1 << rng.randrange(64),
                       1 << rng.randrange(32), rng.randrange(8),
                       rng.choice(others)))


def mutate_record(rng, records):
    at = rng.randrange(len(records))
    record, move = records[at], rng.random()
    if move < 0.05:
        del records[at]
    elif move < 0.15:
        records.insert(at + 1, new := copy.copy(record))
        new.handle, new.tail = rng.randrange(17), list(record.tail)
    elif move < 0.18:
        records.insert(rng.randrange(len(records)), records.pop(at))
    elif move < 0.22:
        record.tail = rng.choice((record.tail[1:], record.tail * 2,
                                  list(rng.choice(records).tail)))
    elif move < 0.32 and record.tail:
        run = list(record.tail.pop(index := rng.randrange(len(record.tail))))
        field = rng.randrange(3)
        run[field] = other_value(rng, run[field], [
            other[field] for one in records for other in one.tail] or [0]
        ) % (1 << (32 if field else 64))
        record.tail.insert(index, tuple(run))
    else:
        record = rng.choice((record,) * 5 + (records[0],))
        name, bits = rng.choice(list(record.layout.widths.items()))
        vars(record)[name] = other_value(rng, vars(record)[name], [
            vars(one)[name] for one in records if name in vars(one)]
        ) % (1 << bits)


def mutated(rng, data):
    """Its checksum is right, so that the loader reaches the records."""
    records = saved.parse(data)
    for _ in range(rng.choice((1, 1, 1, 2, 3, 6))):
        mutate_record(rng, records)
    body = bytearray(saved.build(records)[saved.HEADER.size:])
    while rng.random() < 0.15:
        body[rng.randrange(len(body))] = rng.getrandbits(8)
    return saved.seal(bytes(body))


def mutations(count, faults):
    device, results = subject(), collections.Counter()
    if faults:
        countdown()
    for number in range(count):
        rng = random.Random(f"{SEED} {number} {faults}")
        data = mutated(rng, device.data)
        try:
            # Most mutations end a load early, so most faults come early too.
            nth = rng.randint(1, rng.choice((20, 100, 400))) * faults
            error = attempt(device, data, nth, {})
            assert faults or not error or error in REFUSALS, error
        except Exception:
            note(f"mutation {number} of seed {SEED} is {data.hex()}")
            raise
        results[errno.errorcode.get(error, "loaded")] += 1
    note(dict(results))
    assert results.keys() >= {"EINVAL", "ENOMEM" if faults else "loaded"}
    equal(host().verbs_objects(), [])


ktap.add_case("mutations", mutations, MUTATIONS, False,
              seconds=300 + MUTATIONS)
ktap.add_case("mutations_with_failing_allocations", mutations, MUTATIONS // 4,
              True, seconds=300 + MUTATIONS)


@case
def allocations_of_a_load_fail():
    device = subject()
    countdown()
    step = 1 if THOROUGH else 7
    each_fault(lambda nth, outcome: bool(
        attempt(device, device.data, 1 + (nth - 1) * step, outcome)))
    equal(host().verbs_objects(), [])


@case
def each_allocation_of_a_state_change_fails():
    """The device stays stopped, and the move to RUNNING never fails."""
    def change(goal, nth, outcome):
        device.restore(device.data)
        device.ram[:] = device.memory
        if goal == Mig.STOP_COPY:
            device.enter(Mig.RUNNING)
        try:
            with failing(nth, outcome):
                device.request(goal)
        except OSError:
            assert goal != Mig.RUNNING, "the device cannot run"
            # VFIO finds the file a descriptor only after the change.
            assert device.state() in (Mig.STOP, goal), device.state()
            if device.state() == Mig.STOP:
                device.enter(Mig.RUNNING)
                device.command(Cmd.QUERY_PKEY, port=1)
            return True
        finally:
            device.reset()
        return False

    device = subject()
    countdown()
    for goal in (Mig.STOP_COPY, Mig.RESUMING):
        each_fault(lambda nth, outcome: change(goal, nth, outcome))
    for nth in range(1, 4):
        change(Mig.RUNNING, nth, {})


def adopt(device, records):
    """Becomes the driver of a saved device, whose rings it has emptied."""
    def ring(run, size, stride, index):
        made = Ring(device, run[0], 8, 1, size, stride)
        made.index = index
        device.set_word(made.tail_at, index)
        device.set_word(made.head_at, index)
        return made

    own = records[0]
    device.cmd_slot, device.resp_slot = own.cmd_slot, own.resp_slot
    device.async_ring = ring(own.tail[0], own.async_size, 8, own.async_index)
    device.notify_ring = ring(own.tail[1], own.notify_size, 4,
                              own.notify_index)
    device.free = RAM + len(device.ram) // 2
    for record in records:
        if record.type == Rec.CQ:
            record.ring = ring(record.tail[0], record.size, abi.CQE.size,
                               record.index)
        elif record.type == Rec.SRQ:
            ring(record.tail[0], record.size, 64, record.index)
        elif record.type == Rec.QP:
            device.set_word(record.tail[0][0], record.sq_index)
            device.set_word(record.tail[0][0] + 8, record.rq_index)


def write_sample(path):
    with source(1, **LIMITS) as device:
        data = furnish(device)
    lines = ["# SPDX-License-Identifier: GPL-2.0",
             f"# A saved state of version {saved.VERSION}, in hex. "
             "Never change it.", data[:saved.HEADER.size].hex()]
    for record in saved.parse(data):
        lines += [f"# {Rec(record.type).name} {record.handle}",
                  *textwrap.wrap(record.pack().hex(), 64)]
    path.write_text("\n".join(lines) + "\n")


def states(device, records):
    return [device.command(Cmd.QUERY_QP, handle=qp.handle).state
            for qp in saved.find(records, Rec.QP)]


def check_version_1(device, records):
    """Its QPs have failed, and its async ring was too full to say so."""
    device.enter(Mig.RUNNING)
    _, *connected, taker, _, crowded = saved.find(records, Rec.QP)
    events = []
    wait_for(lambda: events.extend(device.events()) or len(events) >= 6,
             "the events that are owed")
    equal(sorted(events), [
        *((Event.QP_FATAL, qp.handle) for qp in (*connected, taker, crowded)),
        (Event.LAST_WQE, taker.handle)])
    equal(states(device, records),
          [State.RTS] + [State.ERR] * 4 + [State.RESET, State.ERR])


def check_version_2(device, records):
    """The sample has no guest memory, so the blocked send is written anew."""
    def push(ring_at, header, fields, sge):
        device.store(ring_at, entry(header, [sge], fields))

    _, _, sender, receiver, *_ = saved.find(records, Rec.QP)
    inline, = saved.find(records, Rec.INLINE, handle=sender.handle)
    fast, = saved.find(records, Rec.MR, kind=Kind.FAST_REG)
    valid, = saved.find(records, Rec.REGISTRATION, handle=fast.handle)
    push(sender.tail[0][0] + PAGE + 128 * inline.index, abi.WQE_RDMA,
         dict(opcode=Op.SEND, flags=Flag.INLINE), (0, inline.length, 0))
    device.set_word(sender.tail[0][0], inline.index + 1)
    push(receiver.tail[0][0] + (1 + receiver.send_pages) * PAGE, abi.WQE_RECV,
         {}, (valid.start, PAGE, fast.key))
    device.set_word(receiver.tail[0][0] + 8, 1)
    device.enter(Mig.RUNNING)

    cq, = saved.find(records, Rec.CQ, handle=receiver.recv_cq)
    cqe = abi.CQE.unpack(wait_for(cq.ring.pop, "a CQE"))
    equal((cqe.status, cqe.length), (Status.SUCCESS, inline.length))
    equal(device.load(valid.tail[0][0], inline.length),
          inline.pack()[inline.layout.size:][:inline.length], "the payload")
    equal(states(device, records),
          [State.RTS] * 4 + [State.INIT, State.RESET, State.ERR])
    equal([(peer["peer"], peer["state"])
           for peer in device.mdev.listing("peers")], [(THEIRS, "shelved")])


def a_sample_loads_and_works(path):
    """Each sample is a Furnished guest, as that version's release saved it."""
    if not path.exists():
        write_sample(RESULTS / path.name)
        raise AssertionError(f"releases/ lacks {path.name}; if that is the "
                             "new version, take the one among the results")
    data = bytes.fromhex("".join(line.partition("#")[0]
                                 for line in path.read_text().splitlines()))
    records = saved.parse(data)
    version = saved.HEADER.unpack(data).version
    equal({record.type for record in records}, saved.TYPES[version], "types")
    with destination(**MEMBER) as device:
        device.restore(data)
        adopt(device, records)
        (check_version_1 if version == 1 else check_version_2)(device, records)

        crowded = saved.find(records, Rec.QP)[-1]
        cq, = saved.find(records, Rec.CQ, handle=crowded.recv_cq)
        for number in (2, 3):
            cqe = abi.CQE.unpack(wait_for(cq.ring.pop, "a CQE"))
            equal((cqe.wr_id, cqe.qp, cqe.status),
                  (number, crowded.handle, Status.WR_FLUSH_ERR))

        srq, = saved.find(records, Rec.SRQ)
        mr, = saved.find(records, Rec.MR, pd=srq.pd, kind=Kind.USER)
        equal(device.command(Cmd.QUERY_SRQ, handle=srq.handle).limit, 2)
        pd = SimpleNamespace(device=device, ctx=1, handle=srq.pd)
        sender, taker, message = Qp(pd), Qp(pd, shared=srq), Mr(pd, 48)
        sender.connect(taker)
        taker.connect(sender)
        sent = message.randomize()
        for number in range(3):
            sender.post(Op.SEND, message.sge(16, 16 * number), flags=0)
            equal(taker.cq.take().wr_id, number)
        equal(device.load(mr.tail[0][0] + mr.start % PAGE, 48), sent)

        fast, = saved.find(records, Rec.MR, kind=Kind.FAST_REG)
        dma, = saved.find(records, Rec.MR, pd=fast.pd, kind=Kind.DMA)
        link = Link(SimpleNamespace(device=device, ctx=0, handle=fast.pd))
        link.a.post(Op.WRITE, (message.memory, 48, dma.key),
                    **link.sink.target())
        link.a.cq.take()
        exercise.arrived(link.sink, sent)
        for kind in (Rec.QP, Rec.MR):
            for one in saved.find(records, kind):
                device.command(Cmd[f"DESTROY_{kind.name}"], handle=one.handle)
        exercise.transfers(Pd(device))


for version in range(1, saved.VERSION + 1):
    ktap.add_case(f"version_{version}_loads_and_works",
                  a_sample_loads_and_works,
                  RELEASES / f"saved-state-{version}.hex")


def nothing_leaked():
    countdown()
    memory.check_no_leaks()


# A scan is slow. In a short run, that of test_fault_injection finds ours too.
if THOROUGH:
    case(nothing_leaked)
ktap.main()
