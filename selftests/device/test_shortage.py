#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""A guest goes on without pins, without a peer, and without a host device."""

import contextlib
import threading
from errno import EDQUOT, ENODEV

from driver import vfio
from driver.abi import PAGE, Event, Op, State, Status, Type
from driver.allocations import countdown, failing_in
from driver.device import Device, gid
from driver.fixtures import (OURS, addresses, bystander, counted, hostile,
                             user_pd)
from driver.objects import (DmaMr, FastMr, Gsi, Link, Mr, Pd, Qp, Srq,
                            cm_message)
from harness import ktap, strict
from harness.host import address, host
from harness.ktap import case, equal, raises, wait_for
from harness.mdev import Mdev


def use_up_pins(device):
    """As a program does that halves its request each time it is refused."""
    pd, page, count = user_pd(device), device.allocate(PAGE), 512
    while count:
        try:
            Mr(pd, 0, length=count * PAGE, npages=count,
               pdir=device.directory([page] * count))
        except OSError as error:
            equal(error.errno, EDQUOT, "errno")
            count //= 2


@contextlib.contextmanager
def without_pins(device):
    """The administrator lowers the limit to what is in use."""
    limit, stats = device.mdev.get("max_pinned_bytes"), device.mdev.stats()
    device.mdev.set("max_pinned_bytes",
                    (stats["pinned_pages"] - stats["cached_pages"]) * PAGE)
    yield
    device.mdev.set("max_pinned_bytes", limit)


def kernel_requests(device):
    """Each way in which a request pins, as a link and a function to post."""
    pd = Pd(device)
    link, dma, fast = Link(pd, length=12 * PAGE), DmaMr(pd), FastMr(pd)

    def write(length):
        link.a.post(Op.WRITE, (link.source.memory, length, dma.key),
                    **link.sink.target())
    return link, (lambda: write(2 * PAGE), lambda: fast.register(link.a),
                  lambda: write(12 * PAGE))


@hostile(max_pinned_bytes="4M")
def a_program_leaves_the_kernel_its_pins(device):
    link, posts = kernel_requests(device)
    payload = link.source.randomize()
    use_up_pins(device)
    for post in posts:
        post()
        link.a.cq.take()
    equal(device.mdev.stats()["pin_waits"], 0)
    assert link.sink.read() == payload, "the payload is wrong"


@hostile()
def a_request_waits_for_pins(device):
    link, posts = kernel_requests(device)
    payload = link.source.randomize()
    for post in posts:
        with without_pins(device):
            with counted(device, "pin_waits"):
                post()
            equal(link.a.cq.ring.pop(), None, "a CQE")
        link.a.cq.take()
    equal(link.a.state(), State.RTS)
    assert link.sink.read() == payload, "the payload is wrong"


@hostile()
def qp1_keeps_a_buffer_that_it_cannot_pin(device):
    """The guest never replaces a failed receive. The peer sends again."""
    countdown()
    qp1 = Gsi(device)
    with new_peer() as peer:
        qp1.listen()
        # A pin allocates in VFIO.
        with failing_in(f"pvrdma-io/{device.mdev.id}$", 1, {}), \
                counted(device, "mad_rx_err"):
            peer.tell(qp1, cm_message())
        equal(qp1.cq.ring.pop(), None, "a CQE")
        peer.tell(qp1, cm_message(0x12))
        equal(qp1.message(), cm_message(0x12))


@contextlib.contextmanager
def new_peer():
    peer = Gsi(bystander())
    try:
        yield peer
    finally:
        peer.destroy()


@hostile()
def absent_peers_do_not_hold_up_a_datagram_queue(device):
    """The live peer has its datagram before any search has given up."""
    strict.need(strict.UD)
    pd = user_pd(device)
    sender, receiver = (Qp(pd, Type.UD).connect() for _ in range(2))
    mr = Mr(pd)
    receiver.receive(mr.sge())
    for number in range(10):
        sender.send_to(receiver, mr.sge(8), wr_id=number,
                       dgid=gid(address(220 + number)))
    sender.send_to(receiver, mr.sge(9), wr_id=10)
    equal(receiver.cq.take().length, 40 + 9, "length")
    equal(device.mdev.stats()["unresolved"], 0)
    equal([sender.cq.take().wr_id for _ in range(11)], list(range(11)))
    equal(device.mdev.stats()["unresolved"], 10)


@case
def a_failed_device_flushes_and_can_be_emptied():
    """What a guest does as it closes a connection and unloads its driver."""
    addresses()
    mdev, others = Mdev(addresses=OURS), host().verbs_objects()
    removal = threading.Thread(target=mdev.set, args=("remove", 1))
    with Device(mdev, OURS) as device:
        qp1, pd = Gsi(device.start()), Pd(device)
        link, fresh = Link(pd), Qp(pd)
        srq = Srq(pd)
        removal.start()
        assert vfio.take_signal(device.unplug, 20)
        device.await_event(Event.DEVICE_FATAL, 1)
        wait_for(lambda: host().verbs_objects() == others, "the objects to go")

        qp1.tell(qp1, cm_message(0x15))
        qp1.cq.take(Status.WR_FLUSH_ERR)
        for qp in (link.a, link.b):
            qp.modify(state=State.ERR)
            qp.post(Op.WRITE, wr_id=1)
            equal(qp.cq.take(Status.WR_FLUSH_ERR).wr_id, 1)
            qp.receive(wr_id=2)
            equal(qp.cq.take(Status.WR_FLUSH_ERR).wr_id, 2)
        with raises(ENODEV):
            fresh.init()
        with raises(ENODEV):
            Pd(device)
        for one in (link.a, link.b, fresh, link.a.cq, link.b.cq, fresh.cq, srq,
                    link.source, link.sink, pd, qp1):
            one.destroy()
        mdev.check_gauges({"qp_used": 0, "srq_used": 0, "cq_used": 1})
    removal.join(60)
    assert not mdev.debug.exists()


ktap.main()
