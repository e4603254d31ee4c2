# SPDX-License-Identifier: GPL-2.0
"""The manual's recipes, so that tests run them as they are written."""

import re
import textwrap

from . import TOP
from .ktap import Skip


def block(page, label):
    """The code block that follows a label."""
    path = TOP / f"Documentation/{page}.rst"
    if not path.exists():
        raise Skip("needs the source tree's Documentation")
    return textwrap.dedent(re.search(
        rf"^\.\. _{label}:\n.*?::\n\n((?:(?: +[^\n]*)?\n)+)",
        path.read_text(), re.S | re.M)[1])
