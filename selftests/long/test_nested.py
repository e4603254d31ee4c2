#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""The module in a guest, on vmw_pvrdma: a second driver, which maps DMA.

    nested.py -- VFIO -- pvrdma_mdev -- vmw_pvrdma    in the guest
                         pvrdma_mdev -- Soft-RoCE     on the host
"""

from ipaddress import ip_address

from harness import SELFTESTS, TOP, ktap, strict
from harness.guest import Guest
from harness.host import address, connect, disconnect, need_lab
from harness.ktap import Skip, case, fixture, wait_for

INNER = address(34)
MODULE = TOP / "guest/pvrdma_mdev.ko"


class Nest(Guest):
    def __init__(self, arguments):
        super().__init__()
        self.arguments = arguments

    def kernel_arguments(self):
        return f"{super().kernel_arguments()} {self.arguments}"

    def attach(self, stack):
        super().attach(stack)
        connect([ip_address(INNER)], self.tap)
        stack.callback(disconnect, [ip_address(INNER)])
        self.mdev.set("addresses", f"{self.mdev.get('addresses')} {INNER}")
        strict.keep_on_device(self.mdev)

    def passes(self, name):
        output = self.run(
            f"NESTED_PARENT={self.device} NESTED_ADDRESS={INNER} "
            f"{SELFTESTS}/nested.py {name}", 280)
        assert f"\nok 1 {name}" in output and "SKIP" not in output, output


@fixture
def nest(arguments=""):
    need_lab("loads the module in a guest")
    if not MODULE.exists():
        raise Skip("the module was not built for the guest's kernel")
    with Nest(arguments) as machine:
        machine.run(f"""set -e; ip address add {INNER}/24 dev eth0
            cp {MODULE} /lib/modules/$(uname -r)/extra; modprobe pvrdma_mdev
            test -e /sys/class/mdev_bus/{machine.device}""")
        wait_for(lambda: INNER in str(machine.mdev.listing("gids")), "the GID")
        yield machine


def through_the_host(name):
    machine = nest()
    before = machine.mdev.stats()
    machine.passes(f"mapped_{name}")
    assert machine.mdev.since(before)["tx"], "nothing reached the outer mdev"


for title in ("every_verb", "every_stop", "the_longest_mr"):
    ktap.add_case(title, through_the_host, title, seconds=500)


@case
def unbinding_does_not_wait_for_the_vmm():
    try:
        nest().passes("unbinding_does_not_wait_for_the_vmm")
    finally:
        ktap.release()


@case
def bounce_buffers_are_refused():
    nest("swiotlb=force").passes("bounce_buffers_are_refused")


ktap.main()
