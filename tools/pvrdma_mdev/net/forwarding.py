# SPDX-License-Identifier: GPL-2.0
"""The sysctls that make the host a router between a link and a tap."""

from ..base.links import NET, interfaces
from ..base.steps import Step
from .sysctls import Sysctl

IPV4, IPV6 = "ipv4/conf", "ipv6/conf"
ALL_FORWARDING = Sysctl(IPV6, "all", "forwarding")
ALL_PROXY = Sysctl(IPV6, "all", "proxy_ndp")
# With this, accept_ra holds even on a router.
ALWAYS = 2
# Any interface answers for the host's addresses. It overrides a 1 or 2 in all.
ANY_INTERFACE = 3


def _of_link(link: str, version: int) -> dict[Sysctl, int]:
    """Eviction would drop the proxy entries whenever the carrier is lost."""
    conf, protocol = (IPV4, "arp") if version == 4 else (IPV6, "ndisc")
    return {Sysctl(conf, link, "forwarding"): 1,
            Sysctl(conf, link, f"{protocol}_evict_nocarrier"): 0,
            Sysctl(f"ipv{version}/neigh", link, "proxy_delay"): 0}


def _of_tap(tap: str, version: int) -> dict[Sysctl, int]:
    if version == 6:
        return {Sysctl(IPV6, tap, "accept_ra"): 0}
    return {Sysctl(IPV4, tap, "forwarding"): 1,
            Sysctl(IPV4, tap, "proxy_arp"): 1,
            Sysctl(IPV4, tap, "arp_ignore"): ANY_INTERFACE,
            Sysctl("ipv4/neigh", tap, "proxy_delay"): 0}


def _host_steps(link: str, taps: list[str]) -> list[Step]:
    """IPv6 forwarding is one switch, which overwrites each interface's own.

    It also ends autoconfiguration and drops the default routes that came from
    it, except where accept_ra is 2.
    """
    steps = []
    was_off = ALL_FORWARDING.get() == "0"
    if was_off or Sysctl(IPV6, link, "forwarding").get() == "0":
        for name in ("default", *interfaces()):
            own = Sysctl(IPV6, name, "forwarding")
            accept = Sysctl(IPV6, name, "accept_ra")
            if not own.path.exists() or name.startswith(("pvr-", "pvr6-")):
                continue
            if own.get() != "0":
                steps += own.save() if was_off else []
            elif (accept.get() == "1" and name not in ("default", "lo", *taps)
                  and not (NET / name / "master").exists()):
                steps += accept.change(ALWAYS)
    return [*steps, *ALL_FORWARDING.change(1), *ALL_PROXY.change(1)]


def link_steps(link: str, version: int, taps: list[str]) -> list[Step]:
    steps = _host_steps(link, taps) if version == 6 else []
    for sysctl, value in _of_link(link, version).items():
        # The host's switch sets this one, and clears it again.
        if (sysctl != Sysctl(IPV6, link, "forwarding")
                or ALL_FORWARDING.get() != "0"):
            steps += sysctl.change(value)
    return steps


def tap_steps(tap: str, version: int, is_ours: bool) -> list[Step]:
    return [step for sysctl, value in _of_tap(tap, version).items()
            for step in ([sysctl.write(value)] if is_ours
                         else sysctl.change(value))]


def restore_link(link: str, version: int, dry_run: bool) -> None:
    """IPv6 forwarding is left to restore_host()."""
    for sysctl in _of_link(link, version):
        if sysctl != Sysctl(IPV6, link, "forwarding"):
            sysctl.restore(dry_run)


def restore_tap(tap: str, dry_run: bool) -> None:
    for sysctl in _of_tap(tap, 4) | _of_tap(tap, 6):
        sysctl.restore(dry_run)


def restore_host(taps: list[str], dry_run: bool) -> None:
    """Once no guest has a routed IPv6 address. Guests' taps stay as set."""
    ALL_PROXY.restore(dry_run)
    ALL_FORWARDING.restore(dry_run)
    for name in ("default", *interfaces()):
        Sysctl(IPV6, name, "forwarding").restore(dry_run)
        if name not in taps:
            Sysctl(IPV6, name, "accept_ra").restore(dry_run)
