# SPDX-License-Identifier: GPL-2.0
"""The PVRDMA interface, with what only a guest's library knows of it."""

from pvrdma_mdev.emulator.abi import *  # noqa: F401,F403

# A guest's library passes this on as libibverbs numbers it, with no key.
USER_SEND_INV = 9
