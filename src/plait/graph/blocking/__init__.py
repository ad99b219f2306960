"""Computes large intermediate products a block of rows at a time, so that they are never stored."""

from plait.graph.blocking.stages import block_rows

__all__ = ["block_rows"]
