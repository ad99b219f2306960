"""A program of any length with no loop and no repeated block."""

import random
import runpy
from pathlib import Path

import numpy as np

_NAMES = "abcdef"
# Each keeps values between -1 and 1, and shrinks errors.
_STATEMENTS = (
    "{0} = np.tanh({1} * {2}) * {k}",
    "{0} = ({1} + {2}) * ({k} / 2)",
    "{0} = np.maximum({1}, {2}) * {k}",
    "{0} = ({1} - {2}.mean(axis=1, keepdims=True)) * ({k} / 2)",
    "{0} = {k} / (2 + {1} * {2})",
    "{0}[1:] = ({1}[:-1] - {2}[1:]) * ({k} / 2)",
    "{0} = {1} @ {2} * ({k} / 128)",
)


def arguments():
    return tuple(np.random.default_rng(seed).random((64, 64)) for seed in range(len(_NAMES)))


def function(statements, folder):
    """It is written to a file, as Plait reads a function's source. Each result feeds the next statement."""
    rng, last, lines = random.Random(0), _NAMES[0], []
    for _ in range(statements):
        result, other = rng.sample(_NAMES.replace(last, ""), 2)
        lines.append(rng.choice(_STATEMENTS).format(result, last, other, k=round(rng.uniform(0.5, 1), 3)))
        last = result
    body = "".join(f"    {line}\n" for line in [*lines, f"return ({' + '.join(_NAMES)}).sum()"])
    path = Path(folder, "straight_line_program.py")
    path.write_text(f"import numpy as np\n\n\ndef program({', '.join(_NAMES)}):\n{body}")
    return runpy.run_path(str(path))["program"]
