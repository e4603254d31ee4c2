# SPDX-License-Identifier: GPL-2.0
"""The command line. A command's module is imported only when it runs."""

import argparse
import os
import signal
import sys
import time
from typing import NoReturn

from . import ENDING, VERSION, Error, warn
from .base import steps, values

DEVICE_HELP = "a UUID or its start, a granted address, or the VM's name"


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}; try --help\n")

    def flag(self, name: str, text: str) -> None:
        self.add_argument(name, action="store_true", help=text)

    def devices(self) -> None:
        self.add_argument("devices", nargs="*", metavar="DEVICE",
                          help=f"{DEVICE_HELP} (default: all)")


def _describe_settings(parser: Parser) -> None:
    parser.add_argument("--doorbell", choices=values.ROUTES, type=str.lower)
    parser.add_argument("--direct", choices=values.DIRECT_MODES,
                        type=str.lower, help="between which QPs of this host "
                        "data is copied directly (at first: self)")
    parser.add_argument("--workers", type=values.parse_workers, metavar="N",
                        help="threads that serve the device, from 1 to 16")
    parser.add_argument("--traffic-class", type=values.parse_traffic_class,
                        metavar="CLASS", help="of all RoCE packets, from 0 to "
                        "255; or guest, which lets the guest choose")
    parser.add_argument("--service-level", type=values.parse_service_level,
                        metavar="LEVEL", help="likewise, from 0 to 7")
    parser.add_argument("--limit", action="append", default=[],
                        type=values.parse_limit, metavar="NAME=VALUE",
                        help="one of " + ", ".join(values.LIMITS))


def _describe_set(change: Parser) -> None:
    for names, text in ((("-a", "--address"), "replace the addresses"),
                        (("--add-address",), "grant an address"),
                        (("--remove-address",), "take an address back")):
        change.add_argument(*names, action="append", default=[],
                            metavar="ADDRESS", help=f"{text}; may be repeated")
    _describe_settings(change)
    change.add_argument("--mac", type=values.parse_mac,
                        help="that the guest's NIC has; it gives GID 0")
    change.add_argument("--tap", type=values.parse_interface,
                        help="the guest's tap")


def _describe_create(create: Parser) -> None:
    create.add_argument("-a", "--address", action="append", default=[],
                        help="an address of the guest; may be repeated")
    create.add_argument("-p", "--parent", help="the host's RDMA device "
                        "(default: the only one)")
    create.add_argument("-u", "--uuid", type=values.parse_uuid,
                        help="default: derived from the addresses")
    _describe_settings(create)
    create.add_argument("--tap", type=values.parse_interface,
                        help="the guest's existing tap (default: make one)")
    create.add_argument("--mac", type=values.parse_mac,
                        help="of the guest's NIC (default: from the UUID)")
    create.add_argument("--vlan", type=values.parse_vlan, metavar="ID",
                        help="of the guest's addresses; a bridged guest tags "
                        "its frames, and a routed one does not (default: "
                        "that of the host's interface in the same subnet)")
    create.add_argument("--slot", type=values.parse_slot, metavar="HEX",
                        help="the guest's PCI slot (default: from 10 on, one "
                        "that no other device has)")
    create.flag("--libvirt", "print libvirt XML; libvirt makes the tap")
    create.flag("--migratable", "let the guest be migrated and saved; a pause "
                "then ends its connections")
    create.flag("--no-network", "leave addresses, routes and tc alone")
    create.flag("--transient", "do not define the device in mdevctl")


