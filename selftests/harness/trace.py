# SPDX-License-Identifier: GPL-2.0
"""Records an mdev's events beside its counters, and checks that they agree."""

import collections
import os
import re
import time
from pathlib import Path

from .ktap import equal, wait_for

TRACING = Path("/sys/kernel/tracing")
FAILURES = ("dma_map_err", "send_err", "post_recvs_err", "qp_error",
            "err_vers", "err_chunk", "wc_err", "cq_overrun")
LINE = re.compile(r" pvrdma_(\w+): +(dev=.*)")


def _value(text):
    try:
        return int(text, 0)
    except ValueError:
        return text


def parse(text):
    return [(name, {key: _value(value) for key, _, value in
                    (word.partition("=") for word in fields.split())})
            for name, fields in LINE.findall(text)]


class Trace:
    """After the with block it has .events, and the change of .counters."""

    def __init__(self, mdev, megabytes=16):
        self.mdev = mdev
        self.megabytes = megabytes
        self.path = TRACING / "instances" / f"pvtest-{os.getpid()}-{mdev.id}"

    def switch(self, on):
        """Turns tracing on or off while no counter moves."""
        def try_once():
            before = self.mdev.stats()
            time.sleep(0.1)
            if on:
                (self.path / "trace").write_text("")
            (self.path / "tracing_on").write_text("1")
            if self.mdev.stats() != before:
                return None
            (self.path / "tracing_on").write_text(str(int(on)))
            return before
        return wait_for(try_once, "a quiet device")

    def __enter__(self):
        self.path.mkdir()
        events = self.path / "events/pvrdma_mdev"
        (self.path / "trace_clock").write_text("mono")
        (self.path / "buffer_size_kb").write_text(str(self.megabytes * 1024))
        (events / "filter").write_text(f"dev == {self.mdev.id}")
        (events / "enable").write_text("1")
        self.before = self.switch(True)
        return self

    def __exit__(self, kind, *exception):
        try:
            if kind:
                return
            self.counters = {name: value - self.before[name]
                             for name, value in self.switch(False).items()}
            for stats in self.path.glob("per_cpu/*/stats"):
                assert "\noverrun: 0\n" in stats.read_text(), "lost events"
            self.events = parse((self.path / "trace").read_text())
        finally:
            self.path.rmdir()

    def of(self, *names, **wanted):
        return [fields for name, fields in self.events
                if name in names and wanted.items() <= fields.items()]

    def one(self, name, **wanted):
        found = self.of(name, **wanted)
        assert len(found) == 1, f"{name} {wanted} among {self.of(name)}"
        return found[0]

    def failures(self):
        return [event for event in self.events if event[0] in FAILURES]


def check_invariants(trace):
    """Invariants 1 to 6 of Documentation/observability.rst."""
    moved = trace.counters
    seen = collections.Counter(name for name, _ in trace.events)
    for counter, event in (("commands", "exec_cmd"), ("tx_err", "send_err"),
                           ("regs_reads", "regs_read"), ("wc_err", "wc_err"),
                           ("regs_writes", "regs_write"),
                           ("interrupts", "interrupt"), ("sq_full", "sq_full"),
                           ("uar_writes", "uar_write"),
                           ("cq_overrun", "cq_overrun")):
        equal(moved[counter], seen[event], counter)
    equal(moved["uar_writes"], sum(moved[f"uar_writes_{mode}"]
                                   for mode in ("trap", "kvm", "poll")))

    sends = trace.of("post_send", "post_rw")
    refused = trace.of("send_err", stage="POST")
    equal(moved["tx"], len(sends) - len(refused), "tx")
    if not refused:
        equal(moved["tx_len"], sum(send["length"] for send in sends), "tx_len")
    for counter, event in (("rx_bufs", "post_recvs"),
                           ("rx_bufs_err", "post_recvs_err")):
        equal(moved[counter], sum(batch["count"] for batch in trace.of(event)),
              counter)
    equal(moved["tx"] + moved["rx_bufs"],
          moved["completions"] + moved["no_cqe"] + moved["missing_cqe"])

    posted, full, completed = set(), set(), 0
    for name, fields in trace.events:
        if name in ("post_send", "post_rw", "post_recv"):
            assert fields["cid"] not in posted, fields
            posted.add(fields["cid"])
        elif name in ("wc_send", "wc_read", "wc_write", "wc_recv"):
            posted.remove(fields["cid"])
            completed += 1
        elif name in ("sq_full", "sq_retry"):
            equal(fields["qp"] in full, name == "sq_retry", name)
            full ^= {fields["qp"]}
    equal(moved["completions"], completed, "completions")


def check_mappings_pair(trace):
    """Invariant 7, for a trace that ends with all that it mapped released."""
    def ranges(name):
        return sorted((one["iova"], one["length"]) for one in trace.of(name))
    assert ranges("dma_map_page"), "nothing was mapped"
    equal(ranges("dma_unmap_page"), ranges("dma_map_page"), "unmapped")
