#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""The module keeps each NIC's rules, on a Soft-RoCE that enforces them.

Any broken rule fails a case. The cases whose names begin with "rule" give the
module the wrong quirks, to show that the rules can be broken.
"""

import collections
import contextlib
import random
import struct
import time

from driver import exercise
from driver.abi import PAGE, Access, Op, State, Status, Type
from driver.cases import Case
from driver.device import RAM, Device
from driver.exercise import arrived, both_pds, must_fail
from driver.fixtures import OURS, addresses, new_device, parameters, user_pd
from driver.fuzzer import EXTRA_RAM, LIMITS
from driver.kvm import address_of
from driver.objects import (DmaMr, FastMr, Gsi, Link, Mr, Pd, Qp, Srq,
                            cm_message)
from driver.profiled import LimitedEpoch, nic, without_device
from harness import ktap, strict
from harness.host import BRIDGE, DEVICE, PARENTS, need_lab
from harness.ktap import case, equal, note, wait_for
from harness.mdev import Mdev

FUZZ_EPOCHS, FUZZ_MOVES = 8, 300
cases = collections.defaultdict(list)


@contextlib.contextmanager
def device_on(name, driver=None, megabytes=64, **settings):
    addresses()
    profile = nic(name, driver)
    with Mdev(addresses=OURS, **settings) as mdev:
        strict.keep_on_device(mdev)
        with Device(mdev, OURS, megabytes) as device:
            yield device.start(), profile


def on(*names, **settings):
    """A case for each profile named, or for all. It gets a new device."""
    def run(function, name):
        with device_on(name, **settings) as (device, profile):
            function(device, profile)
        equal([strict.get("live_qps"), strict.get("live_mrs")], [0, 0],
              "the host's QPs and MRs")

    def register(function):
        for name in names or strict.PROFILES:
            cases[name].append((function.__name__, run, function, name))
        return function
    return register


def scattered_mr(pd, count):
    """Its pages are all one, so that no larger page size can serve it."""
    page = pd.device.allocate(PAGE)
    mr = Mr(pd, length=count * PAGE, npages=count,
            pdir=pd.device.directory([page] * count))
    mr.memory = page
    return mr


@on()
def every_verb(device, profile):
    exercise.every_verb(device, profile.lacks)


@on()
def every_stop(device, profile):
    exercise.every_stop(device, profile.lacks)


@on()
def the_largest_queues_work(device, profile):
    caps = device.caps
    equal((caps.max_sge, caps.max_qp_wr), (profile.sges, profile.depth))
    for pd in both_pds(device):
        Link(pd, size=caps.max_qp_wr, sges=1).check()
        link = Link(pd, sges=caps.max_sge)
        data = link.source.randomize()
        link.a.post(Op.WRITE, *(link.source.sge(8, 8 * index) for index
                                in range(caps.max_sge)), **link.sink.target())
        link.a.cq.take()
        arrived(link.sink, data[:8 * caps.max_sge])


@on()
def the_longest_mr_works_and_no_longer_one(device, profile):
    equal(device.caps.max_mr_size, (profile.mr_pages - 1) * PAGE, "the limit")
    pd = user_pd(device)
    link, mr = Link(pd), scattered_mr(pd, profile.mr_pages)
    data = link.source.randomize()
    link.write(**mr.target((profile.mr_pages - 1) * PAGE))
    link.a.cq.take()
    arrived(mr, data)
    must_fail(lambda: scattered_mr(pd, profile.mr_pages + 1), "a longer MR")


@on()
def late_flushes_are_awaited(device, profile):
    """Without the wait, RESET would delete them or they would come after."""
    link = exercise.busy_link(user_pd(device))
    with strict.switched(flush_delay_ms=150):
        link.a.modify(state=State.ERR)
        link.a.reset()
        link.a.state()


@on("mlx5", "bnxt_re", "irdma_gen3", "hns", "qedr")
def stopping_a_qp_costs_its_srq_no_slot(device, profile):
    pd = user_pd(device)
    srq, spent = Srq(pd, 4), 0
    for _ in range(6):
        link = Link(pd, shared=srq)
        srq.receive(link.sink.sge())
        link.a.post(Op.SEND, link.source.sge())
        link.a.cq.take()
        start = time.monotonic()
        link.b.destroy()
        link.a.state()
        spent += time.monotonic() - start
    exercise.shared_receive(pd, srq)
    assert spent < 3 * ktap.SLOW, "each stop waited for its time limit"


@on("irdma", "irdma_gen3")
def an_empty_request_has_no_stale_sge(device, profile):
    pd = user_pd(device)
    link = Link(pd)
    for opcode in (Op.WRITE, Op.READ):
        link.check()
        link.a.post(opcode, **link.sink.target())
        link.a.cq.take()
    shared = strict.SRQ not in profile.lacks and Srq(pd)
    for queue, pair in ((link.b, link), (shared, None)):
        if queue:
            pair = pair or exercise.shared_receive(pd, shared)
            queue.receive()
            pair.a.post(Op.SEND)
            pair.a.cq.take()
            equal(pair.b.cq.take().length, 0, "length")


@on("bnxt_re", "hns", "qedr", "ionic")
def an_atomic_in_two_pieces_fails(device, profile):
    pd = Pd(device)
    link, key, page = Link(pd), DmaMr(pd).key, device.allocate(2 * PAGE)
    # One SGE across two pages gets an MR, and so stays one.
    data = link.sink.randomize()[:8]
    link.a.post(Op.FETCH_ADD, (page + PAGE - 4, 8, key), **link.sink.target())
    link.a.cq.take()
    equal(device.load(page + PAGE - 4, 8), data, "the old value")
    link.a.post(Op.FETCH_ADD, link.source.sge(4), link.source.sge(4, 64),
                operand=1, **link.sink.target())
    link.a.cq.take(Status.LOC_LEN_ERR)
    arrived(link.sink, data)


@on("mlx5")
def a_queue_too_deep_for_the_nic_still_drains(device, profile):
    """A kernel QP has 8 host SGEs, and 8192 such WQEs are over 2 MiB."""
    with strict.refusing("sq_bytes"):
        link = Link(Pd(device), size=8192, sges=1)
    data = link.source.randomize()
    for _ in range(8191):
        link.a.queue(Op.WRITE, flags=0, **link.sink.target())
    link.write(wr_id=5)
    equal(link.a.cq.take().wr_id, 5)
    arrived(link.sink, data)


@on("hns")
def sqd_and_a_high_service_level_fail_cleanly(device, profile):
    pd = user_pd(device)
    link, qp = Link(pd), Qp(pd).init()
    must_fail(lambda: link.a.modify(state=State.SQD), "SQD")
    link.check()
    with strict.refusing("high_sl"):
        must_fail(lambda: qp.ready_to_receive(qp, sl=8), "service level 8")
    qp.ready_to_receive(qp, sl=7)


@on("bnxt_re")
def mr_rights_hold_where_qp_rights_do_not(device, profile):
    pd = user_pd(device)
    a, b, source = Qp(pd), Qp(pd), Mr(pd)
    permitted, closed = Mr(pd), Mr(pd, access=Access.LOCAL_WRITE)
    a.connect(b)
    b.init(access=0).ready_to_receive(a)
    data = source.randomize()
    for mr, status in ((permitted, Status.SUCCESS),
                       (closed, Status.REM_ACCESS_ERR)):
        a.post(Op.WRITE, source.sge(), **mr.target())
        a.cq.take(status)
    arrived(permitted, data)
    arrived(closed, bytes(PAGE))


@on("mlx5", "bnxt_re", "qedr")
def the_drivers_memory_is_charged(device, profile):
    """The figures are the least that each driver allocates."""
    def charge(make):
        before = device.mdev.stats()["queue_bytes"]
        make()
        return device.mdev.stats()["queue_bytes"] - before
    mr_bytes, qp_bytes = {"mlx5": (2048, 1024 * 192),
                          "bnxt_re": (PAGE, (1024 + 129) * 128),
                          "qedr": (2 * PAGE, 1024 * 288)}[profile.name]
    pd = user_pd(device)
    first, second = charge(lambda: Mr(pd)), charge(lambda: Mr(pd))
    assert second >= mr_bytes, f"an MR is charged {second} bytes"
    assert first >= second + PAGE, "the QP that registers MRs is not charged"
    assert charge(lambda: Qp(pd, size=1024)) >= qp_bytes


@on("mlx5")
def registration_tries_another_gid(device, profile):
    with strict.switched(refuse_link_local=1):
        Link(user_pd(device)).check()


def paths(device):
    """What RC, UD and QP1 give the host when the guest asks for 0x28 and 2."""
    def last():
        return (strict.get("last_traffic_class"),
                strict.get("last_service_level"))
    pd, flow = Pd(device.start()), 2 << 28 | 0x28 << 20
    mr, qp, gsi = Mr(pd), Qp(pd).init(), Gsi(device)
    qp.ready_to_receive(qp, traffic_class=0x28, sl=2)
    yield last()
    qp = Qp(pd, Type.UD).connect()
    qp.send_to(qp, mr.sge(8), flow=flow)
    qp.cq.take()
    yield last()
    # Another path comes between, so that QP1 cannot pass on the one before.
    Mr(Pd(device))
    gsi.tell(gsi, cm_message(), flow=flow)
    gsi.cq.take()
    yield last()


@on("mlx5")
def the_guest_picks_its_class_by_default(device, profile):
    seen = list(paths(device))
    equal(seen[0], (0x28, 2), "RC's path")
    equal([path[0] for path in seen], [0x28] * 3, "the traffic classes")


@on("mlx5", traffic_class=106, service_level=3)
def the_administrator_forces_the_class(device, profile):
    equal(list(paths(device)), [(106, 3)] * 3)


def adjacent_pair(device):
    """Two guest pages that make one aligned block of 8 KiB on the host."""
    count = 8192
    base, frames = device.allocate(count * PAGE), {}
    with open("/proc/self/pagemap", "rb", buffering=0) as pagemap:
        pagemap.seek((address_of(device.ram) + base - RAM) // PAGE * 8)
        for index, (entry,) in enumerate(
                struct.iter_unpack("Q", pagemap.read(8 * count))):
            frames[entry & (1 << 55) - 1] = base + index * PAGE
    return next([frames[frame], frames[frame + 1]] for frame in frames
                if not frame % 2 and frame + 1 in frames)


@on("bnxt_re", "hns")
def larger_pages_serve_a_longer_mr(device, profile):
    pd, count = user_pd(device), 2 * profile.mr_pages
    link, pair = Link(pd, length=2 * PAGE), adjacent_pair(device)
    layout = dict(length=count * PAGE, npages=count,
                  pdir=device.directory(pair * profile.mr_pages))
    mr = Mr(pd, **layout)
    equal(strict.get("last_page_size"), 2 * PAGE, "the page size")
    data = link.source.randomize()
    link.write(**mr.target((count - 2) * PAGE))
    link.a.cq.take()
    assert b"".join(device.load(page, PAGE) for page in pair) == data
    # One block less, so that it still fits the page list.
    layout |= dict(length=(count - 2) * PAGE, npages=count - 2)
    must_fail(lambda: Mr(pd, start=mr.start + PAGE, **layout),
              "an MR whose address is in the middle of a block")


def fuzz(name):
    need_lab("sends to random addresses")
    totals, limits = collections.Counter(), dict(LIMITS)
    if strict.SRQ in strict.PROFILES[name].lacks:
        del limits["max_srq"]
    for seed in range(FUZZ_EPOCHS):
        moves = Case.generate(random.Random(f"{name} {seed}"),
                              ("trap", "poll")[seed % 2])
        moves = moves._replace(moves=moves.moves[:FUZZ_MOVES])
        with device_on(name, megabytes=16, doorbell=moves.mode,
                       **limits) as (device, profile):
            device.extra = device.add_memory(EXTRA_RAM, 1 << 20)
            totals["operations"] += LimitedEpoch(device, moves, profile).run()
            totals.update(device.mdev.stats())
            device.reset()
            device.mdev.check_released()
            Link(Pd(device.start())).check()
    deep = {key: totals[key] for key in (
        "operations", "tx", "rx_bufs", "completions", "tx_err")}
    note(deep)
    assert all(deep.values()), "the moves did not get past the first check"


def breaks(rule, name, provoke):
    """With Soft-RoCE's quirks, the module breaks that rule of the profile."""
    with device_on(name, "") as (device, _):
        with contextlib.suppress(OSError):
            provoke(device)
        wait_for(lambda: strict.counts("violations")[rule] >
                 strict.violations.seen[rule], f"a breach of {rule}", 5)
    strict.violations.take()


