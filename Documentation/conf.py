# SPDX-License-Identifier: GPL-2.0
project = "pvrdma_mdev"
highlight_language = "none"
html_show_copyright = False