def _parser() -> Parser:
    parser = Parser(prog="pvrdmactl",
                    description="Set up and watch PVRDMA mdevs.")
    parser.add_argument("--version", action="version",
                        version=f"pvrdmactl {VERSION}")
    commands = parser.add_subparsers(dest="command", required=True,
                                     metavar="COMMAND")

    def command(name: str, text: str) -> Parser:
        return commands.add_parser(name, help=text, description=text)

    create = command("create", "make a device and its network rules")
    _describe_create(create)
    change = command("set", "change a device, even while its guest runs")
    _describe_set(change)
    remove = command("remove", "undo create")
    network = command("network", "restore the network rules")
    network.add_argument("--tap", type=values.parse_interface,
                         help="the guest's tap")
    network.flag("--announce", "tell the link again where routed guests are")
    listing = command("list", "list the devices")
    show = command("show", "show a device's settings and objects")
    doctor = command("doctor", "find what keeps RDMA from working")
    doctor.add_argument("--user", help="who runs QEMU (default: you)")
    doctor.flag("--reset-counters", "forget the packet loss seen so far")

    selftest = command("selftest", "test an RDMA device, without a VM")
    selftest.add_argument("parent", nargs="?", metavar="DEVICE", help="the "
                          "host's RDMA device (default: the only one)")
    selftest.add_argument("-a", "--address", type=values.parse_address,
                          help="the host's address to use (default: a "
                          "link-local one, if there is any)")
    _describe_settings(selftest)

    stat = command("stat", "print counters")
    stat.add_argument("-i", "--interval", type=values.parse_seconds,
                      metavar="SECONDS", help="print rates at this interval")
    stat.add_argument("-c", "--count", type=values.parse_count,
                      help="stop after this many intervals")
    styles = stat.add_mutually_exclusive_group()
    for style in ("json", "prometheus"):
        styles.add_argument(f"--{style}", dest="style", action="store_const",
                            const=style, help="instead of a table")
    latency = command("latency", "show where the time of requests goes")
    latency.add_argument("--buffer-kb", type=values.parse_count, default=16384,
                         help="the trace buffer of each CPU (default: 16384)")
    errors = command("errors", "explain failures as they happen")
    hook = command("libvirt-hook", "what libvirt's qemu hook runs")
    hook.add_argument("words", nargs=argparse.REMAINDER)

    for one, default in ((latency, "5"), (errors, None)):
        one.add_argument("-d", "--duration", type=values.parse_seconds,
                         default=default, metavar="SECONDS",
                         help=f"default: {default or 'until Ctrl-C'}")
    for one in (create, change, remove, network):
        one.flag("--dry-run", "print the commands, and change nothing")
    for one in (listing, show, latency, selftest):
        one.flag("--json", "print JSON")
    for one in (change, remove, show):
        one.add_argument("device", metavar="DEVICE", help=DEVICE_HELP)
    for one in (network, doctor, stat, latency, errors):
        one.devices()
    return parser


def _settings(args: argparse.Namespace) -> dict[str, str]:
    settings = {name: str(value) for name, value in args.limit}
    return settings | {name: value for name in values.SETTINGS
                       if (value := getattr(args, name))}


def _change(args: argparse.Namespace) -> None:
    if args.command == "create":
        from .commands.create import Wish, create
        create(Wish(args.uuid, args.parent,
                    values.parse_addresses(args.address), _settings(args),
                    args.tap, args.mac, args.vlan, args.slot, args.libvirt,
                    not args.no_network, args.transient, args.migratable),
               args.dry_run)
    elif args.command == "set":
        from .commands.set import Change, set_device
        set_device(args.device, Change(
            values.parse_addresses(args.address),
            values.parse_addresses(args.add_address),
            values.parse_addresses(args.remove_address), _settings(args),
            args.mac, args.tap), args.dry_run)
    elif args.command == "remove":
        from .commands.create import remove
        remove(args.device, args.dry_run)
    elif args.command == "network":
        from .net.wiring import restore_network
        restore_network(args.devices, args.tap, args.dry_run, args.announce)
    else:
        from .commands.libvirt_hook import libvirt_hook
        libvirt_hook("".join(args.words[1:2]))


def _run(args: argparse.Namespace) -> int:
    if args.command == "stat":
        from .commands.stat import stat
        stat(args.devices, args.style, args.interval, args.count)
    elif args.command == "latency":
        from .commands.latency import latency
        latency(args.devices, args.duration, args.buffer_kb, args.json)
    elif args.command == "errors":
        from .commands.errors import errors
        errors(args.devices, args.duration)
    elif args.command == "list":
        from .commands.list import list_devices
        list_devices(args.json)
    elif args.command == "show":
        from .commands.list import show
        show(args.device, args.json)
    elif args.command == "doctor":
        from .doctor.host import doctor
        return doctor(args.devices, args.user, args.reset_counters)
    elif args.command == "selftest":
        from .selftest.runner import selftest
        return selftest(args.parent, args.address, _settings(args), args.json)
    else:
        _change(args)
    return 0


def _catch_signals() -> None:
    """timeout(1) sends its signal twice, and that must count as once."""
    last = -1.0

    def interrupt(number: int, frame: object) -> None:
        nonlocal last
        if time.monotonic() > last + 0.5:
            last = time.monotonic()
            raise KeyboardInterrupt

    for number in ENDING:
        signal.signal(number, interrupt)


def main() -> int:
    _catch_signals()
    try:
        with steps.reused_answers():
            status = _run(_parser().parse_args())
        sys.stdout.flush()
        return status
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except (Error, OSError) as error:
        warn(str(error))
        return 1
    finally:
        signal.pthread_sigmask(signal.SIG_BLOCK, ENDING)
