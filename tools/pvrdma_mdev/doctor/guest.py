# SPDX-License-Identifier: GPL-2.0
"""doctor's checks of what a guest was refused, and of the limits it has."""

from __future__ import annotations

from ipaddress import ip_address
from typing import Iterator

from ..base import links
from ..base.links import Address
from ..base.steps import Run
from ..host import options
from ..host.devices import Device
from ..host.mdev import need_debugfs
from ..net import wiring
from .finding import Finding

# What the guest's kernel takes for itself and one small program needs.
LEAST_LIMITS = {"max_pd": 2, "max_cq": 2, "max_qp": 2, "max_mr": 2,
                "max_pinned_bytes": 1 << 20, "max_queue_bytes": 1 << 20}
USE_COUNTERS = {"max_pd": "pd_used", "max_cq": "cq_used", "max_qp": "qp_used",
                "max_mr": "mr_used", "max_srq": "srq_used"}
RELOAD = "# then, in the guest: modprobe -r vmw_pvrdma; modprobe vmw_pvrdma"
# By the cause that the module gives: the problem, and its fix.
SETUP_FAILURES = {
    "version": ("the guest's driver is too old",
                "# in the guest: install Linux 5.5 or later"),
    "unpinnable": (
        "the guest's RAM cannot be pinned: it is a shared mapping of a file "
        "on disk, or the guest has an IOMMU",
        "# give QEMU -object memory-backend-memfd, or libvirt "
        "<memoryBacking><source type='memfd'/>, and no IOMMU"),
    "memlock": ("the memlock limit of the VM's process is too low",
                "prlimit --pid {pid} --memlock=unlimited " + RELOAD),
    "limit": ("the pin limit, or the memlock limit, is too low",
              "pvrdmactl set {uuid} --limit pinned_bytes=16G " + RELOAD),
    "malformed": ("the guest's driver described impossible rings",
                  "# in the guest: use the unmodified vmw_pvrdma"),
}


def _raise_limit(device: Device, name: str, value: int) -> str:
    value = min(value, device.parent.range_of(name)[-1])
    return f"pvrdmactl set {device.uuid} --limit {name}={value}"


def check_limits(device: Device) -> Iterator[Finding]:
    for name, least in LEAST_LIMITS.items():
        if int(value := device.get(name)) < least:
            yield Finding(f"{name} is {value}, which leaves nothing for the "
                          "guest's programs",
                          _raise_limit(device, name, 512 * least))


def _check_use(device: Device) -> Iterator[Finding]:
    stats = device.mdev.stats()
    for name, counter in USE_COUNTERS.items():
        limit = int(device.get(name))
        if (stats["over_limit"] and stats[counter] >= limit
                >= LEAST_LIMITS.get(name, 1)):
            yield Finding(f"the guest has reached {name}, which is {limit}",
                          _raise_limit(device, name, 2 * limit))


def _check_direct(device: Device) -> Iterator[Finding]:
    denied = device.mdev.stats()["direct_denied"]
    setting = device.get("direct")
    if denied and setting != "all":
        yield Finding(f"{denied} requests to guests of this host went through "
                      f"{device.parent.name}, since direct is {setting}",
                      f"pvrdmactl set {device.uuid} --direct all # and "
                      "likewise for its peers; then restart their programs")


def _add_again(address: Address) -> str:
    return (f"in the guest: ip address del {address}/PREFIX dev NIC; "
            f"ip address add {address}/PREFIX dev NIC")


def _explain_default_gid(device: Device, address: Address, mac: str
                         ) -> Finding:
    recipe = wiring.managed(device)
    if recipe and (obstacle := recipe.gid0_obstacle()):
        return Finding(f"the guest cannot use GID 0 ({address}): {obstacle}",
                       "# in the guest: choose another GID; ibv_devinfo -v "
                       "lists them")
    return Finding(f"the guest cannot use GID 0 ({address}), since the device "
                   f"does not know its MAC address, {mac}",
                   f"pvrdmactl set {device.uuid} --mac {mac}")


def _explain_twins(device: Device, address: Address) -> Finding:
    """Only for a network of ours is it known which interface is right."""
    records = [record for record in links.address_records()
               if record["local"] == str(address)]
    places = " and on ".join(record["ifname"] for record in records)
    fix = f"# keep it on one: ip address del {address}/PREFIX dev NIC"
    if recipe := wiring.managed(device):
        # The check of the network has a fix for those that we have added.
        right = recipe.gid_device(address, options.load(device.mdev).vlan)
        fix = "; ".join(
            str(Run("ip", "address", "del", f"{address}/{record['prefixlen']}",
                    "dev", record["ifname"])) for record in records
            if record["ifname"] != right
            and address not in links.held_on(record["ifname"])) or fix
    return Finding(f"{address} is on {places or 'two VLANs'}, so the guest "
                   "cannot send from it", fix)


def _explain_address(device: Device, address: Address, cause: str,
                     bound: bool) -> Finding:
    """By what is wrong now, which may no longer be the cause."""
    then = "" if bound else f" # then, {_add_again(address)}"
    if cause == "ambiguous":
        return _explain_twins(device, address)
    granted, mac = address in device.grants(), links.mac_behind(address)
    recipe = wiring.managed(device)
    if mac and (not granted or recipe and recipe.gid0_obstacle()):
        return _explain_default_gid(device, address, mac)
    if not granted:
        return Finding(f"the guest's address {address} was refused, since it "
                       "is not granted", f"pvrdmactl set {device.uuid} "
                       f"--add-address {address}{then}")
    if not device.parent.has_gid(address):
        return Finding(f"the guest's address {address} was refused, since "
                       f"{device.parent.name} has no GID for it",
                       (f"pvrdmactl network {device.uuid}" if recipe else
                        f"ip address add {address} dev "
                        f"{device.parent.netdev()}") + then)
    if cause == "in-use":
        return Finding(f"the guest's address {address} was refused, since "
                       "another guest was using it",
                       "# take it from that guest; then, " +
                       _add_again(address))
    return Finding(f"the guest's address {address} was refused earlier, and "
                   "has no GID until the guest adds it again",
                   f"# {_add_again(address)}")


def check_refusals(device: Device, pid: int | None) -> Iterator[Finding]:
    need_debugfs()
    states = {gid["address"]: gid["state"]
              for gid in device.mdev.listing("gids")}
    for refusal in device.mdev.listing("refusals"):
        text, cause = refusal["address"], refusal["cause"]
        if refusal["kind"] == "setup":
            problem, fix = SETUP_FAILURES[cause]
            yield Finding(f"the guest's set-up failed: {problem}",
                          fix.format(pid=pid or "PID", uuid=device.uuid))
        elif refusal["kind"] == "bind" or states.get(text) not in (None,
                                                                   "usable"):
            yield _explain_address(device, ip_address(text),
                                   states.get(text, cause), text in states)
    yield from _check_use(device)
    yield from _check_direct(device)
    if (late := device.mdev.stats()["inline_late"]) and "kvm" not in (
            device.get("next/doorbell"), device.get("doorbell")):
        yield Finding(f"{late} inline sends failed, since their program was "
                      "being polled",
                      f"pvrdmactl set {device.uuid} --doorbell kvm")
