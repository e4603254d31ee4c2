# SPDX-License-Identifier: GPL-2.0
"""The code of pvrdmactl.

Imports go down this list and never up, which make lint checks: cli, commands,
doctor, selftest, emulator, net, host, base.
"""

VERSION = "0.4.0"
