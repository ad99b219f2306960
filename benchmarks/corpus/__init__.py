"""Plain NumPy programs in the styles that scientists write, a module per field.

None is tailored to a compiler. If Plait refuses one, fix Plait and leave the program alone.
"""

from . import (
    combinatorial,
    fluids,
    fractals,
    learning,
    linear_algebra,
    particles,
    quantum,
    signals,
    sparse,
    statistics,
    stencils,
)
from .program import Program

_FIELDS = (
    linear_algebra,
    stencils,
    fluids,
    particles,
    fractals,
    sparse,
    combinatorial,
    signals,
    statistics,
    quantum,
    learning,
)

PROGRAMS: dict[str, Program] = {
    entry.function.__name__: entry
    for field in _FIELDS
    for entry in vars(field).values()
    if isinstance(entry, Program)
}

__all__ = ["PROGRAMS", "Program"]
