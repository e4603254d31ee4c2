# SPDX-License-Identifier: GPL-2.0
"""The tests' driver, which plays the VMM and the guest for selftest.

It is in selftests/: beside this package once installed, and a level higher in
a checkout. It has no type annotations.
"""

import sys
from importlib import import_module
from pathlib import Path
from typing import Any

from .. import Error


def _folder() -> Path:
    for top in Path(__file__).resolve().parents[2:4]:
        if (top / "selftests/driver/device.py").exists():
            return top / "selftests"
    raise Error("selftests/driver is missing; install pvrdmactl again")


if not __debug__:
    raise Error("selftest compares with assert; unset PYTHONOPTIMIZE")
sys.path.insert(0, str(_folder()))

abi: Any = import_module("driver.abi")
core: Any = import_module("driver.device")
objects: Any = import_module("driver.objects")
vfio: Any = import_module("driver.vfio")
ktap: Any = import_module("harness.ktap")

PAGE: int = abi.PAGE
Op, Status = abi.Op, abi.Status
Skip, equal = ktap.Skip, ktap.equal
