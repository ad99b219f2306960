"""Finite differences on regular grids."""

import numpy as np

from .program import arguments_of


def heat_rod(u, r, steps):
    new = u.copy()
    for _ in range(steps):
        new[1:-1] = u[1:-1] + r * (u[2:] - 2 * u[1:-1] + u[:-2])
        u, new = new, u
    return u


@arguments_of(heat_rod, large_size=4000)
def _heat_rod(rng, n):
    return rng.random(n), 0.25, n + 1


def laplace_to_convergence(phi, tol):
    err = 1
    sweeps = 0
    while err > tol:
        old = phi.copy()
        phi[1:-1, 1:-1] = 0.25 * (old[2:, 1:-1] + old[:-2, 1:-1] + old[1:-1, 2:] + old[1:-1, :-2])
        phi[-1, :] = phi[-2, :]
        err = np.abs(phi - old).sum() / np.abs(old).sum()
        sweeps += 1
    return sweeps


@arguments_of(laplace_to_convergence, large_size=150)
def _laplace_to_convergence(rng, n):
    phi = np.zeros((n, n + 2))
    phi[0] = 1 + rng.random(n + 2)
    return phi, 6e-4


def successive_over_relaxation(u, f, omega, sweeps):
    ny, nx = u.shape
    for _ in range(sweeps):
        change = 0.0
        for i in range(1, ny - 1):
            for j in range(1, nx - 1):
                delta = (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1] - f[i, j]) / 4 - u[i, j]
                u[i, j] += omega * delta
                change = max(change, abs(delta))
    return change


@arguments_of(successive_over_relaxation, large_size=100, loop_heavy=True)
def _successive_over_relaxation(rng, n):
    return np.zeros((n, n + 1)), rng.random((n, n + 1)), 1.5, 8


def wave_3d(previous, current, courant, steps):
    inner = slice(1, -1)
    for _ in range(steps):
        centre = current[inner, inner, inner]
        laplacian = (
            current[2:, inner, inner]
            + current[:-2, inner, inner]
            + current[inner, 2:, inner]
            + current[inner, :-2, inner]
            + current[inner, inner, 2:]
            + current[inner, inner, :-2]
            - 6 * centre
        )
        previous[inner, inner, inner] = 2 * centre - previous[inner, inner, inner] + courant**2 * laplacian
        previous, current = current, previous


@arguments_of(wave_3d, large_size=80, rtol=1e-5)
def _wave_3d(rng, n):
    field = rng.random((n, n + 1, n + 2), dtype=np.float32)
    return field.copy(), field, 0.4, 25


def yee_scheme(Ez, Hx, Hy, steps):
    probe = []
    ci, cj = Ez.shape[0] // 2, Ez.shape[1] // 2
    for t in range(steps):
        Hx -= 0.5 * np.diff(Ez, axis=1)
        Hy += 0.5 * np.diff(Ez, axis=0)
        Ez[1:-1, 1:-1] += 0.5 * (Hy[1:, 1:-1] - Hy[:-1, 1:-1] - Hx[1:-1, 1:] + Hx[1:-1, :-1])
        Ez[ci, cj] += np.exp(-(((t - 10) / 4.0) ** 2))
        probe.append(Ez[ci + 1, cj - 1])
    return np.array(probe)


@arguments_of(yee_scheme, large_size=240)
def _yee_scheme(rng, n):
    return rng.random((n, n + 1)), np.zeros((n, n)), np.zeros((n - 1, n + 1)), n


def thomas(lower, diagonal, upper, rhs):
    n = len(rhs)
    c, x = np.empty(n), np.empty(n)
    c[0], x[0] = upper[0] / diagonal[0], rhs[0] / diagonal[0]
    for i in range(1, n):
        denominator = diagonal[i] - lower[i] * c[i - 1]
        c[i] = upper[i] / denominator
        x[i] = (rhs[i] - lower[i] * x[i - 1]) / denominator
    for i in range(n - 2, -1, -1):
        x[i] -= c[i] * x[i + 1]
    return x


