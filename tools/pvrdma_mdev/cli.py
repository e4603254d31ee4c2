# SPDX-License-Identifier: GPL-2.0
"""Parses the command line, and runs the command's module.

A module in commands/ has add_arguments(parser) and run(args), which may return
an exit status. Its docstring and its options' help are also the text of the
man page and of the manual's reference; see generate.py beside this package.
"""

import argparse
import os
import signal
import sys
import time
from importlib import import_module
from typing import Iterable

from . import VERSION
from .base import steps
from .base.errors import ENDING, Error, UsageError, warn
from .commands.common import Parser

COMMANDS = ("create", "set", "remove", "group", "network", "list", "show",
            "doctor", "selftest", "stat", "latency", "errors", "libvirt-hook")


def make_parsers(names: Iterable[str]) -> tuple[Parser, dict[str, Parser]]:
    """The program's parser, and that of each named command."""
    parser = Parser(prog="pvrdmactl",
                    description="Set up and watch PVRDMA mdevs.")
    parser.add_argument("--version", action="version",
                        version=f"pvrdmactl {VERSION}")
    commands = parser.add_subparsers(dest="command", required=True,
                                     metavar="COMMAND")
    for name in names:
        module = import_module(f".commands.{name.replace('-', '_')}",
                               __package__)
        text = module.__doc__ or ""
        command = commands.add_parser(
            name, help=text.partition("\n")[0], description=text,
            formatter_class=argparse.RawDescriptionHelpFormatter)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    return parser, commands.choices


def run(words: list[str]) -> int:
    """Imports only the command that runs, since a migration waits for it."""
    parser, _ = make_parsers(set(words[:1]) & set(COMMANDS) or COMMANDS)
    with steps.reused_answers():
        try:
            args = parser.parse_args(words)
        except Error as error:
            raise UsageError(error) from None
        return args.run(args) or 0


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
        status = run(sys.argv[1:])
        sys.stdout.flush()
        return status
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except (Error, OSError) as error:
        warn(str(error))
        return 2 if isinstance(error, UsageError) else 1
    finally:
        signal.pthread_sigmask(signal.SIG_BLOCK, ENDING)
