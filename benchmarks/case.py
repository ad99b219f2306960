"""What the harness needs to know about one row of a table, and what it learns."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from .measure import SECONDS_PER_CELL

SCALES = ("tiny", "small", "default")
_PEER_TITLES = {"numpy": "NumPy", "numba": "Numba", "jax": "JAX", "torch": "PyTorch", "plait": "Plait"}


class Limit(NamedTuple):
    """The work in a row that only the hardware should hold back."""

    # "copy" if bandwidth bounds it, or else the dtype of its large matrix products.
    kind: str
    # The fewest bytes that it must read and write, or its floating-point operations.
    amount: float


@dataclass(frozen=True)
class Case:
    # The plain NumPy source. A hand-written port is the function of the same name in the peer's module.
    function: Callable
    arguments: Callable[[], tuple]
    rtol: float
    # The function consumes its arguments (it may iterate them to convergence), so each call gets a copy.
    needs_fresh_arguments: bool = False
    # The result is the next call's first argument, which lets a functional peer donate the buffer.
    carries_state: bool = False
    # Too long to repeat, and too large for a peer that saves every step: Plait runs it once.
    memory_only: bool = False
    # Rounding can change the answer altogether, so a run in 16 bits is not held to the reference.
    is_chaotic: bool = False
    # Only results are compared, so that a functional port need not write to its arguments.
    returns_what_it_writes: bool = False
    # Only its answer is reported, so each peer calls it once.
    answer_only: bool = False
    # One more call is made, for its peak memory.
    gauges_later_memory: bool = False
    limit: Limit | None = None
    seconds_to_measure: float = SECONDS_PER_CELL


class Run(NamedTuple):
    """One subprocess, and one column of measurements."""

    peer: str
    # "value" times the function, "gradient" its gradient, and "warm" only a first call from the disk cache.
    # "bfloat16" and "float16" time the function in that precision, and "loops" a version written as loops.
    # "fastmath" times it with that option.
    mode: str = "value"

    def __str__(self):
        return self.peer if self.mode == "value" else f"{self.peer} {self.mode}"

    @property
    def title(self):
        return str(self._replace(peer=_PEER_TITLES.get(self.peer, self.peer)))


class Settings(NamedTuple):
    """The options that reach a subprocess."""

    scale: str = "default"
    # Where Numba and JAX keep compiled code between runs. With None, they compile afresh.
    peer_cache: Path | None = None

    def keeps_cache(self, run):
        return self.peer_cache is not None and run.peer in ("numba", "jax")


@dataclass
class Measurement:
    seconds: float | None = None
    first_call_seconds: float | None = None
    first_call_peak_bytes: int | None = None
    later_call_peak_bytes: int | None = None
    process_peak_bytes: int | None = None
    failure: str | None = None
    # The answer, if it is a single float.
    number: float | None = None
    launches: int | None = None
    distinct_kernels: int | None = None
    predict_seconds: float | None = None
    # Of a model's first batch without dropout, before and after one update.
    losses: list[float] | None = None
    # Beside an exported function's.
    jit_seconds: float | None = None


# The row for a process's very first function, which also pays for starting the compiler.
START_UP = "(first function in the process)"