def invalidate(device):
    pd = Pd(device)
    link, fast = Link(pd), FastMr(pd)
    fast.register(link.a)
    link.a.post(Op.LOCAL_INV, imm=fast.key)


def reset_early(device):
    link = exercise.busy_link(Pd(device))
    with strict.switched(flush_delay_ms=5000):
        link.a.modify(state=State.ERR)
        # Soft-RoCE makes its flushes in a task.
        time.sleep(0.1 * ktap.SLOW)
        link.a.reset()
        link.a.state()


def reset_without_err(device):
    link = Link(Pd(device))
    with strict.switched(fail_modify=1):
        link.a.reset()
        link.a.state()


RULES = (
    ("mr_entries", "bnxt_re", lambda device: scattered_mr(Pd(device), 513)),
    ("mr_two_levels", "irdma", lambda device: scattered_mr(Pd(device), 513)),
    ("atomic_access", "mlx5", lambda device: Mr(Pd(device))),
    ("local_inv", "hns", invalidate),
    ("reset_loses_cqes", "hns", reset_early),
    ("reset_busy", "qedr", reset_early),
    ("reset_not_from_err", "qedr", reset_without_err))


@contextlib.contextmanager
def added_as(driver):
    """Gives the kernel's log of adding a device with that driver's quirks."""
    with without_device() as machine, \
            contextlib.closing(ktap.Log("/dev/kmsg")) as log:
        strict.treat_as(driver)
        machine.run(f"rdma link add {DEVICE} type rxe netdev {BRIDGE}")
        yield log.read()


@case
def an_unlisted_driver_needs_the_parameter():
    need_lab("changes the module's parameters")
    with added_as("unlisted") as log:
        assert not (PARENTS / DEVICE).exists(), "it has a parent"
        assert "allow_unlisted" in log, log
    with parameters(allow_unlisted=1), added_as("unlisted"):
        wait_for((PARENTS / DEVICE).exists, "the parent")
        with new_device() as device:
            Link(Pd(device)).check()
    ktap.release()


@case
def unsafe_drivers_never_get_a_parent():
    need_lab("changes the module's parameters")
    for driver in ("erdma", "ocrdma"):
        with parameters(allow_unlisted=1), added_as(driver):
            assert not (PARENTS / DEVICE).exists(), f"{driver} has a parent"


for profile_name in strict.PROFILES:
    for title, *call in cases[profile_name]:
        ktap.add_case(f"{profile_name}_{title}", *call, seconds=120)
    ktap.add_case(f"{profile_name}_fuzz", fuzz, profile_name)
for row in RULES:
    ktap.add_case(f"rule_{row[0]}_can_fail", breaks, *row, seconds=120)
ktap.main()
