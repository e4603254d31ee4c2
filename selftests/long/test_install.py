#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""An administrator's first two boots, on an ordinary Debian system.

The cases of each boot build on those before them; make test-install runs both.
"""

import os
import re
import shlex
from pathlib import Path

from harness import TOP, ktap, system, traffic
from harness.guest import Guest
from harness.ktap import equal, wait_for
from harness.system import (CLONE, INTERFACES, QEMU_OPTIONS, await_guest, bash,
                            host, plain_qemu)

GUEST_PACKAGE = "/root/guest.deb"
OUTBOUND = '<bandwidth><outbound average="12500"/></bandwidth>'
OWN_TAP = "192.168.77.13"
BRIDGE = """
auto br0
iface br0 inet static
    address 192.168.77.1/24
    pre-up ip link add uplink type dummy
    bridge_ports uplink
    bridge_hw 52:54:00:77:00:01
    up ip address add fd77::1/64 dev br0 nodad
"""

plain, managed = Guest(11), Guest(12)
system.log_to_libvirt(managed)


def check_rdma(guest):
    await_guest(guest)
    traffic.rping(guest, host)
    traffic.rping(host, guest)
    system.check_console(guest)


def built_kernels(machine=host, package="pvrdma-mdev"):
    return re.findall(rf"^{package}/.*, (\d+\.\d+)\..*: installed",
                      machine.run("dkms status"), re.M)


def first_quick_start():
    on_host, in_guest = re.findall(
        r"```sh\n(.*?)```",
        (TOP / "README.md").read_text().partition("## Quick start")[2],
        re.S)[:2]
    INTERFACES.write_text(BRIDGE)
    host.run(f"ifup br0 && {system.CLONE_COMMAND}")
    with plain_qemu(plain) as options, host.start(bash(
            f"cd {CLONE}\n{options}{on_host}"
            f'echo "$device" >{QEMU_OPTIONS}'), 1500) as job:
        wait_for(lambda: "LISTEN" in host.run("rdma resource show cm_id") or
                 not Path(f"/proc/{job.pid}").exists() and job.wait(),
                 "the quick start", 1500)
        await_guest(plain)
        equal(plain.run(in_guest).count("ping data: rdma-ping"), 3, "pings")
        job.wait()
        host.run(f"cp {CLONE}/dist/guest/*.deb {GUEST_PACKAGE}; rm -r {CLONE}")
        # The lab's guest has an IPv6 address too, which the README's lacks.
        finding, fix = host.run("pvrdmactl doctor", check=False).splitlines()
        assert f"{plain.address6} was refused" in finding, finding
        host.run(fix.removeprefix("  fix: "))
        plain.run(f"ip address del {plain.address6}/64 dev eth0; "
                  f"ip address add {plain.address6}/64 dev eth0 nodad")
        host.until("pvrdmactl doctor", 60)
        equal(host.run("pvrdmactl doctor"), "no problems found\n")
    equal(built_kernels(), ["6.1"])


def first_guest_package():
    """The guest is the same Debian system, before anything was installed."""
    release, dpkg = os.uname().release, "DEBIAN_KERNEL_USE_CCACHE=1 dpkg -i"
    # Later options replace these of the lab's usual guest.
    options = shlex.join([
        "-m", "1500M", "-kernel", f"/boot/vmlinuz-{release}",
        "-initrd", f"/boot/initrd.img-{release}", "-append",
        f"{plain.kernel_arguments()} root=/dev/vdd rw init=/bin/sh -- -c "
        '"mount -m /lab; exec /lab/selftests/lab/vm-init"', "-drive",
        f"file={os.environ['PVRDMA_SYSTEM_DISK']},format=raw,if=virtio,"
        "snapshot=on", "-drive",
        f"file={GUEST_PACKAGE},format=raw,if=virtio,readonly=on"])
    with plain_qemu(plain) as usual:
        host.run(bash(f"{usual}qemu-system-x86_64 -accel kvm -daemonize "
                      f'"${{guest[@]}}" {options} {QEMU_OPTIONS.read_text()}'))
        wait_for(plain.answers, "the guest to boot", 400)
        assert not plain.succeeds("modprobe vmw_pvrdma")
        size = os.path.getsize(GUEST_PACKAGE)
        assert "apt-get install linux-source-6.1\n" in plain.run(
            f"head -c {size} /dev/vde >/tmp/guest.deb && {dpkg} "
            "/root/source/linux-source-6.12_* /tmp/guest.deb", 900)
        plain.run(f"{dpkg} /root/source/linux-source-6.1_*", 900)
        plain.run("modprobe vmw_pvrdma")
        check_rdma(plain)
        plain.run(f"{dpkg} /root/upgrade/*.deb", 1500)
        equal(built_kernels(plain, "vmw-pvrdma"), ["6.1", "6.12"])


def first_tap_of_its_own():
    host.run("ip tuntap add tap7 mode tap && ip link set tap7 master br0 && "
             f"pvrdmactl create -a {OWN_TAP} --tap tap7")


def second_tap_gets_its_rules_back():
    host.run("ip tuntap add tap7 mode tap && ip link set tap7 master br0")
    equal(host.run(f"pvrdmactl doctor {OWN_TAP}"), "no problems found\n")
    device = host.run(f"pvrdmactl show {OWN_TAP}").split()[1]
    with host.start("qemu-system-x86_64 -nodefaults -display none -S -device "
                    f"vfio-pci,sysfsdev=/sys/bus/mdev/devices/{device}"):
        host.until(f"tc filter show dev tap7 egress | grep {OWN_TAP}", 100)


def first_libvirt():
    system.start_domain(managed, host.run(
        f"pvrdmactl create --libvirt -a {managed.address} "
        f"-a {managed.address6} --limit qp=77").replace(
            "<mac ", f"{OUTBOUND}<mac "))
    use_libvirt_guest()


def outlives_a_failing_hook():
    pid = host.run(f"cat /run/libvirt/qemu/{managed.name}.pid")
    host.run("mount --bind /bin/false /usr/sbin/tc")
    try:
        host.run("systemctl restart libvirtd", 200)
        host.until("journalctl -b -t pvrdma-mdev | grep reconnect", 200)
        equal(host.run(f"virsh domstate {managed.name}").strip(), "running")
    finally:
        host.run("umount /usr/sbin/tc")
    assert Path(f"/proc/{int(pid)}").exists()


def use_libvirt_guest():
    with system.running_domain(managed):
        check_rdma(managed)
        equal(host.run("ps -o user:20= -p $(cat /run/libvirt/qemu/"
                       f"{managed.name}.pid)"), "libvirt-qemu\n")
        assert re.search(r"max_qp:\s+77\n", managed.run("ibv_devinfo -v"))
        equal(host.run(f"pvrdmactl doctor --reset-counters {managed.name}"),
              "no problems found\n")
        assert "rate 100Mbit" in host.run("tc filter show dev vnet0 ingress")
        outlives_a_failing_hook()


def first_kernel_upgrade():
    line = re.search(r"^ +post-up .*\n", (
        TOP / "Documentation/quickstart.rst").read_text(), re.M)[0]
    INTERFACES.write_text(BRIDGE + line)
    host.run("dpkg -i /root/upgrade/*.deb", 1500)
    equal(built_kernels(), ["6.1", "6.12"])


def second_libvirt_guest_is_back():
    assert os.uname().release.startswith("6.12.")
    use_libvirt_guest()


def second_plain_guest_starts_as_before():
    with system.started_plain(plain):
        check_rdma(plain)


def second_purge():
    host.run(f"set -e; virsh undefine {managed.name}\n"
             f"pvrdmactl remove {plain.address}\n"
             f"pvrdmactl remove {managed.address}\n"
             f"pvrdmactl remove {OWN_TAP}\n"
             "apt-get purge -y pvrdma-mdev-dkms pvrdmactl", 900)
    equal(host.run("mdevctl list --defined; dkms status; "
                   "ip rule | grep -E '479[12]|oif'; ip link | grep pvr; "
                   "find / -xdev -iname '*pvrdma*mdev*' -o -name '*pvrdmactl*'"
                   "; grep -l pvrdma_mdev /lib/modules/*/modules.dep",
                   300, check=False).strip(), "", "what is left")
    host.run("rmmod pvrdma_mdev")


system.add_steps(first_quick_start, first_libvirt, first_tap_of_its_own,
                 first_guest_package, first_kernel_upgrade,
                 second_libvirt_guest_is_back,
                 second_plain_guest_starts_as_before,
                 second_tap_gets_its_rules_back, second_purge)
ktap.main()
