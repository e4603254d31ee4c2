# SPDX-License-Identifier: GPL-2.0
"""Plays the VMM and the guest's driver, to send what no real driver would."""
