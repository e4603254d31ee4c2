# SPDX-License-Identifier: GPL-2.0
"""What each counter means, and its names in Prometheus."""

from typing import Mapping

GAUGES = ("missing_cqe", "pinned_pages", "cached_pages", "queue_bytes",
          "pd_used", "mr_used", "uc_used", "cq_used", "qp_used", "srq_used",
          "cached_ahs", "cqe_ctx_used", "direct_links")
MEANINGS = {
    "tx": "send-queue requests that the host accepted",
    "tx_len": "bytes of the send-queue requests that the host accepted",
    "tx_err": "send-queue requests that were refused",
    "rx_bufs": "receives that the host accepted",
    "rx_bufs_len": "bytes of room in the receives that the host accepted",
    "rx_bufs_err": "receives that were refused",
    "completions": "host completions reaped, of any status",
    "missing_cqe": "accepted requests that have not ended",
    "no_cqe": "requests that ended with no host completion",
    "mad_tx": "connection messages sent",
    "mad_tx_err": "connection messages refused, dropped, or with no route",
    "mad_rx": "connection messages delivered",
    "mad_rx_err": "connection messages dropped: malformed, or with no buffer",
    "mad_rx_bufs": "QP1 receive buffers queued",
    "mad_rx_bufs_err": "QP1 receive buffers refused",
    "poll_cq_from_bk": "passes of a worker that ended a request",
    "poll_cq_from_guest": "CQ poll doorbells that caused an exit",
    "poll_cq_from_guest_empty": "CQ poll doorbells that reaped nothing",
    "poll_cq_ppoll_to": "times that polling of a context ended",
    "commands": "commands ended",
    "cmd_err": "commands that failed",
    "regs_reads": "register reads that exited to QEMU",
    "regs_writes": "register writes",
    "uar_writes": "doorbells observed; polled ones merge",
    "uar_writes_trap": "doorbells that exited to QEMU",
    "uar_writes_kvm": "doorbells that exited to KVM",
    "uar_writes_poll": "ring advances and arms found by polling",
    "interrupts": "MSI-X vectors signalled",
    "wc_err": "host completions with an error other than a flush",
    "cq_overrun": "times that a guest's CQ was full",
    "sq_full": "times that a host send queue was full",
    "pinned_pages": "guest pages of 4 KiB that are pinned",
    "cached_pages": "pinned pages of the guest kernel's buffers",
    "queue_bytes": "host memory of queues and MRs, the driver's estimated",
    "pd_used": "PDs in use",
    "mr_used": "MRs in use",
    "uc_used": "user contexts in use",
    "cq_used": "CQs in use",
    "qp_used": "QPs in use",
    "srq_used": "SRQs in use",
    "cached_ahs": "host address handles",
    "cqe_ctx_used": "requests between their ring and their CQE",
    "unresolved": "destinations with no route or no MAC address",
    "events_lost": "asynchronous events merged with one that awaited room",
    "budget_yields": "passes that ended with work left",
    "mem_revoked": "times that memory in use was unmapped",
    "over_limit": "refusals by a limit of the mdev, cgroup or memlock",
    "bad_access": "refusals of a BAR access of odd size or place",
    "bad_address": "refusals of an address outside writable guest RAM",
    "bad_busy": "refusals of an object or slot that is in use",
    "bad_gid": "refusals of a source address",
    "bad_handle": "refusals of an unknown or foreign handle",
    "bad_key": "refusals of a key, or its range or rights",
    "bad_mad": "refusals of a connection message, in or out",
    "bad_pages": "refusals of a page count",
    "bad_ring": "refusals of a ring index",
    "bad_setup": "refusals of the shared region",
    "bad_sge": "refusals of the number or length of SGEs",
    "bad_state": "refusals because the device was not active",
    "bad_value": "refusals of any other value",
    "inline_late": "inline sends that failed because only polling saw them",
    "pin_waits": "requests that waited because no more could be pinned",
    "direct_tx": "send-queue requests that were copied directly",
    "direct_tx_len": "bytes of the requests that were copied directly",
    "direct_rx": "receives that a direct copy consumed",
    "direct_fallbacks": "requests of linked QPs that went to the host device",
    "direct_links": "QPs that are linked to their peer for direct copies",
    "mig_states": "changes of the migration state",
    "mig_saved": "records of device state that were saved",
    "mig_loaded": "records of device state that were loaded",
    "mig_refused": "loads and saves that were refused",
    "rx_dropped": "datagrams dropped: no receive, too long, or not the "
                  "guest's",
    "host_cq_events": "notifications from the host device's CQs",
}
# For a size whose name does not say bytes: another name, a factor, a meaning.
IN_BYTES = {
    "tx_len": ("tx_bytes", 1, MEANINGS["tx_len"]),
    "direct_tx_len": ("direct_tx_bytes", 1, MEANINGS["direct_tx_len"]),
    "rx_bufs_len": ("rx_bufs_bytes", 1, MEANINGS["rx_bufs_len"]),
    "pinned_pages": ("pinned_bytes", 4096, "guest memory that is pinned"),
    "cached_pages": ("cached_bytes", 4096,
                     "pinned memory of the guest kernel's buffers"),
}


def print_prometheus(sample: Mapping[str, Mapping[str, float]]) -> None:
    for counter in next(iter(sample.values()), {}):
        gauge = counter in GAUGES
        forms = [(counter, 1, MEANINGS.get(counter, f"the counter {counter}"))]
        if counter in IN_BYTES:
            forms.append(IN_BYTES[counter])
        for name, factor, meaning in forms:
            metric = f"pvrdma_mdev_{name}{'' if gauge else '_total'}"
            print(f"# HELP {metric} {meaning[0].upper()}{meaning[1:]}.")
            print(f"# TYPE {metric} {'gauge' if gauge else 'counter'}")
            for uuid, stats in sample.items():
                print(f'{metric}{{uuid="{uuid}"}} {stats[counter] * factor}')
