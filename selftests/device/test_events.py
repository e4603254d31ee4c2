#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""Every event fires with the fields that were sent; every counter moves."""

import contextlib
import fcntl
import functools
import os
import re
import struct
import time
import types
from errno import (EACCES, EBUSY, EDQUOT, EFAULT, EINVAL, ENODEV,
                   EPROTONOSUPPORT)
from pathlib import Path

from driver import abi, saved, vfio
from driver.abi import PAGE, Ctl, Event, Op, Reg, State, Status, Type
from driver.device import Device, gid
from driver.fixtures import (BAD_KEY_EVENT, OURS, SPARE, THEIRS, addresses,
                             bystander, counted, refused, user_pd)
from driver.group import MEMBER, Tally, timeouts
from driver.linked import End, connect, pair, publish, unlinked
from driver.migration import Furnished, Mig, Migratable, new_mdev, source
from driver.objects import (Cq, DmaMr, FastMr, Gsi, Link, Mr, Pd, Qp, Srq,
                            cm_message)
from driver.profiled import skipping
from harness import TOP, ktap, strict
from harness.host import BRIDGE, DEVICE, address, host
from harness.ktap import Skip, case, equal, raises, wait_for
from harness.mdev import GAUGES, Mdev
from harness.trace import (FAILURES, TRACING, Trace, check_invariants,
                           check_mappings_pair, parse)
from pvrdma_mdev.host.counters import FALLBACKS, MEANINGS

# These need a VM; test_verbs.py checks them.
NEED_KVM = {"uar_writes_kvm", "poll_cq_ppoll_to", "poll_slower"}
PEER = f"::ffff:{OURS}"
NOWHERE = 0x4000000000

scenarios = {}


def scenario(*modes, migratable=False, **settings):
    """A generator that acts, then yields to get the trace from open to close.

    The trace's .moved has the counters that were not 0 at some time.
    """
    @functools.cache
    def run(function, mode):
        addresses()
        make, kind = (new_mdev, Migratable) if migratable else (Mdev, Device)
        with make(addresses=OURS, doorbell=mode, **settings) as mdev:
            with Trace(mdev) as trace, skipping(kind)(mdev, OURS) as device:
                steps = function(device.start())
                next(steps)
                trace.moved = getattr(device, "moved", set()) | {
                    name for name, value in mdev.stats().items() if value}
            check_invariants(trace)
            check_mappings_pair(trace)
            with contextlib.suppress(StopIteration):
                steps.send(trace)
        return trace

    def register(function):
        for mode in modes or ["trap"]:
            name = function.__name__ + f"_{mode}" * (len(modes) > 1)
            scenarios[name] = functools.partial(run, function, mode)
            ktap.add_case(name, scenarios[name])
    return register


@scenario()
def setup_and_commands(device):
    mdev, pd = device.mdev, Pd(device)
    device.read(vfio.REGS_BAR, Reg.VERSION)
    base = device.allocate(4 * PAGE)
    listed = [base + 2 * PAGE, base + 3 * PAGE, base]
    pdir = device.directory(listed)
    Mr(pd, 3 * PAGE, pdir=pdir)
    with refused(device, "bad_busy", EBUSY):
        pd.destroy()
    trace = yield

    equal([event["state"] for event in trace.of(
        "dev_state", uuid=mdev.uuid, device=DEVICE)],
        ["OPEN", "RESET", "ACTIVATE", "CLOSE"])
    trace.one("regs_read", offset=0, reg="VERSION", val=20)
    trace.one("regs_read", reg="ERR", val=EBUSY)
    trace.one("regs_write", offset=4, reg="DSRLOW", val=device.dsr, ctl="NONE")
    trace.one("regs_write", reg="CTL", val=0, ctl="ACTIVATE")
    equal([(event["cmd"], event["err"]) for event in trace.of("exec_cmd")],
          [("CREATE_BIND", 0), ("CREATE_PD", 0), ("CREATE_MR", 0),
           ("DESTROY_PD", -EBUSY)])
    equal(len(trace.of("interrupt", vector="RESPONSE")), 2)
    equal(len(trace.of("map_to_pdir", use="RING")), 2)
    trace.one("map_to_pdir", pdir=pdir, npages=3, use="MR")
    equal([(event["index"], event["iova"]) for event in trace.of(
        "map_to_pdir_next_page", pdir=pdir)], list(enumerate(listed)))
    trace.one("dma_map_page", iova=listed[0], length=2 * PAGE)
    trace.one("dma_unmap_page", iova=base, length=PAGE)
    equal(trace.failures(), [])


