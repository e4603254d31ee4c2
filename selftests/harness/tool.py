# SPDX-License-Identifier: GPL-2.0
"""Runs pvrdmactl."""

from .host import host


def ctl(arguments):
    return host().run(f"pvrdmactl {arguments}")


def one_line(command, words):
    """A command fails, with one line of output that has these words."""
    job = host().start(command)
    output = job.wait(check=False)
    assert job.status in (1, 2) and output.count("\n") == 1, output
    assert output.startswith("pvrdmactl") and words in output, output
