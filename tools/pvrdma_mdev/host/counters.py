# SPDX-License-Identifier: GPL-2.0
"""What each counter means, and its names in Prometheus.

This is the only place that has the meanings. The manual's table is generated
from it, and a test compares the names with those of the module.
"""

GAUGES = ("missing_cqe", "pinned_pages", "cached_pages", "queue_bytes",
          "pd_used", "mr_used", "uc_used", "cq_used", "qp_used", "srq_used",
          "cached_ahs", "cqe_ctx_used", "direct_links", "pairings")
# Why a request of a linked QP goes to the host device.
FALLBACKS = {
    "opcode": "they are atomics or key operations that the device must see",
    "order": "they followed a key operation there",
    "srq": "the peer's SRQ also serves a QP that has no link",
    "access": "a QP does not allow them",
    "key": "a key was wrong, or did not cover them",
    "receive": "the peer had no receive that fits",
}
MEANINGS = {
    "tx": "send-queue requests that the host accepted, whether it copied them "
    "directly or posted them to its device",
    "tx_len": "bytes of the send-queue requests that the host accepted",
    "tx_err": "send-queue requests that the module's checks or the host "
    "device refused",
    "rx_bufs": "receives that the host accepted",
    "rx_bufs_len": "bytes of room in the receives that the host accepted",
    "rx_bufs_err": "receives that the module's checks or the host device "
    "refused",
    "completions": "accepted requests that ended with a completion, of any "
    "status",
    "missing_cqe": "accepted requests that have not ended yet",
    "no_cqe": "accepted requests that ended with no completion of their own, "
    "because they were unsignaled or were dropped with their queue",
    "mad_tx": "connection messages sent",
    "mad_tx_err": "connection messages that were not sent: refused, dropped, "
    "or with no IP route",
    "mad_rx": "connection messages delivered",
    "mad_rx_err": "connection messages that were not delivered: malformed, or "
    "with no receive buffer",
    "mad_rx_bufs": "receive buffers that the guest posted to QP1",
    "mad_rx_bufs_err": "receive buffers for QP1 that were refused",
    "poll_cq_from_bk": "passes in which a worker thread, in the background, "
    "ended a request",
    "poll_cq_from_guest": "doorbells for an empty CQ poll that caused a VM "
    "exit",
    "poll_cq_from_guest_empty": "doorbells for an empty CQ poll that caused a "
    "VM exit and ended no request, which is normal",
    "poll_cq_ppoll_to": "times that the module stopped polling a context, "
    "mostly on an idle timeout",
    "commands": "commands of the guest that have ended",
    "cmd_err": "commands that failed",
    "regs_reads": "register reads that exited to QEMU",
    "regs_writes": "register writes",
    "uar_writes": "doorbells that were seen; polling sees several as one",
    "uar_writes_trap": "doorbells that exited to QEMU",
    "uar_writes_kvm": "doorbells that exited to KVM",
    "uar_writes_poll": "ring advances and CQ arms that polling found",
    "interrupts": "MSI-X vectors signalled",
    "wc_err": "completions with an error other than a flush",
    "cq_overrun": "times that a guest's CQ was full",
    "sq_full": "times that a send had to wait in its ring for a free request",
    "pinned_pages": "guest pages of 4 KiB that are pinned, rings included",
    "cached_pages": "pinned pages that hold buffers of the guest's kernel",
    "queue_bytes": "bytes of host memory for queues and MRs, with an estimate "
    "of the host driver's part",
    "pd_used": "PDs in use",
    "mr_used": "MRs in use",
    "uc_used": "user contexts in use",
    "cq_used": "CQs in use",
    "qp_used": "QPs in use",
    "srq_used": "SRQs in use",
    "cached_ahs": "address handles that are cached on the host",
    "cqe_ctx_used": "requests that have left their ring and have not yet got "
    "their CQE",
    "unresolved": "sends to a destination with no IP route or no MAC address",
    "events_lost": "asynchronous events that were merged with the same event, "
    "while that one waited for room in the ring",
    "budget_yields": "passes that used up their budget with work left",
    "mem_revoked": "times that the VMM unmapped memory which the device was "
    "using",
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
    "inline_late": "inline sends that failed because polling found them after "
    "their post had returned",
    "pin_waits": "requests that had to wait because no more memory could be "
    "pinned",
    "direct_tx": "send-queue requests that skipped the host device",
    "direct_tx_len": "bytes of the requests that skipped the host device",
    "direct_rx": "receives that a direct copy consumed",
    "direct_fallbacks": "requests of linked QPs that went to the host device",
    "direct_links": "QPs that are linked to their peer for direct copies; a "
    "pair counts twice",
    "mig_states": "changes of the migration state",
    "mig_saved": "records of device state that were saved",
    "mig_loaded": "records of device state that were loaded, even if a later "
    "record was refused",
    "mig_refused": "loads and saves that were refused",
    "rx_dropped": "datagrams that were dropped: with no receive, too long for "
    "it, or for an address that is not the guest's",
    "host_cq_events": "notifications from the host device's CQs",
    "direct_denied": "requests to a guest of this host that went to the host "
    "device because a direct setting forbids the copy",
    "direct_unlinked": "requests to a guest of this host that went to the "
    "host device because their QP had no link yet, or had lost it",
    **{f"fallback_{reason}": "requests of linked QPs that went to the host "
       f"device because {why}" for reason, why in FALLBACKS.items()},
    "poll_slower": "trials that found a context's polling slower than exits",
    "throttled": "times that a send queue had to wait for the limit on "
    "bandwidth",
    "qps_shelved": "QPs that were taken off the host device to be connected "
    "again later",
    "qps_resumed": "shelved or loaded QPs that were connected again",
    "qps_lost": "QPs that failed because they could not survive a save or a "
    "migration, of this guest or of a peer",
    "group_tx": "messages sent to the members of the group",
    "group_rx": "authentic messages received from the members of the group",
    "group_rx_err": "messages for the group that were dropped: with a wrong "
    "tag, malformed, or too many",
    "pairings": "addresses of the group that the device keeps a record of",
    "dirty_pages": "pages that the device's own dirty log has reported",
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
