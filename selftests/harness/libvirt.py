# SPDX-License-Identifier: GPL-2.0
"""A guest under libvirt, on what pvrdmactl create --libvirt printed.

Run on the second host, this keeps libvirt and that guest's mdev there.
"""

import contextlib
import os
from pathlib import Path
from typing import Iterator

from . import TOP, ktap
from .guest import Guest
from .host import DEVICE, host
from .ktap import Skip, wait_for
from .mdev import Mdev
from .migratable import Home
from .peer import keep
from .tool import ctl

DOMAIN = """
<domain type="kvm">
  <name>{guest.name}</name>
  <memory unit="MiB">{megabytes}</memory>
  <cpu mode="host-passthrough"/>
  <os>
    <type machine="q35">hvm</type>
    <kernel>/var/lib/libvirt/boot/vmlinuz</kernel>
    <initrd>/var/lib/libvirt/boot/initrd</initrd>
    <cmdline>{arguments}</cmdline>
  </os>
  <features><acpi/></features>
  <devices>
    {disks}
    <serial type="file">
      <source path="{guest.console}" append="on"/>
    </serial>
    <vsock model="virtio"><cid address="{guest.cid}"/></vsock>
    <rng model="virtio"><backend model="random">/dev/urandom</backend></rng>
    <controller type="usb" model="none"/>
    <memballoon model="none"/>
    {device}
  </devices>
  {override}
</domain>"""
DISK = """<disk type="block"><source dev="{}"/><readonly/>
<target dev="vd{}" bus="virtio"/></disk>"""
# The lab has no systemd, polkit or AppArmor, and no link to the outside.
START = """set -e; mkdir -p /etc/libvirt/hooks/qemu.d /var/lib/libvirt/boot
cp /lab/guest/* /var/lib/libvirt/boot; cd /etc/libvirt
sed s,@BINDIR@,{top}/tools,g {top}/tools/integration/libvirt-hook \\
    >hooks/qemu.d/pvrdma-mdev
chmod +x hooks/qemu.d/pvrdma-mdev
printf '%s\\n' 'user="root"' 'group="root"' 'security_driver="none"' \\
    'stdio_handler="file"' 'namespaces=[]' 'cgroup_controllers=[]' \\
    dynamic_ownership=0 remember_owner=0 >qemu.conf
printf '%s\\n' 'auth_unix_rw="none"' 'auth_unix_ro="none"' \\
    'auth_tcp="none"' listen_tls=0 listen_tcp=1 keepalive_interval=-1 \\
    "host_uuid=\\"$(cat /proc/sys/kernel/random/uuid)\\"" \\
    "log_outputs=\\"3:file:$PVRDMA_RESULTS/libvirtd-$(hostname)\\"" \\
    >libvirtd.conf
libvirtd --daemon --listen --pid-file /run/libvirtd.pid"""


def domain_xml(guest: Guest, printed: str) -> str:
    device, _, override = printed.partition("<!--")
    disks = os.environ["PVRDMA_GUEST_DISKS"].split(":")
    return DOMAIN.format(
        guest=guest, megabytes=guest.memory.removesuffix("M"),
        arguments=guest.kernel_arguments(), device=device,
        override=override.partition("-->")[2],
        disks="".join(map(DISK.format, disks, "abc")))


def virsh(arguments: str) -> str:
    return host().run(f"virsh -k0 {arguments}", 600)


@contextlib.contextmanager
def daemon() -> Iterator[None]:
    if not host().succeeds("command -v libvirtd"):
        raise Skip("needs libvirt: make test-migration")
    host().run(START.format(top=TOP), 300)
    try:
        yield
    finally:
        host().run("cp /var/log/libvirt/qemu/*.log $PVRDMA_RESULTS; "
                   "kill $(cat /run/libvirtd.pid)")
        host().until("! test -e /run/libvirtd.pid")


class Managed(Home):
    """With incoming, there is only libvirt and the mdev."""

    def attach(self, stack: contextlib.ExitStack) -> None:
        stack.enter_context(daemon())
        super().attach(stack)

    def make_device(self) -> None:
        self.xml = domain_xml(self, ctl(
            f"create --transient --migratable --libvirt -p {DEVICE} -u "
            f"{self.uuid} --mac {self.mac} -a {self.address},{self.address6}"))
        self.mdev = Mdev.existing(self.uuid)

    def boot(self) -> None:
        if self.incoming:
            return
        self.console.write_text("")
        self.log = ktap.Log(self.console)
        ktap.logs.append(self.log)
        Path(self.folder, "domain").write_text(self.xml)
        virsh(f"create {self.folder}/domain")
        wait_for(self.answers, f"{self.name} to boot", 240)
        self.await_port()

    def kill(self) -> None:
        if self.name in virsh("list --name").split():
            virsh(f"destroy {self.name}")
        if hasattr(self, "log"):
            ktap.logs.remove(self.log)
            with contextlib.closing(self.log):
                self.log.check()


if __name__ == "__main__":
    keep(Managed(incoming=True))
