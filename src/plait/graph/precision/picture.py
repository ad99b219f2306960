"""A painted graph as an SVG picture, top to bottom."""

from __future__ import annotations

import html
from collections import Counter

from plait.graph.precision.narrow import Painting
from plait.graph.precision.nodes import Node

_FILLS = {"half": "#9be3a5", "deny": "#f5a9a0", "wide": "#e4e4e4"}
_WIDTH, _HEIGHT, _COLUMN, _ROW = 128, 24, 144, 44
_MOST_NODES = 400


def svg(painting: Painting) -> str:
    """The picture and its caption, as HTML."""
    nodes, filled = painting.nodes[:_MOST_NODES], Counter[int]()
    places: dict[Node, tuple[int, int]] = {}
    for node in nodes:
        row = max((places[source][1] // _ROW + 1 for source in node.sources if source in places), default=0)
        places[node] = (filled[row] * _COLUMN, row * _ROW)
        filled[row] += 1
    shapes = []
    for node, (x, y) in places.items():
        for source in filter(places.__contains__, node.sources):
            is_cast = (source.colour == "half") != (node.colour == "half")
            stroke = 'stroke="#2563eb" stroke-dasharray="4 3"' if is_cast else 'stroke="#777"'
            start = f"{places[source][0] + _WIDTH // 2} {places[source][1] + _HEIGHT}"
            shapes.append(f'<path d="M {start} L {x + _WIDTH // 2} {y}" {stroke}/>')
    for node, (x, y) in places.items():
        label = html.escape(f"{'input' if node.is_input else node.name}, line {node.op.location.line}")
        title = f"<title>{html.escape(node.decided_by or 'unpainted')}</title>"
        box = f'x="{x}" y="{y}" width="{_WIDTH}" height="{_HEIGHT}" rx="5" fill="{_FILLS[node.colour]}"'
        place = f'x="{x + _WIDTH // 2}" y="{y + 16}" text-anchor="middle"'
        shapes.append(f"<g>{title}<rect {box}/><text {place}>{label}</text></g>")
    size = f'width="{max(filled.values(), default=0) * _COLUMN}" height="{len(filled) * _ROW}"'
    font = 'font-family="sans-serif" font-size="11"'
    drawing = f'<svg xmlns="http://www.w3.org/2000/svg" {size} {font}>{"".join(shapes)}</svg>'
    caption = (
        f"Green is {painting.dtype.name}, red is denied, grey is unpainted, and a dashed edge is a cast."
    )
    if len(painting.nodes) > len(nodes):
        caption += f" Only the first {len(nodes)} of {len(painting.nodes)} nodes are shown."
    return f"{drawing}<p>{caption}</p>"
