"""Random whole programs, to hold the compiler against NumPy.

`generate(seed)` gives a program whose results do not depend on rounding or on the order of a sum, so they are
compared exactly. `generate(seed, smooth=True)` gives a float64 program that returns a scalar and is
differentiable almost everywhere in its float arguments.
"""

from generated.judge import disagreement, gradient_disagreement, shrink
from generated.program import Program
from generated.writer import generate

__all__ = ["Program", "disagreement", "generate", "gradient_disagreement", "shrink"]
