# SPDX-License-Identifier: GPL-2.0
"""What the tests share: KTAP, machines, the network, mdevs and guests."""

import os
from pathlib import Path

SELFTESTS = Path(__file__).resolve().parent.parent
TOP = SELFTESTS.parent
RESULTS = Path(os.environ.get("PVRDMA_RESULTS", "/tmp"))

os.environ["PATH"] += f":{SELFTESTS}:{TOP / 'tools'}:/usr/sbin:/sbin"