@scenario("trap", "poll")
def every_opcode(device):
    mode = device.mdev.get("doorbell").upper()
    link = Link(user_pd(device))
    a, b, source = link.a, link.b, link.source
    Qp(a.pd, shared=(srq := Srq(a.pd)), cq=a.cq)
    with counted(device, "rx_bufs"):
        srq.receive(link.sink.sge(33))
    b.cq.bell(abi.BELL_ARM)
    wait_for(lambda: device.mdev.listing("cqs")[1]["armed"] == "any", "an arm")
    b.receive(link.sink.sge(100), link.sink.sge(200, 100), wr_id=0xabc)
    a.post(Op.SEND_IMM, source.sge(70), source.sge(80), imm=0x5ec2e7, flags=0)
    b.cq.take()
    strict.need(strict.ATOMICS)
    for opcode, length in ((Op.WRITE, 11), (Op.READ, 12), (Op.FETCH_ADD, 8)):
        a.post(opcode, source.sge(length), **link.sink.target())
        a.cq.take()
    device.write(vfio.UAR_BAR, a.ctx * PAGE + 4, 1 << 31 | a.cq.handle)
    trace = yield

    trace.one("uar_write", offset=a.ctx * PAGE, val=1 << 31 | b.handle,
              op="RECV", handle=b.handle, route=mode, **{"class": "QP"})
    trace.one("uar_write", op="RECV", route=mode, **{"class": "SRQ"})
    trace.one("uar_write", op="ARM", handle=b.cq.handle, route=mode)
    trace.one("uar_write", op="POLL", handle=a.cq.handle, route="TRAP")
    equal(len(trace.of("uar_write", op="SEND", handle=a.handle)), 4)
    equal(len(trace.of("ring_next_elem_read_no_data", ring="SQ",
                       handle=a.handle)), 4 if mode == "TRAP" else 0)

    def joined(post, name, **fields):
        return trace.one(name, **{key: post[key] for key in
                                  ("qp", "cq_id", "cid")}, **fields)
    trace.one("post_recv", qp=srq.handle, cq_id=0, num_sge=1, length=33)
    post = trace.one("post_recv", qp=b.handle, num_sge=2, length=300)
    trace.one("post_recvs", qp=b.handle, cq_id=post["cq_id"], count=1,
              posted=1)
    joined(post, "wc_recv", status="SUCCESS", vendor_err=0, byte_len=150)
    trace.one("post_cqe", cid=post["cid"], cq_handle=b.cq.handle, notify=1,
              qpn=b.qpn, wr_id=0xabc, opcode="RECV", status="SUCCESS",
              byte_len=150, src_qp=0, wc_flags=2, vendor_err=0)
    assert trace.of("interrupt", vector="CQ")
    post = trace.one("post_send", qp=a.handle, opcode="SEND_WITH_IMM",
                     num_sge=2, length=150, signaled=0, inv_rkey=0)
    joined(post, "wc_send", status="SUCCESS")
    equal(trace.of("post_cqe", cid=post["cid"]), [])
    for opcode, length, name in (("RDMA_WRITE", 11, "wc_write"),
                                 ("RDMA_READ", 12, "wc_read"),
                                 ("ATOMIC_FETCH_AND_ADD", 8, "wc_read")):
        joined(trace.one("post_rw", opcode=opcode, num_sge=1, length=length,
                         signaled=1, sqecount=1), name, status="SUCCESS")
    equal(trace.failures(), [])
    equal((trace.counters["rx_bufs_len"], trace.counters["no_cqe"]), (333, 1))


@scenario()
def key_operations(device):
    pd = Pd(device)
    qp, mr = Link(pd).a, FastMr(pd)
    mr.register(qp)
    qp.post(Op.LOCAL_INV, imm=mr.key)
    equal([qp.cq.take().opcode for _ in range(2)], [8, 7])
    trace = yield
    trace.one("post_send", opcode="FAST_REG_MR", length=0)
    trace.one("post_send", opcode="LOCAL_INV", inv_rkey=mr.key)
    trace.one("dma_map_page", iova=mr.memory + PAGE, length=PAGE)


