#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""The device keeps in step with what the guest's driver and library do."""

import mmap
import select
import time
from errno import EINVAL, ENODEV, ENOENT

from driver import abi, vfio
from driver.abi import PAGE, Cmd, Op
from driver.device import Device, gid
from driver.fixtures import bystander, hostile, user_pd
from driver.objects import MAD_SIZE, Cq, Gsi, Link, Mr, Pd, Qp, cm_message
from harness import ktap, strict
from harness.host import address
from harness.ktap import equal, raises, wait_for
from harness.trace import Trace

REGISTERS = 0xfd000000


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


@hostile()
def every_command_ends_in_its_write(device):
    """A signal would end the guest's wait for anything later."""
    def register(*arguments):
        Device.register(device, *arguments)
        code = device.word(device.cmd_slot + 8)
        equal(device.word(device.resp_slot + 8), abi.ACK + code, "the answer")
        assert select.select([device.vectors[0]], [], [], 0)[0], "no interrupt"
    pd, count = user_pd(device), min(100000, strict.mr_pages())
    pdir, qp = device.directory([device.allocate(PAGE)] * count), Qp(pd).init()
    device.register = register
    Mr(pd, length=count * PAGE, npages=count, pdir=pdir)
    qp.ready_to_receive(qp, **{} if strict.CHOSEN else dict(
        dgid=gid(address(98))))
    device.command(Cmd.QUERY_PORT, port=1)
    del device.register


@hostile()
def the_interrupt_comes_before_the_work(device):
    """Another vCPU can then handle it before the guest begins to wait."""
    pd = user_pd(device)
    with Trace(device.mdev) as trace:
        Mr(pd)
        with raises(ENOENT):
            Mr(pd, pd=999)
    equal([name for name, _ in trace.events if name in (
        "interrupt", "map_to_pdir", "exec_cmd")],
        ["interrupt", "map_to_pdir", "exec_cmd", "interrupt", "exec_cmd"])
    equal(device.read(vfio.REGS_BAR, abi.Reg.ERR), 0, "ERR")


@hostile("kvm")
def registers_are_memory_that_kvm_tracks(device):
    def read(register):
        return int.from_bytes(page[register:register + 4], "little")
    page = device.enter_context(mmap.mmap(
        device.fd, PAGE, offset=device.offsets[vfio.REGS_BAR]))
    device.write(vfio.CONFIG, 0x14, REGISTERS)
    device.write(vfio.CONFIG, 4, 6, 2)
    equal((read(abi.Reg.VERSION), read(abi.Reg.ERR)), (abi.VERSION, ENODEV))
    device.vm.set_slot(2, REGISTERS, page)
    device.read(vfio.CONFIG, 4)
    for control, error in ((99, EINVAL), (abi.Ctl.UNQUIESCE, 0)):
        device.vm.store(REGISTERS + abi.Reg.CTL, control)
        equal(read(abi.Reg.ERR), error, "ERR")

    # The guest would free an object's pages, though its destroy had vanished.
    device.vm.set_slot(2, REGISTERS, None)
    device.await_event(abi.Event.DEVICE_FATAL, 1)
    equal(read(abi.Reg.ERR), ENODEV, "ERR")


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
