# SPDX-License-Identifier: GPL-2.0
"""What create plans, and what it refuses, on a fake host."""

import pytest

from pvrdma_mdev.base import links
from pvrdma_mdev.doctor import software

UUID = "0123abcd-0000-4000-8000-00000000cafe"
SYSFS = f"/sys/bus/mdev/devices/{UUID}"
V4, V6 = "192.168.77.51", "fd77::51"
CREATE = f"create -u {UUID} -a {V4},{V6}"


def position(plan, *words):
    """That of the one line which has all the words."""
    index, = (index for index, line in enumerate(plan)
              if all(word in line for word in words))
    return index


def test_options_become_writes(host):
    plan = host.plan(f"{CREATE} --direct ALL --workers 3 --traffic-class 106 "
                     "--service-level guest --limit pinned-bytes=1g "
                     "--bandwidth 1Gbit")
    assert plan[0].endswith("/pvrdma_mdev-standard/create")
    for name, value in dict(direct="all", workers=3, traffic_class=106,
                            service_level="guest", bandwidth=125000000,
                            max_pinned_bytes=1 << 30).items():
        assert f"echo {value} >{SYSFS}/{name}" in plan
        assert position(plan, "mdevctl", f"--addattr {name} --value {value}")


def test_a_bridged_guest_gets_a_port_and_filters(host):
    plan = host.plan(CREATE)
    assert position(plan, "tuntap add") < position(plan, "master br0")
    for address in (V4, V6):
        assert position(plan, "tc filter add dev pvr-", f"dst_ip {address} ")
    assert not [line for line in plan if "forwarding" in line]


def test_a_routed_guest_gets_a_route_and_a_proxy_entry(host):
    host.unbridge()
    plan = host.plan(CREATE)
    for address in (V4, V6):
        assert position(plan, f"route replace {address} dev pvr-")
        assert position(plan, f"neigh add proxy {address} dev br0")
    assert "echo 1 >/proc/sys/net/ipv4/conf/br0/forwarding" in plan
    assert not [line for line in plan if "master" in line]


@pytest.mark.parametrize("routed", (False, True))
def test_the_host_never_answers_for_the_guest(host, routed):
    if routed:
        host.unbridge()
    plan = host.plan(CREATE)
    assert position(plan, f"throw {V4}") < position(plan, f"address add {V4}")


def test_a_migratable_guests_address_waits_for_it(host):
    plan = host.plan(f"{CREATE} --migratable")
    assert plan[0].endswith("/pvrdma_mdev-migratable/create")
    assert not [line for line in plan if f"address add {V4}" in line]


def test_no_network_and_transient_leave_the_host_alone(host):
    plan = host.plan(f"{CREATE} --no-network --transient")
    assert {line.split()[0] for line in plan} == {"echo", "mkdir"}
    assert plan[-1].endswith(f">/run/pvrdmactl/{UUID}.json")


def test_no_gid0_leaves_the_link_local_address_out(host):
    assert [line for line in host.plan(CREATE) if "address add fe80" in line]
    assert not [line for line in host.plan(f"{CREATE} --no-gid0")
                if "fe80" in line]


@pytest.mark.parametrize("routed", (False, True))
def test_rules_and_routes_are_of_the_kind_that_networkd_keeps(host, routed):
    if routed:
        host.unbridge()
    lines = [line for line in host.plan(CREATE)
             if " rule " in line or " route " in line]
    assert lines and all(line.endswith(" protocol kernel") for line in lines)


def test_a_qemu_that_cannot_work_is_named(host):
    assert not list(software.check_qemu(True))
    host.qemu = 'QEMU emulator version 7.2.19\nname "e1000", bus PCI'
    lacking, old = software.check_qemu(True)
    assert "has no vmxnet3" in lacking.problem and "version 7.2" in old.problem
    assert list(software.check_qemu(False)) == [lacking]


def test_the_uuid_follows_from_the_addresses_in_any_order(host):
    assert host.plan(f"create -a {V4} -a {V6}")[0] == host.plan(
        f"create -a {V6.upper()},{V4}/24")[0] != host.plan(
        "create -a 192.168.77.52")[0]


@pytest.mark.parametrize("options, words", (
    ("--direct on", "'on'"), ("--workers 0", "'0'"), ("--workers 17", "'17'"),
    ("--traffic-class 256", "'256'"), ("--service-level 8", "'8'"),
    ("--bandwidth 100M", "bits or bytes"), ("--bandwidth 1B/s", "from 1kB/s"),
    ("-a 192.168.77.255", "is the broadcast address of"),
    ("-a 192.168.77.0", "is the network address of"),
    ("-a 192.168.77.1", "is an address of this host"),
    ("--vlan 7", "has no interface for VLAN 7"),
    ("--tap eth9", "eth9 is not a port of br0"),
    ("-p mlx5_0", "this host has rxe0"),
    ("--limit qp=99999", "on rxe0 it takes 1 to 32768")))
def test_a_refusal_names_its_cause(host, options, words):
    assert words in host.refusal(f"{CREATE} {options}")


def test_an_address_outside_the_subnets_gets_a_warning(host):
    host.plan("create -a 10.9.8.7")
    assert "10.9.8.7 is outside the subnets" in host.warnings


def test_an_administrators_address_of_host_scope_is_no_guests(host):
    host.addresses.append(dict(family="inet", local=V4, prefixlen=32,
                               scope="host"))
    assert "is an address of this host" in host.refusal(CREATE)
    host.addresses[-1]["metric"] = links.OUR_METRIC
    assert not [line for line in host.plan(CREATE)
                if f"address add {V4}" in line]


def test_a_module_that_is_too_old_is_named(host):
    host.write("sys/module/pvrdma_mdev/version", "0.2.0")
    for command in (CREATE, "network", f"remove {UUID}"):
        assert "version 0.2.0, is too old" in host.refusal(command)
    host.write("sys/module/pvrdma_mdev/version", "0.10.0")
    assert host.plan(CREATE)
