"""The ODE fit rewritten for Diffrax, with the same method and tolerances."""

import diffrax
import jax
import jax.numpy as jnp

from ..peers import blocking
from .with_numpy import START, TIMES, TOLERANCES


def _growth(t, y, rates):
    eaten = rates[5:] * y * jnp.roll(y, -1)
    return rates[:5] * y * (1 - y / 4) - eaten + 0.5 * jnp.roll(eaten, 1)


@blocking
@jax.jit
@jax.grad
def misfit(rates, observed):
    solution = diffrax.diffeqsolve(
        diffrax.ODETerm(_growth),
        diffrax.Dopri5(),
        0.0,
        10.0,
        None,
        jnp.array(START),
        rates,
        saveat=diffrax.SaveAt(ts=TIMES),
        stepsize_controller=diffrax.PIDController(**TOLERANCES),
    )
    return jnp.sum((solution.ys.T - observed) ** 2)
