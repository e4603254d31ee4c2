#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""A shell in the host VM, with a guest running."""

import os
import subprocess

from harness import ktap
from harness.guest import Guest
from harness.host import host
from harness.machine import TERMINAL_PORT


def main() -> None:
    print("booting a guest", flush=True)
    try:
        with Guest() as guest:
            with open("/tmp/bashrc", "w") as file:
                print("PS1='host# '\nguest() { socat -,rawer VSOCK-CONNECT:"
                      f"{guest.cid}:{TERMINAL_PORT}; }}", file=file)
            print(f"host:  {host().address}, device {host().device}, "
                  f"GID index {host().gid_index()}\n"
                  f"guest: {guest.address}, device {guest.device}, "
                  f"GID index {guest.gid_index()}\n"
                  "Type guest for a shell in the guest, and exit to leave.")
            subprocess.run(["stty", "onlcr"], check=False)
            subprocess.run(["bash", "--rcfile", "/tmp/bashrc", "-i"],
                           env=os.environ | {"TERM": "xterm"}, check=False)
    finally:
        ktap.release()


main()
