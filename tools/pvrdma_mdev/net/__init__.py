# SPDX-License-Identifier: GPL-2.0
"""The network rules that give a guest's address its RoCE packets."""
