# SPDX-License-Identifier: GPL-2.0
"""The files that generate.py makes from the tool's own code."""

import contextlib
import re
import subprocess
from pathlib import Path

import pytest

import generate
from pvrdma_mdev import cli
from pvrdma_mdev.commands import create

TOOLS = Path(generate.__file__).parent


@pytest.mark.parametrize("name, page", (("reference", "pvrdmactl"),
                                        ("counters", "counters")))
def test_the_manual_is_up_to_date(name, page):
    assert (TOOLS.parent / f"Documentation/{page}.rst").read_text() == (
        generate.FILES[name]() + "\n"), "run make generate"


def test_each_module_is_a_command():
    assert {path.stem for path in TOOLS.glob("pvrdma_mdev/commands/*.py")} == {
        "__init__", "common",
        *(name.replace("-", "_") for name in cli.COMMANDS)}


@pytest.mark.parametrize("typed, offered", (
    ("s", "set show selftest stat"),
    ("create --doorbell ", "auto trap kvm poll"),
    ("set x --direct s", "self"), ("create --mi", "--migratable"),
    ("stat --mi", ""), ("create --mac ", ""), ("doctor --user roo", "root")))
def test_bash_completes(typed, offered):
    script = generate.completion() + """
        COMP_WORDS=(pvrdmactl "$@") COMP_CWORD=$#
        _pvrdmactl
        echo "${COMPREPLY[@]}"
        """
    assert subprocess.check_output(["bash", "-c", script, "bash",
                                    *typed.split(" ")],
                                   text=True).split() == offered.split()


def test_the_man_page_has_each_option():
    page = generate.man().replace("\\-", "-")
    assert "@" not in page
    for name, parser in generate.commands().items():
        section = page.partition(f".SS {name}\n")[2].partition("\n.S")[0]
        for option in parser._option_string_actions.keys() - {"-h", "--help"}:
            assert option in section


def test_the_tutorial_shows_what_create_prints(host, monkeypatch):
    text = (TOOLS.parent / "Documentation/tutorial.rst").read_text()
    command, output = (
        re.search(rf"_{label}:\n.*?::\n\n +([^\n]*)", text, re.S)[1]
        for label in ("tutorial-create", "tutorial-create-output"))
    monkeypatch.setattr(create, "applied", lambda *_: contextlib.nullcontext())
    for name in ("begin", "finish"):
        monkeypatch.setattr(create.wiring, name, lambda *_: None)
    assert cli.run(command.split()[1:]) == 0
    assert host.capsys.readouterr().out.replace(str(host.root), "") == (
        output + "\n")
