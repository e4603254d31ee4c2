#!/usr/bin/python3 -B
# SPDX-License-Identifier: GPL-2.0
"""Prints a file that follows from pvrdmactl's own code.

make install-tool generates the completion and the man page. The two pages of
the manual are checked in; make generate rewrites them, and a test fails if
they are out of date.
"""

import argparse
import textwrap
from pathlib import Path
from typing import Iterator

from pvrdma_mdev import cli
from pvrdma_mdev.commands.common import Parser
from pvrdma_mdev.host.counters import GAUGES, IN_BYTES, MEANINGS
from pvrdma_mdev.host.mdev import DRIVER, PARENTS

# Shell words that list the host's candidates, by an argument's destination.
CANDIDATES = {
    "parent": f"$(ls {PARENTS} 2>/dev/null)",
    "tap": "$(ls /sys/class/net)", "user": "$(compgen -u)",
    **dict.fromkeys(("device", "devices"),
                    f"$(ls {DRIVER} 2>/dev/null | grep -e -.*-)")}
COMPLETION = """\
# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# Completion for pvrdmactl, generated from its parser.

_pvrdmactl()
{{
\tlocal word=${{COMP_WORDS[COMP_CWORD]}} choices=

\tcase $COMP_CWORD,${{COMP_WORDS[1]}},${{COMP_WORDS[COMP_CWORD - 1]}},$word in
{cases}
\tesac
\tmapfile -t COMPREPLY < <(compgen -W "$choices" -- "$word")
}}

complete -F _pvrdmactl pvrdmactl"""


def commands() -> dict[str, Parser]:
    return cli.make_parsers(cli.COMMANDS)[1]


def arguments(parser: Parser) -> Iterator[tuple[str, str]]:
    """Each argument but --help, as it is written and with its meaning."""
    for action in parser._actions:
        value = action.metavar or action.dest.upper()
        if action.choices:
            value = "|".join(action.choices)
        if action.dest != "help":
            yield (f"{', '.join(action.option_strings)} "
                   f"{value if action.nargs != 0 else ''}".strip(),
                   sentence(action.help or ""))


def sentence(text: str) -> str:
    return f"{text[0].upper()}{text[1:]}."


def completion() -> str:
    cases = {"1,*": " ".join(cli.COMMANDS)}
    for name, parser in commands().items():
        rest = ""
        for action in parser._actions:
            words = " ".join(action.choices or [CANDIDATES.get(action.dest,
                                                               "")])
            if not action.option_strings:
                rest = words
            elif action.nargs != 0:
                cases |= {f"*,{name},{option},*": words
                          for option in action.option_strings}
        cases[f"*,{name},*,-*"] = " ".join(
            option for action in parser._actions
            for option in action.option_strings if option.startswith("--"))
        cases[f"*,{name},*"] = rest
    return COMPLETION.format(cases="\n".join(
        f'\t{pattern}) choices="{words}" ;;'
        for pattern, words in cases.items()))


def man() -> str:
    lines = []
    for name, parser in commands().items():
        lines += [f".SS {name}",
                  (parser.description or "").strip().replace("\n\n",
                                                             "\n.PP\n")]
        for written, meaning in arguments(parser):
            lines += [".TP", f".B {written}".replace("-", r"\-"), meaning]
    template = Path(__file__).with_name("pvrdmactl.8.in").read_text()
    return template.rstrip().replace("@COMMANDS@", "\n".join(lines))


def page(title: str, source: str, parts: list[str]) -> str:
    rule = "=" * len(title)
    return "\n\n".join([
        ".. SPDX-License-Identifier: GPL-2.0",
        f".. Edit tools/pvrdma_mdev/{source}, and run make generate.",
        f"{rule}\n{title}\n{rule}", *parts])


def entry(term: str, meaning: str) -> str:
    return f"{term}\n" + textwrap.fill(meaning, 88, initial_indent="  ",
                                       subsequent_indent="  ",
                                       break_on_hyphens=False)


def reference() -> str:
    parts = ["This page lists every command and option. :doc:`usage` shows "
             "how to use them.\nThe exit status is 0 for success, 1 for a "
             "failure, and 2 for a wrong command line."]
    for name, parser in commands().items():
        parts += [f"{name}\n{'=' * len(name)}",
                  (parser.description or "").strip()]
        parts += [entry(f"``{written}``", meaning)
                  for written, meaning in arguments(parser)]
    return page("pvrdmactl", "commands/", parts)


def counters() -> str:
    parts = ["These are the lines of each mdev's ``stats`` file, which "
             ":doc:`observability` describes.\nA gauge goes up and down, and "
             "every other counter only grows.",
             "``pvrdmactl stat --prometheus`` exports each as "
             "``pvrdma_mdev_NAME``, and adds ``_total``\nunless it is a "
             "gauge. Prometheus expects sizes in bytes, so a size whose name "
             "does not\nsay bytes is exported under a second name too."]
    for name, meaning in MEANINGS.items():
        second = (f" In Prometheus it is also ``{IN_BYTES[name][0]}``."
                  if name in IN_BYTES else "")
        parts.append(entry(f"``{name}``" + " (gauge)" * (name in GAUGES),
                           sentence(meaning) + second))
    return page("Counters", "host/counters.py", parts)


FILES = {function.__name__: function
         for function in (completion, man, reference, counters)}

if __name__ == "__main__":
    command_line = argparse.ArgumentParser(description=__doc__)
    command_line.add_argument("file", choices=FILES)
    print(FILES[command_line.parse_args().file]())
