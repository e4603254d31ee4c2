#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""Fails each allocation of each create path in turn.

Pins and verbs fail with the allocations inside VFIO and Soft-RoCE, so this
reaches their error paths too.
"""

import contextlib
import uuid
from pathlib import Path

from driver import abi, vfio
from driver.abi import PAGE, Ctl, Op, Reg, State, Type
from driver.allocations import (DEBUGFS, countdown, each_fault, failing,
                                failing_in)
from driver.device import Device
from driver.fixtures import OURS, new_device
from driver.objects import Cq, DmaMr, FastMr, Link, Mr, Pd, Qp, Srq
from harness import ktap
from harness.host import host
from harness.ktap import case, equal, wait_for
from harness.mdev import Mdev
from pvrdma_mdev.host.mdev import Parent


def in_device(prepare, region=vfio.REGS_BAR, offset=Reg.REQUEST, thread=None):
    """prepare(device) returns the action; its last such write gets faults.

    If the write only hands the action to another thread, that gets them.
    """
    def attempt(nth, outcome):
        def write(*arguments):
            with (failing(nth, outcome) if arguments[:2] == (region, offset)
                  else contextlib.nullcontext()):
                Device.write(device, *arguments)

        # A new device, since a failed pin holds others off for a while.
        with new_device(megabytes=4) as device:
            action = prepare(device)
            before = device.mdev.gauges()
            if not thread:
                device.write = write
            try:
                with (failing_in(thread, nth, outcome)
                      if thread else contextlib.nullcontext()):
                    return bool(action() is False)
            except OSError:
                if offset == Reg.REQUEST:
                    equal(device.mdev.gauges(), before)
                return True
    countdown()
    each_fault(attempt)
    equal(host().verbs_objects(), [])


def with_pd(create):
    def prepare(device):
        pd = Pd(device)
        pd.cq = Cq(device)
        return lambda: create(pd)
    return prepare


def posting(post, retried=False):
    """A request that is retried must succeed, but counts as a failure."""
    def prepare(device):
        link = Link(Pd(device), length=40 * PAGE)
        link.dma, link.fast = DmaMr(link.a.pd), FastMr(link.a.pd)
        link.ud = Qp(link.a.pd, Type.UD, cq=link.a.cq).connect()

        def action():
            post(link)
            status = abi.CQE.unpack(wait_for(link.a.cq.ring.pop,
                                             "a CQE")).status
            assert not (retried and status), f"status {status}"
            return not (status or device.mdev.stats()["pin_waits"])
        return action
    return prepare


def dma_write(length):
    return posting(lambda link: link.a.post(
        Op.WRITE, (link.source.memory, length, link.dma.key),
        **link.sink.target()), True)


def first_user_mr(device):
    """It also makes its PD's registrar, which stays until the PD goes."""
    pd = Pd(device)

    def action():
        try:
            Mr(pd, 3 * PAGE)
        except OSError:
            del device.write
            pd.destroy()
            Pd(device)
            raise
    return action


def activation(device):
    device.share()
    return lambda: device.register(Reg.CTL, Ctl.ACTIVATE)


for name, *arguments in (
        ("shared_region", lambda device: device.share, vfio.REGS_BAR,
         Reg.DSRHIGH),
        ("activation", activation, vfio.REGS_BAR, Reg.CTL),
        ("context", lambda device: device.new_context),
        ("pd", lambda device: lambda: Pd(device)),
        ("cq", lambda device: lambda: Cq(device)),
        ("user_mr", first_user_mr),
        ("dma_mr", with_pd(DmaMr)), ("fast_mr", with_pd(FastMr)),
        ("srq", with_pd(Srq)),
        ("rc_qp", with_pd(lambda pd: Qp(pd, cq=pd.cq))),
        ("ud_qp", with_pd(lambda pd: Qp(pd, Type.UD, cq=pd.cq))),
        ("qp1", with_pd(lambda pd: Qp(pd, Type.GSI, cq=pd.cq))),
        ("cached_pages", dma_write(2 * PAGE), vfio.UAR_BAR, 0),
        ("region_of_a_request", dma_write(10 * PAGE), vfio.UAR_BAR, 0,
         r"kworker/\d"),
        ("fast_registration", posting(
            lambda link: link.fast.register(link.a), True), vfio.UAR_BAR, 0),
        ("inline_payload", posting(lambda link: link.a.post(
            Op.WRITE, link.source.sge(8), **link.sink.target(),
            flags=abi.Flag.SIGNALED | abi.Flag.INLINE)), vfio.UAR_BAR, 0),
        ("address_handle", posting(lambda link: link.ud.send_to(
            link.ud, link.source.sge(8))), vfio.UAR_BAR, 0)):
    ktap.add_case(name, in_device, *arguments)


@case
def opening():
    def attempt(nth, outcome):
        real = vfio.fcntl.ioctl

        def ioctl(fd, request, *arguments):
            with (failing(nth, outcome) if request == vfio.GET_DEVICE_FD
                  else contextlib.nullcontext()):
                return real(fd, request, *arguments)
        vfio.fcntl.ioctl = ioctl
        try:
            vfio.Vfio(mdev).close()
        except OSError:
            return True
        finally:
            vfio.fcntl.ioctl = real
        return False

    def some_attempts(nth, outcome):
        """The doorbell pages are 512 allocations, all alike."""
        return attempt(nth + 500 * (nth > 12), outcome)

    countdown()
    with Mdev(addresses=OURS) as mdev:
        each_fault(some_attempts)
        with Device(mdev, OURS) as device:
            link = Link(Pd(device.start()))
            link.check()
            equal(link.a.state(), State.RTS)


@case
def creating_the_mdev():
    """Up to VFIO's making of a group, whose own error path has a WARN."""
    def attempt(nth, outcome):
        if "Adding to iommu group" in log.read():
            nth = 0
        create = Parent(host().device).create_file
        name = str(uuid.uuid4())
        with open(create, "wb", buffering=0) as file:
            with contextlib.suppress(OSError), failing(nth, outcome):
                file.write(name.encode())
        path = Path("/sys/bus/mdev/devices") / name
        if made := path.exists():
            (path / "remove").write_text("1")
        assert not (DEBUGFS / "pvrdma_mdev" / name).exists()
        return not made

    countdown()
    with contextlib.closing(ktap.Log("/dev/kmsg")) as log:
        each_fault(attempt)


ktap.main()
