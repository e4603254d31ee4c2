# SPDX-License-Identifier: GPL-2.0
"""The format of a saved state, written out apart from the module's header."""

import struct
import zlib
from enum import IntEnum

from .abi import Layout

MAGIC, VERSION = b"\x89PVRDMA\n", 2
HINTS_MAGIC = b"\x89PVHINT\n"
HEADER = Layout("magic:8s version:I crc:I length:Q")
# A record ends in any number of these, or of SGEs, which have the same shape.
RUN = struct.Struct("<QII")

Rec = IntEnum("Rec", """DEVICE GID CONTEXT PD CQ SRQ MR QP RECEIVE COMPLETION
    REGISTRATION PAIRING CONNECTION INLINE HINT""", start=0)
# The types that a state of each version can have.
TYPES = {1: set(list(Rec)[:Rec.REGISTRATION]), 2: set(Rec) - {Rec.HINT}}
_START = "type:I bytes:I handle:I padding:I"
START = Layout(_START)
_CAPS = """identity:24s max_mr_size:Q page_size_cap:Q unused1:24s ids:12s
    max_qp:I max_qp_wr:I cap_flags:I max_sge:I max_sge_rd:I max_cq:I max_cqe:I
    max_mr:I max_pd:I max_qp_rd_atom:I unused2:I max_res_rd_atom:I
    max_qp_init_rd_atom:I unused3:36s max_ah:I unused4:8s max_srq:I
    max_srq_wr:I max_srq_sge:I max_uar:I gid_tbl_len:I port:5s atomic_ops:B
    bmme_flags:B gid_types:B max_fast_reg_page_list_len:I"""


def _ring(prefix):
    return " ".join(f"{prefix}{name}:I"
                    for name in ("size", "max_sge", "index", "broken"))


def _layout(text):
    """It also has .widths: the bits of each number that a record can vary."""
    layout = Layout(f"{_START} {text}")
    words = (word.split(":") for word in f"handle:I {text}".split())
    layout.widths = {name: 8 * struct.calcsize(kind) for name, kind in words
                     if not kind.endswith("s")}
    return layout


LAYOUTS = {kind: _layout(text) for kind, text in {
    Rec.DEVICE: f"""config:256s state:I dsr_low:I err:I imr:I {_CAPS}
        longest_mr:Q mr_size_iova:Q uar_pfn:Q cmd_slot:Q resp_slot:Q
        async_size:I async_index:I notify_size:I notify_index:I causes:I
        next_pd:I next_cq:I next_qp:I next_srq:I next_mr:I""",
    Rec.GID: "gid:16s",
    Rec.CONTEXT: "flags:I reserved:I",
    Rec.PD: "ctx:I reserved:I",
    Rec.CQ: """ctx:I size:I index:I armed:I withheld:I withheld_until:I flags:I
        reserved:I""",
    Rec.SRQ: f"{_ring('')} pd:I limit:I",
    Rec.MR: "start:Q length:Q pd:I kind:I access:I npages:I key:I reserved:I",
    Rec.QP: f"""{_ring('sq_')} {_ring('rq_')} pd:I send_cq:I recv_cq:I srq:I
        kind:I send_pages:I qpn:I state:I qkey:I cqes:I owed:I flags:I""",
    Rec.RECEIVE: "wr_id:Q",
    Rec.COMPLETION: """wr_id:Q length:I imm:I src_qp:I vendor_err:I opcode:B
        status:B flags:B network:B reserved:I""",
    Rec.REGISTRATION: "start:Q length:I access:I",
    Rec.PAIRING: "ours:16s theirs:16s our_generation:Q their_generation:Q",
    Rec.CONNECTION: """access:I rq_psn:I sq_psn:I dest_qpn:I mtu:B timeout:B
        retry_cnt:B rnr_retry:B min_rnr_timer:B max_rd_atomic:B
        max_dest_rd_atomic:B sgid_index:B sgid:16s dgid:16s flow_label:I
        traffic_class:H sl:H""",
    Rec.INLINE: "index:I length:I",
    Rec.HINT: "npages:I reserved:I",
}.items()}


class Record:
    """Its attributes are its fields, and .tail, a list of runs or SGEs."""

    def __init__(self, data, offset):
        self.layout = LAYOUTS[START.unpack(data, offset).type]
        vars(self).update(self.layout.unpack(data, offset)._asdict())
        self.tail = list(RUN.iter_unpack(
            data[offset + self.layout.size:offset + self.bytes]))

    def pack(self):
        fields = {name: vars(self)[name] for name in self.layout.defaults}
        fields["bytes"] = self.layout.size + RUN.size * len(self.tail)
        return self.layout.pack(**fields) + b"".join(
            RUN.pack(*run) for run in self.tail)


def seal(body, **fields):
    """Puts a header in front of records."""
    return HEADER.pack(**dict(
        magic=MAGIC, version=VERSION, crc=zlib.crc32(body),
        length=HEADER.size + len(body)) | fields) + body


def parse(stream):
    header = HEADER.unpack(stream)
    assert stream == seal(stream[HEADER.size:], magic=header.magic,
                          version=header.version), "the header is wrong"
    records, offset = [], HEADER.size
    while offset < len(stream):
        records.append(Record(stream, offset))
        offset += records[-1].bytes
    return records


def build(records):
    return seal(b"".join(record.pack() for record in records))


def find(records, kind, /, **wanted):
    return [record for record in records
            if record.type == kind and wanted.items() <= vars(record).items()]
