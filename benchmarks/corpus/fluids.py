"""Fluid solvers, and the three-dimensional stencils of weather models."""

from dataclasses import dataclass

import numpy as np

from .program import arguments_of

GRAVITY = 9.81


def relax_streamfunction(psi, omega, h, tol):
    while True:
        update = (psi[2:, 1:-1] + psi[:-2, 1:-1] + psi[1:-1, 2:] + psi[1:-1, :-2]) / 4
        update += h**2 / 4 * omega[1:-1, 1:-1]
        change = np.max(np.abs(update - psi[1:-1, 1:-1]))
        psi[1:-1, 1:-1] = update
        if change < tol:
            break


def driven_cavity(psi, omega, viscosity, dt, steps):
    h = 1 / (psi.shape[0] - 1)
    for _ in range(steps):
        relax_streamfunction(psi, omega, h, tol=1e-5)
        omega[0, :] = -2 * psi[1, :] / h**2
        omega[-1, :] = -2 * psi[-2, :] / h**2 - 2 / h
        omega[:, 0] = -2 * psi[:, 1] / h**2
        omega[:, -1] = -2 * psi[:, -2] / h**2
        u = (psi[2:, 1:-1] - psi[:-2, 1:-1]) / (2 * h)
        v = -(psi[1:-1, 2:] - psi[1:-1, :-2]) / (2 * h)
        east, west, north, south = omega[1:-1, 2:], omega[1:-1, :-2], omega[2:, 1:-1], omega[:-2, 1:-1]
        omega[1:-1, 1:-1] += dt * (
            viscosity * (east + west + north + south - 4 * omega[1:-1, 1:-1]) / h**2
            - u * (east - west) / (2 * h)
            - v * (north - south) / (2 * h)
        )
    return u, v


@arguments_of(driven_cavity, large_size=70)
def _driven_cavity(rng, n):
    return np.zeros((n, n)), np.zeros((n, n)), 0.05, 2.0 / n**2, 4 * n


def channel_to_steady_state(u, force, viscosity, dt):
    difference, steps = 1, 0
    while difference > 1e-3 and steps < 2000:
        un = u.copy()
        left, right = np.roll(un, 1, axis=1), np.roll(un, -1, axis=1)
        u[1:-1] += dt * (force - un * (un - left) + viscosity * (left + right - 4 * un))[1:-1]
        u[1:-1] += dt * viscosity * (un[2:] + un[:-2])
        u[0] = u[-1] = 0
        difference = abs(np.sum(u) - np.sum(un)) / np.sum(u)
        steps += 1
    return steps


@arguments_of(channel_to_steady_state, large_size=110)
def _channel_to_steady_state(rng, n):
    return 0.01 * rng.random((n, n + 4)), 0.01, 1.0, 0.1


@dataclass
class ShallowWater:
    height: np.ndarray
    u: np.ndarray
    v: np.ndarray
    dx: float
    time: float = 0.0

    @property
    def stable_step(self):
        return 0.3 * self.dx / np.sqrt(GRAVITY * self.height.max())

    def advance(self):
        dt = self.stable_step
        h = self.height
        self.u[:, 1:-1] -= GRAVITY * dt / self.dx * (h[:, 1:] - h[:, :-1])
        self.v[1:-1, :] -= GRAVITY * dt / self.dx * (h[1:, :] - h[:-1, :])
        divergence = self.u[:, 1:] - self.u[:, :-1] + self.v[1:, :] - self.v[:-1, :]
        self.height = h - dt / self.dx * h * divergence
        self.time += dt


def shallow_water(model, end_time):
    while model.time < end_time:
        model.advance()
    return model.height.mean()


@arguments_of(shallow_water, large_size=200)
def _shallow_water(rng, n):
    height = 1 + 0.01 * rng.random((n, n + 1))
    return ShallowWater(height, np.zeros((n, n + 2)), np.zeros((n + 1, n + 1)), dx=1 / n), 0.1


LATTICE_X = np.array([0, 1, 0, -1, 0, 1, -1, -1, 1])
LATTICE_Y = np.array([0, 0, 1, 0, -1, 1, 1, -1, -1])
LATTICE_WEIGHTS = np.array([4 / 9] + [1 / 9] * 4 + [1 / 36] * 4)
OPPOSITE = [0, 3, 4, 1, 2, 7, 8, 5, 6]


def lattice_boltzmann(f, solid, tau, steps):
    for _ in range(steps):
        rho = f.sum(axis=0)
        ux = np.tensordot(LATTICE_X, f, axes=1) / rho
        uy = np.tensordot(LATTICE_Y, f, axes=1) / rho
        bounced = f[OPPOSITE][:, solid]
        for k, (cx, cy, weight) in enumerate(zip(LATTICE_X, LATTICE_Y, LATTICE_WEIGHTS)):
            cu = 3 * (cx * ux + cy * uy)
            f[k] += (weight * rho * (1 + cu + cu**2 / 2 - 1.5 * (ux**2 + uy**2)) - f[k]) / tau
        f[:, solid] = bounced
        for k in range(9):
            f[k] = np.roll(f[k], (LATTICE_Y[k], LATTICE_X[k]), axis=(0, 1))
    return np.hypot(ux, uy)