@scenario("trap", "poll")
def full_send_queue(device):
    """The second four wait in the ring, and none is lost."""
    link = Link(user_pd(device))
    qp = Qp(link.a.pd, size=4)
    peer = Qp(link.a.pd).connect(qp)
    qp.connect(peer)
    for number in range(8):
        qp.post(Op.SEND, link.source.sge(8), wr_id=number)
        if number == 3:
            wait_for(lambda: device.mdev.stats()["tx"] == 4, "four posts")
    wait_for(lambda: device.mdev.listing("qps")[2]["sq_waiting"] == "4",
             "four to wait")
    for _ in range(8):
        peer.receive(link.sink.sge())
    equal([qp.cq.take().wr_id for _ in range(8)], list(range(8)))
    trace = yield
    assert trace.of("sq_full", qp=qp.handle, avail=0, depth=4)
    assert 0 < trace.of("sq_retry", qp=qp.handle, depth=4)[0]["avail"] <= 4
    equal(trace.failures(), [])


@scenario("trap", "poll")
def failed_requests(device):
    pd = user_pd(device)
    remote, local = Link(pd), Link(pd)
    remote.b.receive()
    remote.write(rkey=remote.sink.key ^ 1)
    remote.a.cq.take(Status.REM_ACCESS_ERR)
    remote.b.cq.take(Status.WR_FLUSH_ERR)
    device.await_event(BAD_KEY_EVENT, remote.b.handle)
    local.a.post(Op.SEND, (0, 8, 1))
    local.a.cq.take(Status.LOC_PROT_ERR)
    local.b.receive(num_sge=3)
    local.b.cq.take(Status.LOC_QP_OP_ERR)

    small = Link(pd, cq=Cq(device, pd.ctx, 2))
    for _ in range(3):
        small.write()
    device.await_event(Event.CQ_ERR, small.a.cq.handle)
    device.set_word(small.b.rq.tail_at, 99)
    small.b.bell(abi.BELL_RECV)
    device.await_event(Event.QP_FATAL, small.b.handle)
    with raises(EFAULT):
        Mr(pd, pdir=device.directory([NOWHERE]))
    with raises(EPROTONOSUPPORT):
        device.share(version=17)
    trace = yield

    post = trace.one("post_rw", qp=remote.a.handle)
    trace.one("wc_write", cid=post["cid"], status="REM_ACCESS_ERR")
    trace.one("wc_err", qp=remote.a.handle, cid=post["cid"], peer=PEER,
              opcode="RDMA_WRITE", status="REM_ACCESS_ERR", vendor_err=0)
    trace.one("wc_recv", qp=remote.b.handle, status="WR_FLUSH_ERR", byte_len=0)
    trace.one("qp_error", qp=remote.b.handle, device=DEVICE,
              event=BAD_KEY_EVENT.name, peer=PEER)
    trace.one("send_err", qp=local.a.handle, stage="CHECK",
              status="LOC_PROT_ERR", peer=PEER)
    trace.one("post_recvs_err", qp=local.b.handle, count=1, stage="CHECK",
              status="LOC_QP_OP_ERR")
    trace.one("cq_overrun", cq_handle=small.a.cq.handle, depth=2)
    trace.one("err_chunk", object="RQ", handle=small.b.handle, value=99)
    trace.one("dma_map_err", iova=NOWHERE, length=PAGE, status=-EINVAL)
    trace.one("err_vers", version=17)
    assert trace.of("interrupt", vector="ASYNC")
    equal({name for name, _ in trace.failures()}, set(FAILURES))


@contextlib.contextmanager
def raw_sender():
    """Sends any message to our QP1 from the host's, unchecked."""
    machine = host()
    neighbour = f"{OURS} dev {BRIDGE}"
    machine.run(f"modprobe ib_umad; ip neighbour replace {neighbour} lladdr "
                f"$(cat /sys/class/net/{BRIDGE}/address)")
    node, = (path.parent.name for path in Path(
        "/sys/class/infiniband_mad").glob("umad*/ibdev")
        if path.read_text().strip() == DEVICE)
    fd = os.open(f"/dev/infiniband/{node}", os.O_RDWR)
    try:
        fcntl.ioctl(fd, 0x1b03)
        fcntl.ioctl(fd, 0xc01c1b01, struct.pack("20xB7x", 1))
        header = struct.pack(">20xII4x4B16s12x", 1, 0x80010000, 1,
                             machine.gid_index(), 64, 0, gid(OURS))
        yield lambda message: os.write(fd, header + message)
    finally:
        os.close(fd)
        machine.run(f"ip neighbour del {neighbour}")


