"""`MixedPrecision`: the 16-bit dtype, the lists and the level, from arguments and the environment."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterable
from typing import Any

from plait.graph.precision import lists
from plait.ir import dtypes

ENVIRONMENT_PREFIX = "PLAIT_MIXED_PRECISION_"
LEVELS = ("DEFAULT", "TENSOR_CORES_ONLY", "TREAT_INFER_AS_DENY", "UNSAFE_FORCE_ALL")
Names = Iterable[Any] | str
_VARIABLES = {
    "allow": ("ALLOW", "WHITE"),
    "infer": ("INFER", "GRAY"),
    "deny": ("DENY", "BLACK"),
    "clear": ("CLEAR",),
}


def _setting(name: str) -> str:
    return os.environ.get(ENVIRONMENT_PREFIX + name, "").strip()


def _names(given: Names, kind: str, change: str) -> frozenset[str]:
    """The operations in an argument and in the environment variables that go with it."""
    items = given.split(",") if isinstance(given, str) else [given] if callable(given) else list(given)
    for prefix in _VARIABLES[kind]:
        items += _setting(f"{prefix}LIST_{change}").split(",")
    texts = (str(getattr(item, "__name__", item)).strip() for item in items)
    return frozenset(lists.canonical(text) for text in texts if text)


def _dtype_name(dtype: Any) -> Any:
    return dtype if isinstance(dtype, str) else getattr(dtype, "name", getattr(dtype, "__name__", None))


def _half(dtype: Any) -> dtypes.DType:
    name = _dtype_name(dtype)
    if name in ("bfloat16", "float16"):
        return dtypes.bfloat16() if name == "bfloat16" else dtypes.FLOAT16
    raise ValueError(f"the precision must be 'bfloat16' or 'float16', not {dtype!r}")


class MixedPrecision:
    """How `jit(f, precision=...)` chooses the float32 operations to run in 16 bits.

    dtype: "bfloat16" or "float16"; by default the preset's.
    preset: the lists to start from: "mkl", which is the default for bfloat16, "cuda" or "neuron".
    level: "TENSOR_CORES_ONLY", "TREAT_INFER_AS_DENY" or "UNSAFE_FORCE_ALL".
    allow_add, allow_remove and so on: names of operations. To move one, remove it as well as adding it.
    force: narrow even where it is expected to be slower on this CPU, to test a program's numerics.
    log_dir: a directory that receives the lists, and the graph before and after.
    """

    def __init__(
        self,
        dtype: Any = None,
        *,
        preset: str | None = None,
        level: str | None = None,
        allow_add: Names = (),
        allow_remove: Names = (),
        infer_add: Names = (),
        infer_remove: Names = (),
        deny_add: Names = (),
        deny_remove: Names = (),
        clear_add: Names = (),
        clear_remove: Names = (),
        force: bool = False,
        log_dir: str | os.PathLike[str] | None = None,
    ) -> None:
        wants_bfloat16 = dtype is None or dtypes.is_bfloat16(_half(dtype))
        self.preset = (preset or ("mkl" if wants_bfloat16 else "cuda")).lower()
        if self.preset not in lists.PRESETS:
            raise ValueError(f"there is no preset {preset!r}; the presets are {', '.join(lists.PRESETS)}")
        if dtype is None:
            dtype = "bfloat16" if self.preset == "mkl" else "float16"
        self.dtype = _half(dtype)
        self.level = (level or _setting("LEVEL") or "DEFAULT").upper()
        if self.level not in LEVELS:
            raise ValueError(f"there is no level {self.level!r}; the levels are {', '.join(LEVELS)}")
        if self.preset == "mkl" and self.level in ("UNSAFE_FORCE_ALL", "TENSOR_CORES_ONLY"):
            raise ValueError(f"the level {self.level} cannot be used with the preset mkl: use preset='cuda'")
        self.force = force or _setting("FORCE") not in ("", "0")
        self.log_dir = os.fspath(log_dir) if log_dir else _setting("LOG_PATH") or None
        additions = (allow_add, infer_add, deny_add, clear_add)
        removals = (allow_remove, infer_remove, deny_remove, clear_remove)
        self.lists = self._lists_of_level()
        self.added: frozenset[str] = frozenset()
        for kind, add, remove in zip(lists.LISTS, additions, removals):
            added = _names(add, kind, "ADD")
            self.lists[kind] = (self.lists[kind] | added) - _names(remove, kind, "REMOVE")
            self.added |= added
        for first, second in itertools.combinations(lists.LISTS, 2):
            if shared := ", ".join(sorted(self.lists[first] & self.lists[second])):
                raise ValueError(
                    f"{shared} is on both the {first} list and the {second} list: remove it from one"
                )

    def _lists_of_level(self) -> dict[str, frozenset[str]]:
        chosen = dict(lists.PRESETS[self.preset])
        if self.level == "TENSOR_CORES_ONLY":
            chosen.update(dict.fromkeys(("infer", "deny", "clear"), frozenset()))
        if self.level == "TREAT_INFER_AS_DENY":
            chosen.update(deny=chosen["deny"] | chosen["infer"], infer=frozenset())
        return chosen

    def list_of(self, name: str) -> str | None:
        """The list that an operation is on, by any of the names that `allow_add` and the like take."""
        return self.listing(lists.unaliased(name))

    def listing(self, name: str) -> str | None:
        """For a name that `lists.name_of` has given."""
        return next((kind for kind, names in self.lists.items() if name in names), None)

    def _key(self) -> tuple[Any, ...]:
        return self.dtype.name, self.level, self.force, self.log_dir, self.added, *self.lists.values()

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, MixedPrecision) and self._key() == other._key())

    def __hash__(self) -> int:
        return hash(self._key())

    def __repr__(self) -> str:
        return f"MixedPrecision({self.dtype.name!r}, preset={self.preset!r}, level={self.level!r})"


def as_policy(precision: Any) -> MixedPrecision | None:
    if precision is None or isinstance(precision, MixedPrecision):
        return precision
    return None if _dtype_name(precision) == "float32" else MixedPrecision(precision)
