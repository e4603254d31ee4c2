# SPDX-License-Identifier: GPL-2.0
"""Medians, spreads and the targets, as text and as a plot."""

import math
import statistics

from pvrdma_mdev.base.table import print_table

from .sections import ONE_CPU, SIZES

# A row of auto, what it is divided by (a contender, another row, or nothing),
# and the bounds of the result.
TARGETS = (
    ("ib_read_lat -s 64", "native", None, 1.25),
    ("ib_write_bw -s 64", "native", 1, None),
    ("ib_send_bw -s 65536 -Q 1", "native", 0.95, None),
    ("ib_send_lat -s 64", "qemu", None, 1 / 3),
    ("ib_send_bw -s 64 -Q 1", "qemu", 5, None),
    ("exits per message", None, None, 0.01),
    ("NVMe-oF 4 KiB random reads", ONE_CPU, 0.5, None),
    ("registering 256 MiB with iommufd", "native", None, 8),
    ("registering it again", "native", None, 1.5),
    ("host memory per GiB, of 320 MiB", None, None, 16),
    ("one machine: ib_write_bw -s 65536", "native", 50, None),
    ("one machine: ib_write_bw -s 64", "native", 10, None),
    ("one machine: ib_read_lat -s 64", "native", None, 1 / 5),
    ("two guests: ib_write_bw -s 65536", "one machine: ib_write_bw -s 65536",
     2 / 3, None),
    ("two guests: ib_write_bw -s 64", "one machine: ib_write_bw -s 64",
     2 / 3, None),
    ("two guests: ib_read_lat -s 64", "one machine: ib_read_lat -s 64",
     None, 4 / 3),
    ("two guests: NVMe-oF 128 KiB reads", "direct off", 3, None),
    ("two guests: NVMe-oF 4 KiB reads", "tcp", 3, None),
    ("two guests: NFS 1 MiB reads", "tcp", 2, None),
    ("UCX tag_lat, 8 B", "tcp", None, 1 / 3),
    ("UCX tag_bw, 4 KiB", "tcp", 4, None),
    ("UCX tag_bw, 1 MiB", "tcp", 15, None),
    ("longest write while 1 GiB registers", None, None, 100),
    ("longest write while 1 GiB is destroyed", None, None, 100),
    ("a message behind ten to absent peers", None, None, 100),
    ("its reconnects", None, None, 0),
    ("downtime", "no device", None, 1.25),
    ("100 QPs resume, direct", None, None, 1000),
    ("100 QPs resume, two hosts", None, None, 1000),
    ("moving 1000 QPs and 16 MiB", "moving 100 QPs and 16 MiB", None, 10),
    ("moving 100 QPs and 160 MiB", "moving 100 QPs and 16 MiB", None, 10),
    ("state of 1000 QPs and 16 MiB", "state of 100 QPs and 16 MiB", None, 10),
    ("state of 100 QPs and 160 MiB", "state of 100 QPs and 16 MiB", None, 10),
    ("among 1000 idle QPs", "one busy QP", 0.9, None),
    ("among 1000 idle QPs", "among 100 idle QPs", 0.9, None),
    ("over 1000 MRs", "over 100 MRs", 0.9, None),
    ("over 160 MiB", "over 16 MiB", 0.9, None),
    *((f"bandwidth to its limit, direct {direct}", None, *bounds)
      for direct in ("off", "all") for bounds in ((0.9, None), (None, 1.1))),
    ("1 QP beside 16, to an equal share", None, 0.8, None),
    ("idle device", None, None, 1),
    ("tracing failure events", "tracing no events", 0.95, None),
    ("tracing all events", "tracing no events", 0.85, None),
    ("beside a storm", "alone", 0.4, None),
)
COLOURS = {"native": "#555555", "qemu": "#d55e00", "auto": "#0072b2"}


def summarize(samples):
    return {"median": statistics.median(samples), "min": min(samples),
            "max": max(samples), "samples": samples}


def number(value):
    return f"{value:.0f}" if abs(value) >= 100 else f"{value:.3g}"


def is_time(entry):
    return entry["unit"] in ("us", "ms")


def general_targets(rows):
    """Nearly all is copied, and auto is close to the best doorbell mode."""
    for row, entry in rows.items():
        fixed = {name: result["median"]
                 for name, result in entry["results"].items()
                 if name in ("kvm", "poll")}
        if row.endswith(", copied"):
            yield row, None, 99, None
        elif fixed and is_time(entry):
            yield row, min(fixed, key=fixed.get), None, 1.15
        elif fixed:
            yield row, max(fixed, key=fixed.get), 0.85, None


