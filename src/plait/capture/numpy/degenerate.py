"""Lengths of 0 and 1, at which some of NumPy's results have another dtype or another layout."""

from __future__ import annotations

from plait.ir import sizes
from plait.ir.sizes import Size


def is_at_most(size: Size, limit: int) -> bool:
    """False if it depends on the data."""
    return sizes.at_most(size, limit)
