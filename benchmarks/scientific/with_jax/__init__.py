"""The programs in JAX. Arguments that NumPy overwrites are donated, and counts of steps are static.

A slice whose length changes in a loop becomes a mask, and independent iterations become one array operation.
"""

from functools import partial

import jax


def jit(donate=(), static=()):
    return partial(jax.jit, donate_argnames=donate, static_argnames=static)
