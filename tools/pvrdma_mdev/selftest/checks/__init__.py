# SPDX-License-Identifier: GPL-2.0
"""The checks of pvrdmactl selftest. Each gets a device that was just reset."""
