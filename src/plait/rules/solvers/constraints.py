"""The constraints that `minimize` takes: dicts, `LinearConstraint` and `NonlinearConstraint`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import optimize

from plait.api.transforms.closures import example_of
from plait.capture.core.objects import Invocable
from plait.capture.core.table import NotNative, implements
from plait.capture.core.tracers import Opaque, Symbolic
from plait.rules.common import call
from plait.rules.solvers.calling import Problem, as_array
from plait.rules.solvers.optimality import Constraint


class _Nonlinear(Symbolic):
    """A `NonlinearConstraint` of a traced function. The real one is made when the solver is called."""

    python_type = optimize.NonlinearConstraint

    def __init__(self, parts: dict[str, Any]) -> None:
        self.parts = parts


@implements(optimize.NonlinearConstraint)
def _nonlinear(fun: Any, lb: Any, ub: Any, jac: Any = "2-point") -> Any:
    if not isinstance(fun, Invocable) or (isinstance(jac, str) and jac == "cs"):
        raise NotNative
    return _Nonlinear({"fun": fun, "lb": lb, "ub": ub, "jac": jac})


def _between(function: Callable[[Any], Any], low: Any, high: Any, x: Any) -> tuple[Any, Any]:
    """A side that is not there gives a row that is never active."""
    values = as_array(function(x), np.float64).reshape(-1)
    low, high = (np.broadcast_to(as_array(side, np.float64), values.shape) for side in (low, high))
    above = np.where(low > -np.inf, values - low, 1.0)
    below = np.where((high < np.inf) & (low != high), high - values, 1.0)
    return np.concatenate([above, below]), np.concatenate([low == high, np.zeros_like(values, bool)])


def _minimized(constraints: list[Any], **given: Any) -> Any:
    """The functions of constraint `k` come among the other arguments, as `fun k` and `jac k`."""

    def made(k: int, parts: Any) -> Any:
        if not isinstance(parts, dict):
            return parts
        parts = parts | {name: given.pop(f"{name} {k}") for name in ("fun", "jac") if f"{name} {k}" in given}
        return parts if "type" in parts else optimize.NonlinearConstraint(**parts)

    constraints = [made(k, parts) for k, parts in enumerate(constraints)]
    return optimize.minimize(constraints=constraints, **given)


def take(problem: Problem, start: Any) -> tuple[list[Constraint], dict[str, Any]]:
    """Closes their functions. With what `Problem.solve` needs to make the call."""
    given = problem.given.pop("constraints", None)
    given = list(given) if isinstance(given, list | tuple) else [] if given is None else [given]
    if not given:
        return [], {}
    constraints: list[Constraint] = []
    samples: list[Any] = []
    simple: dict[str, Any] = {}
    for k, item in enumerate(given):
        if isinstance(item, Opaque) and type(item.sample) is optimize.LinearConstraint:
            samples.append(optimize.LinearConstraint(np.eye(2)[k % 2], -9.0 - k, 9.0 + k))
            matrix, low, high = (call(getattr, item, name) for name in ("A", "lb", "ub"))
            function: Any = functools.partial(call, np.matmul, matrix)
        elif isinstance(item, _Nonlinear) or (type(item) is dict and {"type", "fun"} <= item.keys()):
            given[k] = parts = dict(item.parts if isinstance(item, _Nonlinear) else item)
            if type(kind := parts.get("type", "")) is not str:
                problem.decline("a constraint whose type is found at run time")
            extra = problem.unpacked(parts.pop("args", ()))
            for name in (x for x in ("fun", "jac") if callable(parts.get(x))):
                problem.add(f"{name} {k}", parts.pop(name), [example_of(start)], extra)
                simple[f"{name} {k}"] = (lambda x: 9 - x[:1]) if name == "fun" else lambda x: -np.eye(1, 2)
            samples.append({"type": "ineq"} if kind else {"lb": 0.0, "ub": np.inf})
            function = problem.callbacks[f"fun {k}"].at
            low, high = parts.get("lb", 0.0), parts.get("ub", 0.0 if kind.lower() == "eq" else np.inf)
        else:
            problem.decline("this kind of constraint")
        constraints.append(functools.partial(_between, function, low, high))
    problem.given["constraints"] = given
    return constraints, {"run": _minimized, "constraints": samples, **simple}
