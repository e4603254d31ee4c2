# SPDX-License-Identifier: GPL-2.0
"""The PVRDMA interface, written out apart from the module's headers."""

from __future__ import annotations

import collections
import mmap
import struct
from enum import IntEnum, IntFlag
from typing import Any, Callable

PAGE = 4096
VERSION = 20
ACK = 0x80000000

Reg = IntEnum("Reg", {
    "VERSION": 0x00, "DSRLOW": 0x04, "DSRHIGH": 0x08, "CTL": 0x0c,
    "REQUEST": 0x10, "ERR": 0x14, "ICR": 0x18, "IMR": 0x1c, "MACL": 0x20,
    "MACH": 0x24})
Ctl = IntEnum("Ctl", "ACTIVATE UNQUIESCE RESET", start=0)
Cmd = IntEnum("Cmd", """QUERY_PORT QUERY_PKEY CREATE_PD DESTROY_PD CREATE_MR
    DESTROY_MR CREATE_CQ RESIZE_CQ DESTROY_CQ CREATE_QP MODIFY_QP QUERY_QP
    DESTROY_QP CREATE_UC DESTROY_UC CREATE_BIND DESTROY_BIND CREATE_SRQ
    MODIFY_SRQ QUERY_SRQ DESTROY_SRQ""", start=0)
AWAITED = {cmd for cmd in Cmd if not cmd.name.startswith("DESTROY")} - {
    Cmd.CREATE_BIND, Cmd.MODIFY_SRQ}
Op = IntEnum("Op", """WRITE WRITE_IMM SEND SEND_IMM READ CMP_SWAP FETCH_ADD
    LSO SEND_INV READ_INV LOCAL_INV FAST_REG""", start=0)
Status = IntEnum("Status", """SUCCESS LOC_LEN_ERR LOC_QP_OP_ERR
    LOC_EEC_OP_ERR LOC_PROT_ERR WR_FLUSH_ERR MW_BIND_ERR BAD_RESP_ERR
    LOC_ACCESS_ERR REM_INV_REQ_ERR REM_ACCESS_ERR REM_OP_ERR RETRY_EXC_ERR
    RNR_RETRY_EXC_ERR LOC_RDD_VIOL_ERR REM_INV_RD_REQ_ERR REM_ABORT_ERR
    INV_EECN_ERR INV_EEC_STATE_ERR FATAL_ERR RESP_TIMEOUT_ERR GENERAL_ERR""",
                 start=0)
State = IntEnum("State", "RESET INIT RTR RTS SQD SQE ERR", start=0)
Kind = IntEnum("Kind", "USER DMA FAST_REG", start=0)
Type = IntEnum("Type", {"GSI": 1, "RC": 2, "UD": 4})
Event = IntEnum("Event", {
    "CQ_ERR": 0, "QP_FATAL": 1, "QP_ACCESS_ERR": 3, "SQ_DRAINED": 5,
    "DEVICE_FATAL": 8, "PORT_ACTIVE": 9, "PORT_ERR": 10, "SRQ_ERR": 14,
    "SRQ_LIMIT": 15, "LAST_WQE": 16})
Access = IntFlag("Access", "LOCAL_WRITE REMOTE_WRITE REMOTE_READ ATOMIC")
ALL_ACCESS = Access(15)
Flag = IntFlag("Flag", "FENCE SIGNALED SOLICITED INLINE IP_CSUM")

# The mask bit of each QP attribute.
MASK = {name: 1 << bit for bit, name in enumerate("""state cur_state notify
    access pkey_index port qkey dgid mtu timeout retry_cnt rnr_retry rq_psn
    max_rd_atomic alt_path min_rnr_timer sq_psn max_dest_rd_atomic mig_state
    cap dest_qpn""".split())}

# The offset of each doorbell in its page, and its bit.
BELL_SEND, BELL_RECV, BELL_SRQ = (0, 1 << 30), (0, 1 << 31), (8, 1 << 30)
BELL_ARM_SOL, BELL_ARM, BELL_POLL = (4, 1 << 29), (4, 1 << 30), (4, 1 << 31)

# A structure that was unpacked: a named tuple with the fields of its layout.
Record = Any


class Layout:
    """Words are NAME:FORMAT, or a format alone for padding. Fields are 0."""

    def __init__(self, text: str) -> None:
        words = [word.rpartition(":") for word in text.split()]
        self.struct = struct.Struct("<" + "".join(word[2] for word in words))
        self.size = self.struct.size
        self.defaults = {name: b"" if kind.endswith("s") else 0
                         for name, _, kind in words if name}
        # mypy follows namedtuple() only with fields that are spelled out.
        make_class: Callable[..., Any] = collections.namedtuple
        self.record = make_class("Record", self.defaults)

    def pack(self, **fields: object) -> bytes:
        return self.struct.pack(*(self.defaults | fields).values())

    def unpack(self, data: bytes | mmap.mmap, offset: int = 0) -> Record:
        return self.record(*self.struct.unpack_from(data, offset))