@scenario()
def connection_messages(device):
    Mr(Pd(device))
    other = bystander()
    ours, theirs = Gsi(device), Gsi(other)
    reject = cm_message(0x12, bytes(10) + b"\0\x1c private")
    for sender, receiver in ((ours, theirs), (theirs, ours)):
        receiver.listen()
        sender.tell(receiver, reject)
        sender.cq.take()
        equal(receiver.message(), reject)
        equal(receiver.device.load(receiver.inbox + 32, 4),
              sender.device.gid[12:], "the source")

    forged = cm_message(0x10, bytes(56) + gid(SPARE) + gid(THEIRS))
    malformed = (cm_message(management_class=4), cm_message(0x1b), forged)
    received = other.mdev.stats()["mad_rx"]
    theirs.listen()
    for message in (*malformed, reject[:100]):
        with counted(device, "bad_mad"):
            ours.tell(theirs, message)
        assert abi.CQE.unpack(wait_for(ours.cq.ring.pop, "a CQE")).status
    ours.listen()
    with raw_sender() as send:
        for message in malformed[1:]:
            with counted(device, "bad_mad"):
                send(message)
        send(reject)
        equal(ours.message()[16:], reject[16:])
        with counted(device, "mad_rx_err"):
            send(reject)
        ours.listen(295)
        send(reject)
        ours.cq.take(Status.LOC_LEN_ERR)
    with counted(device, "mad_rx_bufs_err"):
        ours.receive((0, 300, 1))
    equal(other.mdev.stats()["mad_rx"], received, "the other guest's messages")
    theirs.destroy()
    trace = yield

    for direction in ("TX", "RX"):
        trace.one("cm_event", direction=direction, event="REJ", status=28,
                  peer=f"::ffff:{THEIRS}")
    equal([trace.counters[name] for name in (
        "mad_tx", "mad_tx_err", "mad_rx", "mad_rx_err", "mad_rx_bufs",
        "tx", "rx_bufs", "completions")], [1, 4, 2, 4, 3, 0, 0, 0])


@scenario(max_pd=2)
def remaining_counters(device):
    pd = user_pd(device)
    link, ud = Link(pd), Qp(pd, Type.UD).connect()
    with counted(device, "unresolved"):
        ud.send_to(ud, link.source.sge(8), dgid=gid(address(98)))
    ud.cq.take()
    equal(device.mdev.stats()["cached_ahs"], 1)
    kernel = Pd(device)
    with refused(device, "over_limit", EDQUOT):
        Pd(device)
    with refused(device, "bad_gid", EACCES):
        device.bind(1, gid(SPARE))
    with refused(device, "bad_pages", EINVAL):
        Cq(device, npages=1)
    with refused(device, "bad_value", EINVAL):
        device.register(Reg.CTL, len(Ctl))
    with counted(device, "bad_access"):
        device.read(vfio.UAR_BAR, 0)
    with counted(device, "bad_handle"):
        device.ring(0, abi.BELL_SEND, 77)

    flushing = Qp(pd, size=512).init()
    flushing.modify(state=State.ERR)
    for _ in range(300):
        flushing.queue(Op.SEND)
    with counted(device, "budget_yields"):
        flushing.bell()
    with counted(device, "rx_dropped"):
        ud.send_to(ud, link.source.sge(8))
    Qp(pd, shared=(srq := Srq(pd)))
    for _ in range(514):
        srq.receive(num_sge=9)
    assert device.mdev.stats()["events_lost"]

    extra = device.add_memory(NOWHERE, PAGE)
    Link(kernel).b.receive((NOWHERE, 8, DmaMr(kernel).key))
    gauges = device.mdev.gauges()
    device.moved = {name for name in GAUGES if gauges[name]}
    with counted(device, "mem_revoked"):
        device.unmap(NOWHERE, len(extra))
    with refused(device, "bad_state", ENODEV):
        Cq(device)
    trace = yield
    trace.one("dev_state", state="REVOKED")


