"""Inner loops that the ports share."""

from . import serial


@serial
def dot(x, y):
    total = 0.0
    for i in range(len(x)):
        total += x[i] * y[i]
    return total


@serial
def add_multiple(y, factor, x):
    for i in range(len(y)):
        y[i] += factor * x[i]


@serial
def interleaved(turn, n):
    """Rows taken from each end in turn, which gives each thread an equal share of a triangle."""
    return turn // 2 if turn % 2 == 0 else n - 1 - turn // 2