def ratios(rows):
    def median(row, name):
        return rows[row]["results"][name]["median"]

    found = []
    for row, against, least, most in (*TARGETS, *general_targets(rows)):
        try:
            value = median(row, "auto") / (
                1 if not against else median(row, against)
                if against not in rows else median(against, "auto"))
        except KeyError:
            continue
        found.append({"row": row, "against": against, "value": value,
                      "least": least, "most": most,
                      "met": value >= least if least else value <= most})
    return found


def print_all(rows, targets):
    print("\nMedian (lowest to highest)")
    print_table([(row, name, entry["unit"], number(result["median"]),
                  f"({number(result['min'])} to {number(result['max'])})")
                 for row, entry in rows.items()
                 for name, result in entry["results"].items()], 3)
    print("\nTargets, on auto")
    print_table([(target["row"],
                  f"/ {target['against']}" if target["against"] else "",
                  number(target["value"]),
                  f">= {target['least']}" if target["least"] else
                  f"<= {target['most']:.3g}",
                  "met" if target["met"] else "MISSED")
                 for target in targets], 2)


def _panel(rows, kind, left):
    results = [rows[f"{kind} at {size}"]["results"] for size in SIZES]
    decades = [math.log10(result[end]) for by_name in results
               for result in by_name.values() for end in ("min", "max")]
    low, high = math.floor(min(decades)), math.ceil(max(decades))

    def x(size):
        return round(left + 320 * (math.log2(size) - 1) / 19)

    def y(value):
        return round(270 - 230 * (math.log10(value) - low) / (high - low))

    unit = rows[f"{kind} at {SIZES[0]}"]["unit"]
    yield f'<text x="{left}" y="24">Send {kind} ({unit})</text>'
    for value in (10.0 ** decade for decade in range(low, high + 1)):
        yield (f'<path d="M{left} {y(value)}h320" stroke="#ddd"/><text '
               f'x="{left - 8}" y="{y(value) + 4}" text-anchor="end">'
               f"{value:g}</text>")
    for size in SIZES:
        power = int(math.log2(size)) // 10
        yield (f'<text x="{x(size)}" y="290" text-anchor="middle">'
               f'{size >> 10 * power} {("B", "KiB", "MiB")[power]}</text>')
    for index, name in enumerate(results[0]):
        points = [(x(size), by_name[name])
                  for size, by_name in zip(SIZES, results)]
        line = "L".join(f"{at} {y(one['median'])}" for at, one in points)
        bars = "".join(f"M{at} {y(one['min'])}V{y(one['max'])}"
                       for at, one in points)
        yield (f'<path d="M{line}{bars}" fill="none" stroke-width="2" '
               f'stroke="{COLOURS[name]}"/><text x="{left + 70 * index}" '
               f'y="315" fill="{COLOURS[name]}">{name}</text>')


def plot(rows):
    """SVG, with a bar from the lowest to the highest sample."""
    return "\n".join([
        '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 840 330" '
        'width="840" font-family="sans-serif" font-size="13">',
        '<rect width="840" height="330" fill="white"/>',
        *_panel(rows, "latency", 70), *_panel(rows, "bandwidth", 490),
        "</svg>\n"])


def chart(rows):
    """SVG of each row's speed as a multiple of TCP's, or None with no row."""
    speeds = {}
    for row, entry in rows.items():
        results = entry["results"]
        if {"auto", "tcp"} <= set(results):
            ratio = results["auto"]["median"] / results["tcp"]["median"]
            speeds[row.removeprefix("two guests: ")] = (
                1 / ratio if is_time(entry) else ratio)
    if not speeds:
        return None
    scale, height = 480 / max(1, *speeds.values()), 28 * len(speeds) + 64
    parts = ['<svg xmlns="http://www.w3.org/2000/svg" width="760" viewBox="0 '
             f'0 760 {height}" font-family="sans-serif" font-size="13">',
             f'<rect width="760" height="{height}" fill="white"/>',
             '<text x="200" y="20">Speed between two guests, as a multiple '
             "of TCP's over virtio-net</text>"]
    for index, (row, speed) in enumerate(speeds.items()):
        top, width = 34 + 28 * index, round(speed * scale)
        parts.append(
            f'<text x="190" y="{top + 14}" text-anchor="end">{row}</text>'
            f'<rect x="200" y="{top}" width="{width}" height="20" '
            f'fill="{COLOURS["auto"]}"/><text x="{206 + width}" '
            f'y="{top + 14}">{speed:.1f}</text>')
    tcp = 200 + round(scale)
    return "\n".join([*parts, f'<path d="M{tcp} 28V{height - 26}" '
                      f'stroke="{COLOURS["qemu"]}"/><text x="{tcp}" '
                      f'y="{height - 10}" text-anchor="middle">TCP</text>',
                      "</svg>\n"])
