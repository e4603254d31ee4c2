#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""A NIC's firmware fails, is slow or resets, on a strict Soft-RoCE."""

import contextlib
import time
from pathlib import Path

from driver import exercise
from driver.abi import PAGE, Event, Op, Status
from driver.device import Device
from driver.exercise import arrived, must_fail
from driver.fixtures import OURS, THEIRS, addresses, new_device, user_pd
from driver.objects import Gsi, Link, Mr, Pd, Qp
from driver.profiled import nic
from harness import ktap, strict
from harness.host import BRIDGE, DEVICE, PARENTS, host
from harness.ktap import SLOW, case, equal, wait_for
from harness.mdev import Mdev

REFERENCES = Path("/sys/module/pvrdma_mdev/refcnt")


def references():
    return int(REFERENCES.read_text())


def live():
    return {"QPs": strict.get("live_qps"), "MRs": strict.get("live_mrs")}


@contextlib.contextmanager
def doomed_nic(name):
    """Gives an mdev on a device that the case may remove."""
    addresses()
    nic(name)
    mdev = Mdev(addresses=OURS)
    strict.keep_on_device(mdev)
    try:
        yield mdev
    finally:
        with contextlib.suppress(FileNotFoundError):
            mdev.set("remove", 1)
        ktap.release()


def a_failed_teardown_keeps_the_object(switch, make, kind):
    """strict_rxe checks that the page of a live MR keeps a reference."""
    resting = references()
    with doomed_nic("bnxt_re") as mdev, \
            contextlib.closing(ktap.Log("/dev/kmsg")) as log:
        with Device(mdev, OURS) as device:
            victim = make(user_pd(device.start()))
            with strict.switched(**{switch: 1}):
                with contextlib.suppress(OSError):
                    victim.destroy()
                device.await_event(Event.DEVICE_FATAL, 1)
            assert mdev.uuid in log.read(), "the log does not name the mdev"
            must_fail(device.start, "a set-up")
        with Device(mdev, OURS) as device:
            must_fail(device.start, "a set-up by the next VMM")
        mdev.set("remove", 1)
        strict.violations.check()
        equal(live()[kind], 1, f"the host's {kind}")
        assert references() > resting, "the module could be unloaded"

        host().run(f"rdma link del {DEVICE}")
        equal(live(), {"QPs": 0, "MRs": 0})
        wait_for(lambda: references() == resting, "the module's reference")


def no_write_after_a_stop(**switches):
    """A peer's message must not reach a receive that the guest has ended."""
    addresses()
    nic("mlx5")
    with new_device(THEIRS) as peer, new_device() as device:
        a, b = Qp(user_pd(peer)), Qp(user_pd(device))
        source, sink = Mr(a.pd), Mr(b.pd)
        a.connect(b, timeout=10, retry_cnt=1)
        b.connect(a)
        b.receive(sink.sge())
        wait_for(lambda: device.mdev.stats()["rx_bufs"], "the receive")
        with strict.switched(**switches):
            start = time.monotonic()
            b.destroy()
            Pd(device)
            spent = time.monotonic() - start
            for name in switches.keys() & {"fail_modify"}:
                equal(strict.get(name), 0, "the calls left before the failure")
        assert spent < 2.5 * SLOW, f"it took {spent:.1f} s"
        source.randomize()
        a.post(Op.SEND, source.sge())
        a.cq.take(Status.RETRY_EXC_ERR)
        arrived(sink, bytes(PAGE))
    equal(live(), {"QPs": 0, "MRs": 0})


@case
def a_failed_move_to_err_still_stops_the_qp():
    no_write_after_a_stop(fail_modify=1)


@case
def a_failed_move_to_reset_still_stops_the_qp():
    no_write_after_a_stop(fail_modify=2)


@case
def flushes_that_never_come_are_not_awaited():
    no_write_after_a_stop(flush_delay_ms=60000)


def removal_does_not_wait_for_the_vmm(name):
    with doomed_nic(name) as mdev, contextlib.ExitStack() as jobs:
        with Device(mdev, OURS) as device:
            exercise.busy_link(user_pd(device.start()))
            Gsi(device).listen()
            jobs.enter_context(host().start(f"rdma link del {DEVICE}"))
            wait_for(lambda: not Path("/sys/class/infiniband", DEVICE).exists()
                     and live() == {"QPs": 0, "MRs": 0}, "the removal", 5)
            device.await_event(Event.DEVICE_FATAL, 1)
            must_fail(device.start, "a set-up")
            # The NIC comes back from its reset while the VMM is still there.
            host().run(f"rdma link add {DEVICE} type rxe netdev {BRIDGE}", 5)
        wait_for(lambda: not mdev.path.exists(), "the old mdev to go")
        wait_for((PARENTS / DEVICE).exists, "the new parent")
        with new_device() as device:
            Link(Pd(device)).check()


for profile in ("bnxt_re", "irdma"):
    ktap.add_case(f"{profile}_removal_does_not_wait_for_the_vmm",
                  removal_does_not_wait_for_the_vmm, profile)
ktap.add_case("a_failed_deregistration_keeps_the_pages",
              a_failed_teardown_keeps_the_object, "fail_dereg", Mr, "MRs")
ktap.add_case("a_failed_destroy_keeps_the_qp",
              a_failed_teardown_keeps_the_object, "fail_destroy",
              lambda pd: exercise.busy_link(pd).a, "QPs")
ktap.main()