_QP_CAP = "send_wr:I recv_wr:I send_sge:I recv_sge:I inline:I"
_QP_ATTR = f"""state:I cur_state:I mtu:I mig_state:I qkey:I rq_psn:I sq_psn:I
    dest_qpn:I access:I pkey_index:H 2x notify:B draining:B max_rd_atomic:B
    max_dest_rd_atomic:B min_rnr_timer:B port:B timeout:B retry_cnt:B
    rnr_retry:B 7x {_QP_CAP} 4x dgid:16s flow_label:I sgid_index:B hop_limit:B
    traffic_class:B 5x sl:B 2x ah_flags:B path_port:B dmac:6s x 40x"""
_SRQ_ATTR = "max_wr:I max_sge:I limit:I 4x"
HANDLE = Layout("handle:I")

DSR = Layout("""version:I 12x cmd_slot:Q resp_slot:Q async_pages:I 4x
    async_pdir:Q notify_pages:I 4x notify_pdir:Q uar_pfn:Q""")
CAPS = Layout("""24x max_mr_size:Q page_size_cap:Q 36x max_qp:I max_qp_wr:I 4x
    max_sge:I max_sge_rd:I max_cq:I max_cqe:I max_mr:I max_pd:I
    max_qp_rd_atom:I 48x max_ah:I 8x max_srq:I max_srq_wr:I max_srq_sge:I
    max_uar:I gid_tbl_len:I 5x atomic_ops:B bmme_flags:B x
    max_fast_reg_pages:I""")
REQUESTS = collections.defaultdict(lambda: HANDLE, {
    Cmd.QUERY_PORT: Layout("port:B"),
    Cmd.QUERY_PKEY: Layout("port:B index:B"),
    Cmd.CREATE_UC: Layout("pfn:Q"),
    Cmd.CREATE_MR: Layout("start:Q length:Q pdir:Q pd:I access:I kind:I "
                          "npages:I"),
    Cmd.CREATE_CQ: Layout("pdir:Q ctx:I cqe:I npages:I"),
    Cmd.CREATE_SRQ: Layout(f"pdir:Q pd:I npages:I {_SRQ_ATTR} type:B"),
    Cmd.MODIFY_SRQ: Layout(f"handle:I mask:I {_SRQ_ATTR}"),
    Cmd.CREATE_QP: Layout(f"""pdir:Q pd:I send_cq:I recv_cq:I srq:I {_QP_CAP}
        8x npages:H send_pages:H 2x signal_all:B type:B is_srq:B"""),
    Cmd.MODIFY_QP: Layout(f"handle:I mask:I {_QP_ATTR}"),
    Cmd.CREATE_BIND: Layout("8x index:I gid:16s gid_type:B"),
    Cmd.DESTROY_BIND: Layout("index:I gid:16s"),
})
RESPONSES = collections.defaultdict(lambda: HANDLE, {
    Cmd.QUERY_PORT: Layout("""state:I max_mtu:I active_mtu:I gid_tbl_len:I
        flags:I max_msg_sz:I 8x pkeys:H 5x vls:B 3x width:B speed:B phys:B"""),
    Cmd.CREATE_MR: Layout("handle:I lkey:I rkey:I"),
    Cmd.CREATE_CQ: Layout("handle:I cqe:I"),
    Cmd.CREATE_QP: Layout(f"qpn:I handle:I {_QP_CAP}"),
    Cmd.QUERY_QP: Layout(_QP_ATTR),
    Cmd.QUERY_SRQ: Layout(_SRQ_ATTR),
})
HEADER = Layout("cookie:Q code:I err:B 3x")
REQUEST_SIZE, RESPONSE_SIZE = 184, 176

_SEND = "wr_id:Q num_sge:I 4x opcode:I flags:I imm:I 4x"
WQE_RDMA = Layout(f"{_SEND} remote:Q rkey:I 36x")
WQE_ATOMIC = Layout(f"{_SEND} remote:Q operand:Q swap:Q rkey:I 20x")
WQE_FAST_REG = Layout(f"""{_SEND} start:Q pdir:Q page_shift:I npages:I length:I
    access:I rkey:I 12x""")
WQE_UD = Layout(f"""{_SEND} qpn:I qkey:I port_pd:I flow:I dgid:16s x
    gid_index:B 2x dmac:6s 6x""")
WQE_RECV = Layout("wr_id:Q num_sge:I 4x")
SGE = struct.Struct("<QII")
CQE = Layout("""wr_id:Q qp:Q opcode:I status:I length:I imm:I src_qp:I flags:I
    vendor_err:I 6x port:B 6x network:B 6x""")
EQE = Layout("type:I info:I")