@scenario()
def direct_path_and_states(device):
    pd = Pd(device)
    link, dma = Link(pd), DmaMr(pd)
    link.check()
    strict.need(strict.ATOMICS)
    publish(pd)
    link.a.post(Op.FETCH_ADD, link.source.sge(8), **link.sink.target())
    link.a.cq.take()
    device.mdev.set("max_pinned_bytes", PAGE)
    with counted(device, "pin_waits"):
        link.b.receive((link.sink.memory, 8, dma.key))
    device.moved = {name for name, value in device.mdev.gauges().items()
                    if value}
    device.mdev.set("direct", "off")
    link.a.modify(state=State.ERR)
    trace = yield

    ours, a, b = device.mdev.id, link.a.handle, link.b.handle
    equal([(event["cause"], event["from"], event["to"])
           for event in trace.of("qp_state", qp=a)],
          [("TO_INIT", "RESET", "INIT"), ("TO_RTR", "INIT", "RTR"),
           ("TO_RTS", "RTR", "RTS"), ("TO_ERR", "RTS", "ERR"),
           ("TO_RESET", "ERR", "RESET")])
    equal([(event["up"], event["reason"]) for event in trace.of(
        "direct_link", qp=a, peer_dev=ours, peer_qp=b)],
        [(1, "CONNECTED"), (0, "SETTING")])
    trace.one("direct_copy", qp=a, cid=trace.one("post_send")["cid"],
              peer_dev=ours, peer_cid=trace.one("post_recv")["cid"],
              length=PAGE)
    trace.one("direct_fallback", qp=a, cid=trace.one("post_rw")["cid"],
              reason="OPCODE")


@scenario()
def reasons_for_the_host_device(device):
    strict.need(strict.SRQ)
    device.mdev.set("direct", "self")
    a, b = pair(device, device, kernel=True)
    mr = FastMr(a.pd)
    mr.register(types.SimpleNamespace(post=a.qp.queue), flags=0)
    a.qp.post(Op.WRITE, mr.sge(8), **b.sink.target())
    a.cq.take()
    a.qp.post(Op.WRITE, a.source.sge(), **b.sink.target(1))
    a.cq.take(Status.REM_ACCESS_ERR)

    a, b = pair(device, device)
    b.qp.modify(access=0)
    a.qp.post(Op.WRITE, a.source.sge(), **b.sink.target())
    a.cq.next()
    a, b = pair(device, device, dict(rnr_retry=0))
    a.qp.post(Op.SEND)
    a.cq.take(Status.RNR_RETRY_EXC_ERR)

    pd = user_pd(device)
    srq = Srq(pd)
    for join in (unlinked, connect):
        a, _ = join(End(device), End(device, pd=pd, shared=srq))
        srq.receive()
        a.qp.post(Op.SEND)
        a.cq.take()
    device.mdev.set("direct", "off")
    a.qp.post(Op.WRITE)
    a.cq.take()
    trace = yield

    for reason in FALLBACKS:
        equal((trace.counters[f"fallback_{reason}"],
               len(trace.of("direct_fallback", reason=reason.upper()))),
              (1, 1), reason)
    equal([trace.counters[f"direct_{name}"]
           for name in ("unlinked", "denied")], [1, 1])


@scenario("poll")
def inline_flag_seen_late(device):
    link = Link(user_pd(device))
    with counted(device, "inline_late"):
        link.write(flags=abi.Flag.SIGNALED | abi.Flag.INLINE)
    link.a.cq.take(Status.LOC_LEN_ERR)
    trace = yield
    trace.one("send_err", stage="CHECK", status="LOC_LEN_ERR")


@scenario(bandwidth=10000)
def a_limit_on_bandwidth(device):
    a, b = pair(device, device)
    for _ in range(3):
        a.qp.post(Op.WRITE, a.source.sge(), **b.sink.target())
    for _ in range(3):
        a.cq.take()
    trace = yield
    assert 0 < trace.counters["throttled"] <= 3


