#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""kmemleak finds nothing of the module's, after the programs before this."""

from harness import ktap, memory
from harness.host import need_module


@ktap.case
def nothing_leaked():
    need_module()
    memory.check_no_leaks()


ktap.main()
