"""Programs on integers."""

import jax.numpy as jnp
from jax import lax

from . import jit


@jit(donate="distance")
def floyd_warshall(distance):
    return lax.fori_loop(0, len(distance), lambda k, d: jnp.minimum(d, d[:, k, None] + d[k]), distance)


@jit()
def rna_folding(bases):
    n = len(bases)
    index = jnp.arange(n - 1)

    def fill_row(step, pairs):
        i = n - 2 - step

        def fill_cell(j, row):
            paired = pairs[i + 1, j - 1] + ((j - i > 1) & (bases[i] + bases[j] == 3))
            split = jnp.where((i <= index) & (index < j), row[:-1] + pairs[1:, j], 0).max()
            return row.at[j].set(jnp.maximum(paired, split))

        return pairs.at[i].set(lax.fori_loop(i + 1, n, fill_cell, pairs[i]))

    return lax.fori_loop(0, n - 1, fill_row, jnp.zeros((n, n), jnp.int32))


@jit()
def crc_16(message):
    def add_byte(crc, byte):
        crc ^= byte
        for _ in range(8):
            crc = jnp.where(crc & 1, (crc >> 1) ^ 0xA001, crc >> 1)
        return crc, None

    return lax.scan(add_byte, jnp.uint32(0xFFFF), message)[0]


@jit()
def clip_and_combine(x, y, a, b, c):
    return jnp.clip(x, 5, 200) * a + y * b + c
