"""The twin of SciPy's k-d trees. The real tree finds the neighbours, and the twin their distances."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.spatial import KDTree, cKDTree

from plait.api.transforms.annotations import stop_gradient
from plait.capture.numpy.composing import traced
from plait.rules.common import inverse_unless
from plait.rules.distances import minkowski_length
from plait.rules.twins import State, Twin, maker


class Tree(Twin, of=(cKDTree, KDTree)):
    def __init__(self, points: Any, box: Any) -> None:
        """An axis whose side of the box is zero does not wrap round."""
        self._points, self._box = traced(points, float).copy(), traced(box, float).copy()

    @staticmethod
    def _state(real: Any) -> State:
        return (), (real.data, np.zeros(1) if real.boxsize is None else real.boxsize)

    def _aligned(self, name: str, model: Any, value: Any) -> Any:
        return model(traced(value[1])), None

    def query(
        self,
        x: Any,
        k: Any = 1,
        eps: Any = 0,
        p: Any = 2,
        distance_upper_bound: Any = math.inf,
        workers: Any = 1,
    ) -> Callable[[Any], Any]:
        def distances(found: Any) -> Any:
            queries, count = traced(x, float), self._points.shape[0]
            queries = queries[..., None, :] if found.ndim == queries.ndim else queries
            gap = queries - self._points[np.minimum(found, count - 1)]
            turns = np.rint(stop_gradient(gap * inverse_unless(self._box == 0, self._box)))
            return minkowski_length(np.where(found[..., None] < count, gap - turns * self._box, 0), p)

        return distances


def _tree(
    sample: Any,
    data: Any,
    leafsize: Any = None,
    compact_nodes: Any = True,
    copy_data: Any = False,
    balanced_tree: Any = True,
    boxsize: Any = None,
) -> Tree:
    return Tree(data, 0.0 if boxsize is None else boxsize)


maker(of=cKDTree)(_tree)
maker(of=KDTree)(_tree)
