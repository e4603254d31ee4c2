# SPDX-License-Identifier: GPL-2.0
"""All that a user's script can rely on, read from the running product.

python3 -m harness.interface prints it, to be kept in releases/ at a release.
"""

import json
import re
from pathlib import Path

from driver import abi
from driver.device import RAM
from driver.fixtures import new_device, user_pd
from driver.objects import Link

from . import TOP, ktap
from .tool import ctl
from .trace import TRACING

MODULE = Path("/sys/module/pvrdma_mdev")
# Those of the driver core and of mdev differ between kernels.
NOT_OURS = re.compile("power/|uevent")


def _files(folder):
    return [f"{path.relative_to(folder)} {path.stat().st_mode & 0o777:o}"
            for pattern in ("*", "next/*") for path in folder.glob(pattern)
            if path.is_file()
            and not NOT_OURS.match(str(path.relative_to(folder)))]


def _events():
    for event in (TRACING / "events/pvrdma_mdev").glob("pvrdma_*"):
        text = (event / "format").read_text()
        for field in re.findall(r"field:.* (\w+)(?:\[\w*\])?;\toffset", text):
            if not field.startswith("common_"):
                yield f"{event.name} {field}"
        for word in re.findall(r"(\w+=)%", text.partition("print fmt")[2]):
            yield f"{event.name} {word}"


def _options():
    for command in re.findall(r"^    ([a-z-]+)", ctl("--help"), re.M):
        for option in re.findall(r"(?<![\w-])--?[a-z][a-z-]*",
                                 ctl(f"{command} --help").partition(
                                     "options:")[2]):
            yield f"{command} {option}"


def _json_keys(uuid):
    shown = json.loads(ctl(f"show --json {uuid}"))
    for command, record in (
            ("list", json.loads(ctl("list --json"))[0]), ("show", shown),
            ("stat", json.loads(ctl("stat --json"))[uuid])):
        for key, value in record.items():
            yield f"{command} {key} {type(value).__name__}"


def _limits(device):
    """What the guest's driver enforces once a program has the device open."""
    caps = abi.CAPS.unpack(device.ram, device.dsr - RAM + abi.DSR.size)
    return caps._asdict() | {
        f"default {path.name}": int(path.read_text())
        for path in device.mdev.path.glob("max_*")}


def read():
    with new_device() as device:
        mdev = device.mdev
        Link(user_pd(device))
        names = {
            "parameters": _files(MODULE / "parameters"),
            "sysfs": _files(mdev.path), "debugfs": _files(mdev.debug),
            "columns": [f"{name} {index} {column}"
                        for name in ("qps", "cqs", "mrs", "gids")
                        for index, column in enumerate(mdev.listing(name)[0])],
            "counters": mdev.stats(), "events": _events(),
            "options": _options(), "json": _json_keys(mdev.uuid),
            "metrics": re.findall("^# TYPE (.*)", ctl("stat --prometheus"),
                                  re.M),
            "targets": re.findall(r"^([a-z-]+):",
                                  (TOP / "Makefile").read_text(), re.M)}
        return {"names": {kind: sorted(set(found))
                          for kind, found in names.items()},
                "limits": _limits(device)}


# This default follows the host's memory, and test_isolation checks it.
OF_THE_HOST = {"default max_queue_bytes"}


def losses(old, new):
    """What has disappeared or shrunk."""
    return [f"{kind}: {name}" for kind, names in old["names"].items()
            for name in names if name not in new["names"].get(kind, ())] + [
        f"{name} is {new['limits'].get(name)}, and was {value}"
        for name, value in old["limits"].items()
        if new["limits"].get(name, -1) < value and name not in OF_THE_HOST]


if __name__ == "__main__":
    try:
        print(json.dumps(read(), indent=0))
    finally:
        ktap.release()
