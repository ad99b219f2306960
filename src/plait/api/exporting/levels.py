"""The kinds of CPU that an exported package has code for."""

from __future__ import annotations

import sys
from typing import NamedTuple

from plait.llvm import target
from plait.llvm.target import Target

_AVX2 = ("avx", "avx2", "fma", "f16c")
_AVX512 = (*_AVX2, "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl")
_NUMPYS_NAMES = {"fma": "FMA3"}
_WITH_AVX2 = ("BMI", "BMI2", "LZCNT", "MOVBE")
"""Every CPU with AVX2 has these, unless a virtual machine hides them. Older releases of NumPy do not say."""


class Level(NamedTuple):
    target: Target
    needed: tuple[str, ...] = ()
    """Features, by NumPy's names."""
    presumed: tuple[str, ...] = ()
    """Those of them that count as present if NumPy does not list them."""
    is_rare: bool = False
    """Whether it gets only the variants that are needed to serve every call."""


def levels() -> list[Level]:
    """The best comes first, and the last runs on any CPU of this system."""
    triple = target.host().triple
    if not target.host().is_x86:
        return [
            Level(Target(triple, "apple-m1" if sys.platform == "darwin" else "generic", frozenset({"neon"})))
        ]

    def level(cpu: str, features: tuple[str, ...]) -> Level:
        needed = (*(_NUMPYS_NAMES.get(x, x.upper()) for x in features), *_WITH_AVX2)
        return Level(Target(triple, cpu, frozenset(features)), needed, _WITH_AVX2)

    baseline = Level(Target(triple, "x86-64", frozenset({"sse2"})), is_rare=True)
    return [level("x86-64-v4", _AVX512), level("x86-64-v3", _AVX2), baseline]
