#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""pvrdmactl doctor: each fault is named, and its fix cures it."""

import contextlib
import re
import time
from errno import EACCES, EPROTONOSUPPORT
from ipaddress import ip_address
from pathlib import Path

from driver import abi
from driver.device import Device, gid
from driver.fixtures import device_on_disk, user_pd
from driver.objects import Gsi, Link, Mr, Pd, Qp
from driver.wire import undone
from harness import ktap
from harness.host import BRIDGE, DEVICE, address, disconnect, host, need_lab
from harness.ktap import Skip, case, equal, raises, wait_for
from harness.tool import (CLEAN, CREATE, PATH, UUID, V4, V6, created, ctl,
                          finds)
from pvrdma_mdev.base import links
from pvrdma_mdev.host.mdev import Mdev, Parent


@case
def doctor_finds_network_faults():
    with created() as output:
        tap = re.search("ifname=([^,]+)", output)[1]
        holder = host().run("ls /sys/class/net | grep pvr6-").strip()
        equal(ctl("doctor"), CLEAN)
        for fault, words in (
                ("ip rule del pref 100", "IPv4 routing rule"),
                (f"ip address del {V4}/32 dev {BRIDGE}", f"address {V4} on"),
                (f"ip route del throw {V4} table local", f"hides {V4}"),
                ("ip rule del pref 102", "loopback rule 102"),
                ("ip rule del pref 105", "loopback rule 105"),
                ("ip route flush table 4792", f"loopback route for {V4}"),
                ("ip -6 route flush table 4791", f"RoCE route for {V6}"),
                (f"sysctl -w net.ipv4.conf.{BRIDGE}.accept_local=0",
                 "accept_local"),
                (f"tc qdisc del dev {tap} clsact", f"filter for {V4} on"),
                (f"ip link set {tap} nomaster", f"port of {BRIDGE}"),
                (f"ip link del {holder}", "holds IPv6 addresses"),
                (f"echo trap >{PATH}/doorbell", "every doorbell traps"),
                (f"echo {V4} {V6} {host().address} >{PATH}/addresses",
                 "is an address of this host")):
            host().run(fault)
            finds(words)
        host().run(f"echo >{PATH}/addresses")
        finds("no address is granted", fix=False)
        host().run(f"echo {V4} {V6} >{PATH}/addresses; ip rule del pref 100")
        ctl("network")
        equal(ctl(f"doctor {UUID}"), CLEAN)


@case
def doctor_finds_an_address_with_no_route():
    with created("-a fd99::5 --doorbell poll"):
        finds("no route to the subnet of fd99::5", fix=False)
        with undone(f"ip route add fd99::/64 dev {BRIDGE}",
                    "ip route del fd99::/64"), \
                Device(Mdev(UUID), "fd99::5") as device:
            equal(ctl("doctor"), CLEAN)
            host().await_gid("fd99::5")
            Gsi(device.start()).check()


@case
def doctor_finds_faults_of_the_vmm():
    need_lab("changes the permissions of /dev/vfio")
    with created():
        host().run("chmod 600 /dev/vfio/vfio")
        finds("nobody cannot open /dev/vfio/vfio", "--user nobody", fix=False)
        finds(f"nobody cannot open /dev/vfio/"
              f"{(PATH / 'iommu_group').resolve().name}", "--user nobody")
        with host().start("prlimit --memlock=65536:unlimited setpriv --reuid "
                          "65534 qemu-system-x86_64 -nodefaults -display none "
                          f"-S -device vfio-pci,sysfsdev={PATH}"):
            host().until(f"grep -q trap {PATH}/doorbell_active")
            finds("without KVM write tracking", fix=False)
            report = host().run("pvrdmactl doctor", check=False)
            assert "is only 64 KiB" in report, report
            host().run(re.search("fix: (prlimit.*)", report)[1])
            assert "memlock" not in host().run("pvrdmactl doctor", check=False)


@case
def a_guest_that_has_not_started_lacks_nothing():
    """After a boot the mdev is back, and its rules wait for the guest."""
    with created("--libvirt"):
        disconnect([ip_address(V4), ip_address(V6),
                    links.link_local(Mdev(UUID).get("mac"))])
        equal(ctl("doctor"), CLEAN)


@case
def addresses_in_the_wrong_place():
    vlan = f"{BRIDGE}.100"
    with created():
        host().run(f"ip address del {V4}/32 dev {BRIDGE}; "
                   f"ip address add {V4}/32 dev {BRIDGE} scope host "
                   "metric 4791")
        finds("comes before the host's own address")
    host().run(f"ip link add link {BRIDGE} name {vlan} up type vlan id 100")
    try:
        ctl(f"{CREATE} -a 10.100.0.5")
        host().run(f"ip address add 10.100.0.1/24 dev {vlan}")
        finds(f"10.100.0.5 is on {BRIDGE}, but belongs on {vlan}")
        ctl(f"remove {UUID}")
        equal(host().run("ip rule; ip -o address").count(vlan), 3)
    finally:
        host().run(f"ip link del {vlan}")


