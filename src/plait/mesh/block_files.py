"""Reading and writing one block of the array in a `.npy` file, without touching the rest.

Files are not mapped: on a network file system, two hosts that write to one page lose each other's bytes.
"""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.lib import format as npy

from plait.runtime import systems

CHECKSUM_MODULUS = 2**64
_WORDS_AT_ONCE = 2**16
Block = tuple[slice, ...]


def _stored(dtype: Any) -> Any:
    """The format has no name for bfloat16, so its bits are kept as integers."""
    return np.dtype(np.uint16) if dtype.name == "bfloat16" else dtype


def _runs(local: Any, shape: Sequence[int], block: Block) -> tuple[Any, Any]:
    """The block's bytes, a row for each stretch that is contiguous in the file, and the rows' offsets."""
    if not local.size:
        return np.empty((0, 1), np.uint8), np.empty(0, np.int64)
    last_cut = max((axis for axis, extent in enumerate(shape) if local.shape[axis] != extent), default=0)
    starts = np.zeros((), np.int64)
    for axis, (part, extent) in enumerate(zip(block, shape)):
        positions = np.arange(part.start, part.stop) if axis < last_cut else part.start
        starts = np.add.outer(starts * extent, positions)
    data = np.ascontiguousarray(local).reshape(starts.size, -1).view(np.uint8)
    return data, starts.reshape(-1) * local.itemsize


def checksum(local: Any, shape: Sequence[int], block: Block) -> int:
    """The sum of `word * (2 * position + 1)`. However an array is cut, its blocks' add up to its own."""
    data, starts = _runs(local, shape, block)
    if not data.size:
        return 0
    word_bytes = min(local.itemsize, 4)
    words, starts = data.view(f"<u{word_bytes}"), (starts // word_bytes).astype(np.uint64)
    total, rows_at_once = 0, max(_WORDS_AT_ONCE // words.shape[1], 1)
    for row in range(0, len(words), rows_at_once):
        rows = slice(row, row + rows_at_once)
        for column in range(0, words.shape[1], _WORDS_AT_ONCE):
            piece = words[rows, column : column + _WORDS_AT_ONCE]
            positions = starts[rows, None] + np.arange(column, column + piece.shape[1], dtype=np.uint64)
            total += int((piece * (2 * positions + 1)).sum())
    return total % CHECKSUM_MODULUS


def create(path: Path, shape: Sequence[int], dtype: Any) -> None:
    header = {"descr": _stored(dtype).str, "fortran_order": False, "shape": tuple(shape)}
    with path.open("xb") as file:
        npy.write_array_header_1_0(file, header)
        file.truncate(file.tell() + math.prod(shape) * dtype.itemsize)
        systems.HOST.sync(file.fileno())


def _start_of_data(file: BinaryIO, shape: Sequence[int], dtype: Any) -> int:
    try:
        npy.read_magic(file)
        header = npy.read_array_header_1_0(file)
    except Exception as error:  # NumPy lets its tokenizer's errors through
        raise ValueError(f"{file.name} has no valid header") from error
    if header != (tuple(shape), False, _stored(dtype)):
        raise ValueError(f"{file.name} does not hold a {dtype} array of shape {tuple(shape)}")
    if os.fstat(file.fileno()).st_size != file.tell() + math.prod(shape) * dtype.itemsize:
        raise ValueError(f"{file.name} has the wrong length")
    return file.tell()


def write(path: Path, local: Any, shape: Sequence[int], block: Block) -> None:
    with path.open("r+b") as file:
        origin = _start_of_data(file, shape, local.dtype)
        for run, start in zip(*_runs(local, shape, block)):
            done = 0
            while done < len(run):
                done += systems.HOST.write_at(file.fileno(), run[done:], origin + start + done)
        systems.HOST.sync(file.fileno())


def read(path: Path, dtype: Any, shape: Sequence[int], block: Block) -> Any:
    with path.open("rb") as file:
        origin = _start_of_data(file, shape, dtype)
        local = np.empty([part.stop - part.start for part in block], dtype)
        for run, start in zip(*_runs(local, shape, block)):
            file.seek(origin + start)
            file.readinto(run)
    return local
