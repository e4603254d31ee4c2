# SPDX-License-Identifier: GPL-2.0
"""Explain each failure as it happens, with its likely cause.

The command begins by naming the connections that a move would end.
"""

import contextlib
import errno
import sys
import time
from argparse import Namespace

from ..doctor import moves
from ..host.devices import select_started
from ..host.mdev import Mdev, mdevs
from ..host.tracing import Event, trace
from .common import Parser

# By the status of a completion that the host device reported.
COMPLETION_CAUSES = {
    "RNR_RETRY_EXC_ERR": "the peer ran out of receive buffers",
    "RETRY_EXC_ERR": "the peer does not answer: it is gone, its QP is not "
    "connected, or RoCE packets are lost (try: pvrdmactl doctor)",
    "REM_ACCESS_ERR": "the peer refused the remote key: it is wrong or stale, "
    "or does not cover this range or access",
    "REM_INV_REQ_ERR": "the peer found the request invalid: longer than its "
    "receive buffer, misaligned, or not allowed on its QP",
    "REM_OP_ERR": "the peer could not use its own buffer",
    "LOC_LEN_ERR": "the message is longer than the buffer or the MTU",
    "LOC_PROT_ERR": "the buffer's MR went away while the request used it",
    "LOC_QP_OP_ERR": "the message reached a buffer outside its MR, or with a "
    "wrong key",
}
# By the status that the module gave a request which it did not post.
CHECK_CAUSES = {
    "LOC_PROT_ERR": "the local key is wrong or does not cover the buffer (an "
    "inline one needs a key too), or the memory cannot be pinned",
    "LOC_QP_OP_ERR": "too many SGEs, an unsupported opcode or flag, or an "
    "address that the guest may not use (see the kernel log)",
    "LOC_LEN_ERR": "its length is impossible for this operation or for the "
    "inline flag, or a polled program used that flag (run it again)",
    "REM_ACCESS_ERR": "it would invalidate a key that is not its peer's",
    "GENERAL_ERR": "its inline data found no room within max_queue_bytes, or "
    "its memory has an uncorrected error",
    "WR_FLUSH_ERR": "an earlier request of the QP failed",
}
MAP_CAUSES = {
    errno.ENOMEM: "QEMU's memlock limit is too low, or the host lacks memory",
    errno.EDQUOT: "the device has reached max_queue_bytes",
    errno.EINVAL: "the address is not in guest RAM",
    errno.EFAULT: "guest RAM is a shared file on disk; use memfd",
    errno.EPERM: "the address is not writable guest RAM",
}
HOST_CAUSE = "the host's RDMA device failed; see the kernel log"
# What failed, and the cause where it does not depend on a status.
EVENTS = {
    "wc_err": ("{opcode} failed with {status}", ""),
    "send_err": ("a send was refused with {status}", ""),
    "post_recvs_err": ("{count} receive(s) were refused with {status}", ""),
    "dma_map_err": ("{length} bytes at {iova} cannot be mapped ({status})",
                    ""),
    "qp_error": ("{device} failed the QP with {event}", "the peer sent a bad "
                 "request, such as a wrong remote key, or the link went down"),
    "qp_lost": ("the QP did not survive a save or a migration", ""),
    "cq_overrun": ("CQ {cq_handle} is full at {depth} entries", "the guest "
                   "polls it too seldom, or made it too small"),
    "err_vers": ("the guest's driver has version {version}", "the device "
                 "needs version 20, which Linux has had since 5.5"),
    "err_chunk": ("{object} {handle} has a bad page list or index ({value})",
                  "a faulty or hostile guest driver"),
}


def _cause(name: str, fields: dict[str, str]) -> str:
    status = fields.get("status", "")
    if name == "wc_err":
        return COMPLETION_CAUSES.get(status, HOST_CAUSE)
    if name == "qp_lost":
        return moves.CAUSES[fields["cause"]][0]
    if name == "dma_map_err":
        return MAP_CAUSES.get(-int(status), HOST_CAUSE)
    if fields.get("stage") == "CHECK" or status == "WR_FLUSH_ERR":
        return CHECK_CAUSES.get(status, HOST_CAUSE)
    return EVENTS[name][1] or HOST_CAUSE


def explain(event: Event, device: str) -> str:
    fields = event.fields
    where = device
    if "qp" in fields:
        where += f" {'SRQ' if fields.get('cq_id') == '0' else 'QP'} "
        where += fields["qp"]
    if (peer := fields.get("peer", "::")) != "::":
        where += f" peer {peer.removeprefix('::ffff:')}"
    return (f"{where}: {EVENTS[event.name][0].format(**fields)}: "
            f"{_cause(event.name, fields)}")


def _name_devices(known: dict[str, Mdev]) -> None:
    for mdev in mdevs():
        with contextlib.suppress(OSError):
            known[str(mdev.id())] = mdev


def add_arguments(parser: Parser) -> None:
    parser.duration(None)
    parser.devices()


def run(args: Namespace) -> None:
    known: dict[str, Mdev] = {}
    with contextlib.suppress(KeyboardInterrupt), \
            trace(args.devices, EVENTS, 1024) as instance, \
            contextlib.closing(instance.follow(args.duration)) as events:
        _name_devices(known)
        for mdev in select_started(args.devices):
            with contextlib.suppress(OSError):
                for text, _ in moves.perils(mdev):
                    print(f"{mdev.uuid}: {text}", flush=True)
        print("following failures; Ctrl-C ends", file=sys.stderr, flush=True)
        lost = 0
        for event in events:
            dev = event.fields["dev"]
            if dev not in known:
                _name_devices(known)
            age = time.monotonic() - event.microseconds / 1e6
            print(time.strftime("%T", time.localtime(time.time() - age)),
                  explain(event, known[dev].uuid if dev in known else
                          f"dev {dev}"), flush=True)
            # Only a reader that has fallen behind can have lost any.
            if age > 0.1 and (total := instance.lost()) > lost:
                print(f"pvrdmactl: the trace buffer lost {total - lost} "
                      "events", file=sys.stderr)
                lost = total
