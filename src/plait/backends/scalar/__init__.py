"""Arithmetic and maths functions, on one element or on the lanes of a vector."""
