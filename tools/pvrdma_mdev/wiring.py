# SPDX-License-Identifier: GPL-2.0
"""Which network rules a device should have, and pvrdmactl network."""

import fcntl
import os
from typing import Iterable

from . import Error, holder, links, network, options, warn
from .devices import Device, select_started, started
from .links import NET, Address
from .mdev import Mdev, need_root
from .options import Options
from .steps import Run, Step, apply

LOCK = "/run/pvrdmactl.lock"


def begin(dry_run: bool) -> None:
    """udev and libvirt run us too, so changes take turns until we exit."""
    if not dry_run:
        need_root("change devices")
        fcntl.flock(os.open(LOCK, os.O_CREAT | os.O_WRONLY, 0o600),
                    fcntl.LOCK_EX)


def tap_steps(bridge: str, tap: str) -> list[Step]:
    """For a tap of our own."""
    return [Step(f"the tap {tap}", (NET / tap).exists,
                 Run("ip", "tuntap", "add", tap, "mode", "tap", "vnet_hdr"),
                 Run("ip", "link", "del", tap)),
            Step(f"{tap} as a port of {bridge}",
                 lambda: tap in links.ports(bridge),
                 Run("ip", "link", "set", tap, "master", bridge, "up",
                     "mtu", (NET / bridge / "mtu").read_text().strip()),
                 Run("ip", "link", "set", tap, "nomaster"))]


def check_addresses(bridge: str, addresses: Iterable[Address],
                    vlan: int | None) -> None:
    """Refuses those that no guest can have, and warns of unlikely ones."""
    for address in addresses:
        if address in links.host_addresses():
            raise Error(f"{address} is an address of this host")
        link = links.link_for(bridge, address, vlan)
        if links.is_link_local(address):
            continue
        if own := links.subnet_of(link, address):
            subnet = own.network
            ends = {subnet.network_address: "network"}
            if address.version == 4:
                ends[subnet.broadcast_address] = "broadcast"
            if subnet.num_addresses > 2 and address in ends:
                raise Error(f"{address} is the {ends[address]} address of "
                            f"{subnet}")
        elif subnets := [str(own.network) for own in links.own_on(link.name)
                         if own.version == address.version
                         and not links.is_link_local(own.ip)]:
            warn(f"warning: {address} is outside the subnets of {link.name} "
                 f"({', '.join(subnets)})")


def taps_of(mdev: Mdev, bridge: str, chosen: Options,
            addresses: list[Address]) -> list[str]:
    """The existing taps that are known to be the guest's."""
    return [tap for tap in dict.fromkeys([
        mdev.tap, chosen.tap, *network.taps_of(bridge, addresses)])
        if tap and (NET / tap).exists()]


def plan(mdev: Mdev, bridge: str, chosen: Options, addresses: list[Address],
         taps: list[str]) -> list[Step]:
    """Leaves out the host's own addresses, and a GID 0 that cannot work."""
    own = links.host_addresses()
    usable = [address for address in addresses if address not in own and not (
        links.is_link_local(address) and holder.obstacle(bridge))]
    return ((tap_steps(bridge, mdev.tap) if mdev.tap in taps else []) +
            network.plan(bridge, usable, taps, chosen.vlan))


def release(device: Device, bridge: str, addresses: Iterable[Address],
            dry_run: bool) -> None:
    """Removes the rules of addresses, unless another device has them too."""
    shared = {address for other in started() if other.mdev != device.mdev
              and other.parent == device.parent for address in other.grants()}
    network.disconnect(bridge, [address for address in addresses
                                if address not in shared], dry_run)


def managed_bridge(device: Device) -> str | None:
    """The device's bridge, if it has one and its network is our business."""
    if options.load(device.mdev).network and device.parent.exists():
        return device.parent.bridge()
    return None


def restore(mdev: Mdev, tap: str | None, dry_run: bool,
            regardless: bool = False) -> None:
    device = Device(mdev, mdev.parent(), True)
    if bridge := (device.parent.bridge() if regardless
                  else managed_bridge(device)):
        chosen, addresses = options.load(mdev), device.grants()
        taps = [tap] if tap else taps_of(mdev, bridge, chosen, addresses)
        apply(plan(mdev, bridge, chosen, addresses, taps), dry_run)


def restore_network(names: list[str], tap: str | None, dry_run: bool) -> None:
    """A tap with no device names the device whose tap it is."""
    begin(dry_run)
    chosen = [mdev for mdev in select_started(names)
              if names or tap in (None, mdev.tap, options.load(mdev).tap)]
    if tap and len(chosen) != 1:
        raise Error(f"name the one device whose guest is on {tap}")
    for mdev in chosen:
        # Naming both a device and its tap overrides create's --no-network.
        restore(mdev, tap, dry_run, bool(names and tap))
