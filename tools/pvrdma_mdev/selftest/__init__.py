# SPDX-License-Identifier: GPL-2.0
"""pvrdmactl selftest: checks an RDMA device through a temporary mdev."""
