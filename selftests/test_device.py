#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""The device keeps in step with what the guest's driver and library do."""

import time

from driver import abi, vfio
from driver.abi import PAGE, Cmd, Op
from driver.device import Device, gid
from driver.fixtures import bystander, hostile, user_pd
from driver.objects import MAD_SIZE, Cq, Gsi, Link, Mr, Pd, Qp, cm_message
from harness import ktap, strict
from harness.host import address
from harness.ktap import equal, wait_for


def notifications(device):
    return len(list(iter(device.notify_ring.pop, None)))


def consume_at_once(link, count):
    """Moves the head past the CQEs before the device can find them lying."""
    ring = link.a.cq.ring
    for _ in range(count):
        link.a.queue(Op.WRITE, **link.sink.target())
    link.a.bell()
    for _ in range(count):
        while not ring.pop():
            time.sleep(0)


@hostile("poll")
def an_empty_kernel_cq_is_not_notified(device):
    """ib_free_cq() has cancelled its work by then, and frees it next."""
    link = Link(Pd(device))
    link.a.cq.bell(abi.BELL_ARM)
    # A VMM that maps the kernel's doorbell page has it polled.
    device.map_doorbells(0, PAGE)
    for _ in range(10):
        consume_at_once(link, 8)
        notifications(device)
        time.sleep(0.05)
        equal(notifications(device), 0, "late notifications")


@hostile("poll")
def an_overwritten_arm_is_notified(device):
    """One thread arms, polls and sleeps. Another takes the CQE."""
    link = Link(user_pd(device))
    link.a.cq.bell(abi.BELL_POLL)
    consume_at_once(link, 1)
    wait_for(lambda: notifications(device), "a notification", 3)

    start, count = time.monotonic(), 0
    while time.monotonic() < start + 0.5:
        consume_at_once(link, 1)
        count += 1
    assert 1 <= notifications(device) < max(count / 2, 10), count


@hostile("trap", "poll")
def cleaning_a_cq_loses_nothing(device):
    """The guest has advanced the head, and has yet to move the oldest CQE."""
    pd = user_pd(device)
    cq = Cq(device, pd.ctx, 4)
    staying, leaving = Link(pd, cq=cq), Link(pd, cq=cq)
    for number, link in enumerate((staying, leaving, staying, staying)):
        link.write(wr_id=number)
        wait_for(lambda: device.word(cq.ring.tail_at) > number, "the CQE")
    leaving.a.destroy()
    cq.ring.advance(cq.ring.head_at)
    staying.write(wr_id=4)
    wait_for(lambda: device.mdev.stats()["completions"] == 5, "the fifth")
    time.sleep(0.05)

    device.store(cq.ring.slot(), device.load(cq.ring.entries, abi.CQE.size))
    equal([cq.take().wr_id for _ in range(4)], [0, 2, 3, 4])
    equal(device.mdev.stats()["cq_overrun"], 0)


@hostile("trap")
def a_withheld_completion_is_notified(device):
    """The guest arms a CQ that has room, and sleeps without draining it."""
    pd = user_pd(device)
    cq = Cq(device, pd.ctx, 4)
    staying, leaving = Link(pd, cq=cq), Link(pd, cq=cq)

    def complete(link):
        done = device.mdev.stats()["completions"]
        link.write()
        wait_for(lambda: device.mdev.stats()["completions"] > done, "it")
    for _ in range(3):
        complete(leaving)
        cq.take()
    complete(staying)
    leaving.a.destroy()
    complete(staying)
    cq.bell(abi.BELL_ARM)
    equal(notifications(device), 0)
    complete(staying)
    wait_for(lambda: notifications(device), "a notification", 3)


@hostile()
def clearing_bus_master_ends_dma(device):
    link = Link(user_pd(bystander()), user_pd(device))
    link.a.reset()
    link.b.reset()
    link.a.connect(link.b, timeout=10, retry_cnt=1)
    link.b.connect(link.a)
    for command in (2, 6, 6):
        device.write(vfio.CONFIG, 4, command, 2)
        link.check()
    device.write(vfio.CONFIG, 4, 2, 2)
    device.await_event(abi.Event.DEVICE_FATAL, 1)
    equal(device.mdev.stats()["pinned_pages"], 0)
    before = link.sink.read()
    link.source.randomize()
    link.write()
    link.a.cq.take(abi.Status.RETRY_EXC_ERR)
    assert link.sink.read() == before, "written after the bit fell"


def start_registration(device, pd, page, count):
    """Sends the command as a guest does that a signal is about to wake."""
    device.store(device.cmd_slot, abi.HEADER.pack(code=Cmd.CREATE_MR) +
                 abi.REQUESTS[Cmd.CREATE_MR].pack(
                     length=count * PAGE, npages=count, pd=pd.handle,
                     pdir=device.directory([page] * count)))
    device.register(abi.Reg.REQUEST, 0)


