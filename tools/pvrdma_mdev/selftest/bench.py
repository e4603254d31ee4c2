# SPDX-License-Identifier: GPL-2.0
"""What selftest's checks work with: the open mdev, and connected QPs."""

from __future__ import annotations

import contextlib
import errno
import itertools
import re
from pathlib import Path
from typing import Iterator, NamedTuple

from ..base.links import Address
from ..emulator import abi
from ..emulator.abi import PAGE, Record, Status
from ..emulator.device import Device
from ..emulator.expect import Skip, require
from ..emulator.objects import Mr, Pd, Qp, Srq
from ..host.mdev import Mdev

RAM_MEGABYTES = 8
# A lost packet fails a request in about two seconds.
ACK_TIMEOUT = 16


class Pair(NamedTuple):
    """RC QP a with the MR source, connected to QP b with the MR sink."""

    a: Qp
    b: Qp
    source: Mr
    sink: Mr


def same(actual: bytes, expected: bytes, what: str = "the data") -> None:
    if actual != expected:
        wrong = [index for index, (one, other) in enumerate(
            itertools.zip_longest(actual, expected)) if one != other]
        raise AssertionError(f"{what} differs in {len(wrong)} of "
                             f"{len(expected)} bytes, first at {wrong[0]}")


def succeeded(qp: Qp) -> Record:
    cqe = qp.cq.next()
    require(cqe.status == Status.SUCCESS,
            f"a request ended with {Status(cqe.status).name}, "
            f"vendor error {cqe.vendor_err:#x}")
    return cqe


def locked_kb() -> int:
    """VFIO charges the pages that the module pins to this process."""
    return sum(map(int, re.findall(r"^Vm(?:Lck|Pin):\s+(\d+)", Path(
        "/proc/self/status").read_text(), re.M)))


class Bench:
    def __init__(self, mdev: Mdev, address: Address, driver: str) -> None:
        self.mdev = mdev
        self.driver = driver
        self.locked_before = locked_kb()
        self.device = Device(mdev, address, RAM_MEGABYTES)

    def restart(self) -> None:
        """Resets the device and probes it, as a guest that boots."""
        self.device.start()
        self._unbind()
        self.caps = self.device.caps
        self.port = self.device.command(abi.Cmd.QUERY_PORT, port=1)

    def _unbind(self) -> None:
        self.device.command(abi.Cmd.DESTROY_BIND, gid=self.device.gid)

    @contextlib.contextmanager
    def bound(self) -> Iterator[None]:
        """Takes the address from the host's rdma_cm. An RC QP keeps its path.

        After a failure, the reset that follows each check gives it back.
        """
        self.device.bind(0, self.device.gid)
        yield
        self._unbind()

    @contextlib.contextmanager
    def optional(self, what: str, *lacking: str) -> Iterator[None]:
        """For what no capability announces, and those drivers refuse."""
        try:
            yield
        except OSError as error:
            if error.errno == errno.EOPNOTSUPP or self.driver in lacking:
                raise Skip(f"the device does not offer {what}") from None
            raise

    def user_pd(self) -> Pd:
        return Pd(self.device, self.device.new_context())

    def kernel_pd(self) -> Pd:
        return Pd(self.device)

    def qp(self, pd: Pd, kind: abi.Type = abi.Type.RC, sges: int = 1,
           shared: Srq | None = None) -> Qp:
        return Qp(pd, kind, sges=sges, shared=shared)

    def connect(self, a: Qp, b: Qp, psn: int = 0) -> None:
        """Both are in INIT."""
        reads = min(self.caps.max_qp_rd_atom, 4)
        with self.bound():
            for qp, peer in ((a, b), (b, a)):
                qp.ready_to_receive(peer, rq_psn=psn, max_dest_rd_atomic=reads,
                                    mtu=self.port.active_mtu)
                qp.ready_to_send(sq_psn=psn, timeout=ACK_TIMEOUT,
                                 max_rd_atomic=reads)

    def pair(self, pd: Pd | None = None, size: int = 5 * PAGE + 123,
             sges: int = 1, srq: Srq | None = None) -> Pair:
        """The MRs start at different places within a page."""
        pd = pd or self.user_pd()
        a, b = self.qp(pd, sges=sges), self.qp(pd, sges=sges, shared=srq)
        self.connect(a.init(), b.init())
        pair = Pair(a, b, Mr(pd, size, 8), Mr(pd, size, 1000))
        pair.source.randomize()
        pair.sink.randomize()
        return pair
