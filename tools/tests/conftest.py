# SPDX-License-Identifier: GPL-2.0
"""A fake host: a folder that stands for /, and canned answers from ip."""

import json
import sys
from pathlib import Path

import pytest

from pvrdma_mdev import cli
from pvrdma_mdev.base.errors import Error
from pvrdma_mdev.base.steps import Run
from pvrdma_mdev.base.values import LIMITS
from pvrdma_mdev.host.mdev import MIGRATABLE_TYPE, TYPE

PARENT, NETDEV = "rxe0", "br0"


class Host:
    """It has Soft-RoCE on NETDEV, in 192.168.77.0/24 and fd77::/64."""

    def __init__(self, root, capsys):
        self.root, self.capsys = root, capsys
        self.qemu = 'QEMU emulator version 10.0.2\nname "vmxnet3", bus PCI'
        self.firewall = []
        self.addresses = [
            dict(family="inet", local="192.168.77.1", prefixlen=24),
            dict(family="inet6", local="fd77::1", prefixlen=64)]
        self.write("sys/module/pvrdma_mdev/version", "0.4.0")
        for kind in (TYPE, MIGRATABLE_TYPE):
            self.write(f"sys/class/pvrdma_mdev/{PARENT}/mdev_supported_types/"
                       f"{kind}/create")
        for limit in LIMITS:
            self.write(f"sys/class/pvrdma_mdev/{PARENT}/ranges/{limit}",
                       "1 1 32768" if limit == "max_qp" else f"1 1 {2**62}")
        self.write(f"sys/class/infiniband/{PARENT}/parent", NETDEV)
        self.write(f"sys/class/net/{NETDEV}/mtu", "1500")
        (root / f"sys/class/net/{NETDEV}/bridge").mkdir()
        for name in ("all", "default", NETDEV):
            for sysctl in ("ipv4/conf/{}/accept_local",
                           "ipv4/conf/{}/forwarding",
                           "ipv6/conf/{}/forwarding",
                           "ipv6/conf/{}/disable_ipv6"):
                self.write("proc/sys/net/" + sysctl.format(name), "0")

    def write(self, name, text=""):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text + "\n")
        return path

    def unbridge(self):
        (self.root / f"sys/class/net/{NETDEV}/bridge").rmdir()

    def answer(self, argv):
        if argv[0].startswith("qemu-system-"):
            return self.qemu
        if argv[0] == "nft":
            return json.dumps({"nftables": self.firewall})
        assert {"show", "list"} & set(argv), f"{argv} would change the host"
        if not {"link", "address"} & set(argv):
            return "[]"
        return json.dumps([dict(
            ifname=NETDEV, mtu=1500, address="52:54:00:77:00:01", flags=["UP"],
            addr_info=[dict(scope="global") | one for one in self.addresses])])

    def plan(self, command):
        """The lines that a command would run."""
        assert cli.run([*command.split(), "--dry-run"]) == 0
        output, self.warnings = self.capsys.readouterr()
        return output.replace(str(self.root), "").splitlines()

    def refusal(self, command):
        with pytest.raises((Error, SystemExit)) as caught:
            self.plan(command)
        return str(caught.value) + self.capsys.readouterr().err


@pytest.fixture
def host(tmp_path, monkeypatch, capsys):
    """The package names each path of the host in a constant of a module."""
    cli.make_parsers(cli.COMMANDS)
    for name, module in list(sys.modules.items()):
        for key, value in list(vars(module).items()) if name.startswith(
                "pvrdma_mdev") else ():
            if isinstance(value, Path):
                monkeypatch.setattr(module, key,
                                    tmp_path / value.relative_to("/"))
            elif key == "find_program":
                monkeypatch.setattr(module, key, lambda program: program)
    fake = Host(tmp_path, capsys)
    monkeypatch.setattr(Run, "__call__", lambda run: fake.answer(run.argv))
    return fake