@hostile()
def an_abandoned_registration_leaves_nothing(device):
    strict.need_mr_pages(100000)
    pd, page = user_pd(device), device.allocate(PAGE)
    Mr(pd).destroy()
    start_registration(device, pd, page, 100000)
    equal(abi.HEADER.unpack(device.load(device.resp_slot, 16)).code, 0,
          "the response so far")
    wait_for(lambda: device.mdev.stats()["mr_used"], "it to begin")
    Pd(device)
    equal(device.mdev.listing("mrs"), [])
    device.mdev.check_gauges({"mr_used": 0})


@hostile()
def a_connect_mostly_needs_no_wait(device):
    """Its response is there when the write returns, if the MAC is known."""
    pd, answered = user_pd(device), []

    def register(*arguments):
        Device.register(device, *arguments)
        answered.append(device.word(device.resp_slot + 8))
    qps = [Qp(pd).init() for _ in range(20)]
    device.register = register
    for qp in qps:
        qp.ready_to_receive(qp)
    del device.register
    assert answered.count(abi.ACK + Cmd.MODIFY_QP) >= 15, answered


@hostile()
def a_large_mr_is_unpinned_after_its_destroy(device):
    """The write holds QEMU's global lock. An unmap waits for the unpinning."""
    pd, count, iova = user_pd(device), 100000, 1 << 38
    extra = device.add_memory(iova, PAGE)
    resting = device.mdev.stats()["pinned_pages"]
    for unmap in (False, True):
        Mr(pd, length=count * PAGE, npages=count,
           pdir=device.directory([iova] * count)).destroy()
        assert device.mdev.stats()["pinned_pages"] > resting
        if unmap:
            device.unmap(iova, len(extra))
            equal(device.mdev.stats()["pinned_pages"], resting)
        device.mdev.check_gauges({"pinned_pages": resting})
    equal(device.mdev.stats()["mem_revoked"], 0)


@hostile()
def the_same_pages_again_take_over_their_pins(device):
    link = Link(user_pd(device))
    stats, count = device.mdev.stats, 600
    resting = stats()["pinned_pages"]
    base = device.allocate(count * PAGE)
    forward = range(base, base + count * PAGE, PAGE)

    def register(pdir):
        """Writes to the MR's last page."""
        mr = Mr(link.b.pd, 0, length=count * PAGE, npages=count, pdir=pdir)
        link.a.post(Op.WRITE, link.source.sge(),
                    **mr.target((count - 1) * PAGE))
        link.a.cq.take()
        return mr

    same, reverse = device.directory(forward), device.directory(forward[::-1])
    register(same).destroy()
    payload = link.source.randomize()
    mr = register(same)
    equal(stats()["pinned_pages"], resting + count, "pins")
    assert device.load(forward[-1], PAGE) == payload, "the payload is wrong"
    mr.destroy()
    payload = link.source.randomize()
    register(reverse).destroy()
    assert device.load(forward[0], PAGE) == payload, "the payload is wrong"
    device.mdev.check_gauges({"pinned_pages": resting})


@hostile(max_pinned_bytes="8M")
def a_destroyed_mr_makes_room_at_once(device):
    pd = user_pd(device)
    for size in (7 << 20, 2 << 20) * 3:
        Mr(pd, size).destroy()


@hostile()
def absent_peers_do_not_hold_up_qp1(device):
    """The live peer has its message before any search has given up."""
    sender, receiver = Gsi(device), Gsi(bystander())
    try:
        receiver.listen()
        for number in range(200, 210):
            sender.tell(receiver, cm_message(), dgid=gid(address(number)))
        sender.tell(receiver, cm_message(0x12))
        equal(receiver.message(), cm_message(0x12))
        equal(device.mdev.stats()["unresolved"], 0)
    finally:
        receiver.destroy()
    for _ in range(11):
        sender.cq.take()
    wait_for(lambda: device.mdev.stats()["unresolved"] == 10, "the searches")
    equal([device.mdev.stats()[name] for name in ("mad_tx", "mad_tx_err")],
          [1, 10])
    # One that still waits goes with the reset.
    sender.tell(receiver, cm_message(), dgid=gid(address(211)))


@hostile()
def a_reset_with_messages_in_flight_leaves_nothing(device):
    for _ in range(20):
        sender = Gsi(device)
        sender.tell(sender, cm_message())
        for _ in range(8):
            sender.send_to(sender, (sender.outbox, MAD_SIZE, sender.key))
        device.reset()
        device.mdev.check_released()
        device.start()


ktap.main()
