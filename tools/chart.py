"""Draws docs/speed.svg from the output of `python -m benchmarks scientific`."""

import argparse
import math
import re
from pathlib import Path
from statistics import geometric_mean

CHART = Path(__file__).parents[1] / "docs" / "speed.svg"
SECONDS = {"us": 1e-6, "ms": 1e-3, "s": 1.0}
# Each colour has a contrast of at least 3 to 1 against both white and black.
PLAIT, PEER, INK = "#2f81f7", "#d1720f", "#768390"
WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM = 800, 345, 70, 792, 34, 220


def run_times(output):
    """`{program: {column: seconds}}`, from the first table of run times after the suite's heading."""
    found = re.search(r"## Scientific\s+### Run time.*\n\n((?:\|.*\n?)+)", output)
    if not found:
        raise ValueError(
            "there is no table of run times: save the output of `python -m benchmarks scientific`"
        )
    header, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in found[1].splitlines())
    times = {}
    for name, *cells in rows:
        matches = zip(header[1:], (re.fullmatch(r"([\d.]+) (us|ms|s)", cell) for cell in cells))
        times[name] = {title: float(match[1]) * SECONDS[match[2]] for title, match in matches if match}
    return times


def speed_ups(times):
    """`(program, Plait's, the best peer's)`, in Plait's order. NumPy counts as a peer, as in the table."""
    rows = []
    for name, row in times.items():
        if {"numpy", "plait"} <= row.keys():
            best = min(seconds for title, seconds in row.items() if not title.startswith("plait"))
            rows.append((name, row["numpy"] / row["plait"], row["numpy"] / best))
    if not rows:
        raise ValueError("no program has a time for both numpy and plait: run the benchmark with both")
    return sorted(rows, key=lambda row: row[1])


def _dot(x, y):
    return f'<circle cx="{x:.1f}" cy="{y:.1f}" r="3.5" fill="{PLAIT}"/>'


def _dash(x, y):
    return f'<path d="M{x - 5:.1f} {y:.1f}h10" stroke="{PEER}" stroke-width="2.5"/>'


def _rule(path):
    return f'<path d="{path}" stroke="{INK}" opacity=".3"/>'


def svg(rows):
    _, ours, theirs = zip(*rows)
    low, high = math.log10(min(*ours, 1) / 1.3), math.log10(max(*ours, *theirs) * 1.3)

    def height(speed_up):
        return BOTTOM - (BOTTOM - TOP) * (math.log10(speed_up) - low) / (high - low)

    parts = [
        f'<text x="{LEFT}" y="17" font-weight="bold">Speed-up over NumPy</text>',
        _dot(290, 13),
        f'<text x="300" y="17">Plait, {geometric_mean(ours):.1f}x by geometric mean</text>',
        _dash(540, 13),
        f'<text x="552" y="17">best peer on each program, {geometric_mean(theirs):.1f}x</text>',
    ]
    for power in range(math.ceil(low), math.floor(high) + 1):
        y = height(10**power)
        parts.append(_rule(f"M{LEFT} {y:.1f}H{RIGHT}"))
        parts.append(f'<text x="{LEFT - 6}" y="{y + 4:.1f}" text-anchor="end">{10**power:g}x</text>')
    for position, (name, plait, peer) in enumerate(rows):
        x = LEFT + (RIGHT - LEFT) * (position + 0.5) / len(rows)
        parts += [_rule(f"M{x:.1f} {BOTTOM}V{height(max(plait, peer)):.1f}"), _dash(x, height(peer))]
        parts.append(_dot(x, height(plait)))
        place = f"translate({x + 3:.1f} {BOTTOM + 7}) rotate(-55)"
        parts.append(f'<text transform="{place}" text-anchor="end" font-size="10">{name}</text>')
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {HEIGHT}" width="{WIDTH}" '
        f'font-family="sans-serif" font-size="13" fill="{INK}" role="img">'
    )
    title = f"<title>Speed-up over NumPy on {len(rows)} programs, for Plait and for the best peer</title>"
    return "\n".join([opening, title, *parts, "</svg>\n"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("log", type=Path, help="a file with the benchmark's output")
    parser.add_argument("--output", type=Path, default=CHART)
    options = parser.parse_args()
    try:
        options.output.write_text(svg(speed_ups(run_times(options.log.read_text()))))
    except (OSError, ValueError) as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
