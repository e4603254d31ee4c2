#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""Bad set-up and bad commands, each beside the last value that is good.

A case's number is its class in Documentation/security.rst.
"""

import time
from errno import (EACCES, EADDRNOTAVAIL, EBUSY, EDQUOT, EFAULT, EHOSTUNREACH,
                   EINVAL, ENODEV, ENOENT, EOPNOTSUPP, EPROTONOSUPPORT)

from driver import abi, vfio
from driver.abi import PAGE, Access, Cmd, Ctl, Op, Reg, State, Status, Type
from driver.device import RAM, UAR_PFN, gid
from driver.fixtures import (OURS, SPARE, THEIRS, bystander, counted, hostile,
                             refused, user_pd)
from driver.objects import Cq, DmaMr, FastMr, Link, Mr, Pd, Qp, Srq
from harness import ktap, strict
from harness.host import address, host
from harness.ktap import Skip, equal, raises

NOWHERE = 0x4000000000


@hostile()
def c01_failed_setup(device):
    for field in ("cmd_slot", "resp_slot", "async_pdir", "notify_pdir") * 2:
        with refused(device, "bad_setup", EFAULT):
            device.share(**{field: NOWHERE})
        device.mdev.check_released()
    for version in (19, 21):
        with refused(device, "bad_setup", EPROTONOSUPPORT):
            device.share(version=version)
    with refused(device, "bad_setup", EFAULT):
        device.register(Reg.DSRHIGH, 0xffffffff)


@hostile()
def c03_ring_page_counts(device):
    pd, cq = Pd(device), Cq(device)
    for create, needed in (
            (lambda count: Cq(device, 0, 128, npages=count), 3),
            (lambda count: Qp(pd, cq=cq, size=64, npages=count), 4),
            (lambda count: Srq(pd, 128, npages=count), 3)):
        for count in (0, needed - 1):
            with refused(device, "bad_pages", EINVAL):
                create(count)
        create(needed)
    with refused(device, "bad_pages", EINVAL):
        Qp(pd, cq=cq, size=64, send_pages=1)
    with refused(device, "bad_pages", EINVAL):
        Qp(pd, cq=cq, send_pages=0xffff, npages=0xffff)


@hostile()
def c04_create_fails_midway(device):
    pd, cq = Pd(device), Cq(device)
    good = device.allocate(PAGE)
    pdir = device.directory([good, good, NOWHERE])
    gauges = device.mdev.gauges()
    for create in (lambda: Cq(device, 0, 128, pdir=pdir),
                   lambda: Qp(pd, cq=cq, pdir=pdir),
                   lambda: Srq(pd, 128, pdir=pdir),
                   lambda: Mr(pd, 3 * PAGE, pdir=pdir)):
        with refused(device, "bad_address", EFAULT):
            create()
        equal(device.mdev.gauges(), gauges)


@hostile("trap", "poll")
def c05_odd_accesses(device):
    link = Link(Pd(device))
    equal(device.read(vfio.REGS_BAR, Reg.VERSION), abi.VERSION)
    for region, offset, size in ((vfio.UAR_BAR, 0, 4), (vfio.REGS_BAR, 0, 1),
                                 (vfio.REGS_BAR, 0, 8), (vfio.REGS_BAR, 2, 4),
                                 (vfio.REGS_BAR, PAGE - 4, 4)):
        with counted(device, "bad_access"):
            equal(device.read(region, offset, size), 0)
    for region, offset, size in (
            (vfio.REGS_BAR, Reg.CTL, 1), (vfio.REGS_BAR, Reg.CTL, 8),
            (vfio.REGS_BAR, Reg.CTL + 1, 4), (vfio.REGS_BAR, Reg.VERSION, 4),
            (vfio.UAR_BAR, 0, 2), (vfio.UAR_BAR, 12, 4), (vfio.UAR_BAR, 0, 4)):
        with counted(device, "bad_access"):
            device.write(region, offset, Ctl.RESET, size)
    for region, offset in ((vfio.REGS_BAR, PAGE - 2), (vfio.CONFIG, 254),
                           (vfio.UAR_BAR, 512 * PAGE), (4, 0)):
        with raises(EINVAL):
            device.read(region, offset)
    link.check()


@hostile()
def c07_region_sizes(device):
    pd = user_pd(device)
    for fields in (dict(length=0), dict(length=PAGE + 1), dict(npages=0),
                   dict(npages=2), dict(start=1), dict(length=2**64 - 1),
                   dict(start=2**64 - PAGE),
                   dict(length=2**44 + PAGE)):
        with refused(device, "bad_pages", EINVAL):
            Mr(pd, **fields)
    Mr(pd, 1, PAGE - 1)
    Mr(pd, PAGE, 1)
    Mr(pd, start=2**64 - 2 * PAGE)
    for count in (0, 129):
        with refused(device, "bad_pages", EINVAL):
            FastMr(Pd(device), npages=count)
    FastMr(Pd(device), 128)


@hostile()
def c08_event_rings_without_pages(device):
    for field in ("async_pages", "notify_pages"):
        for count in (0, 1):
            with refused(device, "bad_pages", EINVAL):
                device.share(**{field: count})
            with refused(device, "bad_state", ENODEV):
                device.register(Reg.CTL, Ctl.ACTIVATE)
        device.share(**{field: 2})
        device.register(Reg.CTL, Ctl.ACTIVATE)


@hostile()
def c09_unusable_page_in_a_ring(device):
    pinned = device.mdev.stats()["pinned_pages"]
    base = device.allocate(9 * PAGE)
    for position in (0, 4, 8):
        for bad in (NOWHERE, base + 1):
            listed = list(range(base, base + 9 * PAGE, PAGE))
            listed[position] = bad
            with refused(device, "bad_address", EFAULT):
                Cq(device, 0, 512, pdir=device.directory(listed))
            equal(device.mdev.stats()["pinned_pages"], pinned)


@hostile()
def c10_use_without_setup(device):
    def nothing_works():
        device.store(device.resp_slot, bytes(16))
        with refused(device, "bad_state", ENODEV):
            Pd(device)
        with refused(device, "bad_state", ENODEV):
            device.register(Reg.CTL, Ctl.UNQUIESCE)
        with counted(device, "bad_state"):
            link.write()
        equal(device.load(device.resp_slot, 16), bytes(16))
        equal(link.sink.read(), bytes(PAGE))

    link = Link(Pd(device))
    link.source.randomize()
    device.register(Reg.CTL, Ctl.RESET)
    nothing_works()
    with raises(EPROTONOSUPPORT):
        device.share(version=0)
    nothing_works()
    device.share()
    nothing_works()


@hostile()
def c11_more_pages_than_tables_hold(device):
    most = 512 * 512
    for create in (lambda count: Cq(device, npages=count),
                   lambda count: Srq(Pd(device), npages=count)):
        for count in (most + 1, 2**32 - 1):
            with refused(device, "bad_pages", EINVAL):
                create(count)
        create(most)
    with refused(device, "bad_pages", EINVAL):
        Mr(Pd(device), npages=most + 1, length=(most + 1) * PAGE)
    with refused(device, "bad_pages", EINVAL):
        device.share(async_pages=most + 1)


@hostile()
def c14_foreign_handles(device):
    theirs = bystander().link
    for cmd in (Cmd.DESTROY_QP, Cmd.QUERY_QP, Cmd.DESTROY_CQ, Cmd.DESTROY_MR,
                Cmd.DESTROY_PD, Cmd.DESTROY_SRQ, Cmd.DESTROY_UC,
                Cmd.MODIFY_QP, Cmd.QUERY_SRQ, Cmd.MODIFY_SRQ):
        for handle in (theirs.a.handle, 2**32 - 1):
            with refused(device, "bad_handle", ENOENT):
                device.command(cmd, handle=handle)

    first, second = user_pd(device), user_pd(device)
    link = Link(first)
    with refused(device, "bad_handle", ENOENT):
        Qp(second, cq=link.a.cq)
    with refused(device, "bad_handle", ENOENT):
        Qp(second, shared=Srq(first))
    link.a.queue(Op.WRITE, link.source.sge(), **link.sink.target())
    for ctx in (0, second.ctx, 511):
        with counted(device, "bad_handle"):
            device.ring(ctx, abi.BELL_SEND, link.a.handle)
    equal(device.mdev.stats()["tx"], 0)
    link.source.destroy()
    with refused(device, "bad_handle", ENOENT):
        link.source.destroy()


@hostile()
def c15_destroying_what_is_in_use(device):
    pd = user_pd(device)
    srq = Srq(pd)
    qp = Qp(pd, shared=srq)
    for busy in (pd, qp.cq, srq):
        with refused(device, "bad_busy", EBUSY):
            busy.destroy()
    for unused in (qp, srq, qp.cq, pd):
        unused.destroy()

    idle = device.mdev.gauges()
    for victim in ("a", "b", "source", "sink"):
        link = Link(user_pd(device), length=1 << 20)
        link.source.randomize()
        for _ in range(12):
            link.write()
        getattr(link, victim).destroy()
        if victim in ("b", "sink"):
            device.store(link.sink.memory, bytes(link.sink.size))
            time.sleep(0.2)
            assert not any(link.sink.read()), "written after the destroy"
        device.command(Cmd.DESTROY_UC, handle=link.a.ctx)
        equal(device.mdev.gauges(), idle)


@hostile()
def c18_addresses_outside_ram(device):
    pd, last = Pd(device), RAM + len(device.ram) - PAGE
    device.add_memory(NOWHERE, PAGE, vfio.READ)
    dma = DmaMr(pd)
    for bad in (last + PAGE, RAM - PAGE, NOWHERE, 2**64 - PAGE):
        with refused(device, "bad_address", EFAULT):
            Mr(pd, pdir=device.directory([bad]))
        with refused(device, "bad_address", EFAULT):
            Mr(pd, pdir=bad)
    Mr(pd, pdir=device.directory([last]))

    for start, length, status in (
            (last, PAGE, Status.SUCCESS), (NOWHERE, 1, Status.LOC_PROT_ERR),
            (last, PAGE + 1, Status.LOC_PROT_ERR),
            (2**64 - 4, 8, Status.LOC_PROT_ERR),
            (last - 40 * PAGE, 42 * PAGE, Status.LOC_PROT_ERR)):
        link = Link(pd)
        link.a.post(Op.READ, (start, length, dma.key), **link.sink.target())
        link.a.cq.take(status)


def check_absent_peer(qp):
    """A NIC's connect waits for ARP, and Soft-RoCE's first send does."""
    device, absent = qp.device, gid(address(98))
    if strict.CHOSEN:
        with refused(device, "unresolved", EHOSTUNREACH):
            qp.ready_to_receive(qp, dgid=absent)
        return
    start = time.monotonic()
    qp.ready_to_receive(qp, dgid=absent)
    assert time.monotonic() - start < 0.9, "the connect has waited"
    qp.ready_to_send(timeout=0)
    with counted(device, "unresolved"):
        for _ in range(2):
            qp.post(Op.SEND)
    qp.cq.take(Status.RETRY_EXC_ERR)
    qp.cq.take(Status.WR_FLUSH_ERR)
    equal(qp.state(), State.ERR)


@hostile(addresses=f"{OURS} {THEIRS} {address(99)}")
def c20_addresses_not_granted(device):
    log = ktap.Log("/dev/kmsg")
    for text, error, words in (
            (SPARE, EACCES, f"is not granted; add it to {device.mdev.path}"),
            (host().address, EACCES, "is not granted"),
            (THEIRS, EACCES, "is in use by another guest"),
            (address(99), EADDRNOTAVAIL, "is not on the host's interface")):
        with refused(device, "bad_gid", error):
            device.bind(1, gid(text))
        equal(log.read().count(f"address {text} {words}"), 1, "log lines")
    device.bind(1, gid("fe80::1"))
    equal(log.read(), "", "the log")
    log.close()

    pd = user_pd(device)
    qp, mr = Qp(pd).init(), Mr(pd)
    for index, error in ((1, EACCES), (2, EINVAL)):
        with refused(device, "bad_gid", error):
            qp.ready_to_receive(qp, sgid_index=index)
        ud = Qp(pd, Type.UD).connect()
        with counted(device, "bad_gid"):
            ud.send_to(ud, mr.sge(8), gid_index=index)
        ud.cq.take(Status.LOC_QP_OP_ERR)
    equal(device.mdev.stats()["tx"], 0)
    check_absent_peer(Qp(pd).init())

    # The guest's idea of a MAC address is not used.
    qp.ready_to_receive(qp, dmac=b"\2\3\4\5\6\7")
    qp.ready_to_send()
    qp.post(Op.WRITE, mr.sge(8), **mr.target(8))
    qp.cq.take()

    device.mdev.set("addresses", "")
    device.await_event(abi.Event.QP_FATAL, qp.handle)
    equal(qp.state(), State.ERR)
    device.mdev.set("addresses", OURS)


@hostile()
def c21_nothing_of_the_host_shows(device):
    def only_known_fields(layout, raw, offset=0):
        known = layout.pack(**layout.unpack(raw, offset)._asdict())
        equal(raw[offset:], known.ljust(len(raw) - offset, b"\0"), "padding")
        for at in range(0, len(raw), 8):
            assert raw[at + 6:at + 8] != b"\xff\xff", raw.hex()

    def poisoned(code, body):
        device.store(device.resp_slot, b"\xa5" * abi.RESPONSE_SIZE)
        response = submit(code, body)
        only_known_fields(abi.RESPONSES[code], response, abi.HEADER.size)
        return response

    submit, device.submit = device.submit, poisoned
    link = Link(user_pd(device))
    link.a.state()
    device.command(Cmd.QUERY_PORT, port=1)
    device.command(Cmd.QUERY_SRQ, handle=Srq(link.a.pd).handle)
    with raises(EINVAL):
        link.a.modify(state=State.INIT)
    equal(device.load(device.resp_slot + 13, 163), bytes(163))
    device.submit = submit

    device.store(link.a.cq.ring.entries, b"\xa5" * PAGE)
    for fields, status in (({}, Status.SUCCESS),
                           ({"rkey": 1}, Status.REM_ACCESS_ERR),
                           ({}, Status.WR_FLUSH_ERR)):
        link.write(**fields)
        cqe = link.a.cq.take(status)
        only_known_fields(abi.CQE, link.a.cq.raw)
        equal((cqe.imm, cqe.src_qp, cqe.flags, cqe.network), (0, 0, 0, 0))
        equal(cqe.length, 0 if status else PAGE)


@hostile()
def c23_refusals_at_full_speed(device):
    log = ktap.Log("/dev/kmsg")
    before, start = device.mdev.stats(), time.monotonic()
    for _ in range(1000):
        with raises(EACCES):
            device.bind(1, gid(SPARE))
    moved = device.mdev.since(before)
    equal((moved["bad_gid"], moved["cmd_err"]), (1000, 1000))
    lines = len(log.read().splitlines())
    log.close()
    assert 0 < lines <= 11 * (1 + (time.monotonic() - start) // 5), lines


@hostile(max_pd=3, max_cq=4, max_qp=5, max_srq=2, max_mr=6,
         max_pinned_bytes="1M", max_queue_bytes="1M", max_ah=7)
def c24_limits(device):
    if strict.CHOSEN and strict.CHOSEN.driver == "irdma":
        raise Skip("five QPs of irdma's take more than 1 MiB")
    caps = device.caps
    equal((caps.max_pd, caps.max_cq, caps.max_qp, caps.max_srq, caps.max_mr,
           caps.max_ah, caps.max_mr_size), (3, 4, 5, 2, 6, 7, 223 * PAGE))
    pd, cq = Pd(device), Cq(device)
    for create, room in ((lambda: Pd(device), 2), (lambda: Cq(device), 3),
                         (lambda: Qp(pd, cq=cq), 5), (lambda: Srq(pd), 2),
                         (lambda: DmaMr(pd), 6)):
        made = [create() for _ in range(room)]
        with refused(device, "over_limit", EDQUOT):
            create()
        made.pop().destroy()
        for one in made + [create()]:
            one.destroy()

    room = 256 - device.mdev.stats()["pinned_pages"]
    with refused(device, "over_limit", EDQUOT):
        Mr(pd, (room + 1) * PAGE)
    full = Mr(pd, room * PAGE)
    Mr(bystander().link.a.pd, 300 * PAGE).destroy()
    full.destroy()
    with refused(device, "over_limit", EDQUOT):
        Qp(pd, cq=cq, size=2048)

    device.bind(caps.gid_tbl_len - 1, gid("fe80::1"))
    with refused(device, "bad_value", EINVAL):
        device.bind(caps.gid_tbl_len, gid("fe80::1"))
    device.command(Cmd.CREATE_UC, pfn=UAR_PFN + caps.max_uar - 1)
    for page in (-1, 0, caps.max_uar):
        with refused(device, "bad_value", EINVAL):
            device.command(Cmd.CREATE_UC, pfn=UAR_PFN + page)


@hostile()
def c25_unknown_values(device):
    pd, caps = user_pd(device), device.caps
    cq = Cq(device, pd.ctx)
    for code in (Cmd.RESIZE_CQ, len(Cmd), 2**32 - 1):
        with refused(device, "bad_value", EOPNOTSUPP):
            device.submit(code, b"")
    for kind in (0, 3, 5, 255):
        with refused(device, "bad_value", EOPNOTSUPP):
            Qp(pd, kind, cq=cq)
    qp, ud = Qp(pd, cq=cq), Qp(pd, Type.UD, cq=cq)
    for attempt in (
            lambda: device.register(Reg.CTL, 3),
            lambda: device.command(Cmd.QUERY_PORT, port=2),
            lambda: device.command(Cmd.QUERY_PKEY, port=1, index=1),
            lambda: device.bind(1, device.gid, gid_type=1),
            lambda: Mr(pd, access=1 << 8), lambda: Mr(pd, kind=3),
            lambda: Mr(pd, access=Access.REMOTE_WRITE),
            lambda: DmaMr(pd, access=abi.ALL_ACCESS),
            lambda: Cq(device, cqe=3), lambda: Cq(device, cqe=0),
            lambda: Cq(device, cqe=2 * caps.max_cqe),
            lambda: Srq(pd, max_sge=caps.max_srq_sge + 1),
            lambda: Srq(pd, max_wr=2 * caps.max_srq_wr),
            lambda: Srq(pd, type=1), lambda: Qp(pd, Type.GSI, cq=cq),
            lambda: Qp(pd, cq=cq, send_wr=2 * caps.max_qp_wr),
            lambda: Qp(pd, cq=cq, recv_sge=caps.max_sge + 1),
            lambda: qp.modify(state=7), lambda: qp.ready_to_send(),
            lambda: qp.init(port=2), lambda: qp.init(pkey_index=1),
            lambda: qp.init(access=1 << 8), lambda: qp.init(mask=1 << 25),
            lambda: ud.init(qkey=1 << 31)):
        with refused(device, "bad_value", EINVAL):
            attempt()
    ud.init(qkey=2**31 - 1)
    qp.init()
    for fields in (dict(mtu=0), dict(mtu=6), dict(min_rnr_timer=32),
                   dict(dest_qpn=1 << 24), dict(sgid_index=128), dict(sl=16),
                   dict(path_port=0), dict(dgid=gid("224.0.0.1")),
                   dict(dgid=gid("127.0.0.1")), dict(dgid=gid("fd77::1")),
                   dict(max_dest_rd_atomic=caps.max_qp_rd_atom + 1)):
        with refused(device, "bad_value", EINVAL):
            qp.ready_to_receive(qp, **fields)
    qp.ready_to_receive(qp, mtu=5, min_rnr_timer=31,
                        sl=7 if strict.lacks(strict.HIGH_SL) else 15,
                        max_dest_rd_atomic=caps.max_qp_rd_atom)
    for fields in (dict(timeout=32), dict(retry_cnt=8), dict(rnr_retry=8),
                   dict(cur_state=State.SQD)):
        with refused(device, "bad_value", EINVAL):
            qp.ready_to_send(**fields)
    qp.ready_to_send(timeout=31, cur_state=State.RTR)
    equal(device.command(Cmd.QUERY_PKEY, port=1).handle, 0xffff)
    Cq(device, 0, caps.max_cqe)
    Srq(pd, caps.max_srq_wr, caps.max_srq_sge)
    Qp(pd, cq=cq, size=caps.max_qp_wr)


ktap.main()
