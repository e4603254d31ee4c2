# SPDX-License-Identifier: GPL-2.0
"""pvrdmactl doctor's checks. Each yields a problem together with its fix."""
