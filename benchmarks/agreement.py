"""Whether two nested results are the same answer."""

import dataclasses

import numpy as np


def leaves(value, path="result"):
    """Yield `(path, leaf)` for every array and scalar inside containers and plain objects."""
    if isinstance(value, tuple | list):
        for position, item in enumerate(value):
            yield from leaves(item, f"{path}[{position}]")
    elif isinstance(value, dict):
        for key in sorted(value):
            yield from leaves(value[key], f"{path}[{key!r}]")
    elif isinstance(value, np.random.Generator):
        yield f"{path}.state", str(value.bit_generator.state)
    elif hasattr(value, "__array__") or callable(value):
        yield path, value
    elif dataclasses.is_dataclass(value) or hasattr(value, "__dict__"):
        for name, item in sorted(vars(value).items()):
            yield from leaves(item, f"{path}.{name}")
    else:
        yield path, value


def disagreement(actual, expected, rtol, *, same_types=False, name="result"):
    """Describe the first difference, or return None when there is none.

    The tolerance is relative to each array's largest element, since a reordered sum that nearly cancels
    has no small relative error. Integers and booleans must be equal.
    """
    actual_leaves, expected_leaves = dict(leaves(actual, name)), dict(leaves(expected, name))
    if actual_leaves.keys() != expected_leaves.keys():
        return f"{name} differs in structure at {min(actual_leaves.keys() ^ expected_leaves.keys())}"
    for path, wanted in expected_leaves.items():
        if difference := _leaf_disagreement(actual_leaves[path], wanted, rtol, same_types):
            return f"{path} {difference}"
    return None


def _leaf_disagreement(actual, expected, rtol, same_types):
    if same_types and type(actual) is not type(expected):
        return f"is a {type(actual).__name__}, not a {type(expected).__name__}"
    actual, expected = np.asarray(actual), np.asarray(expected)
    if same_types and actual.dtype != expected.dtype:
        return f"has dtype {actual.dtype}, not {expected.dtype}"
    if actual.shape != expected.shape:
        return f"has shape {actual.shape}, not {expected.shape}"
    if expected.dtype.kind in "fc":
        scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
        close = np.isclose(actual, expected, rtol=0, atol=rtol * scale, equal_nan=True)
    else:
        close = np.asarray(actual == expected)
    if close.all():
        return None
    wrong = ~close
    first = f"{actual[wrong][0]} for {expected[wrong][0]}"
    return f"differs in {wrong.sum()} of {wrong.size} elements, first {first}"