@scenario(migratable=True)
def migration(device):
    """A save, a load, and one that is refused at its last record."""
    Furnished(device)
    data = device.save()
    device.restore(data)
    device.enter(Mig.RUNNING)
    records = saved.parse(data)
    records[-1].padding = 1
    with raises(EINVAL):
        device.restore(saved.build(records))
    with raises(EINVAL):
        device.enter(Mig.STOP)
    device.reset()
    device.stream.close()
    trace = yield

    def listed(name):
        return [(event["record"], event["handle"], event["bytes"])
                for event in trace.of(name)]
    expected = [(saved.Rec(one.type).name, one.handle, one.bytes)
                for one in records]
    equal(listed("mig_save"), expected)
    equal(listed("mig_load"), expected + expected[:-1])
    trace.one("mig_refuse", cause="malformed",
              offset=len(data) - records[-1].bytes)
    states = """RUNNING RUNNING_P2P STOP STOP_COPY STOP RESUMING STOP
        RUNNING_P2P RUNNING RUNNING_P2P STOP RESUMING ERROR RUNNING""".split()
    equal([(event["from"], event["to"], event["err"])
           for event in trace.of("mig_state")],
          [(old, new, -EINVAL * (new == "ERROR"))
           for old, new in zip(states, states[1:])])
    for counter, event in (("states", "state"), ("saved", "save"),
                           ("loaded", "load"), ("refused", "refuse")):
        equal(trace.counters[f"mig_{counter}"], len(trace.of(f"mig_{event}")),
              counter)


@scenario(migratable=True, **MEMBER)
def a_pairing(device):
    """It survives one stop. Before the next, the peer gets another key."""
    has_log = device.mdev.get("dirty_log") == "1"
    if has_log:
        device.start_log()
    with source(own=SPARE, **MEMBER) as peer:
        tally = Tally(device, peer)
        tally.check()
        device.pause()
        tally.check()
        peer.mdev.set("group_key", bytes(32).hex())
        with timeouts(drain=100, move=100):
            peer.pause()
            device.pause()
            wait_for(lambda: device.mdev.stats()["qps_lost"], "the QP's end")
    pages = device.logged_pages() if has_log else ()
    device.stream.close()
    trace = yield

    qp, name = tally.ends[0].qp.handle, f"::ffff:{SPARE}"
    holds = " ".join(event["to"] for event in trace.of("qp_hold", qp=qp))
    assert "NONE FROZEN QUIET SHELVED FROZEN NONE" in holds, holds
    trace.one("qp_lost", qp=qp, cause="silent", peer=name)
    equal([event["to"] for event in trace.of("group_state", peer=name)][:3],
          ["JOINED", "LIVE", "DRAINING"])
    moved = trace.counters
    equal(len(trace.of("group_msg", peer=name)),
          moved["group_tx"] + moved["group_rx"])
    equal([moved[f"qps_{kind}"] for kind in ("shelved", "resumed", "lost")],
          [holds.count("SHELVED"), holds.count("SHELVED FROZEN"), 1])
    equal(moved["dirty_pages"], len(pages))


def names_in(path, pattern):
    if not (TOP / path).exists():
        raise Skip("needs the source tree")
    return sorted(re.findall(pattern, (TOP / path).read_text(), re.M))


def event_names():
    return sorted(path.name.removeprefix("pvrdma_") for path in
                  (TRACING / "events/pvrdma_mdev").glob("pvrdma_*"))


@case
def nothing_is_left_out():
    seen = set()
    for trace in (run() for run in scenarios.values()):
        seen |= trace.moved | {f"event {name}" for name, _ in trace.events}
    wanted = {*bystander().mdev.stats(),
              *(f"event {name}" for name in event_names())}
    with new_mdev() as mdev:
        if mdev.get("dirty_log") == "0":
            wanted.remove("dirty_pages")
    equal(sorted(wanted - seen - NEED_KVM), [], "what never moved")


@case
def names_agree():
    manual = "Documentation/observability.rst"
    counters = sorted(bystander().mdev.stats())
    equal(names_in("include/trace/events/pvrdma_mdev.h",
                   r"^(?:TRACE_EVENT\(|DEFINE_EVENT\(\w+, )pvrdma_(\w+)"),
          event_names())
    equal(names_in(manual, r"^``pvrdma_(\w+)``(?: \(failure\))?$"),
          event_names())
    equal(names_in(manual, r"^``pvrdma_(\w+)`` \(failure\)$"),
          sorted(FAILURES))
    equal(sorted(MEANINGS), counters, "the counters that have a meaning")


