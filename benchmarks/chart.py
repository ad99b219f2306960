"""Draws the speed-ups of the scientific programs as SVG."""

import math
from statistics import geometric_mean

from .report import show_ratio

# Each colour has a contrast of at least 3 to 1 against both white and black.
PLAIT, PEER, INK = "#2f81f7", "#d1720f", "#768390"
WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM = 800, 345, 70, 792, 34, 220


def _dot(x, y):
    return f'<circle cx="{x:.1f}" cy="{y:.1f}" r="3.5" fill="{PLAIT}"/>'


def _dash(x, y):
    return f'<path d="M{x - 5:.1f} {y:.1f}h10" stroke="{PEER}" stroke-width="2.5"/>'


def _rule(path):
    return f'<path d="{path}" stroke="{INK}" opacity=".3"/>'


def _marks(rows):
    _, ours, theirs = zip(*rows)
    low, high = math.log10(min(*ours, 1) / 1.3), math.log10(max(*ours, *theirs) * 1.3)

    def height(speed_up):
        return BOTTOM - (BOTTOM - TOP) * (math.log10(speed_up) - low) / (high - low)

    parts = [
        f'<text x="{LEFT}" y="17" font-weight="bold">Speed-up over NumPy</text>',
        _dot(290, 13),
        f'<text x="300" y="17">Plait, {show_ratio(geometric_mean(ours))} by geometric mean</text>',
        _dash(540, 13),
        f'<text x="552" y="17">best peer on each program, {show_ratio(geometric_mean(theirs))}</text>',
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
    return parts


def svg(rows):
    """Each row is `(program, Plait's speed-up, the best peer's)`."""
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {HEIGHT}" width="{WIDTH}" '
        f'font-family="sans-serif" font-size="13" fill="{INK}" role="img">'
    )
    title = f"<title>Speed-up over NumPy on {len(rows)} programs, for Plait and for the best peer</title>"
    return "\n".join([opening, title, *(_marks(rows) if rows else ()), "</svg>\n"])
