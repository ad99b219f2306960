"""The five passes that colour the nodes.

Graph                                  Colours
    h = x @ W                              half (allow)
    t = tanh(h + b)                        half (between two allows)
    y = t @ V                              half (allow)
    p = exp(y) / 2                         deny (exp), and deny (spread forwards)
"""

from __future__ import annotations

from collections.abc import Callable, Iterable

from plait.graph.precision.nodes import Node, Nodes
from plait.graph.precision.state import state_of

Step = Callable[[Node], Iterable[Node]]


def _walk(starts: Iterable[Node], step: Step, may_enter: Callable[[Node], bool]) -> dict[Node, None]:
    """The nodes that can be reached, without the starts unless they are reached again."""
    found: dict[Node, None] = {}
    pending = list(starts)
    while pending:
        for node in step(pending.pop()):
            if node not in found and may_enter(node):
                found[node] = None
                pending.append(node)
    return found


def _forwards(node: Node) -> list[Node]:
    return node.users


def _backwards(node: Node) -> list[Node]:
    return node.sources


def _both_ways(node: Node) -> list[Node]:
    return node.users + node.sources


def _escapes(read: Node) -> bool:
    """Whether the buffer's contents are returned or handed to a library, perhaps through views."""
    if read.op.name != "read":
        return False
    reached = [read, *_walk([read], _forwards, lambda node: node.op.name in ("view", "call"))]
    return any(node.is_returned or node.op.name == "call" for node in reached)


def _protect_visible_writes(nodes: Nodes) -> None:
    """In `W -= rate * slope`, rounding `W` would lose the update, even if a matmul reads `W` next."""
    writes = [
        node
        for cluster in nodes.clusters
        if not any(member.op.name == "buffer" for member in cluster)
        for node in cluster
        if node.op.name == "write"
    ]
    for node in _walk(writes, _backwards, lambda x: x.is_eligible and x.listed in ("infer", "clear")):
        node.is_eligible, node.decided_by = False, "it is written to an array of the caller's"


def _protect_state(nodes: Nodes) -> None:
    for node in state_of(nodes):
        if node.is_eligible:
            node.is_eligible, node.holds_state, node.decided_by = False, True, "it holds or updates state"


def _must_stay_wide(member: Node) -> bool:
    return not member.is_convertible or member.name == "scatter" or _escapes(member)


def _deny_unsafe_clusters(nodes: Nodes) -> None:
    for cluster in nodes.clusters:
        is_local = any(node.op.name == "buffer" for node in cluster)
        if is_local and any(map(_must_stay_wide, cluster)):
            for node in cluster:
                node.paint("deny", "its buffer escapes, or cannot be narrowed")


def _match_clusters(nodes: Nodes) -> None:
    for cluster in nodes.clusters:
        colours = {node.colour for node in cluster}
        if colours != {"wide"} and all(node.is_eligible for node in cluster):
            for node in cluster:
                node.paint("deny" if "deny" in colours else "half", "the rest of its buffer's cluster")


def _spread_deny(nodes: Nodes) -> None:
    sensitive = [node for node in nodes.all if node.listed in ("deny", "infer")]
    within = {*sensitive, *_walk(sensitive, _backwards, lambda node: node.listed == "clear")}
    starts = [node for node in nodes.all if node.listed == "deny"]
    for node in starts:
        node.paint("deny", "pass 2: it is on the deny list")
    for node in _walk(starts, _forwards, within.__contains__):
        node.paint("deny", "pass 2: it follows a denied operation")


def _paint_between(allowed: list[Node]) -> None:
    def may_follow(node: Node) -> bool:
        is_open = node.is_convertible or (node.holds_state and node.colour != "deny")
        return node.listed in ("infer", "clear") and is_open

    after = _walk(allowed, _forwards, may_follow)
    for node in _walk(allowed, _backwards, lambda node: node in after and node.is_convertible):
        node.paint("half", "pass 3: it lies between allowed operations")


def _flood(nodes: Nodes) -> None:
    halves = [node for node in nodes.all if node.colour == "half"]
    for node in _walk(halves, _both_ways, lambda x: x.listed == "clear" and x.is_convertible):
        node.paint("half", "pass 4: it is clear, and next to a narrowed operation")


def _fold_casts(nodes: Nodes) -> None:
    for node in nodes.all:
        is_free = node.colour != "deny" and not node.is_returned and not node.op.location.is_wide
        if node.op.name == "cast" and is_free and {user.colour for user in node.users} == {"half"}:
            node.paint("half", "this cast is folded into its consumers'")


def paint(nodes: Nodes, objections: Callable[[list[Node]], dict[Node, str]]) -> None:
    """`objections` says which of the allowed operations should be left alone after all, and why."""
    force_all = nodes.policy.level == "UNSAFE_FORCE_ALL"
    for node in nodes.all:
        if node.op.location.is_wide:
            node.decided_by = "it is marked to stay wide"
    _protect_visible_writes(nodes)
    _protect_state(nodes)
    allowed = [node for node in nodes.all if node.is_eligible and (force_all or node.listed == "allow")]
    skipped = {} if force_all else objections(allowed)
    for node, reason in skipped.items():
        node.decided_by = reason
    allowed = [node for node in allowed if node not in skipped]
    if not allowed:
        return
    _deny_unsafe_clusters(nodes)
    allowed = [node for node in allowed if node.colour != "deny"]
    for node in allowed:
        node.paint("half", "pass 1: the level forces it" if force_all else "pass 1: it is on the allow list")
    if not force_all:
        _spread_deny(nodes)
    _match_clusters(nodes)
    _paint_between(allowed)
    _flood(nodes)
    for node in allowed:
        if not node.has_half_form:
            node.paint("wide", "pass 5: it has no 16-bit form")
    _match_clusters(nodes)
    _fold_casts(nodes)