@arguments_of(lattice_boltzmann, large_size=120)
def _lattice_boltzmann(rng, n):
    f = LATTICE_WEIGHTS[:, None, None] * (1 + 0.1 * rng.random((9, n, 2 * n)))
    return f, rng.random((n, 2 * n)) < 0.1, 0.8, 20


def euler_flux(state, gamma):
    density, momentum, energy = state
    velocity = momentum / density
    pressure = (gamma - 1) * (energy - 0.5 * momentum * velocity)
    flux = np.stack([momentum, momentum * velocity + pressure, (energy + pressure) * velocity])
    return flux, np.abs(velocity) + np.sqrt(gamma * pressure / density)


def shock_tube(state, steps, gamma=1.4):
    for _ in range(steps):
        ghosted = np.concatenate([state[:, :1], state, state[:, -1:]], axis=1)
        flux, speed = euler_flux(ghosted, gamma)
        fastest = np.maximum(speed[1:], speed[:-1])
        face = 0.5 * (flux[:, 1:] + flux[:, :-1] - fastest * (ghosted[:, 1:] - ghosted[:, :-1]))
        state = state - 0.4 / fastest.max() * (face[:, 1:] - face[:, :-1])
    return state


@arguments_of(shock_tube, large_size=3000)
def _shock_tube(rng, n):
    left = np.arange(n) < n / 2
    return np.stack([np.where(left, 1.0, 0.125), np.zeros(n), np.where(left, 2.5, 0.25)]), 3 + n // 5


def limited_hyperdiffusion(theta, strength, out):
    nx, ny, _ = out.shape
    lap = theta[2:, 1:-1] + theta[:-2, 1:-1] + theta[1:-1, 2:] + theta[1:-1, :-2] - 4 * theta[1:-1, 1:-1]
    flux_x = lap[1:, 1 : ny + 1, :] - lap[:-1, 1 : ny + 1, :]
    flux_y = lap[1 : nx + 1, 1:, :] - lap[1 : nx + 1, :-1, :]
    flux_x[flux_x * (theta[2:-1, 2:-2] - theta[1:-2, 2:-2]) > 0] = 0
    flux_y = np.where(flux_y * (theta[2:-2, 2:-1] - theta[2:-2, 1:-2]) > 0, 0.0, flux_y)
    out[:, :, :] = theta[2:-2, 2:-2] - strength * (np.diff(flux_x, axis=0) + np.diff(flux_y, axis=1))


@arguments_of(limited_hyperdiffusion, large_size=170)
def _limited_hyperdiffusion(rng, n):
    levels = n // 2
    return rng.random((n + 4, n + 5, levels)), 0.02 * rng.random(levels), np.zeros((n, n + 1, levels))


def implicit_vertical_transport(q, w, tendency, dt):
    levels = q.shape[2]
    upper = np.ndarray(q.shape, dtype=q.dtype)
    rhs = np.empty_like(q)
    for k in range(levels):
        below = -0.25 * dt * (w[1:, :, k] + w[:-1, :, k])
        above = 0.25 * dt * (w[1:, :, k + 1] + w[:-1, :, k + 1])
        source = q[:, :, k] + dt * tendency[:, :, k]
        if k == 0:
            scale = 1.0 / (1.0 - above)
        else:
            scale = 1.0 / (1.0 - above - below - below * upper[:, :, k - 1])
            source -= below * rhs[:, :, k - 1]
        upper[:, :, k] = above * scale
        rhs[:, :, k] = source * scale
    column = rhs[..., -1]
    tendency[..., -1] = (column - q[..., -1]) / dt
    for k in range(levels - 2, -1, -1):
        column = rhs[..., k] - upper[..., k] * column
        tendency[..., k] = (column - q[..., k]) / dt


@arguments_of(implicit_vertical_transport, large_size=130)
def _implicit_vertical_transport(rng, n):
    shape = (n, n + 1, n // 2)
    return rng.random(shape), rng.random((n + 1, n + 1, n // 2 + 1)), rng.random(shape), 0.2


def saturation_adjustment(temperature, vapour, cloud, pressure):
    for _ in range(3):
        celsius = temperature - 273.15
        saturated = 0.622 * 611.2 * np.exp(17.67 * celsius / (celsius + 243.5)) / pressure[:, None, None]
        condensed = np.clip((vapour - saturated) / (1 + 1.35e7 * saturated / temperature**2), -cloud, None)
        vapour -= condensed
        cloud += condensed
        temperature += 2490.0 * condensed
    return np.cumsum(cloud[::-1], axis=0)[::-1]


@arguments_of(saturation_adjustment, large_size=130)
def _saturation_adjustment(rng, n):
    shape = (n // 2, n, n + 1)
    vapour, cloud = 0.01 * rng.random(shape), 0.001 * rng.random(shape)
    return rng.uniform(260, 295, shape), vapour, cloud, np.linspace(1e5, 4e4, n // 2)
