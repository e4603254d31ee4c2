# SPDX-License-Identifier: GPL-2.0
"""What every part of the tool uses: errors, values, commands and links."""
