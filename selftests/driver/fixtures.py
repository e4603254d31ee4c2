# SPDX-License-Identifier: GPL-2.0
"""Devices for tests, and what every test of a refusal checks."""

import contextlib
import errno
import functools
import mmap
import os
from ipaddress import ip_address

from harness import ktap, strict
from harness.host import address, connect, disconnect, host, need_lab
from harness.ktap import equal, fixture, raises, wait_for
from harness.mdev import Mdev

from .abi import Event, Reg
from .device import Device
from .kvm import need_kvm
from .objects import Link, Pd
from .profiled import skipping
from .vfio import REGS_BAR, Vfio

OURS, THEIRS, SPARE = address(31), address(32), address(33)
# Without a VM, these become trap.
KVM_MODES = ("kvm", "auto")
# What a QP gets when its peer presents a bad key. Soft-RoCE gives the reason
# in Linux 7.3, and not in 6.12.
BAD_KEY_EVENT = (Event.QP_FATAL if os.uname().release.startswith("6.")
                 else Event.QP_ACCESS_ERR)


@fixture
def addresses():
    host()
    held = [ip_address(text) for text in (OURS, THEIRS, SPARE)]
    connect(held)
    for one in held:
        host().await_gid(one)
    yield
    disconnect(held)


@contextlib.contextmanager
def parameters(**values):
    """Gives the module's parameters other values for a while."""
    old = {name: (strict.PARAMETERS / name).read_text() for name in values}
    try:
        for name, value in values.items():
            (strict.PARAMETERS / name).write_text(str(value))
        yield
    finally:
        for name, value in old.items():
            (strict.PARAMETERS / name).write_text(value)


@contextlib.contextmanager
def new_device(own=OURS, megabytes=64, kvm=False, **settings):
    if kvm:
        need_kvm()
    addresses()
    if "max_srq" in settings:
        strict.need(strict.SRQ)
    with Mdev(**{"addresses": own} | settings) as mdev:
        if strict.CHOSEN:
            strict.keep_on_device(mdev)
        with skipping(Device)(mdev, own, megabytes, kvm) as device:
            yield device.start()


@contextlib.contextmanager
def device_on_disk(mdev):
    """One whose set-up has failed, since its RAM is a shared file on ext4."""
    need_lab("mounts a file system")
    disk = host().run("""set -e; modprobe loop; mkdir -p /mnt/disk; cd /dev/shm
        truncate -s 8M disk; mkfs.ext4 -q disk; loop=$(losetup -f --show disk)
        mount $loop /mnt/disk; truncate -s 1M /mnt/disk/ram; echo $loop""")
    try:
        with open("/mnt/disk/ram", "r+b") as file, \
                mmap.mmap(file.fileno(), 0) as ram, Vfio(mdev) as vmm:
            vmm.map(0, ram)
            vmm.write(REGS_BAR, Reg.DSRHIGH, 0)
            equal(vmm.read(REGS_BAR, Reg.ERR), errno.EFAULT)
            yield
    finally:
        host().run(f"umount /mnt/disk; rm /dev/shm/disk; losetup -d {disk}")


@fixture
def bystander():
    """Another guest, whose .link must keep working."""
    addresses()
    with new_device(THEIRS) as device:
        device.link = Link(Pd(device, device.new_context()))
        yield device


def hostile(*modes, **settings):
    """A case that gets a new device. A reset must then undo all it did."""
    def run(function, mode):
        other = bystander()
        with new_device(doorbell=mode, kvm=mode in KVM_MODES,
                        **settings) as device:
            function(device)
            device.reset()
            device.mdev.check_released()
            Link(Pd(device.start())).check()
        other.link.check()

    def register(function):
        for mode in modes or ["trap"]:
            ktap.add_case(function.__name__ + f"_{mode}" * (len(modes) > 1),
                          functools.partial(run, function, mode))
        return function
    return register


@contextlib.contextmanager
def counted(device, counter):
    before = device.mdev.stats()[counter]
    yield
    wait_for(lambda: device.mdev.stats()[counter] > before, counter, 5)


@contextlib.contextmanager
def refused(device, counter, error):
    with counted(device, counter), raises(error):
        yield


def user_pd(device):
    return Pd(device, device.new_context())
