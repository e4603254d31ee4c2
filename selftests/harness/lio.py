# SPDX-License-Identifier: GPL-2.0
"""The kernel's SCSI target, over iSER and SRP, by the manual's recipes."""

import contextlib

from .storage import recipe


@contextlib.contextmanager
def scsi_disk(initiator, target, transport, megabytes=16):
    """The target's file, and the block device that the initiator sees."""
    file, variables = "/dev/shm/lun", dict(TARGET=target.address)
    found = "grep -l LIO-ORG /sys/block/sd*/device/vendor | cut -d / -f 4"
    target.run(f"head -c {megabytes}M /dev/urandom >{file}")
    recipe(target, "scsi-disk", FILE=file)
    try:
        recipe(target, f"{transport}-export", **variables)
        guid = target.run("cat /sys/module/ib_srpt/parameters/*_guid "
                          "2>/dev/null", check=False).strip()
        recipe(initiator, f"{transport}-connect", GUID=guid, **variables)
        initiator.until(f"test -b /dev/$({found})")
        yield file, "/dev/" + initiator.run(found).strip()
    finally:
        initiator.run("iscsiadm -m node -u; iscsiadm -m node -o delete; "
                      "for port in /sys/class/srp_remote_ports/*; do "
                      "echo 1 >$port/delete; done", check=False)
        target.run(f"""cd /sys/kernel/config/target; rm {file}
            find iscsi srpt -type l -delete
            rmdir */*/tpgt_1/acls/*/* */*/tpgt_1/acls/* */*/tpgt_1/np/* \\
                */*/tpgt_1/lun/* */*/tpgt_1 iscsi/iqn* srpt/* core/*/disk \\
                core/fileio_0""", check=False)
