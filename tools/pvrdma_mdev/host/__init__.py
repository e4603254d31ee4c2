# SPDX-License-Identifier: GPL-2.0
"""The module's devices, and the programs that define and use them."""
