# SPDX-License-Identifier: GPL-2.0
"""The second host and a guest on it. Run there, this keeps them up."""

import contextlib
import os
import re
import signal
from typing import Iterator

from . import SELFTESTS, ktap
from .guest import Guest
from .host import DEVICE, address, address6, host, routed
from .ktap import Skip, fixture, wait_for
from .machine import Remote

HOST_NUMBER, GUEST_NUMBER = 2, 21
EMULATOR_FAULT = "emulator fault"
OTHER_FORM = {"": "", "soft": "nic", "nic": "soft"}


def other_host() -> Remote:
    if "PVRDMA_PEER" not in os.environ:
        raise Skip("no second host; PVRDMA_PEER is not set")
    return Remote("host2", os.environ["PVRDMA_PEER"], DEVICE,
                  address(HOST_NUMBER), address6(HOST_NUMBER))


@contextlib.contextmanager
def kept_by(machine: Remote, module: str) -> Iterator[None]:
    """Runs a module of the harness there, which calls keep().

    If this host is routed, so is that one, in the other form.
    """
    wait_for(machine.answers, "the second host", 120)
    with machine.start(f"cd {SELFTESTS}; PVRDMA_HOST_NUMBER={HOST_NUMBER} "
                       f"PVRDMA_ROUTED={OTHER_FORM[routed()]} "
                       f"exec python3 -m harness.{module}", 3000) as keeper:
        keeper.expect("ready")
        try:
            yield
        finally:
            # Job.stop() would signal its QEMU too, which looks like a reset.
            pid = re.search(r"ready (\d+)", keeper.output)[1]
            machine.run(f"kill {pid}", check=False)
            if EMULATOR_FAULT in keeper.wait(check=False):
                ktap.emulator_faults.append(f"the guest of {machine.name}")
        assert "all released" in keeper.output, keeper.output


@fixture
def second_host():
    """Its .guest is the guest on it."""
    machine = other_host()
    host()
    machine.guest = Remote("guest21", address(GUEST_NUMBER), Guest.device,
                           address(GUEST_NUMBER), address6(GUEST_NUMBER))
    with kept_by(machine, "peer"):
        yield machine


def keep(guest: Guest) -> None:
    stopped = []
    signal.signal(signal.SIGTERM, lambda *_: stopped.append(True))
    try:
        with guest:
            print("ready", os.getpid(), flush=True)
            wait_for(lambda: stopped, "the first host to finish", 3000)
    finally:
        ktap.release()
        if ktap.emulator_faults:
            print(EMULATOR_FAULT)
    print("all released")


if __name__ == "__main__":
    keep(Guest(GUEST_NUMBER))
