"""Records all that a program could observe of some values, so that two separate runs can be compared."""

import collections
import enum
import random
import types

import numpy as np

_ATOMS = (type(None), bool, int, float, complex, str, bytes, range, slice, np.generic, np.dtype)
_DEEPEST = 12


def _attributes(value):
    slots = (name for cls in type(value).__mro__ for name in vars(cls).get("__slots__", ()))
    found = {name: getattr(value, name) for name in slots if hasattr(value, name)}
    found |= getattr(value, "__dict__", {})
    return {f".{name}": item for name, item in found.items() if not name.startswith("__")}


def _parts(value, module):
    """What a value holds, by the text that selects it. Classes and functions count only in `module`."""
    if isinstance(value, type | types.FunctionType) and value.__module__ != module:
        return {".__name__": value.__name__}
    if isinstance(value, types.FunctionType):
        cells = dict(zip(value.__code__.co_freevars, value.__closure__ or ()))
        closure = {
            f"<{name}>": cell.cell_contents for name, cell in cells.items() if cell != types.CellType()
        }
        return closure | _attributes(value) | {".__defaults__": value.__defaults__}
    if isinstance(value, type):
        members = {f".{x.name}": x for x in value} if issubclass(value, enum.Enum) else {}
        return members | {name: item for name, item in _attributes(value).items() if name[1] != "_"}
    if isinstance(value, dict):
        return {".keys()": repr(list(value))} | {f"[{key!r}]": item for key, item in value.items()}
    if isinstance(value, list | tuple | collections.deque):
        return {f"[{position}]": item for position, item in enumerate(value)}
    if isinstance(value, set | frozenset):
        return {"<members>": repr(sorted(map(repr, value)))}
    if isinstance(value, np.random.Generator):
        return {"<state>": repr(value.bit_generator.state)}
    if isinstance(value, np.random.RandomState):
        _, keys, *rest = value.get_state()
        return {"<state>": repr((hash(keys.tobytes()), rest))}
    if isinstance(value, random.Random):
        return {"<state>": repr((hash(value.getstate()[1]), value.gauss_next))}
    return {} if isinstance(value, types.ModuleType) else _attributes(value)


def snapshot(values, module=None):
    """For the path to each part of the named `values`: its type, what it aliases and, of a leaf, a copy."""
    facts, first_paths, arrays = {}, {}, {}

    def visit(value, path, depth):
        facts[f"type({path})"] = type(value).__name__
        if isinstance(value, _ATOMS):
            facts[path] = value
        elif isinstance(value, np.ndarray):
            facts[f"the memory that {path} shares"] = repr(
                [other for other, array in arrays.items() if np.shares_memory(value, array)][:1]
            )
            arrays[path], plain = value, np.asarray(value)
            facts[path] = repr(plain.tolist()) if plain.dtype.hasobject else plain.copy()
            if isinstance(value, np.ma.MaskedArray):
                facts[f"{path}.mask"] = np.ma.getmaskarray(value).copy()
        elif id(value) in first_paths:
            facts[path] = f"the same object as {first_paths[id(value)][0]}"
        elif depth < _DEEPEST:
            if not isinstance(value, tuple | frozenset):  # whose identity means nothing
                first_paths[id(value)] = (path, value)
            for selector, item in _parts(value, module).items():
                visit(item, path + selector, depth + 1)

    for name, value in values.items():
        visit(value, name, 0)
    return facts


def _shown(leaf):
    if isinstance(leaf, np.ndarray):
        return f"{leaf.dtype}{list(leaf.shape)} {leaf.tolist()}"
    return hex(leaf) if type(leaf) is int and leaf.bit_length() > 4096 else repr(leaf)


def is_identical(actual, expected):
    """Down to the signs of zeros, though not those of NaNs."""
    return _shown(actual) == _shown(expected)


def first_difference(actual, expected, agree=is_identical):
    """Between two snapshots, in words; or None."""
    for path in expected | actual:
        if path not in actual or path not in expected:
            return f"{path} is {'missing' if path in expected else 'extra'}"
        if not agree(actual[path], expected[path]):
            return f"{path} is {_shown(actual[path])[:200]}, not {_shown(expected[path])[:200]}"
    return None
