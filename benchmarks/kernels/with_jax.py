"""The kernels in JAX."""

from functools import partial

import jax
import jax.numpy as jnp


@partial(jax.jit, donate_argnums=0)
def rank_2_update(W, lr, h, v, h_neg, v_neg):
    return W + lr * (jnp.outer(h, v) - jnp.outer(h_neg, v_neg))


@jax.jit
def softmax(x):
    return jax.nn.softmax(x, axis=-1)


@jax.jit
def gelu(x):
    return jax.nn.gelu(x, approximate=True)


@jax.jit
def layer_norm(x, gain, bias):
    mean = x.mean(axis=-1, keepdims=True)
    variance = x.var(axis=-1, keepdims=True)
    return (x - mean) * jax.lax.rsqrt(variance + 1e-5) * gain + bias


@jax.jit
def matmul(a, b):
    return a @ b


@partial(jax.jit, static_argnames="steps")
def stencil(u, steps):
    def step(_, u):
        total = u[1:-1, 1:-1] + u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]
        return u.at[1:-1, 1:-1].set(0.2 * total)

    return jax.lax.fori_loop(0, steps, step, u)


@jax.jit
def scale_and_shift(x):
    return x * 2 + 1
