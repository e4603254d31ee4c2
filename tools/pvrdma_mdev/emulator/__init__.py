# SPDX-License-Identifier: GPL-2.0
"""Plays the VMM and the guest's driver, so that a device can run with no VM.

pvrdmactl selftest uses it, and the project's tests extend it.
"""