def crank_nicolson(u, r, steps):
    n = u.size - 2
    off, main = np.full(n, -r / 2), np.full(n, 1 + r)
    for _ in range(steps):
        u[1:-1] = thomas(off, main, off, (1 - r) * u[1:-1] + r / 2 * (u[2:] + u[:-2]))
    return u


@arguments_of(crank_nicolson, large_size=1000, loop_heavy=True)
def _crank_nicolson(rng, n):
    return rng.random(n), 0.8, 60


def implicit_half_step(u, r):
    """Solve along axis 0 for every column at once."""
    n = u.shape[0]
    rhs = u[:, 1:-1] + r * (u[:, 2:] - 2 * u[:, 1:-1] + u[:, :-2])
    gamma = np.zeros(n)
    for i in range(1, n - 1):
        pivot = 1 + 2 * r - r * gamma[i - 1]
        gamma[i] = r / pivot
        u[i, 1:-1] = (rhs[i] + r * u[i - 1, 1:-1]) / pivot
    for i in range(n - 2, 0, -1):
        u[i, 1:-1] += gamma[i] * u[i + 1, 1:-1]


def alternating_direction_implicit(u, r, steps):
    for _ in range(steps):
        implicit_half_step(u, r)
        implicit_half_step(u.T, r)


@arguments_of(alternating_direction_implicit, large_size=200, loop_heavy=True)
def _alternating_direction_implicit(rng, n):
    return rng.random((n, n + 3)), 0.6, 30


def periodic_laplacian(a):
    return sum(np.roll(a, shift, axis) for shift in (1, -1) for axis in (0, 1)) - 4 * a


def gray_scott(U, V, parameters, steps):
    feed, kill = parameters["feed"], parameters["kill"]
    for _ in range(steps):
        reaction = U * V**2
        U += 0.16 * periodic_laplacian(U) - reaction + feed * (1 - U)
        V += 0.08 * periodic_laplacian(V) + reaction - (feed + kill) * V
    return U, V


@arguments_of(gray_scott, large_size=200)
def _gray_scott(rng, n):
    return np.ones((n, n + 1)), 0.3 * rng.random((n, n + 1)), {"feed": 0.035, "kill": 0.06}, 80


def game_of_life(board, generations):
    rows, cols = board.shape
    for _ in range(generations):
        padded = np.pad(board, 1, mode="wrap")
        neighbours = np.zeros(board.shape, np.uint8)
        for di in range(3):
            for dj in range(3):
                if di != 1 or dj != 1:
                    neighbours += padded[di : di + rows, dj : dj + cols]
        board = (neighbours == 3) | (board & (neighbours == 2))
    return board, np.count_nonzero(board)


@arguments_of(game_of_life, large_size=600)
def _game_of_life(rng, n):
    return rng.random((n, n + 2)) < 0.35, 3 + n // 8


def smooth(u, f, h):
    for _ in range(3):
        u[1:-1] += (u[:-2] + u[2:] + h * h * f[1:-1] - 2 * u[1:-1]) / 3


def two_grid_cycles(u, f, cycles):
    h = 1.0 / (len(u) - 1)
    for _ in range(cycles):
        smooth(u, f, h)
        residual = np.zeros_like(u)
        residual[1:-1] = f[1:-1] + (u[:-2] - 2 * u[1:-1] + u[2:]) / h**2
        coarse = residual[::2].copy()
        coarse[1:-1] = 0.5 * coarse[1:-1] + 0.25 * (residual[1:-2:2] + residual[3::2])
        correction = np.zeros(coarse.shape)
        smooth(correction, coarse, 2 * h)
        u[::2] += correction
        u[1::2] += 0.5 * (correction[:-1] + correction[1:])
    return np.max(np.abs(residual))


@arguments_of(two_grid_cycles, large_size=40_000)
def _two_grid_cycles(rng, n):
    return np.zeros(2 * n + 1), rng.random(2 * n + 1), 30