@case
def guests_are_told_apart():
    other = bystander()
    with Mdev(addresses=OURS) as mdev, Device(mdev, OURS) as device:
        link = Link(Pd(device.start()))
        with Trace(mdev) as trace:
            for _ in range(20):
                link.check()
                other.link.check()
        equal({fields["dev"] for _, fields in trace.events}, {mdev.id})
        equal(len(trace.of("post_send")), 20)
        time.sleep(0.1)
        before = other.mdev.stats()
        link.check()
        equal(other.mdev.stats(), before)


@case
def listings_show_objects_and_no_keys():
    other = bystander()
    link, mdev = other.link, other.mdev
    link.b.receive(link.sink.sge())
    equal(mdev.listing("qps")[1], dict(
        handle=str(link.b.handle), ctx="1", qpn=str(link.b.qpn), type="RC",
        state="RTS", peer=THEIRS, peer_qpn=str(link.a.qpn), sq_size="16",
        sq_active="0", sq_waiting="0", rq_size="16", rq_active="1",
        rq_waiting="0", srq="-", send_cq="1", recv_cq="1", route="trap",
        peril="-"))
    link.a.post(Op.SEND, link.source.sge())
    wait_for(lambda: mdev.listing("cqs")[1]["unpolled"] == "1", "the CQE")
    link.a.cq.take()
    link.b.cq.take()
    equal(mdev.listing("mrs")[0], dict(
        handle="0", ctx="1", pd="0", kind="user", valid="yes",
        start=hex(link.source.start), length=str(PAGE),
        access="rwRW-" if strict.lacks(strict.ATOMICS) else "rwRWA"))
    equal(mdev.listing("gids"), [dict(index="0", address=THEIRS,
                                      state="usable")])


@case
def listings_survive_teardown():
    addresses()
    with Mdev(addresses=OURS) as mdev, host().start(
            f"cd {mdev.debug}; while [ -e qps ]; do cat qps cqs mrs gids stats"
            " >/dev/null; done; true") as reader:
        for _ in range(5):
            with Device(mdev, OURS) as device:
                pd = Pd(device.start())
                for _ in range(70):
                    Qp(pd)
                equal([int(qp["handle"]) for qp in mdev.listing("qps")],
                      list(range(70)))
        mdev.set("remove", 1)
        reader.wait()


def decoded_by(record, report):
    """A tool prints what tracefs does, for every kind of event."""
    if not host().succeeds(f"command -v {record.split()[0]}"):
        raise Skip(f"needs {record.split()[0]}")
    if "perf" in record and not os.path.exists("/sys/bus/event_source"):
        raise Skip("this kernel has no perf events")
    data = f"/tmp/pvtest-{os.getpid()}.data"
    traces = []
    with host().start(f"{record} -o {data} -- sh -c 'echo begun; until rm "
                      f"{data}.stop 2>/dev/null; do sleep 0.2; done'",
                      200) as recorder:
        recorder.expect("begun")
        for name in ("setup_and_commands", "every_opcode_trap",
                     "full_send_queue_trap", "failed_requests_trap",
                     "connection_messages", "direct_path_and_states",
                     "migration", "a_pairing"):
            run = scenarios[name]
            traces.append(run.func.__wrapped__(*run.args))
        Path(f"{data}.stop").touch()
        recorder.wait()
    decoded = parse(host().run(f"{report} -i {data} && rm {data}")
                    .replace("pvrdma_mdev:", " "))
    for trace in traces:
        ours = [event for event in decoded if event[1]["dev"] == trace.mdev.id]
        equal([event for event in trace.events if event not in ours], [])
    equal(sorted({name for name, _ in decoded}), event_names())


ktap.add_case("trace_cmd_decodes", decoded_by,
              "trace-cmd record -e pvrdma_mdev", "trace-cmd report")
ktap.add_case("perf_decodes", decoded_by,
              "perf record -B -N --synth=no -a -e 'pvrdma_mdev:*'",
              "perf script -F event,trace")
ktap.main()
