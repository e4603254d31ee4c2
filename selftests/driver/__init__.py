# SPDX-License-Identifier: GPL-2.0
"""Extends pvrdmactl's emulator, to send what no real driver would."""