@contextlib.contextmanager
def opened(options=""):
    """In the one mode that needs no KVM and that doctor likes."""
    with created(f"--doorbell poll {options}"), \
            Device(Mdev(UUID), V4) as device:
        yield device.start()


@case
def refused_addresses():
    extra, mac = address(53), "52:54:00:00:00:0b"
    with opened() as device:
        device.bind(2, gid(str(links.link_local(mac))))
        equal(ctl("doctor"), CLEAN)
        with raises(EACCES):
            device.bind(1, gid(extra))
        report = finds(f"{extra} was refused, since it is not granted",
                       fix=False)
        assert "add it again" in host().run(re.search("fix: (.*)", report)[1])
        finds(f"in the guest: ip address del {extra}", fix=False)
        device.bind(1, gid(extra))

        qp = Qp(user_pd(device)).init()
        path = dict(sgid_index=2, dgid=gid(str(links.link_local(mac))))
        with raises(EACCES):
            qp.ready_to_receive(qp, **path)
        finds("cannot use GID 0")
        qp.ready_to_receive(qp, **path)


@case
def failed_setups():
    with opened() as device:
        with raises(EPROTONOSUPPORT):
            device.share(version=17)
        finds("set-up failed: the guest's driver is too old", fix=False)
        device.start()
        equal(ctl("doctor"), CLEAN)
    with created("--doorbell poll"), device_on_disk(Mdev(UUID)):
        finds("memory-backend-memfd", fix=False)


@case
def limits_that_leave_nothing():
    with created("--no-network --limit qp=1 --limit cq=1"):
        assert "max_cq is 1" in finds("max_qp is 1, which leaves nothing")
    with opened("--limit pd=2") as device:
        link = Link(user_pd(device))
        Pd(device)
        with contextlib.suppress(OSError):
            Pd(device)
        finds("has reached max_pd", fix=False)
        link.write(flags=abi.Flag.SIGNALED | abi.Flag.INLINE)
        link.a.cq.take(abi.Status.LOC_LEN_ERR)
        finds("--doorbell kvm", fix=False)


@case
def packet_loss():
    """No guest answers for V6, so each acknowledgement to it is lost."""
    need_lab("drops packets")
    own = host().address6
    with opened() as device:
        ctl("doctor --reset-counters")
        (PATH / "addresses").write_text(f"{V4} {V6} {own}")
        pd = user_pd(device)
        a, b, mr = Qp(pd).init(), Qp(pd).init(), Mr(pd)
        device.bind(1, gid(V6))
        device.bind(2, gid(own))
        a.ready_to_receive(b, sgid_index=1, dgid=gid(own))
        b.ready_to_receive(a, sgid_index=2, dgid=gid(V6))
        a.ready_to_send(timeout=12)
        a.post(abi.Op.WRITE, mr.sge(), **mr.target())
        time.sleep(1)
        a.destroy()
        (PATH / "addresses").write_text(f"{V4} {V6}")
        finds(f"{DEVICE} has packet loss")


@case
def memlock_is_checked_with_iommufd():
    with created("--doorbell poll --no-network"):
        nodes = list(Path("/dev/vfio/devices").glob("vfio*"))
        if not nodes:
            raise Skip("this kernel has no iommufd")
        # It binds the device to an iommufd, and then drops its privileges.
        with host().start(f"""exec prlimit --memlock=65536 python3 -uc '
import fcntl, os, struct, time
fcntl.ioctl(os.open("{nodes[0]}", os.O_RDWR), 0x3b76,
            bytearray(struct.pack("4I", 16, 0, os.open("/dev/iommu", 2), 0)))
os.setuid(65534)
print("bound")
time.sleep(100)'""") as vmm:
            vmm.expect("bound")
            finds("is only 64 KiB", fix=False)


@case
def doctor_finds_faults_of_the_host():
    need_lab("unloads the module")
    host().run(f"ip link set {BRIDGE} down")
    host().run(finds(f"{DEVICE} is down", fix=False).partition("fix: ")[2])
    wait_for(Parent(DEVICE).is_active, "the port")
    # Some kernels' Soft-RoCE has failed every QP by now.
    if "state ERR" in host().run("rdma resource show qp type GSI"):
        fix = finds("QP1 has failed", fix=False).partition("; then ")[2]
        host().run(f"set -e; {fix}")
        wait_for(Parent(DEVICE).exists, "the new parent")
    equal(ctl("doctor"), CLEAN)
    host().run("rmmod pvrdma_mdev")
    finds("the module is not loaded")
    host().run(f"rdma link del {DEVICE}")
    finds("no RoCE v2 device")
    host().run("rdma link del rxe0")
    host().add_device()


ktap.main()
